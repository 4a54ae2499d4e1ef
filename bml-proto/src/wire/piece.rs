//! Part of a numbered frame that was cut before a path with shorter frames appeared.

use std::ops::Range;

use btl_core::Limits;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::kind::{Malformed, PIECE, split};

/// The bytes of each piece but the last. They fit any path.
const STEP: usize = Limits::MIN_FRAME as usize - size_of::<Layout>();

/// The header of one piece.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    /// The number of the whole frame.
    pub seq: u64,
    /// The length of the whole frame.
    pub len: u32,
    /// Its place among the pieces.
    pub index: u16,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    kind: u8,
    reserved: u8,
    index: U16,
    len: U32,
    seq: U64,
}

impl Piece {
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (layout, bytes) = split::<Layout>(bytes)?;
        let piece = Self {
            seq: layout.seq.get(),
            len: layout.len.get(),
            index: layout.index.get(),
        };
        let fits = piece.len <= Limits::MAX_FRAME && piece.range().len() == bytes.len();
        match fits && !bytes.is_empty() {
            true => Ok((piece, bytes)),
            false => Err(Malformed::Length),
        }
    }

    /// How many pieces the whole frame has.
    pub fn count(self) -> usize {
        (self.len as usize).div_ceil(STEP)
    }

    /// Where it lies in the whole frame. Empty if it is beyond the last.
    pub fn range(self) -> Range<usize> {
        let start = usize::from(self.index) * STEP;
        start..(start + STEP).min(self.len as usize)
    }

    /// The bytes that its frame starts with.
    pub fn to_bytes(self) -> [u8; size_of::<Layout>()] {
        transmute!(Layout {
            kind: PIECE,
            reserved: 0,
            index: self.index.into(),
            len: self.len.into(),
            seq: self.seq.into(),
        })
    }
}
