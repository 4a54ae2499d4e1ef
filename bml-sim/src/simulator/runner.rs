//! The tests that run seeds.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use super::stages::run;
use super::tally::Tally;

const QUICK_SEEDS: u64 = 1000;
/// A run of many seeds stops after this many have failed, unless `BML_SIM_FAILURES` says otherwise.
const MOST_FAILURES: usize = 20;

fn variable(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
    let number = value.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}")))
}

/// Runs the seeds on `threads` threads until `most_failures` have failed. Returns the tally of
/// those that passed, and those that failed.
fn run_all(seeds: Range<u64>, threads: usize, most_failures: usize) -> (Tally, Vec<u64>) {
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let total = Mutex::new(Tally::default());
    let work = || {
        while failed.lock().len() < most_failures {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                break;
            }
            match catch_unwind(|| run(seed, false)) {
                Ok(tally) => total.lock().merge(&tally),
                Err(_) => {
                    eprintln!("seed {seed} failed; replay it with `make simulate SEED={seed}`");
                    failed.lock().push(seed);
                }
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let mut failed = failed.into_inner();
    failed.sort_unstable();
    (total.into_inner(), failed)
}

/// `BML_SIM_SEED` replays one run with a trace. `BML_SIM_SEEDS` and `BML_SIM_FIRST` choose a range.
#[test]
fn every_invariant_holds() {
    if let Some(seed) = variable("BML_SIM_SEED") {
        return eprint!("{}", run(seed, true));
    }
    let first = variable("BML_SIM_FIRST").unwrap_or(0);
    let seeds = variable("BML_SIM_SEEDS").unwrap_or(QUICK_SEEDS);
    let most_failures = variable("BML_SIM_FAILURES").map_or(MOST_FAILURES, |most| most as usize);
    let threads = variable("BML_SIM_THREADS").map_or(1, |threads| threads.max(1) as usize);
    let began = Instant::now();
    let (total, failed) = run_all(first..first + seeds, threads, most_failures);
    assert!(
        failed.len() < most_failures,
        "these seeds failed, and the run stops: {failed:?}"
    );
    let (took, violations) = (began.elapsed(), failed.len());
    eprint!("{violations} violations in {seeds} seeds from {first}, in {took:.1?}\n\n{total}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if seeds >= QUICK_SEEDS {
        assert_eq!(
            total.never_seen(),
            [""; 0],
            "the runs no longer reach these"
        );
    }
}

#[test]
fn threads_do_not_change_the_outcome() {
    assert_eq!(run_all(0..20, 1, 20), run_all(0..20, 3, 20));
}

#[test]
fn a_seed_replays_its_run() {
    for seed in 0..20 {
        assert_eq!(run(seed, false), run(seed, false), "seed {seed}");
    }
}
