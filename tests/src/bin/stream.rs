//! Checked traffic that a script can watch and steer, for scenarios that break things under it.
//!
//! Each even rank sends windows of numbered messages to the next rank, which checks every byte
//! and replies. They go on until a file named `stop` exists, and rest while one named `pause`
//! does. Each rank keeps its state in `rankN.json`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use bml::mca_params::{Size, Value};
use bml::{Envelope, Job, Match, Peer, RailStatus, Source};
use clap::Parser;
use serde_json::{Value as Json, json};

/// Each message starts at another place in the pattern, so that a stale one cannot pass.
const SHIFTS: u64 = 4093;
const STOP: u64 = u64::MAX;

/// A rail that carries nothing for this many seconds is out of use.
const IDLE: f64 = 0.9;

/// When a rail was last taken into use. A script that polls the reports would see that late.
#[derive(Default)]
struct Usage {
    bytes: u64,
    moved_at: f64,
    since: Option<f64>,
}

impl Usage {
    fn note(&mut self, bytes: u64, now: f64) -> Option<f64> {
        if std::mem::replace(&mut self.bytes, bytes) < bytes
            && now - std::mem::replace(&mut self.moved_at, now) > IDLE
        {
            self.since = Some(now);
        }
        self.since
    }
}

#[derive(Parser)]
struct Options {
    /// The lengths of the messages, used in turn.
    #[arg(long, value_delimiter = ',', default_value = "8", value_parser = size)]
    sizes: Vec<usize>,
    /// Messages before each reply.
    #[arg(long, default_value_t = 1)]
    window: u64,
    /// Stop after this many windows.
    #[arg(long, default_value_t = u64::MAX)]
    rounds: u64,
    /// Send from and receive into `alloc_mem` memory.
    #[arg(long)]
    alloc_mem: bool,
    /// While paused, send one message and then call nothing, as a rank that computes would.
    #[arg(long)]
    send_before_pause: bool,
    /// Milliseconds between reports.
    #[arg(long, default_value_t = 20)]
    period: u64,
}

fn size(text: &str) -> Result<usize, String> {
    Size::parse(text).map(|size| size.bytes() as usize)
}

#[derive(Default)]
struct Progress {
    messages: AtomicU64,
    paused: AtomicBool,
    done: AtomicBool,
    /// Pauses of a millisecond or more between deliveries, as the time of day and the length.
    gaps: Mutex<Vec<(f64, f64)>>,
}

fn time_of_day() -> f64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64()
}

fn fill(buffer: &mut [u8]) {
    // A prime period, so that a chunk in the wrong place shows.
    let period: Vec<u8> = (0..65_521u32)
        .map(|i| (i.wrapping_mul(i).wrapping_mul(2_654_435_761) >> 19) as u8)
        .collect();
    buffer
        .chunks_mut(period.len())
        .for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
}

struct Stream<'a> {
    job: &'a Job,
    peer: Peer,
    options: &'a Options,
    progress: &'a Progress,
    pattern: &'a [u8],
}

impl Stream<'_> {
    fn message(&self, number: u64) -> &[u8] {
        let len = self.options.sizes[(number % self.options.sizes.len() as u64) as usize];
        &self.pattern[(number % SHIFTS) as usize..][..len]
    }

    /// The bytes of the messages that this rank has sent.
    fn payload_sent(&self) -> u64 {
        let (count, sizes) = (self.progress.messages.load(Relaxed), &self.options.sizes);
        let times = |place: u64| count.saturating_sub(place).div_ceil(sizes.len() as u64);
        let each = (0..)
            .zip(sizes)
            .map(|(place, len)| times(place) * *len as u64);
        each.sum::<u64>() * u64::from(self.job.rank().is_multiple_of(2))
    }

    fn send(&self) -> Result<()> {
        let mut number = 0;
        let mut looked = Instant::now();
        for round in 0..self.options.rounds {
            let mut end = (round + 1) * self.options.window;
            if looked.elapsed() >= Duration::from_millis(10) {
                looked = Instant::now();
                if Path::new("stop").exists() {
                    break;
                }
                if Path::new("pause").exists() {
                    number += self.rest(number)?;
                    end = end.max(number);
                }
            }
            for number in number..end {
                self.job.send(self.peer, number, self.message(number))?;
            }
            number = end;
            ensure!(
                self.job.recv(self.peer, Match::any_tag(), &mut [])?.tag == end,
                "a reply is out of order"
            );
            self.progress.messages.store(end, Relaxed);
        }
        Ok(self
            .job
            .send(self.peer, Envelope::tagged(STOP).with_data(number), &[])?)
    }

    /// Returns how many messages it sent.
    fn rest(&self, number: u64) -> Result<u64> {
        self.job.flush()?;
        self.progress.paused.store(true, Relaxed);
        let mut sent = 0;
        while Path::new("pause").exists() {
            if self.options.send_before_pause && sent == 0 && Path::new("send").exists() {
                self.job.send(self.peer, number, self.message(number))?;
                sent = 1;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        self.progress.paused.store(false, Relaxed);
        Ok(sent)
    }

    fn receive(&self, buffer: &mut [u8]) -> Result<()> {
        let mut last: Option<Instant> = None;
        for number in 0.. {
            // From any source, since a receive that names its peer would probe an idle channel.
            let message = self.job.recv(Source::Any, Match::any_tag(), buffer)?;
            if message.tag == STOP {
                ensure!(
                    message.data == Some(number),
                    "{number} messages arrived, of {:?}",
                    message.data
                );
                break;
            }
            if let Some(gap) = last
                .map(|last| last.elapsed())
                .filter(|gap| gap.as_millis() >= 1)
            {
                let mut gaps = self.progress.gaps.lock().unwrap();
                if gaps.len() < 10_000 {
                    gaps.push((time_of_day(), gap.as_secs_f64() * 1e3));
                }
            }
            ensure!(
                message.tag == number,
                "message {} came in place of {number}",
                message.tag
            );
            ensure!(
                &buffer[..message.len as usize] == self.message(number),
                "message {number} is damaged"
            );
            self.progress.messages.store(number + 1, Relaxed);
            if (number + 1).is_multiple_of(self.options.window) {
                self.job.send(self.peer, number + 1, &[])?;
            }
            last = Some(Instant::now());
        }
        Ok(())
    }

    fn report(&self, events: &mut Vec<Json>, usage: &mut HashMap<String, Usage>) -> Result<()> {
        let opened = time_of_day() - self.job.opened().elapsed().as_secs_f64();
        events.extend(std::iter::from_fn(|| self.job.next_event()).map(|event| {
            let at = opened + event.at.as_secs_f64();
            json!({"at": at, "kind": event.kind.as_str(), "from": event.from, "to": event.to, "cause": event.cause})
        }));
        let status = self.job.status(self.peer)?;
        let describe = |rail: &RailStatus| {
            let state = format!("{:?}", rail.state).to_lowercase();
            let bytes = rail.bytes_sent + rail.bytes_received;
            json!({"state": state, "bytes": bytes, "read": rail.bytes_read, "received": rail.bytes_received,
                "round_trip_us": rail.round_trip.map(|time| time.as_micros() as u64),
                "rate": rail.bytes_per_second, "losses": rail.losses_per_million})
        };
        // Where rails share a local module, the best one stands for it.
        let rails = status
            .rails
            .iter()
            .map(|rail| (rail.local.clone(), describe(rail)));
        // For scenarios in which a module has more than one rail.
        let pairs = status.rails.iter().rev().map(|rail| {
            let remote = rail.remote.as_deref().unwrap_or_default();
            (format!("{} {remote}", rail.local), describe(rail))
        });
        let mut bytes = HashMap::<_, u64>::new();
        for rail in &status.rails {
            *bytes.entry(rail.local.clone()).or_default() += rail.bytes_sent + rail.bytes_received;
        }
        let in_use_since = bytes.into_iter().map(|(module, bytes)| {
            let since = usage
                .entry(module.clone())
                .or_default()
                .note(bytes, time_of_day());
            (module, json!(since))
        });
        let in_use_since = serde_json::Map::from_iter(in_use_since);
        let pages = std::fs::read_to_string("/proc/self/statm")?;
        let mut report = json!({
            "at": time_of_day(),
            "messages": self.progress.messages.load(Relaxed),
            "payload": self.payload_sent(),
            "paused": self.progress.paused.load(Relaxed),
            "rails": rails.collect::<serde_json::Map<_, _>>(),
            "pairs": pairs.collect::<serde_json::Map<_, _>>(),
            "in_use_since": in_use_since,
            "failovers": status.failovers,
            "replayed": status.frames_replayed,
            "duplicates": status.duplicates_dropped,
            "replay_bytes": status.replay_bytes,
            "resident_pages": pages.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok()),
            "descriptors": std::fs::read_dir("/proc/self/fd")?.count(),
            "event_count": events.len(),
        });
        // The long lists would slow the reports, so only the last one has them whole.
        let done = self.progress.done.load(Relaxed);
        report["events"] = json!(
            events[if done {
                0
            } else {
                events.len().saturating_sub(8)
            }..]
        );
        if done {
            report["gaps"] = json!(*self.progress.gaps.lock().unwrap());
        }
        let name = format!("rank{}.json", self.job.rank());
        std::fs::write(format!("{name}.new"), report.to_string())?;
        Ok(std::fs::rename(format!("{name}.new"), name)?)
    }
}

fn main() -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        .init();
    let options = Options::parse();
    let job = Job::init()?;
    ensure!(job.size().is_multiple_of(2), "the ranks work in pairs");

    let longest = options.sizes.iter().copied().max().unwrap_or(0) + SHIFTS as usize;
    let allocate = || -> Result<Box<dyn std::ops::DerefMut<Target = [u8]>>> {
        Ok(if options.alloc_mem {
            Box::new(job.alloc_mem(longest)?)
        } else {
            Box::new(vec![0; longest])
        })
    };
    let (mut pattern, mut buffer) = (allocate()?, allocate()?);
    fill(&mut pattern);
    let progress = Progress::default();
    let stream = Stream {
        job: &job,
        peer: job.peer(job.rank() ^ 1),
        options: &options,
        progress: &progress,
        pattern: &pattern,
    };

    std::thread::scope(|scope| {
        let reporter = scope.spawn(|| {
            let (mut events, mut usage) = (Vec::new(), HashMap::new());
            while !progress.done.load(Relaxed) {
                stream.report(&mut events, &mut usage)?;
                std::thread::sleep(Duration::from_millis(options.period));
            }
            stream.report(&mut events, &mut usage)
        });
        let result = if job.rank().is_multiple_of(2) {
            stream.send()
        } else {
            stream.receive(&mut buffer)
        };
        let result = result.and_then(|()| Ok(job.close()?));
        progress.done.store(true, Relaxed);
        reporter
            .join()
            .expect("the reporter does not panic")
            .and(result)
    })
}
