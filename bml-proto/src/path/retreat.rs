//! Vets the paths that are to replace a leaving one, closes drained paths, and dials them again as a
//! last resort.
//!
//! Traffic leaves a drained path as soon as an end hears of the drain. The connection must outlive
//! both ends' reads, and neither may take its end for a fault. So each end says when it has
//! *vacated* the path, and the one that hears this after vacating it too is the one that closes it.

use std::time::Duration;

use super::event::PathContext;
use super::rail::{Duty, Path};
use super::route::Route;
use super::watchdog::{Watchdog, slow_timeout};
use crate::bits::bits;
use crate::io::Io;
use crate::route::module_list::Service;
use crate::time::{Time, earliest};
use crate::wire::{PathSet, Signal};

/// By this time TCP has repeated a lost probe, so it can tell a dead path from a busy peer.
const SILENCE: Duration = Duration::from_millis(500);
/// A last resort stays connected until the other paths have served for this long.
const CALM: Duration = Duration::from_secs(2);
/// A path that has never connected is waited for through this many harmless failures.
const PATIENCE: u32 = 3;
/// A status frame may be lost with its path, so the word is repeated, ever more seldom.
const FIRST_REPEAT: Duration = Duration::from_millis(50);
const MOST_DOUBLINGS: u32 = 6;

#[derive(Default)]
pub(super) struct Retreat {
    /// When the other paths' silence is next to be looked at.
    look_at: Option<Time>,
    /// The drained paths have been needed, and are kept until then.
    kept_until: Option<Time>,
    /// The paths that the peer was last told of, how often, and when it is to be told again.
    told: Option<(PathSet, u32, Time)>,
}

impl Retreat {
    /// Returns the paths whose dials are to be cancelled.
    pub fn review(
        &mut self,
        route: &mut Route,
        watchdog: &Watchdog,
        io: &dyn Io,
        cx: &PathContext<'_>,
    ) -> PathSet {
        vet(route, cx);
        let (drained, now) = (route.drained(), cx.now);
        if drained == 0 {
            *self = Self::default();
            return 0;
        }
        let silence = watchdog.unanswered_for(now);
        let look_at = watchdog.unanswered_since().map(|since| since + SILENCE);
        self.look_at = look_at.filter(|at| *at > now);
        let needed = route.select(|it| !it.is_drained() && serves(it, silence, io, cx)) == 0;
        // An answer on a last resort ends the silence, long before the verdict on the other paths.
        let awaits_verdict = self.kept_until.is_some() && watchdog.suspects() & !drained != 0;
        if needed || awaits_verdict {
            self.kept_until = Some(now + CALM);
        }
        self.kept_until
            .take_if(|at| *at <= now || drained & route.connected() == 0 && !needed);
        // While they are needed, it takes an event to change that.
        self.look_at = earliest([self.look_at, self.kept_until.filter(|_| !needed)]);
        let mut cancelled = 0;
        for id in bits(drained) {
            let path = &mut route[id];
            let was_parked = path.duty() == Duty::Parked;
            path.set_duty(if needed { Duty::Serving } else { Duty::Parked });
            if path.link().is_none() && !needed {
                cancelled |= PathSet::from(!was_parked || path.health().is_dialling()) << id;
                path.stand_down();
            } else if path.link().is_none() && was_parked {
                path.health_mut().end_rest(now);
                path.health_mut().want_dial(now);
            }
        }
        self.tell(route, cx);
        cancelled
    }

    /// The drained paths whose connections this end has no more use for.
    fn vacated(&self, route: &Route, cx: &PathContext<'_>) -> PathSet {
        let idle = route.drained() & route.connected() & !route.active() & !cx.reading;
        let is_covered = route.has_primary_in_service() && self.kept_until.is_none();
        if is_covered { idle } else { 0 }
    }

    fn tell(&mut self, route: &mut Route, cx: &PathContext<'_>) {
        let open = self.vacated(route, cx);
        let times = match self.told.filter(|(paths, ..)| *paths == open) {
            Some((.., at)) if cx.now < at => return,
            Some((_, times, _)) => MOST_DOUBLINGS.min(times + 1),
            None => 0,
        };
        self.told = (open != 0).then(|| (open, times, cx.now + FIRST_REPEAT * (1 << times)));
        if open != 0 {
            say_vacated(route, open);
        }
    }

    /// The peer has vacated these paths, and has `closed` its end of those. Returns the ones to close.
    pub fn handle_vacated(
        &self,
        (open, closed): (PathSet, PathSet),
        route: &mut Route,
        cx: &PathContext<'_>,
    ) -> PathSet {
        // The path may be dead, and then it has not carried the news of its closing.
        if open & route.drained() & !route.connected() != 0 {
            say_vacated(route, 0);
        }
        (open | closed) & self.vacated(route, cx)
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        earliest([self.look_at, self.told.map(|(.., at)| at)])
    }
}

fn say_vacated(route: &mut Route, open: PathSet) {
    let closed = route.drained() & !route.connected();
    bits(open | closed).for_each(|id| route[id].leave_mut().note_vacated());
    (route.status_path().into_iter()).for_each(|it| it.signal(Signal::Vacated { open, closed }));
}

/// An idle path may have died unnoticed, so each that stands in for one of ours is challenged.
fn vet(route: &mut Route, cx: &PathContext<'_>) {
    let modules = cx
        .local
        .usable()
        .filter(|(_, it)| it.service != Service::Normal);
    let leaving = modules.fold(0, |set, (id, _)| set | 1 << id);
    let asks = leaving != 0 && route.iter().any(|it| it.depends_on(leaving));
    for path in route.iter_mut().filter(|it| it.is_up()) {
        if let Some(number) = path.leave_mut().poll_response() {
            path.signal(Signal::Response(number));
        }
        if asks
            && !path.is_leaving()
            && let Some(number) = path.leave_mut().poll_challenge(cx.local.revision)
        {
            path.signal(Signal::Challenge(number));
        }
    }
}

/// Whether a path works, or may soon.
fn serves(path: &Path, silence: Duration, io: &dyn Io, cx: &PathContext<'_>) -> bool {
    let health = path.health();
    match path.link().filter(|_| path.is_up()) {
        Some(link) => {
            let is_only_busy = path.is_host_only() || io.host_answers(link) == Some(true);
            silence < SILENCE.max(slow_timeout(io.slowness(link), cx.settings))
                || (is_only_busy && silence < cx.settings.connect_timeout)
        }
        None => {
            let is_on_its_way = health.is_hopeful() && health.failures() < PATIENCE;
            path.duty() == Duty::Serving && is_on_its_way && silence < SILENCE
        }
    }
}
