//! What lies where in the region, and what it should hold.

pub const MOST_RANKS: u32 = 16;

/// Every rank draws tickets from it, the target with its own instructions.
pub const COUNTER: usize = 0;
/// 0, or the rank that holds it.
pub const LOCK: usize = 8;
/// A plain number, which only the lock guards.
pub const GUARDED: usize = 16;
/// How many origins have finished.
pub const FINISHED: usize = 24;
const SLOTS: usize = 4096;

/// The target keeps changing one byte in this many of the slots, under the transfers.
pub const SCRIBBLE_STRIDE: usize = 4096;
/// A prime, so that a misplaced chunk shows.
const PERIOD: usize = 4093;

/// A word that only this rank adds to.
pub fn own_sum(rank: u32) -> usize {
    64 + 8 * rank as usize
}

pub struct Layout {
    sizes: Vec<usize>,
    slot_len: usize,
    pattern: Vec<u8>,
}

impl Layout {
    pub fn new(sizes: &[usize]) -> Self {
        let longest = sizes.iter().copied().max().unwrap_or(0);
        let byte = |i: u32| ((i * i).wrapping_mul(2_654_435_761) >> 19) as u8;
        let period = Vec::from_iter((0..PERIOD as u32).map(byte));
        Self {
            sizes: sizes.to_vec(),
            slot_len: longest.next_multiple_of(SCRIBBLE_STRIDE),
            pattern: period.repeat(longest / PERIOD + 2),
        }
    }

    /// Where an origin's slot starts, and the one before it ends.
    pub fn slot(&self, rank: u32) -> usize {
        SLOTS + (rank as usize - 1) * self.slot_len
    }

    /// What a rank puts first and last in a round. Each starts at another place in the pattern, so
    /// that stale bytes cannot pass.
    pub fn puts(&self, rank: u32, round: u64) -> [&[u8]; 2] {
        let len = self.sizes[round as usize % self.sizes.len()];
        let start = |turn| (2 * round as usize + turn + 256 * rank as usize) % PERIOD;
        [0, 1].map(|turn| &self.pattern[start(turn)..][..len])
    }

    /// Whether these are the bytes of that round's last put, apart from the target's scribbles.
    pub fn is_from(&self, rank: u32, round: u64, bytes: &[u8]) -> bool {
        let [_, put] = self.puts(rank, round);
        let mut parts = std::iter::zip(put.chunks(SCRIBBLE_STRIDE), bytes.chunks(SCRIBBLE_STRIDE));
        put.len() == bytes.len() && parts.all(|(put, got)| put[1..] == got[1..])
    }
}

/// The tickets that were drawn from the counter. It is the same in whatever order they came.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Tickets {
    pub count: u64,
    pub digest: u64,
}

impl Tickets {
    pub fn note(&mut self, ticket: u64) {
        let mixed = (ticket + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let digest = (mixed ^ mixed >> 32).wrapping_mul(mixed);
        self.merge(Self { count: 1, digest });
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.digest = self.digest.wrapping_add(other.digest);
    }
}
