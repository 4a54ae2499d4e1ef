//! Puts the primary to the test that a path has failed, before that path is called slow.
//!
//! In a trial the tested path sets the pace. That leaves an equal primary its shaper's burst, so each
//! of its echoes is many times quicker than it could keep up. Here they follow each other with no pause.

use std::time::Duration;

use super::context::SteeringContext;
use super::run::{LATE_TO_TELL, Run};
use super::tolerance::HOPELESS_BACKLOG;
use crate::path::diagnosis::Sickness;
use crate::path::event::PathId;
use crate::path::gauge::{Mark, PADDING};
use crate::path::route::Route;
use crate::time::Time;

pub(super) enum Comparison {
    /// The primary stays much faster than the path, whose sickness is this.
    Faster(Sickness),
    NoFaster,
    /// It is a little faster, or it has not answered.
    Unclear,
}

#[derive(Debug)]
pub(super) struct Control {
    primary: PathId,
    /// What a padded echo took on the path, and what that would mean.
    cost: Duration,
    sickness: Sickness,
    began: Mark,
    /// How many echoes the path passed before it fell behind.
    burst: u32,
    answered: u32,
    late: Run,
    sent: Option<Time>,
}

impl Control {
    pub fn new(
        began: Mark,
        primary: PathId,
        (cost, sickness): (Duration, Sickness),
        burst: u32,
    ) -> Self {
        Self {
            primary,
            cost,
            sickness,
            began,
            burst,
            answered: 0,
            late: Run::default(),
            sent: None,
        }
    }

    /// Takes in an echo that has come back, and sends the next.
    pub fn poll(
        &mut self,
        route: &mut Route,
        (path, primary): (PathId, PathId),
        padding: [bool; 2],
        cx: &SteeringContext<'_>,
    ) -> Option<Comparison> {
        let gauge = route[primary].gauge();
        if primary != self.primary {
            return Some(Comparison::Unclear);
        } else if gauge.pending_since().is_some() {
            return (cx.now >= self.poll_timeout()).then_some(Comparison::Unclear);
        }
        let is_quick = |took| self.cost > cx.tolerance.slow(&route[path], &route[primary], took);
        if let Some(echo) = self.sent.and_then(|sent| gauge.echo_sent_at(sent)) {
            self.answered += 1;
            // The primary's own traffic is part of what it has kept up.
            let traffic = gauge.bytes_since(self.began) / u64::from(PADDING);
            let carried = self
                .answered
                .saturating_add(traffic.try_into().unwrap_or(u32::MAX));
            if !is_quick(
                gauge
                    .shown_cost(1)
                    .map_or(echo.took, |it| it.min(echo.took)),
            ) {
                self.late.add(echo.took);
            } else if carried < self.wanted() {
                self.late = Run::default();
            } else {
                // Any pause refills the shaper, so only the whole time counts.
                let took = cx.now.saturating_sub(self.began.at);
                return Some(if is_quick(took / carried) {
                    Comparison::Faster(self.sickness)
                } else if took / (carried - self.burst) >= self.cost * 3 / 4 {
                    Comparison::NoFaster
                } else {
                    Comparison::Unclear
                });
            }
        }
        let is_known_slow = gauge
            .rationed_cost()
            .is_some_and(|it| it > cx.tolerance.stall() && !is_quick(it));
        if is_known_slow || self.late.is_telling(cx.tolerance) {
            return Some(Comparison::NoFaster);
        }
        route[primary].send_echo(cx.now, padding);
        self.sent = Some(cx.now);
        None
    }

    /// So many echoes that a burst like the path's cannot make an equal rate look three times as high.
    fn wanted(&self) -> u32 {
        self.burst + self.burst / 2 + LATE_TO_TELL
    }

    pub fn poll_timeout(&self) -> Time {
        self.sent.unwrap_or(self.began.at) + HOPELESS_BACKLOG
    }
}
