//! Decides which sends wait to share a system call.
//!
//! Batching multiplies the rate of a stream, but delays the last messages of a burst until the
//! caller polls or a timer fires. So the first few of a burst leave at once, unless the caller's
//! recent bursts were long.

use std::time::Duration;

use btl_core::wireup::Link;
use rustc_hash::FxHashMap;

use crate::time::Time;

/// A burst of up to this many sends on one link is short.
const SHORT_BURST: u32 = 8;
/// A caller that takes longer than this between two sends is computing.
const PAUSE: Duration = Duration::from_micros(5);
/// A long burst is remembered for this many bursts, since an interrupt can cut one in two.
const MEMORY: u8 = 2;

#[derive(Default)]
pub(super) struct Bursts {
    /// When the last send returned, if a pause after it would end the burst.
    last_send: Option<Time>,
    /// Whether that is so for the send under way.
    is_timed: bool,
    /// The link of that send, and how many the burst has made on it.
    current: Option<(Link, u32)>,
    others: FxHashMap<Link, u32>,
    is_long: bool,
    /// For how many more bursts the caller is taken to be streaming.
    streaming: u8,
}

impl Bursts {
    /// Whether a send on the link should wait for others. [`note_sent`](Self::note_sent) follows.
    #[inline]
    pub fn admit(&mut self, link: Link, now: impl FnOnce() -> Time) -> bool {
        // The first send after a poll is the one that is waited for, so it reads no clock.
        if self
            .last_send
            .take()
            .is_some_and(|last| now() > last + PAUSE)
        {
            self.end();
        }
        let count = match self.current {
            Some((current, count)) if current == link => count + 1,
            other => {
                self.others.extend(other);
                self.others.get(&link).map_or(1, |count| count + 1)
            }
        };
        self.current = Some((link, count.min(SHORT_BURST)));
        self.is_long |= count > SHORT_BURST;
        let streams = self.streaming > 0 || self.is_long;
        // A stream needs no clock, since its batch's timer ends it. Setting that timer, after the first
        // send that waits, can take longer than a pause.
        self.is_timed = count <= SHORT_BURST && !(count == 2 && streams);
        count > 1 && streams
    }

    /// The time that a system call took is no pause of the caller's.
    #[inline]
    pub fn note_sent(&mut self, now: impl FnOnce() -> Time) {
        self.last_send = std::mem::take(&mut self.is_timed).then(now);
    }

    /// The caller has turned to something else.
    #[inline(always)]
    pub fn end(&mut self) {
        if self.current.is_some() {
            self.learn();
        }
    }

    #[inline(never)]
    fn learn(&mut self) {
        self.streaming = match std::mem::take(&mut self.is_long) {
            true => MEMORY,
            false => self.streaming.saturating_sub(1),
        };
        (self.last_send, self.current) = (None, None);
        if !self.others.is_empty() {
            self.others.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use btl_core::Conn;

    use super::*;

    /// Which sends of a burst are batched. It starts well after the last, and goes round `links`.
    /// A long one is ended by its timer.
    fn burst(bursts: &mut Bursts, clock: &mut Time, sends: u32, links: u32) -> Vec<bool> {
        *clock += 2 * PAUSE;
        let send = |n| {
            let (module, conn) = (0, Conn(n % links));
            let batched = bursts.admit(Link { module, conn }, || *clock);
            *clock += PAUSE * if batched { 0 } else { 3 };
            bursts.note_sent(|| *clock);
            batched
        };
        let batched: Vec<_> = (0..sends).map(send).collect();
        if sends > SHORT_BURST * links {
            bursts.end();
        }
        batched
    }

    #[test]
    fn short_bursts_are_never_batched_and_long_ones_are_from_the_second_send() {
        let (mut bursts, mut clock) = (Bursts::default(), Time::ZERO);
        let mut unbatched = |sends, links| {
            let batched = burst(&mut bursts, &mut clock, sends, links);
            batched.iter().filter(|batched| !**batched).count()
        };
        assert_eq!([8, 8, 1, 8].map(|sends| unbatched(sends, 1)), [8, 8, 1, 8]);
        assert_eq!(unbatched(100, 100), 100);
        assert_eq!(
            [64, 64, 3, 61].map(|sends| unbatched(sends, 1)),
            [8, 1, 1, 1]
        );
        assert_eq!(unbatched(64, 2), 2);
        assert_eq!([8, 8, 8].map(|sends| unbatched(sends, 1)), [1, 1, 8]);
        assert_eq!(unbatched(64, 1), 8);
        assert_eq!([2; 6].map(|sends| unbatched(sends, 1)), [1, 0, 1, 0, 2, 2]);
    }
}
