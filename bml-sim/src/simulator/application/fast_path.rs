//! What programs that care for speed do: send in bursts, and spin for their messages.

use bml_proto::{Filter, Match};

use super::peers::Remote;
use super::transfers::{Draft, Transfers};
use crate::simulator::ledger::TAGS;
use crate::simulator::random::{one_in, pick};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

/// The most messages that a program takes by spinning before it polls.
const MOST_SPUN: usize = 100;

/// Sends `count` small messages. In most bursts they are all alike, as in a real program's loop.
pub fn burst(transfers: &mut Transfers, world: &mut World, n: usize, to: Remote, count: usize) {
    let draw = |world: &mut World| {
        let rng = &mut world.rng;
        let len = pick(rng, &[8, 8, 64, 300]);
        Draft::single(
            rng.u64(..TAGS),
            if rng.bool() { len } else { rng.usize(..len) },
            rng,
        )
    };
    let (first, mixed) = (draw(world), one_in(&mut world.rng, 3));
    // Some promise more after their last send too, which leaves the batch to the next poll.
    let with_more = pick(&mut world.rng, &[0, 0, count - 1, count]);
    for nth in 0..count {
        let mut draft = if mixed { draw(world) } else { first };
        draft.more = nth < with_more;
        transfers.send(world, n, to, draft);
    }
    let worker = world.nodes[n].worker();
    if one_in(&mut world.rng, 4) {
        worker.flush_batch();
    }
    world.tally.note(Count::Burst);
    world.tally.add(Count::BatchLeft, worker.has_batch().into());
}

/// If a frame waits in shared memory, the program may get to it before the next poll does.
pub fn spin(transfers: &mut Transfers, world: &mut World, n: usize) {
    let sender = world.network.lock().peekable_sender(world.nodes[n].ports());
    let Some(sender) = sender.filter(|_| world.rng.bool()) else {
        return;
    };
    let rng = &mut world.rng;
    let filter = Filter {
        source: world.nodes[n].peer_of(sender).filter(|_| !one_in(rng, 4)),
        wanted: match rng.bool() {
            true => Match::any_tag(),
            false => Match::tag(rng.u64(..TAGS)),
        },
    };
    let room = pick(rng, &[8, 300, 300, 5000]);
    for _ in 0..rng.usize(1..=MOST_SPUN) {
        if !transfers.receive_now(world, n, filter, room) {
            break;
        }
    }
}
