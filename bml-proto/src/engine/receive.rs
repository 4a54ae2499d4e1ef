//! Receives, and the messages that meet them.

use super::fetch::{Offer, Recipient};
use super::ops::Stage;
use super::peers::Life;
use super::{Engine, Incoming, Notify, Outcome, Outgoing};
use crate::matching::{Arrival, Filter, Posting};
use crate::{Envelope, Error, ErrorKind, Operation, Received, Result};

/// An unexpected message's payload, or where to get it.
pub(super) struct Stored {
    pub epoch: u32,
    /// The peer's credit for it has not been returned yet.
    pub holds_credit: bool,
    pub payload: Payload,
}

impl Stored {
    pub fn lose(&mut self, error: &Error) {
        self.payload = Payload::Lost(error.clone());
    }

    pub fn holds_up_its_sender(&self) -> bool {
        matches!(self.payload, Payload::Offered(_) | Payload::OwnSend { .. })
    }
}

pub(super) enum Payload {
    Here(Vec<u8>),
    Offered(Offer),
    /// On its way, by a fetch whose receive was given up.
    Fetching(usize),
    /// In the buffer of a send to ourselves.
    OwnSend {
        op: u32,
        buffer: Outgoing,
    },
    /// Its header stays in line, so that the loss is an error and not a gap.
    Lost(Error),
}

/// Names a message that was taken out of matching, until it is received or put back.
#[derive(Debug, Clone, Copy)]
pub struct ClaimId {
    slot: u32,
    serial: u64,
}

impl Engine {
    #[inline(always)]
    pub fn receive(
        &mut self,
        filter: Filter,
        buffer: Incoming,
        notify: Notify,
    ) -> Result<Operation> {
        self.check_open()?;
        if !self.unexpected.is_empty()
            && let Some(started) = self.receive_waiting(filter, buffer, notify)
        {
            return started;
        }
        let operation = match filter.source {
            None => {
                self.expect_from_anyone()?;
                self.ops.begin_receive(buffer, notify)?
            }
            Some(peer) => {
                let remote = match self.peers.get_mut(peer) {
                    Some(remote) if remote.stirred && matches!(remote.life, Life::Open) => remote,
                    _ => {
                        self.expect_from(peer)?;
                        &mut self.peers[peer]
                    }
                };
                let operation = self.ops.begin_receive(buffer, notify)?;
                remote.receives += 1;
                operation
            }
        };
        self.posted.insert(operation.slot, filter);
        Ok(operation)
    }

    /// Starts a receive of a message that is here already, if there is one.
    #[inline(never)]
    fn receive_waiting(
        &mut self,
        filter: Filter,
        buffer: Incoming,
        notify: Notify,
    ) -> Option<Result<Operation>> {
        let slot = self.unexpected.find(&filter)?;
        Some(self.ops.begin_receive(buffer, notify).inspect(|operation| {
            let arrival = self.unexpected.take(slot);
            self.hand_over(
                Recipient::Receive(operation.slot, Some(self.posted.newest(filter))),
                arrival,
            );
        }))
    }

    #[cold]
    fn expect_from(&mut self, peer: u32) -> Result<()> {
        let remote = self.enliven(peer)?;
        if let Some(error) = remote.silence().cloned() {
            remote.losses.explain(&error);
            return Err(error);
        }
        self.peers.stir(peer);
        Ok(())
    }

    /// Posts a receive again, as the message that it had met is withdrawn.
    pub(super) fn repost(&mut self, op: u32, posting: Posting) {
        let filter = posting.filter;
        self.ops.set_stage(op, Stage::Posted);
        if let Some(slot) = self.unexpected.find(&filter) {
            let arrival = self.unexpected.take(slot);
            return self.fill(Recipient::Receive(op, Some(posting)), arrival);
        }
        match filter.source {
            Some(peer) => self.peers[peer].receives += 1,
            None => self.review_any_source(true),
        }
        self.posted.restore(op, posting);
    }

    /// The oldest waiting message that the filter accepts. With none, it is an error if none can
    /// come, as it is for a receive.
    pub fn peek(&mut self, filter: &Filter) -> Result<Option<Received>> {
        Ok(self
            .find_waiting(filter)?
            .map(|slot| self.unexpected.get(slot).message()))
    }

    /// As [`peek`](Self::peek), for a caller that is not waiting for anything.
    pub fn glance(&self, filter: &Filter) -> Option<Received> {
        let slot = self.unexpected.find(filter).filter(|_| !self.closed)?;
        Some(self.unexpected.get(slot).message())
    }

    pub fn claim(&mut self, filter: &Filter) -> Result<Option<(ClaimId, Received)>> {
        Ok(self.find_waiting(filter)?.map(|slot| {
            self.claims += 1;
            let serial = self.claims;
            self.unexpected.claim(slot, serial);
            (
                ClaimId { slot, serial },
                self.unexpected.get(slot).message(),
            )
        }))
    }

    fn find_waiting(&mut self, filter: &Filter) -> Result<Option<u32>> {
        self.check_open()?;
        let found = self.unexpected.find(filter);
        if found.is_none() {
            self.poll_for(filter.source)?;
        }
        Ok(found)
    }

    /// Nothing has happened if it fails, and the claim still stands.
    pub fn receive_claimed(
        &mut self,
        claim: ClaimId,
        buffer: Incoming,
        notify: Notify,
    ) -> Result<Operation> {
        self.check_open()?;
        if self.unexpected.claim_on(claim.slot) != Some(claim.serial) {
            let text = "the claim is another endpoint's, or was used already";
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        let operation = self.ops.begin_receive(buffer, notify)?;
        if let Some(arrival) = self.unexpected.take_claimed(claim.slot, claim.serial) {
            self.hand_over(Recipient::Receive(operation.slot, None), arrival);
        }
        Ok(operation)
    }

    /// False if there is no such claim.
    pub fn discard(&mut self, claim: ClaimId) -> bool {
        let arrival = self.unexpected.take_claimed(claim.slot, claim.serial);
        let handed = arrival.map(|arrival| self.hand_over(Recipient::Nobody, arrival));
        handed.is_some()
    }

    /// Lets receives have a claimed message again, unless one has had it.
    pub fn release_claim(&mut self, claim: ClaimId) {
        if let Some(arrival) = self.unexpected.take_claimed(claim.slot, claim.serial) {
            self.put_back(arrival);
            self.finish();
        }
    }

    /// Gives a message to the oldest receive that accepts it, or puts it where it was in line.
    pub(super) fn put_back(&mut self, arrival: Arrival<Stored>) {
        if let Some((op, posting)) = self.match_arrival(arrival.peer, &arrival.envelope) {
            return self.fill(Recipient::Receive(op, Some(posting)), arrival);
        }
        let fetches = &mut self.peers[arrival.peer].channel.fetches;
        let slot = self.unexpected.restore(arrival);
        if let Payload::Fetching(fetch) = self.unexpected.get(slot).body.payload {
            fetches.get_mut(fetch).recipient = Recipient::Waiting(slot);
        }
        self.ops.news += 1;
    }

    /// Ends an operation with [`ErrorKind::Cancelled`], if the peer has seen nothing of it.
    pub fn cancel(&mut self, operation: Operation) -> bool {
        let cancelled = match self.ops.stage(operation) {
            Some(Stage::Posted) => self
                .posted
                .remove(operation.slot)
                .inspect(|filter| {
                    self.unposted(filter);
                    // A caller with short deadlines is waiting all the same.
                    self.poll_for(filter.source).ok();
                })
                .is_some(),
            Some(&Stage::Sending { peer, .. }) => {
                let queue = &mut self.peers[peer].channel.queue;
                let at = queue
                    .iter()
                    .position(|queued| queued.op == operation.slot && queued.framed.is_none());
                let cancelled = at.and_then(|at| queue.remove(at)).is_some();
                self.peers.mark_dirty(peer);
                cancelled
            }
            Some(&Stage::Fetching { peer, fetch }) => {
                // If its message is withdrawn, it must end and not wait for another.
                let fetch = self.peers[peer].channel.fetches.get_mut(fetch);
                fetch.recipient = Recipient::Receive(operation.slot, None);
                false
            }
            _ => false,
        };
        if cancelled {
            self.ops.end(operation.slot, Err(self::cancelled()));
        }
        self.finish();
        cancelled
    }

    /// Whether [`take_outcome`](Self::take_outcome) has anything for the operation.
    #[inline(always)]
    pub fn is_over(&self, operation: Operation) -> bool {
        self.ops.has_ended(operation)
    }

    /// The outcome of an operation that was started with [`Notify::Hold`], once.
    #[inline(always)]
    pub fn take_outcome(&mut self, operation: Operation) -> Option<Outcome> {
        self.ops.take(operation)
    }

    /// Lets a held send run on alone, keeping its buffer until it ends.
    pub fn abandon(&mut self, peer: u32, operation: Operation, buffer: Box<dyn Send>) {
        match self.ops.take(operation) {
            None => return self.ops.abandon(operation.slot, buffer),
            Some(Err(error)) => self.note_unseen_failure(peer, &error),
            Some(Ok(_)) => {}
        }
        self.ops.abandoned.push(buffer);
    }

    /// The buffers of abandoned operations that have ended, for the caller to drop.
    pub fn take_abandoned(&mut self) -> Vec<Box<dyn Send>> {
        std::mem::take(&mut self.ops.abandoned)
    }

    /// Rises when an operation ends, or a message or an event comes.
    #[inline]
    pub fn news(&self) -> u64 {
        self.ops.news
    }

    /// Rises with news, and also with anything else that a call can wait for.
    pub fn changes(&self) -> u64 {
        self.ops.news + self.acks_taken
    }

    pub fn make_news(&mut self) {
        self.ops.news += 1;
    }

    #[inline]
    pub(super) fn unposted(&mut self, filter: &Filter) {
        if let Some(peer) = filter.source {
            self.peers[peer].receives -= 1;
        }
    }

    /// Takes the receive that a new message belongs to, if there is one.
    #[inline]
    pub(super) fn match_arrival(
        &mut self,
        peer: u32,
        envelope: &Envelope,
    ) -> Option<(u32, Posting)> {
        let (op, posting) = self.posted.take_match(peer, envelope)?;
        self.unposted(&posting.filter);
        Some((op, posting))
    }

    pub(super) fn new_arrival(
        &mut self,
        peer: u32,
        envelope: Envelope,
        len: u64,
        payload: Payload,
    ) -> Arrival<Stored> {
        self.arrivals += 1;
        Arrival {
            peer,
            envelope,
            len,
            order: self.arrivals,
            body: Stored {
                epoch: self.peers[peer].epoch,
                holds_credit: true,
                payload,
            },
        }
    }

    /// Gives a whole message to its receive, or stores it.
    pub(super) fn arrive(&mut self, peer: u32, envelope: Envelope, len: u64, payload: Payload) {
        let arrival = self.new_arrival(peer, envelope, len, payload);
        match self.match_arrival(peer, &envelope) {
            Some((op, posting)) => self.fill(Recipient::Receive(op, Some(posting)), arrival),
            None => self.store(arrival),
        }
    }

    pub(super) fn store(&mut self, arrival: Arrival<Stored>) {
        self.unexpected.insert(arrival);
        self.ops.news += 1;
    }

    /// Returns the credit of a message that has met its receive.
    #[inline]
    pub(super) fn consume(&mut self, peer: u32, eager_bytes: u64) {
        let remote = &mut self.peers[peer];
        if remote.channel.inbound.free(eager_bytes) {
            remote.channel.status_due = true;
            self.peers.mark_dirty(peer);
        }
    }

    fn hand_over(&mut self, recipient: Recipient, arrival: Arrival<Stored>) {
        self.fill(recipient, arrival);
        self.finish();
    }

    pub(super) fn fill(&mut self, recipient: Recipient, arrival: Arrival<Stored>) {
        let message = arrival.message();
        let Arrival {
            peer,
            envelope,
            len,
            order,
            body,
        } = arrival;
        if body.holds_credit && body.epoch == self.peers[peer].epoch {
            let eager = matches!(body.payload, Payload::Here(_));
            self.consume(peer, if eager { len } else { 0 });
        }
        let op = match recipient {
            Recipient::Receive(op, _) => Some(op),
            _ => None,
        };
        let fill = |engine: &mut Self, bytes: &[u8]| {
            op.into_iter()
                .for_each(|op| engine.ops.fill(op, message, order, bytes));
        };
        match self
            .why_unfetchable(peer, &body)
            .map_or(body.payload, Payload::Lost)
        {
            Payload::Here(bytes) => {
                fill(self, &bytes);
                self.pool.give(bytes);
            }
            Payload::Lost(error) => {
                if let Some(op) = op {
                    self.ops.end(op, Err(error.with_peer_finished(false)));
                }
            }
            Payload::Offered(body) => {
                self.start_fetch(
                    recipient,
                    Arrival {
                        peer,
                        envelope,
                        len,
                        order,
                        body,
                    },
                );
            }
            Payload::Fetching(fetch) => {
                self.peers[peer].channel.fetches.get_mut(fetch).recipient = recipient;
                op.into_iter()
                    .for_each(|op| self.ops.set_stage(op, Stage::Fetching { peer, fetch }));
            }
            Payload::OwnSend { op: send, buffer } => {
                fill(self, buffer.bytes());
                self.ops.end(send, Ok(()));
            }
        }
    }

    /// The error for a message whose bytes are with a sender that will never give them.
    #[inline]
    fn why_unfetchable(&self, peer: u32, body: &Stored) -> Option<Error> {
        if matches!(body.payload, Payload::Here(_) | Payload::Lost(_)) {
            return None;
        }
        let remote = &self.peers[peer];
        let closed = |what| Some(self.peer_error(peer, ErrorKind::PeerClosed, what));
        match remote.refusal() {
            Some(error) => Some(error.clone()),
            None if body.epoch != remote.epoch => closed("left before this message was fetched"),
            // It fails its offers when it hears that.
            None if remote.channel.said_closing.is_some() => closed("is being removed"),
            None => None,
        }
    }

    pub(super) fn send_to_self(
        &mut self,
        peer: u32,
        envelope: Envelope,
        buffer: Outgoing,
        notify: Notify,
    ) -> Result<Operation> {
        let bytes = buffer.bytes();
        let len = bytes.len() as u64;
        let operation = self.ops.begin(
            Stage::Sending {
                peer,
                tag: envelope.tag,
                len: bytes.len(),
            },
            notify,
        )?;
        let own_send = Payload::OwnSend {
            op: operation.slot,
            buffer,
        };
        if let Some((receive, _)) = self.match_arrival(peer, &envelope) {
            self.arrivals += 1;
            let message = Received::new(peer, &envelope, len);
            self.ops.fill(receive, message, self.arrivals, bytes);
            self.ops.end(operation.slot, Ok(()));
        } else if self.peers[peer].channel.inbound.admit(len).is_ok() {
            let copy = Payload::Here(self.pool.copy(bytes));
            self.arrive(peer, envelope, len, copy);
            self.ops.end(operation.slot, Ok(()));
        } else if self.peers[peer].channel.inbound.admit(0).is_ok() {
            self.arrive(peer, envelope, len, own_send);
        } else {
            let text = "too many messages to this endpoint itself wait for a receive; \
                        receive them, or raise bml_unexpected_messages";
            self.ops
                .end(operation.slot, Err(Error::new(ErrorKind::Exhausted, text)));
            return Ok(operation);
        }
        let counters = &mut self.peers[peer].counters;
        counters.messages_sent += 1;
        counters.messages_received += 1;
        Ok(operation)
    }
}

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the operation was cancelled")
}
