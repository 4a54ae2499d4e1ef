//! Endpoints: opening, binding, options and closing.

use std::ffi::c_int;
use std::sync::Arc;

use bml::{Endpoint, ErrorKind};

use super::provider::read_hints;
use super::{
    Class, Member, Object, av, closable, cntr, copy_out, cq, destroy, eq, head, operations,
    private, publish, status, transfer,
};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer::{RECEIVE_DEFAULTS, SEND_DEFAULTS};
use crate::outlets::{Binding, Outlets};
use crate::port::Port;

impl Class for fid_ep {
    type Private = Member;
}

static BASE: fi_ops = fi_ops {
    bind,
    control,
    ..closable(close)
};
static CLOSED: fi_ops = closable(close_again);
static OPS: fi_ops_ep =
    operations!(fi_ops_ep { cancel, getopt, setopt; tx_ctx, rx_ctx, rx_size_left, tx_size_left });
static CM: fi_ops_cm = operations!(fi_ops_cm {
    getname;
    setname, getpeer, connect, listen, accept, reject, shutdown, join
});
static RMA: fi_ops_rma = operations!(fi_ops_rma {
    ; read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata
});
static ATOMIC: fi_ops_atomic = operations!(fi_ops_atomic {
    ; write, writev, writemsg, inject, readwrite, readwritev, readwritemsg, compwrite, compwritev,
    compwritemsg, writevalid, readwritevalid, compwritevalid
});
static COLLECTIVE: fi_ops_collective = operations!(fi_ops_collective {
    ; barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather,
    msg, barrier2
});

/// Runs a call on an endpoint, under its domain's lock.
///
/// # Safety
/// `ep` is an open endpoint of this provider.
#[inline(always)]
pub(super) unsafe fn with_port(
    ep: Ep,
    call: impl FnOnce(&mut Port, &mut Outlets) -> Result<()>,
) -> c_int {
    // SAFETY: the caller's promise.
    let Member { domain, key } = unsafe { private(ep) };
    status(|| domain.change(|state| call(&mut state.ports[*key], &mut state.outlets)))
}

pub(super) unsafe extern "C" fn open(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: Out<fid_ep>,
    context: Context,
) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let (domain, hints) = unsafe {
            let hints = info.as_ref().and_then(|info| read_hints(info).ok());
            (private(domain), hints.ok_or(Errno(FI_EINVAL))?)
        };
        let endpoint = Endpoint::with_params(&domain.params).map_err(|error| {
            bml_host::log!(ERROR, "{error}");
            match error.kind() {
                ErrorKind::Exhausted => Errno(FI_ENOMEM),
                _ => error.into(),
            }
        })?;
        let mut port = Port::new(endpoint, hints.caps());
        port.tx.defaults = hints.tx.map_or(0, |tx| tx.op_flags);
        port.rx.defaults = hints.rx.map_or(0, |rx| rx.op_flags);
        let member = Member::join(domain, |state| state.ports.insert(port))?;
        let ep = fid_ep {
            fid: head(FI_CLASS_EP, context, &BASE),
            ops: &OPS,
            cm: &CM,
            msg: &transfer::UNTAGGED,
            rma: &RMA,
            tagged: &transfer::TAGGED,
            atomic: &ATOMIC,
            collective: &COLLECTIVE,
        };
        // SAFETY: the caller's promise.
        unsafe { publish(ep, member, out) };
        Ok(())
    })
}

/// A send completes when it is copied, so this is what makes sure that it arrives.
unsafe extern "C" fn close(ep: *mut fid) -> c_int {
    let mut lost = false;
    let release = |member: &Member| {
        if member.domain.is_inherited() {
            return Ok(());
        }
        let port = (member.domain).change(|state| Ok(state.ports.remove(member.key)))?;
        let closed = port.close();
        lost = closed.is_err();
        closed
    };
    // SAFETY: the caller's promise.
    let status = unsafe { destroy::<fid_ep>(ep, release) };
    if lost {
        // The endpoint is closed, but after an error its caller may try again. So its struct stays.
        // SAFETY: it was not freed, and with these operations nothing reads its member again.
        unsafe {
            (*ep).ops = &CLOSED;
            (&raw mut (*ep.cast::<Object<fid_ep>>()).private).drop_in_place();
        }
    }
    status
}

unsafe extern "C" fn close_again(_: *mut fid) -> c_int {
    0
}

unsafe extern "C" fn bind(ep: *mut fid, other: *mut fid, flags: u64) -> c_int {
    status(|| {
        // SAFETY: the caller's promise. An object with one of our tables is of that table's class.
        let (ep, class, other) = unsafe {
            let &fid { fclass, ops, .. } = other.as_ref().ok_or(Errno(FI_EINVAL))?;
            let is = |base: &fi_ops| std::ptr::eq(ops, base);
            let member = match fclass {
                FI_CLASS_AV if is(&av::BASE) => private(other.cast::<fid_av>()),
                FI_CLASS_CQ if is(&cq::BASE) => &private(other.cast::<fid_cq>()).member,
                FI_CLASS_CNTR if is(&cntr::BASE) => private(other.cast::<fid_cntr>()),
                _ => return require(is(&eq::BASE), FI_EINVAL),
            };
            (private(ep.cast::<fid_ep>()), fclass, member)
        };
        require(Arc::ptr_eq(&ep.domain, &other.domain), FI_EDOMAIN)?;
        ep.domain.change(|state| {
            let port = &mut state.ports[ep.key];
            require(!port.is_enabled(), FI_EOPBADSTATE)?;
            if class == FI_CLASS_AV {
                return state.bind_table(ep.key, other.key);
            }
            [(FI_SEND, &mut port.tx), (FI_RECV, &mut port.rx)]
                .into_iter()
                .filter(|(direction, _)| flags & direction != 0)
                .try_for_each(|(_, side)| bind_outlet(&mut side.binding, class, other.key, flags))
        })
    })
}

fn bind_outlet(binding: &mut Binding, class: usize, key: usize, flags: u64) -> Result<()> {
    let place = match class {
        FI_CLASS_CQ => &mut binding.queue,
        _ => &mut binding.counter,
    };
    require(place.is_none(), FI_EINVAL)?;
    *place = Some(key);
    binding.selective |= class == FI_CLASS_CQ && flags & FI_SELECTIVE_COMPLETION != 0;
    Ok(())
}

unsafe extern "C" fn control(ep: *mut fid, command: c_int, argument: *mut u64) -> c_int {
    let call = |port: &mut Port, _: &mut Outlets| {
        if command == FI_ENABLE {
            return port.enable();
        }
        require(matches!(command, FI_GETOPSFLAG | FI_SETOPSFLAG), FI_ENOSYS)?;
        // SAFETY: the caller's promise: these two commands take a pointer to flags.
        let flags = unsafe { argument.as_mut() }.ok_or(Errno(FI_EINVAL))?;
        let direction = *flags & (FI_SEND | FI_RECV);
        let (side, allowed) = match direction {
            FI_SEND => (&mut port.tx, SEND_DEFAULTS),
            FI_RECV => (&mut port.rx, RECEIVE_DEFAULTS),
            _ => return Err(Errno(FI_EINVAL)),
        };
        if command == FI_GETOPSFLAG {
            *flags = side.defaults;
        } else {
            require(*flags & !(allowed | direction) == 0, FI_EBADFLAGS)?;
            side.defaults = *flags & allowed;
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { with_port(ep.cast(), call) }
}

unsafe extern "C" fn cancel(ep: Ep, context: Context) -> isize {
    let call = |port: &mut Port, outlets: &mut Outlets| {
        require(context != 0, FI_EINVAL)?;
        port.cancel(outlets, context);
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { with_port(ep, call) as isize }
}

unsafe extern "C" fn getname(ep: Ep, out: *mut u8, len: *mut usize) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        with_port(ep, |port, _| {
            require(
                copy_out(&port.endpoint.card().to_bytes(), out, len),
                FI_ETOOSMALL,
            )
        })
    }
}

fn check_option(level: c_int, name: c_int) -> Result<()> {
    require(
        (level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV),
        FI_ENOPROTOOPT,
    )
}

unsafe extern "C" fn getopt(
    ep: Ep,
    level: c_int,
    name: c_int,
    out: *mut u8,
    len: *mut usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        with_port(ep, |port, _| {
            check_option(level, name)?;
            require(
                copy_out(&port.least_room.to_ne_bytes(), out, len),
                FI_ETOOSMALL,
            )
        })
    }
}

unsafe extern "C" fn setopt(
    ep: Ep,
    level: c_int,
    name: c_int,
    value: *const u8,
    len: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        with_port(ep, |port, _| {
            check_option(level, name)?;
            require(len == size_of::<usize>(), FI_EINVAL)?;
            port.least_room = value.cast::<usize>().read_unaligned();
            Ok(())
        })
    }
}
