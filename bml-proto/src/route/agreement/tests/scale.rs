//! One process of a large job, in which one rank in a hundred loses openib.

use std::time::{Duration, Instant};

use super::super::claims::Claims;
use super::super::message::Message;
use super::super::report::Report;
use super::*;
use crate::counting::live_bytes;
use crate::route::fixtures::{lo, sm};

/// At most what the worker keeps for a rank that it has not used.
const WORKER_BYTES: usize = 16;

struct Cost {
    time: Duration,
    bytes_per_peer: usize,
    gathered_per_rank: [usize; 3],
}

/// Alone on its host and with every port dual-stack, which leaves the least to share.
fn process(rank: u32) -> Process {
    let [_, a, b, c] = (rank + 1).to_be_bytes();
    let both = |net: u8| format!("{net}.{a}.{b}.{c}/8 fd{net}::{a}:{b}:{c}/64");
    let modules = [
        openib("mlx5_0:1", &both(10)),
        sm(),
        tcp("eth0", &both(11)),
        tcp("eth1", &both(12)),
        lo(),
    ];
    Process::new(module_list(rank, modules))
}

fn claims_of(rank: u32) -> Vec<u8> {
    let mut claims = Claims::default();
    if rank % 100 == 1 {
        claims.failed = 1;
        claims
            .causes
            .push("ibv_create_cq: Invalid argument".to_owned());
    }
    claims.seal(rank)
}

/// What the others would report, given rank 0's own report.
fn reports_around(own: Vec<u8>, size: u32) -> Gathered {
    let Report {
        digest, balance, ..
    } = Report::open(0, &own).unwrap();
    let other = |rank| Report {
        digest,
        balance: if rank == 1 { balance.wrapping_neg() } else { 0 },
        carriers: vec![if rank % 100 == 1 { "tcp" } else { "openib" }.to_owned()],
        ..Report::default()
    };
    std::iter::once(own)
        .chain((1..size).map(|rank| other(rank).seal(rank)))
        .collect()
}

fn measure(size: u32) -> Cost {
    let own = process(0);
    let adverts: Gathered = (0..size)
        .map(|rank| process(rank).advert(rank, size))
        .collect();
    let claims: Gathered = (0..size).map(claims_of).collect();

    let (before, start) = (live_bytes(), Instant::now());
    let modex = Modex::gather(0, size, &adverts).unwrap();
    assert_eq!(claims.get(0), Some(&*own.claims(&modex)));
    let draft = modex.reduce(&claims).unwrap();
    let report = draft.report();
    let mut time = start.elapsed();
    let reports = reports_around(report, size);
    let start = Instant::now();
    let agreed = draft.confirm(&reports).unwrap();
    time += start.elapsed();
    let mean = |parts: &Gathered| parts.iter().map(<[u8]>::len).sum::<usize>() / parts.len();
    let gathered_per_rank = [&adverts, &claims, &reports].map(mean);
    drop(reports);
    let kept = (live_bytes() - before) as usize;

    let last = size - 1;
    assert_eq!(agreed.fallbacks()[0].ranks().count(), size as usize / 100);
    assert_eq!(
        [transport(&agreed, 101), transport(&agreed, last)],
        ["tcp", "openib"]
    );
    assert_eq!(
        agreed.rank_table().module_list(last),
        process(last).advertised
    );
    assert_eq!(
        agreed
            .rank_table()
            .rank_of(agreed.rank_table().card(last).id()),
        Some(last)
    );
    Cost {
        time,
        bytes_per_peer: kept.div_ceil(size as usize) + WORKER_BYTES,
        gathered_per_rank,
    }
}

fn check_memory(size: u32) {
    let Cost {
        bytes_per_peer: bytes,
        gathered_per_rank: gathered,
        ..
    } = measure(size);
    println!("{size} ranks: {bytes} bytes kept a peer, {gathered:?} bytes a rank in each round");
    assert!((64..=256).contains(&bytes));
}

#[test]
fn an_unused_peer_costs_at_most_256_bytes() {
    check_memory(1_000);
    check_memory(10_000);
}

#[test]
#[ignore = "slow unless built with --release"]
fn an_unused_peer_costs_no_more_at_100_000_ranks() {
    check_memory(100_000);
}

#[test]
#[ignore = "a benchmark: run it with --release and --nocapture"]
fn agreement_benchmark() {
    for size in [1_000, 10_000, 100_000] {
        let time = (0..5).map(|_| measure(size).time).min().unwrap();
        println!("{size:>7} ranks: {time:.1?}, {:.1?} a rank", time / size);
    }
}
