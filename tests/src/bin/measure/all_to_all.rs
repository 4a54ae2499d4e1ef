//! The steps of `tests/bench/mpi_all_to_all.c`.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use bml::Job;
use serde_json::{Value as Json, json};

pub fn span(job: &Job) -> Result<Json> {
    let others = (1..job.size()).map(|step| (job.rank() + step) % job.size());
    let message_of = |rank: u32| u64::from(rank).to_le_bytes().to_vec();
    let receive = |rank| job.irecv(job.peer(rank), 0, vec![0; 8]);
    let send = |rank| job.isend(job.peer(rank), 0, message_of(job.rank()));

    job.barrier()?;
    let start = now_ms()?;
    let receives = Vec::from_iter(others.clone().map(receive));
    let sends = Vec::from_iter(others.clone().map(send));
    for (rank, receive) in others.zip(receives) {
        let (result, message) = receive.wait();
        result?;
        ensure!(
            message == message_of(rank),
            "rank {rank}'s message is wrong"
        );
    }
    sends.into_iter().try_for_each(|send| send.wait().0)?;
    Ok(json!({"start_ms": start, "end_ms": now_ms()?}))
}

fn now_ms() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64() * 1e3)
}
