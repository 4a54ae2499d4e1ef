//! Ports that are unusable, go down, come back, or are removed.

use btl_core::{Event, FaultKind};

use crate::guest::{self, ADDRESS, run};
use crate::node::{Node, Settings, carry, connect, wait_for};

fn decline(settings: Settings<'_>) -> (FaultKind, String) {
    let fault = Node::open(settings).err().unwrap();
    (fault.kind(), fault.to_string())
}

/// The command that takes the link up or down. Soft-RoCE loses its carrier instead, because on
/// the guest's kernel it never connects again once its interface has been set down.
fn link(up: bool) -> &'static str {
    match (guest::is_iwarp(), up) {
        (true, true) => "ip link set d0 up",
        (true, false) => "ip link set d0 down",
        (false, true) => "ip link set d0 carrier on",
        (false, false) => "ip link set d0 carrier off",
    }
}

/// Waits for an event by sleeping on the descriptor, as the worker does.
fn sleep_until(node: &mut Node, what: &str, wanted: fn(&Event) -> bool) {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    wait_for(what, || {
        if node.module.prepare_wait() == btl_core::Readiness::Idle {
            let descriptor = node.module.descriptor().unwrap();
            let timeout = Timespec {
                tv_sec: 60,
                tv_nsec: 0,
            };
            let woken = poll(
                &mut [PollFd::new(&descriptor, PollFlags::IN)],
                Some(&timeout),
            );
            assert_eq!(woken, Ok(1), "slept through {what}");
        }
        node.poll();
        node.take(|event| wanted(event).then_some(()))
    });
}

/// Both modules are in this process, and each must hear of the outage and of its end.
fn outage(breaks: &[&str], mends: &[&str]) {
    let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
    let (near, far) = connect(&mut a, &mut b);
    carry(&mut a, near, &mut b, 8);
    breaks.iter().for_each(|line| drop(run(line)));
    for (node, conn) in [(&mut a, near), (&mut b, far)] {
        sleep_until(node, "the outage", |event| {
            matches!(event, Event::PortDown(_))
        });
        node.module.close(conn);
    }
    mends.iter().for_each(|line| drop(run(line)));
    for node in [&mut a, &mut b] {
        sleep_until(node, "the repair", |event| *event == Event::PortUp);
        node.inbox.events.clear();
    }
    // RoCE gives the address back to the device a moment after the interface has it.
    wait_for("the address", || Node::open(&[]).ok());
    let (near, far) = connect(&mut a, &mut b);
    carry(&mut a, near, &mut b, 65536);
    carry(&mut b, far, &mut a, 65536);
    connect(&mut b, &mut a);
}

guest_tests! {
    fn a_module_describes_its_port() {
        let info = Node::open(&[]).unwrap().module.info().clone();
        assert_eq!(info.name, format!("{}0:1", guest::driver()));
        assert_eq!(info.fabric, if guest::is_iwarp() { 2 } else { 1 });
        assert!(info.addresses[0].to_string().starts_with(ADDRESS));
        assert!(info.ranking.exclusivity == 1024 && info.ranking.bandwidth > 0);
    }

    fn declines_say_why() {
        let name = format!("{}0:1", guest::driver());
        for (setting, kind, list) in [
            (("if_exclude", name.as_str()), FaultKind::Absent, "if_exclude"),
            (("if_include", "mlx5_0"), FaultKind::Failed, "if_include"),
            (("ipaddr_exclude", "198.19.0.0/16"), FaultKind::Absent, "ipaddr_exclude"),
        ] {
            assert_eq!(decline(&[setting]), (kind, format!("{name}: left out by btl_openib_{list}")));
        }
        run("ip address del 198.19.0.1/24 dev d0");
        let (kind, text) = decline(&[]);
        assert!(kind == FaultKind::Failed && text.contains("no IP address"), "{text}");
        run(link(false));
        let down = (FaultKind::Absent, format!("{name}: the port is down"));
        wait_for("the port to go down", || (decline(&[]) == down).then_some(()));
        run("ip address add 198.19.0.1/24 dev d0");
        run(link(true));
        wait_for("the port", || Node::open(&[]).ok());
    }

    fn a_link_returns_with_its_address_added_again() {
        outage(
            &[link(false), "ip -4 address flush dev d0"],
            &[link(true), "ip address add 198.19.0.1/24 dev d0"],
        );
    }

    fn an_address_is_removed_and_added_again() {
        outage(&["ip address del 198.19.0.1/24 dev d0"], &["ip address add 198.19.0.1/24 dev d0"]);
    }

    fn ipv6_carries_frames() {
        run("ip address add fd00:19::1/64 dev d0 nodad");
        let settings = [("ipaddr_include", "fd00:19::/64")];
        wait_for("the address", || Node::open(&settings).ok());
        let (mut a, mut b, mut both) = (Node::new(&settings), Node::new(&settings), Node::new(&[]));
        assert!(b.socket().is_ipv6() && both.socket().is_ipv4());
        let mut old = Node::new(&[("ipaddr_exclude", "fd00:19::/64")]);
        assert!(both.module.reaches(b.module.info()) && !old.module.reaches(b.module.info()));
        for from in [&mut a, &mut both] {
            let (conn, _) = connect(from, &mut b);
            carry(from, conn, &mut b, 4096);
        }
        run("ip address del fd00:19::1/64 dev d0");
    }

    /// The script has added a second device, on `d1`.
    fn the_second_device_is_removed_and_comes_back() {
        let driver = guest::driver();
        let open = || {
            let mut nodes = Node::open_all(&[], &[]).unwrap();
            nodes.iter_mut().for_each(|node| node.module.activate().unwrap());
            nodes.sort_by_key(|node| node.module.info().name.clone());
            <[Node; 2]>::try_from(nodes).ok().unwrap()
        };
        let ([mut a0, mut a1], [mut b0, mut b1]) = (open(), open());
        let (staying, _) = connect(&mut a0, &mut b0);
        connect(&mut a1, &mut b1);

        // The command returns only when every process has let go of the device.
        let line = format!("rdma link delete {driver}1");
        let removal = std::thread::spawn(move || run(&line));
        for mut node in [a1, b1] {
            sleep_until(&mut node, "the removal", |event| matches!(event, Event::Failed(_)));
        }
        wait_for("the device to go", || removal.is_finished().then_some(()));
        removal.join().unwrap();
        carry(&mut a0, staying, &mut b0, 4096);

        run(&format!("rdma link add {driver}1 type {driver} netdev d1"));
        let ([_, mut a1], [_, mut b1]) = (open(), open());
        let (conn, _) = connect(&mut a1, &mut b1);
        carry(&mut a1, conn, &mut b1, 4096);
    }
}
