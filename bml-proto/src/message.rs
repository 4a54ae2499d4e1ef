//! How messages are addressed, labelled and selected.

use crate::space::{ContextKey, Space};

/// Another endpoint, or this one, as known to one `Endpoint`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub(crate) u32);

impl Peer {
    /// A small number that the endpoint never gives to another peer. In a job it is the rank.
    pub const fn index(self) -> u32 {
        self.0
    }

    /// The peer with this [`index`](Self::index). Calls refuse an index that is not in use.
    pub const fn from_index(index: u32) -> Self {
        Self(index)
    }
}

/// Whom a receive accepts a message from. A [`Peer`] converts to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    /// Anyone, even a peer that was never added. The receive fails only in a job that has given no
    /// card to outsiders, once all its other ranks have ended and one of them has failed. In a group
    /// the same goes for its other members.
    Any,
    /// This peer only. The receive fails if the peer does.
    Peer(Peer),
}

impl From<Peer> for Source {
    fn from(peer: Peer) -> Self {
        Self::Peer(peer)
    }
}

/// What a message carries besides its bytes. A `u64` tag converts to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Envelope {
    pub(crate) space: Space,
    pub(crate) tag: u64,
    pub(crate) data: Option<u64>,
}

impl Envelope {
    /// A message with this tag.
    pub const fn tagged(tag: u64) -> Self {
        Self {
            space: Space::TAGGED,
            tag,
            data: None,
        }
    }

    /// A message that only [`Match::untagged`] receives.
    pub const fn untagged() -> Self {
        Self {
            space: Space::UNTAGGED,
            tag: 0,
            data: None,
        }
    }

    #[doc(hidden)]
    pub const fn internal(tag: u64) -> Self {
        Self {
            space: Space::INTERNAL,
            tag,
            data: None,
        }
    }

    #[doc(hidden)]
    pub const fn from_parts(space: Space, tag: u64, data: Option<u64>) -> Self {
        Self { space, tag, data }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn parts(&self) -> (Space, u64, Option<u64>) {
        (self.space, self.tag, self.data)
    }

    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub const fn within(self, context: ContextKey) -> Self {
        Self {
            space: self.space.within(context),
            ..self
        }
    }

    /// Adds 64 bits that reach the receiver and play no part in matching.
    #[must_use]
    pub const fn with_data(self, data: u64) -> Self {
        Self {
            data: Some(data),
            ..self
        }
    }
}

impl From<u64> for Envelope {
    fn from(tag: u64) -> Self {
        Self::tagged(tag)
    }
}

/// Which envelopes a receive accepts. A `u64` tag converts to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Match {
    pub(crate) space: Space,
    /// Zero wherever `ignore` is set.
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
}

impl Match {
    /// Exactly this tag.
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, 0)
    }

    /// Any tag that equals `tag` outside the bits set in `ignore`.
    pub const fn masked(tag: u64, ignore: u64) -> Self {
        Self {
            space: Space::TAGGED,
            tag: tag & !ignore,
            ignore,
        }
    }

    /// Any tagged message.
    pub const fn any_tag() -> Self {
        Self::masked(0, u64::MAX)
    }

    /// Any untagged message.
    pub const fn untagged() -> Self {
        Self {
            space: Space::UNTAGGED,
            tag: 0,
            ignore: 0,
        }
    }

    #[doc(hidden)]
    pub const fn internal(tag: u64) -> Self {
        Self {
            space: Space::INTERNAL,
            tag,
            ignore: 0,
        }
    }

    #[doc(hidden)]
    pub const fn from_parts(space: Space, tag: u64, ignore: u64) -> Self {
        Self { space, tag, ignore }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn parts(&self) -> (Space, u64, u64) {
        (self.space, self.tag, self.ignore)
    }

    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub const fn within(self, context: ContextKey) -> Self {
        Self {
            space: self.space.within(context),
            ..self
        }
    }

    #[doc(hidden)]
    pub const fn space(&self) -> Space {
        self.space
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn accepts(&self, envelope: &Envelope) -> bool {
        self.space == envelope.space && envelope.tag & !self.ignore == self.tag
    }
}

impl From<u64> for Match {
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}

/// A message that has arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// Who sent it.
    pub peer: Peer,
    /// Its tag, or 0 if it is untagged.
    pub tag: u64,
    /// What the sender gave [`Envelope::with_data`].
    pub data: Option<u64>,
    /// The length that was sent.
    pub len: u64,
}

impl Received {
    #[inline(always)]
    pub(crate) fn new(peer: u32, envelope: &Envelope, len: u64) -> Self {
        Self {
            peer: Peer(peer),
            tag: envelope.tag,
            data: envelope.data,
            len,
        }
    }
}

/// Names an unfinished raw operation, for `cancel`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Operation {
    pub(crate) slot: u32,
    pub(crate) generation: u32,
}

impl Operation {
    /// The name as a number, never 0, for callers in other languages.
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | self.slot as u64
    }

    /// The reverse of [`to_bits`](Self::to_bits). Any other number names nothing.
    pub const fn from_bits(bits: u64) -> Self {
        Self {
            slot: bits as u32,
            generation: (bits >> 32) as u32,
        }
    }
}
