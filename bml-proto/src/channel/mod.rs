//! All that an endpoint has with one peer: a connection, the protocols on it, and what becomes of
//! the application's operations when it ends.

#[expect(clippy::module_inception)]
mod channel;
pub(crate) mod clearance;
mod endings;
pub(crate) mod exits;
mod flush;
pub(crate) mod inbound;
mod interest;
pub(crate) mod meeting;
mod modules;
pub(crate) mod replanning;

pub(crate) use channel::Channel;
pub(crate) use flush::Covers;
pub use flush::FlushMark;
