//! The application's buffers. One that is handed back is poisoned and kept to the end of the run,
//! so a late read of it spoils a message, and a late write shows.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use btl_core::Span;

use bml_proto::{Incoming, Outgoing, View};

pub const LONGEST: usize = 40 << 10;
/// Over slow links, a message must be able to take much longer than a handshake.
pub const LONGEST_SLOW: usize = 256 << 10;
pub const POISON_BYTE: u8 = 0xDD;
const POISON: &[u8] = &[POISON_BYTE; LONGEST_SLOW];
/// The bit of each byte that [`churn`] flips.
pub const CHURNED_BIT: u8 = 0x80;
/// A prime, so that messages near each other start at different places in the noise.
const STARTS: usize = 4093;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..LONGEST_SLOW + STARTS)
        .map(|_| rng.u8(..POISON_BYTE))
        .collect()
});

/// The start of a message's payload. It holds no poison.
pub fn payload(message: usize, len: usize) -> &'static [u8] {
    &NOISE[message * 61 % STARTS..][..len]
}

pub fn is_poison(bytes: &[u8]) -> bool {
    bytes == &POISON[..bytes.len()]
}

pub fn overlap(a: Span, b: Span) -> bool {
    let end = |span: Span| span.start().addr() + span.len();
    a.start().addr() < end(b) && b.start().addr() < end(a)
}

/// What a device reads from registered memory.
pub fn load(span: Span) -> Vec<u8> {
    // SAFETY: every span is part of a `Buffer`, which outlives the workers and the network.
    unsafe { std::slice::from_raw_parts(span.start(), span.len()) }.to_vec()
}

/// What a device writes when a read lands.
pub fn store(span: Span, bytes: &[u8]) {
    // SAFETY: as for `load`, and the one thread of a run holds no other slice of it now.
    unsafe { std::slice::from_raw_parts_mut(span.start(), span.len()) }.copy_from_slice(bytes);
}

/// What an owner does to a region that it keeps changing.
pub fn churn(span: Span) {
    // SAFETY: as for `store`.
    let bytes = unsafe { std::slice::from_raw_parts_mut(span.start(), span.len()) };
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u128::from_ne_bytes(*word) ^ u128::from_ne_bytes([CHURNED_BIT; 16])).to_ne_bytes();
    }
    rest.iter_mut().for_each(|byte| *byte ^= CHURNED_BIT);
}

pub fn view(span: Span) -> View {
    // SAFETY: as for `load`, and the one thread of a run holds no slice of it while a worker runs.
    unsafe { View::new(span.start(), span.len()) }
}

pub struct Buffer(*mut [u8]);

impl Buffer {
    pub fn holding(bytes: &[u8]) -> Self {
        Self(Box::into_raw(bytes.into()))
    }

    pub fn blank(len: usize) -> Self {
        Self::holding(&POISON[..len])
    }

    pub fn span(&self) -> Span {
        // SAFETY: a simulation drops its buffers after its workers.
        unsafe { Span::new(self.0.cast(), self.0.len()) }
    }

    pub fn outgoing(&self) -> Outgoing {
        // SAFETY: as for `span`, and it is poisoned only after its operation has ended.
        unsafe { Outgoing::new(self.0.cast(), self.0.len()) }
    }

    pub fn incoming(&self) -> Incoming {
        // SAFETY: as for `outgoing`.
        unsafe { Incoming::new(self.0.cast(), self.0.len()) }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the allocation is ours, and no worker runs while the slice is held.
        unsafe { &*self.0 }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is ours, and no operation is under way on it while it is borrowed.
        unsafe { &mut *self.0 }
    }

    pub fn poison(&mut self) {
        store(self.span(), &POISON[..self.0.len()]);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::into_raw`.
        drop(unsafe { Box::from_raw(self.0) });
    }
}
