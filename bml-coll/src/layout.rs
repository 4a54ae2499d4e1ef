//! Which ranks share a host, and the rings and trees that follow from that.

use std::ops::Range;

/// The same on every rank.
#[derive(Debug)]
pub struct Layout {
    /// The ranks, with each host's together. A ring in this order enters each host once.
    order: Vec<u32>,
    /// Each rank's place in `order`, and the index of its host.
    places: Vec<(u32, u32)>,
    /// Where each host begins in `order`, and the last ends.
    starts: Vec<u32>,
    /// Each host's first rank, then each one's second, and so on. Empty without [`Layout::circles`].
    by_seat: Vec<u32>,
}

/// A ring of ranks, as one of them sees it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Circle<'a> {
    pub members: &'a [u32],
    place: usize,
}

impl Circle<'_> {
    /// The place that is so many before this rank's.
    pub fn place_before(self, places: usize) -> usize {
        let size = self.members.len();
        (self.place + size - places % size) % size
    }

    pub fn before(self, places: usize) -> u32 {
        self.members[self.place_before(places)]
    }

    pub fn next(self) -> u32 {
        self.before(self.members.len() - 1)
    }
}

impl Layout {
    /// That of a group's members.
    pub fn of(group: &bml::Group) -> Self {
        let hosts = (0..group.size()).map(|rank| group.host_of(rank).unwrap_or(rank));
        Self::new(&hosts.collect::<Vec<_>>())
    }

    /// From a number for each rank, which is equal for those that share a host.
    pub fn new(hosts: &[u32]) -> Self {
        let size = hosts.len() as u32;
        let mut order: Vec<u32> = (0..size).collect();
        order.sort_by_key(|&rank| hosts[rank as usize]);
        let (mut places, mut starts) = (vec![(0, 0); hosts.len()], Vec::new());
        let mut previous = None;
        for (place, &rank) in (0..).zip(&order) {
            if previous.replace(hosts[rank as usize]) != Some(hosts[rank as usize]) {
                starts.push(place);
            }
            places[rank as usize] = (place, starts.len() as u32 - 1);
        }
        starts.push(size);
        let each = starts[1];
        let is_regular = starts.windows(2).all(|ends| ends[1] - ends[0] == each);
        let seats = if is_regular && 1 < each && each < size {
            0..each as usize
        } else {
            0..0
        };
        let by_seat = seats.flat_map(|seat| order[seat..].iter().step_by(each as usize));
        Self {
            by_seat: by_seat.copied().collect(),
            order,
            places,
            starts,
        }
    }

    pub(crate) fn size(&self) -> u32 {
        self.order.len() as u32
    }

    pub(crate) fn hosts(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    /// The ring of all ranks.
    pub(crate) fn circle(&self, rank: u32) -> Circle<'_> {
        Circle {
            members: &self.order,
            place: self.places[rank as usize].0 as usize,
        }
    }

    /// If there are several hosts, with equally many ranks and more than one: the ring within this
    /// rank's host, and the ring of those that have its place on each host.
    pub(crate) fn circles(&self, rank: u32) -> Option<[Circle<'_>; 2]> {
        let ((host, seat), hosts) = (self.seat(rank), self.hosts() as usize);
        let across = self.by_seat.chunks(hosts).nth(seat as usize)?;
        Some(
            [(self.host(host), seat), (across, host)].map(|(members, place)| Circle {
                members,
                place: place as usize,
            }),
        )
    }

    pub(crate) fn host(&self, index: u32) -> &[u32] {
        let Range { start, end } = self.starts[index as usize]..self.starts[index as usize + 1];
        &self.order[start as usize..end as usize]
    }

    /// The index of a rank's host, and the rank's index there.
    pub(crate) fn seat(&self, rank: u32) -> (u32, u32) {
        let (place, host) = self.places[rank as usize];
        (host, place - self.starts[host as usize])
    }

    /// A rank's parent in a tree with two levels: binomial among the hosts, and then within each.
    /// Its children are appended, the one with the smallest subtree first.
    pub(crate) fn tree(&self, rank: u32, root: u32, children: &mut Vec<u32>) -> Option<u32> {
        let ((host, seat), (root_host, root_seat)) = (self.seat(rank), self.seat(root));
        let first_seat = |host| if host == root_host { root_seat } else { 0 };
        let (mates, hosts) = (self.host(host), self.hosts());
        let count = mates.len() as u32;
        let mate = |index: u32| mates[((index + first_seat(host)) % count) as usize];
        let index = (seat + count - first_seat(host)) % count;
        children.extend(binomial_children(index, count).map(mate));
        if let Some(parent) = binomial_parent(index) {
            return Some(mate(parent));
        }
        let leader = |index: u32| {
            let host = (index + root_host) % hosts;
            self.host(host)[first_seat(host) as usize]
        };
        let index = (host + hosts - root_host) % hosts;
        children.extend(binomial_children(index, hosts).map(leader));
        binomial_parent(index).map(leader)
    }
}

pub(crate) fn binomial_parent(index: u32) -> Option<u32> {
    index.checked_sub(1).map(|below| index & below)
}

/// The subtree of a child has as many nodes as it is far from `index`, or those that are left.
pub(crate) fn binomial_children(index: u32, count: u32) -> impl Iterator<Item = u32> {
    (0..index.trailing_zeros())
        .map(move |bit| index + (1 << bit))
        .take_while(move |&child| child < count)
}
