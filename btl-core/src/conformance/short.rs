//! `send_short`, `peek` and `receive_short` agree with `send` and `poll`.
//!
//! A module need not show any frame to `peek`, so these checks poll when it shows none.

use std::time::Duration;

use super::check::Check;
use super::sample::{Sample, noise, tag};
use super::world::{End, World};
use crate::{Class, Depth, Readiness, Sent, ShortHeader};

pub(super) const CHECKS: &[Check] = &[
    ("short sends of every size leave at once", sizes),
    ("a short send is kept under its number", kept),
    ("a peeked frame stays until it is taken", stays),
    ("taking frames wakes a sender that waits for room", room),
];

/// Sends `len` bytes of payload, and returns the frame that should arrive.
fn send_short(world: &mut World<'_>, from: End, number: u32, len: usize) -> Vec<u8> {
    let header = ShortHeader {
        first: u64::from(number) << 32 | 0x0302_0100 | u64::from(tag::PLAIN),
        second: 0x0f0e_0d0c_0b0a_0908,
    };
    let payload = noise(number, len);
    world.retry("room to send", |world| {
        world.record(from).writable = false;
        let module = world.module(from.node);
        let sent = module.send_short(from.conn, header, payload) == Sent::Yes;
        if !sent {
            world.writable(from);
        }
        sent
    });
    let words = [header.first, header.second].map(u64::to_le_bytes);
    [words.as_flattened(), payload].concat()
}

fn peek(world: &mut World<'_>, end: End) -> Option<Vec<u8>> {
    world.module(end.node).peek(end.conn).map(<[u8]>::to_vec)
}

/// Takes the frame that a peek shows, after asking for it with the wrong header and too little room.
fn take(world: &mut World<'_>, end: End) -> Option<Vec<u8>> {
    let frame = peek(world, end)?;
    let (header, payload) = ShortHeader::split(&frame)?;
    let (module, mut room) = (world.module(end.node), vec![0; payload.len()]);
    let second = !header.second;
    let other = module.receive_short(end.conn, ShortHeader { second, ..header }, &mut room);
    assert_eq!(other, None, "a frame with another header was taken");
    if let Some((_, less)) = room.split_first_mut() {
        let cut = module.receive_short(end.conn, header, less);
        assert_eq!(cut, None, "a frame that does not fit was taken");
    }
    let taken = module.receive_short(end.conn, header, &mut room)?;
    assert_eq!(taken.shortfall(), 0);
    Some([&header.to_bytes(), &room[..taken.payload_len()]].concat())
}

/// Takes a frame as a blocking receive does, or else polls once.
fn try_receive(world: &mut World<'_>, end: End) -> Option<Vec<u8>> {
    if let Some(frame) = (0..3).find_map(|_| take(world, end)) {
        return Some(frame);
    }
    world.poll(end.node, Depth::Full);
    world.record(end).frames.pop()
}

fn sizes(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let longest = world.limits().max_frame as usize - ShortHeader::LEN;
    // Enough to go round a ring several times.
    let lens = (0..300).chain([1000, 4096, 5000].repeat(20));
    for (number, len) in (0..).zip(lens.chain([longest])) {
        let sent = send_short(world, a, number, len.min(longest));
        world.retry("a short frame", |world| {
            // Only a frame that a socket cannot take whole may need its sender again.
            if len > 300 {
                world.poll(a.node, Depth::Full);
            }
            let got = try_receive(world, b);
            got.inspect(|got| assert!(*got == sent, "{len} bytes were damaged"))
                .is_some()
        });
        world.release(a, number + 1);
    }
    world.settle();
    world.expect(b, &[]);
}

fn kept(world: &mut World<'_>) {
    let (a, _) = world.pair();
    let sent = [u32::MAX, 0, 1].map(|number| (number, send_short(world, a, number, 8)));
    world.release(a, 0);
    let mut salvaged = Vec::new();
    let mut each = |number, bytes: &[u8]| salvaged.push((number, bytes.to_vec()));
    world.module(a.node).salvage(a.conn, &mut each);
    salvaged.sort();
    assert_eq!(salvaged, sent[1..]);
}

fn stays(world: &mut World<'_>) {
    let (a, b) = world.pair();
    assert_eq!(peek(world, b), None);
    let sample = Sample::control(1);
    world.send(a, &sample);
    if let Some(first) = peek(world, b) {
        assert_eq!(first, sample.bytes());
        assert_eq!(peek(world, b), Some(first), "peek consumed the frame");
    }
    world.expect(b, &[sample]);
    assert_eq!(peek(world, b), None, "a delivered frame was peeked again");
}

fn room(world: &mut World<'_>) {
    let (a, b) = world.pair();
    let mut waiting = 0;
    let sample = Sample::new(Class::Control, 0, 1000);
    while world.try_send(a, &sample, false) == Sent::Yes {
        waiting += 1;
    }
    let readiness = world.module(a.node).prepare_wait();
    while take(world, b).is_some() {
        waiting -= 1;
    }
    if waiting == 0 && readiness != Readiness::Ready {
        world.retry("a wake-up", |world| {
            world.readable(a.node, Duration::from_millis(1))
        });
    }
    world.writable(a);
    world.expect(b, &vec![sample; waiting]);
}
