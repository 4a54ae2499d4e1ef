//! More than the other end, or the endpoint itself, will take.

use anyhow::{Result, bail, ensure};
use bml::{ErrorKind, Job, Match, Source};
use serde_json::{Value as Json, json};

use crate::support::{pattern, size, step};

#[derive(clap::Args)]
pub struct Options {
    /// The length of each message.
    #[arg(long, value_parser = size)]
    len: usize,
    /// How many to send.
    #[arg(long)]
    count: u64,
    /// Sends to keep unfinished.
    #[arg(long, default_value_t = 1)]
    window: usize,
}

pub fn flood(job: &Job, options: &Options) -> Result<Json> {
    let peer = job.peer(job.rank() ^ 1);
    let message: std::sync::Arc<[u8]> = pattern(options.len, 0).into();
    job.barrier()?;
    if job.rank() == 1 {
        step(job, "receive")?;
        let waiting = job.status(peer)?;
        let mut buffer = vec![0; options.len];
        for number in 0..options.count {
            let tag = job.recv(peer, Match::any_tag(), &mut buffer)?.tag;
            ensure!(
                tag == number && buffer == *message,
                "message {number} is wrong"
            );
        }
        // The barrier's message has been received already.
        let messages = waiting.messages_received - 1;
        return Ok(
            json!({"waiting_bytes": waiting.unexpected_bytes, "waiting_messages": messages}),
        );
    }

    let mut sends = std::collections::VecDeque::new();
    for number in 0..options.count {
        sends.push_back(job.isend(peer, number, message.clone()));
        if sends.len() == options.window
            && let Some(mut oldest) = sends.pop_front()
        {
            if !oldest.wait_timeout(std::time::Duration::from_millis(300)) {
                std::fs::write("rank0.blocked", number.to_string())?;
            }
            oldest.wait().0?;
        }
    }
    sends.into_iter().try_for_each(|send| send.wait().0)?;
    job.flush()?;
    Ok(json!({}))
}

/// After the refusal, one that ends makes room for another.
pub fn operations(job: &Job) -> Result<Json> {
    let post = |tag| job.irecv(Source::Any, tag, Vec::new());
    let mut receives = Vec::new();
    let refusal = loop {
        let mut receive = post(receives.len() as u64);
        if receive.test() {
            break receive.wait().0;
        }
        receives.push(receive);
    };
    let accepted = receives.len();
    let refusal = match refusal {
        Err(error) if error.kind() == ErrorKind::Exhausted => error.to_string(),
        other => bail!("a receive ended with {other:?}"),
    };
    receives.pop();
    ensure!(!post(0).test(), "there is still no room");
    Ok(json!({"accepted": accepted, "refusal": refusal}))
}
