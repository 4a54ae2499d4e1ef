//! When one module is to fail, and how.

use std::time::Duration;

use super::amount::{Rate, Share};
use super::entry::{ADD_PROCS, CORRUPT, Entry, LOSSY, RESET, SLOW, STALL};
use super::injections::Injections;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Working,
    Reset,
    Stalled,
}

/// What has happened since the schedule was last consulted.
pub(super) struct Change {
    pub(super) from: Phase,
    pub(super) to: Phase,
    /// A reset has begun. It may have ended again, if it was short.
    pub(super) reset: bool,
}

pub(super) struct Schedule {
    add_procs: Vec<Entry>,
    reset: Vec<Entry>,
    stall: Vec<Entry>,
    slow: Vec<Entry>,
    lossy: Vec<Entry>,
    corrupt: Vec<Entry>,
    clock: Injections,
    /// The clock's reading when `phase` was worked out.
    seen: Duration,
    phase: Phase,
}

impl Schedule {
    /// `None` if nothing is to happen to the module.
    pub(super) fn new(faults: &Injections, component: &str, module: &str) -> Option<Self> {
        let naming = |point| Vec::from_iter(faults.naming(component, module, point).cloned());
        let all = [ADD_PROCS, RESET, STALL, SLOW, LOSSY, CORRUPT].map(naming);
        let is_named = all.iter().any(|entries| !entries.is_empty());
        let [add_procs, reset, stall, slow, lossy, corrupt] = all;
        is_named.then(|| Self {
            add_procs,
            reset,
            stall,
            slow,
            lossy,
            corrupt,
            clock: faults.clone(),
            seen: faults.elapsed(),
            phase: Phase::Working,
        })
    }

    pub(super) fn ever_holds(&self) -> bool {
        self.holding().next().is_some()
    }

    fn holding(&self) -> impl Iterator<Item = &Entry> {
        self.stall.iter().chain(&self.slow).chain(&self.lossy)
    }

    pub(super) fn fails_add_procs(&self) -> bool {
        in_force(&self.add_procs, self.clock.elapsed())
    }

    /// As of the last [`advance`](Self::advance).
    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    /// The worst in force at the last [`advance`](Self::advance), as are the next two.
    pub(super) fn rate(&self) -> Option<Rate> {
        at(&self.slow, self.seen).filter_map(Entry::rate).min()
    }

    pub(super) fn loss(&self) -> Option<Share> {
        at(&self.lossy, self.seen).filter_map(Entry::share).max()
    }

    pub(super) fn corruption(&self) -> Option<Share> {
        at(&self.corrupt, self.seen).filter_map(Entry::share).max()
    }

    /// Reads the clock.
    pub(super) fn advance(&mut self) -> Change {
        let now = self.clock.elapsed();
        let to = if in_force(&self.reset, now) {
            Phase::Reset
        } else if in_force(&self.stall, now) {
            Phase::Stalled
        } else {
            Phase::Working
        };
        let before = std::mem::replace(&mut self.seen, now);
        let from = std::mem::replace(&mut self.phase, to);
        let reset = (to == Phase::Reset && from != to)
            || (self.reset.iter()).any(|it| it.window().starts_between(before, now));
        Change { from, to, reset }
    }

    /// From the last [`advance`](Self::advance).
    pub(super) fn until_next_change(&self) -> Option<Duration> {
        let edges = (self.reset.iter().chain(self.holding())).flat_map(|it| it.window().edges());
        let next = edges.filter(|&edge| edge > self.seen).min()?;
        Some(next - self.seen)
    }
}

fn at(entries: &[Entry], now: Duration) -> impl Iterator<Item = &Entry> {
    entries.iter().filter(move |it| it.window().contains(now))
}

fn in_force(entries: &[Entry], now: Duration) -> bool {
    at(entries, now).next().is_some()
}
