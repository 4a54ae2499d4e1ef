//! Finds the faults that no device reports.
//!
//! When waiting work is overdue, a round of probes goes out on every path. Once the peer answers
//! on one, the others get a grace period, and then the peer is asked a second time which paths it
//! has heard. A path is demoted only if the peer answers that as well, so the peer was running,
//! and either end heard nothing on the path all the while. A peer that is stopped or busy answers
//! nowhere, and nothing moves.
//!
//! A round that draws no answer starts again. Only a path that was silent all through it is dialled
//! afresh, since on a slow path the answer may be far behind bytes that are still arriving.
//!
//! Either process can be stopped between two paths, as it sends or as it polls. So the verdict waits
//! for a poll of every path that begins after the second answer, and [`Responder`] takes the same care.

use std::time::Duration;

use super::responder::Responder;
use crate::bits::bits;
use crate::route::pairing::MAX_RAILS;
use crate::settings::Settings;
use crate::time::{Time, earliest};
use crate::wire::Signal;

/// A round with no answer starts again after this long, and idle probing slows to it.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Rounds grow to this on a slow path, or while new connections get no further than the old.
const LONGEST_ROUND: Duration = Duration::from_secs(32);
/// A slow path may be silent for this many of its round trips, as when TCP loses a repeat too.
const SLOW_ROUND_TRIPS: u32 = 16;
/// After this many new connections with no work finished, arriving bytes no longer count as progress.
const MOST_FRUITLESS: u32 = 8;
/// The most that reads in flight add to the grace period.
const LONGEST_READS: Duration = Duration::from_secs(3);

/// The work that waits on a peer. Sets of paths are bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Waiting {
    /// Frames are unacknowledged.
    pub acks: bool,
    /// No operation waits for those frames. The paths are probed, but the peer may stay silent.
    pub only_notices: bool,
    /// Large messages are being received.
    pub fetches: bool,
    /// These paths owe us parts of them.
    pub chunks: u16,
    /// The next move is the peer's: a receive from it, an offer to it, or a wait for its credit.
    pub peer: bool,
    /// A receive from any source could be waiting for it. It is asked seldom whether it lives.
    pub monitored: bool,
    /// How long the reads in flight, in either direction, could keep a probe waiting behind them.
    /// Unlike frames, they show no progress until they end.
    pub behind_reads: Duration,
    /// When an echo was sent that a path out of use has not returned, though another path has.
    pub echo: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finding {
    /// Ping every connected path with this number, and dial the others.
    Probe(u32),
    /// The same, and try new connections in place of these, on which nothing came in a whole round.
    Reconnect { probe: u32, paths: u16 },
    /// These paths stayed silent while another answered.
    Silent(u16),
    /// The peer timeout has passed.
    Dead,
}

#[derive(Debug)]
struct Round {
    began: Time,
    /// The paths that were connected then, and so are being tested.
    probed: u16,
    /// The paths that the peer says it has heard.
    vouched: u16,
    stage: WatchdogState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WatchdogState {
    Unanswered,
    Grace {
        until: Time,
    },
    AskedAgain {
        at: Time,
    },
    Answered,
    /// A poll of every path has been asked for, after which the verdict is given.
    LastLook,
}

#[derive(Debug, Default)]
pub(crate) struct Watchdog {
    // Set as frames arrive, and turned into times by the next `poll`.
    acks_moved: bool,
    messages_moved: bool,
    chunks_moved: u16,
    /// The paths heard since the last `spread`.
    fresh: u16,
    heard: bool,
    /// The paths whose connections the peer may not have taken up yet.
    unconfirmed: u16,
    heard_in_our_round: u16,
    /// The paths heard since the last `take_heard`.
    unreported: u16,
    /// When a path in use last moved part of a frame or of a chunk, in either direction.
    flowed_at: Time,
    /// How long the peer's answers seem to take.
    answer_time: Duration,
    /// The connections that paths have been given anew since work last moved.
    fruitless: u32,

    acks_since: Option<Time>,
    /// The same, while an operation depends on them.
    work_since: Option<Time>,
    fetches_since: Option<Time>,
    chunks_since: [Option<Time>; MAX_RAILS],
    peer_since: Option<Time>,
    echo_since: Option<Time>,
    only_monitored: bool,
    behind_reads: Duration,
    /// What slow paths add to the grace period.
    slack: Duration,
    /// Rounds in a row that found a healthy peer with nothing to say.
    idle_rounds: u32,
    /// Even. The second probe of a round has the odd number after it.
    probe: u32,
    round: Option<Round>,
    round_ended: Time,
    /// When the first probe since the last answer was sent.
    unanswered_since: Option<Time>,
    responder: Responder,
}

impl Watchdog {
    /// Anything at all has arrived on a path.
    #[inline]
    pub fn hear(&mut self, path: usize) {
        self.fresh |= 1 << path;
    }

    pub fn note_ack(&mut self) {
        self.acks_moved = true;
    }

    pub fn note_message(&mut self) {
        self.messages_moved = true;
    }

    pub fn note_chunk(&mut self, path: usize) {
        self.chunks_moved |= 1 << path;
    }

    /// Since when frames have waited with none acknowledged.
    pub fn acks_since(&self) -> Option<Time> {
        self.acks_since
    }

    /// Since when a path has owed parts of large messages, and brought none.
    pub fn chunks_since(&self, path: usize) -> Option<Time> {
        self.chunks_since[path]
    }

    /// Adds the newly heard paths to each record of them: our round's, the responder's and the unreported.
    fn spread(&mut self) {
        let fresh = std::mem::take(&mut self.fresh);
        self.heard |= fresh != 0;
        self.unconfirmed &= !fresh;
        self.heard_in_our_round |= fresh;
        self.unreported |= fresh;
        self.responder.hear(fresh);
    }

    /// The paths on which anything has arrived since this was last asked.
    pub fn take_heard(&mut self) -> u16 {
        self.spread();
        std::mem::take(&mut self.unreported)
    }

    /// Whether the peer has used the path's connection.
    pub fn is_confirmed(&self, path: usize) -> bool {
        self.unconfirmed & !self.fresh & 1 << path == 0
    }

    /// A path in use is moving bytes. Whatever else the peer owes may be queued behind them.
    pub fn handle_flow(&mut self, now: Time) {
        if self.fruitless < MOST_FRUITLESS {
            self.flowed_at = now;
        }
    }

    /// The paths that would be demoted if the grace period ended now.
    pub fn suspects(&self) -> u16 {
        match &self.round {
            Some(round) if matches!(round.stage, WatchdogState::Grace { .. }) => {
                round.probed & !(round.vouched & self.heard_in_our_round)
            }
            _ => 0,
        }
    }

    /// Lengthens the grace period by this, for as long as the present suspects remain.
    pub fn set_slack(&mut self, slack: Duration, settings: &Settings) {
        self.slack = slack.min(longest_round(settings));
    }

    /// A path has lost what was under way on its last connection.
    pub fn handle_replaced(&mut self) {
        self.fruitless = MOST_FRUITLESS.min(self.fruitless + 1);
    }

    /// True if the probe is new, and is to be answered by [`poll_pong`](Self::poll_pong).
    pub fn handle_ping(&mut self, probe: u32, path: usize) -> bool {
        self.spread();
        self.responder.handle_ping(probe, path)
    }

    /// The answer to a ping that is not new, for its own path.
    pub fn repeat_pong(&self, probe: u32) -> Option<Signal> {
        self.responder.repeat_pong(probe)
    }

    /// An answer for every path. Asked once in a full poll, after its polls.
    pub fn poll_pong(&mut self, now: Time, settings: &Settings) -> Option<Signal> {
        self.spread();
        self.responder.poll_pong(now, least_grace(settings))
    }

    /// Whether the next full poll must poll every module in full, and then look at this peer.
    pub fn needs_full_poll(&self) -> bool {
        let stage = self.round.as_ref().map(|round| round.stage);
        self.responder.needs_full_poll() || stage == Some(WatchdogState::LastLook)
    }

    /// `lag` is the longest round trip known for any of the other paths.
    pub fn handle_pong(
        &mut self,
        now: Time,
        probe: u32,
        heard: u16,
        lag: Duration,
        settings: &Settings,
    ) {
        self.unanswered_since = None;
        let Some(round) = self.round.as_mut().filter(|_| probe & !1 == self.probe) else {
            return;
        };
        round.vouched |= heard;
        match round.stage {
            WatchdogState::Unanswered => {
                let suspect = settings.suspect_timeout;
                self.answer_time = now.saturating_sub(round.began);
                if self.answer_time < suspect {
                    self.fruitless = 0;
                }
                let grace = least_grace(settings)
                    + self.answer_time.min(2 * suspect)
                    + (2 * lag).min(longest_round(settings));
                round.stage = WatchdogState::Grace { until: now + grace };
            }
            WatchdogState::AskedAgain { .. } if probe != self.probe => {
                round.stage = WatchdogState::Answered
            }
            _ => {}
        }
    }

    /// When the first of the probes that have drawn no answer was sent.
    pub fn unanswered_since(&self) -> Option<Time> {
        self.unanswered_since
    }

    /// How long probes have drawn no answer, not even a late one.
    pub fn unanswered_for(&self, now: Time) -> Duration {
        now.saturating_sub(self.unanswered_since.unwrap_or(now))
    }

    /// The probe that a path which has just connected should carry.
    pub fn open_probe(&self) -> Option<u32> {
        let asked_again = matches!(self.round.as_ref()?.stage, WatchdogState::AskedAgain { .. });
        Some(self.probe + u32::from(asked_again))
    }

    /// The probes so far had no connection to go on, so their silence says nothing.
    pub fn handle_first_contact(&mut self) {
        self.unanswered_since = None;
    }

    /// A path has a new connection.
    pub fn handle_connected(&mut self, path: usize) {
        self.spread();
        self.unconfirmed |= 1 << path;
        // The handshake was heard, and the peer's ping may have gone with the old connection.
        self.responder.hear(1 << path);
        self.excuse(path);
    }

    /// A path that had no room for a probe or an answer has some now.
    pub fn handle_unblocked(&mut self, path: usize) {
        self.excuse(path);
        self.responder.handle_unblocked(path);
    }

    /// The open round says nothing about this path.
    pub fn excuse(&mut self, path: usize) {
        if let Some(round) = &mut self.round {
            round.probed &= !(1 << path);
        }
    }

    /// Looks at the peer. Called once in a full poll, after its polls.
    pub fn poll(
        &mut self,
        now: Time,
        waiting: Waiting,
        connected: u16,
        settings: &Settings,
    ) -> Option<Finding> {
        self.spread();
        self.observe(now, waiting, settings);
        if self.dead_at(settings).is_some_and(|at| at <= now) {
            return Some(Finding::Dead);
        }
        let length = self.round_length(settings);
        let Some(round) = &mut self.round else {
            let overdue = self.overdue_at(settings).is_some_and(|at| at <= now);
            return overdue.then(|| Finding::Probe(self.begin_round(now, connected)));
        };
        let silent = round.probed & connected & !(round.vouched & self.heard_in_our_round);
        match round.stage {
            WatchdogState::Unanswered if waiting == Waiting::default() => self.end_round(now),
            WatchdogState::Unanswered | WatchdogState::AskedAgain { .. }
                if round.expiry(self.behind_reads + self.slack, length) <= now =>
            {
                // A peer that sends only probes, and answers none, does not hear us. It may be
                // unable to dial, since news of our addresses cannot reach it.
                let quiet_since = self.unanswered_since.unwrap_or(now).max(self.flowed_at);
                let paths = match now >= quiet_since + 2 * settings.connect_timeout {
                    true => round.probed,
                    false => round.probed & !self.heard_in_our_round,
                };
                // The peer runs, so its answer is probably on the way.
                if self.heard_in_our_round != 0 {
                    self.answer_time = length;
                }
                let probe = self.begin_round(now, connected);
                return Some(Finding::Reconnect { probe, paths });
            }
            WatchdogState::Unanswered => {}
            _ if silent == 0 => self.end_round(now),
            WatchdogState::Grace { until } if until + self.behind_reads + self.slack <= now => {
                round.stage = WatchdogState::AskedAgain { at: now };
                return Some(Finding::Probe(self.probe + 1));
            }
            WatchdogState::Answered => round.stage = WatchdogState::LastLook,
            WatchdogState::LastLook => {
                // The peer may have taken these up only now, so its answer there has had no grace.
                let late = self.unconfirmed & round.vouched;
                self.unconfirmed &= !late;
                self.end_round(now);
                return (silent & !late != 0).then_some(Finding::Silent(silent & !late));
            }
            WatchdogState::Grace { .. } | WatchdogState::AskedAgain { .. } => {}
        }
        None
    }

    pub fn poll_timeout(&self, settings: &Settings) -> Option<Time> {
        let next = match &self.round {
            Some(round) => {
                Some(round.expiry(self.behind_reads + self.slack, self.round_length(settings)))
            }
            None => self.overdue_at(settings),
        };
        let answer = self.responder.poll_timeout(least_grace(settings));
        earliest([next, answer, self.dead_at(settings)])
    }

    /// How long a probe is given to be answered.
    fn round_length(&self, settings: &Settings) -> Duration {
        let least = longest_pause(settings) * (1 << self.fruitless);
        least.max(2 * self.answer_time).min(longest_round(settings))
    }

    fn observe(&mut self, now: Time, waiting: Waiting, settings: &Settings) {
        let track = |since: &mut Option<Time>, waits: bool, moved: bool| {
            *since = waits.then(|| since.filter(|_| !moved).unwrap_or(now));
        };
        // It holds for the whole round, since the probe is still queued when the last read ends.
        let earlier = self
            .round
            .as_ref()
            .map_or(Duration::ZERO, |_| self.behind_reads);
        let most = LONGEST_READS.min(settings.peer_timeout / 8);
        self.behind_reads = earlier.max(waiting.behind_reads.min(most));
        let chunks_moved = std::mem::take(&mut self.chunks_moved);
        if chunks_moved != 0 || self.acks_moved || self.messages_moved {
            self.fruitless = 0;
        }
        let acks_moved = std::mem::take(&mut self.acks_moved);
        track(&mut self.acks_since, waiting.acks, acks_moved);
        let works = waiting.acks && !waiting.only_notices;
        track(&mut self.work_since, works, acks_moved);
        track(&mut self.fetches_since, waiting.fetches, chunks_moved != 0);
        track(
            &mut self.peer_since,
            waiting.peer || waiting.monitored,
            std::mem::take(&mut self.heard),
        );
        (self.only_monitored, self.echo_since) = (!waiting.peer, waiting.echo);
        for path in bits(u16::MAX) {
            let bit = 1 << path;
            track(
                &mut self.chunks_since[path],
                waiting.chunks & bit != 0,
                chunks_moved & bit != 0,
            );
        }
        if std::mem::take(&mut self.messages_moved) {
            self.idle_rounds = 0;
        }
    }

    fn overdue_at(&self, settings: &Settings) -> Option<Time> {
        let suspect = settings.suspect_timeout;
        let longest = longest_pause(settings).min(settings.peer_timeout / 4);
        let idle = match self.only_monitored {
            true => settings.peer_timeout / 8,
            false => longest.min(suspect * (1 << self.idle_rounds.min(10))),
        };
        let owed = earliest([
            self.acks_since,
            self.fetches_since,
            earliest(self.chunks_since),
            self.echo_since,
        ]);
        earliest([
            owed.map(|since| since.max(self.round_ended) + suspect),
            self.peer_since.map(|since| since + idle),
        ])
    }

    /// Pongs do not excuse a peer that owes acknowledgements or data, or a fault that spares
    /// probes could hang the channel for ever.
    fn dead_at(&self, settings: &Settings) -> Option<Time> {
        let since = earliest([self.work_since, self.fetches_since, self.peer_since])?;
        Some(since.max(self.flowed_at) + settings.peer_timeout)
    }

    fn begin_round(&mut self, now: Time, connected: u16) -> u32 {
        self.probe = self.probe.wrapping_add(2);
        self.heard_in_our_round = 0;
        self.unanswered_since.get_or_insert(now);
        self.round = Some(Round {
            began: now,
            probed: connected,
            vouched: 0,
            stage: WatchdogState::Unanswered,
        });
        self.probe
    }

    fn end_round(&mut self, now: Time) {
        (self.round, self.round_ended, self.unanswered_since) = (None, now, None);
        self.idle_rounds = self.idle_rounds.saturating_add(1);
    }
}

fn least_grace(settings: &Settings) -> Duration {
    settings.suspect_timeout / 2
}

fn longest_pause(settings: &Settings) -> Duration {
    LONGEST_PAUSE.max(4 * settings.suspect_timeout)
}

/// How long a path with this round trip may be silent before it is doubted.
pub(crate) fn slow_timeout(round_trip: Duration, settings: &Settings) -> Duration {
    (SLOW_ROUND_TRIPS * round_trip).min(longest_round(settings))
}

fn longest_round(settings: &Settings) -> Duration {
    LONGEST_ROUND
        .min(settings.peer_timeout / 8)
        .max(longest_pause(settings))
}

impl Round {
    fn expiry(&self, extra_grace: Duration, length: Duration) -> Time {
        match self.stage {
            WatchdogState::Unanswered => self.began + length,
            WatchdogState::Grace { until } => until + extra_grace,
            WatchdogState::AskedAgain { at } => at + length,
            WatchdogState::Answered | WatchdogState::LastLook => self.began,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWED: Waiting = Waiting {
        acks: true,
        only_notices: false,
        fetches: false,
        chunks: 0,
        peer: false,
        monitored: false,
        behind_reads: Duration::ZERO,
        echo: None,
    };

    fn ms(millis: u64) -> Time {
        Time::from_millis(millis)
    }

    /// A watchdog over two paths whose first probe has just been answered on path 1.
    fn answered_on_one(settings: &Settings) -> Watchdog {
        let mut dog = Watchdog::default();
        assert_eq!(dog.poll(ms(0), OWED, 0b11, settings), None);
        assert_eq!(dog.poll_timeout(settings), Some(ms(50)));
        assert_eq!(
            dog.poll(ms(50), OWED, 0b11, settings),
            Some(Finding::Probe(2))
        );
        dog.hear(1);
        dog.handle_pong(ms(50), 2, 0b10, Duration::ZERO, settings);
        assert_eq!(dog.poll(ms(74), OWED, 0b11, settings), None);
        assert_eq!(
            dog.poll(ms(75), OWED, 0b11, settings),
            Some(Finding::Probe(3))
        );
        dog
    }

    /// The finding after a second answer, and the full poll that follows it.
    fn verdict(dog: &mut Watchdog, now: Time, settings: &Settings) -> Option<Finding> {
        assert_eq!(dog.poll(now, OWED, 0b11, settings), None);
        dog.poll(now, OWED, 0b11, settings)
    }

    #[test]
    fn a_rail_that_was_polled_before_the_second_answer_came_is_polled_again() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut dog = answered_on_one(&settings);
        dog.handle_pong(ms(200), 3, 0b11, Duration::ZERO, &settings);
        assert_eq!(dog.poll(ms(200), OWED, 0b11, &settings), None);
        assert!(dog.needs_full_poll());
        dog.hear(0);
        assert_eq!(dog.poll(ms(200), OWED, 0b11, &settings), None);
        assert!(!dog.needs_full_poll());
    }

    #[test]
    fn a_rail_that_had_no_room_for_its_probe_is_not_judged() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut dog = answered_on_one(&settings);
        dog.handle_unblocked(0);
        dog.handle_pong(ms(76), 3, 0b10, Duration::ZERO, &settings);
        assert_eq!(verdict(&mut dog, ms(76), &settings), None);
    }

    #[test]
    fn a_peer_that_is_heard_and_never_answers_is_dialled_afresh_unless_data_flows() {
        let settings = Settings::new(&mca_params::Params::default());
        for (flows, wanted) in [(false, Some(7050)), (true, None)] {
            let mut dog = Watchdog::default();
            let redialled = (0..20_000).step_by(50).find(|&now| {
                dog.hear(0);
                if flows {
                    dog.handle_flow(ms(now));
                }
                let finding = dog.poll(ms(now), OWED, 1, &settings);
                matches!(finding, Some(Finding::Reconnect { paths: 1, .. }))
            });
            assert_eq!(redialled, wanted);
        }
    }

    #[test]
    fn silence_is_counted_across_rounds_until_any_answer() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut dog = Watchdog::default();
        for now in [0, 50, 1050, 2050] {
            dog.poll(ms(now), OWED, 0b11, &settings);
        }
        assert_eq!(dog.unanswered_for(ms(2050)), ms(2000));
        dog.handle_pong(ms(2100), 2, 0b11, Duration::ZERO, &settings);
        assert_eq!(dog.unanswered_for(ms(2200)), Duration::ZERO);
    }

    #[test]
    fn a_connection_is_not_replaced_until_it_has_had_a_whole_round() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut dog = Watchdog::default();
        dog.poll(ms(0), OWED, 0b01, &settings);
        let finding = dog.poll(ms(50), OWED, 0b01, &settings);
        assert_eq!(finding, Some(Finding::Probe(2)));
        dog.handle_connected(1);
        for (now, probe, paths) in [(1050, 4, 0b01), (2050, 6, 0b11)] {
            let finding = dog.poll(ms(now), OWED, 0b11, &settings);
            assert_eq!(finding, Some(Finding::Reconnect { probe, paths }));
        }
    }

    #[test]
    fn a_connection_that_moves_bytes_is_kept_and_its_rounds_grow() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut dog = Watchdog::default();
        dog.poll(ms(0), OWED, 0b11, &settings);
        dog.poll(ms(50), OWED, 0b11, &settings);
        for (now, probe) in [(1050, 4), (3050, 6), (7050, 8)] {
            assert_eq!(dog.poll_timeout(&settings), Some(ms(now)));
            dog.hear(0);
            dog.handle_flow(ms(now));
            let finding = dog.poll(ms(now), OWED, 0b11, &settings);
            assert_eq!(finding, Some(Finding::Reconnect { probe, paths: 0b10 }));
        }
    }

    #[test]
    fn moving_bytes_put_off_the_peer_timeout_unless_they_never_lead_anywhere() {
        let settings = Settings::new(&mca_params::Params::default());
        for (replacements, dies) in [(0, false), (MOST_FRUITLESS, true)] {
            let mut dog = Watchdog::default();
            dog.poll(ms(0), OWED, 1, &settings);
            (0..replacements).for_each(|_| dog.handle_replaced());
            dog.handle_flow(ms(299_000));
            let finding = dog.poll(ms(300_000), OWED, 1, &settings);
            assert_eq!(finding == Some(Finding::Dead), dies);
        }
    }

    #[test]
    fn a_rail_that_is_silent_in_either_direction_is_demoted() {
        let settings = Settings::new(&mca_params::Params::default());
        for (we_hear, they_hear, finding) in [
            (false, false, Some(Finding::Silent(0b01))),
            (true, false, Some(Finding::Silent(0b01))),
            (false, true, Some(Finding::Silent(0b01))),
            (true, true, None),
        ] {
            let mut dog = answered_on_one(&settings);
            dog.hear(usize::from(!we_hear));
            dog.handle_pong(
                ms(76),
                3,
                0b10 | u16::from(they_hear),
                Duration::ZERO,
                &settings,
            );
            assert_eq!(verdict(&mut dog, ms(76), &settings), finding);
        }
    }

    #[test]
    fn a_connection_that_the_peer_takes_up_late_gets_a_round_of_its_own() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut dog = Watchdog::default();
        dog.handle_connected(0);
        assert_eq!(dog.poll(ms(0), OWED, 0b11, &settings), None);
        for (began, probe, finding) in [(50, 2, None), (200, 4, Some(Finding::Silent(0b01)))] {
            for (now, probe) in [(ms(began), probe), (ms(began + 25), probe + 1)] {
                assert_eq!(
                    dog.poll(now, OWED, 0b11, &settings),
                    Some(Finding::Probe(probe))
                );
                dog.hear(1);
                dog.handle_pong(now, probe, 0b11, Duration::ZERO, &settings);
            }
            assert_eq!(verdict(&mut dog, ms(began + 25), &settings), finding);
        }
    }

    #[test]
    fn reads_in_flight_lengthen_the_grace_period() {
        let settings = Settings::new(&mca_params::Params::default());
        let reading = Waiting {
            behind_reads: ms(400),
            ..OWED
        };
        let mut dog = Watchdog::default();
        assert_eq!(dog.poll(ms(0), reading, 0b11, &settings), None);
        assert_eq!(
            dog.poll(ms(50), reading, 0b11, &settings),
            Some(Finding::Probe(2))
        );
        dog.hear(1);
        dog.handle_pong(ms(50), 2, 0b10, Duration::ZERO, &settings);
        assert_eq!(dog.poll(ms(474), OWED, 0b11, &settings), None);
        assert_eq!(dog.poll_timeout(&settings), Some(ms(475)));
        assert_eq!(
            dog.poll(ms(475), OWED, 0b11, &settings),
            Some(Finding::Probe(3))
        );
    }

    #[test]
    fn a_peer_that_stops_between_two_answers_loses_no_rail() {
        let settings = Settings::new(&mca_params::Params::default());
        let mut dog = answered_on_one(&settings);
        loop {
            let now = dog.poll_timeout(&settings).unwrap();
            match dog.poll(now, OWED, 0b11, &settings) {
                Some(Finding::Reconnect { .. }) => {}
                finding => break assert_eq!((finding, now), (Some(Finding::Dead), ms(300_000))),
            }
        }
    }
}
