//! Memory that its owner has exposed to peers, and what they may do to it.

mod atomic;
mod name;
mod table;
#[cfg(test)]
mod tests;
mod view;

pub use atomic::{AtomicOp, Datatype, Update};
pub use name::{Location, Refusal, RegionKey, Rights};
pub use table::{Exposure, Revocation};
pub(crate) use table::{Regions, Target};
pub use view::View;
