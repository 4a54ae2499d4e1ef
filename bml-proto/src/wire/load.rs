//! The frames that measure one path. Their payload is known to both ends, so each byte is checked.

use btl_core::Losses;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::kind::{LOAD, Malformed, split};

const IS_REPLY: u8 = 1;
const COUNTS: u8 = 2;
/// A prime, so that frames which follow each other differ.
const STARTS: usize = 4093;

static NOISE: [u8; STARTS + LoadFrame::MOST_PAYLOAD] = {
    let (mut bytes, mut state, mut at) = ([0; _], 1_u32, 0);
    while at < bytes.len() {
        state = state.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
        (bytes[at], at) = ((state >> 24) as u8, at + 1);
    }
    bytes
};

/// A request, or the reply that returns on the same path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LoadFrame {
    /// Whether it answers a request.
    pub is_reply: bool,
    /// Repeated in the reply.
    pub number: u32,
    /// The length of its payload.
    pub len: u16,
    /// The length that the reply's is to have.
    pub wanted: u16,
    /// In a reply, what its sender's connection has sent and lost. A request asks for that by having any.
    pub losses: Option<Losses>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    kind: u8,
    flags: u8,
    wanted: U16,
    number: U32,
    sent: U32,
    resent: U32,
}

impl LoadFrame {
    /// The length of its header.
    pub const HEADER: usize = size_of::<Layout>();
    /// No payload is longer.
    pub const MOST_PAYLOAD: usize = 32 << 10;

    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (layout, payload) = split::<Layout>(bytes)?;
        if payload.len().max(layout.wanted.get().into()) > Self::MOST_PAYLOAD {
            return Err(Malformed::Length);
        }
        let losses = Losses::new(layout.sent.get().into(), layout.resent.get().into());
        let frame = Self {
            is_reply: layout.flags & IS_REPLY != 0,
            number: layout.number.get(),
            len: payload.len() as u16,
            wanted: layout.wanted.get(),
            losses: (layout.flags & COUNTS != 0).then_some(losses),
        };
        Ok((frame, payload))
    }

    /// The bytes that must follow its header.
    pub fn payload(self) -> &'static [u8] {
        let start = self.number as usize % STARTS;
        &NOISE[start..][..usize::from(self.len).min(Self::MOST_PAYLOAD)]
    }

    /// The bytes that its frame starts with.
    pub fn to_bytes(self) -> [u8; Self::HEADER] {
        let losses = self.losses.unwrap_or_default();
        transmute!(Layout {
            kind: LOAD,
            flags: u8::from(self.is_reply) * IS_REPLY + u8::from(self.losses.is_some()) * COUNTS,
            wanted: self.wanted.into(),
            number: self.number.into(),
            sent: (losses.sent as u32).into(),
            resent: (losses.resent as u32).into(),
        })
    }
}
