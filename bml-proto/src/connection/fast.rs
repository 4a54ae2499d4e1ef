//! All that a small message needs of its connection, on one cache line.
//!
//! The connection works out once how much may be sent and received before anything else has to be
//! done: the least of the window, the credit and the distance to the next acknowledgement. Each
//! message then only draws on those two budgets. Any other use of the connection closes the fast
//! path first, and the connection catches up from the [`Usage`].

use btl_core::Conn;
use btl_core::wireup::Link;

use crate::wire::{LongHeader, ShortWord, cost};

/// What a frame takes from a budget besides its payload. No header costs the window more.
pub(super) const OVERHEAD: u32 = cost(LongHeader::LEN + 16);

/// What a connection lends.
pub(super) struct Terms {
    pub link: Link,
    /// Its module makes no system call for a frame, except to wake the peer.
    pub shares_memory: bool,
    pub send_next: u64,
    pub send_budget: u32,
    pub longest: u32,
    pub receive_next: u64,
    pub receive_budget: u32,
    pub acks_owed: u64,
    pub unacked: u64,
}

/// The frames that have passed in one direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Passed {
    pub frames: u64,
    pub payload: u64,
}

/// What the fast path has done since the connection last caught up.
pub(super) struct Usage {
    pub sent: Passed,
    pub received: Passed,
    pub acks_owed: u64,
    pub unacked: u64,
}

/// The next frame, should it acknowledge all that it can.
pub(crate) struct Expected {
    pub header: ShortWord,
    /// The most payload that it may have.
    pub longest: usize,
    /// How many frames it would leave unacknowledged.
    pub unacked: u64,
}

#[derive(Clone, Copy, Default)]
struct Position {
    /// The headers of the next frame in each direction.
    send: ShortWord,
    receive: ShortWord,
    send_budget: u32,
    receive_budget: u32,
}

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct FastPath {
    now: Position,
    /// Frames that were received since the last numbered frame was sent.
    acks_owed: u64,
    /// Frames that were sent, and that no numbered frame of the peer's has acknowledged.
    unacked: u64,
    conn: u32,
    module: u8,
    /// The peer is open and being watched, so a receive can name it without further ado.
    expectable: bool,
    /// A frame with less payload than this goes straight into shared memory.
    direct_below: u32,
    longest: u32,
    caught_up: Position,
}

impl FastPath {
    pub(super) fn open(&mut self, terms: Option<Terms>) {
        self.expectable = true;
        let Some(terms) = terms else { return };
        let before_wrap = |budget: u32, next| {
            u64::from(budget).min(ShortWord::run_from(next) * u64::from(OVERHEAD)) as u32
        };
        self.now = Position {
            send: ShortWord::numbered(terms.send_next),
            receive: ShortWord::numbered(terms.receive_next),
            send_budget: before_wrap(terms.send_budget, terms.send_next),
            receive_budget: before_wrap(terms.receive_budget, terms.receive_next),
        };
        self.caught_up = self.now;
        (self.acks_owed, self.unacked) = (terms.acks_owed, terms.unacked);
        (self.conn, self.module) = (terms.link.conn.0, terms.link.module);
        self.longest = terms.longest;
        self.direct_below = if terms.shares_memory {
            terms.longest + 1
        } else {
            0
        };
    }

    /// The usage must have been taken.
    pub(super) fn close(&mut self) {
        (self.now, self.caught_up) = Default::default();
        self.expectable = false;
    }

    pub(super) fn take_usage(&mut self) -> Option<Usage> {
        let (now, then) = (self.now, std::mem::replace(&mut self.caught_up, self.now));
        let passed = |frames: u64, spent: u32| Passed {
            frames,
            payload: u64::from(spent) - frames * u64::from(OVERHEAD),
        };
        let sent = passed(
            now.send.since(then.send),
            then.send_budget - now.send_budget,
        );
        let spent = then.receive_budget - now.receive_budget;
        let received = passed(now.receive.since(then.receive), spent);
        (sent.frames + received.frames > 0).then_some(Usage {
            sent,
            received,
            acks_owed: self.acks_owed,
            unacked: self.unacked,
        })
    }

    #[inline(always)]
    pub fn is_expectable(&self) -> bool {
        self.expectable
    }

    /// The link that it uses while it is open.
    #[inline(always)]
    pub fn link(&self) -> Link {
        let (module, conn) = (self.module, Conn(self.conn));
        Link { module, conn }
    }

    /// Whether a frame could be accepted. Only then is its link sure to be open.
    #[inline(always)]
    pub fn is_receiving(&self) -> bool {
        self.now.receive_budget > 0
    }

    #[inline(always)]
    pub fn is_direct(&self, len: usize) -> bool {
        len < self.direct_below as usize
    }

    #[inline(always)]
    pub fn fits(&self, len: usize) -> bool {
        len <= self.longest as usize
    }

    /// The header for a frame that [fits](Self::fits), if the budget allows it.
    /// [`sent`](Self::sent) must follow if the transport takes it.
    #[inline(always)]
    pub fn prepare(&self, has_data: bool, context: u8, len: usize) -> Option<ShortWord> {
        let step = u8::try_from(self.acks_owed).ok()?;
        (len as u32 + OVERHEAD <= self.now.send_budget)
            .then(|| self.now.send.with(has_data, context, step))
    }

    #[inline(always)]
    pub fn sent(&mut self, len: usize) {
        self.now.send = self.now.send.next();
        self.now.send_budget -= len as u32 + OVERHEAD;
        self.acks_owed = 0;
        self.unacked += 1;
    }

    /// Header prediction, as in TCP: whether this is the next frame, and needs no more than
    /// [`received`](Self::received). Any other is left to the connection.
    #[inline(always)]
    pub fn predicts(&self, header: ShortWord, (has_data, context): (bool, u8), len: usize) -> bool {
        header.without_ack() == self.now.receive.with(has_data, context, 0)
            && len + OVERHEAD as usize <= self.now.receive_budget as usize
            && u64::from(header.ack_step()) <= self.unacked
    }

    /// Whether one header can acknowledge all that is outstanding.
    #[inline(always)]
    pub fn has_few_unacked(&self) -> bool {
        self.unacked <= u8::MAX.into()
    }

    /// What a transport is to compare the next frame with.
    #[inline(always)]
    pub fn expected(&self, context: u8) -> Option<Expected> {
        let step = u8::try_from(self.unacked).unwrap_or(u8::MAX);
        Some(Expected {
            header: self.now.receive.with(false, context, step),
            longest: self.now.receive_budget.checked_sub(OVERHEAD)? as usize,
            unacked: self.unacked - u64::from(step),
        })
    }

    /// Counts a frame that was [predicted](Self::predicts).
    #[inline(always)]
    pub fn received(&mut self, header: ShortWord, len: usize) {
        self.received_leaving(self.unacked - u64::from(header.ack_step()), len);
    }

    /// Counts a frame that leaves so many of ours unacknowledged.
    #[inline(always)]
    pub fn received_leaving(&mut self, unacked: u64, len: usize) {
        self.now.receive = self.now.receive.next();
        self.now.receive_budget -= len as u32 + OVERHEAD;
        self.acks_owed += 1;
        self.unacked = unacked;
    }
}
