//! Completion queues.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bml::locked::{Core, QueueId};

use super::blocking::wait_up_to;
use super::objects::CqObject;
use super::{
    closable, count, describe_wait_object, destroy, head, open_wait_object, operations, private,
    publish, status, strerror,
};
use crate::abi::*;
use crate::bindings::Bindings;
use crate::endpoint::{ErrorEntry, State};
use crate::errno::{Errno, Result, require};
use crate::offer::QUEUE_SIZE;

pub(super) static BASE: fi_ops = fi_ops {
    control,
    ..closable(close)
};
static OPS: fi_ops_cq =
    operations!(fi_ops_cq { read, readfrom, readerr, sread, sreadfrom, signal, strerror; });

pub(super) unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cq_attr,
    out: Out<fid_cq>,
    context: Context,
) -> c_int {
    let fid = head(FI_CLASS_CQ, context, &BASE);
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let attr = attr.as_mut().ok_or(Errno(FI_EINVAL))?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let known = (FI_CQ_FORMAT_CONTEXT..=FI_CQ_FORMAT_TAGGED).contains(&attr.format);
        require(known && attr.flags & FI_PEER == 0, FI_ENOSYS)?;
        let domain = private(domain);
        require(!domain.is_inherited(), FI_EOPBADSTATE)?;
        let cq = CqObject {
            domain: Arc::clone(domain),
            bindings: Arc::new(Bindings::new(open_wait_object(
                attr.wait_obj,
                Some(domain),
            )?)),
            format: attr.format,
            size: attr.size.max(QUEUE_SIZE),
            signalled: AtomicBool::new(false),
        };
        publish(fid_cq { fid, ops: &OPS }, cq, out);
        Ok(())
    })
}

unsafe extern "C" fn control(cq: *mut fid, command: c_int, argument: *mut u64) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let bindings = &private(cq.cast::<fid_cq>()).bindings;
        bindings.check_process()?;
        describe_wait_object(bindings.bell().ok().map(|it| &**it), command, argument)
    })
}

unsafe extern "C" fn close(cq: *mut fid) -> c_int {
    let release = |cq: &CqObject| cq.domain.objects()?.check_unbound(&cq.bindings);
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_cq>(cq, release) }
}

/// The caller's array of entries.
#[derive(Clone, Copy)]
struct Entries {
    start: *mut u8,
    room: usize,
    format: c_int,
    /// Null, or where each entry's source goes.
    sources: *mut u64,
}

impl Entries {
    /// # Safety
    /// `start` has room for `room` entries in the CQ's format, and `sources` is null or has room for
    /// as many addresses, for as long as this is used.
    #[inline(always)]
    unsafe fn new(cq: &CqObject, start: *mut u8, room: usize, sources: *mut u64) -> Self {
        let format = cq.format;
        Self {
            start,
            room,
            format,
            sources,
        }
    }

    /// Takes an endpoint's entries, up to the first error. `None` if it has nothing.
    #[inline(always)]
    fn fill(self, core: &mut Core<'_>, state: &mut State, queue: QueueId) -> Option<Result<usize>> {
        /// Each format is a prefix of the tagged one.
        #[inline(always)]
        unsafe fn put<T>(whole: &fi_cq_tagged_entry, start: *mut u8, at: usize) {
            // SAFETY: the caller's promise.
            unsafe { (start.cast::<T>().add(at)).write(std::mem::transmute_copy(whole)) }
        }
        // SAFETY: the promise of `new`, since `at` is below `room`.
        let put = |at, entry, source: &dyn Fn() -> u64| unsafe {
            if !self.sources.is_null() {
                self.sources.add(at).write(source());
            }
            match self.format {
                FI_CQ_FORMAT_TAGGED => put::<fi_cq_tagged_entry>(&entry, self.start, at),
                FI_CQ_FORMAT_DATA => put::<fi_cq_data_entry>(&entry, self.start, at),
                FI_CQ_FORMAT_MSG => put::<fi_cq_msg_entry>(&entry, self.start, at),
                _ => put::<fi_cq_entry>(&entry, self.start, at),
            }
        };
        state.read(core, queue, self.room, put)
    }
}

unsafe extern "C" fn read(cq: *mut fid_cq, out: *mut u8, room: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe { take::<false>(cq, out, room, null_mut()) }
}

unsafe extern "C" fn readfrom(
    cq: *mut fid_cq,
    out: *mut u8,
    room: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { take::<true>(cq, out, room, sources) }
}

/// Generic, so that `read` has closures of its own, which are inlined and know of no sources.
#[inline(always)]
unsafe fn take<const SOURCES: bool>(
    cq: *mut fid_cq,
    out: *mut u8,
    room: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: the caller's promise.
    let cq = unsafe { private(cq) };
    count(|| {
        let sources = if SOURCES { sources } else { null_mut() };
        // SAFETY: the caller's promise.
        let entries = unsafe { Entries::new(cq, out, room, sources) };
        let taken = cq.bindings.find(
            #[inline(always)]
            move |endpoint, queue| {
                endpoint.poll(
                    #[inline(always)]
                    |core, state| {
                        let taken = entries.fill(core, state, queue);
                        // A loop of probes never finds the CQ empty, but is as idle as one that does.
                        (taken, matches!(taken, Some(Ok(_))))
                    },
                )
            },
        );
        taken?.unwrap_or(Err(Errno(FI_EAGAIN)))
    })
}

unsafe extern "C-unwind" fn sread(
    cq: *mut fid_cq,
    out: *mut u8,
    room: usize,
    condition: Unused,
    wait: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { sreadfrom(cq, out, room, null_mut(), condition, wait) }
}

unsafe extern "C-unwind" fn sreadfrom(
    cq: *mut fid_cq,
    out: *mut u8,
    room: usize,
    sources: *mut u64,
    _: Unused,
    wait: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    let cq = unsafe { private(cq) };
    // SAFETY: the caller's promise.
    let entries = unsafe { Entries::new(cq, out, room, sources) };
    let check = || {
        let signalled =
            cq.signalled.load(Ordering::Relaxed) && cq.signalled.swap(false, Ordering::Acquire);
        signalled.then_some(Err(Errno(FI_EAGAIN)))
    };
    let attempt = |slice| {
        let taken = (cq.bindings).wait(
            slice,
            |core, state, queue| entries.fill(core, state, queue),
            check,
        );
        taken?.transpose()
    };
    // SAFETY: nothing here or in `sread` needs dropping.
    unsafe { wait_up_to(wait, FI_EAGAIN, attempt) }
}

unsafe extern "C" fn readerr(cq: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the caller's promise.
    let cq = unsafe { private(cq) };
    count(|| {
        let found = cq.bindings.find(|endpoint, queue| {
            endpoint.with(|core, state| Ok(state.reporter().read_error(core, queue)))
        });
        let ErrorEntry {
            entry,
            overflow,
            errno: Errno(errno),
        } = found?.ok_or(Errno(FI_EAGAIN))?;
        // SAFETY: the caller's promise.
        let out = unsafe { &mut *out };
        *out = fi_cq_err_entry {
            op_context: entry.op_context,
            flags: entry.flags,
            len: entry.len,
            buf: entry.buf,
            data: entry.data,
            tag: entry.tag,
            olen: overflow,
            err: errno,
            prov_errno: errno,
            // A buffer that the caller supplied stays its own.
            err_data: if out.err_data_size > 0 {
                out.err_data
            } else {
                null_mut()
            },
            err_data_size: 0,
        };
        Ok(1)
    })
}

unsafe extern "C" fn signal(cq: *mut fid_cq) -> c_int {
    // SAFETY: the caller's promise.
    let cq = unsafe { private(cq) };
    status(|| {
        cq.bindings.check_process()?;
        cq.signalled.store(true, Ordering::Release);
        cq.bindings.wake();
        Ok(())
    })
}
