//! The two numbers of a libfabric counter.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// Which of a counter's numbers.
#[derive(Clone, Copy)]
pub enum Count {
    Successes,
    Errors,
}

/// Atomic, since endpoints that share a counter do not share a lock.
#[derive(Default)]
pub struct Counter {
    counts: [AtomicU64; 2],
    successes_seen: AtomicU64,
}

impl Counter {
    pub fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Acquire)
    }

    pub fn add(&self, count: Count, value: u64) {
        self.counts[count as usize].fetch_add(value, AcqRel);
    }

    pub fn set(&self, count: Count, value: u64) {
        self.counts[count as usize].store(value, Release);
    }

    /// Whether the successes have changed since the last time that this was asked.
    pub fn has_moved(&self) -> bool {
        let successes = self.get(Count::Successes);
        self.successes_seen.swap(successes, Relaxed) != successes
    }
}
