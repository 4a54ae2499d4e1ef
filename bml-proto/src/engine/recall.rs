//! Takes a buffer back from an operation that is under way, without losing its message.

use btl_core::Fault;

use super::fetch::Recipient;
use super::ops::Stage;
use super::receive::{Payload, Stored, cancelled};
use super::send::Notice;
use super::{Chore, Engine};
use crate::health::bits;
use crate::matching::Arrival;
use crate::message::Space;
use crate::{Envelope, Error, ErrorKind, Operation};

impl Engine {
    /// Lets the reads into a receive's buffer come to an end, and says whether they have. It must
    /// be followed by [`give_up_receive`](Self::give_up_receive), unless the receive ends first.
    pub fn quiesce_receive(&mut self, operation: Operation) -> bool {
        let Some(&Stage::Fetching { peer, fetch }) = self.ops.stage(operation) else {
            return true;
        };
        let fetches = &mut self.peers[peer].channel.fetches;
        if fetches.get_mut(fetch).spill.is_some() {
            return true;
        }
        fetches.set_paused(fetch, true);
        self.rails_reading(peer, fetch) == 0
    }

    fn rails_reading(&self, peer: u32, fetch: usize) -> u16 {
        let route = &self.peers[peer].route;
        route.mask(|rail| rail.chunks.iter().any(|it| it.is_read && it.fetch == fetch))
    }

    /// Only closing its connection stops a read.
    pub(super) fn stop_reads(&mut self, peer: u32, rail: usize) {
        let fault = Fault::failed("it was closed to stop a read whose receive was given up");
        self.lose_rail(peer, rail, fault, true);
    }

    /// Ends a held receive in any state, and leaves any message that it had met for another.
    pub fn give_up_receive(&mut self, operation: Operation, space: Space) {
        let arrival = match self.ops.stage(operation) {
            Some(&Stage::Fetching { peer, fetch }) => {
                let arrival = self.detach_fetch(peer, fetch);
                self.ops.end(operation.slot, Err(cancelled()));
                self.ops.take(operation);
                Some(arrival)
            }
            _ => {
                self.cancel(operation);
                self.take_message_back(operation, space)
            }
        };
        arrival.into_iter().for_each(|it| self.put_back(it));
        self.finish();
    }

    /// The fetch goes on where it can, so that a caller with short deadlines still gets its message.
    fn detach_fetch(&mut self, peer: u32, index: usize) -> Arrival<Stored> {
        let fetches = &mut self.peers[peer].channel.fetches;
        if fetches.get_mut(index).spill.is_none() {
            bits(self.rails_reading(peer, index)).for_each(|rail| self.stop_reads(peer, rail));
            let fetch = self.peers[peer].channel.fetches.get_mut(index);
            self.chores.extend(fetch.pins.drain(..).map(Chore::Unpin));
            self.do_chores();
        }
        self.peers.mark_dirty(peer);
        let remote = &mut self.peers[peer];
        let fetch = remote.channel.fetches.get_mut(index);
        let Arrival {
            envelope,
            len,
            order,
            ..
        } = fetch.arrival;
        let payload = if fetch.move_to_spill(self.settings.unexpected.bytes) {
            remote.channel.fetches.set_paused(index, false);
            Payload::Fetching(index)
        } else {
            let fetch = (remote.channel.fetches).abort(index, &mut remote.route.rails);
            Payload::Offered(fetch.arrival.body)
        };
        Arrival {
            peer,
            envelope,
            len,
            order,
            body: self.given_back(peer, payload),
        }
    }

    fn take_message_back(&mut self, operation: Operation, space: Space) -> Option<Arrival<Stored>> {
        let (message, order, bytes) = self.ops.take_back(operation)?;
        let peer = message.peer.0;
        let cut = || {
            let what = format_args!(
                "sent a message of {} bytes, most of which was lost to a shorter receive that was \
                 then dropped; peek first to learn a length",
                message.len
            );
            Payload::Lost(self.peer_error(peer, ErrorKind::Cancelled, what))
        };
        Some(Arrival {
            peer,
            envelope: Envelope {
                space,
                tag: message.tag,
                data: message.data,
            },
            len: message.len,
            order,
            body: self.given_back(peer, bytes.map_or_else(cut, Payload::Here)),
        })
    }

    fn given_back(&self, peer: u32, payload: Payload) -> Stored {
        Stored {
            epoch: self.peers[peer].epoch,
            holds_credit: false,
            payload,
        }
    }

    /// Ends a held, [revocable](super::Tenure::Revocable) send that is unfinished. If the peer has
    /// had any of its bytes, the rest goes from a copy. If not, it is withdrawn, and this is false.
    pub fn recall_send(&mut self, operation: Operation) -> bool {
        let (Some(&Stage::Sending { peer, .. }), op) = (self.ops.stage(operation), operation.slot)
        else {
            return false;
        };
        let channel = &mut self.peers[peer].channel;
        let offered = channel.offers.iter_mut().find(|(_, it)| it.op == op);
        let (offer, begun) = match (offered, channel.queue.front_mut()) {
            (Some((seq, offered)), _) => {
                (Some(*seq), offered.pulled.then_some(&mut offered.buffer))
            }
            (None, Some(it)) if it.op == op && it.framed.is_some() => (None, Some(&mut it.buffer)),
            _ => (None, None),
        };
        if let Some(buffer) = begun {
            self.ops.abandon(op, Box::new(buffer.move_to_copy()));
            return true;
        }
        if let Some(offer) = offer {
            channel.offers.remove(&offer);
            self.notify(peer, Notice::Withdrawn(offer));
        } else if self.peers[peer].is_self {
            let epoch = self.peers[peer].epoch;
            self.withdraw_waiting(|it| {
                it.body.epoch == epoch
                    && matches!(it.body.payload, Payload::OwnSend { op: own, .. } if own == op)
            });
        }
        if !self.cancel(operation) {
            self.ops.end(op, Err(cancelled()));
        }
        self.ops.take(operation);
        false
    }

    pub(super) fn handle_withdrawn(&mut self, peer: u32, offer: u64) {
        let remote = &mut self.peers[peer];
        let epoch = remote.epoch;
        let Some(index) = remote.channel.fetches.find(offer) else {
            return self.withdraw_waiting(|it| {
                (it.peer, it.body.epoch) == (peer, epoch)
                    && matches!(&it.body.payload, Payload::Offered(offered) if offered.seq == offer)
            });
        };
        // An offer with keys is never withdrawn, unless the peer is broken.
        bits(self.rails_reading(peer, index)).for_each(|rail| self.stop_reads(peer, rail));
        let remote = &mut self.peers[peer];
        let fetch = (remote.channel.fetches).abort(index, &mut remote.route.rails);
        self.chores.extend(fetch.pins.into_iter().map(Chore::Unpin));
        self.doomed.extend(fetch.spill);
        self.peers.mark_dirty(peer);
        match fetch.recipient {
            Recipient::Receive(op, Some(posting)) => self.repost(op, posting),
            Recipient::Receive(op, None) => self.ops.end(op, Err(self.withdrawn(peer))),
            Recipient::Waiting(slot) => self.withdraw(slot),
            Recipient::Nobody => {}
        }
    }

    fn withdraw_waiting(&mut self, wanted: impl Fn(&Arrival<Stored>) -> bool) {
        if let Some(slot) = self.unexpected.search(wanted) {
            self.withdraw(slot);
        }
    }

    /// The message vanishes, unless it is claimed: its holder is then told.
    fn withdraw(&mut self, slot: u32) {
        let error = self.withdrawn(self.unexpected.get(slot).peer);
        self.unexpected.body_mut(slot).lose(&error);
        if self.unexpected.claim_on(slot).is_none() {
            let arrival = self.unexpected.take(slot);
            self.fill(Recipient::Nobody, arrival);
        }
    }

    fn withdrawn(&self, peer: u32) -> Error {
        let what = "withdrew the message at its send's deadline";
        self.peer_error(peer, ErrorKind::Cancelled, what)
    }
}
