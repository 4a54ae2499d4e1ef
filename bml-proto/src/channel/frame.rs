//! The frames of a channel. Numbers are little-endian, and the handshake carries the version.
//!
//! ```text
//! numbered   kind flags seq:u8 ack:u8 | seq u32 | ack u32 | ...
//!   eager      ... length u32 | tag u64 | data u64 | the start of the payload
//!   more       ... the next part of that payload
//!   offer      ... revision u32 | tag u64 | data u64 | length u64 | (module u8, base u64, key)*
//!   done       ... offer u64 | (rail u8, bytes read u64)*
//!   withdrawn  ... offer u64
//!   listing    ... the sender's modules
//!   closing    ... finished u8 | failed u8
//!   goodbye    ...
//! status     kind signal rails:u16 | value u32 | ack u64 | bytes u64 | messages u64 | padding
//! pull       kind 0 0 0 | length u32 | ticket u64 | offer u64 | offset u64
//! data       kind 0 0 0 | offset u32 | length u32 | 0 u32 | ticket u64 | payload
//! ```
//!
//! Frames are numbered in 64 bits, of which a numbered frame carries the low 40. To be mistaken, one
//! would have to sit in a stalled connection while 2^39 others passed: hours at the highest rate.

use btl_core::{BULK_HEADER, RemoteKey};

use super::{Credit, Malformed};
use crate::Envelope;
use crate::message::Space;

const SHORT_BITS: u32 = 40;
/// Close below where the shortened numbers wrap, so that every test crosses that.
pub const FIRST_SEQ: u64 = (1 << SHORT_BITS) - 16;
pub const PREFIX_LEN: usize = 12;
pub const EAGER_LEN: usize = 32;
pub const STATUS_LEN: usize = 32;
const KEY_LEN: usize = 41;
const READ_LEN: usize = 9;

const EAGER: u8 = 1;
const MORE: u8 = 2;
const OFFER: u8 = 3;
const DONE: u8 = 4;
const LISTING: u8 = 5;
const GOODBYE: u8 = 6;
const CLOSING: u8 = 7;
const WITHDRAWN: u8 = 8;
const STATUS: u8 = 16;
const PULL: u8 = 17;
const DATA: u8 = 18;

const SPACE: u8 = 0b11;
const HAS_DATA: u8 = 0b100;
const ACK_NOW: u8 = 0b1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    Numbered(Numbered<'a>),
    Status(Status),
    Pull(Pull),
    Data(Data, &'a [u8]),
}

/// A frame that is kept until acknowledged, and delivered once and in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Numbered<'a> {
    /// Both are shortened: see [`widen`].
    pub seq: u64,
    pub ack: u64,
    pub ack_now: bool,
    pub body: Body<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body<'a> {
    Eager {
        envelope: Envelope,
        len: u32,
        payload: &'a [u8],
    },
    More(&'a [u8]),
    /// A message whose payload stays with the sender. Its number names it from then on.
    Offer {
        envelope: Envelope,
        len: u64,
        revision: u32,
        keys: &'a [u8],
    },
    Done {
        offer: u64,
        reads: &'a [u8],
    },
    /// The sender has taken an offer back, and has sent none of its bytes.
    Withdrawn(u64),
    Listing(&'a [u8]),
    Closing(Closing),
    Goodbye,
}

/// The sender fetches nothing more, and stays only to deliver what it has begun to send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Closing {
    /// It has no further message, though those that it offered can still be fetched.
    pub finished: bool,
    /// Its program has failed.
    pub failed: bool,
}

/// Lets the receiver read an offered message through one of the sender's modules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OfferedKey {
    pub module: u8,
    /// Where the message starts within the registration.
    pub base: u64,
    pub key: RemoteKey,
}

/// The state of the receiving half. It needs no credit and is never replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    pub ack: u64,
    pub grant: Credit,
    pub signal: Signal,
}

/// What a status frame says besides. Sets of rails are bits, in the order that both ends agreed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Plain,
    AckRequest,
    Ping(u32),
    /// `heard` holds the rails on which anything has arrived since the probe's round began.
    Pong {
        probe: u32,
        heard: u16,
    },
    /// The sender has given up `rails`. It saw those in `broken` fail, and found the rest silent.
    Demoted {
        rails: u16,
        broken: u16,
    },
    /// A padded probe, with a number for its echo to repeat.
    Trial(u32),
    Echo(u32),
    /// Bytes are arriving on this rail that have earned no other answer yet.
    Receiving,
    /// The sender is short of descriptors, and is closing this rail.
    GivingWay,
}

/// Asks for part of an offered message, on the rail that carries this frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pull {
    pub ticket: u64,
    pub offer: u64,
    pub len: u32,
    pub offset: u64,
}

/// Part of the answer to a pull. The offset is within the pull.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Data {
    pub ticket: u64,
    pub offset: u32,
    pub len: u32,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self
            .0
            .split_first_chunk()
            .ok_or(Malformed("it is too short"))?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    fn short(&mut self, high: u8) -> Result<u64, Malformed> {
        Ok(u64::from(high) << 32 | u64::from(self.u32()?))
    }

    #[inline]
    fn envelope(&mut self, flags: u8) -> Result<Envelope, Malformed> {
        let space = match flags & SPACE {
            0 => Space::Tagged,
            1 => Space::Untagged,
            2 => Space::Internal,
            _ => return Err(Malformed("its message space is unknown")),
        };
        let (tag, data) = (self.u64()?, self.u64()?);
        Ok(Envelope {
            space,
            tag,
            data: (flags & HAS_DATA != 0).then_some(data),
        })
    }
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut r = Reader(bytes);
        let [kind, flags, low, high] = r.array()?;
        match kind {
            EAGER..=WITHDRAWN => {
                let (seq, ack) = (r.short(low)?, r.short(high)?);
                let body = Body::decode(kind, flags, r)?;
                Ok(Self::Numbered(Numbered {
                    seq,
                    ack,
                    ack_now: flags & ACK_NOW != 0,
                    body,
                }))
            }
            STATUS => {
                let (value, ack, grant) = (
                    r.u32()?,
                    r.u64()?,
                    Credit {
                        bytes: r.u64()?,
                        messages: r.u64()?,
                    },
                );
                let signal = Signal::decode(flags, u16::from_le_bytes([low, high]), value)?;
                Ok(Self::Status(Status { ack, grant, signal }))
            }
            PULL => {
                let pull = Pull {
                    len: r.u32()?,
                    ticket: r.u64()?,
                    offer: r.u64()?,
                    offset: r.u64()?,
                };
                Ok(Self::Pull(pull))
            }
            DATA => {
                let (offset, len, _, ticket) = (r.u32()?, r.u32()?, r.u32()?, r.u64()?);
                let data = Data {
                    ticket,
                    offset,
                    len,
                };
                Ok(Self::Data(data, r.0))
            }
            _ => Err(Malformed("its kind is unknown")),
        }
    }
}

/// The number closest to `near` that was shortened to `short`.
#[inline(always)]
pub fn widen(short: u64, near: u64) -> u64 {
    let spare = u64::BITS - SHORT_BITS;
    near.wrapping_add_signed((short.wrapping_sub(near) << spare).cast_signed() >> spare)
}

/// An eager frame that holds all of its message, and asks for no acknowledgement.
pub struct WholeMessage<'a> {
    /// Both are shortened: see [`widen`].
    pub seq: u64,
    pub ack: u64,
    pub envelope: Envelope,
    pub payload: &'a [u8],
}

#[inline(always)]
pub fn whole_message(bytes: &[u8]) -> Option<WholeMessage<'_>> {
    let (header, payload) = bytes.split_first_chunk::<EAGER_LEN>()?;
    let mut r = Reader(header);
    let [kind, flags, seq, ack] = r.array().ok()?;
    let (seq, ack, len) = (r.short(seq).ok()?, r.short(ack).ok()?, r.u32().ok()?);
    let envelope = r.envelope(flags).ok()?;
    let whole = kind == EAGER && flags & ACK_NOW == 0 && len as usize == payload.len();
    whole.then_some(WholeMessage {
        seq,
        ack,
        envelope,
        payload,
    })
}

impl<'a> Body<'a> {
    #[inline(always)]
    fn decode(kind: u8, flags: u8, mut r: Reader<'a>) -> Result<Self, Malformed> {
        let (body, well_formed) = match kind {
            EAGER => {
                let (len, envelope) = (r.u32()?, r.envelope(flags)?);
                (
                    Self::Eager {
                        envelope,
                        len,
                        payload: r.0,
                    },
                    r.0.len() <= len as usize,
                )
            }
            MORE => (Self::More(r.0), true),
            OFFER => {
                let (revision, envelope, len) = (r.u32()?, r.envelope(flags)?, r.u64()?);
                let whole = r.0.len().is_multiple_of(KEY_LEN) && r.0.len() <= 16 * KEY_LEN;
                (
                    Self::Offer {
                        envelope,
                        len,
                        revision,
                        keys: r.0,
                    },
                    whole,
                )
            }
            DONE => (
                Self::Done {
                    offer: r.u64()?,
                    reads: r.0,
                },
                r.0.len().is_multiple_of(READ_LEN),
            ),
            WITHDRAWN => (Self::Withdrawn(r.u64()?), r.0.is_empty()),
            LISTING => (Self::Listing(r.0), true),
            CLOSING => {
                let [finished, failed] = r.array()?.map(|flag| flag != 0);
                (Self::Closing(Closing { finished, failed }), r.0.is_empty())
            }
            _ => (Self::Goodbye, r.0.is_empty()),
        };
        if well_formed {
            Ok(body)
        } else {
            Err(Malformed("its length is wrong"))
        }
    }

    /// The bytes of the application's that it carries.
    pub fn payload_len(&self) -> usize {
        match self {
            Self::Eager { payload, .. } | Self::More(payload) => payload.len(),
            _ => 0,
        }
    }
}

impl Signal {
    fn decode(code: u8, rails: u16, value: u32) -> Result<Self, Malformed> {
        Ok(match code {
            0 => Self::Plain,
            1 => Self::AckRequest,
            2 => Self::Ping(value),
            3 => Self::Pong {
                probe: value,
                heard: rails,
            },
            4 => Self::Demoted {
                rails,
                broken: value as u16,
            },
            5 => Self::Trial(value),
            6 => Self::Echo(value),
            7 => Self::Receiving,
            8 => Self::GivingWay,
            _ => return Err(Malformed("its signal is unknown")),
        })
    }

    fn encode(self) -> (u8, u16, u32) {
        match self {
            Self::Plain => (0, 0, 0),
            Self::AckRequest => (1, 0, 0),
            Self::Ping(probe) => (2, 0, probe),
            Self::Pong { probe, heard } => (3, heard, probe),
            Self::Demoted { rails, broken } => (4, rails, broken.into()),
            Self::Trial(stamp) => (5, 0, stamp),
            Self::Echo(stamp) => (6, 0, stamp),
            Self::Receiving => (7, 0, 0),
            Self::GivingWay => (8, 0, 0),
        }
    }
}

#[inline(always)]
fn join<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    let mut at = 0;
    for field in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    bytes
}

#[inline(always)]
fn message_header(kind: u8, envelope: &Envelope, word: u32) -> [u8; EAGER_LEN] {
    let flags = envelope.space as u8 | if envelope.data.is_some() { HAS_DATA } else { 0 };
    let (tag, data) = (
        envelope.tag.to_le_bytes(),
        envelope.data.unwrap_or(0).to_le_bytes(),
    );
    join(&[
        &[kind, flags, 0, 0],
        &[0; 8],
        &word.to_le_bytes(),
        &tag,
        &data,
    ])
}

/// Fills in the numbers of a header made by one of the functions below.
#[inline(always)]
pub fn stamp(header: &mut [u8], seq: u64, ack: u64, ack_now: bool) {
    header[1] |= if ack_now { ACK_NOW } else { 0 };
    header[2..4].copy_from_slice(&[(seq >> 32) as u8, (ack >> 32) as u8]);
    header[4..8].copy_from_slice(&(seq as u32).to_le_bytes());
    header[8..12].copy_from_slice(&(ack as u32).to_le_bytes());
}

#[inline(always)]
pub fn eager(envelope: &Envelope, len: u32) -> [u8; EAGER_LEN] {
    message_header(EAGER, envelope, len)
}

pub fn more() -> [u8; PREFIX_LEN] {
    join(&[&[MORE]])
}

pub fn offer(out: &mut Vec<u8>, envelope: &Envelope, len: u64, revision: u32, keys: &[OfferedKey]) {
    out.extend(message_header(OFFER, envelope, revision));
    out.extend(len.to_le_bytes());
    for key in keys {
        out.extend(join::<KEY_LEN>(&[
            &[key.module],
            &key.base.to_le_bytes(),
            &key.key,
        ]));
    }
}

pub fn offered_keys(keys: &[u8]) -> Vec<OfferedKey> {
    let key = |mut r: Reader<'_>| {
        Some(OfferedKey {
            module: r.array::<1>().ok()?[0],
            base: r.u64().ok()?,
            key: r.array().ok()?,
        })
    };
    keys.chunks_exact(KEY_LEN)
        .map(Reader)
        .filter_map(key)
        .collect()
}

pub fn done(out: &mut Vec<u8>, offer: u64, reads: &[(u8, u64)]) {
    out.extend(join::<PREFIX_LEN>(&[&[DONE]]));
    out.extend(offer.to_le_bytes());
    for (rail, bytes) in reads {
        out.extend(join::<READ_LEN>(&[&[*rail], &bytes.to_le_bytes()]));
    }
}

/// How much the receiver read over each rail, which the sender has no other way to learn.
pub fn reads(reads: &[u8]) -> impl Iterator<Item = (u8, u64)> {
    let read = |mut r: Reader<'_>| Some((r.array::<1>().ok()?[0], r.u64().ok()?));
    reads.chunks_exact(READ_LEN).map(Reader).filter_map(read)
}

pub fn listing(out: &mut Vec<u8>, encoded: &[u8]) {
    out.extend(join::<PREFIX_LEN>(&[&[LISTING, ACK_NOW]]));
    out.extend(encoded);
}

pub fn withdrawn(out: &mut Vec<u8>, offer: u64) {
    out.extend(join::<PREFIX_LEN>(&[&[WITHDRAWN]]));
    out.extend(offer.to_le_bytes());
}

pub fn closing(out: &mut Vec<u8>, closing: Closing) {
    out.extend(join::<PREFIX_LEN>(&[&[CLOSING, ACK_NOW]]));
    out.extend([closing.finished, closing.failed].map(u8::from));
}

pub fn goodbye(out: &mut Vec<u8>) {
    out.extend(join::<PREFIX_LEN>(&[&[GOODBYE, ACK_NOW]]));
}

impl Status {
    pub fn encode(&self) -> [u8; STATUS_LEN] {
        let (code, rails, value) = self.signal.encode();
        let (bytes, messages) = (
            self.grant.bytes.to_le_bytes(),
            self.grant.messages.to_le_bytes(),
        );
        let (rails, ack) = (rails.to_le_bytes(), self.ack.to_le_bytes());
        join(&[
            &[STATUS, code],
            &rails,
            &value.to_le_bytes(),
            &ack,
            &bytes,
            &messages,
        ])
    }
}

impl Pull {
    pub fn encode(&self) -> [u8; 32] {
        let [ticket, offer, offset] = [self.ticket, self.offer, self.offset].map(u64::to_le_bytes);
        join(&[
            &[PULL, 0, 0, 0],
            &self.len.to_le_bytes(),
            &ticket,
            &offer,
            &offset,
        ])
    }
}

impl Data {
    pub fn encode(&self) -> [u8; BULK_HEADER] {
        let [offset, len] = [self.offset, self.len].map(u32::to_le_bytes);
        join(&[
            &[DATA, 0, 0, 0],
            &offset,
            &len,
            &[0; 4],
            &self.ticket.to_le_bytes(),
        ])
    }
}

#[cfg(test)]
mod tests;
