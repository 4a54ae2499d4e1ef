//! Draws the regions of a run, and what is done to them.

use bml_proto::Rights;

use super::book::Book;
use super::region::{Region, Role};
use crate::simulator::agenda::{Action, Task};
use crate::simulator::clock::Micros;
use crate::simulator::memory;
use crate::simulator::random::{one_in, pick};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

pub fn plan(book: &mut Book, world: &mut World, span: Micros) {
    world.tally.note(Count::AccessRun);
    for _ in 0..world.rng.usize(1..=2) {
        let owner = world.rng.usize(..world.nodes.len());
        match world.rng.u32(..10) {
            0..2 => plan_counter(book, world, owner, span),
            2..4 => plan_lock(book, world, owner, span),
            4 => plan_script(book, world, owner, Role::Churned, span),
            _ => plan_script(book, world, owner, Role::Private, span),
        }
    }
}

pub fn add_counter(book: &mut Book, world: &mut World, owner: usize) -> usize {
    // The longer sums take more than one frame.
    let len = 8 + 4 * pick(&mut world.rng, &[1, 1, 3, 1500]);
    add(
        book,
        world,
        owner,
        (Role::Counter, Rights::ReadWrite),
        vec![0; len],
    )
}

fn add(
    book: &mut Book,
    world: &mut World,
    owner: usize,
    terms: (Role, Rights),
    initial: Vec<u8>,
) -> usize {
    book.regions
        .push(Region::expose(world, owner, terms, initial));
    book.regions.len() - 1
}

fn plan_counter(book: &mut Book, world: &mut World, owner: usize, span: Micros) {
    let region = add_counter(book, world, owner);
    for at in times(world, span) {
        let task = match world.rng.u32(..40) {
            0 => Task::Count(60),
            1..8 => Task::CountUnwatched,
            _ => Task::Count(world.rng.u32(1..6)),
        };
        let node = world.rng.usize(..world.nodes.len());
        world.agenda.act(at, node, Action::Access(region, task));
    }
}

fn plan_lock(book: &mut Book, world: &mut World, owner: usize, span: Micros) {
    let (lock, rights) = (Role::Lock { taken: 0 }, Rights::ReadWrite);
    let region = add(book, world, owner, (lock, rights), vec![0; 8]);
    let len = pick(&mut world.rng, &[8, 700, 5000]);
    add(book, world, owner, (Role::Guarded, rights), vec![0; len]);
    for at in times(world, span) {
        let (node, rounds) = (world.rng.usize(..world.nodes.len()), world.rng.u32(1..3));
        (world.agenda).act(at, node, Action::Access(region, Task::Lock(rounds)));
    }
}

fn plan_script(book: &mut Book, world: &mut World, owner: usize, role: Role, span: Micros) {
    let (size, rng) = (world.nodes.len(), &mut world.rng);
    let user = (owner + rng.usize(1..size) * usize::from(!one_in(rng, 30))) % size;
    let rights = match (role, rng.u32(..12)) {
        (Role::Churned, _) | (_, 0) => Rights::Read,
        (_, 1) => Rights::Write,
        _ => Rights::ReadWrite,
    };
    let longest = pick(rng, &[64, 3000, 3000, 12_000, 12_000, 24_000]);
    let initial = memory::payload(4000, rng.usize(8..=longest)).to_vec();
    let region = add(book, world, owner, (role, rights), initial);
    for at in times(world, span) {
        let task = Task::Script(pick(&mut world.rng, &[1, 1, 2, 5]));
        world.agenda.act(at, user, Action::Access(region, task));
        if one_in(&mut world.rng, 5) {
            world.agenda.act(at, user, Action::Flush(owner));
        }
    }
    let at = world.now() + world.rng.u64(..span);
    match world.rng.u32(..10) {
        0 => (world.agenda).act(at, owner, Action::Access(region, Task::Revoke)),
        1..4 => book.regions[region].revoke_after = Some(world.rng.u32(1..20)),
        4..9 => {
            let region = &mut book.regions[region];
            (region.revoke_after, region.aims_at_reads) = (Some(world.rng.u32(1..4)), true);
        }
        _ => {}
    }
}

/// A few moments within `span` from now, some of them close together.
fn times(world: &mut World, span: Micros) -> Vec<Micros> {
    let (now, rng) = (world.now(), &mut world.rng);
    let mut at = rng.u64(..span) * u64::from(rng.bool());
    let moments = (0..rng.usize(2..=5)).map(|_| {
        at = if rng.bool() {
            at + rng.u64(..100)
        } else {
            rng.u64(..span)
        };
        now + at
    });
    moments.collect()
}
