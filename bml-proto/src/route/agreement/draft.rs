//! What a rank knows between the second round and the third.

use std::collections::BTreeMap;
use std::sync::Arc;

use bml_boot::Gathered;

use super::error::AgreementError;
use super::fallback::Fallback;
use super::message::{Message, digest, garbled, open_all, tidy};
use super::outcome::Agreement;
use super::report::{PAIRS_SHOWN, Report, describe_unreachable};
use crate::route::rank_table::RankTable;
use crate::route::ranks::Ranks;

/// The routes as this rank derived them, before it knows that the others derived the same.
pub struct Draft {
    rank_table: Arc<RankTable>,
    /// A hash of the first two rounds.
    digest: [u8; 16],
    fallbacks: Vec<Fallback>,
    warnings: Vec<(String, Ranks)>,
}

impl Draft {
    pub(super) fn new(
        rank_table: RankTable,
        digest: [u8; 16],
        fallbacks: Vec<Fallback>,
        warnings: Vec<(String, Ranks)>,
    ) -> Self {
        Self {
            rank_table: Arc::new(rank_table),
            digest,
            fallbacks,
            warnings,
        }
    }

    /// Every rank's modules, and this rank's rails.
    pub fn rank_table(&self) -> &Arc<RankTable> {
        &self.rank_table
    }

    /// Each distinct warning of any rank, for one rank to print.
    pub fn warnings(&self) -> Vec<String> {
        let describe = |(text, ranks): &(String, Ranks)| {
            if ranks.len() == self.rank_table().size() as usize {
                text.clone()
            } else {
                format!("{}: {text}", self.rank_table().profiles().name(ranks))
            }
        };
        self.warnings.iter().map(describe).collect()
    }

    /// This rank's part in the third all-gather.
    pub fn report(&self) -> Vec<u8> {
        Report::new(&self.rank_table, self.digest).seal(self.rank_table.rank())
    }

    /// Reads the third all-gather.
    ///
    /// # Errors
    /// If the ranks derived different routes, some pair has no rail, or a part cannot be read.
    pub fn confirm(mut self, reports: &Gathered) -> Result<Agreement, AgreementError> {
        let size = self.rank_table.size();
        let (mut balance, mut unreachable, mut examples) = (0_u64, 0_u64, Vec::new());
        let mut carriers: BTreeMap<u32, Vec<String>> = (self.fallbacks.iter())
            .flat_map(|fallback| fallback.ranks().map(|rank| (rank, Vec::new())))
            .collect();

        for report in open_all::<Report>(size, reports)? {
            let (from, mut report) = report?;
            if report.digest != self.digest {
                return Err(AgreementError::Diverged);
            }
            if report.examples.iter().any(|&rank| rank >= size) {
                return Err(garbled(from, "it names a rank outside the job"));
            }
            balance = balance.wrapping_add(report.balance);
            unreachable += u64::from(report.unreachable);
            let room = PAIRS_SHOWN - examples.len();
            examples.extend(report.examples.iter().take(room).map(|&to| (from, to)));
            if let Some(slot) = carriers.get_mut(&from) {
                report.carriers.iter_mut().for_each(tidy);
                *slot = report.carriers;
            }
        }
        if balance != 0 {
            return Err(AgreementError::Diverged);
        }
        if unreachable > 0 {
            return Err(AgreementError::Unreachable {
                pairs: unreachable,
                causes: describe_unreachable(&self.rank_table, &examples, unreachable),
            });
        }

        for fallback in &mut self.fallbacks {
            let used = fallback.ranks().flat_map(|rank| &carriers[&rank]);
            fallback.set_carriers(used.cloned().collect());
        }
        let digest = digest(self.digest, reports);
        Ok(Agreement::new(self.rank_table, digest, self.fallbacks))
    }
}
