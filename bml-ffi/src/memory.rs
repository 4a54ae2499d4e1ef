//! Memory that stays registered between transfers.

use std::collections::hash_map::Entry;
use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use bml::{Memory, Registration};

use crate::argument::{bytes, c_string, handle_slot};
use crate::endpoint::{bml_endpoint, endpoint_of, is_inherited, lock};
use crate::result::{BML_OK, Failure, Result, bml_result, guard};

/// Kept for what dropping it does.
pub(crate) enum Held {
    Allocated { _memory: Memory },
    Registered { _registration: Registration },
}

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
    let mut table = lock(&endpoint_of(endpoint)?.memory);
    match table.entry(memory.addr()) {
        Entry::Occupied(held) if matches!(held.get(), Held::Allocated { .. }) == allocated => {
            drop(held.remove())
        }
        _ if memory.is_null() => {}
        _ => {
            let source = if allocated {
                "bml_alloc_mem"
            } else {
                "bml_register"
            };
            return Err(Failure::argument(format_args!(
                "this endpoint holds nothing from {source} at {memory:p}"
            )));
        }
    }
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
        lock(&endpoint.memory).insert(slot.addr(), Held::Allocated { _memory: memory });
        Ok(BML_OK)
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
        lock(&endpoint.memory).insert(
            memory.addr(),
            Held::Registered {
                _registration: registration,
            },
        );
        Ok(BML_OK)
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
