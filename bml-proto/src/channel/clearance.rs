//! Whether a peer can do without some of our modules, and whether it has stopped using them.

use super::Channel;
use crate::bits::bits;
use crate::path::{Cause, Path, Route};
use crate::route::module_list::{ModuleList, Service};
use crate::wire::PathSet;
use btl_core::FaultKind;

/// Why a peer holds a drain up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hindrance {
    /// It has yet to confirm that it has heard.
    Untold,
    /// It has other paths, and none has answered yet.
    Unproved,
    /// The path still has a connection.
    InUse,
    /// The peer is about to drain its other paths, and gives way to us.
    Contested,
    /// Its other paths have all failed their last dials, or we must give way to its drain.
    OthersDown,
    /// It has no other path, or those are drained.
    LastPath,
}

/// The paths through these modules, which are a set of ids.
fn through(route: &Route, modules: u32) -> PathSet {
    route.select(|it| it.depends_on(modules))
}

fn has_failed(path: &Path) -> bool {
    let is_harmless = |it: &Cause| {
        matches!(
            it.kind(),
            FaultKind::Rejected | FaultKind::Interrupted | FaultKind::Stalled
        )
    };
    let health = path.health();
    path.link().is_none() && health.failures() > 0 && !health.cause().is_some_and(is_harmless)
}

/// Whether the peer has any path through the modules. If not, the news can reach it when it will.
pub(crate) fn is_concerned(channel: &Channel, modules: u32) -> bool {
    channel.refusal().is_none() && through(channel.route(), modules) != 0
}

/// Whether the peer has a path through the modules that works, or may. If not, it has none to lose.
pub(crate) fn has_stake(channel: &Channel, modules: u32) -> bool {
    let route = channel.route();
    let matters = |id: usize| match &route[id] {
        // A repeated drain is the operator's last check.
        path if path.is_drained() && path.health().was_reached() => true,
        path => !has_failed(path) && !path.is_unused_last_resort(),
    };
    !channel.has_ended() && bits(through(route, modules)).any(matters)
}

/// What stands in the way of draining the modules, which are leaving. The `misrouted` paths
/// work only because the host sends their packets out of those modules' ports.
pub(crate) fn vet(
    channel: &Channel,
    (modules, misrouted): (u32, PathSet),
    local: &ModuleList,
) -> Option<Hindrance> {
    let route = channel.route();
    let leaving = through(route, modules);
    if !has_stake(channel, modules) {
        return None;
    }
    let others = |service| route.select(|it| !it.is_retired() && it.leave().service() == service);
    let (free, contested) = (
        others(Service::Normal) & !misrouted,
        others(Service::Leaving) & !leaving,
    );
    let is_proved = |id: usize| route[id].is_up() && route[id].leave().is_vetted(local.revision);
    // Of two hosts that would cut each other off, the lower one goes ahead.
    let goes_first = route.far().is_some_and(|far| local.host < far.host);
    Some(match free {
        _ if bits(free).any(is_proved) => return None,
        // A card shows only some of the peer's modules.
        _ if route.far().is_none() => Hindrance::Unproved,
        _ if contested != 0 && goes_first => Hindrance::Contested,
        _ if contested == 0 && bits(free).any(|id| !has_failed(&route[id])) => Hindrance::Unproved,
        0 => Hindrance::LastPath,
        _ => Hindrance::OthersDown,
    })
}

/// Whether a connection still runs through the modules, which are drained.
pub(crate) fn uses(channel: &Channel, modules: u32) -> bool {
    through(channel.route(), modules) & channel.route().connected() != 0
}

/// Whether a first connection is wanted, and only the modules, which are drained, could make it.
pub(crate) fn is_stranded(channel: &Channel, modules: u32) -> bool {
    let route = channel.route();
    channel.is_unmet()
        && channel.connection().paths().is_engaged()
        && route.ranked().all(|(_, it)| it.is_drained())
        && bits(through(route, modules)).any(|id| !has_failed(&route[id]))
}

/// Whether the peer is in use, and a path through the modules has yet to come back from its drain.
pub(crate) fn awaits_return(channel: &Channel, modules: u32) -> bool {
    let route = channel.route();
    let paths = through(route, modules);
    channel.refusal().is_none()
        && route.primary().is_some()
        && bits(paths).any(|id| route[id].is_due_back())
        && !bits(paths).any(|id| route[id].is_up())
}

/// Whether the module has paths to other hosts, and they are all drained.
pub(crate) fn leads_only_to_drains<'a>(
    channels: impl Iterator<Item = &'a Channel>,
    module: u8,
    local: &ModuleList,
) -> bool {
    let routes = channels.filter(|it| !it.has_ended()).map(Channel::route);
    let routes = routes.filter(|it| it.far().is_some_and(|far| far.host != local.host));
    let paths = routes
        .flat_map(Route::iter)
        .filter(|it| it.depends_on(1 << module));
    let mut paths = paths.filter(|it| !it.plan().last_resort).peekable();
    paths.peek().is_some() && paths.all(Path::is_drained)
}

/// The module's connected paths that are not drained, if the peer has another that is up.
pub(crate) fn replaceable(route: &Route, module: u8) -> PathSet {
    let own = through(route, 1 << module);
    match route.select(Path::is_up) & !own {
        0 => 0,
        _ => own & route.connected() & !route.drained(),
    }
}

/// What is wrong with each of the peer's paths besides those through the modules.
pub(crate) fn describe_others(
    route: &Route,
    (modules, misrouted): (u32, PathSet),
    local: &ModuleList,
) -> Vec<String> {
    let mut others = Vec::from_iter(route.ranked().filter(|(_, it)| !it.depends_on(modules)));
    // Crossed pairs would only repeat the names.
    if others.iter().any(|(_, it)| !it.plan().last_resort) {
        others.retain(|(_, it)| !it.plan().last_resort);
    }
    let describe = |(id, path): (usize, &Path)| {
        let ours = &local.modules[usize::from(path.plan().local)];
        let far = route
            .far_module(path)
            .filter(|it| it.service != Service::Normal);
        let why = match (far, path.health().cause().filter(|_| !path.is_up())) {
            _ if ours.service == Service::Drained => "is drained".to_owned(),
            (Some(far), _) if far.service == Service::Drained => {
                format!("leads to {}, which is drained there", far.label())
            }
            (Some(far), _) => format!("leads to {}, which is being drained there", far.label()),
            _ if misrouted & 1 << id != 0 => {
                "is routed out of the same port (see `ip rule`)".to_owned()
            }
            (_, Some(cause)) => format!("is down ({cause})"),
            _ => "has not answered".to_owned(),
        };
        format!("{} {why}", ours.label())
    };
    let mut texts = Vec::from_iter(others.into_iter().map(describe));
    texts.dedup();
    texts
}
