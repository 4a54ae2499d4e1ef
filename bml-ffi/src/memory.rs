//! Memory that stays registered between transfers.

use std::collections::hash_map::Entry;
use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use crate::argument::{bytes, c_string, handle_slot};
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
    let held = (endpoint_of(endpoint)?.state()).with(|_, state| {
        match state.memory.entry(memory.addr()) {
            Entry::Occupied(held) if matches!(held.get(), Held::Allocated { .. }) == allocated => {
                Some(held.remove())
            }
            _ => None,
        }
    })?;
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

fn hold(endpoint: &bml_endpoint, memory: *mut c_void, held: Held) -> Result {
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
        hold(endpoint, *slot, Held::Allocated { _memory: memory })
    })
}

/// Frees memory from `bml_alloc_mem`, on which no operation may be unfinished. NULL is allowed.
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
        hold(
            endpoint,
            memory,
            Held::Registered {
                _registration: registration,
            },
        )
    })
}

/// Withdraws a registration, on which no operation may be unfinished. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bml_deregister(
    endpoint: Option<&bml_endpoint>,
    memory: *mut c_void,
) -> bml_result {
    guard(|| release(endpoint, memory, false))
}
