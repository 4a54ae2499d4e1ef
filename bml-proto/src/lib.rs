//! The protocols of bml, without threads or I/O.
#![allow(missing_docs, clippy::all)]
// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

pub mod card;
pub mod channel;
#[cfg(test)]
mod counting;
mod engine;
mod error;
mod health;
mod matching;
mod message;
mod request;
pub mod route;
mod settings;
mod status;

pub use card::{Card, CardError};
pub use channel::Credit;
pub use engine::{
    ClaimId, Engine as Worker, Environment, Floor as LogLease, FlushMark, Incoming, Lasting,
    Notify, Outcome, Outgoing, Parts, Rest, SAME_FAULT, Tenure,
};
pub use error::{Error, ErrorKind, Result};
pub use health::bits;
pub use matching::Filter;
pub use message::{Completion, Envelope, Match, Operation, Peer, Received, Source, Space};
pub use request::{CompletionQueue, QueueId};
pub use settings::Settings;
pub use status::{Event, EventKind, PeerState, PeerStatus, RailState, RailStatus};
