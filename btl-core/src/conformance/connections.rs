//! Connections form, fail and end as promised.

use super::check::Check;
use super::sample::Sample;
use super::world::{World, open_descriptors};
use crate::{FaultKind, Limits, Sent};

pub(super) const CHECKS: &[Check] = &[
    (
        "the greeting arrives, and either end may speak first",
        greet,
    ),
    ("the advertisement is within bounds", advertisement),
    ("every advertised address listens", every_address),
    ("the higher id can dial, or ask to be dialled", higher_dials),
    ("a connection that is turned down is Rejected", reject),
    ("a dropped module leaves no listener", no_listener),
    ("a dial can be abandoned", abandon),
    ("close is a fence, and the peer sees Broken", fence),
    ("dropping a module breaks its connections", drop_module),
    ("connection numbers are reused cleanly", reuse),
    ("a module reopens at its previous address", reopen),
];

fn greet(world: &mut World<'_>) {
    let (a, b) = world.pair();
    world.carry(b, a, &Sample::control(1));
    world.carry(a, b, &Sample::control(2));
}

fn advertisement(world: &mut World<'_>) {
    let (a, b) = (world.open(), world.open());
    let info = world.info(b).clone();
    assert!(!info.name.is_empty() && !info.addresses.is_empty());
    assert!((Limits::MIN_FRAME..=Limits::MAX_FRAME).contains(&info.limits.max_frame));
    assert!(info.limits.chunk > 0 && info.limits.kept_frames > 0);
    assert!(world.module(a).reaches(&info));
    world.connect(a, b);
    assert_eq!(world.module(b).info(), &info);
}

fn every_address(world: &mut World<'_>) {
    let (a, b) = (world.open(), world.open());
    for address in world.info(b).addresses.clone() {
        let dialled = world.dial_at(a, b, &address).expect("the dial starts");
        let incoming = world.incoming(b);
        world.accept(dialled, incoming);
        world.carry(dialled, incoming, &Sample::control(1));
    }
}

fn higher_dials(world: &mut World<'_>) {
    let (low, high) = (world.open(), world.open());
    let mut dialled = world.dial(high, low).expect("the dial starts");
    let mut incoming = world.incoming(low);
    if world.limits().one_sided_connect {
        let address = world.inbox(low).take_return_address();
        world.close(incoming);
        world.broken(dialled);
        world.close(dialled);
        let back = world.dial_at(low, high, &address.expect("a return address"));
        dialled = back.expect("the dial back starts");
        incoming = world.incoming(high);
    }
    world.accept(dialled, incoming);
    world.carry(dialled, incoming, &Sample::control(1));
}

fn reject(world: &mut World<'_>) {
    let (a, b) = (world.open(), world.open());
    let dialled = world.dial(a, b).expect("the dial starts");
    let incoming = world.incoming(b);
    world.settle();
    assert!(!world.record(dialled).connected, "Connected before accept");
    world.close(incoming);
    let fault = world.broken(dialled);
    assert_eq!(fault.kind(), FaultKind::Rejected, "{fault}");
    world.close(dialled);
    world.connect(a, b);
}

fn no_listener(world: &mut World<'_>) {
    let (a, b) = (world.open(), world.open());
    world.drop_module(b);
    let fault = world.failed_dial(a, b);
    assert_eq!(fault.kind(), FaultKind::NoListener, "{fault}");
}

fn abandon(world: &mut World<'_>) {
    let (a, b) = (world.open(), world.open());
    let dialled = world.dial(a, b).expect("the dial starts");
    let incoming = world.incoming(b);
    world.close(dialled);
    world.settle();
    // The far end need not notice, but accepting what is gone must do no harm.
    world.record(incoming).answered = true;
    world.module(b).accept(incoming.conn);
    world.settle();
    world.close(incoming);
    let (a, b) = world.connect(a, b);
    world.carry(a, b, &Sample::control(1));

    let at_once = world.dial(a.node, b.node).expect("the dial starts");
    world.close(at_once);
    world.settle();
    world.carry(b, a, &Sample::control(2));
}

fn fence(world: &mut World<'_>) {
    let (a, b) = world.pair();
    for id in 0..4 {
        world.send(a, &Sample::control(id));
    }
    let _ = world.try_send(b, &Sample::control(9), true);
    // The inbox objects to any report about a closed connection.
    world.close(b);
    world.broken(a);
    // Sending into the void neither raises a signal nor reports anything further.
    for id in 0..4 {
        let _: Sent = world.try_send(a, &Sample::control(id), false);
    }
    world.settle();
}

fn drop_module(world: &mut World<'_>) {
    let (a, b) = world.pair();
    world.carry(a, b, &Sample::control(1));
    world.drop_module(b.node);
    world.broken(a);
}

fn reuse(world: &mut World<'_>) {
    let (from, to) = (world.open(), world.open());
    let mut descriptors = Vec::new();
    for round in 0..24 {
        let (a, b) = world.connect(from, to);
        assert!(a.conn.0 < 16 && b.conn.0 < 16, "numbers keep growing");
        world.expect_salvage(a, &[]);
        world.carry(a, b, &Sample::kept(round, 100));
        // Left behind, unread and unreleased, for the next holder of the number to trip over.
        world.send(a, &Sample::kept(round + 1, 100));
        let (first, second) = if round % 2 == 0 { (a, b) } else { (b, a) };
        world.close(first);
        world.close(second);
        if round % 12 == 11 {
            world.settle();
            descriptors.push(open_descriptors());
        }
    }
    world.until("closed connections to give back descriptors", |_| {
        open_descriptors() <= descriptors[0]
    });
}

fn reopen(world: &mut World<'_>) {
    let (a, b) = world.pair();
    world.carry(a, b, &Sample::control(1));
    world.drop_module(b.node);
    world.broken(a);
    world.close(a);
    world.reopen(b.node);
    let addresses = world.info(b.node).addresses.clone();
    assert_eq!(world.module(b.node).info().addresses, addresses);
    let (a, b) = world.connect(a.node, b.node);
    world.carry(a, b, &Sample::control(2));
}
