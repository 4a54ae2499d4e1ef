//! Sending: at once, blocking, with a deadline, or through the completion queue.
#![allow(unsafe_code)]

use std::io::IoSlice;
use std::time::{Duration, Instant};

use bml_proto::{Notify, Outcome, Outgoing, Tenure, Worker};

use crate::runtime::{Guard, Interest, Runtime, UNSETTLED, after, out_of_line, wait};
use crate::{Envelope, Error, ErrorKind, Operation, Peer, Result};

/// When a blocked send is looked into, and when it is warned of without other evidence.
const LATE: Duration = Duration::from_secs(5);
const VERY_LATE: Duration = Duration::from_secs(60);

/// Tries the commonest case, and leaves any other to `slowly`. The arguments wait for that in memory,
/// which costs less than keeping them in registers across the call to the transport.
#[inline(always)]
fn now_or<T>(
    (runtime, peer, envelope, bytes): (&Runtime, Peer, &Envelope, &[u8]),
    done: T,
    slowly: impl FnOnce(&Runtime, Peer, &Envelope, &[u8]) -> T,
) -> T {
    let kept = (peer, *envelope, bytes);
    let sent = runtime.at_once(
        UNSETTLED,
        #[inline(always)]
        |worker| worker.send_now(peer.index(), envelope, bytes).then_some(()),
    );
    match sent {
        Some(()) => done,
        None => out_of_line(|| slowly(runtime, kept.0, &kept.1, kept.2)),
    }
}

/// If false, nothing has happened.
#[inline(always)]
pub(super) fn at_once(runtime: &Runtime, peer: Peer, envelope: &Envelope, bytes: &[u8]) -> bool {
    now_or(
        (runtime, peer, envelope, bytes),
        true,
        |runtime, peer, envelope, bytes| {
            runtime.try_with(|worker| worker.try_send(peer.index(), envelope, bytes)) == Some(true)
        },
    )
}

#[inline(always)]
pub(super) fn blocking(
    runtime: &Runtime,
    peer: Peer,
    envelope: &Envelope,
    bytes: &[u8],
) -> Result<()> {
    now_or(
        (runtime, peer, envelope, bytes),
        Ok(()),
        |runtime, peer, envelope, bytes| {
            let mut worker = runtime.enter()?;
            // SAFETY: `bytes` is borrowed until `finish` has seen the operation end.
            let buffer = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
            match start(&mut worker, peer, envelope, buffer, Notify::Hold)? {
                Some(operation) => finish(&mut worker, operation).map(drop),
                None => Ok(()),
            }
        },
    )
}

/// One message of all the parts.
pub(super) fn gather(parts: &[IoSlice<'_>]) -> Vec<u8> {
    let mut whole = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    whole
}

pub(super) fn until(
    runtime: &Runtime,
    peer: Peer,
    envelope: Envelope,
    bytes: &[u8],
    deadline: Option<Instant>,
) -> Result<()> {
    let mut worker = runtime.enter()?;
    // SAFETY: `bytes` is borrowed until the operation has ended or been recalled, below.
    let buffer = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
    let buffer = buffer.with_tenure(Tenure::Revocable);
    let Some(operation) = start(&mut worker, peer, &envelope, buffer, Notify::Hold)? else {
        return Ok(());
    };
    let outcome = |worker: &mut Worker| worker.take_outcome(operation);
    let result = match wait(
        &mut worker,
        Interest::Operation(operation),
        deadline,
        outcome,
    ) {
        Some(outcome) => outcome.map(drop),
        None if worker.recall_send(operation) => Ok(()),
        None => {
            let name = worker.peer_name(peer.index());
            let text = format!("{name} had not taken the message by the deadline; it is withdrawn");
            Err(Error::about(peer, ErrorKind::TimedOut, text))
        }
    };
    drop_abandoned(worker);
    result
}

#[inline(always)]
pub(super) fn queued(
    runtime: &Runtime,
    peer: Peer,
    envelope: &Envelope,
    buffer: Outgoing,
    notify: Notify,
) -> Result<Option<Operation>> {
    let message = (runtime, peer, envelope, buffer.bytes());
    now_or(message, Ok(None), move |runtime, peer, envelope, bytes| {
        // SAFETY: these are the bytes of `buffer`, which was made on the same promise.
        let buffer = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
        start(&mut runtime.enter()?, peer, envelope, buffer, notify)
    })
}

/// `None` if the send is complete already.
#[inline]
pub(super) fn start(
    worker: &mut Guard<'_>,
    peer: Peer,
    envelope: &Envelope,
    buffer: Outgoing,
    notify: Notify,
) -> Result<Option<Operation>> {
    if worker.try_send(peer.index(), envelope, buffer.bytes()) {
        return Ok(None);
    }
    let operation = worker.send(peer.index(), *envelope, buffer, notify)?;
    worker.follow_up();
    Ok(Some(operation))
}

/// Waits for a held send to end. Nothing limits that while its receiver lives, so it says why it waits.
pub(super) fn finish(worker: &mut Guard<'_>, operation: Operation) -> Outcome {
    if let Some(outcome) = worker.take_outcome(operation) {
        return outcome;
    }
    let mut waited = Duration::ZERO;
    loop {
        let over = |worker: &mut Worker| worker.take_outcome(operation);
        if let Some(outcome) = wait(worker, Interest::Operation(operation), after(LATE), over) {
            return outcome;
        }
        waited += LATE;
        worker.report_blocked_send(operation, waited >= VERY_LATE);
    }
}

/// Unlocks, and only then drops the buffers of abandoned sends that have ended, since that runs the
/// application's code.
#[inline]
pub(super) fn drop_abandoned(mut worker: Guard<'_>) {
    let abandoned = worker.take_abandoned();
    drop(worker);
    drop(abandoned);
}
