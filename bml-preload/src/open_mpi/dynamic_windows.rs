//! Keeps dynamic windows between hosts off `osc/rdma` in Open MPI 4.1.4 and the releases before it.
//!
//! There, the first access to such a window waits for a lock that it holds itself, over any network
//! (open-mpi/ompi#10518). `osc/rdma` is chosen only under `MPI_THREAD_MULTIPLE`, which `osc/pt2pt`
//! refuses, so the program gets an error in place of a hang.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint};
use std::ptr;

use super::library::{Handle, OMPI_ERROR, OpenMpi};

/// The parameter `osc_rdma_priority`, if a dynamic window on this communicator would hang.
///
/// # Safety
/// `communicator` is one of this library's.
unsafe fn priority_to_lower(library: &OpenMpi, communicator: Handle) -> Option<*mut c_uint> {
    type Group = unsafe extern "C" fn(Handle, *mut Handle) -> c_int;
    type HasRemote = unsafe extern "C" fn(Handle) -> bool;
    type Free = unsafe extern "C" fn(*mut Handle) -> c_int;
    type Find = unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int;
    type Value = unsafe extern "C" fn(c_int, *mut *mut c_uint, Handle, Handle) -> c_int;
    let succeeded = |status| (status == 0).then_some(());
    deadlocks(&library.version()).then_some(())?;
    let (mut group, mut index, mut priority) = (ptr::null_mut(), 0, ptr::null_mut());
    // SAFETY: they have these types in the releases that deadlock.
    unsafe {
        succeeded(library.get::<Group>(c"PMPI_Comm_group")?(
            communicator,
            &mut group,
        ))?;
        let spans_hosts = library.get::<HasRemote>(c"ompi_group_have_remote_peers")?(group);
        library.get::<Free>(c"PMPI_Group_free")?(&mut group);
        spans_hosts.then_some(())?;

        succeeded(library.get::<Find>(c"mca_base_var_find_by_name")?(
            c"osc_rdma_priority".as_ptr(),
            &mut index,
        ))?;
        let none = ptr::null_mut();
        succeeded(library.get::<Value>(c"mca_base_var_get_value")?(
            index,
            &mut priority,
            none,
            none,
        ))?;
    }
    Some(priority)
}

fn deadlocks(version: &[u8]) -> bool {
    matches!(version.strip_prefix(b"Open MPI v4.1."), Some([b'0'..=b'4', next, ..]) if !next.is_ascii_digit())
}

/// What every binding of `MPI_Win_create_dynamic` calls in Open MPI, and nothing else does.
#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_win_create_dynamic(
    info: Handle,
    communicator: Handle,
    window: Handle,
) -> c_int {
    type Create = unsafe extern "C" fn(Handle, Handle, Handle) -> c_int;
    let Some(library) = OpenMpi::find() else {
        return OMPI_ERROR;
    };
    // SAFETY: it is the function that the caller meant, with the caller's arguments. Open MPI reads
    // the priority only while it makes a window.
    unsafe {
        let Some(create) = library.get::<Create>(c"ompi_win_create_dynamic") else {
            return OMPI_ERROR;
        };
        let lowered = priority_to_lower(&library, communicator).map(|it| (it, it.replace(0)));
        let status = create(info, communicator, window);
        // Of two threads here at once, only the first has the real value.
        if let Some((priority, before @ 1..)) = lowered {
            priority.write(before);
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_releases_that_deadlock() {
        let deadlocks = |release| deadlocks(format!("Open MPI v{release}, package").as_bytes());
        assert_eq!(
            ["4.1.4", "4.1.5", "4.1.10", "5.0.1"].map(deadlocks),
            [true, false, false, false]
        );
    }
}
