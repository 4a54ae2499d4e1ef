//! Tells a forked child from its parent, and one thread from another, without a system call.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many forks lie between the program's first process and this one.
static DEPTH: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(usize);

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

/// A number for the calling thread, never 0, that no other live thread has. It changes in a child
/// that is forked after [`Process::current`] was first called. A later thread may get it again.
#[inline(always)]
pub fn thread_key() -> usize {
    // The threads' control blocks are kilobytes apart.
    thread_pointer() + DEPTH.load(Ordering::Relaxed)
}

/// In a shared library, the address of a thread-local variable would cost a function call.
#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: each reads the thread pointer from where the platform's ABI keeps it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    pointer
}

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
#[inline(always)]
fn thread_pointer() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

extern "C" fn count_fork() {
    DEPTH.fetch_add(1, Ordering::Relaxed);
}
