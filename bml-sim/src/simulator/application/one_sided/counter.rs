//! A counter that all nodes draw from, followed by sums that they add to without fetching.

use std::sync::atomic::Ordering;

use bml_proto::{AtomicOp, Datatype};

use super::book::{Book, atomic};
use super::record::{Draft, Fate, Purpose, Record};
use super::region::Region;
use crate::simulator::clock::Micros;
use crate::simulator::random::one_in;
use crate::simulator::tally::Count;
use crate::simulator::world::World;

const ONE: &[u8] = &1_u64.to_le_bytes();

fn draw(purpose: Purpose) -> Draft<'static> {
    Draft::new(
        purpose,
        atomic(AtomicOp::Add, Datatype::U64, true),
        (0, 8),
        ONE,
    )
}

pub fn count(book: &mut Book, world: &mut World, n: usize, index: usize) {
    let region = &book.regions[index];
    if n == region.owner && region.is_exposed() && world.rng.bool() {
        let mut record = Record::new(n, index, &draw(Purpose::Count), Vec::new());
        let view = region.view();
        let old = (view.word(0).expect("it is aligned")).fetch_add(1, Ordering::SeqCst);
        (record.fate, record.fetched) = (Fate::Done, old.to_le_bytes().into());
        book.records.push(record);
    } else if one_in(&mut world.rng, 4) {
        add_to_sums(book, world, n, index, Purpose::Count);
    } else {
        book.begin(world, n, index, draw(Purpose::Count));
    }
}

pub fn count_unwatched(
    book: &mut Book,
    world: &mut World,
    n: usize,
    index: usize,
) -> Option<usize> {
    add_to_sums(book, world, n, index, Purpose::Unwatched)
}

/// Counts once more, unless it is time to stop.
pub fn stream(book: &mut Book, world: &mut World, n: usize, index: usize, until: Micros) {
    if world.now() < until {
        book.begin(world, n, index, draw(Purpose::Stream(until)));
    }
}

fn add_to_sums(
    book: &mut Book,
    world: &mut World,
    n: usize,
    index: usize,
    purpose: Purpose,
) -> Option<usize> {
    let ones = 1_u32
        .to_le_bytes()
        .repeat(book.regions[index].len() / 4 - 2);
    let verb = atomic(AtomicOp::Add, Datatype::U32, false);
    book.begin(
        world,
        n,
        index,
        Draft::new(purpose, verb, (8, ones.len()), &ones),
    )
}

/// The least and the most that these may have added.
fn bounds(records: &[Record], index: usize, fetching: bool) -> (u64, u64) {
    let counts = |it: &&Record| it.region == index && it.verb.fetches() == fetching && it.may_act();
    let adds = || records.iter().filter(counts);
    let done = adds().filter(|it| it.fate == Fate::Done);
    (done.count() as u64, adds().count() as u64)
}

pub fn check_sums(region: &Region, index: usize, records: &[Record]) {
    let (least, most) = bounds(records, index, false);
    for sum in region.contents()[8..].as_chunks().0 {
        let sum = u32::from_le_bytes(*sum).into();
        require!(
            AppliedOnce,
            (least..=most).contains(&sum),
            "a sum is {sum} after {least} to {most} additions"
        );
    }
}

pub fn check(world: &mut World, region: &Region, index: usize, records: &[Record]) {
    check_sums(region, index, records);
    let (least, most) = bounds(records, index, true);
    let total = u64::from_le_bytes(*region.contents().first_chunk().expect("it has a word"));
    require!(
        AppliedOnce,
        (least..=most).contains(&total),
        "the counter is {total} after {least} to {most} additions"
    );
    let (mut unseen, mut latest) = (vec![true; total as usize], vec![None; world.nodes.len()]);
    for record in (records.iter()).filter(|it| it.region == index && !it.fetched.is_empty()) {
        let value = record.fetched_word();
        require!(
            AppliedOnce,
            unseen.get_mut(value as usize).is_some_and(std::mem::take),
            "{value} was fetched twice, or from a counter that ends at {total}"
        );
        require!(
            AccessOrder,
            latest[record.node].replace(value) < Some(value),
            "{record:?} overtook an earlier one"
        );
    }
    world.tally.add(Count::Drawn, least);
}
