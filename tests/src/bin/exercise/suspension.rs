//! Suspending openib and resuming it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bml::{Endpoint, ErrorKind, Job, Params, Peer};

use crate::kernel;
use crate::runtime::{gather_numbers, meet};
use crate::traffic::{
    self, SIZES, await_active, await_traffic, exchange, expect_message, expect_only,
    expect_round_trip, partner, pattern, under_traffic,
};

const LEN: usize = 100_000;

/// An endpoint that listens on this RDMA port, and so keeps others from it.
fn squat(port: u32) -> Result<Endpoint> {
    let params = Params::builder().isolated().set("btl", "openib");
    let params = params.set("btl_openib_connect_rdmacm_port", port);
    let params = params.set("btl_openib_connect_rdmacm_port_range", 1);
    Ok(Endpoint::with_params(&params.load()?)?)
}

/// Rank 0's port.
fn advertised_port(job: &Job) -> Result<u32> {
    let own = match job.rank() {
        0 => kernel::listening_port()?,
        _ => 0,
    };
    Ok(gather_numbers(own.into())?[0])
}

/// Waits for openib to be active, and checks that it alone carries an exchange.
fn expect_return(job: &Job, peer: Peer) -> Result<()> {
    await_active(job, peer, "openib")?;
    exchange(job, &[peer], &[8])?;
    let before = traffic::carried(job, peer, "tcp")?;
    exchange(job, &[peer], &SIZES)?;
    ensure!(
        traffic::carried(job, peer, "tcp")? == before,
        "tcp is still in use"
    );
    Ok(())
}

/// Rank 1 talks to rank 0 throughout. Rank 2 first does during the suspension, and rank 3 after.
pub fn with_standby(job: &Job) -> Result<()> {
    let (rank, hub) = (job.rank(), job.peer(0));
    let port = advertised_port(job)?;
    if rank >= 2 {
        meet()?;
        let _squatter = (rank == 2).then(|| squat(port)).transpose()?;
        if rank == 2 {
            exchange(job, &[hub], &SIZES)?;
            expect_only(job, hub, "tcp")?;
        }
        meet()?;
        meet()?;
        if rank == 3 {
            job.send(hub, 5, &pattern(5, 8))?;
        }
        expect_return(job, hub)?;
        return meet();
    }

    let peer = partner(job);
    let mut memory = job.alloc_mem(LEN)?;
    memory.copy_from_slice(&pattern(6, LEN));
    let read_from_memory = || -> Result<()> {
        if rank == 0 {
            return Ok(job.send(peer, 6, &memory)?);
        }
        let before = traffic::read(job, peer)?;
        expect_message(job, peer, 6, LEN)?;
        ensure!(
            traffic::read(job, peer)? - before == LEN as u64,
            "it was copied"
        );
        Ok(())
    };
    read_from_memory()?;
    under_traffic(job, || {
        if rank == 0 {
            await_traffic(job, peer, "openib")?;
            job.suspend("openib")?;
            kernel::expect_none(kernel::own)?;
            await_traffic(job, peer, "tcp")?;
            meet()?;
            exchange(job, &[job.peer(2)], &SIZES)?;
            meet()?;
            job.resume("openib")?;
            ensure!(u32::from(kernel::listening_port()?) != port);
            meet()?;
            await_traffic(job, peer, "openib")?;
            expect_return(job, job.peer(2))?;
            job.recv(bml::Source::Any, 5, &mut [0; 8])?;
            expect_return(job, job.peer(3))?;
        } else {
            (0..3).try_for_each(|_| meet())?;
            await_active(job, peer, "openib")?;
        }
        meet()
    })?;
    expect_round_trip(job, &["suspended"])?;
    read_from_memory()
}

/// Rank 1 has talked to rank 0 before, and rank 2 has not.
pub fn alone(job: &Job) -> Result<()> {
    let rank = job.rank();
    let peers = match rank {
        0 => traffic::others(job),
        _ => vec![job.peer(0)],
    };
    let port = advertised_port(job)?;
    if rank < 2 {
        exchange(job, &[partner(job)], &SIZES)?;
    }
    if rank == 0 {
        job.suspend("openib")?;
        kernel::expect_none(kernel::own)?;
    }
    meet()?;
    let start = |peer: &Peer| job.isend(*peer, 7, pattern(7, LEN));
    let mut sends: Vec<_> = peers.iter().map(start).collect();
    // Longer than a peer that refuses connections would otherwise be given.
    let waited = Duration::from_millis(1500);
    ensure!(!sends[0].wait_timeout(waited), "a send ended early");
    meet()?;

    if rank == 0 {
        let squatter = squat(port)?;
        let error = job.resume("openib").err().context("it took a held port")?;
        let named = error.to_string().contains(&port.to_string());
        ensure!(error.kind() == ErrorKind::Transport && named, "{error:?}");
        // bml now tries by itself, and must not settle for another port either.
        std::thread::sleep(Duration::from_millis(500));
        drop(squatter);
        job.resume("openib")?;
        ensure!(u32::from(kernel::listening_port()?) == port);
    }
    for peer in &peers {
        expect_message(job, *peer, 7, LEN)?;
        expect_only(job, *peer, "openib")?;
    }
    Ok(sends.into_iter().try_for_each(|send| send.wait().0)?)
}

pub fn too_long(job: &Job) -> Result<()> {
    let peer = partner(job);
    exchange(job, &[peer], &[8])?;
    job.flush()?;
    meet()?;
    if job.rank() == 0 {
        job.suspend("openib")?;
    }
    meet()?;
    let error = job
        .send(peer, 0, &pattern(0, LEN))
        .err()
        .context("it was sent")?;
    ensure!(error.kind() == ErrorKind::PeerFailed, "{error:?}");
    println!("{error}");
    let unconfirmed = job.flush().err().map(|error| error.kind());
    ensure!(unconfirmed == Some(ErrorKind::Unconfirmed));
    // Until the loss is acknowledged, closing would report it too.
    ensure!(job.remove_peer(peer).err().map(|error| error.kind()) == unconfirmed);
    Ok(())
}

pub fn refused(job: &Job) -> Result<()> {
    let peer = partner(job);
    exchange(job, &[peer], &SIZES)?;
    if job.rank() == 0 {
        let error = job.suspend("openib").err().context("it was suspended")?;
        ensure!(error.kind() == ErrorKind::Transport, "{error:?}");
        println!("{error}");
    }
    meet()?;
    expect_return(job, peer)
}
