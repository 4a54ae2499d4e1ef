//! Children that are made while messages are on their way.

use std::process::Command;

use anyhow::{Result, ensure};
use bml::Job;
use serde_json::{Value as Json, json};

use crate::process;
use crate::support::pattern;

const LEN: usize = 16 << 20;
const ROUNDS: u32 = 6;

/// Both ranks fork with a send and a receive unfinished. The child drops its copy of every handle.
pub fn fork(job: &Job) -> Result<Json> {
    let peer = job.peer(job.rank() ^ 1);
    let mut inherited = Vec::new();
    for round in 0..ROUNDS {
        let mut source = job.alloc_mem(LEN)?;
        source.copy_from_slice(&pattern(LEN, round * 2 + job.rank()));
        let registered = job.register(vec![0; 4096]).map_err(|(error, _)| error)?;
        // Its receive is posted only after the fork, so the child always has one that is unfinished.
        let held_back = job.isend(peer, 1, pattern(LEN, round));
        job.barrier()?;
        let (send, receive) = (job.isend(peer, 0, source), job.irecv(peer, 0, vec![0; LEN]));
        (0..round * 4).for_each(|_| job.progress());

        let Some(child) = process::fork()? else {
            drop((held_back, send, receive, registered));
            let closed = job.close().is_ok();
            process::drop_and_exit(job, closed);
        };
        process::expect_success(child)?;
        let listing = Command::new("ls").arg("/proc/self/fd").output()?;
        inherited.push(String::from_utf8(listing.stdout)?.lines().count());
        job.barrier()?;

        let (result, bytes) = receive.wait();
        result?;
        ensure!(
            bytes == pattern(LEN, round * 2 + (job.rank() ^ 1)),
            "round {round} is damaged"
        );
        let (result, bytes) = job.irecv(peer, 1, bytes).wait();
        result?;
        ensure!(bytes == pattern(LEN, round), "round {round} is damaged");
        send.wait().0?;
        held_back.wait().0?;
    }
    job.flush()?;
    Ok(json!({"descriptors_of_commands": inherited}))
}
