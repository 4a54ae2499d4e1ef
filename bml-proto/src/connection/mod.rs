//! The reliable stream of frames to one peer, which outlives any path.
//!
//! A [`Connection`] numbers frames, keeps them until they are acknowledged, replays them after a
//! failover, and delivers each once and in order as a handler id and bytes. It knows nothing of
//! tags or messages. While nothing unusual is going on it lends a [`FastPath`], which does the same
//! for small frames with a few counters.

mod close;
#[expect(clippy::module_inception)]
mod connection;
mod credit;
mod fast;
mod pieces;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

pub(crate) use close::{CloseTimeouts, Outlook, Step};
pub(crate) use connection::{Connection, Work};
pub(crate) use credit::Allowed;
pub(crate) use fast::FastPath;
pub(crate) use sender::Outbound;
