//! Module lists for tests.

use btl_core::{Address, Host, Limits, ModuleInfo, Ranking};

use super::module_list::{ModuleDescriptor, ModuleList, ModuleState};

/// From text such as `10.0.0.1/24`, with port 4000.
pub(crate) fn address(text: &str) -> Address {
    let (ip, prefix) = text.split_once('/').unwrap();
    Address::Ip {
        socket: (ip.parse::<std::net::IpAddr>().unwrap(), 4000).into(),
        prefix: prefix.parse().unwrap(),
    }
}

fn module(
    component: &str,
    name: &str,
    addresses: Vec<Address>,
    ranking: Ranking,
) -> ModuleDescriptor {
    let limits = Limits::new(1 << 16, 1 << 12);
    let info = ModuleInfo::new(name.to_owned(), addresses, ranking, limits);
    ModuleDescriptor::new(component.to_owned(), info)
}

/// `addresses` are separated by spaces. An interface named `lo` is host-only.
pub(crate) fn tcp(name: &str, addresses: &str) -> ModuleDescriptor {
    let addresses = addresses.split(' ').map(address).collect();
    let mut tcp = module("tcp", name, addresses, Ranking::new(100, 100, 1000));
    tcp.info.host_only = name == "lo";
    tcp
}

pub(crate) fn lo() -> ModuleDescriptor {
    tcp("lo", "127.0.0.1/8")
}

pub(crate) fn openib(name: &str, addresses: &str) -> ModuleDescriptor {
    let addresses = addresses.split(' ').map(address).collect();
    module("openib", name, addresses, Ranking::new(1024, 4, 100_000))
}

pub(crate) fn sm() -> ModuleDescriptor {
    let addresses = vec![Address::Opaque(Vec::new())];
    let mut sm = module("sm", "sm", addresses, Ranking::new(65535, 1, 200_000));
    sm.info.host_only = true;
    sm
}

pub(crate) fn failed(mut module: ModuleDescriptor) -> ModuleDescriptor {
    module.state = ModuleState::Failed("ibv_create_cq: Invalid argument".to_owned());
    module
}

pub(crate) fn module_list(
    host: u32,
    modules: impl IntoIterator<Item = ModuleDescriptor>,
) -> ModuleList {
    let [a, b, c, d] = host.to_be_bytes();
    ModuleList {
        host: Host::from_bytes([0, 0, a, b, c, d]),
        replay_limit: 1 << 20,
        revision: 0,
        modules: modules.into_iter().collect(),
        identity: Default::default(),
    }
}

/// A host with some of everything, some of it useless or oddly ranked.
pub(crate) fn random_module_list(rng: &mut fastrand::Rng, host: u32) -> ModuleList {
    let own = host + 1;
    let all = [
        openib("ib0:1", &format!("10.8.0.{own}/24")),
        openib("ib1:1", &format!("10.{}.0.{own}/24", rng.u8(8..10))),
        sm(),
        tcp(
            "eth0",
            &format!("10.0.{}.{own}/24 fd00::{own}/64", rng.u8(..2)),
        ),
        tcp("eth1", &format!("10.{}.0.{own}/24", rng.u8(..2))),
        tcp("docker0", "172.17.0.1/16"),
        lo(),
    ];
    let mut module_list = module_list(host, all.into_iter().filter(|_| rng.u8(..8) > 0));
    for info in module_list
        .modules
        .iter_mut()
        .map(|module| &mut module.info)
    {
        match rng.u8(..20) {
            0 => info.fabric = 1,
            1 => info.ranking.exclusivity = rng.u32(..2000),
            2 => info.ranking.latency = rng.u32(..200),
            _ => {}
        }
    }
    if rng.bool() {
        rng.shuffle(&mut module_list.modules);
    }
    module_list
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
