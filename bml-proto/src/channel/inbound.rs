//! The receiving half of a channel: the duplicate filter, the reorder window, and credit.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Credit, Malformed, Pool, cost};

/// Where a frame stands in the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Next,
    Early,
    Duplicate,
}

pub struct Inbound {
    next: u64,
    acked: u64,
    /// While `acked` stays at this, when an acknowledgement is to leave by itself.
    lone_ack: Option<(u64, Duration)>,
    early: FxHashMap<u64, Vec<u8>>,
    early_cost: u32,
    /// A sender that keeps to its window cannot have more than this out of order.
    window: u32,
    budget: Credit,
    arrived: Credit,
    freed: Credit,
    freed_at_grant: Credit,
}

impl Inbound {
    pub fn new(window: u32, budget: Credit) -> Self {
        Self {
            next: super::frame::FIRST_SEQ,
            acked: super::frame::FIRST_SEQ,
            lone_ack: None,
            early: FxHashMap::default(),
            early_cost: 0,
            window,
            budget,
            arrived: Credit::default(),
            freed: Credit::default(),
            freed_at_grant: Credit::default(),
        }
    }

    /// The acknowledgement to send: every frame before this one has been delivered.
    pub fn next(&self) -> u64 {
        self.next
    }

    #[inline]
    pub fn order(&self, seq: u64) -> Order {
        if seq == self.next {
            Order::Next
        } else if seq < self.next || self.early.contains_key(&seq) {
            Order::Duplicate
        } else {
            Order::Early
        }
    }

    pub fn hold_early(&mut self, seq: u64, frame: &[u8], pool: &mut Pool) -> Result<(), Malformed> {
        let too_far = seq - self.next > (self.window / cost(0)).into();
        if too_far || self.early_cost + cost(frame.len()) > self.window {
            return Err(Malformed("it lies beyond the reorder window"));
        }
        self.early_cost += cost(frame.len());
        self.early.insert(seq, pool.copy(frame));
        Ok(())
    }

    /// The next frame has been delivered. Returns the one after it, if that came early.
    #[inline]
    pub fn advance(&mut self) -> Option<Vec<u8>> {
        self.next += 1;
        if self.early_cost == 0 {
            return None;
        }
        let frame = self.early.remove(&self.next)?;
        self.early_cost -= cost(frame.len());
        Some(frame)
    }

    /// When the acknowledgement that is owed has waited `patience` for a frame to ride on, counted
    /// from the first call that found it owed.
    pub fn ack_deadline(&mut self, now: Duration, patience: Duration) -> Option<Duration> {
        let waiting = self.lone_ack.filter(|(acked, _)| *acked == self.acked);
        self.lone_ack =
            (self.acked != self.next).then(|| waiting.unwrap_or((self.acked, now + patience)));
        self.lone_ack.map(|(_, deadline)| deadline)
    }

    pub fn ack_sent(&mut self) {
        self.acked = self.next;
    }

    /// Counts a message with this much eager payload against the credit that was granted.
    #[inline]
    pub fn admit(&mut self, eager_bytes: u64) -> Result<(), Malformed> {
        if !self.has_credit(eager_bytes) {
            return Err(Malformed("it exceeds the credit granted"));
        }
        self.arrived.add_message(eager_bytes);
        Ok(())
    }

    #[inline(always)]
    fn has_credit(&self, eager_bytes: u64) -> bool {
        let grant = self.grant();
        self.arrived.messages < grant.messages && self.arrived.bytes + eager_bytes <= grant.bytes
    }

    /// Whether this message is next, is within its credit, and has no early frame behind it.
    #[inline(always)]
    pub fn predicts(&self, seq: u64, eager_bytes: u64) -> bool {
        seq == self.next && self.early_cost == 0 && self.has_credit(eager_bytes)
    }

    /// Admits, frees and passes a message that was predicted and has met its receive.
    #[inline(always)]
    pub fn pass_predicted(&mut self, eager_bytes: u64) -> bool {
        self.next += 1;
        self.arrived.add_message(eager_bytes);
        self.free(eager_bytes)
    }

    /// A message has met its receive. True if the peer should be granted more, as it must be at
    /// once if it has used up its messages.
    #[inline(always)]
    pub fn free(&mut self, eager_bytes: u64) -> bool {
        self.freed.add_message(eager_bytes);
        self.freed.bytes - self.freed_at_grant.bytes >= self.budget.bytes / 4
            || self.freed.messages - self.freed_at_grant.messages >= self.budget.messages / 4
            || self.sender_is_stopped()
    }

    pub fn grant(&self) -> Credit {
        Credit {
            bytes: self.freed.bytes + self.budget.bytes,
            messages: self.freed.messages + self.budget.messages,
        }
    }

    /// A sender that has used up its messages cannot go on until it hears of any that were freed.
    pub fn owes_grant(&self) -> bool {
        self.sender_is_stopped() && self.freed != self.freed_at_grant
    }

    #[inline(always)]
    fn sender_is_stopped(&self) -> bool {
        self.arrived.messages >= self.freed_at_grant.messages + self.budget.messages
    }

    pub fn grant_sent(&mut self) {
        self.freed_at_grant = self.freed;
    }

    pub fn unexpected_bytes(&self) -> u64 {
        self.arrived.bytes - self.freed.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_frames_wait_and_repeats_are_duplicates() {
        let (mut inbound, mut pool) = (Inbound::new(1000, Credit::INITIAL), Pool::default());
        let seq = |n| inbound_first().wrapping_add(n);
        assert_eq!(inbound.order(seq(1)), Order::Early);
        assert_eq!(inbound.hold_early(seq(1), b"one", &mut pool), Ok(()));
        assert_eq!(inbound.order(seq(1)), Order::Duplicate);
        assert!(inbound.hold_early(seq(2), &[0; 900], &mut pool).is_err());
        assert!(inbound.hold_early(seq(1000), b"far", &mut pool).is_err());
        assert_eq!(inbound.order(seq(0)), Order::Next);
        assert_eq!(inbound.advance().as_deref(), Some(&b"one"[..]));
        assert_eq!(inbound.advance(), None);
        assert_eq!(inbound.order(seq(0)), Order::Duplicate);
    }

    #[test]
    fn a_sender_cannot_exceed_its_credit() {
        let mut inbound = Inbound::new(
            1000,
            Credit {
                bytes: 100,
                messages: 2,
            },
        );
        assert!(inbound.admit(101).is_err());
        assert_eq!((inbound.admit(100), inbound.admit(0)), (Ok(()), Ok(())));
        assert!(inbound.admit(0).is_err());
        assert!(inbound.free(100));
        assert_eq!(inbound.admit(100), Ok(()));
    }

    fn inbound_first() -> u64 {
        crate::channel::frame::FIRST_SEQ
    }
}
