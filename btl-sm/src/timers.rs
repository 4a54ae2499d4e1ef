//! When the module retries what had to wait, and when it inspects its connections.

use std::time::{Duration, Instant};

const RETRY_INTERVAL: Duration = Duration::from_millis(5);
const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);
/// How many connections one inspection covers, so that its cost does not grow with their number.
const RINGS_PER_INSPECTION: usize = 64;
/// The same for asking the kernel about the peer's process, which is far dearer.
const PROCESSES_PER_INSPECTION: usize = 8;

/// The numbers of the connections to inspect. Some may not be in use.
pub(crate) struct Inspection<I> {
    pub(crate) rings: I,
    pub(crate) processes: I,
}

pub(crate) struct Timers {
    /// Connections that owe an introduction or a loan, or whose peer may be exiting.
    retries: Vec<usize>,
    next_retry: Instant,
    next_inspection: Instant,
    next_ring: usize,
    next_process: usize,
}

/// Up to `most` numbers below `slots`, going on from where the last call stopped.
fn rotate(next: &mut usize, slots: usize, most: usize) -> impl Iterator<Item = usize> + use<> {
    let (first, count) = (*next, most.min(slots));
    *next = (first + count) % slots.max(1);
    (first..first + count).map(move |number| number % slots)
}

impl Timers {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            retries: Vec::new(),
            next_retry: now,
            next_inspection: now + INSPECTION_INTERVAL,
            next_ring: 0,
            next_process: 0,
        }
    }

    pub(crate) fn retry(&mut self, index: usize) {
        self.retries.push(index);
    }

    pub(crate) fn forget(&mut self, index: usize) {
        self.retries.retain(|&other| other != index);
    }

    pub(crate) fn deadline(&self, any_connections: bool) -> Option<Instant> {
        let retry = (!self.retries.is_empty()).then_some(self.next_retry);
        let inspection = any_connections.then_some(self.next_inspection);
        retry.into_iter().chain(inspection).min()
    }

    pub(crate) fn due_retries(&mut self, now: Instant) -> Vec<usize> {
        if self.retries.is_empty() || now < self.next_retry {
            return Vec::new();
        }
        self.next_retry = now + RETRY_INTERVAL;
        std::mem::take(&mut self.retries)
    }

    /// The next inspection, if it is due, of connections that are numbered below `slots`.
    pub(crate) fn due_inspection(
        &mut self,
        now: Instant,
        slots: usize,
    ) -> Option<Inspection<impl Iterator<Item = usize> + use<>>> {
        if now < self.next_inspection {
            return None;
        }
        self.next_inspection = now + INSPECTION_INTERVAL;
        Some(Inspection {
            rings: rotate(&mut self.next_ring, slots, RINGS_PER_INSPECTION),
            processes: rotate(&mut self.next_process, slots, PROCESSES_PER_INSPECTION),
        })
    }
}
