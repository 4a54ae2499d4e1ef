//! A collective operation as a value.

use crate::datatype::Op;

/// An operation and its arguments, for callers that choose them at run time.
///
/// It works on two buffers, `send` and `recv`. One that has a *block* for each rank has them in rank
/// order, without gaps. `counts` gives their lengths in elements, and with `None` they are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collective<'a> {
    /// Waits for every rank. Both buffers are empty.
    Barrier,
    /// Copies the root's `recv`, which is only read, to every other rank's. `send` is empty.
    Broadcast {
        /// The rank that has the data.
        root: u32,
    },
    /// Combines every rank's `recv` into the root's. The others are only read. `send` is empty.
    Reduce {
        /// How to combine elements.
        op: Op,
        /// The rank that gets the result.
        root: u32,
    },
    /// Combines every rank's `recv` into all of them. `send` is empty.
    AllReduce {
        /// How to combine elements.
        op: Op,
    },
    /// Copies each rank's `send` to its block of the root's `recv`.
    Gather {
        /// The only rank whose `recv` and `counts` matter.
        root: u32,
        /// The blocks of `recv`.
        counts: Option<&'a [usize]>,
    },
    /// Copies each block of the root's `send` to its rank's `recv`.
    Scatter {
        /// The only rank whose `send` and `counts` matter.
        root: u32,
        /// The blocks of `send`.
        counts: Option<&'a [usize]>,
    },
    /// Copies each rank's `send` to its block of every `recv`.
    AllGather {
        /// The blocks of `recv`, the same on every rank.
        counts: Option<&'a [usize]>,
    },
    /// Combines every rank's `send`, and leaves each block of the result in its rank's `recv`.
    ReduceScatter {
        /// How to combine elements.
        op: Op,
        /// The blocks of `send`, the same on every rank.
        counts: Option<&'a [usize]>,
    },
    /// Copies block `j` of rank `i`'s `send` to block `i` of rank `j`'s `recv`.
    AllToAll {
        /// The blocks of `send`.
        send_counts: Option<&'a [usize]>,
        /// The blocks of `recv`.
        recv_counts: Option<&'a [usize]>,
    },
}

/// The operation alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    Gather,
    Scatter,
    AllGather,
    ReduceScatter,
    AllToAll,
    /// Stands in for a call whose arguments were wrong, so that the other ranks hear of it.
    Refusal,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Barrier,
        Self::Broadcast,
        Self::Reduce,
        Self::AllReduce,
        Self::Gather,
        Self::Scatter,
        Self::AllGather,
        Self::ReduceScatter,
        Self::AllToAll,
        Self::Refusal,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::AllReduce => "all_reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Refusal => "a call with invalid arguments",
        }
    }

    pub fn has_root(self) -> bool {
        matches!(
            self,
            Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter
        )
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::AllReduce | Self::ReduceScatter)
    }

    /// Whether a rank knows only some of the counts, so that they are compared by a census.
    pub fn has_private_counts(self) -> bool {
        matches!(self, Self::Gather | Self::Scatter | Self::AllToAll)
    }
}
