//! Non-blocking calls in safe Rust. A request owns its buffer, so forgetting one leaks the buffer
//! and cannot leave the worker with a dangling pointer.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bml_proto::{Filter, Incoming, Notify, Outcome, Outgoing, Space, Tenure, Worker};

use super::buffer::{Buffer, BufferMut};
use super::pending::{Home, Pending, cooperate};
use super::{receive, send};
use crate::runtime::{Guard, Interest, Runtime, after, wait};
use crate::{Envelope, Error, ErrorKind, Operation, Peer, Received, Result};

enum Progress {
    Pending(Pending),
    Ended(Outcome),
}

#[derive(Clone, Copy)]
enum Direction {
    To(Peer),
    /// A send that can be taken back.
    Recallable(Peer),
    In(Space),
}

/// A send or a one-sided operation (`T = ()`), or a receive (`T = Received`), that may be unfinished.
///
/// It is also a [`Future`], which gives what [`wait`](Self::wait) does.
///
/// Dropping it loses nothing. A send or a one-sided operation goes on, and if it fails, `flush` or
/// `close` says so. A receive is given up, and a message that it had met goes to the oldest receive that accepts it, or back to
/// its place in line. Once [`test`](Self::test) or [`wait_timeout`](Self::wait_timeout) has said
/// that a receive has ended, though, its message is the caller's to take or to drop.
#[must_use = "a request gives its result and its buffer back through `wait` or `.await`"]
pub struct Request<'e, B: Buffer, T = ()> {
    runtime: Home<'e>,
    progress: Progress,
    /// Never freed while the worker may still point to it.
    buffer: Option<ManuallyDrop<B>>,
    direction: Direction,
    result_of: fn(Outcome) -> Result<T>,
    /// For a receive without a buffer, makes one of the message.
    adopt: Option<fn(Vec<u8>) -> B>,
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
            Ok(Some(operation)) => Self::Pending(Pending::new(operation)),
            Ok(None) => Self::Ended(Ok(None)),
            Err(error) => Self::Ended(Err(error)),
        }
    }
}

impl<'e, B: Buffer> Request<'e, B> {
    pub(super) fn send(
        runtime: Home<'e>,
        (peer, envelope): (Peer, Envelope),
        buffer: B,
        tenure: Tenure,
    ) -> Self {
        let buffer = ManuallyDrop::new(buffer);
        let bytes = buffer.bytes();
        // SAFETY: the request keeps the buffer until the operation has ended, or hands it to the
        // worker, or leaks it.
        let bytes = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) }.with_tenure(tenure);
        let progress = Progress::start(&runtime, |worker| {
            send::start(worker, peer, &envelope, bytes, Notify::Hold)
        });
        Self {
            runtime,
            progress,
            buffer: Some(buffer),
            direction: match tenure {
                Tenure::OwnedRevocable => Direction::Recallable(peer),
                _ => Direction::To(peer),
            },
            result_of: |outcome| outcome.map(drop),
            adopt: None,
        }
    }

    /// `start` gives the buffer, which it may lend to the worker, to one held one-sided operation.
    pub(super) fn access(
        runtime: &'e Runtime,
        peer: Peer,
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<Operation>,
    ) -> Self {
        let mut buffer = ManuallyDrop::new(buffer);
        let started = start(&mut buffer).map(Pending::new);
        Self {
            runtime: Home::Borrowed(runtime),
            progress: started.map_or_else(|error| Progress::Ended(Err(error)), Progress::Pending),
            buffer: Some(buffer),
            direction: Direction::To(peer),
            result_of: |outcome| outcome.map(drop),
            adopt: None,
        }
    }

    /// Ends a send from [`send_recallable_async`](crate::Endpoint::send_recallable_async) at once,
    /// as [`send_within`](crate::Endpoint::send_within) does at its deadline. If true, the message is
    /// withdrawn, and [`wait`](Self::wait) gives [`Cancelled`](ErrorKind::Cancelled).
    ///
    /// For any other request it is [`cancel`](Self::cancel).
    pub fn recall(&mut self) -> bool {
        if !matches!(self.direction, Direction::Recallable(_)) {
            return self.cancel();
        }
        let mut is_withdrawn = false;
        self.drive(|worker, operation| {
            worker.take_outcome(operation).or_else(|| {
                is_withdrawn = !worker.recall_send(operation);
                let withdrawn = || Error::new(ErrorKind::Cancelled, "the send was withdrawn");
                Some((!is_withdrawn).then_some(None).ok_or_else(withdrawn))
            })
        });
        is_withdrawn
    }
}

impl<'e, B: BufferMut> Request<'e, B, Received> {
    /// `post` gives the room to one held receive.
    pub(super) fn receive(
        runtime: Home<'e>,
        buffer: B,
        space: Space,
        post: impl FnOnce(&mut Guard<'_>, Incoming) -> Result<Operation>,
    ) -> Self {
        let mut buffer = ManuallyDrop::new(buffer);
        let bytes = buffer.bytes_mut();
        // SAFETY: as in `send`, and the request gives no access to the buffer meanwhile.
        let room = unsafe { Incoming::new(bytes.as_mut_ptr(), bytes.len()) };
        Self {
            progress: Progress::start(&runtime, |worker| post(worker, room).map(Some)),
            runtime,
            buffer: Some(buffer),
            direction: Direction::In(space),
            result_of: receive::message_of,
            adopt: None,
        }
    }

    pub(super) fn receive_into(runtime: Home<'e>, filter: Filter, buffer: B) -> Self {
        Self::receive(runtime, buffer, filter.wanted.space(), |worker, room| {
            worker.receive(filter, room, Notify::HoldWhole)
        })
    }
}

impl<'e> Request<'e, Vec<u8>, Received> {
    pub(super) fn receive_any_length(runtime: Home<'e>, filter: Filter) -> Self {
        let post = |worker: &mut Guard<'_>, room| worker.receive(filter, room, Notify::Keep);
        let mut request = Self::receive(runtime, Vec::new(), filter.wanted.space(), post);
        request.adopt = Some(|bytes| bytes);
        request
    }
}

impl<B: Buffer, T> Request<'_, B, T> {
    /// Makes some progress, and says whether the request has ended.
    pub fn test(&mut self) -> bool {
        self.drive(|worker, _| {
            worker.step();
            None
        })
    }

    /// Waits no longer than `timeout`, and says whether the request has ended.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        let deadline = after(timeout);
        self.drive(|worker, operation| {
            receive::wait_until_over(worker, operation, deadline);
            None
        })
    }

    /// The same, but a receive that has ended still leaves its message if it is dropped.
    pub fn ends_within(&self, timeout: Duration) -> bool {
        let ended = wait_any(&self.runtime, &[self], Some(timeout));
        !ended.is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    }

    /// Runs `drive`, which may take the outcome itself, and says whether the request has ended.
    #[inline]
    fn drive(&mut self, drive: impl FnOnce(&mut Guard<'_>, Operation) -> Option<Outcome>) -> bool {
        if let Progress::Pending(pending) = &mut self.progress {
            let (operation, keeps) = (pending.without_task(&self.runtime), self.adopt.is_some());
            let ended = self.runtime.with(|worker| {
                let taken = drive(worker, operation).map(|outcome| (None, outcome));
                taken.or_else(|| take(worker, operation, keeps))
            });
            if let Some(ended) = ended.transpose() {
                self.end(ended);
            }
        }
        matches!(self.progress, Progress::Ended(_))
    }

    #[inline]
    fn end(&mut self, ended: Result<Ended>) {
        let (kept, outcome) = ended.unwrap_or_else(|error| (None, Err(error)));
        if let Some((adopt, bytes)) = self.adopt.zip(kept) {
            // The empty vector that it replaces owns nothing.
            self.buffer = Some(ManuallyDrop::new(adopt(bytes)));
        }
        self.progress = Progress::Ended(outcome);
    }

    /// Cancels a receive that has not matched, or a send of which nothing has left. If true,
    /// [`wait`](Self::wait) gives [`Cancelled`](crate::ErrorKind::Cancelled) at once.
    pub fn cancel(&mut self) -> bool {
        let Progress::Pending(pending) = &self.progress else {
            return false;
        };
        (self.runtime.with(|it| it.cancel(pending.operation()))).unwrap_or(false)
    }

    /// Waits for the request to end, and gives the buffer back.
    pub fn wait(mut self) -> (Result<T>, B) {
        let is_receive = matches!(self.direction, Direction::In(_));
        while !self.drive(|worker, operation| match is_receive {
            true => {
                receive::wait_until_over(worker, operation, None);
                None
            }
            false => Some(send::finish(worker, operation)),
        }) {}
        self.give_back()
    }

    fn give_back(&mut self) -> (Result<T>, B) {
        let progress = std::mem::replace(&mut self.progress, Progress::Ended(Ok(None)));
        let (Progress::Ended(outcome), Some(buffer)) = (progress, self.buffer.take()) else {
            panic!("a request was used after it had given its result");
        };
        ((self.result_of)(outcome), ManuallyDrop::into_inner(buffer))
    }
}

/// The message of a receive without a buffer, and the outcome.
type Ended = (Option<Vec<u8>>, Outcome);

#[inline]
fn take(worker: &mut Worker, operation: Operation, keeps: bool) -> Option<Ended> {
    let kept = keeps.then(|| worker.take_kept(operation)).flatten();
    Some((kept, worker.take_outcome(operation)?))
}

// A buffer's bytes stay where they are when it moves.
impl<B: Buffer, T> Unpin for Request<'_, B, T> {}

impl<B: Buffer, T> Future for Request<'_, B, T> {
    type Output = (Result<T>, B);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        cooperate(cx, |cx| {
            if let Progress::Pending(pending) = &mut this.progress {
                let (operation, keeps) = (pending.operation(), this.adopt.is_some());
                let ended =
                    ready!(pending.poll(&this.runtime, cx, |it| take(it, operation, keeps)));
                this.end(ended);
            }
            Poll::Ready(this.give_back())
        })
    }
}

impl<B: Buffer, T> Drop for Request<'_, B, T> {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take() else {
            return;
        };
        match (&mut self.progress, self.direction) {
            (Progress::Ended(Err(refusal)), Direction::To(peer) | Direction::Recallable(peer)) => {
                if let Some(mut worker) = self.runtime.enter_if_usable() {
                    worker.note_unseen_failure(peer.index(), refusal);
                }
            }
            (Progress::Ended(_), _) => {}
            (Progress::Pending(pending), direction) => {
                let operation = pending.without_task(&self.runtime);
                let Some(mut worker) = self.runtime.enter_if_usable() else {
                    return;
                };
                match direction {
                    Direction::To(peer) | Direction::Recallable(peer) => {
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

/// A [`Request`] of any kind, for [`wait_any`](crate::Endpoint::wait_any).
pub trait AnyRequest: sealed::Sealed {}

impl<R: sealed::Sealed + ?Sized> AnyRequest for R {}

mod sealed {
    use crate::Operation;

    pub trait Sealed {
        /// The address of its endpoint's runtime, and its operation, unless it has ended.
        fn unfinished(&self) -> Option<(usize, Operation)>;
    }

    impl<R: Sealed + ?Sized> Sealed for &R {
        fn unfinished(&self) -> Option<(usize, Operation)> {
            R::unfinished(self)
        }
    }
}

impl<B: Buffer, T> sealed::Sealed for Request<'_, B, T> {
    fn unfinished(&self) -> Option<(usize, Operation)> {
        let Progress::Pending(pending) = &self.progress else {
            return None;
        };
        let runtime: &Runtime = &self.runtime;
        Some((std::ptr::from_ref(runtime).addr(), pending.operation()))
    }
}

pub(super) fn wait_any(
    runtime: &Runtime,
    requests: &[impl AnyRequest],
    timeout: Option<Duration>,
) -> Result<usize> {
    let own = std::ptr::from_ref(runtime).addr();
    let is_foreign = |request| sealed::Sealed::unfinished(request).is_some_and(|it| it.0 != own);
    if requests.is_empty() || requests.iter().any(is_foreign) {
        let text = "wait_any needs at least one request, and takes only this endpoint's";
        return Err(Error::new(ErrorKind::InvalidArgument, text));
    }
    let (deadline, mut seen) = (timeout.and_then(after), None);
    let first_ended = |worker: &mut Worker| {
        (seen.replace(worker.news()) != Some(worker.news())).then_some(())?;
        (requests.iter()).position(|it| it.unfinished().is_none_or(|it| worker.is_over(it.1)))
    };
    let ended = runtime.with(|worker| wait(worker, Interest::News, deadline, first_ended))?;
    ended.ok_or_else(|| Error::new(ErrorKind::TimedOut, "no request had ended by the deadline"))
}
