//! One shape for the nine calls that send, and one for the nine that receive.

use bml::{Envelope, Match};
use libc::iovec;

use crate::abi::*;

#[derive(Clone, Copy)]
pub struct Transmit<'a> {
    pub parts: &'a [iovec],
    pub to: u64,
    pub tag: Option<u64>,
    pub data: Option<u64>,
    /// `None` for the `fi_inject` calls, whose success is never reported.
    pub context: Option<Context>,
    /// `None` for the endpoint's defaults.
    pub flags: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Receive<'a> {
    pub parts: &'a [iovec],
    pub from: u64,
    /// `None` for an untagged message.
    pub wanted: Option<Match>,
    pub context: Context,
    /// `None` for the endpoint's defaults.
    pub flags: Option<u64>,
}

impl<'a> Transmit<'a> {
    #[inline]
    pub fn new(parts: &'a [iovec], to: u64, context: Context) -> Self {
        Self {
            context: Some(context),
            flags: None,
            ..Self::inject(parts, to)
        }
    }

    #[inline]
    pub fn inject(parts: &'a [iovec], to: u64) -> Self {
        Self {
            parts,
            to,
            tag: None,
            data: None,
            context: None,
            flags: Some(FI_INJECT),
        }
    }

    #[inline]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = Some(tag);
        self
    }

    #[inline]
    pub fn data(mut self, data: u64) -> Self {
        self.data = Some(data);
        self
    }

    /// `data` counts only if the flags say so.
    #[inline]
    pub fn flags(mut self, flags: u64, data: u64) -> Self {
        self.flags = Some(flags);
        self.data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(data);
        self
    }

    #[inline]
    pub fn envelope(&self) -> Envelope {
        let envelope = self.tag.map_or(Envelope::untagged(), Envelope::tagged);
        self.data.map_or(envelope, |data| envelope.with_data(data))
    }
}

impl<'a> Receive<'a> {
    #[inline]
    pub fn new(parts: &'a [iovec], from: u64, context: Context) -> Self {
        Self {
            parts,
            from,
            wanted: None,
            context,
            flags: None,
        }
    }

    #[inline]
    pub fn tag(mut self, tag: u64, ignore: u64) -> Self {
        self.wanted = Some(Match::masked(tag, ignore));
        self
    }

    #[inline]
    pub fn flags(mut self, flags: u64) -> Self {
        self.flags = Some(flags);
        self
    }
}
