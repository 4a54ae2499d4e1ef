//! How many more descriptors the process may open.
#![allow(unsafe_code)]

use std::os::fd::RawFd;

use rustix::process::{Resource, getrlimit};

const BATCH: RawFd = 64;

/// Counts free descriptor numbers, up to `most`. It opens none, so no other thread can fail for it.
pub fn free_descriptors(most: usize) -> usize {
    let _errno = crate::SavedErrno::now();
    let limit = getrlimit(Resource::Nofile).current;
    let Some(mut end) = limit.and_then(|limit| RawFd::try_from(limit).ok()) else {
        return most;
    };
    let mut free = 0;
    // Low numbers are used first, so the highest few nearly always settle it.
    while free < most && end > 3 {
        let start = (end - BATCH).max(3);
        let mut numbers: [_; BATCH as usize] = std::array::from_fn(|at| libc::pollfd {
            fd: start + at as RawFd,
            events: 0,
            revents: 0,
        });
        // SAFETY: the pointer and the count describe the start of `numbers`.
        if unsafe { libc::poll(numbers.as_mut_ptr(), (end - start) as libc::nfds_t, 0) } < 0 {
            return most;
        }
        let closed = |number: &&libc::pollfd| number.revents & libc::POLLNVAL != 0;
        free += numbers.iter().filter(closed).count();
        end = start;
    }
    free.min(most)
}
