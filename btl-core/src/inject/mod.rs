//! Rehearsed failures: the `bml_inject` parameter, and the module that acts it out.
//!
//! Only bml calls these functions, so they are not part of the stable API.

mod apply;
mod connection;
mod connections;
mod entry;
mod held;
mod injections;
mod plan;
mod renumber;
mod schedule;
mod wrapper;

pub use apply::open;
#[cfg(feature = "conformance")]
pub(crate) use apply::wrap;
pub use injections::Injections;
pub use plan::read;
