//! `bml.Endpoint`.

use std::sync::Arc;

use bml::Card;
use pyo3::exceptions::{PyRuntimeError, PySystemExit, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMapping};

use crate::handle::Handle;
use crate::messages::{self, Wanted};
use crate::records::{Event, PeerStatus};
use crate::request::Request;
use crate::scope::Scope;
use crate::{error, params, wait};

/// Sends and receives messages. It needs no launcher: peers swap cards by their own means.
///
/// `params` overrides the `BML_MCA_*` variables and the parameter files.
#[pyclass(module = "bml", frozen, subclass, weakref)]
pub struct Endpoint {
    pub handle: Arc<Handle>,
}

impl Endpoint {
    /// For calls that change who the peers are.
    fn without_members(&self, py: Python<'_>) -> PyResult<Arc<Scope>> {
        if self.handle.is_group() {
            return Err(error::invalid(
                py,
                "a group's members are fixed; use its job",
            ));
        }
        self.handle.scope(py)
    }
}

#[pymethods]
impl Endpoint {
    #[new]
    #[pyo3(signature = (params = None))]
    fn new(py: Python<'_>, params: Option<&Bound<'_, PyMapping>>) -> PyResult<Self> {
        let params = params::builder(params)?;
        let endpoint = py.detach(|| bml::Endpoint::with_params(&params.load()?));
        let endpoint = endpoint.map_err(|cause| error::at_start(py, &cause))?;
        let handle = Handle::new(py, Scope::Endpoint(endpoint))?;
        Ok(Self { handle })
    }

    /// What another process needs to reach this one. It holds a secret, so keep it out of logs.
    #[getter]
    fn card<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.handle.scope(py)?.card().to_bytes()))
    }

    /// Gives the number by which calls name the card's owner.
    fn add_peer(&self, py: Python<'_>, card: &[u8]) -> PyResult<u32> {
        let card = Card::from_bytes(card).map_err(|cause| error::invalid(py, cause))?;
        let endpoint = self.without_members(py)?;
        let peer = py.detach(|| endpoint.add_peer(&card));
        Ok(self.handle.checked(py, peer)?.index())
    }

    /// Delivers what was sent to the peer, and says goodbye.
    fn remove_peer(&self, py: Python<'_>, peer: i64) -> PyResult<()> {
        let (endpoint, peer) = (self.without_members(py)?, self.handle.peer(py, peer)?);
        let removed = wait::on_a_thread(py, move || endpoint.remove_peer(peer))?;
        self.handle.checked(py, removed)
    }

    /// The same endpoint, with messages and events that no other name sees.
    fn context(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        let context = self.without_members(py)?.context(name);
        let scope = Scope::Endpoint(self.handle.checked(py, context)?);
        let handle = self.handle.nested(scope);
        Ok(Self { handle })
    }

    /// Returns once the buffer may be reused. A timeout withdraws the message.
    #[pyo3(signature = (buffer, dest, tag = 0, *, timeout = None))]
    fn send(
        &self,
        buffer: &Bound<'_, PyAny>,
        dest: i64,
        tag: u64,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        messages::send(&self.handle, buffer, (dest, tag), timeout)
    }

    /// Starts a `send`. Leave the buffer unchanged until the request has ended.
    #[pyo3(signature = (buffer, dest, tag = 0))]
    fn isend(&self, buffer: &Bound<'_, PyAny>, dest: i64, tag: u64) -> PyResult<Request> {
        messages::isend(&self.handle, buffer, (dest, tag))
    }

    /// Receives into the buffer, or without one into new bytes. `None` is any source, or any tag.
    #[pyo3(signature = (buffer = None, source = None, tag = None, *, timeout = None))]
    fn recv(
        &self,
        py: Python<'_>,
        buffer: Option<&Bound<'_, PyAny>>,
        source: Option<i64>,
        tag: Option<u64>,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let wanted = Wanted::new(py, &self.handle, source, tag)?;
        messages::recv((py, &self.handle), &wanted, buffer, timeout)
    }

    /// Starts a `recv`. Leave the buffer alone until the request has ended.
    #[pyo3(signature = (buffer = None, source = None, tag = None))]
    fn irecv(
        &self,
        py: Python<'_>,
        buffer: Option<&Bound<'_, PyAny>>,
        source: Option<i64>,
        tag: Option<u64>,
    ) -> PyResult<Request> {
        let wanted = Wanted::new(py, &self.handle, source, tag)?;
        messages::irecv((py, &self.handle), &wanted, buffer)
    }

    /// Waits for a message, and describes it without taking it.
    #[pyo3(signature = (source = None, tag = None, *, timeout = None))]
    fn probe(
        &self,
        py: Python<'_>,
        source: Option<i64>,
        tag: Option<u64>,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let query = Wanted::new(py, &self.handle, source, tag)?.probe();
        messages::ask(
            (py, &self.handle),
            query,
            (timeout, "no such message arrived"),
        )
    }

    /// Starts a `probe`.
    #[pyo3(signature = (source = None, tag = None))]
    fn iprobe(&self, py: Python<'_>, source: Option<i64>, tag: Option<u64>) -> PyResult<Request> {
        let query = Wanted::new(py, &self.handle, source, tag)?.probe();
        Ok(Request::new(&self.handle, query))
    }

    /// Waits until what was sent, to one peer or to all, has arrived.
    #[pyo3(signature = (peer = None, *, timeout = None))]
    fn flush(
        &self,
        py: Python<'_>,
        peer: Option<i64>,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let query = messages::flush(py, &self.handle, peer)?;
        let what = "messages are still on their way, and were not confirmed";
        messages::ask((py, &self.handle), query, (timeout, what))
    }

    /// Starts a `flush`.
    #[pyo3(signature = (peer = None))]
    fn iflush(&self, py: Python<'_>, peer: Option<i64>) -> PyResult<Request> {
        Ok(Request::new(
            &self.handle,
            messages::flush(py, &self.handle, peer)?,
        ))
    }

    /// Waits for the next change in a rail or a peer.
    #[pyo3(signature = (*, timeout = None))]
    fn next_event(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let query = messages::next_event(py, &self.handle)?;
        messages::ask((py, &self.handle), query, (timeout, "there was no event"))
    }

    /// Starts a `next_event`.
    fn inext_event(&self, py: Python<'_>) -> PyResult<Request> {
        Ok(Request::new(
            &self.handle,
            messages::next_event(py, &self.handle)?,
        ))
    }

    /// Takes the events that have happened, oldest first. It does not wait.
    fn events(&self, py: Python<'_>) -> PyResult<Vec<Event>> {
        let endpoint = self.handle.scope(py)?;
        let events = std::iter::from_fn(|| endpoint.next_event());
        Ok(events.map(|event| self.handle.event(event)).collect())
    }

    /// The peer's rails and counters.
    fn status(&self, py: Python<'_>, peer: i64) -> PyResult<PeerStatus> {
        let status = self.handle.scope(py)?.status(self.handle.peer(py, peer)?);
        self.handle.checked(py, status).map(Into::into)
    }

    /// The whole endpoint's metrics, in Prometheus's text format.
    fn metrics(&self, py: Python<'_>) -> PyResult<String> {
        let scope = self.handle.scope(py)?;
        self.handle.checked(py, py.detach(|| scope.metrics()))
    }

    /// Delivers what was sent, and closes. A context or a group closes only itself. In a forked child
    /// it does nothing.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(endpoint) = self.handle.begin_close() else {
            return Ok(());
        };
        let closed = wait::on_a_thread(py, move || endpoint.close())?;
        self.handle.checked(py, closed)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    /// After an exception, peers are told that this end has failed, and are not waited for.
    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __exit__(
        this: &Bound<'_, Self>,
        _kind: &Bound<'_, PyAny>,
        error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let (py, handle) = (this.py(), &this.get().handle);
        if !is_failure(error)? {
            return this.call_method0("close").map(drop);
        }
        if !handle.is_context {
            let endpoint = handle.begin_close();
            return wait::on_a_thread(py, move || endpoint.iter().for_each(|it| it.abort()));
        }
        if handle.is_group() && handle.scope(py).is_ok() {
            let cause = format!("{} was raised", error.get_type().name()?);
            this.call_method1("revoke", (cause,))?;
        }
        // The exception that is on its way says more than an error of bml's in closing would.
        match this.call_method0("close") {
            Err(other) if !other.is_instance_of::<PyRuntimeError>(py) => Err(other),
            _ => Ok(()),
        }
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(PyTypeError::new_err(
            "an endpoint cannot be pickled or copied; give its card to the other process",
        ))
    }
}

/// `sys.exit()` and `sys.exit(0)` are no failures.
fn is_failure(error: &Bound<'_, PyAny>) -> PyResult<bool> {
    match error.is_instance_of::<PySystemExit>() {
        true => error.getattr("code")?.is_truthy(),
        false => Ok(!error.is_none()),
    }
}
