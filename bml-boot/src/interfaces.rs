//! What this host's interfaces say about an address, when it cannot be used.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// An interface, with one of its addresses or with none.
struct Entry {
    name: String,
    is_loopback: bool,
    is_up: bool,
    address: Option<IpAddr>,
}

/// Empty where the system will not say, and then nothing is blamed.
pub(crate) struct Interfaces(Vec<Entry>);

impl Interfaces {
    pub fn list() -> Self {
        let mut first = std::ptr::null_mut();
        // SAFETY: the call only writes the pointer.
        if bml_host::above_standard(|| unsafe { libc::getifaddrs(&mut first) }) != 0 {
            return Self(Vec::new());
        }
        let (mut entries, mut next) = (Vec::new(), first);
        // SAFETY: the list, its names and its addresses are valid until it is freed, last of all.
        unsafe {
            while let Some(entry) = next.as_ref() {
                entries.push(Entry {
                    name: CStr::from_ptr(entry.ifa_name).to_string_lossy().into(),
                    is_loopback: entry.ifa_flags & libc::IFF_LOOPBACK as u32 != 0,
                    is_up: entry.ifa_flags & libc::IFF_UP as u32 != 0,
                    address: ip_of(entry.ifa_addr),
                });
                next = entry.ifa_next;
            }
            libc::freeifaddrs(first);
        }
        Self(entries)
    }

    /// Whether some interface has the address, even one that is not yet usable.
    pub fn has(&self, address: IpAddr) -> bool {
        self.0.iter().any(|entry| entry.address == Some(address))
    }

    /// Why this host cannot reach its own `address`, with the remedy. All such traffic goes
    /// through the loopback interface, whichever interface has the address.
    pub fn loopback_fault(&self, address: IpAddr) -> Option<String> {
        let address = address.to_canonical();
        let Entry { name, is_up, .. } = self.0.iter().find(|entry| entry.is_loopback)?;
        if !is_up && (address.is_loopback() || self.has(address)) {
            return Some(format!(
                "the loopback interface {name} is down; run `ip link set {name} up`"
            ));
        }
        // One IPv4 loopback address serves its whole subnet.
        let serves = |own: IpAddr| own.is_loopback() && own.is_ipv4() == address.is_ipv4();
        if !address.is_loopback() || self.0.iter().filter_map(|it| it.address).any(serves) {
            return None;
        }
        let usual = if address.is_ipv4() {
            "127.0.0.1/8"
        } else {
            "::1/128"
        };
        Some(format!(
            "the loopback interface {name} lacks the address {address}; run `ip address add \
             {usual} dev {name}`"
        ))
    }
}

/// # Safety
/// `address` is null, or points to a whole socket address of its family.
unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which structure it is.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(Ipv4Addr::from(address.sin_addr.s_addr.to_ne_bytes()).into())
            }
            libc::AF_INET6 => {
                let address = address.cast::<libc::sockaddr_in6>().read_unaligned();
                Some(Ipv6Addr::from(address.sin6_addr.s6_addr).into())
            }
            _ => None,
        }
    }
}
