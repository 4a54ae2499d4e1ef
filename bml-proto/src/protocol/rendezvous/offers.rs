//! The sending side: a message is announced, and then waits to be read or asked for.

use std::collections::VecDeque;

use btl_core::{Access, BULK_HEADER, Class, Frame};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use crate::bits::bits;
use crate::buffer::{Outgoing, Tenure};
use crate::connection::Outbound;
use crate::error::Error;
use crate::io::{Io, Pin};
use crate::path::PathId;
use crate::protocol::context::{Context, Inbound, Protocol, TransferKind};
use crate::protocol::queue::QueuedSend;
use crate::wire::{
    Body, Credit, Cts, Data, Handler, Key, LongMessage, Malformed, PathBytes, PathSet,
};

/// Far more chunks than a receiver asks for at one time.
const MOST_REQUESTS: usize = 4096;
/// Frames handed to a transport in one call, so that it can make them one write.
const BATCH: usize = 16;
/// A batch ends once it has this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// A message whose buffer is the copy kept for replay, until its FIN.
struct Offer {
    slot: u32,
    buffer: Outgoing,
    /// The registrations made for this message alone.
    pins: Vec<Pin>,
    /// The receiver has asked for some of it.
    requested: bool,
}

/// A CTS, and how much of its chunk has been sent.
struct Serving(Cts, u32);

#[derive(Default)]
pub(crate) struct Offers {
    /// By the number of their RTS.
    offers: FxHashMap<u64, Offer>,
    /// By path, oldest first.
    requests: Vec<VecDeque<Serving>>,
}

impl Offers {
    /// Announces a message. False if it has to wait. `revision` is that of our modules.
    pub fn send(
        &mut self,
        send: &QueuedSend,
        revision: u32,
        cx: &mut Context<'_>,
        io: &mut dyn Io,
    ) -> bool {
        // The keys depend on the active paths, and registering in vain is costly.
        if !cx.connection.is_clear() {
            return false;
        }
        let (keys, pins) = expose(send.buffer, cx, io);
        let len = send.buffer.bytes().len() as u64;
        let descriptor = LongMessage::new(&send.envelope, len, revision);
        let frame = Outbound {
            handler: Handler::Rts,
            context: send.envelope.space as u16,
            prefix: descriptor.as_bytes(),
            rest: keys.as_bytes(),
        };
        let rts = cx.connection.next();
        if !cx.connection.send(frame, io, cx.pool) {
            cx.memory.release(pins);
            return false;
        }
        cx.connection.note_sent(Credit::message(0), false);
        let offer = Offer {
            slot: send.slot,
            buffer: send.buffer,
            pins,
            requested: false,
        };
        self.offers.insert(rts, offer);
        true
    }

    /// Sends the chunks that have been asked for, as far as their paths take them.
    pub fn transmit(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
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
        self.offers.values().map(|offer| offer.buffer)
    }

    /// Whether a message that was announced before this frame has yet to be taken.
    pub fn any_before(&self, end: u64) -> bool {
        self.offers.keys().any(|rts| *rts < end)
    }

    /// The send's RTS, unless the receiver has asked for some of it.
    pub fn unrequested(&self, slot: u32) -> Option<u64> {
        let mut offers = self.offers.iter();
        Some(*offers.find(|(_, it)| it.slot == slot && !it.requested)?.0)
    }

    /// The buffer of this send, if the receiver has asked for some of it.
    pub fn begun(&mut self, slot: u32) -> Option<&mut Outgoing> {
        let mut offers = self.offers.values_mut();
        Some(&mut offers.find(|it| it.slot == slot && it.requested)?.buffer)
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
        let inside = end.is_some_and(|end| end <= offer.buffer.bytes().len() as u64);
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
                let len = offer.buffer.bytes().len() as u64;
                paths.count_read_from(path, read.bytes.get().min(len));
            }
        }
        paths.note_message();
        cx.memory.release(offer.pins);
        cx.requests.end(offer.slot, Ok(()));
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
            cx.memory.release(offer.pins);
            offer.slot
        };
        offers.map(release).collect()
    }

    fn is_idle(&self) -> bool {
        self.offers.is_empty()
    }
}

/// Registers a message with the active modules for which reading it beats sending it.
fn expose(buffer: Outgoing, cx: &mut Context<'_>, io: &mut dyn Io) -> (Vec<Key>, Vec<Pin>) {
    let (mut keys, mut pins) = (Vec::<Key>::new(), Vec::new());
    if buffer.tenure() == Tenure::Revocable {
        return (keys, pins);
    }
    let (span, route) = (buffer.span(), cx.connection.route());
    let lasting = cx.memory.is_lasting(span);
    for path in bits(route.active()).map(|id| &route[id]) {
        let module = path.plan().local;
        let from = match lasting {
            true => path.limits().read_lasting_from,
            false => path.limits().read_transient_from,
        };
        if from.is_some_and(|from| span.len() >= from.max(1) as usize)
            && keys.iter().all(|key| key.module != module)
            && let Some(pinned) = cx.memory.pin(module, span, Access::Source, io)
        {
            let (base, key) = (pinned.base.into(), pinned.key);
            keys.push(Key { module, base, key });
            pins.extend(pinned.transient.then_some(pinned.pin));
        }
    }
    (keys, pins)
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
    let mut headers = [[0; BULK_HEADER]; BATCH];
    let mut payloads: [&[u8]; BATCH] = [&[]; BATCH];
    let (mut count, mut bytes) = (0, 0);
    for &Serving(cts, mut offset) in requests.iter().take(BATCH) {
        let chunk = &offers[&cts.rts].buffer.bytes()[cts.offset as usize..];
        while offset < cts.len && count < BATCH && bytes < BATCH_BYTES {
            let (ticket, len) = (cts.ticket, most.min(cts.len - offset));
            let data = Data {
                ticket,
                offset,
                len,
            };
            headers[count] = data.to_bytes();
            payloads[count] = &chunk[offset as usize..][..len as usize];
            (offset, count, bytes) = (offset + len, count + 1, bytes + len as usize);
        }
    }
    let frames: [Frame<'_>; BATCH] = std::array::from_fn(|i| Frame {
        header: &headers[i],
        payload: payloads[i],
        class: Class::Bulk,
    });
    let taken = cx.connection.send_bulk(path, &frames[..count], io);
    for payload in &payloads[..taken] {
        (cx.connection.paths_mut()).count_bulk_sent(path, payload.len() as u64);
        if let Some(Serving(cts, sent)) = requests.front_mut() {
            *sent += payload.len() as u32;
            if *sent == cts.len {
                requests.pop_front();
            }
        }
    }
}
