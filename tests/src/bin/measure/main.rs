//! One rank of a benchmark in `tests/bench` that `bml bench` has no pattern for.

mod all_to_all;
mod backlog;
mod idle;
mod threads;
mod trickle;

use anyhow::Result;
use bml::{Job, Params};
use clap::Parser;
use serde_json::json;

#[derive(Parser)]
enum Command {
    /// The total rate of 8-byte messages from rank 0's threads to rank 1's.
    Threads {
        count: u64,
        /// Give each thread an endpoint of its own.
        #[arg(long)]
        endpoint_each: bool,
    },
    /// The share of a core that a receiver of 900 messages a second uses.
    Trickle,
    /// The memory that rank 0 needs while this many messages from each other rank wait.
    Backlog { messages: u64 },
    /// When this rank started and ended the job's first all-to-all.
    AllToAll,
    /// The share of a core that this rank uses in so many idle seconds, after an all-to-all.
    Idle { seconds: u64 },
}

fn main() -> Result<()> {
    let command = Command::parse();
    bml::logging::init(&Params::load()?);
    let job = Job::init()?;
    let figure =
        |(metric, value): (&str, f64)| json!({"metric": metric, "bytes": 8, "value": value});
    let lines = match command {
        Command::Threads {
            count,
            endpoint_each,
        } => Vec::from_iter(threads::rate(&job, count, endpoint_each)?.map(figure)),
        Command::Trickle => Vec::from_iter(trickle::cpu_share(&job)?.map(figure)),
        Command::Backlog { messages } => {
            Vec::from_iter(backlog::memory(&job, messages)?.into_iter().map(figure))
        }
        Command::Idle { seconds } => vec![figure(idle::cpu_share(&job, seconds)?)],
        Command::AllToAll => vec![all_to_all::span(&job)?],
    };
    job.barrier()?;
    for line in lines {
        println!("{line}");
    }
    Ok(job.close()?)
}
