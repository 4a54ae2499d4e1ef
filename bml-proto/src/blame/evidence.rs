//! What goes into the blame, and what comes out.

use serde::{Deserialize, Serialize};

use crate::status::{RailState, RailStatus};
use crate::trouble::{Trouble, TroubleKind};

/// A rail must have carried this much for its traffic to vouch for it.
const TELLING_TRAFFIC: u64 = 1 << 20;

/// A module on a host. All the ranks there share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port<'a> {
    /// The host's name.
    pub host: &'a str,
    /// Such as `tcp:eth1`.
    pub module: &'a str,
}

/// What one end has found out about a rail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding<'a> {
    /// It is connected. It may still be slow or lossy.
    Answers,
    /// It has carried a load well.
    Sound,
    /// Something is wrong with it.
    Trouble(&'a Trouble),
}

/// One end's evidence about one rail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Observation<'a> {
    /// The observer's port.
    pub local: Port<'a>,
    /// The peer's, or `None` for a port that is down and so has no rails.
    pub remote: Option<Port<'a>>,
    /// What it found.
    pub finding: Finding<'a>,
}

impl<'a> Observation<'a> {
    /// What the status of a rail from `host` to `peer_host` shows, if anything.
    pub fn of_rail(host: &'a str, peer_host: &'a str, rail: &'a RailStatus) -> Option<Self> {
        let has_carried = rail.bytes_sent.max(rail.bytes_received) >= TELLING_TRAFFIC;
        let finding = match (&rail.trouble, rail.state) {
            (Some(trouble), _) => Finding::Trouble(trouble),
            (None, RailState::Active) if has_carried => Finding::Sound,
            (None, RailState::Active | RailState::Standby | RailState::Degraded) => {
                Finding::Answers
            }
            _ => return None,
        };
        let port = |host, module| Port { host, module };
        Some(Self {
            local: port(host, &rail.local),
            remote: Some(port(peer_host, rail.remote.as_deref()?)),
            finding,
        })
    }
}

/// A port that is to blame.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Degraded {
    /// The host that has it.
    pub host: String,
    /// Such as `tcp:eth1`.
    pub module: String,
    /// The hosts whose rails to it are affected, sorted.
    pub peers: Vec<String>,
    /// What is wrong, in words.
    pub cause: String,
    /// The class of that.
    pub kind: TroubleKind,
    /// False if the evidence fits the far ends of its rails as well, which are then listed too.
    pub certain: bool,
}
