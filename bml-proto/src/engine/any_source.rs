//! Notices the deaths that a receive from any source, or a peek, would otherwise wait through.
//!
//! Such a caller names no peer that it waits on. So while there is one, every peer in use is
//! *monitored*, by a rare probe. In a job, if none of those lives, other ranks are dialled until one
//! answers. If all have ended, and one by failing, the receive fails too.

use std::time::Duration;

use super::Engine;
use crate::health::Time;
use crate::{Error, ErrorKind, Peer, Result};

const LONGEST_PERIOD: Duration = Duration::from_secs(1);
/// Monitoring outlasts a pause of this many periods between two calls.
const IDLE_PERIODS: u32 = 8;

#[derive(Default)]
pub(super) struct AnySource {
    /// A call has waited on anyone since the last look, so the next one is scheduled.
    asked: bool,
    /// One has given up since then, with nothing.
    unmet: bool,
    /// The peers that have been peeked at, with nothing there, since the last look.
    peeked: Vec<u32>,
    next_look: Option<Time>,
    /// For how many more looks all peers stay monitored, and those that were peeked at.
    looks_left: u32,
    peek_looks_left: u32,
    /// How many ranks are being dialled to find one that lives.
    sought: u32,
    next_search: Time,
    /// Endpoints outside the job may know this one.
    card_is_out: bool,
    orphaned: Option<Error>,
}

impl AnySource {
    pub fn is_monitoring(&self) -> bool {
        self.looks_left > 0
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.next_look
    }
}

impl Engine {
    /// Fails if no message can come from anyone.
    #[inline(always)]
    pub(super) fn expect_from_anyone(&mut self) -> Result<()> {
        match self.any_source.asked {
            true => Ok(()),
            false => self.begin_to_expect(),
        }
    }

    #[cold]
    fn begin_to_expect(&mut self) -> Result<()> {
        if let Some(error) = &self.any_source.orphaned {
            return Err(error.clone());
        }
        self.any_source.asked = true;
        self.look_within(self.look_period());
        Ok(())
    }

    /// A peek, or a receive that was cancelled, has found nothing from this source. Fails if nothing can come.
    pub(super) fn poll_for(&mut self, source: Option<u32>) -> Result<()> {
        let Some(peer) = source else {
            self.any_source.unmet = true;
            return self.expect_from_anyone();
        };
        let remote = self.enliven(peer)?;
        if let Some(error) = remote.silence() {
            return Err(error.clone());
        }
        if !std::mem::replace(&mut remote.peeked, true) {
            self.any_source.peeked.push(peer);
            self.look_within(self.look_period());
        }
        Ok(())
    }

    /// Anyone may send from now on.
    pub fn note_card_is_out(&mut self) {
        (self.any_source.card_is_out, self.any_source.orphaned) = (true, None);
    }

    /// A peer has been added, or has come back.
    pub(super) fn note_new_sender(&mut self) {
        self.any_source.orphaned = None;
    }

    /// A peer has ended, or a receive from anyone is `posted` again.
    pub(super) fn review_any_source(&mut self, posted: bool) {
        self.any_source.asked |= posted;
        if self.any_source.asked || self.any_source.is_monitoring() {
            self.look_within(self.settings.tick());
        }
    }

    fn look_period(&self) -> Duration {
        LONGEST_PERIOD.min(self.settings.peer_timeout / 16)
    }

    fn look_within(&mut self, time: Duration) {
        let due = self.now() + time;
        let due = self.any_source.next_look.map_or(due, |next| next.min(due));
        self.any_source.next_look = Some(due);
        self.tick_by(due);
    }

    pub(super) fn tend_any_source(&mut self, now: Time) {
        let (period, state) = (self.look_period(), &mut self.any_source);
        if state.next_look.take_if(|due| *due <= now).is_none() || self.closed {
            return;
        }
        state.asked = false;
        let wanted = std::mem::take(&mut state.unmet) || self.posted.has_any_source();
        if !state.is_monitoring() {
            // Most waits are short, and need no new connection.
            (state.next_search, state.sought) = (now + period, 0);
        }
        let peeked = std::mem::take(&mut state.peeked);
        let renew = |left: &mut u32, renewed: bool| {
            let was = *left > 0;
            *left = if renewed {
                IDLE_PERIODS
            } else {
                left.saturating_sub(1)
            };
            was != (*left > 0)
        };
        let changed = renew(&mut state.looks_left, wanted)
            | renew(&mut state.peek_looks_left, !peeked.is_empty());
        let (all, some) = (state.looks_left > 0, state.peek_looks_left > 0);
        if changed && (all || !some) {
            self.live_peers()
                .into_iter()
                .for_each(|peer| self.monitor(peer, all));
        }
        for peer in peeked {
            self.peers[peer].peeked = false;
            self.seek(peer);
        }
        if wanted {
            self.seek_a_live_rank(now);
        }
        if all || some {
            self.any_source.next_look = Some(now + period);
        }
    }

    fn monitor(&mut self, peer: u32, monitored: bool) {
        let remote = &mut self.peers[peer];
        if std::mem::replace(&mut remote.monitored, monitored) != monitored
            && remote.channel.engaged
        {
            self.wake(peer);
        }
    }

    /// Connects, since only a connection can tell whether the peer lives.
    fn seek(&mut self, peer: u32) {
        self.monitor(peer, true);
        let remote = &mut self.peers[peer];
        if !remote.channel.engaged && !remote.is_self && remote.refusal().is_none() {
            remote.sought = true;
            self.engage(peer, true);
        }
    }

    fn seek_a_live_rank(&mut self, now: Time) {
        let job = self.peers.closed_job();
        let Some((own, size)) = job.filter(|_| !self.any_source.card_is_out) else {
            return;
        };
        let has_ended = |engine: &Self, rank| {
            (engine.peers.get(rank)).is_some_and(|remote| remote.silence().is_some())
        };
        let connected =
            |rank: &u32| self.peers[*rank].route.lane.is_some() && !has_ended(self, *rank);
        if self.peers.live.iter().any(connected) {
            self.any_source.sought = 0;
            return;
        }
        let others = (1..size).map(|step| (own + step) % size);
        let unended = others.clone().filter(|rank| !has_ended(self, *rank));
        // One is usually enough. Each death takes a while to be sure of, so the search widens.
        let wanted = (2 * self.any_source.sought).clamp(1, size);
        let candidates: Vec<u32> = unended.take(wanted as usize).collect();
        if !candidates.is_empty() {
            if self.any_source.next_search <= now {
                self.any_source.next_search = now + self.look_period();
                self.any_source.sought = wanted;
                for rank in candidates {
                    if self.enliven(rank).is_ok() {
                        self.seek(rank);
                    }
                }
            }
            return;
        }
        let failures = others.filter_map(|rank| {
            let remote = &self.peers[rank];
            let error = remote
                .silence()
                .filter(|it| it.kind() == ErrorKind::PeerFailed)?;
            Some((remote.sought, rank, error))
        });
        // A rank that was only sought may have closed, so another is the better one to blame.
        if let Some((_, rank, cause)) = failures.min_by_key(|(sought, ..)| *sought) {
            let text = format_args!("every other rank has ended, so no message can come: {cause}");
            let error = Error::about(Peer(rank), ErrorKind::PeerFailed, text);
            self.fail_posted(|filter| filter.source.is_none(), &error);
            self.any_source.orphaned = Some(error);
            self.ops.news += 1;
        }
    }
}
