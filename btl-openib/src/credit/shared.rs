//! The credits of one shared receive queue that no peer holds.

use crate::queues::QueueSpec;

/// The half of a queue that is given as shares is meant to go round this many peers.
const EXPECTED_PEERS: u16 = 16;

/// Divides a shared queue's buffers among lanes, never promising one twice.
#[derive(Debug)]
pub(crate) struct SharedCredits {
    spare: u16,
    /// How much more may be given as shares.
    left_for_shares: u16,
    usual_share: u16,
}

impl SharedCredits {
    pub(crate) fn new(queue: &QueueSpec) -> Self {
        let left_for_shares = queue.count / 2;
        Self {
            spare: queue.count,
            left_for_shares,
            usual_share: (left_for_shares / EXPECTED_PEERS).clamp(1, queue.window),
        }
    }

    pub(crate) fn spare(&self) -> u16 {
        self.spare
    }

    /// The share of a new lane, which may be nothing.
    pub(crate) fn take_share(&mut self) -> u16 {
        let share = self.usual_share.min(self.left_for_shares).min(self.spare);
        self.left_for_shares -= share;
        self.spare -= share;
        share
    }

    /// Lends up to `room` credits, and never most of what is left: the borrower may stall.
    pub(crate) fn lend(&mut self, room: u16) -> u16 {
        let loan = self.spare.div_ceil(3).min(room);
        self.spare -= loan;
        loan
    }

    pub(crate) fn repay(&mut self, credits: u16) {
        self.spare += credits;
    }

    /// Buffers that were added for a while have left the queue.
    pub(crate) fn withdraw(&mut self, credits: u16) {
        self.spare -= credits;
    }

    /// A lane is gone, with its share and whatever else it was promised.
    pub(crate) fn retire(&mut self, share: u16, promised: u16) {
        self.left_for_shares += share;
        self.spare += promised;
    }
}
