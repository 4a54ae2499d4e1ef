//! Decoding messages about links and addresses.
//!
//! Only the attributes that bml needs are decoded. Decoding a whole message fails on any attribute
//! that is unexpected, such as a description that is not UTF-8, and would hide the interface.

use ipnet::IpNet;
use netlink_packet_core::{Emitable, NlaBuffer, NlasIterator, Parseable, parse_ip, parse_u32};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressHeader, AddressHeaderFlags};
use netlink_packet_route::link::{InfoKind, LinkFlags, LinkHeader};

use super::netdev::{Netdev, NetdevAddress};
use super::socket::Message;

/// One entry of a dump, or one notice. The numbers are interface indices.
pub(super) enum Record {
    /// Without its addresses.
    Link(Netdev),
    LinkGone(u32),
    Address(u32, NetdevAddress),
    AddressGone(u32, IpNet),
}

impl Record {
    pub fn decode(message: &Message) -> Option<Self> {
        let body = &message.body;
        match message.kind {
            libc::RTM_NEWLINK => link(body).map(Self::Link),
            libc::RTM_DELLINK => link(body).map(|link| Self::LinkGone(link.index)),
            libc::RTM_NEWADDR => address(body).map(|(index, it)| Self::Address(index, it)),
            libc::RTM_DELADDR => address(body).map(|(index, it)| Self::AddressGone(index, it.net)),
            _ => None,
        }
    }
}

fn link(body: &[u8]) -> Option<Netdev> {
    let header = LinkHeader::parse(body).ok()?;
    // Other families describe a link's role, such as its joining or leaving a bridge.
    if header.interface_family != AddressFamily::Unspec {
        return None;
    }
    let attributes = body.get(header.buffer_len()..)?;
    let driver = find(attributes, libc::IFLA_LINKINFO)
        .and_then(|info| InfoKind::parse(&find(info.value(), libc::IFLA_INFO_KIND)?).ok());
    let driver = driver.map(|kind| kind.to_string());
    let index = |kind| parse_u32(find(attributes, kind)?.value()).ok();
    // A veth names its other end in the same way, and a parent may be in another namespace.
    let is_stacked =
        driver.as_deref() != Some("veth") && find(attributes, libc::IFLA_LINK_NETNSID).is_none();
    Some(Netdev {
        index: header.index,
        name: text(find(attributes, libc::IFLA_IFNAME)?),
        driver,
        parent: index(libc::IFLA_LINK).filter(|it| is_stacked && *it != header.index),
        master: index(libc::IFLA_MASTER),
        is_loopback: header.flags.contains(LinkFlags::Loopback),
        is_up: header.flags.contains(LinkFlags::Up),
        has_carrier: header.flags.contains(LinkFlags::LowerUp),
        addresses: Vec::new(),
    })
}

fn address(body: &[u8]) -> Option<(u32, NetdevAddress)> {
    let header = AddressHeader::parse(body).ok()?;
    if !matches!(header.family, AddressFamily::Inet | AddressFamily::Inet6) {
        return None;
    }
    let attributes = body.get(header.buffer_len()..)?;
    // On a point-to-point link the second is the far end's.
    let ip = find(attributes, libc::IFA_LOCAL).or_else(|| find(attributes, libc::IFA_ADDRESS))?;
    let second_choice = AddressHeaderFlags::Secondary | AddressHeaderFlags::Deprecated;
    let address = NetdevAddress {
        net: IpNet::new(parse_ip(ip.value()).ok()?, header.prefix_len).ok()?,
        label: find(attributes, libc::IFA_LABEL).map(text),
        is_second_choice: header.flags.intersects(second_choice),
        is_duplicate: header.flags.contains(AddressHeaderFlags::Dadfailed),
    };
    Some((header.index, address))
}

pub(super) fn find(attributes: &[u8], kind: u16) -> Option<NlaBuffer<&[u8]>> {
    (NlasIterator::new(attributes).map_while(Result::ok)).find(|it| it.kind() == kind)
}

/// The kernel allows names that are not UTF-8.
fn text(attribute: NlaBuffer<&[u8]>) -> String {
    let text = String::from_utf8_lossy(attribute.value());
    text.trim_end_matches('\0').to_owned()
}
