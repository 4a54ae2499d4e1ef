//! Sockets, and their place in a module's epoll set.
#![allow(unsafe_code)]

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use bml_host::Descriptor;
use btl_core::{Fault, FaultKind};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

pub(crate) const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

/// What an entry of the epoll set stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Token {
    Connection(u32),
    Listener(u32),
    Pending(u32),
    Timer,
    Port,
}

impl Token {
    pub(crate) fn encode(self) -> EventData {
        let (kind, index) = match self {
            Self::Connection(index) => (0, index),
            Self::Listener(index) => (1, index),
            Self::Pending(index) => (2, index),
            Self::Timer => (3, 0),
            Self::Port => (4, 0),
        };
        EventData::new_u64(kind << 32 | u64::from(index))
    }

    pub(crate) fn decode(data: EventData) -> Self {
        let index = data.u64() as u32;
        match data.u64() >> 32 {
            0 => Self::Connection(index),
            1 => Self::Listener(index),
            2 => Self::Pending(index),
            3 => Self::Timer,
            _ => Self::Port,
        }
    }
}

/// A descriptor that knows what epoll watches it for.
pub(crate) struct Watched {
    fd: Descriptor,
    interest: EventFlags,
}

impl Watched {
    pub(crate) fn new(fd: Descriptor) -> Self {
        Self {
            fd,
            interest: EventFlags::empty(),
        }
    }

    pub(crate) fn watch(
        &mut self,
        set: &Descriptor,
        token: Token,
        interest: EventFlags,
    ) -> Result<()> {
        if interest.is_empty() {
            self.unwatch(set);
        } else if self.interest.is_empty() {
            epoll::add(set, &self.fd, token.encode(), interest)?;
        } else if self.interest != interest {
            epoll::modify(set, &self.fd, token.encode(), interest)?;
        }
        self.interest = interest;
        Ok(())
    }

    /// Must precede closing, which leaves the entry in the set for as long as a child that is
    /// being started holds a copy of the descriptor.
    pub(crate) fn unwatch(&mut self, set: &Descriptor) {
        if !std::mem::replace(&mut self.interest, EventFlags::empty()).is_empty() {
            // Removing an entry that is there cannot fail.
            let _ = epoll::delete(set, &self.fd);
        }
    }

    pub(crate) fn send(&self, bytes: &[u8]) -> Result<usize> {
        net::send(self, bytes, SendFlags::NOSIGNAL)
    }

    pub(crate) fn send_vectored(&self, slices: &[IoSlice<'_>]) -> Result<usize> {
        net::sendmsg(self, slices, &mut Default::default(), SendFlags::NOSIGNAL)
    }

    pub(crate) fn recv(&self, buffer: &mut [u8]) -> Result<usize> {
        net::recv(self, buffer, RecvFlags::empty()).map(|(count, _)| count)
    }

    /// Throws away what has arrived, and says whether more may come. Closing a socket with unread
    /// bytes resets it, and loses whatever the kernel had yet to send.
    pub(crate) fn drain(&self) -> bool {
        let mut scrap = [0; 16 << 10];
        for _ in 0..64 {
            match self.recv(&mut scrap) {
                Ok(1..) => {}
                Err(Errno::AGAIN | Errno::INTR) => break,
                Ok(0) | Err(_) => return false,
            }
        }
        true
    }

    /// Unlike closing, this takes effect even if a child holds a copy of the descriptor.
    pub(crate) fn shut_down(&self, how: net::Shutdown) {
        // It fails only on a socket that is already disconnected.
        let _ = net::shutdown(self, how);
    }

    /// Drops what is queued and resets the connection, so that the peer sees no orderly close.
    pub(crate) fn reset(&self) {
        // Where a sandbox cannot disconnect a socket, closing it has the same effect.
        let _ = sockopt::set_socket_linger(self, Some(Duration::ZERO));
        let _ = net::connect_unspec(self);
    }

    /// What the kernel knows of the path, where it will say.
    pub(crate) fn info(&self) -> Option<TcpInfo> {
        let (mut info, mut len) = (TcpInfo::default(), size_of::<TcpInfo>() as libc::socklen_t);
        // SAFETY: the descriptor is open, and the pointer and length describe `info`, for which any
        // bytes are valid.
        let status = unsafe {
            libc::getsockopt(
                self.fd.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &raw mut len,
            )
        };
        (status == 0).then_some(info)
    }
}

/// The start of the kernel's `struct tcp_info`, which not every C library declares.
#[repr(C)]
#[derive(Default)]
pub(crate) struct TcpInfo {
    _states: [u8; 2],
    retransmits: u8,
    probes: u8,
    _options_and_sizes: [u32; 5],
    unacknowledged: u32,
    _counts_and_times: [u32; 10],
    round_trip_micros: u32,
    _windows: [u32; 7],
    segments_resent: u32,
    _rates_and_bytes: [u32; 8],
    segments_sent: u32,
    _more_counts: [u32; 19],
    /// Repeats that the far host says it had already.
    needless_repeats: u32,
}

impl TcpInfo {
    /// The kernel has timed out, and its repeat has drawn no answer yet.
    pub(crate) fn is_overdue(&self) -> bool {
        self.retransmits > 0 || self.probes > 1
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.unacknowledged > 0 && !self.is_overdue()
    }

    pub(crate) fn losses(&self) -> btl_core::Losses {
        // A busy host reorders and delays packets, which makes TCP repeat some that were not lost.
        let lost = self.segments_resent.saturating_sub(self.needless_repeats);
        btl_core::Losses::new(self.segments_sent.into(), lost.into())
    }

    pub(crate) fn round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip_micros.into())
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Sizes for the kernel's buffers, where 0 leaves them to it.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub(crate) send: usize,
    pub(crate) receive: usize,
}

pub(crate) fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    }
}

pub(crate) fn stream(address: IpAddr, buffers: Buffers) -> Result<Descriptor> {
    let fd =
        Descriptor::open(|| net::socket_with(family(address), SocketType::STREAM, FLAGS, None))?;
    sockopt::set_tcp_nodelay(&fd, true)?;
    // Neither end of an earlier connection may keep a listener from its port.
    sockopt::set_socket_reuseaddr(&fd, true)?;
    if address.is_loopback() {
        // Loopback cannot be congested, and the pacing of an algorithm such as BBR only slows it.
        let _ = sockopt::set_tcp_congestion(&fd, "reno");
    }
    if buffers.send > 0 {
        sockopt::set_socket_send_buffer_size(&fd, buffers.send)?;
    }
    if buffers.receive > 0 {
        sockopt::set_socket_recv_buffer_size(&fd, buffers.receive)?;
    }
    Ok(fd)
}

/// A listener, and the address that it got. Accepted sockets inherit its options.
pub(crate) fn listen(address: SocketAddr, buffers: Buffers) -> Result<(Watched, SocketAddr)> {
    let fd = stream(address.ip(), buffers)?;
    if address.is_ipv6() {
        // Lets a new address be bound while the kernel is still checking it for duplicates.
        let _ = sockopt::set_ip_freebind(&fd, true);
    }
    net::bind(&fd, &address)?;
    // The kernel lowers this to its own limit.
    net::listen(&fd, i32::MAX)?;
    let bound = net::getsockname(&fd)?.try_into()?;
    Ok((Watched::new(fd), bound))
}

/// Starts a connection.
pub(crate) fn dial(
    from: IpAddr,
    to: SocketAddr,
    device: Option<u32>,
    buffers: Buffers,
) -> std::result::Result<Watched, Fault> {
    let fd = stream(from, buffers).map_err(|error| Fault::call("socket", error))?;
    defer_port_choice(&fd);
    // Where that is not allowed, the routing table chooses the port.
    device.map(|index| tie_to_device(&fd, index));
    net::bind(&fd, &SocketAddr::new(from, 0))
        .map_err(|error| Fault::call(&format!("bind to {from}"), error))?;
    match net::connect(&fd, &to) {
        Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(Watched::new(fd)),
        Err(error) => Err(Fault::call(&format!("connect to {to}"), error)),
    }
}

/// Lets connections to different peers share a local port. Binding would otherwise take one for
/// each, and the ranks of a large host would run out. A kernel without the option still connects.
fn defer_port_choice(fd: &Descriptor) {
    set_option(fd, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1);
}

/// Has the socket send and receive through one interface. It needs no privilege since Linux 5.7.
pub(crate) fn tie_to_device(fd: &Descriptor, index: u32) -> bool {
    set_option(
        fd,
        libc::SOL_SOCKET,
        libc::SO_BINDTOIFINDEX,
        index.cast_signed(),
    )
}

fn set_option(fd: &Descriptor, level: libc::c_int, name: libc::c_int, value: libc::c_int) -> bool {
    let len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the descriptor is open, and the pointer and length describe `value`.
    unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, (&raw const value).cast(), len) == 0 }
}

/// The failure of a connection that had formed. Whatever the code, it says nothing of a listener.
pub(crate) fn stream_fault(call: &str, error: Errno) -> Fault {
    // Linux gives this code for a reset that follows the peer's orderly close.
    let kind = match error {
        Errno::PIPE => FaultKind::Closed,
        _ => FaultKind::Failed,
    };
    Fault::new(kind, Fault::call(call, error))
}

pub(crate) fn closed() -> Fault {
    Fault::new(FaultKind::Closed, "the peer closed the connection")
}
