//! Decides which of the many ranks that see a fault warns of it. The others log it as information.
//!
//! No message is sent for this, since a warning about the network must not depend on the network.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Engine;
use super::failover::{SILENT, SILENT_THERE, TOLD};
use crate::{Event, EventKind};

/// Failures of one kind, on one module, within this time are taken to have one cause.
pub const SAME_FAULT: Duration = Duration::from_secs(5);

/// The right to speak of a fault for the whole host. Dropping it lets another process speak.
pub type Floor = Vec<bml_host::Descriptor>;

struct Warning {
    peer: u32,
    at: Duration,
    _floor: Floor,
}

/// What has been warned of already.
#[derive(Default)]
pub(super) struct Warned {
    rails: FxHashMap<(u8, EventKind), Warning>,
    peers: Option<Floor>,
    pub shortage: bool,
}

impl Warned {
    /// The fault is over, so the next one on the module is news.
    pub fn forget(&mut self, module: u8, peer: u32) {
        (self.rails).retain(|(failed, _), warning| (*failed, warning.peer) != (module, peer));
    }
}

impl Engine {
    /// An end that knows the cause speaks, and of a silence the lower rank does. Its first peer
    /// stands for those that follow, and the first rank on a host for the others there.
    pub(super) fn warns_of_rail(&mut self, module: u8, event: &Event) -> bool {
        let peer = event.peer.0;
        let is_pairs_voice = match event.cause.as_str() {
            TOLD => !self.peers.shares_log_with(peer),
            SILENT | SILENT_THERE => self.peers.speaks_for_pair(peer),
            _ => true,
        };
        if !is_pairs_voice {
            return false;
        }
        let key = (module, event.kind);
        match self.warned.rails.get(&key) {
            Some(first) if event.at < first.at + SAME_FAULT => return first.peer == peer,
            _ => drop(self.warned.rails.remove(&key)),
        }
        let label = self.listing.modules[usize::from(module)].label();
        let Some(floor) = self.take_floor(&format!("{label} {}", event.kind.as_str())) else {
            return false;
        };
        let warning = Warning {
            peer,
            at: event.at,
            _floor: floor,
        };
        self.warned.rails.insert(key, warning);
        true
    }

    /// Every rank sees a peer's death, and the first on each host speaks.
    pub(super) fn warns_of_peer(&mut self) -> bool {
        self.warned.peers = None;
        self.warned.peers = self.take_floor("peer");
        self.warned.peers.is_some()
    }

    fn take_floor(&self, subject: &str) -> Option<Floor> {
        match &self.peers.neighbours {
            Some(job) => (self.modules.environment).claim_warning(&format!("{job} {subject}")),
            None => Some(Floor::new()),
        }
    }
}
