//! Many first-in, first-out lists over one set of slots, found by hash.

const NONE: u32 = u32::MAX;
const FIRST_BUCKETS: usize = 64;

#[derive(Clone, Copy)]
struct Node {
    previous: u32,
    next: u32,
    hash: u32,
}

#[derive(Clone, Copy)]
struct Bucket {
    first: u32,
    last: u32,
}

const EMPTY: Bucket = Bucket {
    first: NONE,
    last: NONE,
};

/// Slots with one hash come back in the order that they were pushed. Pushing and removing take
/// constant time, and allocate only while the table is growing.
pub(super) struct Chains {
    buckets: Vec<Bucket>,
    nodes: Vec<Node>,
    occupied: usize,
}

impl Default for Chains {
    fn default() -> Self {
        Self {
            buckets: vec![EMPTY; FIRST_BUCKETS],
            nodes: Vec::new(),
            occupied: 0,
        }
    }
}

impl Chains {
    #[inline]
    pub fn push(&mut self, slot: u32, hash: u32) {
        self.make_room(slot);
        self.link(slot, hash);
    }

    /// Inserts a slot behind the `older` ones with its hash, which must be the first ones. The
    /// search comes from both ends, since slots return to either.
    pub fn insert(&mut self, slot: u32, hash: u32, older: impl Fn(u32) -> bool) {
        self.make_room(slot);
        let bucket = self.bucket(hash);
        let Bucket {
            mut first,
            mut last,
        } = self.buckets[bucket];
        let next = loop {
            if first == NONE {
                return self.link(slot, hash);
            }
            let (front, back) = (self.nodes[first as usize], self.nodes[last as usize]);
            if front.hash == hash && !older(first) {
                break first;
            }
            if back.hash == hash && older(last) {
                break back.next;
            }
            (first, last) = (front.next, back.previous);
        };
        if next == NONE {
            return self.link(slot, hash);
        }
        let previous = std::mem::replace(&mut self.nodes[next as usize].previous, slot);
        self.nodes[slot as usize] = Node {
            previous,
            next,
            hash,
        };
        match previous {
            NONE => self.buckets[bucket].first = slot,
            _ => self.nodes[previous as usize].next = slot,
        }
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) {
        let Node {
            previous,
            next,
            hash,
        } = self.nodes[slot as usize];
        let bucket = self.bucket(hash);
        match previous {
            NONE => self.buckets[bucket].first = next,
            _ => self.nodes[previous as usize].next = next,
        }
        match next {
            NONE => self.buckets[bucket].last = previous,
            _ => self.nodes[next as usize].previous = previous,
        }
        self.occupied -= usize::from(previous == NONE && next == NONE);
    }

    /// The oldest slot with this hash that is `wanted`.
    #[inline]
    pub fn find(&self, hash: u32, mut wanted: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut slot = self.buckets[self.bucket(hash)].first;
        while slot != NONE {
            let node = &self.nodes[slot as usize];
            if node.hash == hash && wanted(slot) {
                return Some(slot);
            }
            slot = node.next;
        }
        None
    }

    #[inline]
    fn make_room(&mut self, slot: u32) {
        if slot as usize >= self.nodes.len() || self.occupied * 4 > self.buckets.len() {
            self.grow(slot);
        }
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    #[inline]
    fn link(&mut self, slot: u32, hash: u32) {
        let bucket = self.bucket(hash);
        let previous = std::mem::replace(&mut self.buckets[bucket].last, slot);
        self.nodes[slot as usize] = Node {
            previous,
            next: NONE,
            hash,
        };
        if previous == NONE {
            self.buckets[bucket].first = slot;
            self.occupied += 1;
        } else {
            self.nodes[previous as usize].next = slot;
        }
    }

    #[cold]
    fn grow(&mut self, slot: u32) {
        let nodes = self.nodes.len().max(slot as usize + 1);
        self.nodes.resize(
            nodes,
            Node {
                previous: NONE,
                next: NONE,
                hash: 0,
            },
        );
        if self.occupied * 4 <= self.buckets.len() {
            return;
        }
        let larger = vec![EMPTY; self.buckets.len() * 2];
        self.occupied = 0;
        for Bucket {
            first: mut slot, ..
        } in std::mem::replace(&mut self.buckets, larger)
        {
            while slot != NONE {
                let Node { next, hash, .. } = self.nodes[slot as usize];
                self.link(slot, hash);
                slot = next;
            }
        }
    }
}
