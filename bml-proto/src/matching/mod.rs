//! Pairs messages with receives, oldest first on both sides. No I/O, and no clock.

mod chains;
mod posted;
mod unexpected;

pub use posted::{Posted, Posting};
pub use unexpected::{Arrival, Unexpected};

use crate::{Envelope, Match, Source};

/// What a receive accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Filter {
    pub source: Option<u32>,
    pub wanted: Match,
}

impl Filter {
    pub fn new(source: Source, wanted: Match) -> Self {
        let source = match source {
            Source::Any => None,
            Source::Peer(peer) => Some(peer.0),
        };
        Self { source, wanted }
    }

    #[inline]
    fn accepts(&self, peer: u32, envelope: &Envelope) -> bool {
        self.source.is_none_or(|source| source == peer) && self.wanted.accepts(envelope)
    }
}

#[inline]
fn hash(source: Option<u32>, tag: u64) -> u32 {
    let source = source.map_or(0, |source| u64::from(source) + 1);
    let mixed =
        u128::from(tag ^ source.wrapping_mul(0xD6E8_FEB8_6659_FD93)) * 0x9E37_79B9_7F4A_7C15;
    let folded = (mixed >> 64) as u64 ^ mixed as u64;
    (folded >> 32) as u32 ^ folded as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs random receives and arrivals against the obvious linear search.
    #[test]
    fn the_tables_match_as_two_plain_lists_would() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let tags = if seed % 2 == 0 { 4 } else { 400 };
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            let mut receives: Vec<(u32, Filter)> = Vec::new();
            let mut messages: Vec<(u32, u32, Envelope)> = Vec::new();
            let mut given_up: Vec<Arrival<u32>> = Vec::new();
            let mut undone: Vec<(u32, Posting)> = Vec::new();
            for step in 0..1500 {
                if !given_up.is_empty() && rng.u8(..8) == 0 {
                    let arrival = given_up.swap_remove(rng.usize(..given_up.len()));
                    let place = messages.partition_point(|(body, ..)| *body < arrival.body);
                    messages.insert(place, (arrival.body, arrival.peer, arrival.envelope));
                    unexpected.restore(arrival);
                } else if !undone.is_empty() && rng.u8(..8) == 0 {
                    let (slot, posting) = undone.swap_remove(rng.usize(..undone.len()));
                    let place = receives.partition_point(|(other, _)| *other < slot);
                    receives.insert(place, (slot, posting.filter));
                    posted.restore(slot, posting);
                } else if rng.bool() {
                    let ignore = [0, 0, 0, 1, 6, u64::MAX][rng.usize(..6)];
                    let wanted = Match::masked(rng.u64(..tags), ignore);
                    let filter = Filter {
                        source: rng.bool().then(|| rng.u32(..3)),
                        wanted,
                    };
                    let expected = messages
                        .iter()
                        .position(|(_, peer, e)| filter.accepts(*peer, e));
                    let taken = unexpected.find(&filter).map(|slot| unexpected.take(slot));
                    let found = taken.as_ref().map(|arrival| arrival.body);
                    given_up.extend(taken.filter(|_| rng.bool()));
                    assert_eq!(
                        found,
                        expected.map(|at| messages.remove(at).0),
                        "seed {seed}"
                    );
                    if found.is_none() {
                        posted.insert(step, filter);
                        receives.push((step, filter));
                    }
                } else {
                    let (peer, envelope) = (rng.u32(..3), Envelope::tagged(rng.u64(..tags)));
                    let expected = receives
                        .iter()
                        .position(|(_, f)| f.accepts(peer, &envelope));
                    let found = posted.take_match(peer, &envelope);
                    undone.extend(found.filter(|_| rng.bool()));
                    let found = found.map(|(slot, posting)| (slot, posting.filter));
                    let expected = expected.map(|at| receives.remove(at));
                    assert_eq!(found, expected, "seed {seed}");
                    if found.is_none() {
                        unexpected.insert(Arrival {
                            peer,
                            envelope,
                            len: 0,
                            order: step.into(),
                            body: step,
                        });
                        messages.push((step, peer, envelope));
                    }
                }
            }
        }
    }
}
