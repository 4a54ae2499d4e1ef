//! Global barriers, through `membarrier`, and when they are worth their cost.
//!
//! One interrupts every running thread on the host whose process has registered for them, and not
//! only the peer. So they have to be rare.

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use rustix::thread::{MembarrierCommand, membarrier};

use crate::ring::Barrier;

/// After a global barrier, no connection gives cause for another for this long.
const REST: Duration = Duration::from_millis(50);

pub(crate) struct Barriers {
    available: bool,
    latest: Option<Instant>,
}

impl Barriers {
    /// Registers the process, if that is `wanted`. In one that has threads, the first time waits
    /// for an RCU grace period, which is why it is not put off until there is traffic.
    pub(crate) fn new(wanted: bool) -> Self {
        Self {
            available: wanted && membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(),
            latest: None,
        }
    }

    /// Whether the global barriers of peers reach this process.
    pub(crate) fn is_registered(&self) -> bool {
        self.available
    }

    /// Whether a connection may waive its peer's fences, and so owe a global barrier.
    pub(crate) fn can_afford_one(&self) -> bool {
        self.available && self.latest.is_none_or(|latest| latest.elapsed() >= REST)
    }

    /// False if the kernel refused, as it may under a seccomp filter that was added later. No more
    /// fences are waived then.
    pub(crate) fn make(&mut self, barrier: Barrier) -> bool {
        fence(Ordering::SeqCst);
        if barrier == Barrier::Local {
            return true;
        }
        self.latest = Some(Instant::now());
        let made = membarrier(MembarrierCommand::GlobalExpedited).is_ok();
        self.available &= made;
        made
    }
}
