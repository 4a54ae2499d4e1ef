//! Mappings that are owned like a `Vec`'s elements.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;

use btl_core::Span;
use rustix::io::Result;
use rustix::mm::{self, MapFlags, ProtFlags};

pub(super) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

#[derive(Debug)]
pub(super) struct Pages(Span);

// SAFETY: shared access only reads the pages.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn private(len: usize) -> Result<Self> {
        // SAFETY: a new mapping, at an address that the kernel chooses. It stays until `drop`.
        unsafe {
            let start = mm::mmap_anonymous(ANYWHERE, len, READ_WRITE, MapFlags::PRIVATE)?;
            Ok(Self(Span::new(start.cast(), len)))
        }
    }

    /// The range must lie inside the file, and nothing else may write it.
    pub fn shared(file: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Self> {
        // SAFETY: as above.
        unsafe {
            let start = mm::mmap(ANYWHERE, len, READ_WRITE, MapFlags::SHARED, file, offset)?;
            Ok(Self(Span::new(start.cast(), len)))
        }
    }

    pub fn span(&self) -> Span {
        self.0
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the pages are mapped, initialised and ours for as long as `self` lives.
        unsafe { std::slice::from_raw_parts(self.0.start(), self.0.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.0.start(), self.0.len()) }
    }
}

const ANYWHERE: *mut c_void = std::ptr::null_mut();

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it any more.
        unsafe { mm::munmap(self.0.start().cast(), self.0.len()) }.ok();
    }
}
