//! Puts the primary to the test that a path has failed, before that path is called slow.
//!
//! In a trial the tested path sets the pace. That leaves an equal primary its shaper's burst, so each
//! of its echoes is many times quicker than it could keep up. Here they follow each other with no pause.

use std::time::Duration;

use super::context::SteeringContext;
use super::run::Run;
use super::tolerance::HOPELESS_BACKLOG;
use crate::path::event::PathId;
use crate::path::route::Route;
use crate::time::Time;

pub(super) enum Comparison {
    /// The primary stays much faster than the path, whose rate is this.
    Faster(u64),
    NoFaster,
    /// The primary has not answered.
    Unknown,
}

#[derive(Debug)]
pub(super) struct Control {
    /// What a padded echo took on the path, and the rate that this shows.
    cost: Duration,
    rate: u64,
    /// The quick echoes that the primary has yet to show, and its late ones in a row.
    wanted: u32,
    late: Run,
    sent: Option<Time>,
    moved: Time,
}

impl Control {
    pub fn new(now: Time, (cost, rate): (Duration, u64), wanted: u32) -> Self {
        Self {
            cost,
            rate,
            wanted,
            late: Run::default(),
            sent: None,
            moved: now,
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
        if gauge.pending_since().is_some() {
            return (cx.now >= self.poll_timeout()).then_some(Comparison::Unknown);
        }
        if let Some(echo) = self.sent.and_then(|sent| gauge.echo_sent_at(sent)) {
            match self.cost > cx.tolerance.slow(&route[path], &route[primary], echo.took) {
                true => (self.wanted, self.late) = (self.wanted - 1, Run::default()),
                false => self.late.add(echo.took),
            }
        }
        if self.wanted == 0 {
            return Some(Comparison::Faster(self.rate));
        } else if self.late.is_telling(cx.tolerance) {
            return Some(Comparison::NoFaster);
        }
        route[primary].send_echo(cx.now, padding);
        (self.sent, self.moved) = (Some(cx.now), cx.now);
        None
    }

    pub fn poll_timeout(&self) -> Time {
        self.moved + HOPELESS_BACKLOG
    }
}
