//! Puts and gets on a peer's exposed memory.

use std::ffi::c_void;

use bml::Peer;
use bml::locked::{Access, Incoming, Location, Notify, Outgoing};

use crate::argument::bytes;
use crate::endpoint::bml_peer;
use crate::handle::{bml_endpoint, endpoint_of};
use crate::region::bml_key;
use crate::result::{BML_OK, Result, bml_result, guard, ok};

/// The peer, the key and the offset.
pub(crate) type Place = (bml_peer, bml_key, u64);

/// With a token it only starts the operation, and without one it waits for its end.
#[inline]
pub(crate) fn perform(
    endpoint: &bml_endpoint,
    (peer, key, offset): Place,
    access: Access<'_>,
    token: Option<u64>,
) -> Result {
    let (peer, key) = (Peer::from_index(peer), key.into());
    let notify = token.map_or(Notify::Hold, |token| Notify::Queue(endpoint.queue(), token));
    endpoint.state().lock(|locked| {
        let operation =
            (locked.parts().0).access(peer, Location { key, offset }, access, notify)?;
        match token {
            Some(_) => Ok(BML_OK),
            None => ok(locked.finish(operation).map(drop)),
        }
    })?
}

/// # Safety
/// The buffer stays unchanged until the put has ended.
unsafe fn put(
    endpoint: Option<&bml_endpoint>,
    place: Place,
    (buffer, len): (*const c_void, usize),
    token: Option<u64>,
) -> bml_result {
    guard(|| {
        let (endpoint, buffer) = (endpoint_of(endpoint)?, bytes(buffer, len, "buffer")?);
        // SAFETY: the caller's promise.
        let from = unsafe { Outgoing::new(buffer.cast(), len) };
        perform(endpoint, place, Access::Put(from), token)
    })
}

/// # Safety
/// The buffer is left alone until the get has ended.
unsafe fn get(
    endpoint: Option<&bml_endpoint>,
    place: Place,
    (buffer, len): (*mut c_void, usize),
    token: Option<u64>,
) -> bml_result {
    guard(|| {
        let (endpoint, buffer) = (endpoint_of(endpoint)?, bytes(buffer, len, "buffer")?);
        // SAFETY: the caller's promise.
        let into = unsafe { Incoming::new(buffer.cast(), len) };
        perform(endpoint, place, Access::Get(into), token)
    })
}

/// Writes to a peer's region, `offset` bytes from its start, and returns once the bytes are there.
///
/// Each put, get and atomic takes effect exactly once, through any failover. Those of one endpoint on
/// one peer do so in the order in which they were begun, and have no order with messages. The peer
/// refuses one with `BML_ERR_UNKNOWN_KEY`, `BML_ERR_OUT_OF_RANGE`, `BML_ERR_MISALIGNED` or
/// `BML_ERR_DENIED`, and later ones go on. If it fails or leaves, there is no telling whether an
/// unfinished one took effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_put(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    buffer: *const c_void,
    len: usize,
) -> bml_result {
    // SAFETY: the header's contract, and the put ends within this call.
    unsafe { put(endpoint, (peer, key, offset), (buffer, len), None) }
}

/// Fills the buffer from a peer's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_get(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    buffer: *mut c_void,
    len: usize,
) -> bml_result {
    // SAFETY: the header's contract, and the get ends within this call.
    unsafe { get(endpoint, (peer, key, offset), (buffer, len), None) }
}

/// Starts a `bml_put`. Leave the buffer unchanged until the completion with `token` is taken. One
/// always follows `BML_OK`, and says if the peer refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_iput(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    buffer: *const c_void,
    len: usize,
    token: u64,
) -> bml_result {
    // SAFETY: the caller keeps the buffer as this function's documentation asks.
    unsafe { put(endpoint, (peer, key, offset), (buffer, len), Some(token)) }
}

/// Starts a `bml_get`. Leave the buffer alone until the completion with `token` is taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_iget(
    endpoint: Option<&bml_endpoint>,
    peer: bml_peer,
    key: bml_key,
    offset: u64,
    buffer: *mut c_void,
    len: usize,
    token: u64,
) -> bml_result {
    // SAFETY: the caller keeps the buffer as this function's documentation asks.
    unsafe { get(endpoint, (peer, key, offset), (buffer, len), Some(token)) }
}
