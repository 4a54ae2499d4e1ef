//! Locks on ranges of the arena's file, by which a forked child shows that it still maps them.

use std::os::fd::{AsRawFd, OwnedFd};

pub(super) fn hold(holder: &OwnedFd, start: u64, len: u64) -> bool {
    range_lock(holder, libc::F_OFD_SETLK, libc::F_RDLCK, start, len).is_some()
}

/// Whether a child still maps any of this range.
pub(super) fn is_held(file: &OwnedFd, start: u64, len: u64) -> bool {
    range_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, start, len)
        .is_some_and(|found| found != libc::F_UNLCK)
}

/// The kind of lock that the kernel answers with, unless the call fails.
fn range_lock(file: &OwnedFd, command: i32, kind: i32, start: u64, len: u64) -> Option<i32> {
    // SAFETY: the struct holds only integers.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind as _;
    (lock.l_start, lock.l_len) = (start.try_into().ok()?, len.try_into().ok()?);
    // SAFETY: both commands take a `flock`, and neither blocks.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) };
    (status == 0).then_some(lock.l_type.into())
}
