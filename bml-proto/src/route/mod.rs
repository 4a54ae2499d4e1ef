//! Which rails join two endpoints. Nothing here does I/O or reads a clock.

pub mod address;
pub mod agreement;
pub mod directory;
#[cfg(test)]
pub mod fixtures;
pub mod listing;
pub mod pairing;
pub mod roster;
pub mod text;
pub mod wire;
