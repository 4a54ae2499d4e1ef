//! Completion queues.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::blocking::wait_up_to;
use super::{
    Class, Member, check_wait_object, closable, count, destroy, head, operations, private, publish,
    status, strerror,
};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::outlets::{Entry, Outlets, Queue};

pub(super) struct Cq {
    pub member: Member,
    format: c_int,
}

impl Class for fid_cq {
    type Private = Cq;
}

pub(super) static BASE: fi_ops = closable(close);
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
        check_wait_object(attr.wait_obj)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let (format, queue) = (attr.format, Queue::new(attr.size));
        let known = (FI_CQ_FORMAT_CONTEXT..=FI_CQ_FORMAT_TAGGED).contains(&format);
        require(known && attr.flags & FI_PEER == 0, FI_ENOSYS)?;
        let member = Member::join(private(domain), |state| state.outlets.queues.insert(queue))?;
        publish(fid_cq { fid, ops: &OPS }, Cq { member, format }, out);
        Ok(())
    })
}

unsafe extern "C" fn close(cq: *mut fid) -> c_int {
    let release = |Cq { member, .. }: &Cq| {
        member.leave(|state| {
            let key = Some(member.key);
            state.check_unused(|port| {
                port.tx.binding.queue == key || port.rx.binding.queue == key
            })?;
            state.outlets.queues.remove(member.key);
            Ok(())
        })
    };
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_cq>(cq, release) }
}

impl Cq {
    /// Moves completions to `out`, up to the first error. `None` if the queue is empty.
    ///
    /// # Safety
    /// `out` has room for `room` entries in the queue's format.
    #[inline]
    unsafe fn take(
        &self,
        outlets: &mut Outlets,
        out: *mut u8,
        room: usize,
    ) -> Option<Result<usize>> {
        let Queue { entries, lost, .. } = &mut outlets.queues[self.member.key];
        let Some(first) = entries.front() else {
            // Not an error entry: that would have no context, and Open MPI follows the null pointer.
            return lost.then(|| {
                *lost = false;
                Err(Errno(FI_EHOSTUNREACH))
            });
        };
        if first.error.is_some() {
            return Some(Err(Errno(FI_EAVAIL)));
        }
        let mut taken = 0;
        while let Some(entry) = entries
            .front()
            .filter(|it| taken < room && it.error.is_none())
        {
            // SAFETY: the caller's promise.
            unsafe { self.write(entry, out, taken) };
            entries.pop_front();
            taken += 1;
        }
        Some(Ok(taken))
    }

    /// # Safety
    /// `out` has room for an entry at index `at`.
    #[inline]
    unsafe fn write(&self, entry: &Entry, out: *mut u8, at: usize) {
        let whole = fi_cq_tagged_entry {
            op_context: entry.context,
            flags: entry.flags,
            len: entry.len,
            buf: entry.buffer,
            data: entry.data,
            tag: entry.tag,
        };
        /// Each format is a prefix of the tagged one.
        unsafe fn put<T>(whole: &fi_cq_tagged_entry, out: *mut u8, at: usize) {
            // SAFETY: the promise of `write`.
            unsafe { (out.cast::<T>().add(at)).write(std::mem::transmute_copy(whole)) }
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.format {
                FI_CQ_FORMAT_TAGGED => put::<fi_cq_tagged_entry>(&whole, out, at),
                FI_CQ_FORMAT_DATA => put::<fi_cq_data_entry>(&whole, out, at),
                FI_CQ_FORMAT_MSG => put::<fi_cq_msg_entry>(&whole, out, at),
                _ => put::<fi_cq_entry>(&whole, out, at),
            }
        }
    }
}

unsafe extern "C" fn read(cq: *mut fid_cq, out: *mut u8, room: usize) -> isize {
    // SAFETY: the caller's promise.
    let cq = unsafe { private(cq) };
    count(|| {
        cq.member.domain.poll(|outlets| {
            // SAFETY: the caller's promise.
            let taken = unsafe { cq.take(outlets, out, room) };
            // A loop of probes never finds the queue empty, but is as idle as one that does.
            let idle = taken.is_none_or(|taken| taken.is_err());
            (taken.unwrap_or(Err(Errno(FI_EAGAIN))), idle)
        })?
    })
}

unsafe extern "C-unwind" fn sread(
    cq: *mut fid_cq,
    out: *mut u8,
    room: usize,
    _: Unused,
    wait: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    let cq = unsafe { private(cq) };
    let attempt = |slice| {
        let taken = cq.member.domain.wait(slice, |outlets| {
            // SAFETY: the caller's promise.
            unsafe { cq.take(outlets, out, room) }.or_else(|| {
                let signalled = std::mem::take(&mut outlets.queues[cq.member.key].signalled);
                signalled.then_some(Err(Errno(FI_EAGAIN)))
            })
        });
        taken?.transpose()
    };
    // SAFETY: nothing here or in `sreadfrom` needs dropping.
    unsafe { wait_up_to(wait, FI_EAGAIN, attempt) }
}

/// `FI_SOURCE` is not offered, so no entry has a known source.
///
/// # Safety
/// `sources` has room for as many addresses as were read.
unsafe fn without_sources(read: isize, sources: *mut u64) -> isize {
    for at in 0..read {
        // SAFETY: the caller's promise.
        unsafe { sources.offset(at).write(FI_ADDR_NOTAVAIL) };
    }
    read
}

unsafe extern "C" fn readfrom(
    cq: *mut fid_cq,
    out: *mut u8,
    room: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { without_sources(read(cq, out, room), sources) }
}

unsafe extern "C-unwind" fn sreadfrom(
    cq: *mut fid_cq,
    out: *mut u8,
    room: usize,
    sources: *mut u64,
    condition: Unused,
    wait: c_int,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe { without_sources(sread(cq, out, room, condition, wait), sources) }
}

unsafe extern "C" fn readerr(cq: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    // SAFETY: the caller's promise.
    let Cq { member, .. } = unsafe { private(cq) };
    count(|| {
        let (entry, Errno(errno)) = member.domain.change(|state| {
            let entries = &mut state.outlets.queues[member.key].entries;
            let error = entries.front().and_then(|entry| entry.error);
            let failed = error.and_then(|error| Some((entries.pop_front()?, error)));
            failed.ok_or(Errno(FI_EAGAIN))
        })?;
        // SAFETY: the caller's promise.
        let out = unsafe { &mut *out };
        *out = fi_cq_err_entry {
            op_context: entry.context,
            flags: entry.flags,
            len: entry.len,
            buf: entry.buffer,
            data: entry.data,
            tag: entry.tag,
            olen: entry.overflow,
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
    let Cq { member, .. } = unsafe { private(cq) };
    status(|| {
        member.domain.change(|state| {
            state.outlets.queues[member.key].signalled = true;
            Ok(())
        })
    })
}
