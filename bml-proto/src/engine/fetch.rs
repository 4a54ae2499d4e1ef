//! The receiving side of a large message.
//!
//! The receiver cuts the message into chunks and gives each to whichever active rail is free, as
//! a read of the sender's memory or as a pull that the sender answers with data frames. A chunk
//! belongs to one rail at a time, and data for any other is discarded. So a rail that wakes up
//! late cannot write into a buffer that has been handed back.

use std::collections::VecDeque;

use btl_core::{Access, Class, Frame, Read, RegionId, Sent};
use slab::Slab;

use super::buffer::Spill;
use super::memory::Pin;
use super::ops::Stage;
use super::rails::Rail;
use super::receive::Payload;
use super::send::Notice;
use super::{Chore, Engine, Incoming, Notify};
use crate::channel::Malformed;
use crate::channel::frame::{Data, OfferedKey, Pull};
use crate::health::{Time, bits};
use crate::matching::{Arrival, Posting};

/// Enough to keep a rail busy with many messages that are just above the eager limit.
pub(super) const MOST_CHUNKS: usize = 64;

pub(super) struct Offer {
    pub seq: u64,
    /// The keys are good only while the sender's listing has this revision.
    pub revision: u32,
    pub keys: Vec<OfferedKey>,
}

/// Who gets a message once it is here.
#[derive(Clone, Copy)]
pub(super) enum Recipient {
    /// With what it accepts, if it is to wait again should the message be withdrawn.
    Receive(u32, Option<Posting>),
    /// Its receive was given up, and it waits in this slot among the unexpected messages.
    Waiting(u32),
    Nobody,
}

pub(super) struct Fetch {
    pub recipient: Recipient,
    pub arrival: Arrival<Offer>,
    /// The receive's, or the spill.
    buffer: Incoming,
    pub spill: Option<Spill>,
    /// No rail is given more of it, so that its reads come to an end.
    paused: bool,
    /// The bytes wanted, which are fewer than were offered if the buffer is short.
    len: usize,
    /// Everything before this has been given to a rail at least once.
    assigned: usize,
    /// Ranges taken back from rails, as offset and length.
    returned: Vec<(usize, usize)>,
    missing: usize,
    /// The buffer's registration with each module that reads into it, and its generation.
    targets: Vec<(u8, u32, RegionId)>,
    pub pins: Vec<Pin>,
    reads: Vec<(u8, u64)>,
}

impl Fetch {
    /// Goes on in memory of the engine's own, with what has come so far. No read may be in flight.
    /// False if the message is longer than both the buffer and `limit`, or there is no memory.
    pub fn move_to_spill(&mut self, limit: u64) -> bool {
        if self.spill.is_some() {
            return true;
        }
        let whole = self.arrival.len;
        let allowed = whole <= limit.max(self.buffer.len() as u64);
        let Some(mut spill) = allowed.then(|| Spill::new(whole as usize)).flatten() else {
            return false;
        };
        let mut room = spill.room();
        room.write(0, self.buffer.part(0, self.assigned).unwrap_or_default());
        self.missing += room.len() - self.len;
        (self.buffer, self.len, self.spill) = (room, room.len(), Some(spill));
        self.targets.clear();
        true
    }

    fn has_unassigned(&self) -> bool {
        self.assigned < self.len || !self.returned.is_empty()
    }

    fn next_range(&self, most: usize) -> (usize, usize) {
        let (offset, len) = self
            .returned
            .last()
            .copied()
            .unwrap_or((self.assigned, self.len - self.assigned));
        (offset, len.min(most))
    }

    fn assign(&mut self, len: usize) {
        match self.returned.pop() {
            Some((offset, whole)) if whole > len => self.returned.push((offset + len, whole - len)),
            Some(_) => {}
            None => self.assigned += len,
        }
    }
}

#[derive(Default)]
pub(super) struct Fetches {
    all: Slab<Fetch>,
    /// Those with ranges that no rail has, most pressing first.
    unassigned: VecDeque<usize>,
    tickets: u64,
}

impl Fetches {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Fetch> {
        self.unassigned.clear();
        self.all.drain()
    }

    /// Whether a receive waits for any of them.
    pub fn are_awaited(&self) -> bool {
        (self.all.iter()).any(|(_, it)| matches!(it.recipient, Recipient::Receive(..)))
    }

    pub fn get_mut(&mut self, index: usize) -> &mut Fetch {
        &mut self.all[index]
    }

    pub fn find(&self, offer: u64) -> Option<usize> {
        let found = self.all.iter().find(|(_, it)| it.arrival.body.seq == offer);
        found.map(|(index, _)| index)
    }

    pub fn set_paused(&mut self, index: usize, paused: bool) {
        self.unassigned.retain(|other| *other != index);
        self.all[index].paused = paused;
        if !paused && self.all[index].has_unassigned() {
            self.unassigned.push_front(index);
        }
    }

    /// Forgets a fetch that has no read in flight. Data that still comes for it is discarded.
    pub fn abort(&mut self, index: usize, rails: &mut [Rail]) -> Fetch {
        self.unassigned.retain(|other| *other != index);
        for rail in rails {
            rail.chunks.retain(|chunk| chunk.fetch != index);
        }
        self.all.remove(index)
    }

    /// Takes back what a rail still owes. If it had reads, its connection must be closed before
    /// anything is assigned again.
    pub fn reclaim(&mut self, rail: &mut Rail) {
        while let Some(chunk) = rail.chunks.pop_back() {
            self.take_back(&chunk, rail.plan.remote);
        }
    }

    fn take_back(&mut self, chunk: &Chunk, remote_module: u8) {
        let fetch = &mut self.all[chunk.fetch];
        if !fetch.has_unassigned() && !fetch.paused {
            self.unassigned.push_front(chunk.fetch);
        }
        // What has come stays, or a path that fails again and again would never finish a chunk.
        fetch.missing -= chunk.unbroken;
        (fetch.returned).push((chunk.offset + chunk.unbroken, chunk.len - chunk.unbroken));
        if chunk.is_read {
            // The key may be the cause, and pulling always works.
            fetch
                .arrival
                .body
                .keys
                .retain(|key| key.module != remote_module);
        }
    }
}

pub(super) struct Chunk {
    ticket: u64,
    pub fetch: usize,
    offset: usize,
    pub len: usize,
    filled: usize,
    /// How much of its start has come, without a gap.
    unbroken: usize,
    pub is_read: bool,
    /// Only while several rails are active.
    asked: Option<Time>,
}

impl Engine {
    pub(super) fn start_fetch(&mut self, recipient: Recipient, arrival: Arrival<Offer>) {
        let (peer, op) = match recipient {
            Recipient::Receive(op, _) => (arrival.peer, Some(op)),
            _ => (arrival.peer, None),
        };
        let buffer = op.map_or(Incoming::empty(), |op| self.ops.buffer(op));
        let len = arrival.len.min(buffer.len() as u64) as usize;
        let (returned, targets, pins, reads) = Default::default();
        let mut fetch = Fetch {
            recipient,
            arrival,
            buffer,
            spill: None,
            paused: false,
            len,
            assigned: 0,
            returned,
            missing: len,
            targets,
            pins,
            reads,
        };
        let keeps_whole = op.is_some_and(|op| matches!(self.ops.notify(op), Notify::HoldWhole));
        if keeps_whole && fetch.arrival.len > len as u64 {
            fetch.move_to_spill(self.settings.unexpected.bytes);
        }
        let (fetches, len) = (&mut self.peers[peer].channel.fetches, fetch.len);
        let fetch = fetches.all.insert(fetch);
        if let Some(op) = op {
            self.ops.set_stage(op, Stage::Fetching { peer, fetch });
        }
        match len {
            0 => self.end_fetch(peer, fetch),
            _ => fetches.unassigned.push_back(fetch),
        }
        self.peers.stir(peer);
        self.peers.mark_dirty(peer);
    }

    fn end_fetch(&mut self, peer: u32, index: usize) {
        let channel = &mut self.peers[peer].channel;
        let fetch = channel.fetches.all.remove(index);
        channel.notices.push_back(Notice::Done {
            offer: fetch.arrival.body.seq,
            reads: fetch.reads,
        });
        self.chores.extend(fetch.pins.into_iter().map(Chore::Unpin));
        let (message, order) = (fetch.arrival.message(), fetch.arrival.order);
        match (fetch.recipient, fetch.spill.map(Spill::into_bytes)) {
            (Recipient::Receive(op, _), None) => self.ops.end_receive(op, message, order),
            (Recipient::Receive(op, _), Some(bytes)) => self.ops.fill(op, message, order, &bytes),
            (Recipient::Waiting(slot), Some(bytes)) => {
                self.unexpected.body_mut(slot).payload = Payload::Here(bytes);
            }
            _ => {}
        }
    }

    /// Gives unassigned ranges to the active rails, for as long as they have room.
    pub(super) fn request_chunks(&mut self, peer: u32) {
        if self.peers[peer].channel.fetches.unassigned.is_empty() {
            return;
        }
        let mut free = self.peers[peer].route.active;
        let asked = (free.count_ones() > 1).then(|| self.now());
        while let Some(&index) = self.peers[peer].channel.fetches.unassigned.front() {
            let remote = &mut self.peers[peer];
            let (rails, fetch) = (&mut remote.route.rails, &remote.channel.fetches.all[index]);
            let bid = |at: usize| {
                let rail = &rails[at];
                let (quota, most) = match asked {
                    Some(_) => rail.pace.striped(fetch.len, rail.health.round_trip),
                    None => rail.pace.alone(),
                };
                let owed: usize = rail
                    .chunks
                    .iter()
                    .map(|chunk| chunk.len - chunk.filled)
                    .sum();
                let has_room = owed < quota && rail.chunks.len() < MOST_CHUNKS;
                (
                    rail.pace.time_for(owed + fetch.next_range(most).1),
                    at,
                    has_room.then_some(most),
                )
            };
            // If the quickest rail is full, waiting for it still beats using a slower one.
            let Some((_, rail, Some(most))) = bits(free).map(bid).min_by_key(|bid| bid.0) else {
                return;
            };
            for other in bits(free & !(1 << rail)) {
                if rails[other].chunks.is_empty() {
                    rails[other].pace.pass_over();
                }
            }
            if !self.request_chunk(peer, rail, index, most, asked) {
                free &= !(1 << rail);
            }
        }
    }

    /// False if the rail is busy.
    fn request_chunk(
        &mut self,
        peer: u32,
        rail: usize,
        index: usize,
        most: usize,
        asked: Option<Time>,
    ) -> bool {
        let readable = self.prepare_read(peer, rail, index);
        let remote = &mut self.peers[peer];
        let (rail, fetches) = (&mut remote.route.rails[rail], &mut remote.channel.fetches);
        let fetch = &mut fetches.all[index];
        let Some(link) = rail.link else { return false };
        let (offset, len) = fetch.next_range(most);
        let ticket = fetches.tickets;
        let sent = match readable.zip(fetch.buffer.span().part(offset, len)) {
            Some(((key, region), target)) => {
                let read = Read::new(
                    key.key,
                    key.base.wrapping_add(offset as u64),
                    target,
                    region,
                    ticket,
                );
                let mut start = || {
                    self.modules
                        .get(link.module)
                        .map(|module| module.read(link.conn, read))
                };
                rail.blocked.reads = rail.blocked.reads || start() != Some(Sent::Yes);
                !rail.blocked.reads
            }
            None => {
                let header = &Pull {
                    ticket,
                    offer: fetch.arrival.body.seq,
                    len: len as u32,
                    offset: offset as u64,
                }
                .encode();
                let frame = Frame {
                    header,
                    payload: &[],
                    class: Class::Control,
                };
                rail.blocked.control =
                    rail.blocked.control || !self.modules.send(link, frame, true);
                !rail.blocked.control
            }
        };
        if sent {
            let is_read = readable.is_some();
            rail.chunks.push_back(Chunk {
                ticket,
                fetch: index,
                offset,
                len,
                filled: 0,
                unbroken: 0,
                is_read,
                asked,
            });
            fetches.tickets = ticket + 1;
            fetch.assign(len);
            if !fetch.has_unassigned() {
                fetches.unassigned.pop_front();
            }
        }
        sent
    }

    /// The sender's key and our registration, if this rail can read the message.
    fn prepare_read(
        &mut self,
        peer: u32,
        rail: usize,
        index: usize,
    ) -> Option<(OfferedKey, RegionId)> {
        let remote = &self.peers[peer];
        let (rail, fetch) = (
            &remote.route.rails[rail],
            &remote.channel.fetches.all[index],
        );
        let plan = rail.plan;
        let key = *fetch
            .arrival
            .body
            .keys
            .iter()
            .find(|key| key.module == plan.remote)?;
        let can_read = rail
            .limits
            .read_lasting_from
            .or(rail.limits.read_transient_from)
            .is_some();
        if !can_read || remote.listing.as_ref()?.revision != fetch.arrival.body.revision {
            return None;
        }
        let generation = self.modules.slots[usize::from(plan.local)].generation;
        if let Some(&(.., region)) = fetch
            .targets
            .iter()
            .find(|target| (target.0, target.1) == (plan.local, generation))
        {
            return Some((key, region));
        }
        let pinned = self.pin(
            plan.local,
            fetch.buffer.span().part(0, fetch.len)?,
            Access::Target,
        );
        let fetch = &mut self.peers[peer].channel.fetches.all[index];
        let Some(pinned) = pinned else {
            fetch
                .arrival
                .body
                .keys
                .retain(|key| key.module != plan.remote);
            return None;
        };
        fetch.targets.push((plan.local, generation, pinned.region));
        fetch.pins.extend(pinned.transient);
        Some((key, pinned.region))
    }

    /// Where part of a pulled chunk goes, if this rail still owes it.
    pub(super) fn chunk_buffer(
        &mut self,
        peer: u32,
        rail: usize,
        ticket: u64,
        offset: usize,
        len: usize,
    ) -> Option<&mut [u8]> {
        let remote = &mut self.peers[peer];
        let chunk = remote.route.rails[rail]
            .chunks
            .iter()
            .find(|chunk| chunk.ticket == ticket)?;
        if chunk.is_read || offset + len > chunk.len {
            return None;
        }
        remote.channel.fetches.all[chunk.fetch]
            .buffer
            .part(chunk.offset + offset, len)
    }

    pub(super) fn handle_data(
        &mut self,
        peer: u32,
        rail: usize,
        data: Data,
        payload: &[u8],
    ) -> Result<(), Malformed> {
        if payload.len() != data.len as usize {
            return Err(Malformed("its length is wrong"));
        }
        if let Some(buffer) =
            self.chunk_buffer(peer, rail, data.ticket, data.offset as usize, payload.len())
        {
            buffer.copy_from_slice(payload);
        }
        self.chunk_filled(peer, rail, data.ticket, data.offset as usize, payload.len())
    }

    pub(super) fn chunk_filled(
        &mut self,
        peer: u32,
        rail: usize,
        ticket: u64,
        offset: usize,
        len: usize,
    ) -> Result<(), Malformed> {
        let remote = &mut self.peers[peer];
        remote.route.rails[rail].bytes_received += len as u64;
        let chunks = &mut remote.route.rails[rail].chunks;
        let Some(at) = chunks.iter().position(|chunk| chunk.ticket == ticket) else {
            return Ok(());
        };
        let chunk = &mut chunks[at];
        if chunk.is_read || offset.max(chunk.filled) + len > chunk.len {
            return Err(Malformed("it holds more than was asked for"));
        }
        chunk.filled += len;
        if offset == chunk.unbroken {
            chunk.unbroken += len;
        }
        remote.channel.watchdog.chunks_moved |= 1 << rail;
        if chunk.filled == chunk.len {
            self.end_chunk(peer, rail, at);
        }
        Ok(())
    }

    pub(super) fn handle_read_end(
        &mut self,
        peer: u32,
        rail_index: usize,
        token: u64,
        landed: bool,
    ) {
        let remote = &mut self.peers[peer];
        let rail = &mut remote.route.rails[rail_index];
        let Some(at) = rail.chunks.iter().position(|chunk| chunk.ticket == token) else {
            return;
        };
        rail.blocked.reads = false;
        remote.channel.watchdog.chunks_moved |= 1 << rail_index;
        if landed {
            let Chunk { fetch, len, .. } = rail.chunks[at];
            rail.bytes_received += len as u64;
            rail.bytes_read += len as u64;
            let reads = &mut remote.channel.fetches.all[fetch].reads;
            match reads
                .iter_mut()
                .find(|(rail, _)| usize::from(*rail) == rail_index)
            {
                Some((_, bytes)) => *bytes += len as u64,
                None => reads.push((rail_index as u8, len as u64)),
            }
            self.end_chunk(peer, rail_index, at);
        } else if let Some(chunk) = rail.chunks.remove(at) {
            remote.channel.fetches.take_back(&chunk, rail.plan.remote);
            self.peers.mark_dirty(peer);
        }
        self.hear(peer, rail_index);
    }

    fn end_chunk(&mut self, peer: u32, rail: usize, at: usize) {
        let Some(chunk) = self.peers[peer].route.rails[rail].chunks.remove(at) else {
            return;
        };
        if let Some(asked) = chunk.asked {
            let now = self.now();
            self.peers[peer].route.rails[rail]
                .pace
                .record(chunk.len, asked, now);
        }
        let fetch = &mut self.peers[peer].channel.fetches.all[chunk.fetch];
        fetch.missing -= chunk.len;
        if fetch.missing == 0 {
            self.end_fetch(peer, chunk.fetch);
        }
        self.peers.mark_dirty(peer);
    }
}
