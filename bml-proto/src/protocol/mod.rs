//! How messages become frames, and frames messages.
//!
//! | Message | Protocol | Frames |
//! |---|---|---|
//! | Up to the eager limit, within the peer's credit | `eager` | The payload, with the header |
//! | Any other | `rendezvous` | An RTS; once it is matched, reads or CTS and data; then a FIN |
//! | To this very endpoint | `loopback` | None |
//! | None: a put, a get or an atomic | `rma` | Requests and replies, and for long ones a rendezvous |
//!
//! Each owns its transfers with one peer, and borrows the rest through a [`Context`]. A new
//! protocol is a handler in `wire`, a [`Protocol`], and an entry in [`Protocols`].

mod context;
mod eager;
mod loopback;
mod protocols;
mod queue;
mod rendezvous;
mod rma;
#[cfg(test)]
mod tests;

pub(crate) use context::{Context, Inbound, Recipient, TransferKind, announce, deliver, hand_over};
pub(crate) use loopback::Loopback;
pub(crate) use protocols::Protocols;
pub(crate) use queue::QueuedSend;
pub use rma::{Access, MOST_ATOMIC_BYTES};
