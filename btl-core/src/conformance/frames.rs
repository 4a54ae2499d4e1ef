//! Frames arrive whole and once.

use std::time::Duration;

use super::check::Check;
use super::sample::{Sample, tag};
use super::world::{End, World};
use crate::{BULK_HEADER, Class, Depth, Limits, Sent};

pub(super) const CHECKS: &[Check] = &[
    ("frames of every size and class arrive", sizes),
    ("mixed streams cross without loss", streams),
    ("gathered frames leave at each trigger", gather),
    ("a batch is taken in order up to Busy", batch),
    ("Busy takes nothing, and Writable follows", busy),
    ("bulk payloads land in place or are discarded", bulk),
    ("busy polls find frames on every connection", busy_polls),
    ("one full poll reaches every connection", full_poll),
];

fn max_frame(world: &World<'_>) -> usize {
    world.limits().max_frame as usize
}

fn sizes(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let max = max_frame(world);
    let around_powers = (6..=22).flat_map(|power| [-8, -1, 0, 1].map(|by| (1 << power) + by));
    let mut sizes: Vec<_> = (1..56).chain(around_powers).map(|n| n as usize).collect();
    sizes.retain(|&len| len < max - 1);
    sizes.extend([max - 1, max]);
    for (id, len) in (0..).zip(sizes) {
        world.carry(a, b, &Sample::kept(id, len));
        world.carry(b, a, &Sample::new(Class::Control, id, len));
        if len >= BULK_HEADER {
            world.carry(a, b, &Sample::new(Class::Bulk, id, len));
        }
    }
    expect_no_more(world, &[a, b]);
}

fn expect_no_more(world: &mut World<'_>, ends: &[End]) {
    world.settle();
    for &end in ends {
        world.expect(end, &[]);
    }
}

fn streams(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let limits = world.limits();
    let largest = (limits.max_frame.min(limits.kept_bytes / 4) as usize).clamp(64, 100_000);
    let kept_each_round = limits.kept_frames.min(3);
    // Far enough to go round any ring several times, and through the wrap of the numbers.
    let mut next = u32::MAX - 100;
    for round in 0..120u32 {
        let mut samples = Vec::new();
        for i in 0..12 {
            let id = round * 12 + i;
            let span = if id % 5 == 0 { largest } else { 64 } - BULK_HEADER;
            let len = BULK_HEADER + id as usize * 7919 % span;
            samples.push(match i % 4 {
                0 if i / 4 < kept_each_round => {
                    next = next.wrapping_add(1);
                    Sample::kept(next.wrapping_sub(1), len)
                }
                1 => Sample::new(Class::Bulk, id, len),
                _ => Sample::new(Class::Control, id, len),
            });
        }
        for (sample, end) in samples.iter().flat_map(|s| [(s, a), (s, b)]) {
            if world.try_send(end, sample, round % 2 == 0) == Sent::Busy {
                world.send(end, sample);
            }
        }
        for (from, to) in [(a, b), (b, a)] {
            world.expect(to, &samples);
            world.release(from, next);
        }
    }
    expect_no_more(world, &[a, b]);
}

fn gather(world: &mut World<'_>) {
    let (a, b) = world.pair();
    world.carry(a, b, &Sample::control(0));
    for trigger in ["flush", "a poll", "prepare_wait", "an ungathered send"] {
        world.settle();
        let mut samples: Vec<_> = (0..3).map(Sample::control).collect();
        for sample in &samples {
            assert_eq!(world.try_send(a, sample, true), Sent::Yes);
        }
        match trigger {
            "flush" => world.module(a.node).flush(),
            "a poll" => drop(world.poll(a.node, Depth::Busy)),
            "prepare_wait" => drop(world.module(a.node).prepare_wait()),
            _ => {
                samples.push(Sample::control(3));
                assert_eq!(world.try_send(a, &samples[3], false), Sent::Yes);
            }
        }
        world.retry(&format!("gathered frames after {trigger}"), |world| {
            world.poll(b.node, Depth::Full);
            world.record(b).frames.len() >= samples.len()
        });
        world.expect(b, &samples);
    }
}

fn batch(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let len = max_frame(world).min(150_000);
    let samples: Vec<_> = (0..90)
        .map(|id| match id % 3 {
            0 => Sample::control(id),
            _ => Sample::new(Class::Bulk, id, len - id as usize),
        })
        .collect();
    let frames: Vec<_> = samples.iter().map(Sample::frame).collect();
    let mut taken = 0;
    world.retry("the whole batch to be taken", |world| {
        world.record(a).writable = false;
        taken += world.module(a.node).send_batch(a.conn, &frames[taken..]);
        if taken < frames.len() {
            world.writable(a);
        }
        taken == frames.len()
    });
    world.expect(b, &samples);
    expect_no_more(world, &[b]);
}

fn busy(world: &mut World<'_>) {
    const MORE_THAN_ANY_BUFFER: usize = 256 << 20;
    let (a, b) = world.pair();
    for (class, len) in [
        (Class::Bulk, max_frame(world).min(200_000)),
        (Class::Control, Limits::MIN_FRAME as usize),
    ] {
        let mut taken = Vec::new();
        loop {
            let sample = Sample::new(class, taken.len() as u32, len);
            if world.try_send(a, &sample, false) == Sent::Busy {
                break;
            }
            taken.push(sample);
            assert!(taken.len() * len < MORE_THAN_ANY_BUFFER, "never Busy");
        }
        world.writable(a);
        world.expect(b, &taken);
        expect_no_more(world, &[b]);
    }
}

fn bulk(world: &mut World<'_>) {
    let (a, b) = world.pair();
    for len in [BULK_HEADER + 1, 3000, max_frame(world)] {
        let tags = [tag::PLACE, tag::DISCARD, tag::PLACE, tag::ABANDON];
        let mut samples: Vec<_> = (0..)
            .zip(tags)
            .map(|(id, tag)| Sample::tagged(Class::Bulk, tag, id, BULK_HEADER, len))
            .collect();
        samples.push(Sample::control(9));
        for sample in &samples {
            world.send(a, sample);
        }
        world.expect(b, &samples);
    }
}

fn busy_polls(world: &mut World<'_>) {
    let hub = world.open();
    let spokes: Vec<_> = (0..3)
        .map(|_| {
            let node = world.open();
            world.connect(hub, node)
        })
        .collect();
    // Runs on one connection, which a module may come to favour, and then changes.
    let turns = [[0; 40], [1; 40], [0; 40]].concat();
    for (id, turn) in (0..).zip(turns.into_iter().chain([2, 0, 1, 2, 1, 0])) {
        let (at_hub, spoke) = spokes[turn];
        let sample = Sample::control(id);
        world.send(spoke, &sample);
        world.retry("a frame through busy polls", |world| {
            world.poll(spoke.node, Depth::Busy);
            world.poll(hub, Depth::Busy);
            !world.record(at_hub).frames.is_empty()
        });
        world.expect(at_hub, &[sample]);
    }
}

fn full_poll(world: &mut World<'_>) {
    let (sender, receiver) = (world.open(), world.open());
    // More than a batch of readiness events, where connections are cheap.
    let count = match world.limits().one_sided_connect {
        true => 3,
        false => 140,
    };
    let pairs: Vec<_> = (0..count)
        .map(|_| world.connect(sender, receiver))
        .collect();
    let (sample, flooded) = (Sample::control(0), pairs[0].0);
    // Nothing shows that frames have arrived, short of polling, so a late one costs another try.
    world.retry("a poll that misses no connection", |world| {
        let flood = (0..100).take_while(|_| world.try_send(flooded, &sample, false) == Sent::Yes);
        let mut sent = vec![1; count];
        sent[0] = flood.count();
        (pairs[1..].iter()).for_each(|(from, _)| world.send(*from, &sample));
        std::thread::sleep(Duration::from_millis(50));
        world.poll(receiver, Depth::Full);
        let reached = (pairs.iter()).all(|(_, to)| !world.record(*to).frames.is_empty());
        for ((_, to), sent) in pairs.iter().zip(sent) {
            world.expect(*to, &vec![sample.clone(); sent]);
        }
        reached
    });
}
