//! The lengths at which one algorithm gives way to another.

use crate::layout::Layout;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The longest message that goes without waiting for its receive, by default on shared memory and TCP.
const EAGER: usize = 64 * KIB;

/// What joins two ranks, as far as it bears on a pipeline. A call suits the greatest of any rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// Shared memory, or one TCP rail. Eager messages need no handshake, and stay in the cache.
    Single,
    /// Several TCP rails, over which bml spreads only longer messages. With much more in flight, their
    /// handshakes would wait behind the data.
    Striped,
    /// Any other, such as RDMA, which reads only long messages in place.
    Other,
}

/// How a long transfer is cut up. It has no bearing on the order of a reduction.
#[derive(Debug, Clone, Copy)]
pub struct Pipeline {
    /// The bytes in a message, a multiple of 8.
    pub segment: usize,
    /// How many are under way.
    pub window: usize,
}

/// It follows from the layout alone, so that every rank has the same. Lengths are in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    /// The most data that the opening's messages carry whole.
    pub short: usize,
    /// From this length on, an all-reduce goes around the ring.
    pub ring_from: usize,
    /// In a smaller group, blocks are never packed together.
    pub packing_ranks: u32,
    /// The longest buffer whose blocks are packed together.
    pub packed: usize,
    /// A broadcast or reduce takes the chain if it has this much for each rank.
    pub chain_each: usize,
    /// For each [`Route`].
    pub pipelines: [Pipeline; 3],
}

impl Tuning {
    /// What a communicator uses.
    pub fn of(layout: &Layout) -> Self {
        let size = layout.size() as usize;
        let short = match (layout.hosts(), size) {
            (1, 2) => 32 * KIB,
            // Each round sends the data to several ranks.
            (1, _) => 16 * KIB,
            _ => EAGER,
        };
        // With its headers, this is what the kernel passes down as one packet.
        let single = if layout.hosts() == 1 { EAGER } else { 63 * KIB };
        Self {
            short,
            ring_from: (size * EAGER + 1).min(8 * MIB),
            packing_ranks: 8,
            packed: (size * KIB).min(4 * MIB),
            chain_each: 256 * KIB,
            pipelines: [single, 256 * KIB, MIB].map(|segment| Pipeline { segment, window: 4 }),
        }
    }

    /// Segments are longer for a huge buffer, whose schedule would otherwise be large too.
    pub(super) fn pipeline(&self, route: Route, len: usize) -> Pipeline {
        let Pipeline { segment, window } = self.pipelines[route as usize];
        let segment = segment.max((len >> 13).next_power_of_two().min(4 * MIB));
        Pipeline { segment, window }
    }
}
