//! Rehearsed failures: the `bml_inject` parameter, and the module that acts it out.
//!
//! Only bml calls these functions, so they are not part of the stable API.

mod amount;
mod apply;
mod connection;
mod connections;
mod entry;
mod gate;
mod held;
mod injections;
mod pacer;
mod plan;
mod renumber;
mod schedule;
mod wrapper;

#[cfg(feature = "conformance")]
pub(crate) use apply::wrap;
pub use apply::{open, open_port};
pub use injections::Injections;
pub use plan::read;
