//! Frames on a byte stream, with checksums. It does no I/O, so the simulator runs it as TCP does.

mod decoder;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod pool;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use layout::{BulkHead, PREFIX, encode, prefix, seal};
pub use pool::Pool;
