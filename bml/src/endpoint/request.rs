//! Non-blocking calls in safe Rust. A request owns its buffer, so forgetting one leaks the buffer
//! and cannot leave the engine with a dangling pointer.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::Endpoint;
use super::deadline::after;
use super::driver::{Driver, Guard};
use super::messaging::message_of;
use crate::{Claim, Envelope, Match, Operation, Peer, Received, Result, Source};
use bml_proto::Filter;
use bml_proto::Space;
use bml_proto::{Incoming, Notify, Outcome, Outgoing, Tenure};

/// Bytes that a request can own and send from.
///
/// # Safety
/// `bytes` always gives the same bytes. They stay where they are, and unchanged, when the value
/// is moved, and until it is dropped or mutably used.
pub unsafe trait Buffer: Send + 'static {
    /// The bytes.
    fn bytes(&self) -> &[u8];
}

/// Bytes that a request can own and receive into.
///
/// # Safety
/// As for [`Buffer`], and nothing but the value gives access to the bytes.
pub unsafe trait BufferMut: Buffer {
    /// The same bytes, to write.
    fn bytes_mut(&mut self) -> &mut [u8];
}

// SAFETY: the elements are on the heap, and move only when the vector is changed.
unsafe impl Buffer for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: a vector owns its elements alone.
unsafe impl BufferMut for Vec<u8> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

// SAFETY: the bytes are there, and unchanged, for ever.
unsafe impl Buffer for &'static [u8] {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: the bytes are on the heap, and cannot be changed while this handle exists.
unsafe impl Buffer for Arc<[u8]> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: the inner buffer cannot be dropped or mutably used while this handle exists.
unsafe impl<B: Buffer + Sync> Buffer for Arc<B> {
    fn bytes(&self) -> &[u8] {
        B::bytes(self)
    }
}

/// A range of a buffer, as a buffer.
#[derive(Debug)]
pub struct Part<B> {
    whole: B,
    range: Range<usize>,
}

impl<B: Buffer> Part<B> {
    /// The part of `range` that lies within `whole`.
    pub fn new(whole: B, range: Range<usize>) -> Self {
        let end = range.end.min(whole.bytes().len());
        Self {
            whole,
            range: range.start.min(end)..end,
        }
    }

    /// The whole buffer again.
    pub fn into_inner(self) -> B {
        self.whole
    }
}

// SAFETY: a fixed range of bytes for which `B` makes the promise.
unsafe impl<B: Buffer> Buffer for Part<B> {
    fn bytes(&self) -> &[u8] {
        &self.whole.bytes()[self.range.clone()]
    }
}

// SAFETY: as above.
unsafe impl<B: BufferMut> BufferMut for Part<B> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.whole.bytes_mut()[self.range.clone()]
    }
}

enum Progress {
    Pending(Operation),
    Ended(Outcome),
}

#[derive(Clone, Copy)]
enum Direction {
    To(Peer),
    In(Space),
}

/// A send (`T = ()`) or receive (`T = Received`) that may be unfinished.
///
/// Dropping it loses nothing. A send goes on, and if it fails, `flush` or `close` says so. A receive
/// is given up, and a message that it had met goes to the oldest receive that accepts it, or back to
/// its place in line. Once [`test`](Self::test) or [`wait_timeout`](Self::wait_timeout) has said
/// that a receive has ended, though, its message is the caller's to take or to drop.
#[must_use = "a request gives its result and its buffer back through `wait`"]
pub struct Request<'e, B: Buffer, T = ()> {
    endpoint: &'e Endpoint,
    progress: Progress,
    /// Never freed while the engine may still point to it.
    buffer: Option<ManuallyDrop<B>>,
    direction: Direction,
    result_of: fn(Outcome) -> Result<T>,
}

impl Endpoint {
    /// Starts a [`send`](Self::send). Errors come from [`Request::wait`], with the buffer.
    pub fn isend<B: Buffer>(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        buffer: B,
    ) -> Request<'_, B> {
        let (envelope, buffer) = (envelope.into(), ManuallyDrop::new(buffer));
        let bytes = buffer.bytes();
        // SAFETY: the request keeps the buffer until the operation has ended, or hands it to the
        // engine, or leaks it.
        let bytes =
            unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) }.with_tenure(Tenure::Owned);
        let progress =
            self.start_request(|state| self.start_send(state, peer, envelope, bytes, Notify::Hold));
        Request {
            endpoint: self,
            progress,
            buffer: Some(buffer),
            direction: Direction::To(peer),
            result_of: |outcome| outcome.map(drop),
        }
    }

    /// Starts a [`recv`](Self::recv) into the buffer's present length.
    pub fn irecv<B: BufferMut>(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: B,
    ) -> Request<'_, B, Received> {
        let filter = Filter::new(source.into(), wanted.into());
        self.start_receive(buffer, filter.wanted.space(), |state, room| {
            state.engine.receive(filter, room, Notify::HoldWhole)
        })
    }

    /// Starts a [`recv_claimed`](Self::recv_claimed).
    pub fn irecv_claimed<B: BufferMut>(&self, claim: Claim, buffer: B) -> Request<'_, B, Received> {
        self.start_receive(buffer, claim.space, |state, room| {
            state
                .engine
                .receive_claimed(claim.id, room, Notify::HoldWhole)
        })
    }

    fn start_receive<B: BufferMut>(
        &self,
        buffer: B,
        space: Space,
        start: impl FnOnce(&mut Guard<'_>, Incoming) -> Result<Operation>,
    ) -> Request<'_, B, Received> {
        let mut buffer = ManuallyDrop::new(buffer);
        let bytes = buffer.bytes_mut();
        // SAFETY: as in `isend`, and the request gives no access to the buffer meanwhile.
        let room = unsafe { Incoming::new(bytes.as_mut_ptr(), bytes.len()) };
        let progress = self.start_request(|state| start(state, room).map(Some));
        Request {
            endpoint: self,
            progress,
            buffer: Some(buffer),
            direction: Direction::In(space),
            result_of: message_of,
        }
    }

    #[inline]
    fn start_request(
        &self,
        start: impl FnOnce(&mut Guard<'_>) -> Result<Option<Operation>>,
    ) -> Progress {
        let started = self.driver.enter().and_then(|mut state| {
            let started = start(&mut state);
            release(state);
            started
        });
        match started {
            Ok(Some(operation)) => Progress::Pending(operation),
            Ok(None) => Progress::Ended(Ok(None)),
            Err(error) => Progress::Ended(Err(error)),
        }
    }
}

/// Unlocks, and only then drops the buffers of abandoned sends that have ended.
#[inline]
pub(super) fn release(mut state: Guard<'_>) {
    let abandoned = state.engine.take_abandoned();
    drop(state);
    drop(abandoned);
}

impl<B: Buffer, T> Request<'_, B, T> {
    /// Makes some progress, and says whether the request has ended.
    pub fn test(&mut self) -> bool {
        self.drive(|driver, state, _| driver.step(state))
    }

    /// Waits no longer than `timeout`, and says whether the request has ended.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        let deadline = after(timeout);
        self.drive(|driver, state, operation| {
            driver.wait(state, deadline, |engine| {
                engine.is_over(operation).then_some(())
            });
        })
    }

    fn drive(&mut self, drive: impl FnOnce(&Driver, &mut Guard<'_>, Operation)) -> bool {
        if let Progress::Pending(operation) = self.progress {
            let driver = &self.endpoint.driver;
            let outcome = driver.enter().map(|mut state| {
                drive(driver, &mut state, operation);
                state.engine.take_outcome(operation)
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
        matches!(self.progress, Progress::Pending(operation) if self.endpoint.cancel(operation))
    }

    /// Waits for the request to end, and gives the buffer back.
    pub fn wait(mut self) -> (Result<T>, B) {
        let endpoint = self.endpoint;
        let outcome = match self.progress {
            Progress::Pending(operation) => endpoint.driver.enter().and_then(|mut state| {
                match (state.engine.take_outcome(operation), self.direction) {
                    (Some(outcome), _) => outcome,
                    (None, Direction::To(_)) => endpoint.finish_send(&mut state, operation),
                    (None, Direction::In(_)) => endpoint.finish(&mut state, operation),
                }
            }),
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
        let driver = &self.endpoint.driver;
        match (&self.progress, self.direction) {
            (Progress::Ended(Err(refusal)), Direction::To(peer)) => {
                if let Some(mut state) = driver.enter_if_usable() {
                    state.engine.note_unseen_failure(peer.index(), refusal);
                }
            }
            (Progress::Ended(_), _) => {}
            (&Progress::Pending(operation), direction) => {
                let Some(mut state) = driver.enter_if_usable() else {
                    return;
                };
                match direction {
                    Direction::To(peer) => {
                        let buffer = Box::new(ManuallyDrop::into_inner(buffer));
                        state.engine.abandon(peer.index(), operation, buffer);
                        return release(state);
                    }
                    Direction::In(space) => {
                        self.endpoint.quiesce(&mut state, operation);
                        state.engine.give_up_receive(operation, space);
                        driver.follow_up(&mut state);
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
