//! The buffers that a request can own.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

/// Bytes that a request can own and send from.
///
/// # Safety
/// `bytes` always gives the same bytes. They stay where they are, and unchanged, when the value
/// is moved, and until it is dropped or mutably used.
pub unsafe trait Buffer: Send + 'static {
    /// The bytes.
    fn bytes(&self) -> &[u8];
}

/// Bytes that a request can own and receive into.
///
/// # Safety
/// As for [`Buffer`], and nothing but the value gives access to the bytes.
pub unsafe trait BufferMut: Buffer {
    /// The same bytes, to write.
    fn bytes_mut(&mut self) -> &mut [u8];
}

// SAFETY: the elements are on the heap, and move only when the vector is changed.
unsafe impl Buffer for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: a vector owns its elements alone.
unsafe impl BufferMut for Vec<u8> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

// SAFETY: there are no bytes.
unsafe impl Buffer for () {
    fn bytes(&self) -> &[u8] {
        &[]
    }
}

// SAFETY: the bytes are there, and unchanged, for ever.
unsafe impl Buffer for &'static [u8] {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: the bytes are on the heap, and cannot be changed while this handle exists.
unsafe impl Buffer for Arc<[u8]> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: the inner buffer cannot be dropped or mutably used while this handle exists.
unsafe impl<B: Buffer + Sync> Buffer for Arc<B> {
    fn bytes(&self) -> &[u8] {
        B::bytes(self)
    }
}

/// A range of a buffer, as a buffer.
#[derive(Debug)]
pub struct Part<B> {
    whole: B,
    range: Range<usize>,
}

impl<B: Buffer> Part<B> {
    /// The part of `range` that lies within `whole`.
    pub fn new(whole: B, range: Range<usize>) -> Self {
        let end = range.end.min(whole.bytes().len());
        Self {
            whole,
            range: range.start.min(end)..end,
        }
    }

    /// The whole buffer again.
    pub fn into_inner(self) -> B {
        self.whole
    }
}

// SAFETY: a fixed range of bytes for which `B` makes the promise.
unsafe impl<B: Buffer> Buffer for Part<B> {
    fn bytes(&self) -> &[u8] {
        &self.whole.bytes()[self.range.clone()]
    }
}

// SAFETY: as above.
unsafe impl<B: BufferMut> BufferMut for Part<B> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.whole.bytes_mut()[self.range.clone()]
    }
}
