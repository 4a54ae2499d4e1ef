//! The status frame. It needs no credit and is never replayed, since the next one replaces it.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::kind::{Malformed, STATUS, split};

/// Some of a peer's paths, as one bit for each id. The wire has room for 32.
pub type PathSet = u16;

/// Eager payload and messages, counted from the start of the epoch. Grants are totals, so a lost
/// or repeated one does no harm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Credit {
    /// Bytes of payload.
    pub bytes: u64,
    /// Messages, eager or not.
    pub messages: u64,
}

impl Credit {
    /// What a sender may assume before any grant, and what a receiver always has room for.
    pub const INITIAL: Self = Self {
        bytes: 128 << 10,
        messages: 1024,
    };
    /// How far bml's own empty messages may exceed a grant, so that a barrier passes a backlog.
    pub(crate) const OVERDRAFT: u64 = 64;

    /// One message with this much eager payload.
    pub(crate) const fn message(bytes: u64) -> Self {
        Self { bytes, messages: 1 }
    }

    /// Combines the bytes of two values, and likewise their messages.
    #[inline]
    pub(crate) fn each(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: combine(self.bytes, other.bytes),
            messages: combine(self.messages, other.messages),
        }
    }

    #[inline]
    pub(crate) fn plus(self, other: Self) -> Self {
        self.each(other, u64::saturating_add)
    }

    #[inline]
    pub(crate) fn minus(self, other: Self) -> Self {
        self.each(other, u64::saturating_sub)
    }
}

/// The state of the receiving half of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    /// Every frame before this one has been delivered.
    pub ack: u64,
    /// The credit granted once those frames had been.
    pub grant: Credit,
    /// What else it says.
    pub signal: Signal,
}

/// What a status frame says about the path that carries it, or about the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// Nothing.
    Plain,
    /// Asks for a status frame in return.
    AckRequest,
    /// A probe, with its number.
    Ping(u32),
    /// The answer to a probe.
    Pong {
        /// The probe's number.
        probe: u32,
        /// The paths on which anything has arrived since the probe's round began.
        heard: PathSet,
    },
    /// The sender has stopped using some paths.
    Demoted {
        /// Those paths.
        paths: PathSet,
        /// The ones that it saw fail. It found the rest silent.
        broken: PathSet,
    },
    /// Tests a path that has failed before. It is padded, and its response repeats the number.
    Challenge(u32),
    /// The answer to a challenge.
    Response(u32),
    /// Part of a frame has arrived. It tells the sender that a slow path is alive.
    Receiving,
    /// The sender is short of descriptors, and is closing this path.
    GivingWay,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    kind: u8,
    signal: u8,
    reserved: U16,
    paths: U32,
    value: U32,
    ack: U64,
    bytes: U64,
    messages: U64,
}

impl Status {
    /// Its length in a frame, before any padding.
    pub const LEN: usize = size_of::<Layout>();

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (layout, _padding) = split::<Layout>(bytes)?;
        let (paths, value) = (layout.paths.get() as PathSet, layout.value.get());
        let signal = match layout.signal {
            0 => Signal::Plain,
            1 => Signal::AckRequest,
            2 => Signal::Ping(value),
            3 => Signal::Pong {
                probe: value,
                heard: paths,
            },
            4 => Signal::Demoted {
                paths,
                broken: value as PathSet,
            },
            5 => Signal::Challenge(value),
            6 => Signal::Response(value),
            7 => Signal::Receiving,
            8 => Signal::GivingWay,
            _ => return Err(Malformed::Signal),
        };
        let grant = Credit {
            bytes: layout.bytes.get(),
            messages: layout.messages.get(),
        };
        let ack = layout.ack.get();
        Ok(Self { ack, grant, signal })
    }

    /// The bytes that the frame starts with.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let (signal, paths, value) = match self.signal {
            Signal::Plain => (0, 0, 0),
            Signal::AckRequest => (1, 0, 0),
            Signal::Ping(probe) => (2, 0, probe),
            Signal::Pong { probe, heard } => (3, heard, probe),
            Signal::Demoted { paths, broken } => (4, paths, broken.into()),
            Signal::Challenge(number) => (5, 0, number),
            Signal::Response(number) => (6, 0, number),
            Signal::Receiving => (7, 0, 0),
            Signal::GivingWay => (8, 0, 0),
        };
        transmute!(Layout {
            kind: STATUS,
            signal,
            reserved: 0.into(),
            paths: u32::from(paths).into(),
            value: value.into(),
            ack: self.ack.into(),
            bytes: self.grant.bytes.into(),
            messages: self.grant.messages.into(),
        })
    }
}
