//! Holds the padding on one path to a small share of what the path has been shown to carry.
//!
//! Padding runs up a debt, which time and traffic pay off. The faster the path, the more it may owe.

use std::time::Duration;

use super::rate::bytes_in;
use crate::time::Time;

/// Padding may take one part in this many.
const SHARE: u64 = 64;
/// It may run ahead of its share by what the path carries in this time.
const ADVANCE: Duration = Duration::from_millis(64);

#[derive(Debug, Default)]
pub(super) struct Quota {
    /// What the last padded echoes showed, in bytes a second, the latest first.
    rates: [u64; 4],
    /// How many of those there have been.
    known: usize,
    /// The bytes that the path must carry, or have time for, to make up for its padding.
    debt: u64,
    /// When some was last paid off, and what the path had delivered by then.
    paid: (Time, u64),
}

impl Quota {
    /// So much padding has crossed the path, which carried this rate meanwhile.
    pub fn charge(&mut self, bytes: u64, rate: u64) {
        self.rates.rotate_right(1);
        (self.rates[0], self.known) = (rate, self.rates.len().min(self.known + 1));
        // What a shaper's burst let through, or a trial sent on an idle path, has delayed nothing.
        let most = self.advance().saturating_add(SHARE * bytes);
        self.debt = most.min(self.debt.saturating_add(SHARE * bytes));
    }

    /// `delivered` is the path's running total.
    pub fn pay(&mut self, now: Time, delivered: u64) {
        let (at, before) = std::mem::replace(&mut self.paid, (now, delivered));
        let by_time = bytes_in(now.saturating_sub(at), self.rate());
        self.debt = (self.debt).saturating_sub(by_time.max(delivered.saturating_sub(before)));
    }

    pub fn has_room(&self) -> bool {
        self.debt <= self.advance()
    }

    /// The rate that the share is of. A shaper's burst can speed several echoes up, and a busy
    /// process can delay any one, so it is the second worst.
    pub fn rate(&self) -> u64 {
        let mut rates = self.rates;
        rates[..self.known].sort_unstable();
        rates[usize::from(self.known > 1)]
    }

    /// The best that the last so many echoes showed.
    pub fn best_of(&self, count: usize) -> Option<u64> {
        self.rates.into_iter().take(count.min(self.known)).max()
    }

    fn advance(&self) -> u64 {
        bytes_in(ADVANCE, self.rate()).saturating_mul(SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: u64 = 16_000;

    fn after(rates: &[u64]) -> Quota {
        let mut quota = Quota::default();
        rates.iter().for_each(|rate| quota.charge(BYTES, *rate));
        quota
    }

    #[test]
    fn time_or_traffic_makes_room_on_a_slow_path() {
        for (secs, delivered, has_room) in [(59, 0, false), (60, 0, true), (0, 960_000, true)] {
            let mut quota = after(&[BYTES]);
            quota.pay(Time::from_secs(secs), delivered);
            assert_eq!(quota.has_room(), has_room, "{secs} s, {delivered} bytes");
        }
    }

    #[test]
    fn two_slow_echoes_ration_a_path_whatever_comes_between_and_one_does_not() {
        let (slow, fast) = (BYTES, 100_000_000);
        assert!(after(&[fast, fast, slow]).has_room());
        assert!(!after(&[fast, slow, fast, slow]).has_room());
    }
}
