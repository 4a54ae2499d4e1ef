//! Receives that block, with or without a deadline.
#![allow(unsafe_code)]

use std::time::Instant;

use bml_proto::{ClaimId, Filter, Incoming, Notify, Outcome, Space, Worker};

use crate::runtime::{Guard, Interest, Runtime, UNMINDED, UNSETTLED, after, out_of_line, wait};
use crate::{Error, ErrorKind, Match, Operation, Received, Result};

/// Starts a receive whose end goes to the completion queue.
#[inline(always)]
pub(super) fn queued(
    runtime: &Runtime,
    filter: Filter,
    buffer: Incoming,
    notify: Notify,
) -> Result<Operation> {
    let posted = runtime.at_once(
        UNSETTLED,
        #[inline(always)]
        |worker| worker.post_now(filter, buffer, notify),
    );
    match posted {
        Some(operation) => Ok(operation),
        // By value, so that the usual case can keep them in registers.
        None => {
            let (source, (space, tag, ignore)) = (filter.source, filter.wanted.parts());
            out_of_line(move || {
                let wanted = Match::from_parts(space, tag, ignore);
                (runtime.enter()?).receive(Filter { source, wanted }, buffer, notify)
            })
        }
    }
}

/// The deadline is for a message to match. It is not worked out for one that is there.
#[inline(always)]
pub(super) fn blocking(
    runtime: &Runtime,
    filter: &Filter,
    buffer: &mut [u8],
    deadline: impl FnOnce() -> Option<Instant>,
) -> Result<Received> {
    // As for a send, the arguments wait in memory, apart from those that most callers have as constants.
    let (space, tag, ignore) = filter.wanted.parts();
    let is_named = filter.source.is_some();
    let kept = &mut (filter.source.unwrap_or(0), tag, buffer);
    let next = runtime.at_once(
        UNSETTLED | UNMINDED,
        #[inline(always)]
        |worker| worker.receive_next(filter, kept.2),
    );
    match next {
        Some(message) => Ok(message),
        None => out_of_line(move || {
            let (source, wanted) = (
                is_named.then_some(kept.0),
                Match::from_parts(space, kept.1, ignore),
            );
            look_then_wait(runtime, &Filter { source, wanted }, kept.2, deadline())
        }),
    }
}

#[inline(never)]
fn look_then_wait(
    runtime: &Runtime,
    filter: &Filter,
    buffer: &mut [u8],
    deadline: Option<Instant>,
) -> Result<Received> {
    let found = runtime.with(
        #[inline(always)]
        |worker| {
            worker.begin_looking();
            worker.send_batch();
            let tries = worker.direct_tries();
            worker.receive_now(filter, buffer, tries)
        },
    )?;
    found.map_or_else(|| post_and_wait(runtime, filter, buffer, deadline), Ok)
}

#[inline(never)]
fn post_and_wait(
    runtime: &Runtime,
    filter: &Filter,
    buffer: &mut [u8],
    deadline: Option<Instant>,
) -> Result<Received> {
    // SAFETY: `buffer` is borrowed until the operation has been seen to end, below.
    let buffer = unsafe { Incoming::new(buffer.as_mut_ptr(), buffer.len()) };
    runtime.with(|worker| {
        let operation = worker.receive(*filter, buffer, Notify::Hold)?;
        let outcome = |worker: &mut Worker| worker.take_outcome(operation);
        match wait(worker, Interest::Operation(operation), deadline, outcome) {
            Some(outcome) => message_of(outcome),
            None => time_out(worker, operation),
        }
    })?
}

/// A receive that has matched by now goes on.
#[cold]
fn time_out(worker: &mut Guard<'_>, operation: Operation) -> Result<Received> {
    worker.cancel(operation);
    message_of(finish(worker, operation)).map_err(|error| match error.kind() {
        ErrorKind::Cancelled => Error::new(
            ErrorKind::TimedOut,
            "no message matched before the deadline",
        ),
        _ => error,
    })
}

/// The deadline is for the whole message.
pub(super) fn until(
    runtime: &Runtime,
    filter: Filter,
    buffer: &mut [u8],
    deadline: Option<Instant>,
) -> Result<Received> {
    let mut worker = runtime.enter()?;
    // SAFETY: `buffer` is borrowed until the operation has ended or been given up, below.
    let buffer = unsafe { Incoming::new(buffer.as_mut_ptr(), buffer.len()) };
    let operation = worker.receive(filter, buffer, Notify::Hold)?;
    wait_until_over(&mut worker, operation, deadline);
    quiesce(&mut worker, operation);
    if let Some(outcome) = worker.take_outcome(operation) {
        return message_of(outcome);
    }
    give_up(&mut worker, operation, filter.wanted.space());
    let text = "no message had arrived whole by the deadline";
    Err(Error::new(ErrorKind::TimedOut, text))
}

pub(super) fn claimed(runtime: &Runtime, claim: ClaimId, buffer: &mut [u8]) -> Result<Received> {
    let mut worker = runtime.enter()?;
    // SAFETY: `buffer` is borrowed until `finish` has seen the operation end.
    let buffer = unsafe { Incoming::new(buffer.as_mut_ptr(), buffer.len()) };
    let operation = worker.receive_claimed(claim, buffer, Notify::Hold)?;
    message_of(finish(&mut worker, operation))
}

pub(super) fn peek(runtime: &Runtime, filter: &Filter) -> Result<Option<Received>> {
    let mut worker = runtime.enter()?;
    worker.step();
    worker.peek(filter)
}

pub(super) fn probe(runtime: &Runtime, filter: Filter) -> Result<Received> {
    let mut worker = runtime.enter()?;
    let operation = worker.probe(filter)?;
    message_of(finish(&mut worker, operation))
}

#[inline(always)]
pub(super) fn wait_until_over(
    worker: &mut Guard<'_>,
    operation: Operation,
    deadline: Option<Instant>,
) {
    let over = |worker: &mut Worker| worker.is_over(operation).then_some(());
    wait(worker, Interest::Operation(operation), deadline, over);
}

/// Waits for a held receive to end.
pub(super) fn finish(worker: &mut Guard<'_>, operation: Operation) -> Outcome {
    loop {
        if let Some(outcome) = worker.take_outcome(operation) {
            return outcome;
        }
        wait_until_over(worker, operation, None);
    }
}

/// Gives the reads into a receive's buffer a moment to land, since stopping one costs its rail.
pub(super) fn quiesce(worker: &mut Guard<'_>, operation: Operation) {
    if !worker.quiesce_receive(operation) {
        let deadline = after(worker.settings().suspect_timeout);
        let quiet = |worker: &mut Worker| worker.quiesce_receive(operation).then_some(());
        wait(worker, Interest::Anything, deadline, quiet);
    }
}

/// Takes the buffer back, after [`quiesce`]. A message that it had met goes back in line.
pub(super) fn give_up(worker: &mut Guard<'_>, operation: Operation, space: Space) {
    worker.give_up_receive(operation, space);
    worker.follow_up();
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
