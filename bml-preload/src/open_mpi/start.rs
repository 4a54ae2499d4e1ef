//! Runs around the start of Open MPI 4.1.

#![allow(unsafe_code)]

use std::ffi::c_int;

use super::library::{Handle, OMPI_ERROR, OpenMpi};
use super::persistent_sends;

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
        // Its btl/ofi aborts on an atomic such as a minimum. Release 5 has them all, and is faster so.
        if is_affected {
            libc::setenv(c"OMPI_MCA_osc_rdma_acc_use_amo".as_ptr(), c"0".as_ptr(), 0);
        }
        let status = init(count, arguments, requested, provided, may_repeat);
        if is_affected && status == 0 {
            persistent_sends::mend(&library);
        }
        status
    }
}
