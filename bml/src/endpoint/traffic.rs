//! The report that `bml_show_traffic` prints at close.

use mca_params::escape;

use super::{Endpoint, open};
use crate::PeerStatus;

mca_params::declare! {
    /// At close, print to standard error the bytes that each rail carried, and how often traffic
    /// to each peer failed over.
    static SHOW_TRAFFIC: bool = "bml_show_traffic", default "false";
}

impl Endpoint {
    /// Outside a job, peers know this endpoint only by its id. This ties the id to a process.
    pub(super) fn own_name(&self) -> String {
        let own = open::rank_hint().map_or_else(
            || format!("process {}", std::process::id()),
            |rank| format!("rank {rank}"),
        );
        let host = escape(&rustix::system::uname().nodename().to_string_lossy());
        format!("{own} on {host} (endpoint {})", self.opener.id)
    }

    pub(super) fn show_traffic(&self) {
        if !self.params().get(&SHOW_TRAFFIC) {
            return;
        }
        let own = self.own_name();
        let mut peers = self.peers_in_use();
        peers.sort();
        for peer in peers {
            let Ok(name) = (self.driver.lock()).map(|state| state.engine.peer_name(peer.index()))
            else {
                return;
            };
            let pair = format!("bml: traffic: {own} with {}", escape(&name));
            for line in self.status(peer).iter().flat_map(lines) {
                bml_host::log::print(&format!("{pair}: {line}\n"));
            }
        }
    }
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
