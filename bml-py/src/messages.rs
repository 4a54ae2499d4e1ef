//! Sending and receiving, and the other operations of an endpoint that can wait.

use std::sync::Arc;
use std::time::Duration;

use bml::{Match, Source};
use pyo3::prelude::*;

use crate::buffer::{Access, Held, View};
use crate::handle::Handle;
use crate::operation::{Answer, Operation, Outcome, Query, Transfer};
use crate::request::Request;
use crate::scope::Scope;
use crate::wait;

/// The longest message that is sent without releasing the GIL. Taking it back from a busy thread costs
/// milliseconds.
const SHORT: usize = 16 << 10;

/// Starts an operation and waits for it. `give_up` gets it after a timeout or Ctrl-C, and may still
/// find an outcome.
fn run<O: Operation>(
    py: Python<'_>,
    timeout: Option<Duration>,
    start: impl FnOnce() -> O + Send,
    give_up: impl FnOnce(O) -> Option<Outcome> + Send,
) -> PyResult<Option<Outcome>> {
    let (mut start, mut operation) = (Some(start), None);
    let ended = wait::in_slices(py, timeout, |slice| {
        if let Some(start) = start.take() {
            operation = Some(start());
        }
        operation.as_mut()?.arrive(slice)
    });
    let ended = ended.and_then(|ended| match ended {
        // A signal that came meanwhile would be raised before the caller had stored the message.
        Some(None) => (py.check_signals()).map(|()| operation.as_mut().and_then(O::finish)),
        ended => Ok(ended.flatten()),
    });
    if let Ok(Some(_)) = ended {
        return ended;
    }
    let late = py.detach(|| operation.and_then(give_up));
    ended.map(|_| late)
}

/// Runs one that is undone by dropping it. `what` says what a timeout means.
fn run_or_drop<O: Operation>(
    (py, handle): (Python<'_>, &Handle),
    (timeout, what): (Option<f64>, &str),
    buffer: Option<&Py<PyAny>>,
    start: impl FnOnce() -> O + Send,
) -> PyResult<Py<PyAny>> {
    let timeout = wait::duration(py, timeout)?;
    let outcome = run(py, timeout, start, |_| None)?;
    let outcome = outcome.ok_or_else(|| wait::timed_out(py, timeout, what))?;
    handle.deliver(py, &outcome, buffer)
}

pub fn send(
    handle: &Handle,
    buffer: &Bound<'_, PyAny>,
    (dest, tag): (i64, u64),
    timeout: Option<f64>,
) -> PyResult<()> {
    let py = buffer.py();
    let (endpoint, peer) = (handle.scope(py)?, handle.peer(py, dest)?);
    let timeout = wait::duration(py, timeout)?;
    let view = View::new(buffer, "buffer", Access::Read)?;
    if view.len() <= SHORT && endpoint.try_send(peer, tag, view.bytes()) {
        return Ok(());
    }
    let held = view.hold()?;
    let start = || match timeout {
        Some(_) => Transfer::send(endpoint.send_recallable_async(peer, tag, held)),
        None => Transfer::send(endpoint.send_async(peer, tag, held)),
    };
    let outcome = run(py, timeout, start, Transfer::recall)?;
    let what = "the message is withdrawn, since its receiver did not take it";
    let outcome = outcome.ok_or_else(|| wait::timed_out(py, timeout, what))?;
    handle.checked(py, outcome).map(drop)
}

pub fn isend(
    handle: &Arc<Handle>,
    buffer: &Bound<'_, PyAny>,
    (dest, tag): (i64, u64),
) -> PyResult<Request> {
    let py = buffer.py();
    let (endpoint, peer) = (handle.scope(py)?, handle.peer(py, dest)?);
    let view = View::new(buffer, "buffer", Access::Read)?;
    if view.len() <= SHORT && endpoint.try_send(peer, tag, view.bytes()) {
        return Ok(Request::ended(handle, Ok(Answer::Nothing)));
    }
    let held = view.hold()?;
    let request = py.detach(|| endpoint.send_async(peer, tag, held));
    Ok(Request::new(handle, Transfer::send(request)))
}

/// The messages that a receive or a probe accepts.
pub struct Wanted {
    endpoint: Arc<Scope>,
    source: Source,
    tag: Match,
}

impl Wanted {
    pub fn new(
        py: Python<'_>,
        handle: &Handle,
        source: Option<i64>,
        tag: Option<u64>,
    ) -> PyResult<Self> {
        Ok(Self {
            endpoint: handle.scope(py)?,
            source: handle.source(py, source)?,
            tag: tag.map_or(Match::any_tag(), Match::tag),
        })
    }

    fn receive_into(&self, buffer: Held) -> impl Operation + use<> {
        let request = self.endpoint.recv_async(self.source, self.tag, buffer);
        Transfer::receive(request, |received, _| Answer::Envelope(received))
    }

    fn receive(&self) -> impl Operation + use<> {
        let request = self.endpoint.recv_vec_async(self.source, self.tag);
        Transfer::receive(request, Answer::Message)
    }

    pub fn probe(&self) -> Query {
        Query::new(
            self.endpoint.probe_async(self.source, self.tag),
            Answer::Envelope,
        )
    }
}

pub fn recv(
    (py, handle): (Python<'_>, &Handle),
    wanted: &Wanted,
    buffer: Option<&Bound<'_, PyAny>>,
    timeout: Option<f64>,
) -> PyResult<Py<PyAny>> {
    let timeout = (timeout, "no such message arrived");
    let Some(buffer) = buffer else {
        return run_or_drop((py, handle), timeout, None, || wanted.receive());
    };
    let held = View::new(buffer, "buffer", Access::Write)?.hold()?;
    let start = || wanted.receive_into(held);
    run_or_drop((py, handle), timeout, Some(buffer.as_unbound()), start)
}

pub fn irecv(
    (py, handle): (Python<'_>, &Arc<Handle>),
    wanted: &Wanted,
    buffer: Option<&Bound<'_, PyAny>>,
) -> PyResult<Request> {
    let Some(buffer) = buffer else {
        return Ok(Request::new(handle, py.detach(|| wanted.receive())));
    };
    let held = View::new(buffer, "buffer", Access::Write)?.hold()?;
    let operation = py.detach(|| wanted.receive_into(held));
    Ok(Request::new(handle, operation).with_buffer(buffer))
}

pub fn flush(py: Python<'_>, handle: &Handle, peer: Option<i64>) -> PyResult<Query> {
    let (endpoint, done) = (handle.scope(py)?, |()| Answer::Nothing);
    Ok(match peer {
        Some(peer) => Query::new(endpoint.flush_peer_async(handle.peer(py, peer)?), done),
        None => Query::new(endpoint.flush_async(), done),
    })
}

pub fn next_event(py: Python<'_>, handle: &Handle) -> PyResult<Query> {
    Ok(Query::new(
        handle.scope(py)?.next_event_async(),
        Answer::Event,
    ))
}

pub fn ask(
    caller: (Python<'_>, &Handle),
    query: Query,
    timeout: (Option<f64>, &str),
) -> PyResult<Py<PyAny>> {
    run_or_drop(caller, timeout, None, || query)
}
