//! What a protocol is, and what it may touch.

use crate::address_book::AddressBook;
use crate::connection::Connection;
use crate::contexts::Contexts;
use crate::error::Error;
use crate::losses::Ledger;
use crate::matching::{Arrival, Matcher, Payload, Posting};
use crate::memory::Registry;
use crate::message::{Envelope, Received};
use crate::path::PathId;
use crate::pool::Pool;
use crate::region::Regions;
use crate::request::Requests;
use crate::settings::Settings;
use crate::time::Time;
use crate::wire::{Body, Cts, Data, Malformed};

/// One side of one protocol, with its transfers to or from one peer.
pub(super) trait Protocol {
    /// Handles the frames that are its own, and ignores the others.
    fn on_frame(&mut self, _frame: &Inbound<'_>, _cx: &mut Context<'_>) -> Result<(), Malformed> {
        Ok(())
    }

    /// The path is out of use. If it is `disconnected`, nothing more can be sent on it either.
    fn on_path_lost(&mut self, _path: PathId, _disconnected: bool, _cx: &mut Context<'_>) {}

    fn scope(&self) -> TransferKind;

    /// Drops every transfer, and returns the operations that the caller must now fail.
    fn abort(&mut self, error: &Error, cx: &mut Context<'_>) -> Vec<u32>;

    fn is_idle(&self) -> bool;
}

/// The kinds of transfer, which are aborted at different points of a close.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransferKind {
    /// Sends whose buffers the peer has no access to.
    Queued,
    /// Sends that it may be reading. It must have stopped, or be about to lose its connections.
    Offered,
    /// Receives that have met their messages. Paths with reads in flight must be disconnected.
    Incoming,
}

/// A frame for a protocol.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Inbound<'a> {
    /// With the frame's number.
    Numbered(u64, Body<'a>),
    Cts(PathId, Cts),
    Data(PathId, Data, &'a [u8]),
}

/// Who gets a message once it is here.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Recipient {
    /// A request's slot, with its posting if it is to wait again should the message be withdrawn.
    Receive(u32, Option<Posting>),
    Nobody,
}

pub(crate) struct Context<'a> {
    pub peer: u32,
    pub now: Time,
    /// That of our modules.
    pub revision: u32,
    pub connection: &'a mut Connection,
    pub requests: &'a mut Requests,
    pub matcher: &'a mut Matcher,
    pub contexts: &'a Contexts,
    pub memory: &'a mut Registry,
    pub regions: &'a mut Regions,
    pub losses: &'a mut Ledger,
    pub pool: &'a mut Pool,
    pub settings: &'a Settings,
    pub names: &'a AddressBook,
    /// Messages that have met their receives, and that another peer's protocols must fetch.
    pub matched: &'a mut Vec<(Recipient, Arrival)>,
}

impl Context<'_> {
    /// Gives a whole message to the oldest receive that accepts it, or stores it.
    pub fn deliver(&mut self, envelope: &Envelope, bytes: &[u8]) {
        deliver(
            self.peer,
            envelope,
            bytes,
            self.matcher,
            self.requests,
            self.pool,
        );
    }

    /// Keeps a message that no receive accepts.
    pub fn store(&mut self, envelope: &Envelope, payload: Payload) {
        let order = self.matcher.next_order();
        let arrival = Arrival::new(self.peer, envelope, order, payload);
        announce(&arrival, self.matcher, self.requests);
        self.matcher.store(arrival);
    }
}

/// Gives a whole message to the oldest receive that accepts it, or stores it.
#[inline(never)]
pub(crate) fn deliver(
    peer: u32,
    envelope: &Envelope,
    bytes: &[u8],
    matcher: &mut Matcher,
    requests: &mut Requests,
    pool: &mut Pool,
) {
    let order = matcher.next_order();
    if let Some((slot, _)) = matcher.take_receive(peer, envelope) {
        let message = Received::new(peer, envelope, bytes.len() as u64);
        return requests.fill(slot, message, order, bytes);
    }
    let arrival = Arrival::new(peer, envelope, order, Payload::copy_of(bytes, pool));
    announce(&arrival, matcher, requests);
    matcher.store(arrival);
}

/// Tells those who wait that a message is about to be stored.
#[inline]
pub(crate) fn announce(arrival: &Arrival, matcher: &mut Matcher, requests: &mut Requests) {
    requests.make_news();
    while let Some(slot) = matcher.take_probe(arrival) {
        requests.end_probe(slot, arrival.message());
    }
}

/// Gives a message that has waited to its recipient. It comes back if its payload must be fetched.
pub(crate) fn hand_over(
    recipient: Recipient,
    arrival: Arrival,
    requests: &mut Requests,
    pool: &mut Pool,
) -> Option<Arrival> {
    if arrival.remote_id().is_some() {
        return Some(arrival);
    }
    if let Recipient::Receive(slot, _) = recipient {
        match (arrival.payload(), arrival.payload().bytes()) {
            (Payload::Lost(lost), _) => {
                requests.end(slot, Err(lost.0.clone().with_peer_finished(false)));
            }
            (_, bytes) => {
                let bytes = bytes.unwrap_or_default();
                requests.fill(slot, arrival.message(), arrival.order(), bytes);
            }
        }
    }
    arrival.recycle(pool);
    None
}
