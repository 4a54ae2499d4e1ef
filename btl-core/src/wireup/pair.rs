//! What wire-up remembers about one peer: its epochs, and which connection each rail is on.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Link, Secret};

/// Orders the connections of one rail. Both ends compute the same bid for a connection and keep
/// only the highest, so they settle on the same one however the dials cross.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Bid {
    pub attempt: u32,
    pub by_initiator: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct RailWiring {
    /// The highest bid that this end has proved or welcomed.
    pub floor: Bid,
    /// The attempt that the peer has told us to beat. It is no part of the floor, since the dial
    /// that made it may still be on its way here.
    pub to_beat: u32,
    /// The connection that carries the rail, with its attempt number.
    pub established: Option<(Link, u32)>,
}

/// How the epoch that a peer names relates to ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Current,
    Ended,
    /// The peer has ended the epoch that we are in, and begun another.
    Newer,
}

/// An epoch has two halves, since either end can finish it alone. Each counts from 1.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    /// From the peer's card, if we were given it.
    pub secret: Option<Secret>,
    ended_here: u32,
    /// 0 until a handshake tells us.
    pub theirs: u32,
    last_ended_theirs: u32,
    /// The peer was declared dead, and stays so until the application adds it again.
    pub barred: bool,
    /// By local and remote module. Bids outlive epochs, so that no old dial can win.
    pub rails: BTreeMap<(u8, u8), RailWiring>,
}

impl Pair {
    /// A pair whose first epoch follows this many.
    pub(super) fn after(ended_here: u32) -> Self {
        Self {
            ended_here,
            ..Self::default()
        }
    }

    pub(super) fn mine(&self) -> u32 {
        self.ended_here.saturating_add(1)
    }

    pub(super) fn judge_proof(&self, theirs: u32, mine: u32) -> Standing {
        let names_old_half = mine != 0 && mine != self.mine();
        let already_ended = self.theirs == 0 && theirs <= self.last_ended_theirs;
        if self.barred || names_old_half || already_ended {
            return Standing::Ended;
        }
        self.judge(theirs)
    }

    pub(super) fn judge(&self, theirs: u32) -> Standing {
        match theirs.cmp(&self.theirs) {
            _ if self.theirs == 0 => Standing::Current,
            Ordering::Equal => Standing::Current,
            Ordering::Less => Standing::Ended,
            Ordering::Greater => Standing::Newer,
        }
    }

    pub(super) fn end_epoch(&mut self) {
        self.ended_here = self.mine();
        self.last_ended_theirs = self.last_ended_theirs.max(self.theirs);
        self.theirs = 0;
        self.rails
            .values_mut()
            .for_each(|rail| rail.established = None);
    }
}
