//! The real clock and the real descriptors, as the worker sees them.

use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bml_proto::{Environment, LogLease};

use super::log_limit;
use super::poller::Pollers;

pub(crate) struct System {
    opened: Instant,
    pollers: Arc<Pollers>,
}

impl System {
    pub fn new(opened: Instant, pollers: Arc<Pollers>) -> Self {
        Self { opened, pollers }
    }
}

impl Environment for System {
    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    fn watch(&self, module: u8, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        self.pollers.watch(module, descriptor)
    }

    fn unwatch(&self, descriptor: BorrowedFd<'_>) {
        self.pollers.unwatch(descriptor);
    }

    fn claim_warning(&self, subject: &str) -> Option<LogLease> {
        log_limit::take_lease(subject)
    }

    fn free_descriptors(&self, most: usize) -> usize {
        bml_host::free_descriptors(most)
    }

    fn exit_for(&self, from: IpAddr, to: IpAddr) -> Option<String> {
        bml_host::net::exit_for(from, to)
    }
}
