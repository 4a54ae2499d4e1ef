//! Counters summed over peers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::status::PeerStatus;

/// What is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(
    missing_docs,
    reason = "each is the field of a status that it is named for"
)]
pub enum Counter {
    MessagesSent,
    MessagesReceived,
    FramesReplayed,
    DuplicatesDropped,
    Failovers,
    BytesSent,
    BytesReceived,
    Faults,
}

/// Each counter, and for those of rails the local module. Their number does not grow with the peers'.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals(BTreeMap<(Counter, Option<String>), u64>);

impl Totals {
    /// Counts a peer in.
    pub fn add_peer(&mut self, peer: &PeerStatus) {
        self.add(Counter::MessagesSent, None, peer.messages_sent);
        self.add(Counter::MessagesReceived, None, peer.messages_received);
        self.add(Counter::FramesReplayed, None, peer.frames_replayed);
        self.add(Counter::DuplicatesDropped, None, peer.duplicates_dropped);
        self.add(Counter::Failovers, None, peer.failovers);
        for rail in &peer.rails {
            let module = Some(rail.local.as_str());
            self.add(Counter::BytesSent, module, rail.bytes_sent);
            self.add(Counter::BytesReceived, module, rail.bytes_received);
            self.add(Counter::Faults, module, rail.faults);
        }
    }

    /// Adds to one counter.
    pub fn add(&mut self, counter: Counter, module: Option<&str>, amount: u64) {
        let total = self.0.entry((counter, module.map(str::to_owned)));
        let total = total.or_default();
        *total = total.saturating_add(amount);
    }

    /// Adds to each counter.
    pub fn add_all(&mut self, other: &Self) {
        (other.iter()).for_each(|(counter, module, amount)| self.add(counter, module, amount));
    }

    /// What each counter has more than it has in `earlier`, or 0.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let before = |key| earlier.0.get(key).copied().unwrap_or(0);
        let growth =
            |(key, total): (_, &u64)| (Clone::clone(key), total.saturating_sub(before(key)));
        Self(self.0.iter().map(growth).collect())
    }

    /// Keeps the counters for which `keep` is true, given the module and the value.
    pub fn retain(&mut self, mut keep: impl FnMut(Option<&str>, u64) -> bool) {
        (self.0).retain(|(_, module), total| keep(module.as_deref(), *total));
    }

    /// The counters in order, each with its module and its value.
    pub fn iter(&self) -> impl Iterator<Item = (Counter, Option<&str>, u64)> {
        (self.0.iter()).map(|((counter, module), total)| (*counter, module.as_deref(), *total))
    }
}
