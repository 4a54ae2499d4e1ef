//! What a job agreed on: every rank's modules, and so every pair's rails.

use std::collections::BTreeMap;
use std::ops::Range;

use btl_core::{EndpointId, Host};
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::module_list::{ModuleDescriptor, ModuleList, ModuleState};
use super::pairing::{RailPlan, plan_among};
use super::profiles::Profiles;
use crate::card::Card;

/// A job's table of ranks, as one rank holds it.
///
/// Methods that take a rank panic unless it is below [`size`](Self::size).
pub struct RankTable {
    rank: u32,
    /// The module lists as they were advertised.
    directory: Directory,
    profiles: Profiles,
    withdrawn: Withdrawn,
    /// The components that the whole job gave up, and why.
    dropped: BTreeMap<String, String>,
}

/// What the ranks advertised, and took back once they had tried to activate their modules.
#[derive(Default)]
pub(super) struct Withdrawn {
    /// The causes of failures in `add_procs`, by rank and module.
    pub failures: BTreeMap<(u32, u8), String>,
    /// What this rank said that it cannot reach.
    pub own_exceptions: Vec<Exception>,
    /// Who cannot reach this rank: their rank, our module and their module.
    pub peer_exceptions: Vec<(u32, u8, u8)>,
}

/// Says that module `local` does not reach module `remote` of some consecutive ranks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Exception {
    pub local: u8,
    pub remote: u8,
    pub ranks: Range<u32>,
}

impl RankTable {
    pub(super) fn new(
        rank: u32,
        directory: Directory,
        profiles: Profiles,
        mut withdrawn: Withdrawn,
    ) -> Self {
        // Planning looks them up by binary search.
        withdrawn.peer_exceptions.sort_unstable();
        withdrawn.peer_exceptions.shrink_to_fit();
        Self {
            rank,
            directory,
            profiles,
            withdrawn,
            dropped: BTreeMap::new(),
        }
    }

    /// Gives up these components on every rank. Each comes with the reason.
    pub(super) fn drop_components(&mut self, reasons: BTreeMap<String, String>) {
        self.dropped = reasons;
    }

    pub(crate) fn why_dropped(&self, component: &str) -> Option<&String> {
        self.dropped.get(component)
    }

    pub(super) fn profiles(&self) -> &Profiles {
        &self.profiles
    }

    /// A rank's modules before any of them failed.
    pub(super) fn advertised(&self, rank: u32) -> ModuleList {
        self.directory.module_list(rank)
    }

    /// The modules that failed in a rank's own `add_procs`, each with the cause.
    pub(super) fn failures(&self, rank: u32) -> impl Iterator<Item = (u8, &String)> {
        let of_rank = self.withdrawn.failures.range((rank, 0)..=(rank, u8::MAX));
        of_rank.map(|(&(_, id), cause)| (id, cause))
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.directory.size()
    }

    /// The rank of this process.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The name of a rank's host.
    pub fn hostname(&self, rank: u32) -> &str {
        self.profiles.hostname(rank)
    }

    /// A rank's host.
    pub fn host(&self, rank: u32) -> Host {
        self.directory.host(rank)
    }

    /// Whether another rank runs on this host.
    pub fn has_neighbours(&self) -> bool {
        self.local_ranks() > 1
    }

    /// How many ranks share this host, this one included.
    pub fn local_ranks(&self) -> u32 {
        let own = self.directory.host(self.rank);
        let local = (0..self.size()).filter(|&rank| self.directory.host(rank) == own);
        local.count() as u32
    }

    /// The card of a rank's endpoint.
    pub fn card(&self, rank: u32) -> Card {
        Card::new(self.directory.secret(rank), &self.module_list(rank))
    }

    /// The id of a rank's endpoint.
    pub fn id(&self, rank: u32) -> EndpointId {
        self.directory.id(rank)
    }

    /// The rank whose endpoint has this id, if it is in the job.
    pub fn rank_of(&self, id: EndpointId) -> Option<u32> {
        self.directory.rank_of(id)
    }

    /// A rank's modules. Those that the agreement dropped are `Failed`.
    pub fn module_list(&self, rank: u32) -> ModuleList {
        let mut module_list = self.directory.module_list(rank);
        for (id, module) in (0..).zip(&mut module_list.modules) {
            let own = self.withdrawn.failures.get(&(rank, id));
            if let Some(cause) = own.or_else(|| self.dropped.get(&module.component)) {
                module.state = ModuleState::Failed(cause.clone());
            }
        }
        module_list
    }

    /// The agreed rails from this process to `rank`.
    pub fn plan(&self, rank: u32) -> Vec<RailPlan> {
        self.plan_from((self.id(self.rank), &self.module_list(self.rank)), rank)
    }

    /// As [`plan`](Self::plan), for a caller that goes through many ranks.
    pub(super) fn plan_from(&self, own: (EndpointId, &ModuleList), rank: u32) -> Vec<RailPlan> {
        let both_claim = |local, remote| self.both_claim(rank, local, remote);
        plan_among(own, (self.id(rank), &self.module_list(rank)), &both_claim)
    }

    /// As [`plan`](Self::plan), from both ranks' modules as they are now. What was said of two modules
    /// at start-up holds only while both are where they were.
    pub(crate) fn replan(&self, own: &ModuleList, rank: u32, far: &ModuleList) -> Vec<RailPlan> {
        let has_moved = |rank: u32, now: &ModuleList, id: u8| {
            let is = &now.modules[usize::from(id)];
            let differs = |was: &ModuleDescriptor| was.info.addresses != is.info.addresses;
            now.revision > 0
                && (self.advertised(rank).modules.get(usize::from(id))).is_none_or(differs)
        };
        let allowed = |local, remote| {
            self.both_claim(rank, local, remote)
                || has_moved(self.rank, own, local)
                || has_moved(rank, far, remote)
        };
        plan_among((self.id(self.rank), own), (self.id(rank), far), &allowed)
    }

    fn both_claim(&self, rank: u32, local: u8, remote: u8) -> bool {
        let ours =
            |e: &Exception| (e.local, e.remote) == (local, remote) && e.ranks.contains(&rank);
        let theirs = (self.withdrawn.peer_exceptions).binary_search(&(rank, local, remote));
        theirs.is_err() && !self.withdrawn.own_exceptions.iter().any(ours)
    }
}
