//! Exposing memory to peers, and taking it back.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bml::Rights;

use crate::argument::{addresses, bytes, required};
use crate::handle::{Exposed, bml_endpoint, endpoint_of, is_inherited};
use crate::result::{BML_OK, Failure, bml_result, guard};

/// Names an exposed region to peers. It cannot be guessed, and whoever holds it has the rights.
pub type bml_key = u64;

/// A right: gets, and `BML_OP_LOAD`.
pub const BML_RIGHT_READ: u32 = 1;
/// A right: puts, and atomics that fetch nothing. Those that fetch need both rights.
pub const BML_RIGHT_WRITE: u32 = 2;

/// Lets the peers that are sent `*key` access memory of the caller's, with one right or both. They
/// need no further call from this process. The memory must stay mapped until it is revoked or the
/// endpoint is closed, and writable if peers may write. Their atomics are atomic with the program's
/// own, if those are lock-free and of the same size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_expose(
    endpoint: Option<&bml_endpoint>,
    memory: *mut c_void,
    len: usize,
    rights: u32,
    key: Option<&mut MaybeUninit<bml_key>>,
) -> bml_result {
    guard(|| {
        let (endpoint, range) = (endpoint_of(endpoint)?, bytes(memory, len, "memory")?);
        let key = required(key, "key")?;
        let rights = match rights {
            BML_RIGHT_READ => Rights::Read,
            BML_RIGHT_WRITE => Rights::Write,
            both if both == BML_RIGHT_READ | BML_RIGHT_WRITE => Rights::ReadWrite,
            other => {
                return Err(Failure::argument(format_args!(
                    "`rights` is {other:#x}; give BML_RIGHT_READ, BML_RIGHT_WRITE or both"
                )));
            }
        };
        // SAFETY: the caller keeps the memory as this function's documentation asks.
        let region = unsafe { endpoint.expose_raw(range.cast(), len, rights) }?;
        let key = *key.write(region.key().into());
        let exposed = Exposed {
            addresses: addresses(range),
            _region: region,
        };
        (endpoint.state()).with(|_, state| state.regions.insert(key, exposed))?;
        Ok(BML_OK)
    })
}

/// Takes a region back. Nothing touches the memory afterwards, whatever was in flight. Later
/// operations fail with `BML_ERR_UNKNOWN_KEY`, as does a long one that was under way, which may have
/// been carried out in part. Only RDMA reads in flight are waited for, up to `bml_suspect_timeout`.
#[unsafe(no_mangle)]
pub extern "C" fn bml_revoke(endpoint: Option<&bml_endpoint>, key: bml_key) -> bml_result {
    guard(|| {
        if is_inherited(endpoint) {
            return Ok(BML_OK);
        }
        let state = endpoint_of(endpoint)?.state();
        let exposed = state.with(|_, state| state.regions.remove(&key))?;
        let unknown = "this endpoint has no region with that key, or it was revoked already";
        drop(exposed.ok_or_else(|| Failure::argument(unknown))?);
        Ok(BML_OK)
    })
}
