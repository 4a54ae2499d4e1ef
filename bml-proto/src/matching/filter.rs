//! What a receive accepts.

use crate::message::{Envelope, Match, Source};
use crate::space::Space;

/// What a receive accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Filter {
    /// The peer's index, or `None` for any.
    pub source: Option<u32>,
    /// The envelopes.
    pub wanted: Match,
}

impl Filter {
    /// A filter for these.
    #[inline]
    pub fn new(source: Source, wanted: Match) -> Self {
        let source = match source {
            Source::Any => None,
            Source::Peer(peer) => Some(peer.0),
        };
        Self { source, wanted }
    }

    #[inline(always)]
    pub(crate) fn accepts(&self, peer: u32, envelope: &Envelope) -> bool {
        self.source.is_none_or(|source| source == peer) && self.wanted.accepts(envelope)
    }
}

#[inline]
pub(super) fn hash(source: Option<u32>, space: Space, tag: u64) -> u32 {
    let source = source.map_or(0, |source| u64::from(source) + 1) ^ space.0.rotate_left(33);
    let mixed =
        u128::from(tag ^ source.wrapping_mul(0xD6E8_FEB8_6659_FD93)) * 0x9E37_79B9_7F4A_7C15;
    let folded = (mixed >> 64) as u64 ^ mixed as u64;
    (folded >> 32) as u32 ^ folded as u32
}
