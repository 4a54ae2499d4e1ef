//! What a rank costs while it has met every other, and has nothing to do.

use std::time::{Duration, Instant};

use anyhow::Result;
use bml::Job;

use crate::all_to_all;
use crate::trickle::cpu_seconds;

/// The processor time of all this rank's threads, in percent of the time that passed.
pub fn cpu_share(job: &Job, seconds: u64) -> Result<(&'static str, f64)> {
    all_to_all::span(job)?;
    job.barrier()?;
    // The standbys are still being connected.
    std::thread::sleep(Duration::from_secs(10));
    let (start, used) = (Instant::now(), cpu_seconds());
    std::thread::sleep(Duration::from_secs(seconds));
    let share = (cpu_seconds() - used) / start.elapsed().as_secs_f64();
    // No rank may disturb one that is still measuring.
    std::thread::sleep(Duration::from_secs(3));
    Ok(("cpu_percent", share * 100.0))
}
