//! What crosses a connection's socket. Frames never do.

use btl_core::{Greeting, RemoteKey};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) const LEN: usize = size_of::<Packet>();
/// The last byte is the version, which also covers the layout of segments, bells and keys.
const PREFIX: [u8; 3] = [b's', b'm', 3];

/// How to use the sender's endpoint page, which travels with it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Introduction {
    /// The sender's number for the connection, to ring its bell with.
    pub(crate) conn: u32,
    /// Where the sender has mapped the page.
    pub(crate) address: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Message {
    /// From the dialler, with its endpoint page and the segment.
    Hello(Introduction, Greeting),
    /// From the listener once it has attached and accepted, with its endpoint page.
    Welcome(Introduction),
    /// Look at this connection.
    Knock,
    /// Asks for the file behind a registration.
    Borrow(RemoteKey),
    /// The answer, with the file if there is one, and where the pages start in it.
    Lend(RemoteKey, u64),
}

/// A message as it crosses the socket.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packet {
    prefix: [u8; 3],
    kind: u8,
    conn: U32,
    /// An introduction's address, or a loan's offset.
    place: U64,
    body: [u8; 32],
}

const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const KNOCK: u8 = 3;
const BORROW: u8 = 4;
const LEND: u8 = 5;

impl Message {
    pub(crate) fn encode(self) -> [u8; LEN] {
        let (kind, conn, place, body) = match self {
            Self::Hello(from, greeting) => (HELLO, from.conn, from.address, greeting),
            Self::Welcome(from) => (WELCOME, from.conn, from.address, [0; 32]),
            Self::Knock => (KNOCK, 0, 0, [0; 32]),
            Self::Borrow(key) => (BORROW, 0, 0, key),
            Self::Lend(key, offset) => (LEND, 0, offset, key),
        };
        zerocopy::transmute!(Packet {
            prefix: PREFIX,
            kind,
            conn: conn.into(),
            place: place.into(),
            body,
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let packet = Packet::read_from_bytes(bytes).ok()?;
        let introduction = Introduction {
            conn: packet.conn.get(),
            address: packet.place.get(),
        };
        match (packet.prefix, packet.kind) {
            (PREFIX, HELLO) => Some(Self::Hello(introduction, packet.body)),
            (PREFIX, WELCOME) => Some(Self::Welcome(introduction)),
            (PREFIX, KNOCK) => Some(Self::Knock),
            (PREFIX, BORROW) => Some(Self::Borrow(packet.body)),
            (PREFIX, LEND) => Some(Self::Lend(packet.body, packet.place.get())),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_match_their_golden_bytes() {
        let introduction = Introduction {
            conn: 0x0102,
            address: 0x7f00_0000_3000,
        };
        let golden: [(Message, &[u8; 16], u8); 5] = [
            (
                Message::Hello(introduction, [9; 32]),
                b"sm\x03\x01\x02\x01\0\0\0\x30\0\0\0\x7f\0\0",
                9,
            ),
            (
                Message::Welcome(introduction),
                b"sm\x03\x02\x02\x01\0\0\0\x30\0\0\0\x7f\0\0",
                0,
            ),
            (Message::Knock, b"sm\x03\x03\0\0\0\0\0\0\0\0\0\0\0\0", 0),
            (
                Message::Borrow([7; 32]),
                b"sm\x03\x04\0\0\0\0\0\0\0\0\0\0\0\0",
                7,
            ),
            (
                Message::Lend([8; 32], 0x5000),
                b"sm\x03\x05\0\0\0\0\0\x50\0\0\0\0\0\0",
                8,
            ),
        ];
        for (message, head, body) in golden {
            let bytes = [&head[..], &[body; 32]].concat();
            assert_eq!(message.encode()[..], bytes);
            assert_eq!(Message::decode(&bytes), Some(message));
        }
    }

    #[test]
    fn other_lengths_versions_and_kinds_are_refused() {
        let good = Message::Knock.encode();
        assert!((0..LEN).all(|len| Message::decode(&good[..len]).is_none()));
        assert_eq!(Message::decode(&[&good[..], &[0]].concat()), None);
        for at in 0..4 {
            let mut bad = good;
            bad[at] = 99;
            assert_eq!(Message::decode(&bad), None);
        }
    }
}
