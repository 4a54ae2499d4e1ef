//! Has a persistent send of Open MPI 4.1 take the right bytes.
//!
//! Over libfabric, one whose type is contiguous at an offset, as a row of an array is, sends from the
//! start of its buffer. `MPI_Send_init` does that, and so does `osc/pt2pt` for large puts and gets. Such
//! a send is made one of plain bytes from the right address.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use super::library::{Handle, OpenMpi};

/// The buffer, count and type; the rank, tag and mode; the communicator, and the place for a request.
type SendInit =
    unsafe extern "C" fn(*const u8, usize, Handle, c_int, c_int, c_int, Handle, Handle) -> c_int;
type Bounds = unsafe extern "C" fn(Handle, *mut isize, *mut isize) -> c_int;
type Size = unsafe extern "C" fn(Handle, *mut i64) -> c_int;

/// Where `pml_isend_init` is in `mca_pml_base_module_t`, in pointers.
const SLOT: usize = 9;
/// Where `flags` is in `opal_datatype_t`, in bytes, and its `OPAL_DATATYPE_FLAG_CONTIGUOUS`.
const FLAGS_AT: usize = 16;
const CONTIGUOUS: u16 = 0x10;

struct Calls {
    send_init: SendInit,
    true_extent: Bounds,
    extent: Bounds,
    size: Size,
    /// The address of `MPI_BYTE`.
    byte: usize,
}

static CALLS: OnceLock<Calls> = OnceLock::new();

/// # Safety
/// The library is Open MPI 4.1, which has just been initialised.
pub unsafe fn mend(library: &OpenMpi) -> Option<()> {
    // SAFETY: the names have these types there, and no other thread calls MPI yet.
    unsafe {
        let slot = library
            .variable(c"mca_pml")?
            .cast::<Option<SendInit>>()
            .add(SLOT);
        let calls = Calls {
            send_init: slot.read()?,
            true_extent: library.get(c"PMPI_Type_get_true_extent")?,
            extent: library.get(c"PMPI_Type_get_extent")?,
            size: library.get(c"PMPI_Type_size_x")?,
            byte: library.variable(c"ompi_mpi_byte")?.expose_provenance(),
        };
        CALLS.set(calls).ok()?;
        slot.write(Some(send_init));
    }
    Some(())
}

unsafe extern "C" fn send_init(
    mut buffer: *const u8,
    mut count: usize,
    mut datatype: Handle,
    rank: c_int,
    tag: c_int,
    mode: c_int,
    communicator: Handle,
    request: Handle,
) -> c_int {
    let calls = CALLS.wait();
    let (mut offset, mut extent, mut size) = (0, 0, 0);
    // SAFETY: Open MPI passes a type of its own, and gets the same bytes back by another description.
    unsafe {
        let is_contiguous = datatype.byte_add(FLAGS_AT).cast::<u16>().read() & CONTIGUOUS != 0;
        let is_misplaced = is_contiguous
            && (calls.true_extent)(datatype, &mut offset, &mut 0) == 0
            && offset != 0
            && (calls.extent)(datatype, &mut 0, &mut extent) == 0
            && (calls.size)(datatype, &mut size) == 0
            && (count == 1 || extent as i64 == size);
        if is_misplaced {
            (buffer, count) = (buffer.wrapping_offset(offset), count * size as usize);
            datatype = std::ptr::with_exposed_provenance_mut(calls.byte);
        }
        (calls.send_init)(
            buffer,
            count,
            datatype,
            rank,
            tag,
            mode,
            communicator,
            request,
        )
    }
}
