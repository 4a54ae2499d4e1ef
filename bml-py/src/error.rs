//! Turns errors into the exceptions of `bml/_errors.py`.

use std::fmt::Display;

use bml::ErrorKind;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// Kept, since nothing can be imported once the interpreter is shutting down.
static CLASSES: PyOnceLock<Py<PyModule>> = PyOnceLock::new();

pub fn classes(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    let module = CLASSES.get_or_try_init(py, || py.import("bml._errors").map(Bound::unbind))?;
    Ok(module.bind(py))
}

fn class_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Cancelled => "CancelledError",
        ErrorKind::Closed => "ClosedError",
        ErrorKind::Exhausted => "ExhaustedError",
        ErrorKind::InvalidArgument | ErrorKind::Misaligned | ErrorKind::OutOfRange => {
            "InvalidArgumentError"
        }
        ErrorKind::Launch => "LaunchError",
        ErrorKind::Parameter => "ParameterError",
        ErrorKind::PeerClosed => "PeerClosedError",
        ErrorKind::PeerFailed => "PeerFailedError",
        ErrorKind::Revoked => "RevokedError",
        ErrorKind::TimedOut => "TimedOutError",
        ErrorKind::Transport => "TransportError",
        ErrorKind::Truncated => "TruncatedError",
        ErrorKind::Unconfirmed => "UnconfirmedError",
        ErrorKind::Unreachable => "UnreachableError",
        _ => "Error",
    }
}

#[cold]
pub fn about(py: Python<'_>, peer: Option<u32>, kind: ErrorKind, text: impl Display) -> PyErr {
    let made = classes(py).and_then(|classes| {
        let exception = classes.call_method1(class_name(kind), (text.to_string(),))?;
        exception.setattr("peer", peer)?;
        Ok(exception)
    });
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub fn new(py: Python<'_>, kind: ErrorKind, text: impl Display) -> PyErr {
    about(py, None, kind, text)
}

pub fn invalid(py: Python<'_>, text: impl Display) -> PyErr {
    new(py, ErrorKind::InvalidArgument, text)
}

/// For an error that came before any peer had a number.
pub fn at_start(py: Python<'_>, error: &bml::Error) -> PyErr {
    new(py, error.kind(), error)
}

/// Refuses an object that a forked child inherited. Its locks may be held by threads that are gone.
#[inline]
pub fn check_process(py: Python<'_>, owner: bml_host::Process) -> PyResult<()> {
    if owner.is_current() {
        return Ok(());
    }
    let text = "this belongs to the process that forked this one; use it there, or open a new \
                bml.Endpoint here";
    Err(new(py, ErrorKind::Closed, text))
}
