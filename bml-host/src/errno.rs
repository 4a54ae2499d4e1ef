//! Keeps bml's own system calls from showing in the caller's `errno`.
#![allow(unsafe_code)]

/// Puts the thread's `errno` back when it is dropped.
#[derive(Debug)]
pub struct SavedErrno {
    place: *mut libc::c_int,
    value: libc::c_int,
}

impl SavedErrno {
    /// Notes the value that `errno` has now.
    #[inline]
    #[must_use]
    pub fn now() -> Self {
        // SAFETY: the C library gives the calling thread's own variable.
        let (place, value) = unsafe {
            let place = libc::__errno_location();
            (place, *place)
        };
        Self { place, value }
    }
}

impl Drop for SavedErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the pointer keeps this type on the thread whose variable it names.
        unsafe { *self.place = self.value };
    }
}
