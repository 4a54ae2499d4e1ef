//! The headers of frames that are kept until acknowledged, and delivered once and in order.
//!
//! Frames are numbered in 64 bits, of which 40 travel. To be mistaken for another, one would have
//! to sit in a stalled connection while 2^39 others passed: hours at the highest rate.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::kind::{LONG, Malformed, SHORT, split};
use crate::space::Space;

const WIRE_BITS: u32 = 40;
const ACK_NOW: u8 = 1;

/// Close below where the numbers wrap on the wire, so that every test crosses that.
pub const FIRST_SEQ: u64 = (1 << WIRE_BITS) - 16;
/// The replay window that every endpoint allows, used until the peer has stated its own.
pub const MIN_WINDOW: u32 = 128 << 10;

/// What a frame takes from the replay window. The extra bounds the number of small frames.
pub const fn cost(frame_len: usize) -> u32 {
    frame_len as u32 + 64
}

/// Whether `a` comes before `b`, for numbers that wrap.
pub const fn precedes(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) < 0
}

/// The number closest to `near` whose low bits are `low`.
#[inline]
pub fn widen(low: u64, near: u64) -> u64 {
    let spare = u64::BITS - WIRE_BITS;
    near.wrapping_add_signed((low.wrapping_sub(near) << spare).cast_signed() >> spare)
}

fn join(high: u8, low: U32) -> u64 {
    u64::from(high) << 32 | u64::from(low.get())
}

/// Says who reads a numbered frame's body. [`Body`](super::Body) describes each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Handler {
    Message,
    MessageWithData,
    First,
    More,
    Rts,
    Fin,
    Withdraw,
    Modules,
    Closing,
    Goodbye,
    Introduction,
    Access,
    LongAccess,
    Reply,
    Grant,
    Keys,
    Revoke,
    Left,
    Enquiry,
}

impl Handler {
    const ALL: [Self; 19] = [
        Self::Message,
        Self::MessageWithData,
        Self::First,
        Self::More,
        Self::Rts,
        Self::Fin,
        Self::Withdraw,
        Self::Modules,
        Self::Closing,
        Self::Goodbye,
        Self::Introduction,
        Self::Access,
        Self::LongAccess,
        Self::Reply,
        Self::Grant,
        Self::Keys,
        Self::Revoke,
        Self::Left,
        Self::Enquiry,
    ];

    fn parse(id: u8) -> Result<Self, Malformed> {
        (Self::ALL.get(usize::from(id)).copied()).ok_or(Malformed::Handler)
    }

    /// How many bytes of a body of this length are the application's.
    pub fn payload_len(self, context: u16, body_len: usize) -> usize {
        let space = 8 * usize::from(context == Space::IN_BODY.into());
        body_len.saturating_sub(match self {
            Self::More => 0,
            Self::Message => 8 + space,
            Self::MessageWithData => 16 + space,
            Self::Reply => 16,
            Self::Access => 32,
            Self::First => 40,
            _ => usize::MAX,
        })
    }
}

/// What a numbered frame delivers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Who reads it.
    pub handler: Handler,
    /// A message's space, or that the body has it.
    pub context: u16,
    /// The rest of the frame.
    pub body: &'a [u8],
}

impl Packet<'_> {
    /// How many of its bytes are the application's.
    pub fn payload_len(&self) -> u64 {
        self.handler.payload_len(self.context, self.body.len()) as u64
    }
}

/// The acknowledgement that rides on a numbered frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ack {
    /// The low bits of the first number that has not been delivered. See [`widen`].
    Low(u64),
    /// That number is this much above the one in the previous numbered frame. Frames are delivered
    /// once and in order, so this is exact however long the frame was delayed.
    Step(u8),
}

/// A numbered frame, with either header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Numbered<'a> {
    /// The low bits of its number. See [`widen`].
    pub seq: u64,
    /// What its sender had received.
    pub ack: Ack,
    /// The sender wants an acknowledgement at once.
    pub ack_now: bool,
    /// What it carries.
    pub packet: Packet<'a>,
}

impl<'a> Numbered<'a> {
    pub(super) fn parse_long(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (header, body) = split::<LongHeader>(bytes)?;
        Ok(Self {
            seq: join(header.seq_high, header.seq),
            ack: Ack::Low(join(header.ack_high, header.ack)),
            ack_now: header.flags & ACK_NOW != 0,
            packet: Packet {
                handler: Handler::parse(header.handler)?,
                context: header.context.get(),
                body,
            },
        })
    }

    pub(super) fn parse_short(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (header, body) = split::<ShortLayout>(bytes)?;
        Ok(Self {
            seq: join(header.seq_high, header.seq),
            ack: Ack::Step(header.ack_step),
            ack_now: false,
            packet: Packet {
                handler: Handler::parse(header.kind & !SHORT)?,
                context: header.context.into(),
                body,
            },
        })
    }
}

/// The header that can say everything.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LongHeader {
    kind: u8,
    flags: u8,
    seq_high: u8,
    ack_high: u8,
    seq: U32,
    ack: U32,
    handler: u8,
    reserved: u8,
    context: U16,
}

impl LongHeader {
    /// Its length in a frame.
    pub const LEN: usize = size_of::<Self>();

    /// The header of frame `seq`, whose sender has received every frame before `ack`.
    pub fn new(handler: Handler, context: u16, seq: u64, ack: u64, ack_now: bool) -> Self {
        Self {
            kind: LONG,
            flags: if ack_now { ACK_NOW } else { 0 },
            seq_high: (seq >> 32) as u8,
            ack_high: (ack >> 32) as u8,
            seq: (seq as u32).into(),
            ack: (ack as u32).into(),
            handler: handler as u8,
            reserved: 0,
            context: context.into(),
        }
    }

    /// The bytes that the frame starts with.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        transmute!(self)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ShortLayout {
    kind: u8,
    context: u8,
    ack_step: u8,
    seq_high: u8,
    seq: U32,
}

/// The short header as one word, so that the fast path builds and checks it in a register.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShortWord(pub u64);

impl ShortWord {
    /// The header of a [`Handler::Message`] in context 0 that acknowledges nothing new.
    pub fn numbered(seq: u64) -> Self {
        Self(u64::from_le_bytes(transmute!(ShortLayout {
            kind: SHORT | Handler::Message as u8,
            context: 0,
            ack_step: 0,
            seq_high: (seq >> 32) as u8,
            seq: (seq as u32).into(),
        })))
    }

    /// How many frames from `seq` on can be numbered with [`next`](Self::next).
    pub fn run_from(seq: u64) -> u64 {
        u64::from(!(seq as u32))
    }

    /// The same header for the following frame.
    #[inline(always)]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1 << 32))
    }

    /// How many frames this one is after `earlier`.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0) >> 32
    }

    /// Fills in the fields that [`numbered`](Self::numbered) leaves at 0.
    #[inline(always)]
    pub fn with(self, has_data: bool, context: u8, ack_step: u8) -> Self {
        Self(self.0 | u64::from(has_data) | u64::from(context) << 8 | u64::from(ack_step) << 16)
    }

    /// The same header with an [`Ack::Step`] of 0.
    #[inline(always)]
    pub fn without_ack(self) -> Self {
        Self(self.0 & !Self(0).with(false, 0, u8::MAX).0)
    }

    /// Whether the handler is [`Handler::MessageWithData`].
    #[inline(always)]
    pub fn has_data(self) -> bool {
        self.0 & 1 != 0
    }

    /// See [`Packet::context`].
    #[inline(always)]
    pub fn context(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// See [`Ack::Step`].
    #[inline(always)]
    pub fn ack_step(self) -> u8 {
        (self.0 >> 16) as u8
    }
}
