//! Runs `bml-proto` against simulated networks and fuzzers. `docs/simulator.md` describes the model.

pub mod fuzz;
#[cfg(test)]
mod simulator;
