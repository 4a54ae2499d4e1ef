//! What the lock-free protocols ask of shared memory, so that loom can stand in for it.

use std::ops::Deref;
use std::sync::atomic::Ordering;

/// From this length on, it matters how a copy treats the cache.
pub(crate) const LONG_COPY: usize = 6 << 10;
/// Up to this length, a copy is a few moves.
pub(crate) const SHORT_COPY: usize = 64;

/// How a [`LONG_COPY`] writes lines that the consumer has read lately. Which is fastest depends on the
/// processor, and on whether the two cores share a cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stores {
    /// `memcpy`. Some processors let it replace whole lines without fetching them.
    #[default]
    Plain,
    /// Asks for each line well ahead, where `memcpy` would wait for them nearly one at a time.
    Prefetching,
    /// Writes to main memory, and asks for no line.
    NonTemporal,
}

/// Bytes shared with another process. Words are 64 bits, at offsets that are multiples of 8.
///
/// Callers check every offset that came from the peer. One that is out of range is a bug in this
/// crate, and panics.
pub(crate) trait Memory {
    type Part<'a>: Memory + Lend
    where
        Self: 'a;

    fn len(&self) -> usize;
    /// The `len` bytes from the word at `at`. One check of their range serves all accesses to them.
    fn part(&self, at: usize, len: usize) -> Self::Part<'_>;
    fn load(&self, at: usize, order: Ordering) -> u64;
    fn store(&self, at: usize, value: u64, order: Ordering);
    fn swap(&self, at: usize, value: u64, order: Ordering) -> u64;
    fn set_bits(&self, at: usize, bits: u64, order: Ordering);
    /// A sequentially consistent fence.
    fn fence(&self);
    /// Costs nothing, but acts as a fence towards a peer that makes a global barrier.
    fn compiler_fence(&self);
    /// Copies up to [`SHORT_COPY`] bytes in.
    fn write_short(&self, at: usize, bytes: &[u8]);
    /// Copies `head` and then `rest` in.
    fn write(&self, at: usize, head: &[u8], rest: &[u8], stores: Stores);
    /// A hint that the line at `at`, which may be out of range, will soon be read.
    fn expect_read(&self, _at: usize) {}
    /// The same for a write.
    fn expect_write(&self, _at: usize) {}
    /// Gives back the whole pages from `at` on. They may read as zeros afterwards.
    fn discard(&self, at: usize);
}

/// A part of [`Memory`] whose bytes can be read in place.
pub(crate) trait Lend {
    type Bytes: Deref<Target = [u8]>;

    /// Lends out bytes that the protocol says nobody is writing.
    fn lend(self, at: usize, len: usize) -> Self::Bytes;
}

/// What a part of `M` lends.
pub(crate) type Lent<'a, M> = <<M as Memory>::Part<'a> as Lend>::Bytes;
