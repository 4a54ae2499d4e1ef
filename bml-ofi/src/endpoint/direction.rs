//! What the sends, receives, reads or writes of an endpoint are bound to.

use std::sync::Arc;

use bml::locked::{Core, QueueId};

use crate::abi::*;
use crate::counter::{Count, Counter};
use crate::errno::{Result, require};

/// The queue for operations that need more work once bml has ended them, such as counting. No CQ
/// reads it.
pub const UNSETTLED: QueueId = QueueId(0);

/// A CQ, as one endpoint knows it.
#[derive(Clone, Copy)]
pub struct CqBinding {
    /// Where the endpoint's completions wait for this CQ.
    pub queue: QueueId,
    /// New operations are refused while this many are unread.
    pub size: usize,
}

#[derive(Default)]
pub struct Direction {
    cq: Option<CqBinding>,
    counter: Option<Arc<Counter>>,
    /// Where an operation goes that reports its success: straight to the CQ, unless it is counted.
    reporting_queue: QueueId,
    /// `FI_COMPLETION` unless the binding is selective.
    implied_flags: u64,
    default_flags: u64,
}

impl Direction {
    pub fn bind_cq(&mut self, cq: CqBinding, selective: bool) {
        self.cq = Some(cq);
        self.implied_flags = if selective { 0 } else { FI_COMPLETION };
        if self.counter.is_none() {
            self.reporting_queue = cq.queue;
        }
    }

    pub fn bind_counter(&mut self, counter: &Arc<Counter>) {
        self.counter = Some(Arc::clone(counter));
        self.reporting_queue = UNSETTLED;
    }

    pub fn has_counter(&self) -> bool {
        self.counter.is_some()
    }

    pub fn is_bound(&self) -> bool {
        self.cq.is_some() || self.has_counter()
    }

    /// The queue that its CQ reads.
    #[inline]
    pub fn queue(&self) -> Option<QueueId> {
        self.cq.map(|cq| cq.queue)
    }

    /// The flags of the calls that take none.
    #[inline]
    pub fn default_flags(&self) -> u64 {
        self.default_flags
    }

    pub fn set_default_flags(&mut self, flags: u64) {
        self.default_flags = flags;
    }

    /// Whether an operation with these flags gets a CQ entry when it succeeds.
    #[inline]
    pub fn reports(&self, flags: u64) -> bool {
        (flags | self.implied_flags) & FI_COMPLETION != 0
    }

    /// Where bml is to put the end of an ordinary operation.
    #[inline]
    pub fn queue_for(&self, reported: bool) -> QueueId {
        if reported {
            self.reporting_queue
        } else {
            UNSETTLED
        }
    }

    /// A CQ never overruns: it grows for the operations under way, and holds new ones back.
    pub fn check_room(&self, unread: impl FnOnce(QueueId) -> usize) -> Result<()> {
        let has_room = self.cq.is_none_or(|cq| unread(cq.queue) < cq.size);
        require(has_room, FI_EAGAIN)
    }

    #[inline]
    pub fn count(&self, core: &mut Core<'_>, count: Count) {
        if let Some(counter) = &self.counter {
            counter.add(count, 1);
            core.wake();
        }
    }
}
