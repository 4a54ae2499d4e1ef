//! Comparing and changing the addresses of simulated ports.

use std::net::{IpAddr, SocketAddr};

use btl_core::Address;

/// Larger than any job, so that a moved listener never takes a neighbour's number.
const PORT_STRIDE: u16 = 100;
/// More than a node has ports.
const IP_STRIDE: u8 = 16;

fn socket(address: &Address) -> Option<SocketAddr> {
    match address {
        Address::Ip { socket, .. } => Some(*socket),
        _ => None,
    }
}

/// Whether two addresses lead to the same network port, whatever listens there.
pub fn same_port(a: &Address, b: &Address) -> bool {
    socket(a).map(|a| a.ip()) == socket(b).map(|b| b.ip())
}

pub fn same_listener(a: &Address, b: &Address) -> bool {
    socket(a) == socket(b)
}

/// The IP address and the length of its prefix.
pub fn ip_of(address: &Address) -> Option<(IpAddr, u8)> {
    match address {
        Address::Ip { socket, prefix } => Some((socket.ip(), *prefix)),
        _ => None,
    }
}

/// Another address of the same subnet, which no other port has.
pub fn move_ip(address: &mut Address) {
    if let Address::Ip {
        socket: SocketAddr::V4(socket),
        ..
    } = address
    {
        let [a, b, c, d] = socket.ip().octets();
        socket.set_ip([a, b, c.wrapping_add(IP_STRIDE), d].into());
    }
}

pub fn move_listener(address: &mut Address) {
    if let Address::Ip { socket, .. } = address {
        socket.set_port(socket.port() + PORT_STRIDE);
    }
}
