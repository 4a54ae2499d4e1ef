//! The first round's message: a rank's modules, or why it has none to publish.

use serde::{Deserialize, Serialize};

use super::message::{Message, tidy};
use super::scope::Scope;
use crate::route::profiles::Decline;

const MAX_WARNINGS: usize = 32;

/// What a rank says about itself. It holds the endpoint's secret, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Advert {
    /// The number of ranks that it believes the job to have.
    pub size: u32,
    /// The name of its host, for messages.
    pub hostname: String,
    /// A rank that cannot open still takes part, so that the others need not wait for it.
    pub offer: Result<Contribution, Refusal>,
}

/// What a rank that opened its endpoint brings to the job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contribution {
    /// The secret of its endpoint's card.
    pub secret: [u8; 16],
    /// Its modules, from [`ModuleList::encode`](crate::route::module_list::ModuleList::encode).
    pub module_list: Vec<u8>,
    /// Its value of `bml_fallback_scope`.
    pub scope: Scope,
    /// The components that it selected and that offered no module.
    pub declines: Vec<Decline>,
    /// What it has to tell the user. One rank prints these for all.
    pub warnings: Vec<String>,
    /// Who asked for the job, if that is known.
    pub caller: Option<Caller>,
}

/// Hashes that show when ranks of one program start a job from different libraries.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Caller {
    /// Of the command line.
    pub program: u64,
    /// Of the library's place among the program's sources.
    pub library: u64,
}

/// Why a rank could not open its endpoint.
#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    /// The error, in words.
    pub cause: String,
    /// The cause is a parameter that is not valid.
    pub bad_parameter: bool,
}

impl Message for Advert {
    const ROUND: u8 = 1;
}

impl Advert {
    /// The part that `rank` gives to the first all-gather.
    pub fn encode(mut self, rank: u32) -> Vec<u8> {
        self.tidy();
        self.seal(rank)
    }

    /// Bounds its text, and makes it safe to print.
    pub(super) fn tidy(&mut self) {
        tidy(&mut self.hostname);
        match &mut self.offer {
            Ok(offer) => {
                offer.warnings.truncate(MAX_WARNINGS);
                offer.warnings.iter_mut().for_each(tidy);
                for decline in &mut offer.declines {
                    tidy(&mut decline.component);
                    tidy(&mut decline.cause);
                }
            }
            Err(refusal) => {
                refusal.cause = refusal.cause.replace('\n', "; ");
                tidy(&mut refusal.cause);
            }
        }
    }
}
