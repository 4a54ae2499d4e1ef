//! A message that has come, and has not met its receive.

use crate::error::Error;
use crate::message::{Envelope, Received};
use crate::pool::Pool;
use crate::space::Space;
use crate::wire::Credit;

const INLINE: usize = 15;

/// What a waiting message costs besides its payload's own allocation, if no other has its tag.
pub(super) const HEADER_COST: u64 = 120;

pub(crate) enum Payload {
    Inline(u8, [u8; INLINE]),
    Stored(Vec<u8>),
    /// Not here yet. The protocol that brought the header knows it by this id.
    Remote {
        id: u64,
        len: u64,
    },
    /// Its header stays in line, so that the loss is an error and not a gap.
    Lost(Box<(Error, u64)>),
}

impl Payload {
    #[inline]
    pub fn copy_of(bytes: &[u8], pool: &mut Pool) -> Self {
        let mut inline = [0; INLINE];
        match inline.get_mut(..bytes.len()) {
            Some(room) => btl_core::copy(room, bytes),
            None => return Self::Stored(pool.copy(bytes)),
        }
        Self::Inline(bytes.len() as u8, inline)
    }

    pub fn lost(error: Error, len: u64) -> Self {
        Self::Lost(Box::new((error, len)))
    }

    /// The bytes, if they are here.
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Inline(len, bytes) => Some(&bytes[..usize::from(*len)]),
            Self::Stored(bytes) => Some(bytes),
            Self::Remote { .. } | Self::Lost(_) => None,
        }
    }

    #[inline]
    pub fn len(&self) -> u64 {
        match self {
            Self::Inline(len, _) => (*len).into(),
            Self::Stored(bytes) => bytes.len() as u64,
            Self::Remote { len, .. } => *len,
            Self::Lost(lost) => lost.1,
        }
    }
}

/// The envelope is taken apart, since millions of these may wait.
pub(crate) struct Arrival {
    tag: u64,
    data: u64,
    order: u64,
    peer: u32,
    space: Space,
    has_data: bool,
    /// It still counts against its sender's credit.
    charged: bool,
    payload: Payload,
}

impl Arrival {
    /// `order` rises with each message that comes, so that one which is given back finds its place.
    #[inline]
    pub fn new(peer: u32, envelope: &Envelope, order: u64, payload: Payload) -> Self {
        Self {
            tag: envelope.tag,
            data: envelope.data.unwrap_or(0),
            order,
            peer,
            space: envelope.space,
            has_data: envelope.data.is_some(),
            charged: false,
            payload,
        }
    }

    pub fn peer(&self) -> u32 {
        self.peer
    }

    pub fn order(&self) -> u64 {
        self.order
    }

    #[inline]
    pub fn envelope(&self) -> Envelope {
        Envelope {
            space: self.space,
            tag: self.tag,
            data: self.has_data.then_some(self.data),
        }
    }

    #[inline]
    pub fn message(&self) -> Received {
        Received::new(self.peer, &self.envelope(), self.payload.len())
    }

    pub fn remote_id(&self) -> Option<u64> {
        match self.payload {
            Payload::Remote { id, .. } => Some(id),
            _ => None,
        }
    }

    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Keeps its buffer for another message.
    pub fn recycle(self, pool: &mut Pool) {
        if let Payload::Stored(bytes) = self.payload {
            pool.give(bytes);
        }
    }

    pub(super) fn set_payload(&mut self, payload: Payload) {
        self.payload = payload;
    }

    pub(super) fn set_charged(&mut self, charged: bool) {
        self.charged = charged;
    }

    /// What it holds of its sender's credit.
    #[inline]
    pub(super) fn credit(&self) -> Option<Credit> {
        let bytes = self.payload.bytes().map_or(0, <[u8]>::len);
        self.charged.then_some(Credit::message(bytes as u64))
    }

    /// The memory that it takes up.
    #[inline]
    pub(super) fn footprint(&self) -> u64 {
        match &self.payload {
            Payload::Stored(bytes) => HEADER_COST + bytes.capacity() as u64 + 16,
            _ => HEADER_COST,
        }
    }
}
