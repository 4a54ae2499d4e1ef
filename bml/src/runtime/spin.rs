//! Decides whether an idle wait spins, yields or sleeps, from how the last waits went.

use std::time::Duration;

/// How long a wait spins before it starts to offer its core to others. When longer spins have been
/// in vain, it sleeps instead.
const SHORT_SPIN: Duration = Duration::from_micros(30);
/// Doubt rises by 2 when a long spin finds nothing, and falls by 1 when one would have paid. From this
/// limit on, a wait sleeps instead.
const DOUBT_LIMIT: u32 = 3;
const MOST_DOUBT: u32 = 6;

/// A yield that takes this long has run another thread.
const SLOW_YIELD: Duration = Duration::from_micros(3);
/// How many quick yields in a row show that the core is ours again, if the kernel agrees. A fast processor
/// runs another rank's turn within a quick one.
const CROWD_MEMORY: u32 = 16;
/// A yield that takes this long has gone to a thread that does not yield back. Sleeping is then
/// quicker, since a thread that is woken goes ahead of it.
const LOST_SLICE: Duration = Duration::from_micros(500);
/// Such a thread does it again within this many yields. Another rank with one long spell of work does not,
/// and sleeping beside that one only adds a wake-up to each message.
const HOG_RETURNS_WITHIN: u32 = 8;
/// How many waits sleep for that reason before yielding is tried again.
const HOG_MEMORY: u32 = 64;

/// How often a blocking receive looks at its one connection before it is posted: a few microseconds.
const DIRECT_TRIES: u32 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Idle {
    Spin,
    Yield,
    Sleep,
}

pub(super) struct Spin {
    /// `bml_spin_time`.
    limit: Duration,
    doubt: u32,
    crowded: u32,
    /// The kernel's count, when it was last asked.
    preemptions: u64,
    hogged: u32,
    /// For how many more yields a lost slice would be the second.
    wary: u32,
    direct_tries: u32,
}

impl Spin {
    pub fn new(limit: Duration) -> Self {
        let mut spin = Self {
            limit,
            doubt: 0,
            crowded: 0,
            preemptions: 0,
            hogged: 0,
            wary: 0,
            direct_tries: 0,
        };
        spin.note_rivals(false);
        spin
    }

    /// What to do after this long with nothing arriving.
    pub fn choose(&mut self, idle: Duration) -> Idle {
        let long = idle >= SHORT_SPIN;
        if idle >= self.limit || (long && (self.hogged > 0 || self.doubt >= DOUBT_LIMIT)) {
            self.hogged = self.hogged.saturating_sub(1);
            Idle::Sleep
        } else if long || self.crowded > 0 {
            Idle::Yield
        } else {
            Idle::Spin
        }
    }

    /// Whether a wait may last this long without sleeping.
    pub fn allows(&self, time: Duration) -> bool {
        time < self.limit
    }

    /// Something arrived after this long.
    #[inline]
    pub fn note_gap(&mut self, gap: Duration) {
        if gap >= self.limit {
            self.doubt = (self.doubt + 2).min(MOST_DOUBT);
        } else if gap >= SHORT_SPIN {
            self.doubt = self.doubt.saturating_sub(1);
        }
    }

    /// A wait reached its deadline after this long with nothing arriving. Otherwise a loop of waits that
    /// are shorter than the limit would never sleep.
    pub fn note_timeout(&mut self, idle: Duration) {
        if idle >= SHORT_SPIN {
            self.note_gap(self.limit);
        }
    }

    pub fn note_yield(&mut self, took: Duration, preemptions: impl FnOnce() -> u64) {
        let (is_lost, was_wary) = (took >= LOST_SLICE, self.wary > 0);
        self.wary = match is_lost {
            true => HOG_RETURNS_WITHIN,
            false => self.wary.saturating_sub(1),
        };
        (self.crowded, self.hogged) = if is_lost && was_wary {
            (0, HOG_MEMORY)
        } else if took >= SLOW_YIELD || (self.crowded == 1 && self.was_preempted(preemptions())) {
            (CROWD_MEMORY, 0)
        } else {
            (self.crowded.saturating_sub(1), 0)
        };
        self.note_rivals(false);
    }

    fn was_preempted(&mut self, count: u64) -> bool {
        std::mem::replace(&mut self.preemptions, count) != count
    }

    /// Whether other threads want the lock.
    pub fn note_rivals(&mut self, rivals: bool) {
        let brief = rivals || self.is_crowded() || self.limit.is_zero();
        self.direct_tries = if brief { 1 } else { DIRECT_TRIES };
    }

    /// Whether other threads take turns on this core.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowded > 0
    }

    /// Whether the core is shared in any way.
    pub fn is_shared(&self) -> bool {
        self.crowded > 0 || self.hogged > 0
    }

    #[inline(always)]
    pub fn direct_tries(&self) -> u32 {
        self.direct_tries
    }
}

/// Spaces out the polls that linger, while lingering does not pay.
#[derive(Default)]
pub(crate) struct Backoff {
    /// How many polls return at once after one that lingers in vain, and how many still are to.
    pause: u32,
    pause_left: u32,
}

impl Backoff {
    pub const LONGEST_PAUSE: u32 = 255;

    /// Asked by each poll that could linger.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let due = self.pause_left == 0;
        self.pause_left = self.pause_left.saturating_sub(1);
        due
    }

    /// A linger in vain can cost far more than one that pays saves, since the caller may not be waiting
    /// at all. So it takes many that pay to forget one.
    pub fn note(&mut self, paid: bool) {
        if paid {
            self.pause = self.pause.saturating_sub(1);
        } else {
            self.pause = Self::LONGEST_PAUSE.min(2 * self.pause + 1);
            self.pause_left = self.pause;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_millis(1);

    #[test]
    fn long_spins_stop_while_they_are_in_vain() {
        let mut spin = Spin::new(LIMIT);
        spin.note_gap(LIMIT * 2);
        assert_eq!(spin.choose(LIMIT / 2), Idle::Yield, "one pause is no habit");
        for _ in 0..100 {
            spin.note_gap(LIMIT * 2);
            spin.note_gap(Duration::ZERO);
        }
        assert_eq!(spin.choose(SHORT_SPIN / 2), Idle::Spin);
        assert_eq!(spin.choose(SHORT_SPIN), Idle::Sleep);
        (0..4).for_each(|_| spin.note_gap(LIMIT / 2));
        assert_eq!(spin.choose(LIMIT / 2), Idle::Yield);
    }

    #[test]
    fn a_loop_of_short_waits_comes_to_sleep() {
        let mut spin = Spin::new(LIMIT);
        (0..2).for_each(|_| spin.note_timeout(Duration::ZERO));
        assert_eq!(spin.choose(SHORT_SPIN), Idle::Yield);
        (0..2).for_each(|_| spin.note_timeout(LIMIT / 2));
        assert_eq!(spin.choose(SHORT_SPIN), Idle::Sleep);
    }

    #[test]
    fn a_core_stays_shared_while_quick_yields_run_other_threads() {
        let mut spin = Spin::new(LIMIT);
        spin.note_yield(SLOW_YIELD, || 1);
        let last = u64::from(10 * CROWD_MEMORY);
        for count in 1..=last {
            spin.note_yield(SLOW_YIELD / 2, || count);
            assert_eq!(spin.choose(Duration::ZERO), Idle::Yield);
        }
        (0..CROWD_MEMORY).for_each(|_| spin.note_yield(SLOW_YIELD / 2, || last));
        assert_eq!(spin.choose(Duration::ZERO), Idle::Spin);
        spin.note_yield(Duration::ZERO, || {
            panic!("a free core costs no system call")
        });
    }

    #[test]
    fn a_shared_core_is_given_away() {
        let mut spin = Spin::new(LIMIT);
        spin.note_yield(SLOW_YIELD, || 0);
        assert_eq!(spin.choose(Duration::ZERO), Idle::Yield);
        assert_eq!(spin.direct_tries(), 1);
        (0..CROWD_MEMORY).for_each(|_| spin.note_yield(Duration::ZERO, || 0));
        assert_eq!(spin.choose(Duration::ZERO), Idle::Spin);
        for _ in 0..3 {
            (0..HOG_RETURNS_WITHIN).for_each(|_| spin.note_yield(SLOW_YIELD, || 0));
            spin.note_yield(LOST_SLICE, || 0);
            assert_eq!(spin.choose(SHORT_SPIN), Idle::Yield, "a rare one is no hog");
        }
        spin.note_yield(Duration::ZERO, || 0);
        spin.note_yield(LOST_SLICE, || 0);
        assert_eq!(spin.choose(SHORT_SPIN), Idle::Sleep);
    }
}
