//! Holds back the report of a lost path until it is known that the peer did not simply die.
//!
//! A process that dies breaks all its connections, one after another, and what it had sent can still
//! arrive afterwards. So hearing from it proves nothing, and it is asked a question of its own. Traffic
//! moves at once either way: only the event and the warning wait.

use std::time::Duration;

use btl_core::FaultKind;

use super::cause::Cause;
use super::death::{Evidence, LONGEST_GAP};
use super::event::{PathChange, PathId};
use crate::settings::Settings;
use crate::time::Time;
use crate::wire::PathSet;

/// A dead process's host would have reset a connection by then, once it had something to carry.
const RESET_TIME: Duration = Duration::from_secs(1);
/// The first dial may reach a listener that is about to close, and fail in any way.
const TELLING_DIALS: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct PendingReports {
    /// Oldest first, each with the number of the question that followed it.
    reports: Vec<(u32, PathChange)>,
    asked: u32,
    /// When they are given anyway, unless more signs of a death come.
    release_at: Time,
    look_at: Time,
    /// Dials of the lost paths that failed, and not as they do when a process has gone.
    failed_dials: u8,
    looks_dead: bool,
}

impl PendingReports {
    /// Whether a peer's death could have caused this.
    pub fn is_ambiguous(cause: &Cause) -> bool {
        matches!(cause, Cause::Fault(it) if matches!(it.kind(), FaultKind::Failed | FaultKind::Closed))
    }

    pub fn is_empty(&self) -> bool {
        self.reports.is_empty()
    }

    /// Returns the number to ask the peer for, on every path.
    pub fn hold(&mut self, report: PathChange, now: Time, settings: &Settings) -> u32 {
        if self.is_empty() {
            (self.failed_dials, self.looks_dead) = (0, false);
            self.release_at = now + settings.connect_timeout;
        }
        if (report.cause.as_ref()).is_some_and(|it| it.kind() == FaultKind::Closed) {
            self.suspect_until(now + settings.refusal_timeout + RESET_TIME);
        }
        (self.asked, self.look_at) = (self.asked.wrapping_add(1), now + RESET_TIME);
        self.reports.push((self.asked, report));
        self.asked
    }

    fn suspect_until(&mut self, time: Time) {
        (self.release_at, self.looks_dead) = (self.release_at.max(time), true);
    }

    fn paths(&self) -> PathSet {
        (self.reports.iter()).fold(0, |set, (_, it)| set | 1 << it.path)
    }

    pub fn handle_dial_failed(&mut self, now: Time, path: PathId, evidence: Evidence) {
        if evidence != Evidence::Nothing {
            self.suspect_until(now + LONGEST_GAP);
        } else if self.paths() & 1 << path != 0 {
            self.failed_dials = self.failed_dials.saturating_add(1);
        }
    }

    /// The reports that were held before the peer was asked this.
    pub fn handle_answer(&mut self, number: u32) -> Vec<PathChange> {
        let answered = self.reports.iter().position(|(asked, _)| *asked == number);
        let proved = self.reports.drain(..answered.map_or(0, |last| last + 1));
        proved.map(|(_, report)| report).collect()
    }

    /// A peer that has lost these paths too has outlived them.
    pub fn handle_demoted_there(&mut self, paths: PathSet) -> Vec<PathChange> {
        match self.paths() & !paths {
            0 => self.release(),
            _ => Vec::new(),
        }
    }

    /// `is_held` says whether the peer's host still keeps a connection open, as for a stopped process.
    pub fn poll(&mut self, now: Time, is_held: impl FnOnce() -> bool) -> Vec<PathChange> {
        if self.is_empty() {
            return Vec::new();
        }
        let looks = self.look_at <= now;
        if looks {
            self.look_at = now + RESET_TIME;
        }
        let is_the_path = self.failed_dials >= TELLING_DIALS && !self.looks_dead;
        match is_the_path || self.release_at <= now || (looks && is_held()) {
            true => self.release(),
            false => Vec::new(),
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        (!self.is_empty()).then(|| self.look_at.min(self.release_at))
    }

    pub fn release(&mut self) -> Vec<PathChange> {
        self.handle_answer(self.asked)
    }
}

#[cfg(test)]
mod tests {
    use btl_core::Fault;

    use super::*;
    use crate::status::EventKind;

    fn holding(paths: &[PathId]) -> PendingReports {
        let (mut pending, settings) = (PendingReports::default(), Settings::new(&<_>::default()));
        for &path in paths {
            let report = PathChange {
                kind: EventKind::RailDown,
                path,
                from: Some(0),
                to: None,
                cause: Some(Fault::failed("reset").into()),
                is_own_port: false,
            };
            pending.hold(report, Time::ZERO, &settings);
        }
        pending
    }

    #[test]
    fn an_answer_vouches_only_for_the_losses_before_its_question() {
        let mut pending = holding(&[0, 1]);
        assert_eq!(pending.handle_answer(7), []);
        assert_eq!(pending.handle_demoted_there(0b01), []);
        let paths = |reports: Vec<PathChange>| Vec::from_iter(reports.iter().map(|it| it.path));
        assert_eq!(paths(pending.handle_answer(1)), [0]);
        assert_eq!(paths(pending.handle_demoted_there(0b10)), [1]);
        assert_eq!(pending.poll_timeout(), None);
    }

    #[test]
    fn only_refusals_keep_a_report_back_for_long() {
        for (evidence, is_held, released) in [
            (Some(Evidence::Refusal), false, None),
            (Some(Evidence::Refusal), true, Some(1000)),
            (Some(Evidence::Nothing), false, Some(100)),
            (None, false, Some(3000)),
        ] {
            let mut pending = holding(&[0]);
            let found = (0..30_000).step_by(100).find(|&millis| {
                let now = Time::from_millis(millis);
                evidence.inspect(|it| pending.handle_dial_failed(now, 0, *it));
                !pending.poll(now, || is_held).is_empty()
            });
            assert_eq!(found, released, "{evidence:?}, {is_held}");
        }
    }
}
