//! Stopping the transfers into and out of a region that is no longer exposed.

use crate::channel::Channel;
use crate::peers::Peers;
use crate::region::Revocation;
use crate::shared::Shared;
use crate::wire::PathSet;

fn revoke(how: (u64, bool), channel: &mut Channel, shared: &mut Shared) -> Option<PathSet> {
    channel.with_protocols(shared, |it, cx| it.revoke(how, cx))
}

/// Stops those that cost nothing to stop. True if no others are left.
pub(super) fn wind_down(
    revocation: &mut Revocation,
    peers: &mut Peers,
    shared: &mut Shared,
) -> bool {
    let how = (revocation.region, false);
    revocation.peers.retain(|peer| {
        let reading = peers.visit(*peer, shared, |it, shared| revoke(how, it, shared));
        reading.flatten().is_some()
    });
    revocation.peers.is_empty()
}

/// Stops the rest. Our own reads go with their connections, and the peers' with the registrations.
/// Both are gone once the worker has made its deferred calls.
pub(super) fn finish(revocation: Revocation, peers: &mut Peers, shared: &mut Shared) {
    let how = (revocation.region, true);
    for peer in revocation.peers {
        peers.visit(peer, shared, |channel, shared| {
            if let Some(reading) = revoke(how, channel, shared) {
                channel.stop_reads(reading, shared);
                revoke(how, channel, shared);
            }
        });
    }
    (shared.memory).forget_region(revocation.region, revocation.whole.span());
}

/// Revokes every region at once.
pub(super) fn finish_all(peers: &mut Peers, shared: &mut Shared) {
    for key in shared.regions.keys() {
        if let Some(revocation) = shared.regions.remove(key) {
            finish(revocation, peers, shared);
        }
    }
}
