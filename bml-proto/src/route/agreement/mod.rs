//! How the ranks of a job come to one view of their routes.
//!
//! It takes three all-gathers, and each type here is the state between two of them.
//!
//! | Each rank gives | From all of them it makes |
//! |---|---|
//! | An [`Advert`]: its modules, before they take resources | A [`Modex`] |
//! | Its claims: which modules survived `add_procs`, and whom they do not reach | A [`Draft`] |
//! | Its report on its own routes | The [`Agreement`] |
//!
//! A rank looks only at the pairs that it belongs to, which keeps its work linear in the size of
//! the job. The reports tell it about the rest. Every error depends only on the gathered bytes,
//! so all ranks stop at the same step for the same reason, and none is left waiting.

mod advert;
mod claims;
mod draft;
mod error;
mod fallback;
mod message;
mod modex;
mod outcome;
mod reason;
mod report;
mod scope;
#[cfg(test)]
mod tests;

pub use self::advert::{Advert, Caller, Contribution, Refusal};
pub use self::draft::Draft;
pub use self::error::{AgreementError, MAX_RANKS};
pub use self::fallback::Fallback;
pub use self::modex::Modex;
pub use self::outcome::Agreement;
pub use self::scope::{FALLBACK_SCOPE, Scope};
pub use super::profiles::Decline;
