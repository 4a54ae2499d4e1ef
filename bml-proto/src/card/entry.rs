//! One address in a card, and its encoding.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use btl_core::Address;

use crate::route::address::is_loopback;
use crate::route::module_list::ModuleDescriptor;

// The forms of an address, which are the low five bits of an entry's head.
const END: u8 = 0;
const V4: u8 = 1;
const V6: u8 = 2;
const V4_LOOPBACK: u8 = 3;
const V6_LOOPBACK: u8 = 4;
/// The form of an empty opaque address. Each byte of length adds one.
const OPAQUE: u8 = 7;
const MAX_OPAQUE: u8 = 24;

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
    /// The bytes of an entry, unless the address has no form.
    pub fn write(tag: u8, module: u8, address: &Address) -> Option<Vec<u8>> {
        let (form, body) = match address {
            Address::Ip { socket, .. } => {
                let (form, ip) = match socket.ip() {
                    IpAddr::V4(Ipv4Addr::LOCALHOST) => (V4_LOOPBACK, Vec::new()),
                    IpAddr::V6(Ipv6Addr::LOCALHOST) => (V6_LOOPBACK, Vec::new()),
                    IpAddr::V4(ip) => (V4, ip.octets().to_vec()),
                    IpAddr::V6(ip) => (V6, ip.octets().to_vec()),
                };
                (form, [&ip[..], &socket.port().to_be_bytes()].concat())
            }
            Address::Opaque(bytes) => {
                let len = u8::try_from(bytes.len()).ok()?;
                (len <= MAX_OPAQUE).then(|| (OPAQUE + len, bytes.clone()))?
            }
            _ => return None,
        };
        let head = u16::from(tag) << 10 | u16::from(module & 0x1f) << 5 | u16::from(form);
        Some([&head.to_be_bytes()[..], &body].concat())
    }

    /// The entries in `bytes`, unless one is cut short or anything but zeros follows them.
    pub fn read_all(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut entries = Vec::new();
        while bytes.iter().any(|&byte| byte != 0) {
            let head = u16::from_be_bytes(take(&mut bytes)?);
            entries.push(Self {
                tag: (head >> 10) as u8,
                module: (head >> 5) as u8 & 0x1f,
                address: read_address(head as u8 & 0x1f, &mut bytes)?,
            });
        }
        Some(entries)
    }
}

fn read_address(form: u8, bytes: &mut &[u8]) -> Option<Address> {
    let ip = match form {
        END => return None,
        V4 => IpAddr::from(take::<4>(bytes)?),
        V6 => IpAddr::from(take::<16>(bytes)?),
        V4_LOOPBACK => Ipv4Addr::LOCALHOST.into(),
        V6_LOOPBACK => Ipv6Addr::LOCALHOST.into(),
        _ => {
            let len = usize::from(form.checked_sub(OPAQUE)?);
            return Some(Address::Opaque(bytes.split_off(..len)?.to_vec()));
        }
    };
    let socket = SocketAddr::new(ip, u16::from_be_bytes(take(bytes)?));
    Some(Address::Ip { socket, prefix: 0 })
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
