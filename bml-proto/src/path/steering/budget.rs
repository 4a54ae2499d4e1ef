//! One endpoint's allowance for probing, so that its cost does not grow with the number of peers.

use std::time::Duration;

use crate::time::Time;

/// Peers take turns in the order in which they ask. Each holds one booking of a kind at most.
#[derive(Debug, Default)]
pub(crate) struct ProbeBudget {
    next_race: Time,
    next_trial: Time,
    peers: u16,
}

impl ProbeBudget {
    /// How many peers are in use.
    pub fn set_peers(&mut self, peers: usize) {
        self.peers = peers.try_into().unwrap_or(u16::MAX);
    }

    pub(super) fn peers(&self) -> u16 {
        self.peers
    }

    /// When a routine race may begin.
    pub(super) fn book_race(&mut self, now: Time) -> Time {
        book(&mut self.next_race, now, Duration::from_millis(16))
    }

    /// When a trial may begin. One of a path that keeps relapsing costs more, since each return then
    /// stalls the program for a moment.
    pub(super) fn book_trial(&mut self, now: Time, relapses: u32) -> Time {
        let cost = Duration::from_millis(16 << relapses.min(4));
        book(&mut self.next_trial, now, cost)
    }
}

fn book(next: &mut Time, now: Time, cost: Duration) -> Time {
    let turn = now.max(*next);
    *next = turn + cost;
    turn
}

/// How often an idle peer is probed. The end with more peers sets the pace, since it must answer.
/// Up to 16 peers, a dead spare is then named within 3 s.
pub(super) fn idle_period(our_peers: u16, their_peers: u16) -> Duration {
    Duration::from_secs((our_peers.max(their_peers).max(16) - 14).into())
}

/// The least time between two trials of a path to an idle peer.
pub(super) fn idle_rest(our_peers: u16, their_peers: u16) -> Duration {
    Duration::from_secs(our_peers.max(their_peers).max(4).into()) / 4
}
