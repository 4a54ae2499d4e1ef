//! Operations that end in a completion, and the ways to wait for one.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use bml::locked::Notify;
use bml::{Completion, Operation, Peer, Wait};

use crate::argument::{Growable, Out, bytes, required, timeout};
use crate::endpoint::bml_peer;
use crate::handle::{bml_endpoint, endpoint_of};
use crate::message::{
    BML_ANY_PEER, BML_FOREVER, bml_claim, bml_message, envelope, filter, start_claimed,
};
use crate::result::{BML_AGAIN, BML_ERR_CLOSED, BML_OK, Failure, Result, bml_result, guard};

/// Names an unfinished operation, for `bml_cancel`. It is never 0.
pub type bml_operation = u64;

/// The end of an operation. The fields from `peer` on are those of `bml_message`, for a receive
/// that succeeded or was truncated.
#[repr(C)]
pub struct bml_completion {
    /// Set by the caller.
    pub size: usize,
    /// The token that the operation was given.
    pub token: u64,
    /// How it ended. If it failed, `bml_last_error` has the cause.
    pub result: bml_result,
    /// The sender, or the peer that a failure concerns. Otherwise `BML_ANY_PEER`.
    pub peer: bml_peer,
    /// `BML_HAS_DATA`, or 0.
    pub flags: u32,
    /// The message's tag.
    pub tag: u64,
    /// The sender's data.
    pub data: u64,
    /// The length that was sent.
    pub len: u64,
}

impl Growable for bml_completion {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, len) + size_of::<u64>();
}

fn hand_over(completion: Completion, out: Out<bml_completion>) -> Result {
    let (message, peer, result) = match completion.result {
        Ok(message) => (message, None, BML_OK),
        Err(error) => (error.message(), error.peer(), Failure::from(error).record()),
    };
    let nothing = bml_message {
        peer: peer.map_or(BML_ANY_PEER, Peer::index),
        ..Default::default()
    };
    let bml_message {
        size,
        peer,
        flags,
        tag,
        data,
        len,
    } = message.map_or(nothing, Into::into);
    out.fill(bml_completion {
        size,
        token: completion.token,
        result,
        peer,
        flags,
        tag,
        data,
        len,
    })
}

/// Starts a `bml_send_with`. If `*operation` is then 0, the send is complete already and there is
/// no completion. Otherwise leave the buffer unchanged until the completion with `token` is taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_isend(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    tag: u64,
    data: u64,
    flags: u32,
    buffer: *const c_void,
    len: usize,
    token: u64,
    operation: Option<&mut MaybeUninit<bml_operation>>,
) -> bml_result {
    guard(|| {
        let (endpoint, operation) = (endpoint_of(endpoint)?, required(operation, "operation")?);
        let (envelope, buffer) = (envelope(tag, data, flags)?, bytes(buffer, len, "buffer")?);
        // SAFETY: the caller keeps the buffer as this function's documentation asks.
        let started = unsafe {
            endpoint.send_raw(Peer::from_index(peer), envelope, buffer.cast(), len, token)
        }?;
        operation.write(started.map_or(0, Operation::to_bits));
        Ok(BML_OK)
    })
}

/// Starts a `bml_recv_with`. Leave the buffer alone until the completion with `token` is taken.
/// `operation` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_irecv(
    endpoint: Option<&bml_endpoint>,
    source: bml_peer,
    tag: u64,
    ignore: u64,
    flags: u32,
    buffer: *mut c_void,
    capacity: usize,
    token: u64,
    operation: Option<&mut MaybeUninit<bml_operation>>,
) -> bml_result {
    guard(|| {
        let (endpoint, buffer) = (endpoint_of(endpoint)?, bytes(buffer, capacity, "buffer")?);
        let (source, wanted) = filter(source, tag, ignore, flags)?;
        // SAFETY: the caller keeps the buffer as this function's documentation asks.
        let started = unsafe { endpoint.recv_raw(source, wanted, buffer.cast(), capacity, token) }?;
        if let Some(operation) = operation {
            operation.write(started.to_bits());
        }
        Ok(BML_OK)
    })
}

/// As `bml_irecv`, for a claimed message. After `BML_ERR_EXHAUSTED` the claim can be tried again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_irecv_claimed(
    endpoint: Option<&bml_endpoint>,
    claim: bml_claim,
    buffer: *mut c_void,
    capacity: usize,
    token: u64,
) -> bml_result {
    guard(|| {
        let (endpoint, buffer) = (endpoint_of(endpoint)?, bytes(buffer, capacity, "buffer")?);
        endpoint.state().with(|core, _| {
            // SAFETY: the caller keeps the buffer as for `bml_irecv`.
            unsafe { start_claimed(core, claim, buffer, Notify::Queue(endpoint.queue(), token)) }
        })??;
        Ok(BML_OK)
    })
}

/// Cancels a receive that has not matched, or a send of which nothing has left. Its completion
/// then says `BML_ERR_CANCELLED`. If it is too late, the operation ends as it would have.
#[unsafe(no_mangle)]
pub extern "C" fn bml_cancel(
    endpoint: Option<&bml_endpoint>,
    operation: bml_operation,
) -> bml_result {
    guard(|| {
        endpoint_of(endpoint)?.cancel(Operation::from_bits(operation));
        Ok(BML_OK)
    })
}

/// Makes progress without blocking, and takes one completion or returns `BML_AGAIN`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_poll(
    endpoint: Option<&bml_endpoint>,
    completion: *mut bml_completion,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        // SAFETY: the header's contract.
        let out = unsafe { Out::required(completion, "completion") }?;
        let next = endpoint.state().lock(|locked| {
            locked
                .parts()
                .0
                .completions()
                .pop(endpoint.queue())
                .or_else(|| {
                    locked.progress();
                    locked.parts().0.completions().pop(endpoint.queue())
                })
        })?;
        next.map_or(Ok(BML_AGAIN), |next| hand_over(next, out))
    })
}

/// Waits for one completion. Returns `BML_AGAIN` after the timeout or a `bml_wake`, and
/// `BML_ERR_CLOSED` once the endpoint is closed and none is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_wait(
    endpoint: Option<&bml_endpoint>,
    timeout_ms: c_int,
    completion: *mut bml_completion,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        // SAFETY: the header's contract.
        let out = unsafe { Out::required(completion, "completion") }?;
        let mut wakes_before = None;
        let ended = endpoint.state().wait(
            timeout(timeout_ms),
            |_| false,
            |core, state| {
                let woken = *wakes_before.get_or_insert(state.wakes) != state.wakes;
                let next = core.completions().pop(endpoint.queue());
                let closed = core.is_closed() || !core.is_context_open(endpoint.scope().0);
                (next.is_some() || closed || woken).then_some((next, closed))
            },
        )?;
        match ended {
            Some((Some(next), _)) => hand_over(next, out),
            Some((None, true)) => Err(Failure::new(BML_ERR_CLOSED, "the endpoint is closed")),
            _ => Ok(BML_AGAIN),
        }
    })
}

/// Ends each `bml_wait` that is under way, and any sleep on the descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn bml_wake(endpoint: Option<&bml_endpoint>) -> bml_result {
    guard(|| {
        endpoint_of(endpoint)?.state().with(|core, state| {
            state.wakes += 1;
            core.wake();
        })?;
        Ok(BML_OK)
    })
}

/// Gives a descriptor for the caller's own event loop to watch for reading. It is always the same
/// one, and the endpoint closes it. Only one of an endpoint's contexts can have it.
#[unsafe(no_mangle)]
pub extern "C" fn bml_descriptor(
    endpoint: Option<&bml_endpoint>,
    descriptor: Option<&mut MaybeUninit<c_int>>,
) -> bml_result {
    guard(|| {
        let (endpoint, out) = (endpoint_of(endpoint)?, required(descriptor, "descriptor")?);
        out.write(endpoint.descriptor()?.as_raw_fd());
        Ok(BML_OK)
    })
}

/// Arms the descriptor, and gives the timeout for poll(2) or epoll_wait(2), which is 0 if there is
/// work now. Call it before each sleep, and after each call `bml_poll` until `BML_AGAIN`.
#[unsafe(no_mangle)]
pub extern "C" fn bml_prepare_wait(
    endpoint: Option<&bml_endpoint>,
    timeout_ms: Option<&mut MaybeUninit<c_int>>,
) -> bml_result {
    guard(|| {
        let (endpoint, out) = (endpoint_of(endpoint)?, required(timeout_ms, "timeout_ms")?);
        out.write(match endpoint.prepare_wait() {
            Wait::Ready => 0,
            Wait::Sleep(None) => BML_FOREVER,
            Wait::Sleep(Some(time)) => time
                .as_nanos()
                .div_ceil(1_000_000)
                .try_into()
                .unwrap_or(c_int::MAX),
        });
        Ok(BML_OK)
    })
}
