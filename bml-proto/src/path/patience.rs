//! How long a silent path is waited for, given what is known of its speed and its past.

use std::time::Duration;

use super::congestion::Congestion;
use super::event::PathContext;
use super::rail::Path;
use super::route::Route;
use super::watchdog::slow_timeout;
use crate::bits::bits;
use crate::io::Io;
use crate::time::Time;
use crate::wire::PathSet;

/// Traffic has left a silent path by now, so the verdict can outwait one of TCP's timeouts, on a
/// socket or a path that has stalled before. It outwaits four if the path is known to be sick, or the
/// network to be congested. In suspect timeouts.
const STALL_SLACK: u32 = 6;
const LIVING_SLACK: u32 = 64;

/// How much longer the `suspects`, which have not answered a probe, get because they are slow.
pub(super) fn slack(
    route: &Route,
    suspects: PathSet,
    congestion: &Congestion,
    io: &dyn Io,
    cx: &PathContext<'_>,
) -> Duration {
    let slowest = |paths: PathSet| {
        let times = bits(paths).map(|id| slowness(&route[id], io));
        times.max().unwrap_or_default()
    };
    let proving = route.select(|path| path.link().is_some() && !path.is_up()) != 0;
    let mut slack = slow_timeout(slowest(suspects), cx.settings);
    // An idle socket may share a queue that only a busy one has measured.
    let has_socket = suspects & route.select(|path| !path.limits().polls_memory) != 0;
    if has_socket {
        slack = slack
            .max(2 * slowest(route.connected()))
            .max(congestion.timeout(cx.now, proving));
    }
    if suspects & cx.reading == 0 {
        let lives = bits(suspects).any(|id| route[id].record().is_alive(cx.now));
        let has_stalled =
            |it: &Path| it.record().relapses() > 0 || it.health().has_just_returned(cx.now);
        let stalls = has_socket || suspects & route.select(has_stalled) != 0;
        let timeouts = match (lives || route.lossy() != 0, stalls) {
            (true, _) => LIVING_SLACK,
            (_, true) => STALL_SLACK,
            _ => 0,
        };
        slack = slack.max(timeouts * cx.settings.suspect_timeout);
    }
    slack
}

/// The paths that such a silence is no reason to dial again. Within a host it means a busy peer, and
/// dials would only make it busier. The same goes for a slow path.
pub(super) fn excused(
    route: &Route,
    silence: Duration,
    io: &dyn Io,
    cx: &PathContext<'_>,
) -> PathSet {
    route.select(|path| {
        (path.is_host_only() && silence < cx.settings.timeout_within_host())
            || silence < slow_timeout(slowness(path, io), cx.settings)
    })
}

/// No work waits on a path that is out of use, so only its echoes can show that it has died.
pub(super) fn unreturned_echo(route: &Route) -> Option<Time> {
    let unused = route.select(Path::is_up) & !route.active();
    let sent = bits(unused).filter_map(|id| route[id].gauge().pending_since());
    sent.filter(|at| route.iter().any(|it| it.gauge().echo_since(*at).is_some()))
        .min()
}

fn slowness(path: &Path, io: &dyn Io) -> Duration {
    path.link()
        .map(|link| io.slowness(link))
        .unwrap_or_default()
}
