//! Abstract Unix sockets that carry [`Message`]s and descriptors. No call here blocks.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use bml_host::Descriptor;
use btl_core::{EndpointId, Fault, FaultKind};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::message::{self, Message};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

pub(crate) enum Received {
    Message(Message, Vec<Descriptor>),
    /// A message whose descriptors did not all arrive, most likely for want of free numbers.
    Stripped(Message),
    Nothing,
    Closed,
    Garbage,
}

fn socket_for(endpoint: EndpointId) -> Result<(Descriptor, SocketAddrUnix), Fault> {
    let name = SocketAddrUnix::new_abstract_name(format!("bml-sm-{endpoint}").as_bytes())
        .map_err(|error| Fault::call("naming a socket", error))?;
    let open = || net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None);
    let socket = Descriptor::open(open).map_err(|error| Fault::call("socket", error))?;
    Ok((socket, name))
}

pub(crate) fn listen(endpoint: EndpointId) -> Result<Descriptor, Fault> {
    let (socket, name) = socket_for(endpoint)?;
    net::bind(&socket, &name).map_err(|error| Fault::call("bind", error))?;
    net::listen(&socket, BACKLOG).map_err(|error| Fault::call("listen", error))?;
    Ok(socket)
}

pub(crate) fn connect(endpoint: EndpointId) -> Result<Descriptor, Fault> {
    let (socket, name) = socket_for(endpoint)?;
    match net::connect(&socket, &name) {
        Ok(()) => Ok(socket),
        Err(Errno::AGAIN) => Err(Fault::new(
            FaultKind::Rejected,
            "the peer has too many connections waiting",
        )),
        Err(error) => Err(Fault::call("connect", error)),
    }
}

pub(crate) fn accept(listener: &Descriptor) -> Result<Descriptor, Errno> {
    Descriptor::open(|| net::accept_with(listener, FLAGS))
}

/// Ends the connection even if a child that is being started holds a copy of the descriptor.
pub(crate) fn hang_up(socket: &Descriptor) {
    let _ = net::shutdown(socket, net::Shutdown::Both);
}

pub(crate) fn send(
    socket: &Descriptor,
    message: Message,
    files: &[BorrowedFd<'_>],
) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(Errno::INVAL);
    }
    let bytes = message.encode();
    net::sendmsg(
        socket,
        &[IoSlice::new(&bytes)],
        &mut control,
        SendFlags::NOSIGNAL,
    )
    .map(drop)
}

/// Takes a message with its descriptors.
pub(crate) fn receive(socket: &Descriptor) -> Received {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    bml_host::above_standard(|| receive_with(socket, RecvAncillaryBuffer::new(&mut space)))
}

/// Takes a message where no descriptor is due, which saves a system call on each wake-up.
pub(crate) fn receive_plain(socket: &Descriptor) -> Received {
    receive_with(socket, RecvAncillaryBuffer::default())
}

fn receive_with(socket: &Descriptor, mut control: RecvAncillaryBuffer<'_>) -> Received {
    // One byte more than a message, so that a longer one is seen to be wrong.
    let mut bytes = [0; message::LEN + 1];
    let mut attempt = || {
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
    };
    // A reset is reported once, ahead of any messages that are still queued.
    let outcome = match attempt() {
        Err(Errno::CONNRESET) => attempt(),
        outcome => outcome,
    };
    let received = match outcome {
        Ok(received) if received.bytes > 0 => received,
        Err(Errno::AGAIN | Errno::INTR | Errno::NOMEM) => return Received::Nothing,
        Ok(_) | Err(_) => return Received::Closed,
    };
    let mut files = Vec::new();
    for item in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = item {
            files.extend(rights.map(Descriptor::adopt));
        }
    }
    match Message::decode(&bytes[..received.bytes]) {
        Some(message) if received.flags.contains(ReturnFlags::CTRUNC) => {
            Received::Stripped(message)
        }
        Some(message) => Received::Message(message, files),
        None => Received::Garbage,
    }
}
