//! The life of an endpoint and of its peers.

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bml::{Card, Endpoint, Job, Peer};
use bml_host::Process;

use crate::argument::{bytes, handle_slot, required, text};
use crate::memory::Held;
use crate::message::Claims;
use crate::nonblocking::Completions;
use crate::params::{self, bml_params};
use crate::result::{BML_ERR_CLOSED, BML_OK, Failure, Result, bml_result, guard, ok};

/// The length of a card in bytes.
pub const BML_CARD_LEN: usize = 64;

const _: () = assert!(BML_CARD_LEN == Card::LEN);

/// Another endpoint, or this one: a small number. In a job it is the rank.
pub type bml_peer = u32;

/// One end of any number of channels.
pub struct bml_endpoint {
    // First, so that it has closed, and reported any leaks, before the memory goes.
    owner: Owner,
    process: Process,
    pub(crate) completions: Completions,
    pub(crate) claims: Mutex<Claims>,
    /// By address.
    pub(crate) memory: Mutex<HashMap<usize, Held>>,
}

pub(crate) enum Owner {
    Alone(Box<Endpoint>),
    Job(Arc<Job>),
}

impl bml_endpoint {
    pub(crate) fn new(owner: Owner) -> Self {
        Self {
            owner,
            process: Process::current(),
            completions: Completions::default(),
            claims: Mutex::default(),
            memory: Mutex::default(),
        }
    }
}

impl Deref for bml_endpoint {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        match &self.owner {
            Owner::Alone(endpoint) => endpoint,
            Owner::Job(job) => job,
        }
    }
}

#[inline]
pub(crate) fn endpoint_of(endpoint: Option<&bml_endpoint>) -> Result<&bml_endpoint> {
    // In a child, the tables' locks may be held by threads that are not there.
    Some(required(endpoint, "endpoint")?)
        .filter(|endpoint| endpoint.process.is_current())
        .ok_or_else(forked)
}

#[cold]
fn forked() -> Failure {
    let text = "the endpoint belongs to the process that opened it, and is closed in a forked child; \
                open another there";
    Failure::new(BML_ERR_CLOSED, text)
}

/// Whether a forked child is tidying up, which has nothing to do.
pub(crate) fn is_inherited(endpoint: Option<&bml_endpoint>) -> bool {
    endpoint.is_some_and(|endpoint| !endpoint.process.is_current())
}

/// The tables behind these locks are whole between any two statements, so a panic spoils none.
pub(crate) fn lock<T>(table: &Mutex<T>) -> MutexGuard<'_, T> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens an endpoint that needs no launcher. Swap cards with other processes by any means.
#[unsafe(no_mangle)]
pub extern "C" fn bml_endpoint_open(
    params: Option<&bml_params>,
    endpoint: Option<&mut MaybeUninit<*mut bml_endpoint>>,
) -> bml_result {
    guard(|| {
        let slot = handle_slot(endpoint, "endpoint")?;
        let opened = Box::new(Endpoint::with_params(&params::load(params)?)?);
        *slot = Box::into_raw(Box::new(bml_endpoint::new(Owner::Alone(opened))));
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
        endpoint.completions.end_waits(endpoint);
        ok(closed)
    })
}

/// Closes an endpoint if it is open, and frees it whatever the result, with all the memory that
/// `bml_alloc_mem` gave out for it. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_endpoint_free(endpoint: *mut bml_endpoint) -> bml_result {
    // SAFETY: the header's contract.
    guard(
        || match unsafe { endpoint.as_ref() }.map(|endpoint| &endpoint.owner) {
            None => Ok(BML_OK),
            Some(Owner::Job(_)) => Err(Failure::argument(
                "the endpoint is a job's; call bml_job_free",
            )),
            // SAFETY: `bml_endpoint_open` boxed it, and the caller gives it up.
            Some(Owner::Alone(_)) => ok(unsafe { Box::from_raw(endpoint) }.close()),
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
        if capacity < Card::LEN {
            return Err(Failure::argument(format_args!(
                "a card needs {} bytes, not {capacity}",
                Card::LEN
            )));
        }
        // SAFETY: the header's contract, and the room suffices.
        unsafe {
            room.cast::<[u8; Card::LEN]>()
                .write(endpoint.card().to_bytes())
        };
        Ok(BML_OK)
    })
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

/// Drains a transport, such as "openib", and releases its devices. Traffic goes on over the others,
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
