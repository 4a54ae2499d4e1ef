//! Runs `bml-proto` against simulated networks and fuzzers.
//! `docs/internals/simulator.md` describes the model.

pub mod fuzz;
#[cfg(test)]
mod simulator;
