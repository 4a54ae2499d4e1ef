//! The memory that a call works on: the caller's two buffers, and scratch.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use bml::{Error, ErrorKind, Result};

use crate::schedule::{Area, Span};

/// A call's `send` and `recv`.
#[derive(Debug, Clone, Copy)]
pub struct Buffers {
    input: *const [u8],
    output: *mut [u8],
}

// SAFETY: whoever made it has lent the bytes to the call, whichever thread runs that.
unsafe impl Send for Buffers {}

impl Buffers {
    pub(crate) const NONE: Self = Self {
        input: &[],
        output: ptr::slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0),
    };

    /// # Safety
    /// Until the call that is given them has ended, both stay allocated and nothing else writes them.
    /// If the call writes `recv`, that is writable and nothing else reads it.
    pub unsafe fn new(send: *const [u8], recv: *mut [u8]) -> Self {
        // Foreign callers pass null with a length of 0.
        Self {
            input: if send.is_empty() {
                Self::NONE.input
            } else {
                send
            },
            output: if recv.is_empty() {
                Self::NONE.output
            } else {
                recv
            },
        }
    }

    pub(crate) fn lengths(self) -> (usize, usize) {
        (self.input.len(), self.output.len())
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 64]);

pub(crate) struct Memory {
    buffers: Buffers,
    scratch: Vec<Line>,
    /// Stands in for an input that overlaps the output.
    input_copy: Vec<u8>,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            buffers: Buffers::NONE,
            scratch: Vec::new(),
            input_copy: Vec::new(),
        }
    }

    pub fn lend(&mut self, buffers: Buffers) {
        self.buffers = buffers;
    }

    pub fn give_back(&mut self) {
        self.buffers = Buffers::NONE;
        self.input_copy = Vec::new();
    }

    /// Copies the input if writing the output would change it.
    pub fn separate(&mut self) -> Result<()> {
        let Buffers { input, output } = self.buffers;
        if input.addr() < output.addr() + output.len() && output.addr() < input.addr() + input.len()
        {
            (self.input_copy.try_reserve_exact(input.len())).map_err(|_| no_memory(input.len()))?;
            // SAFETY: it is lent, and no step has been taken yet.
            self.input_copy.extend_from_slice(unsafe { &*input });
            self.buffers.input = self.input_copy.as_slice();
        }
        Ok(())
    }

    /// It may move the scratch memory, so no message may be under way.
    #[inline]
    pub fn reserve_scratch(&mut self, len: usize) -> Result<()> {
        let lines = len.div_ceil(size_of::<Line>());
        if lines > self.scratch.len() {
            self.scratch = Vec::new();
            (self.scratch.try_reserve_exact(lines)).map_err(|_| no_memory(len))?;
            self.scratch.resize(lines, Line([0; 64]));
        }
        Ok(())
    }

    /// # Panics
    /// If the span is outside its area, which no schedule's is.
    #[inline]
    pub fn at(&mut self, span: Span) -> *mut [u8] {
        let (start, len): (*mut u8, _) = match span.area {
            Area::Input => (
                self.buffers.input.cast_mut().cast(),
                self.buffers.input.len(),
            ),
            Area::Output => (self.buffers.output.cast(), self.buffers.output.len()),
            Area::Scratch => (
                self.scratch.as_mut_ptr().cast(),
                self.scratch.len() * size_of::<Line>(),
            ),
        };
        assert!(span.start + span.len <= len);
        ptr::slice_from_raw_parts_mut(start.wrapping_add(span.start), span.len)
    }
}

#[cold]
fn no_memory(len: usize) -> Error {
    let text =
        format!("there is no memory for {len} bytes of scratch; free some, or raise `ulimit -v`");
    Error::new(ErrorKind::Exhausted, text)
}
