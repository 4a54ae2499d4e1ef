//! A peer's paths: which are trusted, which carry traffic, and when to give the peer up.
//!
//! A path is what users call a rail: one local module joined to one of the peer's. Its id is its
//! place in the order that both ends agreed, and does not change once either has connected.
//!
//! [`Paths`] is told what happened through `handle_*`, and says what to do through
//! [`poll_event`](Paths::poll_event). The other files here each decide one thing for it.

mod cause;
mod congestion;
mod death;
mod event;
mod evidence;
mod health;
mod paths;
mod rail;
mod responder;
mod route;
#[cfg(test)]
mod tests;
mod watchdog;

pub(crate) use cause::Cause;
pub(crate) use death::{Evidence, Verdict};
pub(crate) use event::{Death, PathChange, PathContext, PathEvent, PathId, Review};
pub(crate) use health::{MOST_PADDING, challenge_padding};
pub(crate) use paths::Paths;
pub(crate) use rail::Path;
pub(crate) use route::Route;
pub(crate) use watchdog::Waiting;
