//! Keeps `MPI_Win_flush_local` from hanging in `osc/pt2pt`.
//!
//! It sends what is queued for one target, and then waits for the operations to all of them.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use super::library::{Handle, OMPI_ERROR, OpenMpi};

type FlushAll = unsafe extern "C" fn(Handle) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_osc_pt2pt_flush_local(_target: c_int, window: Handle) -> c_int {
    static FLUSH_ALL: OnceLock<Option<FlushAll>> = OnceLock::new();
    let find = || {
        let component = OpenMpi::component(c"mca_osc_pt2pt_component")?;
        // SAFETY: the name has this type in every release with that component.
        unsafe { component.get(c"ompi_osc_pt2pt_flush_local_all") }
    };
    // SAFETY: the window is the caller's, and both calls are allowed in the same epochs.
    (FLUSH_ALL.get_or_init(find)).map_or(OMPI_ERROR, |flush_all| unsafe { flush_all(window) })
}
