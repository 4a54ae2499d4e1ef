//! Wait objects: `FI_GETWAIT` and `fi_trywait`.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{cntr, cq, eq, private, slice, status};
use crate::abi::*;
use crate::endpoint::Awaited;
use crate::errno::{Errno, Result, require};

pub(super) unsafe extern "C" fn trywait(
    _: *mut fid_fabric,
    objects: *const *mut fid,
    len: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let len = usize::try_from(len).map_err(|_| Errno(FI_EINVAL))?;
        (slice(objects, len).iter()).try_for_each(|object| prepare(*object))
    })
}

/// Fails with `FI_EAGAIN` if the object has something to read. If not, its bell will ring for that.
///
/// # Safety
/// `object` is null or an open object.
unsafe fn prepare(object: *mut fid) -> Result<()> {
    // SAFETY: the caller's promise. An object with one of our tables is of that table's class.
    unsafe {
        let ops = object.as_ref().ok_or(Errno(FI_EINVAL))?.ops;
        if std::ptr::eq(ops, &cq::BASE) {
            let cq = private(object.cast::<fid_cq>());
            cq.bindings.bell()?.silence();
            require(!cq.signalled.swap(false, Ordering::Acquire), FI_EAGAIN)?;
            cq.bindings.prepare_sleep(Awaited::Entry)
        } else if std::ptr::eq(ops, &cntr::BASE) {
            let object = private(object.cast::<fid_cntr>());
            object.bindings.bell()?.silence();
            // The caller read the counter before this call, and may have missed the latest change.
            let counts = object.counter.both();
            require(!object.counter.differs_from_last_sleep(counts), FI_EAGAIN)?;
            (object.bindings).prepare_sleep(|_| Awaited::Count(Arc::clone(&object.counter), counts))
        } else {
            let has_bell = || private(object.cast::<fid_eq>()).is_some();
            require(std::ptr::eq(ops, &eq::BASE) && has_bell(), FI_EINVAL)
        }
    }
}
