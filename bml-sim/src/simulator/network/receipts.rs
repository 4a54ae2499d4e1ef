//! Which kept frames have reached their peer's worker, for the `Retained` invariant.

use rustc_hash::FxHashMap;

use crate::simulator::inspect::precedes;

/// The highest frame number that has arrived, by sending and receiving node.
#[derive(Default)]
pub struct Receipts(FxHashMap<(usize, usize), u32>);

impl Receipts {
    pub fn note(&mut self, from: usize, to: usize, seq: u32) {
        let latest = self.0.entry((from, to)).or_insert(seq);
        if precedes(*latest, seq) {
            *latest = seq;
        }
    }

    /// Whether that frame or a later one has arrived.
    pub fn covers(&self, from: usize, to: usize, seq: u32) -> bool {
        (self.0.get(&(from, to))).is_some_and(|latest| !precedes(*latest, seq))
    }
}
