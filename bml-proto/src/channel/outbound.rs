//! The sending half of a channel: numbers, the replay window, and the peer's credit.

use std::collections::VecDeque;

use super::{Credit, Malformed, Pool, cost};

/// How much may be sent before the peer is asked to acknowledge at once.
#[derive(Debug, Clone, Copy)]
pub struct AckPace {
    pub bytes: u32,
    pub frames: u32,
}

pub struct Outbound {
    pub window: u32,
    next: u64,
    acked: u64,
    /// The running cost after each unacknowledged frame.
    totals: VecDeque<u32>,
    total: u32,
    total_acked: u32,
    /// The frame number and the running cost at the last request for an acknowledgement.
    asked: (u64, u32),
    /// Numbered frames that no rail holds, in order.
    backlog: VecDeque<(u64, Vec<u8>)>,
    spent: Credit,
    granted: Option<Credit>,
    /// The number after the last frame of the last message whose send completed as it was copied.
    messages_end: Option<u64>,
}

impl Outbound {
    pub fn new(window: u32) -> Self {
        Self::starting_at(super::frame::FIRST_SEQ, window)
    }

    fn starting_at(first: u64, window: u32) -> Self {
        Self {
            window,
            next: first,
            acked: first,
            totals: VecDeque::new(),
            total: 0,
            total_acked: 0,
            asked: (first, 0),
            backlog: VecDeque::new(),
            spent: Credit::default(),
            granted: None,
            messages_end: None,
        }
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    /// The peer has every frame before this one.
    pub fn acked(&self) -> u64 {
        self.acked
    }

    pub fn is_confirmed(&self) -> bool {
        self.acked == self.next
    }

    pub fn has_unconfirmed_messages(&self) -> bool {
        self.messages_end.is_some()
    }

    pub fn in_flight(&self) -> u32 {
        self.total.wrapping_sub(self.total_acked)
    }

    pub fn has_room(&self, frame_len: usize) -> bool {
        self.in_flight() + cost(frame_len) <= self.window
    }

    pub fn should_ask(&self, pace: AckPace) -> bool {
        self.next - self.asked.0 >= pace.frames.into()
            || self.total.wrapping_sub(self.asked.1) >= pace.bytes
    }

    /// The frame numbered [`next`](Self::next) is now with a rail or in the backlog.
    #[inline(always)]
    pub fn commit(&mut self, frame_len: usize, asked: bool) {
        self.next += 1;
        self.total = self.total.wrapping_add(cost(frame_len));
        self.totals.push_back(self.total);
        if asked {
            self.asked = (self.next, self.total);
        }
    }

    /// The frame just committed ends a message that carried this much eager payload.
    pub fn spend(&mut self, eager_bytes: usize) {
        self.spent.add_message(eager_bytes as u64);
        self.messages_end = Some(self.next);
    }

    /// The frame just committed is an offer, whose send stays unfinished.
    pub fn spend_header(&mut self) {
        self.spent.add_message(0);
    }

    /// The whole number of a kept frame, of which a module knows the low half.
    pub fn widen_kept(&self, low: u32) -> u64 {
        self.next - u64::from((self.next as u32).wrapping_sub(low))
    }

    /// True if the acknowledgement is news. Replayed frames carry old ones.
    #[inline(always)]
    pub fn handle_ack(&mut self, ack: u64) -> Result<bool, Malformed> {
        if ack <= self.acked {
            return Ok(false);
        }
        let count = usize::try_from(ack - self.acked).unwrap_or(usize::MAX);
        let total = self
            .totals
            .get(count - 1)
            .ok_or(Malformed("it acknowledges an unsent frame"))?;
        self.total_acked = *total;
        if count == self.totals.len() {
            self.totals.clear();
        } else {
            self.totals.drain(..count);
        }
        self.acked = ack;
        self.messages_end.take_if(|end| ack >= *end);
        Ok(true)
    }

    pub fn handle_grant(&mut self, grant: Credit) {
        let Credit { bytes, messages } = self.limit();
        self.granted = Some(Credit {
            bytes: bytes.max(grant.bytes),
            messages: messages.max(grant.messages),
        });
    }

    /// Whether the limits in force are the peer's own, and not the initial ones.
    pub fn has_grant(&self) -> bool {
        self.granted.is_some()
    }

    pub fn may_send_header(&self) -> bool {
        self.spent.messages < self.limit().messages
    }

    pub fn may_send_eagerly(&self, len: usize) -> bool {
        self.may_send_header() && self.spent.bytes + len as u64 <= self.limit().bytes
    }

    fn limit(&self) -> Credit {
        self.granted.unwrap_or(Credit::INITIAL)
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Holds a frame for the next rail, unless the peer has it already.
    pub fn hold(&mut self, seq: u64, parts: [&[u8]; 2], pool: &mut Pool) {
        if seq < self.acked {
            return;
        }
        let mut frame = pool.take(parts[0].len() + parts[1].len());
        parts.iter().for_each(|part| frame.extend_from_slice(part));
        let place = self.backlog.partition_point(|(held, _)| *held < seq);
        self.backlog.insert(place, (seq, frame));
    }

    /// Offers held frames to `send`, in order, until it declines one.
    pub fn drain_backlog(&mut self, pool: &mut Pool, mut send: impl FnMut(u64, &[u8]) -> bool) {
        let acked = self.acked;
        while self
            .backlog
            .front()
            .is_some_and(|(seq, frame)| *seq < acked || send(*seq, frame))
        {
            if let Some((_, frame)) = self.backlog.pop_front() {
                pool.give(frame);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_acknowledgements_past_32_bits() {
        const WRAP: u64 = 1 << 32;
        let mut out = Outbound::starting_at(WRAP - 2, 3 * cost(100));
        for _ in 0..3 {
            assert!(out.has_room(100));
            out.commit(100, false);
        }
        out.spend(0);
        assert!(!out.has_room(0));
        assert_eq!(out.handle_ack(WRAP), Ok(true));
        assert_eq!(out.in_flight(), cost(100));
        assert_eq!(out.handle_ack(WRAP - 1), Ok(false));
        assert!(out.handle_ack(WRAP + 2).is_err());
        assert_eq!(
            [u32::MAX, 0].map(|low| out.widen_kept(low)),
            [WRAP - 1, WRAP]
        );
        assert!(out.has_unconfirmed_messages());
        assert_eq!(out.handle_ack(WRAP + 1), Ok(true));
        assert!(out.is_confirmed() && !out.has_unconfirmed_messages());
    }

    #[test]
    fn frames_from_two_rails_replay_in_order_without_the_acknowledged() {
        let (mut out, mut pool) = (Outbound::starting_at(0, 1 << 20), Pool::default());
        (0..4).for_each(|_| out.commit(1, false));
        for seq in [2, 3, 0, 1] {
            out.hold(seq, [&[seq as u8], &[]], &mut pool);
        }
        assert_eq!(out.handle_ack(1), Ok(true));
        let mut sent = Vec::new();
        out.drain_backlog(&mut pool, |_, frame| {
            sent.extend_from_slice(frame);
            true
        });
        assert_eq!(sent, [1, 2, 3]);
    }
}
