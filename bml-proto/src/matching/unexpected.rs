//! Messages that wait for a receive.

use slab::Slab;

use super::chains::Chains;
use super::{Filter, hash};
use crate::{Envelope, Received};

pub struct Arrival<B> {
    pub peer: u32,
    pub envelope: Envelope,
    pub len: u64,
    /// Rises with each message that comes, so that one which is given back finds its place.
    pub order: u64,
    pub body: B,
}

impl<B> Arrival<B> {
    pub fn message(&self) -> Received {
        Received::new(self.peer, &self.envelope, self.len)
    }
}

/// Each message is on three lists, so that any filter has a short one to search.
pub struct Unexpected<B> {
    /// With the serial number of its claim, if it has been claimed.
    arrivals: Slab<(Arrival<B>, Option<u64>)>,
    by_tag: Chains,
    by_peer: Chains,
    in_order: Chains,
}

impl<B> Default for Unexpected<B> {
    fn default() -> Self {
        let (by_tag, by_peer, in_order) = Default::default();
        Self {
            arrivals: Slab::new(),
            by_tag,
            by_peer,
            in_order,
        }
    }
}

impl<B> Unexpected<B> {
    pub fn insert(&mut self, arrival: Arrival<B>) {
        let (peer, tag) = (arrival.peer, arrival.envelope.tag);
        let slot = self.arrivals.insert((arrival, None)) as u32;
        self.by_tag.push(slot, hash(None, tag));
        self.by_peer.push(slot, hash(Some(peer), 0));
        self.in_order.push(slot, 0);
    }

    /// Puts a message back among those that came before and after it.
    pub fn restore(&mut self, arrival: Arrival<B>) -> u32 {
        let (peer, tag, order) = (arrival.peer, arrival.envelope.tag, arrival.order);
        let slot = self.arrivals.insert((arrival, None)) as u32;
        let older = |other: u32| self.arrivals[other as usize].0.order < order;
        self.by_tag.insert(slot, hash(None, tag), older);
        self.by_peer.insert(slot, hash(Some(peer), 0), older);
        self.in_order.insert(slot, 0, older);
        slot
    }

    /// Any message that is `wanted`, claimed or not. It looks at them all.
    pub fn search(&self, wanted: impl Fn(&Arrival<B>) -> bool) -> Option<u32> {
        let found = self.arrivals.iter().find(|(_, (it, _))| wanted(it));
        found.map(|(slot, _)| slot as u32)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty()
    }

    /// The oldest message that the filter accepts.
    pub fn find(&self, filter: &Filter) -> Option<u32> {
        let accepted = |slot| filter.accepts(self.get(slot).peer, &self.get(slot).envelope);
        let by_tag = || self.by_tag.find(hash(None, filter.wanted.tag), accepted);
        match (filter.source, filter.wanted.ignore) {
            (None, 0) => by_tag(),
            (None, _) => self.in_order.find(0, accepted),
            (Some(_), 0) => {
                // Many peers often send one tag, and then the peer's own oldest is the answer.
                let oldest = |slot| Some(self.get(slot).peer) == filter.source;
                let oldest = self.by_peer.find(hash(filter.source, 0), oldest)?;
                if accepted(oldest) {
                    Some(oldest)
                } else {
                    by_tag()
                }
            }
            (Some(_), _) => self.by_peer.find(hash(filter.source, 0), accepted),
        }
    }

    pub fn get(&self, slot: u32) -> &Arrival<B> {
        &self.arrivals[slot as usize].0
    }

    pub fn body_mut(&mut self, slot: u32) -> &mut B {
        &mut self.arrivals[slot as usize].0.body
    }

    /// The serial number of the message's claim, if it is there and has one.
    pub fn claim_on(&self, slot: u32) -> Option<u64> {
        self.arrivals.get(slot as usize)?.1
    }

    pub fn take(&mut self, slot: u32) -> Arrival<B> {
        self.unlist(slot);
        self.arrivals.remove(slot as usize).0
    }

    /// Hides a message from [`find`](Self::find).
    pub fn claim(&mut self, slot: u32, serial: u64) {
        self.unlist(slot);
        self.arrivals[slot as usize].1 = Some(serial);
    }

    pub fn take_claimed(&mut self, slot: u32, serial: u64) -> Option<Arrival<B>> {
        (self.claim_on(slot) == Some(serial)).then(|| self.arrivals.remove(slot as usize).0)
    }

    fn unlist(&mut self, slot: u32) {
        self.by_tag.remove(slot);
        self.by_peer.remove(slot);
        self.in_order.remove(slot);
    }
}
