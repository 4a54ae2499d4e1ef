//! Threads that the host program does not notice.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::DirEntry;
use std::io;
use std::thread::{Builder, JoinHandle};

/// Rust's own default, which a `tracing` subscriber may count on.
const STACK: usize = 2 << 20;

/// Starts a thread that takes none of the program's signals, and has a full stack however much
/// thread-local data the program has. bml's code stays loaded from then on.
///
/// # Errors
/// If the system refuses the thread.
pub fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    crate::pin::stay_loaded();
    let builder = Builder::new()
        .name(name.to_owned())
        .stack_size(STACK + thread_local_size());
    // A thread inherits the mask of the one that starts it.
    crate::signals::without_asynchronous(|| builder.spawn(run))
}

/// Whether every live thread has one of these names, so that none is the program's. False without
/// `/proc`.
#[doc(hidden)]
pub fn only_threads_named(names: &[&str]) -> bool {
    // This link goes with the main thread, and reading it takes none of the program's descriptors.
    if std::fs::read_link("/proc/self/exe").is_ok() {
        return false;
    }
    let is_ours_or_dead = |stat: String| {
        let state = stat.rsplit_once(") ").map(|(_, rest)| rest);
        names.iter().any(|name| stat.contains(&format!("({name})")))
            || state.is_some_and(|state| state.starts_with('Z'))
    };
    crate::above_standard(|| {
        let read = |task: DirEntry| std::fs::read_to_string(task.path().join("stat"));
        std::fs::read_dir("/proc/self/task")
            .is_ok_and(|mut tasks| tasks.all(|task| task.and_then(read).is_ok_and(is_ours_or_dead)))
    })
}

/// How often the calling thread has left its core while it could still run, as it does when a yield
/// finds another thread.
#[doc(hidden)]
#[must_use]
pub fn preemptions() -> u64 {
    // SAFETY: zeroes are a valid `rusage`, and the call writes only there. If it fails they stay.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage
    };
    usage.ru_nivcsw as u64
}

/// Holds off `pthread_cancel` for the calling thread until it is dropped. A cancellation would
/// unwind from inside a system call, which Rust answers by aborting the process.
#[derive(Debug)]
pub struct Uncancellable(c_int);

const CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
}

impl Uncancellable {
    /// Begins the stretch.
    #[inline]
    #[must_use]
    pub fn now() -> Self {
        let mut usual = 0;
        pthread_setcancelstate(CANCEL_DISABLE, &mut usual);
        Self(usual)
    }
}

impl Drop for Uncancellable {
    #[inline]
    fn drop(&mut self) {
        pthread_setcancelstate(self.0, &mut 0);
    }
}

/// glibc takes this out of each thread's stack.
fn thread_local_size() -> usize {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the C library describes a loaded object and its headers, and `sum` is ours.
        let (headers, sum) = unsafe {
            let headers =
                std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
            (headers, &mut *sum.cast::<usize>())
        };
        for header in headers.iter().filter(|it| it.p_type == libc::PT_TLS) {
            *sum += (header.p_memsz + header.p_align) as usize;
        }
        0
    }
    let mut sum = 0_usize;
    // SAFETY: `add` takes its last argument for what it is.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum
}
