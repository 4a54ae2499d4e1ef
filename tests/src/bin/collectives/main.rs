//! Collectives between real processes: checked work for scenarios, and a benchmark.

mod bench;
mod work;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Checked calls that a script can watch in `rankN.json`, until a file named `stop` exists.
    Work(work::Options),
    /// Times an all-reduce, as `tests/bench/mpi_all_reduce.c` does.
    Bench(bench::Options),
}

fn main() -> Result<()> {
    let (command, job) = (Command::parse(), bml::Job::init()?);
    match command {
        Command::Work(options) => work::run(&job, &options),
        Command::Bench(options) => bench::run(&job, &options),
    }
}
