//! What wire-up remembers about each peer: its epochs, and which connection each rail is on.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::ids::{Link, RailId};
use super::key::Secret;
use crate::EndpointId;

/// Orders the connections of one rail. Both ends compute the same bid for a connection and keep
/// only the highest, so they settle on the same one however the dials cross.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Bid {
    pub attempt: u32,
    /// Breaks a tie.
    pub dialled_by_lower_id: bool,
}

/// The bids that one rail has seen.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct RailBids {
    /// The highest that this end has proved or welcomed.
    highest: Bid,
    /// The attempt that the peer has told us to beat. It does not count as `highest`, since the
    /// dial that made it may still be on its way here, and must then be welcomed.
    to_beat: u32,
    /// The connection that carries the rail, with its attempt number.
    established: Option<(Link, u32)>,
    /// Our epoch in which a request to dial back was last doubted.
    doubted_in: u32,
}

impl RailBids {
    pub(super) fn highest(&self) -> Bid {
        self.highest
    }

    /// Makes `bid` the highest. False if it is not higher.
    pub(super) fn raise(&mut self, bid: Bid) -> bool {
        let higher = bid > self.highest;
        self.highest = self.highest.max(bid);
        higher
    }

    pub(super) fn next_attempt(&self) -> u32 {
        self.highest.attempt.max(self.to_beat).saturating_add(1)
    }

    pub(super) fn on_outbid(&mut self, attempt: u32) {
        self.to_beat = self.to_beat.max(attempt);
    }

    pub(super) fn on_established(&mut self, link: Link, bid: Bid) {
        self.established = Some((link, bid.attempt));
    }

    pub(super) fn on_closed(&mut self, link: Link) {
        self.established.take_if(|(current, _)| *current == link);
    }

    /// Whether the rail is on a connection from this attempt or a later one.
    pub(super) fn is_established_since(&self, attempt: u32) -> bool {
        self.established.is_some_and(|(_, ours)| ours >= attempt)
    }
}

/// How the epoch that a peer names relates to ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EpochOrder {
    Current,
    Ended,
    /// The peer has ended the epoch that we are in, and begun another.
    Newer,
}

/// Either end can finish an epoch alone, so each numbers the pair's epochs itself, from 1.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Peer {
    /// From the peer's card, if we were given it.
    secret: Option<Secret>,
    epochs_ended: u32,
    /// The peer's number for the current epoch. It is 0 until a handshake tells us.
    their_epoch: u32,
    their_last_ended: u32,
    /// The peer was declared dead, and stays so until the application adds it again.
    barred: bool,
    /// An epoch has ended, and neither the application nor a handshake has asked for another.
    dormant: bool,
    /// By local and remote module. Bids outlive epochs, so that no old dial can win.
    rails: BTreeMap<(u8, u8), RailBids>,
}

impl Peer {
    pub(super) fn admit(&mut self, secret: Secret) {
        (self.secret, self.barred, self.dormant) = (Some(secret), false, false);
    }

    pub(super) fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref()
    }

    pub(super) fn is_barred(&self) -> bool {
        self.barred
    }

    pub(super) fn our_epoch(&self) -> u32 {
        self.epochs_ended.saturating_add(1)
    }

    pub(super) fn their_epoch(&self) -> u32 {
        self.their_epoch
    }

    pub(super) fn set_their_epoch(&mut self, epoch: u32) {
        (self.their_epoch, self.dormant) = (epoch, false);
    }

    /// Whether to ignore a request to dial back. It names no epoch, so the first on a rail may be
    /// left from the one that ended, and would connect a removed peer again. A live one is repeated.
    pub(super) fn doubts_request(&mut self, rail: RailId) -> bool {
        let epoch = self.our_epoch();
        let bids = self.rails.entry((rail.local, rail.remote)).or_default();
        self.dormant && std::mem::replace(&mut bids.doubted_in, epoch) != epoch
    }

    /// Judges a dialler that gives its own number for the epoch, and ours if it knows that.
    pub(super) fn compare_proof(&self, theirs: u32, ours: u32) -> EpochOrder {
        let we_ended_it = ours != 0 && ours != self.our_epoch();
        // One that names our current epoch has joined it on another rail, where we will accept it.
        let seen_and_ended = ours == 0 && self.their_epoch == 0 && theirs <= self.their_last_ended;
        if self.barred || we_ended_it || seen_and_ended {
            return EpochOrder::Ended;
        }
        self.compare(theirs)
    }

    /// A refusal ends the dialler's epoch. Its proofs on other rails may still be on their way, and
    /// one that was welcomed into our next epoch would have that refused in turn, and so on.
    pub(super) fn note_refused(&mut self, theirs: u32) {
        if self.their_epoch == 0 {
            self.their_last_ended = self.their_last_ended.max(theirs);
        }
    }

    pub(super) fn compare(&self, theirs: u32) -> EpochOrder {
        match theirs.cmp(&self.their_epoch) {
            _ if self.their_epoch == 0 => EpochOrder::Current,
            Ordering::Equal => EpochOrder::Current,
            Ordering::Less => EpochOrder::Ended,
            Ordering::Greater => EpochOrder::Newer,
        }
    }

    /// With `bar`, no new epoch begins until the peer is admitted again.
    pub(super) fn end_epoch(&mut self, bar: bool) {
        self.epochs_ended = self.our_epoch();
        self.their_last_ended = self.their_last_ended.max(self.their_epoch);
        (self.their_epoch, self.barred, self.dormant) = (0, bar, true);
        for rail in self.rails.values_mut() {
            rail.established = None;
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Peers {
    known: BTreeMap<EndpointId, Peer>,
    /// The highest of our epochs with any peer that is now forgotten.
    forgotten_epoch: u32,
}

impl Peers {
    /// Adds the peer if it is new.
    pub(super) fn peer(&mut self, id: EndpointId) -> &mut Peer {
        self.known.entry(id).or_insert_with(|| Peer {
            epochs_ended: self.forgotten_epoch,
            ..Peer::default()
        })
    }

    pub(super) fn forget(&mut self, id: EndpointId) {
        let epoch = self.known.remove(&id).map_or(0, |peer| peer.our_epoch());
        self.forgotten_epoch = self.forgotten_epoch.max(epoch);
    }

    /// Adds the peer and the rail if they are new.
    pub(super) fn rail(&mut self, rail: RailId) -> &mut RailBids {
        let rails = &mut self.peer(rail.peer).rails;
        rails.entry((rail.local, rail.remote)).or_default()
    }

    /// This adds no peer, so it is safe to ask about a caller that has proved nothing.
    pub(super) fn their_epoch(&self, id: EndpointId) -> u32 {
        self.known.get(&id).map_or(0, Peer::their_epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dialler_that_has_joined_our_new_epoch_is_not_refused_for_the_old_one() {
        let mut peer = Peer::default();
        peer.set_their_epoch(1);
        peer.end_epoch(false);
        assert!(peer.compare_proof(1, 0) == EpochOrder::Ended);
        assert!(peer.compare_proof(1, 1) == EpochOrder::Ended);
        assert!(peer.compare(1) == EpochOrder::Current, "its welcome");
        assert!(peer.compare_proof(1, 2) == EpochOrder::Current);
    }
}
