//! What is kept of each rank only for messages to the user.

use serde::{Deserialize, Serialize};

use super::interner::Interner;
use super::ranks::Ranks;

const HOSTS_SHOWN: usize = 3;

/// A selected component that offered no module.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Decline {
    /// Its name, such as `openib`.
    pub component: String,
    /// Why it offered none.
    pub cause: String,
    /// It broke, rather than finding nothing to open.
    pub failed: bool,
}

/// Takes ranks in order.
#[derive(Default)]
pub(super) struct ProfilesBuilder {
    by_rank: Vec<(u32, u32)>,
    hostnames: Interner<Box<str>>,
    declines: Interner<Vec<Decline>>,
}

impl ProfilesBuilder {
    pub(super) fn push(&mut self, hostname: String, declines: Vec<Decline>) {
        let hostname = self.hostnames.intern(hostname.into_boxed_str());
        self.by_rank
            .push((hostname, self.declines.intern(declines)));
    }

    pub(super) fn finish(mut self) -> Profiles {
        self.by_rank.shrink_to_fit();
        Profiles {
            by_rank: self.by_rank,
            hostnames: self.hostnames.into_values(),
            declines: self.declines.into_values(),
        }
    }
}

/// Each rank's hostname, and the components that declined there.
pub(super) struct Profiles {
    /// Indices into `hostnames` and `declines`.
    by_rank: Vec<(u32, u32)>,
    hostnames: Vec<Box<str>>,
    declines: Vec<Vec<Decline>>,
}

impl Profiles {
    pub(super) fn hostname(&self, rank: u32) -> &str {
        &self.hostnames[self.by_rank[rank as usize].0 as usize]
    }

    pub(super) fn declines(&self, rank: u32) -> &[Decline] {
        &self.declines[self.by_rank[rank as usize].1 as usize]
    }

    /// Such as `ranks 2-3,8 on node1, node4`.
    pub(super) fn name(&self, ranks: &Ranks) -> String {
        let mut hosts = Vec::new();
        for host in ranks.iter().map(|rank| self.hostname(rank)) {
            if hosts.contains(&host) {
                continue;
            }
            if hosts.len() == HOSTS_SHOWN {
                return format!("{ranks} on {} and other hosts", hosts.join(", "));
            }
            hosts.push(host);
        }
        format!("{ranks} on {}", hosts.join(", "))
    }
}
