//! Entries for the fuzzers. Each panics only on a bug, and has valid inputs to start from.

pub mod frames;
mod memory;
mod network;
pub mod routes;
