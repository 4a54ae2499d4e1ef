//! Flow control: a sender may send only what its receiver has granted it room to hold.

use crate::wire::{Credit, Status};

/// How a message may be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Allowed {
    /// With its payload.
    Eager,
    /// Only its header, since the receiver has no room for more.
    Header,
    /// Not yet: the receiver may have room, and has not said.
    Unknown,
    /// Not until the receiver takes some of those that it holds.
    Nothing,
}

/// The credit that the peer has granted us.
///
/// Grants lag, so running out does not show that the receiver is full. That is known only from a
/// grant made after it had received everything that used the credit.
pub(super) struct SendCredit {
    spent: Credit,
    granted: Credit,
    /// What the peer had received when it made its latest grant.
    granted_at: Option<u64>,
    /// The numbers after the last frames that spent bytes, and messages.
    bytes_end: u64,
    messages_end: u64,
    asked_at: u64,
}

impl Default for SendCredit {
    fn default() -> Self {
        Self {
            spent: Credit::default(),
            granted: Credit::INITIAL,
            granted_at: None,
            bytes_end: 0,
            messages_end: 0,
            asked_at: 0,
        }
    }
}

impl SendCredit {
    pub fn left(&self) -> Credit {
        self.granted.minus(self.spent)
    }

    /// `eager` is the message's length, unless it is too long to go with its header.
    pub fn allows(&self, eager: Option<usize>) -> Allowed {
        let is_final = |end| self.granted_at.is_some_and(|at| at >= end);
        match (self.left(), eager) {
            (Credit { messages: 0, .. }, _) if is_final(self.messages_end) => Allowed::Nothing,
            (Credit { messages: 0, .. }, _) => Allowed::Unknown,
            (left, Some(len)) if len as u64 <= left.bytes => Allowed::Eager,
            (_, Some(_)) if !is_final(self.bytes_end) => Allowed::Unknown,
            _ => Allowed::Header,
        }
    }

    pub fn allows_overdraft(&self) -> bool {
        self.spent.messages < self.granted.messages.saturating_add(Credit::OVERDRAFT)
    }

    /// True once for each shortage: the peer is to be asked for a fresh grant.
    pub fn should_ask(&mut self) -> bool {
        std::mem::replace(&mut self.asked_at, self.messages_end) != self.messages_end
    }

    /// The frames before `end` have used this much more.
    pub fn spend(&mut self, amount: Credit, end: u64) {
        self.spent = self.spent.plus(amount);
        self.messages_end = end;
        if amount.bytes > 0 {
            self.bytes_end = end;
        }
    }

    pub fn handle_status(&mut self, status: &Status) {
        self.granted = self.granted.each(status.grant, u64::max);
        self.granted_at = self.granted_at.max(Some(status.ack));
    }
}

/// The credit that we have granted the peer.
pub(super) struct ReceiveCredit {
    arrived: Credit,
    granted: Credit,
    /// As much of that as the peer has been told.
    announced: Credit,
}

impl Default for ReceiveCredit {
    fn default() -> Self {
        Self {
            arrived: Credit::default(),
            granted: Credit::INITIAL,
            announced: Credit::INITIAL,
        }
    }
}

impl ReceiveCredit {
    pub fn arrived(&self) -> Credit {
        self.arrived
    }

    pub fn granted(&self) -> Credit {
        self.granted
    }

    /// What the peer believes that it may still send.
    pub fn left(&self) -> Credit {
        self.announced.minus(self.arrived)
    }

    pub fn allows(&self, bytes: u64, overdraft: bool) -> bool {
        let extra = if overdraft { Credit::OVERDRAFT } else { 0 };
        self.arrived.messages < self.granted.messages.saturating_add(extra)
            && bytes <= self.granted.bytes - self.arrived.bytes
    }

    pub fn use_up(&mut self, amount: Credit) {
        self.arrived = self.arrived.plus(amount);
    }

    /// True if the peer should be told at once, as it knows of under three quarters of its room.
    pub fn raise(&mut self, grant: Credit) -> bool {
        self.granted = self.granted.each(grant, u64::max);
        let (news, room) = (
            self.granted.minus(self.announced),
            self.granted.minus(self.arrived),
        );
        let matters = |news: u64, room: u64| news > 0 && news >= room / 4;
        matters(news.bytes, room.bytes) || matters(news.messages, room.messages)
    }

    pub fn note_announced(&mut self) {
        self.announced = self.granted;
    }
}
