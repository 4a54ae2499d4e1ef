//! Reads an endpoint's state, a few peers for each time that it takes the lock.

use std::sync::Arc;
use std::time::Duration;

use bml_proto::{PeerStatus, Totals, WaitKind, Waiting};

use super::member::Member;
use super::metrics::Metrics;
use super::origin::Origin;
use super::report::{EndpointReport, ProcessReport, Seat};
use crate::endpoint::down_ports;
use crate::runtime::exiting_since;

const PEERS_AT_ONCE: usize = 32;
/// Long enough for a thread that waits for the lock to take it.
const PAUSE: Duration = Duration::from_micros(50);
/// Beyond so many, peers are listed only if a rail has trouble, and beyond twice as many only counted.
const MOST_PEERS: usize = 16_384;

/// One endpoint's metrics, as `bml status` would give them if it were alone on the host.
pub(crate) fn metrics_of(member: &Arc<Member>) -> String {
    let report = of_process(std::slice::from_ref(member));
    let metrics = Metrics {
        reports: &[&report],
        stopped: 0,
        silent: 0,
        totals: &report.endpoints[0].totals,
    };
    metrics.to_string()
}

/// All but what only the service knows.
pub(super) fn of_process(members: &[Arc<Member>]) -> ProcessReport {
    let mut host = None;
    let endpoints = Vec::from_iter(members.iter().map(|it| of_endpoint(it, &mut host)));
    let exit = exiting_since().map(|since| Waiting::new(WaitKind::Close, None, since.elapsed()));
    let own_name = || (rustix::system::uname().nodename().to_string_lossy()).into_owned();
    ProcessReport {
        host: host.unwrap_or_else(own_name),
        origin: Origin::default(),
        waits: Vec::from_iter(exit),
        endpoints,
    }
}

fn of_endpoint(member: &Member, host: &mut Option<String>) -> EndpointReport {
    let mut report = EndpointReport {
        id: member.id().to_string(),
        down_ports: down_ports(member.params()),
        ..EndpointReport::default()
    };
    let reading = member.begin_reading();
    let mut totals = Totals::default();
    let in_use = member.look(|worker| {
        let mut name = worker.module_list().identity.hostname.clone();
        let drained = worker.drained(None);
        report
            .down_ports
            .retain(|(module, _)| !drained.contains(module));
        let mut inspector = worker.inspector();
        if let Some(ranks) = inspector.ranks() {
            let (job, rank, size) = (ranks.id(0).to_string(), ranks.rank(), ranks.size());
            ranks.hostname(rank).clone_into(&mut name);
            member.note_seat(Seat { job, rank, size });
        }
        *host = host.take().or(Some(name).filter(|it| !it.is_empty()));
        totals.clone_from(inspector.forgotten());
        (report.waits, report.own_peer) = (inspector.waits(), inspector.own_peer());
        worker.live_peers()
    });
    // Without the lock, a drained port cannot be told from one that has failed.
    report.down_ports.retain(|_| in_use.is_some());
    report.is_complete = in_use.is_some();
    let mut is_exact = in_use.is_some();
    for (turn, peers) in in_use.unwrap_or_default().chunks(PEERS_AT_ONCE).enumerate() {
        if turn > 0 {
            std::thread::sleep(PAUSE);
        }
        let Some(read) = read_peers(member, peers) else {
            (report.is_complete, is_exact) = (false, false);
            break;
        };
        // One that is missing has been forgotten since its like were counted.
        is_exact &= read.len() == peers.len();
        for (peer, status) in read {
            totals.add_peer(&status);
            list(&mut report, peer, status);
        }
    }
    report.peers.sort_unstable_by_key(|(peer, _)| *peer);
    report.seat = member.seat();
    report.totals = member.end_reading(reading, totals, is_exact);
    report
}

fn read_peers(member: &Member, peers: &[u32]) -> Option<Vec<(u32, PeerStatus)>> {
    member.look(|worker| {
        let mut inspector = worker.inspector();
        let status = |&peer| Some((peer, inspector.peer(peer)?));
        peers.iter().filter_map(status).collect()
    })
}

fn list(report: &mut EndpointReport, peer: u32, status: PeerStatus) {
    let has_trouble = status.rails.iter().any(|rail| rail.trouble.is_some());
    if report.peers.len() >= MOST_PEERS << u8::from(has_trouble) {
        report.is_complete = false;
    } else if report.own_peer != Some(peer) {
        report.peers.push((peer, status));
    }
}
