//! The layouts of frames. Numbers are little-endian, and the handshake carries the version.
//!
//! | First byte | Frame | File | Replayed after a failover |
//! |---|---|---|---|
//! | `0x80` + handler | Numbered, with a short header | `numbered` | Yes |
//! | 1 | Numbered, with a long header | `numbered` | Yes |
//! | 2 | Status: acknowledgement, credit and a signal about paths | `status` | No |
//! | 3, 4 | CTS and data: a request for part of a large message, and its answer | `bulk` | No |
//! | 8 | A piece of a numbered frame that is too long for its path | `piece` | The frame is |
//! | 10 | Load: checked bytes that measure one path | `load` | No |
//!
//! A numbered frame names the handler that reads its body, and `body` and `access` have those layouts. Bit `0x40`
//! of the first byte is free in every frame, to announce a checksum.

mod access;
mod body;
mod bulk;
mod frame;
mod groups;
mod introduction;
mod kind;
mod load;
mod numbered;
mod piece;
mod revoke;
mod status;
#[cfg(test)]
mod tests;

pub use access::{Reply, Request, Verb};
pub use body::{Body, Closing, Key, LongMessage, OneSided, PathBytes};
pub use bulk::{Cts, Data};
pub use frame::Frame;
pub use groups::Groups;
pub use introduction::{Introduction, Topic};
pub use kind::Malformed;
pub use load::LoadFrame;
pub use numbered::{
    Ack, FIRST_SEQ, Handler, LongHeader, MIN_WINDOW, Numbered, Packet, ShortWord, cost, precedes,
    widen,
};
pub use piece::Piece;
pub use revoke::Revoke;
pub use status::{Credit, PathSet, Signal, Status, View};
