//! Each rank waits for rank 0 in a way of its own, until rank 0 passes the step `work`.

use std::time::Duration;

use anyhow::Result;
use bml::Job;
use serde_json::{Value as Json, json};

use crate::support::{pattern, step};

const LONG: usize = 4 << 20;
/// More than `bml_unexpected_messages` allows, as the script sets it.
const MANY: usize = 5000;

pub fn stuck(job: &Job) -> Result<Json> {
    job.barrier()?;
    let (rank, hub) = (job.rank(), job.peer(0));
    let tag = u64::from(rank) + 100;
    match rank {
        0 => serve(job)?,
        1 => job.recv(hub, tag, &mut []).map(drop)?,
        2 => job.send(hub, tag, &pattern(LONG, rank))?,
        3 => (0..MANY).try_for_each(|_| job.send(hub, tag, b"confidential"))?,
        4 => job.group("pair", &[0, 4])?.barrier()?,
        5 => {
            while job.peek(hub, tag)?.is_none() {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        8 => {
            let _send = job.isend(hub, tag, pattern(LONG, rank));
            std::process::exit(0);
        }
        _ => {
            let send = job.isend(hub, tag, pattern(LONG, rank));
            if rank == 6 { job.flush() } else { job.close() }?;
            send.wait().0?;
        }
    }
    Ok(json!({"metrics": job.metrics()?}))
}

fn serve(job: &Job) -> Result<()> {
    step(job, "work")?;
    for rank in 1..job.size() {
        let (peer, tag) = (job.peer(rank), u64::from(rank) + 100);
        match rank {
            1 | 5 => job.send(peer, tag, &[])?,
            3 => (0..MANY).try_for_each(|_| job.recv_vec(peer, tag).map(drop))?,
            4 => job.group("pair", &[0, 4])?.barrier()?,
            _ => drop(job.recv_vec(peer, tag)?),
        }
    }
    Ok(())
}
