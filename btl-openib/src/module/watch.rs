//! The one descriptor that stands for all of a module's sources of work.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use bml_host::Descriptor;
use btl_core::Fault;
use rustix::event::{Timespec, epoll};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

/// Something that can become readable.
#[derive(Debug, Clone, Copy)]
pub(super) enum Source {
    Completions,
    Device,
    Interfaces,
    ConnectionManager,
    Dialler,
}

const SOURCES: usize = 5;

/// The sources that are readable.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Ready(u64);

impl Ready {
    pub(super) fn has(self, source: Source) -> bool {
        self.0 & 1 << source as u8 != 0
    }
}

pub(super) struct Watch {
    epoll: Descriptor,
    /// Verbs report no event when an iWARP port loses its address, so the kernel is asked.
    interfaces: Option<Descriptor>,
}

impl Watch {
    pub(super) fn new() -> Result<Self, Fault> {
        let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map_err(|error| Fault::call("epoll_create", error))?;
        let interfaces = interface_changes()
            .inspect_err(|error| {
                bml_host::log_later!(DEBUG, "openib: cannot watch addresses: {error}")
            })
            .ok();
        let watch = Self { epoll, interfaces };
        if let Some(interfaces) = &watch.interfaces {
            watch.add(interfaces, Source::Interfaces)?;
        }
        Ok(watch)
    }

    pub(super) fn add(&self, descriptor: impl AsFd, source: Source) -> Result<(), Fault> {
        let data = epoll::EventData::new_u64(1 << source as u8);
        epoll::add(&self.epoll, descriptor, data, epoll::EventFlags::IN)
            .map_err(|error| Fault::call("epoll_ctl", error))
    }

    /// Stops watching a source that would stay readable for ever.
    pub(super) fn remove(&self, descriptor: impl AsFd) {
        let _ = epoll::delete(&self.epoll, descriptor);
    }

    pub(super) fn ready(&self) -> Ready {
        let mut events = [MaybeUninit::uninit(); SOURCES];
        match epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            Ok((events, _)) => Ready(events.iter().fold(0, |all, event| all | event.data.u64())),
            Err(_) => Ready::default(),
        }
    }

    /// Discards the notices so far. What they say does not matter, since the state is read anew.
    pub(super) fn quiet_interfaces(&self) {
        let Some(socket) = &self.interfaces else {
            return;
        };
        for _ in 0..256 {
            if rustix::net::recv(socket, &mut [0; 1], RecvFlags::empty())
                .is_err_and(|error| error == rustix::io::Errno::AGAIN)
            {
                break;
            }
        }
    }
}

fn interface_changes() -> rustix::io::Result<Descriptor> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = Descriptor::open(|| {
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)
    })?;
    let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups.unsigned_abs()))?;
    Ok(socket)
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
