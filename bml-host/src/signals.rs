//! Holds signals off for a moment, and leaves the caller's mask as it was.
#![allow(unsafe_code)]

use libc::{c_int, sigset_t};

/// Raised by the faulting instruction itself. If one is blocked, the kernel kills the process
/// without running the handler that a crash reporter or a garbage collector has set.
const FAULTS: [c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
];

fn empty_set() -> sigset_t {
    // SAFETY: a set is plain bits, and all of them clear is the empty one.
    unsafe { std::mem::zeroed() }
}

fn with_blocked<T>(signals: &sigset_t, run: impl FnOnce() -> T) -> T {
    let mut usual = empty_set();
    // SAFETY: the call reads one valid set and writes the other.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut usual) };
    let result = run();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &usual, std::ptr::null_mut()) };
    result
}

/// Blocks every signal that could be meant for another thread.
pub(crate) fn without_asynchronous<T>(run: impl FnOnce() -> T) -> T {
    let mut signals = empty_set();
    // SAFETY: these only write the set.
    unsafe {
        libc::sigfillset(&mut signals);
        for fault in FAULTS {
            libc::sigdelset(&mut signals, fault);
        }
    }
    with_blocked(&signals, run)
}

/// Runs a write to what may be a pipe with no reader, and takes back the `SIGPIPE` that it raises.
pub(crate) fn without_sigpipe(write: impl FnOnce() -> rustix::io::Result<usize>) {
    let (mut pipe, mut pending) = (empty_set(), empty_set());
    // SAFETY: it only writes the set.
    unsafe { libc::sigaddset(&mut pipe, libc::SIGPIPE) };
    with_blocked(&pipe, || {
        // SAFETY: these only write and read the set.
        let was_pending = unsafe {
            libc::sigpending(&mut pending);
            libc::sigismember(&pending, libc::SIGPIPE) == 1
        };
        if write() == Err(rustix::io::Errno::PIPE) && !was_pending {
            // SAFETY: a zeroed `timespec` is no time, and the call accepts null for the details.
            unsafe { libc::sigtimedwait(&pipe, std::ptr::null_mut(), &std::mem::zeroed()) };
        }
    });
}
