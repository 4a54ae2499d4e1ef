//! Receives that wait for a message.

use std::collections::VecDeque;

use super::chains::Chains;
use super::{Filter, hash};
use crate::Envelope;
use crate::message::Space;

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
pub struct Posting {
    pub filter: Filter,
    place: u64,
}

/// Slots are the caller's operation slots.
///
/// Most messages meet the oldest receive, so new receives only join a queue. One moves into the
/// index when a message passes it by, and from then on costs later messages nothing.
#[derive(Default)]
pub struct Posted {
    /// All older than those in the queue.
    index: Index,
    queue: VecDeque<(u32, Filter)>,
}

impl Posted {
    #[inline(always)]
    pub fn insert(&mut self, slot: u32, filter: Filter) {
        self.queue.push_back((slot, filter));
    }

    /// For a receive that meets its message at once, and so is never inserted.
    pub fn newest(&self, filter: Filter) -> Posting {
        let place = self.index.posts + self.queue.len() as u64;
        Posting { filter, place }
    }

    /// Puts a receive back in its place, when the message that it had met is withdrawn.
    pub fn restore(&mut self, slot: u32, posting: Posting) {
        self.index_all();
        self.index.insert(slot, posting.filter, posting.place);
    }

    pub fn has_any_source(&self) -> bool {
        self.index.shapes.iter().any(|(shape, _)| shape.any_source)
            || self.queue.iter().any(|(_, filter)| filter.source.is_none())
    }

    /// Removes the oldest receive that accepts the message.
    #[inline(always)]
    pub fn take_match(&mut self, peer: u32, envelope: &Envelope) -> Option<(u32, Posting)> {
        self.take_match_as(peer, envelope, |&filter, place| Posting { filter, place })
    }

    /// The same, with only what is needed of the filter. Copying it whole stalls the processor.
    #[inline(always)]
    pub fn take_match_as<T>(
        &mut self,
        peer: u32,
        envelope: &Envelope,
        part: impl Fn(&Filter, u64) -> T,
    ) -> Option<(u32, T)> {
        if !self.index.shapes.is_empty()
            && let Some((slot, filter, place)) =
                self.index.take_match(peer, envelope.space, envelope.tag)
        {
            return Some((slot, part(&filter, place)));
        }
        loop {
            let (slot, filter) = self.queue.front()?;
            if filter.accepts(peer, envelope) {
                self.index.posts += 1;
                let found = (*slot, part(filter, self.index.posts));
                self.queue.pop_front();
                return Some(found);
            }
            self.index_oldest();
        }
    }

    pub fn remove(&mut self, slot: u32) -> Option<Filter> {
        self.index_all();
        self.index.remove(slot)
    }

    /// Every receive, oldest first.
    pub fn all(&self) -> Vec<(u32, Filter)> {
        let mut all = self.index.all();
        all.extend(&self.queue);
        all
    }

    #[inline(never)]
    fn index_oldest(&mut self) {
        if let Some((slot, filter)) = self.queue.pop_front() {
            self.index.posts += 1;
            self.index.insert(slot, filter, self.index.posts);
        }
    }

    fn index_all(&mut self) {
        (0..self.queue.len()).for_each(|_| self.index_oldest());
    }
}

#[derive(Default)]
struct Index {
    /// Each receive with its place in the order of posting.
    receives: Vec<Option<(Filter, u64)>>,
    chains: Chains,
    shapes: Vec<(Shape, u32)>,
    /// Counts the receives that have left the queue, which they do in order.
    posts: u64,
}

impl Index {
    fn insert(&mut self, slot: u32, filter: Filter, place: u64) {
        if slot as usize >= self.receives.len() {
            self.receives.resize(slot as usize + 1, None);
        }
        self.receives[slot as usize] = Some((filter, place));
        let hash = hash(filter.source, filter.wanted.tag);
        let older = |other: u32| self.receives[other as usize].is_some_and(|it| it.1 <= place);
        match place == self.posts {
            true => self.chains.push(slot, hash),
            false => self.chains.insert(slot, hash, older),
        }
        let shape = Shape::of(&filter);
        match self.shapes.iter_mut().find(|(known, _)| *known == shape) {
            Some((_, count)) => *count += 1,
            None => self.shapes.push((shape, 1)),
        }
    }

    #[inline(never)]
    fn take_match(&mut self, peer: u32, space: Space, tag: u64) -> Option<(u32, Filter, u64)> {
        let envelope = Envelope {
            space,
            tag,
            data: None,
        };
        let mut oldest = None;
        let mut oldest_post = u64::MAX;
        for (shape, _) in &self.shapes {
            let source = (!shape.any_source).then_some(peer);
            self.chains
                .find(hash(source, envelope.tag & !shape.ignore), |slot| {
                    let Some((filter, post)) = &self.receives[slot as usize] else {
                        return false;
                    };
                    let accepts = filter.accepts(peer, &envelope);
                    if accepts && *post < oldest_post {
                        (oldest, oldest_post) = (Some(slot), *post);
                    }
                    accepts
                });
        }
        let slot = oldest?;
        Some((slot, self.remove(slot)?, oldest_post))
    }

    fn remove(&mut self, slot: u32) -> Option<Filter> {
        let (filter, _) = self.receives.get_mut(slot as usize)?.take()?;
        self.chains.remove(slot);
        let shape = Shape::of(&filter);
        if let Some(at) = self.shapes.iter().position(|(known, _)| *known == shape) {
            self.shapes[at].1 -= 1;
            if self.shapes[at].1 == 0 {
                self.shapes.swap_remove(at);
            }
        }
        Some(filter)
    }

    fn all(&self) -> Vec<(u32, Filter)> {
        let slots = (0..).zip(&self.receives);
        let mut all: Vec<_> = slots
            .filter_map(|(slot, entry)| Some((slot, (*entry)?)))
            .collect();
        all.sort_by_key(|(_, (_, post))| *post);
        all.into_iter()
            .map(|(slot, (filter, _))| (slot, filter))
            .collect()
    }
}
