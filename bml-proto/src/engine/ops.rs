//! Unfinished operations, and how their ends reach the caller.

use rustc_hash::FxHashMap;

use super::Incoming;
use crate::{Completion, Error, ErrorKind, Operation, Peer, Received, Result};

/// The message for a receive, and `None` for a send.
pub type Outcome = Result<Option<Received>>;

/// What to do when an operation ends.
#[derive(Clone, Copy)]
pub enum Notify {
    /// Keep the outcome until it is taken.
    Hold,
    /// The same, for a receive that may be given up after it has ended. If its message is too long,
    /// all of it is kept until then.
    HoldWhole,
    /// Queue a completion with this token.
    Queue(crate::QueueId, u64),
    /// Nobody is waiting.
    Nobody,
}

impl Notify {
    pub fn queue(token: u64) -> Self {
        Self::Queue(crate::QueueId(0), token)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Free { next: Option<u32> },
    Sending { peer: u32, tag: u64, len: usize },
    Posted,
    Fetching { peer: u32, fetch: usize },
    Sent,
    Received(Received),
    Failed,
}

/// Plain data, so that the fast path has nothing to drop. What is rare is kept beside it.
#[derive(Clone, Copy)]
struct Op {
    generation: u32,
    notify: Notify,
    stage: Stage,
    buffer: Incoming,
    /// That of the message which a receive has had.
    order: u64,
}

#[derive(Default)]
pub(super) struct Ops {
    slots: Vec<Op>,
    free: Option<u32>,
    /// Operations whose outcome has not been handed over.
    count: usize,
    limit: usize,
    /// Differs between endpoints, so that the name of one's operation means nothing to another.
    first_generation: u32,
    errors: FxHashMap<u32, Error>,
    /// Messages that were too long for a [`Notify::HoldWhole`].
    uncut: FxHashMap<u32, Vec<u8>>,
    /// The buffers of operations that nobody waits for.
    orphans: FxHashMap<u32, Box<dyn Send>>,
    pub completions: crate::CompletionQueue,
    pub wakers: FxHashMap<u32, std::task::Waker>,
    pub woken: Vec<std::task::Waker>,
    /// Dropping a buffer runs the application's code, so it is not done under the engine's lock.
    pub abandoned: Vec<Box<dyn Send>>,
    /// Counts the things that a waiting caller would want to look at.
    pub news: u64,
}

impl Ops {
    pub fn new(limit: u32, first_generation: u32) -> Self {
        Self {
            limit: limit as usize,
            first_generation: first_generation.max(1),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn begin_receive(&mut self, buffer: Incoming, notify: Notify) -> Result<Operation> {
        let operation = self.begin(Stage::Posted, notify)?;
        self.slots[operation.slot as usize].buffer = buffer;
        Ok(operation)
    }

    #[inline(always)]
    pub fn begin(&mut self, stage: Stage, notify: Notify) -> Result<Operation> {
        if self.count + self.completions.total() >= self.limit {
            return Err(self.exhausted());
        }
        self.count += 1;
        let slot = self.free.unwrap_or_else(|| self.grow());
        let op = &mut self.slots[slot as usize];
        if let Stage::Free { next } = op.stage {
            self.free = next;
        }
        (op.stage, op.notify) = (stage, notify);
        Ok(Operation {
            slot,
            generation: op.generation,
        })
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Op {
            generation: self.first_generation,
            buffer: Incoming::empty(),
            order: 0,
            notify: Notify::Hold,
            stage: Stage::Free { next: None },
        });
        self.slots.len() as u32 - 1
    }

    #[cold]
    fn exhausted(&self) -> Error {
        let limit = self.limit;
        let text = format!(
            "{limit} operations are unfinished; wait for some, or raise bml_max_operations"
        );
        Error::new(ErrorKind::Exhausted, text)
    }

    /// The stage of an operation, unless its outcome has been handed over.
    #[inline]
    pub fn stage(&self, operation: Operation) -> Option<&Stage> {
        let op = self.slots.get(operation.slot as usize)?;
        (op.generation == operation.generation).then_some(&op.stage)
    }

    #[inline]
    pub fn buffer(&self, slot: u32) -> Incoming {
        self.slots[slot as usize].buffer
    }

    pub fn notify(&self, slot: u32) -> Notify {
        self.slots[slot as usize].notify
    }

    /// Moves a receive between [`Stage::Posted`] and [`Stage::Fetching`].
    pub fn set_stage(&mut self, slot: u32, stage: Stage) {
        self.slots[slot as usize].stage = stage;
    }

    /// Ends a receive with a message that is here whole.
    #[inline(always)]
    pub fn fill(&mut self, slot: u32, message: Received, order: u64, payload: &[u8]) {
        let mut buffer = self.buffer(slot);
        buffer.write(0, payload);
        if payload.len() > buffer.len() {
            self.keep_uncut(slot, payload);
        }
        self.end_receive(slot, message, order);
    }

    #[cold]
    fn keep_uncut(&mut self, slot: u32, payload: &[u8]) {
        if matches!(self.notify(slot), Notify::HoldWhole) {
            self.uncut.insert(slot, payload.to_vec());
        }
    }

    /// Ends a receive whose buffer holds as much of the message as fits.
    #[inline(always)]
    pub fn end_receive(&mut self, slot: u32, message: Received, order: u64) {
        self.slots[slot as usize].order = order;
        // Taken apart, so that it stays in registers. Copying it as a block stalls the processor.
        let Received {
            peer,
            tag,
            data,
            len,
        } = message;
        if len > self.buffer(slot).len() as u64 {
            return self.end_truncated(slot, peer, tag, data, len);
        }
        self.news += 1;
        if !self.wakers.is_empty() {
            self.woken.extend(self.wakers.remove(&slot));
        }
        let op = &mut self.slots[slot as usize];
        match op.notify {
            Notify::Hold | Notify::HoldWhole => {
                op.stage = Stage::Received(Received {
                    peer,
                    tag,
                    data,
                    len,
                })
            }
            Notify::Queue(queue, token) => self.complete(slot, queue, token, || {
                Ok(Some(Received {
                    peer,
                    tag,
                    data,
                    len,
                }))
            }),
            Notify::Nobody => self.forget(slot),
        }
    }

    #[cold]
    fn end_truncated(&mut self, slot: u32, peer: Peer, tag: u64, data: Option<u64>, len: u64) {
        let error = Error::truncated(
            Received {
                peer,
                tag,
                data,
                len,
            },
            self.buffer(slot).len(),
        );
        self.end(slot, Err(error));
    }

    /// Ends a send, or fails any operation.
    pub fn end(&mut self, slot: u32, result: Result<()>) {
        self.news += 1;
        if !self.wakers.is_empty() {
            self.woken.extend(self.wakers.remove(&slot));
        }
        let op = &mut self.slots[slot as usize];
        match (op.notify, result) {
            (Notify::Hold | Notify::HoldWhole, Ok(())) => op.stage = Stage::Sent,
            (Notify::Hold | Notify::HoldWhole, Err(error)) => {
                op.stage = Stage::Failed;
                self.errors.insert(slot, error);
            }
            (Notify::Queue(queue, token), result) => {
                self.complete(slot, queue, token, || result.map(|()| None))
            }
            (Notify::Nobody, _) => self.forget(slot),
        }
    }

    #[inline(always)]
    fn complete(
        &mut self,
        slot: u32,
        queue: crate::QueueId,
        token: u64,
        outcome: impl FnOnce() -> Outcome,
    ) {
        self.release(slot);
        self.count -= 1;
        self.completions.push(queue, || Completion {
            token,
            result: outcome(),
        });
    }

    #[cold]
    fn forget(&mut self, slot: u32) {
        self.abandoned.extend(self.orphans.remove(&slot));
        self.release(slot);
        self.count -= 1;
    }

    #[inline(always)]
    pub fn has_ended(&self, operation: Operation) -> bool {
        !matches!(
            self.stage(operation),
            Some(Stage::Sending { .. } | Stage::Posted | Stage::Fetching { .. })
        )
    }

    /// The outcome of a held operation, once.
    #[inline(always)]
    pub fn take(&mut self, operation: Operation) -> Option<Outcome> {
        let outcome = match self.stage(operation)? {
            &Stage::Received(Received {
                peer,
                tag,
                data,
                len,
            }) => Ok(Some(Received {
                peer,
                tag,
                data,
                len,
            })),
            Stage::Sent => Ok(None),
            Stage::Failed => Err(self.take_error(operation.slot)?),
            _ => return None,
        };
        self.release(operation.slot);
        self.count -= 1;
        Some(outcome)
    }

    #[cold]
    fn take_error(&mut self, slot: u32) -> Option<Error> {
        self.uncut.remove(&slot);
        self.errors.remove(&slot)
    }

    /// Takes the message out of a held receive that has ended, with its order and, if they are all
    /// here, its bytes.
    pub fn take_back(&mut self, operation: Operation) -> Option<(Received, u64, Option<Vec<u8>>)> {
        let Op {
            mut buffer, order, ..
        } = self.slots[operation.slot as usize];
        let uncut = self.uncut.remove(&operation.slot);
        match self.take(operation)? {
            Ok(message) => {
                let bytes = buffer.part(0, message?.len as usize);
                Some((message?, order, bytes.map(|bytes| bytes.to_vec())))
            }
            Err(error) => Some((error.message()?, order, uncut)),
        }
    }

    /// Lets an unfinished operation run on alone, and frees its buffer as it ends.
    pub fn abandon(&mut self, slot: u32, buffer: Box<dyn Send>) {
        self.slots[slot as usize].notify = Notify::Nobody;
        self.orphans.insert(slot, buffer);
    }

    #[inline(always)]
    fn release(&mut self, slot: u32) {
        let op = &mut self.slots[slot as usize];
        op.generation = op.generation.wrapping_add(1).max(1);
        op.stage = Stage::Free {
            next: self.free.replace(slot),
        };
    }

    /// The failures that no caller has taken yet.
    pub fn untaken_errors(&self) -> impl Iterator<Item = &Error> {
        let queued = self.completions.iter();
        (queued.filter_map(|it| it.result.as_ref().err())).chain(self.errors.values())
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (u32, &Stage)> {
        let stages = (0..).zip(self.slots.iter().map(|op| &op.stage));
        stages.filter(|(_, stage)| {
            matches!(
                stage,
                Stage::Sending { .. } | Stage::Posted | Stage::Fetching { .. }
            )
        })
    }
}
