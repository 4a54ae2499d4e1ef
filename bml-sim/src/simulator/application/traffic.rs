//! Draws the sends, receives, flushes and cancellations of a run.

use crate::simulator::agenda::Action;
use crate::simulator::clock::{MILLISECOND, Micros};
use crate::simulator::ledger::TAGS;
use crate::simulator::memory::LONGEST;
use crate::simulator::random::{one_in, pick};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

/// Returns how long the traffic goes on. There is less of it `beside_accesses`.
pub fn plan(world: &mut World, longest: usize, beside_accesses: bool) -> Micros {
    let span = pick(&mut world.rng, &[2, 30, 200, 1000]) * MILLISECOND;
    let mut at = 0;
    let most = (4 + 2 * world.nodes.len()) / (1 + usize::from(beside_accesses));
    for _ in 0..world.rng.usize(1..=most) {
        at = match world.rng.bool() {
            true => at + world.rng.u64(..100),
            false => world.rng.u64(..span),
        };
        plan_message(world, at, span, longest);
    }
    if world.scenario.tight_memory.is_some() {
        world.tally.note(Count::TightMemory);
        if one_in(&mut world.rng, 3) {
            plan_incast(world, span);
        }
    }
    span
}

/// Plans a send, usually a receive that would accept it, and sometimes one more call.
fn plan_message(world: &mut World, at: Micros, span: Micros, longest: usize) {
    let (size, rng, agenda) = (world.nodes.len(), &mut world.rng, &mut world.agenda);
    let from = rng.usize(..size);
    let to = match one_in(rng, 40) {
        true => from,
        false => (from + rng.usize(1..size)) % size,
    };
    let longest = pick(rng, &[1, 100, longest, longest]);
    let (tag, len) = (rng.u64(..TAGS), rng.usize(..=longest));
    agenda.act(at, from, Action::Send { to, tag, len });

    let room = match one_in(rng, 8) {
        true => len / 2,
        false => len + rng.usize(..=LONGEST - len).min(200),
    };
    let receive = Action::Receive {
        from: rng.bool().then_some(from),
        tag: rng.bool().then_some(tag),
        room,
    };
    let soon = at + rng.u64(..=span / 4) * u64::from(rng.bool());
    let receive_at = pick(rng, &[at.saturating_sub(50), soon]);
    if !one_in(rng, 5) {
        world.ledger.plan_receive(to, room);
        agenda.act(receive_at, to, receive);
    }

    let flood = |count, len| Action::Flood { to, count, len };
    match rng.u32(..1000) {
        0..100 => agenda.act(soon, from, Action::Flush(to)),
        100..260 => agenda.act(soon, pick(rng, &[from, to]), Action::Cancel),
        260..300 => agenda.act(soon, to, Action::Drain),
        300..308 => agenda.act(soon, from, flood(60, rng.usize(3000..6000))),
        308 => agenda.act(soon, from, flood(1200, 8)),
        309..335 => plan_burst(world, soon, from, to),
        _ => {}
    }
}

/// Plans a burst. Its receiver may have receives posted, take messages as they come, or do neither.
fn plan_burst(world: &mut World, at: Micros, from: usize, to: usize) {
    let (rng, agenda) = (&mut world.rng, &mut world.agenda);
    let most = pick(rng, &[50, 300]);
    let count = rng.usize(20..=most);
    match rng.u32(..4) {
        0 => {
            let (from, tag, room) = (rng.bool().then_some(from), None, 300);
            (0..count / 2).for_each(|_| agenda.act(at, to, Action::Receive { from, tag, room }));
        }
        1 => agenda.act(at, to, Action::Drain),
        _ => {}
    }
    agenda.act(at, from, Action::Burst { to, count });
}

/// Has up to three nodes flood the first, so that they compete for its memory.
fn plan_incast(world: &mut World, span: Micros) {
    for from in 1..world.nodes.len().min(4) {
        let (at, len) = (world.rng.u64(..span), world.rng.usize(2500..4000));
        world.agenda.act(
            at,
            from,
            Action::Flood {
                to: 0,
                count: 70,
                len,
            },
        );
    }
}
