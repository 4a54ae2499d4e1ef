//! The sending side: a message is announced, and then waits to be read or asked for.

use std::collections::VecDeque;

use btl_core::{BULK_HEADER, Class, Frame};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::source::Source;
use crate::buffer::Outgoing;
use crate::connection::Outbound;
use crate::error::Error;
use crate::io::{Io, Pin};
use crate::path::PathId;
use crate::protocol::context::{Context, Inbound, Protocol, TransferKind};
use crate::protocol::queue::QueuedSend;
use crate::space::ContextKey;
use crate::wire::{
    Body, Credit, Cts, Data, Handler, Key, LongMessage, Malformed, PathBytes, PathSet,
};

/// Far more chunks than a receiver asks for at one time.
const MOST_REQUESTS: usize = 4096;
/// Frames handed to a transport in one call, so that it can make them one write.
const BATCH: usize = 16;
/// A batch ends once it has this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// A transfer whose source is the copy kept for replay, until its FIN.
struct Offer {
    source: Source,
    /// Only a message has one.
    context: Option<ContextKey>,
    /// The peer has been given keys to it.
    is_readable: bool,
    /// The registrations made for this message alone.
    pins: Vec<Pin>,
    /// The receiver has asked for some of it.
    requested: bool,
}

impl Offer {
    /// Ends it without a FIN.
    fn give_up(self, cx: &mut Context<'_>) {
        if self.is_readable {
            cx.memory.stop_reads();
        }
        cx.memory.release(self.pins);
    }
}

/// An offer with pieces that are not registered yet.
struct Unkeyed {
    rts: u64,
    offset: usize,
    /// Of our modules, when its RTS was sent.
    revision: u32,
}

/// A CTS, and how much of its chunk has been sent.
struct Serving(Cts, u32);

#[derive(Default)]
pub(crate) struct Offers {
    /// By the number of their RTS.
    offers: FxHashMap<u64, Offer>,
    /// By path, oldest first.
    requests: Vec<VecDeque<Serving>>,
    unkeyed: VecDeque<Unkeyed>,
}

impl Offers {
    /// Announces a message. False if it has to wait.
    pub fn send(&mut self, send: &QueuedSend, cx: &mut Context<'_>, io: &mut dyn Io) -> bool {
        let len = send.buffer.bytes().len() as u64;
        let descriptor = LongMessage::new(&send.envelope, len, cx.revision);
        let header = (Handler::Rts, descriptor.as_bytes());
        let rts = self.announce(header, Source::Message(send.slot, send.buffer), cx, io);
        if let Some(offer) = rts.and_then(|rts| self.offers.get_mut(&rts)) {
            offer.context = Some(send.envelope.space.context());
            cx.connection.note_sent(Credit::message(0), false);
        }
        rts.is_some()
    }

    /// Sends an RTS, whose keys follow this header. Gives its number, or `None` if it has to wait.
    pub fn announce(
        &mut self,
        (handler, prefix): (Handler, &[u8]),
        source: Source,
        cx: &mut Context<'_>,
        io: &mut dyn Io,
    ) -> Option<u64> {
        // The keys depend on the active paths, and registering in vain is costly.
        cx.connection.is_clear().then_some(())?;
        let mut pins = Vec::new();
        let keys = source.register(0, &mut pins, cx, io);
        let frame = Outbound {
            handler,
            context: 0,
            prefix,
            rest: keys.as_bytes(),
        };
        let rts = cx.connection.next();
        if !cx.connection.send(frame, io, cx.pool) {
            cx.memory.release(pins);
            return None;
        }
        let offer = Offer {
            source,
            context: None,
            is_readable: !keys.is_empty(),
            pins,
            requested: false,
        };
        self.offers.insert(rts, offer);
        if let Some(offset) = next_offset(0, &keys, source) {
            let revision = cx.revision;
            (self.unkeyed).push_back(Unkeyed {
                rts,
                offset,
                revision,
            });
        }
        Some(rts)
    }

    /// Whether the transfer of this RTS has yet to end.
    pub fn has(&self, rts: u64) -> bool {
        self.offers.contains_key(&rts)
    }

    /// Whether the peer may be reading its source.
    pub fn is_readable(&self, rts: u64) -> bool {
        self.offers.get(&rts).is_some_and(|it| it.is_readable)
    }

    /// Forgets a transfer, and tells nobody.
    pub fn discard(&mut self, rts: u64, cx: &mut Context<'_>) {
        (self.offers.remove(&rts).into_iter()).for_each(|it| it.give_up(cx));
    }

    /// Registers further pieces, for as long as their keys leave at once.
    fn transmit_keys(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
        while cx.connection.queued_control() == 0
            && let Some(next) = self.unkeyed.pop_front()
        {
            let Some(Offer { source, pins, .. }) = self.offers.get_mut(&next.rts) else {
                continue;
            };
            let keys = match next.revision == cx.revision {
                true => source.register(next.offset, pins, cx, io),
                false => Vec::new(),
            };
            let mut body = cx.pool.copy(&next.rts.to_le_bytes());
            body.extend_from_slice(keys.as_bytes());
            cx.connection.queue_control(Handler::Keys, body);
            cx.connection.transmit_stream(io, cx.pool);
            if let Some(offset) = next_offset(next.offset, &keys, *source) {
                self.unkeyed.push_front(Unkeyed { offset, ..next });
            }
        }
    }

    /// Sends keys, and the chunks that have been asked for, as far as their paths take them.
    pub fn transmit(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
        self.transmit_keys(cx, io);
        for (path, requests) in self.requests.iter_mut().enumerate() {
            requests.retain(|Serving(cts, _)| self.offers.contains_key(&cts.rts));
            while !requests.is_empty() && cx.connection.can_send_bulk(path) {
                send_batch(path, requests, &self.offers, cx, io);
            }
        }
    }

    /// The paths that have data waiting to be sent.
    pub fn busy_paths(&self) -> PathSet {
        let paths = self.requests.iter().enumerate();
        paths.fold(0, |set, (id, it)| set | PathSet::from(!it.is_empty()) << id)
    }

    pub fn buffers(&self) -> impl Iterator<Item = Outgoing> {
        self.offers.values().filter_map(|it| it.source.buffer())
    }

    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.offers.values().map(|it| it.source.span().len())
    }

    /// Whether a message that was announced before this frame has yet to be taken.
    pub fn any_before(&self, end: u64, context: ContextKey) -> bool {
        (self.offers.iter()).any(|(rts, it)| *rts < end && it.context == Some(context))
    }

    pub fn has_message(&self) -> bool {
        self.offers.values().any(|it| it.context.is_some())
    }

    /// The send's RTS, unless the receiver has asked for some of it.
    pub fn unrequested(&self, slot: u32) -> Option<u64> {
        let mut offers = self.offers.iter();
        Some(
            *offers
                .find(|(_, it)| it.source.slot() == Some(slot) && !it.requested)?
                .0,
        )
    }

    pub fn context_of(&self, slot: u32) -> Option<ContextKey> {
        let mut offers = self.offers.values();
        offers.find(|it| it.source.slot() == Some(slot))?.context
    }

    /// The buffer of this send, if the receiver has asked for some of it.
    pub fn begun(&mut self, slot: u32) -> Option<&mut Outgoing> {
        self.offers
            .values_mut()
            .find_map(|it| match &mut it.source {
                Source::Message(own, buffer) if *own == slot && it.requested => Some(buffer),
                _ => None,
            })
    }

    /// Takes back a message of which the receiver has had no bytes and no key.
    pub fn withdraw(&mut self, rts: u64, cx: &mut Context<'_>) {
        self.offers.remove(&rts);
        (cx.connection).queue_control(Handler::Withdraw, cx.pool.copy(&rts.to_le_bytes()));
    }

    fn handle_cts(&mut self, path: PathId, cts: Cts) -> Result<(), Malformed> {
        // One from a path that woke up late may name a message that is long done.
        let Some(offer) = self.offers.get_mut(&cts.rts) else {
            return Ok(());
        };
        let end = cts.offset.checked_add(cts.len.into());
        let inside = end.is_some_and(|end| end <= offer.source.span().len() as u64);
        (self.requests).resize_with(self.requests.len().max(path + 1), VecDeque::new);
        if !inside || cts.len == 0 || self.requests[path].len() >= MOST_REQUESTS {
            return Err(Malformed::Unoffered);
        }
        offer.requested = true;
        self.requests[path].push_back(Serving(cts, 0));
        Ok(())
    }

    fn handle_fin(&mut self, rts: u64, reads: &[PathBytes], cx: &mut Context<'_>) {
        let Some(offer) = self.offers.remove(&rts) else {
            return;
        };
        if self.offers.is_empty() && self.offers.capacity() > 1024 {
            self.offers.shrink_to_fit();
        }
        let paths = cx.connection.paths_mut();
        for read in reads {
            if let Some(path) = paths.route().find(read.modules[1], read.modules[0]) {
                let len = offer.source.span().len() as u64;
                paths.count_read_from(path, read.bytes.get().min(len));
            }
        }
        paths.note_message();
        cx.memory.release(offer.pins);
        if let Some(slot) = offer.source.slot() {
            cx.requests.end(slot, Ok(()));
        }
    }
}

impl Protocol for Offers {
    fn on_frame(&mut self, frame: &Inbound<'_>, cx: &mut Context<'_>) -> Result<(), Malformed> {
        match *frame {
            Inbound::Cts(path, cts) => return self.handle_cts(path, cts),
            Inbound::Numbered(_, Body::Fin(rts, reads)) => self.handle_fin(rts, reads, cx),
            _ => {}
        }
        Ok(())
    }

    fn on_path_lost(&mut self, path: PathId, disconnected: bool, _: &mut Context<'_>) {
        if let Some(requests) = self.requests.get_mut(path).filter(|_| disconnected) {
            requests.clear();
        }
    }

    fn scope(&self) -> TransferKind {
        TransferKind::Offered
    }

    fn abort(&mut self, _: &Error, cx: &mut Context<'_>) -> Vec<u32> {
        let offers = std::mem::take(self).offers.into_values();
        let release = |offer: Offer| {
            let slot = offer.source.slot();
            offer.give_up(cx);
            slot
        };
        offers.filter_map(release).collect()
    }

    fn is_idle(&self) -> bool {
        self.offers.is_empty()
    }
}

/// Where the next piece starts, if the keys from `offset` on leave one.
fn next_offset(offset: usize, keys: &[Key], source: Source) -> Option<usize> {
    Some(offset + keys.first()?.len.get() as usize).filter(|it| *it < source.span().len())
}

fn send_batch(
    path: PathId,
    requests: &mut VecDeque<Serving>,
    offers: &FxHashMap<u64, Offer>,
    cx: &mut Context<'_>,
    io: &mut dyn Io,
) {
    // Whole cache lines, so that every copy after the first is as aligned as the buffer.
    let most = (cx.connection.route().max_data_frame(path) - BULK_HEADER) as u32 & !63;
    let mut parts = [(0, 0, 0); BATCH];
    let mut payloads: [&[u8]; BATCH] = [&[]; BATCH];
    let (mut count, mut bytes, mut snapshot) = (0, 0, None);
    for &Serving(cts, mut offset) in requests.iter().take(BATCH) {
        let chunk = match &offers[&cts.rts].source {
            Source::Message(_, buffer) | Source::Put(buffer) => {
                &buffer.bytes()[cts.offset as usize..]
            }
            // Its owner could change it between its checksum and its sending. One frame stays in cache.
            Source::Exposed(target) if count == 0 => {
                let len = most.min(cts.len - offset);
                let copy =
                    &mut snapshot.insert(cx.pool.take_scratch(most as usize))[..len as usize];
                let from = cts.offset as usize + offset as usize;
                (target.view.part(from, len as usize).iter()).for_each(|it| it.read(copy));
                (parts[0], payloads[0], count) = ((cts.ticket, offset, len), copy, 1);
                break;
            }
            Source::Exposed(_) => break,
        };
        while offset < cts.len && count < BATCH && bytes < BATCH_BYTES {
            let len = most.min(cts.len - offset);
            parts[count] = (cts.ticket, offset, len);
            payloads[count] = &chunk[offset as usize..][..len as usize];
            (offset, count, bytes) = (offset + len, count + 1, bytes + len as usize);
        }
    }
    let headers = parts.map(|(ticket, offset, len)| {
        Data {
            ticket,
            offset,
            len,
        }
        .to_bytes()
    });
    let frames: [Frame<'_>; BATCH] = std::array::from_fn(|i| Frame {
        header: &headers[i],
        payload: payloads[i],
        class: Class::Bulk,
    });
    let taken = cx.connection.send_bulk(path, &frames[..count], io);
    for &(_, _, len) in &parts[..taken] {
        (cx.connection.paths_mut()).count_bulk_sent(path, len.into());
        if let Some(Serving(cts, sent)) = requests.front_mut() {
            *sent += len;
            if *sent == cts.len {
                requests.pop_front();
            }
        }
    }
    snapshot.into_iter().for_each(|it| cx.pool.give_scratch(it));
}
