//! What a process says of itself. It holds no secret, card or payload.

use std::collections::BTreeSet;

use bml_proto::blame::{Degraded, Finding, Observation, Port, blame};
use bml_proto::{PeerState, PeerStatus, RailState, Totals, Trouble, WaitKind, Waiting};
use serde::{Deserialize, Serialize};

use super::origin::Origin;

/// A process's reply to a request for its status.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessReport {
    /// The host's name, as its peers know it.
    pub host: String,
    /// How it was started.
    pub origin: Origin,
    /// What it waits for as a whole: its job's start, or its peers as it exits.
    pub waits: Vec<Waiting>,
    /// Its endpoints.
    pub endpoints: Vec<EndpointReport>,
}

/// One endpoint's part of a [`ProcessReport`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointReport {
    /// The id that the log shows.
    pub id: String,
    /// Its job, if bml started that.
    pub seat: Option<Seat>,
    /// False if its lock could not be had, or it has too many peers to list.
    pub is_complete: bool,
    /// The peers in use, by their index.
    pub peers: Vec<(u32, PeerStatus)>,
    /// Its own index, if it sends to itself.
    pub own_peer: Option<u32>,
    /// What its callers wait for.
    pub waits: Vec<Waiting>,
    /// The ports that it was told to use, and that are down.
    pub down_ports: Vec<(String, Trouble)>,
    /// Its counters, which never fall.
    pub totals: Totals,
}

/// An endpoint's place in a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// The id of rank 0's endpoint, which names the job on every host.
    pub job: String,
    /// Its rank.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
}

impl ProcessReport {
    /// The memory that its lists take, which can be many times their bytes on the wire.
    pub(super) fn weight(&self) -> usize {
        let of_endpoint = |it: &EndpointReport| {
            let rails = it.peers.iter().map(|(_, peer)| size_of_val(&*peer.rails));
            let lists = [
                size_of_val(it),
                size_of_val(&*it.peers),
                size_of_val(&*it.waits),
                size_of_val(&*it.down_ports),
            ];
            let counters = it.totals.iter().count() * size_of::<[String; 4]>();
            rails.chain(lists).sum::<usize>() + counters
        };
        size_of_val(&*self.waits) + self.endpoints.iter().map(of_endpoint).sum::<usize>()
    }

    fn observations(&self) -> impl Iterator<Item = Observation<'_>> {
        let host = self.host.as_str();
        let peers = self.endpoints.iter().flat_map(|it| &it.peers);
        let rails = peers.flat_map(move |(_, peer)| {
            let rails = peer.rails.iter();
            rails.filter_map(move |rail| Observation::of_rail(host, peer.host.as_deref()?, rail))
        });
        let down = self.endpoints.iter().flat_map(|it| &it.down_ports);
        rails.chain(down.map(move |(module, trouble)| Observation {
            local: Port { host, module },
            remote: None,
            finding: Finding::Trouble(trouble),
        }))
    }
}

/// The ports to blame for what these processes see.
pub fn degraded(reports: &[&ProcessReport]) -> Vec<Degraded> {
    let drained = drained_cables(reports);
    let observations = reports.iter().flat_map(|it| it.observations());
    blame(observations.filter(|it| !drained.contains(it.local.module)))
}

/// The modules whose rails to other hosts are all drained. At the far end of a direct cable, a drained
/// port takes ours down with it.
fn drained_cables<'a>(reports: &[&'a ProcessReport]) -> BTreeSet<&'a str> {
    let (mut drained, mut used) = (BTreeSet::new(), BTreeSet::new());
    for report in reports {
        let peers = report.endpoints.iter().flat_map(|it| &it.peers);
        let far = peers.filter(|(_, it)| {
            it.host.as_ref().is_some_and(|host| *host != report.host) && !has_ended(it)
        });
        for rail in far.flat_map(|(_, it)| &it.rails) {
            match rail.state {
                RailState::Drained => drained.insert(rail.local.as_str()),
                _ => used.insert(rail.local.as_str()),
            };
        }
    }
    &drained - &used
}

/// Whether its rails are a thing of the past. A peer that is closing still uses them.
pub fn has_ended(peer: &PeerStatus) -> bool {
    let is_connected = peer.rails.iter().any(|it| it.state == RailState::Active);
    peer.state == PeerState::Failed || (peer.state == PeerState::Closed && !is_connected)
}

/// Whether it is a buffer that a runtime keeps posted for anybody's untagged messages. That shows no
/// rank to be stuck, however old it is.
pub fn is_standing(wait: &Waiting) -> bool {
    wait.kind == WaitKind::Receive && wait.peer.is_none() && wait.tag.is_none()
}
