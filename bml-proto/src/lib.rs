//! The protocols of bml, without threads, locks or system calls. Programs use the crate `bml`.
//!
//! A [`Worker`] is one endpoint. It reaches the outside only through the transports' modules and
//! the [`Environment`] that it is given, so the simulator runs the code that ships.
//!
//! # A tour, from the bottom up
//!
//! | Module | Owns | Borrows |
//! |---|---|---|
//! | [`wire`] | The layouts of frames | Nothing |
//! | [`route`] | Which modules of two endpoints pair up, and a job's agreement on that | Nothing |
//! | `path` | One peer's paths: their health, and the choice among them | Nothing |
//! | `connection` | One peer's reliable stream: numbers, replay, credit, closing | `path` |
//! | `request` | Unfinished operations, the completion queue and wakers | Nothing |
//! | `matching` | Posted receives, waiting messages, claims and their budget | Nothing |
//! | `contexts` | Which contexts and groups are open, and which are revoked | Nothing |
//! | `waits` | The ages and names of what callers wait for | Nothing |
//! | `memory` | Registrations | Nothing |
//! | `region` | Exposed memory: keys, rights, and copies and atomics on it | Nothing |
//! | `protocol` | One peer's transfers: eager, rendezvous, loopback and one-sided | The six above |
//! | `introductions` | Which first contacts need the help of a common peer, and whom to ask | Nothing |
//! | `measurement` | One peer's tests of single paths | `connection` |
//! | `channel` | One peer's connection and protocols, and the end of their epoch | `shared` |
//! | `peers` | The table of channels, wire-up and the timers | `shared` |
//! | `transports` | The modules | Nothing |
//! | `worker` | All of those | |
//!
//! Everything up to `channel` is given the time as an argument, and sends through the trait in
//! `io`. `docs/internals/architecture.md` follows one message through them.

// The host program may trap floating-point exceptions.
#![cfg_attr(not(test), deny(clippy::float_arithmetic, clippy::cast_precision_loss))]

mod address_book;
mod any_source;
mod bits;
pub mod blame;
mod buffer;
pub mod card;
mod channel;
mod connection;
mod contexts;
#[cfg(test)]
mod counting;
mod discovery;
mod drains;
mod enquiries;
mod environment;
mod error;
mod event_log;
mod introductions;
mod io;
mod losses;
mod matching;
mod measurement;
mod memory;
mod message;
mod path;
mod peers;
mod pool;
mod protocol;
mod region;
mod report;
mod request;
pub mod route;
mod settings;
mod shared;
mod shutdown;
mod space;
mod status;
#[doc(hidden)]
pub mod survey;
#[cfg(test)]
mod testing;
mod time;
mod totals;
mod transports;
mod trouble;
mod waits;
pub mod wire;
mod worker;

pub use bits::bits;
pub use buffer::{Incoming, Outgoing, Tenure};
pub use card::{Card, CardError};
pub use channel::FlushMark;
pub use contexts::Members;
pub use discovery::{DISCOVERY, Discovery};
pub use environment::{Environment, LogLease, SAME_FAULT};
pub use error::{Error, ErrorKind, Result};
pub use event_log::EventCursor;
pub use matching::{ClaimId, Filter};
pub use measurement::{Effort, Figures, Measurement};
pub use memory::Lasting;
pub use message::{Envelope, Match, Operation, Peer, Received, Source};
pub use protocol::{Access, MOST_ATOMIC_BYTES};
pub use region::{
    AtomicOp, Datatype, Exposure, Location, Refusal, RegionKey, Revocation, Rights, Update, View,
};
pub use request::{Completion, CompletionQueue, Notify, Outcome, QueueId};
pub use settings::{MemoryLimits, Settings};
pub use space::{ContextKey, Space};
pub use status::{Event, EventKind, PeerState, PeerStatus, RailState, RailStatus};
pub use totals::{Counter, Totals};
pub use trouble::{End, Trouble, TroubleKind};
pub use waits::{Blocked, Ticket, Tracker, WaitKind, Waiting};
pub use wire::Credit;
pub use worker::{DrainProgress, Inspector, Parts, Rest, Worker};
