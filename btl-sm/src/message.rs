//! What crosses a connection's socket. Frames never do.
//!
//! Every message is 48 bytes: `sm`, the version, the kind, an [`Introduction`] and 32 bytes of
//! body. The version also covers the layout of segments, bells and keys.

use btl_core::{Greeting, RemoteKey};

pub(crate) const LEN: usize = 48;
const PREFIX: [u8; 3] = [b's', b'm', 2];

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
    /// The answer, with the file if there is one, and where the pages start in it. That offset
    /// travels in the place of an introduction's address.
    Lend(RemoteKey, u64),
}

impl Message {
    pub(crate) fn encode(self) -> [u8; LEN] {
        let nobody = Introduction::default();
        let (kind, introduction, body) = match self {
            Self::Hello(introduction, greeting) => (1, introduction, greeting),
            Self::Welcome(introduction) => (2, introduction, [0; 32]),
            Self::Knock => (3, nobody, [0; 32]),
            Self::Borrow(key) => (4, nobody, key),
            Self::Lend(key, address) => (5, Introduction { conn: 0, address }, key),
        };
        let mut bytes = [0; LEN];
        bytes[..3].copy_from_slice(&PREFIX);
        bytes[3] = kind;
        bytes[4..8].copy_from_slice(&introduction.conn.to_le_bytes());
        bytes[8..16].copy_from_slice(&introduction.address.to_le_bytes());
        bytes[16..].copy_from_slice(&body);
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (kind, rest) = bytes.strip_prefix(&PREFIX)?.split_first()?;
        let (conn, rest) = rest.split_first_chunk()?;
        let (address, body) = rest.split_first_chunk()?;
        let body = body.try_into().ok()?;
        let introduction = Introduction {
            conn: u32::from_le_bytes(*conn),
            address: u64::from_le_bytes(*address),
        };
        match kind {
            1 => Some(Self::Hello(introduction, body)),
            2 => Some(Self::Welcome(introduction)),
            3 => Some(Self::Knock),
            4 => Some(Self::Borrow(body)),
            5 => Some(Self::Lend(body, introduction.address)),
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
                b"sm\x02\x01\x02\x01\0\0\0\x30\0\0\0\x7f\0\0",
                9,
            ),
            (
                Message::Welcome(introduction),
                b"sm\x02\x02\x02\x01\0\0\0\x30\0\0\0\x7f\0\0",
                0,
            ),
            (Message::Knock, b"sm\x02\x03\0\0\0\0\0\0\0\0\0\0\0\0", 0),
            (
                Message::Borrow([7; 32]),
                b"sm\x02\x04\0\0\0\0\0\0\0\0\0\0\0\0",
                7,
            ),
            (
                Message::Lend([8; 32], 0x5000),
                b"sm\x02\x05\0\0\0\0\0\x50\0\0\0\0\0\0",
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
