//! The libraries' descriptors, which a forked child must not keep open.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bml_host::{Descriptor, Process};

use super::sys;

/// A descriptor that a library will close.
pub(super) struct Foreign(RawFd);

impl AsFd for Foreign {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the promise made to `close_in_children`.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

/// Has a forked child close this descriptor, for as long as the result lives.
///
/// # Safety
/// The descriptor stays open for that long.
pub(super) unsafe fn close_in_children(descriptor: RawFd) -> Descriptor<Foreign> {
    Descriptor::adopt(Foreign(descriptor))
}

/// The descriptors of a device context, which a forked child closes.
pub(super) struct ContextDescriptors {
    context: usize,
    process: Process,
    _both: [Descriptor<Foreign>; 2],
}

impl ContextDescriptors {
    /// librdmacm has one context on a device for the whole process, so the result is shared.
    ///
    /// # Safety
    /// The context stays open for as long as the caller keeps the result.
    pub(super) unsafe fn of(context: *mut sys::ibv_context) -> Arc<Self> {
        static ALL: Mutex<Vec<Weak<ContextDescriptors>>> = Mutex::new(Vec::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|known| known.strong_count() > 0);
        let mut known = all.iter().filter_map(Weak::upgrade);
        if let Some(known) = known.find(|known| known.context == context.addr()) {
            return known;
        }
        // SAFETY: the caller's promise.
        let both =
            unsafe { [(*context).cmd_fd, (*context).async_fd].map(|fd| close_in_children(fd)) };
        let new = Arc::new(Self {
            context: context.addr(),
            process: Process::current(),
            _both: both,
        });
        all.push(Arc::downgrade(&new));
        new
    }

    /// False for a context that was inherited, whose numbers may name other files by now.
    pub(super) fn are_open(&self) -> bool {
        self.process.is_current()
    }
}
