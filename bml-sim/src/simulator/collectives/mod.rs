//! `bml-coll`'s machine on the workers of a large job, while paths fail and a member dies.
//!
//! It has an event loop of its own, since the usual one looks at every node in each step.

mod cluster;
mod program;
mod rank;

use std::time::Instant;

use bml_coll::engine::Algorithm;
use fastrand::Rng;

use self::cluster::Cluster;
use self::program::{Call, calls};
use super::random::pick;

/// Every rank's result of one call, as a hash, or its error.
type Results = Vec<Result<u64, bml_proto::Error>>;

fn expect_success(call: Call, results: Results) -> Vec<u64> {
    let hashes = results.into_iter().collect::<Result<Vec<_>, _>>();
    let hashes = hashes.unwrap_or_else(|error| panic!("{call:?} failed: {error}"));
    if call.is_inexact() {
        assert!(
            hashes.iter().all(|it| *it == hashes[0]),
            "ranks differ in {call:?}"
        );
    }
    hashes
}

/// Returns the algorithms that it used.
fn run(seed: u64, size: usize, calls: &[Call]) -> Vec<Algorithm> {
    let (began, rng) = (Instant::now(), &mut Rng::with_seed(seed).fork());
    let mut cluster = Cluster::start(size, rng);
    let mut members: Vec<_> = (0..size as u32).collect();
    cluster.form_group(&members);

    let (mut algorithms, mut lengths) = (Vec::new(), Vec::new());
    for &call in calls {
        let (results, steps) = cluster.run_call(call, &[], |_| {});
        let calm = expect_success(call, results);
        let moments = [(); 3].map(|()| rng.u64(..steps));
        let (results, _) = cluster.run_call(call, &moments, |it| it.break_paths(rng));
        assert!(
            expect_success(call, results) == calm,
            "faults changed {call:?}"
        );
        cluster.heal();
        algorithms.push(cluster.algorithm());
        lengths.push((call, steps));
    }
    let (replayed, bytes) = cluster.traffic();
    assert!(replayed > 0, "no fault caught a frame");
    assert!(
        bytes.iter().all(|it| *it > 0),
        "seed {seed}: a rail carried nothing: {bytes:?}"
    );

    eprintln!(
        "seed {seed}: {size} ranks made {} calls twice, and replayed {replayed} frames",
        calls.len()
    );

    // The first dies as the others begin. The second may have done its part by then.
    let (call, _) = pick(rng, &lengths);
    let failed = bereave(&mut cluster, &mut members, 1, (call, 0), rng);
    assert!(failed > 0, "nobody missed the dead rank");
    let ((call, steps), victim) = (pick(rng, &lengths), rng.usize(1..members.len()));
    bereave(
        &mut cluster,
        &mut members,
        victim,
        (call, rng.u64(..steps)),
        rng,
    );
    let last = Call::InexactSum(100);
    expect_success(last, cluster.run_call(last, &[], |_| {}).0);
    eprintln!("  in {:.1?}", began.elapsed());
    algorithms
}

/// Kills a member after so many steps of a call, and has the others form a new group. Gives the number
/// on which the call failed. The rest have checked their results.
fn bereave(
    cluster: &mut Cluster,
    members: &mut Vec<u32>,
    victim: usize,
    (call, moment): (Call, u64),
    rng: &mut Rng,
) -> usize {
    let (victim, is_silent) = (members.remove(victim), rng.bool());
    let (results, _) = cluster.run_call(call, &[moment], |it| it.kill(victim as usize, is_silent));
    let failed = results.iter().filter(|it| it.is_err()).count();
    let (results, _) = cluster.run_call(Call::Barrier, &[], |_| {});
    assert!(results.len() == members.len() && results.iter().all(Result::is_err));
    eprintln!("  rank {victim} died in {call:?}, which failed on {failed}");
    cluster.form_group(members);
    failed
}

#[test]
fn a_thousand_ranks_survive_path_faults_and_notice_a_death() {
    let calls = [
        Call::Barrier,
        Call::InexactSum(8),
        Call::InexactSum(300),
        Call::Broadcast(8),
    ];
    run(0, 1000, &calls);
}

#[test]
fn every_algorithm_survives_path_faults() {
    let seeds = std::env::var("BML_SIM_SEEDS").map_or(6, |it| it.parse().unwrap_or(6));
    let mut used = Vec::new();
    for seed in 0..seeds {
        let size = 9 + 3 * seed as usize % 31;
        used.extend(run(seed, size, &calls(size)));
    }
    expect_every_algorithm(used);
}

/// `make simulate-collectives` runs it.
#[test]
#[ignore = "it takes minutes"]
fn every_algorithm_does_so_on_a_thousand_ranks() {
    let seed = std::env::var("BML_SIM_SEED").map_or(0, |it| it.parse().unwrap_or(0));
    expect_every_algorithm(run(seed, 1000, &calls(1000)));
}

fn expect_every_algorithm(mut used: Vec<Algorithm>) {
    use Algorithm::{Chain, Direct, Doubling, Halving, Packed, Ring, Tree, Trivial, TwoRings};
    used.sort_unstable();
    used.dedup();
    assert_eq!(
        used,
        [
            Trivial, Doubling, Halving, Ring, TwoRings, Tree, Chain, Packed, Direct
        ]
    );
}
