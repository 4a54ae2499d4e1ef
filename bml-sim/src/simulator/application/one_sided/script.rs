//! Random accesses by one node to a region that no other uses, and what they must add up to.

use bml_proto::{AtomicOp, Datatype};

use super::book::{Book, atomic};
use super::record::{Draft, Fate, Purpose, Record, Verb};
use super::region::{Region, Role};
use crate::simulator::memory;
use crate::simulator::random::{one_in, pick};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

pub fn begin_scripted(book: &mut Book, world: &mut World, n: usize, index: usize) {
    let (rng, region) = (&mut world.rng, &book.regions[index]);
    let datatype = pick(rng, &[Datatype::U32, Datatype::U64]);
    let (verb, unit, writes) = match rng.u32(..12) {
        0 => (
            atomic(AtomicOp::Load, datatype, true),
            datatype.size(),
            false,
        ),
        1 => (
            atomic(AtomicOp::Swap, datatype, rng.bool()),
            datatype.size(),
            true,
        ),
        2..8 if region.role == Role::Private => (Verb::Put, 1, true),
        _ => (Verb::Get, 1, false),
    };
    let longest = pick(rng, &[8, 100, region.len() / 3, region.len(), region.len()]);
    let len = rng.usize(..=longest.min(region.len())) / unit * unit;
    let mut offset = rng.usize(..=region.len() - len) as isize;
    if !one_in(rng, 8) {
        offset -= (offset + region.skew as isize) % unit as isize;
    }
    if one_in(rng, 20) {
        offset = pick(rng, &[-1, (region.len() - len) as isize + 1, 1 << 50]);
    }
    let bytes = memory::payload(book.records.len(), len * usize::from(writes));
    let mut draft = Draft::new(Purpose::Script, verb, (offset, len), bytes);
    draft.wrong_key = one_in(rng, 30).then(|| rng.u64(..).into());
    book.begin(world, n, index, draft);
}

fn on(region: usize, records: &[Record]) -> impl Iterator<Item = &Record> {
    (records.iter()).filter(move |it| it.region == region && it.may_act())
}

/// The first of these has just ended, so what it wrote must be there unless a later one may hide it.
pub fn check_landed(region: &Region, records: &[Record]) {
    let [record, later @ ..] = records else {
        return;
    };
    let range = record.range();
    let overlaps = |it: &Record| it.range().start < range.end && range.start < it.range().end;
    if record.may_write() && !on(record.region, later).any(|it| it.may_write() && overlaps(it)) {
        require!(
            AccessOrder,
            region.contents()[range] == record.bytes,
            "{record:?} has ended, and its bytes are not there"
        );
    }
}

/// At any moment, each byte is one that was meant for its place.
pub fn check_visible(region: &Region, index: usize, records: &[Record]) {
    let now = region.contents();
    let mut known = Vec::from_iter(now.iter().zip(&region.initial).map(|(a, b)| a == b));
    for record in on(index, records).filter(|it| it.may_write()) {
        for (at, byte) in record.range().zip(&record.bytes) {
            known[at] |= now[at] == *byte;
        }
    }
    let stray = known.iter().position(|it| !it);
    require!(
        Verified,
        stray.is_none(),
        "byte {stray:?} of region {index} is one that nobody sent"
    );
}

/// Replays the accesses in the order in which they were begun.
pub fn check_history(world: &mut World, region: &Region, index: usize, records: &[Record]) {
    // Each write in doubt adds an image, and each byte may come from any of them.
    let mut images = vec![region.initial.clone()];
    let fits = |images: &[Vec<u8>], start: usize, bytes: &[u8]| {
        let is_known = |(at, byte): (usize, &u8)| images.iter().any(|it| it[at] == *byte);
        images[0][start..].starts_with(bytes) || (start..).zip(bytes).all(is_known)
    };
    for record in on(index, records) {
        let range = record.range();
        if !fits(&images, range.start, &record.fetched) {
            let is_late = record.fetched.contains(&memory::POISON_BYTE);
            require!(
                Fenced,
                !is_late,
                "{record:?} fetched bytes that were not exposed"
            );
            require!(AccessOrder, false, "{record:?} fetched the wrong bytes");
        }
        (world.tally).add(Count::FetchChecked, (!record.fetched.is_empty()).into());
        if record.may_write() {
            let first = match record.fate {
                Fate::Done => 0,
                _ => {
                    images.push(images[0].clone());
                    images.len() - 1
                }
            };
            for image in &mut images[first..] {
                image[range.clone()].copy_from_slice(&record.bytes);
            }
        }
    }
    require!(
        AccessOrder,
        fits(&images, 0, region.contents()),
        "region {index} ends with the wrong bytes"
    );
}

/// Its owner changes only one bit of each byte.
pub fn check_churned(world: &mut World, region: &Region, index: usize, records: &[Record]) {
    for record in on(index, records).filter(|it| !it.fetched.is_empty()) {
        let pairs = record.fetched.iter().zip(&region.initial[record.range()]);
        let changed = pairs.fold(0, |bits, (got, initial)| bits | got ^ initial);
        require!(
            Verified,
            changed & !memory::CHURNED_BIT == 0,
            "{record:?} fetched bytes that were never there"
        );
        world.tally.add(Count::ChurnedGet, (changed != 0).into());
    }
}
