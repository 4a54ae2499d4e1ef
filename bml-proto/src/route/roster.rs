//! What a job agreed on: every rank's modules, and so every pair's rails.

use std::collections::BTreeMap;
use std::ops::Range;

use btl_core::EndpointId;
use serde::{Deserialize, Serialize};

use super::agreement::Profiles;
use super::directory::Directory;
use super::listing::{Listing, ModuleState};
use super::pairing::{RailPlan, plan_among};
use crate::card::Card;

/// Methods that take a rank panic unless it is below [`size`](Self::size).
pub struct Roster {
    pub(super) rank: u32,
    /// The listings as they were advertised.
    pub(super) directory: Directory,
    pub(super) profiles: Profiles,
    /// The causes of failures in `add_procs`, by rank and module.
    pub(super) failures: BTreeMap<(u32, u8), String>,
    /// The components that the whole job gave up, and why.
    pub(super) dropped: BTreeMap<String, String>,
    /// What this rank said that it cannot reach.
    pub(super) own_exceptions: Vec<Exception>,
    /// Who cannot reach this rank, sorted: their rank, our module and their module.
    pub(super) peer_exceptions: Vec<(u32, u8, u8)>,
}

/// One module's word that it does not reach a module of some consecutive ranks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exception {
    pub local: u8,
    pub remote: u8,
    pub ranks: Range<u32>,
}

impl Roster {
    pub fn size(&self) -> u32 {
        self.directory.size()
    }

    /// The rank of this process.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub fn hostname(&self, rank: u32) -> &str {
        self.profiles.hostname(rank)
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

    pub fn card(&self, rank: u32) -> Card {
        Card::new(self.directory.secret(rank), &self.listing(rank))
    }

    pub fn id(&self, rank: u32) -> EndpointId {
        self.directory.id(rank)
    }

    pub fn rank_of(&self, id: EndpointId) -> Option<u32> {
        self.directory.rank_of(id)
    }

    /// A rank's modules. Those that the agreement dropped are `Failed`.
    pub fn listing(&self, rank: u32) -> Listing {
        let mut listing = self.directory.listing(rank);
        for (id, module) in (0..).zip(&mut listing.modules) {
            let own = self.failures.get(&(rank, id));
            if let Some(cause) = own.or_else(|| self.dropped.get(&module.component)) {
                module.state = ModuleState::Failed(cause.clone());
            }
        }
        listing
    }

    /// The agreed rails from this process to `rank`.
    pub fn plan(&self, rank: u32) -> Vec<RailPlan> {
        self.plan_from((self.id(self.rank), &self.listing(self.rank)), rank)
    }

    /// As [`plan`](Self::plan), for a caller that goes through many ranks.
    pub(super) fn plan_from(&self, own: (EndpointId, &Listing), rank: u32) -> Vec<RailPlan> {
        let both_claim = |local, remote| {
            let ours =
                |e: &Exception| (e.local, e.remote) == (local, remote) && e.ranks.contains(&rank);
            let theirs = self.peer_exceptions.binary_search(&(rank, local, remote));
            theirs.is_err() && !self.own_exceptions.iter().any(ours)
        };
        plan_among(own, (self.id(rank), &self.listing(rank)), &both_claim)
    }
}
