//! Anonymous memory mappings.

use btl_core::Fault;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use super::ffi::Handle;

/// Zeroed, private pages.
pub(super) struct Mapping {
    start: Handle<u8>,
    len: usize,
}

impl Mapping {
    /// Pages that a forked child does not inherit.
    pub(super) fn new(len: usize) -> Result<Self, Fault> {
        let mapping = Self::inherited(len)?;
        // SAFETY: the advice covers only that mapping.
        unsafe { madvise(mapping.start().cast(), len, Advice::LinuxDontFork) }
            .map_err(|error| Fault::call("madvise", error))?;
        Ok(mapping)
    }

    /// Pages that a forked child does inherit.
    pub(super) fn inherited(len: usize) -> Result<Self, Fault> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE) }
            .map_err(|error| Fault::call("mmap", error))?;
        let start = Handle::new(start.cast()).map_err(|error| Fault::call("mmap", error))?;
        Ok(Self { start, len })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start.get()
    }

    /// The address of the `len` bytes at `offset`, which must lie inside.
    pub(super) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.start().wrapping_add(offset)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        let _ = unsafe { munmap(self.start().cast(), self.len) };
    }
}
