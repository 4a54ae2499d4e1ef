//! What messages cost in memory while they wait for a receive, and afterwards.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bml::Job;

/// How long the receiver is idle before it looks at what it has kept.
const REST: Duration = Duration::from_secs(1);

/// Rank 0's resident memory above what it began with, in bytes a message.
pub fn memory(job: &Job, messages: u64) -> Result<Vec<(&'static str, f64)>> {
    let before = resident_bytes()?;
    job.barrier()?;
    if job.rank() > 0 {
        for number in 0..messages {
            job.send(job.peer(0), 0, &number.to_le_bytes())?;
        }
        job.flush()?;
        job.barrier()?;
        return Ok(Vec::new());
    }

    job.barrier()?;
    let waiting = resident_bytes()?;
    let mut bytes = [0; 8];
    for rank in 1..job.size() {
        for number in 0..messages {
            job.recv(job.peer(rank), 0, &mut bytes)?;
            ensure!(bytes == number.to_le_bytes(), "message {number} is wrong");
        }
    }
    std::thread::sleep(REST);
    let total = messages as f64 * f64::from(job.size() - 1);
    Ok(vec![
        ("bytes_waiting", (waiting - before) / total),
        ("bytes_kept", (resident_bytes()? - before) / total),
    ])
}

fn resident_bytes() -> Result<f64> {
    let sizes = std::fs::read_to_string("/proc/self/statm")?;
    let pages: f64 = sizes
        .split(' ')
        .nth(1)
        .context("no resident size")?
        .parse()?;
    Ok(pages * rustix::param::page_size() as f64)
}
