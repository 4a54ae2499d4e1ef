//! The numbered stream of frames to one peer, which outlives any rail. No I/O, and no clock.

pub mod frame;
mod inbound;
mod outbound;
mod pool;

pub use inbound::{Inbound, Order};
pub use outbound::{AckPace, Outbound};
pub use pool::Pool;

/// The replay window that every endpoint allows, used until the peer has stated its own.
pub const MIN_WINDOW: u32 = 128 << 10;

/// What a frame takes from the window. The extra bounds the number of small frames.
pub const fn cost(frame_len: usize) -> u32 {
    frame_len as u32 + 64
}

/// Whether `a` comes before `b`, for numbers that wrap.
pub const fn precedes(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) < 0
}

/// Eager payload and messages, counted from the start of the epoch. Since grants are totals, a
/// lost or repeated one does no harm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Credit {
    pub bytes: u64,
    pub messages: u64,
}

impl Credit {
    /// What a sender may assume before any grant.
    pub const INITIAL: Self = Self {
        bytes: 128 << 10,
        messages: 1024,
    };

    fn add_message(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.messages += 1;
    }
}

/// The peer has broken the protocol. The rail that carried the frame fails, and nothing else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed(pub &'static str);
