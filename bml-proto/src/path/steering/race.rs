//! Races echoes over several paths, and finds those that stall or lag while another does not.
//!
//! Nothing is judged until some path, the *leader*, has answered. So a peer that is stopped or busy
//! moves no traffic, and costs no duplicates.

use std::time::Duration;

use super::context::SteeringContext;
use super::tolerance::{HOPELESS_DELAY, outranks};
use crate::bits::bits;
use crate::path::diagnosis::{Lag, Symptom};
use crate::path::event::PathId;
use crate::path::gauge::Echo;
use crate::path::route::Route;
use crate::time::{Time, earliest};
use crate::wire::PathSet;

/// A lagging path is judged after so many races, and so many units of time.
const RACES_TO_JUDGE: u32 = 4;
const TIME_TO_JUDGE: u32 = 24;
/// A backlog of this size is costly to send twice, and is sent in bursts with pauses between.
const BULK: u64 = 32 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Finding {
    pub path: PathId,
    pub leader: PathId,
    pub symptom: Symptom,
    /// What the path delivered while it lagged, in bytes a second.
    pub rate: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Race {
    began: Time,
    paths: PathSet,
    padded: PathSet,
    /// Lateness of less than this is not worth a second race.
    slack: Duration,
}

impl Race {
    pub fn new(began: Time, paths: PathSet, padded: PathSet) -> Self {
        Self {
            began,
            paths,
            padded,
            slack: Duration::ZERO,
        }
    }

    /// A race between paths that nothing waits for, which heeds only gross faults.
    pub fn idle(paths: PathSet, cx: &SteeringContext<'_>) -> Self {
        let slack = cx.tolerance.distant();
        Self {
            slack,
            ..Self::new(cx.now, paths, 0)
        }
    }

    pub fn paths(&self) -> PathSet {
        self.paths
    }

    /// Sends the echoes. A path that still owes an older one starts once that is back.
    pub fn start(&self, route: &mut Route, now: Time) {
        let unraced = route.select(|it| it.is_up() && it.gauge().echo_since(self.began).is_none());
        if self.leader(route).is_none() {
            for id in bits(self.paths & unraced) {
                let is_padded = self.padded & 1 << id != 0 && route[id].gauge().may_pad();
                route[id].send_echo(now, [is_padded, false]);
            }
        }
    }

    /// Whether none of its paths is left.
    pub fn is_void(&self, route: &Route) -> bool {
        self.paths & route.select(|path| path.is_up()) == 0
    }

    fn leader(&self, route: &Route) -> Option<(PathId, Echo)> {
        let up = bits(self.paths & route.select(|path| path.is_up()));
        up.filter_map(|id| Some((id, route[id].gauge().echo_since(self.began)?)))
            .min_by_key(|(_, echo)| echo.took)
    }

    /// When it can be judged. That is not known until it has a leader.
    pub fn ends_at(&self, route: &Route, cx: &SteeringContext<'_>) -> Option<Time> {
        let (_, echo) = self.leader(route)?;
        let out = route.select(|path| path.gauge().pending_since().is_some());
        Some(match self.paths & out {
            0 => self.began,
            late => {
                let allowance = bits(late).map(|id| route[id].record().allowance()).min();
                // One that first had to wait for an older echo gets as long as the others.
                let starts = bits(late).filter_map(|id| route[id].gauge().pending_since());
                let starts = starts.filter(|at| *at <= echo.sent + echo.took);
                starts.fold(echo.sent, Time::max)
                    + cx.tolerance.late(echo.took)
                    + self.slack
                    + allowance.unwrap_or_default()
            }
        })
    }

    /// Judges these paths against the leader.
    pub fn judge(
        &self,
        paths: PathSet,
        route: &mut Route,
        cx: &SteeringContext<'_>,
    ) -> Vec<Finding> {
        let Some((leader, echo)) = self.leader(route) else {
            return Vec::new();
        };
        let mut findings = Vec::new();
        for path in 0..route.len() {
            let (gauge, allowance) = (route[path].gauge(), route[path].record().allowance());
            // One that is still out may be stuck, however long the path is.
            let allowance = allowance * u32::from(gauge.pending_since().is_none());
            let is_late =
                gauge.delay(cx.now) >= cx.tolerance.late(echo.took) + self.slack + allowance;
            let is_judged = paths & self.paths & 1 << path != 0 && route[path].is_up();
            let earlier = route[path].lag_mut().take();
            if is_judged && is_late && path != leader {
                let contest = Contest {
                    route,
                    path,
                    leader,
                    echo,
                    cx,
                };
                let (lag, finding) = contest.judge(earlier);
                *route[path].lag_mut() = lag;
                findings.extend(finding);
            }
        }
        findings
    }

    /// How long to wait before the next race, if a path lags, and whether to pad its echoes.
    pub fn follow_up(route: &Route, cx: &SteeringContext<'_>) -> Option<(Duration, bool)> {
        let lags = route
            .iter()
            .filter_map(|path| Some((path.lag()?.races, path)));
        let (races, path) = lags.min_by_key(|(races, _)| *races)?;
        // Padding would only delay the leader's word on a path that may have stalled.
        let padded =
            races > 1 || path.gauge().pending_since().is_none() || path.gauge().is_padded();
        // Where every path queues, padding makes others lag, whose races then add more.
        let has_room = route.select(|it| it.is_up() && it.gauge().delay(cx.now) < HOPELESS_DELAY);
        let pause = cx.tolerance.unit * (1 << (races - 1).min(3));
        Some((pause, padded && has_room != 0))
    }
}

/// One path that has lost a race.
struct Contest<'a> {
    route: &'a Route,
    path: PathId,
    leader: PathId,
    echo: Echo,
    cx: &'a SteeringContext<'a>,
}

impl Contest<'_> {
    fn judge(&self, earlier: Option<Lag>) -> (Option<Lag>, Option<Finding>) {
        let (now, path) = (self.cx.now, &self.route[self.path]);
        let is_excused = |rate| path.record().excuses(now, rate);
        let mut lag = match earlier {
            Some(lag) => lag,
            None if is_excused(path.gauge().rate()) && !self.cx.is_overdue(self.path) => {
                return (None, None);
            }
            None => Lag {
                races: 0,
                lead: None,
                leads: Duration::ZERO,
                mark: path.gauge().mark(now),
                still_since: now,
            },
        };
        (lag.races, lag.leads) = (lag.races + 1, lag.leads + self.echo.took);
        lag.lead = earliest([lag.lead, self.echo.is_padded.then_some(self.echo.took)]);
        if !self.is_still(lag.still_since) {
            lag.still_since = now;
        }
        let rate = path.gauge().rate_since(lag.mark, now);
        let gross = path.gauge().gross_rate_since(lag.mark, now);
        let symptom = if self.echo.sent >= lag.still_since + self.grace() {
            Some(Symptom::Stalled)
        } else if lag.races < RACES_TO_JUDGE || now < lag.mark.at + self.time_to_judge() {
            return (Some(lag), None);
        } else {
            self.symptom_at(rate, self.lead(&lag))
                .filter(|_| !is_excused(gross))
        };
        let finding = symptom.map(|symptom| Finding {
            path: self.path,
            leader: self.leader,
            symptom,
            rate: gross,
        });
        (None, finding)
    }

    /// Whether nothing has crossed the path since then. The leader's reply has brought the peer's
    /// acknowledgement, so one that was merely delayed has come by now.
    fn is_still(&self, since: Time) -> bool {
        let gauge = self.route[self.path].gauge();
        let unanswered = gauge.pending_since().is_some_and(|sent| sent <= since);
        let unacknowledged =
            (self.cx.unacknowledged_since(self.path)).is_some_and(|it| it <= since);
        unanswered
            && self.echo.heard & 1 << self.path == 0
            && (unacknowledged || gauge.heard_at() <= since)
    }

    /// How long the path may be still.
    fn grace(&self) -> Duration {
        let (path, unit) = (&self.route[self.path], self.cx.tolerance.unit);
        let units: u32 = match path.gauge().backlog() {
            1..BULK if !path.is_host_only() => 1,
            _ => 8,
        };
        // Paths that take turns to stall are more likely slow, and only a trial can show that.
        let turns = match self.route.avoided() & 1 << self.leader {
            0 => 0,
            _ => path.record().relapses().min(4),
        };
        let units = units.max(1 << (2 * turns));
        let round_trips = 2 * path.gauge().least_round_trip() + 4 * self.echo.took;
        (units * unit).max(round_trips) + self.cx.slowness(path) + self.time_for_reads()
    }

    fn time_to_judge(&self) -> Duration {
        let ranked = outranks(&self.route[self.path], &self.route[self.leader]);
        let units = TIME_TO_JUDGE * if ranked { 8 } else { 1 };
        // Long enough to measure a rate in.
        (units * self.cx.tolerance.unit).max(4 * self.echo.took) + self.time_for_reads()
    }

    /// Reads show no progress until they end.
    fn time_for_reads(&self) -> Duration {
        let path = &self.route[self.path];
        match (
            path.limits().read_lasting_from,
            outranks(path, &self.route[self.leader]),
        ) {
            (None, _) => Duration::ZERO,
            (_, true) => self.cx.load.behind_reads,
            (_, false) => self.cx.load.behind_reads / 8,
        }
    }

    /// What the leader's echoes take. A standby is idle, so its slow ones show a process that is kept
    /// from running, which holds the path's rate down as well.
    fn lead(&self, lag: &Lag) -> Duration {
        let padded = lag.lead.or(self.route[self.leader].gauge().rationed_cost());
        let quickest = padded.unwrap_or(self.echo.took);
        match outranks(&self.route[self.path], &self.route[self.leader]) {
            true => quickest.max(lag.leads / lag.races),
            false => quickest,
        }
    }

    /// A path that is busy with our own traffic is late too, but delivers at a good rate.
    fn symptom_at(&self, rate: u64, lead: Duration) -> Option<Symptom> {
        let (path, leader) = (&self.route[self.path], &self.route[self.leader]);
        let (delay, tolerance) = (path.gauge().delay(self.cx.now), self.cx.tolerance);
        let reference = lead.min(leader.gauge().cost_at(leader.gauge().rate()));
        // An idle leader's shaper lets single echoes through far sooner than it could keep up.
        let reference = reference.max(tolerance.pace);
        let is_primary = self.route.primary().is_some_and(|(id, _)| id == self.path);
        // Only the reader sees how its reads get on.
        let is_read = !self.time_for_reads().is_zero() && (self.cx.load.owed)(self.path) == 0;
        let is_busy = path.shares_memory() && !self.cx.rings_can_be_slow;
        if self.route.avoided() & 1 << self.leader != 0 || is_read || is_busy {
            None
        } else if delay.min(path.gauge().cost_at(rate)) > tolerance.slow(path, leader, reference) {
            Some(Symptom::Slow)
        } else if delay < 2 * tolerance.unit {
            let [ours, theirs] = [path, leader].map(|it| it.gauge().least_round_trip());
            (ours > 2 * theirs + tolerance.margin() / 2).then_some(Symptom::Longer(ours))
        } else {
            let is_idle =
                self.route.active() & 1 << self.leader != 0 && leader.gauge().rate() < rate / 8;
            (is_primary && is_idle).then_some(Symptom::Full)
        }
    }
}
