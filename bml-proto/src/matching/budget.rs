//! One budget for all the messages that wait for a receive, and each peer's credit against it.
//!
//! Credit is a promise that cannot be taken back, so it is given a little at a time, and promises
//! count against the budget as stored messages do. Payload may fill three quarters of it, and
//! headers the rest. Outside it every peer has a reserve of [`Credit::INITIAL`], so that one which
//! floods the endpoint cannot silence another.

use rustc_hash::FxHashMap;

use super::arrival::{Arrival, HEADER_COST};
use crate::wire::Credit;

/// The most that a peer is promised at a time: enough to keep the fastest path full.
const MOST_PROMISED: Credit = Credit {
    bytes: 8 << 20,
    messages: 1 << 16,
};
/// The least memory that is taken to be needed for a promised byte, as buffers are rounded up.
const BYTE_COST: u64 = 2;

#[derive(Default)]
struct Account {
    held: Credit,
    /// The memory that its unused credit could take up, as of its last grant.
    promised: u64,
    /// That grant was cut short by what is held, so it can rise as soon as a message is received.
    throttled: bool,
}

pub(crate) struct Budget {
    total: u64,
    each_peer: Credit,
    /// Enough credit for two of the longest eager messages.
    least_promised: u64,
    stored: u64,
    promised: u64,
    accounts: FxHashMap<u32, Account>,
    /// Throttled peers whose messages have been received.
    relieved: Vec<u32>,
}

impl Budget {
    pub fn new(total: u64, each_peer: Credit, eager_limit: u64) -> Self {
        Self {
            total,
            each_peer,
            least_promised: Credit::INITIAL.bytes.max(2 * eager_limit),
            stored: 0,
            promised: 0,
            accounts: FxHashMap::default(),
            relieved: Vec::new(),
        }
    }

    pub fn set_total(&mut self, total: u64) {
        self.total = total;
    }

    /// What a peer's waiting messages hold of its credit.
    pub fn held(&self, peer: u32) -> Credit {
        (self.accounts.get(&peer)).map_or_else(Credit::default, |account| account.held)
    }

    /// The room that is neither filled nor promised.
    fn room(&self) -> Credit {
        let taken = self.stored + self.promised;
        Credit {
            bytes: (self.total / 4 * 3).saturating_sub(taken) / BYTE_COST,
            messages: self.total.saturating_sub(taken) / HEADER_COST,
        }
    }

    /// Whether a message that needs no credit, from this endpoint to itself, can be stored.
    pub fn admits(&self, peer: u32, bytes: u64) -> bool {
        let held = self.held(peer);
        let room = (Credit::INITIAL.minus(held).each(self.room(), u64::max))
            .each(self.each_peer.minus(held), u64::min);
        room.messages > 0 && room.bytes >= bytes
    }

    /// The peer's total credit, given what has `arrived` and what was `granted`. `peers` is how many
    /// could be sending.
    pub fn grant(&mut self, peer: u32, arrived: Credit, granted: Credit, peers: u32) -> Credit {
        let account = self.accounts.entry(peer).or_default();
        self.promised -= account.promised;
        let held = account.held;

        // A peer starts with its share, and earns more by using it. An eighth of the budget is for
        // promises, so that peers which fall silent leave the rest to the others.
        let for_promises = self.total / 8;
        let (share, most) = (
            for_promises / u64::from(peers.max(1)) / 4,
            for_promises.saturating_sub(self.promised) / 4,
        );
        let size = |used: u64, cost: u64| (share / cost).max(used).min(most / cost);
        let wanted = Credit {
            bytes: (size(arrived.bytes, BYTE_COST).min(MOST_PROMISED.bytes))
                .max(self.least_promised),
            messages: size(arrived.messages, HEADER_COST)
                .clamp(Credit::INITIAL.messages, MOST_PROMISED.messages),
        };

        // Promised bytes are payload, so they leave the last quarter to headers.
        let allowed = (wanted.each(self.room(), u64::min))
            .each(Credit::INITIAL.minus(held), u64::max)
            .each(self.each_peer.minus(held), u64::min);
        let grant = arrived.plus(allowed).each(granted, u64::max);

        let beyond_reserve = grant.minus(arrived).minus(Credit::INITIAL);
        let promised = beyond_reserve.bytes * BYTE_COST + beyond_reserve.messages * HEADER_COST;
        self.promised += promised;
        let account = self.accounts.entry(peer).or_default();
        (account.promised, account.throttled) = (promised, allowed != wanted);
        grant
    }

    /// A peer whose credit may be able to rise.
    #[inline]
    pub fn poll_relieved(&mut self) -> Option<u32> {
        self.relieved.pop()
    }

    #[inline]
    pub fn has_relieved(&self) -> bool {
        !self.relieved.is_empty()
    }

    #[inline]
    pub(super) fn add(&mut self, arrival: &Arrival) {
        self.stored += arrival.footprint();
        if let Some(credit) = arrival.credit() {
            let account = self.accounts.entry(arrival.peer()).or_default();
            account.held = account.held.plus(credit);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, arrival: &Arrival) {
        self.stored -= arrival.footprint();
        if let Some(credit) = arrival.credit()
            && let Some(account) = self.accounts.get_mut(&arrival.peer())
        {
            account.held = account.held.minus(credit);
            if std::mem::take(&mut account.throttled) {
                self.relieved.push(arrival.peer());
            }
        }
    }

    /// The peer's epoch has ended, and none of its messages holds credit any more.
    pub(super) fn close_account(&mut self, peer: u32) {
        self.promised -= self.accounts.remove(&peer).map_or(0, |it| it.promised);
        self.relieved.retain(|other| *other != peer);
    }
}
