//! Access to memory that other threads may use at any time.
//!
//! No reference to its bytes is ever made. It is divided into *cells*: the aligned 8-byte words that
//! lie wholly inside the region, and at its two ends an aligned 4-byte word and single bytes. Every
//! access is an atomic one to a whole cell, so none races with another, or differs from it in size.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

use btl_core::Span;

use super::atomic::{AtomicOp, Update};

const WORD: usize = 8;

/// A range of an exposed region.
#[derive(Debug, Clone, Copy)]
pub struct View {
    /// The addresses of the whole region.
    first: usize,
    end: usize,
    start: usize,
    len: usize,
}

impl View {
    /// All of a region.
    ///
    /// # Safety
    /// Whichever of the bytes are reached through this stay allocated, and writable if they are written,
    /// until the region has been revoked and this is no longer used. Rust code reaches them only
    /// through this meanwhile.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        let start = start.expose_provenance();
        let end = start.saturating_add(len);
        Self {
            first: start,
            end,
            start,
            len: end - start,
        }
    }

    /// In bytes.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` bytes at `offset`, if they lie inside.
    pub fn part(self, offset: usize, len: usize) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self {
            start: self.start + offset,
            len,
            ..self
        })
    }

    /// Whether its address is a multiple of `size`.
    pub fn is_aligned(self, size: usize) -> bool {
        self.start.is_multiple_of(size)
    }

    /// For an adapter to read, or to write.
    pub(crate) fn span(self) -> Span {
        // SAFETY: revoking withdraws the registrations and stops the reads. Only modules that leave
        // the bytes to their device are given this.
        unsafe { Span::new(pointer(self.start), self.len) }
    }

    /// The word at `offset`, if it lies inside and is aligned.
    pub fn word(&self, offset: usize) -> Option<&AtomicU64> {
        let part = self.part(offset, WORD).filter(|it| it.is_aligned(WORD))?;
        // SAFETY: the word is a cell, which stays for as long as the view is used.
        Some(unsafe { word(part.start) })
    }

    /// Overwrites its start with as much of `bytes` as fits.
    pub fn write(self, bytes: &[u8]) {
        // Whoever sees these bytes must see the earlier operations' too.
        fence(Release);
        let bytes = &bytes[..bytes.len().min(self.len)];
        let (head, words) = self.divide(bytes.len());
        self.write_edge(self.start, &bytes[..head]);
        // SAFETY: these are whole cells inside the view.
        unsafe { store_words(self.start + head, &bytes[head..head + words]) };
        self.write_edge(self.start + head + words, &bytes[head + words..]);
    }

    /// Copies as much of its start to `bytes` as fits.
    pub fn read(self, bytes: &mut [u8]) {
        let len = bytes.len().min(self.len);
        let (head, words) = self.divide(len);
        self.read_edge(self.start, &mut bytes[..head]);
        // SAFETY: these are whole cells inside the view.
        unsafe { load_words(self.start + head, &mut bytes[head..head + words]) };
        self.read_edge(self.start + head + words, &mut bytes[head + words..len]);
        fence(Acquire);
    }

    /// Updates each element atomically, and tells `fetched` the bytes of its old value. The view must
    /// be [aligned](Self::is_aligned), and `operands` holds each element's in turn.
    pub fn update(self, update: Update, operands: &[u8], mut fetched: impl FnMut(&[u8])) {
        let (size, stride) = (update.datatype().size(), update.stride());
        assert!(self.is_aligned(size) && operands.len() == self.len / size * stride);
        let _mode = (update.computes_with_floats()).then(bml_host::DefaultFloatMode::enter);
        for index in 0..self.len / size {
            let operands = &operands[index * stride..][..stride];
            let (operand, expected) = operands.split_at(stride.min(size));
            let (operand, expected) = (bits_of(operand), bits_of(expected));
            let address = self.start + index * size;
            let cell = self.cell(address);
            let (shift, mask) = (8 * (address - cell.address), u64::MAX >> (64 - 8 * size));
            let old = match update.op() {
                AtomicOp::Load => cell.load(),
                _ => cell.change(|whole| {
                    let new = update.apply(whole >> shift & mask, operand, expected);
                    whole & !(mask << shift) | new << shift
                }),
            };
            fetched(&(old >> shift).to_le_bytes()[..size]);
        }
    }

    /// Of its first `len` bytes: how many come before the first whole word, and are in whole words.
    fn divide(self, len: usize) -> (usize, usize) {
        let head = (self.start.wrapping_neg() % WORD).min(len);
        (head, (len - head) / WORD * WORD)
    }

    /// The cell that holds a byte of the view.
    #[inline(always)]
    fn cell(self, address: usize) -> Cell {
        let cell = |size: usize| Cell {
            address: address & !(size - 1),
            size,
        };
        let is_inside = |it: &Cell| it.address >= self.first && self.end - it.address >= it.size;
        let mut wide = [cell(WORD), cell(4)].into_iter();
        wide.find(is_inside).unwrap_or(cell(1))
    }

    fn write_edge(self, mut address: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let cell = self.cell(address);
            let at = address - cell.address;
            let (part, rest) = bytes.split_at(bytes.len().min(cell.size - at));
            cell.change(|old| {
                let mut new = old.to_le_bytes();
                new[at..at + part.len()].copy_from_slice(part);
                u64::from_le_bytes(new)
            });
            (address, bytes) = (address + part.len(), rest);
        }
    }

    fn read_edge(self, mut address: usize, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let cell = self.cell(address);
            let at = address - cell.address;
            let (part, rest) = bytes.split_at_mut(bytes.len().min(cell.size - at));
            part.copy_from_slice(&cell.load().to_le_bytes()[at..at + part.len()]);
            (address, bytes) = (address + part.len(), rest);
        }
    }
}

// Operands travel as they lie in memory, and cells are taken apart by shifts.
const _: () = assert!(cfg!(target_endian = "little"));

#[inline(always)]
fn bits_of(bytes: &[u8]) -> u64 {
    match (bytes.first_chunk(), bytes.first_chunk()) {
        (Some(long), _) => u64::from_le_bytes(*long),
        (None, short) => short.map_or(0, |it| u32::from_le_bytes(*it).into()),
    }
}

/// Made only by [`View::cell`].
#[derive(Clone, Copy)]
struct Cell {
    address: usize,
    size: usize,
}

impl Cell {
    #[inline(always)]
    fn load(self) -> u64 {
        // SAFETY: the cell is aligned, and inside a region that `View::new` was promised.
        unsafe {
            match self.size {
                WORD => word(self.address).load(SeqCst),
                4 => (AtomicU32::from_ptr(pointer(self.address)).load(SeqCst)).into(),
                _ => (AtomicU8::from_ptr(pointer(self.address)).load(SeqCst)).into(),
            }
        }
    }

    /// Returns the old value.
    #[inline(always)]
    fn change(self, new: impl Fn(u64) -> u64) -> u64 {
        macro_rules! change {
            ($atomic:ty) => {{
                // SAFETY: as in `load`.
                let cell = unsafe { <$atomic>::from_ptr(pointer(self.address)) };
                let old = cell.fetch_update(SeqCst, SeqCst, |old| Some(new(old.into()) as _));
                old.unwrap_or_else(|old| old).into()
            }};
        }
        match self.size {
            WORD => change!(AtomicU64),
            4 => change!(AtomicU32),
            _ => change!(AtomicU8),
        }
    }
}

fn pointer<T>(address: usize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address)
}

/// # Safety
/// The address is that of an 8-byte cell, which outlives the reference.
unsafe fn word<'a>(address: usize) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(pointer(address)) }
}

/// # Safety
/// The address is that of as many 8-byte cells as `bytes` fills.
unsafe fn store_words(address: usize, bytes: &[u8]) {
    // SAFETY: the caller's promise, and `bytes` is readable.
    if !unsafe { move_long_run(pointer(address), bytes.as_ptr(), bytes.len()) } {
        for (index, bytes) in bytes.as_chunks().0.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { word(address + index * WORD) }.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
    }
}

/// # Safety
/// As for [`store_words`].
unsafe fn load_words(address: usize, bytes: &mut [u8]) {
    // SAFETY: the caller's promise, and `bytes` is writable.
    if !unsafe { move_long_run(bytes.as_mut_ptr(), pointer(address), bytes.len()) } {
        for (index, bytes) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *bytes = (unsafe { word(address + index * WORD) }.load(Relaxed)).to_ne_bytes();
        }
    }
}

/// Does what the loops above do, at the speed of `memcpy`, where the processor can. If false, nothing
/// has happened.
///
/// # Safety
/// `len` bytes, a whole number of words, can be read at `from` and written at `to`.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn move_long_run(to: *mut u8, from: *const u8, len: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    if len >= 1024 {
        // SAFETY: the caller's promise. The instruction moves each aligned word atomically.
        unsafe {
            std::arch::asm!(
                "rep movsq",
                inout("rdi") to => _,
                inout("rsi") from => _,
                inout("rcx") len / WORD => _,
                options(nostack, preserves_flags),
            );
        }
        return true;
    }
    false
}
