//! Ends the hold of a path that has flapped or altered bytes, if the job crawls without it.
//!
//! A held path is in no race, so the one in use is judged against the best that either has shown.

use std::time::Duration;

use super::context::SteeringContext;
use super::tolerance::outranks;
use crate::bits::bits;
use crate::path::event::PathId;
use crate::path::gauge::{Gauge, Mark};
use crate::path::route::Route;
use crate::wire::PathSet;

/// The least time between two looks. Traffic brings them about, so they need no timer.
const PERIOD: Duration = Duration::from_millis(250);
const LOOKS_TO_PARDON: u32 = 7;

#[derive(Debug, Default)]
pub(super) struct Pardon {
    /// The last look: the path in use, and what it had delivered and had sent again.
    last: Option<(PathId, Mark, Option<u64>)>,
    /// The looks in a row at which it crawled.
    looks: u32,
}

impl Pardon {
    pub fn review(&mut self, route: &mut Route, primary: PathId, cx: &SteeringContext<'_>) {
        let held = route.select(|path| path.health().is_held(cx.now));
        if route[primary].record().is_reported() || route.far_view().bypassed & 1 << primary != 0 {
            // It is degraded, or the peer has left it, so it serves only for want of another.
            return pardon(route, held, cx);
        }
        let last = self.last.filter(|(id, ..)| held != 0 && *id == primary);
        let gauge = route[primary].gauge();
        let is_idle = |mark| gauge.rate_since(mark, cx.now) == 0 && gauge.backlog() == 0;
        if last.is_some_and(|(_, mark, _)| cx.now < mark.at + PERIOD || is_idle(mark)) {
            return;
        }
        if held == 0 {
            return *self = Self::default();
        }
        let resent = cx.losses(&route[primary]).map(|it| it.resent);
        let crawls = last.is_some_and(|(_, mark, before)| {
            let best = best_cost(route, primary, held, |it| Some(it.best_cost()));
            let kept_up = best_cost(route, primary, held, Gauge::sustained_cost).or(best);
            let crawls =
                |cost, best: Option<_>| best.is_some_and(|it| cost > cx.tolerance.crawling(it));
            // A path that is full of our own traffic is late too, but delivers at a good rate.
            crawls(gauge.cost_at(gauge.rate_since(mark, cx.now)), kept_up)
                && (crawls(gauge.delay(cx.now), best) || resent > before)
        });
        self.looks = if crawls { self.looks + 1 } else { 0 };
        self.last = Some((primary, gauge.mark(cx.now), resent));
        if self.looks >= LOOKS_TO_PARDON {
            pardon(route, held, cx);
        } else if last.is_some() {
            route[primary].send_echo(cx.now, [false; 2]);
        }
    }
}

fn pardon(route: &mut Route, held: PathSet, cx: &SteeringContext<'_>) {
    bits(held).for_each(|id| route[id].health_mut().pardon(cx.now));
}

/// A better transport sets no standard: its standby would always seem to crawl.
fn best_cost(
    route: &Route,
    primary: PathId,
    held: PathSet,
    cost: impl Fn(&Gauge) -> Option<Duration>,
) -> Option<Duration> {
    let equals = bits(held).filter(|id| !outranks(&route[*id], &route[primary]));
    equals
        .chain([primary])
        .filter_map(|id| cost(route[id].gauge()))
        .min()
}
