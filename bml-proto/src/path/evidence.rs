//! What failed dials say about a peer's process.

use btl_core::FaultKind;

use super::death::Evidence;
use super::event::PathId;
use super::rail::{Duty, Path};
use super::route::Route;
use crate::io::Io;
use crate::route::module_list::{ModuleList, ModuleState};

/// A closing end dials so often, which takes about a second, while its handshakes are broken off.
const GOODBYE_DIALS: u32 = 8;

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
    let is_away = (route.far_module(path)).is_some_and(|it| it.state != ModuleState::Up);
    if !refused || !counts || is_away || path.is_drained() {
        Evidence::Nothing
    } else if path.shares_memory() || (stranger && reached) {
        Evidence::Absence
    } else {
        Evidence::Refusal
    }
}

/// Whether the peer's host keeps a connection open for it.
pub(super) fn is_held(route: &Route, io: &dyn Io) -> bool {
    // A transport that cannot tell has a device or a kernel that breaks a dead connection.
    let answers = |link| io.host_answers(link).unwrap_or(true);
    route.iter().filter_map(Path::link).any(answers)
}

/// Whether a peer that was never met has refused nowhere, and has a path that has yet to fail.
pub(super) fn may_meet(route: &Route) -> bool {
    let refused = |path: &Path| {
        let kind = path.health().cause().map(|cause| cause.kind());
        matches!(kind, Some(FaultKind::NoListener | FaultKind::Stranger))
    };
    // A handshake that is interrupted says little, so each path gets a second try.
    let is_open = |path: &Path| path.duty() == Duty::Serving && path.health().failures() < 2;
    !route.was_reached() && !route.iter().any(refused) && route.iter().any(is_open)
}

/// Whether the peer ended before it ever connected, and so had no way to say goodbye.
pub(super) fn left_unmet(route: &Route) -> bool {
    let refused = |path: &Path| {
        let kind = path.health().cause().map(|cause| cause.kind());
        kind == Some(FaultKind::NoListener) && reaches_the_right_host(route, path)
    };
    route.far().is_none() && route.iter().any(refused)
}

/// Whether a path that has worked is worth dialling again, only to say goodbye. Once the peer has
/// refused on one path, each of the others gets a single try.
pub(super) fn may_reconnect(route: &Route, local: &ModuleList) -> bool {
    // A live peer breaks one off too, as on a noisy link, and may still need our last acknowledgement.
    let has_failed = |path: &Path| match path.health().cause().map(|cause| cause.kind()) {
        Some(FaultKind::Rejected | FaultKind::Interrupted) => {
            path.health().failures() >= GOODBYE_DIALS
        }
        _ => path.health().failures() > 0,
    };
    let refused = route.iter().enumerate().any(|(id, path)| {
        let cause = path.health().cause().filter(|_| has_failed(path));
        cause.is_some_and(|cause| of_dial(route, id, cause.kind()) != Evidence::Nothing)
    });
    let is_suspended = |path: &Path| {
        route.is_suspended_there(path)
            || local.modules[usize::from(path.plan().local)].state == ModuleState::Suspended
    };
    (route.iter())
        .filter(|path| path.duty() == Duty::Serving && path.health().was_reached())
        .any(|path| !(is_suspended(path) || (refused && has_failed(path))))
}

/// Two hosts can be mistaken for one, so a local refusal counts only if there is no other way.
fn reaches_the_right_host(route: &Route, path: &Path) -> bool {
    !path.is_host_only() || route.ranked().all(|(_, it)| it.is_host_only())
}
