//! Tells a forked child from its parent, without a system call.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

/// How many forks lie between the program's first process and this one.
static DEPTH: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        static WATCH: Once = Once::new();
        // SAFETY: the handler only touches an atomic, as a child of a threaded process may.
        WATCH.call_once(|| unsafe {
            libc::pthread_atfork(None, None, Some(count_fork));
        });
        Self(DEPTH.load(Ordering::Relaxed))
    }

    /// False in a child that this process has forked since.
    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == DEPTH.load(Ordering::Relaxed)
    }
}

extern "C" fn count_fork() {
    DEPTH.fetch_add(1, Ordering::Relaxed);
}
