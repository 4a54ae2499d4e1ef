//! `bml.Request`: an operation that any number of threads, tasks and callbacks may wait for.

use std::mem;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bml::ErrorKind;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::handle::Handle;
use crate::operation::{Operation, Outcome};
use crate::wakeups::{Listeners, Wakeups};
use crate::{error, lifetime, upcall, wait};

/// An operation that has started. Wait for it, await it, or give it a callback.
///
/// Dropping it loses nothing: a receive leaves its message for the next, and the rest go on.
#[pyclass(module = "bml", frozen, generic)]
pub struct Request {
    /// Locked only without the GIL. Whoever unlocks it tells the listeners, unless it is still
    /// pending with them as its waker.
    operation: Mutex<Option<Box<dyn Operation>>>,
    outcome: OnceLock<Outcome>,
    listeners: Arc<Listeners>,
    /// Locked only with the GIL.
    callbacks: Mutex<Vec<Py<PyAny>>>,
    buffer: Option<Py<PyAny>>,
    handle: Arc<Handle>,
}

impl Request {
    pub fn new(handle: &Arc<Handle>, operation: impl Operation + 'static) -> Self {
        Self::of(handle, Some(Box::new(operation)), OnceLock::new())
    }

    pub fn ended(handle: &Arc<Handle>, outcome: Outcome) -> Self {
        Self::of(handle, None, outcome.into())
    }

    fn of(
        handle: &Arc<Handle>,
        operation: Option<Box<dyn Operation>>,
        outcome: OnceLock<Outcome>,
    ) -> Self {
        Self {
            operation: Mutex::new(operation),
            outcome,
            listeners: Arc::default(),
            callbacks: Mutex::default(),
            buffer: None,
            handle: Arc::clone(handle),
        }
    }

    /// For a receive, the buffer that its message gives back.
    pub fn with_buffer(mut self, buffer: &Bound<'_, PyAny>) -> Self {
        self.buffer = Some(buffer.clone().unbind());
        self
    }

    fn is_over(&self) -> bool {
        self.outcome.get().is_some()
    }

    /// Runs `step` unless the request is over, or another thread keeps it for longer than `patience`.
    /// Says whether it ran.
    fn step(
        &self,
        patience: Duration,
        step: impl FnOnce(&mut dyn Operation) -> Option<Outcome>,
    ) -> bool {
        let Some(mut operation) = self.operation.try_lock_for(patience) else {
            return false;
        };
        let Some(pending) = operation.as_deref_mut() else {
            return false;
        };
        if let Some(outcome) = step(pending) {
            // The buffers are the program's again before anyone can see that it is over.
            *operation = None;
            self.outcome.get_or_init(|| outcome);
        }
        true
    }

    fn advance(&self, slice: Duration) -> Option<&Outcome> {
        // Waiting takes the place of the waker.
        if self.step(slice, |operation| operation.wait(slice)) {
            self.listeners.notify();
        }
        self.outcome.get()
    }

    fn give_up(&self, py: Python<'_>, stops: fn(&mut dyn Operation) -> bool) -> PyResult<bool> {
        error::check_process(py, self.handle.owner)?;
        let mut is_stopped = false;
        wait::in_slices(py, None, |slice| {
            let ran = self.step(slice, |operation| {
                is_stopped = stops(operation);
                let text = "the request was cancelled";
                is_stopped.then(|| Err(bml::Error::new(ErrorKind::Cancelled, text)))
            });
            (ran || self.is_over()).then(|| self.listeners.notify())
        })?;
        Ok(is_stopped)
    }
}

#[pymethods]
impl Request {
    /// Whether it has ended, with a result or an error. It does not wait.
    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        error::check_process(py, self.handle.owner)?;
        Ok(self.is_over() || py.detach(|| self.advance(Duration::ZERO).is_some()))
    }

    /// Gives the result, or raises the error. After a timeout or Ctrl-C the operation goes on, and
    /// can be waited for again.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        error::check_process(py, self.handle.owner)?;
        let timeout = wait::duration(py, timeout)?;
        let outcome = match self.outcome.get() {
            Some(outcome) => outcome,
            None => wait::in_slices(py, timeout, |slice| self.advance(slice))?
                .ok_or_else(|| wait::timed_out(py, timeout, "the request did not end"))?,
        };
        self.handle.deliver(py, outcome, self.buffer.as_ref())
    }

    /// Stops it if it can, and says whether it did. A receive leaves its message for the next one.
    /// A send of which something has left, and a collective, go on.
    fn cancel(&self, py: Python<'_>) -> PyResult<bool> {
        self.give_up(py, |it| it.ends_when_dropped() || it.cancel())
    }

    /// Calls `callback(request)` once it has ended: now if it has, and otherwise on another thread.
    fn add_done_callback(this: &Bound<'_, Self>, callback: Bound<'_, PyAny>) -> PyResult<()> {
        let py = this.py();
        error::check_process(py, this.get().handle.owner)?;
        if !callback.is_callable() {
            return Err(pyo3::exceptions::PyTypeError::new_err(
                "`callback` must be callable",
            ));
        }
        this.get().callbacks.lock().push(callback.unbind());
        upcall::helper((c"bml._callbacks", "watch"), this).map(drop)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        upcall::helper((c"bml._asyncio", "wait"), this)
    }

    /// With `throw` and `close`, this makes it a coroutine. A task that is cancelled before its first
    /// step would otherwise never tell it.
    #[pyo3(signature = (_value, /))]
    fn send<'py>(this: &Bound<'py, Self>, _value: Py<PyAny>) -> PyResult<Bound<'py, PyAny>> {
        upcall::helper((c"bml._asyncio", "step"), this)
    }

    #[pyo3(signature = (error, /))]
    fn throw(&self, error: Bound<'_, PyAny>) -> PyResult<()> {
        self._stop_awaiting(error.py())?;
        Err(PyErr::from_value(error))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self._stop_awaiting(py)
    }

    /// Whether it has ended. If not, `token` reaches `wakeups` when it is time to ask again.
    fn _poll(&self, py: Python<'_>, wakeups: &Wakeups, token: Py<PyAny>) -> PyResult<bool> {
        error::check_process(py, self.handle.owner)?;
        if self.is_over() {
            return Ok(true);
        }
        self.listeners.add(wakeups, token.clone_ref(py));
        let is_over = py.detach(|| {
            let waker = Waker::from(Arc::clone(&self.listeners));
            let mut context = Context::from_waker(&waker);
            self.step(Duration::ZERO, |it| match it.poll(&mut context) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            });
            self.is_over()
        });
        if is_over {
            self.listeners.remove(&token);
            self.listeners.notify();
        }
        Ok(is_over)
    }

    /// A task that awaited it was cancelled.
    fn _stop_awaiting(&self, py: Python<'_>) -> PyResult<()> {
        self.give_up(py, |it| it.ends_when_dropped()).map(drop)
    }

    fn _take_callbacks(&self) -> Vec<Py<PyAny>> {
        mem::take(&mut self.callbacks.lock())
    }

    fn __repr__(&self) -> &'static str {
        match self.outcome.get() {
            None => "<bml.Request pending>",
            Some(Ok(_)) => "<bml.Request done>",
            Some(Err(_)) => "<bml.Request failed>",
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        match self.operation.get_mut().take() {
            None => {}
            Some(operation) if lifetime::must_leak(self.handle.owner) => mem::forget(operation),
            // A receive may have to wait until its buffer is left alone.
            Some(operation) => drop(Python::try_attach(|py| py.detach(|| drop(operation)))),
        }
    }
}
