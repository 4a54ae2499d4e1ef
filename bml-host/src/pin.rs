//! Keeps bml's code in memory.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

/// Makes `dlclose` leave the library that holds this code, which threads and handlers still need.
pub(crate) fn stay_loaded() {
    static PINNED: AtomicBool = AtomicBool::new(false);
    if PINNED.swap(true, Ordering::Relaxed) {
        return;
    }
    // SAFETY: a zeroed `Dl_info` is valid, and `dladdr` fills it with the name of a loaded object.
    // `RTLD_NOLOAD` runs no code. It fails for the program itself, which is never unloaded.
    unsafe {
        let mut object: libc::Dl_info = std::mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr((&raw const PINNED).cast(), &mut object) != 0
            && libc::dlopen(object.dli_fname, flags).is_null()
        {
            libc::dlerror();
        }
    }
}
