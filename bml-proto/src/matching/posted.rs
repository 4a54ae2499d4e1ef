//! Receives that wait for a message.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::filter::{Filter, hash};
use super::list::Chains;
use crate::message::Envelope;

/// Receives that differ only in source and tag. An arrival costs one look-up for each shape in
/// use, however many receives there are, and programs use few shapes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    any_source: bool,
    ignore: u64,
}

impl Shape {
    fn of(filter: &Filter) -> Self {
        Self {
            any_source: filter.source.is_none(),
            ignore: filter.wanted.ignore,
        }
    }
}

/// What a receive needs in order to wait again where it was.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Posting {
    filter: Filter,
    place: u64,
}

impl Posting {
    pub fn filter(&self) -> &Filter {
        &self.filter
    }
}

/// Receives are named by their request slots.
///
/// Most messages meet the oldest receive, so new receives only join a queue. One moves into the
/// index when a message passes it by, and from then on costs later messages nothing.
#[derive(Default)]
pub(super) struct Posted {
    queue: VecDeque<(u32, Filter)>,
    /// Counts the receives that have left the queue, which they do in order.
    dequeued: u64,
    /// The receives up to this place are counted in `by_source`, unless they have ended.
    counted: u64,
    /// All older than those in the queue.
    index: Index,
    /// Counted only when someone asks, since most receives end before that.
    by_source: FxHashMap<Option<u32>, u32>,
}

impl Posted {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.index.is_empty()
    }

    #[inline(always)]
    pub fn insert(&mut self, slot: u32, filter: Filter) {
        self.queue.extend(std::iter::once((slot, filter)));
    }

    /// For a receive that meets its message at once, and so is never inserted.
    pub fn newest(&self, filter: Filter) -> Posting {
        let place = self.dequeued + self.queue.len() as u64;
        Posting { filter, place }
    }

    /// Puts a receive back in its place, when the message that it had met is withdrawn.
    pub fn restore(&mut self, slot: u32, posting: Posting) {
        self.index_all();
        *self.by_source.entry(posting.filter.source).or_default() += 1;
        self.index.insert(slot, posting);
    }

    /// Whether a receive names exactly this source.
    pub fn names(&mut self, source: Option<u32>) -> bool {
        self.count_up_to(self.queue.len());
        self.by_source.contains_key(&source)
    }

    /// Takes the oldest receive, if it accepts the message and needs no more than that.
    #[inline(always)]
    pub fn take_first(&mut self, peer: u32, envelope: &Envelope) -> Option<u32> {
        let (slot, filter) = self.queue.front()?;
        let simple = self.index.is_empty() && self.counted <= self.dequeued;
        let slot = (simple && filter.accepts(peer, envelope)).then_some(*slot)?;
        self.queue.pop_front();
        self.dequeued += 1;
        Some(slot)
    }

    /// Takes the oldest receive that accepts the message.
    pub fn take_match(&mut self, peer: u32, envelope: &Envelope) -> Option<(u32, Posting)> {
        if let Some(slot) = self.index.find(peer, envelope) {
            return Some((slot, self.remove_indexed(slot)?));
        }
        if !self.skip_to_match(peer, envelope) {
            return None;
        }
        let (slot, filter) = self.queue.pop_front()?;
        self.dequeued += 1;
        if self.dequeued <= self.counted {
            self.uncount(filter.source);
        }
        let place = self.dequeued;
        Some((slot, Posting { filter, place }))
    }

    /// Whether any receive accepts the message.
    pub fn has_match(&mut self, peer: u32, envelope: &Envelope) -> bool {
        self.index.find(peer, envelope).is_some() || self.skip_to_match(peer, envelope)
    }

    /// Indexes the queue's receives until the first of them accepts the message.
    fn skip_to_match(&mut self, peer: u32, envelope: &Envelope) -> bool {
        while let Some((_, filter)) = self.queue.front() {
            if filter.accepts(peer, envelope) {
                return true;
            }
            self.index_oldest();
        }
        false
    }

    pub fn remove(&mut self, slot: u32) -> Option<Filter> {
        self.index_all();
        Some(self.remove_indexed(slot)?.filter)
    }

    /// Every receive, oldest first.
    pub fn all(&self) -> Vec<(u32, Filter)> {
        let mut all = self.index.all();
        all.extend(&self.queue);
        all
    }

    /// Gives back the memory of receives that have ended.
    pub fn shrink(&mut self, spare: usize) {
        if self.queue.len() < self.queue.capacity() / 4 {
            self.queue.shrink_to(spare.max(2 * self.queue.len()));
        }
        if self.index.is_empty() && self.index.postings.len() > spare {
            self.index = Index::default();
        }
    }

    fn count_up_to(&mut self, len: usize) {
        let done = (self.counted.saturating_sub(self.dequeued) as usize).min(len);
        for (_, filter) in self.queue.range(done..len) {
            *self.by_source.entry(filter.source).or_default() += 1;
        }
        self.counted = self.counted.max(self.dequeued + len as u64);
    }

    fn uncount(&mut self, source: Option<u32>) {
        match self.by_source.get_mut(&source) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.by_source.remove(&source)),
        }
    }

    fn remove_indexed(&mut self, slot: u32) -> Option<Posting> {
        let posting = self.index.remove(slot)?;
        self.uncount(posting.filter.source);
        Some(posting)
    }

    fn index_oldest(&mut self) {
        self.count_up_to(1);
        if let Some((slot, filter)) = self.queue.pop_front() {
            self.dequeued += 1;
            let place = self.dequeued;
            self.index.insert(slot, Posting { filter, place });
        }
    }

    fn index_all(&mut self) {
        (0..self.queue.len()).for_each(|_| self.index_oldest());
    }
}

#[derive(Default)]
struct Index {
    shapes: Vec<(Shape, u32)>,
    postings: Vec<Option<Posting>>,
    chains: Chains,
}

impl Index {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    fn insert(&mut self, slot: u32, posting: Posting) {
        if slot as usize >= self.postings.len() {
            self.postings.resize(slot as usize + 1, None);
        }
        self.postings[slot as usize] = Some(posting);
        let Posting { filter, place } = posting;
        let older = |other: u32| self.postings[other as usize].is_some_and(|it| it.place <= place);
        (self.chains).insert(slot, hash(filter.source, filter.wanted.tag), older);
        let shape = Shape::of(&filter);
        match self.shapes.iter_mut().find(|(known, _)| *known == shape) {
            Some((_, count)) => *count += 1,
            None => self.shapes.push((shape, 1)),
        }
    }

    /// The oldest receive that accepts the message.
    #[inline]
    fn find(&self, peer: u32, envelope: &Envelope) -> Option<u32> {
        let oldest_of = |(shape, _): &(Shape, u32)| {
            let source = (!shape.any_source).then_some(peer);
            let mut slots = self.chains.iter(hash(source, envelope.tag & !shape.ignore));
            slots.find_map(|slot| {
                let posting = self.postings[slot as usize].as_ref()?;
                (posting.filter.accepts(peer, envelope)).then_some((posting.place, slot))
            })
        };
        Some(self.shapes.iter().filter_map(oldest_of).min()?.1)
    }

    fn remove(&mut self, slot: u32) -> Option<Posting> {
        let posting = self.postings.get_mut(slot as usize)?.take()?;
        self.chains.remove(slot);
        let shape = Shape::of(&posting.filter);
        if let Some(at) = self.shapes.iter().position(|(known, _)| *known == shape) {
            self.shapes[at].1 -= 1;
            if self.shapes[at].1 == 0 {
                self.shapes.swap_remove(at);
            }
        }
        Some(posting)
    }

    fn all(&self) -> Vec<(u32, Filter)> {
        let slots = (0..).zip(&self.postings);
        let mut all: Vec<_> = slots
            .filter_map(|(slot, it)| Some((slot, (*it)?)))
            .collect();
        all.sort_by_key(|(_, posting)| posting.place);
        all.into_iter()
            .map(|(slot, it)| (slot, it.filter))
            .collect()
    }
}
