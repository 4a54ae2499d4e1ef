//! Counters.

use std::cell::Cell;
use std::ffi::c_int;

use super::blocking::wait_up_to;
use super::{
    Class, Member, check_wait_object, closable, destroy, head, operations, private, publish, status,
};
use crate::abi::*;
use crate::errno::{Errno, require};
use crate::outlets::Counter;

impl Class for fid_cntr {
    type Private = Member;
}

pub(super) static BASE: fi_ops = closable(close);
static OPS: fi_ops_cntr =
    operations!(fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr; });

pub(super) unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cntr_attr,
    out: Out<fid_cntr>,
    context: Context,
) -> c_int {
    let fid = head(FI_CLASS_CNTR, context, &BASE);
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let attr = attr.as_ref().ok_or(Errno(FI_EINVAL))?;
        check_wait_object(attr.wait_obj)?;
        require(
            attr.events == FI_CNTR_EVENTS_COMP && attr.flags == 0,
            FI_ENOSYS,
        )?;
        let member = Member::join(private(domain), |state| {
            state.outlets.counters.insert(Counter::default())
        })?;
        publish(fid_cntr { fid, ops: &OPS }, member, out);
        Ok(())
    })
}

unsafe extern "C" fn close(counter: *mut fid) -> c_int {
    let release = |counter: &Member| {
        counter.leave(|state| {
            let key = Some(counter.key);
            state
                .check_unused(|it| it.tx.binding.counter == key || it.rx.binding.counter == key)?;
            state.outlets.counters.remove(counter.key);
            Ok(())
        })
    };
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_cntr>(counter, release) }
}

/// Makes progress and reads a count. These calls have no way to fail, so a broken domain gives 0.
fn look(member: &Member, pick: impl FnOnce(&Counter) -> u64) -> u64 {
    let mut value = 0;
    status(|| {
        member.domain.poll(|outlets| {
            let counter = &mut outlets.counters[member.key];
            value = pick(counter);
            (
                (),
                std::mem::replace(&mut counter.seen, counter.successes) == counter.successes,
            )
        })
    });
    value
}

fn edit(member: &Member, edit: impl FnOnce(&mut Counter)) -> c_int {
    status(|| {
        member.domain.change(|state| {
            edit(&mut state.outlets.counters[member.key]);
            Ok(())
        })
    })
}

unsafe extern "C" fn read(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the caller's promise.
    look(unsafe { private(counter) }, |it| it.successes)
}

unsafe extern "C" fn readerr(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the caller's promise.
    look(unsafe { private(counter) }, |it| it.errors)
}

unsafe extern "C" fn add(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    let counter = unsafe { private(counter) };
    edit(counter, |it| {
        it.successes = it.successes.wrapping_add(value)
    })
}

unsafe extern "C" fn adderr(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    let counter = unsafe { private(counter) };
    edit(counter, |it| it.errors = it.errors.wrapping_add(value))
}

unsafe extern "C" fn set(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    edit(unsafe { private(counter) }, |it| it.successes = value)
}

unsafe extern "C" fn seterr(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    edit(unsafe { private(counter) }, |it| it.errors = value)
}

unsafe extern "C-unwind" fn wait(counter: *mut fid_cntr, threshold: u64, wait: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let Member { domain, key } = unsafe { private(counter) };
    let errors_before = Cell::new(None);
    let attempt = |slice| {
        if errors_before.get().is_none() {
            let errors = domain.change(|state| Ok(state.outlets.counters[*key].errors))?;
            errors_before.set(Some(errors));
        }
        let outcome = domain.wait(slice, |outlets| {
            let counter = &outlets.counters[*key];
            let reached = counter.successes >= threshold;
            let failed = errors_before.get() != Some(counter.errors);
            (reached || failed).then(|| require(reached, FI_EAVAIL).map(|()| 0))
        });
        outcome?.transpose()
    };
    // SAFETY: nothing here needs dropping.
    unsafe { wait_up_to(wait, FI_ETIMEDOUT, attempt) as c_int }
}
