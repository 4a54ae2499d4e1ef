//! Endpoints: opening, binding, options and closing.

use std::ffi::c_int;
use std::sync::Arc;

use bml::ErrorKind;
use bml::card_service::CardService;
use bml::locked::{Core, QueueId};

use super::hints::read_hints;
use super::objects::EndpointObject;
use super::{
    Object, atomic, av, closable, cntr, copy_out, cq, destroy, eq, head, operations, private,
    publish, rma, status, transfer,
};
use crate::abi::*;
use crate::address::Service;
use crate::bindings::Bindings;
use crate::endpoint::{Endpoint, State, UNSETTLED};
use crate::errno::{Errno, Result, require};
use crate::offer::{RECEIVE_DEFAULTS, SEND_DEFAULTS, with_implied};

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
static COLLECTIVE: fi_ops_collective = operations!(fi_ops_collective {
    ; barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather,
    msg, barrier2
});

/// Runs a call under an endpoint's lock.
///
/// # Safety
/// `ep` is an open endpoint of this provider.
unsafe fn with_state(ep: Ep, call: impl FnOnce(&mut Core<'_>, &mut State) -> Result<()>) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe { private(ep) }.endpoint.with(call))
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
        require(!domain.is_inherited(), FI_EOPBADSTATE)?;
        let inner = bml::Endpoint::with_params(domain.params()).map_err(|error| {
            bml_host::log!(ERROR, "{error}");
            match error.kind() {
                ErrorKind::Exhausted => Errno(FI_ENOMEM),
                _ => error.into(),
            }
        })?;
        let serve = |socket| {
            CardService::start(&inner, socket).map_err(|error| {
                let remedy = "name another service, or a node that is this host";
                bml_host::log!(ERROR, "cannot listen at {socket} ({error}); {remedy}");
                Errno::from(error)
            })
        };
        let service = (hints.source.and_then(Service::socket).map(serve)).transpose()?;
        let mut state = State::new(with_implied(hints.caps()), hints.inject_size());
        let tx = state.reporter().direction_mut(FI_SEND);
        tx.set_default_flags(hints.tx.map_or(0, |tx| tx.op_flags));
        let rx = state.reporter().direction_mut(FI_RECV);
        rx.set_default_flags(hints.rx.map_or(0, |rx| rx.op_flags));
        let endpoint = Arc::new(Endpoint::new(inner, state)?);
        let key = domain.objects()?.add_endpoint(&endpoint)?;
        let domain = Arc::clone(domain);
        let object = EndpointObject {
            domain,
            key,
            endpoint,
            _service: service,
        };
        let ep = fid_ep {
            fid: head(FI_CLASS_EP, context, &BASE),
            ops: &OPS,
            cm: &CM,
            msg: &transfer::UNTAGGED,
            rma: &rma::OPS,
            tagged: &transfer::TAGGED,
            atomic: &atomic::OPS,
            collective: &COLLECTIVE,
        };
        // SAFETY: the caller's promise.
        unsafe { publish(ep, object, out) };
        Ok(())
    })
}

/// A send completes when it is copied, so this is what makes sure that it arrives.
unsafe extern "C" fn close(ep: *mut fid) -> c_int {
    let mut lost = false;
    let release = |ep: &EndpointObject| {
        let readers = ep.domain.objects()?.unbind_endpoint(ep.key);
        // This can take long, so the domain stays unlocked meanwhile.
        let closed = ep.endpoint.close();
        lost = closed.is_err();
        let mut objects = ep.domain.objects();
        objects.iter_mut().for_each(|it| it.remove_endpoint(ep.key));
        readers.iter().for_each(|reader| reader.remove_closed());
        closed
    };
    // SAFETY: the caller's promise.
    let result = unsafe { destroy::<fid_ep>(ep, release) };
    if lost {
        // The endpoint is closed, but after an error its caller may try again. So its struct stays.
        // SAFETY: it was not freed, and with these operations nothing reads its private part again.
        status(|| unsafe {
            (*ep).ops = &CLOSED;
            (&raw mut (*ep.cast::<Object<fid_ep>>()).private).drop_in_place();
            Ok(())
        });
    }
    result
}

unsafe extern "C" fn close_again(_: *mut fid) -> c_int {
    0
}

unsafe extern "C" fn bind(ep: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: the caller's promise. An object with one of our tables is of that table's class.
    status(|| unsafe {
        let ep = private(ep.cast::<fid_ep>());
        let &fid { fclass, ops, .. } = other.as_ref().ok_or(Errno(FI_EINVAL))?;
        let is = |base: &fi_ops| std::ptr::eq(ops, base);
        let check_domain = |domain| require(Arc::ptr_eq(&ep.domain, domain), FI_EDOMAIN);
        match fclass {
            FI_CLASS_AV if is(&av::BASE) => {
                let av = private(other.cast::<fid_av>());
                check_domain(&av.domain)?;
                ep.domain.objects()?.bind_av(ep.key, av.key)
            }
            FI_CLASS_CQ if is(&cq::BASE) => {
                let cq = private(other.cast::<fid_cq>());
                check_domain(&cq.domain)?;
                bind_reader(
                    ep,
                    &cq.bindings,
                    flags & (FI_SEND | FI_RECV),
                    |state, shared| state.bind_cq(flags, cq.size, shared),
                )
            }
            FI_CLASS_CNTR if is(&cntr::BASE) => {
                let object = private(other.cast::<fid_cntr>());
                check_domain(&object.domain)?;
                // Counters of remote accesses count only with `FI_RMA_EVENT`, which is not offered.
                let counted = flags & (FI_SEND | FI_RECV | FI_READ | FI_WRITE);
                bind_reader(ep, &object.bindings, counted, |state, _| {
                    state
                        .bind_counter(flags, &object.counter)
                        .map(|()| UNSETTLED)
                })
            }
            _ => require(is(&eq::BASE), FI_EINVAL),
        }
    })
}

fn bind_reader(
    ep: &EndpointObject,
    reader: &Arc<Bindings>,
    directions: u64,
    bind: impl FnOnce(&mut State, Option<QueueId>) -> Result<QueueId>,
) -> Result<()> {
    match directions {
        0 => ep.endpoint.with(|_, state| state.check_bindable()),
        _ => ep.domain.objects()?.bind_reader(ep.key, reader, bind),
    }
}

unsafe extern "C" fn control(ep: *mut fid, command: c_int, argument: *mut u64) -> c_int {
    if command == FI_ENABLE {
        // SAFETY: the caller's promise.
        let ep = unsafe { private(ep.cast::<fid_ep>()) };
        return status(|| ep.domain.objects()?.enable(ep.key));
    }
    let call = |_: &mut Core<'_>, state: &mut State| {
        require(matches!(command, FI_GETOPSFLAG | FI_SETOPSFLAG), FI_ENOSYS)?;
        // SAFETY: the caller's promise: these two commands take a pointer to flags.
        let flags = unsafe { argument.as_mut() }.ok_or(Errno(FI_EINVAL))?;
        let direction = *flags & (FI_SEND | FI_RECV);
        let allowed = match direction {
            FI_SEND => SEND_DEFAULTS,
            FI_RECV => RECEIVE_DEFAULTS,
            _ => return Err(Errno(FI_EINVAL)),
        };
        let side = state.reporter().direction_mut(direction);
        if command == FI_GETOPSFLAG {
            *flags = side.default_flags();
        } else {
            require(*flags & !(allowed | direction) == 0, FI_EBADFLAGS)?;
            side.set_default_flags(*flags & allowed);
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { with_state(ep.cast(), call) }
}

unsafe extern "C" fn cancel(ep: Ep, context: Context) -> isize {
    let call = |core: &mut Core<'_>, state: &mut State| {
        require(context != 0, FI_EINVAL)?;
        state.cancel(core, context);
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { with_state(ep, call) as isize }
}

unsafe extern "C" fn getname(ep: Ep, out: *mut u8, len: *mut usize) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let ep = private(ep);
        require(!ep.domain.is_inherited(), FI_EOPBADSTATE)?;
        require(
            copy_out(&ep.endpoint.card().to_bytes(), out, len),
            FI_ETOOSMALL,
        )
    })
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
        with_state(ep, |_, state| {
            check_option(level, name)?;
            require(
                copy_out(&state.multi().least_room().to_ne_bytes(), out, len),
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
        with_state(ep, |_, state| {
            check_option(level, name)?;
            require(len == size_of::<usize>(), FI_EINVAL)?;
            state
                .multi()
                .set_least_room(value.cast::<usize>().read_unaligned());
            Ok(())
        })
    }
}
