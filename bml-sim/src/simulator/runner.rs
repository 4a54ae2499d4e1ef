//! The tests that run seeds.

use std::panic::catch_unwind;
use std::time::Instant;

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

/// `BML_SIM_SEED` replays one run with a trace. `BML_SIM_SEEDS` and `BML_SIM_FIRST` choose a range.
#[test]
fn every_invariant_holds() {
    if let Some(seed) = variable("BML_SIM_SEED") {
        return eprint!("{}", run(seed, true));
    }
    let first = variable("BML_SIM_FIRST").unwrap_or(0);
    let seeds = variable("BML_SIM_SEEDS").unwrap_or(QUICK_SEEDS);
    let most_failures = variable("BML_SIM_FAILURES").map_or(MOST_FAILURES, |most| most as usize);
    let (mut total, mut failed, began) = (Tally::default(), Vec::new(), Instant::now());
    for seed in first..first + seeds {
        match catch_unwind(|| run(seed, false)) {
            Ok(tally) => total.merge(&tally),
            Err(_) => {
                eprintln!("seed {seed} failed; replay it with `make simulate SEED={seed}`");
                failed.push(seed);
            }
        }
        assert!(
            failed.len() < most_failures,
            "these seeds failed, and the run stops: {failed:?}"
        );
    }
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
fn a_seed_replays_its_run() {
    for seed in 0..20 {
        assert_eq!(run(seed, false), run(seed, false), "seed {seed}");
    }
}
