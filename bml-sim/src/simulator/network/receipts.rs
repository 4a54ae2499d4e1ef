//! Which kept frames have reached their peer's worker, for the `Retained` invariant.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::simulator::inspect::{Piece, precedes};

/// By sending and receiving node.
#[derive(Default)]
pub struct Receipts {
    /// The highest frame number that has arrived.
    latest: FxHashMap<(usize, usize), u32>,
    /// The pieces that have arrived of each frame that was split.
    pieces: FxHashMap<(usize, usize, u64), FxHashSet<u16>>,
}

impl Receipts {
    pub fn note(&mut self, from: usize, to: usize, seq: u32) {
        let latest = self.latest.entry((from, to)).or_insert(seq);
        if precedes(*latest, seq) {
            *latest = seq;
        }
    }

    pub fn note_piece(&mut self, from: usize, to: usize, piece: Piece) {
        let arrived = self.pieces.entry((from, to, piece.seq)).or_default();
        arrived.insert(piece.index);
        if arrived.len() == piece.count() {
            self.note(from, to, piece.seq as u32);
        }
    }

    /// Whether that frame or a later one has arrived.
    pub fn covers(&self, from: usize, to: usize, seq: u32) -> bool {
        (self.latest.get(&(from, to))).is_some_and(|latest| !precedes(*latest, seq))
    }
}
