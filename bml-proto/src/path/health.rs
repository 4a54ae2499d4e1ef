//! The life of one path: dialling with back-off, holding out, and proving.

use std::time::Duration;

use btl_core::FaultKind;
use btl_core::wireup::Allowance;

use super::cause::Cause;
use super::quarantine::Quarantine;
use crate::settings::Settings;
use crate::time::{Time, earliest};

const FIRST_RETRY: Duration = Duration::from_millis(10);
/// Short, so that a repaired path is soon back.
const LONGEST_RETRY: Duration = Duration::from_millis(400);
/// For a path that never worked while another does, such as one over a bridge to nowhere.
const LONGEST_IDLE_RETRY: Duration = Duration::from_secs(30);
/// TCP waits this long to repeat a lost SYN, and ever longer after that. A new dial is quicker.
const REDIAL_TIMEOUT: Duration = Duration::from_secs(1);
/// A path that fails sooner than this after its return is flapping.
const STABLE: Duration = Duration::from_secs(5);
const MOST_DOUBLINGS: u32 = 8;
/// How long a standby that gave way is left alone, unless it is needed.
const REST: Duration = Duration::from_secs(30);
/// A standby that has never answered gets this many patient dials.
const PATIENT_FAILURES: u32 = 3;
/// How often a sender is told that its bytes are arriving. Several fit in a round of probes.
const RECEIPT_PERIOD: Duration = Duration::from_millis(250);
pub(crate) const MOST_PADDING: usize = 16 << 10;
/// The padding of each challenge in a proof. A transport may carry frames of different sizes on
/// different queues, which recover from a fault one by one. Any challenge but the last may have sat out
/// the fault in its queue, so only the last shows how the path is now.
const PROOF: [usize; 4] = [MOST_PADDING, 2 << 10, 0, MOST_PADDING];
/// The place of the challenge that has no padding.
const BARE: u32 = 2;

/// The padding of a challenge, and of its response.
pub(crate) fn challenge_padding(number: u32) -> usize {
    PROOF[place_in_proof(number)]
}

fn place_in_proof(number: u32) -> usize {
    number as usize % PROOF.len()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Has no connection.
    #[default]
    Down,
    /// Has a connection that is not trusted with traffic.
    Proving,
    Up,
}

#[derive(Debug, Clone, Copy)]
struct Challenge {
    number: u32,
    sent: Time,
    /// When it was sent, or the path last showed that bytes were moving.
    moved: Time,
    /// Its response ends the proof.
    is_last: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answered {
    Stale,
    /// Send another challenge, with this number.
    Again(u32),
    Proven,
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    standing: Standing,
    /// Since it last gave way, if it has.
    ever_up: bool,
    /// It has had a connection in this epoch.
    reached: bool,
    /// It gave way, and is wanted back although descriptors may be short.
    recalled: bool,
    rests_until: Option<Time>,
    /// Dials that have failed in a row.
    failures: u32,
    /// Why the path was last lost, or its last dial failed.
    cause: Option<Cause>,
    /// How much later than the others this path may answer.
    round_trip: Duration,
    /// Handshakes in a row that were cut short after they had connected.
    late_handshakes: u32,
    next_receipt: Time,
    flows_since: Option<Time>,
    dial_at: Option<Time>,
    dialling: bool,
    /// A dial has been made since the connection last proved alive. It may still straggle.
    doubted: bool,
    flaps: u32,
    returned: Option<Time>,
    hold_until: Time,
    /// The end of the part of that hold which the user has asked for.
    least_hold_until: Time,
    quarantine: Quarantine,
    challenge: Option<Challenge>,
    proofs: u32,
    /// The round trip of the first challenge of this proof.
    first_trip: Duration,
    /// Connections in a row that were made but never proven.
    unproven: u32,
    faults: u64,
    alterations: u64,
}

impl Health {
    pub fn standing(&self) -> Standing {
        self.standing
    }

    pub fn was_ever_up(&self) -> bool {
        self.ever_up
    }

    pub fn was_reached(&self) -> bool {
        self.reached
    }

    pub fn is_recalled(&self) -> bool {
        self.recalled
    }

    pub fn is_resting(&self) -> bool {
        self.rests_until.is_some()
    }

    pub fn is_dialling(&self) -> bool {
        self.dialling
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.cause.as_ref()
    }

    /// Whether a failure now would count as flapping.
    pub fn has_just_returned(&self, now: Time) -> bool {
        self.returned
            .is_some_and(|returned| now < returned + STABLE)
    }

    /// Whether it failed again soon after it last came back.
    pub fn flaps(&self) -> bool {
        self.flaps > 0
    }

    /// The faults since the last call.
    pub fn take_faults(&mut self) -> u64 {
        std::mem::take(&mut self.faults)
    }

    pub fn alterations(&self) -> u64 {
        self.alterations
    }

    pub fn is_quarantined(&self, now: Time) -> bool {
        now < self.quarantine.until()
    }

    pub fn set_cause(&mut self, cause: Cause) {
        self.faults += u64::from(cause.is_fault());
        self.cause = Some(cause);
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    /// Asks for a dial no later than `at`, without cutting a back-off short.
    pub fn want_dial(&mut self, at: Time) {
        self.rests_until.take_if(|until| *until <= at);
        let idle = !self.dialling && self.rests_until.is_none();
        if idle && (self.dial_at.is_none() || self.failures == 0) {
            self.dial_by(at);
        }
    }

    /// Asks for a dial no later than `at`, since something has changed.
    pub fn dial_by(&mut self, at: Time) {
        self.dial_at = earliest([self.dial_at, Some(at)]);
    }

    /// Asks for a dial at `at`, in place of any that is due or under way.
    pub fn dial_afresh(&mut self, at: Time) {
        (self.dial_at, self.dialling) = (Some(at), false);
    }

    /// Cuts short the long back-off of a path that has never connected. False if it is in none.
    pub fn hurry(&mut self, at: Time) -> bool {
        let waits = !self.ever_up && self.failures > 0 && self.dial_at.is_some_and(|due| due > at);
        waits.then(|| self.dial_by(at)).is_some()
    }

    /// Has a refused dial repeated, even while the path keeps an old connection.
    pub fn keep_dialling(&mut self, now: Time) {
        self.dial_at.get_or_insert(now + LONGEST_RETRY);
    }

    /// The path gives way to others, and will start afresh.
    pub fn rest(&mut self, now: Time) {
        *self = Self {
            reached: self.reached,
            rests_until: Some(now + REST),
            proofs: self.proofs,
            faults: self.faults,
            alterations: self.alterations,
            ..Self::default()
        };
    }

    /// The path is drained, and has no connection. What befalls it meanwhile is not held against it.
    pub fn stand_down(&mut self) {
        *self = Self {
            ever_up: self.ever_up,
            reached: self.reached,
            round_trip: self.round_trip,
            proofs: self.proofs,
            faults: self.faults,
            alterations: self.alterations,
            ..Self::default()
        };
    }

    /// Ends a rest, since the better paths are in doubt.
    pub fn end_rest(&mut self, now: Time) {
        if self.rests_until.take().is_some() {
            self.recalled = true;
            self.dial_by(now);
        }
    }

    /// Has it dialled although nothing else needs it. Only if that `is_new` is a back-off cut short.
    pub fn summon(&mut self, now: Time, is_new: bool) {
        (self.rests_until, self.recalled) = (None, true);
        if !self.dialling && (is_new || self.dial_at.is_none()) {
            self.dial_by(now);
        }
    }

    pub fn is_in_first_dial(&self) -> bool {
        self.dialling && !self.ever_up && self.failures == 0
    }

    /// Whether a first connection is on its way, and nothing worse than a crossed dial has met it.
    pub fn is_still_meeting(&self) -> bool {
        let crossed = |cause: &Cause| cause.kind() == FaultKind::Interrupted;
        let harmless = self.failures < PATIENT_FAILURES && self.cause.as_ref().is_none_or(crossed);
        !self.ever_up && (self.dialling || self.dial_at.is_some()) && harmless
    }

    /// True once for each dial that is due. It ends in `handle_connected` or `handle_dial_failed`.
    pub fn poll_dial(&mut self, now: Time) -> bool {
        let due = !self.dialling && self.redial_at().is_some_and(|at| at <= now);
        if due {
            (self.dial_at, self.dialling, self.doubted) = (None, true, true);
        }
        due
    }

    /// A connection whose challenge goes unanswered may be wedged for good, so a new one is tried.
    fn redial_at(&self) -> Option<Time> {
        let timeout = REDIAL_TIMEOUT * (1 << self.unproven.saturating_sub(1).min(5));
        self.dial_at
            .or(self.challenge.map(|challenge| challenge.moved + timeout))
    }

    /// How long a dial may take. `slow` is for transports whose connects take many round trips.
    pub fn dial_timeout(&self, slow: bool, settings: &Settings) -> Duration {
        match self.ever_up && !slow {
            true => settings
                .connect_timeout
                .min(REDIAL_TIMEOUT + 4 * self.round_trip),
            false => settings.connect_timeout,
        }
    }

    /// What a dial gets beyond that, in case the path is slow. `spare` is as below.
    pub fn allowance(&self, now: Time, spare: bool, settings: &Settings) -> Allowance {
        Allowance {
            began: now,
            each_step: settings.connect_timeout * (1 << self.late_handshakes.min(MOST_DOUBLINGS)),
            longest: settings.longest_timeout(),
            straggles: !spare || self.ever_up || self.failures < PATIENT_FAILURES,
        }
    }

    /// `spare` says that another path is working.
    pub fn handle_dial_failed(&mut self, now: Time, cause: Cause, spare: bool) {
        (self.dial_at, self.dialling) = (None, false);
        self.late_handshakes += u32::from(cause.kind() == FaultKind::Stalled);
        if self.standing == Standing::Up {
            return;
        }
        let longest = if spare && !self.ever_up {
            LONGEST_IDLE_RETRY
        } else {
            LONGEST_RETRY
        };
        self.dial_at = Some(now + longest.min(FIRST_RETRY * (1 << self.failures.min(12))));
        self.failures = self.failures.saturating_add(1);
        self.cause = Some(cause);
    }

    /// The connection that the path has is alive after all. True if a dial should be cancelled.
    pub fn keep_connection(&mut self) -> bool {
        (self.dial_at, self.dialling) = (None, false);
        std::mem::take(&mut self.doubted)
    }

    /// Bytes are moving on the connection, and its challenge may be behind them. Returns how long
    /// they have done so since the path was demoted, if it was.
    pub fn handle_flow(&mut self, now: Time) -> Option<Duration> {
        self.challenge
            .iter_mut()
            .for_each(|challenge| challenge.moved = now);
        let demoted = self.standing == Standing::Proving;
        demoted.then(|| now.saturating_sub(*self.flows_since.get_or_insert(now)))
    }

    /// Whether to tell the sender now that its bytes are arriving.
    pub fn poll_receipt(&mut self, now: Time) -> bool {
        let due = self.next_receipt <= now;
        if due {
            self.next_receipt = now + RECEIPT_PERIOD;
        }
        due
    }

    /// A first connection is trusted on its handshake alone, so that start-up is not slowed.
    pub fn handle_connected(&mut self) {
        (self.dial_at, self.dialling, self.failures, self.challenge) = (None, false, 0, None);
        (self.reached, self.recalled, self.rests_until) = (true, false, None);
        (self.late_handshakes, self.doubted, self.flows_since) = (0, false, None);
        if !std::mem::replace(&mut self.ever_up, true) {
            self.standing = Standing::Up;
        } else if self.standing != Standing::Up {
            self.standing = Standing::Proving;
            self.unproven += 1;
        }
    }

    /// The path has failed, and has kept its connection or not.
    pub fn handle_lost(&mut self, now: Time, cause: Cause, connected: bool, settings: &Settings) {
        let was_up = self.standing == Standing::Up;
        if was_up {
            self.faults += u64::from(cause.is_fault());
            let flapping = self.has_just_returned(now);
            self.flaps = if flapping {
                (self.flaps + 1).min(MOST_DOUBLINGS)
            } else {
                0
            };
            self.hold_until = now + settings.failback_delay * (1 << self.flaps);
            self.least_hold_until = now + settings.failback_delay;
        }
        self.standing = if connected {
            Standing::Proving
        } else {
            Standing::Down
        };
        if !connected {
            self.dial_by(if was_up { now } else { now + LONGEST_RETRY / 4 });
        }
        (self.challenge, self.flows_since, self.cause) = (None, None, Some(cause));
    }

    /// Either end has found bytes altered on the path.
    pub fn handle_altered(&mut self, now: Time, settings: &Settings) {
        self.alterations += 1;
        self.quarantine.strike(now, settings);
    }

    /// Whether only its past keeps it from being challenged.
    pub fn is_held(&self, now: Time) -> bool {
        (self.challenge_at(false)).is_some_and(|at| at > now.max(self.least_hold_until))
    }

    /// Ends what its past has added to its hold, since the path in use is worse.
    pub fn pardon(&mut self, now: Time) {
        self.hold_until = self.hold_until.min(self.least_hold_until);
        self.quarantine.cut_short(now);
    }

    /// The path was taken away on purpose, which is no sign that it flaps.
    pub fn forgive(&mut self) {
        (self.flaps, self.returned, self.hold_until) = (0, None, Time::ZERO);
    }

    /// The number of a challenge to send now. A path is not held out when it is `needed`.
    ///
    /// Padding would keep a `slow` path from its work, so there one bare challenge is the proof. So it is
    /// for a needed path's new connection.
    pub fn poll_challenge(
        &mut self,
        now: Time,
        needed: bool,
        slow: impl FnOnce() -> bool,
    ) -> Option<u32> {
        let due = self.challenge_at(needed).is_some_and(|at| at <= now);
        due.then(|| {
            self.proofs = self.proofs.wrapping_add(1);
            let first = self.proofs.wrapping_mul(PROOF.len() as u32);
            match (needed && self.unproven > 0) || slow() {
                true => self.start_challenge(now, first + BARE, true),
                false => self.start_challenge(now, first, false),
            }
        })
    }

    fn challenge_at(&self, needed: bool) -> Option<Time> {
        let untried = self.standing == Standing::Proving && self.challenge.is_none();
        let held = self.hold_until.max(self.quarantine.until());
        untried.then_some(if needed { Time::ZERO } else { held })
    }

    fn start_challenge(&mut self, now: Time, number: u32, is_last: bool) -> u32 {
        self.challenge = Some(Challenge {
            number,
            sent: now,
            moved: now,
            is_last,
        });
        number
    }

    pub fn handle_response(&mut self, now: Time, number: u32) -> Answered {
        match self
            .challenge
            .take_if(|challenge| challenge.number == number)
        {
            None => Answered::Stale,
            Some(Challenge {
                sent,
                is_last: false,
                ..
            }) => {
                if place_in_proof(number) == 0 {
                    self.first_trip = now.saturating_sub(sent);
                }
                let is_last = place_in_proof(number) + 2 == PROOF.len();
                Answered::Again(self.start_challenge(now, number + 1, is_last))
            }
            Some(Challenge { sent, .. }) => {
                // Either long challenge may have met a fault, but a slow path delays both.
                if challenge_padding(number) > 0 {
                    self.round_trip = now.saturating_sub(sent).min(self.first_trip);
                }
                (self.standing, self.returned) = (Standing::Up, Some(now));
                (self.unproven, self.failures) = (0, 0);
                Answered::Proven
            }
        }
    }

    /// Whether a first message should still wait for this path.
    pub fn is_hopeful(&self) -> bool {
        !self.ever_up
            && self.cause.as_ref().is_none_or(|cause| {
                matches!(
                    cause.kind(),
                    FaultKind::Rejected | FaultKind::Interrupted | FaultKind::Stalled
                )
            })
    }

    pub fn poll_timeout(&self, needed: bool) -> Option<Time> {
        earliest([
            self.redial_at().filter(|_| !self.dialling),
            self.challenge_at(needed),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails an up path at `now`, and returns when it is trusted again.
    fn fail_and_prove(path: &mut Health, now: Time, settings: &Settings) -> Time {
        path.handle_lost(now, Cause::Silent, false, settings);
        assert!(path.poll_dial(now));
        path.handle_connected();
        assert_eq!(path.standing, Standing::Proving);
        let due = path.poll_timeout(false).unwrap();
        assert_eq!(
            path.poll_challenge(due - Duration::from_millis(1), false, || false),
            None
        );
        assert!(prove(path, due).len() > 1, "one challenge is no proof");
        due
    }

    /// Answers every challenge of a proof, and returns their paddings.
    fn prove(path: &mut Health, now: Time) -> Vec<usize> {
        let mut numbers = vec![path.poll_challenge(now, false, || false).unwrap()];
        while let Some(&number) = numbers.last()
            && let Answered::Again(next) = path.handle_response(now, number)
        {
            assert_eq!(path.handle_response(now, number), Answered::Stale);
            assert_eq!(path.standing, Standing::Proving);
            numbers.push(next);
        }
        assert_eq!(path.standing, Standing::Up);
        numbers.into_iter().map(challenge_padding).collect()
    }

    #[test]
    fn a_proof_tries_small_middling_and_large_frames_even_after_a_broken_one() {
        let settings = Settings::new(&mca_params::Params::default());
        let (mut path, later) = (Health::default(), Time::from_secs(1));
        path.handle_connected();
        path.handle_lost(Time::ZERO, Cause::Silent, true, &settings);
        let broken = path.poll_challenge(later, false, || false).unwrap();
        assert!(matches!(
            path.handle_response(later, broken),
            Answered::Again(_)
        ));
        path.handle_connected();
        assert_eq!(prove(&mut path, later), [16384, 2048, 0, 16384]);
    }

    #[test]
    fn a_flapping_path_is_held_out_longer_each_time_until_it_is_stable() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut path = Health::default();
        path.handle_connected();
        let mut now = Time::ZERO;
        for (uptime, hold) in [(1, 100), (1, 200), (1, 400), (1, 800), (6, 100)] {
            let failed = now + Duration::from_secs(uptime);
            now = fail_and_prove(&mut path, failed, &settings);
            assert_eq!(now - failed, Duration::from_millis(hold));
        }
    }

    #[test]
    fn failed_dials_back_off_to_a_limit() {
        let mut path = Health::default();
        let waits = [10, 20, 40, 80, 160, 320, 400, 400].map(Duration::from_millis);
        for wait in waits {
            path.handle_dial_failed(Time::ZERO, Cause::Silent, false);
            assert_eq!(path.poll_timeout(true), Some(wait));
        }
    }
}
