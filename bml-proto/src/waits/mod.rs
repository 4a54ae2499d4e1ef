//! What an endpoint's callers are waiting for, and since when. Only a status report asks.

mod ages;
mod tracker;
mod wait;

pub use tracker::{Blocked, Ticket, Tracker};
pub use wait::{WaitKind, Waiting};

/// The first and last few of a list that may be huge: its oldest and newest, as a rule.
pub(crate) fn ends<T>(list: &[T]) -> impl Iterator<Item = (usize, &T)> {
    const EACH: usize = 2048;
    let first = list.len().min(EACH);
    let last = list.len().saturating_sub(EACH).max(first);
    (0..first).chain(last..list.len()).map(|at| (at, &list[at]))
}
