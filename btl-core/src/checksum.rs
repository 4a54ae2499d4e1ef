//! CRC32C, for transports whose network has no check that lasts from end to end.
#![allow(unsafe_code)]

use crc_fast::{CrcAlgorithm, Digest};

use crate::{Fault, FaultKind};

/// The CRC32C of some bytes.
#[inline]
pub fn of(bytes: &[u8]) -> u32 {
    append(0, bytes)
}

/// The CRC32C of the bytes that gave `sum`, followed by these.
#[inline]
pub fn append(sum: u32, bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= x86::SHORT && is_x86_feature_detected!("sse4.2") {
        // SAFETY: the processor has the feature.
        return unsafe { x86::append(sum, bytes) };
    }
    append_long(sum, bytes)
}

/// The CRC32C of a word, and that of the word followed by `bytes`, for the price of one call.
#[inline]
pub(crate) fn of_word_and(word: [u8; 4], bytes: &[u8]) -> (u32, u32) {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= x86::SHORT && is_x86_feature_detected!("sse4.2") {
        // SAFETY: the processor has the feature.
        return unsafe { x86::of_word_and(word, bytes) };
    }
    of_word_and_long(word, bytes)
}

#[inline(never)]
fn of_word_and_long(word: [u8; 4], bytes: &[u8]) -> (u32, u32) {
    let first = of(&word);
    (first, append(first, bytes))
}

#[inline(never)]
fn append_long(sum: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!sum).into());
    digest.update(bytes);
    digest.finalize() as u32
}

/// What to report when the checksum of `what` is wrong.
#[cold]
pub fn mismatch(what: &str) -> Fault {
    let text = format_args!("{what} was altered on the way: its checksum is wrong");
    Fault::new(FaultKind::Corrupt, text)
}

/// The crate takes over 100 instructions to set out, which is more than a small message may cost.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u32, _mm_crc32_u64};

    /// Up to this length, the bare instruction is quicker than a call into `crc-fast`.
    pub(super) const SHORT: usize = 256;

    #[target_feature(enable = "sse4.2")]
    pub(super) fn of_word_and(word: [u8; 4], bytes: &[u8]) -> (u32, u32) {
        let first = !_mm_crc32_u32(!0, u32::from_le_bytes(word));
        (first, append(first, bytes))
    }

    /// It goes by the bits of the length, since a loop that the compiler unrolls is slow to start.
    #[inline]
    #[target_feature(enable = "sse4.2")]
    pub(super) fn append(sum: u32, mut bytes: &[u8]) -> u32 {
        let mut state = u64::from(!sum);
        while take::<32>(&mut state, &mut bytes) {}
        take::<16>(&mut state, &mut bytes);
        take::<8>(&mut state, &mut bytes);
        !(bytes.iter()).fold(state as u32, |state, byte| _mm_crc32_u8(state, *byte))
    }

    /// Takes the next `N` bytes, if there are so many.
    #[inline]
    #[target_feature(enable = "sse4.2")]
    fn take<const N: usize>(state: &mut u64, bytes: &mut &[u8]) -> bool {
        let Some((block, rest)) = bytes.split_first_chunk::<N>() else {
            return false;
        };
        for word in block.as_chunks().0 {
            *state = _mm_crc32_u64(*state, u64::from_le_bytes(*word));
        }
        *bytes = rest;
        true
    }
}

#[test]
fn every_way_of_computing_it_agrees() {
    assert_eq!(of(b"123456789"), 0xe306_9283);
    assert_eq!(of_word_and(*b"1234", b"56789"), (of(b"1234"), 0xe306_9283));
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..600).map(|_| random.u8(..)).collect();
    for len in 0..bytes.len() {
        let (first, second) = bytes[..len].split_at(random.usize(..=len));
        assert_eq!(append(of(first), second), append_long(0, &bytes[..len]));
    }
    // The crate folds long runs by another method.
    let long: Vec<u8> = (0..100_000).map(|_| random.u8(..)).collect();
    assert_eq!(of(&long[1..]), long[1..].chunks(99).fold(0, append));
}
