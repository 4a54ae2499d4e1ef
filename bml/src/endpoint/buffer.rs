//! The buffers that a request can own.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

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

/// A number of which any bytes are a value, so that a slice of them can be a buffer. Bytes travel
/// as they lie in memory.
pub trait Plain: FromBytes + IntoBytes + Immutable + Send + Sync + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Send + Sync + 'static> Plain for T {}

/// A vector of numbers, as a buffer.
///
/// Only `Vec<u8>` is one by itself. If every vector were, Rust would take `vec![0; 64]` for 64 `i32`s.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Numbers<T>(pub Vec<T>);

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

// SAFETY: as for a vector.
unsafe impl<T: Plain> Buffer for Numbers<T> {
    fn bytes(&self) -> &[u8] {
        self.0.as_slice().as_bytes()
    }
}

// SAFETY: as for a vector.
unsafe impl<T: Plain> BufferMut for Numbers<T> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_mut_slice().as_mut_bytes()
    }
}

// SAFETY: as for a vector.
unsafe impl<T: Plain> Buffer for Box<[T]> {
    fn bytes(&self) -> &[u8] {
        (**self).as_bytes()
    }
}

// SAFETY: as for a vector.
unsafe impl<T: Plain> BufferMut for Box<[T]> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        (**self).as_mut_bytes()
    }
}

// SAFETY: as for a vector.
unsafe impl Buffer for String {
    fn bytes(&self) -> &[u8] {
        self.as_bytes()
    }
}

// SAFETY: the bytes are not in the handle, and cannot be changed while it exists.
unsafe impl Buffer for Bytes {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: the bytes are on the heap, and move only when the handle is changed.
unsafe impl Buffer for BytesMut {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: handles that share an allocation have separate parts of it.
unsafe impl BufferMut for BytesMut {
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
