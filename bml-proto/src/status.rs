//! What an endpoint reports about its peers and rails.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::message::Peer;
use crate::trouble::Trouble;

/// A change in how a peer is reached.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When it happened, counted from `Endpoint::opened`.
    pub at: Duration,
    /// The peer.
    pub peer: Peer,
    /// The name of the peer's host, if it is known.
    pub host: Option<String>,
    /// What happened.
    pub kind: EventKind,
    /// The rail that was left or lost, by its local module, such as `openib:rxe0:1`.
    pub from: Option<String>,
    /// The rail that was taken or regained.
    pub to: Option<String>,
    /// Why.
    pub cause: String,
}

/// The kinds of [`Event`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// Traffic left a rail that failed, for another.
    Failover,
    /// Traffic returned to a rail.
    Failback,
    /// A standby was lost, or an active rail with none ready to take over.
    RailDown,
    /// A standby is back.
    RailUp,
    /// The peer was given up, and its operations failed.
    PeerFailed,
    /// The peer said goodbye.
    PeerClosed,
    /// A rail works, but so much worse than another that traffic avoids it.
    Degraded,
    /// A degraded rail works well again.
    Recovered,
}

impl EventKind {
    /// The kind in snake case, such as `failover` or `rail_down`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Failover => "failover",
            Self::Failback => "failback",
            Self::RailDown => "rail_down",
            Self::RailUp => "rail_up",
            Self::PeerFailed => "peer_failed",
            Self::PeerClosed => "peer_closed",
            Self::Degraded => "degraded",
            Self::Recovered => "recovered",
        }
    }
}

/// What happened, why and what was done, without the peer.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self.from.as_deref().unwrap_or_default();
        let to = self.to.as_deref().unwrap_or_default();
        let cause = &self.cause;
        match self.kind {
            EventKind::Failover => write!(f, "{from} failed ({cause}); traffic moved to {to}"),
            EventKind::Failback => write!(f, "{to} works again; traffic returned to it"),
            EventKind::RailDown => write!(f, "{from} failed ({cause}); redialling"),
            EventKind::RailUp => write!(f, "{to} works again; standing by"),
            EventKind::Degraded if to.is_empty() => write!(f, "{from} is degraded ({cause})"),
            EventKind::Degraded => write!(f, "{from} is degraded ({cause}); traffic moved to {to}"),
            EventKind::Recovered => write!(f, "{to} works well again"),
            EventKind::PeerFailed | EventKind::PeerClosed => f.write_str(cause),
        }
    }
}

/// A peer's state and counters. Counters run for the life of the endpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerStatus {
    /// Where the channel stands.
    pub state: PeerState,
    /// The name of the peer's host. A peer that was added by card tells it when it connects.
    pub host: Option<String>,
    /// The peer's rank in this job, or else the one that its own launcher gave it.
    pub rank: Option<u32>,
    /// The rails, best first. A peer added by card shows those of the card until it answers.
    pub rails: Vec<RailStatus>,
    /// Messages handed to the channel.
    pub messages_sent: u64,
    /// Messages that have arrived, matched or not.
    pub messages_received: u64,
    /// Frames sent again because their rail failed, or held them up.
    pub frames_replayed: u64,
    /// Frames that arrived a second time, and were dropped.
    pub duplicates_dropped: u64,
    /// Bytes kept for replay now. `bml_replay_limit` bounds it.
    pub replay_bytes: u64,
    /// Bytes that wait for a receive now. `bml_unexpected_budget` bounds it.
    pub unexpected_bytes: u64,
    /// The number of [`EventKind::Failover`] events.
    pub failovers: u64,
}

/// The state of the channel to a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PeerState {
    /// Nothing has needed a connection yet.
    Idle,
    /// No rail carries traffic now, and they are being dialled.
    Connecting,
    /// A rail carries traffic.
    Connected,
    /// One end has said goodbye, or is about to.
    Closed,
    /// The peer was given up.
    Failed,
}

/// A rail's state and counters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RailStatus {
    /// The transport, such as `tcp`.
    pub component: String,
    /// The local module, such as `tcp:eth0`.
    pub local: String,
    /// The peer's module, once it is known.
    pub remote: Option<String>,
    /// The IP address of the peer's module, if it has one.
    pub remote_address: Option<String>,
    /// What the rail is doing.
    pub state: RailState,
    /// Payload sent, replays included. Bytes that the peer reads count when its receive ends.
    pub bytes_sent: u64,
    /// Payload received, duplicates included.
    pub bytes_received: u64,
    /// The part of `bytes_received` that this end read from the peer's memory.
    pub bytes_read: u64,
    /// The rail's latest failure, or why it was last degraded.
    pub last_fault: Option<String>,
    /// The smoothed round trip of its probes, queues and the peer's delay included.
    pub round_trip: Option<Duration>,
    /// What it has delivered lately, in its busier direction.
    pub bytes_per_second: u64,
    /// Of a million packets, how many it has lately sent again, if its transport says.
    pub losses_per_million: Option<u32>,
    /// What is wrong with it now. A rail that was never meant to work, such as one over a bridge that
    /// leads nowhere, has no trouble. Nor has a longer way, a rail that was taken out on purpose, or
    /// one to a peer that may have died.
    pub trouble: Option<Trouble>,
    /// How often it has failed or been degraded.
    pub faults: u64,
    /// How often either end has found bytes altered on it. This starts afresh when the peer ends.
    pub alterations: u64,
}

/// The state of a rail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RailState {
    /// Not connected yet, and no dial has failed.
    Idle,
    /// Carries traffic.
    Active,
    /// Connected, and ready to take over.
    Standby,
    /// Connected, but held out until it has passed its probes.
    Proving,
    /// Not connected.
    Down,
    /// Connected, but avoided since it is much slower, longer or lossier than another.
    Degraded,
    /// Out of use, since either end has drained its module. As a last resort it is active again.
    Drained,
}
