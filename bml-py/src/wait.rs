//! Waiting without the GIL, in slices between which Python's signal handlers run.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bml::ErrorKind;
use pyo3::prelude::*;

use crate::error;

/// The longest that Ctrl-C goes unnoticed.
pub const SLICE: Duration = Duration::from_millis(50);

/// A `timeout` argument. One too long to count is none.
pub fn duration(py: Python<'_>, seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        None => Ok(None),
        Some(seconds) if seconds >= 1e9 => Ok(None),
        Some(seconds) => Duration::try_from_secs_f64(seconds).map(Some).map_err(|_| {
            let text = format!("timeout must be None or seconds from 0 up, and is {seconds}");
            error::invalid(py, text)
        }),
    }
}

/// Gives `attempt` one slice after another until it has an answer, or `timeout` has passed.
pub fn in_slices<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    mut attempt: impl FnMut(Duration) -> Option<T> + Send,
) -> PyResult<Option<T>> {
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let slice = left.map_or(SLICE, |left| left.min(SLICE));
        let answer = py.detach(|| attempt(slice));
        if answer.is_some() || slice.is_zero() {
            return Ok(answer);
        }
        py.check_signals()?;
    }
}

/// For a call that cannot be sliced. After Ctrl-C it goes on by itself, until its own deadline.
pub fn on_a_thread<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (answer, answered) = mpsc::channel();
    bml_host::spawn("bml-call", move || drop(answer.send(call()))).map_err(|cause| {
        let text = format!("cannot start a thread: {cause}");
        error::new(py, ErrorKind::Exhausted, text)
    })?;
    let answer = in_slices(py, None, move |slice| match answered.recv_timeout(slice) {
        Err(RecvTimeoutError::Timeout) => None,
        answer => Some(answer.ok()),
    })?;
    let panicked = "bml panicked, which is a bug; standard error says where";
    (answer.flatten()).ok_or_else(|| pyo3::panic::PanicException::new_err(panicked))
}

pub fn timed_out(py: Python<'_>, timeout: Option<Duration>, what: &str) -> PyErr {
    let text = format!("{what} within {:?}", timeout.unwrap_or_default());
    error::new(py, ErrorKind::TimedOut, text)
}
