//! When one module is to fail, and how.

use std::time::Duration;

use super::entry::{ADD_PROCS, RESET, STALL, Window};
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
    add_procs: Vec<Window>,
    reset: Vec<Window>,
    stall: Vec<Window>,
    clock: Injections,
    /// The clock's reading when `phase` was worked out.
    seen: Duration,
    phase: Phase,
}

impl Schedule {
    /// `None` if nothing is to happen to the module.
    pub(super) fn new(faults: &Injections, component: &str, module: &str) -> Option<Self> {
        let windows = |point| faults.windows(component, module, point).collect::<Vec<_>>();
        let [add_procs, reset, stall] = [ADD_PROCS, RESET, STALL].map(windows);
        (add_procs.len() + reset.len() + stall.len() > 0).then(|| Self {
            add_procs,
            reset,
            stall,
            clock: faults.clone(),
            seen: faults.elapsed(),
            phase: Phase::Working,
        })
    }

    pub(super) fn ever_stalls(&self) -> bool {
        !self.stall.is_empty()
    }

    pub(super) fn fails_add_procs(&self) -> bool {
        in_force(&self.add_procs, self.clock.elapsed())
    }

    /// As of the last [`advance`](Self::advance).
    pub(super) fn phase(&self) -> Phase {
        self.phase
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
            || self.reset.iter().any(|it| it.starts_between(before, now));
        Change { from, to, reset }
    }

    /// From the last [`advance`](Self::advance).
    pub(super) fn until_next_change(&self) -> Option<Duration> {
        let edges = self.reset.iter().chain(&self.stall).flat_map(Window::edges);
        let next = edges.filter(|&edge| edge > self.seen).min()?;
        Some(next - self.seen)
    }
}

fn in_force(windows: &[Window], now: Duration) -> bool {
    windows.iter().any(|window| window.contains(now))
}
