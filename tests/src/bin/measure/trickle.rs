//! What waiting costs when messages are too rare to be worth spinning for.

use std::time::{Duration, Instant};

use anyhow::Result;
use bml::Job;
use rustix::time::{ClockId, clock_gettime};

const A_SECOND: u32 = 900;
const TIMED: u32 = 2 * A_SECOND;
const WARM_UP: u32 = TIMED / 10;

/// The processor time of all rank 1's threads, in percent of the time that passed.
pub fn cpu_share(job: &Job) -> Result<Option<(&'static str, f64)>> {
    let other = job.peer(job.rank() ^ 1);
    job.barrier()?;
    if job.rank() == 0 {
        let start = Instant::now();
        for number in 1..=WARM_UP + TIMED {
            let due = Duration::from_secs(number.into()) / A_SECOND;
            std::thread::sleep(due.saturating_sub(start.elapsed()));
            job.send(other, 0, &[0; 8])?;
        }
        return Ok(None);
    }

    let receive = |count| (0..count).try_for_each(|_| job.recv(other, 0, &mut [0; 8]).map(drop));
    receive(WARM_UP)?;
    let (start, used) = (Instant::now(), cpu_seconds());
    receive(TIMED)?;
    let share = (cpu_seconds() - used) / start.elapsed().as_secs_f64();
    Ok(Some(("cpu_percent", share * 100.0)))
}

pub fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
