//! Threads that the host program does not notice.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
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
    crate::exit::stay_loaded();
    let builder = Builder::new()
        .name(name.to_owned())
        .stack_size(STACK + thread_local_size());
    // A thread inherits the mask of the one that starts it.
    crate::signals::without_asynchronous(|| builder.spawn(run))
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
