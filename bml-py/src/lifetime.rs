//! When an endpoint closes: with its last Python object, or else as the process exits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bml_host::Process;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use crate::scope::Scope;
use crate::{error, upcall, wait};

static EXITING: AtomicBool = AtomicBool::new(false);

/// Leaves what is still open to bml's exit handler. That knows the exit status, so it can tell peers
/// of a failure, and it closes all endpoints at once, where one by one they could wait for each other.
#[pyfunction(name = "_exiting")]
pub fn exiting() {
    EXITING.store(true, Ordering::Relaxed);
}

/// Whether a Python object that goes should leak what it holds of bml's.
pub fn must_leak(owner: Process) -> bool {
    !owner.is_current() || EXITING.load(Ordering::Relaxed)
}

/// Has it closed as a child of multiprocessing ends, if this process is one.
pub fn close_with_child(py: Python<'_>, scope: Weak<Scope>) -> PyResult<()> {
    let close = PyCFunction::new_closure(py, None, None, move |arguments, _| {
        let (py, scope) = (arguments.py(), scope.upgrade());
        wait::on_a_thread(py, move || scope.map_or(Ok(()), |it| it.close()))?
            .map_err(|cause| error::at_start(py, &cause))
    })?;
    upcall::helper((c"bml._exit", "close_with_child"), &close).map(drop)
}

/// Outlives every other handle to an endpoint, so that the drop that may wait is always this one.
pub struct Root {
    endpoint: Option<Arc<Scope>>,
    owner: Process,
}

impl Root {
    pub fn new(endpoint: Arc<Scope>) -> Self {
        Self {
            endpoint: Some(endpoint),
            owner: Process::current(),
        }
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        let endpoint = self.endpoint.take();
        if must_leak(self.owner) {
            return std::mem::forget(endpoint);
        }
        Python::try_attach(|py| {
            // An object can go while an exception is on its way.
            let raised = PyErr::take(py);
            if is_unwinding_to_exit(py) {
                std::mem::forget(endpoint);
            } else if let Err(interruption) = wait::on_a_thread(py, move || drop(endpoint)) {
                raise_later(py, interruption);
            }
            if let Some(raised) = raised {
                raised.restore(py);
            }
        });
    }
}

/// `sys.exit` frees the program's frames before `atexit` runs, and nothing else does so with none running.
fn is_unwinding_to_exit(py: Python<'_>) -> bool {
    (py.import("sys")
        .and_then(|sys| sys.call_method0("_getframe")))
    .is_err()
}

/// A destructor cannot raise, but Ctrl-C must still stop the program.
fn raise_later(py: Python<'_>, interruption: PyErr) {
    let again = || py.import("_thread")?.call_method0("interrupt_main");
    if !interruption.is_instance_of::<PyKeyboardInterrupt>(py) || again().is_err() {
        interruption.write_unraisable(py, None);
    }
}
