//! Sends and receives that return on time, whatever the peer is doing.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::Endpoint;
use super::driver::Guard;
use super::messaging::message_of;
use super::request::release;
use crate::{Envelope, Error, ErrorKind, Match, Operation, Peer, Received, Result, Source};
use bml_proto::Filter;
use bml_proto::{Incoming, Notify, Outgoing, Tenure, Worker};

/// A time too long for the clock is no deadline.
pub(crate) fn after(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

impl Endpoint {
    /// A [`send`](Self::send) that returns after `timeout` at the latest. If the peer has begun to
    /// receive the message by then, the rest goes from a copy, and the send succeeds.
    ///
    /// A large message is copied through the transport, since a read could not be stopped on time.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]: the message is withdrawn, and no receive will get it.
    pub fn send_within(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        bytes: &[u8],
        timeout: Duration,
    ) -> Result<()> {
        let (envelope, deadline) = (envelope.into(), after(timeout));
        let mut state = self.driver.enter()?;
        // SAFETY: `bytes` is borrowed until the operation has ended or been recalled, below.
        let buffer = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
        let buffer = buffer.with_tenure(Tenure::Revocable);
        let started = self.start_send(&mut state, peer, envelope, buffer, Notify::Hold)?;
        let Some(operation) = started else {
            return Ok(());
        };
        let outcome = |engine: &mut Worker| engine.take_outcome(operation);
        let result = match self.driver.wait(&mut state, deadline, outcome) {
            Some(outcome) => outcome.map(drop),
            None if state.engine.recall_send(operation) => Ok(()),
            None => {
                let name = state.engine.peer_name(peer.index());
                let text =
                    format!("{name} had not taken the message by the deadline; it is withdrawn");
                Err(Error::about(peer, ErrorKind::TimedOut, text))
            }
        };
        release(state);
        result
    }

    /// A [`recv`](Self::recv) that returns after `timeout`, even in the middle of a message. RDMA
    /// reads that are in flight then can add up to `bml_suspect_timeout`.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]. Nothing touches `buffer` afterwards, though it may hold part of
    /// a message. That one is kept whole for the next receive, and goes on arriving meanwhile.
    pub fn recv_within(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: &mut [u8],
        timeout: Duration,
    ) -> Result<Received> {
        let (filter, deadline) = (Filter::new(source.into(), wanted.into()), after(timeout));
        let mut state = self.driver.enter()?;
        // SAFETY: `buffer` is borrowed until the operation has ended or been given up, below.
        let buffer = unsafe { Incoming::new(buffer.as_mut_ptr(), buffer.len()) };
        let operation = state.engine.receive(filter, buffer, Notify::Hold)?;
        let over = |engine: &mut Worker| engine.is_over(operation).then_some(());
        self.driver.wait(&mut state, deadline, over);
        self.quiesce(&mut state, operation);
        if let Some(outcome) = state.engine.take_outcome(operation) {
            return message_of(outcome);
        }
        state
            .engine
            .give_up_receive(operation, filter.wanted.space());
        self.driver.follow_up(&mut state);
        let text = "no message had arrived whole by the deadline";
        Err(Error::new(ErrorKind::TimedOut, text))
    }

    /// Gives the reads into a receive's buffer a moment to land, since stopping one costs its rail.
    pub(super) fn quiesce(&self, state: &mut Guard<'_>, operation: Operation) {
        if !state.engine.quiesce_receive(operation) {
            let deadline = after(state.engine.settings().suspect_timeout);
            let quiet = |engine: &mut Worker| engine.quiesce_receive(operation).then_some(());
            self.driver.wait(state, deadline, quiet);
        }
    }
}
