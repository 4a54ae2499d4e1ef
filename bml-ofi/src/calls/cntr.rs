//! Counters.

use std::ffi::c_int;
use std::sync::Arc;

use bml::locked::Core;

use super::blocking::wait_up_to;
use super::objects::CounterObject;
use super::{
    closable, describe_wait_object, destroy, head, open_wait_object, operations, private, publish,
    status,
};
use crate::abi::*;
use crate::bindings::Bindings;
use crate::counter::{Count, Counter};
use crate::endpoint::State;
use crate::errno::{Errno, require};

pub(super) static BASE: fi_ops = fi_ops {
    control,
    ..closable(close)
};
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
        require(
            attr.events == FI_CNTR_EVENTS_COMP && attr.flags == 0,
            FI_ENOSYS,
        )?;
        let domain = private(domain);
        require(!domain.is_inherited(), FI_EOPBADSTATE)?;
        let object = CounterObject {
            domain: Arc::clone(domain),
            bindings: Arc::new(Bindings::new(open_wait_object(
                attr.wait_obj,
                Some(domain),
            )?)),
            counter: Arc::default(),
        };
        publish(fid_cntr { fid, ops: &OPS }, object, out);
        Ok(())
    })
}

unsafe extern "C" fn control(counter: *mut fid, command: c_int, argument: *mut u64) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let bindings = &private(counter.cast::<fid_cntr>()).bindings;
        bindings.check_process()?;
        describe_wait_object(bindings.bell().ok().map(|it| &**it), command, argument)
    })
}

unsafe extern "C" fn close(counter: *mut fid) -> c_int {
    let release = |it: &CounterObject| it.domain.objects()?.check_unbound(&it.bindings);
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_cntr>(counter, release) }
}

/// Makes progress and reads a count. These calls have no way to fail, so a forked child gets 0.
fn look(object: &CounterObject, count: Count) -> u64 {
    let mut value = 0;
    status(|| {
        let counter = &object.counter;
        object.bindings.find(|endpoint, _| {
            endpoint.poll(|core, state| {
                state.reporter().notice_losses(core);
                (None::<()>, counter.has_moved())
            })
        })?;
        value = counter.get(count);
        Ok(())
    });
    value
}

fn edit(object: &CounterObject, edit: impl FnOnce(&Counter)) -> c_int {
    status(|| {
        object.bindings.check_process()?;
        edit(&object.counter);
        object.bindings.wake();
        Ok(())
    })
}

unsafe extern "C" fn read(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the caller's promise.
    look(unsafe { private(counter) }, Count::Successes)
}

unsafe extern "C" fn readerr(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the caller's promise.
    look(unsafe { private(counter) }, Count::Errors)
}

unsafe extern "C" fn add(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    let counter = unsafe { private(counter) };
    edit(counter, |it| it.add(Count::Successes, value))
}

unsafe extern "C" fn adderr(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    let counter = unsafe { private(counter) };
    edit(counter, |it| it.add(Count::Errors, value))
}

unsafe extern "C" fn set(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    let counter = unsafe { private(counter) };
    edit(counter, |it| it.set(Count::Successes, value))
}

unsafe extern "C" fn seterr(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: the caller's promise.
    let counter = unsafe { private(counter) };
    edit(counter, |it| it.set(Count::Errors, value))
}

unsafe extern "C-unwind" fn wait(counter: *mut fid_cntr, threshold: u64, wait: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let object = unsafe { private(counter) };
    let errors_before = object.counter.get(Count::Errors);
    let check = || {
        let reached = object.counter.get(Count::Successes) >= threshold;
        let failed = object.counter.get(Count::Errors) != errors_before;
        (reached || failed).then(|| require(reached, FI_EAVAIL).map(|()| 0))
    };
    let attempt = |slice| {
        let look = |core: &mut Core<'_>, state: &mut State, _| {
            state.reporter().notice_losses(core);
            None
        };
        object.bindings.wait(slice, look, check)?.transpose()
    };
    // SAFETY: nothing here needs dropping.
    unsafe { wait_up_to(wait, FI_ETIMEDOUT, attempt) as c_int }
}
