//! What a forked child gets of registered memory, and of the libraries' descriptors.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bml_host::{Descriptor, Process};
use btl_core::{Fault, Span};
use rustix::io::Errno;
use rustix::mm::{Advice, MremapFlags, madvise, mremap};

use super::{Mr, Pages, Pd, Permission, check, sys};

/// Whether a child gets its own copy of registered pages at once. If not, the parent's next write
/// would move it to a page that the device does not know.
fn kernel_copies() -> bool {
    // SAFETY: the call has no precondition.
    unsafe { sys::ibv_is_fork_initialized() == sys::IBV_FORK_UNNEEDED }
}

/// Keeps registered pages with the parent across a fork, where the kernel does not see to it.
pub(crate) fn protect_from_fork() -> Result<(), Fault> {
    if kernel_copies() {
        return Ok(());
    }
    // SAFETY: the call has no precondition.
    check(unsafe { sys::ibv_fork_init() }).map_err(|error| Fault::call("ibv_fork_init", error))
}

/// Whether libibverbs hides what it registers from a child, as it does once anything in the process
/// has called `ibv_fork_init`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hiding {
    No,
    /// It does, and [`reveal`] can safely undo it.
    Needless,
    Needed,
}

impl Hiding {
    /// Found by trial, since the library does not say on a kernel that copies. Hiding a page splits
    /// its mapping, and `mremap` refuses a range that spans two with `EFAULT`.
    pub(crate) fn find(pd: &Arc<Pd>) -> Result<Self, Fault> {
        let page = rustix::param::page_size();
        let pages = Pages::inherited(3 * page)?;
        // SAFETY: the pages outlive the registration. The third leaves no room to grow into, so
        // `mremap` fails one way or the other, and changes nothing.
        let outcome = unsafe {
            let _mr = Mr::new(pd, Span::new(pages.start(), page), Permission::LocalWrite)?;
            mremap(
                pages.start().cast(),
                2 * page,
                3 * page,
                MremapFlags::empty(),
            )
        };
        Ok(match outcome {
            Err(Errno::FAULT) if kernel_copies() => Self::Needless,
            Err(Errno::FAULT) => Self::Needed,
            _ => Self::No,
        })
    }
}

/// Lets a child inherit the pages of a span that has just been registered.
pub(crate) fn reveal(span: Span) {
    let lead = span.start().addr() % rustix::param::page_size();
    let start = span.start().wrapping_sub(lead).cast();
    // SAFETY: the advice leaves the contents alone.
    let _ = unsafe { madvise(start, lead + span.len(), Advice::LinuxDoFork) };
}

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
