//! The calls of `fi_atomic(3)`.

use std::ffi::c_int;
use std::ptr::null_mut;

use bml::AtomicOp;
use libc::iovec;

use super::{count, operations, rma, slice, status};
use crate::abi::*;
use crate::atomics::{Family, most_elements, update_for};
use crate::endpoint::{Atomic, OneSided, Verb};
use crate::errno::{Errno, Result, require};
use crate::offer::PARTS;

pub(super) static OPS: fi_ops_atomic = operations!(fi_ops_atomic {
    write, writev, writemsg, inject, readwrite, readwritev, readwritemsg, compwrite, compwritev,
    compwritemsg, writevalid, readwritevalid, compwritevalid;
});

/// The buffers of a call, whose lengths are in elements.
#[derive(Clone, Copy)]
struct Buffers<'a> {
    family: Family,
    operands: &'a [fi_ioc],
    expected: &'a [fi_ioc],
    results: &'a [fi_ioc],
}

fn plain(operands: &[fi_ioc]) -> Buffers<'_> {
    Buffers {
        family: Family::Plain,
        operands,
        expected: &[],
        results: &[],
    }
}

fn fetch<'a>(operands: &'a [fi_ioc], results: &'a [fi_ioc]) -> Buffers<'a> {
    Buffers {
        family: Family::Fetch,
        results,
        ..plain(operands)
    }
}

fn compare<'a>(
    operands: &'a [fi_ioc],
    expected: &'a [fi_ioc],
    results: &'a [fi_ioc],
) -> Buffers<'a> {
    Buffers {
        family: Family::Compare,
        operands,
        expected,
        results,
    }
}

fn one(addr: Bytes, count: usize) -> [fi_ioc; 1] {
    [fi_ioc { addr, count }]
}

fn elements(parts: &[fi_ioc]) -> usize {
    (parts.iter()).fold(0, |sum, part| part.count.saturating_add(sum))
}

/// Describes the first `left` elements in bytes. Fails if there are fewer.
fn in_bytes<'a>(
    parts: &[fi_ioc],
    mut left: usize,
    size: usize,
    out: &'a mut [iovec; PARTS],
) -> Result<&'a [iovec]> {
    require(parts.len() <= PARTS && left <= elements(parts), FI_EINVAL)?;
    for (part, out) in parts.iter().zip(&mut *out) {
        let taken = part.count.min(left);
        (out.iov_base, out.iov_len) = (part.addr, taken * size);
        left -= taken;
    }
    Ok(&out[..parts.len()])
}

/// Starts the operation that `call` makes of these buffers and their number of elements.
///
/// # Safety
/// The caller's promise.
unsafe fn start(
    ep: Ep,
    buffers: Buffers<'_>,
    (datatype, op): (c_int, c_int),
    call: impl FnOnce(Verb<'_>, usize) -> Result<OneSided<'_>>,
) -> Result<usize> {
    let update = update_for(buffers.family, datatype, op)?;
    // A read has no operands, whatever its caller passes for them.
    let (operands, count) = match update.op() {
        AtomicOp::Load => (&[][..], elements(buffers.results)),
        _ => (buffers.operands, elements(buffers.operands)),
    };
    require(count <= most_elements(update), FI_EMSGSIZE)?;
    let (size, empty) = (
        update.datatype().size(),
        iovec {
            iov_base: null_mut(),
            iov_len: 0,
        },
    );
    let [first, second, third] = &mut [[empty; PARTS]; 3];
    let needed = |operand| {
        if update.op().operands() > operand {
            count
        } else {
            0
        }
    };
    let results =
        (buffers.family != Family::Plain).then(|| in_bytes(buffers.results, count, size, third));
    let atomic = Atomic {
        update,
        count,
        operands: in_bytes(operands, needed(0), size, first)?,
        expected: in_bytes(buffers.expected, needed(1), size, second)?,
        results: results.transpose()?,
    };
    // SAFETY: the caller's promise.
    unsafe { rma::start(ep, call(Verb::Atomic(atomic), count)?) }
}

/// # Safety
/// The caller's promise.
unsafe fn start_message<'a>(
    ep: Ep,
    msg: &fi_msg_atomic,
    flags: u64,
    buffers: impl FnOnce(&'a [fi_ioc]) -> Buffers<'a>,
) -> isize {
    // SAFETY: the caller's promise.
    count(|| unsafe {
        let [remote] = slice(msg.rma_iov, msg.rma_iov_count) else {
            return Err(Errno(FI_EINVAL));
        };
        let buffers = buffers(slice(msg.msg_iov, msg.iov_count));
        start(ep, buffers, (msg.datatype, msg.op), |verb, count| {
            require(count <= remote.count, FI_EINVAL)?;
            let call = OneSided::new(verb, msg.addr, remote.addr, remote.key, msg.context);
            Ok(call.flags(flags, msg.data))
        })
    })
}

/// Defines calls that take an endpoint, these arguments, and then what all of them take.
macro_rules! calls {
    ($(fn $name:ident($($argument:tt: $type:ty),*) = $buffers:expr;)*) => {$(
        unsafe extern "C" fn $name(
            ep: Ep, $($argument: $type,)* to: u64, address: u64, key: u64, datatype: c_int,
            op: c_int, context: Context,
        ) -> isize {
            // SAFETY: the caller's promise.
            count(|| unsafe {
                start(ep, $buffers, (datatype, op), |verb, _| {
                    Ok(OneSided::new(verb, to, address, key, context))
                })
            })
        }
    )*};
}

calls! {
    fn write(at: Bytes, len: usize, _: Unused) = plain(&one(at, len));
    fn writev(parts: Elements, _: Unused, len: usize) = plain(slice(parts, len));
    fn readwrite(at: Bytes, len: usize, _: Unused, result: Bytes, _: Unused)
        = fetch(&one(at, len), &one(result, len));
    fn readwritev(
        parts: Elements, _: Unused, len: usize, results: Elements, _: Unused, results_len: usize
    ) = fetch(slice(parts, len), slice(results, results_len));
    fn compwrite(
        at: Bytes, len: usize, _: Unused, expected: Bytes, _: Unused, result: Bytes, _: Unused
    ) = compare(&one(at, len), &one(expected, len), &one(result, len));
    fn compwritev(
        parts: Elements, _: Unused, len: usize, expected: Elements, _: Unused, expected_len: usize,
        results: Elements, _: Unused, results_len: usize
    ) = compare(slice(parts, len), slice(expected, expected_len), slice(results, results_len));
}

unsafe extern "C" fn inject(
    ep: Ep,
    at: Bytes,
    len: usize,
    to: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    count(|| unsafe {
        start(ep, plain(&one(at, len)), (datatype, op), |verb, _| {
            Ok(OneSided::inject(verb, to, address, key))
        })
    })
}

unsafe extern "C" fn writemsg(ep: Ep, msg: &fi_msg_atomic, flags: u64) -> isize {
    // SAFETY: the caller's promise.
    unsafe { start_message(ep, msg, flags, plain) }
}

unsafe extern "C" fn readwritemsg(
    ep: Ep,
    msg: &fi_msg_atomic,
    results: Elements,
    _: Unused,
    results_len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { start_message(ep, msg, flags, |it| fetch(it, slice(results, results_len))) }
}

unsafe extern "C" fn compwritemsg(
    ep: Ep,
    msg: &fi_msg_atomic,
    expected: Elements,
    _: Unused,
    expected_len: usize,
    results: Elements,
    _: Unused,
    results_len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let (expected, results) = (slice(expected, expected_len), slice(results, results_len));
        start_message(ep, msg, flags, |it| compare(it, expected, results))
    }
}

macro_rules! validity {
    ($($name:ident: $family:expr,)*) => {$(
        unsafe extern "C" fn $name(_: Ep, datatype: c_int, op: c_int, out: *mut usize) -> c_int {
            status(|| {
                let most = most_elements(update_for($family, datatype, op)?);
                // SAFETY: the caller's promise.
                unsafe { out.as_mut() }.into_iter().for_each(|out| *out = most);
                Ok(())
            })
        }
    )*};
}

validity! {
    writevalid: Family::Plain,
    readwritevalid: Family::Fetch,
    compwritevalid: Family::Compare,
}

pub(super) unsafe extern "C" fn query(
    _: *mut fid_domain,
    datatype: c_int,
    op: c_int,
    out: *mut fi_atomic_attr,
    flags: u64,
) -> c_int {
    status(|| {
        let family = match flags {
            0 => Family::Plain,
            FI_FETCH_ATOMIC => Family::Fetch,
            FI_COMPARE_ATOMIC => Family::Compare,
            _ if flags & FI_TAGGED != 0 => return Err(Errno(FI_EOPNOTSUPP)),
            _ => return Err(Errno(FI_EBADFLAGS)),
        };
        let update = update_for(family, datatype, op)?;
        // SAFETY: the caller's promise.
        if let Some(out) = unsafe { out.as_mut() } {
            (out.count, out.size) = (most_elements(update), update.datatype().size());
        }
        Ok(())
    })
}
