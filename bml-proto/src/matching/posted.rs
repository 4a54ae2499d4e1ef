//! Receives that wait for a message.

use rustc_hash::FxHashMap;

use super::filter::{Filter, hash};
use super::list::Chains;
use crate::message::Envelope;

/// The queue moves back to its start at most once in half this many receives.
const LEAST_ENTRIES: usize = 256;
use crate::waits::ends;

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
    /// The queue is `head..tail` of this. It moves back to the start when it reaches the end.
    entries: Vec<(u32, Filter)>,
    head: usize,
    tail: usize,
    /// From this position on, the first in the queue can be taken with no more ado.
    simple_from: usize,
    /// The place in the order of posting that precedes the first entry's.
    base: u64,
    /// The entries before this position are counted in `by_source`, unless they have ended.
    counted: usize,
    /// All older than those in the queue.
    index: Index,
    /// Counted only when someone asks, since most receives end before that.
    by_source: FxHashMap<Option<u32>, u32>,
}

impl Posted {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail && self.index.is_empty()
    }

    /// Posts the receive that `begin` starts, unless the queue must make room first.
    #[inline(always)]
    pub fn try_insert(
        &mut self,
        filter: Filter,
        begin: impl FnOnce() -> Option<u32>,
    ) -> Option<()> {
        let entry = self.entries.get_mut(self.tail)?;
        *entry = (begin()?, filter);
        self.tail += 1;
        Some(())
    }

    pub fn insert(&mut self, slot: u32, filter: Filter) {
        if self.tail == self.entries.len() {
            self.move_to_start();
            let len = (2 * self.tail).max(self.entries.len()).max(LEAST_ENTRIES);
            self.entries.resize(len, (slot, filter));
        }
        self.try_insert(filter, || Some(slot));
    }

    fn move_to_start(&mut self) {
        let head = std::mem::take(&mut self.head);
        self.entries.copy_within(head..self.tail, 0);
        (self.tail, self.counted) = (self.tail - head, self.counted.saturating_sub(head));
        self.base += head as u64;
        self.review();
    }

    fn review(&mut self) {
        self.simple_from = match self.index.is_empty() {
            true => self.counted,
            false => usize::MAX,
        };
    }

    fn queue(&self) -> &[(u32, Filter)] {
        &self.entries[self.head..self.tail]
    }

    /// For a receive that meets its message at once, and so is never inserted.
    pub fn newest(&self, filter: Filter) -> Posting {
        let place = self.base + self.tail as u64;
        Posting { filter, place }
    }

    /// Puts a receive back in its place, when the message that it had met is withdrawn.
    pub fn restore(&mut self, slot: u32, posting: Posting) {
        self.index_all();
        *self.by_source.entry(posting.filter.source).or_default() += 1;
        self.index.insert(slot, posting);
        self.review();
    }

    /// Whether a receive names exactly this source.
    pub fn names(&mut self, source: Option<u32>) -> bool {
        self.count_up_to(self.tail);
        self.by_source.contains_key(&source)
    }

    /// Takes the oldest receive, if it accepts the message and needs no more than that.
    #[inline(always)]
    pub fn take_first(&mut self, peer: u32, envelope: &Envelope) -> Option<u32> {
        let simple = self.simple_from <= self.head && self.head < self.tail;
        let (slot, filter) = self.entries.get(self.head).filter(|_| simple)?;
        filter.accepts(peer, envelope).then_some(())?;
        self.head += 1;
        Some(*slot)
    }

    /// Takes the oldest receive that accepts the message.
    #[inline]
    pub fn take_match(&mut self, peer: u32, envelope: &Envelope) -> Option<(u32, Posting)> {
        if let Some(slot) = self.index.find(peer, envelope) {
            return Some((slot, self.remove_indexed(slot)?));
        }
        self.skip_to_match(peer, envelope).then_some(())?;
        let (slot, posting) = self.pop()?;
        if self.head <= self.counted {
            self.uncount(posting.filter.source);
        }
        Some((slot, posting))
    }

    fn pop(&mut self) -> Option<(u32, Posting)> {
        let &(slot, filter) = self.queue().first()?;
        self.head += 1;
        let place = self.base + self.head as u64;
        Some((slot, Posting { filter, place }))
    }

    /// Whether any receive accepts the message.
    pub fn has_match(&mut self, peer: u32, envelope: &Envelope) -> bool {
        self.index.find(peer, envelope).is_some() || self.skip_to_match(peer, envelope)
    }

    /// Indexes the queue's receives until the first of them accepts the message.
    #[inline]
    fn skip_to_match(&mut self, peer: u32, envelope: &Envelope) -> bool {
        while let Some((_, filter)) = self.queue().first() {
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
        all.extend(self.queue());
        all
    }

    /// Those at either end of the index and of the queue.
    pub fn some(&self) -> impl Iterator<Item = (u32, Filter)> {
        let indexed = ends(&self.index.postings);
        let indexed = indexed.filter_map(|(slot, it)| Some((slot as u32, it.as_ref()?.filter)));
        indexed.chain(ends(self.queue()).map(|(_, it)| *it))
    }

    /// Gives back the memory of receives that have ended.
    pub fn shrink(&mut self, spare: usize) {
        if self.entries.len() > spare.max(4 * self.queue().len()) {
            self.move_to_start();
            self.entries.truncate(2 * self.tail);
            self.entries.shrink_to_fit();
        }
        if self.index.is_empty() && self.index.postings.len() > spare {
            self.index = Index::default();
        }
    }

    fn count_up_to(&mut self, end: usize) {
        for (_, filter) in &self.entries[self.counted.clamp(self.head, end)..end] {
            *self.by_source.entry(filter.source).or_default() += 1;
        }
        self.counted = self.counted.max(end);
        self.review();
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
        self.review();
        Some(posting)
    }

    #[inline(never)]
    fn index_oldest(&mut self) {
        self.count_up_to(self.tail.min(self.head + 1));
        if let Some((slot, posting)) = self.pop() {
            self.index.insert(slot, posting);
            self.review();
        }
    }

    fn index_all(&mut self) {
        (self.head..self.tail).for_each(|_| self.index_oldest());
    }
}

#[derive(Default)]
struct Index {
    shapes: Vec<(Shape, u32)>,
    postings: Vec<Option<Posting>>,
    chains: Chains,
}

fn hash_of(filter: &Filter) -> u32 {
    hash(filter.source, filter.wanted.space, filter.wanted.tag)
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
        (self.chains).insert(slot, hash_of(&filter), older);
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
            let mut slots =
                self.chains
                    .iter(hash(source, envelope.space, envelope.tag & !shape.ignore));
            slots.find_map(|slot| {
                let posting = self.postings[slot as usize].as_ref()?;
                (posting.filter.accepts(peer, envelope)).then_some((posting.place, slot))
            })
        };
        Some(self.shapes.iter().filter_map(oldest_of).min()?.1)
    }

    fn remove(&mut self, slot: u32) -> Option<Posting> {
        let posting = self.postings.get_mut(slot as usize)?.take()?;
        self.chains.remove(slot, hash_of(&posting.filter));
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
