//! A first message to a rank that does not know who will send it.

use anyhow::{Result, ensure};
use bml::{Job, Source};
use serde_json::{Value as Json, json};

use crate::support::{pattern, step};

const LEN: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    from: u32,
    #[arg(long)]
    to: u32,
    /// The receiver first talks to this rank, so that it has a live peer while it waits.
    #[arg(long)]
    friend: Option<u32>,
    /// The sender closes without waiting for the delivery.
    #[arg(long)]
    leave: bool,
}

/// The ranks with no part stay until the step `stand_by` is released.
pub fn anyone(job: &Job, options: &Options) -> Result<Json> {
    let (rank, sent) = (job.rank(), pattern(LEN, options.from));
    if options.friend == Some(rank) {
        job.send(job.peer(options.to), 0, &[])?;
    }
    if rank == options.from {
        job.send(job.peer(options.to), 1, &sent)?;
        if !options.leave {
            job.flush()?;
        }
    } else if rank == options.to {
        if let Some(friend) = options.friend {
            job.recv(job.peer(friend), 0, &mut [])?;
        }
        let mut bytes = [0; LEN];
        let message = job.recv(Source::Any, 1, &mut bytes)?;
        ensure!(bytes[..] == sent, "the message was altered");
        return Ok(json!({"heard_from": message.peer.index()}));
    } else {
        step(job, "stand_by")?;
    }
    Ok(json!({}))
}
