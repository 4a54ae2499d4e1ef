//! The life of an endpoint and of its peers.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use bml::{Card, Endpoint, Peer};

use crate::argument::{bytes, handle_slot, required, text};
use crate::handle::{Owner, bml_endpoint, endpoint_of, is_inherited};
use crate::params::{self, bml_params};
use crate::result::{BML_OK, Failure, Result, bml_result, guard, ok};

/// The length of a card in bytes.
pub const BML_CARD_LEN: usize = 64;

const _: () = assert!(BML_CARD_LEN == Card::LEN);

/// Another endpoint, or this one: a small number. In a job it is the rank.
pub type bml_peer = u32;

/// Opens an endpoint that needs no launcher. Swap cards with other processes by any means.
#[unsafe(no_mangle)]
pub extern "C" fn bml_endpoint_open(
    params: Option<&bml_params>,
    endpoint: Option<&mut MaybeUninit<*mut bml_endpoint>>,
) -> bml_result {
    guard(|| {
        let slot = handle_slot(endpoint, "endpoint")?;
        let opened = Endpoint::with_params(&params::load(params)?)?;
        *slot = Box::into_raw(Box::new(bml_endpoint::new(opened, Owner::Caller)));
        Ok(BML_OK)
    })
}

/// Finishes what is under way, says goodbye to every peer, and releases the transports. A live peer
/// that is owed messages is waited for until it has taken none for `bml_peer_timeout`, unless
/// `bml_close_timeout` is set. Unfinished operations fail, which ends other threads' waits. Counters
/// can still be read. `BML_ERR_UNCONFIRMED` says that messages may not have arrived.
#[unsafe(no_mangle)]
pub extern "C" fn bml_endpoint_close(endpoint: Option<&bml_endpoint>) -> bml_result {
    guard(|| {
        if is_inherited(endpoint) {
            return Ok(BML_OK);
        }
        let endpoint = endpoint_of(endpoint)?;
        let closed = endpoint.close();
        endpoint.wake();
        ok(closed)
    })
}

/// Closes an endpoint if it is open, and frees it whatever the result, with all the memory that
/// `bml_alloc_mem` gave out for it. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_endpoint_free(endpoint: *mut bml_endpoint) -> bml_result {
    // SAFETY: the header's contract.
    guard(
        || match unsafe { endpoint.as_ref() }.map(bml_endpoint::owner) {
            None => Ok(BML_OK),
            Some(Owner::Job) => Err(Failure::argument(
                "the endpoint is a job's; call bml_job_free",
            )),
            Some(Owner::Group) => Err(Failure::argument(
                "the endpoint is a group's; call bml_group_free",
            )),
            // SAFETY: it was boxed when it was opened, and the caller gives it up.
            Some(Owner::Caller) => ok(unsafe { Box::from_raw(endpoint) }.close()),
        },
    )
}

/// Writes the `BML_CARD_LEN` bytes that another endpoint needs to reach this one. Whoever holds
/// them can, so pass them as you would a password.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_endpoint_card(
    endpoint: Option<&bml_endpoint>,
    card: *mut c_void,
    capacity: usize,
) -> bml_result {
    guard(|| {
        let (endpoint, room) = (endpoint_of(endpoint)?, bytes(card, capacity, "card")?);
        // SAFETY: the header's contract.
        unsafe { write_card(room, || Ok(endpoint.card())) }
    })
}

/// # Safety
/// The room is writable.
pub(crate) unsafe fn write_card(room: *mut [u8], card: impl FnOnce() -> Result<Card>) -> Result {
    if room.len() < Card::LEN {
        let (needed, given) = (Card::LEN, room.len());
        return Err(Failure::argument(format_args!(
            "a card needs {needed} bytes, not {given}"
        )));
    }
    // SAFETY: the caller's promise, and the room suffices.
    unsafe { room.cast::<[u8; Card::LEN]>().write(card()?.to_bytes()) };
    Ok(BML_OK)
}

/// Makes a card's endpoint a peer, without connecting. The same card always gives the same peer,
/// and it may be this endpoint's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_add_peer(
    endpoint: Option<&bml_endpoint>,
    card: *const c_void,
    len: usize,
    peer: Option<&mut MaybeUninit<bml_peer>>,
) -> bml_result {
    guard(|| {
        let (endpoint, peer) = (endpoint_of(endpoint)?, required(peer, "peer")?);
        // SAFETY: the header's contract.
        let card = Card::from_bytes(unsafe { &*bytes(card, len, "card")? })?;
        peer.write(endpoint.add_peer(&card)?.index());
        Ok(BML_OK)
    })
}

/// Finishes what is under way with a peer, says goodbye and disconnects. After
/// `BML_ERR_UNCONFIRMED` the peer is removed too.
#[unsafe(no_mangle)]
pub extern "C" fn bml_remove_peer(endpoint: Option<&bml_endpoint>, peer: bml_peer) -> bml_result {
    guard(|| ok(endpoint_of(endpoint)?.remove_peer(Peer::from_index(peer))))
}

/// Leaves a transport, such as "openib", and releases its devices. Traffic goes on over the others,
/// or waits for `bml_resume` if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_suspend(
    endpoint: Option<&bml_endpoint>,
    transport: *const c_char,
) -> bml_result {
    // SAFETY: the header's contract.
    guard(|| ok(endpoint_of(endpoint)?.suspend(unsafe { text(transport, "transport") }?)))
}

/// Opens a transport again, after `bml_suspend` or the loss of a device. Peers return to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_resume(
    endpoint: Option<&bml_endpoint>,
    transport: *const c_char,
) -> bml_result {
    // SAFETY: the header's contract.
    guard(|| ok(endpoint_of(endpoint)?.resume(unsafe { text(transport, "transport") }?)))
}

/// Takes a module, such as "tcp:eth0", out of use for maintenance, and returns once the peers have
/// left it too. It fails with `BML_ERR_TRANSPORT`, and drains nothing, if a peer has no other path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_drain(
    endpoint: Option<&bml_endpoint>,
    module: *const c_char,
) -> bml_result {
    // SAFETY: the header's contract.
    guard(|| ok(endpoint_of(endpoint)?.drain(unsafe { text(module, "module") }?)))
}

/// Puts a module back into use, if it is drained.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_undrain(
    endpoint: Option<&bml_endpoint>,
    module: *const c_char,
) -> bml_result {
    // SAFETY: the header's contract.
    guard(|| ok(endpoint_of(endpoint)?.undrain(unsafe { text(module, "module") }?)))
}
