//! Floating-point arithmetic in a thread of the program's.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::marker::PhantomData;

/// Larger than any C library's `fenv_t`.
#[repr(C, align(16))]
struct Environment([u8; 64]);

/// `FE_DFL_ENV`, in glibc and musl.
const DEFAULT: *const Environment = std::ptr::without_provenance(usize::MAX);

#[link(name = "m")]
unsafe extern "C" {
    fn fegetenv(into: *mut Environment) -> c_int;
    fn fesetenv(from: *const Environment) -> c_int;
}

/// While it lives, the thread rounds to nearest and traps nothing. The program's mode and exception
/// flags then come back as they were.
pub struct DefaultFloatMode {
    saved: Environment,
    _this_thread: PhantomData<*const ()>,
}

impl DefaultFloatMode {
    /// The arithmetic must take its operands from memory after this, so that it cannot be moved before.
    pub fn enter() -> Self {
        let mut saved = Environment([0; 64]);
        // SAFETY: there is room for the environment, and the default one is what Rust assumes.
        unsafe {
            fegetenv(&raw mut saved);
            fesetenv(DEFAULT);
        }
        Self {
            saved,
            _this_thread: PhantomData,
        }
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` filled it in, in this thread.
        unsafe { fesetenv(&raw const self.saved) };
    }
}
