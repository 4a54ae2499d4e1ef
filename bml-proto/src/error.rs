//! The one error type of the API.

use std::fmt;
use std::sync::Arc;

use crate::card::CardError;
use crate::message::{Peer, Received};

/// The result of a bml call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed: an operation, a peer, or the endpoint. A rail's failure is never an error, but
/// an [`Event`](crate::Event).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A parameter, or the launcher's environment, is wrong.
    Parameter,
    /// An argument is wrong.
    InvalidArgument,
    /// The job could not start, or a collective exchange through the launcher failed.
    Launch,
    /// No transport joins this process and the peer.
    Unreachable,
    /// The peer is dead, or no rail to it answered in time. It stays so until it is added again.
    PeerFailed,
    /// The peer said goodbye, or was removed.
    PeerClosed,
    /// Messages were sent whose delivery was never confirmed.
    Unconfirmed,
    /// The message was longer than the buffer, which holds its start.
    Truncated,
    /// The operation was cancelled before it began.
    Cancelled,
    /// The caller's deadline passed.
    TimedOut,
    /// A limit was reached, or the system refused a resource.
    Exhausted,
    /// A transport could not be suspended or resumed, or a module could not be drained.
    Transport,
    /// The endpoint is closed, as it is in a forked child.
    Closed,
    /// The peer has no region with that key: it is wrong, or was revoked.
    UnknownKey,
    /// The range is not inside the peer's region.
    OutOfRange,
    /// An atomic's address is no multiple of its size.
    Misaligned,
    /// The peer's region was not exposed for that.
    Denied,
    /// A member has revoked the group.
    Revoked,
}

/// A failure, with its cause and remedy in its text.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    text: String,
    peer: Option<Peer>,
    message: Option<Received>,
    finished: bool,
}

impl Error {
    /// An error of a layer that is built on bml.
    pub fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self(Arc::new(Details {
            kind,
            text: text.to_string(),
            peer: None,
            message: None,
            finished: false,
        }))
    }

    /// The same, about a peer.
    pub fn about(peer: Peer, kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self(Arc::new(Details {
            kind,
            text: text.to_string(),
            peer: Some(peer),
            message: None,
            finished: false,
        }))
    }

    #[cold]
    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the endpoint is closed")
    }

    #[cold]
    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the operation was cancelled")
    }

    #[cold]
    pub(crate) fn no_memory() -> Self {
        let text = "there is no memory for another operation; wait for some, or raise `ulimit -v`";
        Self::new(ErrorKind::Exhausted, text)
    }

    #[cold]
    pub(crate) fn truncated(message: Received, capacity: usize) -> Self {
        let text = format!(
            "a message of {} bytes did not fit a buffer of {capacity}; peek first to learn a length",
            message.len
        );
        let peer = Some(message.peer);
        Self(Arc::new(Details {
            kind: ErrorKind::Truncated,
            text,
            peer,
            message: Some(message),
            finished: false,
        }))
    }

    #[cold]
    pub(crate) fn no_memory_for(message: Received) -> Self {
        let text = format_args!(
            "there was no memory for a message of {} bytes, and it is lost; peek first to learn a \
             length, or raise `ulimit -v`",
            message.len
        );
        Self::about(message.peer, ErrorKind::Exhausted, text)
    }

    pub(crate) fn with_peer_finished(mut self, finished: bool) -> Self {
        Arc::make_mut(&mut self.0).finished = finished;
        self
    }

    /// For a receive or a probe: no message matched, and the peer has finished. It has said
    /// goodbye, or it never connected and its host says that nothing listens.
    pub fn peer_has_finished(&self) -> bool {
        self.0.finished
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The peer that it concerns, if it concerns one.
    pub fn peer(&self) -> Option<Peer> {
        self.0.peer
    }

    /// For [`ErrorKind::Truncated`], the message with its true length.
    pub fn message(&self) -> Option<Received> {
        self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.text)
    }
}

impl std::error::Error for Error {}

impl From<mca_params::Error> for Error {
    fn from(error: mca_params::Error) -> Self {
        Self::new(ErrorKind::Parameter, error)
    }
}

impl From<CardError> for Error {
    fn from(error: CardError) -> Self {
        Self::new(ErrorKind::InvalidArgument, error)
    }
}
