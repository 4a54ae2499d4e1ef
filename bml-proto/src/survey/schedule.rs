//! Who measures whom, and when.
//!
//! In a round each host has one partner, so no two tests share a port. Every port meets a few others,
//! which is enough to tell it from them, and the number of rounds does not grow with the job.

use std::collections::{BTreeMap, BTreeSet};

/// Up to this many rounds, every host meets every other.
const ALL_PAIRS: usize = 5;
/// Beyond that, each host meets three or four.
const ROUNDS: usize = 4;
/// So many ranks of a host test the rails within it. Those of the others have the same modules.
const MOST_NEIGHBOURS: usize = 16;

/// A rank, as the survey needs to know it.
#[derive(Debug, Clone, Default)]
pub struct Member {
    /// The name of its host.
    pub host: String,
    /// The modules that it has rails on.
    pub modules: BTreeSet<String>,
}

/// The rank that tests, and the rank that answers.
pub(super) type Pair = (u32, u32);

pub(super) struct Schedule {
    /// Ranks with one neighbour, and whether the pair is its host's first.
    pub within_hosts: Vec<(Pair, bool)>,
    pub rounds: Vec<Vec<Pair>>,
}

impl Schedule {
    pub fn new(members: &[Member]) -> Self {
        let mut by_name = BTreeMap::<&str, Vec<u32>>::new();
        for (rank, member) in (0..).zip(members) {
            by_name.entry(&member.host).or_default().push(rank);
        }
        let mut hosts = Vec::from_iter(by_name.into_values());
        hosts.sort_unstable();
        let neighbours = |ranks: &Vec<u32>| {
            let pair = |at: usize| ((ranks[at], ranks[(at + 1) % ranks.len()]), at == 0);
            Vec::from_iter((0..ranks.len().min(MOST_NEIGHBOURS)).step_by(2).map(pair))
        };
        let delegates = Vec::from_iter(hosts.iter().map(|ranks| delegates(ranks, members)));
        let turns = delegates.iter().map(Vec::len).max().unwrap_or(0);
        let mut rounds = Vec::new();
        for matching in matchings(hosts.len()) {
            rounds.extend((0..turns).map(|turn| {
                let pair = |&(a, b): &(usize, usize)| {
                    let (a, b) = (&delegates[a], &delegates[b]);
                    (turn < a.len().max(b.len())).then(|| (a[turn % a.len()], b[turn % b.len()]))
                };
                Vec::from_iter(matching.iter().filter_map(pair))
            }));
        }
        rounds.retain(|it| !it.is_empty());
        Self {
            within_hosts: (hosts.iter().filter(|it| it.len() > 1).flat_map(neighbours)).collect(),
            rounds,
        }
    }
}

/// Ranks of one host that have all its ports between them. As a rule the first has.
fn delegates(ranks: &[u32], members: &[Member]) -> Vec<u32> {
    let mut covered = BTreeSet::new();
    let adds_a_port = |rank: &u32| {
        let before = covered.len();
        covered.extend(&members[*rank as usize].modules);
        covered.len() > before || *rank == ranks[0]
    };
    ranks.iter().copied().filter(adds_a_port).collect()
}

/// Rounds of a round-robin tournament. They are far apart, so that a host's partners are in different racks.
fn matchings(hosts: usize) -> impl Iterator<Item = Vec<(usize, usize)>> {
    let circle = hosts.saturating_sub(1) | 1;
    let rounds = if circle <= ALL_PAIRS { circle } else { ROUNDS };
    (0..rounds).map(move |round| {
        let partner = |host: usize| match (round * circle / rounds + circle - host) % circle {
            other if other == host => (host, circle),
            other => (host, other),
        };
        let pairs = (0..circle).map(partner);
        pairs.filter(|(a, b)| a < b && *b < hosts).collect()
    })
}
