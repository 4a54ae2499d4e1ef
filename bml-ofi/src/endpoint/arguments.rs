//! One shape for the calls that send, one for those that receive, and one for the one-sided ones.

use bml::locked::Update;
use bml::{Envelope, Match};
use libc::iovec;

use super::request::total_len;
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

#[derive(Clone, Copy)]
pub struct OneSided<'a> {
    pub verb: Verb<'a>,
    pub to: u64,
    pub address: u64,
    pub key: u64,
    pub data: Option<u64>,
    /// As for [`Transmit`].
    pub context: Option<Context>,
    pub flags: Option<u64>,
}

#[derive(Clone, Copy)]
pub enum Verb<'a> {
    Write(&'a [iovec]),
    Read(&'a [iovec]),
    Atomic(Atomic<'a>),
}

/// Each buffer is empty or has exactly `count` elements.
#[derive(Clone, Copy)]
pub struct Atomic<'a> {
    pub update: Update,
    pub count: usize,
    pub operands: &'a [iovec],
    pub expected: &'a [iovec],
    pub results: Option<&'a [iovec]>,
}

impl<'a> Verb<'a> {
    /// The bytes that it covers at the target.
    pub fn len(&self) -> usize {
        match self {
            Self::Write(parts) | Self::Read(parts) => total_len(parts),
            Self::Atomic(it) => it.count * it.update.datatype().size(),
        }
    }

    /// The flags of its CQ entry, which are also the capabilities that it needs.
    pub fn flags(&self) -> u64 {
        match self {
            Self::Write(_) => FI_RMA | FI_WRITE,
            Self::Read(_) => FI_RMA | FI_READ,
            Self::Atomic(Atomic { results: None, .. }) => FI_ATOMIC | FI_WRITE,
            Self::Atomic(_) => FI_ATOMIC | FI_READ,
        }
    }

    pub fn buffers(&self) -> [&'a [iovec]; 3] {
        match *self {
            Self::Write(parts) | Self::Read(parts) => [parts, &[], &[]],
            Self::Atomic(it) => [it.operands, it.expected, it.results.unwrap_or_default()],
        }
    }
}

impl<'a> OneSided<'a> {
    pub fn new(verb: Verb<'a>, to: u64, address: u64, key: u64, context: Context) -> Self {
        Self {
            context: Some(context),
            flags: None,
            ..Self::inject(verb, to, address, key)
        }
    }

    pub fn inject(verb: Verb<'a>, to: u64, address: u64, key: u64) -> Self {
        Self {
            verb,
            to,
            address,
            key,
            data: None,
            context: None,
            flags: Some(FI_INJECT),
        }
    }

    pub fn data(mut self, data: u64) -> Self {
        self.data = Some(data);
        self
    }

    /// `data` counts only if the flags say so.
    pub fn flags(mut self, flags: u64, data: u64) -> Self {
        self.flags = Some(flags);
        self.data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(data);
        self
    }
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
