//! Calls that run Python code.
//!
//! Before 3.14, an interpreter that is shutting down ends a daemon thread with `pthread_exit`, wherever
//! that next asks for the GIL. Unwinding into PyO3's frames would abort the process, so the thread
//! stops here for good, as later versions make it do.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

#[allow(clashing_extern_declarations)]
unsafe extern "C-unwind" {
    fn PyImport_ImportModule(name: *const c_char) -> *mut PyObject;
    fn PyObject_CallObject(callable: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
}

struct Stop;

impl Drop for Stop {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// # Safety
/// `call` gives a new reference, or null with an exception set.
unsafe fn guarded(
    py: Python<'_>,
    call: impl FnOnce() -> *mut PyObject,
) -> PyResult<Bound<'_, PyAny>> {
    let stop = Stop;
    let result = call();
    std::mem::forget(stop);
    // SAFETY: the caller's promise.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    argument: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = PyTuple::new(function.py(), [argument])?;
    // SAFETY: the GIL is held, and both objects are alive.
    unsafe {
        guarded(function.py(), || {
            PyObject_CallObject(function.as_ptr(), arguments.as_ptr())
        })
    }
}

/// Calls one of the package's own functions, whose module is imported when it is first needed.
pub fn helper<'py>(
    (module, function): (&CStr, &str),
    argument: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the GIL is held.
    let module = unsafe { guarded(argument.py(), || PyImport_ImportModule(module.as_ptr())) }?;
    call(&module.getattr(function)?, argument)
}
