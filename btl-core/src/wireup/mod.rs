//! Turns connections into rails: who may dial, who is at the other end, which of two crossing
//! dials survives, and whether both ends are in the same epoch.
//!
//! ```text
//! dialler                                           listener
//!    | -- greeting, with the connect -----------------> |
//!    | -- Hello: timeout -----------------------------> |   iWARP wants the dialler to send first
//!    | <---------------------------------- Challenge -- |
//!    | -- Proof: epochs, module list -----------------> |
//!    | <---------------- Verdict: epoch, module list -- |
//!    | -- any frame of the channel -------------------> |
//! ```
//!
//! [`Wireup`] does no I/O and reads no clock. It takes what the modules report, and answers with
//! [`Action`]s. Only bml drives it, so it is not part of the stable API.

mod action;
mod dial;
mod exchange;
#[cfg(test)]
mod explore;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod greeting;
mod handshake;
mod ids;
mod key;
mod machine;
mod message;
mod peers;
mod table;
mod timeouts;

pub use action::{Action, Admission};
pub use dial::{Allowance, ReadyDial};
pub use ids::{Link, RailId};
pub use key::Secret;
pub use machine::{MAX_PENDING, Wireup};
