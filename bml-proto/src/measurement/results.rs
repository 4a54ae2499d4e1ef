//! What is asked of a measurement, and what it gives.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::trouble::Trouble;

/// How much is done to each rail. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Effort {
    /// Waits until the rails that are being dialled work, or have had their chance.
    Watch,
    /// Also dials the standbys and reserves that would be left unconnected.
    Connect,
    /// Sends 128 KiB each way.
    Brief,
    /// Makes up to 256 round trips, and then sends 4 MiB or more each way, for up to 0.1 s.
    Normal,
    /// Makes up to 1,024 round trips, and then sends for 0.15 s each way.
    Long,
}

/// What came of one rail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The local module, such as `tcp:eth0`.
    pub local: String,
    /// The peer's.
    pub remote: String,
    /// What the slower of the two is made for, in megabits a second.
    pub nominal_speed: u32,
    /// Both are on one host.
    pub is_within_host: bool,
    /// What is wrong with it, by its state or because its test broke off.
    pub trouble: Option<Trouble>,
    /// It worked when its test began, and not to the end.
    pub broke_off: bool,
    /// As in [`RailStatus`](crate::RailStatus).
    pub alterations: u64,
    /// `None` unless it was tested to the end.
    pub figures: Option<Figures>,
}

/// What a test has measured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// The quickest round trip.
    pub round_trip: Duration,
    /// Bytes a second, outward and inward. A shaper's first burst is left out.
    pub rates: [u64; 2],
    /// Whether more was under way than the round trip explains. If not, the rail can do more.
    pub was_full: [bool; 2],
    /// The bytes that arrived and were compared, in both directions.
    pub bytes: u64,
    /// The packets that both ends sent while one frame at a time was under way, which overflows no
    /// queue. Zero if the transport keeps no count.
    pub packets: u64,
    /// How many of those were repeats of lost ones.
    pub lost: u64,
    /// How many of those round trips met a loss.
    pub lossy_trips: u32,
    /// Packets were lost while the rail was full, which congestion can explain.
    pub lost_when_full: bool,
}
