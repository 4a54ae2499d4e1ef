//! Comparing and changing the addresses of simulated ports.

use std::net::SocketAddr;

use btl_core::Address;

/// Larger than any job, so that a moved listener never takes a neighbour's number.
const PORT_STRIDE: u16 = 100;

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

pub fn move_listener(address: &mut Address) {
    if let Address::Ip { socket, .. } = address {
        socket.set_port(socket.port() + PORT_STRIDE);
    }
}
