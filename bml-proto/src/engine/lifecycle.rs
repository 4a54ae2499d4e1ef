//! How an epoch begins and ends, and what becomes of its operations.

use std::fmt::Display;

use btl_core::FaultKind;

use super::fetch::Recipient;
use super::ops::Stage;
use super::peers::{Channel, Life};
use super::rails::{Rail, Route};
use super::{Chore, Engine, Notify};
use crate::health::RailHealth;
use crate::matching::Filter;
use crate::{Card, Error, ErrorKind, EventKind, Result};

impl Engine {
    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        match self.closed {
            true => Err(closed()),
            false => Ok(()),
        }
    }

    pub fn add_peer(&mut self, card: &Card) -> Result<u32> {
        self.check_open()?;
        self.activate_on_first_use();
        self.note_new_sender();
        let Some(peer) = self.peers.find(card.id()) else {
            return Ok(self.peers.add(card));
        };
        if let Some(remote) = self.peers.get_mut(peer) {
            // A peer that dialled us and got no further has left neither a card nor a listing.
            if remote.card.replace(*card).is_none() && remote.listing.is_none() {
                remote.plan_contacts(card, &self.listing);
            }
            if let Life::Leaving { error, .. } = remote.life.clone() {
                self.end_epoch(peer, error, false);
            }
            if self.has_ended(peer) {
                self.reopen(peer);
            }
            self.peers[peer].losses.acknowledge_if_reported();
            self.wireup.admit(card.id(), *card.secret());
        }
        self.finish();
        Ok(peer)
    }

    pub(super) fn reopen(&mut self, peer: u32) {
        self.peers[peer].life = Life::Open;
        self.note_new_sender();
    }

    /// Whether the peer's epoch is over. A peer that was never used has none.
    pub fn has_ended(&self, peer: u32) -> bool {
        self.peers
            .get(peer)
            .is_none_or(|remote| matches!(remote.life, Life::Ended(_)))
    }

    /// The peers that have been used.
    pub fn live_peers(&self) -> Vec<u32> {
        self.peers.live.clone()
    }

    /// The peer has begun a new epoch without our seeing the old one end.
    pub(super) fn handle_superseded(&mut self, peer: u32) {
        if !self.has_ended(peer) {
            let error = self.peer_error(
                peer,
                ErrorKind::PeerClosed,
                "removed this process, and has come back",
            );
            self.drop_channel(peer, error);
        }
    }

    /// Declares a peer dead. It stays so until the application adds it again.
    pub(super) fn give_up(&mut self, peer: u32, kind: ErrorKind, what: impl Display) {
        let remote = &self.peers[peer];
        match remote.life.clone() {
            Life::Ended(_) => {}
            Life::Leaving { error, .. } => self.end_epoch(peer, error, false),
            Life::Closing(_) if remote.channel.said_goodbye => self.end_removed(peer),
            Life::Open | Life::HalfClosed | Life::Closing(_) => {
                let finished = self.left_unmet(peer);
                let error = (self.peer_error(peer, kind, what)).with_peer_finished(finished);
                self.report_peer(peer, EventKind::PeerFailed, &error);
                self.end_epoch(peer, error, true);
            }
        }
    }

    /// A peer that never connected had no way to say goodbye, and only its host's refusals show.
    fn left_unmet(&self, peer: u32) -> bool {
        let remote = &self.peers[peer];
        let rails = &remote.route.rails;
        let is_local = |rail: &Rail| {
            let module = &self.listing.modules[usize::from(rail.plan.local)];
            module.info.host_only
        };
        let refused = |rail: &Rail| {
            let fault = rail.health.fault.as_ref();
            fault.is_some_and(|fault| fault.kind() == FaultKind::NoListener)
                && (!is_local(rail) || rails.iter().all(is_local))
        };
        remote.listing.is_none() && rails.iter().any(refused)
    }

    pub(super) fn end_epoch(&mut self, peer: u32, error: Error, bar: bool) {
        self.wireup.end_epoch(self.peers[peer].id, bar);
        self.drop_channel(peer, error);
        self.follow_wireup();
    }

    /// The chores that close the connections come first, so the peer has lost its access to a
    /// buffer by the time the caller sees its operation fail.
    fn drop_channel(&mut self, peer: u32, error: Error) {
        (0..self.peers[peer].route.rails.len()).for_each(|rail| self.disconnect(peer, rail));
        if self.peers[peer].channel.outbound.has_unconfirmed_messages() {
            self.record_loss(peer, &error, false);
        }
        self.fail_queued(peer, &error);
        self.fail_offers(peer, &error);
        self.fail_fetches(peer, &error);
        self.fail_receives_from(peer, &error);
        let remote = &mut self.peers[peer];
        remote.channel = Channel::new(remote.channel.outbound.window, &self.settings);
        let mut rails = std::mem::take(&mut remote.route.rails);
        for rail in &mut rails {
            rail.health = RailHealth::default();
        }
        remote.route = Route {
            rails,
            ..Route::default()
        };
        remote.follow_eager_limit();
        remote.epoch = remote.epoch.wrapping_add(1);
        remote.life = Life::Ended(error);
        self.ops.news += 1;
    }

    /// Fails the sends of which the peer has not had the header, or not all the frames.
    pub(super) fn fail_queued(&mut self, peer: u32, error: &Error) {
        let remote = &mut self.peers[peer];
        let mut ops: Vec<u32> = remote.channel.queue.drain(..).map(|it| it.op).collect();
        if remote.is_self {
            let own_sends = self.ops.unfinished().filter(
                |(_, stage)| matches!(stage, Stage::Sending { peer: to, .. } if *to == peer),
            );
            ops.extend(own_sends.map(|(op, _)| op));
        }
        self.fail_sends(peer, ops, error);
    }

    /// The peer must have no read of them in flight, or be about to lose its connections.
    pub(super) fn fail_offers(&mut self, peer: u32, error: &Error) {
        let mut ops = Vec::new();
        for (_, offered) in self.peers[peer].channel.offers.drain() {
            self.chores
                .extend(offered.pins.into_iter().map(Chore::Unpin));
            ops.push(offered.op);
        }
        self.fail_sends(peer, ops, error);
    }

    fn fail_sends(&mut self, peer: u32, ops: Vec<u32>, error: &Error) {
        if !ops.is_empty() {
            let watched = |op: &u32| !matches!(self.ops.notify(*op), Notify::Nobody);
            let reported = !self.closed && ops.iter().all(watched);
            self.record_loss(peer, error, reported);
        }
        self.fail(peer, ops, error);
    }

    /// Any connection with a read in flight must have been taken off its rail.
    pub(super) fn fail_fetches(&mut self, peer: u32, error: &Error) {
        let remote = &mut self.peers[peer];
        (remote.route.rails.iter_mut()).for_each(|rail| rail.chunks.clear());
        let (error, mut ops) = (&error.clone().with_peer_finished(false), Vec::new());
        for fetch in remote.channel.fetches.drain() {
            self.chores.extend(fetch.pins.into_iter().map(Chore::Unpin));
            self.doomed.extend(fetch.spill);
            match fetch.recipient {
                Recipient::Receive(op, _) => ops.push(op),
                Recipient::Waiting(slot) => self.unexpected.body_mut(slot).lose(error),
                Recipient::Nobody => {}
            }
        }
        self.fail(peer, ops, error);
    }

    /// No message can come from the peer any more.
    pub(super) fn fail_receives_from(&mut self, peer: u32, error: &Error) {
        if self.peers[peer].receives > 0 {
            self.peers[peer].losses.explain(error);
            self.fail_posted(|filter| filter.source == Some(peer), error);
        }
        self.review_any_source(false);
    }

    pub(super) fn fail_posted(&mut self, doomed: impl Fn(&Filter) -> bool, error: &Error) {
        for (op, filter) in self.posted.all().into_iter().filter(|it| doomed(&it.1)) {
            self.posted.remove(op);
            self.unposted(&filter);
            self.ops.end(op, Err(error.clone()));
        }
    }

    fn fail(&mut self, peer: u32, ops: Vec<u32>, error: &Error) {
        for op in ops {
            if !matches!(self.ops.notify(op), Notify::Nobody) && !self.closed {
                self.peers[peer].losses.explain(error);
            }
            self.ops.end(op, Err(error.clone()));
        }
    }
}

#[cold]
pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the endpoint is closed")
}
