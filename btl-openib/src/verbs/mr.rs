//! Memory registrations, and the pages of the transport's own buffers.

use std::ops::Range;
use std::sync::Arc;

use btl_core::{Fault, Span};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use super::{Handle, Pd, locking_fault, sys};

/// What the device may do to registered memory, besides reading it for a send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permission {
    LocalWrite,
    RemoteRead,
    /// What hardware iWARP demands of a read's target.
    RemoteWrite,
    /// A combination that every device refuses.
    Invalid,
}

/// Bytes that a work request names.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Segment {
    address: u64,
    len: u32,
    lkey: u32,
}

impl Segment {
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// At most the first `len` bytes.
    pub(crate) fn prefix(self, len: usize) -> Self {
        Self {
            len: self.len().min(len) as u32,
            ..self
        }
    }

    pub(super) fn entry(self) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.address,
            length: self.len,
            lkey: self.lkey,
        }
    }
}

/// A registration.
pub(crate) struct Mr {
    mr: Handle<sys::ibv_mr>,
    range: Range<usize>,
    lkey: u32,
    _pd: Arc<Pd>,
}

impl Mr {
    pub(crate) fn new(pd: &Arc<Pd>, span: Span, permission: Permission) -> Result<Self, Fault> {
        use sys::ibv_access_flags as Flags;
        let flags = match permission {
            Permission::LocalWrite => Flags::IBV_ACCESS_LOCAL_WRITE,
            Permission::RemoteRead => Flags::IBV_ACCESS_REMOTE_READ,
            Permission::RemoteWrite => {
                Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_REMOTE_WRITE
            }
            Permission::Invalid => Flags::IBV_ACCESS_REMOTE_WRITE,
        };
        let (start, len) = (span.start(), span.len());
        // SAFETY: a span stays allocated until its registration is withdrawn.
        let mr =
            Handle::new(unsafe { sys::ibv_reg_mr(pd.pd.get(), start.cast(), len, flags.0 as _) })
                .map_err(|error| locking_fault("ibv_reg_mr", error))?;
        Ok(Self {
            // SAFETY: the registration is live.
            lkey: unsafe { (*mr.get()).lkey },
            mr,
            range: start as usize..start as usize + len,
            _pd: pd.clone(),
        })
    }

    pub(crate) fn rkey(&self) -> u32 {
        // SAFETY: the registration is live.
        unsafe { (*self.mr.get()).rkey }
    }

    /// The `len` bytes at `address`, if they lie inside.
    pub(crate) fn segment(&self, address: usize, len: usize) -> Option<Segment> {
        let inside = address >= self.range.start && address.checked_add(len)? <= self.range.end;
        inside.then_some(Segment {
            address: address as u64,
            len: len.try_into().ok()?,
            lkey: self.lkey,
        })
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: the registration is live, and freed once.
        unsafe { sys::ibv_dereg_mr(self.mr.get()) };
    }
}

/// Zeroed pages that a forked child does not inherit.
///
/// The device writes a buffer between its posting and its completion. The pools see to it that
/// no slice is taken of a buffer in that time.
pub(crate) struct Pages {
    start: Handle<u8>,
    len: usize,
    mr: Option<Mr>,
}

impl Pages {
    pub(super) fn new(len: usize) -> Result<Self, Fault> {
        let pages = Self::inherited(len)?;
        // SAFETY: the advice covers only that mapping.
        unsafe { madvise(pages.start().cast(), len, Advice::LinuxDontFork) }
            .map_err(|error| Fault::call("madvise", error))?;
        Ok(pages)
    }

    /// The exception: pages that a child does inherit.
    pub(super) fn inherited(len: usize) -> Result<Self, Fault> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE) }
            .map_err(|error| Fault::call("mmap", error))?;
        Ok(Self {
            start: Handle::new(start.cast()).map_err(|error| Fault::call("mmap", error))?,
            len,
            mr: None,
        })
    }

    pub(crate) fn registered(
        pd: &Arc<Pd>,
        len: usize,
        permission: Permission,
    ) -> Result<Self, Fault> {
        let mut pages = Self::new(len)?;
        // SAFETY: the pages are unmapped only after their registration is withdrawn.
        let span = unsafe { Span::new(pages.start(), len) };
        pages.mr = Some(Mr::new(pd, span, permission)?);
        Ok(pages)
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start.get()
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.start().wrapping_add(offset)
    }

    pub(crate) fn segment(&self, offset: usize, len: usize) -> Segment {
        Segment {
            address: self.at(offset, len) as u64,
            len: len as u32,
            lkey: self.mr.as_ref().map_or(0, |mr| mr.lkey),
        }
    }

    pub(crate) fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: the range is mapped and initialised, and the device is not writing it.
        unsafe { std::slice::from_raw_parts(self.at(offset, len), len) }
    }

    pub(crate) fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.at(offset, len), len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.mr = None;
        // SAFETY: the mapping is ours, and no borrow of it is left.
        let _ = unsafe { munmap(self.start().cast(), self.len) };
    }
}
