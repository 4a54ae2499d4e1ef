//! Event queues. Programs open one by habit, but nothing here is reported through it: there are no
//! connections to announce, and every control operation ends before its call returns.

use std::ffi::c_int;

use super::blocking::wait_up_to;
use super::{
    Class, closable, describe_wait_object, destroy, head, open_wait_object, operations, private,
    publish, status, strerror,
};
use crate::abi::*;
use crate::bell::Bell;

impl Class for fid_eq {
    /// It never rings.
    type Private = Option<Bell>;
}

pub(super) static BASE: fi_ops = fi_ops {
    control,
    ..closable(close)
};
static OPS: fi_ops_eq = operations!(fi_ops_eq { read, readerr, sread, strerror; write });

pub(super) unsafe extern "C" fn open(
    _: *mut fid_fabric,
    attr: *mut fi_eq_attr,
    out: Out<fid_eq>,
    context: Context,
) -> c_int {
    let fid = head(FI_CLASS_EQ, context, &BASE);
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let kind = attr.as_ref().map_or(FI_WAIT_NONE, |attr| attr.wait_obj);
        publish(
            fid_eq { fid, ops: &OPS },
            open_wait_object(kind, None)?,
            out,
        );
        Ok(())
    })
}

unsafe extern "C" fn control(eq: *mut fid, command: c_int, argument: *mut u64) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        describe_wait_object(private(eq.cast::<fid_eq>()).as_ref(), command, argument)
    })
}

unsafe extern "C" fn close(eq: *mut fid) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_eq>(eq, |_| Ok(())) }
}

extern "C" fn read(_: *mut fid_eq, _: Unused, _: Unused, _: usize, _: u64) -> isize {
    -FI_EAGAIN as isize
}

extern "C" fn readerr(_: *mut fid_eq, _: Unused, _: u64) -> isize {
    -FI_EAGAIN as isize
}

extern "C-unwind" fn sread(
    _: *mut fid_eq,
    _: Unused,
    _: Unused,
    _: usize,
    wait: c_int,
    _: u64,
) -> isize {
    let attempt = |slice| {
        std::thread::sleep(slice);
        Ok(None)
    };
    // SAFETY: nothing here needs dropping.
    unsafe { wait_up_to(wait, FI_EAGAIN, attempt) }
}
