//! Handles the frames that a module delivers. Nothing here calls a module.

use btl_core::wireup::Link;
use btl_core::{BULK_HEADER, Conn, Event, Fault, Sink};

use super::fetch::Offer;
use super::modules::Role;
use super::peers::Life;
use super::receive::Payload;
use super::{Chore, Engine};
use crate::channel::frame::{self, Body, Data, Frame, Numbered, Status};
use crate::channel::{Malformed, Order};
use crate::matching::Filter;
use crate::{Envelope, Received};

/// An eager message of several frames, of which the last has not come. It meets its receive only
/// when it is whole, so that no receive is ever left with a part.
pub(super) struct Assembly {
    envelope: Envelope,
    len: usize,
    bytes: Vec<u8>,
}

pub(super) struct Inlet<'a> {
    pub engine: &'a mut Engine,
    pub module: u8,
}

impl Inlet<'_> {
    /// The peer, the rail and the header of a data frame that is being received in place.
    fn data(&self, conn: Conn, header: &[u8]) -> Option<(u32, usize, Data)> {
        match (
            self.engine.modules.role(Link {
                module: self.module,
                conn,
            }),
            Frame::decode(header),
        ) {
            (Role::Rail { peer, rail }, Ok(Frame::Data(data, _))) => {
                Some((peer, usize::from(rail), data))
            }
            _ => None,
        }
    }
}

impl Sink for Inlet<'_> {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        let link = Link {
            module: self.module,
            conn,
        };
        match self.engine.modules.rail_of(link) {
            Some((peer, rail)) if self.engine.take_predicted(peer, rail, frame) => {}
            Some((peer, rail)) => self.engine.handle_rail_frame(peer, rail, frame),
            None => self.engine.handle_other_frame(link, frame),
        }
    }

    fn bulk_buffer(
        &mut self,
        conn: Conn,
        header: &[u8; BULK_HEADER],
        offset: usize,
    ) -> Option<&mut [u8]> {
        let (peer, rail, data) = self.data(conn, header)?;
        let len = (data.len as usize).checked_sub(offset)?;
        self.engine
            .chunk_buffer(peer, rail, data.ticket, data.offset as usize + offset, len)
    }

    fn bulk_filled(&mut self, conn: Conn, header: &[u8; BULK_HEADER], offset: usize, len: usize) {
        if let Some((peer, rail, data)) = self.data(conn, header) {
            self.engine.hear(peer, rail);
            let result = self.engine.chunk_filled(
                peer,
                rail,
                data.ticket,
                data.offset as usize + offset,
                len,
            );
            self.engine.check_frame(peer, rail, result);
        }
    }

    fn event(&mut self, event: Event) {
        if let Event::Incoming { conn, .. } = event {
            self.engine.modules.set_role(
                Link {
                    module: self.module,
                    conn,
                },
                Role::Handshake,
            );
        }
        self.engine
            .chores
            .push_back(Chore::Handle(self.module, event));
    }
}

impl Engine {
    #[inline]
    pub(super) fn hear(&mut self, peer: u32, rail: usize) {
        let remote = &mut self.peers[peer];
        remote.channel.watchdog.hear(rail);
        if !remote.stirred {
            self.peers.stir(peer);
        }
    }

    /// Header prediction, as in TCP. Takes the usual frame, which is the next in order and holds a
    /// whole message for a posted receive, and leaves any other to the general path. What it does
    /// before giving up is harmless to repeat.
    #[inline(always)]
    fn take_predicted(&mut self, peer: u32, rail: usize, bytes: &[u8]) -> bool {
        let (Some(whole), Some(remote)) = (frame::whole_message(bytes), self.peers.get_mut(peer))
        else {
            return false;
        };
        let (channel, len) = (&mut remote.channel, whole.payload.len() as u64);
        if !(remote.stirred
            && channel.assembly.is_none()
            && channel
                .inbound
                .predicts(frame::widen(whole.seq, channel.inbound.next()), len))
        {
            return false;
        }
        let ack = frame::widen(whole.ack, channel.outbound.acked());
        if ack != channel.outbound.acked() {
            let quiet = !channel.has_unsent() && matches!(remote.life, Life::Open);
            if !quiet || channel.outbound.handle_ack(ack) != Ok(true) {
                return false;
            }
            channel.watchdog.acks_moved = true;
            self.acks_taken += 1;
        }
        let names_peer = |filter: &Filter, _| filter.source.is_some();
        let Some((op, named)) = self.posted.take_match_as(peer, &whole.envelope, names_peer) else {
            return false;
        };
        self.arrivals += 1;
        let message = Received::new(peer, &whole.envelope, len);
        self.ops.fill(op, message, self.arrivals, whole.payload);
        channel.watchdog.hear(rail);
        channel.watchdog.messages_moved = true;
        remote.receives -= u32::from(named);
        remote.counters.messages_received += 1;
        remote.route.rails[rail].bytes_received += len;
        if channel.inbound.pass_predicted(len) {
            channel.status_due = true;
            self.peers.mark_dirty(peer);
        }
        true
    }

    #[inline(never)]
    fn handle_rail_frame(&mut self, peer: u32, rail: usize, bytes: &[u8]) {
        self.hear(peer, rail);
        let result = match Frame::decode(bytes) {
            Ok(Frame::Numbered(numbered)) => {
                self.peers[peer].route.rails[rail].bytes_received +=
                    numbered.body.payload_len() as u64;
                self.handle_numbered(peer, numbered, bytes)
            }
            Ok(Frame::Status(status)) => self.handle_status(peer, rail, status),
            Ok(Frame::Pull(pull)) => self.handle_pull(peer, rail, pull),
            Ok(Frame::Data(data, payload)) => self.handle_data(peer, rail, data, payload),
            Err(malformed) => Err(malformed),
        };
        self.check_frame(peer, rail, result);
    }

    #[cold]
    fn handle_other_frame(&mut self, link: Link, bytes: &[u8]) {
        match self.modules.role(link) {
            Role::Handshake => {
                let now = self.now();
                let for_channel = self.wireup.handle_frame(link, bytes, now);
                self.follow_wireup();
                if for_channel && let Role::Rail { peer, rail } = self.modules.role(link) {
                    self.handle_rail_frame(peer, usize::from(rail), bytes);
                }
            }
            Role::Retired { peer, epoch } if epoch == self.peers[peer].epoch => {
                if let Ok(Frame::Numbered(numbered)) = Frame::decode(bytes) {
                    // The connection is on its way out, so there is no rail left to fail.
                    self.handle_numbered(peer, numbered, bytes).ok();
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn check_frame(&mut self, peer: u32, rail: usize, result: Result<(), Malformed>) {
        if let Err(Malformed(why)) = result {
            self.lose_rail(
                peer,
                rail,
                Fault::failed(format_args!("the peer sent a bad frame: {why}")),
                true,
            );
        }
    }

    #[inline(always)]
    fn handle_numbered(
        &mut self,
        peer: u32,
        numbered: Numbered<'_>,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        let acked = self.peers[peer].channel.outbound.acked();
        self.handle_ack(peer, frame::widen(numbered.ack, acked))?;
        let remote = &mut self.peers[peer];
        let seq = frame::widen(numbered.seq, remote.channel.inbound.next());
        let order = remote.channel.inbound.order(seq);
        if numbered.ack_now || order == Order::Duplicate {
            remote.channel.status_due = true;
            self.peers.mark_dirty(peer);
        }
        match order {
            Order::Next => {
                self.deliver(peer, seq, numbered.body)?;
                match self.peers[peer].channel.inbound.advance() {
                    Some(early) => self.deliver_early(peer, early),
                    None => Ok(()),
                }
            }
            Order::Early => self.peers[peer]
                .channel
                .inbound
                .hold_early(seq, bytes, &mut self.pool),
            Order::Duplicate => {
                self.peers[peer].counters.duplicates += 1;
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn deliver_early(&mut self, peer: u32, first: Vec<u8>) -> Result<(), Malformed> {
        let mut next = Some(first);
        while let Some(bytes) = next {
            if let Frame::Numbered(numbered) = Frame::decode(&bytes)? {
                let seq = self.peers[peer].channel.inbound.next();
                self.deliver(peer, seq, numbered.body)?;
                if numbered.ack_now {
                    self.peers[peer].channel.status_due = true;
                    self.peers.mark_dirty(peer);
                }
            }
            self.pool.give(bytes);
            next = self.peers[peer].channel.inbound.advance();
        }
        Ok(())
    }

    #[inline]
    fn handle_ack(&mut self, peer: u32, ack: u64) -> Result<(), Malformed> {
        let remote = &mut self.peers[peer];
        let channel = &mut remote.channel;
        if channel.outbound.handle_ack(ack)? {
            channel.watchdog.acks_moved = true;
            self.acks_taken += 1;
            // With nothing waiting, the frames are released by the next send or tick.
            if channel.has_unsent() || !matches!(remote.life, Life::Open) {
                self.peers.mark_dirty(peer);
            }
        }
        Ok(())
    }

    fn handle_status(&mut self, peer: u32, rail: usize, status: Status) -> Result<(), Malformed> {
        self.handle_ack(peer, status.ack)?;
        self.peers[peer].channel.outbound.handle_grant(status.grant);
        self.peers.mark_dirty(peer);
        self.handle_signal(peer, rail, status.signal);
        Ok(())
    }

    #[inline(always)]
    fn deliver(&mut self, peer: u32, seq: u64, body: Body<'_>) -> Result<(), Malformed> {
        let Body::Eager {
            envelope,
            len,
            payload,
        } = body
        else {
            return self.deliver_other(peer, seq, body);
        };
        self.admit(peer, len.into())?;
        if payload.len() < len as usize {
            self.peers[peer].channel.assembly = Some(Assembly {
                envelope,
                len: len as usize,
                bytes: self.pool.take(len as usize),
            });
            return self.assemble(peer, payload);
        }
        if let Some((op, _)) = self.match_arrival(peer, &envelope) {
            self.arrivals += 1;
            let message = Received::new(peer, &envelope, len.into());
            self.ops.fill(op, message, self.arrivals, payload);
            self.consume(peer, len.into());
        } else {
            let payload = Payload::Here(self.pool.copy(payload));
            let arrival = self.new_arrival(peer, envelope, len.into(), payload);
            self.store(arrival);
        }
        Ok(())
    }

    fn deliver_other(&mut self, peer: u32, seq: u64, body: Body<'_>) -> Result<(), Malformed> {
        match body {
            Body::Eager { .. } => {}
            Body::More(payload) => self.assemble(peer, payload)?,
            Body::Offer {
                envelope,
                len,
                revision,
                keys,
            } => {
                self.admit(peer, 0)?;
                let offer = Offer {
                    seq,
                    revision,
                    keys: frame::offered_keys(keys),
                };
                self.arrive(peer, envelope, len, Payload::Offered(offer));
            }
            Body::Done { offer, reads } => self.handle_done(peer, offer, reads),
            Body::Listing(bytes) => self.handle_listing(peer, bytes)?,
            Body::Withdrawn(offer) => self.handle_withdrawn(peer, offer),
            Body::Closing(closing) => self.handle_closing(peer, closing),
            Body::Goodbye => self.handle_goodbye(peer),
        }
        Ok(())
    }

    #[inline]
    fn admit(&mut self, peer: u32, eager_bytes: u64) -> Result<(), Malformed> {
        let remote = &mut self.peers[peer];
        if remote.channel.assembly.is_some() {
            return Err(Malformed("it starts a message inside another"));
        }
        remote.channel.inbound.admit(eager_bytes)?;
        remote.channel.watchdog.messages_moved = true;
        remote.counters.messages_received += 1;
        Ok(())
    }

    fn assemble(&mut self, peer: u32, payload: &[u8]) -> Result<(), Malformed> {
        let slot = &mut self.peers[peer].channel.assembly;
        let assembly = slot
            .as_mut()
            .filter(|assembly| payload.len() <= assembly.len - assembly.bytes.len());
        let assembly = assembly.ok_or(Malformed("it continues no message, or overruns one"))?;
        assembly.bytes.extend_from_slice(payload);
        if let Some(whole) = slot.take_if(|whole| whole.bytes.len() == whole.len) {
            let payload = Payload::Here(whole.bytes);
            self.arrive(peer, whole.envelope, whole.len as u64, payload);
        }
        Ok(())
    }
}
