//! Several ranks send to rank 0 long before it receives.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bml::{Job, Match};
use serde_json::{Value as Json, json};

use crate::process::resident_kib;
use crate::support::{pattern, size, step};

/// How long rank 0 has to give memory back. It stops waiting as soon as it has.
const TIME_TO_SHRINK: Duration = Duration::from_secs(10);
const GREETING: &[u8] = b"not behind the others";

#[derive(clap::Args)]
pub struct Options {
    /// The length of each message, at least 8.
    #[arg(long, value_parser = size)]
    len: usize,
    /// How many each sender sends.
    #[arg(long)]
    count: u64,
}

#[derive(clap::Args)]
pub struct Overtake {
    #[command(flatten)]
    messages: Options,
    /// Go on once rank 0 holds this much payload.
    #[arg(long, value_parser = size)]
    held: usize,
}

/// Blocking sends from every other rank, while rank 0 is at the step `receive`.
pub fn backlog(job: &Job, options: &Options, shrinks: bool) -> Result<Json> {
    let before = resident_kib()?;
    job.barrier()?;
    if job.rank() > 0 {
        let mut message = pattern(options.len, job.rank());
        for number in 0..options.count {
            message[..8].copy_from_slice(&number.to_le_bytes());
            job.send(job.peer(0), 0, &message)?;
        }
        job.flush()?;
        step(job, "sent")?;
        return Ok(json!({}));
    }

    step(job, "receive")?;
    let grown = resident_kib()?.saturating_sub(before);
    let mut room = vec![0; options.len];
    for rank in 1..job.size() {
        let mut message = pattern(options.len, rank);
        for number in 0..options.count {
            message[..8].copy_from_slice(&number.to_le_bytes());
            job.recv(job.peer(rank), 0, &mut room)?;
            ensure!(room == message, "message {number} of rank {rank} is wrong");
        }
    }
    let kept = shrinks.then(|| shrink(before, grown)).transpose()?;
    let received = options.count * u64::from(job.size() - 1);
    Ok(json!({"received": received, "grown_kib": grown, "kept_kib": kept}))
}

/// What is still resident above `before`, once that is a quarter of the growth or the time is up.
fn shrink(before: u64, grown: u64) -> Result<u64> {
    let start = Instant::now();
    loop {
        let kept = resident_kib()?.saturating_sub(before);
        if kept <= grown / 4 || start.elapsed() > TIME_TO_SHRINK {
            return Ok(kept);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The last rank's one message, and barriers, pass the unfinished sends of the ranks between.
pub fn overtake(job: &Job, options: &Overtake) -> Result<Json> {
    let Options { len, count } = options.messages;
    let (receiver, last) = (job.peer(0), job.size() - 1);
    let senders = 1..last;
    let held = || -> Result<Vec<u64>> {
        let of = |rank| Ok(job.status(job.peer(rank))?.unexpected_bytes);
        senders.clone().map(of).collect()
    };

    let mut sends = Vec::new();
    if senders.contains(&job.rank()) {
        let message: Arc<[u8]> = pattern(len, job.rank()).into();
        sends.extend((0..count).map(|tag| job.isend(receiver, tag, message.clone())));
    }
    while job.rank() == 0 && held()?.iter().sum::<u64>() < options.held as u64 {
        std::thread::sleep(Duration::from_millis(20));
    }
    job.barrier()?;
    if job.rank() == last {
        job.send(receiver, 0, GREETING)?;
        job.flush()?;
    }
    let finished = sends.iter_mut().map(|send| send.test());
    let unfinished = finished.filter(|finished| !finished).count();
    job.barrier()?;
    if job.rank() > 0 {
        sends.into_iter().try_for_each(|send| send.wait().0)?;
        return Ok(json!({"unfinished": unfinished}));
    }

    let mut greeting = [0; GREETING.len()];
    job.recv(job.peer(last), 0, &mut greeting)?;
    ensure!(greeting == GREETING, "the last rank's message is wrong");
    let held = held()?;
    let mut room = vec![0; len];
    for rank in senders {
        let message = pattern(len, rank);
        for number in 0..count {
            let tag = job.recv(job.peer(rank), Match::any_tag(), &mut room)?.tag;
            ensure!(
                tag == number && room == message,
                "message {number} of rank {rank} is wrong"
            );
        }
    }
    Ok(json!({"held": held}))
}
