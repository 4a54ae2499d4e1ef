//! The application's buffers, for as long as an operation is unfinished.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use btl_core::Span;

/// Bytes to send.
#[derive(Debug, Clone, Copy)]
pub struct Outgoing(Span, Tenure);

/// On what terms the worker has a send's buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tenure {
    /// The caller's, and perhaps gone once its program has begun to exit.
    Lent,
    /// The same, and wanted back at a deadline. No peer gets a key, since a read cannot be stopped.
    Revocable,
    /// On the heap, and freed only after the send has ended.
    Owned,
    /// The same, and it may be wanted back.
    OwnedRevocable,
}

impl Tenure {
    pub(crate) fn is_owned(self) -> bool {
        matches!(self, Self::Owned | Self::OwnedRevocable)
    }

    pub(crate) fn is_revocable(self) -> bool {
        matches!(self, Self::Revocable | Self::OwnedRevocable)
    }
}

/// Room to receive into.
#[derive(Debug, Clone, Copy)]
pub struct Incoming(Span);

/// Foreign callers pass null with a length of 0, which a slice may not have.
#[inline]
fn non_null(start: *mut u8) -> *mut u8 {
    NonNull::new(start).unwrap_or(NonNull::dangling()).as_ptr()
}

impl Outgoing {
    /// Bytes that are [lent](Tenure::Lent).
    ///
    /// # Safety
    /// The bytes stay allocated and unchanged until the operation that is given them has ended.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        // SAFETY: the caller's promise is the span's, and nothing writes through an `Outgoing`.
        Self(
            unsafe { Span::new(non_null(start.cast_mut()), len) },
            Tenure::Lent,
        )
    }

    /// The bytes of a vector that its operation keeps, unchanged, until it has ended.
    pub(crate) fn of_kept(bytes: &[u8]) -> Self {
        // SAFETY: the one caller keeps the vector for as long as it is offered.
        unsafe { Self::new(bytes.as_ptr(), bytes.len()) }.with_tenure(Tenure::Owned)
    }

    /// The same bytes on other terms.
    #[must_use]
    pub fn with_tenure(self, tenure: Tenure) -> Self {
        Self(self.0, tenure)
    }

    pub(crate) fn tenure(self) -> Tenure {
        self.1
    }

    /// Points this at a copy of its bytes, which must be kept until the operation has ended.
    #[must_use]
    pub(crate) fn move_to_copy(&mut self) -> Vec<u8> {
        let copy = self.bytes().to_vec();
        // SAFETY: the one caller gives the copy to the operation, which frees it as it ends.
        *self = unsafe { Self::new(copy.as_ptr(), copy.len()) }.with_tenure(Tenure::Owned);
        copy
    }

    pub(crate) fn span(self) -> Span {
        self.0
    }

    /// The bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: promised to `new`; the worker forgets the buffer when its operation ends.
        unsafe { std::slice::from_raw_parts(self.0.start(), self.0.len()) }
    }
}

impl Incoming {
    /// Room for a message.
    ///
    /// # Safety
    /// The bytes stay allocated, and nothing else touches them, until the operation that is given
    /// them has ended.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise is the span's.
        Self(unsafe { Span::new(non_null(start), len) })
    }

    pub(crate) fn empty() -> Self {
        // SAFETY: there are no bytes to keep valid.
        unsafe { Self::new(std::ptr::null_mut(), 0) }
    }

    pub(crate) fn span(self) -> Span {
        self.0
    }

    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    /// The room for `len` bytes at `offset`, if it lies inside.
    pub(crate) fn slice(self, offset: usize, len: usize) -> Option<Self> {
        self.0.part(offset, len).map(Self)
    }

    /// The `len` bytes at `offset`, if they lie inside.
    #[inline]
    pub(crate) fn part(&mut self, offset: usize, len: usize) -> Option<&mut [u8]> {
        let part = self.0.part(offset, len)?;
        // SAFETY: promised to `new`. The worker has one such slice at a time, and gives a range
        // to a module's read only while it does not write there itself.
        Some(unsafe { std::slice::from_raw_parts_mut(part.start(), part.len()) })
    }

    /// Writes as much of `bytes` at `offset` as fits.
    #[inline(always)]
    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let fits = bytes.len().min(self.len().saturating_sub(offset));
        if let Some(part) = self.part(offset, fits) {
            btl_core::copy(part, &bytes[..fits]);
        }
    }
}

/// Room of the worker's own, for a large message that no receive has room for.
pub(crate) struct Spill(Vec<u8>);

impl From<Vec<u8>> for Spill {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Spill {
    /// `None` if there is no memory. Pages are not touched until bytes arrive.
    pub fn new(len: usize) -> Option<Self> {
        let layout = std::alloc::Layout::array::<u8>(len.max(1)).ok()?;
        // SAFETY: the layout is not empty. It is that of the vector, whose bytes are all zero.
        unsafe {
            let start = NonNull::new(std::alloc::alloc_zeroed(layout))?;
            Some(Self(Vec::from_raw_parts(
                start.as_ptr(),
                len,
                layout.size(),
            )))
        }
    }

    pub fn room(&mut self) -> Incoming {
        // SAFETY: a fetch keeps its spill beside this, until no read into it can land.
        unsafe { Incoming::new(self.0.as_mut_ptr(), self.0.len()) }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}
