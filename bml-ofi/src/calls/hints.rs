//! Reads an `fi_info` that the application passes in.

use std::ffi::CStr;

use bml::Card;

use crate::abi::*;
use crate::errno::{Result, require};
use crate::offer::{Hints, NAME};

/// Fails with `FI_ENODATA` unless the provider can be what `info` describes.
///
/// # Safety
/// Each pointer in `info` is null or valid.
pub(super) unsafe fn read_hints(info: &fi_info) -> Result<Hints<'_>> {
    // SAFETY: the caller's promise.
    unsafe {
        let hints = Hints {
            caps: info.caps,
            tx: info.tx_attr.as_ref(),
            rx: info.rx_attr.as_ref(),
            ep: info.ep_attr.as_ref(),
            domain: info.domain_attr.as_ref(),
        };
        let is_ours = |name: Text| name.is_null() || CStr::from_ptr(name) == NAME;
        let suits = hints.can_be_met()
            && info.addr_format == FI_FORMAT_UNSPEC
            && info.src_addr.is_null()
            && (info.dest_addr.is_null() || info.dest_addrlen == Card::LEN)
            && hints.domain.is_none_or(|domain| is_ours(domain.name))
            && (info.fabric_attr.as_ref()).is_none_or(|fabric| is_ours(fabric.name));
        require(suits, FI_ENODATA).map(|()| hints)
    }
}
