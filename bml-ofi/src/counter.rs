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
    at_last_sleep: [AtomicU64; 2],
}

impl Counter {
    pub fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Acquire)
    }

    pub fn both(&self) -> [u64; 2] {
        [Count::Successes, Count::Errors].map(|count| self.get(count))
    }

    /// Whether these counts differ from those that were passed last time.
    pub fn differs_from_last_sleep(&self, counts: [u64; 2]) -> bool {
        [0, 1].map(|at| self.at_last_sleep[at].swap(counts[at], Relaxed)) != counts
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
