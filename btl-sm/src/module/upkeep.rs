//! The work that time brings: deadlines, retries, and a slow round of all links.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::SmModule;
use super::control::{exited, vanished};
use crate::link::Stage;
use crate::sys::Liveness;

const REVISIT_INTERVAL: Duration = Duration::from_millis(5);
const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// Bounds the pause that one step of the round causes.
const LINKS_PER_ROUND: usize = 64;

pub(super) struct Upkeep {
    /// Links that owe an introduction or a loan, or whose peer has vanished.
    unsettled: Vec<usize>,
    next_revisit: Instant,
    next_round: Instant,
    /// The link with which the round goes on.
    cursor: usize,
}

impl Upkeep {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            unsettled: Vec::new(),
            next_revisit: now,
            next_round: now + ROUND_INTERVAL,
            cursor: 0,
        }
    }

    pub(super) fn revisit(&mut self, index: usize) {
        self.unsettled.push(index);
    }

    pub(super) fn forget(&mut self, index: usize) {
        self.unsettled.retain(|&other| other != index);
    }
}

impl SmModule {
    pub(super) fn time_to_upkeep(&self, now: Instant) -> Option<Duration> {
        let revisit = (!self.upkeep.unsettled.is_empty()).then_some(self.upkeep.next_revisit);
        let round = (!self.links.is_empty()).then_some(self.upkeep.next_round);
        let deadlines = [revisit, round, self.listener.deadline()];
        let first = deadlines.into_iter().flatten().min()?;
        Some(first.saturating_duration_since(now))
    }

    pub(super) fn keep_up(&mut self, now: Instant) {
        self.listener.expire(&self.poller, now);
        if self.upkeep.next_revisit <= now {
            self.upkeep.next_revisit = now + REVISIT_INTERVAL;
            for index in std::mem::take(&mut self.upkeep.unsettled) {
                match self.links[index].stage {
                    Stage::Vanished(_, deadline) if deadline <= now => {
                        self.drain(index, vanished())
                    }
                    Stage::Vanished(..) => self.upkeep.revisit(index),
                    Stage::Open => self.lend(index),
                    _ => self.introduce(index),
                }
            }
        }
        if self.upkeep.next_round <= now {
            self.upkeep.next_round = now + ROUND_INTERVAL;
            let slots = self.links.capacity();
            let mut inspected = 0;
            for _ in 0..slots {
                self.upkeep.cursor = (self.upkeep.cursor + 1) % slots;
                inspected += usize::from(self.inspect(self.upkeep.cursor));
                if inspected == LINKS_PER_ROUND {
                    break;
                }
            }
        }
    }

    /// Catches what no descriptor shows. False if there is no such open link.
    fn inspect(&mut self, index: usize) -> bool {
        let Some(link) = self.links.get_mut(index).filter(|link| link.is_open()) else {
            return false;
        };
        link.outgoing.shrink_if_idle(&mut self.allowance);
        // A dead peer's socket stays open in a child that was made without the fork handlers.
        if matches!(link.process.liveness(link.socket.as_fd()), Liveness::Exited) {
            self.drain(index, exited());
        } else if link.has_work() {
            // Any peer can damage the bell, and so lose another's call.
            self.watch(index);
        }
        true
    }
}
