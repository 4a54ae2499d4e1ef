//! The contexts that are open on an endpoint, and those that were revoked.
//!
//! A context is named by a hash, which travels with each of its messages. So opening one takes no
//! exchange, and processes may open theirs in any order.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use crate::error::{Error, ErrorKind, Result};
use crate::request::QueueId;
use crate::space::ContextKey;

/// The first few queues are the default context's, which an embedder shares out.
const FIRST_QUEUE: u16 = QueueId::UNREAD.0 + 1;
const MOST_CONTEXTS: usize = (u16::MAX - FIRST_QUEUE) as usize;

/// The processes of a group.
#[derive(Debug, Clone)]
pub struct Members {
    /// The peer that has each rank, by its index.
    peers: Arc<[u32]>,
    /// The ranks in the order of their peers, unless that is their own order.
    by_peer: Option<Arc<[u32]>>,
    own_rank: u32,
}

impl Members {
    /// `None` if a peer is listed twice, or `own` is not among them.
    pub fn new(peers: Arc<[u32]>, own: u32) -> Option<Self> {
        let own_rank = peers.iter().position(|peer| *peer == own)? as u32;
        let mut by_peer = None;
        if !peers.is_sorted_by(|a, b| a < b) {
            let mut ranks: Vec<u32> = (0..peers.len() as u32).collect();
            let peer_of = |rank: &u32| peers[*rank as usize];
            ranks.sort_unstable_by_key(peer_of);
            (ranks.is_sorted_by(|a, b| peer_of(a) < peer_of(b))).then_some(())?;
            by_peer = Some(ranks.into());
        }
        Some(Self {
            peers,
            by_peer,
            own_rank,
        })
    }

    /// The peer that has each rank.
    pub fn peers(&self) -> &[u32] {
        &self.peers
    }

    /// This process's rank.
    pub fn own_rank(&self) -> u32 {
        self.own_rank
    }

    /// A peer's rank, if it is a member.
    pub fn rank_of(&self, peer: u32) -> Option<u32> {
        let Some(ranks) = &self.by_peer else {
            return self.peers.binary_search(&peer).ok().map(|it| it as u32);
        };
        let place = ranks.binary_search_by_key(&peer, |rank| self.peers[*rank as usize]);
        Some(ranks[place.ok()?])
    }

    /// The members at a power of two from this one, either way round. News that each passes on
    /// to these reaches every survivor of several deaths.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = u32> {
        let (size, own) = (self.peers.len(), self.own_rank as usize);
        let distances = (0..).map(|it| 1 << it).take_while(move |it| *it < size);
        (distances.flat_map(move |it| [own + it, own + size - it]))
            .map(move |rank| self.peers[rank % size])
    }
}

/// A context that is open here.
pub(crate) struct Open {
    /// Only a group has them.
    pub members: Option<Members>,
    /// The number of the first event that it has not seen.
    pub next_event: u64,
    /// Its key before the count of openings went in.
    name: ContextKey,
}

/// Why a group was revoked.
pub(crate) struct Revoked {
    pub error: Error,
    /// The other members have been told.
    pub is_passed_on: bool,
}

#[derive(Default)]
pub(crate) struct Contexts {
    /// In the order of their queues.
    open: Slab<Open>,
    by_name: FxHashMap<ContextKey, usize>,
    by_key: FxHashMap<ContextKey, usize>,
    /// How many groups of each name have been opened.
    openings: FxHashMap<ContextKey, u64>,
    revoked: FxHashMap<ContextKey, Revoked>,
    /// The members that have dropped a group before this process has.
    left: FxHashMap<ContextKey, FxHashSet<u32>>,
}

impl Contexts {
    /// Gives the new context's key and queue, or `None` if one of this name is open.
    ///
    /// Each opening of a group gets a new key, so that what an earlier one left is never taken for its own.
    pub fn open(
        &mut self,
        name: ContextKey,
        members: Option<Members>,
        next_event: u64,
    ) -> Result<Option<(ContextKey, QueueId)>> {
        if self.by_name.contains_key(&name) {
            return Ok(None);
        }
        if self.open.len() >= MOST_CONTEXTS {
            let text = format!("{MOST_CONTEXTS} contexts and groups are open; drop some");
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        let key = members.as_ref().map_or(name, |_| {
            let count = self.openings.entry(name).or_default();
            *count += 1;
            name.derive(&count.to_le_bytes(), &[])
        });
        let place = self.open.insert(Open {
            members,
            next_event,
            name,
        });
        self.by_name.insert(name, place);
        self.by_key.insert(key, place);
        Ok(Some((key, queue_at(place))))
    }

    /// Gives its members and its queue. Its name and queue stay taken, since it may still have handles.
    pub fn close(&mut self, key: ContextKey) -> Option<(Option<Members>, QueueId)> {
        let place = self.by_key.remove(&key)?;
        self.revoked.remove(&key);
        self.left.remove(&key);
        Some((self.open[place].members.take(), queue_at(place)))
    }

    /// Frees the name and the queue of one that is closed.
    pub fn release(&mut self, queue: QueueId) {
        let place = usize::from(queue.0).wrapping_sub(FIRST_QUEUE.into());
        if let Some(open) = self.open.try_remove(place) {
            self.by_name.remove(&open.name);
        }
    }

    pub fn get_mut(&mut self, key: ContextKey) -> Option<&mut Open> {
        self.open.get_mut(*self.by_key.get(&key)?)
    }

    #[inline]
    pub fn is_open(&self, key: ContextKey) -> bool {
        key.is_default() || self.by_key.contains_key(&key)
    }

    pub fn is_group(&self, key: ContextKey) -> bool {
        (self.by_key.get(&key)).is_some_and(|place| self.open[*place].members.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Every queue that is not the default context's.
    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        (self.open.iter().map(|(place, _)| queue_at(place))).chain([QueueId::UNREAD])
    }

    /// Whether operations may start in a context. The default one is always usable.
    #[inline(always)]
    pub fn is_usable(&self, key: ContextKey) -> bool {
        key.is_default() || self.is_named_usable(key)
    }

    #[inline(never)]
    fn is_named_usable(&self, key: ContextKey) -> bool {
        self.by_key.contains_key(&key) && !self.revoked.contains_key(&key)
    }

    /// The same, with the reason if not.
    pub fn check(&self, key: ContextKey) -> Result<()> {
        match self.is_usable(key) {
            true => Ok(()),
            false => Err((self.revoked.get(&key)).map_or_else(closed, |it| it.error.clone())),
        }
    }

    pub fn note_left(&mut self, key: ContextKey, peer: u32) {
        self.left.entry(key).or_default().insert(peer);
    }

    pub fn has_left(&self, key: ContextKey, peer: u32) -> bool {
        self.left.get(&key).is_some_and(|it| it.contains(&peer))
    }

    /// Whether a receive may wait in a named context with no further check.
    #[inline(always)]
    pub fn is_expectable(&self, key: ContextKey) -> bool {
        self.is_named_usable(key) && !self.left.contains_key(&key)
    }

    pub fn is_revoked(&self, key: ContextKey) -> bool {
        self.revoked.contains_key(&key)
    }

    pub fn revoke(&mut self, key: ContextKey, error: Error) {
        let is_passed_on = false;
        self.revoked.entry(key).or_insert(Revoked {
            error,
            is_passed_on,
        });
    }

    /// Once for a group that is both open and revoked: whom to tell, and what.
    pub fn take_news(&mut self, key: ContextKey) -> Option<(Members, Error)> {
        let members = self.get_mut(key)?.members.clone()?;
        let revoked = self.revoked.get_mut(&key)?;
        let is_news = !std::mem::replace(&mut revoked.is_passed_on, true);
        is_news.then(|| (members, revoked.error.clone()))
    }
}

fn queue_at(place: usize) -> QueueId {
    QueueId(FIRST_QUEUE + place as u16)
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the context or group is closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_in_any_order_know_their_ranks() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut peers: Vec<u32> = (0..40).filter(|it| *it == 7 || random.bool()).collect();
            if seed % 2 == 0 {
                random.shuffle(&mut peers);
            }
            let members = Members::new(peers.clone().into(), 7).unwrap();
            for peer in 0..41 {
                let rank = peers.iter().position(|it| *it == peer).map(|it| it as u32);
                assert_eq!(members.rank_of(peer), rank, "seed {seed}");
            }
            assert_eq!(members.rank_of(7), Some(members.own_rank()));
            assert!(Members::new(peers.clone().into(), 41).is_none());
            peers.insert(random.usize(..peers.len()), peers[0]);
            assert!(Members::new(peers.into(), 7).is_none());
        }
    }

    #[test]
    fn keys_tell_parents_names_and_members_apart() {
        let top = ContextKey::DEFAULT;
        let keys = [
            top,
            top.derive(b"", &[]),
            top.derive(b"a", &[]),
            top.derive(b"a", &[0]),
            top.derive(b"a\0\0\0\0", &[]),
            top.derive(b"a", &[0, 1]),
            top.derive(b"a", &[1, 0]),
            top.derive(b"a", &[]).derive(b"a", &[]),
        ];
        let distinct: rustc_hash::FxHashSet<_> = keys.iter().collect();
        assert_eq!(distinct.len(), keys.len());
    }
}
