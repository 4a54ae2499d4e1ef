//! A peer's paths: which are trusted, which carry traffic, and when to give the peer up.
//!
//! A path is what users call a rail: one local module joined to one of the peer's. Its id is this
//! end's own, and stays while the path does. The id of a retired path goes to the next new one, so
//! ids are in no order: [`Route::ranked`] gives the one that both ends agree on. On the wire a path
//! is named by its two modules (`legend`).
//!
//! [`Paths`] is told what happened through `handle_*`, and says what to do through
//! [`poll_event`](Paths::poll_event). The other files here each decide one thing for it.

mod assessment;
mod cause;
mod choice;
mod congestion;
mod crossing;
mod death;
mod diagnosis;
mod event;
mod evidence;
mod gauge;
mod health;
mod leave;
pub(crate) mod legend;
mod paths;
mod patience;
mod pending;
mod planning;
mod quarantine;
mod quota;
mod rail;
mod rate;
mod record;
mod reserve;
mod responder;
mod retreat;
mod route;
mod steering;
#[cfg(test)]
mod tests;
mod watchdog;

pub(crate) use assessment::Assessment;
pub(crate) use cause::Cause;
pub(crate) use death::{Evidence, Verdict};
pub(crate) use diagnosis::Sickness;
pub(crate) use event::{Death, PathChange, PathContext, PathEvent, PathId, Review};
pub(crate) use health::{MOST_PADDING, challenge_padding};
pub(crate) use paths::Paths;
pub(crate) use planning::Plan;
pub(crate) use rail::Path;
pub(crate) use route::Route;
pub(crate) use steering::{Load, ProbeBudget};
pub(crate) use watchdog::Waiting;
