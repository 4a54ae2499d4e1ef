//! One-sided access: puts, gets and atomics on a peer's exposed memory.
//!
//! | Operation | The origin sends | The target answers |
//! |---|---|---|
//! | Short, or an atomic | Requests with its bytes or operands | Replies, with what it fetched |
//! | A long put | A request that is an RTS | As a receiver does: reads or CTS, and a FIN |
//! | A long get | A request | A grant that is an RTS, and then as a sender does |
//!
//! Requests and replies are numbered frames. So the target's software carries each request out once and
//! in order, and what it fetched is kept until the origin has acknowledged it. A long transfer is a
//! rendezvous, whose chunks a path that wakes up late cannot write. What must follow one waits at the
//! origin until it has ended, so the target never holds a request back.

mod access;
mod origin;
#[expect(clippy::module_inception)]
mod rma;
mod target;
#[cfg(test)]
mod tests;

pub(super) use access::Bulk;
pub use access::{Access, MOST_ATOMIC_BYTES};
pub(super) use rma::Rma;
