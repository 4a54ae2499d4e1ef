//! The peers in use: their channels, the connections that serve them, and their timers.
//!
//! [`Peers::visit`] is the only way to change a channel. It takes back the fast path beforehand,
//! and afterwards acts on what the channel asks for and queues it to transmit and to have its timers
//! looked at. So no caller has anything to remember.

mod clock;
mod dialler;
mod links;
#[expect(clippy::module_inception)]
mod peers;
mod recalls;
mod standby;
mod table;

pub(crate) use dialler::Dialler;
pub(crate) use links::{Deferred, Role};
pub(crate) use peers::Peers;
pub(crate) use standby::Need;
