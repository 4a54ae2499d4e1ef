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
//! the job. The reports tell it about the rest. Every error is a function of the gathered bytes,
//! so all ranks stop at the same step for the same reason, and none is left waiting.

mod claims;
mod error;
mod fallback;
mod message;
mod modex;
mod ranks;
mod reason;
mod report;
mod scope;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::error::AgreementError;
pub use self::fallback::Fallback;
pub use self::modex::{Advert, Decline, Modex, Offer, Profiles, Refusal};
use self::ranks::Ranks;
pub use self::scope::{FALLBACK_SCOPE, Scope};
use super::roster::Roster;

/// The most ranks that a job may have.
pub const MAX_RANKS: u32 = 1 << 20;

/// The routes as this rank derived them, before it knows that the others did likewise.
pub struct Draft {
    agreement: Agreement,
    warnings: Vec<(String, Ranks)>,
}

/// What every rank of the job holds alike.
pub struct Agreement {
    roster: Arc<Roster>,
    /// Of the rounds so far.
    digest: [u8; 16],
    fallbacks: Vec<Fallback>,
}

impl Draft {
    pub fn roster(&self) -> &Arc<Roster> {
        &self.agreement.roster
    }

    /// Each distinct warning of any rank, for one rank to print.
    pub fn warnings(&self) -> Vec<String> {
        let describe = |(text, ranks): &(String, Ranks)| {
            if ranks.len() == self.roster().size() as usize {
                text.clone()
            } else {
                format!("{}: {text}", self.roster().profiles.name(ranks))
            }
        };
        self.warnings.iter().map(describe).collect()
    }
}

impl Agreement {
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// A hash of all three rounds, in hexadecimal.
    pub fn digest(&self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.digest))
    }

    pub fn hostname(&self, rank: u32) -> &str {
        self.roster.hostname(rank)
    }

    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }
}
