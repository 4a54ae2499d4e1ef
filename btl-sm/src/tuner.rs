//! Chooses, by trying each, how a long stream is written.
//!
//! Between cores that share a cache, ordinary stores are about twice as fast as non-temporal
//! ones. Between cores that do not, it is the other way round. A virtual machine is not told which
//! case it is in, and may be moved at any time. Among ordinary stores, `memcpy` is half as fast again
//! as a prefetching loop on one generation of processors, and much slower on another.

use std::time::{Duration, Instant};

use crate::memory::Stores;

/// The bytes over which speed is measured.
const EPOCH: usize = 4 << 20;
/// The bytes that are ignored after a change, while the ring still reflects another method.
const WARM_UP: usize = 2 << 20;
/// Trials are this many epochs apart at most, which keeps their cost near 2%.
const LONGEST_REST: u32 = 64;
/// Epochs slower than this are not limited by copying, so they say nothing about it.
const STREAMING: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    WarmingUp { trial: bool },
    Trial,
    Resting,
}

pub(crate) struct Tuner {
    methods: &'static [Stores],
    /// Indices of the method that has won, and of the one last tried against it.
    chosen: usize,
    rival: usize,
    /// Trials in a row that the chosen method has won.
    wins: usize,
    phase: Phase,
    /// Bytes until the phase's epoch ends.
    left: usize,
    started: Option<Instant>,
    /// The chosen method's latest epochs. The best counts, since interference only slows.
    recent: [Duration; 4],
    rested: u32,
    rest: u32,
}

impl Tuner {
    pub(crate) fn new(nontemporal: bool) -> Self {
        let methods = &[Stores::Plain, Stores::Prefetching, Stores::NonTemporal];
        Self {
            methods: &methods[..2 + usize::from(nontemporal)],
            chosen: 0,
            rival: 0,
            wins: 0,
            phase: Phase::WarmingUp { trial: false },
            left: WARM_UP,
            started: None,
            recent: [Duration::MAX; 4],
            rested: 0,
            rest: 4,
        }
    }

    /// Counts a long frame, and says how to write it. The clock is asked once in several megabytes.
    pub(crate) fn choose(&mut self, bytes: usize, clock: impl FnOnce() -> Instant) -> Stores {
        self.left = self.left.saturating_sub(bytes);
        if self.left == 0 {
            let now = clock();
            let started = self.started.replace(now).unwrap_or(now);
            self.phase = self.next_phase(now - started);
            self.left = match self.phase {
                Phase::WarmingUp { .. } => WARM_UP,
                Phase::Trial | Phase::Resting => EPOCH,
            };
        }
        self.methods[match self.phase {
            Phase::WarmingUp { trial: true } | Phase::Trial => self.rival,
            Phase::WarmingUp { trial: false } | Phase::Resting => self.chosen,
        }]
    }

    fn next_phase(&mut self, took: Duration) -> Phase {
        let best = self.recent.into_iter().fold(Duration::MAX, Duration::min);
        match self.phase {
            Phase::WarmingUp { trial: true } => Phase::Trial,
            Phase::WarmingUp { trial: false } => Phase::Resting,
            Phase::Resting => {
                self.recent.rotate_left(1);
                self.recent[3] = took;
                self.rested += 1;
                if self.rested < self.rest {
                    return Phase::Resting;
                }
                self.rested = 0;
                let next = |index: usize| (index + 1) % self.methods.len();
                self.rival = next(self.rival);
                if self.rival == self.chosen {
                    self.rival = next(self.rival);
                }
                Phase::WarmingUp { trial: true }
            }
            Phase::Trial => {
                // In doubt, `memcpy` wins: it leaves the data near the receiver, and wastes nothing.
                let won = match self.methods[self.rival] {
                    Stores::Plain => best >= STREAMING || took < best,
                    _ => took < STREAMING && took + took / 8 < best,
                };
                if won {
                    (self.chosen, self.recent) = (self.rival, [took; 4]);
                    (self.wins, self.rest) = (0, 4);
                    return Phase::Resting;
                }
                self.wins += 1;
                if self.wins >= self.methods.len() - 1 {
                    self.rest = (4 * self.rest).min(LONGEST_REST);
                }
                Phase::WarmingUp { trial: false }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_fastest_method_and_prefers_memcpy_when_idle() {
        let (mut tuner, mut now) = (Tuner::new(true), Instant::now());
        // Nanoseconds for 32 KiB by each method, and which should be chosen.
        for (costs, wanted) in [
            ([1100, 1700, 2400], Stores::Plain),
            ([5000, 4000, 2400], Stores::NonTemporal),
            ([2000, 1100, 2400], Stores::Prefetching),
            ([1100, 1700, 2400], Stores::Plain),
            ([3300, 3300, 2400], Stores::NonTemporal),
            ([90_000, 80_000, 70_000], Stores::Plain),
        ] {
            let mut right = 0;
            for frame in 0..60_000 {
                let stores = tuner.choose(32 << 10, || now);
                now += Duration::from_nanos(costs[stores as usize]);
                right += u32::from(frame >= 30_000 && stores == wanted);
            }
            assert!(right > 28_500, "{costs:?}: {right} of 30000");
        }
    }

    #[test]
    fn non_temporal_stores_can_be_ruled_out() {
        let (mut tuner, now) = (Tuner::new(false), Instant::now());
        assert!((0..60_000).all(|_| tuner.choose(32 << 10, || now) != Stores::NonTemporal));
    }
}
