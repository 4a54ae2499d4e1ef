//! Runs the shipped engine over simulated transports on a virtual clock. A seed decides everything.
//!
//! A run starts with traffic and faults, then heals the network and requires that everything
//! completes, that traffic returns to the best rails, and that the endpoints fall asleep.
//! `docs/simulator.md` describes the model.

/// Prints a line of the story of a run that is being replayed.
macro_rules! trace {
    ($network:expr, $($line:tt)*) => {{
        let (verbose, now) = ($network).trace_state();
        if verbose {
            eprintln!("{:>4}.{:06} {}", now / 1_000_000, now % 1_000_000, format_args!($($line)*));
        }
    }};
}

/// Ends the run unless the invariant holds.
macro_rules! require {
    ($invariant:ident, $holds:expr, $($detail:tt)*) => {
        assert!(
            $holds,
            "{:?} violated: {}",
            $crate::simulator::Invariant::$invariant,
            format_args!($($detail)*)
        )
    };
}

mod application;
mod bottleneck;
mod calls;
mod congestion;
mod crowding;
mod faults;
mod healing;
mod ledger;
mod malformed;
mod memory;
mod module;
mod network;
mod planted;
mod scenario;
mod tally;
mod traps;
mod wire;
mod world;

use std::panic::catch_unwind;
use std::time::Instant;

use tally::Tally;
use world::World;

/// Virtual time, and lengths of it.
type Micros = u64;
const MILLISECOND: Micros = 1000;
const SECOND: Micros = 1000 * MILLISECOND;

const QUICK_SEEDS: u64 = 1000;
/// A run of many seeds stops after this many have failed, unless `BML_SIM_FAILURES` says otherwise.
const MOST_FAILURES: usize = 20;

#[derive(Debug)]
enum Invariant {
    /// No message arrives twice, and none is lost while its channel lasts.
    ExactlyOnce,
    /// A receive gets the bytes, length, tag and sender of one message.
    Whole,
    /// No message overtakes an earlier one that the same receive accepts.
    InOrder,
    /// Nothing touches a buffer once its operation has ended.
    HandedBack,
    /// What a flush, a removal or a close confirms has been delivered.
    Confirmed,
    /// A frame is kept until the peer has had it.
    Retained,
    /// Replay and unexpected data stay within their limits.
    Bounded,
    /// No rail, peer or operation fails without a cause.
    NoFalseAlarm,
    /// A rail has one connection, whose ends are each other's, and there are no others.
    Wiring,
    /// No registration outlives its use.
    NoLeak,
    /// On a healed network everything ends, and every rail comes back.
    Completion,
    /// Over slow links, work ends within a small multiple of what they need.
    Pace,
    /// An endpoint with nothing to do sleeps.
    Rest,
    /// The engine calls its modules only as their contract allows.
    Contract,
}

fn variable(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
    let number = value.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}")))
}

fn run(seed: u64, verbose: bool) -> Tally {
    let mut world = World::new(seed, verbose);
    match world.scenario.slow {
        Some(shape) => world.live_through_congestion(shape),
        None => world.live_through_faults(),
    }
    world.heal();
    world.into_tally()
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
