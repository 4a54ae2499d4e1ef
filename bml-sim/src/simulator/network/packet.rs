//! What travels between the two ends of a connection.

use btl_core::framing::BulkHead;
use btl_core::{Address, FaultKind, Greeting, Read};

use crate::simulator::inspect;

/// Where a frame came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The sending module keeps no copy.
    Unkept,
    /// The sending module keeps it for replay, under this number.
    Kept(u32),
    /// Made up by a fault.
    Garbage,
}

/// Part of a bulk frame, which a stream receives in place.
pub struct Piece {
    pub head: BulkHead,
    pub offset: usize,
    pub bytes: Vec<u8>,
    pub last: bool,
}

pub enum Packet {
    Connect(Greeting, Address),
    Accept,
    Hangup(FaultKind),
    Frame(Vec<u8>, Origin),
    Piece(Piece),
    /// Over a slow link, more of a frame has arrived but not all of it.
    Progress,
    ReadRequest(Read),
    /// The read's token, and its bytes unless it was refused.
    ReadReply(u64, Option<Vec<u8>>),
}

impl Packet {
    pub fn describe(&self) -> String {
        match self {
            Self::Connect(..) => "connect".to_owned(),
            Self::Accept => "accept".to_owned(),
            Self::Hangup(kind) => format!("hangup {kind:?}"),
            Self::Frame(bytes, _) => inspect::describe(bytes),
            Self::Piece(piece) => format!("piece {}+{}", piece.offset, piece.bytes.len()),
            Self::Progress => "part of a frame".to_owned(),
            Self::ReadRequest(read) => format!("read {}", read.token),
            Self::ReadReply(token, bytes) => format!("read {token} served: {}", bytes.is_some()),
        }
    }

    /// Calls `write` with the packet and its size on a link. A piece is first cut into pieces of
    /// at most `segment` bytes, since each can be placed as it arrives.
    pub fn segment(self, segment: usize, mut write: impl FnMut(usize, Self)) {
        match self {
            Self::Piece(whole) => {
                for (at, part) in (0..).step_by(segment).zip(whole.bytes.chunks(segment)) {
                    let piece = Piece {
                        head: whole.head,
                        offset: whole.offset + at,
                        bytes: part.to_vec(),
                        last: whole.last && at + part.len() == whole.bytes.len(),
                    };
                    write(part.len(), Self::Piece(piece));
                }
            }
            Self::Frame(ref bytes, _) => write(bytes.len() + 4, self),
            control => write(40, control),
        }
    }
}
