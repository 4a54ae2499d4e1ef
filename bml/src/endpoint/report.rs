//! What an endpoint can print as it closes: its traffic and its leaks.

use bml_proto::Worker;
use mca_params::{Params, escape};

use super::placement;
use crate::PeerStatus;

mca_params::declare! {
    /// At close, print to standard error the bytes that each rail carried, and how often traffic
    /// to each peer failed over.
    static SHOW_TRAFFIC: bool = "bml_show_traffic", default "false";
    /// At close, list the sends and receives that never finished.
    static SHOW_HANDLE_LEAKS: bool = "mpi_show_handle_leaks", default "false";
    /// At close, list up to this many allocations and registrations that were never freed. A
    /// negative number lists all.
    static SHOW_MEMORY_LEAKS: i64 = "mpi_show_mpi_alloc_mem_leaks", default "0";
}

pub(super) fn own_name() -> String {
    let own = placement::rank().map_or_else(
        || format!("process {}", std::process::id()),
        |rank| format!("rank {rank}"),
    );
    let host = escape(&placement::hostname());
    format!("{own} on {host}")
}

/// What gives whole lines, for standard error.
pub(super) fn traffic_if_wanted(params: &Params) -> fn(&mut Worker) -> Vec<String> {
    match params.get(&SHOW_TRAFFIC) {
        true => traffic,
        false => |_| Vec::new(),
    }
}

fn traffic(worker: &mut Worker) -> Vec<String> {
    let own = format!("{} (endpoint {})", own_name(), worker.card().id());
    let mut peers = worker.live_peers();
    peers.sort_unstable();
    let mut report = Vec::new();
    for peer in peers {
        // Scripts read these lines, so a peer that is no rank is named by its id alone.
        let name = match worker.outsider_id(peer) {
            Some(id) => format!("peer {peer} (endpoint {id})"),
            None => escape(&worker.peer_name(peer)),
        };
        let pair = format!("bml: traffic: {own} with {name}");
        let status = worker.status(peer);
        report.extend((status.iter().flat_map(lines)).map(|line| format!("{pair}: {line}\n")));
    }
    report
}

fn lines(status: &PeerStatus) -> Vec<String> {
    let used = (status.rails.iter()).filter(|rail| rail.bytes_sent > 0 || rail.bytes_received > 0);
    let mut lines: Vec<_> = used
        .map(|rail| {
            let (name, sent, received) =
                (escape(&rail.local), rail.bytes_sent, rail.bytes_received);
            format!("{name} sent {sent} bytes, received {received}")
        })
        .collect();
    if !lines.is_empty() || status.failovers > 0 {
        lines.push(format!(
            "failovers {}, frames replayed {}, duplicates dropped {}",
            status.failovers, status.frames_replayed, status.duplicates_dropped
        ));
    }
    lines
}

pub(super) fn leaks(worker: &Worker, params: &Params) -> Vec<String> {
    let mut lines = Vec::new();
    if params.get(&SHOW_HANDLE_LEAKS) {
        lines.extend(
            worker
                .describe_unfinished()
                .into_iter()
                .map(|what| format!("unfinished at close: {what}")),
        );
    }
    let shown = usize::try_from(params.get(&SHOW_MEMORY_LEAKS)).unwrap_or(usize::MAX);
    let leaked = worker.lasting_memory();
    let more = leaked.len().saturating_sub(shown);
    lines.extend(leaked.take(shown).map(|memory| {
        format!(
            "not freed at close: {} bytes from {}",
            memory.span.len(),
            memory.origin
        )
    }));
    if shown > 0 && more > 0 {
        lines.push(format!(
            "not freed at close: {more} more; set mpi_show_mpi_alloc_mem_leaks to -1 to list all"
        ));
    }
    lines
}
