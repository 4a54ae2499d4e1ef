//! Messages from an endpoint to itself. They are copied, or past the budget wait in their buffers.

use rustc_hash::FxHashMap;

use super::context::{Context, Protocol, Recipient, TransferKind};
use super::queue::QueuedSend;
use crate::buffer::Outgoing;
use crate::error::{Error, ErrorKind};
use crate::matching::{Arrival, Payload};
use crate::message::Envelope;

#[derive(Default)]
pub(crate) struct Loopback {
    /// By request slot, which is also the waiting message's id.
    waiting: FxHashMap<u32, Outgoing>,
}

impl Loopback {
    /// Fails if a message with this envelope could neither be received nor wait.
    pub fn check_room(envelope: &Envelope, cx: &mut Context<'_>) -> Result<(), Error> {
        if cx.matcher.budget().admits(cx.peer, 0) || cx.matcher.has_receive(cx.peer, envelope) {
            return Ok(());
        }
        let text = "too many messages to this endpoint itself wait for a receive; receive them, or \
                    raise bml_unexpected_messages if it is set, and else bml_unexpected_budget";
        Err(Error::new(ErrorKind::Exhausted, text))
    }

    /// There must be [room](Self::check_room).
    pub fn send(&mut self, send: QueuedSend, cx: &mut Context<'_>) {
        let (bytes, peer) = (send.buffer.bytes(), cx.peer);
        let len = bytes.len() as u64;
        if cx.matcher.has_receive(peer, &send.envelope) || cx.matcher.budget().admits(peer, len) {
            cx.deliver(&send.envelope, bytes);
            cx.requests.end(send.slot, Ok(()));
        } else {
            let id = send.slot.into();
            self.waiting.insert(send.slot, send.buffer);
            cx.store(&send.envelope, Payload::Remote { id, len });
        }
        cx.connection.note_loopback();
    }

    /// Copies a waiting message from its send to its recipient.
    pub fn fetch(&mut self, recipient: Recipient, arrival: &Arrival, cx: &mut Context<'_>) {
        let send = arrival.remote_id().map(|id| id as u32);
        let Some((send, buffer)) = send.and_then(|send| self.waiting.remove_entry(&send)) else {
            return;
        };
        if let Recipient::Receive(slot, _) = recipient {
            (cx.requests).fill(slot, arrival.message(), arrival.order(), buffer.bytes());
        }
        cx.requests.end(send, Ok(()));
    }

    /// Takes a waiting send back.
    pub fn withdraw(&mut self, slot: u32, error: &Error, cx: &mut Context<'_>) {
        if self.waiting.remove(&slot).is_some() {
            cx.matcher.withdraw(cx.peer, slot.into(), error);
        }
    }

    pub fn buffers(&self) -> impl Iterator<Item = Outgoing> {
        self.waiting.values().copied()
    }
}

impl Protocol for Loopback {
    fn scope(&self) -> TransferKind {
        TransferKind::Queued
    }

    fn abort(&mut self, error: &Error, cx: &mut Context<'_>) -> Vec<u32> {
        if !self.waiting.is_empty() {
            cx.matcher.lose_remote(cx.peer, error);
        }
        self.waiting.drain().map(|(slot, _)| slot).collect()
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }
}
