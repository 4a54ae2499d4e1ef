//! The third round's message: a rank's report on its own routes, by which all learn of a pair
//! that has none.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::message::Message;
use super::reason::why_unreachable;
use crate::route::pairing::RailPlan;
use crate::route::rank_table::RankTable;

/// The most unreachable pairs that an error names.
pub(super) const PAIRS_SHOWN: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// A hash of the rounds before, as this rank saw them.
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

impl Report {
    pub fn new(rank_table: &RankTable, digest: [u8; 16]) -> Self {
        let (me, module_list) = (rank_table.rank(), rank_table.module_list(rank_table.rank()));
        let own = (rank_table.id(me), &module_list);
        let mut report = Self {
            digest,
            ..Self::default()
        };
        let mut carriers = BTreeSet::new();
        for rank in (0..rank_table.size()).filter(|&rank| rank != me) {
            let rails = rank_table.plan_from(own, rank);
            let active = rails.iter().filter(|rail| rail.tier == 0);
            carriers
                .extend(active.map(|rail| &module_list.modules[usize::from(rail.local)].component));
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
        report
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

/// A line for each cause, with the pairs that it leaves unreachable.
pub(super) fn describe_unreachable(
    rank_table: &RankTable,
    examples: &[(u32, u32)],
    total: u64,
) -> String {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for &(a, b) in examples {
        let cause = why_unreachable(rank_table, a, b);
        let (host_a, host_b) = (rank_table.hostname(a), rank_table.hostname(b));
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
