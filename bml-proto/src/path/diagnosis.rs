//! What races and trials can find out about a path that works.

use std::fmt;
use std::time::Duration;

use super::gauge::Mark;
use crate::time::Time;

/// A path's run of lost races.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lag {
    pub races: u32,
    pub mark: Mark,
    /// The quickest padded echo of those that beat it. The others met a busy process.
    pub lead: Option<Duration>,
    /// What all those that beat it took.
    pub leads: Duration,
    /// Since then, nothing has crossed it.
    pub still_since: Time,
}

/// How a path falls short of the leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Symptom {
    /// Nothing crosses it.
    Stalled,
    /// It is much slower or longer than the leader.
    Slow,
    /// It is full, and the leader is idle. Only moving the traffic can show which is faster.
    Full,
    /// Its round trip is this long, which is a little more than the leader's.
    Longer(Duration),
}

/// How a trial ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Passed,
    /// It is sound, and its round trip is up to this long, which is a little more than the primary's.
    Longer(Duration),
    /// It held an echo up once, and was otherwise as quick as the primary.
    Stalled,
    /// Other traffic is in the way, which is no fault of the path.
    Congested,
    /// It seemed slow, but the primary did not show that it is much faster.
    Unclear,
    Sick(Sickness),
}

/// What is wrong with a degraded path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sickness {
    /// With its rate in bytes a second.
    Slow(u64),
    /// Traffic waits this long to cross it.
    Backlog(Duration),
    /// With its round trip.
    Distant(Duration),
    Lossy,
}

impl fmt::Display for Sickness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Slow(rate @ ..125_000) => write!(f, "it carries about {} kbit/s", rate / 125),
            Self::Slow(rate) => write!(f, "it carries about {} Mbit/s", rate / 125_000),
            Self::Backlog(time) => write!(f, "traffic waits {} ms on it", time.as_millis()),
            Self::Distant(time) => write!(f, "its round trip is {} µs", time.as_micros()),
            Self::Lossy => f.write_str("it loses packets, and stalls again and again"),
        }
    }
}
