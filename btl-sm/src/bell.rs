//! The page through which peers draw an endpoint's attention to rings that it is not watching.
//!
//! One word stands for all idle connections, so a poll costs the same however many there are.
//! Every peer can write the page, so it holds only hints, and damage errs towards waking.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::memory::Memory;

/// Holds [`AWAKE`], or anything else if the owner must be woken through a socket.
const STATE: usize = 0;
/// Bit `i` says that word `i` of the bitmap may be non-zero.
const SUMMARY: usize = 128;
const BITMAP: usize = 256;
const AWAKE: u64 = u64::from_le_bytes(*b"is awake");

/// Connections whose numbers differ by a multiple of this share a bit.
pub(crate) const BITS: usize = 64 * 64;
/// The bytes that a bell takes up.
pub(crate) const LEN: usize = BITMAP + BITS / 8;

pub(crate) struct Bell<M>(M);

impl<M: Memory> Bell<M> {
    pub(crate) fn new(page: M) -> Self {
        Self(page)
    }

    /// The page that the bell starts.
    pub(crate) fn page(&self) -> &M {
        &self.0
    }

    /// Called by a peer. True if the owner sleeps, and must also be woken.
    pub(crate) fn ring(&self, conn: u32) -> bool {
        let bit = conn as usize % BITS;
        let word = bit / 64;
        self.0.set_bits(BITMAP + 8 * word, 1 << (bit % 64), Release);
        self.0.set_bits(SUMMARY, 1 << word, Release);
        self.0.fence();
        self.0.load(STATE, Relaxed) != AWAKE
    }

    #[inline]
    pub(crate) fn has_rung(&self) -> bool {
        self.0.load(SUMMARY, Relaxed) != 0
    }

    /// Clears the bits that are set, and names each.
    pub(crate) fn take(&self, mut each: impl FnMut(usize)) {
        for word in set_bits(self.0.swap(SUMMARY, 0, Acquire)) {
            set_bits(self.0.swap(BITMAP + 8 * word, 0, Acquire))
                .for_each(|bit| each(64 * word + bit));
        }
    }

    /// Announces sleep. False if the bell has rung already.
    pub(crate) fn sleep(&self) -> bool {
        self.0.store(STATE, 0, Relaxed);
        self.0.fence();
        !self.has_rung()
    }

    pub(crate) fn wake(&self) {
        self.0.store(STATE, AWAKE, Relaxed);
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}
