//! How two addresses relate. Ports play no part.

use std::net::IpAddr;

use btl_core::Address;

/// How directly one address reaches another, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Closeness {
    /// The same IP address, or two opaque ones, of which nothing more can be known.
    Equal,
    /// Each is in the other's subnet.
    Subnet,
    /// The same family, and no more.
    Routed,
}

pub(crate) fn ip(address: &Address) -> Option<IpAddr> {
    match address {
        Address::Ip { socket, .. } => Some(socket.ip()),
        _ => None,
    }
}

pub(crate) fn is_loopback(address: &Address) -> bool {
    ip(address).is_some_and(|ip| ip.is_loopback())
}

/// `None` if the families differ. The order of the arguments does not matter.
pub(crate) fn closeness(a: &Address, b: &Address) -> Option<Closeness> {
    let (a, b, prefix) = match (a, b) {
        (Address::Opaque(_), Address::Opaque(_)) => return Some(Closeness::Equal),
        (Address::Ip { prefix: p, .. }, Address::Ip { prefix: q, .. }) => {
            (ip(a)?, ip(b)?, p.max(q))
        }
        _ => return None,
    };
    let common_bits = match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return None,
    };
    Some(if a == b {
        Closeness::Equal
    } else if common_bits >= u32::from(*prefix) {
        Closeness::Subnet
    } else {
        Closeness::Routed
    })
}
