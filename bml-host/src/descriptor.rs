//! Descriptors that stay out of the host program's way.
//!
//! None is numbered 0 to 2, where a program that has closed its standard streams would still print.
//! None survives in a forked child, where it would hide the parent's death from its peers.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::fs::{Mode, OFlags};

use crate::{Process, SavedErrno};

struct Table {
    /// What a forked child closes.
    open: BTreeSet<RawFd>,
    /// Stand-ins for closed standard streams, while any thread is making descriptors.
    plugs: Vec<OwnedFd>,
    makers: usize,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    open: BTreeSet::new(),
    plugs: Vec::new(),
    makers: 0,
});

thread_local! {
    /// Held across a fork, so that the child's table is whole and lists all that it inherits.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Table>>>> = const { Cell::new(None) };
}

fn table() -> MutexGuard<'static, Table> {
    static WATCH: Once = Once::new();
    // SAFETY: in the child, the handler only closes descriptors and frees memory, which the C
    // library has made safe by then.
    WATCH.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
    FORKING.set(Some(ManuallyDrop::new(table)));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let _errno = SavedErrno::now();
    if let Some(mut table) = FORKING.take().map(ManuallyDrop::into_inner) {
        for descriptor in std::mem::take(&mut table.open) {
            // SAFETY: its owner is a `Descriptor` of the parent's, which a child never closes.
            unsafe { libc::close(descriptor) };
        }
        table.makers = 0;
        table.plugs.clear();
    }
}

impl Table {
    /// Reading or writing a plug fails with `EBADF`, just as it did while the number was free.
    fn plug(&mut self) {
        self.makers += 1;
        let mut standard = [0, 1, 2].map(|fd| libc::pollfd {
            fd,
            events: 0,
            revents: 0,
        });
        // SAFETY: the pointer and the count describe `standard`.
        unsafe { libc::poll(standard.as_mut_ptr(), 3, 0) };
        for _ in standard
            .iter()
            .filter(|fd| fd.revents & libc::POLLNVAL != 0)
        {
            let plug = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            self.plugs.extend(plug.ok().filter(|fd| fd.as_raw_fd() < 3));
        }
    }

    fn unplug(&mut self) {
        self.makers = self.makers.saturating_sub(1);
        while let Some(plug) = self.plugs.pop_if(|_| self.makers == 0) {
            // The program may have put a file of its own there meanwhile, with `dup2`.
            if !rustix::fs::fcntl_getfl(&plug).is_ok_and(|flags| flags.contains(OFlags::PATH)) {
                let _ = plug.into_raw_fd();
            }
        }
    }
}

/// Runs code that opens descriptors of its own, such as a library's, so that all are above 2.
pub fn above_standard<T>(run: impl FnOnce() -> T) -> T {
    struct Plugged;
    impl Drop for Plugged {
        fn drop(&mut self) {
            let _errno = SavedErrno::now();
            table().unplug();
        }
    }
    table().plug();
    let _plugged = Plugged;
    run()
}

/// The owner of a descriptor that is above 2, and is closed in a forked child.
///
/// A child must not use one that it inherits. Dropping it there does nothing.
#[derive(Debug)]
pub struct Descriptor<T: AsFd = OwnedFd> {
    owner: ManuallyDrop<T>,
    process: Process,
}

impl<T: AsFd> Descriptor<T> {
    /// Takes what `open` makes. A fork waits for it, so it must not block, nor open or drop another
    /// `Descriptor`.
    ///
    /// # Errors
    /// That of `open`.
    pub fn open<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        let process = Process::current();
        let mut table = table();
        table.plug();
        let opened = open();
        table.unplug();
        let owner = ManuallyDrop::new(opened?);
        table.open.insert(owner.as_fd().as_raw_fd());
        Ok(Self { owner, process })
    }

    /// Takes what was opened already, within [`above_standard`].
    pub fn adopt(owner: T) -> Self {
        let process = Process::current();
        table().open.insert(owner.as_fd().as_raw_fd());
        Self {
            owner: ManuallyDrop::new(owner),
            process,
        }
    }
}

impl<T: AsFd> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // In a child the number is free, and may have been reused.
        if self.process.is_current() {
            table().open.remove(&self.owner.as_fd().as_raw_fd());
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}

impl<T: AsFd> Deref for Descriptor<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T: AsFd> DerefMut for Descriptor<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.owner
    }
}

impl<T: AsFd> AsFd for Descriptor<T> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
