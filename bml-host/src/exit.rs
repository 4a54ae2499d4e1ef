//! Runs bml's last words after every exit handler of the program's.
//!
//! A handler from `atexit` would run before those that were registered earlier, and any of them may
//! still use bml. So a destructor, which runs after them all, registers one more: that one comes
//! after the other libraries' destructors too, and is told the exit status.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

static HOOK: OnceLock<fn(bool)> = OnceLock::new();

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = go_last;

unsafe extern "C" {
    #[cfg(target_env = "gnu")]
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
}

/// Has `hook` called when the process ends by `exit`, `quick_exit` or a return from `main`. Its
/// argument says whether the process is known to have failed. Only the first hook is kept.
#[doc(hidden)]
pub fn at_exit(hook: fn(bool)) {
    if HOOK.set(hook).is_ok() {
        crate::pin::stay_loaded();
        // SAFETY: the handler's code stays loaded.
        unsafe { at_quick_exit(run_without_status) };
    }
}

extern "C" fn go_last() {
    // With no hook this may be `dlclose`, and a handler would outlive its code.
    if HOOK.get().is_some() {
        #[cfg(target_env = "gnu")]
        // SAFETY: the handler's code stays loaded, and it ignores its argument.
        if unsafe { on_exit(run, std::ptr::null_mut()) } == 0 {
            return;
        }
        run_without_status();
    }
}

extern "C" fn run_without_status() {
    run(0, std::ptr::null_mut());
}

extern "C" fn run(status: c_int, _: *mut c_void) {
    if let Some(hook) = HOOK.get() {
        let _uncancellable = crate::Uncancellable::now();
        crate::log::bypass_subscriber();
        // It has printed its message, and the program's exit status must stand.
        std::panic::catch_unwind(|| hook(status != 0)).ok();
    }
}
