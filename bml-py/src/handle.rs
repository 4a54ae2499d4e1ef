//! What an `Endpoint`, a `Group` or a `Job` holds, and the numbers by which it knows its peers.

use std::collections::HashMap;
use std::sync::Arc;

use bml::{ErrorKind, Peer, Received, Source};
use bml_host::Process;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::lifetime::{self, Root};
use crate::operation::{Answer, Outcome};
use crate::scope::Scope;
use crate::{error, records};

/// A group's members.
struct Ranks {
    peers: Vec<Peer>,
    by_index: HashMap<u32, u32>,
}

pub struct Handle {
    /// Locked only with the GIL. Closing a context takes it, since its name is free only once every
    /// handle of bml's has gone, and the program may keep this one.
    scope: Mutex<Option<Arc<Scope>>>,
    ranks: Option<Ranks>,
    pub owner: Process,
    /// Whether closing it leaves the endpoint open.
    pub is_context: bool,
    /// It is dropped after `scope`. A job that libraries have joined has none, and lasts until exit.
    root: Option<Arc<Root>>,
}

impl Handle {
    /// The first handle to an endpoint.
    pub fn new(py: Python<'_>, scope: Scope) -> PyResult<Arc<Self>> {
        let is_context = matches!(scope, Scope::Group(_));
        let scope = Arc::new(scope);
        let root = (!is_context).then(|| Arc::new(Root::new(Arc::clone(&scope))));
        lifetime::close_with_child(py, Arc::downgrade(&scope))?;
        Ok(Self::of(scope, is_context, root))
    }

    /// A handle to a context within this one.
    pub fn nested(&self, scope: Scope) -> Arc<Self> {
        Self::of(Arc::new(scope), true, self.root.clone())
    }

    fn of(scope: Arc<Scope>, is_context: bool, root: Option<Arc<Root>>) -> Arc<Self> {
        let ranks = match &*scope {
            Scope::Group(group) => {
                let peers = Vec::from_iter((0..group.size()).map(|rank| group.peer(rank)));
                let by_index = peers.iter().map(|peer| peer.index()).zip(0..).collect();
                Some(Ranks { peers, by_index })
            }
            _ => None,
        };
        Arc::new(Self {
            scope: Mutex::new(Some(scope)),
            ranks,
            owner: Process::current(),
            is_context,
            root,
        })
    }

    pub fn is_group(&self) -> bool {
        self.ranks.is_some()
    }

    #[inline]
    pub fn scope(&self, py: Python<'_>) -> PyResult<Arc<Scope>> {
        error::check_process(py, self.owner)?;
        let scope = self.scope.lock().clone();
        scope.ok_or_else(|| error::new(py, ErrorKind::Closed, "this context or group is closed"))
    }

    /// What there is to close, if anything.
    pub fn begin_close(&self) -> Option<Arc<Scope>> {
        match (self.owner.is_current(), self.is_context) {
            (false, _) => None,
            (true, true) => self.scope.lock().take(),
            (true, false) => self.scope.lock().clone(),
        }
    }

    pub fn peer(&self, py: Python<'_>, number: i64) -> PyResult<Peer> {
        match &self.ranks {
            Some(Ranks { peers, .. }) => Ok(peers[rank(py, number, peers.len() as u32)? as usize]),
            None => (u32::try_from(number).map(Peer::from_index))
                .map_err(|_| error::invalid(py, format!("there is no peer {number}"))),
        }
    }

    pub fn source(&self, py: Python<'_>, number: Option<i64>) -> PyResult<Source> {
        number.map_or(Ok(Source::Any), |it| self.peer(py, it).map(Source::Peer))
    }

    pub fn number_of(&self, peer: Peer) -> Option<u32> {
        match &self.ranks {
            Some(ranks) => ranks.by_index.get(&peer.index()).copied(),
            None => Some(peer.index()),
        }
    }

    pub fn error(&self, py: Python<'_>, cause: &bml::Error) -> PyErr {
        let peer = cause.peer().and_then(|peer| self.number_of(peer));
        error::about(py, peer, cause.kind(), cause)
    }

    pub fn checked<T>(&self, py: Python<'_>, result: bml::Result<T>) -> PyResult<T> {
        result.map_err(|cause| self.error(py, &cause))
    }

    pub fn event(&self, event: bml::Event) -> records::Event {
        let peer = self.number_of(event.peer);
        records::Event { event, peer }
    }

    /// The value or the exception that an operation ends with. `buffer` is a receive's.
    pub fn deliver(
        &self,
        py: Python<'_>,
        outcome: &Outcome,
        buffer: Option<&Py<PyAny>>,
    ) -> PyResult<Py<PyAny>> {
        let message = |received: &Received, data| records::Message {
            // A group hears only from its members.
            source: self.number_of(received.peer).unwrap_or(u32::MAX),
            tag: received.tag,
            nbytes: received.len,
            data,
        };
        match outcome {
            Ok(Answer::Nothing) => Ok(py.None()),
            Ok(Answer::Envelope(received)) => {
                message(received, buffer.map(|it| it.clone_ref(py))).into_py_any(py)
            }
            Ok(Answer::Message(received, bytes)) => {
                let bytes = PyBytes::new(py, bytes).into_any().unbind();
                message(received, Some(bytes)).into_py_any(py)
            }
            Ok(Answer::Event(event)) => self.event(event.clone()).into_py_any(py),
            Err(cause) => Err(self.error(py, cause)),
        }
    }
}

#[inline]
pub fn rank(py: Python<'_>, number: i64, size: u32) -> PyResult<u32> {
    let rank = u32::try_from(number).ok().filter(|&rank| rank < size);
    rank.ok_or_else(|| {
        let text = format!("there is no rank {number}; the ranks are 0 to {}", size - 1);
        error::invalid(py, text)
    })
}
