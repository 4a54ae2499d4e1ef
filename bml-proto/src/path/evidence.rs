//! What failed dials say about a peer's process.

use btl_core::FaultKind;

use super::death::Evidence;
use super::event::PathId;
use super::rail::Path;
use super::route::Route;

/// Weighs one failed dial.
pub(super) fn of_dial(route: &Route, id: PathId, kind: FaultKind) -> Evidence {
    let path = &route[id];
    let (reached, stranger) = (path.health().was_reached(), kind == FaultKind::Stranger);
    // Some other program, or a firewall, may take a connection only to close it.
    let shut_out = kind == FaultKind::Rejected && reached && !path.limits().polls_memory;
    let refused = stranger || shut_out || kind == FaultKind::NoListener;
    let counts = match route.was_reached() {
        // The address of a path that never worked may lead to some other host.
        true => reached,
        // A restartable module may be away unannounced.
        false => !path.limits().restartable && reaches_the_right_host(route, path),
    };
    if !refused || !counts || route.is_suspended_there(path) {
        Evidence::Nothing
    } else if path.shares_memory() || (stranger && reached) {
        Evidence::Absence
    } else {
        Evidence::Refusal
    }
}

/// Whether the peer ended before it ever connected, and so had no way to say goodbye.
pub(super) fn left_unmet(route: &Route) -> bool {
    let refused = |path: &Path| {
        let kind = path.health().cause().map(|cause| cause.kind());
        kind == Some(FaultKind::NoListener) && reaches_the_right_host(route, path)
    };
    route.far().is_none() && route.iter().any(refused)
}

/// Two hosts can be mistaken for one, so a local refusal counts only if there is no other way.
fn reaches_the_right_host(route: &Route, path: &Path) -> bool {
    !path.is_host_only() || route.iter().all(Path::is_host_only)
}
