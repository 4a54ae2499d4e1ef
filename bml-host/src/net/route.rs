//! Asking the routing table.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::Parseable;
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::socket::Socket;
use super::table::netdevs;

/// Whether the kernel would send a packet from the local address `from` to `to`. Nothing is sent.
///
/// # Errors
/// If the kernel cannot be asked, or `from` is not at present an address of this host.
pub fn has_route(from: IpAddr, to: IpAddr) -> io::Result<bool> {
    let socket = Socket::for_requests()?;
    if look_up(&socket, Some(from), to)?.is_some() {
        return Ok(true);
    }
    // The kernel gives the same refusal when it is the source that it does not know.
    match look_up(&socket, None, from)? {
        Some(RouteType::Local) => Ok(false),
        _ => Err(io::ErrorKind::AddrNotAvailable.into()),
    }
}

/// The interface by which such a packet would leave, if the kernel says.
pub fn exit_for(from: IpAddr, to: IpAddr) -> Option<String> {
    let socket = Socket::for_requests().ok()?;
    let reply = socket.ask(question(Some(from), to), 0).ok()?;
    let route = RouteMessage::parse(&reply.first()?.body[..]).ok()?;
    let index = route.attributes.iter().find_map(|it| match it {
        RouteAttribute::Oif(index) => Some(*index),
        _ => None,
    })?;
    let netdev = netdevs().ok()?.into_iter().find(|it| it.index == index)?;
    Some(netdev.name)
}

fn question(from: Option<IpAddr>, to: IpAddr) -> RouteNetlinkMessage {
    let (family, bits) = match to {
        IpAddr::V4(_) => (AddressFamily::Inet, 32),
        IpAddr::V6(_) => (AddressFamily::Inet6, 128),
    };
    let mut route = RouteMessage::default();
    route.header.address_family = family;
    route.header.destination_prefix_length = bits;
    route.attributes = vec![RouteAttribute::Destination(to.into())];
    if let Some(from) = from {
        route.header.source_prefix_length = bits;
        route.attributes.push(RouteAttribute::Source(from.into()));
    }
    RouteNetlinkMessage::GetRoute(route)
}

/// The kind of the route to `to`, unless there is none or it discards packets.
fn look_up(socket: &Socket, from: Option<IpAddr>, to: IpAddr) -> io::Result<Option<RouteType>> {
    let reply = match socket.ask(question(from, to), 0) {
        Ok(reply) => reply,
        Err(error) if means_no_route(&error) => return Ok(None),
        Err(error) => return Err(error),
    };
    let body = reply.first().map_or(&[][..], |message| &message.body);
    let header = RouteHeader::parse(body).map_err(io::Error::other)?;
    Ok(match header.kind {
        RouteType::Unreachable | RouteType::BlackHole | RouteType::Prohibit => None,
        kind => Some(kind),
    })
}

/// The last two are how the kernel reports blackhole and prohibit routes.
fn means_no_route(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EINVAL | libc::EACCES)
    )
}
