//! Signs that an interface leads to other hosts: its routes, its neighbours and its ports.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use netlink_packet_core::{Emitable, Parseable};
use netlink_packet_route::RouteNetlinkMessage::{self, GetLink, GetNeighbour, GetRoute};
use netlink_packet_route::link::LinkHeader;
use netlink_packet_route::neighbour::{NeighbourHeader, NeighbourState};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType};

use super::record::{Record, find};
use super::socket::{Message, Socket};

/// A router's table can have a million routes, and every process of a job would read them.
const MOST_ENTRIES: usize = 4096;

/// What the kernel's tables say about one interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signs {
    /// A route leads through it to a gateway.
    pub has_gateway: bool,
    /// A neighbour has answered on it.
    pub has_neighbour: bool,
    /// It has a port that is hardware or a tunnel, and so no container's or guest's.
    pub has_uplink: bool,
    /// It has a port whose other end is in another network namespace.
    pub has_outer_port: bool,
}

/// The [`Signs`] of every interface at one moment.
#[derive(Debug, Default)]
pub struct Survey {
    signs: HashMap<u32, Signs>,
    sources: HashSet<IpAddr>,
}

impl Survey {
    /// Asks the kernel. Nothing is sent on any network. A table that cannot be read gives no signs.
    pub fn take() -> Self {
        let mut survey = Self::default();
        for message in read(GetLink(Default::default())) {
            survey.add_port(&message);
        }
        for message in read(GetRoute(Default::default())) {
            survey.add_route(&message.body);
        }
        for message in read(GetNeighbour(Default::default())) {
            survey.add_neighbour(&message.body);
        }
        survey
    }

    /// The signs of the interface with this index.
    pub fn signs(&self, index: u32) -> Signs {
        self.signs.get(&index).copied().unwrap_or_default()
    }

    /// Whether a route to other hosts names this address as its source.
    pub fn is_source(&self, address: IpAddr) -> bool {
        self.sources.contains(&address)
    }

    fn of(&mut self, index: u32) -> &mut Signs {
        self.signs.entry(index).or_default()
    }

    fn add_port(&mut self, message: &Message) -> Option<()> {
        let Record::Link(port) = Record::decode(message)? else {
            return None;
        };
        let attributes = message.body.get(LinkHeader::default().buffer_len()..)?;
        let master = find(attributes, libc::IFLA_MASTER)?;
        let master = self.of(u32::from_ne_bytes(master.value().try_into().ok()?));
        match port.driver.as_deref() {
            Some("veth") => {
                master.has_outer_port |= find(attributes, libc::IFLA_LINK_NETNSID).is_some();
            }
            Some("tun" | "dummy") => {}
            _ => master.has_uplink |= port.has_carrier,
        }
        Some(())
    }

    fn add_route(&mut self, body: &[u8]) -> Option<()> {
        let route = RouteMessage::parse(body).ok()?;
        (route.header.kind == RouteType::Unicast).then_some(())?;
        let is_gateway = |it: &_| matches!(it, RouteAttribute::Gateway(_) | RouteAttribute::Via(_));
        for attribute in &route.attributes {
            match attribute {
                RouteAttribute::Oif(index) if route.attributes.iter().any(is_gateway) => {
                    self.of(*index).has_gateway = true;
                }
                RouteAttribute::MultiPath(hops) => {
                    for hop in hops {
                        self.of(hop.interface_index).has_gateway = true;
                    }
                }
                RouteAttribute::PrefSource(RouteAddress::Inet(ip)) => {
                    self.sources.insert((*ip).into());
                }
                RouteAttribute::PrefSource(RouteAddress::Inet6(ip)) => {
                    self.sources.insert((*ip).into());
                }
                _ => {}
            }
        }
        Some(())
    }

    fn add_neighbour(&mut self, body: &[u8]) -> Option<()> {
        use NeighbourState::{Delay, Probe, Reachable, Stale};
        let header = NeighbourHeader::parse(body).ok()?;
        self.of(header.ifindex).has_neighbour |=
            matches!(header.state, Reachable | Stale | Delay | Probe);
        Some(())
    }
}

/// Each table has a socket of its own, since its end may be left unread.
fn read(request: RouteNetlinkMessage) -> Vec<Message> {
    let start = Socket::for_requests().and_then(|it| it.dump_start(request, MOST_ENTRIES));
    start.unwrap_or_default()
}
