//! Requests to the kernel, and the datagrams that it sends.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use netlink_packet_core::{
    DoneBuffer, ErrorBuffer, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_MULTIPART, NLM_F_REQUEST,
    NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage,
};
use netlink_packet_route::RouteNetlinkMessage;
use rustix::io::retry_on_intr;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::Descriptor;

/// The kernel fills no datagram beyond this.
const MAX_DATAGRAM: usize = 32 << 10;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const MAX_DUMP_ATTEMPTS: usize = 32;

/// One message, with its netlink header taken off.
pub(super) struct Message {
    pub kind: u16,
    flags: u16,
    pub body: Vec<u8>,
}

impl Message {
    /// The error that the kernel reports with this message, if any.
    fn check(&self) -> io::Result<()> {
        let code = match self.kind {
            NLMSG_ERROR => ErrorBuffer::new_checked(&self.body)
                .map_err(io::Error::other)?
                .code()
                .map_or(0, i32::from),
            NLMSG_DONE => DoneBuffer::new_checked(&self.body).map_or(0, |done| done.code()),
            _ => 0,
        };
        match code {
            0.. => Ok(()),
            _ => Err(io::Error::from_raw_os_error(code.saturating_neg())),
        }
    }

    fn ends_reply(&self) -> bool {
        self.kind == NLMSG_DONE || self.flags & NLM_F_MULTIPART == 0
    }
}

/// Whether a table changed while this dump of it was made.
pub(super) fn is_torn(dump: &[Message]) -> bool {
    dump.iter().any(|it| it.flags & NLM_F_DUMP_INTR != 0)
}

#[derive(Debug)]
pub(super) struct Socket(pub Descriptor);

impl Socket {
    fn open(flags: SocketFlags) -> io::Result<Self> {
        let flags = flags | SocketFlags::CLOEXEC;
        let open = || net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None);
        Ok(Self(Descriptor::open(open)?))
    }

    pub fn for_requests() -> io::Result<Self> {
        let socket = Self::open(SocketFlags::empty())?;
        set_socket_timeout(&socket, Timeout::Recv, Some(REPLY_TIMEOUT))?;
        Ok(socket)
    }

    /// A non-blocking socket that is told of every change to a link or an address.
    pub fn for_notices() -> io::Result<Self> {
        let socket = Self::open(SocketFlags::NONBLOCK)?;
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        net::bind(&socket, &SocketAddrNetlink::new(0, groups.unsigned_abs()))?;
        Ok(socket)
    }

    /// The messages of one datagram.
    pub fn receive(&self) -> io::Result<Vec<Message>> {
        let mut datagram = vec![0; MAX_DATAGRAM];
        let (len, _) = retry_on_intr(|| net::recv(self, &mut datagram[..], RecvFlags::empty()))?;
        let mut rest = &datagram[..len];
        let mut messages = Vec::new();
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            messages.push(Message {
                kind: message.message_type(),
                flags: message.flags(),
                body: message.payload().to_vec(),
            });
            let padded = (message.length() as usize).next_multiple_of(4);
            rest = rest.get(padded..).unwrap_or_default();
        }
        Ok(messages)
    }

    /// Sends a request, and returns the whole reply.
    pub fn ask(&self, request: RouteNetlinkMessage, flags: u16) -> io::Result<Vec<Message>> {
        self.ask_for(request, flags, usize::MAX)
    }

    /// About the first `most` entries of a table. The rest would be taken for the next reply.
    pub fn dump_start(self, request: RouteNetlinkMessage, most: usize) -> io::Result<Vec<Message>> {
        self.ask_for(request, NLM_F_DUMP, most)
    }

    fn ask_for(
        &self,
        request: RouteNetlinkMessage,
        flags: u16,
        most: usize,
    ) -> io::Result<Vec<Message>> {
        let mut request = NetlinkMessage::from(request);
        request.header.flags = NLM_F_REQUEST | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        retry_on_intr(|| net::send(self, &bytes, SendFlags::empty()))?;

        let mut reply = Vec::new();
        while reply.len() < most && !reply.last().is_some_and(Message::ends_reply) {
            reply.extend(self.receive()?);
        }
        reply.iter().try_for_each(Message::check)?;
        Ok(reply)
    }

    /// Asks for a whole table. One that changes while it is read may miss entries, so it is read
    /// again. If it never holds still, the last reading is better than none: see [`is_torn`].
    pub fn dump(&self, request: &RouteNetlinkMessage) -> io::Result<Vec<Message>> {
        let mut reply = Vec::new();
        for _ in 0..MAX_DUMP_ATTEMPTS {
            reply = self.ask(request.clone(), NLM_F_DUMP)?;
            if !is_torn(&reply) {
                break;
            }
        }
        Ok(reply)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
