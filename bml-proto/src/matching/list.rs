//! Many ordered lists over one set of slots. Adding at the end and removing take constant time.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;

/// The two ends of a list, or the two neighbours of a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Ends {
    first: u32,
    last: u32,
}

impl Default for Ends {
    fn default() -> Self {
        Self {
            first: NONE,
            last: NONE,
        }
    }
}

impl Ends {
    pub fn is_empty(self) -> bool {
        self.first == NONE
    }
}

/// The links of lists that share no slot. Their owner keeps the [`Ends`] of each.
#[derive(Default)]
pub(super) struct Neighbours(Vec<Ends>);

impl Neighbours {
    /// Inserts a slot behind those that are `older`, which must be the first ones. The search
    /// comes from both ends, since new slots go last and those that return mostly go first.
    #[inline]
    pub fn insert(&mut self, list: &mut Ends, slot: u32, older: impl Fn(u32) -> bool) {
        if slot as usize >= self.0.len() {
            self.0.resize(slot as usize + 1, Ends::default());
        }
        let Ends {
            mut first,
            mut last,
        } = *list;
        let previous = loop {
            if last == NONE || older(last) {
                break last;
            }
            if !older(first) {
                break self.0[first as usize].first;
            }
            (first, last) = (self.0[first as usize].last, self.0[last as usize].first);
        };
        let next = std::mem::replace(self.after(list, previous), slot);
        *self.before(list, next) = slot;
        self.0[slot as usize] = Ends {
            first: previous,
            last: next,
        };
    }

    #[inline]
    pub fn remove(&mut self, list: &mut Ends, slot: u32) {
        let Ends { first, last } = self.0[slot as usize];
        *self.after(list, first) = last;
        *self.before(list, last) = first;
    }

    #[inline]
    pub fn iter(&self, list: Ends) -> impl Iterator<Item = u32> {
        let present = |slot: u32| (slot != NONE).then_some(slot);
        std::iter::successors(present(list.first), move |slot| {
            present(self.0[*slot as usize].last)
        })
    }

    #[inline]
    fn after<'a>(&'a mut self, list: &'a mut Ends, slot: u32) -> &'a mut u32 {
        (self.0.get_mut(slot as usize)).map_or(&mut list.first, |ends| &mut ends.last)
    }

    #[inline]
    fn before<'a>(&'a mut self, list: &'a mut Ends, slot: u32) -> &'a mut u32 {
        (self.0.get_mut(slot as usize)).map_or(&mut list.last, |ends| &mut ends.first)
    }
}

/// Lists that are found by hash. Each hash has its own, so a long list delays no search of another.
#[derive(Default)]
pub(super) struct Chains {
    lists: FxHashMap<u32, Ends>,
    links: Neighbours,
}

impl Chains {
    #[inline]
    pub fn insert(&mut self, slot: u32, hash: u32, older: impl Fn(u32) -> bool) {
        (self.links).insert(self.lists.entry(hash).or_default(), slot, older);
    }

    #[inline]
    pub fn remove(&mut self, slot: u32, hash: u32) {
        if let Entry::Occupied(mut list) = self.lists.entry(hash) {
            self.links.remove(list.get_mut(), slot);
            if list.get().is_empty() {
                list.remove();
            }
        }
    }

    /// The slots with this hash, oldest first.
    #[inline]
    pub fn iter(&self, hash: u32) -> impl Iterator<Item = u32> {
        (self.links).iter(self.lists.get(&hash).copied().unwrap_or_default())
    }
}
