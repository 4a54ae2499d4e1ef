//! What can be wrong with a rail.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is wrong with a rail now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trouble {
    /// Its class.
    pub kind: TroubleKind,
    /// The end that is known to be at fault.
    pub end: End,
    /// In words, such as `no answer to probes`.
    pub cause: String,
}

impl Trouble {
    /// A trouble with these fields.
    pub fn new(kind: TroubleKind, end: End, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        Self { kind, end, cause }
    }
}

/// The classes of [`Trouble`]. One that can bring others about sorts before them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TroubleKind {
    /// A port has no link or address, or its module has failed.
    Down,
    /// Bytes are altered on the way.
    Corrupting,
    /// It loses packets.
    Lossy,
    /// It carries much less than it should.
    Slow,
    /// Nothing comes back on it, while the peer answers on another.
    Silent,
    /// Its connections are reset or refused, while the peer answers on another.
    Broken,
}

impl TroubleKind {
    /// The kind in lower case, such as `lossy`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Corrupting => "corrupting",
            Self::Lossy => "lossy",
            Self::Slow => "slow",
            Self::Silent => "silent",
            Self::Broken => "broken",
        }
    }

    /// Whether the rail carries nothing at all.
    pub const fn is_outage(self) -> bool {
        matches!(self, Self::Down | Self::Silent | Self::Broken)
    }
}

/// The end of a rail that is at fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// This endpoint's own port.
    Local,
    /// The peer's port, by the peer's own word.
    Remote,
    /// Either port, or something between them.
    Unknown,
}
