//! The life of one rail: dialling with back-off, holding out, and proving.

use std::time::Duration;

use btl_core::wireup::{Allowance, late_handshake};
use btl_core::{Fault, FaultKind};

use super::{Time, earliest};
use crate::settings::Settings;

const FIRST_RETRY: Duration = Duration::from_millis(10);
/// Short, so that a repaired rail is soon back.
const LONGEST_RETRY: Duration = Duration::from_millis(400);
/// For a rail that never worked while another does, such as one over a bridge to nowhere.
const LONGEST_IDLE_RETRY: Duration = Duration::from_secs(30);
/// TCP waits this long to repeat a lost SYN, and ever longer after that. A new dial is quicker.
const REDIAL_PATIENCE: Duration = Duration::from_secs(1);
/// A rail that fails sooner than this after its return is flapping.
const STABLE: Duration = Duration::from_secs(5);
const MOST_DOUBLINGS: u32 = 8;
/// How long a standby that gave way is left alone, unless it is needed.
const REST: Duration = Duration::from_secs(30);
/// A standby that has never answered gets this many patient dials.
const PATIENT_FAILURES: u32 = 3;
/// How often a sender is told that its bytes are arriving. Several fit in a round of probes.
const RECEIPT_PERIOD: Duration = Duration::from_millis(250);
pub const MOST_PADDING: usize = 16 << 10;
/// The padding of each trial in a proof. A transport may carry frames of different sizes on
/// different queues, which recover from a fault one by one. Any trial but the last may have sat out
/// the fault in its queue, so only the last shows how the rail is now.
const PROOF: [usize; 4] = [MOST_PADDING, 2 << 10, 0, MOST_PADDING];
/// The place of the trial that has no padding.
const BARE: u32 = 2;

/// The padding of a trial, and of its echo.
pub fn trial_padding(stamp: u32) -> usize {
    PROOF[place_in_proof(stamp)]
}

fn place_in_proof(stamp: u32) -> usize {
    stamp as usize % PROOF.len()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// Has no connection.
    #[default]
    Down,
    /// Has a connection that is not trusted with traffic.
    Proving,
    Up,
}

#[derive(Debug, Clone, Copy)]
struct Trial {
    stamp: u32,
    sent: Time,
    /// When it was sent, or the rail last showed that bytes were moving.
    moved: Time,
    /// Its echo ends the proof.
    is_last: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Echoed {
    Stale,
    /// Send another trial, with this stamp.
    Again(u32),
    Proven,
}

#[derive(Debug, Default)]
pub struct RailHealth {
    pub standing: Standing,
    /// Since it last gave way, if it has.
    pub ever_up: bool,
    /// It has had a connection in this epoch.
    pub reached: bool,
    /// It gave way, and is wanted back although descriptors may be short.
    pub roused: bool,
    rests_until: Option<Time>,
    /// Dials that have failed in a row.
    pub failures: u32,
    /// Why the rail was last lost, or its last dial failed.
    pub fault: Option<Fault>,
    /// How much later than the others this rail may answer.
    pub round_trip: Duration,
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
    trial: Option<Trial>,
    proofs: u32,
    /// The round trip of the first trial of this proof.
    first_trip: Duration,
    /// Connections in a row that were made but never proven.
    unproven: u32,
}

impl RailHealth {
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

    /// Asks for a dial at `now`, in place of any that is under way.
    pub fn dial_afresh(&mut self, now: Time) {
        (self.dial_at, self.dialling) = (Some(now), false);
    }

    /// Has a refused dial repeated, even while the rail keeps an old connection.
    pub fn keep_dialling(&mut self, now: Time) {
        self.dial_at.get_or_insert(now + LONGEST_RETRY);
    }

    /// The rail gives way to others, and will start afresh.
    pub fn rest(&mut self, now: Time) {
        *self = Self {
            reached: self.reached,
            rests_until: Some(now + REST),
            proofs: self.proofs,
            ..Self::default()
        };
    }

    /// Ends a rest, since the better rails are in doubt.
    pub fn rouse(&mut self, now: Time) {
        if self.rests_until.take().is_some() {
            self.roused = true;
            self.dial_by(now);
        }
    }

    pub fn is_in_first_dial(&self) -> bool {
        self.dialling && !self.ever_up && self.failures == 0
    }

    /// True once for each dial that is due. It ends in `handle_connected` or `handle_dial_failed`.
    pub fn poll_dial(&mut self, now: Time) -> bool {
        let due = !self.dialling && self.redial_at().is_some_and(|at| at <= now);
        if due {
            (self.dial_at, self.dialling, self.doubted) = (None, true, true);
        }
        due
    }

    /// A connection whose trial goes unanswered may be wedged for good, so a new one is tried.
    fn redial_at(&self) -> Option<Time> {
        let patience = REDIAL_PATIENCE * (1 << self.unproven.saturating_sub(1).min(5));
        self.dial_at
            .or(self.trial.map(|trial| trial.moved + patience))
    }

    /// How long a dial may take. `slow` is for transports whose connects take many round trips.
    pub fn dial_patience(&self, slow: bool, settings: &Settings) -> Duration {
        match self.ever_up && !slow {
            true => settings
                .connect_timeout
                .min(REDIAL_PATIENCE + 4 * self.round_trip),
            false => settings.connect_timeout,
        }
    }

    /// What a dial gets beyond that, in case the path is slow. `spare` is as below.
    pub fn allowance(&self, now: Time, spare: bool, settings: &Settings) -> Allowance {
        Allowance {
            began: now,
            each_step: settings.connect_timeout * (1 << self.late_handshakes.min(MOST_DOUBLINGS)),
            longest: settings.longest_patience(),
            straggles: !spare || self.ever_up || self.failures < PATIENT_FAILURES,
        }
    }

    /// `spare` says that another rail is working.
    pub fn handle_dial_failed(&mut self, now: Time, fault: Fault, spare: bool) {
        (self.dial_at, self.dialling) = (None, false);
        self.late_handshakes += u32::from(fault == late_handshake());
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
        self.fault = Some(fault);
    }

    /// The connection that the rail has is alive after all. True if a dial should be cancelled.
    pub fn keep_connection(&mut self) -> bool {
        (self.dial_at, self.dialling) = (None, false);
        std::mem::take(&mut self.doubted)
    }

    /// Bytes are moving on the connection, and its trial may be behind them. Returns how long
    /// they have done so since the rail was demoted, if it was.
    pub fn handle_flow(&mut self, now: Time) -> Option<Duration> {
        self.trial.iter_mut().for_each(|trial| trial.moved = now);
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
        (self.dial_at, self.dialling, self.failures, self.trial) = (None, false, 0, None);
        (self.reached, self.roused, self.rests_until) = (true, false, None);
        (self.late_handshakes, self.doubted, self.flows_since) = (0, false, None);
        if !std::mem::replace(&mut self.ever_up, true) {
            self.standing = Standing::Up;
        } else if self.standing != Standing::Up {
            self.standing = Standing::Proving;
            self.unproven += 1;
        }
    }

    /// The rail has failed, and has kept its connection or not.
    pub fn handle_lost(&mut self, now: Time, fault: Fault, connected: bool, settings: &Settings) {
        let was_up = self.standing == Standing::Up;
        if was_up {
            let flapping = self
                .returned
                .is_some_and(|returned| now < returned + STABLE);
            self.flaps = if flapping {
                (self.flaps + 1).min(MOST_DOUBLINGS)
            } else {
                0
            };
            self.hold_until = now + settings.failback_delay * (1 << self.flaps);
        }
        self.standing = if connected {
            Standing::Proving
        } else {
            Standing::Down
        };
        if !connected {
            self.dial_by(if was_up { now } else { now + LONGEST_RETRY / 4 });
        }
        (self.trial, self.flows_since, self.fault) = (None, None, Some(fault));
    }

    /// The rail was taken away on purpose, which is no sign that it flaps.
    pub fn forgive(&mut self) {
        (self.flaps, self.returned, self.hold_until) = (0, None, Time::ZERO);
    }

    /// The stamp of a trial to send now. A rail is not held out when it is `needed`.
    ///
    /// Padding would keep a `slow` path from its work, so there one bare trial is the proof. So it is
    /// for a needed rail's new connection.
    pub fn poll_trial(
        &mut self,
        now: Time,
        needed: bool,
        slow: impl FnOnce() -> bool,
    ) -> Option<u32> {
        let due = self.trial_at(needed).is_some_and(|at| at <= now);
        due.then(|| {
            self.proofs = self.proofs.wrapping_add(1);
            let first = self.proofs.wrapping_mul(PROOF.len() as u32);
            match (needed && self.unproven > 0) || slow() {
                true => self.start_trial(now, first + BARE, true),
                false => self.start_trial(now, first, false),
            }
        })
    }

    fn trial_at(&self, needed: bool) -> Option<Time> {
        let untried = self.standing == Standing::Proving && self.trial.is_none();
        untried.then_some(if needed { Time::ZERO } else { self.hold_until })
    }

    fn start_trial(&mut self, now: Time, stamp: u32, is_last: bool) -> u32 {
        self.trial = Some(Trial {
            stamp,
            sent: now,
            moved: now,
            is_last,
        });
        stamp
    }

    pub fn handle_echo(&mut self, now: Time, stamp: u32) -> Echoed {
        match self.trial.take_if(|trial| trial.stamp == stamp) {
            None => Echoed::Stale,
            Some(Trial {
                sent,
                is_last: false,
                ..
            }) => {
                if place_in_proof(stamp) == 0 {
                    self.first_trip = now.saturating_sub(sent);
                }
                let is_last = place_in_proof(stamp) + 2 == PROOF.len();
                Echoed::Again(self.start_trial(now, stamp + 1, is_last))
            }
            Some(Trial { sent, .. }) => {
                // Either long trial may have met a fault, but a slow path delays both.
                if trial_padding(stamp) > 0 {
                    self.round_trip = now.saturating_sub(sent).min(self.first_trip);
                }
                (self.standing, self.returned) = (Standing::Up, Some(now));
                (self.unproven, self.failures) = (0, 0);
                Echoed::Proven
            }
        }
    }

    /// Whether a first message should still wait for this rail.
    pub fn is_hopeful(&self) -> bool {
        !self.ever_up
            && self.fault.as_ref().is_none_or(|fault| {
                matches!(fault.kind(), FaultKind::Rejected | FaultKind::Interrupted)
            })
    }

    pub fn poll_timeout(&self, needed: bool) -> Option<Time> {
        earliest([
            self.redial_at().filter(|_| !self.dialling),
            self.trial_at(needed),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails an up rail at `now`, and returns when it is trusted again.
    fn fail_and_prove(rail: &mut RailHealth, now: Time, settings: &Settings) -> Time {
        rail.handle_lost(now, Fault::failed("reset"), false, settings);
        assert!(rail.poll_dial(now));
        rail.handle_connected();
        assert_eq!(rail.standing, Standing::Proving);
        let due = rail.poll_timeout(false).unwrap();
        assert_eq!(
            rail.poll_trial(due - Duration::from_millis(1), false, || false),
            None
        );
        assert!(prove(rail, due).len() > 1, "one trial is no proof");
        due
    }

    /// Echoes every trial of a proof, and returns their paddings.
    fn prove(rail: &mut RailHealth, now: Time) -> Vec<usize> {
        let mut stamps = vec![rail.poll_trial(now, false, || false).unwrap()];
        while let Some(&stamp) = stamps.last()
            && let Echoed::Again(next) = rail.handle_echo(now, stamp)
        {
            assert_eq!(rail.handle_echo(now, stamp), Echoed::Stale);
            assert_eq!(rail.standing, Standing::Proving);
            stamps.push(next);
        }
        assert_eq!(rail.standing, Standing::Up);
        stamps.into_iter().map(trial_padding).collect()
    }

    #[test]
    fn a_proof_tries_small_middling_and_large_frames_even_after_a_broken_one() {
        let settings = Settings::new(&mca_params::Params::default());
        let (mut rail, later) = (RailHealth::default(), Time::from_secs(1));
        rail.handle_connected();
        rail.handle_lost(Time::ZERO, Fault::failed("silent"), true, &settings);
        let broken = rail.poll_trial(later, false, || false).unwrap();
        assert!(matches!(rail.handle_echo(later, broken), Echoed::Again(_)));
        rail.handle_connected();
        assert_eq!(prove(&mut rail, later), [16384, 2048, 0, 16384]);
    }

    #[test]
    fn a_flapping_rail_is_held_out_longer_each_time_until_it_is_stable() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut rail = RailHealth::default();
        rail.handle_connected();
        let mut now = Time::ZERO;
        for (uptime, hold) in [(1, 100), (1, 200), (1, 400), (1, 800), (6, 100)] {
            let failed = now + Duration::from_secs(uptime);
            now = fail_and_prove(&mut rail, failed, &settings);
            assert_eq!(now - failed, Duration::from_millis(hold));
        }
    }

    #[test]
    fn failed_dials_back_off_to_a_limit() {
        let mut rail = RailHealth::default();
        let waits = [10, 20, 40, 80, 160, 320, 400, 400].map(Duration::from_millis);
        for wait in waits {
            rail.handle_dial_failed(Time::ZERO, Fault::failed("no route"), false);
            assert_eq!(rail.poll_timeout(true), Some(wait));
        }
    }
}
