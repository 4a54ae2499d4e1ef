//! `rankN.json`, with the rails and events in the form that `stream` gives them.

use std::collections::BTreeMap;

use anyhow::Result;
use bml::{Job, Peer, PeerStatus, RailStatus};
use serde_json::{Value, json};

pub struct Report<'a> {
    job: &'a Job,
    events: Vec<Value>,
}

impl<'a> Report<'a> {
    pub fn new(job: &'a Job) -> Self {
        let events = Vec::new();
        Self { job, events }
    }

    /// Adds the sums over these peers to `report`.
    pub fn write(&mut self, peers: &[Peer], mut report: Value) -> Result<()> {
        let events = std::iter::from_fn(|| self.job.next_event());
        self.events.extend(events.map(|event| {
            json!({"kind": event.kind.as_str(), "from": event.from, "to": event.to, "cause": event.cause})
        }));
        let peers = peers.iter().map(|peer| self.job.status(*peer));
        let peers = peers.collect::<bml::Result<Vec<_>>>()?;
        let mut modules = BTreeMap::<_, Vec<_>>::new();
        for rail in peers.iter().flat_map(|peer| &peer.rails) {
            modules.entry(&rail.local).or_default().push(rail);
        }
        let rails = modules.iter().map(|(name, rails)| (*name, describe(rails)));
        let sum = |figure: fn(&PeerStatus) -> u64| json!(peers.iter().map(figure).sum::<u64>());
        report["rails"] = Value::from_iter(rails);
        report["failovers"] = sum(|peer| peer.failovers);
        report["replayed"] = sum(|peer| peer.frames_replayed);
        report["duplicates"] = sum(|peer| peer.duplicates_dropped);
        report["events"] = json!(self.events);

        let name = format!("rank{}.json", self.job.rank());
        std::fs::write(format!("{name}.new"), format!("{report}\n"))?;
        Ok(std::fs::rename(format!("{name}.new"), name)?)
    }
}

/// The rails of one module, of which the last is the best.
fn describe(rails: &[&RailStatus]) -> Value {
    let sum = |figure: fn(&&RailStatus) -> u64| rails.iter().map(figure).sum::<u64>();
    json!({
        "state": rails.last().map(|rail| format!("{:?}", rail.state).to_lowercase()),
        "bytes": sum(|rail| rail.bytes_sent + rail.bytes_received),
        "read": sum(|rail| rail.bytes_read),
    })
}
