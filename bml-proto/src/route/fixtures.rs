//! Listings for tests.

use btl_core::{Address, Host, Limits, ModuleInfo, Ranking};

use super::listing::{Listed, Listing, ModuleState};

/// From text such as `10.0.0.1/24`, with port 4000.
pub(crate) fn address(text: &str) -> Address {
    let (ip, prefix) = text.split_once('/').unwrap();
    Address::Ip {
        socket: (ip.parse::<std::net::IpAddr>().unwrap(), 4000).into(),
        prefix: prefix.parse().unwrap(),
    }
}

fn module(component: &str, name: &str, addresses: Vec<Address>, ranking: Ranking) -> Listed {
    let limits = Limits::new(1 << 16, 1 << 12);
    Listed {
        component: component.to_owned(),
        info: ModuleInfo::new(name.to_owned(), addresses, ranking, limits),
        state: ModuleState::Up,
    }
}

/// `addresses` are separated by spaces. An interface named `lo` is host-only.
pub(crate) fn tcp(name: &str, addresses: &str) -> Listed {
    let addresses = addresses.split(' ').map(address).collect();
    let mut tcp = module("tcp", name, addresses, Ranking::new(100, 100, 1000));
    tcp.info.host_only = name == "lo";
    tcp
}

pub(crate) fn lo() -> Listed {
    tcp("lo", "127.0.0.1/8")
}

pub(crate) fn openib(name: &str, addresses: &str) -> Listed {
    let addresses = addresses.split(' ').map(address).collect();
    module("openib", name, addresses, Ranking::new(1024, 4, 100_000))
}

pub(crate) fn sm() -> Listed {
    let addresses = vec![Address::Opaque(Vec::new())];
    let mut sm = module("sm", "sm", addresses, Ranking::new(65535, 1, 200_000));
    sm.info.host_only = true;
    sm
}

pub(crate) fn failed(mut module: Listed) -> Listed {
    module.state = ModuleState::Failed("ibv_create_cq: Invalid argument".to_owned());
    module
}

pub(crate) fn listing(host: u32, modules: impl IntoIterator<Item = Listed>) -> Listing {
    let [a, b, c, d] = host.to_be_bytes();
    Listing {
        host: Host::from_bytes([0, 0, a, b, c, d]),
        replay_limit: 1 << 20,
        revision: 0,
        modules: modules.into_iter().collect(),
    }
}

/// A host with some of everything, some of it useless or oddly ranked.
pub(crate) fn random_listing(rng: &mut fastrand::Rng, host: u32) -> Listing {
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
    let mut listing = listing(host, all.into_iter().filter(|_| rng.u8(..8) > 0));
    for info in listing.modules.iter_mut().map(|module| &mut module.info) {
        match rng.u8(..20) {
            0 => info.fabric = 1,
            1 => info.ranking.exclusivity = rng.u32(..2000),
            2 => info.ranking.latency = rng.u32(..200),
            _ => {}
        }
    }
    if rng.bool() {
        rng.shuffle(&mut listing.modules);
    }
    listing
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
