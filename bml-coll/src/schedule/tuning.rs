//! The lengths at which one algorithm gives way to another.

use crate::layout::Layout;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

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
    /// The unit of a pipeline, which is a multiple of 8.
    pub segment: usize,
    /// How many segments are under way.
    pub window: usize,
}

impl Tuning {
    /// What a communicator uses.
    pub fn of(layout: &Layout) -> Self {
        let size = layout.size() as usize;
        let is_local = layout.hosts() == 1;
        Self {
            short: if is_local { 8 * KIB } else { 48 * KIB },
            ring_from: (size * 128 * KIB).min(8 * MIB),
            packing_ranks: 8,
            packed: (size * KIB).min(4 * MIB),
            segment: if is_local { 256 * KIB } else { MIB },
            window: 4,
        }
    }
}
