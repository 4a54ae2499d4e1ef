//! Memory that a worker is given, between guards that show any write beside it.
#![allow(unsafe_code)]

use bml_proto::{Incoming, View};

/// Odd, so that some atomics are aligned where their offsets are not.
const GUARD: usize = 61;
const BLANK: u8 = 0xA5;

pub(super) struct Guarded {
    bytes: Vec<u8>,
    /// What it held when it could last be written.
    frozen: Option<Vec<u8>>,
}

impl Guarded {
    /// It must outlive the worker that it is given to.
    pub fn new(len: usize) -> Self {
        let bytes = vec![BLANK; len + 2 * GUARD];
        Self {
            bytes,
            frozen: None,
        }
    }

    fn len(&self) -> usize {
        self.bytes.len() - 2 * GUARD
    }

    pub fn incoming(&mut self) -> Incoming {
        // SAFETY: the bytes stay where they are, and are only read, between the worker's calls.
        unsafe { Incoming::new(self.bytes.as_mut_ptr().add(GUARD), self.len()) }
    }

    pub fn view(&mut self) -> View {
        // SAFETY: as for `incoming`.
        unsafe { View::new(self.bytes.as_mut_ptr().add(GUARD), self.len()) }
    }

    /// Nothing may write to it from now on.
    pub fn freeze(&mut self) {
        self.frozen.get_or_insert_with(|| self.bytes.clone());
    }

    /// Says whether it has been written, where that was allowed.
    pub fn check(&self) -> bool {
        let guards = [&self.bytes[..GUARD], &self.bytes[GUARD + self.len()..]];
        assert!(guards == [[BLANK; GUARD]; 2], "a write beside the memory");
        let is_kept = self.frozen.as_ref().is_none_or(|it| *it == self.bytes);
        assert!(is_kept, "a write to memory that may not be written");
        self.bytes != vec![BLANK; self.bytes.len()]
    }
}
