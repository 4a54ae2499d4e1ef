//! When descriptors are short, standbys give way to the paths that peers cannot do without. Those
//! behind shared memory are also left undialled by an endpoint that has many peers.
//!
//! A standby that gave way is no fault, so neither end reports it. It is dialled again when it is
//! needed, or later when there is room.

use super::table::Table;
use crate::environment::Environment;
use crate::path::{Path, PathId, Route};
use crate::shared::Shared;

/// Standbys leave this many descriptors free, for the next peers and for the program.
const RESERVE: usize = 8;
/// By this many failures in a row, any standby that gave way has been closed.
pub(super) const FAILURES_TO_WARN: u32 = 3;

/// Why descriptors are to be freed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Reserve,
    /// This path of this peer has just connected, and the peer may have lost the better ones.
    ReserveSparing(u32, PathId),
    /// A call has failed. Even a busy path goes, though its peer may then report it as broken.
    Now,
}

/// How many descriptors the reserve lacks.
pub(super) fn shortfall(environment: &dyn Environment) -> usize {
    RESERVE - environment.free_descriptors(RESERVE)
}

/// Whether the peer can do without a dial of this path.
pub(super) fn is_optional(route: &Route, path: PathId) -> bool {
    route.can_spare(path) && route[path].link().is_none()
}

/// Whether a path that is due for a dial should be left alone, with this many peers in use.
pub(super) fn can_wait(route: &Route, path: PathId, peers: usize, shared: &Shared) -> bool {
    let is_crowded = peers > shared.settings.standby_peer_limit as usize;
    let behind_memory = is_crowded && route.above(path).any(Path::serves_from_memory);
    is_optional(route, path)
        && !route[path].health().is_recalled()
        && (behind_memory || shortfall(&*shared.environment) > 0)
}

/// The standbys to close so that the reserve is free, each with its peer.
pub(super) fn choose(
    table: &Table,
    need: Need,
    environment: &dyn Environment,
) -> Vec<(u32, PathId)> {
    let wanted = shortfall(environment);
    let mut standbys = Vec::new();
    for channel in table.iter().take_while(|_| wanted > 0) {
        let (peer, route, busy) = (channel.peer(), channel.route(), channel.busy_paths());
        let primary = route.primary().map_or(u8::MAX, |(id, _)| route[id].rank());
        for (id, path) in route
            .iter()
            .enumerate()
            .filter(|(_, it)| it.rank() > primary)
        {
            let is_busy = busy & 1 << id != 0;
            let spared = need == Need::ReserveSparing(peer, id) || (is_busy && need != Need::Now);
            if path.link().is_some() && path.could_give_way() && !spared {
                standbys.push((is_busy, route.active() & 1 << id != 0, peer, id));
            }
        }
    }
    // Those that share large messages go last.
    standbys.sort_unstable();
    let chosen = standbys.into_iter().take(wanted);
    chosen.map(|(.., peer, id)| (peer, id)).collect()
}
