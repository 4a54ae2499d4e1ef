//! Listening and connecting.

use std::collections::BTreeSet;
use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use bml::{Job, RailState};
use serde_json::Value;

use crate::kernel::{self, address, is_held_by};
use crate::runtime::{eventually, gather_cards, gather_numbers, meet};
use crate::traffic::{self, exchange, expect_message, expect_only, others, partner, pattern};

pub fn hold_ports(first: u16, count: u16) -> Result<()> {
    let listen = |port| TcpListener::bind((kernel::ADDRESS, port));
    let ports = first..first + count;
    let held = ports.map(listen).collect::<Result<Vec<_>, _>>()?;
    println!("holding {}", held.len());
    loop {
        std::thread::park();
    }
}

pub fn storm(job: &Job) -> Result<()> {
    meet()?;
    exchange(job, &others(job), &[8])?;
    let mut retried = 0;
    for peer in others(job) {
        expect_only(job, peer, "openib")?;
        let rails = traffic::rails(job, peer, "openib")?;
        retried += u32::from(rails[0].last_fault.is_some());
    }
    let retried: u32 = gather_numbers(retried)?.into_iter().sum();
    if job.rank() == 0 {
        println!("{retried} rails connected after a failed dial");
    }
    Ok(())
}

pub fn mesh(job: &Job, rails: usize, queues: usize) -> Result<()> {
    let (peer, processes) = (partner(job), gather_numbers(std::process::id())?);
    let card = gather_cards(job.card())?[peer.index() as usize];
    let mut acceptors = BTreeSet::new();
    for senders in [&[0][..], &[1], &[0, 1]] {
        if senders.contains(&job.rank()) {
            job.send(peer, 9, &pattern(9, 8))?;
        }
        if senders.contains(&peer.index()) {
            // A receive that named the peer could dial it too.
            eventually(|| job.peek(bml::Source::Any, 9)?.context("no first message"))?;
            expect_message(job, peer, 9, 8)?;
        }
        eventually(|| {
            let all = traffic::rails(job, peer, "openib")?;
            let active = all.iter().filter(|rail| rail.state == RailState::Active);
            ensure!(active.count() == rails && all.len() == rails, "{all:#?}");
            Ok(())
        })?;
        exchange(job, &[peer], &[8, 3_000, 40_000, 300_000])?;
        expect_only(job, peer, "openib")?;
        eventually(|| {
            let modules = btl_openib::all_counters();
            let held: usize = modules.iter().map(|module| module.queue_pairs).sum();
            ensure!(held == rails * queues, "{modules:#?}");
            Ok(())
        })?;
        meet()?;
        if job.rank() == 0 {
            acceptors.insert(eventually(|| inspect(&processes, rails * queues))?);
        }
        meet()?;
        job.remove_peer(peer)?;
        meet()?;
        ensure!(job.add_peer(&card)? == peer);
        meet()?;
    }
    // So in one of the first two rounds, the side that sent had to ask for a dial-back.
    ensure!(acceptors.len() <= 1, "the roles changed");
    let idle = |rail: &bml::RailStatus| rail.bytes_received == 0;
    let all = traffic::rails(job, peer, "openib")?;
    ensure!(!all.iter().any(idle), "a rail carried nothing: {all:#?}");
    Ok(())
}

/// Checks that there are just so many pairs of queue pairs, each of which points at the other.
/// Returns whether it was rank 0 that accepted them.
fn inspect(processes: &[u32], pairs: usize) -> Result<bool> {
    let (listeners, ids): (Vec<_>, Vec<_>) =
        (kernel::resources("cm_id")?.into_iter()).partition(|id| id["state"] == "LISTEN");
    ensure!(ids.len() == 2 * pairs, "not {pairs} pairs: {ids:#?}");
    let names: BTreeSet<_> = ids.iter().filter_map(queue_pair_name).collect();
    ensure!(names.len() == ids.len(), "not a queue pair each: {ids:#?}");
    let listed = kernel::resources("qp")?;
    for queue_pair in &listed {
        let in_use = queue_pair_name(queue_pair).is_some_and(|name| names.contains(&name));
        ensure!(in_use, "{queue_pair} has no connection");
        ensure!(queue_pair["state"] == "RTS", "{queue_pair} is not ready");
    }
    let queue_pair_of = |id: &Value| {
        let same = |qp: &&Value| queue_pair_name(qp) == queue_pair_name(id);
        let found = listed.iter().find(same);
        found.with_context(|| format!("{id} has no queue pair"))
    };
    let mut accepted_by = BTreeSet::new();
    for id in &ids {
        ensure!(id["state"] == "CONNECT", "{id} is not connected");
        let mirrors =
            |far: &&Value| far["src-addr"] == id["dst-addr"] && far["dst-addr"] == id["src-addr"];
        let far = ids.iter().find(mirrors);
        let far = far.with_context(|| format!("{id} has no partner"))?;
        let on_rank_0 = is_held_by(id, processes[0]);
        ensure!(is_held_by(far, processes[usize::from(on_rank_0)]));
        // iWARP joins queue pairs by their TCP connection, and has no remote number. Nor need the
        // kernel list them all: see `kernel::resources`.
        if id["ifname"]
            .as_str()
            .is_some_and(|name| name.starts_with("rxe"))
        {
            let (ours, theirs) = (queue_pair_of(id)?, queue_pair_of(far)?);
            ensure!(ours["rqpn"] == theirs["lqpn"], "{ours} misses {theirs}");
        }
        let source = address(id, "src-addr")?;
        let listens = |l: &Value| address(l, "src-addr").is_ok_and(|at| at == source);
        if listeners.iter().any(listens) {
            accepted_by.insert(on_rank_0);
        }
    }
    ensure!(accepted_by.len() == 1, "one rank should accept them all");
    Ok(accepted_by.contains(&true))
}

/// The device and number of a queue pair, or of the one that a connection uses.
fn queue_pair_name(resource: &Value) -> Option<(&str, u64)> {
    Some((resource["ifname"].as_str()?, resource["lqpn"].as_u64()?))
}
