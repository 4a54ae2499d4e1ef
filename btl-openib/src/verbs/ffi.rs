//! The C libraries' conventions for pointers, errors and strings.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use btl_core::Fault;
use rustix::process::{Resource, getrlimit};

/// A pointer to a library object, which any thread may use.
pub(super) struct Handle<T>(NonNull<T>);

// SAFETY: both libraries lock internally, and tie no object to the thread that made it.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the result of a call that returns null and sets errno.
    pub(super) fn new(pointer: *mut T) -> io::Result<Self> {
        NonNull::new(pointer)
            .map(Self)
            .ok_or_else(io::Error::last_os_error)
    }

    pub(super) fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// Takes a status in any of the libraries' conventions: -1 with errno, or an errno of either sign.
pub(super) fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.saturating_abs())),
    }
}

/// `ulimit -l` in bytes, if there is one.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// The fault of a call that locks memory.
pub(super) fn locking_fault(call: &str, error: io::Error) -> Fault {
    let code = error.raw_os_error();
    let fault = Fault::call(call, error);
    match (code, locked_memory_limit()) {
        (Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN), Some(limit)) => {
            Fault::failed(format_args!(
                "{fault} (locked memory is limited: `ulimit -l` is {} KiB; raise it with \
                 `ulimit -l unlimited`, memlock in /etc/security/limits.conf, or LimitMEMLOCK in \
                 the launcher's systemd unit)",
                limit / 1024
            ))
        }
        _ => fault,
    }
}

pub(super) fn set_nonblocking(descriptor: BorrowedFd<'_>) -> Result<(), Fault> {
    rustix::io::ioctl_fionbio(descriptor, true).map_err(|error| Fault::call("ioctl", error))
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        return "unknown".to_owned();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}
