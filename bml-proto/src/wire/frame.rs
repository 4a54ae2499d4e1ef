//! Tells the kinds of frame apart.

use super::bulk::{Cts, Data};
use super::kind::{CTS, DATA, LOAD, LONG, Malformed, PIECE, SHORT, STATUS};
use super::load::LoadFrame;
use super::numbered::Numbered;
use super::piece::Piece;
use super::status::Status;

/// Any frame that follows the handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Part of the reliable stream.
    Numbered(Numbered<'a>),
    /// An acknowledgement, credit and a signal.
    Status(Status),
    /// A request for a chunk.
    Cts(Cts),
    /// Part of a chunk, with as much of its payload as followed the header.
    Data(Data, &'a [u8]),
    /// Part of a numbered frame, and its bytes.
    Piece(Piece, &'a [u8]),
    /// Part of a path's test, and its payload.
    Load(LoadFrame, &'a [u8]),
}

impl<'a> Frame<'a> {
    /// Checks a frame's header, and takes it apart.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match *bytes.first().ok_or(Malformed::TooShort)? {
            LONG => Numbered::parse_long(bytes).map(Self::Numbered),
            STATUS => Status::parse(bytes).map(Self::Status),
            CTS => Cts::parse(bytes).map(Self::Cts),
            DATA => Data::parse(bytes).map(|(data, payload)| Self::Data(data, payload)),
            PIECE => Piece::parse(bytes).map(|(piece, bytes)| Self::Piece(piece, bytes)),
            LOAD => LoadFrame::parse(bytes).map(|(frame, bytes)| Self::Load(frame, bytes)),
            kind if kind & 0xe0 == SHORT => Numbered::parse_short(bytes).map(Self::Numbered),
            _ => Err(Malformed::Kind),
        }
    }
}
