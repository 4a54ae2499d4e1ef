//! Watches a rank while its traffic runs: events, throughput for the plot, and the progress line.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use bml::{EventKind, Job, Peer};

use super::report::{Event, Findings, milliseconds};
use crate::args::Check;
use crate::output;

const PLOT_POINTS: u32 = 240;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
const MOST_BINS: usize = 1 << 14;
const MOST_EVENTS: usize = 1 << 16;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// The time that one point of the plot covers.
pub fn interval(args: &Check) -> Duration {
    (args.seconds.unwrap_or_default() / PLOT_POINTS).max(SHORTEST_INTERVAL)
}

pub struct Meter<'a> {
    job: &'a Job,
    sources: Vec<Peer>,
    origin: Instant,
    /// Set if there is to be a plot.
    bin: Option<Duration>,
    /// The length of the run, if there is to be a progress line.
    progress: Option<Duration>,
    /// The bytes received so far on each local rail, and when they were read.
    totals: BTreeMap<String, u64>,
    read_at: Instant,
    /// The time and the byte count of the latest progress line.
    shown: (Instant, u64),
}

impl<'a> Meter<'a> {
    pub fn new(job: &'a Job, args: &Check, origin: Instant, sources: Vec<Peer>) -> Self {
        Self {
            job,
            sources,
            origin,
            bin: args.plot.as_ref().map(|_| interval(args)),
            progress: args
                .seconds
                .filter(|_| job.rank() == 0 && std::io::stderr().is_terminal()),
            totals: BTreeMap::new(),
            read_at: origin,
            shown: (origin, 0),
        }
    }

    /// Takes a reading if one is due, and says when the next is.
    pub fn look(&mut self, now: Instant, findings: &mut Findings) -> Instant {
        let period = self
            .bin
            .map_or(PROGRESS_INTERVAL, |bin| (bin / 2).min(PROGRESS_INTERVAL));
        if now >= self.read_at + period {
            self.read(now, findings);
            self.show_progress(now, findings);
        }
        self.read_at + period
    }

    /// The payload that has crossed any rail so far, whole messages or not.
    pub fn bytes_moved(&self) -> u64 {
        let statuses = (self.job.peers_in_use().into_iter()).flat_map(|peer| self.job.status(peer));
        let rails = statuses.flat_map(|status| status.rails);
        rails
            .map(|rail| rail.bytes_sent + rail.bytes_received)
            .sum()
    }

    pub fn finish(&mut self, findings: &mut Findings) {
        let now = Instant::now();
        self.read(now, findings);
        findings.elapsed = now - self.origin;
        if self.progress.is_some() {
            output::note("\x1b[K");
        }
    }

    fn read(&mut self, now: Instant, findings: &mut Findings) {
        let events = std::iter::from_fn(|| self.job.next_event());
        let events = events
            .filter(|event| event.kind != EventKind::PeerClosed)
            .map(|event| Event {
                at_ms: milliseconds(
                    (self.job.opened() + event.at).saturating_duration_since(self.origin),
                ),
                rank: self.job.rank(),
                peer: event.peer.index(),
                kind: event.kind.as_str().to_owned(),
                text: event.to_string(),
                from: event.from,
                to: event.to,
                cause: event.cause,
            });
        findings
            .events
            .extend(events.take(MOST_EVENTS - findings.events.len()));

        let span = self.read_at - self.origin..now - self.origin;
        self.read_at = now;
        if self.bin.is_none() && self.progress.is_none() {
            return;
        }
        let mut totals = BTreeMap::new();
        let statuses = self
            .sources
            .iter()
            .filter_map(|peer| self.job.status(*peer).ok());
        for rail in statuses.flat_map(|status| status.rails) {
            *totals.entry(rail.local).or_default() += rail.bytes_received;
        }
        if let Some(bin) = self.bin {
            for (rail, total) in &totals {
                let fresh =
                    u64::saturating_sub(*total, self.totals.get(rail).copied().unwrap_or(0));
                let bins = findings.throughput.entry(rail.clone()).or_default();
                spread(
                    bins,
                    span.start.div_duration_f64(bin),
                    span.end.div_duration_f64(bin),
                    fresh,
                );
            }
        }
        self.totals = totals;
    }

    fn show_progress(&mut self, now: Instant, findings: &Findings) {
        let (before, bytes_before) = self.shown;
        let Some(length) = self.progress.filter(|_| now >= before + PROGRESS_INTERVAL) else {
            return;
        };
        let bytes: u64 = self.totals.values().sum();
        let rate = bytes.saturating_sub(bytes_before) as f64 / (now - before).as_secs_f64();
        let failovers = findings
            .events
            .iter()
            .filter(|event| event.is(EventKind::Failover));
        // The cursor goes back to the margin, so that a warning replaces the line.
        output::note(&format!(
            "\x1b[K{:.0} of {length:?}: rank 0 has received {}, at {}/s, with {}\r",
            (now - self.origin).as_secs_f64(),
            output::bytes(bytes),
            output::bytes(rate as u64),
            output::counted(failovers.count(), "failover"),
        ));
        self.shown = (now, bytes);
    }
}

/// Shares `bytes` among the bins that the time from `start` to `end`, in bins, overlaps.
fn spread(bins: &mut Vec<f64>, start: f64, end: f64, bytes: u64) {
    bins.resize((end.ceil() as usize).clamp(bins.len(), MOST_BINS), 0.0);
    for (index, bin) in bins.iter_mut().enumerate().skip(start as usize) {
        let overlap = end.min(index as f64 + 1.0) - start.max(index as f64);
        if overlap > 0.0 {
            *bin += bytes as f64 * overlap / (end - start);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_late_reading_is_shared_among_its_bins() {
        let mut bins = Vec::new();
        super::spread(&mut bins, 0.5, 2.5, 400);
        assert_eq!(bins, [100.0, 200.0, 100.0]);
    }
}
