//! Posted receives, unexpected messages and claims, under one budget.

use rustc_hash::{FxHashMap, FxHashSet};

use super::arrival::{Arrival, Payload};
use super::budget::Budget;
use super::filter::Filter;
use super::posted::{Posted, Posting};
use super::unexpected::Unexpected;
use crate::error::Error;
use crate::message::{Envelope, Received};
use crate::space::ContextKey;

/// Names a message that was taken out of matching, until it is received or put back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClaimId(u64);

impl ClaimId {
    /// The name as a number, never 0.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits). Any other number names nothing.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// What the matcher leaves for the worker, since it takes other parts.
pub(crate) enum Errand {
    /// This message has come in a context that is barred, from this peer.
    Discard(ClaimId, ContextKey, u32),
    /// This context has been barred.
    Barred(ContextKey),
}

pub(crate) struct Matcher {
    posted: Posted,
    /// Like receives, but they leave the message where it is.
    probes: Posted,
    unexpected: Unexpected,
    /// Counts the messages that have come.
    arrivals: u64,
    /// Each with the key that its holder gave it, if any.
    claims: FxHashMap<ClaimId, (Arrival, Option<u64>)>,
    claims_by_key: FxHashMap<u64, ClaimId>,
    last_claim: ClaimId,
    budget: Budget,
    /// The contexts whose messages nobody will ever receive.
    barred: FxHashSet<ContextKey>,
    errands: Vec<Errand>,
}

impl Matcher {
    /// `seed` differs between endpoints, so that one's claim means nothing to another.
    pub fn new(budget: Budget, seed: u64) -> Self {
        Self {
            posted: Posted::default(),
            probes: Posted::default(),
            unexpected: Unexpected::default(),
            arrivals: 0,
            claims: FxHashMap::default(),
            claims_by_key: FxHashMap::default(),
            last_claim: ClaimId(seed >> 1),
            budget,
            barred: FxHashSet::default(),
            errands: Vec::new(),
        }
    }

    #[inline]
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn budget_mut(&mut self) -> &mut Budget {
        &mut self.budget
    }

    /// The place in the order of arrival for a message that has just come.
    #[inline(always)]
    pub fn next_order(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    /// Has a receive wait. No waiting message may match it.
    pub fn post(&mut self, slot: u32, filter: Filter) {
        self.posted.insert(slot, filter);
    }

    /// The same for the receive that `begin` starts, if that needs no allocation.
    #[inline(always)]
    pub fn try_post(&mut self, filter: Filter, begin: impl FnOnce() -> Option<u32>) -> Option<()> {
        self.posted.try_insert(filter, begin)
    }

    /// Whether no message waits for a receive.
    #[inline(always)]
    pub fn has_no_messages(&self) -> bool {
        self.unexpected.is_empty()
    }

    /// Whether no receive waits for a message.
    #[inline(always)]
    pub fn has_no_receives(&self) -> bool {
        self.posted.is_empty()
    }

    /// The posting that a new receive would have, for one that meets its message at once.
    pub fn posting(&self, filter: Filter) -> Posting {
        self.posted.newest(filter)
    }

    /// Has a receive wait where it was, unless there is another message for it.
    pub fn repost(&mut self, slot: u32, posting: Posting) -> Option<Arrival> {
        let waiting = self.take_waiting(posting.filter());
        if waiting.is_none() {
            self.posted.restore(slot, posting);
        }
        waiting
    }

    pub fn unpost(&mut self, slot: u32) -> Option<Filter> {
        (self.posted.remove(slot)).or_else(|| self.probes.remove(slot))
    }

    /// Has a probe wait. No waiting message may match it.
    pub fn post_probe(&mut self, slot: u32, filter: Filter) {
        self.probes.insert(slot, filter);
    }

    /// Takes a probe that accepts the message.
    #[inline]
    pub fn take_probe(&mut self, arrival: &Arrival) -> Option<u32> {
        (!self.probes.is_empty()).then_some(())?;
        Some((self.probes.take_match(arrival.peer(), &arrival.envelope()))?.0)
    }

    /// Every posted receive, oldest first, and then the probes.
    pub fn posted(&self) -> Vec<(u32, Filter)> {
        [self.posted.all(), self.probes.all()].concat()
    }

    /// The same up to a bound, each with whether it is a probe.
    pub fn some_posted(&self) -> impl Iterator<Item = (u32, Filter, bool)> {
        let receives = self.posted.some().map(|(slot, it)| (slot, it, false));
        receives.chain(self.probes.some().map(|(slot, it)| (slot, it, true)))
    }

    /// Rises at least with each message that has to wait for a receive.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Whether a posted receive or probe names this peer, or with `None` accepts anyone.
    pub fn awaits(&mut self, source: Option<u32>) -> bool {
        self.posted.names(source) || self.probes.names(source)
    }

    /// Takes the receive that a message belongs to in the usual case, where that is the oldest.
    #[inline(always)]
    pub fn take_first_receive(&mut self, peer: u32, envelope: &Envelope) -> Option<u32> {
        self.posted.take_first(peer, envelope)
    }

    /// Takes the receive that a message belongs to, if there is one.
    pub fn take_receive(&mut self, peer: u32, envelope: &Envelope) -> Option<(u32, Posting)> {
        self.posted.take_match(peer, envelope)
    }

    /// Whether a message belongs to a posted receive.
    pub fn has_receive(&mut self, peer: u32, envelope: &Envelope) -> bool {
        self.posted.has_match(peer, envelope)
    }

    /// Keeps a new message that no receive accepts, against its sender's credit.
    pub fn store(&mut self, mut arrival: Arrival) {
        arrival.set_charged(true);
        self.restore(arrival);
    }

    /// Puts a message that no receive accepts back where it was in line.
    pub fn restore(&mut self, arrival: Arrival) {
        self.budget.add(&arrival);
        let space = arrival.envelope().space;
        match space.is_named() && self.is_barred(space.context()) {
            true => self.doom(arrival),
            false => self.unexpected.insert(arrival),
        }
    }

    /// Has a context's messages discarded, both those that wait and those to come.
    pub fn bar(&mut self, context: ContextKey) {
        self.barred.insert(context);
        let is_doomed = |arrival: &Arrival| arrival.envelope().space.context() == context;
        for arrival in self.unexpected.take_all(is_doomed) {
            self.doom(arrival);
        }
        self.errands.push(Errand::Barred(context));
    }

    /// Ends the claims in a context, whose holders can no longer do so.
    pub fn release_claims_in(&mut self, context: ContextKey) {
        let is_there = |arrival: &Arrival| arrival.envelope().space.context() == context;
        let there = self.claims.iter().filter(|(_, (it, _))| is_there(it));
        for claim in there.map(|(claim, _)| *claim).collect::<Vec<_>>() {
            (self.take_claimed(claim, false).into_iter()).for_each(|it| self.restore(it));
        }
    }

    pub fn is_barred(&self, context: ContextKey) -> bool {
        self.barred.contains(&context)
    }

    fn doom(&mut self, arrival: Arrival) {
        let (context, peer) = (arrival.envelope().space.context(), arrival.peer());
        let claim = self.hide(arrival, None);
        self.errands.push(Errand::Discard(claim, context, peer));
    }

    /// Whether there are errands, or peers to grant more credit.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.budget.has_relieved() || !self.errands.is_empty()
    }

    pub fn next_errand(&mut self) -> Option<Errand> {
        self.errands.pop()
    }

    #[inline(always)]
    pub fn has_waiting(&self, filter: &Filter) -> bool {
        !self.unexpected.is_empty() && self.unexpected.find(filter).is_some()
    }

    /// The oldest waiting message that the filter accepts.
    pub fn peek(&self, filter: &Filter) -> Option<Received> {
        Some(self.unexpected.get(self.unexpected.find(filter)?).message())
    }

    /// Takes the same.
    pub fn take_waiting(&mut self, filter: &Filter) -> Option<Arrival> {
        let arrival = self.unexpected.take(self.unexpected.find(filter)?);
        Some(self.discharge(arrival))
    }

    /// The same, only if all of its payload is here and no longer than `room`.
    pub fn take_whole(&mut self, filter: &Filter, room: usize) -> Option<Arrival> {
        let slot = self.unexpected.find(filter)?;
        (self.unexpected.get(slot).payload().bytes()?.len() <= room).then_some(())?;
        let arrival = self.unexpected.take(slot);
        Some(self.discharge(arrival))
    }

    fn discharge(&mut self, mut arrival: Arrival) -> Arrival {
        self.budget.remove(&arrival);
        arrival.set_charged(false);
        arrival
    }

    /// Hides the oldest message that the filter accepts from receives.
    pub fn claim(&mut self, filter: &Filter, key: Option<u64>) -> Option<(ClaimId, Received)> {
        let arrival = self.unexpected.take(self.unexpected.find(filter)?);
        let message = arrival.message();
        Some((self.hide(arrival, key), message))
    }

    fn hide(&mut self, arrival: Arrival, key: Option<u64>) -> ClaimId {
        let id = ClaimId(self.last_claim.0 + 1);
        self.last_claim = id;
        self.claims.insert(id, (arrival, key));
        self.claims_by_key.extend(key.map(|key| (key, id)));
        id
    }

    pub fn claimed(&self, claim: ClaimId) -> Option<Received> {
        Some(self.claims.get(&claim)?.0.message())
    }

    pub fn find_claim(&self, key: u64) -> Option<ClaimId> {
        self.claims_by_key.get(&key).copied()
    }

    /// Ends a claim. With `received`, the message stops counting against its sender's credit.
    pub fn take_claimed(&mut self, claim: ClaimId, received: bool) -> Option<Arrival> {
        let (mut arrival, key) = self.claims.remove(&claim)?;
        if let Some(key) = key.filter(|key| self.find_claim(*key) == Some(claim)) {
            self.claims_by_key.remove(&key);
        }
        self.budget.remove(&arrival);
        if received {
            arrival.set_charged(false);
        }
        Some(arrival)
    }

    /// Gives a message that waits, or is claimed, the payload that was still to come.
    pub fn complete(&mut self, peer: u32, id: u64, payload: Payload) {
        let is_it = |arrival: &Arrival| (arrival.peer(), arrival.remote_id()) == (peer, Some(id));
        let slot = (self.unexpected.from(peer)).find(|slot| is_it(self.unexpected.get(*slot)));
        let arrival = match slot {
            Some(slot) => Some(self.unexpected.get_mut(slot)),
            None => (self.claims.values_mut().map(|(it, _)| it)).find(|it| is_it(it)),
        };
        if let Some(arrival) = arrival {
            self.budget.remove(arrival);
            arrival.set_payload(payload);
            self.budget.add(arrival);
        }
    }

    /// Its sender has taken a message back. It vanishes, unless it is claimed: its holder then
    /// gets the error.
    pub fn withdraw(&mut self, peer: u32, id: u64, error: &Error) {
        let is_it = |slot: &u32| self.unexpected.get(*slot).remote_id() == Some(id);
        let slot = self.unexpected.from(peer).find(is_it);
        if let Some(slot) = slot {
            let arrival = self.unexpected.take(slot);
            return self.budget.remove(&arrival);
        }
        let mut claimed = self.claims.values().map(|(arrival, _)| arrival);
        if let Some(arrival) = claimed.find(|it| (it.peer(), it.remote_id()) == (peer, Some(id))) {
            let lost = Payload::lost(error.clone(), arrival.payload().len());
            self.complete(peer, id, lost);
        }
    }

    /// The peer's messages that are not here will never be, and give this error instead.
    pub fn lose_remote(&mut self, peer: u32, error: &Error) {
        self.each_from(peer, |arrival| {
            if arrival.remote_id().is_some() {
                arrival.set_payload(Payload::lost(error.clone(), arrival.payload().len()));
            }
        });
    }

    /// The peer's epoch has ended, and its credit with it. What is here can still be received.
    pub fn end_epoch(&mut self, peer: u32, error: &Error) {
        self.lose_remote(peer, error);
        self.each_from(peer, |arrival| arrival.set_charged(false));
        self.budget.close_account(peer);
    }

    fn each_from(&mut self, peer: u32, mut change: impl FnMut(&mut Arrival)) {
        for slot in self.unexpected.from(peer).collect::<Vec<_>>() {
            change(self.unexpected.get_mut(slot));
        }
        let claimed = self.claims.values_mut().map(|(arrival, _)| arrival);
        claimed.filter(|it| it.peer() == peer).for_each(change);
    }

    /// Whether any message of the peer's waits, or is claimed.
    pub fn holds_any_from(&self, peer: u32) -> bool {
        self.unexpected.from(peer).next().is_some()
            || self.claims.values().any(|(it, _)| it.peer() == peer)
    }

    /// Whether any message's sender is held up until it is received.
    pub fn holds_up_a_sender(&self) -> bool {
        let claimed = self.claims.values().map(|(arrival, _)| arrival);
        (self.unexpected.iter().chain(claimed)).any(|arrival| arrival.remote_id().is_some())
    }

    /// Frees what is kept for a peer that has no message here.
    pub fn forget(&mut self, peer: u32) {
        self.unexpected.forget(peer);
        self.budget.close_account(peer);
    }

    pub fn shrink(&mut self, spare: usize) {
        self.posted.shrink(spare);
        self.probes.shrink(spare);
    }
}
