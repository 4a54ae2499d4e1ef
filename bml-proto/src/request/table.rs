//! The table of operations. An operation's slot names it to the other parts.

use std::task::Waker;

use rustc_hash::FxHashMap;

use super::completion::{Completion, CompletionQueue, QueueId};
use crate::buffer::Incoming;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Operation, Peer, Received};
use crate::waits::ends;

const NO_SLOT: u32 = u32::MAX;

/// The message for a receive, and `None` for a send.
pub type Outcome = Result<Option<Received>>;

/// What to do when an operation ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notify {
    /// Keep the outcome until it is taken.
    Hold,
    /// The same, for a receive that may be given up after it has ended. If its message is too long,
    /// all of it is kept until then.
    HoldWhole,
    /// The same, for a receive without a buffer. Its message is kept, however long it is.
    Keep,
    /// Queue a completion with this token.
    Queue(QueueId, u64),
    /// Nobody is waiting.
    Nobody,
}

impl Notify {
    /// Queue a completion for the endpoint's first reader.
    pub const fn queue(token: u64) -> Self {
        Self::Queue(QueueId(0), token)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Stage {
    Free,
    Sending {
        peer: u32,
        tag: u64,
        len: usize,
    },
    /// A one-sided operation.
    Accessing {
        peer: u32,
        len: u64,
    },
    /// A receive or a probe.
    Posted,
    /// A flush, or a wait for an event.
    Watching,
    /// It has met a message of this peer's, whose frames are still coming.
    Assembling {
        peer: u32,
    },
    /// It has met a large one.
    Fetching {
        peer: u32,
        fetch: usize,
    },
    Sent,
    Received(Received),
    Failed,
}

impl Stage {
    #[inline(always)]
    fn is_unfinished(&self) -> bool {
        !matches!(
            self,
            Self::Free | Self::Sent | Self::Received(_) | Self::Failed
        )
    }
}

/// Plain data, so that the fast path has nothing to drop. What is rare is kept beside it.
#[derive(Clone, Copy)]
struct Slot {
    /// 0 while it is free.
    generation: u32,
    next_free: u32,
    notify: Notify,
    buffer: Incoming,
    stage: Stage,
    /// That of the message which a receive has had.
    order: u64,
}

pub(crate) struct Requests {
    slots: Vec<Slot>,
    first_free: u32,
    /// How many more may begin, if no completion is waiting.
    room: usize,
    limit: usize,
    /// Always odd. It starts anywhere, so that one endpoint's names mean nothing to another.
    generation: u32,
    /// Counts the things that a waiting caller would want to look at.
    news: u64,
    completions: CompletionQueue,
    wakers: FxHashMap<u32, Waker>,
    woken: Vec<Waker>,
    errors: FxHashMap<u32, Error>,
    /// Messages that were too long for a [`Notify::HoldWhole`], and those of a [`Notify::Keep`].
    uncut: FxHashMap<u32, Vec<u8>>,
    /// The buffers of operations that nobody waits for.
    orphans: FxHashMap<u32, Box<dyn Send>>,
    /// Dropping a buffer runs the application's code, so that is left to the caller.
    abandoned: Vec<Box<dyn Send>>,
}

impl Requests {
    pub fn new(limit: u32, seed: u32) -> Self {
        Self {
            slots: Vec::new(),
            first_free: NO_SLOT,
            room: limit as usize,
            limit: limit as usize,
            generation: seed | 1,
            news: 0,
            completions: CompletionQueue::default(),
            wakers: FxHashMap::default(),
            woken: Vec::new(),
            errors: FxHashMap::default(),
            uncut: FxHashMap::default(),
            orphans: FxHashMap::default(),
            abandoned: Vec::new(),
        }
    }

    pub fn begin_receive(&mut self, buffer: Incoming, notify: Notify) -> Result<Operation> {
        self.begin(Stage::Posted, buffer, notify)
    }

    pub fn begin_send(&mut self, sending: Stage, notify: Notify) -> Result<Operation> {
        self.begin(sending, Incoming::empty(), notify)
    }

    fn begin(&mut self, stage: Stage, buffer: Incoming, notify: Notify) -> Result<Operation> {
        loop {
            match self.try_begin(stage, buffer, notify) {
                Some(operation) => return Ok(operation),
                None => self.make_room()?,
            }
        }
    }

    /// `None` if the table must grow first, or is at its limit.
    #[inline(always)]
    pub fn try_begin(
        &mut self,
        stage: Stage,
        buffer: Incoming,
        notify: Notify,
    ) -> Option<Operation> {
        let slot = self.first_free;
        let entry =
            (self.slots.get_mut(slot as usize)).filter(|_| self.room > self.completions.total())?;
        let generation = self.generation.wrapping_add(2);
        (self.generation, self.first_free) = (generation, entry.next_free);
        self.room -= 1;
        (entry.generation, entry.notify) = (generation, notify);
        (entry.stage, entry.buffer) = (stage, buffer);
        Some(Operation { slot, generation })
    }

    #[cold]
    fn make_room(&mut self) -> Result<()> {
        let count = self.limit - self.room + self.completions.total();
        if count >= self.limit {
            let text = format!(
                "{} operations are unfinished; wait for some, or raise bml_max_operations",
                self.limit
            );
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        self.slots.try_reserve(1).map_err(|_| Error::no_memory())?;
        self.first_free = self.slots.len() as u32;
        self.slots.push(Slot {
            generation: 0,
            next_free: NO_SLOT,
            notify: Notify::Hold,
            buffer: Incoming::empty(),
            stage: Stage::Free,
            order: 0,
        });
        Ok(())
    }

    /// The stage of an operation, unless its outcome has been handed over.
    #[inline(always)]
    pub fn stage(&self, operation: Operation) -> Option<&Stage> {
        let slot = self.slots.get(operation.slot as usize)?;
        (slot.generation == operation.generation).then_some(&slot.stage)
    }

    #[inline(always)]
    pub fn has_ended(&self, operation: Operation) -> bool {
        !self.stage(operation).is_some_and(Stage::is_unfinished)
    }

    #[inline(always)]
    pub fn buffer(&self, slot: u32) -> Incoming {
        self.slots[slot as usize].buffer
    }

    /// Whether anyone will see the operation end.
    pub fn is_watched(&self, slot: u32) -> bool {
        self.slots[slot as usize].notify != Notify::Nobody
    }

    /// Up to what length a message that is too long for the receive must be kept whole.
    pub fn whole_up_to(&self, slot: u32, usual: u64) -> u64 {
        match self.slots[slot as usize].notify {
            Notify::HoldWhole => usual,
            Notify::Keep => u64::MAX,
            _ => 0,
        }
    }

    /// Moves an unfinished receive on, or back.
    pub fn set_stage(&mut self, slot: u32, stage: Stage) {
        self.slots[slot as usize].stage = stage;
    }

    /// Ends a receive with a message that is here whole.
    pub fn fill(&mut self, slot: u32, message: Received, order: u64, payload: &[u8]) {
        self.fill_in_order(slot, message, || order, payload);
    }

    /// The same from a vector, which comes back unless the receive keeps it.
    pub fn fill_from(
        &mut self,
        slot: u32,
        message: Received,
        order: u64,
        payload: Vec<u8>,
    ) -> Option<Vec<u8>> {
        if self.slots[slot as usize].notify != Notify::Keep {
            self.fill(slot, message, order, &payload);
            return Some(payload);
        }
        self.uncut.insert(slot, payload);
        self.succeed(slot, message, || order);
        None
    }

    /// The same, asking for the message's order only if it could be given back.
    #[inline(always)]
    pub fn fill_in_order(
        &mut self,
        slot: u32,
        message: Received,
        order: impl FnOnce() -> u64,
        payload: &[u8],
    ) {
        let mut buffer = self.buffer(slot);
        let Some(room) = buffer.part(0, payload.len()) else {
            return self.fill_short(
                slot,
                (message.peer, message.tag, message.data),
                order(),
                payload,
            );
        };
        self.succeed(slot, message, order);
        // Last, so that nothing need be kept across a call of `memcpy`.
        btl_core::copy(room, payload);
    }

    #[cold]
    fn fill_short(&mut self, slot: u32, from: (Peer, u64, Option<u64>), order: u64, bytes: &[u8]) {
        let ((peer, tag, data), len) = (from, bytes.len() as u64);
        let message = Received {
            peer,
            tag,
            data,
            len,
        };
        self.buffer(slot).write(0, bytes);
        match self.slots[slot as usize].notify {
            Notify::Keep => return drop(self.fill_from(slot, message, order, bytes.to_vec())),
            Notify::HoldWhole => drop(self.uncut.insert(slot, bytes.to_vec())),
            _ => {}
        }
        self.end_receive(slot, message, order);
    }

    pub fn end_probe(&mut self, slot: u32, message: Received) {
        self.succeed(slot, message, || 0);
    }

    /// Ends a receive whose buffer holds as much of the message as fits.
    pub fn end_receive(&mut self, slot: u32, message: Received, order: u64) {
        let room = self.buffer(slot).len();
        if message.len <= room as u64 {
            return self.succeed(slot, message, || order);
        }
        let entry = &mut self.slots[slot as usize];
        entry.order = order;
        let error = match entry.notify {
            Notify::Keep => Error::no_memory_for(message),
            _ => Error::truncated(message, room),
        };
        self.end(slot, Err(error));
    }

    #[inline(always)]
    fn succeed(&mut self, slot: u32, message: Received, order: impl FnOnce() -> u64) {
        let entry = &mut self.slots[slot as usize];
        self.news += 1;
        if let Notify::Queue(queue, token) = entry.notify {
            (entry.generation, entry.stage) = (0, Stage::Free);
            entry.next_free = std::mem::replace(&mut self.first_free, slot);
            self.room += 1;
            (self.completions).push(queue, || Completion::new(token, Ok(Some(message))));
        } else {
            (entry.stage, entry.order) = (Stage::Received(message), order());
            self.wake(slot);
        }
    }

    pub fn is_access(&self, slot: u32) -> bool {
        matches!(self.slots[slot as usize].stage, Stage::Accessing { .. })
    }

    /// Queues a completion that no operation of ours began. False if too many are unread.
    pub fn announce(&mut self, (queue, token): (QueueId, u64), notice: Received) -> bool {
        let has_room = self.room > self.completions.total();
        if has_room {
            self.news += 1;
            (self.completions).push(queue, || Completion::new(token, Ok(Some(notice))));
        }
        has_room
    }

    /// Ends a send or a one-sided operation, or fails any operation.
    pub fn end(&mut self, slot: u32, result: Result<()>) {
        self.news += 1;
        self.wake(slot);
        let entry = &mut self.slots[slot as usize];
        match (entry.notify, result) {
            (Notify::Hold | Notify::HoldWhole | Notify::Keep, Ok(())) => entry.stage = Stage::Sent,
            (Notify::Hold | Notify::HoldWhole | Notify::Keep, Err(error)) => {
                entry.stage = Stage::Failed;
                self.errors.insert(slot, error);
            }
            (Notify::Queue(queue, token), result) => {
                self.release(slot);
                (self.completions).push(queue, || Completion::new(token, result.map(|()| None)));
            }
            (Notify::Nobody, _) => {
                self.abandoned.extend(self.orphans.remove(&slot));
                self.release(slot);
            }
        }
    }

    #[inline(always)]
    fn wake(&mut self, slot: u32) {
        #[inline(never)]
        fn find(requests: &mut Requests, slot: u32) {
            requests.woken.extend(requests.wakers.remove(&slot));
        }
        if !self.wakers.is_empty() {
            find(self, slot);
        }
    }

    #[inline(always)]
    fn release(&mut self, slot: u32) {
        let entry = &mut self.slots[slot as usize];
        (entry.generation, entry.stage) = (0, Stage::Free);
        entry.next_free = std::mem::replace(&mut self.first_free, slot);
        self.room += 1;
    }

    /// The outcome of a held operation, once.
    #[inline(always)]
    pub fn take(&mut self, operation: Operation) -> Option<Outcome> {
        let outcome = match self.stage(operation)? {
            // Field by field, since copying what was just written as a block stalls the processor.
            Stage::Received(it) => Ok(Some(Received {
                peer: it.peer,
                tag: it.tag,
                data: it.data,
                len: it.len,
            })),
            Stage::Sent => Ok(None),
            Stage::Failed => Err(self.take_error(operation.slot)?),
            _ => return None,
        };
        self.release(operation.slot);
        Some(outcome)
    }

    /// The message of a [`Notify::Keep`] that has ended. It must be taken before the outcome.
    pub fn take_kept(&mut self, operation: Operation) -> Option<Vec<u8>> {
        self.stage(operation)?;
        self.uncut.remove(&operation.slot)
    }

    #[cold]
    fn take_error(&mut self, slot: u32) -> Option<Error> {
        self.uncut.remove(&slot);
        self.errors.remove(&slot)
    }

    /// Takes the message out of a held receive that has ended, with its order and, if they are all
    /// here, its bytes.
    pub fn take_back(&mut self, operation: Operation) -> Option<(Received, u64, Option<Vec<u8>>)> {
        self.stage(operation)?;
        let Slot {
            mut buffer, order, ..
        } = self.slots[operation.slot as usize];
        let uncut = self.uncut.remove(&operation.slot);
        match self.take(operation)? {
            Ok(message) => {
                let bytes = buffer.part(0, message?.len as usize);
                Some((message?, order, bytes.map(|it| it.to_vec()).or(uncut)))
            }
            Err(error) => Some((error.message()?, order, uncut)),
        }
    }

    /// Lets an unfinished send run on alone, and keeps its buffer until it ends.
    pub fn abandon(&mut self, slot: u32, buffer: Box<dyn Send>) {
        self.slots[slot as usize].notify = Notify::Nobody;
        self.orphans.insert(slot, buffer);
    }

    /// Nobody reads this queue any more, and its number may go to another reader. Gives its unfinished
    /// operations, each with whether it is a receive.
    pub fn drop_queue(&mut self, queue: QueueId) -> Vec<(Operation, bool)> {
        self.completions.consume(queue, usize::MAX);
        self.news += 1;
        let mut unfinished = Vec::new();
        for (slot, entry) in (0..).zip(&mut self.slots) {
            if entry.stage.is_unfinished()
                && matches!(entry.notify, Notify::Queue(it, _) if it == queue)
            {
                entry.notify = Notify::Queue(QueueId::UNREAD, 0);
                let generation = entry.generation;
                let is_receive = matches!(
                    entry.stage,
                    Stage::Assembling { .. } | Stage::Fetching { .. }
                );
                unfinished.push((Operation { slot, generation }, is_receive));
            }
        }
        unfinished
    }

    /// Leaves a buffer for the caller to drop.
    pub fn discard_buffer(&mut self, buffer: Box<dyn Send>) {
        self.abandoned.push(buffer);
    }

    #[inline]
    pub fn take_abandoned(&mut self) -> Vec<Box<dyn Send>> {
        std::mem::take(&mut self.abandoned)
    }

    /// Gives back the waker that is no longer needed, since dropping one may run the application's code.
    pub fn set_waker(&mut self, operation: Operation, waker: Option<Waker>) -> Option<Waker> {
        match waker {
            _ if self.has_ended(operation) => waker,
            Some(waker) => self.wakers.insert(operation.slot, waker),
            None => self.wakers.remove(&operation.slot),
        }
    }

    /// Whether any operation has a waker.
    #[inline]
    pub fn has_wakers(&self) -> bool {
        !self.wakers.is_empty()
    }

    /// Wakes an unfinished operation's task, or with `None` any one's.
    pub fn wake_early(&mut self, operation: Option<Operation>) {
        if let Some(slot) =
            (operation.map(|it| it.slot)).or_else(|| self.wakers.keys().next().copied())
        {
            self.wake(slot);
        }
    }

    pub fn wake_all(&mut self) {
        self.woken.extend(self.wakers.drain().map(|(_, it)| it));
    }

    #[inline]
    pub fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    pub fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }

    #[inline]
    pub fn completions(&mut self) -> &mut CompletionQueue {
        &mut self.completions
    }

    #[inline]
    pub fn news(&self) -> u64 {
        self.news
    }

    #[inline]
    pub fn make_news(&mut self) {
        self.news += 1;
    }

    /// The failures that no caller has taken yet.
    pub fn untaken_errors(&self) -> impl Iterator<Item = &Error> {
        let queued = self.completions.iter();
        (queued.filter_map(|it| it.result.as_ref().err())).chain(self.errors.values())
    }

    /// Whether any operation is unfinished, or its outcome is held.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.room < self.limit
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (u32, &Stage)> {
        let stages = (0..).zip(self.slots.iter().map(|slot| &slot.stage));
        stages.filter(|(_, stage)| stage.is_unfinished())
    }

    /// The same, among the first and last slots only.
    pub fn some_unfinished(&self) -> impl Iterator<Item = (u32, &Stage)> {
        let stages = ends(&self.slots).map(|(slot, it)| (slot as u32, &it.stage));
        stages.filter(|(_, stage)| stage.is_unfinished())
    }

    /// That of the newest operation.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    pub fn generation_of(&self, slot: u32) -> u32 {
        self.slots[slot as usize].generation
    }

    /// Gives back the memory of a backlog that has gone.
    pub fn shrink(&mut self, spare: usize) {
        self.completions.consume(QueueId::UNREAD, usize::MAX);
        self.completions.shrink(spare);
        if self.wakers.capacity() > spare.max(8 * self.wakers.len()) {
            self.wakers.shrink_to_fit();
        }
        let in_use = self.limit - self.room;
        if self.slots.len() <= spare.max(4 * in_use) {
            return;
        }
        // A slot in use cannot move, so only those after the last one go.
        let last = self.slots.iter().rposition(|slot| slot.generation != 0);
        let keep = last.map_or(0, |last| last + 1);
        if keep > self.slots.len() / 2 {
            return;
        }
        self.slots.truncate(keep);
        self.slots.shrink_to_fit();
        self.first_free = NO_SLOT;
        for (index, slot) in self.slots.iter_mut().enumerate().rev() {
            if slot.generation == 0 {
                slot.next_free = std::mem::replace(&mut self.first_free, index as u32);
            }
        }
    }
}
