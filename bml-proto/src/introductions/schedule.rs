//! When to ask for help with a first contact, and when to drop a trial.

use std::collections::BTreeMap;
use std::time::Duration;

use super::brokers::Walk;
use crate::settings::Settings;
use crate::time::{Time, earliest};

/// The pause after each round of queries, in periods. The last repeats.
const PAUSES: [u32; 4] = [4, 8, 16, 32];
/// Between so many rounds comes a poll.
const ROUNDS_PER_POLL: usize = 16;

/// A peer that is wanted, and has not connected.
pub(crate) struct Unmet {
    since: Time,
    next_round: Time,
    /// How many rounds of queries have begun.
    pub rounds: u32,
    /// Where the next round begins among the peers in use.
    pub next_asked: usize,
    pub brokers: Option<Walk>,
    /// How many brokers had a query waiting when they connected.
    pub told: usize,
}

#[derive(Default)]
pub(crate) struct Schedule {
    unmet: BTreeMap<u32, Unmet>,
    /// When each trial ends.
    trials: BTreeMap<u32, Time>,
    /// No later than the first of all those times.
    next: Option<Time>,
}

impl Schedule {
    pub(super) fn poll_timeout(&self) -> Option<Time> {
        self.next
            .filter(|_| !self.unmet.is_empty() || !self.trials.is_empty())
    }

    /// The peer is wanted. Returns since when.
    pub fn note_unmet(&mut self, peer: u32, now: Time, settings: &Settings) -> Time {
        let due = self.poll_timeout();
        let unmet = self.unmet.entry(peer).or_insert_with(|| Unmet {
            since: now,
            next_round: now + period(settings),
            rounds: 0,
            next_asked: 0,
            brokers: None,
            told: 0,
        });
        self.next = earliest([due, Some(unmet.next_round)]);
        unmet.since
    }

    pub fn is_unmet(&self, peer: u32) -> bool {
        self.unmet.contains_key(&peer)
    }

    pub fn unmet(&mut self, peer: u32) -> Option<&mut Unmet> {
        self.unmet.get_mut(&peer)
    }

    pub(super) fn note_told(&mut self, about: u32) {
        (self.unmet(about).into_iter()).for_each(|unmet| unmet.told += 1);
    }

    pub(super) fn handle_met(&mut self, peer: u32) {
        self.forget(peer);
        self.trials.remove(&peer);
    }

    /// The peer is no longer wanted.
    pub fn forget(&mut self, peer: u32) {
        self.unmet.remove(&peer);
    }

    pub fn trials(&self) -> usize {
        self.trials.len()
    }

    pub fn begin_trial(&mut self, peer: u32, now: Time, settings: &Settings) {
        let until = now + trial_time(settings);
        self.next = earliest([self.poll_timeout(), Some(until)]);
        self.trials.insert(peer, until);
    }

    /// Has every trial end now, unless a peer is still unmet.
    pub fn end_needless_trials(&mut self, now: Time) {
        if self.unmet.is_empty() {
            self.trials.values_mut().for_each(|until| *until = now);
            self.next = Some(now);
        }
    }

    /// The peers whose trials have ended, and those for which a round begins.
    pub fn take_due(&mut self, now: Time, settings: &Settings) -> (Vec<u32>, Vec<u32>) {
        if self.poll_timeout().is_none_or(|next| now < next) {
            return Default::default();
        }
        let ended = self.trials.iter().filter(|(_, until)| **until <= now);
        let ended = ended.map(|(peer, _)| *peer).collect();
        self.trials.retain(|_, until| now < *until);
        let due = self.unmet.iter_mut().filter(|(_, it)| it.next_round <= now);
        let begin = |(peer, unmet): (&u32, &mut Unmet)| {
            let pause = PAUSES[(unmet.rounds as usize).min(PAUSES.len() - 1)];
            unmet.next_round = now + pause * period(settings);
            unmet.rounds = unmet.rounds.saturating_add(1);
            *peer
        };
        let begun = due.take(ROUNDS_PER_POLL).map(begin).collect();
        let rounds = self.unmet.values().map(|it| it.next_round);
        self.next = rounds.chain(self.trials.values().copied()).min();
        (ended, begun)
    }
}

/// Most first contacts take far less than this.
fn period(settings: &Settings) -> Duration {
    (settings.peer_timeout / 64).clamp(Duration::from_millis(1), Duration::from_millis(250))
}

pub(super) fn trial_time(settings: &Settings) -> Duration {
    (2 * settings.connect_timeout).min(settings.peer_timeout / 4)
}
