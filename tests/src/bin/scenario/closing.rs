//! Rank 0 closes with sends unfinished. The script decides what rank 1 is doing meanwhile.

use anyhow::{Result, ensure};
use bml::Job;
use serde_json::{Value as Json, json};

use crate::support::{pattern, step};

const SIZES: [usize; 4] = [8, 4 << 20, 5000, 300 << 10];

#[derive(clap::Args)]
pub struct Options {
    /// Connect first.
    #[arg(long)]
    connected: bool,
}

/// Rank 0 has the steps `send` and `close`, and rank 1 the step `receive`.
pub fn close(job: &Job, options: &Options) -> Result<Json> {
    let peer = job.peer(job.rank() ^ 1);
    if options.connected {
        job.barrier()?;
        job.flush()?;
    }
    if job.rank() == 1 {
        step(job, "receive")?;
        for (len, tag) in SIZES.into_iter().zip(0..) {
            let (result, bytes) = job.irecv(peer, tag, vec![0; len]).wait();
            result?;
            ensure!(bytes == pattern(len, 0), "message {tag} is damaged");
        }
        return Ok(json!({"received": SIZES.len()}));
    }

    step(job, "send")?;
    for (len, tag) in SIZES.into_iter().zip(0..) {
        drop(job.isend(peer, tag, pattern(len, 0)));
    }
    step(job, "close")?;
    Ok(match job.close() {
        Ok(()) => json!({"outcome": "delivered"}),
        Err(error) => json!({"outcome": format!("{error:?}")}),
    })
}
