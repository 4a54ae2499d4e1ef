//! The calls of `fi_rma(3)`.

use libc::iovec;

use super::transfer::one;
use super::{count, operations, private, slice};
use crate::abi::*;
use crate::endpoint::{OneSided, State, Verb};
use crate::errno::{Errno, Result, require};

pub(super) static OPS: fi_ops_rma = operations!(fi_ops_rma {
    read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata;
});

/// Runs any one-sided call.
///
/// # Safety
/// The caller's promise, for the endpoint and the buffers that `call` names.
pub(super) unsafe fn start(ep: Ep, call: OneSided<'_>) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        private(ep)
            .endpoint
            .lock(|locked| State::access(locked, call))
    }
    .map(|()| 0)
}

/// # Safety
/// The message's arrays are as long as it says.
unsafe fn from_message<'a>(
    msg: &fi_msg_rma,
    verb: fn(&'a [iovec]) -> Verb<'a>,
    flags: u64,
) -> Result<OneSided<'a>> {
    // SAFETY: the caller's promise.
    let (parts, remote) = unsafe {
        (
            slice(msg.msg_iov, msg.iov_count),
            slice(msg.rma_iov, msg.rma_iov_count),
        )
    };
    let ([remote], verb) = (remote, verb(parts)) else {
        return Err(Errno(FI_EINVAL));
    };
    require(verb.len() <= remote.len, FI_EINVAL)?;
    Ok(OneSided::new(verb, msg.addr, remote.addr, remote.key, msg.context).flags(flags, msg.data))
}

macro_rules! calls {
    ($(fn $name:ident($($argument:tt: $type:ty),*) = $call:expr;)*) => {$(
        unsafe extern "C" fn $name(ep: Ep, $($argument: $type),*) -> isize {
            // SAFETY: the caller's promise.
            count(|| unsafe { start(ep, $call) })
        }
    )*};
}

calls! {
    fn read(at: Bytes, len: usize, _: Unused, from: u64, address: u64, key: u64, context: Context)
        = OneSided::new(Verb::Read(&one(at, len)), from, address, key, context);
    fn readv(
        parts: *const iovec, _: Unused, len: usize, from: u64, address: u64, key: u64,
        context: Context
    ) = OneSided::new(Verb::Read(slice(parts, len)), from, address, key, context);
    fn readmsg(msg: &fi_msg_rma, flags: u64) = from_message(msg, Verb::Read, flags)?;

    fn write(at: Bytes, len: usize, _: Unused, to: u64, address: u64, key: u64, context: Context)
        = OneSided::new(Verb::Write(&one(at, len)), to, address, key, context);
    fn writev(
        parts: *const iovec, _: Unused, len: usize, to: u64, address: u64, key: u64,
        context: Context
    ) = OneSided::new(Verb::Write(slice(parts, len)), to, address, key, context);
    fn writemsg(msg: &fi_msg_rma, flags: u64) = from_message(msg, Verb::Write, flags)?;
    fn writedata(
        at: Bytes, len: usize, _: Unused, data: u64, to: u64, address: u64, key: u64,
        context: Context
    ) = OneSided::new(Verb::Write(&one(at, len)), to, address, key, context).data(data);
    fn inject(at: Bytes, len: usize, to: u64, address: u64, key: u64)
        = OneSided::inject(Verb::Write(&one(at, len)), to, address, key);
    fn injectdata(at: Bytes, len: usize, data: u64, to: u64, address: u64, key: u64)
        = OneSided::inject(Verb::Write(&one(at, len)), to, address, key).data(data);
}
