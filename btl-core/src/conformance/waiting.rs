//! The descriptor wakes a sleeper when there is work, and only then.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_getfd};

use super::check::Check;
use super::sample::Sample;
use super::world::World;
use crate::{Class, Depth, Readiness, Sent};

pub(super) const CHECKS: &[Check] = &[
    ("a sleeper wakes for each step of a connection", connection),
    ("a sleeper wakes for a frame, after spinning too", frame),
    ("prepare_wait sees a frame that came before it", raced),
    ("a sleeper wakes when there is room again", room),
    ("the descriptor is quiet when there is no work", quiet),
];

/// Drives `sleeper` as an event loop would, polling it only when it asks, until `done`.
#[track_caller]
pub(super) fn sleep_until(
    world: &mut World<'_>,
    what: &str,
    [sleeper, other]: [usize; 2],
    mut stimulus: impl FnMut(&mut World<'_>),
    mut done: impl FnMut(&mut World<'_>) -> bool,
) {
    let mut readiness = world.module(sleeper).prepare_wait();
    let mut since = Instant::now();
    stimulus(world);
    world.retry(&format!("a wake-up for {what}"), |world| {
        world.poll(other, Depth::Full);
        let due = match readiness {
            Readiness::Ready => true,
            Readiness::Idle => false,
            Readiness::IdleFor(time) => since.elapsed() >= time,
        };
        if due || world.readable(sleeper, Duration::from_millis(1)) {
            world.poll(sleeper, Depth::Full);
            readiness = world.module(sleeper).prepare_wait();
            since = Instant::now();
        }
        done(world)
    });
}

#[track_caller]
pub(super) fn expect_quiet(world: &mut World<'_>, node: usize) {
    world.settle();
    world.retry("the descriptor to go quiet", |world| {
        world.poll(node, Depth::Full);
        world.module(node).prepare_wait() != Readiness::Ready
            && !world.readable(node, Duration::from_millis(20))
    });
}

fn connection(world: &mut World<'_>) {
    let (from, to) = (world.open(), world.open());
    let a = world.dial(from, to).expect("the dial starts");
    let arrived = |world: &mut World<'_>| world.inbox(to).has_incoming();
    sleep_until(world, "Incoming", [to, from], |_| {}, arrived);
    let b = world.incoming(to);
    world.record(b).answered = true;
    let accept = |world: &mut World<'_>| world.module(to).accept(b.conn);
    sleep_until(world, "Connected", [from, to], accept, |world| {
        world.record(a).connected && world.record(b).connected
    });
    let close = |world: &mut World<'_>| world.close(b);
    sleep_until(world, "Broken", [from, to], close, |world| {
        world.record(a).broken.is_some()
    });
}

fn frame(world: &mut World<'_>) {
    let (a, b) = world.pair();
    for (from, to, spins) in [(a, b, 0), (b, a, 0), (a, b, 100), (a, b, 1)] {
        for id in 0..spins {
            world.send(from, &Sample::control(id));
            world.retry("a frame through busy polls", |world| {
                world.poll(from.node, Depth::Busy);
                world.poll(to.node, Depth::Busy);
                world.record(to).frames.pop().is_some()
            });
        }
        let sample = Sample::control(1000);
        let send = |world: &mut World<'_>| {
            world.retry("room to send", |world| {
                world.poll(from.node, Depth::Full);
                world.try_send(from, &sample, false) == Sent::Yes
            });
        };
        sleep_until(world, "a frame", [to.node, from.node], send, |world| {
            !world.record(to).frames.is_empty()
        });
        world.expect(to, &[sample]);
    }
}

fn raced(world: &mut World<'_>) {
    let (a, b) = world.pair();
    world.carry(a, b, &Sample::control(0));
    world.poll(b.node, Depth::Busy);
    assert_eq!(world.try_send(a, &Sample::control(1), false), Sent::Yes);
    std::thread::sleep(Duration::from_millis(20));
    let arrived = |world: &mut World<'_>| !world.record(b).frames.is_empty();
    sleep_until(world, "an earlier frame", [b.node, a.node], |_| {}, arrived);
}

fn room(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let len = (world.limits().max_frame as usize).min(200_000);
    let mut taken = 0;
    while world.try_send(a, &Sample::new(Class::Bulk, taken, len), false) == Sent::Yes {
        taken += 1;
    }
    let drained = |world: &mut World<'_>| {
        world.record(a).writable && world.record(b).frames.len() == taken as usize
    };
    sleep_until(world, "Writable", [a.node, b.node], |_| {}, drained);
    expect_quiet(world, a.node);
}

fn quiet(world: &mut World<'_>) {
    let (from, to) = (world.open(), world.open());
    let number = |world: &mut World<'_>| {
        let descriptor = world.module(to).descriptor().expect("a descriptor");
        let flags = fcntl_getfd(descriptor).expect("an open descriptor");
        assert!(flags.contains(FdFlags::CLOEXEC), "not close-on-exec");
        descriptor.as_raw_fd()
    };
    let first = number(world);
    expect_quiet(world, to);

    let a = world.dial(from, to).expect("the dial starts");
    let b = world.incoming(to);
    expect_quiet(world, from);
    expect_quiet(world, to);

    world.accept(a, b);
    world.send(a, &Sample::kept(0, 100));
    expect_quiet(world, from);
    expect_quiet(world, to);

    world.close(a);
    world.broken(b);
    expect_quiet(world, from);
    expect_quiet(world, to);
    assert_eq!(number(world), first, "the descriptor changed");
}
