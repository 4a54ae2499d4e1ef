//! Finds a rate from a transfer whose window widens as it goes.

use std::time::Duration;

use crate::time::Time;

const FIRST_WINDOW: u64 = 32 << 10;
const WIDEST_WINDOW: u64 = 2 << 20;
/// A peak must last for more bytes than a shaper lets through at once.
const PEAK_BYTES: u64 = 1 << 20;
/// Keeps the marks of a long transfer few.
const MARK_PERIOD: Duration = Duration::from_micros(100);

#[derive(Debug, Clone, Copy, Default)]
struct Mark {
    at: Time,
    sent: u64,
    arrived: u64,
}

#[derive(Debug)]
pub(super) struct Ramp {
    marks: Vec<Mark>,
    latest: Mark,
}

/// The queue that it builds takes a fraction of the time so far, however slow the path is.
fn window(arrived: u64) -> u64 {
    WIDEST_WINDOW.min(FIRST_WINDOW + arrived / 2)
}

fn rate(bytes: u64, time: Duration) -> u64 {
    (u128::from(bytes) * 1_000_000 / time.as_micros().max(1)) as u64
}

impl Ramp {
    pub fn new(now: Time) -> Self {
        let latest = Mark {
            at: now,
            ..Mark::default()
        };
        let marks = vec![latest];
        Self { marks, latest }
    }

    pub fn sent(&self) -> u64 {
        self.latest.sent
    }

    /// The length of the next frame, if the window has room for it.
    pub fn room(&self, longest: u16) -> Option<u16> {
        let Mark { sent, arrived, .. } = self.latest;
        let len = (window(arrived) / 8).min(longest.into());
        (sent - arrived + len <= window(arrived)).then_some(len as u16)
    }

    pub fn note_sent(&mut self, len: u16) {
        self.latest.sent += u64::from(len);
    }

    pub fn note_arrived(&mut self, now: Time, len: u16) {
        (self.latest.at, self.latest.arrived) = (now, self.latest.arrived + u64::from(len));
        match &mut self.marks[..] {
            [.., before, last] if last.at == now || now < before.at + MARK_PERIOD => {
                *last = self.latest;
            }
            _ => self.marks.push(self.latest),
        }
    }

    /// The rate up to `now`, and whether the path rather than the window has set it.
    pub fn finish(&self, now: Time, round_trip: Duration) -> (u64, bool) {
        let middle = (self.marks[0].at + now) / 2;
        let from = self.marks[self.marks.partition_point(|it| it.at <= middle).max(1) - 1];
        let sustained = rate(
            self.latest.arrived - from.arrived,
            now.saturating_sub(from.at),
        );
        let rate = sustained.max(self.peak());
        let is_full = 3 * rate < self::rate(window(from.arrived), round_trip);
        (rate, is_full)
    }

    /// A busy process lowers the mean, but seldom every part of it. Only bytes that both left and
    /// arrived within a span count, so replies that were held up cannot raise this.
    fn peak(&self) -> u64 {
        let late = (self.marks.iter()).filter(|it| it.arrived >= self.latest.arrived / 2);
        let span = |from: &Mark| {
            let end = (self.marks).partition_point(|it| it.arrived < from.sent + PEAK_BYTES);
            let to = self.marks.get(end)?;
            Some(rate(to.arrived - from.sent, to.at.saturating_sub(from.at)))
        };
        late.filter_map(span).max().unwrap_or(0)
    }
}
