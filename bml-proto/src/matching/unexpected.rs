//! Messages that wait for a receive.

use rustc_hash::FxHashMap;
use slab::Slab;

use super::arrival::Arrival;
use super::filter::{Filter, hash};
use super::list::{Chains, Ends, Neighbours};

/// Tables with room for this many are kept, however few they hold.
const SPARE: usize = 8192;

/// Each message is on three lists, so that any filter has a short one to search.
#[derive(Default)]
pub(super) struct Unexpected {
    arrivals: Slab<Arrival>,
    by_tag: Chains,
    by_peer: Neighbours,
    peers: FxHashMap<u32, Ends>,
    in_order: Neighbours,
    all: Ends,
}

fn hash_of(arrival: &Arrival) -> u32 {
    let envelope = arrival.envelope();
    hash(None, envelope.space, envelope.tag)
}

impl Unexpected {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Puts a message behind those that came before it.
    pub fn insert(&mut self, arrival: Arrival) {
        let (peer, hash, order) = (arrival.peer(), hash_of(&arrival), arrival.order());
        let slot = self.arrivals.insert(arrival) as u32;
        let older = |other: u32| self.arrivals[other as usize].order() < order;
        self.by_tag.insert(slot, hash, older);
        (self.by_peer).insert(self.peers.entry(peer).or_default(), slot, older);
        self.in_order.insert(&mut self.all, slot, older);
    }

    /// The slot of the oldest message that the filter accepts. It is valid until a message is taken.
    pub fn find(&self, filter: &Filter) -> Option<u32> {
        let accepted = |slot: &u32| {
            let arrival = self.get(*slot);
            filter.accepts(arrival.peer(), &arrival.envelope())
        };
        // Most programs receive in the order of arrival.
        if let oldest @ Some(_) = Some(self.in_order.iter(self.all).next()?).filter(accepted) {
            return oldest;
        }
        let by_tag = || (self.by_tag).iter(hash(None, filter.wanted.space, filter.wanted.tag));
        match (filter.source, filter.wanted.ignore) {
            (None, 0) => by_tag().find(accepted),
            (None, _) => self.in_order.iter(self.all).find(accepted),
            // The answer is on both lists, and either may be long, so they are walked side by side.
            (Some(peer), 0) => (self.from(peer).zip(by_tag()))
                .find_map(|pair| <[u32; 2]>::from(pair).into_iter().find(accepted)),
            (Some(peer), _) => self.from(peer).find(accepted),
        }
    }

    /// The slots of a peer's messages, oldest first.
    pub fn from(&self, peer: u32) -> impl Iterator<Item = u32> {
        (self.by_peer).iter(self.peers.get(&peer).copied().unwrap_or_default())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arrival> {
        self.in_order.iter(self.all).map(|slot| self.get(slot))
    }

    pub fn get(&self, slot: u32) -> &Arrival {
        &self.arrivals[slot as usize]
    }

    pub fn get_mut(&mut self, slot: u32) -> &mut Arrival {
        &mut self.arrivals[slot as usize]
    }

    pub fn take(&mut self, slot: u32) -> Arrival {
        let arrival = self.unlink(slot);
        self.compact_if_sparse();
        arrival
    }

    pub fn take_all(&mut self, is_wanted: impl Fn(&Arrival) -> bool) -> Vec<Arrival> {
        let slots = self.in_order.iter(self.all);
        let slots: Vec<_> = slots.filter(|slot| is_wanted(self.get(*slot))).collect();
        let taken = slots.into_iter().map(|slot| self.unlink(slot)).collect();
        self.compact_if_sparse();
        taken
    }

    #[inline]
    fn unlink(&mut self, slot: u32) -> Arrival {
        let arrival = self.arrivals.remove(slot as usize);
        self.by_tag.remove(slot, hash_of(&arrival));
        self.in_order.remove(&mut self.all, slot);
        if let Some(list) = self.peers.get_mut(&arrival.peer()) {
            self.by_peer.remove(list, slot);
        }
        arrival
    }

    #[inline]
    fn compact_if_sparse(&mut self) {
        if self.arrivals.capacity() > SPARE.max(16 * self.arrivals.len()) {
            self.compact();
        }
    }

    pub fn forget(&mut self, peer: u32) {
        self.peers.remove(&peer);
    }

    /// Gives back the memory of a backlog that has mostly gone.
    #[cold]
    fn compact(&mut self) {
        let mut old = std::mem::take(self);
        for slot in old.in_order.iter(old.all) {
            self.insert(old.arrivals.remove(slot as usize));
        }
    }
}
