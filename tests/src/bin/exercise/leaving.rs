//! Goodbyes, deaths, removing peers, and what is left at close.

use anyhow::{Context, Result, ensure};
use bml::{Endpoint, ErrorKind, EventKind, Job, Peer};
use rustix::process::{Signal, getpid, kill_process};

use crate::kernel;
use crate::runtime::{eventually, meet};
use crate::traffic::{self, events, exchange, expect_message, expect_only, partner, pattern};

const ROUNDS: u64 = 10;

/// Buffers that are out of their pools, once no queue pair is left.
fn buffers_out() -> Result<Vec<usize>> {
    let modules = btl_openib::all_counters();
    let settled = modules.iter().all(|module| module.queue_pairs == 0);
    ensure!(settled, "queue pairs are left: {modules:?}");
    Ok(modules.iter().map(|m| m.buffers - m.free_buffers).collect())
}

fn await_buffers(out: &[usize]) -> Result<()> {
    eventually(|| {
        let now = buffers_out()?;
        ensure!(now == out, "{now:?} buffers are out, not {out:?}");
        Ok(())
    })
}

pub fn leave(job: &Job) -> Result<()> {
    let last = job.size() - 1;
    if job.rank() > 0 {
        return play_and_go(job, job.rank() == last);
    }
    let out = buffers_out()?;
    for rank in 1..=last {
        let peer = job.peer(rank);
        let error = play_until_gone(job, peer)?;
        expect_only(job, peer, "openib")?;
        await_buffers(&out)?;
        let events = events(job);
        let kinds: Vec<_> = events.iter().map(|event| event.kind).collect();
        if rank < last {
            ensure!(error.kind() == ErrorKind::PeerClosed, "{error:?}");
            ensure!(kinds == [EventKind::PeerClosed], "{events:#?}");
        } else {
            ensure!(error.kind() == ErrorKind::PeerFailed, "{error:?}");
            ensure!(kinds == [EventKind::PeerFailed], "{events:#?}");
        }
        eprintln!("rank {rank} has gone");
    }
    Ok(job.close()?)
}

/// The peer goes right after its last reply, while this rank polls for another.
fn play_until_gone(job: &Job, peer: Peer) -> Result<bml::Error> {
    for number in 0..ROUNDS {
        job.send(peer, number, &pattern(number, 8))?;
        expect_message(job, peer, number, 8)?;
    }
    let more = job.recv(peer, ROUNDS, &mut []);
    more.err().context("it never left")
}

fn play_and_go(job: &Job, die: bool) -> Result<()> {
    let mut buffer = [0; 8];
    for number in 0..ROUNDS {
        let message = job.recv(bml::Source::Any, number, &mut buffer)?;
        job.send(message.peer, number, &buffer)?;
    }
    if die {
        job.flush()?;
        kill_process(getpid(), Signal::KILL)?;
    }
    Ok(job.close()?)
}

pub fn cycles(count: u64) -> Result<()> {
    let ends = [Endpoint::open()?, Endpoint::open()?];
    let cycle = |number: u64| -> Result<()> {
        // Each end takes each part: sending first, and removing.
        let (a, b) = (&ends[number as usize % 2], &ends[1 - number as usize % 2]);
        let (to_b, to_a) = (a.add_peer(&b.card())?, b.add_peer(&a.card())?);
        let before = traffic::carried(b, to_a, "openib")?;
        a.send(to_b, number, &pattern(number, 8))?;
        expect_message(b, to_a, number, 8)?;
        let on_openib = traffic::carried(b, to_a, "openib")? - before;
        ensure!(on_openib == 8, "cycle {number}: {:#?}", b.status(to_a));
        match number % 4 < 2 {
            true => a.remove_peer(to_b)?,
            false => b.remove_peer(to_a)?,
        }
        Ok(())
    };
    let settled = |out: &[usize]| -> Result<_> {
        await_buffers(out)?;
        // A registration is a slab of buffers, of which closing connections may need one more.
        let mut census = kernel::census(kernel::resources)?;
        let slabs = census.iter().position(|(kind, _)| *kind == "mr");
        let slabs = slabs.map_or(0, |at| census.remove(at).1);
        Ok((census, kernel::descriptors()?, slabs))
    };

    ends.iter()
        .try_for_each(|end| end.add_peer(&end.card()).map(drop))?;
    let out = buffers_out()?;
    let warm_up = count / 10;
    (0..warm_up).try_for_each(cycle)?;
    let before = settled(&out)?;
    (warm_up..count).try_for_each(cycle)?;
    let after = settled(&out)?;
    println!("after {warm_up}: {before:?}\nafter {count}: {after:?}");
    ensure!((&before.0, before.1) == (&after.0, after.1) && after.2 <= before.2 + 2);
    ends.iter().try_for_each(Endpoint::close)?;
    kernel::expect_none(kernel::resources)
}

/// Rank 0 leaks three allocations that it has sent from, and a receive.
pub fn leak(job: &Job) -> Result<()> {
    const LENGTHS: [usize; 3] = [100_001, 100_002, 100_003];
    let peer = partner(job);
    exchange(job, &[peer], &[8])?;
    let on_device = traffic::carried(job, peer, "openib")? > 0;
    for (number, len) in (0..).zip(LENGTHS) {
        if job.rank() == 0 {
            let mut memory = job.alloc_mem(len)?;
            memory.copy_from_slice(&pattern(number, len));
            job.send(peer, number, &memory)?;
            std::mem::forget(memory);
        } else {
            expect_message(job, peer, number, len)?;
        }
    }
    if job.rank() == 0 {
        job.free_mem(job.alloc_mem(4096)?);
        std::mem::forget(job.irecv(peer, 77, vec![0; 64]));
        if on_device {
            let registered = kernel::registered()?;
            ensure!(LENGTHS.iter().all(|len| registered.contains(len)));
        }
    }
    meet()?;
    if job.rank() == 0 {
        job.close()?;
    }
    meet()?;
    job.close()?;
    if on_device && job.rank() == 0 {
        kernel::expect_none(kernel::own)?;
    }
    Ok(())
}
