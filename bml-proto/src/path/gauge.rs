//! Live estimates of one path: its round trip, its delivery rate and its losses.
//!
//! Round trips come from *echoes*, which the peer returns on the path that carried them. One is out
//! at a time, so they cannot pile up on a path that is stuck.

use std::time::Duration;

use btl_core::Losses;

use super::quota::Quota;
use super::rate::{rate_of, time_for};
use crate::time::Time;
use crate::wire::PathSet;

/// The padding of an echo that tests a path's rate as well as its distance.
pub(super) const PADDING: u16 = 16 << 10;
/// The delivery rate is measured over at least this long.
const RATE_WINDOW: Duration = Duration::from_millis(16);
/// A rate that is kept up for so many bytes is not the burst of a shaper.
const STRETCH: u64 = 512 << 10;
/// Losses fade once so many packets have been counted.
const LOSS_WINDOW: u64 = 4096;
/// More than the few that one outage draws from a connection's timer.
const MANY_LOSSES: u64 = 8;
const LOSS_MEMORY: Duration = Duration::from_secs(10);

/// An echo that has come back.
#[derive(Debug, Clone, Copy)]
pub(super) struct Echo {
    pub sent: Time,
    pub took: Duration,
    pub is_padded: bool,
    /// The paths on which the peer had heard anything since its last reply on this one.
    pub heard: PathSet,
}

/// What a path had delivered by some moment, outward and inward.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Mark {
    pub at: Time,
    bytes: [u64; 2],
    padding: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Gauge {
    number: u32,
    /// When the echo that is out was sent, and whether it is padded.
    pending: Option<(Time, bool)>,
    echo_mark: Mark,
    latest: Option<Echo>,
    /// The round trip with no queue and no busy process in it.
    least: Option<Duration>,
    smoothed: Option<Duration>,
    heard_at: Time,
    /// The paths heard since our last reply on this one.
    unreported: PathSet,

    delivered: [u64; 2],
    /// The padding of the echoes that have come back.
    padding: u64,
    window: Mark,
    /// Bytes a second in the busier direction, over the last window and at the most.
    rate: u64,
    peak: u64,
    /// The best rate over a whole stretch, and where the present one began.
    sustained: Option<u64>,
    stretch: Mark,
    /// The window has bytes that crossed long before, so its rate is no peak.
    has_lump: bool,
    backlog: u64,
    /// The longest backlog before the last echo was sent, and since.
    queued: [u64; 2],
    quota: Quota,
    /// A padded echo's start, and what it took beyond a bare one. The acknowledgement that came
    /// with it is counted only by the next sample.
    uncharged: Option<(Mark, Duration)>,

    counted: Option<Losses>,
    recent: Losses,
    lossy_until: Option<Time>,
}

impl Gauge {
    /// Starts an echo and gives its number, unless one is out.
    pub(super) fn begin_echo(&mut self, now: Time, padded: bool) -> Option<u32> {
        self.pending.is_none().then(|| {
            (self.number, self.pending) = (self.number.wrapping_add(1), Some((now, padded)));
            self.echo_mark = self.mark(now);
            self.queued = [self.queued[1], self.backlog];
            self.number
        })
    }

    /// `padding` is how much a padded echo has on this path.
    pub(super) fn handle_reply(&mut self, now: Time, number: u32, heard: PathSet, padding: u16) {
        let Some((sent, is_padded)) = self.pending.take_if(|_| number == self.number) else {
            return;
        };
        let took = now.saturating_sub(sent);
        self.latest = Some(Echo {
            sent,
            took,
            is_padded,
            heard,
        });
        if is_padded {
            let extra = took.saturating_sub(self.least_round_trip());
            self.uncharged = Some((self.echo_mark, extra.max(took / 16)));
        }
        self.least = Some(self.least.map_or(took, |least| least.min(took)));
        self.smoothed = Some(self.smoothed.map_or(took, |mean| (7 * mean + took) / 8));
        if is_padded {
            self.peak = self.peak.max(rate_of(padding.into(), took));
            self.padding += u64::from(padding);
        }
    }

    /// What was measured on one connection says little of the next.
    pub(super) fn handle_disconnected(&mut self) {
        (self.pending, self.latest, self.least) = (None, None, None);
        self.forget_losses();
    }

    /// What an outage has lost says nothing of the path once it is over.
    pub(super) fn forget_losses(&mut self) {
        (self.counted, self.recent, self.lossy_until) = Default::default();
    }

    /// When the echo that is out was sent.
    pub(super) fn pending_since(&self) -> Option<Time> {
        self.pending.map(|(sent, _)| sent)
    }

    /// Whether the echo that is out is padded.
    pub(super) fn is_padded(&self) -> bool {
        self.pending.is_some_and(|(_, is_padded)| is_padded)
    }

    /// The last echo, if it was sent no earlier than this.
    pub(super) fn echo_since(&self, time: Time) -> Option<Echo> {
        self.latest.filter(|echo| echo.sent >= time)
    }

    /// The last echo, if it is the one that was sent then.
    pub(super) fn echo_sent_at(&self, time: Time) -> Option<Echo> {
        self.latest.filter(|echo| echo.sent == time)
    }

    /// How long the last echo took, or the one that is out has taken so far.
    pub(super) fn delay(&self, now: Time) -> Duration {
        match self.pending_since() {
            Some(sent) => now.saturating_sub(sent),
            None => self.latest.map(|echo| echo.took).unwrap_or_default(),
        }
    }

    /// Zero until it is known.
    pub fn least_round_trip(&self) -> Duration {
        self.least.unwrap_or_default()
    }

    pub fn round_trip(&self) -> Option<Duration> {
        self.smoothed
    }

    pub(super) fn hear(&mut self, now: Time) {
        self.heard_at = now;
    }

    pub(super) fn heard_at(&self) -> Time {
        self.heard_at
    }

    /// These paths have been heard, which the next reply on this one is to say.
    pub(super) fn note_heard(&mut self, paths: PathSet) {
        self.unreported |= paths;
    }

    pub(super) fn unreported(&self) -> PathSet {
        self.unreported
    }

    pub(super) fn note_replied(&mut self) {
        self.unreported = 0;
    }

    pub(super) fn count_outward(&mut self, bytes: u64) {
        self.delivered[0] = self.delivered[0].saturating_add(bytes);
    }

    /// What the peer has read is known only when its receive ends.
    pub(super) fn count_lump(&mut self, bytes: u64) {
        self.count_outward(bytes);
        self.has_lump = true;
    }

    /// In both directions.
    pub(super) fn delivered(&self) -> u64 {
        self.delivered[0].saturating_add(self.delivered[1])
    }

    pub(super) fn count_inward(&mut self, bytes: u64) {
        self.delivered[1] = self.delivered[1].saturating_add(bytes);
    }

    pub(super) fn mark(&self, at: Time) -> Mark {
        let (bytes, padding) = (self.delivered, self.padding);
        Mark { at, bytes, padding }
    }

    /// The bytes delivered since then, in the busier direction.
    pub(super) fn bytes_since(&self, mark: Mark) -> u64 {
        let [outward, inward] = [0, 1].map(|way| self.delivered[way] - mark.bytes[way]);
        outward.max(inward)
    }

    pub(super) fn rate_since(&self, mark: Mark, now: Time) -> u64 {
        rate_of(self.bytes_since(mark), now.saturating_sub(mark.at))
    }

    /// The same, with the padding of races, which goes outward and takes the place of traffic.
    pub(super) fn gross_rate_since(&self, mark: Mark, now: Time) -> u64 {
        let outward =
            (self.delivered[0] - mark.bytes[0]).saturating_add(self.padding - mark.padding);
        rate_of(outward, now.saturating_sub(mark.at)).max(self.rate_since(mark, now))
    }

    /// Brings the rate up to date. `backlog` is the bytes that wait to cross the path.
    pub(super) fn sample(&mut self, now: Time, backlog: u64) {
        (self.backlog, self.queued[1]) = (backlog, backlog.max(self.queued[1]));
        self.quota
            .pay(now, self.delivered[0].max(self.delivered[1]));
        if let Some((mark, took)) = self.uncharged.take() {
            let bytes = self.bytes_since(mark).saturating_add(PADDING.into());
            self.quota.charge(PADDING.into(), rate_of(bytes, took));
        }
        self.lossy_until.take_if(|until| *until <= now);
        match self.bytes_since(self.stretch) {
            0 => self.stretch = self.mark(now),
            STRETCH.. if !self.has_lump => {
                self.sustained = self.sustained.max(Some(self.rate_since(self.stretch, now)));
                self.stretch = self.mark(now);
            }
            _ => {}
        }
        if now >= self.window.at + RATE_WINDOW {
            self.rate = self.rate_since(self.window, now);
            self.window = self.mark(now);
            if !std::mem::take(&mut self.has_lump) {
                self.peak = self.peak.max(self.rate);
            }
        }
    }

    /// Bytes a second lately. It shows what the path can do only if the path was kept full.
    pub fn rate(&self) -> u64 {
        self.rate
    }

    /// The same for people. An idle path is seldom sampled, and would show its last burst meanwhile.
    pub(super) fn current_rate(&self, now: Time) -> u64 {
        match now > self.window.at + Duration::from_secs(1) {
            true => self.rate_since(self.window, now),
            false => self.rate,
        }
    }

    pub(super) fn backlog(&self) -> u64 {
        self.backlog
    }

    /// What a padded echo would take at this rate, if it did not wait behind our own traffic.
    pub(super) fn cost_at(&self, rate: u64) -> Duration {
        self.least_round_trip() + time_for(PADDING.into(), rate)
    }

    /// What padding usually takes, while the path has no room for more.
    pub(super) fn rationed_cost(&self) -> Option<Duration> {
        (!self.may_pad()).then(|| self.cost_at(self.quota.rate()))
    }

    /// What the best of the last `count` padded echoes would have taken with none of our traffic ahead.
    pub(super) fn shown_cost(&self, count: usize) -> Option<Duration> {
        self.quota.best_of(count).map(|rate| self.cost_at(rate))
    }

    /// The least that the echo which is out will show, if it is padded.
    pub(super) fn pending_cost(&self, now: Time) -> Duration {
        let bytes = self
            .bytes_since(self.echo_mark)
            .saturating_add(PADDING.into());
        let waited = now.saturating_sub(self.pending_since().unwrap_or(now));
        time_for(PADDING.into(), rate_of(bytes, waited))
    }

    pub(super) fn may_pad(&self) -> bool {
        self.quota.has_room()
    }

    /// The part of the last echo's delay that falls to one padding's worth of what we sent before it.
    pub(super) fn delay_per_padding(&self, now: Time) -> Duration {
        let own = self.queued[0].saturating_add(u64::from(self.is_padded()) * u64::from(PADDING));
        time_for(
            PADDING.into(),
            rate_of(own.max(PADDING.into()), self.delay(now)),
        )
    }

    /// What a padded echo would take at the best rate that the path has ever shown.
    pub(super) fn best_cost(&self) -> Duration {
        self.cost_at(self.peak)
    }

    /// The same at the best rate that it has kept up, once it has carried enough to tell.
    pub(super) fn sustained_cost(&self) -> Option<Duration> {
        self.sustained.map(|rate| self.cost_at(rate))
    }

    /// Takes in the transport's running totals. True if it has sent a packet again since the last.
    pub(super) fn count_losses(&mut self, now: Time, totals: Losses) -> bool {
        let before = self.counted.unwrap_or(totals);
        self.counted = Some(Losses::new(totals.sent, totals.resent.max(before.resent)));
        let has_lost = totals.resent > before.resent;
        self.recent.sent += totals.sent.saturating_sub(before.sent);
        self.recent.resent += totals.resent.saturating_sub(before.resent);
        if self.recent.sent > LOSS_WINDOW {
            self.recent = Losses::new(self.recent.sent / 2, self.recent.resent / 2);
        }
        if has_lost && self.recent.resent >= MANY_LOSSES {
            self.lossy_until = Some(now + LOSS_MEMORY);
        }
        has_lost
    }

    pub(super) fn is_lossy(&self) -> bool {
        self.lossy_until.is_some()
    }

    /// Of a million packets, how many have lately been sent again, if the transport says.
    pub fn losses_per_million(&self) -> Option<u32> {
        let lost = self.recent.resent.min(self.recent.sent);
        let share = (u128::from(lost) * 1_000_000).checked_div(self.recent.sent.into())?;
        Some(share as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_raises_the_peak_but_hardly_the_sustained_rate() {
        let mut gauge = Gauge::default();
        gauge.sample(Time::from_secs(1), 0);
        gauge.count_inward(128 << 10);
        for tick in 1..=400 {
            gauge.count_inward(2000);
            gauge.sample(Time::from_millis(1000 + 20 * tick), 0);
        }
        let cost = gauge.cost_at(100_000);
        assert!(gauge.best_cost() < cost / 50);
        assert!((cost * 2 / 3..=cost).contains(&gauge.sustained_cost().unwrap()));
    }
}
