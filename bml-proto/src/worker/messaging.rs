//! Sends and receives that the fast path does not take, and taking them back.

use rustc_hash::FxHashMap;

use crate::buffer::{Incoming, Outgoing};
use crate::error::{Error, ErrorKind, Result};
use crate::matching::{Arrival, ClaimId, Filter, Payload};
use crate::message::{Envelope, Operation};
use crate::peers::Peers;
use crate::protocol::{
    self, Access, Loopback, Protocols, QueuedSend, Recipient, announce, hand_over,
};
use crate::region::Location;
use crate::report::Advice;
use crate::request::{Notify, Stage};
use crate::shared::Shared;
use crate::space::Space;
use crate::wire::PathSet;

pub(super) struct Messaging<'a> {
    peers: &'a mut Peers,
    shared: &'a mut Shared,
}

impl<'a> Messaging<'a> {
    pub fn new(peers: &'a mut Peers, shared: &'a mut Shared) -> Self {
        Self { peers, shared }
    }

    pub fn send(
        &mut self,
        peer: u32,
        envelope: Envelope,
        buffer: Outgoing,
        notify: Notify,
    ) -> Result<Operation> {
        self.shared.shutdown.check_open()?;
        self.shared.contexts.check(envelope.space.context())?;
        self.peers.call(peer, self.shared, |channel, shared| {
            channel.engage(true, shared);
            channel.check_sendable(shared)?;
            let (tag, len, is_self) = (envelope.tag, buffer.bytes().len(), channel.is_self());
            channel.with_protocols(shared, |protocols, cx| {
                protocols.reserve()?;
                if is_self {
                    Loopback::check_room(&envelope, cx)?;
                }
                let operation =
                    (cx.requests).begin_send(Stage::Sending { peer, tag, len }, notify)?;
                let send = QueuedSend {
                    slot: operation.slot,
                    envelope,
                    buffer,
                };
                match is_self {
                    true => protocols.send_to_self(send, cx),
                    false => protocols.queue(send),
                }
                Ok(operation)
            })
        })
    }

    pub fn access(
        &mut self,
        peer: u32,
        what: (Location, Access<'_>),
        notify: Notify,
    ) -> Result<Operation> {
        self.shared.shutdown.check_open()?;
        self.peers.call(peer, self.shared, |channel, shared| {
            channel.engage(true, shared);
            channel.check_sendable(shared)?;
            let how = (notify, channel.is_self());
            channel.with_protocols(shared, |protocols, cx| protocols.access(what, how, cx))
        })
    }

    pub fn receive(
        &mut self,
        filter: Filter,
        buffer: Incoming,
        notify: Notify,
    ) -> Result<Operation> {
        self.shared.shutdown.check_open()?;
        self.shared.contexts.check(filter.wanted.space.context())?;
        let waiting = self.shared.matcher.has_waiting(&filter);
        if !waiting {
            self.shared.check_has_not_left(&filter)?;
            self.expect(&filter)?;
        }
        let operation = self.shared.requests.begin_receive(buffer, notify)?;
        let matcher = &mut self.shared.matcher;
        match waiting.then(|| matcher.take_waiting(&filter)).flatten() {
            Some(arrival) => {
                let posting = matcher.posting(filter);
                self.hand_over(Recipient::Receive(operation.slot, Some(posting)), arrival);
            }
            None => matcher.post(operation.slot, filter),
        }
        Ok(operation)
    }

    /// Starts a held operation that ends when a message waits which the filter accepts.
    pub fn probe(&mut self, filter: Filter) -> Result<Operation> {
        self.shared.shutdown.check_open()?;
        self.shared.contexts.check(filter.wanted.space.context())?;
        let waiting = self.shared.matcher.peek(&filter);
        if waiting.is_none() {
            self.shared.check_has_not_left(&filter)?;
            self.expect(&filter)?;
        }
        let operation = (self.shared.requests).begin_receive(Incoming::empty(), Notify::Hold)?;
        match waiting {
            Some(message) => self.shared.requests.end_probe(operation.slot, message),
            None => self.shared.matcher.post_probe(operation.slot, filter),
        }
        Ok(operation)
    }

    /// Has the source watched, as a receive is about to wait for it. Fails if nothing can come.
    fn expect(&mut self, filter: &Filter) -> Result<()> {
        self.schedule_enquiries(filter);
        let Some(peer) = filter.source else {
            return self.expect_anyone();
        };
        if (self.peers.table_mut().fast_path(peer)).is_some_and(|it| it.is_expectable()) {
            return Ok(());
        }
        self.peers.call(peer, self.shared, |channel, shared| {
            channel.silence().map_or(Ok(()), |error| {
                shared.losses.with(peer, |losses| losses.explain(error));
                Err(error.clone())
            })
        })
    }

    fn schedule_enquiries(&mut self, filter: &Filter) {
        if !filter.wanted.space.context().is_default() && !self.shared.enquiries.is_scheduled() {
            let now = self.peers.now(self.shared);
            self.shared.enquiries.schedule(now, &self.shared.settings);
        }
    }

    fn expect_anyone(&mut self) -> Result<()> {
        if self.shared.any_source.is_expecting() {
            return Ok(());
        }
        let now = self.peers.now(self.shared);
        self.shared.any_source.expect(now, &self.shared.settings)
    }

    /// A peek, or a receive that was cancelled, has found nothing. Fails if nothing can come.
    pub fn note_unmet(&mut self, filter: &Filter) -> Result<()> {
        (self.shared.waits).note_peek(filter, self.shared.matcher.arrivals());
        let Some(peer) = filter.source else {
            self.shared.any_source.note_unmet();
            return self.expect_anyone();
        };
        if let Some(error) = self.peers.open(peer, self.shared)?.silence() {
            return Err(error.clone());
        }
        let key = filter.wanted.space.context();
        if !key.is_default() {
            self.shared.enquiries.note((peer, key));
            self.schedule_enquiries(filter);
        }
        if !self.shared.any_source.has_peeked_at(peer) {
            let now = self.peers.now(self.shared);
            (self.shared.any_source).note_peek(peer, now, &self.shared.settings);
        }
        Ok(())
    }

    fn hand_over(&mut self, recipient: Recipient, arrival: Arrival) {
        let Shared { requests, pool, .. } = self.shared;
        if let Some(remote) = hand_over(recipient, arrival, requests, pool) {
            self.peers
                .visit(remote.peer(), self.shared, |channel, shared| {
                    channel.fetch(recipient, &remote, shared);
                });
        }
    }

    /// Nothing has happened if it fails, and the claim still stands.
    pub fn receive_claimed(
        &mut self,
        claim: ClaimId,
        buffer: Incoming,
        notify: Notify,
    ) -> Result<Operation> {
        self.shared.shutdown.check_open()?;
        if self.shared.matcher.claimed(claim).is_none() {
            let text = "the claim is another endpoint's, or was used already";
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        let operation = self.shared.requests.begin_receive(buffer, notify)?;
        self.end_claim(claim, Recipient::Receive(operation.slot, None));
        Ok(operation)
    }

    /// False if there is no such claim.
    pub fn end_claim(&mut self, claim: ClaimId, recipient: Recipient) -> bool {
        let arrival = self.shared.matcher.take_claimed(claim, true);
        arrival.map(|it| self.hand_over(recipient, it)).is_some()
    }

    pub fn release_claim(&mut self, claim: ClaimId) {
        if let Some(arrival) = self.shared.matcher.take_claimed(claim, false) {
            self.put_back(arrival);
        }
    }

    /// Gives a message to the oldest receive that accepts it, or puts it where it was in line.
    fn put_back(&mut self, arrival: Arrival) {
        match (self.shared.matcher).take_receive(arrival.peer(), &arrival.envelope()) {
            Some((slot, posting)) => {
                self.hand_over(Recipient::Receive(slot, Some(posting)), arrival)
            }
            None => {
                announce(
                    &arrival,
                    &mut self.shared.matcher,
                    &mut self.shared.requests,
                );
                self.shared.matcher.restore(arrival);
            }
        }
    }

    /// Ends an operation as cancelled, if the peer has seen nothing of it.
    pub fn cancel(&mut self, operation: Operation) -> bool {
        let slot = operation.slot;
        let cancelled = match self.shared.requests.stage(operation).copied() {
            Some(Stage::Posted) => {
                let filter = self.shared.matcher.unpost(slot);
                // A caller with short deadlines is waiting all the same.
                filter.map(|it| self.note_unmet(&it)).is_some()
            }
            Some(Stage::Watching) => {
                self.shared.event_waits.retain(|it| *it != operation);
                true
            }
            Some(Stage::Sending { peer, .. }) => {
                self.on_protocols(peer, |it, _| it.cancel_send(slot)) == Some(true)
            }
            Some(Stage::Fetching { peer, fetch }) => {
                self.on_protocols(peer, |it, _| it.forbid_repost(fetch, slot));
                false
            }
            _ => false,
        };
        if cancelled {
            self.shared.requests.end(slot, Err(Error::cancelled()));
        }
        cancelled
    }

    fn on_protocols<T>(
        &mut self,
        peer: u32,
        call: impl FnOnce(&mut Protocols, &mut protocol::Context<'_>) -> T,
    ) -> Option<T> {
        (self.peers).visit(peer, self.shared, |it, shared| {
            it.with_protocols(shared, call)
        })
    }

    /// Starts no more reads into a receive's buffer. Gives the peer, and the paths that have some.
    pub fn pause_reads(&mut self, operation: Operation) -> Option<(u32, PathSet)> {
        let &Stage::Fetching { peer, fetch } = self.shared.requests.stage(operation)? else {
            return None;
        };
        let reading = self.on_protocols(peer, |it, _| it.pause_fetch(fetch))?;
        (reading != 0).then_some((peer, reading))
    }

    /// Ends a held receive that no read writes to, and leaves any message that it had met for another.
    pub fn give_up_receive(&mut self, operation: Operation, space: Space) {
        let arrival = match self.shared.requests.stage(operation).copied() {
            Some(Stage::Fetching { peer, fetch }) => {
                let arrival = self.on_protocols(peer, |it, cx| it.detach_fetch(fetch, cx));
                self.drop_operation(operation);
                arrival
            }
            Some(Stage::Assembling { peer }) => {
                self.on_protocols(peer, |it, cx| it.detach_assembly(cx));
                return self.drop_operation(operation);
            }
            _ => {
                self.cancel(operation);
                self.take_message_back(operation, space)
            }
        };
        arrival.into_iter().for_each(|it| self.put_back(it));
    }

    fn drop_operation(&mut self, operation: Operation) {
        (self.shared.requests).end(operation.slot, Err(Error::cancelled()));
        self.shared.requests.take(operation);
    }

    fn take_message_back(&mut self, operation: Operation, space: Space) -> Option<Arrival> {
        let (message, order, bytes) = self.shared.requests.take_back(operation)?;
        let (peer, tag, data, len) = (message.peer.0, message.tag, message.data, message.len);
        let cut = || {
            let what = format_args!(
                "sent a message of {len} bytes, most of which was lost to a shorter receive that \
                 was then dropped; peek first to learn a length"
            );
            Payload::lost(
                self.shared.names.error(peer, ErrorKind::Cancelled, what),
                len,
            )
        };
        let payload = bytes.map_or_else(cut, Payload::Stored);
        Some(Arrival::new(
            peer,
            &Envelope { space, tag, data },
            order,
            payload,
        ))
    }

    /// True if the rest of the message goes from a copy, and false if it is withdrawn.
    pub fn recall_send(&mut self, operation: Operation) -> bool {
        let Some(&Stage::Sending { peer, .. }) = self.shared.requests.stage(operation) else {
            return false;
        };
        let goes_on = self.on_protocols(peer, |it, cx| it.recall_send(operation.slot, cx));
        if goes_on != Some(true) {
            self.drop_operation(operation);
        }
        goes_on == Some(true)
    }

    /// Warns, once, of a send whose caller is blocked while the peer posts no receive for it. That
    /// is usually a deadlock if a send to this process is stuck as well, and may be one if it is
    /// `very_late`.
    pub fn report_blocked_send(&mut self, operation: Operation, very_late: bool) {
        let Some(&Stage::Sending { peer, tag, len }) = self.shared.requests.stage(operation) else {
            return;
        };
        let unmatched = self
            .peers
            .table_mut()
            .get_current(peer)
            .is_some_and(|channel| {
                let rts = channel.protocols().unrequested_offer(operation.slot);
                channel.is_self() || rts.is_some_and(|rts| rts < channel.connection().acked())
            });
        if unmatched && (very_late || self.shared.matcher.holds_up_a_sender()) {
            self.shared.advise(peer, &Advice::Blocked(len, tag));
        }
    }
}

/// A line for each operation that has not ended.
pub(super) fn describe_unfinished(shared: &Shared) -> Vec<String> {
    let posted: FxHashMap<_, _> = shared.matcher.posted().into_iter().collect();
    let describe = |(slot, stage): (u32, &Stage)| {
        let room = shared.requests.buffer(slot).len();
        match (stage, posted.get(&slot)) {
            (Stage::Sending { peer, len, .. }, _) => {
                format!("a send of {len} bytes to {}", shared.names.name(*peer))
            }
            (Stage::Accessing { peer, len }, _) => {
                format!("an access to {len} bytes of {}", shared.names.name(*peer))
            }
            (Stage::Watching, _) => "a flush, or a wait for an event".to_owned(),
            (_, Some(Filter { source, wanted })) => {
                let source = source.map_or("any peer".to_owned(), |it| shared.names.name(it));
                let tag = wanted.tag;
                format!("a receive of up to {room} bytes from {source} with tag {tag}")
            }
            _ => format!("a receive of up to {room} bytes that has met its message"),
        }
    };
    shared.requests.unfinished().map(describe).collect()
}
