//! Reads an `fi_info` that the application passes in.

use std::ffi::{CStr, c_void};

use crate::abi::*;
use crate::address::{AddressBytes, Service};
use crate::errno::{Errno, Result, require};
use crate::offer::{Hints, NAME};

/// # Safety
/// `start` is null or points to `len` bytes.
unsafe fn address(start: *const c_void, len: usize) -> Result<Option<AddressBytes>> {
    require(
        start.is_null() || len == size_of::<AddressBytes>(),
        FI_ENODATA,
    )?;
    // SAFETY: the caller's promise.
    Ok(unsafe { start.cast::<AddressBytes>().as_ref() }.copied())
}

/// Fails with `FI_ENODATA` unless the provider can be what `info` describes.
///
/// # Safety
/// Each pointer in `info` is null or valid.
pub(super) unsafe fn read_hints(info: &fi_info) -> Result<Hints<'_>> {
    // SAFETY: the caller's promise.
    unsafe {
        // An endpoint's secret is its own, so none can be opened under a card.
        let service = |it: AddressBytes| Service::from_bytes(&it).ok_or(Errno(FI_ENODATA));
        let hints = Hints {
            caps: info.caps,
            tx: info.tx_attr.as_ref(),
            rx: info.rx_attr.as_ref(),
            ep: info.ep_attr.as_ref(),
            domain: info.domain_attr.as_ref(),
            source: (address(info.src_addr, info.src_addrlen)?.map(service)).transpose()?,
            destination: address(info.dest_addr, info.dest_addrlen)?,
        };
        let is_ours = |name: Text| name.is_null() || CStr::from_ptr(name) == NAME;
        let suits = hints.can_be_met()
            && info.addr_format == FI_FORMAT_UNSPEC
            && info.handle.is_null()
            && hints.domain.is_none_or(|domain| is_ours(domain.name))
            && (info.fabric_attr.as_ref()).is_none_or(|fabric| is_ours(fabric.name));
        require(suits, FI_ENODATA).map(|()| hints)
    }
}
