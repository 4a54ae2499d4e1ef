//! Kept frames stay until they are released or salvaged.
//!
//! A module may let go of a frame that the far sink has seen, so frames that must still be there
//! are sent while the receiver is not polled.

use super::check::Check;
use super::sample::Sample;
use super::world::{End, World};
use crate::{Depth, Limits, Sent};

pub(super) const CHECKS: &[Check] = &[
    (
        "release frees a prefix, and salvage gives the rest",
        release,
    ),
    ("release stops at the first frame it does not cover", order),
    ("a salvaged connection lives on", lives_on),
    ("kept frames can be salvaged after Broken", after_broken),
    ("control frames pass unreleased kept frames", control_passes),
];

/// Sends without polling anything.
pub(super) fn send_unseen(world: &mut World<'_>, from: End, numbers: &[u32]) -> Vec<Sample> {
    let samples: Vec<_> = (numbers.iter())
        .map(|&number| Sample::kept(number, 20 + number as usize % 7 * 90))
        .collect();
    for (i, sample) in samples.iter().enumerate() {
        assert_eq!(world.try_send(from, sample, i % 2 == 1), Sent::Yes);
    }
    samples
}

fn release(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let seen = send_unseen(world, a, &[u32::MAX - 1, u32::MAX]);
    world.expect(b, &seen);
    assert_eq!(world.try_send(a, &Sample::control(9), false), Sent::Yes);
    let unseen = send_unseen(world, a, &[0, 1, 5]);
    world.release(a, u32::MAX - 5);
    world.release(a, 0);
    world.expect_salvage(a, &unseen);
    world.expect_salvage(a, &[]);
}

/// Replay puts older numbers behind newer ones.
fn order(world: &mut World<'_>) {
    let (a, _) = world.pair();
    let samples = send_unseen(world, a, &[3, 10, 4]);
    world.release(a, 5);
    world.expect_salvage(a, &samples[1..]);
}

fn lives_on(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let salvaged = send_unseen(world, a, &[0, 1, 2, 3]);
    world.expect_salvage(a, &salvaged);
    let later = Sample::kept(4, 500);
    world.send(a, &later);
    world.until("a frame after salvage", |world| {
        world.record(b).frames.contains(&later.bytes())
    });
    world.settle();
    // The salvaged ones may arrive or not, but only intact and once.
    let mut allowed: Vec<_> = salvaged.iter().chain([&later]).map(Sample::bytes).collect();
    for frame in std::mem::take(&mut world.record(b).frames) {
        let at = allowed.iter().position(|bytes| *bytes == frame);
        allowed.swap_remove(at.expect("a frame was damaged or repeated after salvage"));
    }
    world.release(a, 5);
    world.expect_salvage(a, &[]);
}

fn after_broken(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let samples = send_unseen(world, a, &[7, 8, 9, 10]);
    world.close(b);
    world.broken(a);
    world.release(a, 8);
    world.expect_salvage(a, &samples[1..]);
}

fn control_passes(world: &mut World<'_>) {
    const ENOUGH: u32 = 8192;
    let (a, b) = world.pair();
    let mut next = 0;
    let mut blocked = false;
    while !blocked && next < ENOUGH {
        let mut taken = Vec::new();
        while taken.len() < 64 {
            let sample = Sample::kept(next, Limits::MIN_FRAME as usize);
            // A small ring is busy often, and needs only the receiver's poll rather than a wait.
            let busy = (0..2).all(|_| {
                world.poll(b.node, Depth::Busy);
                world.try_send(a, &sample, false) == Sent::Busy
            });
            if busy {
                world.settle();
                blocked = world.try_send(a, &sample, false) == Sent::Busy;
                if blocked {
                    break;
                }
            }
            taken.push(sample);
            next += 1;
        }
        world.expect(b, &taken);
    }
    for id in 0..600 {
        world.carry(a, b, &Sample::new(crate::Class::Control, id, 1000));
    }
    let sample = Sample::kept(next, Limits::MIN_FRAME as usize);
    world.poll(a.node, Depth::Full);
    if world.try_send(a, &sample, false) == Sent::Busy {
        world.release(a, next);
        world.writable(a);
        world.send(a, &sample);
    }
    world.expect(b, &[sample]);
}
