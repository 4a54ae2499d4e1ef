//! Turns sends into numbered frames, and sends a peer whatever it is owed.

use btl_core::wireup::Link;
use btl_core::{Class, Frame};

use super::modules::Modules;
use super::ops::Stage;
use super::peers::{Life, Remote};
use super::serve::Offered;
use super::{Chore, Engine, Notify, Outgoing};
use crate::channel::Pool;
use crate::channel::frame::{self, Closing, EAGER_LEN, PREFIX_LEN, STATUS_LEN, Signal, Status};
use crate::health::{MOST_PADDING, trial_padding};
use crate::{Envelope, ErrorKind, Operation, Result};

const PADDING: &[u8] = &[0; MOST_PADDING];

/// A send that is not yet wholly in frames.
pub(super) struct Queued {
    pub op: u32,
    /// Its place among the peer's sends.
    pub number: u64,
    pub envelope: Envelope,
    pub buffer: Outgoing,
    /// How much payload is in frames, once it has begun to go eagerly.
    pub framed: Option<usize>,
}

/// A numbered frame of the channel's own. It needs no credit, and overtakes queued sends.
pub(super) enum Notice {
    Done { offer: u64, reads: Vec<(u8, u64)> },
    Withdrawn(u64),
    Listing,
    Closing(Closing),
    Goodbye,
}

impl Remote {
    /// Numbers a frame and gives it to the rail. With no rail it is held for the first one.
    #[inline(always)]
    fn emit(
        &mut self,
        modules: &mut Modules,
        pool: &mut Pool,
        header: &mut [u8],
        payload: &[u8],
        gather: bool,
    ) -> bool {
        let (outbound, inbound) = (&mut self.channel.outbound, &mut self.channel.inbound);
        let (seq, len) = (outbound.next(), header.len() + payload.len());
        if !outbound.has_room(len) {
            return false;
        }
        let Some(lane) = self.route.lane else {
            frame::stamp(header, seq, inbound.next(), true);
            outbound.hold(seq, [header, payload], pool);
            outbound.commit(len, true);
            return true;
        };
        let rail = &mut self.route.rails[usize::from(lane.rail)];
        if rail.blocked.kept || outbound.has_backlog() {
            return false;
        }
        let ask = outbound.should_ask(lane.ack_pace);
        frame::stamp(header, seq, inbound.next(), ask);
        if !modules.send(
            lane.link,
            Frame {
                header,
                payload,
                class: Class::Kept(seq as u32),
            },
            gather,
        ) {
            rail.blocked.kept = true;
            if rail.limits.kept_frames != u32::MAX || rail.limits.kept_bytes != u32::MAX {
                rail.ask_for_room(outbound);
            }
            return false;
        }
        rail.keeps = true;
        rail.bytes_sent += payload.len() as u64;
        outbound.commit(len, ask);
        inbound.ack_sent();
        true
    }

    /// Lets the modules free what has been acknowledged.
    #[inline]
    fn release(&mut self, modules: &mut Modules) {
        let acked = self.channel.outbound.acked();
        if std::mem::replace(&mut self.channel.released, acked) == acked {
            return;
        }
        let confirmed = self.channel.outbound.is_confirmed();
        for rail in self.route.rails.iter_mut().filter(|rail| rail.keeps) {
            if let Some(link) = rail.link
                && let Some(module) = modules.get(link.module)
            {
                module.release(link.conn, acked as u32);
            }
            (rail.keeps, rail.blocked.kept) = (!confirmed, false);
        }
    }

    /// Gives the connection to take frames back from, if they stand in the way of earlier ones.
    fn replay(&mut self, modules: &mut Modules, pool: &mut Pool) -> Option<Link> {
        let lane = self.route.lane?;
        let rail = &mut self.route.rails[usize::from(lane.rail)];
        if !self.channel.outbound.has_backlog() {
            return None;
        }
        // The peer cannot acknowledge past a gap, so buffers that hold later frames never come free.
        if std::mem::take(&mut rail.ahead) && rail.keeps {
            (rail.keeps, rail.blocked.kept) = (false, false);
            return Some(lane.link);
        }
        if rail.blocked.kept {
            return None;
        }
        self.channel.outbound.drain_backlog(pool, |seq, bytes| {
            let sent = modules.send(
                lane.link,
                Frame {
                    header: bytes,
                    payload: &[],
                    class: Class::Kept(seq as u32),
                },
                true,
            );
            if sent && let Ok(frame::Frame::Numbered(numbered)) = frame::Frame::decode(bytes) {
                rail.bytes_sent += numbered.body.payload_len() as u64;
            }
            (rail.keeps, rail.blocked.kept) = (rail.keeps | sent, !sent);
            if sent {
                rail.asked_at = None;
            }
            sent
        });
        rail.ask_for_room(&self.channel.outbound);
        None
    }

    fn send_statuses(&mut self, modules: &mut Modules) {
        if std::mem::take(&mut self.channel.status_due)
            && let Some(rail) = self.route.status_rail()
            && rail.signals.is_empty()
        {
            rail.signal(Signal::Plain);
        }
        let inbound = &mut self.channel.inbound;
        for rail in &mut self.route.rails {
            while let (Some(link), Some(&signal), false) =
                (rail.link, rail.signals.first(), rail.blocked.control)
            {
                let header = Status {
                    ack: inbound.next(),
                    grant: inbound.grant(),
                    signal,
                }
                .encode();
                let padding = match signal {
                    Signal::Trial(stamp) | Signal::Echo(stamp) => {
                        trial_padding(stamp).min(rail.limits.max_frame as usize - STATUS_LEN)
                    }
                    _ => 0,
                };
                let frame = Frame {
                    header: &header,
                    payload: &PADDING[..padding],
                    class: Class::Control,
                };
                rail.blocked.control = !modules.send(link, frame, true);
                if !rail.blocked.control {
                    rail.signals.remove(0);
                    if rail.is_up() {
                        inbound.ack_sent();
                        inbound.grant_sent();
                    }
                }
            }
        }
    }
}

impl Engine {
    /// Sends a small message at once if nothing stands in its way. The buffer is not kept.
    #[inline(always)]
    pub fn try_send(&mut self, peer: u32, envelope: &Envelope, bytes: &[u8]) -> bool {
        let Some(remote) = self.peers.get_mut(peer) else {
            return false;
        };
        let clear = matches!(remote.life, Life::Open)
            && !remote.losses.has_gap()
            && remote.route.lane.is_some()
            && remote.channel.queue.is_empty()
            && bytes.len() <= remote.eager_limit.min(remote.max_frame - EAGER_LEN)
            && remote.channel.outbound.may_send_eagerly(bytes.len());
        // The first send after a poll leaves at once. Those that follow it are a burst.
        let gather = self.gathers && remote.sent_in_turn == self.schedule.turn;
        let header = &mut frame::eager(envelope, bytes.len() as u32);
        if !(clear && remote.emit(&mut self.modules, &mut self.pool, header, bytes, gather)) {
            return false;
        }
        remote.sent_in_turn = self.schedule.turn;
        remote.channel.outbound.spend(bytes.len());
        remote.counters.messages_sent += 1;
        remote.release(&mut self.modules);
        if !remote.stirred {
            self.peers.stir(peer);
        }
        true
    }

    /// Starts a send that [`try_send`](Self::try_send) would not take.
    pub fn send(
        &mut self,
        peer: u32,
        envelope: Envelope,
        buffer: Outgoing,
        notify: Notify,
    ) -> Result<Operation> {
        self.check_open()?;
        self.enliven(peer)?;
        self.engage(peer, true);
        self.finish();
        self.check_sendable(peer)?;
        if self.peers[peer].is_self {
            return self.send_to_self(peer, envelope, buffer, notify);
        }
        let operation = self.ops.begin(
            Stage::Sending {
                peer,
                tag: envelope.tag,
                len: buffer.bytes().len(),
            },
            notify,
        )?;
        let remote = &mut self.peers[peer];
        let gather = self.gathers && remote.sent_in_turn == self.schedule.turn;
        remote.sent_in_turn = self.schedule.turn;
        let number = remote.sends_queued;
        remote.sends_queued += 1;
        remote.channel.queue.push_back(Queued {
            op: operation.slot,
            number,
            envelope,
            buffer,
            framed: None,
        });
        self.peers.stir(peer);
        self.service(peer);
        if !gather {
            self.modules.flush();
        }
        Ok(operation)
    }

    fn check_sendable(&mut self, peer: u32) -> Result<()> {
        let remote = &mut self.peers[peer];
        let closing = remote.channel.heard_closing.as_ref();
        if let Some(error) = remote
            .refusal()
            .or(closing.map(|(_, error)| error))
            .cloned()
        {
            remote.losses.explain(&error);
            return Err(error);
        }
        remote.losses.report_gap()?;
        match remote.life {
            Life::Open => Ok(()),
            _ => Err(self.peer_error(peer, ErrorKind::PeerClosed, "is being removed")),
        }
    }

    /// Sends the peer all that it is owed and that the rails will take. It stays gathered.
    pub(super) fn service(&mut self, peer: u32) {
        let remote = &mut self.peers[peer];
        if matches!(remote.life, Life::Ended(_)) {
            return;
        }
        remote.release(&mut self.modules);
        if let Some(link) = remote.replay(&mut self.modules, &mut self.pool) {
            self.chores.push_back(Chore::Salvage(link));
        }
        self.send_notices(peer);
        while self.send_queued(peer) {}
        self.request_chunks(peer);
        self.peers[peer].send_statuses(&mut self.modules);
        self.serve_pulls(peer);
        self.advance_goodbye(peer);
    }

    fn send_notices(&mut self, peer: u32) {
        let remote = &mut self.peers[peer];
        while let Some(notice) = remote.channel.notices.front() {
            let mut bytes = self.pool.take(0);
            match notice {
                Notice::Done { offer, reads } => frame::done(&mut bytes, *offer, reads),
                Notice::Listing => frame::listing(&mut bytes, &self.listing.encode()),
                Notice::Withdrawn(offer) => frame::withdrawn(&mut bytes, *offer),
                Notice::Closing(closing) => frame::closing(&mut bytes, *closing),
                Notice::Goodbye => frame::goodbye(&mut bytes),
            }
            let sent = remote.emit(&mut self.modules, &mut self.pool, &mut bytes, &[], true);
            self.pool.give(bytes);
            if !sent {
                return;
            }
            remote.channel.notices.pop_front();
        }
    }

    /// Sends the next frame of the oldest queued send. False if it has to wait.
    fn send_queued(&mut self, peer: u32) -> bool {
        let remote = &mut self.peers[peer];
        let Some(&Queued {
            op,
            envelope,
            buffer,
            framed,
            ..
        }) = remote.channel.queue.front()
        else {
            return false;
        };
        if remote.channel.said_goodbye {
            return false;
        }
        // With no keeper to finish connecting, a send that returned now might never leave.
        if !self.gathers && remote.route.lane.is_none() {
            return false;
        }
        let bytes = buffer.bytes();
        let outbound = &remote.channel.outbound;
        let small = bytes.len() <= remote.eager_limit;
        let (modules, pool) = (&mut self.modules, &mut self.pool);
        let (sent, framed) = match framed {
            Some(framed) => {
                let end = bytes.len().min(framed + remote.max_frame - PREFIX_LEN);
                (
                    remote.emit(modules, pool, &mut frame::more(), &bytes[framed..end], true),
                    end,
                )
            }
            None if small && outbound.may_send_eagerly(bytes.len()) => {
                let end = bytes.len().min(remote.max_frame - EAGER_LEN);
                let header = &mut frame::eager(&envelope, bytes.len() as u32);
                (remote.emit(modules, pool, header, &bytes[..end], true), end)
            }
            // The peer's real budget is on its way, and is probably enough.
            None if !outbound.has_grant() => return false,
            None if outbound.may_send_header() => {
                return self.send_offer(peer, op, &envelope, buffer);
            }
            None => {
                self.report_backpressure(peer);
                return false;
            }
        };
        if sent && framed == bytes.len() {
            remote.channel.queue.pop_front();
            remote.channel.outbound.spend(bytes.len());
            remote.counters.messages_sent += 1;
            self.ops.end(op, Ok(()));
        } else if sent && let Some(queued) = remote.channel.queue.front_mut() {
            queued.framed = Some(framed);
        }
        sent
    }

    fn send_offer(&mut self, peer: u32, op: u32, envelope: &Envelope, buffer: Outgoing) -> bool {
        // The keys depend on the active rails, and registering in vain is costly.
        let route = &self.peers[peer].route;
        if route
            .lane
            .is_none_or(|lane| route.rails[usize::from(lane.rail)].blocked.kept)
        {
            return false;
        }
        let (keys, pins) = self.expose(peer, buffer);
        let mut bytes = self.pool.take(0);
        frame::offer(
            &mut bytes,
            envelope,
            buffer.bytes().len() as u64,
            self.listing.revision,
            &keys,
        );
        let remote = &mut self.peers[peer];
        let seq = remote.channel.outbound.next();
        let sent = remote.emit(&mut self.modules, &mut self.pool, &mut bytes, &[], true);
        self.pool.give(bytes);
        if sent {
            remote.channel.queue.pop_front();
            remote.channel.outbound.spend_header();
            remote.counters.messages_sent += 1;
            remote.channel.offers.insert(
                seq,
                Offered {
                    op,
                    buffer,
                    pins,
                    pulled: false,
                },
            );
        } else {
            pins.into_iter().for_each(|pin| self.unpin(pin));
        }
        sent
    }

    fn report_backpressure(&mut self, peer: u32) {
        let channel = &mut self.peers[peer].channel;
        // Until everything is acknowledged, the peer may merely be behind with its grants.
        if channel.outbound.is_confirmed()
            && !std::mem::replace(&mut channel.warned_of_backpressure, true)
        {
            bml_host::log_later!(
                WARN,
                "{}: too many messages wait there for a receive, so further sends wait here; \
                 have it receive them, or raise its bml_unexpected_messages",
                self.peers.pair_name(peer)
            );
        }
    }
}
