//! Keeps `osc/pt2pt` from hanging between a lock and its release.
//!
//! - A long put waits for the lock to be granted, even if `MPI_MODE_NOCHECK` kept it from being asked for.
//! - A local flush sends what is queued for one target, and then waits for the operations to all of them.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use super::library::{Handle, OMPI_ERROR, OpenMpi};

/// MPI lets a library ignore any assertion.
const NO_ASSERTION: c_int = 0;

struct Calls {
    lock: unsafe extern "C" fn(c_int, c_int, c_int, Handle) -> c_int,
    lock_all: unsafe extern "C" fn(c_int, Handle) -> c_int,
    flush_local_all: unsafe extern "C" fn(Handle) -> c_int,
}

fn calls() -> Option<&'static Calls> {
    static CALLS: OnceLock<Option<Calls>> = OnceLock::new();
    let find = || {
        let component = OpenMpi::component(c"mca_osc_pt2pt_component")?;
        // SAFETY: the names have these types in every release with that component.
        unsafe {
            Some(Calls {
                lock: component.get(c"ompi_osc_pt2pt_lock")?,
                lock_all: component.get(c"ompi_osc_pt2pt_lock_all")?,
                flush_local_all: component.get(c"ompi_osc_pt2pt_flush_local_all")?,
            })
        }
    };
    CALLS.get_or_init(find).as_ref()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_osc_pt2pt_lock(
    kind: c_int,
    target: c_int,
    _assertion: c_int,
    window: Handle,
) -> c_int {
    // SAFETY: it is the function that the caller meant, with the caller's window.
    calls().map_or(OMPI_ERROR, |it| unsafe {
        (it.lock)(kind, target, NO_ASSERTION, window)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_osc_pt2pt_lock_all(_assertion: c_int, window: Handle) -> c_int {
    // SAFETY: as above.
    calls().map_or(OMPI_ERROR, |it| unsafe {
        (it.lock_all)(NO_ASSERTION, window)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_osc_pt2pt_flush_local(_target: c_int, window: Handle) -> c_int {
    // SAFETY: the window is the caller's, and both flushes are allowed in the same epochs.
    calls().map_or(OMPI_ERROR, |it| unsafe { (it.flush_local_all)(window) })
}
