//! Choosing the interfaces and addresses to listen on.

use std::collections::HashSet;
use std::net::IpAddr;

use bml_host::net::{Netdev, NetdevAddress};
use btl_core::{Fault, FaultKind};
use ipnet::IpNet;
use mca_params::Filter;

const MAX_INTERFACES: usize = 16;
const ADDRESSES_EACH_FAMILY: usize = 2;

/// In the order that modules are offered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// Hardware, or a bond or VLAN of it.
    Device,
    Virtual,
    /// Often a container runtime's, which leads to no other host.
    Bridge,
    Loopback,
}

impl Kind {
    fn of(link: &Netdev) -> Self {
        match link.driver.as_deref() {
            _ if link.is_loopback => Self::Loopback,
            None | Some("bond" | "team" | "vlan" | "ipoib") => Self::Device,
            Some("bridge" | "openvswitch") => Self::Bridge,
            Some(_) => Self::Virtual,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) index: u32,
    pub(crate) kind: Kind,
    /// Best first, and never none.
    pub(crate) addresses: Vec<IpNet>,
}

impl Interface {
    pub(crate) fn is_host_only(&self) -> bool {
        self.addresses.iter().all(|net| net.addr().is_loopback())
    }

    /// Megabits a second.
    pub(crate) fn speed(&self) -> Option<u32> {
        let number = |file| {
            let path = format!("/sys/class/net/{}/{file}", self.name);
            let text = bml_host::above_standard(|| std::fs::read_to_string(path));
            text.ok()?.trim().parse::<u32>().ok()
        };
        // What is mounted there may describe another namespace.
        number("ifindex").filter(|&index| index == self.index)?;
        number("speed").filter(|&speed| speed > 0 && speed != u32::MAX)
    }
}

pub(crate) fn choose(
    found: &[Netdev],
    filter: &Filter,
    allows_family: impl Fn(IpAddr) -> bool,
    local_job: bool,
) -> Result<Vec<Interface>, Fault> {
    let included = matches!(filter, Filter::Include(_));
    let (mut chosen, mut unusable) = (Vec::new(), Vec::new());
    let mut loopback_only = false;
    for link in found {
        let Some(addresses) = allowed_addresses(link, filter) else {
            continue;
        };
        loopback_only |= local_job && link.is_loopback && !included;
        let addresses = best(addresses, link, &allows_family);
        let problem = match link {
            Netdev { is_up: false, .. } => "is down",
            Netdev {
                has_carrier: false, ..
            } => "has no carrier",
            _ if addresses.is_empty() => "has no usable address",
            _ => {
                chosen.push(Interface {
                    name: link.name.clone(),
                    index: link.index,
                    kind: Kind::of(link),
                    addresses,
                });
                continue;
            }
        };
        unusable.push(format!("{} {problem}", link.name.escape_debug()));
    }
    chosen.retain(|interface| !loopback_only || interface.kind == Kind::Loopback);
    chosen.sort_by_key(|interface| (interface.kind, interface.index));

    // An address can be listened on once, however many interfaces have it.
    let mut seen = HashSet::new();
    chosen.retain_mut(|interface| {
        interface.addresses.retain(|net| seen.insert(net.addr()));
        !interface.addresses.is_empty()
    });
    if let Some(excess @ 1..) = chosen.len().checked_sub(MAX_INTERFACES) {
        let end = chosen.partition_point(|interface| interface.kind != Kind::Loopback);
        chosen.drain(end.saturating_sub(excess)..end);
    }
    if chosen.is_empty() {
        let names = found
            .iter()
            .map(|link| link.name.escape_debug().to_string());
        return Err(why_none(filter, names.collect(), unusable));
    }
    Ok(chosen)
}

/// The addresses that the user's lists leave, or `None` if they rule the link out.
fn allowed_addresses<'a>(link: &'a Netdev, filter: &Filter) -> Option<Vec<&'a NetdevAddress>> {
    let mut addresses: Vec<_> = link.own_addresses().collect();
    let ips: Vec<_> = addresses.iter().map(|a| a.net.addr()).collect();
    addresses.retain(|address| {
        let ip = address.net.addr();
        // Service addresses are often put on loopback, the same on many hosts.
        let chosen_by_address = matches!(filter, Filter::Include(l) if l.matches("", &[ip]));
        (!link.is_loopback || ip.is_loopback() || chosen_by_address)
            && filter.allows(address.label.as_ref().unwrap_or(&link.name), &[ip])
    });
    let by_alias = matches!(filter, Filter::Include(_)) && !addresses.is_empty();
    (by_alias || filter.allows(&link.name, &ips)).then_some(addresses)
}

fn best(
    mut addresses: Vec<&NetdevAddress>,
    link: &Netdev,
    allows_family: impl Fn(IpAddr) -> bool,
) -> Vec<IpNet> {
    addresses.retain(|address| {
        let ip = address.net.addr();
        let link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        !link_local && !ip.is_multicast() && allows_family(ip)
    });
    addresses.sort_by_key(|a| {
        (
            a.is_second_choice,
            link.is_loopback && a.net.addr().is_loopback(),
        )
    });
    let of_family = |v4| {
        (addresses.iter().map(|address| address.net))
            .filter(move |net| net.addr().is_ipv4() == v4)
            .take(ADDRESSES_EACH_FAMILY)
    };
    of_family(true).chain(of_family(false)).collect()
}

fn why_none(filter: &Filter, names: Vec<String>, unusable: Vec<String>) -> Fault {
    let list = |mut items: Vec<String>| {
        if items.len() > MAX_INTERFACES {
            items.splice(MAX_INTERFACES.., ["...".to_owned()]);
        }
        items.join(", ")
    };
    match filter {
        _ if !unusable.is_empty() => {
            Fault::failed(format_args!("no usable interface: {}", list(unusable)))
        }
        Filter::Include(include) => Fault::new(
            FaultKind::Parameter,
            format_args!(
                "btl_tcp_if_include = {include} matches no interface; this host has {}",
                list(names)
            ),
        ),
        Filter::Exclude(exclude) => Fault::new(
            FaultKind::Parameter,
            format_args!(
                "btl_tcp_if_exclude = {exclude} leaves no interface; to do without TCP, set btl = ^tcp"
            ),
        ),
    }
}
