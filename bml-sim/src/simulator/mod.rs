//! Runs the shipped worker over simulated transports on a virtual clock. A seed decides everything.
//!
//! From the bottom up:
//!
//! - `network` carries packets, and gives each worker its modules.
//! - `world` is what a run acts on: the nodes, the network, the agenda and the records.
//! - `application` makes the programs' calls, and `injector` causes faults.
//! - `simulation` is the event loop, `stages` take it through a run, and `runner` tries seeds.
//! - `collectives` runs `bml-coll` on a job of up to 1,000 ranks, and `survey` the tests of `bml check`.
//!
//! Only `inspect` and `malformed` know what bml's frames look like.

#[macro_use]
mod clock;
#[macro_use]
mod invariant;

mod agenda;
mod application;
mod checks;
mod collectives;
mod excuses;
mod goodbyes;
mod injector;
mod inspect;
mod ledger;
mod maintenance;
mod malformed;
mod memory;
mod moves;
mod network;
mod node;
mod planted;
mod preemption;
mod random;
mod roaming;
mod runner;
mod scenario;
mod sickness;
mod simulation;
mod stages;
mod startup;
mod survey;
mod tally;
mod world;
