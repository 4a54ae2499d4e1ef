//! The mean time of a blocking, in-place sum of `f32`, on the slowest rank.

use std::time::Instant;

use anyhow::{Result, ensure};
use bml::Job;
use bml_coll::{Communicator, Op};
use serde_json::json;

/// How long each length is timed for, after half as long again to warm up.
const SECONDS: f64 = 0.06;

#[derive(clap::Args)]
pub struct Options {
    /// Lengths in bytes.
    lengths: Vec<usize>,
}

pub fn run(job: &Job, options: &Options) -> Result<()> {
    let comm = Communicator::new(&job.context("bench")?)?;
    for &bytes in &options.lengths {
        let mut data = vec![1.0_f32; bytes / 4];
        comm.all_reduce(&mut data, Op::Sum)?;
        ensure!(
            data.iter().all(|it| *it == comm.size() as f32),
            "the sum is wrong"
        );
        // Anything else would grow without end.
        data.fill(0.0);
        let mut time = |calls: u32| -> Result<f64> {
            comm.barrier()?;
            let start = Instant::now();
            (0..calls).try_for_each(|_| comm.all_reduce(&mut data, Op::Sum))?;
            let mut seconds = [start.elapsed().as_secs_f64()];
            comm.all_reduce(&mut seconds, Op::Max)?;
            Ok(seconds[0])
        };
        let mut calls = 2;
        while time(calls)? < SECONDS / 4.0 {
            calls *= 2;
        }
        let value = time(4 * calls)? * 1e6 / f64::from(4 * calls);
        if comm.rank() == 0 {
            println!(
                "{}",
                json!({"metric": "all_reduce_us", "bytes": bytes, "value": value})
            );
        }
    }
    Ok(job.close()?)
}
