//! Non-blocking calls in safe Rust. A request owns its buffer, so forgetting one leaks the buffer
//! and cannot leave the worker with a dangling pointer.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::time::Duration;

use bml_proto::{Incoming, Notify, Outcome, Outgoing, Space, Tenure};

use super::buffer::{Buffer, BufferMut};
use super::{receive, send};
use crate::runtime::{Guard, Runtime, after};
use crate::{Envelope, Operation, Peer, Received, Result};

enum Progress {
    Pending(Operation),
    Ended(Outcome),
}

#[derive(Clone, Copy)]
enum Direction {
    To(Peer),
    In(Space),
}

/// A send or a one-sided operation (`T = ()`), or a receive (`T = Received`), that may be unfinished.
///
/// Dropping it loses nothing. A send or a one-sided operation goes on, and if it fails, `flush` or
/// `close` says so. A receive is given up, and a message that it had met goes to the oldest receive that accepts it, or back to
/// its place in line. Once [`test`](Self::test) or [`wait_timeout`](Self::wait_timeout) has said
/// that a receive has ended, though, its message is the caller's to take or to drop.
#[must_use = "a request gives its result and its buffer back through `wait`"]
pub struct Request<'e, B: Buffer, T = ()> {
    runtime: &'e Runtime,
    progress: Progress,
    /// Never freed while the worker may still point to it.
    buffer: Option<ManuallyDrop<B>>,
    direction: Direction,
    result_of: fn(Outcome) -> Result<T>,
}

impl Progress {
    #[inline]
    fn start(
        runtime: &Runtime,
        start: impl FnOnce(&mut Guard<'_>) -> Result<Option<Operation>>,
    ) -> Self {
        // The abandoned buffers are dropped once the lock is released.
        let started = runtime.with(|worker| (start(worker), worker.take_abandoned()));
        match started.and_then(|(started, _)| started) {
            Ok(Some(operation)) => Self::Pending(operation),
            Ok(None) => Self::Ended(Ok(None)),
            Err(error) => Self::Ended(Err(error)),
        }
    }
}

impl<'e, B: Buffer> Request<'e, B> {
    pub(super) fn send(runtime: &'e Runtime, peer: Peer, envelope: Envelope, buffer: B) -> Self {
        let buffer = ManuallyDrop::new(buffer);
        let bytes = buffer.bytes();
        // SAFETY: the request keeps the buffer until the operation has ended, or hands it to the
        // worker, or leaks it.
        let bytes =
            unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) }.with_tenure(Tenure::Owned);
        let progress = Progress::start(runtime, |worker| {
            send::start(worker, peer, &envelope, bytes, Notify::Hold)
        });
        Self {
            runtime,
            progress,
            buffer: Some(buffer),
            direction: Direction::To(peer),
            result_of: |outcome| outcome.map(drop),
        }
    }
}

impl<'e, B: Buffer> Request<'e, B> {
    /// `start` gives the buffer, which it may lend to the worker, to one held one-sided operation.
    pub(super) fn access(
        runtime: &'e Runtime,
        peer: Peer,
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<Operation>,
    ) -> Self {
        let mut buffer = ManuallyDrop::new(buffer);
        let started = start(&mut buffer);
        Self {
            runtime,
            progress: started.map_or_else(|error| Progress::Ended(Err(error)), Progress::Pending),
            buffer: Some(buffer),
            direction: Direction::To(peer),
            result_of: |outcome| outcome.map(drop),
        }
    }
}

impl<'e, B: BufferMut> Request<'e, B, Received> {
    /// `post` gives the room to one held receive.
    pub(super) fn receive(
        runtime: &'e Runtime,
        buffer: B,
        space: Space,
        post: impl FnOnce(&mut Guard<'_>, Incoming) -> Result<Operation>,
    ) -> Self {
        let mut buffer = ManuallyDrop::new(buffer);
        let bytes = buffer.bytes_mut();
        // SAFETY: as in `send`, and the request gives no access to the buffer meanwhile.
        let room = unsafe { Incoming::new(bytes.as_mut_ptr(), bytes.len()) };
        Self {
            runtime,
            progress: Progress::start(runtime, |worker| post(worker, room).map(Some)),
            buffer: Some(buffer),
            direction: Direction::In(space),
            result_of: receive::message_of,
        }
    }
}

impl<B: Buffer, T> Request<'_, B, T> {
    /// Makes some progress, and says whether the request has ended.
    pub fn test(&mut self) -> bool {
        self.drive(|worker, _| worker.step())
    }

    /// Waits no longer than `timeout`, and says whether the request has ended.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        let deadline = after(timeout);
        self.drive(|worker, operation| receive::wait_until_over(worker, operation, deadline))
    }

    fn drive(&mut self, drive: impl FnOnce(&mut Guard<'_>, Operation)) -> bool {
        if let Progress::Pending(operation) = self.progress {
            let outcome = self.runtime.with(|worker| {
                drive(worker, operation);
                worker.take_outcome(operation)
            });
            if let Some(outcome) = outcome.unwrap_or_else(|error| Some(Err(error))) {
                self.progress = Progress::Ended(outcome);
            }
        }
        matches!(self.progress, Progress::Ended(_))
    }

    /// Cancels a receive that has not matched, or a send of which nothing has left. If true,
    /// [`wait`](Self::wait) gives [`Cancelled`](crate::ErrorKind::Cancelled) at once.
    pub fn cancel(&mut self) -> bool {
        let Progress::Pending(operation) = self.progress else {
            return false;
        };
        (self.runtime.with(|worker| worker.cancel(operation))).unwrap_or(false)
    }

    /// Waits for the request to end, and gives the buffer back.
    pub fn wait(mut self) -> (Result<T>, B) {
        let outcome = match self.progress {
            Progress::Pending(operation) => {
                let finish = |worker: &mut Guard<'_>| match self.direction {
                    Direction::To(_) => send::finish(worker, operation),
                    Direction::In(_) => receive::finish(worker, operation),
                };
                self.runtime.with(finish).unwrap_or_else(Err)
            }
            Progress::Ended(ref outcome) => outcome.clone(),
        };
        let buffer = self
            .buffer
            .take()
            .expect("only waiting and dropping take the buffer");
        ((self.result_of)(outcome), ManuallyDrop::into_inner(buffer))
    }
}

impl<B: Buffer, T> Drop for Request<'_, B, T> {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take() else {
            return;
        };
        match (&self.progress, self.direction) {
            (Progress::Ended(Err(refusal)), Direction::To(peer)) => {
                if let Some(mut worker) = self.runtime.enter_if_usable() {
                    worker.note_unseen_failure(peer.index(), refusal);
                }
            }
            (Progress::Ended(_), _) => {}
            (&Progress::Pending(operation), direction) => {
                let Some(mut worker) = self.runtime.enter_if_usable() else {
                    return;
                };
                match direction {
                    Direction::To(peer) => {
                        let buffer = Box::new(ManuallyDrop::into_inner(buffer));
                        worker.abandon(peer.index(), operation, buffer);
                        return send::drop_abandoned(worker);
                    }
                    Direction::In(space) => {
                        receive::quiesce(&mut worker, operation);
                        receive::give_up(&mut worker, operation, space);
                    }
                }
            }
        }
        drop(ManuallyDrop::into_inner(buffer));
    }
}

impl<B: Buffer, T> std::fmt::Debug for Request<'_, B, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ended = matches!(self.progress, Progress::Ended(_));
        f.debug_struct("Request")
            .field("ended", &ended)
            .finish_non_exhaustive()
    }
}
