//! Keeps a transport's further rails undialled while its best few work.
//!
//! An RDMA connection locks memory and takes queue pairs, and a message gains little from a third rail.

use std::time::Duration;

use btl_core::FaultKind;

use super::cause::Cause;
use super::event::PathId;
use super::rail::{Duty, Path};
use super::route::Route;
use crate::bits::bits;
use crate::route::pairing::MAX_RAILS;
use crate::time::Time;
use crate::wire::PathSet;

/// A reserve stays connected until the better paths have served for this long.
const CALM: Duration = Duration::from_secs(2);
/// A path that has never connected is waited for through this many harmless failures.
const PATIENCE: u32 = 3;
/// Requests to dial back come much closer together. This many give a busy peer about 2 s.
const PATIENCE_WHEN_ASKING: u32 = 9;

#[derive(Default)]
pub(super) struct Reserve {
    release_at: Option<Time>,
}

impl Reserve {
    /// Parks the paths that are not needed, and has the others dialled. Returns those that are
    /// connected, and are to be closed.
    pub fn review(&mut self, route: &mut Route, now: Time) -> PathSet {
        let is_limited = |path: &Path| usize::from(path.limits().most_rails) < route.len();
        if route.far().is_none() || !route.iter().any(is_limited) {
            self.release_at = None;
            return 0;
        }
        let mut left =
            route.select(|it| !it.plan().last_resort && !it.is_retired() && !it.is_drained());
        let mut parked = 0;
        // By class: the paths that serve or soon will, and those that do.
        let (mut serving, mut up) = ([0; MAX_RAILS], [0; MAX_RAILS]);
        while let Some(id) = bits(left).min_by_key(|id| route[*id].rank()) {
            left &= !(1 << id);
            let path = &mut route[id];
            let (class, most) = (usize::from(path.class()), path.limits().most_rails);
            let is_needed = serving[class] < most;
            if is_needed && path.duty() == Duty::Parked && path.link().is_none() {
                path.health_mut().end_rest(now);
                path.health_mut().dial_by(now);
            }
            path.set_duty(if is_needed {
                Duty::Serving
            } else {
                Duty::Parked
            });
            parked |= PathSet::from(up[class] >= most) << id;
            serving[class] += u8::from(is_sound(path) || is_on_its_way(path));
            up[class] += u8::from(is_sound(path));
        }
        let spare = parked & route.connected() & !route.active();
        self.release_at = (spare != 0).then(|| self.release_at.unwrap_or(now + CALM));
        (self.release_at.take_if(|at| *at <= now)).map_or(0, |_| spare)
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.release_at
    }
}

/// Whether enough better paths work for this one to be a reserve. The last review may not show it yet.
pub(super) fn is_covered(route: &Route, id: PathId) -> bool {
    let path = &route[id];
    let covers = |it: &&Path| it.class() == path.class() && it.rank() < path.rank() && is_sound(it);
    route.far().is_some() && route.iter().filter(covers).count() >= path.limits().most_rails.into()
}

fn is_sound(path: &Path) -> bool {
    path.is_up() && !path.record().is_reported() && !path.is_leaving()
}

fn is_on_its_way(path: &Path) -> bool {
    let health = path.health();
    let patience = match health.cause().map(Cause::kind) {
        Some(FaultKind::Rejected) => PATIENCE_WHEN_ASKING,
        _ => PATIENCE,
    };
    path.link().is_none()
        && health.is_hopeful()
        && health.failures() < patience
        && !path.is_leaving()
}
