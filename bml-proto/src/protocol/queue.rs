//! The sends to one peer that are not yet wholly in frames, in order.

use std::collections::VecDeque;

use super::context::{Context, Protocol, TransferKind};
use crate::buffer::Outgoing;
use crate::error::{Error, Result};
use crate::message::Envelope;
use crate::space::ContextKey;

/// A send that has begun, and has not ended.
#[derive(Debug, Clone, Copy)]
pub(crate) struct QueuedSend {
    /// Its request's slot.
    pub slot: u32,
    pub envelope: Envelope,
    pub buffer: Outgoing,
}

#[derive(Default)]
pub(super) struct SendQueue {
    /// Each with its place among all the sends that were ever queued.
    sends: VecDeque<(u64, QueuedSend)>,
    queued: u64,
    /// How much of the first is in frames, once it has begun to go eagerly.
    framed: Option<usize>,
    /// How many are bml's own.
    internal: usize,
}

impl SendQueue {
    /// Makes sure that the next push will not fail for want of memory.
    pub fn reserve(&mut self) -> Result<()> {
        self.sends.try_reserve(1).map_err(|_| Error::no_memory())
    }

    pub fn push(&mut self, send: QueuedSend) {
        self.internal += usize::from(send.envelope.space.is_internal());
        self.sends.push_back((self.queued, send));
        self.queued += 1;
    }

    /// A point for [`has_passed`](Self::has_passed), behind a context's sends so far.
    pub fn mark(&self, context: ContextKey) -> u64 {
        let last = (self.sends.iter()).rfind(|(_, it)| it.envelope.space.context() == context);
        last.map_or(0, |(place, _)| place + 1)
    }

    pub fn has_passed(&self, mark: u64) -> bool {
        self.sends.front().is_none_or(|(place, _)| *place >= mark)
    }

    /// The first send, and how much of it is in frames.
    pub fn first(&self) -> Option<(QueuedSend, Option<usize>)> {
        Some((self.sends.front()?.1, self.framed))
    }

    pub fn set_framed(&mut self, framed: usize) {
        self.framed = Some(framed);
    }

    /// The position of the oldest of bml's own sends.
    pub fn first_internal(&self) -> Option<(usize, QueuedSend)> {
        let sends = self.iter().enumerate().take_while(|_| self.internal > 0);
        (sends.map(|(at, send)| (at, *send))).find(|(_, it)| it.envelope.space.is_internal())
    }

    pub fn remove(&mut self, position: usize) {
        if let Some((_, send)) = self.sends.remove(position) {
            self.internal -= usize::from(send.envelope.space.is_internal());
            self.framed = self.framed.filter(|_| position > 0);
        }
        if self.sends.is_empty() {
            self.sends.shrink_to(128);
        }
    }

    /// Removes a send of which the peer has seen nothing.
    pub fn cancel(&mut self, slot: u32) -> bool {
        let position = self.iter().position(|send| send.slot == slot);
        let position = position.filter(|at| *at > 0 || self.framed.is_none());
        position.map(|position| self.remove(position)).is_some()
    }

    /// The buffer of this send, if some of it is in frames.
    pub fn begun(&mut self, slot: u32) -> Option<&mut Outgoing> {
        let (_, first) = self.sends.front_mut()?;
        (first.slot == slot && self.framed.is_some()).then_some(&mut first.buffer)
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueuedSend> {
        self.sends.iter().map(|(_, send)| send)
    }
}

impl Protocol for SendQueue {
    fn scope(&self) -> TransferKind {
        TransferKind::Queued
    }

    fn abort(&mut self, _: &Error, _: &mut Context<'_>) -> Vec<u32> {
        (self.framed, self.internal) = (None, 0);
        let sends = std::mem::take(&mut self.sends).into_iter();
        sends.map(|(_, send)| send.slot).collect()
    }

    fn is_idle(&self) -> bool {
        self.sends.is_empty()
    }
}
