//! Blocking sends and receives, and looking at messages that wait.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use bml::locked::{ClaimId, Core, Notify};
use bml::{Envelope, Match, Operation, Peer, Received, Source};

use crate::argument::{Growable, Out, bytes, limit, required, timeout};
use crate::endpoint::bml_peer;
use crate::handle::{bml_endpoint, endpoint_of};
use crate::result::{BML_AGAIN, BML_OK, Failure, Result, bml_result, guard, ok};

/// As a source, anyone. As the peer to flush, everyone.
pub const BML_ANY_PEER: bml_peer = 0xffff_ffff;
/// As a timeout, no limit.
pub const BML_FOREVER: c_int = -1;
/// A flag: the message has no tag, and only a receive with this flag matches it.
pub const BML_UNTAGGED: u32 = 1;
/// A flag: the message carries 64 bits of `data`, which play no part in matching.
pub const BML_HAS_DATA: u32 = 2;

/// Names a message that was taken out of matching. It is used once.
pub type bml_claim = u64;

/// A message that has arrived.
#[repr(C)]
#[derive(Default)]
pub struct bml_message {
    /// Set by the caller.
    pub size: usize,
    /// Who sent it.
    pub peer: bml_peer,
    /// `BML_HAS_DATA`, or 0.
    pub flags: u32,
    /// Its tag, or 0 if it has none.
    pub tag: u64,
    /// The sender's data, or 0.
    pub data: u64,
    /// The length that was sent, even if the buffer was shorter.
    pub len: u64,
}

impl Growable for bml_message {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, len) + size_of::<u64>();
}

impl From<Received> for bml_message {
    fn from(message: Received) -> Self {
        Self {
            size: 0,
            peer: message.peer.index(),
            flags: message.data.map_or(0, |_| BML_HAS_DATA),
            tag: message.tag,
            data: message.data.unwrap_or(0),
            len: message.len,
        }
    }
}

fn standing_claim(core: &Core<'_>, claim: bml_claim) -> Result<ClaimId> {
    let id = ClaimId::from_bits(claim);
    core.claimed(id).map(|_| id).ok_or_else(|| {
        Failure::argument(format_args!(
            "claim {claim} is unknown to this endpoint, or was used already"
        ))
    })
}

/// Starts to receive a claimed message. The claim still stands if this fails.
///
/// # Safety
/// The buffer is left alone until the receive has ended.
pub(crate) unsafe fn start_claimed(
    core: &mut Core<'_>,
    claim: bml_claim,
    buffer: *mut [u8],
    notify: Notify,
) -> Result<Operation> {
    let claim = standing_claim(core, claim)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { core.recv_claimed(claim, buffer.cast(), buffer.len(), notify) }?)
}

#[inline]
fn is_untagged(flags: u32, allowed: u32) -> Result<bool> {
    match flags & !allowed {
        0 => Ok(flags & BML_UNTAGGED != 0),
        other => Err(Failure::argument(format_args!(
            "this call does not take the flags {other:#x}"
        ))),
    }
}

#[inline]
pub(crate) fn envelope(tag: u64, data: u64, flags: u32) -> Result<Envelope> {
    let untagged = is_untagged(flags, BML_UNTAGGED | BML_HAS_DATA)?;
    let plain = if untagged {
        Envelope::untagged()
    } else {
        Envelope::tagged(tag)
    };
    Ok(if flags & BML_HAS_DATA == 0 {
        plain
    } else {
        plain.with_data(data)
    })
}

#[inline]
pub(crate) fn filter(
    source: bml_peer,
    tag: u64,
    ignore: u64,
    flags: u32,
) -> Result<(Source, Match)> {
    let source = match source {
        BML_ANY_PEER => Source::Any,
        peer => Peer::from_index(peer).into(),
    };
    let untagged = is_untagged(flags, BML_UNTAGGED)?;
    Ok((
        source,
        if untagged {
            Match::untagged()
        } else {
            Match::masked(tag, ignore)
        },
    ))
}

/// Describes the message if there was one, as there is when it was truncated.
fn conclude(outcome: bml::Result<Received>, out: Option<Out<bml_message>>) -> Result {
    let message = outcome
        .as_ref()
        .map_or_else(bml::Error::message, |message| Some(*message));
    if let Some((out, message)) = out.zip(message) {
        out.fill(message.into())?;
    }
    ok(outcome.map(drop))
}

/// Sends a message, and returns once the buffer may be reused: at once for a small message, and
/// when it has been received for a large one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_send(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    tag: u64,
    buffer: *const c_void,
    len: usize,
) -> bml_result {
    // SAFETY: the same contract.
    unsafe { bml_send_with(endpoint, peer, tag, 0, 0, buffer, len) }
}

/// As `bml_send`, with the flags `BML_UNTAGGED` and `BML_HAS_DATA`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_send_with(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    tag: u64,
    data: u64,
    flags: u32,
    buffer: *const c_void,
    len: usize,
) -> bml_result {
    guard(|| {
        let (endpoint, envelope) = (endpoint_of(endpoint)?, envelope(tag, data, flags)?);
        // SAFETY: the header's contract.
        let buffer = unsafe { &*bytes(buffer, len, "buffer")? };
        ok(endpoint.send(Peer::from_index(peer), envelope, buffer))
    })
}

/// As `bml_send_with`, but returns after the timeout at the latest. After `BML_ERR_TIMED_OUT` the
/// message is withdrawn, and no receive will get it. If the peer has begun to receive it by then, the
/// rest goes from a copy, and the send succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_send_within(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    tag: u64,
    data: u64,
    flags: u32,
    buffer: *const c_void,
    len: usize,
    timeout_ms: c_int,
) -> bml_result {
    guard(|| {
        let (endpoint, envelope) = (endpoint_of(endpoint)?, envelope(tag, data, flags)?);
        // SAFETY: the header's contract.
        let buffer = unsafe { &*bytes(buffer, len, "buffer")? };
        ok(endpoint.send_within(Peer::from_index(peer), envelope, buffer, limit(timeout_ms)))
    })
}

/// Waits for the oldest message from `source` with this tag. `message` may be NULL; it is filled
/// after `BML_ERR_TRUNCATED` too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_recv(
    endpoint: Option<&bml_endpoint>,
    source: bml_peer,
    tag: u64,
    buffer: *mut c_void,
    capacity: usize,
    message: *mut bml_message,
) -> bml_result {
    // SAFETY: the same contract.
    unsafe {
        bml_recv_with(
            endpoint,
            source,
            tag,
            0,
            0,
            buffer,
            capacity,
            BML_FOREVER,
            message,
        )
    }
}

/// As `bml_recv`, for any tag that equals `tag` outside the bits of `ignore`, or with the flag
/// `BML_UNTAGGED`. The timeout limits the wait for a match, and not the transfer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_recv_with(
    endpoint: Option<&bml_endpoint>,
    source: bml_peer,
    tag: u64,
    ignore: u64,
    flags: u32,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ms: c_int,
    message: *mut bml_message,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        let (source, wanted) = filter(source, tag, ignore, flags)?;
        // SAFETY: the header's contract.
        let (buffer, out) = unsafe {
            (
                &mut *bytes(buffer, capacity, "buffer")?,
                Out::optional(message, "message")?,
            )
        };
        let outcome = match timeout(timeout_ms) {
            Some(timeout) => endpoint.recv_timeout(source, wanted, buffer, timeout),
            None => endpoint.recv(source, wanted, buffer),
        };
        conclude(outcome, out)
    })
}

/// As `bml_recv_with`, but the timeout limits the transfer too. After `BML_ERR_TIMED_OUT` nothing
/// touches the buffer, and a message that had begun to arrive is kept whole for the next receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_recv_within(
    endpoint: Option<&bml_endpoint>,
    source: bml_peer,
    tag: u64,
    ignore: u64,
    flags: u32,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ms: c_int,
    message: *mut bml_message,
) -> bml_result {
    guard(|| {
        let (endpoint, room) = (endpoint_of(endpoint)?, bytes(buffer, capacity, "buffer")?);
        let (source, wanted) = filter(source, tag, ignore, flags)?;
        // SAFETY: the header's contract.
        let (buffer, out) = unsafe { (&mut *room, Out::optional(message, "message")?) };
        conclude(
            endpoint.recv_within(source, wanted, buffer, limit(timeout_ms)),
            out,
        )
    })
}

/// Describes the oldest waiting message that matches and leaves it there, or returns `BML_AGAIN`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_peek(
    endpoint: Option<&bml_endpoint>,
    source: bml_peer,
    tag: u64,
    ignore: u64,
    flags: u32,
    message: *mut bml_message,
) -> bml_result {
    guard(|| {
        let endpoint = endpoint_of(endpoint)?;
        let (source, wanted) = filter(source, tag, ignore, flags)?;
        // SAFETY: the header's contract.
        let out = unsafe { Out::required(message, "message") }?;
        endpoint
            .peek(source, wanted)?
            .map_or(Ok(BML_AGAIN), |found| out.fill(found.into()))
    })
}

/// As `bml_peek`, but only the holder of the claim can then receive the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_claim_message(
    endpoint: Option<&bml_endpoint>,
    source: bml_peer,
    tag: u64,
    ignore: u64,
    flags: u32,
    message: *mut bml_message,
    claim: Option<&mut MaybeUninit<bml_claim>>,
) -> bml_result {
    guard(|| {
        let (endpoint, claim) = (endpoint_of(endpoint)?, required(claim, "claim")?);
        let (source, wanted) = filter(source, tag, ignore, flags)?;
        // SAFETY: the header's contract.
        let out = unsafe { Out::required(message, "message") }?;
        let found = endpoint.state().lock(|locked| {
            locked.progress();
            locked
                .parts()
                .0
                .claim(source, wanted.within(endpoint.scope().0))
        })?;
        let Some((id, message)) = found? else {
            return Ok(BML_AGAIN);
        };
        claim.write(id.to_bits());
        out.fill(message.into())
    })
}

/// As `bml_recv`, for a claimed message. After `BML_ERR_EXHAUSTED` the claim can be tried again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_recv_claimed(
    endpoint: Option<&bml_endpoint>,
    claim: bml_claim,
    buffer: *mut c_void,
    capacity: usize,
) -> bml_result {
    guard(|| {
        let (endpoint, buffer) = (endpoint_of(endpoint)?, bytes(buffer, capacity, "buffer")?);
        endpoint.state().lock(|locked| {
            // SAFETY: the header's contract, and the receive ends within this call.
            let operation =
                unsafe { start_claimed(&mut locked.parts().0, claim, buffer, Notify::Hold) }?;
            ok(locked.finish(operation).map(drop))
        })?
    })
}

/// Throws a claimed message away without fetching it. Its send succeeds.
#[unsafe(no_mangle)]
pub extern "C" fn bml_discard(endpoint: Option<&bml_endpoint>, claim: bml_claim) -> bml_result {
    guard(|| {
        endpoint_of(endpoint)?.state().with(|core, _| {
            core.discard(standing_claim(core, claim)?);
            Ok(BML_OK)
        })?
    })
}

/// Waits until a peer, or with `BML_ANY_PEER` each peer, has every message sent to it so far, and
/// has carried out or refused every put, get and atomic; their completions say which. A large message
/// gets there only when it is received. After `BML_ERR_UNCONFIRMED` every later flush, and the close,
/// fail too, until the peer is removed or added again.
#[unsafe(no_mangle)]
pub extern "C" fn bml_flush(endpoint: Option<&bml_endpoint>, peer: bml_peer) -> bml_result {
    bml_flush_within(endpoint, peer, BML_FOREVER)
}

/// As `bml_flush`, but returns after the timeout at the latest. After `BML_ERR_TIMED_OUT` the messages
/// are still on their way.
#[unsafe(no_mangle)]
pub extern "C" fn bml_flush_within(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    timeout_ms: c_int,
) -> bml_result {
    guard(|| {
        let (endpoint, timeout) = (endpoint_of(endpoint)?, limit(timeout_ms));
        ok(match peer {
            BML_ANY_PEER => endpoint.flush_within(timeout),
            peer => endpoint.flush_peer_within(Peer::from_index(peer), timeout),
        })
    })
}
