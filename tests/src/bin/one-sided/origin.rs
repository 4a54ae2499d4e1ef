//! A rank that works on the target's region.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use bml::{Atomic, Job, RegionKey, RemoteRegion};
use serde_json::json;

use crate::layout::{COUNTER, FINISHED, GUARDED, LOCK, Layout, Tickets, own_sum};
use crate::report::Report;

#[derive(Default)]
struct Progress {
    rounds: AtomicU64,
    /// How often another rank had the lock.
    contended: AtomicU64,
}

struct Origin<'a> {
    region: RemoteRegion<'a>,
    rank: u32,
    layout: &'a Layout,
    window: u64,
    progress: &'a Progress,
    tickets: Tickets,
    latest_ticket: Option<u64>,
}

impl Origin<'_> {
    /// Everything is begun before anything is waited for, so that a fault finds some in flight.
    fn round(&mut self, round: u64) -> Result<()> {
        let (region, rank, layout) = (self.region, self.rank, self.layout);
        let (slot, sum) = (layout.slot(rank) as u64, own_sum(rank) as u64);
        // A round late, so that an old put has had time to wake up and do harm.
        let get = round.checked_sub(1).map(|before| {
            let room = vec![0; layout.puts(rank, before)[1].len()];
            (before, region.iget(slot, room))
        });
        let puts = (layout.puts(rank, round)).map(|bytes| region.iput(slot, bytes.to_vec()));
        let draws = Vec::from_iter((0..self.window).map(|_| {
            drop(region.iatomic(sum, Atomic::Add(1u64)));
            region.ifetch_atomic(COUNTER as u64, Atomic::Add(1u64))
        }));
        let added = region.fetch_atomic(sum, Atomic::<u64>::Load)?;

        let wanted = (round + 1) * self.window;
        ensure!(added == wanted, "{wanted} adds came to {added}");
        if let Some((before, get)) = get {
            let (result, bytes) = get.wait();
            result?;
            let is_right = layout.is_from(rank, before, &bytes);
            ensure!(is_right, "the bytes of round {before} are damaged");
        }
        puts.into_iter().try_for_each(|put| put.wait().0)?;
        for draw in draws {
            let (result, ticket) = draw.wait();
            let ticket = result.map(|()| ticket.get())?;
            let earlier = self.latest_ticket.replace(ticket);
            ensure!(earlier < Some(ticket), "{ticket} came after {earlier:?}");
            self.tickets.note(ticket);
        }
        self.add_under_the_lock()
    }

    fn add_under_the_lock(&self) -> Result<()> {
        let (region, own) = (self.region, u64::from(self.rank));
        let swap =
            |expected, new| region.fetch_atomic(LOCK as u64, Atomic::CompareSwap { expected, new });
        while let holder @ 1.. = swap(0, own)? {
            ensure!(holder != own, "the lock was taken twice");
            self.progress.contended.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut number = [0; 8];
        region.get(GUARDED as u64, &mut number)?;
        let next = u64::from_ne_bytes(number) + 1;
        // Only the order of operations keeps this inside the lock.
        drop(region.iput(GUARDED as u64, next.to_ne_bytes().to_vec()));
        let holder = swap(own, 0)?;
        ensure!(
            holder == own,
            "the lock passed to {holder} while it was held"
        );
        Ok(())
    }

    fn work(mut self, job: &Job) -> Result<()> {
        let mut rounds = 0;
        while rounds == 0 || !Path::new("stop").exists() {
            self.round(rounds)?;
            rounds += 1;
            self.progress.rounds.store(rounds, Relaxed);
        }
        job.flush()?;
        self.region.atomic(FINISHED as u64, Atomic::Add(1u64))?;
        let tally = [rounds, self.tickets.count, self.tickets.digest];
        job.send(job.peer(0), 0, tally.map(u64::to_ne_bytes).as_flattened())?;
        Ok(job.barrier()?)
    }
}

pub fn run(job: &Job, layout: &Layout, window: u64, period: Duration) -> Result<()> {
    let mut key = [0; RegionKey::LEN];
    job.recv(job.peer(0), 0, &mut key)?;
    let progress = Progress::default();
    let origin = Origin {
        region: job.remote(job.peer(0), RegionKey::from_bytes(key)),
        rank: job.rank(),
        layout,
        window,
        progress: &progress,
        tickets: Tickets::default(),
        latest_ticket: None,
    };
    let mut report = Report::new(job);
    let mut write = || {
        let [rounds, contended] =
            [&progress.rounds, &progress.contended].map(|it| it.load(Relaxed));
        let own = json!({"rounds": rounds, "contended": contended});
        report.write(&[job.peer(0)], own)
    };
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| origin.work(job));
        while !worker.is_finished() {
            write()?;
            std::thread::sleep(period);
        }
        write()?;
        worker.join().expect("the worker does not panic")
    })?;
    Ok(job.close()?)
}
