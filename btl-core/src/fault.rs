//! What a transport says when something goes wrong.

use std::{fmt, io};

/// The class of a [`Fault`], which decides what bml does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// There is nothing to open, such as no device. An ordinary state, so no warning.
    Absent,
    /// A parameter cannot be honoured. The endpoint does not open.
    Parameter,
    /// The far host answered that nothing listens at the address.
    NoListener,
    /// The far end turned the connection down, and may take the next one.
    Rejected,
    /// What listens at the address is another endpoint, or not bml at all.
    Stranger,
    /// The far end closed the connection in good order, as a process that ends does. A firewall
    /// cannot imitate this. Only a module with its own [`abort`](crate::Module::abort) reports it.
    Closed,
    /// The kernel says that the process at the far end has exited.
    ProcessExited,
    /// One end gave a handshake up. That says little about the path, since a busy process is enough.
    Interrupted,
    /// This process has run out of descriptors.
    Exhausted,
    /// Any other failure of a path, device or resource.
    Failed,
    /// A connection formed, and its handshake then ran out of time. Only bml itself reports this.
    Stalled,
    /// Bytes were altered on the way, and a checksum caught them. That blames the path, and says
    /// nothing of the peer.
    Corrupt,
}

/// A failure in a transport, in words for the person who has to mend it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    kind: FaultKind,
    message: String,
}

impl Fault {
    /// A fault whose message names the cause and, where there is one, the remedy.
    pub fn new(kind: FaultKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    /// The fault of a connect that has run out of time.
    pub fn unanswered() -> Self {
        Self::new(FaultKind::Interrupted, "no answer to the connect")
    }

    /// A fault of kind [`FaultKind::Failed`].
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(FaultKind::Failed, message)
    }

    /// A failed system or library call, such as `ibv_create_cq: Invalid argument`.
    pub fn call(name: &str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let text = error.to_string();
        let text = text.split(" (os error").next().unwrap_or_default();
        if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
            let limit = limit.map_or("unlimited".to_owned(), |limit| limit.to_string());
            return Self::new(
                FaultKind::Exhausted,
                format_args!("{name}: {text} (`ulimit -n` is {limit}; raise it)"),
            );
        }
        let refused = error.kind() == io::ErrorKind::ConnectionRefused;
        let kind = if refused {
            FaultKind::NoListener
        } else {
            FaultKind::Failed
        };
        Self::new(kind, format_args!("{name}: {text}"))
    }

    /// The class of the fault.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }
}
