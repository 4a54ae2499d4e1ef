//! Idle state that a measurement can be made to carry, to show that it costs nothing.

use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use bml::{Endpoint, Job, Params, Received, Request, Result};

/// Above every tag that is measured with.
const FIRST_IDLE_TAG: u64 = 1000;
/// Above every tag of a posted receive.
const FIRST_PARKED_TAG: u64 = 1 << 40;
/// Long enough for a new thread to reach its receive and stop spinning.
const TIME_TO_PARK: Duration = Duration::from_millis(100);

/// Adds the cards of endpoints that have closed again. Nothing is sent to them, so none is dialled.
pub fn add_idle_peers(job: &Job, count: u32) -> Result<()> {
    let params = (Params::builder().isolated())
        .set("btl", "tcp")
        .set("btl_tcp_if_include", "lo")
        .set("bml_progress_thread", false)
        .load()?;
    for _ in 0..count {
        job.add_peer(&Endpoint::with_params(&params)?.card())?;
    }
    Ok(())
}

/// Posts receives that nothing will match, for the peer that is measured against.
pub fn post_receives(job: &Job, count: u32) -> Vec<Request<'_, Vec<u8>, Received>> {
    let previous = job.peer((job.rank() + job.size() - 1) % job.size());
    let tags = (FIRST_IDLE_TAG..).take(count as usize);
    tags.map(|tag| job.irecv(previous, tag, vec![0; 8]))
        .collect()
}

/// Measures while `count` threads each wait in `recv` for a tag of their own.
pub fn beside_parked_threads(
    job: &Job,
    count: u32,
    measure: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if count == 0 {
        return measure();
    }
    let next = job.peer((job.rank() + 1) % job.size());
    let previous = job.peer((job.rank() + job.size() - 1) % job.size());
    let tags = (FIRST_PARKED_TAG..).take(count as usize);
    thread::scope(|scope| {
        let park = |tag| {
            let wait = move || job.recv(previous, tag, &mut []);
            let started = thread::Builder::new().spawn_scoped(scope, wait);
            started.context("cannot start a thread to park")
        };
        let run = || {
            let threads: anyhow::Result<Vec<_>> = tags.clone().map(park).collect();
            let threads = threads?;
            thread::sleep(TIME_TO_PARK);
            measure()?;
            tags.clone().try_for_each(|tag| job.send(next, tag, &[]))?;
            for thread in threads {
                thread.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            }
            Ok(())
        };
        // Closing ends the receives, which the scope would otherwise wait for without end.
        run().inspect_err(|_| drop(job.close()))
    })
}
