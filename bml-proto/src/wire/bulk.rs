//! The frames that move a large message's payload. They belong to one path, and are not replayed:
//! if the path fails, the receiver asks again on another.

use btl_core::BULK_HEADER;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::kind::{CTS, DATA, Malformed, split};

/// Clear to send: asks for one chunk of a message, on the path that carries this frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cts {
    /// The receiver's name for the chunk, which is never used twice.
    pub ticket: u64,
    /// The number of the message's RTS.
    pub rts: u64,
    /// Where the chunk starts in the message.
    pub offset: u64,
    /// Its length.
    pub len: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct CtsLayout {
    kind: u8,
    reserved: [u8; 3],
    len: U32,
    ticket: U64,
    rts: U64,
    offset: U64,
}

impl Cts {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (layout, _) = split::<CtsLayout>(bytes)?;
        Ok(Self {
            ticket: layout.ticket.get(),
            rts: layout.rts.get(),
            offset: layout.offset.get(),
            len: layout.len.get(),
        })
    }

    /// The frame.
    pub fn to_bytes(self) -> [u8; size_of::<CtsLayout>()] {
        transmute!(CtsLayout {
            kind: CTS,
            reserved: [0; 3],
            len: self.len.into(),
            ticket: self.ticket.into(),
            rts: self.rts.into(),
            offset: self.offset.into(),
        })
    }
}

/// The header of part of a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Data {
    /// That of the CTS.
    pub ticket: u64,
    /// Where the part starts in the chunk.
    pub offset: u32,
    /// Its length.
    pub len: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DataLayout {
    kind: u8,
    reserved: [u8; 3],
    offset: U32,
    len: U32,
    /// Room for a checksum of this header, which must be trusted before the payload is placed.
    spare: U32,
    ticket: U64,
}

impl Data {
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (layout, payload) = split::<DataLayout>(bytes)?;
        let data = Self {
            ticket: layout.ticket.get(),
            offset: layout.offset.get(),
            len: layout.len.get(),
        };
        Ok((data, payload))
    }

    /// The bytes that the frame starts with.
    pub fn to_bytes(self) -> [u8; BULK_HEADER] {
        transmute!(DataLayout {
            kind: DATA,
            reserved: [0; 3],
            offset: self.offset.into(),
            len: self.len.into(),
            spare: 0.into(),
            ticket: self.ticket.into(),
        })
    }
}
