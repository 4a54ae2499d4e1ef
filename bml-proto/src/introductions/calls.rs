//! When to dial the unused peers that cannot find this endpoint, since it has moved.
//!
//! Each call is a trial. One that goes unanswered is repeated a few times, ever later.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::schedule::trial_time;
use crate::settings::Settings;
use crate::time::Time;

/// So many calls begin together, and the next ones after the pause.
const BATCH: usize = 16;
const PAUSE: Duration = Duration::from_millis(50);
/// By default the last begins after the peer timeout.
const MOST_TRIES: u32 = 6;

#[derive(Default)]
pub(crate) struct Calls {
    /// For each peer, when it is next due and how often it has been called.
    peers: BTreeMap<u32, (Time, u32)>,
    due: BTreeSet<(Time, u32)>,
    next_batch: Time,
}

impl Calls {
    pub(super) fn poll_timeout(&self) -> Option<Time> {
        self.due.first().map(|(at, _)| self.next_batch.max(*at))
    }

    /// Has the peer called soon, as if for the first time.
    pub fn add(&mut self, peer: u32) {
        self.set(peer, Time::ZERO, 0);
    }

    pub fn remove(&mut self, peer: u32) {
        if let Some((at, _)) = self.peers.remove(&peer) {
            self.due.remove(&(at, peer));
        }
    }

    /// The peer's host has taken a dial, so the peer is only busy and will need another call.
    pub fn note_busy(&mut self, peer: u32) {
        if let Some((_, tries)) = self.peers.get_mut(&peer) {
            *tries = (*tries).min(MOST_TRIES - 1);
        }
    }

    /// The peers to call now, for which there must be `room`.
    pub fn take_due(&mut self, now: Time, room: usize, settings: &Settings) -> Vec<u32> {
        if self.poll_timeout().is_none_or(|at| now < at) {
            return Vec::new();
        }
        self.next_batch = now + PAUSE;
        let due = self.due.range(..=(now, u32::MAX)).take(BATCH.min(room));
        let mut peers = Vec::from_iter(due.map(|(_, peer)| *peer));
        peers.retain(|&peer| {
            let tries = self.peers.get(&peer).map_or(MOST_TRIES, |(_, it)| *it);
            let pause = (trial_time(settings) * (2 << tries)).min(settings.peer_timeout / 2);
            match tries < MOST_TRIES {
                true => self.set(peer, now + pause, tries + 1),
                false => self.remove(peer),
            }
            tries < MOST_TRIES
        });
        peers
    }

    fn set(&mut self, peer: u32, at: Time, tries: u32) {
        self.remove(peer);
        self.peers.insert(peer, (at, tries));
        self.due.insert((at, peer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_paced_and_end_unless_the_peer_is_busy() {
        let settings = Settings::new(&mca_params::Params::default());
        let (mut calls, mut made) = (Calls::default(), [0; 100]);
        (0..100).for_each(|peer| calls.add(peer));
        let mut last = None;
        while let Some(now) = calls.poll_timeout() {
            assert!(last.replace(now).is_none_or(|last| now >= last + PAUSE));
            let batch = calls.take_due(now, usize::MAX, &settings);
            assert!(batch.len() <= BATCH);
            batch.iter().for_each(|peer| made[*peer as usize] += 1);
            if made[0] < 20 {
                calls.note_busy(0);
            }
        }
        assert_eq!((made[0], &made[1..]), (20, &[MOST_TRIES; 99][..]));
    }
}
