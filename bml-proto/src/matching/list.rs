//! Many ordered lists over one set of slots. Adding at the end and removing take constant time.

const NONE: u32 = u32::MAX;
const FIRST_BUCKETS: usize = 64;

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

/// Lists that are found by hash.
pub(super) struct Chains {
    buckets: Vec<Ends>,
    links: Neighbours,
    hashes: Vec<u32>,
    occupied: usize,
}

impl Default for Chains {
    fn default() -> Self {
        Self {
            buckets: vec![Ends::default(); FIRST_BUCKETS],
            links: Neighbours::default(),
            hashes: Vec::new(),
            occupied: 0,
        }
    }
}

impl Chains {
    /// `older` must order all slots, whatever their hashes.
    #[inline]
    pub fn insert(&mut self, slot: u32, hash: u32, older: impl Fn(u32) -> bool) {
        if self.occupied > self.buckets.len() / 4 * 3 {
            self.grow();
        }
        if slot as usize >= self.hashes.len() {
            self.hashes.resize(slot as usize + 1, 0);
        }
        self.hashes[slot as usize] = hash;
        self.link(slot, older);
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) {
        let bucket = self.bucket(self.hashes[slot as usize]);
        self.links.remove(&mut self.buckets[bucket], slot);
        self.occupied -= usize::from(self.buckets[bucket].is_empty());
    }

    /// The slots with this hash, oldest first.
    #[inline]
    pub fn iter(&self, hash: u32) -> impl Iterator<Item = u32> {
        let slots = self.links.iter(self.buckets[self.bucket(hash)]);
        slots.filter(move |slot| self.hashes[*slot as usize] == hash)
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    #[inline]
    fn link(&mut self, slot: u32, older: impl Fn(u32) -> bool) {
        let bucket = self.bucket(self.hashes[slot as usize]);
        self.occupied += usize::from(self.buckets[bucket].is_empty());
        self.links.insert(&mut self.buckets[bucket], slot, older);
    }

    /// Each bucket splits in two, so both halves stay in order.
    #[cold]
    fn grow(&mut self) {
        let larger = vec![Ends::default(); self.buckets.len() * 2];
        self.occupied = 0;
        for mut list in std::mem::replace(&mut self.buckets, larger) {
            while !list.is_empty() {
                let slot = list.first;
                self.links.remove(&mut list, slot);
                self.link(slot, |_| true);
            }
        }
    }
}
