//! Polling and timers.
//!
//! A *turn* polls the hot modules and reads no clock. A *sweep* also reads the clock, polls the
//! modules whose descriptors are readable, and runs the timers that are due.

use std::time::Duration;

use btl_core::{Depth, Readiness};

use super::Engine;
use super::inlet::Inlet;
use crate::health::{Time, bits, earliest};

/// Cold modules that cost no system call are still polled once in this many turns.
const COLD_TURNS: u64 = 16;
/// A module goes cold after this many sweeps without use.
const COOLING_SWEEPS: u32 = 8;
/// Hot modules never get to state their deadlines, so all are polled in full this often.
const FULL_POLL_PERIOD: Duration = Duration::from_millis(100);
/// Time beyond this that passes after a deadline, with nobody driving the engine, is not counted.
const LONGEST_LATENESS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Schedule {
    pub turn: u64,
    /// A peer needs looking at now.
    urgent: bool,
    now: Time,
    /// The time for which this process was stopped or away. Peers had no chance to answer then,
    /// so it counts towards no deadline.
    absent: Duration,
    last_tick: Time,
    next_tick: Option<Time>,
    next_full_poll: Time,
}

/// The answer to [`Engine::prepare_wait`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    Ready,
    /// Sleep until a descriptor is readable, for no longer than this. Then sweep.
    Sleep(Option<Duration>),
}

impl Engine {
    /// True if anything arrived.
    #[inline(always)]
    pub fn poll_fast(&mut self) -> bool {
        self.schedule.turn += 1;
        self.modules.flush();
        let mut polled = self.modules.hot;
        if polled == 0 || self.schedule.turn.is_multiple_of(COLD_TURNS) {
            polled |= self.modules.in_memory;
        }
        let mut active = false;
        for index in bits(polled) {
            active |= self.poll_module(index as u8, Depth::Busy);
        }
        self.finish();
        active
    }

    /// Whether a sweep should not wait for its usual time.
    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.schedule.urgent
    }

    /// Whether only a sweep can find anything soon.
    pub fn is_cold(&self) -> bool {
        self.modules.hot == 0
    }

    /// `readable` is the set of modules whose descriptors are. True if anything arrived.
    pub fn poll_full(&mut self, mut readable: u32) -> bool {
        self.schedule.turn += 1;
        self.modules.flush();
        let now = self.now();
        if now >= self.schedule.next_full_poll {
            self.schedule.next_full_poll = now + FULL_POLL_PERIOD;
            readable = u32::MAX;
        }
        let mut active = false;
        for index in bits(self.modules.open) {
            let asked = self.modules.slots[index]
                .due
                .take_if(|due| *due <= now)
                .is_some();
            let bit = 1 << index;
            if asked || readable & bit != 0 {
                active |= self.poll_module(index as u8, Depth::Full);
                // The poll may have disarmed it. If it stays unused it is armed again at once.
                self.modules.hot |= bit & self.modules.open;
            } else if (self.modules.hot | self.modules.in_memory) & bit != 0 {
                active |= self.poll_module(index as u8, Depth::Busy);
            }
        }
        if self.schedule.urgent || self.next_tick().is_some_and(|due| due <= now) {
            self.tick(now);
        }
        self.finish();
        self.cool(now);
        active
    }

    /// Arms every module, and looks for work once more.
    pub fn prepare_wait(&mut self) -> Rest {
        self.finish();
        self.modules.gathered = 0;
        let now = self.now();
        if self.schedule.urgent || !bits(self.modules.open).all(|index| self.arm(index, now)) {
            return Rest::Ready;
        }
        let modules = earliest(self.modules.slots.iter().map(|slot| slot.due));
        match earliest([self.next_tick(), modules]) {
            Some(due) if due <= now => Rest::Ready,
            due => Rest::Sleep(due.map(|due| due - now)),
        }
    }

    /// Sends what was gathered.
    #[inline]
    pub fn flush_batch(&mut self) {
        self.schedule.turn += 1;
        self.modules.flush();
    }

    /// The engine's time, which skips absences.
    pub(super) fn now(&mut self) -> Time {
        let mut now = self
            .modules
            .environment
            .now()
            .saturating_sub(self.schedule.absent);
        if let Some(due) = self.schedule.next_tick {
            let excess = now.saturating_sub(due.max(self.schedule.now) + LONGEST_LATENESS);
            if !excess.is_zero() {
                self.schedule.absent += excess;
                self.wireup.handle_absence(excess);
                now -= excess;
            }
        }
        self.schedule.now = now;
        now
    }

    /// Has the peer looked at in the next sweep, and asks for that sweep at once.
    pub(super) fn wake(&mut self, peer: u32) {
        self.peers.stir(peer);
        self.peers[peer].due = Some(Time::ZERO);
        self.schedule.urgent = true;
    }

    /// The same, and that sweep polls every module in full.
    pub(super) fn wake_after_full_poll(&mut self, peer: u32) {
        self.schedule.next_full_poll = Time::ZERO;
        self.wake(peer);
    }

    /// Does the chores and sends what peers are owed. Every entry to the engine that may have
    /// left either ends with this.
    #[inline]
    pub(super) fn finish(&mut self) {
        if !self.chores.is_empty() || !self.peers.dirty.is_empty() {
            self.finish_slowly();
        }
    }

    fn finish_slowly(&mut self) {
        loop {
            self.do_chores();
            let Some(peer) = self.peers.dirty.pop() else {
                break;
            };
            self.peers[peer].dirty = false;
            self.service(peer);
        }
        self.modules.flush();
    }

    #[inline(always)]
    fn poll_module(&mut self, index: u8, depth: Depth) -> bool {
        let Some(mut module) = self.modules.slots[usize::from(index)].module.take() else {
            return false;
        };
        let active = module.poll(
            &mut Inlet {
                engine: self,
                module: index,
            },
            depth,
        );
        self.modules.slots[usize::from(index)].module = Some(module);
        if active {
            self.modules.hot |= 1 << index;
            self.modules.used |= 1 << index;
        }
        if !self.chores.is_empty() {
            self.do_chores();
        }
        active
    }

    /// False if the module has work now.
    fn arm(&mut self, index: usize, now: Time) -> bool {
        let slot = &mut self.modules.slots[index];
        let readiness = slot
            .module
            .as_mut()
            .map_or(Readiness::Idle, |module| module.prepare_wait());
        slot.due = match readiness {
            Readiness::Ready => Some(now),
            Readiness::Idle => None,
            Readiness::IdleFor(time) => Some(now + time),
        };
        readiness != Readiness::Ready
    }

    fn cool(&mut self, now: Time) {
        let used = std::mem::take(&mut self.modules.used);
        for index in bits(self.modules.hot) {
            let bit = 1 << index;
            let idle = &mut self.modules.slots[index].idle_sweeps;
            *idle = if used & bit != 0 {
                0
            } else {
                idle.saturating_add(1)
            };
            if *idle >= COOLING_SWEEPS
                && (self.modules.in_memory & bit != 0 || self.arm(index, now))
            {
                self.modules.hot &= !bit;
            }
        }
    }

    fn next_tick(&self) -> Option<Time> {
        let sampling = self
            .peers
            .stirred
            .then(|| self.schedule.last_tick + self.settings.tick());
        earliest([self.schedule.next_tick, sampling])
    }

    /// Has a tick run no later than `due`.
    pub(super) fn tick_by(&mut self, due: Time) {
        self.schedule.next_tick = earliest([self.schedule.next_tick, Some(due)]);
    }

    fn tick(&mut self, now: Time) {
        self.wireup.handle_timeout(now);
        self.follow_wireup();
        self.do_chores();
        self.doomed.clear();
        self.tend_any_source(now);

        let sampling = self.peers.stirred && now >= self.schedule.last_tick + self.settings.tick();
        if sampling {
            (self.schedule.last_tick, self.peers.stirred) = (now, false);
        }
        self.schedule.urgent = false;
        self.schedule.next_tick = None;
        let mut at = 0;
        while let Some(&peer) = self.peers.watched.get(at) {
            let remote = &mut self.peers[peer];
            if (sampling && remote.stirred) || remote.due.is_some_and(|due| due <= now) {
                (remote.stirred, remote.due) = (false, None);
                self.tend(peer, now);
            }
            let remote = &mut self.peers[peer];
            remote.watched = remote.stirred || remote.due.is_some();
            match (remote.watched, remote.due) {
                (false, _) => drop(self.peers.watched.swap_remove(at)),
                (true, due) => {
                    due.into_iter().for_each(|due| self.tick_by(due));
                    at += 1;
                }
            }
        }
        earliest([self.wireup.poll_timeout(), self.any_source.poll_timeout()])
            .into_iter()
            .for_each(|due| self.tick_by(due));
    }
}
