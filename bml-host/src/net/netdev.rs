//! What is known of one interface.

use std::net::IpAddr;

use ipnet::IpNet;

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Netdev {
    /// The kernel's number for it, which survives a renaming.
    pub index: u32,
    /// Such as `eth0`.
    pub name: String,
    /// The kind of a software interface, such as `bridge` or `veth`. Hardware has none.
    pub driver: Option<String>,
    /// The index of the interface that it is stacked on, as a VLAN is.
    pub parent: Option<u32>,
    /// That of the bond or bridge that it belongs to.
    pub master: Option<u32>,
    /// Whether it is the loopback interface.
    pub is_loopback: bool,
    /// Whether it is switched on, as by `ip link set up`.
    pub is_up: bool,
    /// Whether its link works.
    pub has_carrier: bool,
    /// All its addresses, even those that cannot be used yet.
    pub addresses: Vec<NetdevAddress>,
}

impl Netdev {
    /// Its addresses, without those that another host turned out to have.
    pub fn own_addresses(&self) -> impl Iterator<Item = &NetdevAddress> {
        self.addresses.iter().filter(|it| !it.is_duplicate)
    }

    /// Whether it has no link, and could get one. An idle bridge such as `docker0` does not count,
    /// nor a dummy that only holds addresses, such as `kube-ipvs0`.
    pub fn awaits_link(&self) -> bool {
        let has_no_cable = matches!(self.driver.as_deref(), Some("bridge" | "dummy"));
        !self.has_carrier && !self.is_loopback && !has_no_cable
    }

    /// Its subnets that lead to other hosts: not link-local ones, nor single addresses.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        let is_link_local = |ip| match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        (self.own_addresses().map(|it| it.net)).filter(move |net| {
            !self.is_loopback
                && net.prefix_len() < net.max_prefix_len()
                && !is_link_local(net.addr())
        })
    }

    /// Its subnets that overlap one of another interface's, if both are switched on.
    pub fn subnets_shared_with(&self, other: &Self) -> impl Iterator<Item = IpNet> {
        let are_two = self.index != other.index && self.is_up && other.is_up;
        (self.subnets()).filter(move |own| {
            are_two
                && other
                    .subnets()
                    .any(|it| it.contains(own) || own.contains(&it))
        })
    }

    /// Whether it is that interface, or is stacked on it at any depth.
    pub fn rests_on(&self, name: &str, all: &[Self]) -> bool {
        let below = |it: &&Self| all.iter().find(|other| Some(other.index) == it.parent);
        (std::iter::successors(Some(self), below).take(all.len())).any(|it| it.name == name)
    }

    /// Whether `ip` is one of its [own addresses](Self::own_addresses).
    pub fn owns(&self, ip: IpAddr) -> bool {
        self.own_addresses().any(|it| it.net.addr() == ip)
    }
}

/// An IP address of an interface.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetdevAddress {
    /// The address, with the length of its subnet's prefix.
    pub net: IpNet,
    /// An alias such as `eth0:1`, or the interface's name. IPv6 has none.
    pub label: Option<String>,
    /// Whether it is secondary, temporary or deprecated.
    pub is_second_choice: bool,
    /// Whether IPv6's duplicate address detection found it on another host.
    pub is_duplicate: bool,
}
