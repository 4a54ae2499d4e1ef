//! The functions that libfabric and applications call, and the objects that they hand out.
//!
//! Every `unsafe extern "C"` function here has the contract that libfabric's manual gives its
//! slot: the object is one that this provider opened and has not closed, and each pointer is valid
//! for what the manual says is done with it. "The caller's promise" means that contract.
#![allow(unsafe_code)]

mod atomic;
mod av;
mod blocking;
mod cntr;
mod cq;
mod ep;
mod eq;
mod fabric;
mod hints;
mod mr;
mod names;
mod objects;
mod provider;
mod rma;
mod transfer;
mod waiting;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bml_host::{SavedErrno, Uncancellable};

use crate::abi::*;
use crate::bell::Bell;
use crate::domain::Domain;
use crate::errno::{Errno, Result};

/// libfabric's struct, with ours behind it.
#[repr(C)]
struct Object<C: Class> {
    public: C,
    private: C::Private,
}

/// A kind of libfabric object.
trait Class: Sized {
    type Private;

    /// The domain that the object lives in, if any.
    fn domain(_: &Self::Private) -> Option<&Domain> {
        None
    }
}

/// # Safety
/// `out` can be written.
unsafe fn publish<C: Class>(public: C, private: C::Private, out: Out<C>) {
    let object = Box::into_raw(Box::new(Object { public, private }));
    // SAFETY: the caller's promise.
    unsafe { out.write(object.cast()) };
}

/// # Safety
/// `object` came from [`publish`], and is not destroyed while the reference lives.
#[inline]
unsafe fn private<'a, C: Class>(object: *mut C) -> &'a C::Private {
    // SAFETY: the caller's promise.
    unsafe { &(*object.cast::<Object<C>>()).private }
}

/// Frees an object, if `release` agrees. A forked child's exit handlers may well close what the
/// parent opened. That frees nothing, since another thread may have been changing it at the fork.
///
/// # Safety
/// `object` came from [`publish`] for this class, and is not used again after success.
unsafe fn destroy<C: Class>(
    object: *mut fid,
    release: impl FnOnce(&C::Private) -> Result<()>,
) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let private = unsafe { private(object.cast::<C>()) };
        if C::domain(private).is_some_and(Domain::is_inherited) {
            return Ok(());
        }
        release(private)?;
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(object.cast::<Object<C>>()) });
        Ok(())
    })
}

/// Runs a call, and gives its count or its negated error. A panic becomes `FI_EOTHER`.
#[inline(always)]
fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    let _uncancellable = Uncancellable::now();
    count_unshielded(|| {
        let result = call();
        // An error is logged as it is converted, which may be after the lock has been released.
        result.inspect_err(|Errno(errno)| {
            if *errno != FI_EAGAIN {
                bml_host::log::flush()
            }
        })
    })
}

/// The same for a call that holds off `pthread_cancel` itself, where it must. That takes two atomic
/// instructions, and after a send the second waits for the message to reach the other core.
#[inline(always)]
fn count_unshielded(call: impl FnOnce() -> Result<usize>) -> isize {
    let _errno = SavedErrno::now();
    let call = || call().map_or_else(|Errno(errno)| -errno as isize, |count| count as isize);
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(-FI_EOTHER as isize)
}

/// [`count`] for a call that gives 0 for success.
#[inline(always)]
fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    count(|| call().map(|()| 0)) as c_int
}

/// # Safety
/// Unless `len` is 0, `start` points to that many values.
#[inline]
unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    match len {
        0 => &[],
        // SAFETY: the caller's promise.
        _ => unsafe { std::slice::from_raw_parts(start, len) },
    }
}

/// Copies as much of `value` as fits, and sets `*len` to its whole length. True if it all did.
///
/// # Safety
/// `out` is null or has room for `*len` bytes.
unsafe fn copy_out(value: &[u8], out: *mut u8, len: *mut usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let room = len.replace(value.len());
        if !out.is_null() {
            out.copy_from_nonoverlapping(value.as_ptr(), room.min(value.len()));
        }
        !out.is_null() && room >= value.len()
    }
}

/// Copies as much of `text` as fits with a terminating zero.
///
/// # Safety
/// `out` is null or has room for `room` bytes.
unsafe fn copy_text(text: &[u8], out: *mut u8, room: usize) {
    if !out.is_null() && room > 0 {
        let len = text.len().min(room - 1);
        // SAFETY: the caller's promise.
        unsafe {
            out.copy_from_nonoverlapping(text.as_ptr(), len);
            out.add(len).write(0);
        }
    }
}

/// The bell that this kind of wait object needs, if any. Blocking calls work with every kind.
fn open_wait_object(kind: c_int, domain: Option<&Domain>) -> Result<Option<Bell>> {
    match kind {
        FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD => Ok(None),
        FI_WAIT_FD if domain.is_none_or(|it| bml::handover::has_progress_thread(it.params())) => {
            Bell::new().map(Some)
        }
        FI_WAIT_FD => {
            bml_host::log!(
                WARN,
                "FI_WAIT_FD needs a progress thread; unset bml_progress_thread"
            );
            Err(Errno(FI_ENOSYS))
        }
        _ => Err(Errno(FI_ENOSYS)),
    }
}

/// `fi_control` for an object that may have a bell.
///
/// # Safety
/// `argument` is what the command takes.
unsafe fn describe_wait_object(
    bell: Option<&Bell>,
    command: c_int,
    argument: *mut u64,
) -> Result<()> {
    let answer = match command {
        FI_GETWAIT => bell.ok_or(Errno(FI_ENODATA))?.descriptor(),
        FI_GETWAITOBJ => bell.map_or(FI_WAIT_UNSPEC, |_| FI_WAIT_FD),
        _ => return Err(Errno(FI_ENOSYS)),
    };
    // SAFETY: the caller's promise: both commands take a pointer to an int.
    let out = unsafe { argument.cast::<c_int>().as_mut() };
    out.map(|out| *out = answer).ok_or(Errno(FI_EINVAL))
}

extern "C" fn absent() -> isize {
    -FI_ENOSYS as isize
}

extern "C" fn no_bind(_: *mut fid, _: *mut fid, _: u64) -> c_int {
    -FI_ENOSYS
}

extern "C" fn no_control(_: *mut fid, _: c_int, _: *mut u64) -> c_int {
    -FI_ENOSYS
}

unsafe extern "C" fn strerror(
    _: Unused,
    errno: c_int,
    _: Unused,
    out: *mut u8,
    room: usize,
) -> Text {
    let text = Errno(errno).meaning();
    // SAFETY: the caller's promise.
    unsafe { copy_text(text.to_bytes(), out, room) };
    text.as_ptr()
}

/// The operations of an object that can only be closed.
const fn closable(close: unsafe extern "C" fn(*mut fid) -> c_int) -> fi_ops {
    fi_ops {
        size: size_of::<fi_ops>(),
        close,
        bind: no_bind,
        control: no_control,
        ops_open: absent,
        tostr: None,
        ops_set: absent,
    }
}

fn head(fclass: usize, context: Context, ops: &'static fi_ops) -> fid {
    fid {
        fclass,
        context,
        ops,
    }
}

/// A table of operations, in which those named after the semicolon give `FI_ENOSYS`.
macro_rules! operations {
    ($table:ident { $($name:ident $(: $function:expr)?),* ; $($absent:ident),* }) => {
        $table {
            size: size_of::<$table>(),
            $($name $(: $function)?,)*
            $($absent: super::absent,)*
        }
    };
}
use operations;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endpoint::{Endpoint, State};

    #[test]
    fn a_panic_becomes_an_error_and_closes_the_endpoint_to_later_calls() {
        let endpoint = Endpoint::new(bml::Endpoint::open().unwrap(), State::new(0, 0)).unwrap();
        assert_eq!(status(|| endpoint.lock(|_| Ok(()))), 0);
        assert_eq!(status(|| endpoint.lock(|_| panic!("a bug"))), -FI_EOTHER);
        assert_eq!(status(|| endpoint.lock(|_| Ok(()))), -FI_EOTHER);
    }
}
