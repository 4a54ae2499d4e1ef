//! Send, then compute: how long messages take when their sender makes no further call.

use std::time::Duration;

use anyhow::{Result, ensure};
use bml::{Job, Peer};
use rustix::time::{ClockId, clock_gettime};

use super::figure::{Figure, Metric};

const BURSTS: [u32; 4] = [1, 2, 8, 64];
/// How many bursts of each length are timed at a scale of 1.
const ROUNDS: f64 = 500.0;
/// A message is the time at which it was sent.
const LEN: usize = size_of::<u64>();

const DATA: u64 = 0;
const REPLY: u64 = 1;

/// Rank 0 sends, and rank 1 times the arrivals.
struct Pipeline<'a> {
    job: &'a Job,
    other: Peer,
    compute: Duration,
    rounds: usize,
}

pub fn measure(job: &Job, compute: Duration, scale: f64) -> Result<Vec<Figure>> {
    let pipeline = Pipeline {
        job,
        other: job.peer(1 - job.rank()),
        compute,
        rounds: ((ROUNDS * scale) as usize).max(5),
    };
    pipeline.check_clocks()?;
    let mut figures = Vec::new();
    for burst in BURSTS {
        let [every, tail] = pipeline.median_delays(burst, false)?;
        let [_, answered] = pipeline.median_delays(burst, true)?;
        let delays = [
            (Metric::Delay, every),
            (Metric::Tail, tail),
            (Metric::Answered, answered),
        ];
        figures.extend(delays.map(|(metric, nanos)| Figure {
            metric,
            len: LEN,
            burst: Some(burst),
            value: nanos as f64 / 1e3,
        }));
    }
    Ok(figures)
}

impl Pipeline<'_> {
    /// With one clock, each rank's reading lies between the two that the other takes around it.
    fn check_clocks(&self) -> Result<()> {
        let before = now();
        self.swap(0)?;
        let theirs = self.swap(now())?;
        let in_order = (before..=now()).contains(&theirs);
        let in_order_there = self.swap(in_order.into())? != 0;
        ensure!(
            in_order && in_order_there,
            "--pipeline needs ranks that share a clock; run both on one machine"
        );
        Ok(())
    }

    /// The median delay of all messages, and that of each burst's last, in nanoseconds.
    fn median_delays(&self, burst: u32, answered: bool) -> Result<[u64; 2]> {
        let warm_up = self.rounds / 10 + 1;
        if self.job.rank() == 0 {
            for _ in 0..warm_up + self.rounds {
                self.send_burst(burst, answered)?;
            }
            return Ok([self.receive(REPLY)?, self.receive(REPLY)?]);
        }

        let burst = burst as usize;
        // Not zeroes, so that its pages exist before the timing starts.
        let mut delays = vec![u64::MAX; (warm_up + self.rounds) * burst];
        for delays in delays.chunks_mut(burst) {
            self.receive_burst(delays, answered)?;
        }
        let timed = &mut delays[warm_up * burst..];
        let mut tails = Vec::from_iter(timed.chunks(burst).map(|delays| delays[burst - 1]));
        let medians = [median(timed), median(&mut tails)];
        for median in medians {
            self.send(REPLY, median)?;
        }
        Ok(medians)
    }

    fn send_burst(&self, burst: u32, answered: bool) -> Result<()> {
        for _ in 0..burst {
            self.send(DATA, now())?;
        }
        if answered {
            self.receive(REPLY)?;
        }
        let end = now() + self.compute.as_nanos() as u64;
        while now() < end {}
        Ok(())
    }

    fn receive_burst(&self, delays: &mut [u64], answered: bool) -> Result<()> {
        for delay in delays {
            let sent = self.receive(DATA)?;
            *delay = now().saturating_sub(sent);
        }
        if answered {
            self.send(REPLY, 0)?;
        }
        Ok(())
    }

    fn swap(&self, value: u64) -> Result<u64> {
        self.send(REPLY, value)?;
        self.receive(REPLY)
    }

    fn send(&self, tag: u64, value: u64) -> Result<()> {
        Ok(self.job.send(self.other, tag, &value.to_le_bytes())?)
    }

    fn receive(&self, tag: u64) -> Result<u64> {
        let mut bytes = [0; LEN];
        self.job.recv(self.other, tag, &mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }
}

/// In nanoseconds. An `Instant` cannot be sent to another process.
fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn median(values: &mut [u64]) -> u64 {
    *values.select_nth_unstable(values.len() / 2).1
}
