//! The epoll set that is the module's descriptor.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use bml_host::Descriptor;
use btl_core::Fault;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData};

/// What an entry of the set stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Token {
    Connection(u32),
    /// A socket that has not sent its hello yet.
    Pending(RawFd),
    Listener,
}

impl Token {
    fn encode(self) -> EventData {
        EventData::new_u64(match self {
            Self::Connection(index) => index.into(),
            Self::Pending(fd) => 1 << 32 | u64::from(fd.cast_unsigned()),
            Self::Listener => 2 << 32,
        })
    }

    fn decode(data: EventData) -> Self {
        match data.u64() >> 32 {
            0 => Self::Connection(data.u64() as u32),
            1 => Self::Pending(data.u64() as RawFd),
            _ => Self::Listener,
        }
    }
}

pub(crate) struct Poller(Descriptor);

impl Poller {
    pub(crate) fn new() -> Result<Self, Fault> {
        Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map(Self)
            .map_err(|error| Fault::call("epoll_create", error))
    }

    pub(crate) fn add(&self, source: &Descriptor, token: Token) -> Result<(), Fault> {
        epoll::add(&self.0, source, token.encode(), epoll::EventFlags::IN)
            .map_err(|error| Fault::call("epoll_ctl", error))
    }

    /// Closing is not enough, since a child that is being started may hold a copy of the descriptor.
    pub(crate) fn remove(&self, source: &Descriptor) {
        let _ = epoll::delete(&self.0, source);
    }

    /// The entries that are readable now, as many as fit in `space`.
    pub(crate) fn ready<'a>(
        &self,
        space: &'a mut [MaybeUninit<epoll::Event>],
    ) -> impl Iterator<Item = Token> + use<'a> {
        // Only a signal can fail the wait, and the next poll finds the same entries.
        let found = epoll::wait(&self.0, space, Some(&Timespec::default()));
        let ready = found.map(|(ready, _)| ready).unwrap_or_default();
        ready.iter().map(|event| Token::decode(event.data))
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
