//! The worker's time, and when its timers next need running.

use std::time::Duration;

use crate::path::Review;
use crate::time::{Time, earliest};

/// A busy module is never armed, so it never reports its deadline. All are polled in full this often.
const FULL_POLL_PERIOD: Duration = Duration::from_millis(100);
/// Time beyond this that passes after a deadline, with nobody driving the worker, is not counted.
const LONGEST_LATENESS: Duration = Duration::from_secs(1);

/// A *tick* runs the timers that are due. While peers have traffic, ticks also come at a fixed
/// period to *sample* it, which is how the fast path does without a clock.
#[derive(Default)]
pub(crate) struct Clock {
    /// A peer needs looking at now.
    urgent: bool,
    now: Time,
    /// The time for which this process was stopped or away. Peers had no chance to answer then,
    /// so it counts towards no deadline.
    absent: Duration,
    next_tick: Option<Time>,
    /// Some peer has had traffic since the last sample.
    sampling: bool,
    last_sample: Time,
    next_full_poll: Time,
}

impl Clock {
    /// The worker's time, given the real one, and how much has just been skipped.
    pub(super) fn read(&mut self, real: Time) -> (Time, Duration) {
        let now = real.saturating_sub(self.absent);
        let expected = |due: Time| due.max(self.now) + LONGEST_LATENESS;
        let skipped =
            (self.next_tick).map_or(Duration::ZERO, |due| now.saturating_sub(expected(due)));
        self.absent += skipped;
        self.now = now - skipped;
        (self.now, skipped)
    }

    /// The real time at the last reading.
    pub fn real(&self) -> Time {
        self.now + self.absent
    }

    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    pub(super) fn review(&mut self, review: Review) {
        self.urgent = true;
        if review == Review::AfterFullPoll {
            self.next_full_poll = Time::ZERO;
        }
    }

    pub(super) fn note_traffic(&mut self) {
        self.sampling = true;
    }

    /// Has a tick run no later than `due`.
    pub(super) fn tick_by(&mut self, due: Option<Time>) {
        self.next_tick = earliest([self.next_tick, due]);
    }

    pub fn next_tick(&self, period: Duration) -> Option<Time> {
        let sample = self.sampling.then(|| self.last_sample + period);
        earliest([self.next_tick, sample])
    }

    /// Forgets the deadlines, which the tick gathers afresh. True if it is to sample.
    pub(super) fn begin_tick(&mut self, now: Time, period: Duration) -> bool {
        let samples = self.sampling && now >= self.last_sample + period;
        if samples {
            (self.last_sample, self.sampling) = (now, false);
        }
        (self.urgent, self.next_tick) = (false, None);
        samples
    }

    /// Whether this full poll should treat every module as readable.
    pub(super) fn take_full_poll(&mut self, now: Time) -> bool {
        let due = now >= self.next_full_poll;
        if due {
            self.next_full_poll = now + FULL_POLL_PERIOD;
        }
        due
    }
}
