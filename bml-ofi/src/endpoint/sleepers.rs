//! The CQs and counters whose descriptors a program may be asleep on, after `fi_trywait`.

use std::sync::Arc;

use bml::locked::{Core, QueueId};

use super::reporter::Reporter;
use crate::bell::Bell;
use crate::counter::Counter;

/// What ends a sleep.
pub enum Awaited {
    Entry(QueueId),
    /// Any change from these counts.
    Count(Arc<Counter>, [u64; 2]),
}

impl Awaited {
    pub fn has_come(&self, core: &mut Core<'_>, reporter: &mut Reporter) -> bool {
        reporter.notice_losses(core);
        match self {
            Self::Entry(queue) => reporter.has_unread(core, *queue),
            Self::Count(counter, seen) => counter.both() != *seen,
        }
    }
}

#[derive(Default)]
pub struct Sleepers(Vec<(Arc<Bell>, Awaited)>);

impl Sleepers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, bell: &Arc<Bell>, awaited: Awaited) {
        self.0.retain(|(other, _)| !Arc::ptr_eq(other, bell));
        self.0.push((Arc::clone(bell), awaited));
    }

    /// Rings for those that have something to read, once.
    pub fn wake_due(&mut self, core: &mut Core<'_>, reporter: &mut Reporter) {
        let due = (self.0).extract_if(.., |(_, awaited)| awaited.has_come(core, reporter));
        due.for_each(|(bell, _)| bell.ring());
    }
}
