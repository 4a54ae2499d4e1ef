//! Pairs messages with receives, oldest first on both sides, and bounds what waits for one.

mod arrival;
mod budget;
mod filter;
mod list;
mod matcher;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use arrival::{Arrival, Payload};
pub(crate) use budget::Budget;
pub use filter::Filter;
pub use matcher::ClaimId;
pub(crate) use matcher::{Errand, Matcher};
pub(crate) use posted::Posting;
