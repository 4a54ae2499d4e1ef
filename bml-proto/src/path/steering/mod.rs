//! Keeps traffic on the best of the paths that work.
//!
//! A path is never judged by the clock alone, since a busy process looks the same as a slow path.
//! It is judged against its siblings:
//!
//! 1. A `race` sends an echo on several paths at once. A path that stalls or lags in several races
//!    in a row is *bypassed*: its traffic moves, and nobody is warned.
//! 2. A `trial` then tests it with padding, now that none of our traffic is in the way. If it
//!    passes, the path returns. If it seems slow, a `control` checks that its sibling is faster.
//! 3. Its `record` holds it out for longer each time, and calls it *degraded* once the trials agree
//!    on what is wrong.
//!
//! Probes must not become the load that they measure. Padding on a path that carries traffic is held
//! to that path's `Quota`, and a delay behind our own bytes is a sickness only once the sibling has
//! done better. Where a trial finds every path slow, races slow down to that *pace*.

mod budget;
mod context;
mod control;
mod pardon;
mod race;
mod run;
#[expect(clippy::module_inception)]
mod steering;
#[cfg(test)]
mod tests;
mod tolerance;
mod trial;
mod verdict;

pub(crate) use budget::ProbeBudget;
pub(crate) use context::Load;
pub(super) use context::SteeringContext;
pub(super) use steering::Steering;
