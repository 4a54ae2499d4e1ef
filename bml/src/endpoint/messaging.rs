//! Sending and receiving: the blocking calls, and the raw ones for foreign callers.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::Endpoint;
use super::deadline::after;
use super::driver::Guard;
use crate::{Envelope, Error, ErrorKind, Match, Operation, Peer, Received, Result, Source};
use bml_proto::Filter;
use bml_proto::{Incoming, Notify, Outcome, Outgoing, Worker};

/// When a blocked send is looked into, and when it is warned of without other evidence.
const LATE: Duration = Duration::from_secs(5);
const VERY_LATE: Duration = Duration::from_secs(60);

impl Endpoint {
    /// Sends a message, and returns once `bytes` may be reused: at once for a small message, and
    /// when it has been received for a large one. [`flush`](Self::flush) confirms delivery.
    ///
    /// # Errors
    /// If the peer has failed or left, or cannot be reached.
    #[inline]
    pub fn send(&self, peer: Peer, envelope: impl Into<Envelope>, bytes: &[u8]) -> Result<()> {
        self.send_envelope(peer, &envelope.into(), bytes)
    }

    /// Sends a small message if it can be copied out at once. If false, nothing has happened, and
    /// another way of sending will queue the message or say what is wrong.
    #[inline]
    #[must_use]
    pub fn try_send(&self, peer: Peer, envelope: impl Into<Envelope>, bytes: &[u8]) -> bool {
        let envelope = envelope.into();
        (self.driver.enter())
            .is_ok_and(|mut state| state.engine.try_send(peer.index(), &envelope, bytes))
    }

    fn send_envelope(&self, peer: Peer, envelope: &Envelope, bytes: &[u8]) -> Result<()> {
        let mut state = self.driver.enter()?;
        if state.engine.try_send(peer.index(), envelope, bytes) {
            return Ok(());
        }
        // SAFETY: `bytes` is borrowed until `finish` has seen the operation end.
        let buffer = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
        let operation = state
            .engine
            .send(peer.index(), *envelope, buffer, Notify::Hold)?;
        self.driver.follow_up(&mut state);
        match state.engine.take_outcome(operation) {
            Some(outcome) => outcome.map(drop),
            None => self.finish_send(&mut state, operation).map(drop),
        }
    }

    /// Waits for the oldest message that matches, and writes it to the start of `buffer`.
    ///
    /// # Errors
    /// [`ErrorKind::Truncated`] if it did not fit, or the error of a named peer that has failed or
    /// left.
    #[inline]
    pub fn recv(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: &mut [u8],
    ) -> Result<Received> {
        self.recv_until(Filter::new(source.into(), wanted.into()), buffer, None)
    }

    /// [`recv`](Self::recv) with a limit on the wait for a message to match. One that has matched
    /// is received whole, however long that takes. [`recv_within`](Self::recv_within) limits both.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`].
    pub fn recv_timeout(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: &mut [u8],
        timeout: Duration,
    ) -> Result<Received> {
        self.recv_until(
            Filter::new(source.into(), wanted.into()),
            buffer,
            after(timeout),
        )
    }

    #[inline]
    fn recv_until(
        &self,
        filter: Filter,
        buffer: &mut [u8],
        deadline: Option<Instant>,
    ) -> Result<Received> {
        let mut state = self.driver.enter()?;
        // SAFETY: `buffer` is borrowed until the operation has been seen to end, below.
        let buffer = unsafe { Incoming::new(buffer.as_mut_ptr(), buffer.len()) };
        let operation = state.engine.receive(filter, buffer, Notify::Hold)?;
        let over = |engine: &mut Worker| engine.is_over(operation).then_some(());
        self.driver.wait(&mut state, deadline, over);
        if let Some(outcome) = state.engine.take_outcome(operation) {
            return message_of(outcome);
        }
        state.engine.cancel(operation);
        message_of(self.finish(&mut state, operation)).map_err(|error| match error.kind() {
            ErrorKind::Cancelled => Error::new(
                ErrorKind::TimedOut,
                "no message matched before the deadline",
            ),
            _ => error,
        })
    }

    /// The oldest waiting message that matches, which stays where it is.
    ///
    /// # Errors
    /// If none matches, and the named peer has failed or left.
    pub fn peek(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
    ) -> Result<Option<Received>> {
        let filter = Filter::new(source.into(), wanted.into());
        let mut state = self.driver.enter()?;
        self.driver.step(&mut state);
        state.engine.peek(&filter)
    }

    /// Starts a send from memory that Rust does not track. With `None` it is complete already.
    /// Otherwise [`poll`](Self::poll) will give a completion with `token`.
    ///
    /// # Errors
    /// As for [`send`](Self::send). There is then no completion.
    ///
    /// # Safety
    /// The `len` bytes at `bytes` stay valid and unchanged until the send is complete or the
    /// endpoint is closed.
    #[inline(always)]
    pub unsafe fn send_raw(
        &self,
        peer: Peer,
        envelope: Envelope,
        bytes: *const u8,
        len: usize,
        token: u64,
    ) -> Result<Option<Operation>> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Outgoing::new(bytes, len) };
        self.start_send(
            &mut self.driver.enter()?,
            peer,
            envelope,
            buffer,
            Notify::queue(token),
        )
    }

    #[inline(always)]
    pub(super) fn start_send(
        &self,
        state: &mut Guard<'_>,
        peer: Peer,
        envelope: Envelope,
        buffer: Outgoing,
        notify: Notify,
    ) -> Result<Option<Operation>> {
        if state
            .engine
            .try_send(peer.index(), &envelope, buffer.bytes())
        {
            return Ok(None);
        }
        let operation = state.engine.send(peer.index(), envelope, buffer, notify)?;
        self.driver.follow_up(state);
        Ok(Some(operation))
    }

    /// Starts a receive into memory that Rust does not track. [`poll`](Self::poll) will give a
    /// completion with `token`.
    ///
    /// # Errors
    /// If the named peer has failed or left. There is then no completion.
    ///
    /// # Safety
    /// The `len` bytes at `buffer` stay valid, and the program does not touch them, until the
    /// completion is taken or the endpoint is closed. Receives may share a buffer, whose contents
    /// are then unspecified.
    #[inline(always)]
    pub unsafe fn recv_raw(
        &self,
        source: Source,
        wanted: Match,
        buffer: *mut u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Incoming::new(buffer, len) };
        self.driver.enter()?.engine.receive(
            Filter::new(source, wanted),
            buffer,
            Notify::queue(token),
        )
    }

    /// Cancels a raw receive that has not matched, or a raw send of which nothing has left. If
    /// true, its completion says [`ErrorKind::Cancelled`]. If false, it ends as it would have.
    pub fn cancel(&self, operation: Operation) -> bool {
        (self.driver.enter()).is_ok_and(|mut state| state.engine.cancel(operation))
    }

    /// Waits for a held operation to end. The engine's deadlines bound the wait.
    pub(super) fn finish(&self, state: &mut Guard<'_>, operation: Operation) -> Outcome {
        loop {
            let over = |engine: &mut Worker| engine.take_outcome(operation);
            if let Some(outcome) = self.driver.wait(state, None, over) {
                return outcome;
            }
        }
    }

    /// The same for a send, which no deadline ends while its receiver lives, so it says why it waits.
    pub(super) fn finish_send(&self, state: &mut Guard<'_>, operation: Operation) -> Outcome {
        let mut waited = Duration::ZERO;
        loop {
            let over = |engine: &mut Worker| engine.take_outcome(operation);
            if let Some(outcome) = self.driver.wait(state, after(LATE), over) {
                return outcome;
            }
            waited += LATE;
            (state.engine).report_blocked_send(operation, waited >= VERY_LATE);
        }
    }
}

#[inline(always)]
pub(super) fn message_of(outcome: Outcome) -> Result<Received> {
    outcome?.ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidArgument,
            "the operation was not a receive",
        )
    })
}
