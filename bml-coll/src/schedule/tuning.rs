//! The lengths at which one algorithm gives way to another.

use crate::layout::Layout;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The longest messages that go without waiting for their receive, with bml's default parameters.
const EAGER_ON_SM: usize = 64 * KIB;
const EAGER_ON_TCP: usize = 64 * KIB - 64;

/// How a long transfer is cut up. It has no bearing on the order of a reduction.
#[derive(Debug, Clone, Copy)]
pub struct Pipeline {
    /// The bytes in a message, a multiple of 8.
    pub segment: usize,
    /// How many are under way.
    pub window: usize,
}

impl Pipeline {
    /// Longer segments for a huge buffer, whose schedule would otherwise be large too.
    pub(super) fn for_len(self, len: usize) -> Self {
        let segment = (len >> 13).next_power_of_two().min(4 * MIB);
        Self {
            segment: self.segment.max(segment),
            ..self
        }
    }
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
    /// For shared memory or a single TCP rail. These messages need no handshake, and stay in the cache.
    pub eager: Pipeline,
    /// For any other route, since bml spreads only long messages over rails, or reads them by RDMA.
    pub striped: Pipeline,
}

impl Tuning {
    /// What a communicator uses.
    pub fn of(layout: &Layout) -> Self {
        let size = layout.size() as usize;
        let (short, eager) = match layout.hosts() {
            1 => (32 * KIB, EAGER_ON_SM),
            _ => (48 * KIB, EAGER_ON_TCP),
        };
        Self {
            short,
            ring_from: (size * eager + 1).min(8 * MIB),
            packing_ranks: 8,
            packed: (size * KIB).min(4 * MIB),
            eager: Pipeline {
                segment: eager,
                window: 8,
            },
            striped: Pipeline {
                segment: MIB,
                window: 4,
            },
        }
    }
}
