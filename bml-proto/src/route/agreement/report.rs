//! The third round: each rank reports on its own routes, so that all learn of a pair with none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use bml_boot::Gathered;
use serde::{Deserialize, Serialize};

use super::message::{Message, digest, garbled, open_all, tidy};
use super::{Agreement, AgreementError, Draft};
use crate::route::pairing::RailPlan;

const PAIRS_SHOWN: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// Of the rounds before, as this rank saw them.
    pub digest: [u8; 16],
    /// The lower rank of each pair adds the fingerprint of its rails and the higher subtracts it,
    /// so the job's sum is zero when all routes are symmetric.
    pub balance: u64,
    /// How many higher ranks it has no rail to.
    pub unreachable: u32,
    /// The first of those.
    pub examples: Vec<u32>,
    /// The components of its active rails.
    pub carriers: Vec<String>,
}

impl Message for Report {
    const ROUND: u8 = 3;
}

impl Draft {
    pub fn report(&self) -> Vec<u8> {
        let roster = self.roster();
        let (me, listing) = (roster.rank(), roster.listing(roster.rank()));
        let own = (roster.id(me), &listing);
        let mut report = Report {
            digest: self.agreement.digest,
            ..Report::default()
        };
        let mut carriers = BTreeSet::new();
        for rank in (0..roster.size()).filter(|&rank| rank != me) {
            let rails = roster.plan_from(own, rank);
            let active = rails.iter().filter(|rail| rail.tier == 0);
            carriers.extend(active.map(|rail| &listing.modules[usize::from(rail.local)].component));
            if rank < me {
                let mirrored = rails.into_iter().map(RailPlan::mirrored);
                report.balance = report.balance.wrapping_sub(fingerprint(rank, me, mirrored));
                continue;
            }
            if rails.is_empty() {
                report.unreachable += 1;
                if report.examples.len() < PAIRS_SHOWN {
                    report.examples.push(rank);
                }
            }
            report.balance = report.balance.wrapping_add(fingerprint(me, rank, rails));
        }
        report.carriers = carriers.into_iter().cloned().collect();
        report.seal(me)
    }

    pub fn confirm(self, reports: &Gathered) -> Result<Agreement, AgreementError> {
        let mut agreement = self.agreement;
        let size = agreement.roster.size();
        let (mut balance, mut unreachable, mut examples) = (0_u64, 0_u64, Vec::new());
        let mut carriers: BTreeMap<u32, Vec<String>> = (agreement.fallbacks.iter())
            .flat_map(|fallback| fallback.ranks().map(|rank| (rank, Vec::new())))
            .collect();

        for report in open_all::<Report>(size, reports)? {
            let (from, mut report) = report?;
            if report.digest != agreement.digest {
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
                causes: describe_unreachable(&agreement, &examples, unreachable),
            });
        }

        for fallback in &mut agreement.fallbacks {
            let used = fallback.ranks().flat_map(|rank| &carriers[&rank]);
            fallback.carriers = used.cloned().collect();
        }
        agreement.digest = digest(agreement.digest, reports);
        Ok(agreement)
    }
}

/// FNV-1a of a pair and its rails. It guards against mistakes, not against an attacker.
fn fingerprint(low: u32, high: u32, rails: impl IntoIterator<Item = RailPlan>) -> u64 {
    let pair = low.to_le_bytes().into_iter().chain(high.to_le_bytes());
    let rails = (rails.into_iter()).flat_map(|rail| [rail.local, rail.remote, rail.tier]);
    pair.chain(rails).fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// A line for each cause, with the pairs that it parts.
fn describe_unreachable(agreement: &Agreement, examples: &[(u32, u32)], total: u64) -> String {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for &(a, b) in examples {
        let cause = agreement.why_unreachable(a, b);
        let (host_a, host_b) = (agreement.hostname(a), agreement.hostname(b));
        let pair = format!("rank {a} ({host_a}) and rank {b} ({host_b})");
        match groups.iter_mut().find(|group| group.0 == cause) {
            Some(group) => group.1.push(pair),
            None => groups.push((cause, vec![pair])),
        }
    }
    let mut text = String::new();
    for (cause, pairs) in groups {
        let _ = write!(text, "\n  {}\n    because {cause}", pairs.join("\n  "));
    }
    if total > examples.len() as u64 {
        let _ = write!(text, "\n  and {} more", total - examples.len() as u64);
    }
    text
}
