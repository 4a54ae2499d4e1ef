//! What failed at start-up, and what the job did about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::route::rank_table::RankTable;
use crate::route::ranks::{Ranks, by_first_rank};

/// One failure at start-up, on one rank or alike on several.
///
/// It displays as one line that says who, what failed, and what was done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fallback {
    failure: Failure,
    ranks: Ranks,
    /// The ranks with their hosts.
    who: String,
    job_wide: bool,
    /// The components that carry those ranks' traffic.
    carriers: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Failure {
    pub component: String,
    /// `None` if the rank lost the whole component.
    module: Option<String>,
    stage: &'static str,
    cause: String,
}

impl Fallback {
    pub(super) fn set_carriers(&mut self, carriers: BTreeSet<String>) {
        self.carriers = carriers;
    }

    /// The ranks where it happened, lowest first.
    pub fn ranks(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranks.iter()
    }

    /// The transport that failed, such as `openib`.
    pub fn transport(&self) -> &str {
        &self.failure.component
    }

    /// The port or interface that failed, if those ranks have another that works.
    pub fn module(&self) -> Option<&str> {
        self.failure.module.as_deref()
    }

    /// What went wrong, such as `ibv_create_cq: Invalid argument`.
    pub fn cause(&self) -> &str {
        &self.failure.cause
    }

    /// What was done, such as `its pairs use tcp`.
    pub fn action(&self) -> String {
        let whose = if self.ranks.len() == 1 {
            "its"
        } else {
            "their"
        };
        let carriers = Vec::from_iter(self.carriers.iter().map(String::as_str)).join(" and ");
        if carriers.is_empty() {
            "the job goes on without it".to_owned()
        } else if self.job_wide {
            let transport = self.transport();
            format!("every rank dropped {transport}, and {whose} pairs use {carriers}")
        } else {
            format!("{whose} pairs use {carriers}")
        }
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.who, self.failure, self.action())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.component)?;
        if let Some(module) = &self.module {
            write!(f, ":{module}")?;
        }
        write!(f, " failed in {}: {}", self.stage, self.cause)
    }
}

/// What failed on one rank itself, each thing once.
pub(super) fn failures_of(rank: u32, rank_table: &RankTable) -> BTreeSet<Failure> {
    let broken = rank_table
        .profiles()
        .declines(rank)
        .iter()
        .filter(|d| d.failed);
    let mut failures: BTreeSet<_> = broken
        .map(|decline| Failure {
            component: decline.component.clone(),
            module: None,
            stage: "init",
            cause: decline.cause.clone(),
        })
        .collect();

    let failed: BTreeMap<_, _> = rank_table.failures(rank).collect();
    if failed.is_empty() {
        return failures;
    }
    let module_list = rank_table.advertised(rank);
    for (&id, &cause) in &failed {
        let module = &module_list.modules[usize::from(id)];
        let has_another = module_list
            .usable()
            .any(|(id, other)| other.component == module.component && !failed.contains_key(&id));
        failures.insert(Failure {
            component: module.component.clone(),
            module: has_another.then(|| module.info.name.clone()),
            stage: "add_procs",
            cause: cause.clone(),
        });
    }
    failures
}

/// Every rank's failures, with identical ones merged.
pub(super) fn find(rank_table: &RankTable) -> Vec<Fallback> {
    let mut groups = BTreeMap::<Failure, Ranks>::new();
    for rank in 0..rank_table.size() {
        for failure in failures_of(rank, rank_table) {
            groups.entry(failure).or_default().push(rank);
        }
    }
    (by_first_rank(groups).into_iter())
        .map(|(failure, ranks)| Fallback {
            who: rank_table.profiles().name(&ranks),
            failure,
            ranks,
            job_wide: false,
            carriers: BTreeSet::new(),
        })
        .collect()
}

/// The components that some rank lost whole, each with the reason for dropping it everywhere.
pub(super) fn widen_to_job(fallbacks: &mut [Fallback]) -> BTreeMap<String, String> {
    let mut dropped = BTreeMap::new();
    for fallback in fallbacks.iter_mut().filter(|f| f.module().is_none()) {
        fallback.job_wide = true;
        let Fallback { ranks, failure, .. } = fallback;
        dropped.entry(failure.component.clone()).or_insert_with(|| {
            format!("{ranks}: {failure} (bml_fallback_scope = job drops it everywhere)")
        });
    }
    dropped
}
