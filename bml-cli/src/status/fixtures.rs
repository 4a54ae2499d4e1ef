//! Reports for tests.

use bml::control::{EndpointReport, Origin, ProcessReport, Seat};
use bml::{PeerStatus, RailStatus};
use serde_json::json;

pub fn host(rank: u32) -> String {
    format!("node{}", rank / 200)
}

fn rail(port: &str) -> RailStatus {
    let rail = json!({
        "component": "tcp", "local": port, "remote": port, "state": "Active", "bytes_sent": 8,
        "bytes_received": 8, "bytes_read": 0, "bytes_per_second": 5000, "faults": 0,
        "alterations": 0, "round_trip": {"secs": 0, "nanos": 40_000},
    });
    serde_json::from_value(rail).unwrap()
}

fn peer(rank: u32) -> (u32, PeerStatus) {
    let peer = json!({
        "state": "Connected", "host": host(rank), "rank": rank, "messages_sent": 1,
        "messages_received": 1, "frames_replayed": 0, "duplicates_dropped": 0, "replay_bytes": 0,
        "unexpected_bytes": 0, "failovers": 0, "rails": [rail("tcp:eth0"), rail("tcp:eth1")],
    });
    (rank, serde_json::from_value(peer).unwrap())
}

/// A rank of a job that has 200 on each host, with two sound rails to each of these peers.
pub fn rank(rank: u32, size: u32, peers: &[u32]) -> ProcessReport {
    let job = "0123456789abcdef".to_owned();
    let mut endpoint = EndpointReport {
        id: rank.to_string(),
        seat: Some(Seat { job, rank, size }),
        is_complete: true,
        peers: peers.iter().copied().map(peer).collect(),
        ..EndpointReport::default()
    };
    (endpoint.peers.iter()).for_each(|(_, it)| endpoint.totals.add_peer(it));
    ProcessReport {
        host: host(rank),
        origin: Origin {
            program: "solve".to_owned(),
            rank: Some(rank),
            size: Some(size),
            launch: Some("launch".to_owned()),
        },
        waits: Vec::new(),
        endpoints: vec![endpoint],
    }
}
