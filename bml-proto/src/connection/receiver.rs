//! The receiving half of a connection: the duplicate filter and the reorder window.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::pool::Pool;
use crate::time::Time;
use crate::wire::{FIRST_SEQ, Malformed, cost};

/// Where a frame stands in the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Next,
    Early,
    Duplicate,
}

pub(super) struct Receiver {
    next: u64,
    /// What the peer has been told of `next`, by any frame.
    acked: u64,
    /// While `acked` stays at this, when an acknowledgement is to leave by itself.
    lone_ack: Option<(u64, Time)>,
    early: FxHashMap<u64, Vec<u8>>,
    early_cost: u32,
    /// A sender that keeps to its window cannot have more than this out of order.
    window: u32,
}

impl Receiver {
    pub fn new(window: u32) -> Self {
        Self {
            next: FIRST_SEQ,
            acked: FIRST_SEQ,
            lone_ack: None,
            early: FxHashMap::default(),
            early_cost: 0,
            window,
        }
    }

    /// The acknowledgement to send: every frame before this one has been delivered.
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn has_gap(&self) -> bool {
        self.early_cost > 0
    }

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
            return Err(Malformed::Window);
        }
        self.early_cost += cost(frame.len());
        self.early.insert(seq, pool.copy(frame));
        Ok(())
    }

    /// This many frames have been delivered. Returns the one after them, if that came early.
    pub fn advance(&mut self, frames: u64) -> Option<Vec<u8>> {
        self.next += frames;
        if !self.has_gap() {
            return None;
        }
        let frame = self.early.remove(&self.next)?;
        self.early_cost -= cost(frame.len());
        if !self.has_gap() {
            self.early.shrink_to(64);
        }
        Some(frame)
    }

    /// When the acknowledgement that is owed has waited `timeout` for a frame to ride on, counted
    /// from the first call that found it owed.
    pub fn ack_deadline(&mut self, now: Time, timeout: Duration) -> Option<Time> {
        let waiting = self.lone_ack.filter(|(acked, _)| *acked == self.acked);
        self.lone_ack =
            (self.acked != self.next).then(|| waiting.unwrap_or((self.acked, now + timeout)));
        self.lone_ack.map(|(_, deadline)| deadline)
    }

    pub fn note_ack_sent(&mut self, ack: u64) {
        self.acked = self.acked.max(ack);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_frames_wait_and_repeats_are_duplicates() {
        let (mut receiver, mut pool) = (Receiver::new(1000), Pool::default());
        let seq = |n| FIRST_SEQ + n;
        assert_eq!(receiver.order(seq(1)), Order::Early);
        assert_eq!(receiver.hold_early(seq(1), b"one", &mut pool), Ok(()));
        assert_eq!(receiver.order(seq(1)), Order::Duplicate);
        assert!(receiver.hold_early(seq(2), &[0; 900], &mut pool).is_err());
        assert!(receiver.hold_early(seq(1000), b"far", &mut pool).is_err());
        assert_eq!(receiver.order(seq(0)), Order::Next);
        assert_eq!(receiver.advance(1).as_deref(), Some(&b"one"[..]));
        assert_eq!(receiver.advance(1), None);
        assert_eq!(receiver.order(seq(0)), Order::Duplicate);
    }
}
