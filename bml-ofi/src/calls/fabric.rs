//! The fabric and its domains.

use std::ffi::c_int;
use std::sync::Arc;

use bml::Params;

use super::{
    Class, atomic, av, closable, cntr, cq, destroy, ep, eq, head, mr, operations, publish, status,
    waiting,
};
use crate::abi::*;
use crate::domain::Domain;
use crate::errno::{Errno, require};
use crate::region::Naming;

impl Class for fid_fabric {
    type Private = ();
}

static FABRIC_BASE: fi_ops = closable(close);
static FABRIC: fi_ops_fabric = operations!(fi_ops_fabric {
    domain: open_domain, eq_open: eq::open, trywait: waiting::trywait;
    passive_ep, wait_open, domain2
});

static DOMAIN_BASE: fi_ops = closable(close_domain);
static DOMAIN: fi_ops_domain = operations!(fi_ops_domain {
    av_open: av::open, cq_open: cq::open, endpoint: ep::open, cntr_open: cntr::open,
    query_atomic: atomic::query;
    scalable_ep, poll_open, stx_ctx, srx_ctx, query_collective, endpoint2
});

pub(super) unsafe extern "C" fn open(
    _: *mut fi_fabric_attr,
    out: Out<fid_fabric>,
    context: Context,
) -> c_int {
    let fabric = fid_fabric {
        fid: head(FI_CLASS_FABRIC, context, &FABRIC_BASE),
        ops: &FABRIC,
        // libfabric fills this in.
        api_version: 0,
    };
    // SAFETY: the caller's promise.
    unsafe { publish(fabric, (), out) };
    0
}

unsafe extern "C" fn close(fabric: *mut fid) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_fabric>(fabric, |()| Ok(())) }
}

unsafe extern "C" fn open_domain(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: Out<fid_domain>,
    context: Context,
) -> c_int {
    status(|| {
        // In an Open MPI process, OMPI_MCA_btl and its like are meant for Open MPI.
        let params = Params::builder().ignore_ompi_env().load();
        let params = params.map_err(|error| {
            bml_host::log!(ERROR, "{error}");
            Errno(FI_EINVAL)
        })?;
        // SAFETY: the caller's promise.
        let (api, attr) = unsafe {
            (
                (*fabric).api_version,
                info.as_ref().and_then(|info| info.domain_attr.as_ref()),
            )
        };
        let naming = Naming::new(attr.map_or(0, |attr| attr.mr_mode));
        let domain = fid_domain {
            fid: head(FI_CLASS_DOMAIN, context, &DOMAIN_BASE),
            ops: &DOMAIN,
            mr: &mr::OPS,
        };
        // SAFETY: the caller's promise.
        unsafe { publish(domain, Arc::new(Domain::new(params, api, naming)), out) };
        Ok(())
    })
}

unsafe extern "C" fn close_domain(domain: *mut fid) -> c_int {
    let release = |domain: &Arc<Domain>| require(Arc::strong_count(domain) == 1, FI_EBUSY);
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_domain>(domain, release) }
}
