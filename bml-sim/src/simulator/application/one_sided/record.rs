//! One access: what it asks for, and what became of it.

use std::fmt;
use std::ops::Range;

use bml_proto::{ErrorKind, RegionKey, Update};

use super::turn::Turn;
use crate::simulator::application::lending;
use crate::simulator::clock::Micros;
use crate::simulator::memory::Buffer;
use crate::simulator::tally::Count;
use crate::simulator::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Put,
    Get,
    /// With whether it fetches.
    Atomic(Update, bool),
}

impl Verb {
    pub fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::Atomic(_, true))
    }
}

/// The program that an access is part of.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    Script,
    Count,
    /// It counts, and only a flush tells of its end.
    Unwatched,
    /// It counts, and is followed by another until this time.
    Stream(Micros),
    Lock(Turn),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Open,
    Done,
    /// It touched nothing.
    Refused,
    /// Its region was revoked meanwhile, so any part of it may have been done.
    Cut,
    /// The same, since its channel or its process ended.
    Lost,
    /// The same, until a flush has confirmed it.
    Unwatched,
}

/// An access to begin.
pub struct Draft<'a> {
    pub purpose: Purpose,
    pub verb: Verb,
    /// From the region's start.
    pub offset: isize,
    pub len: usize,
    /// What it writes, or its operands.
    pub bytes: &'a [u8],
    pub expected: &'a [u8],
    pub wrong_key: Option<RegionKey>,
}

impl<'a> Draft<'a> {
    pub fn new(
        purpose: Purpose,
        verb: Verb,
        (offset, len): (isize, usize),
        bytes: &'a [u8],
    ) -> Self {
        Self {
            purpose,
            verb,
            offset,
            len,
            bytes,
            expected: &[],
            wrong_key: None,
        }
    }
}

pub struct Record {
    pub node: usize,
    pub region: usize,
    pub purpose: Purpose,
    pub verb: Verb,
    offset: isize,
    len: usize,
    /// What it writes, or its operands.
    pub bytes: Vec<u8>,
    /// It must be refused for one of these, if there are any.
    pub causes: Vec<ErrorKind>,
    pub fate: Fate,
    pub fetched: Vec<u8>,
    /// What it has lent, and whether it has that back.
    buffer: Option<(Buffer, bool)>,
}

impl Record {
    pub fn new(node: usize, region: usize, draft: &Draft<'_>, causes: Vec<ErrorKind>) -> Self {
        Self {
            node,
            region,
            purpose: draft.purpose,
            verb: draft.verb,
            offset: draft.offset,
            len: draft.len,
            bytes: draft.bytes.to_vec(),
            causes,
            fate: Fate::Open,
            fetched: Vec::new(),
            buffer: None,
        }
    }

    /// Only one that may act has a range.
    pub fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.len
    }

    /// Whether some of it may have taken effect, or may yet.
    pub fn may_act(&self) -> bool {
        self.causes.is_empty() && self.fate != Fate::Refused
    }

    pub fn may_write(&self) -> bool {
        self.may_act() && !self.bytes.is_empty()
    }

    pub fn fetched_word(&self) -> u64 {
        u64::from_le_bytes(*self.fetched.first_chunk().expect("it fetched a word"))
    }

    pub fn lend(&mut self, world: &mut World, buffer: Buffer) -> &Buffer {
        lending::lend(world, self.node, buffer.span());
        &self.buffer.insert((buffer, false)).0
    }

    pub fn hand_back(&mut self, world: &mut World) {
        if let Some((buffer, is_back)) = &mut self.buffer {
            if self.verb.fetches() && self.fate == Fate::Done {
                self.fetched = buffer.bytes().to_vec();
            }
            lending::hand_back(world, self.node, buffer);
            *is_back = true;
        }
    }

    /// Its buffer, if that has been handed back.
    pub fn returned(&self) -> Option<&[u8]> {
        let (buffer, is_back) = self.buffer.as_ref()?;
        is_back.then(|| buffer.bytes())
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            node,
            region,
            purpose,
            verb,
            offset,
            len,
            causes,
            ..
        } = self;
        write!(
            f,
            "n{node}'s {verb:?} of {offset}+{len} in region {region}, "
        )?;
        write!(f, "for {purpose:?}, to be refused for {causes:?}")
    }
}

/// `None` unless the error is a refusal.
pub fn count_of_refusal(kind: ErrorKind) -> Option<Count> {
    Some(match kind {
        ErrorKind::UnknownKey => Count::UnknownKey,
        ErrorKind::OutOfRange => Count::OutOfRange,
        ErrorKind::Misaligned => Count::Misaligned,
        ErrorKind::Denied => Count::Denied,
        _ => return None,
    })
}
