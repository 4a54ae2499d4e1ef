//! Plain traffic, checked byte for byte.

use anyhow::{Result, ensure};
use bml::Job;
use serde_json::{Value as Json, json};

use crate::support::{pattern, size, step};

#[derive(clap::Args)]
pub struct Options {
    /// With every other rank, instead of round the ring.
    #[arg(long)]
    all_pairs: bool,
    /// The lengths of the messages.
    #[arg(long, value_delimiter = ',', default_value = "8,5000,300k", value_parser = size)]
    sizes: Vec<usize>,
    /// How often to send them.
    #[arg(long, default_value_t = 1)]
    rounds: u32,
}

/// Every rank starts its sends before any receive, and stops between them at the step `sent`.
pub fn exchange(job: &Job, options: &Options) -> Result<Json> {
    let (rank, size) = (job.rank(), job.size());
    let distances = 1..if options.all_pairs { size } else { 2 };
    let mut received = 0;
    for round in 0..options.rounds {
        for &len in &options.sizes {
            let message = |from: u32, to: u32| pattern(len, (round * size + from) * size + to);
            let send = |to| job.isend(job.peer(to), u64::from(round), message(rank, to));
            let sends: Vec<_> = distances.clone().map(|d| send((rank + d) % size)).collect();
            step(job, "sent")?;
            let receive = |from| {
                (
                    from,
                    job.irecv(job.peer(from), u64::from(round), vec![0; len]),
                )
            };
            let sources = distances.clone().map(|d| (rank + size - d) % size);
            for (from, request) in sources.map(receive).collect::<Vec<_>>() {
                let (result, bytes) = request.wait();
                let whole = result?.len == len as u64 && bytes == message(from, rank);
                ensure!(
                    whole,
                    "the message of {len} bytes from rank {from} is damaged"
                );
                received += 1;
            }
            sends.into_iter().try_for_each(|send| send.wait().0)?;
        }
    }
    job.flush()?;
    Ok(json!({"received": received}))
}

pub fn first_message(job: &Job) -> Result<Json> {
    let (rank, size) = (job.rank(), job.size());
    job.send(job.peer((rank + 1) % size), 0, &[0; 8])?;
    job.recv(job.peer((rank + size - 1) % size), 0, &mut [0; 8])?;
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed()?;
    Ok(json!({"at_ms": now.as_secs_f64() * 1e3}))
}

/// Each block is zeros after its own offset, so most of the sender's pages are never made.
pub fn huge(job: &Job) -> Result<Json> {
    const LEN: usize = (4 << 30) + 1;
    const BLOCK: usize = 1 << 20;
    let stamp = |block: &mut [u8], index: usize| {
        let mark = (index as u64 ^ u64::MAX << 20).to_be_bytes();
        let len = block.len().min(mark.len());
        block[..len].copy_from_slice(&mark[..len]);
    };
    let mut buffer = vec![0; LEN];
    if job.rank() == 0 {
        (buffer.chunks_mut(BLOCK).zip(0..)).for_each(|(block, index)| stamp(block, index));
        job.send(job.peer(1), 0, &buffer)?;
        return Ok(json!({}));
    }
    crate::process::prefer_huge_pages(&mut buffer);
    buffer.fill(0x55);
    let message = job.recv(job.peer(0), 0, &mut buffer)?;
    let mut expected = vec![0; BLOCK];
    for (block, index) in buffer.chunks(BLOCK).zip(0..) {
        stamp(&mut expected, index);
        ensure!(
            block == &expected[..block.len()],
            "mebibyte {index} is damaged"
        );
    }
    Ok(json!({"len": message.len}))
}
