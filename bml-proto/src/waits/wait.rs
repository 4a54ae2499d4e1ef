//! One thing that a process is waiting for.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The oldest of some waits that have the same kind, peer and context.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    /// What for.
    pub kind: WaitKind,
    /// On whom. `None` is anyone, or nobody in particular.
    pub peer: Option<u32>,
    /// The tag of a send or a receive, and the bits of it that a receive ignores.
    pub tag: Option<(u64, u64)>,
    /// The length of a send or an access, or a receive's room.
    pub bytes: Option<u64>,
    /// The name of its context or group, unless that is the default one.
    pub context: Option<String>,
    /// The collective that it is a step of, such as `all_reduce`.
    pub collective: Option<String>,
    /// How many such waits there are.
    pub count: u32,
    /// It has lasted at least so long.
    pub age: Duration,
}

/// The kinds of [`Waiting`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitKind {
    /// The job's other ranks, to agree on routes.
    StartUp,
    /// A message.
    Receive,
    /// A message, with no receive posted for it.
    Probe,
    /// The rest of a message that a receive has met.
    Transfer,
    /// The receive that a long send needs.
    SendForReceive,
    /// Room among the messages that wait at the peer.
    SendForCredit,
    /// A rail to send on.
    SendForRail,
    /// The delivery of a send that is under way.
    Send,
    /// The end of a put, a get or an atomic.
    Access,
    /// The other ranks of a barrier.
    Barrier,
    /// The confirmation of earlier sends.
    Flush,
    /// A peer's goodbye.
    Close,
}

impl WaitKind {
    /// Every kind.
    pub const ALL: [Self; 12] = [
        Self::StartUp,
        Self::Receive,
        Self::Probe,
        Self::Transfer,
        Self::SendForReceive,
        Self::SendForCredit,
        Self::SendForRail,
        Self::Send,
        Self::Access,
        Self::Barrier,
        Self::Flush,
        Self::Close,
    ];

    /// The kind in snake case.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::StartUp => "start_up",
            Self::Receive => "receive",
            Self::Probe => "probe",
            Self::Transfer => "transfer",
            Self::SendForReceive => "send_for_receive",
            Self::SendForCredit => "send_for_credit",
            Self::SendForRail => "send_for_rail",
            Self::Send => "send",
            Self::Access => "access",
            Self::Barrier => "barrier",
            Self::Flush => "flush",
            Self::Close => "close",
        }
    }
}

impl Waiting {
    /// One wait, of which no more is known.
    pub fn new(kind: WaitKind, peer: Option<u32>, age: Duration) -> Self {
        Self {
            kind,
            peer,
            tag: None,
            bytes: None,
            context: None,
            collective: None,
            count: 1,
            age,
        }
    }
}
