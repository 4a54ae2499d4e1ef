//! Rehearsed failures work on this transport.

use std::time::{Duration, Instant};

use mca_params::Params;

use super::check::Check;
use super::kept::send_unseen;
use super::sample::Sample;
use super::waiting::expect_quiet;
use super::world::{TIMEOUT, World};
use crate::{Class, FaultKind, Injections, Sent, inject};

pub(super) const CHECKS: &[Check] = &[
    ("an injected reset breaks both ends until it ends", reset),
    ("an injected stall holds frames, then delivers", stall),
    ("an injected stall holds new connections", stall_dials),
    (
        "an injected slow link wakes for each frame in its turn",
        slow,
    ),
    ("an injected loss holds frames, and drops none", lossy),
    (
        "injected corruption breaks a link, and alters nothing",
        corrupt,
    ),
];

/// A failure that is in force while its clock runs, so that no check depends on timing.
struct Switch(Injections);

impl Switch {
    fn new(world: &World<'_>, point: &str) -> Self {
        let entry = format!("{}:{point}+1ms", world.component().name());
        let params = Params::builder().isolated().set("bml_inject", entry).load();
        let faults = inject::read(&params.expect("the component is registered"), None);
        faults.hold_clock();
        Self(faults)
    }

    fn on(&self) {
        self.0.restart_clock();
        std::thread::sleep(Duration::from_millis(2));
    }

    fn off(&self) {
        self.0.hold_clock();
    }
}

fn reset(world: &mut World<'_>) {
    let switch = Switch::new(world, "reset");
    let (low, faulty, high) = (world.open(), world.open_faulty(&switch.0), world.open());
    let (a, b) = world.connect(faulty, high);
    let samples = send_unseen(world, a, &[0, 1, 2]);
    switch.on();
    assert_eq!(world.try_send(a, &Sample::control(0), false), Sent::Busy);
    assert_eq!(world.broken(a).kind(), FaultKind::Failed);
    world.broken(b);
    world.failed_dial(faulty, high);
    world.failed_dial(low, faulty);
    expect_quiet(world, faulty);

    switch.off();
    let (c, d) = world.connect(faulty, high);
    world.carry(c, d, &Sample::kept(9, 100));
    world.release(a, 1);
    world.expect_salvage(a, &samples[1..]);
    world.close(a);
    world.carry(d, c, &Sample::control(1));
}

fn stall(world: &mut World<'_>) {
    let switch = Switch::new(world, "stall");
    let (faulty, other) = (world.open_faulty(&switch.0), world.open());
    let (a, b) = world.connect(faulty, other);
    switch.on();
    let mut outward = send_unseen(world, a, &[0, 1, 2]);
    let inward = send_unseen(world, b, &[0, 1]);
    world.expect_salvage(a, &outward);
    loop {
        let sample = Sample::control(outward.len() as u32);
        if world.try_send(a, &sample, false) == Sent::Busy {
            break;
        }
        outward.push(sample);
        assert!(outward.len() < 100_000, "a stall holds without bound");
    }
    expect_quiet(world, faulty);
    for end in [a, b] {
        world.expect(end, &[]);
        assert_eq!(world.record(end).broken, None);
    }

    switch.off();
    world.writable(a);
    world.expect(b, &outward);
    world.expect(a, &inward);
    world.expect_salvage(a, &[]);
    world.carry(a, b, &Sample::kept(3, 100));
}

fn stall_dials(world: &mut World<'_>) {
    let switch = Switch::new(world, "stall");
    let (low, faulty, high) = (world.open(), world.open_faulty(&switch.0), world.open());
    let (closed, far) = world.connect(faulty, high);
    switch.on();
    world.close(closed);
    let inward = world.dial(low, faulty).expect("the dial starts");
    let outward = world.dial(faulty, high).expect("the dial starts");
    expect_quiet(world, faulty);
    assert!(!world.inbox(faulty).has_incoming() && !world.inbox(high).has_incoming());
    assert_eq!(world.record(far).broken, None);

    switch.off();
    world.broken(far);
    for (dialled, listener) in [(inward, faulty), (outward, high)] {
        let incoming = world.incoming(listener);
        world.accept(dialled, incoming);
    }
}

fn slow(world: &mut World<'_>) {
    let switch = Switch::new(world, "slow=800kbit");
    let (faulty, other) = (world.open_faulty(&switch.0), world.open());
    let (a, b) = world.connect(faulty, other);
    switch.on();
    expect_quiet(world, faulty);
    let samples = [Sample::kept(0, 2000), Sample::new(Class::Bulk, 1, 3000)];
    let start = Instant::now();
    samples.iter().for_each(|sample| world.send(a, sample));
    assert!(
        world.readable(faulty, TIMEOUT),
        "no wake-up for a held frame"
    );
    world.expect(b, &samples);
    assert!(start.elapsed() >= Duration::from_millis(50));
    expect_quiet(world, faulty);
}

fn lossy(world: &mut World<'_>) {
    let switch = Switch::new(world, "lossy=100%");
    let (faulty, other) = (world.open_faulty(&switch.0), world.open());
    let (a, b) = world.connect(faulty, other);
    switch.on();
    let samples = send_unseen(world, a, &[0, 1, 2]);
    world.carry(b, a, &Sample::control(0));
    world.settle();
    world.expect(b, &[]);
    world.expect_salvage(a, &samples);

    switch.off();
    world.expect(b, &samples);
    world.carry(a, b, &Sample::kept(3, 100));
}

fn corrupt(world: &mut World<'_>) {
    let switch = Switch::new(world, "corrupt=100%");
    let (faulty, other) = (world.open_faulty(&switch.0), world.open());
    let (a, b) = world.connect(faulty, other);
    switch.on();
    world.carry(b, a, &Sample::kept(0, 100));
    assert_eq!(world.broken(a).kind(), FaultKind::Corrupt);
    assert_ne!(world.broken(b).kind(), FaultKind::Closed);

    switch.off();
    let (c, d) = world.connect(faulty, other);
    world.carry(d, c, &Sample::kept(1, 100));
    world.carry(d, c, &Sample::control(2));
}
