//! The receive side: posted buffers, the frames that arrive in them, and the credits for them.

mod borrowers;
mod lender;
mod per_peer;
mod receiver;
mod shared;

pub(crate) use receiver::{Grant, Receiver, own_receives};
pub(crate) use shared::shared_capacity;
