//! A lock built on compare-and-swap. Its holder gets another region, adds one to each byte, puts
//! it back and unlocks, without waiting for the put.

use bml_proto::{AtomicOp, Datatype};

use super::book::{Book, atomic};
use super::record::{Draft, Purpose, Verb};
use super::region::Role;
use super::turn::{Step, Turn};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

/// A holder that fails keeps the lock, so the others must give up.
const MOST_TRIES: u32 = 12;

pub fn lock(book: &mut Book, world: &mut World, n: usize, lock: usize, rounds: u32) {
    let turn = Turn {
        lock,
        name: 1 + book.records.len() as u64,
        rounds,
        step: Step::Acquire(MOST_TRIES),
    };
    swap(book, world, n, turn, (AtomicOp::CompareSwap, turn.name));
}

fn swap(book: &mut Book, world: &mut World, n: usize, turn: Turn, (op, new): (AtomicOp, u64)) {
    let (verb, new) = (atomic(op, Datatype::U64, true), new.to_le_bytes());
    let mut draft = Draft::new(Purpose::Lock(turn), verb, (0, 8), &new);
    if op == AtomicOp::CompareSwap {
        draft.expected = &[0; 8];
    }
    book.begin(world, n, turn.lock, draft);
}

/// This access has been carried out.
pub fn take_turn(book: &mut Book, world: &mut World, place: usize, turn: Turn) {
    let (record, guarded) = (&book.records[place], turn.lock + 1);
    let (n, whole) = (record.node, (0, book.regions[guarded].len()));
    let then = |step| Turn { step, ..turn };
    match turn.step {
        Step::Acquire(_) if record.fetched_word() == 0 => {
            let Role::Lock { taken } = &mut book.regions[turn.lock].role else {
                unreachable!("the region is a lock");
            };
            let purpose = Purpose::Lock(then(Step::Get(*taken)));
            *taken += 1;
            book.begin(
                world,
                n,
                guarded,
                Draft::new(purpose, Verb::Get, whole, &[]),
            );
        }
        Step::Acquire(tries) => {
            let is_own = record.fetched_word() == turn.name;
            require!(AppliedOnce, !is_own, "{record:?} met its own name");
            world.tally.note(Count::LockContended);
            if tries > 0 {
                let again = then(Step::Acquire(tries - 1));
                swap(book, world, n, again, (AtomicOp::CompareSwap, turn.name));
            }
        }
        Step::Get(before) => {
            require!(
                Exclusive,
                record.fetched == vec![before as u8; whole.1],
                "{record:?} did not see the work of the earlier holders, and theirs alone"
            );
            let (purpose, new) = (
                Purpose::Lock(then(Step::Put)),
                vec![before as u8 + 1; whole.1],
            );
            let put = Draft::new(purpose, Verb::Put, whole, &new);
            if book.begin(world, n, guarded, put).is_some() {
                swap(book, world, n, then(Step::Release), (AtomicOp::Swap, 0));
            }
        }
        Step::Put => {}
        Step::Release => {
            let holder = record.fetched_word();
            require!(Exclusive, holder == turn.name, "{record:?} found {holder}");
            world.tally.note(Count::LockHeld);
            if turn.rounds > 1 {
                lock(book, world, n, turn.lock, turn.rounds - 1);
            }
        }
    }
}
