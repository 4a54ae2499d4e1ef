//! Keeps dynamic windows between hosts off `osc/rdma` in Open MPI 4.1.4 and the releases before it.
//!
//! There, the first access to such a window waits for a lock that it holds itself, over any network
//! (open-mpi/ompi#10518). `osc/pt2pt` carries it in messages. No setting can choose by the kind of
//! window, and `osc/pt2pt` cannot take them all, since it refuses `MPI_THREAD_MULTIPLE`.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::{mem, ptr};

type Handle = *mut c_void;

const OMPI_ERROR: c_int = -1;
const MAX_LIBRARY_VERSION: usize = 256;

/// Open MPI's library. Python loads it where `RTLD_NEXT` does not look, and wheels rename it.
struct OpenMpi(Handle);

impl OpenMpi {
    fn find() -> Option<Self> {
        unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: Handle) -> c_int {
            // SAFETY: the loader passes a record with a name, and the vector below.
            unsafe {
                (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into())
            };
            0
        }
        let mut paths = Vec::<CString>::new();
        // SAFETY: the vector outlives the call, and nothing new is loaded.
        unsafe {
            libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast());
            // The program has no path, and its scope would lead back here.
            (paths.iter().filter(|path| !path.is_empty()))
                .map(|path| libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))
                .filter(|library| !library.is_null())
                .map(Self)
                .find(|library| library.get::<Handle>(c"ompi_mpi_comm_world").is_some())
        }
    }

    /// # Safety
    /// `F` is a pointer to what has this name.
    unsafe fn get<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the library is open, and the rest is the caller's promise.
        unsafe {
            let symbol = libc::dlsym(self.0, name.as_ptr());
            (!symbol.is_null()).then(|| mem::transmute_copy(&symbol))
        }
    }

    /// The parameter `osc_rdma_priority`, if a dynamic window on this communicator would hang.
    ///
    /// # Safety
    /// `communicator` is one of this library's.
    unsafe fn priority_to_lower(&self, communicator: Handle) -> Option<*mut c_uint> {
        type Version = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
        type Group = unsafe extern "C" fn(Handle, *mut Handle) -> c_int;
        type HasRemote = unsafe extern "C" fn(Handle) -> bool;
        type Free = unsafe extern "C" fn(*mut Handle) -> c_int;
        type Find = unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int;
        type Value = unsafe extern "C" fn(c_int, *mut *mut c_uint, Handle, Handle) -> c_int;
        let succeeded = |status| (status == 0).then_some(());
        let (mut version, mut length) = ([0; MAX_LIBRARY_VERSION], 0);
        let (mut group, mut index, mut priority) = (ptr::null_mut(), 0, ptr::null_mut());
        // SAFETY: the first is MPI's own call. The others have these types in the releases that pass.
        unsafe {
            succeeded(self.get::<Version>(c"PMPI_Get_library_version")?(
                version.as_mut_ptr(),
                &mut length,
            ))?;
            deadlocks(&version).then_some(())?;

            succeeded(self.get::<Group>(c"PMPI_Comm_group")?(
                communicator,
                &mut group,
            ))?;
            let spans_hosts = self.get::<HasRemote>(c"ompi_group_have_remote_peers")?(group);
            self.get::<Free>(c"PMPI_Group_free")?(&mut group);
            spans_hosts.then_some(())?;

            succeeded(self.get::<Find>(c"mca_base_var_find_by_name")?(
                c"osc_rdma_priority".as_ptr(),
                &mut index,
            ))?;
            let none = ptr::null_mut();
            succeeded(self.get::<Value>(c"mca_base_var_get_value")?(
                index,
                &mut priority,
                none,
                none,
            ))?;
        }
        Some(priority)
    }
}

impl Drop for OpenMpi {
    fn drop(&mut self) {
        // SAFETY: it came from `dlopen`, and whoever loaded the library keeps it loaded.
        unsafe { libc::dlclose(self.0) };
    }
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
        let lowered = library
            .priority_to_lower(communicator)
            .map(|it| (it, it.replace(0)));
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
