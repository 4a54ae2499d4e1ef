//! Looks up the node and service that a program passes.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ptr::null_mut;

use crate::abi::*;
use crate::address::Service;
use crate::errno::{Errno, Result, require};

/// With `FI_SOURCE` in `flags`, no node means every address of this host, and otherwise loopback.
/// A name with several addresses stands for its first IPv4 one, so that both ends choose alike.
///
/// # Safety
/// `node` and `service` are each null or a C string.
pub(super) unsafe fn resolve(node: Text, service: Text, flags: u64) -> Result<Service> {
    // SAFETY: zero is valid for each field. The rest is the caller's promise, and the contract of
    // `getaddrinfo`, whose list is freed after its last use.
    let found = unsafe {
        let (mut hints, mut list) = (std::mem::zeroed::<libc::addrinfo>(), null_mut());
        hints.ai_socktype = libc::SOCK_STREAM;
        if flags & FI_NUMERICHOST != 0 {
            hints.ai_flags = libc::AI_NUMERICHOST;
        }
        let status =
            bml_host::above_standard(|| libc::getaddrinfo(node, service, &hints, &mut list));
        require(status == 0, FI_ENODATA)?;
        let entries = std::iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref());
        let found = (entries.filter_map(|it| socket_of(it))).min_by_key(SocketAddr::is_ipv6);
        libc::freeaddrinfo(list);
        found
    };
    let mut socket = found.ok_or(Errno(FI_ENODATA))?;
    if node.is_null() && flags & FI_SOURCE != 0 {
        socket.set_ip(Service::NONE.0.ip());
    }
    Ok(Service(socket))
}

/// # Safety
/// The entry came from `getaddrinfo`.
unsafe fn socket_of(entry: &libc::addrinfo) -> Option<SocketAddr> {
    match entry.ai_family {
        libc::AF_INET => {
            // SAFETY: the caller's promise: the family says what the address is.
            let it = unsafe { entry.ai_addr.cast::<libc::sockaddr_in>().read_unaligned() };
            let ip = Ipv4Addr::from(u32::from_be(it.sin_addr.s_addr));
            Some((ip, u16::from_be(it.sin_port)).into())
        }
        libc::AF_INET6 => {
            // SAFETY: the same.
            let it = unsafe { entry.ai_addr.cast::<libc::sockaddr_in6>().read_unaligned() };
            let (ip, port) = (it.sin6_addr.s6_addr.into(), u16::from_be(it.sin6_port));
            Some(SocketAddrV6::new(ip, port, 0, it.sin6_scope_id).into())
        }
        _ => None,
    }
}
