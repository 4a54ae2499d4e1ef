//! Runs around the start of Open MPI 4.1.

#![allow(unsafe_code)]

use std::ffi::c_int;

use super::library::{Handle, OMPI_ERROR, OpenMpi};
use super::{locked_swaps, persistent_sends};

const MPI_THREAD_MULTIPLE: c_int = 3;
const RDMA_PRIORITY: &str = "OMPI_MCA_osc_rdma_priority";
/// As `bml env` sets it.
const BELOW_PT2PT: &str = "5";
/// Still below that of `osc/sm`.
const ABOVE_PT2PT: &str = "20";

/// What every binding of `MPI_Init` calls in Open MPI.
#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_mpi_init(
    count: c_int,
    arguments: Handle,
    requested: c_int,
    provided: Handle,
    may_repeat: bool,
) -> c_int {
    type Init = unsafe extern "C" fn(c_int, Handle, c_int, Handle, bool) -> c_int;
    let Some(library) = OpenMpi::find() else {
        return OMPI_ERROR;
    };
    let is_affected = library.version().starts_with(b"Open MPI v4.1.");
    // SAFETY: it is the function that the caller meant, with the caller's arguments. That changes the
    // environment too, so no other thread may be reading it.
    unsafe {
        let Some(init) = library.get::<Init>(c"ompi_mpi_init") else {
            return OMPI_ERROR;
        };
        // With the network's atomics, its osc/rdma leaves the result of a derived type unfilled, and
        // btl/ofi aborts on a minimum. Release 5 has neither fault, and is faster with them.
        if is_affected {
            libc::setenv(
                c"OMPI_MCA_osc_rdma_network_max_amo".as_ptr(),
                c"0".as_ptr(),
                0,
            );
        }
        // Its osc/pt2pt refuses this level only after it has been chosen.
        let is_ours = std::env::var_os(RDMA_PRIORITY).is_some_and(|it| it == BELOW_PT2PT);
        if is_affected && requested == MPI_THREAD_MULTIPLE && is_ours {
            std::env::set_var(RDMA_PRIORITY, ABOVE_PT2PT);
        }
        let status = init(count, arguments, requested, provided, may_repeat);
        if is_affected && status == 0 {
            persistent_sends::mend(&library);
            locked_swaps::mend(&library);
        }
        status
    }
}
