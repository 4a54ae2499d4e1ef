//! Address vectors.

use std::ffi::c_int;
use std::sync::Arc;

use super::names::resolve;
use super::objects::AvObject;
use super::{
    closable, copy_out, copy_text, count, destroy, head, operations, private, publish, slice,
    status,
};
use crate::abi::*;
use crate::address::{AddressBytes, card_of, describe};
use crate::errno::{Errno, Result, require};

pub(super) static BASE: fi_ops = closable(close);
static OPS: fi_ops_av =
    operations!(fi_ops_av { insert, insertsvc, remove, lookup, straddr; insertsym, av_set });

pub(super) unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_av_attr,
    out: Out<fid_av>,
    context: Context,
) -> c_int {
    let fid = head(FI_CLASS_AV, context, &BASE);
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let attr = attr.as_mut().ok_or(Errno(FI_EINVAL))?;
        let plain = attr.flags & (FI_EVENT | FI_AV_USER_ID | FI_PEER) == 0;
        require(plain && attr.name.is_null(), FI_ENOSYS)?;
        if attr.r#type == FI_AV_UNSPEC {
            attr.r#type = FI_AV_TABLE;
        }
        let domain = Arc::clone(private(domain));
        let key = domain.objects()?.add_av();
        publish(fid_av { fid, ops: &OPS }, AvObject { domain, key }, out);
        Ok(())
    })
}

unsafe extern "C" fn close(av: *mut fid) -> c_int {
    let release = |av: &AvObject| av.domain.objects()?.remove_av(av.key);
    // SAFETY: the caller's promise.
    unsafe { destroy::<fid_av>(av, release) }
}

fn index_of(address: u64) -> Result<usize> {
    usize::try_from(address).map_err(|_| Errno(FI_EINVAL))
}

unsafe extern "C" fn insert(
    av: *mut fid_av,
    cards: *const u8,
    len: usize,
    addresses: *mut u64,
    flags: u64,
    errors: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let (av, cards) = unsafe { (private(av), slice(cards.cast::<AddressBytes>(), len)) };
    let insert = |address| {
        require(!av.domain.is_inherited(), FI_EOPBADSTATE)?;
        let card = card_of(address, av.domain.params())?;
        av.domain.objects()?.insert_address(av.key, card)
    };
    count(|| {
        require(flags & FI_AV_USER_ID == 0, FI_EBADFLAGS)?;
        let mut inserted = 0;
        for (at, card) in cards.iter().enumerate() {
            let result = insert(card);
            inserted += usize::from(result.is_ok());
            // SAFETY: the caller's promise: each array, if it is given, has a place for each card.
            unsafe {
                if !addresses.is_null() {
                    let address = result.map_or(FI_ADDR_NOTAVAIL, |index| index as u64);
                    addresses.add(at).write(address);
                }
                if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                    errors
                        .add(at)
                        .write(result.err().map_or(0, |error| error.0));
                }
            }
        }
        Ok(inserted)
    }) as c_int
}

unsafe extern "C" fn insertsvc(
    av: *mut fid_av,
    node: Text,
    service: Text,
    address: *mut u64,
    flags: u64,
    error: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    count(|| unsafe {
        let named = resolve(node, service, 0).map_err(|_| Errno(FI_EADDRNOTAVAIL))?;
        let inserted = insert(av, named.to_bytes().as_ptr(), 1, address, flags, error);
        usize::try_from(inserted).map_err(|_| Errno(-inserted))
    }) as c_int
}

unsafe extern "C" fn remove(av: *mut fid_av, addresses: *const u64, len: usize, _: u64) -> c_int {
    // SAFETY: the caller's promise.
    let (av, addresses) = unsafe { (private(av), slice(addresses, len)) };
    status(|| {
        let mut objects = av.domain.objects()?;
        (addresses.iter()).try_for_each(|it| objects.remove_address(av.key, index_of(*it)?))
    })
}

unsafe extern "C" fn lookup(av: *mut fid_av, address: u64, out: *mut u8, len: *mut usize) -> c_int {
    // SAFETY: the caller's promise.
    let av = unsafe { private(av) };
    status(|| {
        let card = av.domain.objects()?.address(av.key, index_of(address)?);
        // SAFETY: the caller's promise.
        unsafe { copy_out(&card.ok_or(Errno(FI_EINVAL))?.to_bytes(), out, len) };
        Ok(())
    })
}

unsafe extern "C" fn straddr(
    _: *mut fid_av,
    address: *const u8,
    out: *mut u8,
    len: *mut usize,
) -> Text {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let text = describe(&*address.cast());
        copy_text(text.as_bytes(), out, len.replace(text.len() + 1));
        Ok(())
    });
    out.cast_const().cast()
}
