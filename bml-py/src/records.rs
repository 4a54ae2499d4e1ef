//! What calls give back.

use std::fmt::Debug;

use pyo3::prelude::*;

/// A message that was received, or that a probe saw.
#[pyclass(module = "bml", frozen, get_all)]
pub struct Message {
    /// The rank or peer that sent it.
    pub source: u32,
    pub tag: u64,
    /// Its length, which may be less than the buffer's.
    pub nbytes: u64,
    /// The buffer that was given, or else the message as bytes. `None` after a probe.
    pub data: Option<Py<PyAny>>,
}

#[pymethods]
impl Message {
    fn __repr__(&self) -> String {
        let (source, tag, nbytes) = (self.source, self.tag, self.nbytes);
        format!("<bml.Message source={source} tag={tag} nbytes={nbytes}>")
    }
}

/// A change in a rail or a peer.
#[pyclass(module = "bml", frozen)]
pub struct Event {
    pub event: bml::Event,
    /// The rank or peer, or `None` for one outside the group.
    #[pyo3(get)]
    pub peer: Option<u32>,
}

#[pymethods]
impl Event {
    /// Such as "failover", "failback" or "peer_failed".
    #[getter]
    fn kind(&self) -> &'static str {
        self.event.kind.as_str()
    }

    /// The name of the peer's host, if it is known.
    #[getter]
    fn host(&self) -> Option<&str> {
        self.event.host.as_deref()
    }

    /// Seconds since the endpoint opened.
    #[getter]
    fn at(&self) -> f64 {
        self.event.at.as_secs_f64()
    }

    /// The rail that traffic left, or that the event is about.
    #[getter]
    #[allow(clippy::wrong_self_convention)]
    fn from_rail(&self) -> Option<&str> {
        self.event.from.as_deref()
    }

    /// The rail that traffic moved to.
    #[getter]
    fn to_rail(&self) -> Option<&str> {
        self.event.to.as_deref()
    }

    #[getter]
    fn cause(&self) -> &str {
        &self.event.cause
    }

    fn __repr__(&self) -> String {
        format!("<bml.Event {}>", self.event)
    }
}

fn word(state: impl Debug) -> String {
    format!("{state:?}").to_lowercase()
}

/// One path to a peer.
#[pyclass(module = "bml", frozen, get_all)]
#[derive(Clone)]
pub struct RailStatus {
    /// "openib", "sm" or "tcp".
    transport: String,
    /// The module at this end, such as "tcp:eth0".
    local: String,
    remote: Option<String>,
    /// "idle", "proving", "active", "standby", "degraded" or "down".
    state: String,
    bytes_sent: u64,
    bytes_received: u64,
    /// Bytes that this end read straight from the peer's memory.
    bytes_read: u64,
    bytes_per_second: u64,
    /// In seconds.
    round_trip: Option<f64>,
    losses_per_million: Option<u32>,
    last_fault: Option<String>,
}

#[pymethods]
impl RailStatus {
    fn __repr__(&self) -> String {
        format!("<bml.RailStatus {} {}>", self.local, self.state)
    }
}

impl From<bml::RailStatus> for RailStatus {
    fn from(rail: bml::RailStatus) -> Self {
        Self {
            transport: rail.component,
            local: rail.local,
            remote: rail.remote,
            state: word(rail.state),
            bytes_sent: rail.bytes_sent,
            bytes_received: rail.bytes_received,
            bytes_read: rail.bytes_read,
            bytes_per_second: rail.bytes_per_second,
            round_trip: rail.round_trip.map(|time| time.as_secs_f64()),
            losses_per_million: rail.losses_per_million,
            last_fault: rail.last_fault,
        }
    }
}

/// A peer's rails and counters at one moment.
#[pyclass(module = "bml", frozen, get_all)]
pub struct PeerStatus {
    /// "idle", "connecting", "connected", "closed" or "failed".
    state: String,
    rails: Vec<RailStatus>,
    messages_sent: u64,
    messages_received: u64,
    failovers: u64,
    frames_replayed: u64,
    duplicates_dropped: u64,
    /// Bytes kept for replay now.
    replay_bytes: u64,
    /// Bytes that wait for a receive now.
    unexpected_bytes: u64,
}

#[pymethods]
impl PeerStatus {
    fn __repr__(&self) -> String {
        let rails = Vec::from_iter(self.rails.iter().map(RailStatus::__repr__)).join(", ");
        format!("<bml.PeerStatus {} rails=[{rails}]>", self.state)
    }
}

impl From<bml::PeerStatus> for PeerStatus {
    fn from(status: bml::PeerStatus) -> Self {
        Self {
            state: word(status.state),
            rails: status.rails.into_iter().map(Into::into).collect(),
            messages_sent: status.messages_sent,
            messages_received: status.messages_received,
            failovers: status.failovers,
            frames_replayed: status.frames_replayed,
            duplicates_dropped: status.duplicates_dropped,
            replay_bytes: status.replay_bytes,
            unexpected_bytes: status.unexpected_bytes,
        }
    }
}
