//! The test of one path: single round trips, then a transfer out, and then one back.

use std::collections::VecDeque;
use std::time::Duration;

use btl_core::Losses;

use super::ramp::Ramp;
use super::results::{Effort, Figures};
use crate::time::Time;
use crate::wire::LoadFrame;

/// The most requests that are unanswered at a time.
pub(super) const MOST_UNANSWERED: usize = 256;
/// These come first, and have no payload.
const BARE_TRIPS: u32 = 4;
/// The payload of the others. It is several packets, so that TCP repairs a loss without a timeout.
const TRIP_PAYLOAD: u16 = 4000;
/// More would prove nothing further, and each may have cost a timeout.
const ENOUGH_LOSSES: u32 = 6;
/// How long the last replies of a stage are waited for.
const DRAIN: Duration = Duration::from_millis(1500);
/// The same for the first reply of all.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

/// A few later trips are bare too, at no fixed period. Equal trips would keep step with a port that
/// drops every nth packet, which could then hit only acknowledgements and show no loss.
fn is_bare(trip: u32) -> bool {
    const GOLDEN_RATIO: u32 = 0x9E37_79B9;
    trip < BARE_TRIPS || trip.wrapping_mul(GOLDEN_RATIO) < u32::MAX / 8
}

/// When each stage stops sending.
struct Lengths {
    trips: u32,
    trips_time: Duration,
    /// A transfer needs both these, unless it has taken the longest time.
    bytes: u64,
    shortest: Duration,
    longest: Duration,
}

impl Lengths {
    fn of(effort: Effort) -> Self {
        let (trips, bytes, millis) = match effort {
            Effort::Long => (1024, u64::MAX, [500, 0, 150]),
            Effort::Normal => (256, 4 << 20, [50, 5, 100]),
            _ => (8, 128 << 10, [20, 0, 50]),
        };
        let [trips_time, shortest, longest] = millis.map(Duration::from_millis);
        Self {
            trips,
            trips_time,
            bytes,
            shortest,
            longest,
        }
    }
}

enum Stage {
    Trips(u32),
    /// With its direction: outward is 0.
    Transfer(usize, Ramp),
    /// One more round trip fetches the count of losses.
    Tally(bool),
    Over,
}

pub(super) struct RailTest {
    lengths: Lengths,
    longest_payload: u16,
    stage: Stage,
    began: Time,
    last_sent: Time,
    number: u32,
    /// Each with its payload in the stage's direction. Replies can overtake each other.
    unanswered: VecDeque<(u32, u16)>,
    /// Both ends' totals, at the first reply and at the latest.
    losses: Option<[Losses; 2]>,
    figures: Option<Figures>,
    has_transferred: bool,
}

impl RailTest {
    /// Its frames are numbered from `number`.
    pub fn new(now: Time, effort: Effort, number: u32, longest_payload: u16) -> Self {
        Self {
            lengths: Lengths::of(effort),
            longest_payload,
            stage: Stage::Trips(0),
            began: now,
            last_sent: now,
            number,
            unanswered: VecDeque::new(),
            losses: None,
            figures: None,
            has_transferred: false,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// Whether the next reply is its last.
    pub fn is_ending(&self) -> bool {
        matches!(self.stage, Stage::Tally(true))
    }

    /// `None` if it stalled before its transfers, and no loss explains that.
    pub fn figures(&self) -> Option<Figures> {
        (self.figures).filter(|it| self.has_transferred || it.lossy_trips > 0)
    }

    /// Whether the stage has more to send.
    fn goes_on(&self, now: Time) -> bool {
        let (lengths, time) = (&self.lengths, now.saturating_sub(self.began));
        match &self.stage {
            Stage::Trips(trips) => {
                let has_proof = self
                    .figures
                    .is_some_and(|it| it.lossy_trips >= ENOUGH_LOSSES);
                *trips <= BARE_TRIPS
                    || (*trips < lengths.trips && time < lengths.trips_time && !has_proof)
            }
            Stage::Transfer(_, ramp) => {
                let is_enough = ramp.sent() >= lengths.bytes && time >= lengths.shortest;
                ramp.sent() == 0 || (!is_enough && time < lengths.longest)
            }
            Stage::Tally(is_sent) => !is_sent,
            Stage::Over => false,
        }
    }

    /// The next request. [`note_sent`](Self::note_sent) must follow if the path takes it.
    pub fn next_request(&self, now: Time) -> Option<LoadFrame> {
        let is_quiet = self.unanswered.is_empty();
        (self.goes_on(now) && self.unanswered.len() < MOST_UNANSWERED).then_some(())?;
        let (payloads, counts) = match &self.stage {
            Stage::Trips(trip) if is_quiet && !is_bare(*trip) => ([TRIP_PAYLOAD; 2], true),
            Stage::Trips(_) | Stage::Tally(_) if is_quiet => ([0; 2], true),
            Stage::Transfer(0, ramp) => ([ramp.room(self.longest_payload)?, 0], false),
            Stage::Transfer(_, ramp) => ([0, ramp.room(self.longest_payload)?], false),
            _ => return None,
        };
        Some(LoadFrame {
            is_reply: false,
            number: self.number,
            len: payloads[0],
            wanted: payloads[1],
            losses: counts.then(Losses::default),
        })
    }

    pub fn note_sent(&mut self, now: Time, request: LoadFrame) {
        let len = request.len + request.wanted;
        self.unanswered.push_back((request.number, len));
        (self.number, self.last_sent) = (self.number.wrapping_add(1), now);
        match &mut self.stage {
            Stage::Trips(trips) => *trips += 1,
            Stage::Transfer(_, ramp) => ramp.note_sent(len),
            Stage::Tally(is_sent) => *is_sent = true,
            Stage::Over => {}
        }
    }

    /// `ours` gives this end's count of losses.
    pub fn handle_reply(
        &mut self,
        now: Time,
        reply: LoadFrame,
        ours: impl FnOnce() -> Option<Losses>,
    ) {
        let place = self.unanswered.iter().position(|it| it.0 == reply.number);
        let Some((_, len)) = place.and_then(|at| self.unanswered.remove(at)) else {
            return;
        };
        let figures = self.figures.get_or_insert_with(|| Figures {
            round_trip: Duration::MAX,
            ..Figures::default()
        });
        figures.bytes += u64::from(len);
        let totals = reply.losses.and_then(|theirs| {
            let ours = ours()?;
            let sum = |a: u64, b: u64| a.saturating_add(b);
            let totals = Losses::new(sum(ours.sent, theirs.sent), sum(ours.resent, theirs.resent));
            let [first, before] = self.losses.unwrap_or([totals; 2]);
            self.losses = Some([first, totals]);
            Some((first, totals, totals.resent > before.resent))
        });
        match (&mut self.stage, totals) {
            (Stage::Trips(_), _) => {
                figures.round_trip = figures.round_trip.min(now.saturating_sub(self.last_sent));
                if let Some((first, totals, has_lost)) = totals {
                    figures.packets = totals.sent.saturating_sub(first.sent);
                    figures.lost = totals.resent.saturating_sub(first.resent);
                    // A repeat that proves needless is taken off the count later.
                    let trips = u64::from(figures.lossy_trips) + u64::from(has_lost);
                    figures.lossy_trips = trips.min(figures.lost) as u32;
                }
            }
            (Stage::Transfer(_, ramp), _) => ramp.note_arrived(now, len),
            (_, Some((.., has_lost))) => figures.lost_when_full = has_lost,
            _ => {}
        }
    }

    /// Goes on to the next stage, if this one is done or out of time.
    pub fn advance(&mut self, now: Time) {
        let is_late = now >= self.poll_timeout();
        if !is_late && (self.goes_on(now) || !self.unanswered.is_empty()) {
            return;
        }
        if let (Stage::Transfer(way, ramp), Some(figures)) = (&self.stage, &mut self.figures) {
            let (rate, was_full) = ramp.finish(now, figures.round_trip);
            self.has_transferred = true;
            // The way back cannot be measured behind a backlog.
            figures.rates[*way..].fill(rate);
            figures.was_full[*way..].fill(was_full);
        }
        self.stage = match self.stage {
            _ if is_late => Stage::Over,
            Stage::Trips(_) => Stage::Transfer(0, Ramp::new(now)),
            Stage::Transfer(0, _) => Stage::Transfer(1, Ramp::new(now)),
            Stage::Transfer(..) => Stage::Tally(false),
            _ => Stage::Over,
        };
        (self.began, self.last_sent) = (now, now);
    }

    /// When it gives up.
    pub fn poll_timeout(&self) -> Time {
        let patience = |it: Figures| DRAIN + 4 * it.round_trip.min(FIRST_ANSWER);
        self.last_sent + self.figures.map_or(FIRST_ANSWER, patience)
    }
}
