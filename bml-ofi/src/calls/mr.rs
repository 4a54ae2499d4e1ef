//! Memory registration.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use libc::iovec;

use super::objects::RegionObject;
use super::transfer::one;
use super::{closable, destroy, head, operations, private, publish, slice, status};
use crate::abi::*;
use crate::errno::{Errno, require};
use crate::region::Region;

static BASE: fi_ops = fi_ops {
    control,
    ..closable(close)
};
pub(super) static OPS: fi_ops_mr = operations!(fi_ops_mr { reg, regv, regattr; });

unsafe extern "C" fn reg(
    domain: *mut fid,
    start: Bytes,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out<fid_mr>,
    context: Context,
) -> c_int {
    let parts = one(start, len);
    // SAFETY: the caller's promise.
    unsafe {
        regv(
            domain,
            parts.as_ptr(),
            1,
            access,
            offset,
            key,
            flags,
            out,
            context,
        )
    }
}

unsafe extern "C" fn regattr(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    flags: u64,
    out: Out<fid_mr>,
) -> c_int {
    // SAFETY: the caller's promise. Its struct has `iface` from that release on.
    unsafe {
        if attr.is_null() || (*attr).auth_key_size != 0 {
            return -FI_EINVAL;
        }
        let (parts, len) = ((*attr).mr_iov, (*attr).iov_count);
        let (access, offset, key) = ((*attr).access, (*attr).offset, (*attr).requested_key);
        if private(domain.cast::<fid_domain>()).api() >= version(1, 10)
            && (*attr).iface != FI_HMEM_SYSTEM
        {
            return -FI_ENOSYS;
        }
        regv(
            domain,
            parts,
            len,
            access,
            offset,
            key,
            flags,
            out,
            (*attr).context,
        )
    }
}

unsafe extern "C" fn regv(
    domain: *mut fid,
    parts: *const iovec,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out<fid_mr>,
    context: Context,
) -> c_int {
    // SAFETY: the caller's promise. Closing the registration revokes the region.
    status(|| unsafe {
        require(flags & !FI_HMEM_HOST_ALLOC == 0, FI_EBADFLAGS)?;
        let (&[memory], 0) = (slice(parts, len), offset) else {
            return Err(Errno(FI_EINVAL));
        };
        let fits = (memory.iov_base as usize).checked_add(memory.iov_len);
        require(fits.is_some(), FI_EINVAL)?;
        let domain = Arc::clone(private(domain.cast::<fid_domain>()));
        require(!domain.is_inherited(), FI_EOPBADSTATE)?;
        let key = domain.choose_key(key)?;
        let region = Region::new(memory, access, domain.naming());
        if let Some(region) = region {
            domain.register(key, region)?;
        }
        let mr = fid_mr {
            fid: head(FI_CLASS_MR, context, &BASE),
            mem_desc: null_mut(),
            key,
        };
        let key = region.map(|_| key);
        publish(mr, RegionObject { domain, key }, out);
        Ok(())
    })
}

/// A fence: once it returns, no peer touches the memory through this registration.
unsafe extern "C" fn close(mr: *mut fid) -> c_int {
    let release = |mr: &RegionObject| mr.key.map_or(Ok(()), |key| mr.domain.deregister(key));
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_mr>(mr, release) }
}

/// A registration is enabled from the start.
extern "C" fn control(_: *mut fid, command: c_int, _: *mut u64) -> c_int {
    status(|| require(command == FI_ENABLE, FI_ENOSYS))
}
