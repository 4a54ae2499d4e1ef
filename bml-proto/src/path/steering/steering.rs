//! Decides when to race and when to hold a trial, and acts on what they find.

use std::time::Duration;

use super::budget::{ProbeBudget, idle_period, idle_rest};
use super::context::{OVERDUE, SteeringContext};
use super::pardon::Pardon;
use super::race::{Finding, Race};
use super::trial::Trial;
use super::verdict;
use crate::bits::bits;
use crate::path::diagnosis::Symptom;
use crate::path::event::PathId;
use crate::path::rail::Path;
use crate::path::rate::time_for;
use crate::path::route::Route;
use crate::time::{Time, earliest};
use crate::wire::PathSet;

/// How often paths that carry traffic are raced, and how often one is raced against a standby.
const ROUTINE: Duration = Duration::from_millis(64);
const ROUTINE_WITH_STANDBY: Duration = Duration::from_millis(256);
/// Less traffic than this since the last race is not worth another.
const LEAST_TRAFFIC: u64 = 4 << 10;
/// Padding tests a rate that the traffic does not show. It is needed this often, or if that falls.
const PADDED_PERIOD: Duration = Duration::from_secs(1);
/// A busy process can hide a slow path from one race. So padding goes more often while it is no more
/// than one part in this many of the traffic.
const PADDING_SHARE: u32 = 100;
/// The wait for overdue work doubles, up to the longest that the peer may hold an acknowledgement
/// back, while such work keeps proving to be no fault.
const MOST_DOUBLINGS: u32 = 2;
/// Within a host nothing is lost, and a race costs a system call on the standby.
const OVERDUE_WITHIN_HOST: u32 = 25;
/// A path that can deliver its backlog in this time is left to, which saves the duplicates.
const SHORT_BACKLOG: Duration = Duration::from_millis(50);
/// A pace holds for so many times what padding takes at it.
const PACE_MEMORY: u32 = 128;
/// The rails may be repaired meanwhile, and nothing else ends a pace.
const LONGEST_PACE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Steering {
    race: Option<Race>,
    /// The race is for work that has waited on this path since then.
    overdue: Option<(PathId, Time)>,
    race_ended: Time,
    /// Urgent races in a row that found nothing, and whether one has since the last routine race.
    needless: u32,
    was_needless: bool,
    /// When the last routine race began, and what all the paths had delivered by then.
    routine: (Time, u64),
    booking: Option<Time>,
    /// When the last one that left no path out did.
    swept: Time,
    /// When the last padded one did, and the rate then.
    padded: (Time, u64),
    trial: Option<Trial>,
    /// What a trial has shown padding to take even on the best path, and until when that holds.
    pace: Option<(Duration, Time)>,
    pardon: Pardon,
    acknowledged: u64,
    /// How many peers each end has in use.
    peers: [u16; 2],
    due: Option<Time>,
}

impl Steering {
    pub fn our_peers(&self) -> u16 {
        self.peers[0]
    }

    pub fn set_their_peers(&mut self, peers: u16) {
        self.peers[1] = peers;
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.due
    }

    /// A path has come into use, so it is to be measured soon.
    pub fn handle_path_up(&mut self) {
        (self.routine, self.padded) = Default::default();
    }

    /// Has a path that has failed again and again pass a trial before it carries traffic.
    pub fn require_trial(route: &mut Route, id: PathId, now: Time) {
        route[id].record_mut().bypass(now, Symptom::Slow, 0);
        route[id].record_mut().hasten(now);
    }

    /// Whether what waits on a path that is no longer used should move to the others.
    pub fn should_take_over(path: &Path) -> bool {
        let (backlog, rate) = (path.gauge().backlog(), path.gauge().rate());
        backlog < LEAST_TRAFFIC || time_for(backlog, rate) > SHORT_BACKLOG
    }

    /// Runs the timers. Returns the paths whose traffic is stuck, and must move now.
    pub fn handle_timeout(
        &mut self,
        route: &mut Route,
        budget: &mut ProbeBudget,
        cx: &SteeringContext<'_>,
    ) -> PathSet {
        (self.peers[0], self.due) = (budget.peers(), None);
        self.pace.take_if(|(_, until)| *until <= cx.now);
        let paced = &cx.at_pace(self.pace.map_or(Duration::ZERO, |(cost, _)| cost));
        self.sample(route, cx);
        // A drained path must not be the measure of the others, and is soon closed.
        let is_draining = route.drained() & route.connected() != 0;
        let Some((primary, _)) = route.primary().filter(|_| !is_draining) else {
            (self.race, self.trial) = (None, None);
            return 0;
        };
        let findings = self.judge_race(route, paced);
        if !findings.is_empty() {
            // The route is chosen again first.
            (self.trial, self.due) = (None, Some(cx.now));
            let stuck = findings.into_iter().map(|it| act_on(it, route, cx.now));
            return stuck.fold(0, |all, one| all | one);
        }
        // Slow paths are raced all the time, so a trial that gave way to races would never end.
        let is_on_trial = self.trial.is_some();
        if is_on_trial {
            self.run_trial(route, budget, cx);
        }
        if self.race.is_none() {
            self.plan_race(route, primary, budget, paced);
        }
        if let Some(race) = self.race {
            race.start(route, cx.now);
            self.wake_by(race.ends_at(route, paced));
        }
        self.pardon.review(route, primary, cx);
        let is_calm = Race::follow_up(route, cx).is_none();
        if !is_on_trial && is_calm && self.race.is_none() {
            self.run_trial(route, budget, cx);
        }
        self.wake_by(earliest(route.iter().map(|it| it.record().well_at())));
        0
    }

    fn wake_by(&mut self, time: Option<Time>) {
        self.due = earliest([self.due, time]);
    }

    fn sample(&mut self, route: &mut Route, cx: &SteeringContext<'_>) {
        let before = std::mem::replace(&mut self.acknowledged, cx.load.acknowledged);
        let primary = route.primary().map(|(id, _)| id);
        // While an older path still holds frames, the acknowledgements are for those.
        let older = bits(cx.load.holding).find(|id| Some(*id) != primary);
        if let Some(id) = older.or(primary) {
            (route[id].gauge_mut()).count_outward(self.acknowledged.saturating_sub(before));
        }
        let (avoided, theirs) = (route.avoided(), route.far_view().bypassed);
        let outranked = |id: &PathId| {
            // Beside a primary that is itself avoided, a lifted standby would be chosen again at once.
            let is_standby = (primary.filter(|it| avoided & 1 << it == 0))
                .is_some_and(|it| route[it].plan().tier < route[*id].plan().tier);
            is_standby
                && (route[*id].record().sickness().is_none() || yardstick(route, *id).is_none())
        };
        // A standby is not worth a trial, unless one could clear it of a sickness.
        let untried = bits(avoided)
            .filter(outranked)
            .fold(0, |set: PathSet, id| set | 1 << id);
        // The path of a retired module takes its bytes with it.
        self.routine.1 = self.routine.1.min(delivered(route));
        for (id, path) in route.iter_mut().enumerate() {
            let held = u64::from(cx.load.holding & 1 << id != 0) * cx.load.unacknowledged;
            path.gauge_mut().sample(cx.now, held + (cx.load.owed)(id));
            // Two trials of one path would each take the other for congestion.
            let is_theirs = cx.load.defers && theirs & 1 << id != 0;
            if is_theirs || untried & 1 << id != 0 {
                path.record_mut().lift();
            }
            path.record_mut()
                .note_avoided(cx.now, avoided & 1 << id != 0);
            path.record_mut().handle_timeout(cx.now);
        }
        let rate = bits(route.active())
            .map(|id| route[id].gauge().rate())
            .max();
        let drained = route.iter_mut().filter(|path| path.gauge().backlog() == 0);
        drained.for_each(|path| path.record_mut().note_rate_without(rate.unwrap_or(0)));
    }

    /// The paths that carry traffic, or still have some.
    fn in_use(route: &Route) -> PathSet {
        route.active() | route.select(|path| path.is_up() && path.gauge().backlog() > 0)
    }

    fn judge_race(&mut self, route: &mut Route, cx: &SteeringContext<'_>) -> Vec<Finding> {
        let has_ended = |race: &mut Race| {
            race.is_void(route) || race.ends_at(route, cx).is_some_and(|at| at <= cx.now)
        };
        let Some(race) = self.race.take_if(has_ended) else {
            return Vec::new();
        };
        let mut findings = race.judge(Self::in_use(route), route, cx);
        self.race_ended = cx.now;
        let is_over = !findings.is_empty() || Race::follow_up(route, cx).is_none();
        let Some((path, since)) = self.overdue.take_if(|_| is_over) else {
            return findings;
        };
        // An echo behind a lost packet makes TCP repeat it, so the race itself ends most stalls.
        if cx
            .count_losses(&mut route[path])
            .is_some_and(|(has_lost, _)| has_lost)
        {
            (route[path].record_mut()).note_hiccup(cx.now, cx.now.saturating_sub(since));
            findings.extend(hiccups(path, route, cx.now).filter(|_| findings.is_empty()));
        } else if findings.is_empty() {
            (self.needless, self.was_needless) = (MOST_DOUBLINGS.min(self.needless + 1), true);
        }
        findings
    }

    fn plan_race(
        &mut self,
        route: &mut Route,
        primary: PathId,
        budget: &mut ProbeBudget,
        cx: &SteeringContext<'_>,
    ) {
        let (up, in_use) = (route.select(Path::is_up), Self::in_use(route));
        // Beside several active paths, one standby of another transport is enough.
        let fallbacks = bits(up).filter(|id| route[*id].class() > route[primary].class());
        let fallback = (fallbacks.min_by_key(|id| route[*id].rank())).map_or(0, |id| 1 << id);
        let is_striped = route.active().count_ones() > 1;
        let paths = if is_striped { in_use | fallback } else { up };
        let has_rival = up.count_ones() > 1;
        if let Some((pause, padded)) = Race::follow_up(route, cx) {
            if self.is_due(self.race_ended + pause, cx) {
                self.race = Some(Race::new(cx.now, paths, if padded { paths } else { 0 }));
            }
        } else if has_rival && let Some(path) = self.poll_overdue(route, in_use, cx) {
            self.overdue = cx
                .waiting_since(path)
                .map(|it| (path, it.max(self.race_ended)));
            self.race = Some(Race::new(cx.now, paths, 0));
        } else if self.trial.is_none() {
            let routine = paths & (!route.avoided() | in_use);
            self.booking.take_if(|_| routine.count_ones() < 2);
            if routine.count_ones() > 1 && self.is_routine_due(route, primary, budget, cx) {
                let is_padded = self.poll_padding(&route[primary], cx.now);
                let routine = if is_striped && !is_padded {
                    in_use
                } else {
                    routine
                };
                let race = Race::new(cx.now, routine, PathSet::from(is_padded) << primary);
                self.begin_routine(race, route, cx);
            } else if self.booking.is_none()
                && !route[primary].is_host_only()
                && self.is_due(self.idle_race_at(route, cx), cx)
            {
                self.begin_routine(Race::idle(up, cx), route, cx);
            }
        }
    }

    /// If it is not, the timer is set for it.
    fn is_due(&mut self, time: Time, cx: &SteeringContext<'_>) -> bool {
        self.wake_by((time > cx.now).then_some(time));
        time <= cx.now
    }

    fn poll_overdue(
        &mut self,
        route: &Route,
        in_use: PathSet,
        cx: &SteeringContext<'_>,
    ) -> Option<PathId> {
        let overdue_at = |id: PathId| {
            let units = match route[id].is_host_only() {
                true => OVERDUE_WITHIN_HOST,
                false => OVERDUE << self.needless,
            };
            let since = cx.waiting_since(id)?;
            // Work that waits for some other reason is raced ever more seldom.
            let pause = (units * cx.tolerance.unit).max(self.race_ended.saturating_sub(since) / 2);
            Some(since.max(self.race_ended) + pause.max(route[id].gauge().least_round_trip()))
        };
        let (at, id) = bits(in_use)
            .filter_map(|id| Some((overdue_at(id)?, id)))
            .min()?;
        self.is_due(at, cx).then_some(id)
    }

    fn is_routine_due(
        &mut self,
        route: &Route,
        primary: PathId,
        budget: &mut ProbeBudget,
        cx: &SteeringContext<'_>,
    ) -> bool {
        let period = match route.active().count_ones() {
            1 => ROUTINE_WITH_STANDBY,
            _ => ROUTINE,
        };
        // Even bare echoes are a load on a slow path.
        let cost = route[primary].gauge().rationed_cost().unwrap_or_default();
        let period = period.max(2 * cost.max(cx.tolerance.pace));
        let is_new = self.routine.0 == Time::ZERO && !route[primary].is_host_only();
        if self.booking.is_none() && (is_new || self.has_had_traffic(route)) {
            let is_due = is_new || self.routine.0 + period <= cx.now;
            self.booking = is_due.then(|| budget.book_race(cx.now));
        }
        self.booking.is_some_and(|turn| self.is_due(turn, cx))
    }

    fn has_had_traffic(&self, route: &Route) -> bool {
        delivered(route).saturating_sub(self.routine.1) >= LEAST_TRAFFIC
    }

    /// One end's echoes test a path both ways, so the other end stays quiet while it hears them.
    fn idle_race_at(&self, route: &Route, cx: &SteeringContext<'_>) -> Time {
        let period = idle_period(self.peers[0], self.peers[1]);
        let heard = route
            .iter()
            .filter(|it| it.is_up())
            .map(|it| it.gauge().heard_at());
        match heard.min().filter(|_| cx.load.defers) {
            Some(heard) => self.swept.max(heard) + period + period / 8,
            None => self.swept + period,
        }
    }

    fn poll_padding(&mut self, primary: &Path, now: Time) -> bool {
        let (rate, (at, before)) = (primary.gauge().rate(), self.padded);
        let cost = primary.gauge().cost_at(rate);
        let period = PADDED_PERIOD.min(cost.saturating_mul(PADDING_SHARE));
        let is_due = rate < before - before / 4 || before == 0 || now >= at + period;
        // Below this, the padding would be a large part of the load.
        let is_worth = cost < ROUTINE && primary.gauge().may_pad();
        self.padded = match is_due && is_worth {
            true => (now, rate),
            false => (at, before.max(rate)),
        };
        is_due && is_worth
    }

    fn begin_routine(&mut self, race: Race, route: &mut Route, cx: &SteeringContext<'_>) {
        (self.race, self.overdue, self.booking) = (Some(race), None, None);
        self.routine = (cx.now.max(Duration::from_nanos(1)), delivered(route));
        if route.select(Path::is_up) & !route.avoided() & !race.paths() == 0 {
            self.swept = cx.now;
        }
        if !std::mem::take(&mut self.was_needless) {
            self.needless = 0;
        }
        route.iter_mut().for_each(|path| _ = cx.count_losses(path));
    }

    fn run_trial(&mut self, route: &mut Route, budget: &mut ProbeBudget, cx: &SteeringContext<'_>) {
        let bypassed = route.select(|it| it.is_up() && it.record().is_bypassed());
        let testable = bits(bypassed).filter(|id| yardstick(route, *id).is_some());
        let ready = testable.fold(0, |set: PathSet, id| set | 1 << id) & !Self::in_use(route);
        let has_traffic = self.has_had_traffic(route);
        self.trial.take_if(|trial| ready & 1 << trial.path() == 0);
        for id in bits(ready) {
            let record = route[id].record_mut();
            if has_traffic {
                record.end_rest(cx.now);
            }
            if self.trial.is_none() && record.poll_trial(cx.now, |it| budget.book_trial(cx.now, it))
            {
                self.trial = Some(Trial::new(id, cx.now, record.relapses()));
            }
        }
        let Some(trial) = &mut self.trial else {
            return self.wake_by(earliest(
                bits(ready).map(|id| route[id].record().trial_at()),
            ));
        };
        let id = trial.path();
        let Some(primary) = yardstick(route, id) else {
            return;
        };
        let outcome = trial.poll(route, primary, cx);
        if let Some(cost) = trial.pace() {
            self.pace = Some((cost, cx.now + LONGEST_PACE.min(PACE_MEMORY * cost)));
        }
        let next = outcome.map_or_else(|| trial.poll_timeout(cx), |_| cx.now);
        self.due = earliest([self.due, Some(next)]);
        if let Some(outcome) = outcome {
            let rest = match has_traffic {
                true => Duration::ZERO,
                false => idle_rest(self.peers[0], self.peers[1]),
            };
            let paced = cx.at_pace(self.pace.map_or(Duration::ZERO, |(cost, _)| cost));
            verdict::record((trial, primary), outcome, rest, route, &paced);
            (self.trial, self.routine) = (None, (cx.now, delivered(route)));
        }
    }
}

/// Bypasses the path. Returns it, if its traffic cannot wait.
fn act_on(finding: Finding, route: &mut Route, now: Time) -> PathSet {
    let Finding { path, symptom, .. } = finding;
    if let Symptom::Longer(round_trip) = symptom {
        route[path].record_mut().allow_for(round_trip);
        return 0;
    }
    let was_avoided = route.avoided() & 1 << path != 0;
    if !route[path].record().is_bypassed() && (!was_avoided || route.active() & 1 << path != 0) {
        route[path].record_mut().bypass(now, symptom, finding.rate);
    }
    if route.select(|it| it.is_up() && !it.record().is_bypassed()) == 0 {
        route[finding.leader].record_mut().lift();
    }
    PathSet::from(symptom == Symptom::Stalled || was_avoided) << path
}

/// Finds against a path whose losses keep holding work up, if another does better.
fn hiccups(path: PathId, route: &Route, now: Time) -> Option<Finding> {
    let others = route.select(Path::is_up) & !route.avoided() & !(1 << path);
    let leader = bits(others).min_by_key(|id| route[*id].rank())?;
    let is_worse = (route[path].record()).hiccups(now, route[leader].record().debt(now));
    is_worse.then_some(Finding {
        path,
        leader,
        symptom: Symptom::Stalled,
        rate: 0,
    })
}

fn delivered(route: &Route) -> u64 {
    let each = route.iter().map(|path| path.gauge().delivered());
    each.fold(0, u64::saturating_add)
}

/// The path to test a bypassed one beside. It would fail any trial beside a better transport.
fn yardstick(route: &Route, id: PathId) -> Option<PathId> {
    let tier = route[id].plan().tier;
    let peers = route.select(|it| it.is_up() && it.plan().tier >= tier) & !(1 << id);
    let primary = route.primary().map(|(id, _)| id);
    let sound = bits(peers & !route.avoided()).min_by_key(|id| route[*id].rank());
    primary.filter(|id| peers & 1 << id != 0).or(sound)
}
