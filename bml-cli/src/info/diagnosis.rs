//! Finds what would make a job on this host fall back, fail, or go without failover.

use std::net::IpAddr;

use bml::mca_params::escape;
use bml::{Params, Transport};
use bml_host::net::{self, Netdev};
use btl_core::Address;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use super::ports::Port;
use crate::output;

/// Enough for openib's buffers and several large messages at once.
const ENOUGH_LOCKED: u64 = 64 << 20;
/// Enough for a few hundred peers on several rails.
const ENOUGH_DESCRIPTORS: u64 = 1024;

/// The parameters that narrow the choice of rails.
const SELECTORS: [&str; 7] = [
    "btl",
    "btl_openib_if_include",
    "btl_openib_if_exclude",
    "btl_openib_ipaddr_include",
    "btl_openib_ipaddr_exclude",
    "btl_tcp_if_include",
    "btl_tcp_if_exclude",
];

#[derive(Serialize)]
pub struct Finding {
    kind: &'static str,
    pub problem: String,
    pub remedy: String,
}

impl Finding {
    fn new(kind: &'static str, problem: String, remedy: &str) -> Self {
        Self {
            kind,
            problem,
            remedy: remedy.to_owned(),
        }
    }
}

pub fn examine(params: &Params, transports: &[Transport], ports: &[Port]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let addressed = addressed_interfaces();
    if params.get(&bml::mca_params::BTL).allows("openib") {
        findings.extend(locked_memory().filter(|_| ports.iter().any(|port| !port.is_efa)));
        let names = Vec::from_iter(addressed.iter().map(|netdev| netdev.name.clone()));
        findings.extend(ports.iter().filter_map(|port| rdma_port(port, &names)));
    }
    findings.extend(addressed.iter().filter_map(interface));
    findings.extend(shared_subnet(&addressed, transports));
    findings.extend(descriptors());
    findings.extend(standby(params, transports));
    findings
}

pub fn render(findings: &[Finding]) -> String {
    let lines = |it: &Finding| format!("  {}\n    {}\n", escape(&it.problem), escape(&it.remedy));
    match findings {
        [] => "\nHost\n  No problem found.\n".to_owned(),
        _ => format!("\nHost\n{}", String::from_iter(findings.iter().map(lines))),
    }
}

fn locked_memory() -> Option<Finding> {
    let limit = getrlimit(Resource::Memlock)
        .current
        .filter(|limit| *limit < ENOUGH_LOCKED)?;
    let exempt = rustix::thread::capabilities(None).is_ok_and(|sets| {
        sets.effective
            .contains(rustix::thread::CapabilitySet::IPC_LOCK)
    });
    let problem = format!(
        "The locked-memory limit is {}, so openib may fall back or copy large messages.",
        output::bytes(limit)
    );
    let remedy =
        "Raise `ulimit -l`: memlock in /etc/security/limits.conf, or LimitMEMLOCK for a service.";
    (!exempt).then(|| Finding::new("locked_memory", problem, remedy))
}

fn descriptors() -> Option<Finding> {
    let limit = getrlimit(Resource::Nofile)
        .current
        .filter(|limit| *limit < ENOUGH_DESCRIPTORS)?;
    let problem = format!(
        "The descriptor limit is {limit}, and a rank needs one for each rail to each peer in use."
    );
    Some(Finding::new("descriptors", problem, "Raise `ulimit -n`."))
}

fn rdma_port(port: &Port, addressed: &[String]) -> Option<Finding> {
    let name = &port.name;
    if port.is_efa {
        let problem = format!(
            "RDMA port {name} is on an EFA adapter, which has no reliable connections, so openib \
             cannot use it."
        );
        let remedy = "Jobs will use tcp in its place. No setting changes that.";
        return Some(Finding::new("no_reliable_connections", problem, remedy));
    }
    if !port.is_active {
        let remedy = "Check its cable and interface, and on InfiniBand the subnet manager.";
        return Some(Finding::new(
            "port_down",
            format!("RDMA port {name} is down."),
            remedy,
        ));
    }
    let problem = format!("RDMA port {name} has no IP address, so openib cannot use it.");
    let remedy = match port.interfaces.first() {
        Some(interface) => format!("Give {interface} an address."),
        None => "Set up IPoIB on it, and give that interface an address.".to_owned(),
    };
    let has_address = port
        .interfaces
        .iter()
        .any(|interface| addressed.contains(interface));
    (!has_address).then(|| Finding::new("no_address", problem, &remedy))
}

fn interface(netdev: &Netdev) -> Option<Finding> {
    let name = &netdev.name;
    let problem = format!("Interface {name} has an address but is down.");
    let remedy = format!("Check its cable, or run `ip link set {name} up`.");
    netdev
        .awaits_link()
        .then(|| Finding::new("port_down", problem, &remedy))
}

/// bml ties each rail to its port, but it is the kernel that says which port has an address.
fn shared_subnet(addressed: &[Netdev], transports: &[Transport]) -> Option<Finding> {
    let modules = transports.iter().flat_map(|it| &it.modules);
    let is_used = |netdev: &Netdev| {
        let mut addresses = modules.clone().flat_map(|module| &module.addresses);
        addresses.any(|it| matches!(it, Address::Ip { socket, .. } if netdev.owns(socket.ip())))
    };
    let mut pairs = (addressed.iter().filter(|it| is_used(it)))
        .flat_map(|own| addressed.iter().map(move |other| (own, other)));
    pairs.find_map(|(own, other)| {
        let subnet = own
            .subnets_shared_with(other)
            .find(|net| net.addr().is_ipv4())?;
        let mut settings = [own, other]
            .map(|it| net::settings_for_a_shared_subnet(&it.name))
            .concat();
        settings.sort_unstable();
        settings.dedup();
        let problem = format!(
            "Interfaces {} and {} share {}, and the kernel may receive one's packets on the other. \
             Losing one can then stall both until an ARP entry expires.",
            own.name,
            other.name,
            subnet.trunc()
        );
        let remedy = format!("Run `sysctl -w {}` on every host.", settings.join(" "));
        (!settings.is_empty()).then(|| Finding::new("shared_subnet", problem, &remedy))
    })
}

/// The interfaces with an address that another host could use.
fn addressed_interfaces() -> Vec<Netdev> {
    let is_usable = |ip: IpAddr| {
        !ip.is_loopback() && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
    };
    let mut all = net::netdevs().unwrap_or_default();
    all.retain(|netdev| netdev.own_addresses().any(|it| is_usable(it.net.addr())));
    all
}

/// Only a selection is blamed: a host that has one interface has no better choice.
fn standby(params: &Params, transports: &[Transport]) -> Option<Finding> {
    let is_set = |name: &&str| params.find(name).is_ok_and(|param| !param.is_default());
    let selectors = Vec::from_iter(SELECTORS.into_iter().filter(is_set));
    let rails = |host_only: bool| {
        let labels = transports.iter().flat_map(|transport| {
            let modules = transport
                .modules
                .iter()
                .filter(move |module| module.host_only == host_only);
            modules.map(|module| format!("{}:{}", transport.name, module.name))
        });
        Vec::from_iter(labels)
    };
    let problem = match (&rails(false)[..], &rails(true)[..]) {
        _ if selectors.is_empty() => return None,
        ([], []) => "No transport is left, so no rank can reach another.".to_owned(),
        ([only], _) => {
            format!("Only {only} reaches other hosts, so there is no standby if it fails.")
        }
        ([], [only]) => format!("Only {only} is left, so there is no standby if it fails."),
        _ => return None,
    };
    let remedy = format!(
        "Allow another transport or interface in {}.",
        selectors.join(" or ")
    );
    Some(Finding::new("no_standby", problem, &remedy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::info::ports;

    #[test]
    fn a_port_needs_a_link_and_an_address() {
        let class = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("good/ports/1/state", "4: ACTIVE\n"),
            ("good/ports/1/gid_attrs/ndevs/0", "eth0\n"),
            ("ib/ports/1/state", "4: ACTIVE\n"),
            ("ib/device/net/ib0/mtu", ""),
            ("unplugged/ports/2/state", "1: DOWN\n"),
        ] {
            let path = class.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let ports = ports::list(class.path());
        let found = Vec::from_iter(
            ports
                .iter()
                .filter_map(|port| rdma_port(port, &["eth0".into()])),
        );
        assert_eq!(
            Vec::from_iter(found.iter().map(|finding| finding.kind)),
            ["no_address", "port_down"]
        );
        assert_eq!(found[0].remedy, "Give ib0 an address.");
        assert_eq!(found[1].problem, "RDMA port unplugged:2 is down.");
    }
}
