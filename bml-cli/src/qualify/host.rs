//! What the report says of a host, and which of its ports openib can use.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bml::Params;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::child::Outcome;
use super::commands::Commands;
use super::pair::Pair;
use crate::info::ports;
use crate::sysfs::{link_name, read};

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub facts: Vec<Vec<String>>,
    pub devices: Vec<Vec<String>>,
    pub parameters: Vec<Vec<String>>,
    pub info: Outcome,
    /// The fastest first, or why there is none.
    usable: Result<Vec<Port>, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Port {
    /// Such as `mlx5_0:1`.
    pub name: String,
    /// Each with the length of its prefix.
    pub addresses: Vec<(IpAddr, u8)>,
}

impl Host {
    pub fn survey(
        pair: &mut Pair,
        commands: &Commands,
        params: &Params,
        deadline: Duration,
    ) -> Result<[Self; 2]> {
        let mut run = |words| -> Result<Outcome> {
            let child = pair.start(Some(commands.bml(words, &[])), deadline);
            Ok(pair.finish(child, false)?[pair.rank()].clone())
        };
        let (listing, info) = (run("info --json --param btl")?, run("info --all")?);
        let changed = params.iter().filter(|it| !it.is_default()).map(|it| {
            let (value, source) = (it.value().to_string(), it.source().to_string());
            vec![it.name().to_owned(), value, source]
        });
        pair.share(&Self {
            name: (rustix::system::uname().nodename().to_string_lossy()).into_owned(),
            facts: facts(),
            devices: devices(),
            parameters: changed.collect(),
            info,
            usable: usable(&listing),
        })
    }

    pub fn ports(&self) -> &[Port] {
        self.usable.as_deref().unwrap_or_default()
    }

    pub fn obstacle(&self) -> Option<String> {
        Some(format!(
            "{} has no RDMA port to test: {}; `bml info` there says more",
            self.name,
            self.usable.as_ref().err()?
        ))
    }
}

fn usable(listing: &Outcome) -> Result<Vec<Port>, String> {
    if let Some(failure) = &listing.failure {
        let errors = listing.stderr.trim();
        return Err(format!("`bml info` failed, as {failure}: {errors}"));
    }
    let listing: Value = serde_json::from_str(&listing.stdout)
        .map_err(|error| format!("`bml info` printed no JSON: {error}"))?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let openib = (items(&listing["components"]).into_iter())
        .find(|component| component["name"] == "openib")
        .unwrap_or_default();
    let netdevs = bml_host::net::netdevs().unwrap_or_default();
    let with_prefix = |ip: &Value| {
        let ip: IpAddr = text(ip).parse().ok()?;
        let mut own = netdevs.iter().flat_map(|netdev| netdev.own_addresses());
        Some((ip, own.find(|it| it.net.addr() == ip)?.net.prefix_len()))
    };
    let port = |module: &Value| Port {
        name: text(&module["name"]),
        addresses: Vec::from_iter(items(&module["addresses"]).iter().filter_map(with_prefix)),
    };
    let ports = Vec::from_iter(items(&openib["modules"]).iter().map(port));
    if !ports.is_empty() {
        return Ok(ports);
    }
    let efa = (items(&listing["diagnosis"]).into_iter())
        .find(|finding| finding["kind"] == "no_reliable_connections");
    let reason = text(efa.as_ref().map_or(&openib["reason"], |it| &it["problem"]));
    Err(reason.trim_end_matches('.').to_owned())
}

fn facts() -> Vec<Vec<String>> {
    let system = rustix::system::uname();
    let kernel = [system.release(), system.version(), system.machine()];
    let field = |file: &str, key: &str| {
        let text = read(Path::new(file)).unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        (value
            .unwrap_or("unknown")
            .trim_matches([':', '"', ' ', '\t']))
        .to_owned()
    };
    let locked = getrlimit(Resource::Memlock).current;
    let build = match cfg!(debug_assertions) {
        true => "a debug build, whose speed means little",
        false => "a release build",
    };
    let facts = [
        ("bml", format!("{}, {build}", env!("CARGO_PKG_VERSION"))),
        ("kernel", kernel.map(|it| it.to_string_lossy()).join(" ")),
        ("system", field("/etc/os-release", "PRETTY_NAME=")),
        ("processor", field("/proc/cpuinfo", "model name")),
        ("runs on", field("/proc/self/status", "Cpus_allowed_list")),
        (
            "ulimit -l",
            locked.map_or("unlimited".into(), |it| format!("{} KiB", it >> 10)),
        ),
    ];
    Vec::from(facts.map(|(name, value)| vec![name.to_owned(), value]))
}

fn devices() -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for port in ports::list(Path::new(ports::CLASS)) {
        let of_device = |file| read(&port.device.join(file));
        let of_port = |file| read(&port.folder.join(file));
        let mut interfaces = port.interfaces.clone();
        interfaces.sort();
        interfaces.dedup();
        let mtu = |name: &String| {
            let mtu = read(&Path::new("/sys/class/net").join(name).join("mtu"));
            format!("{name} (MTU {})", mtu.as_deref().unwrap_or("unknown"))
        };
        let interfaces = Vec::from_iter(interfaces.iter().map(mtu)).join(", ");
        let facts = [
            ("driver", link_name(&port.device.join("device/driver"))),
            ("vendor id", of_device("device/vendor")),
            ("device id", of_device("device/device")),
            ("board", of_device("board_id")),
            ("firmware", of_device("fw_ver")),
            ("PCIe speed", of_device("device/current_link_speed")),
            ("PCIe width", of_device("device/current_link_width")),
            ("NUMA node", of_device("device/numa_node")),
            ("node type", of_device("node_type")),
            ("link layer", of_port("link_layer")),
            ("state", of_port("state")),
            ("rate", of_port("rate")),
            ("interfaces", Some(interfaces)),
        ];
        rows.extend(facts.map(|(name, value)| {
            let value = value.filter(|it| !it.is_empty());
            let value = value.unwrap_or_else(|| "-".to_owned());
            vec![port.name.clone(), name.to_owned(), value]
        }));
    }
    rows
}
