//! Where to find a rank that cannot be dialled, as behind NAT or a firewall.
//!
//! Every rank can work out every other's list of brokers. One that waits on any source keeps a
//! connection to the first of its own that answers, and one that cannot reach it asks the first few.
//! So a job needs one more connection for each rank, and none for each pair.

use crate::route::address::{Closeness, closeness};
use crate::route::module_list::ModuleList;
use crate::route::rank_table::RankTable;

const MOST_BROKERS: usize = 256;
const MOST_CONSIDERED: usize = 1024;
const WIDEST_STEP: usize = 16;

/// Ranks on other hosts, best first. Those on other networks lead, since a rank on the same one
/// may be behind the same NAT.
pub(crate) fn brokers_of(rank: u32, ranks: &RankTable) -> Vec<u32> {
    let (host, own) = (ranks.host(rank), ranks.module_list(rank));
    let mut brokers: Vec<_> = spread(rank, ranks.size())
        .filter(|other| ranks.host(*other) != host)
        .take(MOST_CONSIDERED)
        .collect();
    // Where only one rank can be dialled, it is usually rank 0. It does not lead, or all would use it.
    if ranks.host(0) != host && !brokers.iter().take(4).any(|it| *it == 0) {
        brokers.retain(|it| *it != 0);
        brokers.insert(brokers.len().min(3), 0);
    }
    brokers.sort_by_cached_key(|other| share_a_subnet(&own, &ranks.module_list(*other)));
    brokers.truncate(MOST_BROKERS);
    brokers.shrink_to_fit();
    brokers
}

/// The other ranks, far apart at first and then in the gaps, since a site's ranks are consecutive.
fn spread(rank: u32, size: u32) -> impl Iterator<Item = u32> {
    let steps = size.next_power_of_two();
    (1..steps)
        .map(move |step| step.reverse_bits() >> (u32::BITS - steps.ilog2()))
        .filter(move |offset| *offset < size)
        .map(move |offset| (rank + offset) % size)
}

fn share_a_subnet(a: &ModuleList, b: &ModuleList) -> bool {
    let [ours, theirs] = [a, b].map(|it| it.modules.iter().flat_map(|it| &it.info.addresses));
    let mut pairs = ours.flat_map(|own| theirs.clone().map(move |far| closeness(own, far)));
    pairs.any(|it| it == Some(Closeness::Subnet))
}

/// A search along a list of brokers, which tries twice as many at each step.
pub(crate) struct Walk {
    brokers: Vec<u32>,
    tried: usize,
    width: usize,
}

impl Walk {
    pub fn new(brokers: Vec<u32>, width: usize) -> Self {
        Self {
            brokers,
            tried: 0,
            width,
        }
    }

    pub fn tried(&self) -> &[u32] {
        &self.brokers[..self.tried]
    }

    pub fn is_over(&self) -> bool {
        self.tried == self.brokers.len()
    }

    pub fn restart(&mut self, width: usize) {
        (self.tried, self.width) = (0, width);
    }

    /// The next ones that `may_serve`, and no more than `room`.
    pub fn step(&mut self, room: usize, may_serve: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut next = Vec::new();
        while next.len() < self.width.min(room) && !self.is_over() {
            next.extend(Some(self.brokers[self.tried]).filter(|it| may_serve(*it)));
            self.tried += 1;
        }
        self.width = WIDEST_STEP.min(2 * self.width);
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_other_rank_comes_once_and_no_rank_leads_for_two() {
        for size in 1..70 {
            for rank in 0..size {
                let mut all: Vec<_> = spread(rank, size).chain([rank]).collect();
                all.sort_unstable();
                assert_eq!(all, Vec::from_iter(0..size));
            }
            let mut firsts: Vec<_> = (0..size)
                .filter_map(|rank| spread(rank, size).next())
                .collect();
            firsts.sort_unstable();
            assert!(firsts.is_sorted_by(|a, b| a < b));
        }
    }

    #[test]
    fn a_walk_widens_within_its_room_and_passes_over_ended_ranks() {
        let mut walk = Walk::new((0..10).collect(), 1);
        let steps = [9, 9, 0, 3, 9].map(|room| walk.step(room, |rank| rank != 1));
        assert_eq!(
            steps,
            [vec![0], vec![2, 3], vec![], vec![4, 5, 6], vec![7, 8, 9]]
        );
        assert!(walk.is_over());
    }
}
