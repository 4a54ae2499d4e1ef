//! The libraries in this process, and what Open MPI's say about themselves.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::{env, mem};

use crate::verdict::Rank;

pub struct Loaded(Vec<CString>);

impl Loaded {
    pub fn list() -> Self {
        unsafe extern "C" fn add(
            info: *mut libc::dl_phdr_info,
            _: usize,
            paths: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a record with a name, and the vector below.
            unsafe {
                let path = CStr::from_ptr((*info).dlpi_name).to_owned();
                (*paths.cast::<Vec<CString>>()).push(path);
            }
            0
        }
        let mut paths = Vec::<CString>::new();
        // SAFETY: the vector outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
        Self(paths)
    }

    /// A symbol of any library but this one. Python loads MPI where `RTLD_NEXT` does not look.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // The program has no path, and its scope would lead back here.
        let is_other = |path: &&CString| !path.is_empty() && !is_named(path, "libbml_require.so");
        // SAFETY: nothing new is loaded, and whoever loaded a library keeps it loaded.
        self.0.iter().filter(is_other).find_map(|path| unsafe {
            let library = NonNull::new(libc::dlopen(
                path.as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            ))?;
            let symbol = libc::dlsym(library.as_ptr(), name.as_ptr());
            libc::dlclose(library.as_ptr());
            NonNull::new(symbol)
        })
    }
}

fn is_named(path: &CStr, start: &str) -> bool {
    let name = path.to_bytes().rsplit(|byte| *byte == b'/').next();
    name.is_some_and(|name| name.starts_with(start.as_bytes()))
}

const FIND_GROUP: &CStr = c"mca_base_var_group_find";

impl Rank for Loaded {
    fn variable(&self, name: &str) -> Option<String> {
        Some(env::var_os(name)?.to_string_lossy().into_owned())
    }

    fn has_library(&self, name: &str) -> bool {
        self.0.iter().any(|path| is_named(path, name))
    }

    fn is_open_mpi(&self) -> bool {
        self.symbol(FIND_GROUP).is_some()
    }

    fn is_enabled(&self, parameter: &str) -> bool {
        type Find = unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int;
        type Get =
            unsafe extern "C" fn(c_int, *mut *const c_int, *mut c_void, *mut c_void) -> c_int;
        let functions = [c"mca_base_var_find_by_name", c"mca_base_var_get_value"];
        let ([Some(find), Some(get)], Ok(name)) =
            (functions.map(|it| self.symbol(it)), CString::new(parameter))
        else {
            return false;
        };
        let (mut index, mut value) = (0, ptr::null());
        // SAFETY: those are their types in Open MPI 4 and 5. The second points at the parameter.
        unsafe {
            let find = mem::transmute::<NonNull<c_void>, Find>(find);
            let get = mem::transmute::<NonNull<c_void>, Get>(get);
            find(name.as_ptr(), &mut index) == 0
                && get(index, &mut value, ptr::null_mut(), ptr::null_mut()) == 0
                && value.as_ref().is_some_and(|value| *value != 0)
        }
    }

    // A component's group of parameters lasts for as long as it is open.
    fn has_component(&self, framework: &str, name: &str) -> bool {
        type Find = unsafe extern "C" fn(*const c_char, *const c_char, *const c_char) -> c_int;
        let found = (
            self.symbol(FIND_GROUP),
            CString::new(framework),
            CString::new(name),
        );
        let (Some(find), Ok(framework), Ok(name)) = found else {
            return false;
        };
        // SAFETY: that is its type in Open MPI 4 and 5, and it only reads the strings.
        [c"ompi", c"opal"].iter().any(|project| unsafe {
            let find = mem::transmute::<NonNull<c_void>, Find>(find);
            find(project.as_ptr(), framework.as_ptr(), name.as_ptr()) >= 0
        })
    }
}
