//! The bodies of one-sided access: a request, and the reply that names its frame.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::kind::{Malformed, split};
use crate::region::{AtomicOp, Datatype, Location, Refusal, Rights, Update};

/// What a request asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// The rest of the frame is bytes to write.
    Put,
    /// The bytes come back in replies.
    Get,
    /// The rest of the frame is operands. With `true`, the old values come back.
    Atomic(Update, bool),
    /// The rest of the frame is a word for the owner, about a put to the range.
    Notice,
}

impl Verb {
    /// The rights that it needs.
    pub fn needs(self) -> Rights {
        match self {
            Self::Get => Rights::Read,
            Self::Atomic(update, _) if update.op() == AtomicOp::Load => Rights::Read,
            Self::Atomic(_, true) => Rights::ReadWrite,
            Self::Put | Self::Notice | Self::Atomic(_, false) => Rights::Write,
        }
    }

    /// The size of its elements, to which it must be aligned.
    pub fn unit(self) -> usize {
        match self {
            Self::Atomic(update, _) => update.datatype().size(),
            _ => 1,
        }
    }

    /// How many bytes a frame carries for each element.
    pub fn stride(self) -> usize {
        match self {
            Self::Put => 1,
            Self::Atomic(update, _) => update.stride(),
            Self::Get | Self::Notice => 0,
        }
    }

    /// Whether bytes come back.
    pub fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::Atomic(_, true))
    }
}

/// A one-sided operation, or a part of one. Each part names the whole range, so that all are refused
/// or none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    /// What to do.
    pub verb: Verb,
    /// Where the range starts.
    pub at: Location,
    /// Its length.
    pub len: u64,
    /// Where in the range this part starts. In a long put, the revision that its keys are good for.
    pub start: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RequestLayout {
    key: U64,
    offset: U64,
    len: U64,
    start: U32,
    verb: u8,
    op: u8,
    datatype: u8,
    fetches: u8,
}

impl Request {
    /// Its length in a frame.
    pub const LEN: usize = size_of::<RequestLayout>();

    /// Gives what follows it too.
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (layout, rest) = split::<RequestLayout>(bytes)?;
        let update = || {
            let op = AtomicOp::ALL.get(usize::from(layout.op))?;
            Update::new(*op, *Datatype::ALL.get(usize::from(layout.datatype))?)
        };
        let verb = match layout.verb {
            0 => Verb::Put,
            1 => Verb::Get,
            2 => Verb::Atomic(update().ok_or(Malformed::Verb)?, layout.fetches != 0),
            3 => Verb::Notice,
            _ => return Err(Malformed::Verb),
        };
        let (key, offset) = (layout.key.get().into(), layout.offset.get());
        let request = Self {
            verb,
            at: Location { key, offset },
            len: layout.len.get(),
            start: layout.start.get(),
        };
        Ok((request, rest))
    }

    /// How much of the range a part covers, if this many bytes follow it.
    pub fn covers(&self, following: usize) -> Result<u64, Malformed> {
        let (unit, stride) = (self.verb.unit() as u64, self.verb.stride());
        let start = u64::from(self.start);
        let left = self.len.checked_sub(start).ok_or(Malformed::Length)?;
        let (covered, is_whole) = match (self.verb, stride) {
            (Verb::Notice, _) => (left, following == size_of::<u64>()),
            (_, 0) => (left, following == 0),
            _ => (
                (following / stride) as u64 * unit,
                following.is_multiple_of(stride),
            ),
        };
        let is_right = is_whole
            && covered <= left
            && start.is_multiple_of(unit)
            && self.len.is_multiple_of(unit);
        is_right.then_some(covered).ok_or(Malformed::Length)
    }

    /// The bytes that the body starts with.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let (verb, op, datatype) = match self.verb {
            Verb::Put => (0, 0, 0),
            Verb::Get => (1, 0, 0),
            Verb::Atomic(update, _) => (2, update.op() as u8, update.datatype() as u8),
            Verb::Notice => (3, 0, 0),
        };
        zerocopy::transmute!(RequestLayout {
            key: u64::from(self.at.key).into(),
            offset: self.at.offset.into(),
            len: self.len.into(),
            start: self.start.into(),
            verb,
            op,
            datatype,
            fetches: self.verb.fetches().into(),
        })
    }
}

/// The answer to a request. It also says that every earlier short request without one was carried out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reply {
    /// The number of the request's frame.
    pub request: u64,
    /// With `None` it was carried out, and the rest of the frame is the next of the bytes that it fetched.
    pub refusal: Option<Refusal>,
    /// In a grant, the revision that its keys are good for.
    pub revision: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ReplyLayout {
    request: U64,
    revision: U32,
    /// One more than its number, or 0.
    refusal: u8,
    reserved: [u8; 3],
}

impl Reply {
    /// Its length in a frame.
    pub const LEN: usize = size_of::<ReplyLayout>();

    /// Gives what follows it too.
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (layout, rest) = split::<ReplyLayout>(bytes)?;
        let known = |number| Refusal::ALL.get(number).copied().ok_or(Malformed::Verb);
        let number = usize::from(layout.refusal).checked_sub(1);
        let reply = Self {
            request: layout.request.get(),
            refusal: number.map(known).transpose()?,
            revision: layout.revision.get(),
        };
        Ok((reply, rest))
    }

    /// The bytes that the body starts with.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        zerocopy::transmute!(ReplyLayout {
            request: self.request.into(),
            revision: self.revision.into(),
            refusal: self.refusal.map_or(0, |it| it as u8 + 1),
            reserved: [0; 3],
        })
    }
}
