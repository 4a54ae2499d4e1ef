//! The pattern with which every call opens: up a forest, through a butterfly among the roots of that,
//! and down again.
//!
//! The butterfly joins *units*. A unit is a host, whose first rank speaks for it, or a rank if there is
//! only one host. Units for which the butterfly has no *corner* are children of those that have one.

use crate::layout::{Layout, binomial_children, binomial_parent};

/// The most members in a round. Within a host a message costs far less than a round, above all where
/// ranks share cores. Between hosts each costs system calls.
const WIDEST_LOCAL: u32 = 6;
const WIDEST_REMOTE: u32 = 3;
const LOCAL_RADIX: u32 = 4;

/// Ranks that each send to all the others at once.
#[derive(Debug)]
pub(super) struct Round {
    /// Their corners differ by multiples of this.
    pub stride: u32,
    pub members: Vec<u32>,
    /// This rank's index among them.
    pub own: usize,
}

impl Round {
    /// The other members with their indexes, from the next one on, so that not all begin with the same.
    pub fn others(&self) -> impl Iterator<Item = (usize, u32)> {
        let indexes = (self.own + 1..self.members.len()).chain(0..self.own);
        indexes.map(|index| (index, self.members[index]))
    }
}

/// One rank's part in it.
#[derive(Debug)]
pub(super) struct Skeleton {
    pub parent: Option<u32>,
    pub children: Vec<u32>,
    pub corner: u32,
    /// None if there is a parent.
    pub rounds: Vec<Round>,
}

pub(super) struct Units<'a> {
    layout: &'a Layout,
    is_local: bool,
    count: u32,
    corners: u32,
    radix: u32,
}

impl<'a> Units<'a> {
    pub fn of(layout: &'a Layout) -> Self {
        let is_local = layout.hosts() == 1;
        let (count, widest, radix) = match is_local {
            true => (layout.size(), WIDEST_LOCAL, LOCAL_RADIX),
            false => (layout.hosts(), WIDEST_REMOTE, 2),
        };
        let (corners, radix) = match count <= widest {
            true => (count, count),
            false => (1 << count.ilog2(), radix),
        };
        Self {
            layout,
            is_local,
            count,
            corners,
            radix,
        }
    }

    /// A rank's unit, and its index there.
    fn seat(&self, rank: u32) -> (u32, u32) {
        if self.is_local {
            (rank, 0)
        } else {
            self.layout.seat(rank)
        }
    }

    fn ranks(&self, unit: u32) -> &[u32] {
        match self.is_local {
            true => &self.layout.host(0)[unit as usize..=unit as usize],
            false => self.layout.host(unit),
        }
    }

    pub fn parent(&self, rank: u32) -> Option<u32> {
        let (unit, index) = self.seat(rank);
        match binomial_parent(index) {
            Some(parent) => Some(self.ranks(unit)[parent as usize]),
            None => (unit.checked_sub(self.corners)).map(|unit| self.ranks(unit)[0]),
        }
    }

    /// That of a rank, or of its ancestor in the butterfly.
    pub fn corner(&self, rank: u32) -> u32 {
        self.seat(rank).0 % self.corners
    }

    pub fn skeleton(&self, rank: u32) -> Skeleton {
        let (unit, index) = self.seat(rank);
        let mates = self.ranks(unit);
        let children = binomial_children(index, mates.len() as u32);
        let mut skeleton = Skeleton {
            parent: self.parent(rank),
            children: children.map(|child| mates[child as usize]).collect(),
            corner: self.corner(rank),
            rounds: Vec::new(),
        };
        if skeleton.parent.is_some() {
            return skeleton;
        }
        let spare = Some(unit + self.corners).filter(|&spare| spare < self.count);
        (skeleton.children).extend(spare.map(|spare| self.ranks(spare)[0]));
        let mut stride = 1;
        while stride < self.corners {
            let width = self.radix.min(self.corners / stride);
            let own = unit / stride % width;
            let member = |index| self.ranks(unit - own * stride + index * stride)[0];
            skeleton.rounds.push(Round {
                stride,
                members: (0..width).map(member).collect(),
                own: own as usize,
            });
            stride *= width;
        }
        skeleton
    }
}
