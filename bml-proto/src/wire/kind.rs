//! What all frames share: the first byte, and the error for one that is wrong.

use std::fmt;

use zerocopy::FromBytes;

pub(super) const LONG: u8 = 1;
pub(super) const STATUS: u8 = 2;
pub(super) const CTS: u8 = 3;
pub(super) const DATA: u8 = 4;
pub(super) const PIECE: u8 = 8;
pub(super) const LOAD: u8 = 10;
pub(super) const SHORT: u8 = 0x80;

/// How a frame breaks the protocol. The path that carried it fails, and nothing else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Malformed {
    /// It ends inside its header.
    TooShort,
    /// Its length disagrees with its contents.
    Length,
    /// Its first byte is unknown.
    Kind,
    /// Its handler is unknown.
    Handler,
    /// Its context is unknown.
    Context,
    /// Its signal is unknown.
    Signal,
    /// Its one-sided operation, or its answer to one, is unknown.
    Verb,
    /// It acknowledges a frame that was never sent.
    Ack,
    /// It is further ahead than the sender's window allows.
    Window,
    /// It uses credit that was not granted.
    Credit,
    /// It starts a message before the last one has ended.
    Interleaved,
    /// It continues no message, or overruns one.
    Overrun,
    /// It asks for bytes that were not offered.
    Unoffered,
    /// It holds bytes that were not asked for.
    Unrequested,
    /// Its description of the peer's modules cannot be used.
    Modules,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooShort => "it is too short",
            Self::Length => "its length is wrong",
            Self::Kind => "its kind is unknown",
            Self::Handler => "its handler is unknown",
            Self::Context => "its context is unknown",
            Self::Signal => "its signal is unknown",
            Self::Verb => "its one-sided operation is unknown",
            Self::Ack => "it acknowledges an unsent frame",
            Self::Window => "it lies beyond the reorder window",
            Self::Credit => "it exceeds the credit granted",
            Self::Interleaved => "it starts a message inside another",
            Self::Overrun => "it continues no message, or overruns one",
            Self::Unoffered => "it asks for more than was offered",
            Self::Unrequested => "it holds more than was asked for",
            Self::Modules => "its list of modules is unreadable, or has become shorter",
        })
    }
}

/// Reads a layout from the start of `bytes`, and gives what follows it too.
#[inline(always)]
pub(super) fn split<T: FromBytes>(bytes: &[u8]) -> Result<(T, &[u8]), Malformed> {
    T::read_from_prefix(bytes).map_err(|_| Malformed::TooShort)
}
