//! The table of one peer's protocols, and the choice among them for each send.

use std::time::Duration;

use super::context::{Context, Inbound, Protocol, Recipient, TransferKind};
use super::eager::{self, Assembler};
use super::loopback::Loopback;
use super::queue::{QueuedSend, SendQueue};
use super::rendezvous::{Fetches, MOST_CHUNKS, Offers, Rate};
use super::rma::{Access, Bulk, Rma};
use crate::bits::bits;
use crate::buffer::Outgoing;
use crate::connection::{Allowed, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::io::Io;
use crate::matching::Arrival;
use crate::message::{Envelope, Operation};
use crate::path::{Path, PathId, Route};
use crate::region::Location;
use crate::request::Notify;
use crate::route::module_list::ModuleList;
use crate::space::{ContextKey, Space};
use crate::wire::{Body, Data, Malformed, PathSet};

/// Reads are allowed the time that they would take at this fraction of the port's speed.
const PORT_SHARERS: u64 = 128;

#[derive(Default)]
pub(crate) struct Protocols {
    queue: SendQueue,
    assembler: Assembler,
    offers: Offers,
    fetches: Fetches,
    loopback: Loopback,
    /// Beside the table, since it borrows the rendezvous. Only a peer that is accessed has one.
    rma: Option<Box<Rma>>,
}

impl Protocols {
    fn table(&mut self) -> [&mut dyn Protocol; 5] {
        [
            &mut self.queue,
            &mut self.assembler,
            &mut self.offers,
            &mut self.fetches,
            &mut self.loopback,
        ]
    }

    fn rma(&mut self) -> (&mut Rma, Bulk<'_>) {
        let (offers, fetches) = (&mut self.offers, &mut self.fetches);
        (self.rma.get_or_insert_default(), Bulk { offers, fetches })
    }

    /// Runs a call on the one-sided operations, if there have been any.
    fn with_rma<T: Default>(&mut self, call: impl FnOnce(&mut Rma, &mut Bulk<'_>) -> T) -> T {
        if self.rma.is_none() {
            return T::default();
        }
        let (rma, mut bulk) = self.rma();
        call(rma, &mut bulk)
    }

    fn rma_is(&self, test: impl FnOnce(&Rma) -> bool) -> bool {
        self.rma.as_deref().is_some_and(test)
    }

    /// Whether a send or an access of ours is unfinished.
    fn needs_peer(&self) -> bool {
        !self.queue.is_idle() || self.offers.has_message() || self.rma_is(Rma::is_awaited)
    }

    pub fn on_frame(&mut self, frame: &Inbound<'_>, cx: &mut Context<'_>) -> Result<(), Malformed> {
        if let Inbound::Numbered(number, Body::OneSided(body)) = *frame {
            let is_leaving = cx.connection.close().is_draining() && !self.needs_peer();
            let (rma, mut bulk) = self.rma();
            return rma.on_frame((number, body), is_leaving, &mut bulk, cx);
        }
        (self.table().into_iter()).try_for_each(|protocol| protocol.on_frame(frame, cx))
    }

    pub fn on_path_lost(&mut self, path: PathId, disconnected: bool, cx: &mut Context<'_>) {
        (self.table().into_iter()).for_each(|it| it.on_path_lost(path, disconnected, cx));
    }

    /// Drops the transfers of one kind, and returns the operations that the caller must now fail.
    pub fn abort(&mut self, scope: TransferKind, error: &Error, cx: &mut Context<'_>) -> Vec<u32> {
        let mut slots = self.with_rma(|it, bulk| it.abort(scope, bulk, cx));
        let chosen = self.table().into_iter().filter(|it| it.scope() == scope);
        slots.extend(chosen.flat_map(|it| it.abort(error, cx)));
        slots
    }

    /// Lets go of every receive's buffer without reading it, while the stream goes on. Returns the
    /// operations that the caller must now fail.
    pub fn drop_receives(&mut self, error: &Error, cx: &mut Context<'_>) -> Vec<u32> {
        let mut slots = self.with_rma(|it, bulk| it.let_go_of_buffers(bulk, cx));
        slots.extend(self.fetches.abort(error, cx));
        slots.extend(self.assembler.discard());
        slots
    }

    pub fn work(&self) -> Work {
        Work {
            queued: !self.queue.is_idle(),
            offered: !self.offers.is_idle(),
            // Like a fetch, a one-sided operation needs nothing of the peer's application.
            fetching: self.is_fetching() || self.has_accesses(),
            awaited: self.fetches.is_awaited()
                || self.assembler.is_awaited()
                || self.rma_is(Rma::is_awaited),
            reading: self.fetches.reading(),
        }
    }

    /// Whether a large message, or a long put or get, is on its way here.
    pub fn is_fetching(&self) -> bool {
        !self.fetches.is_idle()
    }

    /// Whether a one-sided operation is under way, in either direction.
    pub fn has_accesses(&self) -> bool {
        self.rma_is(|it| !it.is_idle())
    }

    /// Whether a send waits its turn, or a message is partly here, so that a new one must too.
    pub fn is_mid_message(&self) -> bool {
        !self.queue.is_idle() || !self.assembler.is_idle() || self.rma_is(Rma::has_unsent)
    }

    /// The paths that owe us parts of large messages.
    pub fn owing(&self) -> PathSet {
        self.fetches.owing()
    }

    /// The bytes of them that a path has yet to bring.
    pub fn owed_by(&self, path: PathId) -> u64 {
        self.fetches.owed_by(path) as u64
    }

    /// Asks other paths for what this one owes.
    pub fn take_over(&mut self, path: PathId, cx: &mut Context<'_>) {
        self.fetches.take_over(path, cx);
    }

    /// The paths with parts of large messages under way, in either direction.
    pub fn busy_paths(&self) -> PathSet {
        self.fetches.owing() | self.offers.busy_paths()
    }

    /// The longest that the reads over any path could take, if many peers share its port.
    pub fn time_for_reads(&self, route: &Route, local: &ModuleList) -> Duration {
        // A receiver reads no more than this many at a time.
        let offered: usize = self.offers.lengths().take(MOST_CHUNKS).sum();
        let time = |id: PathId| {
            let (path, limits) = (&route[id], route[id].limits());
            if path.is_host_only() || limits.read_lasting_from.is_none() {
                return Duration::ZERO;
            }
            let bytes = self.fetches.asked_of(id) + offered.min(Rate::new(limits.chunk).alone().0);
            let info = &local.modules[usize::from(path.plan().local)].info;
            let speed = u64::from(info.ranking.bandwidth.max(1));
            Duration::from_micros(8 * bytes as u64 * PORT_SHARERS / speed)
        };
        bits(route.select(Path::is_up))
            .map(time)
            .max()
            .unwrap_or_default()
    }

    /// Sends a message of one frame at once, if nothing stands in its way.
    pub fn try_send(
        &mut self,
        message: (&Envelope, &[u8]),
        cx: &mut Context<'_>,
        io: &mut dyn Io,
    ) -> bool {
        let len = message.1.len();
        self.queue.is_idle()
            && cx.connection.is_clear()
            && len <= cx.connection.longest_whole_message()
            && cx.connection.allows(Some(len)) == Allowed::Eager
            && eager::send_frame(message, None, cx, io).is_some()
    }

    /// Makes sure that the next [`queue`](Self::queue) will not fail for want of memory.
    pub fn reserve(&mut self) -> Result<()> {
        self.queue.reserve()
    }

    pub fn queue(&mut self, send: QueuedSend) {
        self.queue.push(send);
    }

    pub fn send_to_self(&mut self, send: QueuedSend, cx: &mut Context<'_>) {
        self.loopback.send(send, cx);
    }

    /// Frames the queued sends, in order. True if the peer's budget holds them up.
    pub fn transmit_sends(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) -> bool {
        while let Some((send, framed)) = self.queue.first() {
            let len = send.buffer.bytes().len();
            let eager = (len <= cx.connection.route().eager_limit()
                && !is_better_read(send.buffer, cx))
            .then_some(len);
            let sent = match framed.map_or_else(|| cx.connection.allows(eager), |_| Allowed::Eager)
            {
                Allowed::Eager => self.send_eagerly((0, send), framed, cx, io),
                Allowed::Header => {
                    let sent = self.offers.send(&send, cx, io);
                    sent.then(|| self.queue.remove(0)).is_some()
                }
                Allowed::Unknown => false,
                Allowed::Nothing => {
                    self.overdraw(cx, io);
                    return true;
                }
            };
            if !sent {
                break;
            }
        }
        false
    }

    /// Lets bml's own signals, such as a barrier's, pass the sends that wait for credit.
    fn overdraw(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
        while let Some((position, send)) = self.queue.first_internal()
            && send.buffer.bytes().is_empty()
            && cx.connection.allows_overdraft()
            && self.send_eagerly((position, send), None, cx, io)
        {}
    }

    fn send_eagerly(
        &mut self,
        (position, send): (usize, QueuedSend),
        framed: Option<usize>,
        cx: &mut Context<'_>,
        io: &mut dyn Io,
    ) -> bool {
        let bytes = send.buffer.bytes();
        match eager::send_frame((&send.envelope, bytes), framed, cx, io) {
            None => return false,
            Some(framed) if framed < bytes.len() => self.queue.set_framed(framed),
            Some(_) => {
                self.queue.remove(position);
                cx.requests.end(send.slot, Ok(()));
            }
        }
        true
    }

    /// Begins a one-sided operation. `how` has whether the peer is our own endpoint.
    pub fn access(
        &mut self,
        what: (Location, Access<'_>),
        how: (Notify, bool),
        cx: &mut Context<'_>,
    ) -> Result<Operation> {
        self.rma().0.begin(what, how, cx)
    }

    /// Sends the answers to the peer's one-sided operations, and our own.
    pub fn transmit_accesses(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
        self.with_rma(|it, bulk| it.transmit(bulk, cx, io));
    }

    /// See [`Rma::revoke`].
    pub fn revoke(&mut self, how: (u64, bool), cx: &mut Context<'_>) -> Option<PathSet> {
        self.with_rma(|it, bulk| it.revoke(how, bulk, cx))
    }

    /// A point for [`has_accessed`](Self::has_accessed), behind every one-sided operation so far.
    pub fn access_mark(&self) -> u64 {
        self.rma.as_deref().map_or(0, Rma::mark)
    }

    pub fn has_accessed(&self, mark: u64) -> bool {
        !self.rma_is(|it| !it.has_passed(mark))
    }

    /// Asks for the parts of large messages that are coming to us.
    pub fn transmit_requests(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
        self.fetches.transmit(cx, io);
    }

    /// Sends the parts of large messages that the peer has asked for.
    pub fn transmit_data(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
        self.offers.transmit(cx, io);
    }

    /// Gets the payload of a message whose header has met its recipient.
    pub fn fetch(&mut self, to: Recipient, arrival: &Arrival, own: bool, cx: &mut Context<'_>) {
        match own {
            true => self.loopback.fetch(to, arrival, cx),
            false => self.fetches.fetch(to, arrival, cx),
        }
    }

    /// Where part of a chunk goes, if this path still owes it.
    pub fn data_buffer(&mut self, path: PathId, part: Data) -> Option<&mut [u8]> {
        self.fetches.buffer(path, part)
    }

    pub fn handle_data_placed(
        &mut self,
        path: PathId,
        part: Data,
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        self.fetches.handle_placed(path, part, cx)
    }

    pub fn handle_read_end(
        &mut self,
        path: PathId,
        token: u64,
        landed: bool,
        cx: &mut Context<'_>,
    ) {
        self.fetches.handle_read_end(path, token, landed, cx);
    }

    /// A point for [`has_framed`](Self::has_framed), behind every send so far.
    pub fn mark(&self, context: ContextKey) -> u64 {
        self.queue.mark(context)
    }

    pub fn has_framed(&self, mark: u64) -> bool {
        self.queue.has_passed(mark)
    }

    /// Whether a large message that was announced before this frame has yet to be taken.
    pub fn has_offer_before(&self, end: u64, context: ContextKey) -> bool {
        self.offers.any_before(end, context)
    }

    /// The space of a send that waits its turn.
    pub fn queued_space(&self, slot: u32) -> Option<Space> {
        Some(self.queue.iter().find(|it| it.slot == slot)?.envelope.space)
    }

    /// The context of a send that has been announced.
    pub fn offer_context(&self, slot: u32) -> Option<ContextKey> {
        self.offers.context_of(slot)
    }

    /// The RTS of a send whose receiver has asked for none of it.
    pub fn unrequested_offer(&self, slot: u32) -> Option<u64> {
        self.offers.unrequested(slot)
    }

    /// Whether any unfinished send has a buffer that is not bml's own.
    pub fn has_lent_buffers(&self) -> bool {
        let queued = self.queue.iter().map(|send| send.buffer);
        let mut buffers = (queued.chain(self.offers.buffers())).chain(self.loopback.buffers());
        buffers.any(|buffer: Outgoing| !buffer.tenure().is_owned())
    }

    /// Drops a send of which the peer has seen nothing.
    pub fn cancel_send(&mut self, slot: u32) -> bool {
        self.queue.cancel(slot)
    }

    /// Takes a send's buffer back. If the peer has had any of its bytes, the rest goes from a copy,
    /// and this is true. If not, the message is withdrawn.
    pub fn recall_send(&mut self, slot: u32, cx: &mut Context<'_>) -> bool {
        if let Some(buffer) = self.offers.begun(slot).or(self.queue.begun(slot)) {
            cx.requests.abandon(slot, Box::new(buffer.move_to_copy()));
            return true;
        }
        if let Some(rts) = self.offers.unrequested(slot) {
            self.offers.withdraw(rts, cx);
        } else if !self.queue.cancel(slot) {
            let what = "withdrew the message at its send's deadline";
            let error = cx.names.error(cx.peer, ErrorKind::Cancelled, what);
            self.loopback.withdraw(slot, &error, cx);
        }
        false
    }

    /// See [`Fetches::forbid_repost`].
    pub fn forbid_repost(&mut self, fetch: usize, slot: u32) {
        self.fetches.forbid_repost(fetch, slot);
    }

    /// See [`Fetches::pause`].
    pub fn pause_fetch(&mut self, fetch: usize) -> PathSet {
        self.fetches.pause(fetch)
    }

    /// See [`Fetches::detach`].
    pub fn detach_fetch(&mut self, fetch: usize, cx: &mut Context<'_>) -> Arrival {
        self.fetches.detach(fetch, cx)
    }

    /// See [`Assembler::detach`].
    pub fn detach_assembly(&mut self, cx: &mut Context<'_>) {
        self.assembler.detach(cx);
    }
}

/// Whether the message is in memory that the peer can read with one copy, and is long enough for it.
fn is_better_read(buffer: Outgoing, cx: &Context<'_>) -> bool {
    let (route, len) = (cx.connection.route(), buffer.bytes().len());
    let from = (route.primary()).and_then(|(path, _)| route[path].limits().read_lasting_from);
    len > cx.connection.longest_whole_message()
        && from.is_some_and(|from| len >= from as usize)
        && !buffer.tenure().is_revocable()
        && cx.memory.is_lasting(buffer.span())
}
