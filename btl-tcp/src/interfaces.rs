//! Choosing the interfaces and addresses to listen on.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::net::IpAddr;

use bml_host::net::{Netdev, NetdevAddress, Survey};
use btl_core::{Address, Fault, FaultKind, ModuleInfo, Reach};
use ipnet::IpNet;
use mca_params::Filter;

/// This leaves room for other transports among an endpoint's 32 modules.
const MAX_INTERFACES: usize = 24;
const ADDRESSES_EACH_FAMILY: usize = 8;
/// So many interfaces fit a card and a route in any order.
const FEW_INTERFACES: usize = 8;
/// The names of what was left out travel with every module list.
const LONGEST_NOTE: usize = 160;

/// The likeliest to lead to another host comes first.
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
    pub(crate) reach: Reach,
    /// Best first, and never none.
    pub(crate) addresses: Vec<IpNet>,
    /// Its addresses that there was no room for. The first interface also names other interfaces.
    pub(crate) left_out: String,
}

impl Interface {
    pub(crate) fn is_host_only(&self) -> bool {
        self.addresses.iter().all(|net| net.addr().is_loopback())
    }

    fn note_left_out(&mut self, name: &str, net: IpNet) {
        let comma = if self.left_out.is_empty() { "" } else { ", " };
        if self.left_out.len() < LONGEST_NOTE {
            self.left_out += &format!("{comma}{name} {}", net.addr());
        } else if !self.left_out.ends_with("...") {
            self.left_out += ", ...";
        }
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
    previous: &[ModuleInfo],
) -> Result<Vec<Interface>, Fault> {
    let included = matches!(filter, Filter::Include(_));
    let (mut chosen, mut unusable) = (Vec::new(), Vec::new());
    let survey = LazyCell::new(Survey::take);
    let mut loopback_only = false;
    for link in found {
        let is_hosts_own =
            |ip| !local_job && is_routed_from_loopback(ip, found, filter, &survey, previous);
        let Some(addresses) = allowed_addresses(link, filter, is_hosts_own) else {
            continue;
        };
        loopback_only |= local_job && link.is_loopback && !included;
        let (addresses, spare) = best(addresses, link, &allows_family);
        let problem = match problem(link, &addresses) {
            Some(problem) => problem,
            None => {
                let mut interface = Interface {
                    name: link.name.clone(),
                    index: link.index,
                    kind: Kind::of(link),
                    reach: Reach::Subnet,
                    addresses,
                    left_out: String::new(),
                };
                (spare.into_iter()).for_each(|net| interface.note_left_out(&link.name, net));
                chosen.push(interface);
                continue;
            }
        };
        unusable.push(format!("{} {problem}", link.name.escape_debug()));
    }
    chosen.retain(|interface| !loopback_only || interface.kind == Kind::Loopback);
    let outward = chosen.iter().filter(|it| !it.is_host_only()).count();
    for interface in chosen.iter_mut().filter(|it| !it.is_host_only()) {
        let is_dummy =
            |it: &Netdev| it.index == interface.index && it.driver.as_deref() == Some("dummy");
        let has_no_cable = interface.kind == Kind::Bridge || found.iter().any(is_dummy);
        interface.reach = match survey.signs(interface.index) {
            signs if signs.has_gateway => Reach::Routed,
            signs if has_no_cable && !signs.has_uplink && !included => Reach::Doubtful,
            _ => Reach::Subnet,
        };
    }
    chosen.sort_by_key(Interface::is_host_only);
    if outward > 1 {
        chosen[..outward].sort_by_cached_key(|it| rank(it, &survey, outward > FEW_INTERFACES));
    }

    // An address can be listened on once, however many interfaces have it.
    let mut seen = HashSet::new();
    chosen.retain_mut(|interface| {
        interface.addresses.retain(|net| seen.insert(net.addr()));
        !interface.addresses.is_empty()
    });
    if let Some(excess @ 1..) = chosen.len().checked_sub(MAX_INTERFACES) {
        let end = chosen.partition_point(|interface| !interface.is_host_only());
        for cut in Vec::from_iter(chosen.drain(end.saturating_sub(excess)..end)) {
            chosen[0].note_left_out(&cut.name, cut.addresses[0]);
        }
    }
    if chosen.is_empty() {
        let names = found
            .iter()
            .map(|link| link.name.escape_debug().to_string());
        return Err(why_none(filter, names.collect(), unusable));
    }
    Ok(chosen)
}

fn problem(link: &Netdev, addresses: &[IpNet]) -> Option<&'static str> {
    match (link.is_up, link.has_carrier) {
        (false, _) => Some("is down"),
        (_, false) => Some("has no carrier"),
        _ => addresses.is_empty().then_some("has no usable address"),
    }
}

/// The interfaces that the user has included and that cannot be used, each with the cause.
pub(crate) fn included_but_down(
    found: &[Netdev],
    filter: &Filter,
    allows_family: impl Fn(IpAddr) -> bool,
) -> Vec<(String, Fault)> {
    let describe = |link: &Netdev| {
        let addresses = allowed_addresses(link, filter, |_| false)?;
        let problem = problem(link, &best(addresses, link, &allows_family).0)?;
        let fault = Fault::failed(format_args!("{} {problem}", link.name));
        Some((link.name.clone(), fault))
    };
    match filter {
        Filter::Include(_) => found.iter().filter_map(describe).collect(),
        Filter::Exclude(_) => Vec::new(),
    }
}

/// Orders interfaces by how likely each is to lead to another host.
///
/// What has answered depends on recent traffic, and so differs between hosts that are built alike.
/// It therefore only orders bridges, unless the host is so `crowded` that the last may find no room.
fn rank(interface: &Interface, survey: &Survey, crowded: bool) -> impl Ord + use<> {
    let (signs, kind) = (survey.signs(interface.index), interface.kind);
    let leads_out =
        signs.has_gateway || signs.has_uplink || matches!(kind, Kind::Device | Kind::Loopback);
    let is_bridge = kind == Kind::Bridge;
    // A host that gives its guests a network takes the first address for itself.
    let hosts_guests = |net: &IpNet| net.hosts().take(2).any(|ip| ip == net.addr());
    let doubts = [
        !signs.has_neighbour,
        !signs.has_outer_port,
        interface.addresses.iter().all(hosts_guests),
    ];
    (
        crowded && !leads_out && !signs.has_neighbour,
        !leads_out,
        kind,
        !signs.has_gateway,
        doubts.map(|doubt| doubt && is_bridge),
        interface.index,
    )
}

/// Whether other hosts know this one by an address on its loopback interface, as where every host
/// is a router. Otherwise it is a service's address, which many hosts may have.
///
/// Other interfaces that come or go do not change what an address is, so the `previous` modules count.
fn is_routed_from_loopback(
    ip: IpAddr,
    found: &[Netdev],
    filter: &Filter,
    survey: &Survey,
    previous: &[ModuleInfo],
) -> bool {
    let is_loopback = |name: &str| found.iter().any(|it| it.is_loopback && it.name == name);
    let outward = || previous.iter().filter(|it| !it.host_only);
    let before = outward().find(|it| is_loopback(&it.name));
    let is_this = |it: &Address| matches!(it, Address::Ip { socket, .. } if socket.ip() == ip);
    if survey.is_source(ip) || before.is_some_and(|it| it.addresses.iter().any(is_this)) {
        return true;
    }
    let has_served = |link: &Netdev| before.is_none() && outward().any(|it| it.name == link.name);
    let had_no_other = before.is_some() || outward().next().is_none();
    let is_numbered = |link: &Netdev| {
        let mut own = link.own_addresses().map(|it| it.net.addr());
        own.any(|own| own.is_ipv4() == ip.is_ipv4() && is_usable(own))
    };
    let serves = |link: &Netdev| {
        let signs = survey.signs(link.index);
        let is_for_guests =
            Kind::of(link) == Kind::Bridge && !signs.has_gateway && !signs.has_uplink;
        let is_allowed = allowed_addresses(link, filter, |_| false).is_some();
        is_numbered(link) && is_allowed && !is_for_guests
    };
    let is_link = |it: &&Netdev| it.has_carrier || (it.is_up && it.awaits_link());
    let mut links = found.iter().filter(|it| !it.is_loopback).filter(is_link);
    (links.clone())
        .any(|link| survey.signs(link.index).has_gateway && !is_numbered(link) && !has_served(link))
        || (had_no_other && !links.any(serves))
}

fn is_usable(ip: IpAddr) -> bool {
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !link_local && !ip.is_multicast()
}

/// The addresses that the user's lists leave, or `None` if they rule the link out.
fn allowed_addresses<'a>(
    link: &'a Netdev,
    filter: &Filter,
    is_hosts_own: impl Fn(IpAddr) -> bool,
) -> Option<Vec<&'a NetdevAddress>> {
    let mut addresses: Vec<_> = link.own_addresses().collect();
    let ips: Vec<_> = addresses.iter().map(|a| a.net.addr()).collect();
    addresses.retain(|address| {
        let ip = address.net.addr();
        let chosen_by_address = matches!(filter, Filter::Include(l) if l.matches("", &[ip]));
        (!link.is_loopback || ip.is_loopback() || chosen_by_address || is_hosts_own(ip))
            && filter.allows(address.label.as_ref().unwrap_or(&link.name), &[ip])
    });
    let by_alias = matches!(filter, Filter::Include(_)) && !addresses.is_empty();
    (by_alias || filter.allows(&link.name, &ips)).then_some(addresses)
}

/// The addresses to listen on, and those that there is no room for.
fn best(
    mut addresses: Vec<&NetdevAddress>,
    link: &Netdev,
    allows_family: impl Fn(IpAddr) -> bool,
) -> (Vec<IpNet>, Vec<IpNet>) {
    addresses.retain(|it| is_usable(it.net.addr()) && allows_family(it.net.addr()));
    addresses.sort_by_key(|it| {
        let is_confined = link.is_loopback && it.net.addr().is_loopback();
        (it.net.addr().is_ipv6(), it.is_second_choice, is_confined)
    });
    let (mut kept, mut spare) = (Vec::<IpNet>::new(), Vec::new());
    for net in addresses.into_iter().map(|it| it.net) {
        let count = |alike: &dyn Fn(&IpNet) -> bool| kept.iter().filter(|it| alike(it)).count();
        // A subnet's second address stands in if the first is removed. A third reaches nothing new.
        if count(&|it| it.trunc() == net.trunc()) >= 2 {
            continue;
        }
        match count(&|it| it.addr().is_ipv4() == net.addr().is_ipv4()) {
            ..ADDRESSES_EACH_FAMILY => kept.push(net),
            _ => spare.push(net),
        }
    }
    (kept, spare)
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
