//! Tests a bypassed path with padded echoes, beside the primary, and says what is wrong with it.
//!
//! A slow path delays padded echoes and not bare ones. A long one delays both by a steady time, and
//! a congested one by a changing time. A lossy one holds an echo up now and then.

use std::time::Duration;

use super::context::SteeringContext;
use super::control::{Comparison, Control};
use super::run::Run;
use super::tolerance::{HOPELESS_BACKLOG, HOPELESS_DELAY};
use crate::path::diagnosis::{Outcome, Sickness};
use crate::path::event::PathId;
use crate::path::gauge::{Echo, Mark, PADDING};
use crate::path::rate::rate_of;
use crate::path::route::Route;
use crate::time::{Time, earliest};

/// Padded echoes in each direction. They must outlast the burst that a shaper lets through.
const ECHOES: u32 = 32;
/// On a long path a direction is passed after this time, if it has had a few echoes.
const LONGEST: Duration = Duration::from_millis(50);
const FEWEST: u32 = 4;
const BARE_ECHOES: u32 = 4;
/// The peer must be seen running so often while an echo is out, for the wait to be the path's doing.
const WITNESSES: u32 = 4;
/// For one echo, while the primary's are late too. Padding takes this long at 32 kbit/s.
const LONGEST_WAIT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct Trial {
    path: PathId,
    began: Time,
    length: u32,
    /// When the inward half began. Taking turns would give a shaper time to refill.
    turned: Option<Time>,
    /// The good echoes of this half.
    padded: u32,
    /// The padded echoes in a row that were late, and the bare ones that followed them.
    late: Run,
    bare: Run,
    /// The primary's quickest echo since the last good one here.
    reference: Option<Duration>,
    /// The primary, and what it had delivered when it was first raced here.
    traffic: Option<(PathId, Mark)>,
    /// An echo was held up. That was a stall if another is back by then, which a low rate rules out.
    stall_if_by: Option<Time>,
    has_crawled: bool,
    /// What the last echo took, if that was long and the peer was running.
    crawl: Option<Duration>,
    /// The longest of those that the primary did not beat.
    pace: Option<Duration>,
    /// What the path had delivered before the late echoes.
    delivered: u64,
    /// The path seems slow, and it is the primary's turn.
    control: Option<Control>,
    /// When our echo was sent, and how often the peer has been seen running since.
    sent: Option<Time>,
    witnesses: u32,
    looked: Time,
}

impl Trial {
    pub fn new(path: PathId, now: Time, relapses: u32) -> Self {
        Self {
            path,
            began: now,
            length: ECHOES << relapses.min(2),
            turned: None,
            padded: 0,
            late: Run::default(),
            bare: Run::default(),
            reference: None,
            traffic: None,
            stall_if_by: None,
            has_crawled: false,
            crawl: None,
            pace: None,
            delivered: 0,
            control: None,
            sent: None,
            witnesses: 0,
            looked: now,
        }
    }

    pub fn path(&self) -> PathId {
        self.path
    }

    /// Whether padding has taken as long as a stall does.
    pub fn has_crawled(&self) -> bool {
        self.has_crawled
    }

    /// What padding has been found to take on both paths.
    pub fn pace(&self) -> Option<Duration> {
        self.pace
    }

    /// Takes in an echo that has come back, and sends the next.
    pub fn poll(
        &mut self,
        route: &mut Route,
        primary: PathId,
        cx: &SteeringContext<'_>,
    ) -> Option<Outcome> {
        let padding = self.padding();
        if let Some(control) = &mut self.control {
            match control.poll(route, (self.path, primary), padding, cx)? {
                Comparison::Faster(sickness) => return Some(Outcome::Sick(sickness)),
                Comparison::NoFaster if route[self.path].gauge().pending_since().is_none() => {}
                Comparison::NoFaster | Comparison::Unclear => return Some(Outcome::Unclear),
            }
            (self.control, self.padded) = (None, self.length);
            if let Some(outcome) = self.count_good(cx) {
                return Some(outcome);
            }
        }
        if self.traffic.is_none_or(|(id, _)| id != primary) {
            self.traffic = Some((primary, route[primary].gauge().mark(cx.now)));
        }
        let since = self.sent.unwrap_or(self.began);
        if let Some(echo) = route[primary].gauge().echo_since(since) {
            self.reference = earliest([self.reference, Some(echo.took)]);
        }
        if route[self.path].gauge().pending_since().is_some() {
            return self.wait(route, primary, cx);
        }
        // A race may have sent one of its own meanwhile.
        let echo = (self.sent.take()).and_then(|sent| route[self.path].gauge().echo_sent_at(sent));
        if let Some(outcome) = echo.and_then(|echo| self.weigh(echo, route, primary, cx)) {
            return Some(outcome);
        }
        if self.control.is_some() {
            return self.poll(route, primary, cx);
        }
        let padding = match self.is_examining(cx) {
            false => self.padding(),
            true => [false; 2],
        };
        route[self.path].send_echo(cx.now, padding);
        match route[primary].gauge().may_pad() {
            true => route[primary].send_echo(cx.now, padding),
            false => route[primary].send_echo(cx.now, [false; 2]),
        }
        (self.sent, self.looked, self.witnesses) = (Some(cx.now), cx.now, 0);
        None
    }

    /// For the way there, and for the way back.
    fn padding(&self) -> [bool; 2] {
        [self.turned.is_none(), self.turned.is_some()]
    }

    /// Whether enough padded echoes were late for bare ones to follow.
    fn is_examining(&self, cx: &SteeringContext<'_>) -> bool {
        self.late.is_telling(cx.tolerance)
    }

    pub fn poll_timeout(&self, cx: &SteeringContext<'_>) -> Time {
        if let Some(control) = &self.control {
            return control.poll_timeout();
        }
        let waited = self.looked.saturating_sub(self.sent.unwrap_or(self.began));
        self.looked + waited.max(2 * cx.tolerance.unit).min(HOPELESS_BACKLOG)
    }

    /// While an echo is out, looks now and then whether the peer runs.
    fn wait(
        &mut self,
        route: &mut Route,
        primary: PathId,
        cx: &SteeringContext<'_>,
    ) -> Option<Outcome> {
        if cx.now < self.poll_timeout(cx) {
            return None;
        }
        self.witnesses += u32::from(route[primary].gauge().heard_at() > self.looked);
        self.looked = cx.now;
        let (reference, is_witnessed) = (self.reference, self.witnesses >= WITNESSES);
        let is_alone = |delay| is_witnessed && reference.is_some_and(|it| 16 * it < delay);
        if !is_alone(HOPELESS_BACKLOG) {
            route[primary].send_echo(cx.now, [false; 2]);
        }
        let (path, sibling) = (&route[self.path], &route[primary]);
        let delay = path.gauge().delay(cx.now);
        let known = sibling.gauge().shown_cost(2).unwrap_or_default();
        let patience = HOPELESS_BACKLOG.max(cx.tolerance.slow(path, sibling, known));
        let waited = cx.now.saturating_sub(self.sent.unwrap_or(self.began));
        if waited < patience || !is_alone(delay) {
            return (waited >= patience.max(LONGEST_WAIT)).then_some(Outcome::Congested);
        }
        let found = (
            path.gauge().delay_per_padding(cx.now),
            Sickness::Backlog(delay),
        );
        (self.confirm(found, route, primary, cx)).or_else(|| self.poll(route, primary, cx))
    }

    /// Our own bytes took `cost` for each padding's worth. That is a sickness only if the primary
    /// does much better, so it is put to the same test unless its traffic has shown that.
    fn confirm(
        &mut self,
        (cost, sickness): (Duration, Sickness),
        route: &Route,
        primary: PathId,
        cx: &SteeringContext<'_>,
    ) -> Option<Outcome> {
        if self.is_outrun(cost, route, cx) {
            return Some(Outcome::Sick(sickness));
        }
        let began = route[primary].gauge().mark(cx.now);
        self.control = Some(Control::new(began, primary, (cost, sickness), self.padded));
        None
    }

    fn weigh(
        &mut self,
        echo: Echo,
        route: &Route,
        primary: PathId,
        cx: &SteeringContext<'_>,
    ) -> Option<Outcome> {
        let (path, sibling) = (&route[self.path], &route[primary]);
        let measured = (self.reference).unwrap_or_else(|| sibling.gauge().delay(cx.now));
        let gauge = sibling.gauge();
        let lately = (self.traffic).map_or(0, |(_, mark)| gauge.rate_since(mark, cx.now));
        let by_rate = gauge.cost_at(gauge.rate().max(lately));
        let unloaded = (gauge.shown_cost(2)).map_or(by_rate, |it| {
            it.max(gauge.pending_cost(cx.now)).min(by_rate)
        });
        let limit = cx.tolerance.slow(path, sibling, unloaded);
        let (stall, ended) = (cx.tolerance.stall(), echo.sent + echo.took);
        let extra = echo.took.saturating_sub(path.gauge().least_round_trip());
        self.has_crawled |= extra > stall;
        if echo.is_padded {
            let cost = path.gauge().delay_per_padding(cx.now).min(extra);
            self.crawl = (extra > stall && self.witnesses >= 2).then_some(cost);
        }
        if self.late.count == 0 {
            self.delivered = path.gauge().delivered();
        }
        if echo.is_padded && echo.took <= limit && self.stall_if_by.is_some_and(|by| ended <= by) {
            return Some(Outcome::Stalled);
        } else if echo.took > stall.max(limit.min(16 * measured)) && self.witnesses >= 3 {
            self.stall_if_by = Some(ended + echo.took / 3);
        }

        if self.is_examining(cx) {
            self.bare.add(echo.took);
            if self.bare.count < BARE_ECHOES {
                return None;
            }
            if path.gauge().delivered() != self.delivered {
                // The peer still sends here, so the echoes have waited behind our own job.
                return Some(Outcome::Unclear);
            }
            let congested = cx.tolerance.slow(path, sibling, measured);
            match self.diagnose([limit, congested], measured, cx) {
                Some(Outcome::Sick(slow @ Sickness::Slow(_))) => {
                    return self.confirm((self.late.steady, slow), route, primary, cx);
                }
                Some(outcome) => return Some(outcome),
                None => {}
            }
        } else if echo.took > limit {
            self.late.add(echo.took);
            return None;
        }
        self.count_good(cx)
    }

    /// Whether the primary's own traffic has kept up a far better rate, even without a burst like the path's.
    fn is_outrun(&self, late: Duration, route: &Route, cx: &SteeringContext<'_>) -> bool {
        self.traffic.is_some_and(|(primary, mark)| {
            let (gauge, burst) = (
                route[primary].gauge(),
                u64::from(self.padded * u32::from(PADDING)),
            );
            let by_burst = rate_of(burst, cx.now.saturating_sub(mark.at));
            let cost = gauge.cost_at(gauge.rate_since(mark, cx.now).saturating_sub(by_burst));
            late > cx.tolerance.slow(&route[self.path], &route[primary], cost)
        })
    }

    fn count_good(&mut self, cx: &SteeringContext<'_>) -> Option<Outcome> {
        (self.late, self.bare, self.reference) = Default::default();
        (self.padded, self.pace) = (self.padded + 1, self.pace.max(self.crawl.take()));
        let is_long =
            self.padded >= FEWEST && cx.now >= self.turned.unwrap_or(self.began) + LONGEST;
        if self.padded >= self.length || is_long {
            (self.padded, self.stall_if_by) = (0, None);
            self.turned.replace(cx.now).map(|_| Outcome::Passed)
        } else {
            None
        }
    }

    /// `None` if the delays may have been a busy process's.
    fn diagnose(
        &self,
        [slow, congested]: [Duration; 2],
        primary: Duration,
        cx: &SteeringContext<'_>,
    ) -> Option<Outcome> {
        let (padded, bare) = (self.late.least, self.bare);
        let is_steady = bare.most <= bare.least + bare.least / 8;
        if padded > 4 * bare.least && padded > slow {
            let rate = rate_of(PADDING.into(), self.late.steady - bare.least);
            Some(Outcome::Sick(Sickness::Slow(rate)))
        } else if bare.least > HOPELESS_DELAY.max(congested) && !is_steady {
            Some(Outcome::Sick(Sickness::Backlog(bare.least)))
        } else if bare.least < cx.tolerance.distant() {
            (bare.least > primary && self.stall_if_by.is_none())
                .then_some(Outcome::Longer(bare.least.max(padded)))
        } else if bare.least > slow.max(primary) && is_steady {
            Some(Outcome::Sick(Sickness::Distant(bare.least)))
        } else {
            (bare.least > congested).then_some(Outcome::Congested)
        }
    }
}
