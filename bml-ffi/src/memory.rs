//! Memory that stays registered between transfers.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use crate::argument::{bytes, c_string, handle_slot, overlap};
use crate::handle::{Held, bml_endpoint, endpoint_of, is_inherited};
use crate::result::{BML_OK, Failure, Result, bml_result, guard};

/// # Safety
/// `file` is null or a C string.
unsafe fn origin(file: *const c_char, line: c_int) -> Result<String> {
    // SAFETY: the caller's promise.
    let file = unsafe { c_string(file, "file") }?;
    Ok(format!("{}:{line}", file.to_string_lossy()))
}

fn release(endpoint: Option<&bml_endpoint>, memory: *mut c_void, allocated: bool) -> Result {
    if is_inherited(endpoint) {
        return Ok(BML_OK);
    }
    let held = (endpoint_of(endpoint)?.state()).with(|core, state| {
        let range = match state.memory.get(&memory.addr()) {
            Some((len, held)) if matches!(held, Held::Allocated { .. }) == allocated => {
                memory.addr()..memory.addr() + len
            }
            _ => return Ok(None),
        };
        // The caller cannot know whether a peer is using it.
        let mut regions = state.regions.values();
        if !core.is_closed() && regions.any(|it| overlap(&it.addresses, &range)) {
            return Err(Failure::argument(format_args!(
                "the memory at {memory:p} is still exposed to peers; call bml_revoke first"
            )));
        }
        Ok(state.memory.remove(&memory.addr()))
    })??;
    if held.is_some() || memory.is_null() {
        return Ok(BML_OK);
    }
    let source = if allocated {
        "bml_alloc_mem"
    } else {
        "bml_register"
    };
    Err(Failure::argument(format_args!(
        "this endpoint holds nothing from {source} at {memory:p}"
    )))
}

fn hold(endpoint: &bml_endpoint, memory: *mut c_void, held: (usize, Held)) -> Result {
    let replaced = (endpoint.state()).with(|_, state| state.memory.insert(memory.addr(), held))?;
    drop(replaced);
    Ok(BML_OK)
}

/// Allocates zeroed, page-aligned memory that large messages leave and enter without a copy, where
/// the transport can do that. A peer that is sent part of it is able to read the rest, and one on this host
/// the other allocations too. A forked child gets a copy: see `bml_fork_copy_limit`. If it is
/// never freed, `mpi_show_mpi_alloc_mem_leaks` reports `file` and `line`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_alloc_mem_at(
    endpoint: Option<&bml_endpoint>,
    len: usize,
    file: *const c_char,
    line: c_int,
    memory: Option<&mut MaybeUninit<*mut c_void>>,
) -> bml_result {
    guard(|| {
        let (slot, endpoint) = (handle_slot(memory, "memory")?, endpoint_of(endpoint)?);
        // SAFETY: the header's contract.
        let mut memory = endpoint.alloc_mem_named(len, &unsafe { origin(file, line) }?)?;
        *slot = memory.as_mut_ptr().cast();
        hold(endpoint, *slot, (len, Held::Allocated { _memory: memory }))
    })
}

/// Frees memory from `bml_alloc_mem`, on which no operation may be unfinished and no region exposed.
/// NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_free_mem(
    endpoint: Option<&bml_endpoint>,
    memory: *mut c_void,
) -> bml_result {
    guard(|| release(endpoint, memory, true))
}

/// Lets the transports keep memory of the caller's registered, as they do `bml_alloc_mem`'s. It
/// must stay mapped until it is deregistered or the endpoint is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_register_at(
    endpoint: Option<&bml_endpoint>,
    memory: *mut c_void,
    len: usize,
    file: *const c_char,
    line: c_int,
) -> bml_result {
    guard(|| {
        let (endpoint, range) = (endpoint_of(endpoint)?, bytes(memory, len, "memory")?);
        // SAFETY: the caller keeps the memory as this function's documentation asks.
        let registration =
            unsafe { endpoint.register_raw(range.cast(), len, &origin(file, line)?) }?;
        let held = Held::Registered {
            _registration: registration,
        };
        hold(endpoint, memory, (len, held))
    })
}

/// Withdraws a registration, on which no operation may be unfinished and no region exposed. NULL
/// is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_deregister(
    endpoint: Option<&bml_endpoint>,
    memory: *mut c_void,
) -> bml_result {
    guard(|| release(endpoint, memory, false))
}
