//! Links and addresses that go and come back.

use std::time::Duration;

use btl_core::Event;

use crate::support::{ETH0, Node, ip, isolated, sockets};

#[test]
fn a_port_goes_down_and_returns_where_it_was() {
    isolated(ETH0, || {
        let settings = [("if_include", "198.18.0.0/24")];
        let mut nodes = [Node::new(&settings), Node::new(&settings)];
        let address = "addr add 198.18.0.1/24 dev eth0";
        let remade = [ETH0[0], address, ETH0[3], ETH0[4]];
        for (fault, repair, words) in [
            ("link set eth0 down", &[ETH0[3]][..], "eth0 is down"),
            ("link set far0 down", &[ETH0[4]], "eth0 has no carrier"),
            (
                "addr del 198.18.0.1/24 dev eth0",
                &[address],
                "eth0 lost its address",
            ),
            ("link del eth0", &remade, "eth0 was removed"),
        ] {
            ip(fault);
            for node in &mut nodes {
                let event = node.event();
                assert!(
                    matches!(&event, Event::PortDown(why) if why.to_string() == words),
                    "{event:?}"
                );
                assert_eq!(node.dial(node.socket()).unwrap_err().to_string(), words);
            }
            repair.iter().for_each(|command| ip(command));
            let [a, b] = &mut nodes;
            assert_eq!([a.event(), b.event()], [Event::PortUp, Event::PortUp]);
            let to = b.socket();
            let (dialled, accepted) = a.connect(b, to);
            a.carries(dialled, b);
            a.module.close(dialled);
            b.module.close(accepted);
        }
    });
}

#[test]
fn losing_one_address_breaks_only_its_connections() {
    isolated(ETH0, || {
        let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
        let addresses = sockets(&*b.module);
        let (v4, _) = a.connect(&mut b, addresses[0]);
        a.connect(&mut b, addresses[1]);
        ip("addr del 2001:db8::1/64 dev eth0");
        for node in [&mut a, &mut b] {
            assert_eq!(
                node.broken().to_string(),
                "eth0 lost its address 2001:db8::1"
            );
        }
        a.carries(v4, &mut b);
    });
}

#[test]
fn a_monitor_sees_interfaces_and_addresses_that_come_later() {
    isolated(ETH0, || {
        let mut monitor = bml_host::net::Monitor::open().unwrap();
        let mut after = |command| {
            ip(command);
            monitor.update();
            let late = monitor.netdevs().iter().find(|it| it.name == "late0")?;
            let addresses = late.addresses.iter().map(|it| it.net.to_string());
            Some(addresses.collect::<Vec<_>>().join(" "))
        };
        for (command, expected) in [
            ("link add new0 type veth", None),
            ("addr add 198.19.0.1/24 dev new0", None),
            ("link set new0 name late0", Some("198.19.0.1/24")),
            ("addr del 198.19.0.1/24 dev late0", Some("")),
            ("addr add 198.19.0.2/16 dev late0", Some("198.19.0.2/16")),
            ("link del late0", None),
        ] {
            assert_eq!(after(command).as_deref(), expected, "{command}");
        }
    });
}

#[test]
fn other_links_are_no_concern() {
    isolated(ETH0, || {
        let mut node = Node::new(&[]);
        ip("link add other0 type veth peer name other1");
        ip("addr add 198.18.0.1/24 dev other0");
        ip("link del other0");
        assert!(node.wakes(Duration::from_secs(10)));
        node.poll();
        assert_eq!(node.seen.events, []);
    });
}

#[test]
fn a_fault_is_found_although_its_notice_was_lost() {
    isolated(ETH0, || {
        let mut node = Node::new(&[]);
        // More notices than the socket holds.
        let script = "for n in $(seq 1000); do echo link set far0 mtu $((1500 + n)); done";
        let mut shell = std::process::Command::new("sh");
        let flood = shell.arg("-c").arg(format!("{script} | ip -batch -"));
        assert!(flood.status().unwrap().success());
        ip("link set eth0 down");
        assert!(matches!(node.event(), Event::PortDown(_)));
    });
}
