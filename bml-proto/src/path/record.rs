//! One path's history: how long it is bypassed, and when it is called degraded or well again.

use std::time::Duration;

use super::diagnosis::{Outcome, Sickness, Symptom};
use crate::time::Time;

/// The first hold is just long enough to see how the other paths cope.
const FIRST_HOLD: Duration = Duration::from_millis(32);
/// Short, so that a repaired path is soon back.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// Trouble that is further apart than this has separate causes.
const MEMORY: Duration = Duration::from_secs(10);
/// Losses may cost one part in this many of the time, and this much more in a burst.
const HICCUP_SHARE: u32 = 32;
const MOST_DEBT: Duration = Duration::from_millis(10);
const TRIALS_TO_DEGRADE: u32 = 3;
const STALLS_TO_DEGRADE: u32 = 4;
/// How long a degraded path must serve before it is called well. It doubles with each relapse.
const CONVALESCENCE: Duration = Duration::from_millis(400);
/// How long a path may lag after that has proved to be our own traffic's doing. It doubles too.
const EXCUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
struct Bypass {
    symptom: Symptom,
    /// What the path delivered while it lagged.
    rate: u64,
    /// What the other paths have delivered since, smoothed.
    rate_without: u64,
    hold_until: Time,
    is_booked: bool,
}

#[derive(Debug, Default)]
pub(super) struct Record {
    bypass: Option<Bypass>,
    /// When either end last kept traffic off it.
    avoided_at: Option<Time>,
    is_avoided: bool,
    relapses: u32,
    /// Since it was last bypassed.
    failed_trials: u32,
    /// Since it was last found congested.
    sick_trials: u32,
    stalls: u32,
    stalled_at: Option<Time>,
    /// When the time that its losses have cost will have been made up for.
    in_debt_until: Time,
    /// The packets that its transport had sent again when a stall was last counted.
    resent: u64,
    congested_at: Option<Time>,
    /// It may lag until then, if it delivers about this rate.
    excuse: Option<(Time, u64)>,
    excuses: u32,
    /// How much longer than another its echoes may take, since it is known to be longer.
    allowance: Duration,
    sickness: Option<Sickness>,
    episodes: u32,
    /// The application has been told that it is degraded.
    is_reported: bool,
}

impl Record {
    pub fn is_bypassed(&self) -> bool {
        self.bypass.is_some()
    }

    pub fn is_longer(&self) -> bool {
        !self.allowance.is_zero() || matches!(self.sickness, Some(Sickness::Distant(_)))
    }

    pub fn allowance(&self) -> Duration {
        self.allowance
    }

    pub fn allow_for(&mut self, round_trip: Duration) {
        self.allowance = 3 * round_trip;
    }

    pub fn sickness(&self) -> Option<Sickness> {
        self.sickness
    }

    pub fn is_reported(&self) -> bool {
        self.is_reported
    }

    pub fn set_reported(&mut self, is_reported: bool) {
        self.is_reported = is_reported;
    }

    /// Whether it has shown that it is sick or congested, rather than dead.
    pub fn is_alive(&self, now: Time) -> bool {
        let has_had_trial = self.is_bypassed() && self.failed_trials > 0;
        has_had_trial || self.is_reported || self.is_congested(now)
    }

    pub fn relapses(&self) -> u32 {
        self.relapses
    }

    pub fn has_stalled(&self, now: Time) -> bool {
        self.stalled_at.is_some_and(|at| now < at + MEMORY)
    }

    /// A loss has held work up for this long, and the transport has then repaired it.
    pub fn note_hiccup(&mut self, now: Time, lasted: Duration) {
        self.in_debt_until = self.in_debt_until.max(now) + HICCUP_SHARE * lasted.min(MOST_DEBT / 2);
    }

    /// The time that losses have cost lately, beyond the share that they may.
    pub fn debt(&self, now: Time) -> Duration {
        self.in_debt_until.saturating_sub(now) / HICCUP_SHARE
    }

    /// Whether its losses cost too much, beside a sibling with this debt.
    pub fn hiccups(&self, now: Time, sibling: Duration) -> bool {
        // One that has only just returned gets no second chance.
        let has_relapsed = self.has_stalled(now) && self.relapses > 0;
        let most = if has_relapsed {
            Duration::ZERO
        } else {
            MOST_DEBT
        };
        self.debt(now) > most.max(4 * sibling)
    }

    fn is_congested(&self, now: Time) -> bool {
        self.congested_at.is_some_and(|at| now < at + MEMORY)
    }

    pub fn excuses(&self, now: Time, rate: u64) -> bool {
        (self.excuse).is_some_and(|(until, usual)| now < until && rate >= usual / 2)
    }

    /// Says whether either end keeps traffic off the path now.
    pub fn note_avoided(&mut self, now: Time, is_avoided: bool) {
        let was_avoided = std::mem::replace(&mut self.is_avoided, is_avoided);
        if is_avoided && !was_avoided {
            match self.avoided_at.is_some_and(|at| now < at + MEMORY) {
                true => self.relapses = self.relapses.saturating_add(1),
                false => (self.relapses, self.stalls, self.sick_trials) = (0, 0, 0),
            }
            if self.avoided_at.is_some_and(|at| now > at + 6 * MEMORY) {
                self.episodes = 0;
            }
        }
        if is_avoided || was_avoided {
            self.avoided_at = Some(now);
        }
    }

    pub fn bypass(&mut self, now: Time, symptom: Symptom, rate: u64) {
        self.note_avoided(now, true);
        self.failed_trials = 0;
        if symptom == Symptom::Stalled {
            self.stalled_at = Some(now);
        }
        self.bypass = Some(Bypass {
            symptom,
            rate,
            rate_without: rate,
            hold_until: now + self.hold(),
            is_booked: false,
        });
    }

    fn hold(&self) -> Duration {
        let setbacks = self.relapses.saturating_add(self.failed_trials).min(3);
        LONGEST_HOLD.min(FIRST_HOLD * (1 << (2 * setbacks)))
    }

    /// The path is so slow that the gaps between its packets look like stalls.
    pub fn explain_stall(&mut self) {
        if let Some(bypass) = self
            .bypass
            .as_mut()
            .filter(|it| it.symptom == Symptom::Stalled)
        {
            bypass.symptom = Symptom::Slow;
        }
    }

    /// Its trial need not wait.
    pub fn hasten(&mut self, now: Time) {
        self.bypass.iter_mut().for_each(|it| it.hold_until = now);
    }

    /// Ends the bypass without a trial.
    pub fn lift(&mut self) {
        self.bypass = None;
    }

    /// The path has failed outright, which says more than anything here.
    pub fn handle_lost(&mut self) {
        (self.bypass, self.sickness, self.is_reported) = (None, None, false);
    }

    pub fn note_answer(&mut self, took: Duration) {
        if took < self.allowance / 8 {
            self.allowance = Duration::ZERO;
        }
    }

    /// The other paths deliver this rate.
    pub fn note_rate_without(&mut self, rate: u64) {
        (self.bypass.iter_mut())
            .for_each(|it| it.rate_without = it.rate_without - it.rate_without / 8 + rate / 8);
    }

    /// Traffic has resumed, so a rest that was chosen for an idle peer is too long.
    pub fn end_rest(&mut self, now: Time) {
        let latest = now + self.hold();
        if let Some(bypass) = self.bypass.as_mut().filter(|it| !it.is_booked) {
            bypass.hold_until = bypass.hold_until.min(latest);
        }
    }

    /// When its next trial is to be booked, or to begin.
    pub fn trial_at(&self) -> Option<Time> {
        Some(self.bypass?.hold_until)
    }

    /// Whether its trial may begin. `book` gives its turn, once the hold is over.
    pub fn poll_trial(&mut self, now: Time, book: impl FnOnce(u32) -> Time) -> bool {
        let Some(bypass) = self.bypass.as_mut().filter(|it| it.hold_until <= now) else {
            return false;
        };
        if !std::mem::replace(&mut bypass.is_booked, true) {
            bypass.hold_until = book(self.relapses);
        }
        bypass.hold_until <= now
    }

    /// `alone` says that no other path to the peer has stalled or lost packets lately. `resent` is the transport's
    /// count of packets sent again, if it keeps one. The next trial is no sooner than `rest`.
    pub fn handle_outcome(
        &mut self,
        (now, rest): (Time, Duration),
        outcome: Outcome,
        alone: bool,
        resent: Option<u64>,
    ) {
        let Some(bypass) = self.bypass.take() else {
            return;
        };
        let first_stalled = bypass.symptom == Symptom::Stalled && self.failed_trials == 0;
        let stalls = u32::from(first_stalled) + u32::from(outcome == Outcome::Stalled);
        let has_lost = resent.is_none_or(|it| it != std::mem::replace(&mut self.resent, it));
        self.stalls += if has_lost { stalls } else { 0 };
        match outcome {
            Outcome::Sick(_) => self.sick_trials += 1,
            Outcome::Congested => (self.sick_trials, self.congested_at) = (0, Some(now)),
            Outcome::Longer(round_trip) => {
                (self.sick_trials, self.congested_at) = (0, Some(now));
                self.allow_for(round_trip);
            }
            // A shaper's burst, or a busy process, can hide a sickness from one trial.
            Outcome::Passed | Outcome::Stalled | Outcome::Unclear => {}
        }
        let is_lossy = self.stalls >= STALLS_TO_DEGRADE && alone && !self.is_congested(now);
        match outcome {
            Outcome::Sick(sickness) if self.sick_trials >= TRIALS_TO_DEGRADE => {
                self.sickness = Some(sickness);
            }
            _ if is_lossy && stalls > 0 => _ = self.sickness.get_or_insert(Sickness::Lossy),
            _ => {}
        }
        if !matches!(outcome, Outcome::Passed | Outcome::Longer(_)) {
            self.failed_trials = self.failed_trials.saturating_add(1);
            self.bypass = Some(Bypass {
                hold_until: now + self.hold().max(rest),
                is_booked: false,
                ..bypass
            });
        } else if bypass.symptom != Symptom::Stalled && bypass.rate_without / 3 < bypass.rate / 2 {
            // The path is sound, and the others did no better.
            let length = EXCUSE * (1 << self.excuses.min(4));
            (self.excuse, self.excuses) = (Some((now + length, bypass.rate)), self.excuses + 1);
            (self.relapses, self.sick_trials) = (0, 0);
        }
    }

    /// When a degraded path will have served for long enough to be called well.
    pub fn well_at(&self) -> Option<Time> {
        let served_since = self.avoided_at.filter(|_| !self.is_avoided)?;
        (self.sickness).map(|_| served_since + CONVALESCENCE * (1 << self.episodes.min(7)))
    }

    pub fn handle_timeout(&mut self, now: Time) {
        if self.well_at().is_some_and(|at| at <= now) {
            (self.sickness, self.sick_trials) = (None, 0);
            self.episodes = self.episodes.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOW: Outcome = Outcome::Sick(Sickness::Slow(1000));

    fn ms(millis: u64) -> Time {
        Time::from_millis(millis)
    }

    /// Ends a trial as soon as the hold allows, and returns that time.
    fn try_out(record: &mut Record, outcome: Outcome, alone: bool, resent: Option<u64>) -> Time {
        let now = record.trial_at().unwrap();
        record.handle_outcome((now, Duration::ZERO), outcome, alone, resent);
        record.note_avoided(now, record.is_bypassed());
        now
    }

    #[test]
    fn holds_grow_to_a_second_and_a_verdict_takes_three_trials_in_a_row() {
        let mut record = Record::default();
        record.bypass(ms(0), Symptom::Slow, 1000);
        for (outcome, at, is_sick) in [
            (SLOW, 32, false),
            (SLOW, 160, false),
            (Outcome::Congested, 672, false),
            (SLOW, 1672, false),
            (SLOW, 2672, false),
            (SLOW, 3672, true),
            (Outcome::Passed, 4672, true),
        ] {
            assert_eq!(try_out(&mut record, outcome, true, None), ms(at));
            assert_eq!(record.sickness().is_some(), is_sick);
        }
        assert_eq!(record.well_at(), Some(ms(5072)));
    }

    #[test]
    fn a_sound_path_is_excused_only_if_its_traffic_did_no_better_elsewhere() {
        for (elsewhere, is_excused) in [(1400, true), (1600, false)] {
            let mut record = Record::default();
            record.bypass(ms(0), Symptom::Full, 1000);
            (0..50).for_each(|_| record.note_rate_without(elsewhere));
            let now = try_out(&mut record, Outcome::Passed, true, None);
            assert_eq!(record.excuses(now, 600), is_excused);
            assert!(!record.excuses(now, 400));
        }
    }

    #[test]
    fn stalls_make_a_path_lossy_only_if_it_alone_loses_packets() {
        for (alone, losses, is_lossy) in [(true, 1, true), (true, 0, false), (false, 1, false)] {
            let (mut record, mut now) = (Record::default(), ms(0));
            for stalls in 1..=u64::from(STALLS_TO_DEGRADE) {
                assert_eq!(record.sickness(), None);
                record.bypass(now, Symptom::Stalled, 0);
                now = try_out(&mut record, Outcome::Passed, alone, Some(losses * stalls));
            }
            assert_eq!(record.sickness(), is_lossy.then_some(Sickness::Lossy));
        }
    }
}
