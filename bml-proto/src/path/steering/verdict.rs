//! Enters the outcome of a trial in its path's record, less what has some other cause.

use std::time::Duration;

use super::context::SteeringContext;
use super::trial::Trial;
use crate::path::diagnosis::{Outcome, Sickness};
use crate::path::event::PathId;
use crate::path::route::Route;

/// Padding that takes this long may not fit in a path's queue, so its losses may be our own doing.
const OVERFLOWING: Duration = Duration::from_millis(48);

/// `cx` is at the paths' pace. The next trial is no sooner than `rest`.
pub(super) fn record(
    (trial, primary): (&Trial, PathId),
    outcome: Outcome,
    rest: Duration,
    route: &mut Route,
    cx: &SteeringContext<'_>,
) {
    let id = trial.path();
    route.iter_mut().for_each(|path| _ = cx.count_losses(path));
    let others_lose = route.lossy() & !(1 << id) != 0;
    let (path, sibling) = (&route[id], &route[primary]);
    // A port that is slower by its make is not sick, and nor is one in a congested network.
    let is_slow_port = 2 * path.speed() < sibling.speed();
    let is_far_slower = matches!(outcome, Outcome::Sick(Sickness::Slow(rate))
        if rate < sibling.gauge().rate() / 5);
    let is_congested = others_lose && !is_far_slower;
    let cost = sibling.gauge().rationed_cost().unwrap_or_default();
    let outcome = match outcome {
        Outcome::Sick(_) if is_slow_port || is_congested => Outcome::Congested,
        Outcome::Stalled if cost.max(cx.tolerance.pace) > OVERFLOWING => Outcome::Unclear,
        _ => outcome,
    };
    if outcome != Outcome::Stalled && trial.has_crawled() {
        route[id].record_mut().explain_stall();
    }
    let stalled = route.select(|it| it.record().has_stalled(cx.now));
    let alone = stalled & !(1 << id) == 0 && !others_lose;
    let resent = cx.count_losses(&mut route[id]).map(|(_, resent)| resent);
    (route[id].record_mut()).handle_outcome((cx.now, rest), outcome, alone, resent);
}
