//! The receiving side: the fetches from one peer, and the chunks that each path owes them.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;
use zerocopy::IntoBytes;

use super::fetch::{Fetch, Room};
use super::keys::Keys;
use super::rate::Rate;
use super::stage::Staging;
use crate::bits::bits;
use crate::buffer::{Incoming, Spill};
use crate::error::{Error, ErrorKind};
use crate::io::Io;
use crate::matching::{Arrival, Payload};
use crate::message::Envelope;
use crate::path::PathId;
use crate::protocol::context::{Context, Inbound, Protocol, Recipient, TransferKind, hand_over};
use crate::request::Stage;
use crate::time::Time;
use crate::wire::{Body, Credit, Cts, Data, Handler, Key, Malformed, PathSet};

/// Enough to keep a path busy with many messages that are just above the eager limit.
pub(crate) const MOST_CHUNKS: usize = 64;

struct Chunk {
    ticket: u64,
    fetch: usize,
    offset: usize,
    len: usize,
    filled: usize,
    /// How much of its start has come, without a gap.
    unbroken: usize,
    is_read: bool,
    /// Only while several paths are active.
    asked: Option<Time>,
}

/// What has been asked of one path, oldest first.
struct Lane {
    chunks: VecDeque<Chunk>,
    rate: Rate,
    /// Only while it may owe chunks for exposed memory.
    staging: Option<Staging>,
}

/// Names the fetch of a long put or get.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    index: usize,
    rts: u64,
}

#[derive(Default)]
pub(crate) struct Fetches {
    all: Slab<Fetch>,
    /// Those with ranges that no path has, most pressing first.
    unassigned: VecDeque<usize>,
    /// By path.
    lanes: Vec<Lane>,
    tickets: u64,
    /// By RTS: the keys of messages that wait for a receive, and the fetches that do.
    keys: FxHashMap<u64, Keys>,
    parked: FxHashMap<u64, usize>,
    /// By RTS, every fetch that may be given further keys.
    keyed: FxHashMap<u64, usize>,
}

impl Fetches {
    /// Whether a receive waits for any of them.
    pub fn is_awaited(&self) -> bool {
        (self.all.iter()).any(|(_, it)| matches!(it.recipient(), Some(Recipient::Receive(..))))
    }

    /// The paths that owe chunks.
    pub fn owing(&self) -> PathSet {
        self.paths_with(|_| true)
    }

    /// The paths with reads in flight.
    pub fn reading(&self) -> PathSet {
        self.paths_with(|chunk| chunk.is_read)
    }

    /// The bytes that a path has been asked for.
    pub fn asked_of(&self, path: PathId) -> usize {
        let chunks = self.lanes.get(path).into_iter().flat_map(|it| &it.chunks);
        chunks.map(|chunk| chunk.len).sum()
    }

    /// Those of them that have yet to come.
    pub fn owed_by(&self, path: PathId) -> usize {
        let chunks = self.lanes.get(path).into_iter().flat_map(|it| &it.chunks);
        chunks.map(|chunk| chunk.len - chunk.filled).sum()
    }

    /// Takes a path's chunks back, and discards what still comes for them. Its reads stay, since
    /// only closing it could stop those.
    pub fn take_over(&mut self, path: PathId, cx: &Context<'_>) {
        let Some(lane) = self.lanes.get_mut(path) else {
            return;
        };
        let rail = &cx.connection.route()[path];
        let (reads, rest): (_, VecDeque<_>) = lane.chunks.drain(..).partition(|it| it.is_read);
        // It comes back only when it is well, and its old rate would then starve it.
        (lane.chunks, lane.rate) = (reads, Rate::new(rail.limits().chunk));
        (rest.iter().rev()).for_each(|chunk| self.take_back(chunk, rail.plan().remote));
    }

    fn paths_with(&self, wanted: impl Fn(&Chunk) -> bool) -> PathSet {
        let has = |lane: &Lane| PathSet::from(lane.chunks.iter().any(&wanted));
        (self.lanes.iter().enumerate()).fold(0, |set, (id, lane)| set | has(lane) << id)
    }

    /// Fetches a message whose header has waited.
    pub fn fetch(&mut self, recipient: Recipient, arrival: &Arrival, cx: &mut Context<'_>) {
        let Some(rts) = arrival.remote_id() else {
            return;
        };
        if let Some(index) = self.parked.remove(&rts) {
            return self.address(index, recipient, cx);
        }
        let keys = self.keys.remove(&rts).unwrap_or_default();
        self.start(rts, recipient, arrival, keys, cx);
    }

    fn address(&mut self, fetch: usize, recipient: Recipient, cx: &mut Context<'_>) {
        self.all[fetch].set_recipient(Some(recipient));
        if let Recipient::Receive(slot, _) = recipient {
            let peer = cx.peer;
            cx.requests.set_stage(slot, Stage::Fetching { peer, fetch });
        }
    }

    fn start(
        &mut self,
        rts: u64,
        to: Recipient,
        arrival: &Arrival,
        keys: Keys,
        cx: &mut Context<'_>,
    ) {
        // The peer fails its large sends when it hears that we are closing, and reuses their buffers.
        if cx.connection.close().has_said_closing() {
            if let Recipient::Receive(slot, _) = to {
                let error = (cx.names).error(cx.peer, ErrorKind::PeerClosed, "is being removed");
                cx.requests.end(slot, Err(error));
            }
            return;
        }
        let (buffer, spill_limit) = match to {
            Recipient::Receive(slot, _) => {
                let limit = cx.requests.whole_up_to(slot, cx.settings.spill_limit());
                (cx.requests.buffer(slot), limit)
            }
            Recipient::Nobody => (Incoming::empty(), 0),
        };
        let mut fetch = Fetch::new(rts, arrival, to, buffer, keys);
        if arrival.payload().len() > buffer.len() as u64 {
            fetch.move_to_spill(spill_limit);
        }
        let index = self.all.insert(fetch);
        self.address(index, to, cx);
        self.queue(index, cx);
    }

    fn queue(&mut self, index: usize, cx: &mut Context<'_>) {
        if !self.all[index].keys_mut().is_empty() {
            self.keyed.insert(self.all[index].rts(), index);
        }
        match self.all[index].is_complete() {
            true => self.finish(index, cx),
            false => self.unassigned.push_back(index),
        }
    }

    /// Fills the room from what this RTS offers, for a long put or get.
    pub fn pull(&mut self, rts: u64, room: Room, keys: Keys, cx: &mut Context<'_>) -> Ticket {
        let index = (self.all).insert(Fetch::for_access((cx.peer, rts), room, keys));
        self.queue(index, cx);
        Ticket { index, rts }
    }

    /// Whether that has yet to end.
    pub fn has(&self, ticket: Ticket) -> bool {
        (self.all.get(ticket.index)).is_some_and(|it| it.rts() == ticket.rts)
    }

    /// Forgets it, and tells nobody. If reads into its room are in flight, it only starts no more,
    /// and gives their paths.
    pub fn stop(&mut self, ticket: Ticket, cx: &mut Context<'_>) -> PathSet {
        if !self.has(ticket) {
            return 0;
        }
        let reading = self.pause(ticket.index);
        if reading == 0 {
            cx.memory.release(self.remove(ticket.index).take_pins());
        }
        reading
    }

    fn finish(&mut self, index: usize, cx: &mut Context<'_>) {
        let fetch = self.all.remove(index);
        self.keyed.remove(&fetch.rts());
        if self.all.is_empty() && self.all.capacity() > 4 * MOST_CHUNKS {
            (self.all, self.unassigned, self.keyed) = Default::default();
        }
        if self.all.is_empty() {
            let staging = self.lanes.iter_mut().filter_map(|it| it.staging.take());
            staging.for_each(|it| cx.pool.give_scratch(it.into_bytes()));
        }
        let (rts, recipient, (message, order)) = (fetch.rts(), fetch.recipient(), fetch.message());
        let remains = fetch.into_remains();
        let mut fin = cx.pool.copy(&rts.to_le_bytes());
        fin.extend_from_slice(remains.reads.as_bytes());
        cx.connection.queue_control(Handler::Fin, fin);
        cx.memory.release(remains.pins);
        match (recipient, remains.spill.map(Spill::into_bytes)) {
            (Some(Recipient::Receive(slot, _)), None) => {
                cx.requests.end_receive(slot, message, order);
            }
            (Some(Recipient::Receive(slot, _)), Some(bytes)) => {
                cx.requests.fill_from(slot, message, order, bytes);
            }
            (None, Some(bytes)) => {
                self.parked.remove(&rts);
                cx.matcher.complete(cx.peer, rts, Payload::Stored(bytes));
            }
            _ => {}
        }
    }

    /// The receive is to end, and not wait for another message, should this one be withdrawn.
    pub fn forbid_repost(&mut self, index: usize, slot: u32) {
        self.all[index].set_recipient(Some(Recipient::Receive(slot, None)));
    }

    /// Starts no more reads into the receive's buffer, and gives the paths that still have some.
    pub fn pause(&mut self, index: usize) -> PathSet {
        if self.all[index].is_spilled() {
            return 0;
        }
        self.all[index].set_paused(true);
        self.unassigned.retain(|other| *other != index);
        self.paths_with(|chunk| chunk.is_read && chunk.fetch == index)
    }

    /// Takes a paused fetch from its receive, whose buffer no read may still write, and returns its
    /// header. It goes on where it can, so that a caller with short deadlines still gets the message.
    pub fn detach(&mut self, index: usize, cx: &mut Context<'_>) -> Arrival {
        let fetch = &mut self.all[index];
        let (arrival, rts) = (fetch.arrival(), fetch.rts());
        if !fetch.is_spilled() {
            cx.memory.release(fetch.take_pins());
        }
        if fetch.move_to_spill(cx.settings.spill_limit()) {
            fetch.set_recipient(None);
            fetch.set_paused(false);
            self.unassigned.retain(|other| *other != index);
            if fetch.wants_path() {
                self.unassigned.push_front(index);
            }
            self.parked.insert(rts, index);
        } else {
            let keys = self.remove(index).take_keys();
            self.keys.insert(rts, keys);
        }
        arrival
    }

    /// Forgets a fetch that has no read in flight. Data that still comes for it is discarded.
    fn remove(&mut self, index: usize) -> Fetch {
        self.unassigned.retain(|other| *other != index);
        for lane in &mut self.lanes {
            lane.chunks.retain(|chunk| chunk.fetch != index);
        }
        self.keyed.remove(&self.all[index].rts());
        self.all.remove(index)
    }

    /// Gives unassigned ranges to the active paths, for as long as they have room.
    pub fn transmit(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) {
        if self.unassigned.is_empty() {
            return;
        }
        let route = cx.connection.route();
        self.lanes
            .extend(route.iter().skip(self.lanes.len()).map(|path| Lane {
                chunks: VecDeque::new(),
                rate: Rate::new(path.limits().chunk),
                staging: None,
            }));
        let mut free = route.active();
        bits(free).for_each(|path| self.lanes[path].rate.fit(route[path].limits().chunk));
        let asked = (free.count_ones() > 1).then_some(cx.now);
        while let Some(&index) = self.unassigned.front() {
            let (route, fetch) = (cx.connection.route(), &self.all[index]);
            if fetch.awaits_key() {
                return;
            }
            let bidders = self.bidders(fetch, cx);
            // A piece that only one path may bring is not striped. Its measured rate includes the time
            // to register the next, and would cut it into crumbs.
            let is_striped = !bidders.is_power_of_two();
            let bidders = bidders & free;
            let bid = |path: PathId| {
                let Lane { chunks, rate, .. } = &self.lanes[path];
                let (quota, most) = match is_striped {
                    true => rate.striped(fetch.len(), route[path].round_trip()),
                    false => rate.alone(),
                };
                let owed: usize = chunks.iter().map(|chunk| chunk.len - chunk.filled).sum();
                let has_room = owed < quota && chunks.len() < MOST_CHUNKS;
                let time = asked.map_or(0, |_| rate.time_for(owed + fetch.next_range(most).1));
                (time, path, has_room.then_some(most))
            };
            // If the quickest path is full, waiting for it still beats using a slower one.
            let Some((_, path, Some(most))) = bits(bidders).map(bid).min_by_key(|bid| bid.0) else {
                return;
            };
            for other in bits(bidders & !(1 << path)) {
                if self.lanes[other].chunks.is_empty() {
                    self.lanes[other].rate.pass_over();
                }
            }
            if !self.request((path, index), most, asked, cx, io) {
                free &= !(1 << path);
            }
        }
    }

    /// The paths that may have a fetch's next chunk. A costlier one must be twice as fast.
    fn bidders(&self, fetch: &Fetch, cx: &Context<'_>) -> PathSet {
        let route = cx.connection.route();
        if route.active().is_power_of_two() {
            return route.active();
        }
        let cheapest = fetch.cheapest_paths(route, cx.memory);
        let outruns = |other: &PathId| {
            bits(cheapest).all(|id| self.lanes[*other].rate.outruns(&self.lanes[id].rate))
        };
        (bits(route.active()).filter(outruns)).fold(cheapest, |set, id| set | 1 << id)
    }

    /// Asks a path for a fetch's next chunk. False if the path is busy.
    fn request(
        &mut self,
        (path, index): (PathId, usize),
        most: usize,
        asked: Option<Time>,
        cx: &mut Context<'_>,
        io: &mut dyn Io,
    ) -> bool {
        let (fetch, ticket) = (&mut self.all[index], self.tickets);
        let (offset, len) = fetch.next_range(most);
        let route = cx.connection.route();
        let read = fetch.prepare_read((route, path), (offset, len), ticket, (cx.memory, io));
        let (is_read, len) = read.map_or((false, len), |read| (true, read.target.len()));
        let (staging, frame) = (
            &mut self.lanes[path].staging,
            route[path].limits().max_frame as usize,
        );
        if fetch.is_exposed() && !is_read && staging.as_ref().is_none_or(|it| it.len() < frame) {
            *staging = Some(Staging::new(cx.pool.take_scratch(frame)));
        }
        let sent = match read {
            Some(read) => cx.connection.read(path, read, io),
            None => {
                let cts = Cts {
                    ticket,
                    rts: fetch.rts(),
                    offset: offset as u64,
                    len: len as u32,
                };
                (cx.connection).send_control(path, [&cts.to_bytes(), &[]], io)
            }
        };
        if sent {
            self.lanes[path].chunks.push_back(Chunk {
                ticket,
                fetch: index,
                offset,
                len,
                filled: 0,
                unbroken: 0,
                is_read,
                asked,
            });
            self.tickets += 1;
            fetch.assign(len);
            if !fetch.wants_path() {
                self.unassigned.pop_front();
            }
        }
        sent
    }

    fn position(&self, path: PathId, ticket: u64) -> Option<usize> {
        (self.lanes.get(path)?.chunks.iter()).position(|chunk| chunk.ticket == ticket)
    }

    /// The fetch that part of a chunk is for, and its offset there, if this path still owes it.
    fn locate(&self, path: PathId, part: Data) -> Option<(usize, usize)> {
        let chunk = &self.lanes.get(path)?.chunks[self.position(path, part.ticket)?];
        let (offset, len) = (part.offset as usize, part.len as usize);
        (!chunk.is_read && offset + len <= chunk.len)
            .then_some((chunk.fetch, chunk.offset + offset))
    }

    /// Where the rest of a data frame goes, if this path still owes it.
    pub fn buffer(&mut self, path: PathId, rest: Data) -> Option<&mut [u8]> {
        let (index, offset) = self.locate(path, rest)?;
        match &mut self.all[index] {
            fetch if fetch.is_exposed() => self.lanes[path].staging.as_mut()?.room(rest),
            fetch => fetch.part(offset, rest.len as usize),
        }
    }

    /// Part of that has been written and verified, or discarded.
    pub fn handle_placed(
        &mut self,
        path: PathId,
        part: Data,
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        if let Some((index, offset)) = self.locate(path, part)
            && self.all[index].is_exposed()
        {
            let staged = self.lanes[path]
                .staging
                .as_mut()
                .and_then(|it| it.part(part));
            self.all[index].write(offset, staged.ok_or(Malformed::Unrequested)?);
        }
        self.handle_filled(path, part, cx)
    }

    fn handle_filled(
        &mut self,
        path: PathId,
        part: Data,
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        (cx.connection.paths_mut()).count_received(path, part.len.into(), false);
        let Some(at) = self.position(path, part.ticket) else {
            return Ok(());
        };
        let (offset, len) = (part.offset as usize, part.len as usize);
        let chunk = &mut self.lanes[path].chunks[at];
        if chunk.is_read || offset.max(chunk.filled) + len > chunk.len {
            return Err(Malformed::Unrequested);
        }
        chunk.filled += len;
        if offset == chunk.unbroken {
            chunk.unbroken += len;
        }
        cx.connection.paths_mut().note_chunk(path);
        if chunk.filled == chunk.len {
            self.end_chunk(path, at, cx);
        }
        Ok(())
    }

    /// A read has `landed`, or was refused.
    pub fn handle_read_end(
        &mut self,
        path: PathId,
        token: u64,
        landed: bool,
        cx: &mut Context<'_>,
    ) {
        let Some(at) = self.position(path, token) else {
            return;
        };
        cx.connection.handle_read_end(path);
        if landed {
            let Chunk { fetch, len, .. } = self.lanes[path].chunks[at];
            (cx.connection.paths_mut()).count_received(path, len as u64, true);
            self.all[fetch].note_read(cx.connection.route()[path].plan(), len);
            self.end_chunk(path, at, cx);
        } else if let Some(chunk) = self.lanes[path].chunks.remove(at) {
            self.take_back(&chunk, cx.connection.route()[path].plan().remote);
        }
    }

    fn end_chunk(&mut self, path: PathId, at: usize, cx: &mut Context<'_>) {
        let lane = &mut self.lanes[path];
        let Some(chunk) = lane.chunks.remove(at) else {
            return;
        };
        if let Some(asked) = chunk.asked {
            lane.rate.record(chunk.len, asked, cx.now);
        }
        self.all[chunk.fetch].note_landed(chunk.len);
        if self.all[chunk.fetch].is_complete() {
            self.finish(chunk.fetch, cx);
        }
    }

    fn take_back(&mut self, chunk: &Chunk, far_module: u8) {
        let fetch = &mut self.all[chunk.fetch];
        let was_queued = fetch.wants_path();
        // What has come stays, or a path that fails again and again would never finish a chunk.
        fetch.note_landed(chunk.unbroken);
        fetch.take_back(chunk.offset + chunk.unbroken, chunk.len - chunk.unbroken);
        if chunk.is_read {
            // The key may be the cause, and a CTS always works.
            fetch.keys_mut().drop_module(far_module);
        }
        if fetch.wants_path() && !was_queued {
            self.unassigned.push_front(chunk.fetch);
        }
    }

    fn handle_rts(
        &mut self,
        rts: u64,
        envelope: &Envelope,
        len: u64,
        keys: Keys,
        cx: &mut Context<'_>,
    ) {
        cx.connection.note_received(Credit::message(0));
        let payload = Payload::Remote { id: rts, len };
        let Some((slot, posting)) = cx.matcher.take_receive(cx.peer, envelope) else {
            if !keys.is_empty() {
                self.keys.insert(rts, keys);
            }
            return cx.store(envelope, payload);
        };
        let arrival = Arrival::new(cx.peer, envelope, cx.matcher.next_order(), payload);
        self.start(
            rts,
            Recipient::Receive(slot, Some(posting)),
            &arrival,
            keys,
            cx,
        );
    }

    /// The transfer may have ended, or been refused.
    fn handle_keys(&mut self, rts: u64, more: &[Key]) -> Result<(), Malformed> {
        let fetched = self.keyed.get(&rts).map(|it| self.all[*it].keys_mut());
        (fetched.or(self.keys.get_mut(&rts))).map_or(Ok(()), |keys| keys.add(more))
    }

    fn handle_withdraw(&mut self, rts: u64, cx: &mut Context<'_>) {
        let what = "withdrew the message at its send's deadline";
        let error = cx.names.error(cx.peer, ErrorKind::Cancelled, what);
        let index = (self.all.iter()).find(|(_, it)| it.rts() == rts && !it.is_access());
        let Some((index, _)) = index else {
            self.keys.remove(&rts);
            return cx.matcher.withdraw(cx.peer, rts, &error);
        };
        // Only a broken peer withdraws a message that has keys, and its reads cannot be dropped.
        if self.paths_with(|chunk| chunk.is_read && chunk.fetch == index) != 0 {
            return;
        }
        let fetch = self.remove(index);
        let recipient = fetch.recipient();
        cx.memory.release(fetch.into_remains().pins);
        match recipient {
            Some(to @ Recipient::Receive(slot, Some(posting))) => {
                if let Err(error) = cx.contexts.check(posting.filter().wanted.space.context()) {
                    return cx.requests.end(slot, Err(error));
                }
                cx.requests.set_stage(slot, Stage::Posted);
                let other = cx.matcher.repost(slot, posting);
                match other.and_then(|other| hand_over(to, other, cx.requests, cx.pool)) {
                    Some(other) if other.peer() == cx.peer => self.fetch(to, &other, cx),
                    Some(other) => cx.matched.push((to, other)),
                    None => {}
                }
            }
            Some(Recipient::Receive(slot, None)) => cx.requests.end(slot, Err(error)),
            Some(Recipient::Nobody) => {}
            None => {
                self.parked.remove(&rts);
                cx.matcher.withdraw(cx.peer, rts, &error);
            }
        }
    }
}

impl Protocol for Fetches {
    fn on_frame(&mut self, frame: &Inbound<'_>, cx: &mut Context<'_>) -> Result<(), Malformed> {
        match *frame {
            Inbound::Numbered(
                rts,
                Body::Rts {
                    envelope,
                    len,
                    revision,
                    keys,
                },
            ) => {
                cx.connection.check_credit(0, false)?;
                self.handle_rts(rts, &envelope, len, Keys::new(revision, keys), cx);
            }
            Inbound::Numbered(_, Body::Keys(rts, keys)) => self.handle_keys(rts, keys)?,
            Inbound::Numbered(_, Body::Withdraw(rts)) => self.handle_withdraw(rts, cx),
            Inbound::Data(_, part, bytes) if bytes.len() != part.len as usize => {
                return Err(Malformed::Length);
            }
            Inbound::Data(path, part, bytes) => {
                if let Some((index, offset)) = self.locate(path, part) {
                    self.all[index].write(offset, bytes);
                }
                self.handle_filled(path, part, cx)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// If the path had reads, its connection is closed before anything is assigned again.
    fn on_path_lost(&mut self, path: PathId, _: bool, cx: &mut Context<'_>) {
        while let Some(chunk) = self.lanes.get_mut(path).and_then(|it| it.chunks.pop_back()) {
            self.take_back(&chunk, cx.connection.route()[path].plan().remote);
        }
    }

    fn scope(&self) -> TransferKind {
        TransferKind::Incoming
    }

    fn abort(&mut self, error: &Error, cx: &mut Context<'_>) -> Vec<u32> {
        // Tickets go on, since data for these fetches may still come.
        let (tickets, mut failed) = (self.tickets, Vec::new());
        let fresh = Self {
            tickets,
            ..Self::default()
        };
        for (_, fetch) in std::mem::replace(self, fresh).all {
            match fetch.recipient() {
                Some(Recipient::Receive(slot, _)) => failed.push(slot),
                Some(Recipient::Nobody) => {}
                None => {
                    let lost = Payload::lost(error.clone(), fetch.message().0.len);
                    cx.matcher.complete(cx.peer, fetch.rts(), lost);
                }
            }
            let remains = fetch.into_remains();
            cx.memory.release(remains.pins);
            cx.memory.retire(remains.spill);
        }
        failed
    }

    fn is_idle(&self) -> bool {
        self.all.is_empty()
    }
}
