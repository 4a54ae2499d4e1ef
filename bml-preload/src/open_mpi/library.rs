//! Finding Open MPI in this process.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::{self, ManuallyDrop};

pub type Handle = *mut c_void;

pub const OMPI_ERROR: c_int = -1;
const MAX_LIBRARY_VERSION: usize = 256;

/// Open MPI's library. Python loads it where `RTLD_NEXT` does not look, and wheels rename it.
pub struct OpenMpi(Handle);

impl OpenMpi {
    pub fn find() -> Option<Self> {
        Self::defining(c"ompi_mpi_comm_world")
    }

    /// The plug-in with this name in it. It stays loaded, so that its functions may be remembered.
    pub fn component(name: &CStr) -> Option<ManuallyDrop<Self>> {
        Self::defining(name).map(ManuallyDrop::new)
    }

    fn defining(name: &CStr) -> Option<Self> {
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
                .find(|library| library.get::<Handle>(name).is_some())
        }
    }

    /// # Safety
    /// `F` is a pointer to what has this name.
    pub unsafe fn get<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the library is open, and the rest is the caller's promise.
        unsafe {
            let symbol = libc::dlsym(self.0, name.as_ptr());
            (!symbol.is_null()).then(|| mem::transmute_copy(&symbol))
        }
    }

    /// One of its variables. A program that names it has a copy, which the library uses instead.
    pub fn variable(&self, name: &CStr) -> Option<Handle> {
        // SAFETY: the name is terminated, and the library is open.
        let find = |scope| unsafe { libc::dlsym(scope, name.as_ptr()) };
        ([libc::RTLD_DEFAULT, self.0].into_iter().map(find)).find(|it| !it.is_null())
    }

    /// As `MPI_Get_library_version` gives it, which works before `MPI_Init` too.
    pub fn version(&self) -> [u8; MAX_LIBRARY_VERSION] {
        type Version = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
        let mut version = [0; MAX_LIBRARY_VERSION];
        // SAFETY: it is MPI's own call, and has the room that Open MPI asks for.
        unsafe {
            if let Some(get) = self.get::<Version>(c"PMPI_Get_library_version") {
                get(version.as_mut_ptr(), &mut 0);
            }
        }
        version
    }
}

impl Drop for OpenMpi {
    fn drop(&mut self) {
        // SAFETY: it came from `dlopen`, and whoever loaded the library keeps it loaded.
        unsafe { libc::dlclose(self.0) };
    }
}
