//! Which interfaces, addresses and ports are used.

use std::net::TcpListener;

use btl_core::{Address, FaultKind};

use crate::support::{ETH0, Node, Settings, ip, isolated, open, sockets, ss};

fn busy_host() -> Vec<&'static str> {
    let before = [
        "link add docker0 type bridge",
        "link add guest0 type veth peer name guest1",
        "link set guest0 master docker0 up",
        "link set guest1 up",
        "addr add 198.18.9.1/24 dev docker0",
        "link set docker0 up",
        "link add unplugged type veth peer name dark",
        "addr add 198.18.8.1/24 dev unplugged",
        "link set unplugged up",
        "addr add 198.18.8.2/24 dev dark",
        "addr add 198.18.7.7/32 dev lo",
    ];
    let after = [
        "addr add 169.254.1.1/16 dev eth0",
        "addr add fe80::1/64 dev eth0 nodad",
    ];
    [&before, ETH0, &after].concat()
}

/// Waits for the bridge to notice its port, which the kernel may put off for a second.
fn with_busy_host(test: impl FnOnce()) {
    isolated(&busy_host(), || {
        Node::new(&[]).until(|_| open(&[("if_include", "docker0")], false).is_ok());
        test();
    });
}

fn offered(settings: Settings<'_>, local_job: bool) -> Vec<String> {
    let modules = open(settings, local_job).unwrap();
    let describe = |module: &dyn btl_core::Module| {
        let ips: Vec<_> = sockets(module).iter().map(|s| s.ip().to_string()).collect();
        format!("{} {}", module.info().name, ips.join(" "))
    };
    modules.iter().map(|module| describe(&**module)).collect()
}

const ETH: &str = "eth0 198.18.0.1 2001:db8::1";
const DOCKER: &str = "docker0 198.18.9.1";
const LO: &str = "lo 127.0.0.1 ::1";

#[test]
fn working_interfaces_are_offered_best_first_on_one_port() {
    with_busy_host(|| {
        assert_eq!(offered(&[], false), [ETH, DOCKER, LO]);
        let modules = open(&[], false).unwrap();
        let host_only: Vec<_> = modules.iter().map(|m| m.info().host_only).collect();
        assert_eq!(host_only, [false, false, true]);
        assert!(modules[0].info().ranking.latency < modules[1].info().ranking.latency);
        let all: Vec<_> = modules.iter().flat_map(|m| sockets(&**m)).collect();
        assert!(all.iter().all(|socket| socket.port() == all[0].port()));
    });
}

#[test]
fn lists_and_local_jobs_narrow_the_choice() {
    with_busy_host(|| {
        let with = |name, value| offered(&[(name, value)], false);
        assert_eq!(with("if_exclude", "dock*"), [ETH, LO]);
        assert_eq!(with("if_exclude", "127.0.0.1/8,sppp"), [ETH, DOCKER]);
        assert_eq!(with("if_include", "2001:db8::/32"), ["eth0 2001:db8::1"]);
        assert_eq!(with("if_include", "198.18.7.7"), ["lo 198.18.7.7"]);
        assert_eq!(with("disable_family", "4"), ["eth0 2001:db8::1", "lo ::1"]);
        assert_eq!(with("disable_family", "6")[0], "eth0 198.18.0.1");
        assert_eq!(offered(&[], true), [LO]);
        assert_eq!(offered(&[("if_exclude", "docker0")], true), [LO]);
        assert_eq!(offered(&[("if_exclude", "lo")], true), [ETH, DOCKER]);
        assert_eq!(offered(&[("if_include", "eth0")], true), [ETH]);
    });
}

#[test]
fn an_empty_choice_is_explained() {
    with_busy_host(|| {
        let fault = |list| open(&[("if_include", list)], false).err().unwrap();
        assert_eq!(fault("eht0").kind(), FaultKind::Parameter);
        let text = fault("eht0").to_string();
        assert!(text.contains("eht0") && text.contains("eth0"), "{text}");
        let text = fault("unplugged,dark,far0").to_string();
        for part in [
            "unplugged has no carrier",
            "dark is down",
            "far0 has no usable",
        ] {
            assert!(text.contains(part), "{text}");
        }
    });
}

#[test]
fn the_modules_are_bounded_and_name_the_interfaces_left_out() {
    isolated(&[], || {
        for n in 0..13 {
            ip(&format!("link add a{n} type veth peer name b{n}"));
            for (name, host) in [("a", 1), ("b", 2)] {
                ip(&format!("addr add 198.18.{n}.{host}/24 dev {name}{n}"));
                ip(&format!("link set {name}{n} up"));
            }
        }
        let modules = offered(&[], false);
        assert_eq!((modules.len(), modules[23].as_str()), (24, LO));
        let left_out = open(&[], false).unwrap()[0].info().left_out.clone();
        assert_eq!(
            left_out,
            "a11 198.18.11.1, b12 198.18.12.2, a12 198.18.12.1"
        );
    });
}

#[test]
fn a_bridge_with_a_route_to_a_gateway_comes_first() {
    with_busy_host(|| {
        ip("route add default via 198.18.9.254");
        assert_eq!(offered(&[], false), [DOCKER, ETH, LO]);
    });
}

#[test]
fn an_address_on_loopback_is_offered_if_routes_use_it() {
    let routed = "lo 198.18.7.7 127.0.0.1 ::1".to_owned();
    with_busy_host(|| {
        for route in [
            "via 198.18.0.254 src 198.18.7.7",
            "via inet6 fe80::2 dev far0",
        ] {
            ip(&format!("route replace 198.19.0.0/16 {route}"));
            assert!(offered(&[], false).contains(&routed), "{route}");
            assert_eq!(offered(&[], true), [LO]);
        }
    });
}

#[test]
fn a_module_listens_and_dials_on_its_own_addresses_only() {
    isolated(ETH0, || {
        let mut node = Node::new(&[("if_include", "eth0"), ("disable_family", "6")]);
        let listening = ss("-l");
        assert_eq!(listening.lines().count(), 1, "{listening}");
        assert!(
            listening.contains(&node.socket().to_string()),
            "{listening}"
        );

        // Left to itself, the kernel would dial this address from this address.
        ip("addr add 198.18.0.2/32 dev far0");
        let far = TcpListener::bind("198.18.0.2:0").unwrap();
        node.dial(far.local_addr().unwrap()).unwrap();
        assert_eq!(far.accept().unwrap().1.ip(), node.socket().ip());
    });
}

#[test]
fn either_family_works_alone() {
    isolated(ETH0, || {
        let only = |family| Node::new(&[("disable_family", family)]);
        for family in ["4", "6"] {
            let (mut a, mut b) = (only(family), Node::new(&[]));
            let to = sockets(&*b.module)[usize::from(family == "4")];
            let (conn, _) = a.connect(&mut b, to);
            a.carries(conn, &mut b);
        }
        assert!(!only("4").module.reaches(only("6").module.info()));
    });
}

#[test]
fn a_small_port_range_is_shared_out_and_then_named() {
    isolated(ETH0, || {
        let range = [("port_min_v4", "5000"), ("port_range_v4", "4")];
        let _taken = ["198.18.0.1:5000", "[::1]:5002"].map(|a| TcpListener::bind(a).unwrap());
        let processes = [5001, 5003].map(|port| {
            let modules = open(&range, false).unwrap();
            let mut all = modules.iter().flat_map(|module| sockets(&**module));
            assert!(all.all(|socket| socket.port() == port));
            modules
        });
        let text = open(&range, false).err().unwrap().to_string();
        assert!(
            text.contains("5000-5003") && text.contains("btl_tcp_port_range_v4"),
            "{text}"
        );
        drop(processes);

        let node = Node::new(&[("port_min_v4", "6000"), ("port_min_v6", "7000")]);
        let ports: Vec<_> = sockets(&*node.module).iter().map(|s| s.port()).collect();
        assert_eq!(ports, [6000, 7000]);
        let past_the_end = open(&[("port_min_v6", "65535"), ("port_range_v6", "2")], false);
        assert_eq!(past_the_end.err().unwrap().kind(), FaultKind::Parameter);
    });
}

#[test]
fn reach_follows_the_routes_and_only_a_refusal_means_no_listener() {
    let routes = [
        "route add 198.19.1.0/24 via 198.18.0.254",
        "route add blackhole 198.19.1.9",
    ];
    isolated(&[ETH0, &routes].concat(), || {
        let mut node = Node::new(&[]);
        let mut remote = node.module.info().clone();
        for (address, expected) in [
            ("198.18.0.2:1", true),
            ("198.19.1.1:1", true),
            ("198.19.1.9:1", false),
            ("198.19.2.1:1", false),
            ("[2001:db8:1::1]:1", false),
        ] {
            let socket = address.parse().unwrap();
            remote.addresses = vec![Address::Ip { socket, prefix: 24 }];
            assert_eq!(node.module.reaches(&remote), expected, "{address}");
        }
        let mut outcome = |address: &str| match node.dial(address.parse().unwrap()) {
            Ok(_) => node.broken().kind(),
            Err(fault) => fault.kind(),
        };
        assert_eq!(outcome("198.19.2.1:1"), FaultKind::Failed);
        assert_eq!(outcome("198.18.0.1:1"), FaultKind::NoListener);
    });
}

#[test]
fn a_route_is_looked_up_from_its_source_address() {
    let routes = [
        "addr add 198.18.0.7/24 dev eth0",
        "route add 198.19.0.0/16 dev eth0 table 7",
        "route add prohibit 198.19.1.0/24 table 7",
        "route add unreachable 198.19.2.0/24 table 7",
        "rule add from 198.18.0.7 table 7",
        "route add 2001:db8:1::/48 dev eth0",
        "route add blackhole 2001:db8:1:1::/64",
        "route add prohibit 2001:db8:1:2::/64",
    ];
    isolated(&[ETH0, &routes].concat(), || {
        for (from, to, expected) in [
            ("198.18.0.7", "198.19.0.1", Some(true)),
            ("198.18.0.1", "198.19.0.1", Some(false)),
            ("198.18.0.7", "198.19.1.1", Some(false)),
            ("198.18.0.7", "198.19.2.1", Some(false)),
            // An address that is gone for now says nothing about the routes.
            ("198.18.0.8", "198.19.0.1", None),
            ("2001:db8::1", "2001:db8:1::1", Some(true)),
            ("2001:db8::1", "2001:db8:1:1::1", Some(false)),
            ("2001:db8::1", "2001:db8:1:2::1", Some(false)),
        ] {
            let answer = bml_host::net::has_route(from.parse().unwrap(), to.parse().unwrap());
            assert_eq!(answer.ok(), expected, "{from} to {to}");
        }
    });
}

#[test]
fn parameters_reach_the_advertisement_and_the_sockets() {
    isolated(&[], || {
        let mut node = Node::new(&[
            ("exclusivity", "7"),
            ("latency", "8"),
            ("bandwidth", "9"),
            ("max_send_size", "8k"),
            ("chunk_size", "32k"),
            ("sndbuf", "20000"),
            ("rcvbuf", "30000"),
        ]);
        let (ranking, limits) = (node.module.info().ranking, node.module.info().limits);
        assert_eq!(ranking, btl_core::Ranking::new(7, 8, 9));
        assert_eq!(
            (limits.max_frame, limits.eager_limit, limits.chunk),
            (8320, 8192, 32768)
        );
        let _peer = node.raw_peer();
        // The kernel doubles what it is asked for.
        let memory = ss("-m");
        assert!(
            memory.contains("rb60000") && memory.contains("tb40000"),
            "{memory}"
        );

        let limits = Node::new(&[("eager_limit", "1M")]).module.info().limits;
        assert!(limits.eager_limit == 1 << 20 && limits.max_frame > 1 << 20);
    });
}
