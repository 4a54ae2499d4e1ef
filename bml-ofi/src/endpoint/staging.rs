//! One buffer in place of the several parts that an operation was given, since bml takes one.
#![allow(unsafe_code)]

use std::collections::HashMap;

use libc::iovec;

use super::request::{Request, STAGED, total_len};
use crate::abi::*;
use crate::errno::{Errno, Result};

struct Staged {
    /// Only its capacity is used, and only through the request's pointer.
    _buffer: Vec<u8>,
    /// Where the bytes belong, as addresses and lengths.
    parts: Vec<(usize, usize)>,
}

/// By the address of the buffer. No more is held than the application has lent.
#[derive(Default)]
pub struct Staging(HashMap<usize, Staged>);

impl Staging {
    /// Points the request at a new buffer, whose bytes go to `parts` when it ends.
    ///
    /// # Safety
    /// The parts stay writable until [`end`](Self::end) is called for it.
    pub unsafe fn scatter_later(&mut self, request: &mut Request, parts: &[iovec]) -> Result<()> {
        let places = (parts.iter()).map(|part| (part.iov_base as usize, part.iov_len));
        let places = places.filter(|(_, len)| *len > 0).collect();
        self.add(request, total_len(parts), places)
    }

    /// Points the request at a copy of `parts`.
    ///
    /// # Safety
    /// The parts are readable.
    pub unsafe fn gather(&mut self, request: &mut Request, parts: &[iovec]) -> Result<()> {
        self.add(request, total_len(parts), Vec::new())?;
        let mut to = request.buffer as *mut u8;
        for part in parts.iter().filter(|part| part.iov_len > 0) {
            // SAFETY: the caller's promise, and the buffer has room for all the parts.
            unsafe {
                to.copy_from_nonoverlapping(part.iov_base.cast(), part.iov_len);
                to = to.add(part.iov_len);
            }
        }
        Ok(())
    }

    fn add(&mut self, request: &mut Request, len: usize, parts: Vec<(usize, usize)>) -> Result<()> {
        let mut buffer = Vec::<u8>::new();
        // Never empty, so that its address is its own.
        (buffer.try_reserve_exact(len.max(1))).map_err(|_| Errno(FI_ENOMEM))?;
        (request.buffer, request.room) = (buffer.as_mut_ptr() as usize, len);
        request.flags |= STAGED;
        let staged = Staged {
            _buffer: buffer,
            parts,
        };
        self.0.insert(request.buffer, staged);
        Ok(())
    }

    /// Frees the request's buffer, if it has one here, after passing on its first `filled` bytes.
    /// bml must have finished with it.
    #[inline]
    pub fn end(&mut self, request: &mut Request, filled: usize) {
        if request.flags & STAGED != 0 {
            self.scatter(request, filled);
        }
    }

    #[cold]
    fn scatter(&mut self, request: &mut Request, filled: usize) {
        let staged = self.0.remove(&request.buffer);
        let (mut from, mut left) = (request.buffer as *const u8, filled.min(request.room));
        for &(to, room) in staged.iter().flat_map(|it| &it.parts) {
            let len = room.min(left);
            // SAFETY: the promise of `scatter_later`, and `left` bytes of the buffer remain.
            unsafe {
                from.copy_to_nonoverlapping(to as *mut u8, len);
                from = from.add(len);
            }
            left -= len;
        }
        request.buffer = 0;
        request.flags &= !STAGED;
    }
}
