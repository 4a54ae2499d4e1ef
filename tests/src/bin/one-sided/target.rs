//! The rank that owns the region.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use bml::{BufferMut, Job, Region, Rights};
use serde_json::json;

use crate::layout::{COUNTER, FINISHED, GUARDED, LOCK, Layout, SCRIBBLE_STRIDE, Tickets, own_sum};
use crate::report::Report;

/// It has no endpoint to call, so the origins' operations get no help from it.
fn compute<B: BufferMut>(region: &Region<B>, layout: &Layout, origins: u64) -> Result<Tickets> {
    let (counter, finished) = (region.atomic_u64(COUNTER)?, region.atomic_u64(FINISHED)?);
    let mut tickets = Tickets::default();
    while finished.load(Acquire) < origins {
        let scribble = [(tickets.count % 251) as u8];
        for at in (layout.slot(1)..region.len()).step_by(SCRIBBLE_STRIDE) {
            region.write(at, &scribble)?;
            tickets.note(counter.fetch_add(1, Relaxed));
        }
        // An emulated guest may have one processor for every rank.
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(tickets)
}

pub fn run<B: BufferMut>(job: &Job, layout: &Layout, buffer: B) -> Result<()> {
    let region = (job.expose(buffer, Rights::ReadWrite)).map_err(|(error, _)| error)?;
    let origins = Vec::from_iter((1..job.size()).map(|rank| job.peer(rank)));
    for origin in &origins {
        job.send(*origin, 0, &region.key().to_bytes())?;
    }
    let mut tickets = compute(&region, layout, origins.len() as u64)?;

    let buffer = region.revoke();
    let bytes = buffer.bytes();
    let word = |at: usize| u64::from_ne_bytes(std::array::from_fn(|i| bytes[at + i]));
    let (own_tickets, mut all_rounds) = (tickets.count, 0);
    for rank in 1..job.size() {
        let mut tally = [[0; 8]; 3];
        job.recv(job.peer(rank), 0, tally.as_flattened_mut())?;
        let [rounds, count, digest] = tally.map(u64::from_ne_bytes);
        let sum = word(own_sum(rank));
        ensure!(sum == count, "rank {rank}'s {count} adds came to {sum}");
        let slot = &bytes[layout.slot(rank)..][..layout.puts(rank, rounds - 1)[1].len()];
        let is_right = layout.is_from(rank, rounds - 1, slot);
        ensure!(is_right, "rank {rank}'s last put is damaged");
        tickets.merge(Tickets { count, digest });
        all_rounds += rounds;
    }
    let (counter, mut each_once) = (word(COUNTER), Tickets::default());
    (0..counter).for_each(|ticket| each_once.note(ticket));
    ensure!(tickets == each_once, "{tickets:?} is not {each_once:?}");
    let (guarded, holder) = (word(GUARDED), word(LOCK));
    ensure!(
        (guarded, holder) == (all_rounds, 0),
        "{all_rounds} adds under the lock came to {guarded}, and left the lock at {holder}"
    );

    let totals = json!({"counter": counter, "own_tickets": own_tickets, "guarded": guarded});
    Report::new(job).write(&origins, totals)?;
    job.barrier()?;
    Ok(job.close()?)
}
