//! The bodies of numbered frames, by handler.

use btl_core::RemoteKey;
use std::cmp::Ordering;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::access::{Reply, Request, Verb};
use super::groups::Groups;
use super::introduction::Introduction;
use super::kind::{Malformed, split};
use super::numbered::{Handler, Packet};
use super::revoke::Revoke;
use crate::message::Envelope;
use crate::space::Space;

const MOST_KEYS: usize = 16;

/// A numbered frame's body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body<'a> {
    /// A whole message: its tag, its space unless the header has that, its data word if any, and its payload.
    Message(Envelope, &'a [u8]),
    /// The start of an eager message of several frames.
    First {
        /// The message's envelope.
        envelope: Envelope,
        /// The length of all of it.
        len: u64,
        /// Its first bytes.
        payload: &'a [u8],
    },
    /// The next part of that message.
    More(&'a [u8]),
    /// Ready to send: a message whose payload stays with the sender. The frame's number names it.
    Rts {
        /// The message's envelope.
        envelope: Envelope,
        /// The length of its payload.
        len: u64,
        /// The keys are good only while the sender's modules have this revision.
        revision: u32,
        /// How the receiver may read the payload itself.
        keys: &'a [Key],
    },
    /// The keys to the next piece of the transfer of this RTS. With none, no more will come.
    Keys(u64, &'a [Key]),
    /// The receiver has finished with the message of this RTS, and read this much of it itself.
    Fin(u64, &'a [PathBytes]),
    /// The sender has taken this RTS back, and has sent none of its bytes.
    Withdraw(u64),
    /// The sender's modules have changed, and this is their new description.
    Modules(&'a [u8]),
    /// The sender is closing, but still has sends under way.
    Closing(Closing),
    /// The sender has finished.
    Goodbye,
    /// A word about a third endpoint.
    Introduction(Introduction<'a>),
    /// A group is revoked.
    Revoke(Revoke<'a>),
    /// The sender has dropped these groups, and has sent all that it will there.
    Left(Groups<'a>),
    /// The sender waits for a message in these groups, and asks which of them have been dropped.
    Enquiry(Groups<'a>),
    /// Part of a put, a get or an atomic.
    OneSided(OneSided<'a>),
}

/// The bodies of one-sided access.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OneSided<'a> {
    /// A short operation, or part of one, with its bytes or operands.
    Access(Request, &'a [u8]),
    /// A long put, for which this frame is the RTS, or a long get.
    LongAccess(Request, &'a [Key]),
    /// An answer, with what was fetched.
    Reply(Reply, &'a [u8]),
    /// The RTS of a long get.
    Grant(Reply, &'a [Key]),
}

impl<'a> Body<'a> {
    /// Checks a body, and takes it apart.
    pub fn parse(packet: Packet<'a>) -> Result<Self, Malformed> {
        let bytes = packet.body;
        Ok(match packet.handler {
            Handler::Message | Handler::MessageWithData => {
                let has_data = packet.handler == Handler::MessageWithData;
                let (envelope, payload) = Self::message(packet.context, has_data, bytes)?;
                Self::Message(envelope, payload)
            }
            Handler::First => {
                let (descriptor, payload) = split::<LongMessage>(bytes)?;
                let len = descriptor.len.get();
                check(len > payload.len() as u64)?;
                let envelope = descriptor.envelope()?;
                Self::First {
                    envelope,
                    len,
                    payload,
                }
            }
            Handler::More => Self::More(bytes),
            Handler::Rts => {
                let (descriptor, keys) = split::<LongMessage>(bytes)?;
                Self::Rts {
                    envelope: descriptor.envelope()?,
                    len: descriptor.len.get(),
                    revision: descriptor.revision.get(),
                    keys: few_keys(keys)?,
                }
            }
            Handler::Keys => {
                let (rts, keys) = split::<U64>(bytes)?;
                Self::Keys(rts.get(), few_keys(keys)?)
            }
            Handler::Fin => {
                let (rts, reads) = split::<U64>(bytes)?;
                Self::Fin(rts.get(), whole(reads)?)
            }
            Handler::Withdraw => Self::Withdraw(whole::<U64>(bytes)?.get()),
            Handler::Modules => Self::Modules(bytes),
            Handler::Closing => {
                let [finished, failed] = whole::<[u8; 2]>(bytes)?.map(|flag| flag != 0);
                Self::Closing(Closing { finished, failed })
            }
            Handler::Goodbye => check(bytes.is_empty()).map(|()| Self::Goodbye)?,
            Handler::Introduction => Self::Introduction(Introduction::parse(bytes)?),
            Handler::Revoke => Self::Revoke(Revoke::parse(bytes)?),
            Handler::Left => Self::Left(Groups::parse(bytes)?),
            Handler::Enquiry => Self::Enquiry(Groups::parse(bytes)?),
            Handler::Access => {
                let (request, payload) = Request::parse(bytes)?;
                Self::OneSided(OneSided::Access(request, payload))
            }
            Handler::LongAccess => match Request::parse(bytes)? {
                (request, keys) if matches!(request.verb, Verb::Put | Verb::Get) => {
                    Self::OneSided(OneSided::LongAccess(request, few_keys(keys)?))
                }
                _ => return Err(Malformed::Verb),
            },
            Handler::Reply => {
                let (reply, fetched) = Reply::parse(bytes)?;
                Self::OneSided(OneSided::Reply(reply, fetched))
            }
            Handler::Grant => {
                let (reply, keys) = Reply::parse(bytes)?;
                Self::OneSided(OneSided::Grant(reply, few_keys(keys)?))
            }
        })
    }

    /// The parts of a [`Body::Message`].
    #[inline(always)]
    pub fn message(
        context: u16,
        has_data: bool,
        bytes: &'a [u8],
    ) -> Result<(Envelope, &'a [u8]), Malformed> {
        let (tag, rest) = split::<U64>(bytes)?;
        let (space, rest) = match context.cmp(&Space::IN_BODY.into()) {
            Ordering::Less => (Space(context.into()), rest),
            Ordering::Equal => {
                split::<U64>(rest).and_then(|(it, rest)| Ok((space_of(it)?, rest)))?
            }
            Ordering::Greater => return Err(Malformed::Context),
        };
        let (data, payload) = match has_data {
            true => split::<U64>(rest).map(|(data, rest)| (Some(data.get()), rest))?,
            false => (None, rest),
        };
        let tag = tag.get();
        Ok((Envelope { space, tag, data }, payload))
    }
}

fn space_of(bits: U64) -> Result<Space, Malformed> {
    Space::from_bits(bits.get()).ok_or(Malformed::Context)
}

fn check(length_is_right: bool) -> Result<(), Malformed> {
    length_is_right.then_some(()).ok_or(Malformed::Length)
}

fn few_keys(bytes: &[u8]) -> Result<&[Key], Malformed> {
    check(bytes.len() <= MOST_KEYS * size_of::<Key>())?;
    whole(bytes)
}

fn whole<T: FromBytes + KnownLayout + Immutable + ?Sized>(bytes: &[u8]) -> Result<&T, Malformed> {
    T::ref_from_bytes(bytes).map_err(|_| Malformed::Length)
}

/// Describes a message that does not fit one frame.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LongMessage {
    space: U64,
    tag: U64,
    data: U64,
    len: U64,
    has_data: U32,
    revision: U32,
}

impl LongMessage {
    /// `revision` matters only in an RTS.
    pub fn new(envelope: &Envelope, len: u64, revision: u32) -> Self {
        Self {
            space: envelope.space.0.into(),
            tag: envelope.tag.into(),
            data: envelope.data.unwrap_or(0).into(),
            len: len.into(),
            has_data: u32::from(envelope.data.is_some()).into(),
            revision: revision.into(),
        }
    }

    fn envelope(&self) -> Result<Envelope, Malformed> {
        Ok(Envelope {
            space: space_of(self.space)?,
            tag: self.tag.get(),
            data: (self.has_data.get() != 0).then_some(self.data.get()),
        })
    }
}

/// Lets the receiver read a message, or its next piece, through one of the sender's modules.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Key {
    /// The sender's module.
    pub module: u8,
    /// Where those bytes start within the registration.
    pub base: U64,
    /// How many they are.
    pub len: U64,
    /// The module's key for the registration.
    pub key: RemoteKey,
}

/// How much the receiver read over one path, which the sender has no other way to learn.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct PathBytes {
    /// The path's module at the end that read, and then the one at the end that was read from.
    pub modules: [u8; 2],
    /// The bytes.
    pub bytes: U64,
}

/// The sender fetches nothing more, and stays only to deliver what it has begun to send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Closing {
    /// It has no further message, though those that it has announced can still be fetched.
    pub finished: bool,
    /// Its program has failed.
    pub failed: bool,
}

impl Closing {
    /// The body of its frame.
    pub fn to_bytes(self) -> [u8; 2] {
        [self.finished, self.failed].map(u8::from)
    }
}
