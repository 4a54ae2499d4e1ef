//! Has `osc/rdma` in Open MPI 4.1 take the lock of accumulates for `MPI_Compare_and_swap` too.
//!
//! It tries the network's swap first. That is not atomic with the accumulates, which are a get and a put
//! under that lock, and within one host it follows a null pointer. So that try is told "not supported".

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;

use super::library::{Handle, OMPI_ERROR, OpenMpi};

/// The new, expected and old values; the type, rank and displacement; the window.
type Swap = unsafe extern "C" fn(Handle, Handle, Handle, Handle, c_int, isize, Handle) -> c_int;
/// `mca_btl_base_module_atomic_cswap64_fn_t`.
type NetworkSwap = unsafe extern "C" fn(
    Handle,
    Handle,
    Handle,
    u64,
    Handle,
    Handle,
    u64,
    u64,
    c_int,
    c_int,
    Handle,
    Handle,
    Handle,
) -> c_int;
type Size = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;

/// Where `osc_compare_and_swap` is in `ompi_osc_base_module_t`, in pointers.
const SLOT: usize = 7;
const OPAL_ERR_NOT_SUPPORTED: c_int = -8;

static CALLS: OnceLock<(Swap, Size)> = OnceLock::new();

thread_local! {
    /// The expected and new values of the program's swap, until the network has been asked for it.
    /// Locks are swaps too.
    static PROGRAMS: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// # Safety
/// The library is Open MPI 4.1, which has just been initialised.
pub unsafe fn mend(library: &OpenMpi) -> Option<()> {
    let component = OpenMpi::component(c"mca_osc_rdma_component")?;
    // SAFETY: the names have these types there, and no window has copied the template yet.
    unsafe {
        let template = component.get::<*mut Option<Swap>>(c"ompi_osc_rdma_module_rdma_template")?;
        let slot = template.add(SLOT);
        let calls = (slot.read()?, library.get(c"PMPI_Type_size")?);
        CALLS.set(calls).ok()?;
        slot.write(Some(swap));
    }
    Some(())
}

unsafe extern "C" fn swap(
    new: Handle,
    expected: Handle,
    old: Handle,
    datatype: Handle,
    rank: c_int,
    displacement: isize,
    window: Handle,
) -> c_int {
    let (swap, size_of) = CALLS.wait();
    let mut size = 0;
    // SAFETY: the two values are of this type, and the real function gets the caller's arguments.
    unsafe {
        size_of(datatype, &mut size);
        // As Open MPI widens them.
        let read = |value: Handle| match size {
            4 => Some(value.cast::<i32>().read_unaligned() as u64),
            8 => Some(value.cast::<u64>().read_unaligned()),
            _ => None,
        };
        PROGRAMS.set(read(expected).zip(read(new)));
        let status = swap(new, expected, old, datatype, rank, displacement, window);
        PROGRAMS.set(None);
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mca_btl_ofi_acswap(
    btl: Handle,
    endpoint: Handle,
    local: Handle,
    remote: u64,
    local_key: Handle,
    remote_key: Handle,
    expected: u64,
    new: u64,
    flags: c_int,
    order: c_int,
    callback: Handle,
    context: Handle,
    data: Handle,
) -> c_int {
    static REAL: OnceLock<Option<NetworkSwap>> = OnceLock::new();
    if PROGRAMS.get() == Some((expected, new)) {
        PROGRAMS.set(None);
        return OPAL_ERR_NOT_SUPPORTED;
    }
    // SAFETY: it is the function that the caller meant, with the caller's arguments.
    unsafe {
        let find = || OpenMpi::component(c"mca_btl_ofi_component")?.get(c"mca_btl_ofi_acswap");
        let Some(real) = REAL.get_or_init(find) else {
            return OMPI_ERROR;
        };
        real(
            btl, endpoint, local, remote, local_key, remote_key, expected, new, flags, order,
            callback, context, data,
        )
    }
}
