//! The descriptors that a waiting thread sleeps on.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bml_host::Descriptor;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use bml_proto::{Environment, LogLease};

/// Above every module's index.
const BELL: u64 = 32;

/// An epoll set with a bell that makes it readable.
pub(super) struct Poller {
    epoll: Descriptor,
    bell: Descriptor,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?;
        let poller = Self {
            epoll,
            bell: Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?,
        };
        poller.add(BELL, poller.bell.as_fd())?;
        Ok(poller)
    }

    pub fn add(&self, index: u64, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            descriptor,
            epoll::EventData::new_u64(index),
            epoll::EventFlags::IN,
        )?)
    }

    /// The set of readable modules. A signal ends the wait early, and the caller goes round again.
    pub fn wait(&self, timeout: Option<Duration>) -> u32 {
        let timeout = timeout.map(|time| {
            Timespec::try_from(time.min(Duration::from_secs(3600))).unwrap_or_default()
        });
        let mut events = [MaybeUninit::uninit(); BELL as usize + 1];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, timeout.as_ref()) else {
            return 0;
        };
        events.iter().fold(0u64, |set, event: &epoll::Event| {
            set | 1 << { event.data }.u64()
        }) as u32
    }

    pub fn ring(&self) {
        // It fails only if it has been rung 2^64 times, and is then readable anyway.
        rustix::io::write(&self.bell, &1u64.to_ne_bytes()).ok();
    }

    pub fn silence(&self) {
        // It fails only if it is silent already.
        rustix::io::read(&self.bell, &mut [0; 8]).ok();
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// Two sets of the modules' descriptors, so that ringing one sleeper does not wake the other.
pub(super) struct Pollers {
    /// For bml's own waits.
    pub inner: Poller,
    /// For a caller's event loop. Made on demand, as it slows every wake-up.
    pub outer: OnceLock<Poller>,
}

impl Pollers {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inner: Poller::new()?,
            outer: OnceLock::new(),
        })
    }

    fn each(&self) -> impl Iterator<Item = &Poller> {
        std::iter::once(&self.inner).chain(self.outer.get())
    }
}

/// The real clock and the real descriptors.
pub(super) struct System {
    pub opened: Instant,
    pub pollers: Arc<Pollers>,
}

impl Environment for System {
    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    fn watch(&self, module: u8, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        (self.pollers.each()).try_for_each(|poller| poller.add(module.into(), descriptor))
    }

    /// Closing would not be enough, if a forked child still has the descriptor.
    fn unwatch(&self, descriptor: BorrowedFd<'_>) {
        for poller in self.pollers.each() {
            epoll::delete(&poller.epoll, descriptor).ok();
        }
    }

    fn claim_warning(&self, subject: &str) -> Option<LogLease> {
        super::floor::take(subject)
    }

    fn free_descriptors(&self, most: usize) -> usize {
        bml_host::free_descriptors(most)
    }
}
