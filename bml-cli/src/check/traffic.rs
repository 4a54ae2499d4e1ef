//! Drives all of a rank's lanes until their streams have ended.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use bml::mca_params::Value;
use bml::{ErrorKind, Job};

use super::lane::{Lane, Script, TAG};
use super::meter::Meter;
use super::payload::Block;
use super::report::Findings;
use super::transfers::{Done, Transfers};
use crate::args::{Check, Pattern};

/// They lie on both sides of the lengths at which transports change method.
const USUAL_SIZES: [usize; 14] = [
    0,
    1,
    8,
    61,
    256,
    1000,
    4096,
    4097,
    16_384,
    32_769,
    65_536,
    65_537,
    1_048_583,
    4 << 20,
];

/// A stream of small messages repeats them within a round, so that markers stay a small share.
const SHORT_ROUND: usize = 32;
const SMALL: usize = 64 << 10;

/// The receive buffers of a whole job, and the least and most for one rank.
const JOB_BUDGET: usize = 512 << 20;
const RANK_BUDGET: Range<usize> = 8 << 20..64 << 20;

/// The lengths of one round's messages.
pub fn round(args: &Check) -> Vec<usize> {
    let sizes = if args.sizes.is_empty() {
        &USUAL_SIZES[..]
    } else {
        &args.sizes
    };
    let repeats = args.seconds.is_some() && sizes.iter().all(|len| *len <= SMALL);
    sizes.repeat(if repeats {
        SHORT_ROUND.div_ceil(sizes.len())
    } else {
        1
    })
}

pub fn exchange(job: &Job, args: &Check, block: &Block, origin: Instant) -> Findings {
    let script = Script {
        rank: job.rank(),
        block,
        round: round(args),
        pause: args.pause.filter(|pause| !pause.is_zero()),
        deadline: origin + args.seconds.unwrap_or_default(),
    };
    let budget = (JOB_BUDGET / job.size() as usize).clamp(RANK_BUDGET.start, RANK_BUDGET.end);
    let lanes = lanes(job, args.pattern, &script);
    let mut traffic = Traffic {
        meter: Meter::new(
            job,
            args,
            origin,
            lanes.iter().map(|lane| lane.from).collect(),
        ),
        transfers: Transfers::new(job, lanes.len(), budget),
        starved: VecDeque::new(),
        is_starved: vec![false; lanes.len()],
        checking: origin..origin,
        findings: Findings::new(job),
        lanes,
        script,
    };
    traffic.run(silence_timeout(job) + args.pause.unwrap_or_default());
    if let Err(error) = job.flush() {
        traffic.findings.note_error(job.rank(), &error);
    }
    let mut findings = traffic.findings;
    traffic.meter.finish(&mut findings);
    traffic
        .lanes
        .iter()
        .for_each(|lane| findings.messages += lane.counts());
    findings
}

fn lanes(job: &Job, pattern: Pattern, script: &Script<'_>) -> Vec<Lane> {
    let (rank, size) = (job.rank(), job.size());
    let above = |distance| job.peer((rank + distance) % size);
    match pattern {
        Pattern::All if size > 1 => (1..size)
            .map(|k| Lane::new(above(k), above(k), script))
            .collect(),
        // A job of one sends to itself.
        _ => vec![Lane::new(above(1), above(size - 1), script)],
    }
}

/// Longer than bml takes to give up a peer, so that only a message it lost can exhaust it.
fn silence_timeout(job: &Job) -> Duration {
    let timeout = job.params().find("bml_peer_timeout").ok();
    let timeout = timeout.and_then(|param| Duration::parse(&param.value().to_string()).ok());
    timeout.unwrap_or_default() * 2 + Duration::from_secs(60)
}

struct Traffic<'a> {
    script: Script<'a>,
    lanes: Vec<Lane>,
    transfers: Transfers<'a>,
    /// The lanes that wait for room for a receive, in turn.
    starved: VecDeque<usize>,
    is_starved: Vec<bool>,
    /// When the latest completions were being checked.
    checking: Range<Instant>,
    meter: Meter<'a>,
    findings: Findings,
}

impl Traffic<'_> {
    fn run(&mut self, timeout: Duration) {
        let (mut last_news, mut moved) = (Instant::now(), 0);
        loop {
            let now = Instant::now();
            self.feed_starved(now);
            (0..self.lanes.len()).for_each(|index| self.advance(index, now));
            let Some(unfinished) = self.lanes.iter().find(|lane| !lane.is_finished()) else {
                return;
            };
            if now - last_news > timeout {
                // On a slow link one message can take longer than that.
                let before = std::mem::replace(&mut moved, self.meter.bytes_moved());
                if moved != before {
                    last_news = now;
                    continue;
                }
                let (rank, peer) = (self.script.rank, unfinished.from.index());
                let text = format!(
                    "nothing came from rank {peer} for {timeout:?}, though bml reports no failure"
                );
                return self.findings.note_error(rank, &text);
            }
            let next_look = self.meter.look(now, &mut self.findings);
            let rests = self.lanes.iter().filter_map(Lane::resting_until);
            let wake = rests.fold(next_look, Instant::min);
            let ended = self.transfers.wait(wake.saturating_duration_since(now));
            if !ended.is_empty() {
                last_news = Instant::now();
                ended
                    .into_iter()
                    .for_each(|done| self.take(done, last_news));
                self.checking = last_news..Instant::now();
            }
        }
    }

    fn advance(&mut self, index: usize, now: Instant) {
        if let Err(error) = self.lanes[index].send(index, &self.script, &mut self.transfers, now) {
            self.lanes[index].stop_sending();
            self.fail(&error, now);
        }
        if !self.is_starved[index] && !self.post(index, self.starved.is_empty(), now) {
            self.is_starved[index] = true;
            self.starved.push_back(index);
        }
    }

    fn feed_starved(&mut self, now: Instant) {
        while let Some(&index) = self.starved.front()
            && self.post(index, true, now)
        {
            self.is_starved[index] = false;
            self.starved.pop_front();
        }
    }

    /// Posts the receives that a lane wants. False if one must wait for room.
    fn post(&mut self, index: usize, has_turn: bool, now: Instant) -> bool {
        while let Some(len) = self.lanes[index].wanted(&self.script) {
            if len > 0 && !(has_turn && self.transfers.has_room(len)) {
                return false;
            }
            match self
                .transfers
                .receive(index, self.lanes[index].from, TAG, len)
            {
                Ok(()) => self.lanes[index].on_posted(&self.script, now),
                Err(error) => {
                    self.lanes[index].stop_receiving();
                    self.fail(&error, now);
                }
            }
        }
        true
    }

    fn take(&mut self, done: Done, now: Instant) {
        match done {
            Done::Send { lane, result } => {
                self.lanes[lane].on_sent();
                if let Err(error) = result {
                    self.lanes[lane].stop_sending();
                    self.fail(&error, now);
                }
            }
            Done::Receive {
                lane,
                result,
                buffer,
            } => {
                let message = result
                    .as_ref()
                    .map_or_else(bml::Error::message, |message| Some(*message));
                match (message, result) {
                    (Some(_), _) => self.note_gap(lane, now),
                    (None, Err(error)) if error.kind() != ErrorKind::Cancelled => {
                        self.lanes[lane].stop_receiving();
                        self.fail(&error, now);
                    }
                    _ => {}
                }
                self.lanes[lane].on_received(&self.script, message, &buffer, now);
                self.transfers.recycle(buffer);
                if self.lanes[lane].has_spare_receives() {
                    self.transfers.cancel_receives(lane);
                }
            }
        }
    }

    /// A message that came while others were being checked is not late by that time.
    fn note_gap(&mut self, lane: usize, now: Instant) {
        if let Some(since) = self.lanes[lane].waiting_since {
            let excused = self
                .checking
                .end
                .saturating_duration_since(since.max(self.checking.start));
            let gap = now.saturating_duration_since(since).saturating_sub(excused);
            self.findings.longest_gap = self.findings.longest_gap.max(gap);
        }
    }

    /// The other lanes finish their rounds, and start no more.
    fn fail(&mut self, error: &dyn std::fmt::Display, now: Instant) {
        self.findings.note_error(self.script.rank, error);
        self.script.deadline = self.script.deadline.min(now);
    }
}
