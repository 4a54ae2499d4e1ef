//! How ranks find out that their calls differ.
//!
//! Every message's tag is its sender's *signature*: what all ranks' calls must have in common. Counts
//! that no rank knows all of are compared by a census instead.

use std::fmt;

use bml::{Error, ErrorKind};

use crate::call::Call;
use crate::collective::Kind;
use crate::datatype::{Datatype, Op};

// From the top of a tag: the kind, the datatype, the op, a flag, and the detail.
const KIND: u32 = 60;
const DATATYPE: u32 = 56;
const OP: u32 = 53;
/// The detail is a hash of the counts, and not `count * size + root`.
const HASHED: u64 = 1 << 52;
const DETAIL: u64 = HASHED - 1;

/// In place of a kind. The detail then has two ranks.
const DISAGREEMENT: u64 = 15;
const RANK_BITS: u32 = 26;

#[inline]
pub(crate) fn of(call: &Call, size: u32) -> u64 {
    let (bytes, offsets) = match call.kind {
        kind if kind.has_private_counts() => (0, &[][..]),
        Kind::ReduceScatter => (call.input, call.input_blocks.offsets()),
        _ => (call.output, call.output_blocks.offsets()),
    };
    let detail = if offsets.is_empty() {
        let count = (bytes >> call.datatype.size().trailing_zeros()) as u64;
        let sum = (count.wrapping_mul(size.into())).wrapping_add(call.root.into());
        if sum <= DETAIL {
            sum
        } else {
            HASHED | mix(sum) & DETAIL
        }
    } else {
        HASHED | (offsets.iter()).fold(0, |hash, &end| mix(hash ^ end as u64)) & DETAIL
    };
    (call.kind as u64) << KIND
        | (call.datatype as u64) << DATATYPE
        | (call.op as u64) << OP
        | detail
}

/// Whether no other call has this signature, apart from counts that are private.
pub(crate) fn is_exact(signature: u64) -> bool {
    signature & HASHED == 0
}

/// The finaliser of SplitMix64, a bijection.
pub(crate) fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// A signature in words. It may come from a wire.
struct Described(u64, u32);

impl fmt::Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(tag, size) = *self;
        let (Some(&kind), Some(datatype), Some(op)) = (
            Kind::ALL.get((tag >> KIND) as usize),
            Datatype::ALL.get((tag >> DATATYPE & 15) as usize),
            Op::ALL.get((tag >> OP & 7) as usize),
        ) else {
            return f.write_str("something unknown");
        };
        let (count, root) = (
            (tag & DETAIL) / u64::from(size),
            (tag & DETAIL) % u64::from(size),
        );
        f.write_str(kind.name())?;
        match kind {
            Kind::Barrier | Kind::Refusal => return Ok(()),
            _ if kind.has_private_counts() => write!(f, "({datatype}")?,
            _ if tag & HASHED != 0 => {
                write!(f, "({datatype}, counts with hash {:x}", tag & DETAIL)?
            }
            _ => write!(f, "({count} x {datatype}")?,
        }
        if kind.reduces() {
            write!(f, ", {op}")?;
        }
        if kind.has_root() {
            write!(f, ", root {root}")?;
        }
        f.write_str(")")
    }
}

const REMEDY: &str = "every rank must make the same calls in the same order";

/// Two ranks whose calls differ, or twice one whose arguments were invalid.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Disagreement {
    ranks: (u32, u32),
    /// The signature of the second, if this rank is the first and saw it.
    theirs: Option<u64>,
}

impl Disagreement {
    /// What it means that `sender` sent this tag, which is not `rank`'s signature.
    pub fn heard(rank: u32, sender: u32, tag: u64) -> Self {
        let field = |shift: u32| (tag >> shift) as u32 & ((1 << RANK_BITS) - 1);
        let (ranks, theirs) = match tag >> KIND {
            DISAGREEMENT => ((field(RANK_BITS), field(0)), None),
            _ => ((rank, sender), Some(tag)),
        };
        Self { ranks, theirs }
    }

    pub fn refusal(rank: u32) -> Self {
        Self {
            ranks: (rank, rank),
            theirs: None,
        }
    }

    /// The tag that passes it on.
    pub fn tag(self) -> u64 {
        DISAGREEMENT << KIND | u64::from(self.ranks.0) << RANK_BITS | u64::from(self.ranks.1)
    }

    pub fn error(self, signature: u64, size: u32) -> Error {
        let (own, (first, second)) = (Described(signature, size), self.ranks);
        let text = match self.theirs {
            Some(theirs) => {
                let mut calls = [(first, own), (second, Described(theirs, size))];
                calls.sort_by_key(|(rank, _)| *rank);
                let [one, other] = calls.map(|(rank, call)| format!("rank {rank} called {call}"));
                format!("mismatched calls: {one}, but {other}; {REMEDY}")
            }
            None if first == second => {
                format!("{own} failed, because rank {first} gave invalid arguments; see its error")
            }
            None => format!(
                "mismatched calls: {own} failed, because those of ranks {first} and {second} differ; {REMEDY}"
            ),
        };
        Error::new(ErrorKind::InvalidArgument, text)
    }
}
