//! What a rank knows once all three rounds have succeeded.

use std::sync::Arc;

use super::fallback::Fallback;
use super::reason::why_chosen;
use crate::route::rank_table::RankTable;

/// What every rank of the job holds alike.
pub struct Agreement {
    rank_table: Arc<RankTable>,
    digest: [u8; 16],
    fallbacks: Vec<Fallback>,
}

impl Agreement {
    pub(super) fn new(
        rank_table: Arc<RankTable>,
        digest: [u8; 16],
        fallbacks: Vec<Fallback>,
    ) -> Self {
        Self {
            rank_table,
            digest,
            fallbacks,
        }
    }

    /// Every rank's modules, and this rank's rails.
    pub fn rank_table(&self) -> &RankTable {
        &self.rank_table
    }

    /// A hash of all three rounds, in hexadecimal.
    pub fn digest(&self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.digest))
    }

    /// The name of a rank's host.
    pub fn hostname(&self, rank: u32) -> &str {
        self.rank_table.hostname(rank)
    }

    /// What failed at start-up, and what the job did about it.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    /// Why this rank's traffic to `rank` takes the transport that was agreed.
    pub fn reason(&self, rank: u32) -> String {
        why_chosen(&self.rank_table, rank)
    }
}
