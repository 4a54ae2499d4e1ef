//! The addresses in a card. Each is written as its difference from those before it.
//!
//! | Bits | Field |
//! |---|---|
//! | 2 | Form: IPv4, IPv6 or opaque |
//! | 1, or 1 + 6 | The component's tag, unless it is the previous entry's |
//! | 1, or 1 + 5 | The module's id, unless it is one more than the previous entry's |
//! | 5 + bytes | An opaque address: its length and its bytes |
//! | 1, or 1 + 16 | Or else the port, unless it is that of the last IP address with this tag |
//! | As needed | And which base the IP address has: none, zeros, loopback or an earlier address |
//! | 4 or 16 | With a base, which bytes differ from it |
//! | Bytes | Those bytes |

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use btl_core::Address;

use super::bits::{Reader, Writer};
use crate::route::address::{ip, is_loopback};
use crate::route::module_list::ModuleDescriptor;

/// The bytes that a card has for entries.
pub(super) const ROOM: usize = 40;

// No form is 0, so the zeros after the last entry are not read as one.
const V4: u32 = 1;
const V6: u32 = 2;
const OPAQUE: u32 = 3;
const MAX_OPAQUE: usize = 24;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    pub tag: u8,
    pub module: u8,
    /// An IP address has prefix 0, which leaves the dialler's own prefix to judge the subnet.
    pub address: Address,
}

/// Six bits that stand for what two modules must share in order to connect. A collision between
/// components costs one dial that fails.
pub(super) fn tag(module: &ModuleDescriptor, address: &Address) -> u8 {
    let name = (module.component.bytes()).fold(0_u8, |hash, byte| hash.wrapping_mul(31) ^ byte);
    // A loopback address shows by itself that it is host-only.
    let confined = module.info.host_only && !is_loopback(address);
    name.wrapping_add(module.info.fabric)
        .wrapping_add(u8::from(confined) << 5)
        & 0x3f
}

impl Entry {
    pub fn new(id: u8, module: &ModuleDescriptor, address: &Address) -> Self {
        Self {
            tag: tag(module, address),
            module: id,
            address: match *address {
                Address::Ip { socket, .. } => Address::Ip { socket, prefix: 0 },
                _ => address.clone(),
            },
        }
    }
}

/// Writes the entries that fit, in order. Also returns the others.
pub(super) fn write_all(entries: impl IntoIterator<Item = Entry>) -> ([u8; ROOM], Vec<Entry>) {
    let (mut writer, mut written, mut left_out) = (Writer::new(), Vec::new(), Vec::new());
    for entry in entries {
        let mut longer = writer.clone();
        match write(&entry, &written, &mut longer) {
            Some(()) => {
                writer = longer;
                written.push(entry);
            }
            None => left_out.push(entry),
        }
    }
    (writer.finish(), left_out)
}

/// The entries in `bytes`, unless one is cut short or anything but zeros follows them.
pub(super) fn read_all(bytes: &[u8]) -> Option<Vec<Entry>> {
    let (mut reader, mut entries) = (Reader::new(bytes), Vec::new());
    while !reader.has_only_zeros() {
        entries.push(read(&entries, &mut reader)?);
    }
    Some(entries)
}

fn write(entry: &Entry, earlier: &[Entry], out: &mut Writer<ROOM>) -> Option<()> {
    let form = match ip(&entry.address) {
        Some(IpAddr::V4(_)) => V4,
        Some(IpAddr::V6(_)) => V6,
        None => OPAQUE,
    };
    let (tag, module) = expected_head(earlier);
    out.put(form, 2)?;
    out.put_unless(tag, entry.tag.into(), 6)?;
    out.put_unless(module, entry.module.into(), 5)?;
    let bytes = match &entry.address {
        Address::Opaque(bytes) if bytes.len() <= MAX_OPAQUE => {
            out.put(bytes.len() as u32, 5)?;
            bytes.clone()
        }
        Address::Ip { socket, .. } => {
            let port = last_port(earlier, entry.tag).unwrap_or(0);
            out.put_unless(port.into(), socket.port().into(), 16)?;
            write_base(octets(socket.ip()), &bases(form, earlier), out)?
        }
        _ => return None,
    };
    bytes.iter().try_for_each(|&byte| out.put(byte.into(), 8))
}

/// Names the base that leaves the least to write, and returns the bytes that it leaves.
fn write_base(own: Vec<u8>, bases: &[Vec<u8>], out: &mut Writer<ROOM>) -> Option<Vec<u8>> {
    let differing = |base: &[u8]| own.iter().zip(base).filter(|(a, b)| a != b).count();
    let (number, base) = (1..).zip(bases).min_by_key(|(_, base)| differing(base))?;
    // The mask takes a bit for each byte.
    if own.len() + 8 * differing(base) >= 8 * own.len() {
        return out.put(0, base_width(bases)).map(|()| own);
    }
    out.put(number, base_width(bases))?;
    let mut rest = Vec::new();
    for (byte, theirs) in own.iter().zip(base) {
        out.put((byte != theirs).into(), 1)?;
        rest.extend((byte != theirs).then_some(byte));
    }
    Some(rest)
}

fn read(earlier: &[Entry], from: &mut Reader<'_>) -> Option<Entry> {
    let form = from.take(2)?;
    let (tag, module) = expected_head(earlier);
    let (tag, module) = (from.take_or(tag, 6)? as u8, from.take_or(module, 5)? as u8);
    let address = match form {
        V4 | V6 => {
            let port = from.take_or(last_port(earlier, tag).unwrap_or(0).into(), 16)?;
            let socket = SocketAddr::new(read_ip(&bases(form, earlier), from)?, port as u16);
            Address::Ip { socket, prefix: 0 }
        }
        OPAQUE => {
            let len = from.take(5).filter(|len| *len as usize <= MAX_OPAQUE)?;
            let bytes = (0..len).map(|_| Some(from.take(8)? as u8));
            Address::Opaque(bytes.collect::<Option<_>>()?)
        }
        _ => return None,
    };
    Some(Entry {
        tag,
        module,
        address,
    })
}

fn read_ip(bases: &[Vec<u8>], from: &mut Reader<'_>) -> Option<IpAddr> {
    let (mut bytes, mask) = match from.take(base_width(bases))?.checked_sub(1) {
        None => (bases.first()?.clone(), u32::MAX),
        Some(index) => {
            let base = bases.get(index as usize)?;
            (base.clone(), from.take(base.len() as u32)?)
        }
    };
    for (place, byte) in (0..bytes.len()).rev().zip(&mut bytes) {
        if mask >> place & 1 != 0 {
            *byte = from.take(8)? as u8;
        }
    }
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    (v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))).ok()
}

/// The tag and the module that need not be written.
fn expected_head(earlier: &[Entry]) -> (u32, u32) {
    (earlier.last()).map_or((0, 0), |last| {
        (last.tag.into(), (u32::from(last.module) + 1) % 32)
    })
}

/// The port of the last IP address with this tag.
pub(super) fn last_port(entries: &[Entry], tag: u8) -> Option<u16> {
    entries.iter().rev().find_map(|entry| match entry.address {
        Address::Ip { socket, .. } if entry.tag == tag => Some(socket.port()),
        _ => None,
    })
}

/// The addresses that one of this form may be written as a change to.
fn bases(form: u32, earlier: &[Entry]) -> Vec<Vec<u8>> {
    let known: [IpAddr; 2] = match form {
        V4 => [Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()],
        _ => [Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()],
    };
    let earlier = earlier.iter().filter_map(|entry| ip(&entry.address));
    let alike = earlier.filter(|ip| ip.is_ipv4() == (form == V4));
    known.into_iter().chain(alike).map(octets).collect()
}

/// Bases count from 1, since 0 stands for none.
fn base_width(bases: &[Vec<u8>]) -> u32 {
    usize::BITS - bases.len().leading_zeros()
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}
