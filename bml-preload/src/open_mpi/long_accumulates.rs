//! Has `osc/pt2pt` serve a long `MPI_Get_accumulate` with the right types.
//!
//! The target should receive the operands packed, and send the old values as its type lays them out.
//! It has the two the wrong way round. With a derived type, it overruns a buffer and returns other bytes.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use super::library::{Handle, OMPI_ERROR, OpenMpi};

/// The buffer, count and type; the rank, tag and communicator; a place for the request; the callback
/// and its context.
type Receive = unsafe extern "C" fn(
    Handle,
    c_int,
    Handle,
    c_int,
    c_int,
    Handle,
    Handle,
    Handle,
    Handle,
) -> c_int;
/// The same without the request.
type Send =
    unsafe extern "C" fn(Handle, c_int, Handle, c_int, c_int, Handle, Handle, Handle) -> c_int;
type Elements = unsafe extern "C" fn(Handle, *mut Handle, *mut u32) -> c_int;

struct Calls {
    receive: Receive,
    send: Send,
    elements: Elements,
}

fn calls() -> Option<&'static Calls> {
    static CALLS: OnceLock<Option<Calls>> = OnceLock::new();
    let find = || {
        let component = OpenMpi::component(c"mca_osc_pt2pt_component")?;
        // SAFETY: the names have these types in every release with that component.
        unsafe {
            Some(Calls {
                receive: component.get(c"ompi_osc_pt2pt_irecv_w_cb")?,
                send: component.get(c"ompi_osc_pt2pt_isend_w_cb")?,
                elements: OpenMpi::find()?.get(c"ompi_osc_base_get_primitive_type_info")?,
            })
        }
    };
    CALLS.get_or_init(find).as_ref()
}

/// What the send that comes next should have been told.
#[derive(Clone, Copy)]
struct Reply {
    context: Handle,
    count: c_int,
    datatype: Handle,
}

thread_local!(static REPLY: Cell<Option<Reply>> = const { Cell::new(None) });

#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_osc_pt2pt_irecv_w_cb(
    buffer: Handle,
    count: c_int,
    datatype: Handle,
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    request: Handle,
    callback: Handle,
    context: Handle,
) -> c_int {
    let Some(calls) = calls() else {
        return OMPI_ERROR;
    };
    let (mut element, mut each) = (ptr::null_mut(), 0);
    // SAFETY: it is the function that the caller meant, and the buffer has room for just these elements.
    unsafe {
        // No other receive of a derived type asks for its request.
        let is_swapped = !request.is_null()
            && (calls.elements)(datatype, &mut element, &mut each) == 0
            && element != datatype;
        let (packed, of) = match is_swapped {
            true => (count.wrapping_mul(each as c_int), element),
            false => (count, datatype),
        };
        let status = (calls.receive)(
            buffer,
            packed,
            of,
            rank,
            tag,
            communicator,
            request,
            callback,
            context,
        );
        if is_swapped && status == 0 {
            REPLY.set(Some(Reply {
                context,
                count,
                datatype,
            }));
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ompi_osc_pt2pt_isend_w_cb(
    buffer: Handle,
    count: c_int,
    datatype: Handle,
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    callback: Handle,
    context: Handle,
) -> c_int {
    let Some(calls) = calls() else {
        return OMPI_ERROR;
    };
    let reply = REPLY.take().filter(|it| it.context == context);
    let (count, datatype) = reply.map_or((count, datatype), |it| (it.count, it.datatype));
    // SAFETY: it is the function that the caller meant, and the context keeps the type alive.
    unsafe {
        (calls.send)(
            buffer,
            count,
            datatype,
            rank,
            tag,
            communicator,
            callback,
            context,
        )
    }
}
