//! Replies that a real kernel seldom gives, from a scripted one. The tests of `btl-tcp` use real
//! interfaces and routes.

use std::io;
use std::os::unix::net::UnixDatagram;

use netlink_packet_core::{
    DefaultNla, DoneMessage, NLM_F_DUMP_INTR, NLM_F_MULTIPART, NetlinkHeader, NetlinkMessage,
    NetlinkPayload,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkAttribute, LinkMessage};

use super::socket::{MAX_DUMP_ATTEMPTS, Socket};
use super::table::Table;
use super::{Monitor, Netdev};
use crate::Descriptor;

type Payload = NetlinkPayload<RouteNetlinkMessage>;

fn link(index: u32, attributes: &[(u16, &[u8])]) -> Payload {
    let raw = |&(kind, value): &(u16, &[u8])| DefaultNla::new(kind, value.to_vec());
    let mut link = LinkMessage::default();
    link.header.index = index;
    link.attributes = Vec::from_iter(attributes.iter().map(raw).map(LinkAttribute::Other));
    RouteNetlinkMessage::NewLink(link).into()
}

fn named(index: u32, name: &str) -> Payload {
    link(index, &[(libc::IFLA_IFNAME, name.as_bytes())])
}

fn done(code: i32) -> Payload {
    let mut done = DoneMessage::default();
    done.code = code;
    Payload::Done(done)
}

fn read(script: impl IntoIterator<Item = (Payload, u16)>) -> io::Result<Vec<Netdev>> {
    Ok(Table::read(&kernel(script).0)?.0)
}

/// A socket to a kernel that sends these messages, each with its flags, and the kernel's end.
fn kernel(script: impl IntoIterator<Item = (Payload, u16)>) -> (Socket, UnixDatagram) {
    let (ours, kernel) = UnixDatagram::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    kernel.set_nonblocking(true).unwrap();
    for (payload, flags) in script {
        let mut message = NetlinkMessage::new(NetlinkHeader::default(), payload);
        message.header.flags = NLM_F_MULTIPART | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        kernel.send(&bytes).unwrap();
    }
    (Socket(Descriptor::adopt(ours.into())), kernel)
}

fn names(netdevs: io::Result<Vec<Netdev>>) -> Vec<String> {
    netdevs.unwrap().into_iter().map(|it| it.name).collect()
}

#[test]
fn an_interrupted_dump_is_repeated() {
    let script = [
        (named(1, "first"), NLM_F_DUMP_INTR),
        (done(0), 0),
        (named(2, "second"), 0),
        (done(0), NLM_F_DUMP_INTR),
        (named(3, "third"), 0),
        (done(0), 0),
        (done(0), 0),
    ];
    assert_eq!(names(read(script)), ["third"]);
}

#[test]
fn a_table_that_never_holds_still_is_taken_as_last_read() {
    let mut script = vec![(done(0), NLM_F_DUMP_INTR); MAX_DUMP_ATTEMPTS - 1];
    script.push((named(1, "last"), NLM_F_DUMP_INTR));
    script.extend([(done(0), 0), (done(0), 0)]);
    assert_eq!(names(read(script)), ["last"]);
}

#[test]
fn a_monitor_reads_again_until_it_has_a_whole_table() {
    let torn = |name| {
        let mut script = vec![(done(0), NLM_F_DUMP_INTR); MAX_DUMP_ATTEMPTS - 1];
        script.extend([
            (named(1, name), NLM_F_DUMP_INTR),
            (done(0), 0),
            (done(0), 0),
        ]);
        kernel(script)
    };
    let state = |it: &Monitor| (it.netdevs()[0].name.clone(), it.is_stale());
    let mut monitor = Monitor::start(kernel([]).0, &torn("first").0).unwrap();
    monitor.read_again(&torn("second").0);
    assert_eq!(state(&monitor), ("first".to_owned(), true));
    monitor.read_again(&kernel([named(1, "whole"), done(0), done(0)].map(|it| (it, 0))).0);
    assert_eq!(state(&monitor), ("whole".to_owned(), false));
}

#[test]
fn a_dump_that_fails_midway_is_an_error() {
    let error = read([(named(1, "lo"), 0), (done(-libc::ENOMEM), 0)]).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::ENOMEM));
}

#[test]
fn odd_attributes_hide_no_interface() {
    let attributes: [(u16, &[u8]); 3] = [
        (libc::IFLA_IFALIAS, b"r\xe9seau\0"),
        (libc::IFLA_MTU, b"longer than it was"),
        (libc::IFLA_IFNAME, b"eth\xff\0"),
    ];
    let script = [link(1, &attributes), done(0), done(0)];
    assert_eq!(names(read(script.map(|it| (it, 0)))), ["eth\u{fffd}"]);
}

#[test]
fn an_address_that_another_host_has_is_listed_but_not_owned() {
    let ip = "2001:db8::1".parse().unwrap();
    let mut address = AddressMessage::default();
    address.header.index = 1;
    address.header.family = netlink_packet_route::AddressFamily::Inet6;
    address.header.flags = AddressHeaderFlags::Dadfailed;
    address.attributes = vec![AddressAttribute::Address(ip)];
    let address = RouteNetlinkMessage::NewAddress(address).into();
    let script = [named(1, "eth0"), done(0), address, done(0)];
    let netdevs = read(script.map(|it| (it, 0))).unwrap();
    assert_eq!(netdevs[0].addresses[0].net.addr(), ip);
    assert!(!netdevs[0].owns(ip));
}

#[test]
fn only_an_interface_with_a_cable_awaits_a_link() {
    let script = [named(1, "eth0"), done(0), done(0)];
    let mut netdev = read(script.map(|it| (it, 0))).unwrap().remove(0);
    for (driver, awaits) in [
        (None, true),
        (Some("bridge"), false),
        (Some("dummy"), false),
    ] {
        netdev.driver = driver.map(str::to_owned);
        assert_eq!(netdev.awaits_link(), awaits, "{driver:?}");
    }
}
