//! The ends of connections. They are numbered in pairs: the dialler's is even, and the listener's
//! follows it.

use btl_core::framing::Decoder;
use btl_core::{Conn, Read};

use super::send_queue::SendQueue;

/// The other end of the same connection.
pub const fn far(end: usize) -> usize {
    end ^ 1
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    /// A listener's end that the connect has not reached.
    #[default]
    Unborn,
    Connecting,
    Connected,
    Broken,
    Closed,
}

/// The receiving side of a stream's end.
#[derive(Default)]
pub(super) enum Reception {
    #[default]
    Fresh,
    Open(Box<Decoder>),
    /// A checksum was wrong, and the rest is not read.
    Stopped,
}

#[derive(Default)]
pub struct End {
    pub port: usize,
    pub state: State,
    /// The worker's name for it, while the worker holds it.
    pub(super) conn: Option<Conn>,
    /// The far end is not told when this one closes, and finds out only by sending.
    pub(super) mute: bool,
    /// Part of a bulk frame has been received.
    pub(super) mid_frame: bool,
    pub(super) reception: Reception,
    pub(super) frames_received: usize,
    /// A send or a read was told `Busy`.
    pub(super) owes_writable: bool,
    pub(super) outgoing: SendQueue,
    /// The reads that have not landed yet.
    pub(super) reads: Vec<Read>,
}

impl End {
    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Connecting | State::Connected)
    }
}
