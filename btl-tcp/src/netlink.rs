//! The kernel's account of links and addresses, asked for or as it changes.
//!
//! Unlike sysfs, it always describes the caller's network namespace.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use bml_host::Descriptor;
use ipnet::IpNet;
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
/// The kernel fills no datagram beyond this.
const DATAGRAM: usize = 32 << 10;
const DUMP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct LinkRecord {
    pub(crate) index: u32,
    pub(crate) name: String,
    /// The driver of a software interface, such as `bridge` or `veth`.
    pub(crate) driver: Option<String>,
    pub(crate) loopback: bool,
    pub(crate) up: bool,
    pub(crate) carrier: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AddressRecord {
    pub(crate) index: u32,
    pub(crate) net: IpNet,
    /// An alias such as `eth0:1`, or the interface's name. IPv6 has none.
    pub(crate) label: Option<String>,
    /// Secondary, temporary or deprecated.
    pub(crate) second_choice: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Record {
    Link(LinkRecord),
    LinkGone(u32),
    Address(AddressRecord),
    AddressGone(AddressRecord),
}

fn open(flags: SocketFlags) -> Result<Descriptor> {
    Descriptor::open(|| net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None))
}

/// Every link, and then every address.
pub(crate) fn snapshot() -> Result<Vec<Record>> {
    let socket = open(SocketFlags::CLOEXEC)?;
    set_socket_timeout(&socket, Timeout::Recv, Some(DUMP_TIMEOUT))?;
    let mut records = Vec::new();
    for (kind, body) in [
        (libc::RTM_GETLINK, LINK_HEADER),
        (libc::RTM_GETADDR, ADDRESS_HEADER),
    ] {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let mut request = ((HEADER + body) as u32).to_ne_bytes().to_vec();
        request.extend(kind.to_ne_bytes());
        request.extend(flags.to_ne_bytes());
        request.resize(HEADER + body, 0);
        retry_on_intr(|| net::send(&socket, &request, SendFlags::empty()))?;
        while !read(&socket, &mut records)? {}
    }
    Ok(records)
}

/// A non-blocking socket that is told of every change.
pub(crate) fn subscribe() -> Result<Descriptor> {
    let socket = open(crate::socket::FLAGS)?;
    let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    net::bind(&socket, &SocketAddrNetlink::new(0, groups as u32))?;
    Ok(socket)
}

/// Adds the records of one datagram, and says whether it ended a dump.
pub(crate) fn read(socket: impl AsFd, records: &mut Vec<Record>) -> Result<bool> {
    let mut datagram = vec![0; DATAGRAM];
    let (len, _) = retry_on_intr(|| net::recv(&socket, &mut datagram[..], RecvFlags::empty()))?;
    let mut rest = &datagram[..len];
    while let Some(len) = word(rest, 0)
        && let Some(body) = rest.get(HEADER..len as usize)
    {
        match u16::from_ne_bytes([rest[4], rest[5]]) {
            kind if i32::from(kind) == libc::NLMSG_DONE => return Ok(true),
            kind if i32::from(kind) == libc::NLMSG_ERROR => {
                let code = word(body, 0).map_or(0, u32::wrapping_neg);
                return Err(match code {
                    1..4096 => Errno::from_raw_os_error(code as i32),
                    _ => Errno::PROTO,
                });
            }
            kind => records.extend(parse(kind, body)),
        }
        rest = after(rest, len as usize);
    }
    Ok(false)
}

fn parse(kind: u16, body: &[u8]) -> Option<Record> {
    match kind {
        libc::RTM_NEWLINK => parse_link(body).map(Record::Link),
        libc::RTM_DELLINK => parse_link(body).map(|link| Record::LinkGone(link.index)),
        // An address that another host turned out to have is as good as gone.
        libc::RTM_NEWADDR if u32::from(*body.get(2)?) & libc::IFA_F_DADFAILED == 0 => {
            parse_address(body).map(Record::Address)
        }
        libc::RTM_NEWADDR | libc::RTM_DELADDR => parse_address(body).map(Record::AddressGone),
        _ => None,
    }
}

fn parse_link(body: &[u8]) -> Option<LinkRecord> {
    let (header, attributes) = body.split_at_checked(LINK_HEADER)?;
    // Other families describe a link's role, such as its joining or leaving a bridge.
    if i32::from(header[0]) != libc::AF_UNSPEC {
        return None;
    }
    let flags = word(header, 8)?.cast_signed();
    let details = attribute(attributes, libc::IFLA_LINKINFO);
    Some(LinkRecord {
        index: word(header, 4)?,
        name: text(attribute(attributes, libc::IFLA_IFNAME)?),
        driver: details.and_then(|d| attribute(d, libc::IFLA_INFO_KIND).map(text)),
        loopback: flags & libc::IFF_LOOPBACK != 0,
        up: flags & libc::IFF_UP != 0,
        carrier: flags & libc::IFF_LOWER_UP != 0,
    })
}

fn parse_address(body: &[u8]) -> Option<AddressRecord> {
    let (header, attributes) = body.split_at_checked(ADDRESS_HEADER)?;
    // On a point-to-point link the second is the far end's.
    let bytes = attribute(attributes, libc::IFA_LOCAL)
        .or_else(|| attribute(attributes, libc::IFA_ADDRESS))?;
    let address = match i32::from(header[0]) {
        libc::AF_INET => IpAddr::from(<[u8; 4]>::try_from(bytes).ok()?),
        libc::AF_INET6 => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
        _ => return None,
    };
    Some(AddressRecord {
        index: word(header, 4)?,
        net: IpNet::new(address, header[1]).ok()?,
        label: attribute(attributes, libc::IFA_LABEL).map(text),
        second_choice: u32::from(header[2]) & (libc::IFA_F_SECONDARY | libc::IFA_F_DEPRECATED) != 0,
    })
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[l0, l1, k0, k1] = attributes.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = attributes.get(4..len)?;
        if u16::from_ne_bytes([k0, k1]) & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        attributes = after(attributes, len);
    }
}

fn after(bytes: &[u8], len: usize) -> &[u8] {
    bytes.get(len.next_multiple_of(4)..).unwrap_or_default()
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into_owned()
}
