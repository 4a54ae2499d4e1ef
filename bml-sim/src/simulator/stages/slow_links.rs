//! Traffic over slow links. It must end within a small multiple of what plain connections need.

use crate::simulator::agenda::Action;
use crate::simulator::clock::{MILLISECOND, SECOND};
use crate::simulator::inspect::MESSAGE_OVERHEAD;
use crate::simulator::memory::LONGEST_SLOW;
use crate::simulator::network::{Shape, lane, time_needed};
use crate::simulator::random::{one_in, pick};
use crate::simulator::simulation::Simulation;
use crate::simulator::tally::Count;

/// Work may take this many times as long as it would over plain connections.
const MULTIPLE: u64 = 3;
/// And this many round trips besides, for handshakes, rendezvous and unlucky losses.
const ROUND_TRIPS: u64 = 30;

pub fn run(sim: &mut Simulation, shape: Shape) {
    let world = &mut sim.world;
    world.tally.note(Count::SlowRun);
    world.network.lock().slow_down(shape, world.rng.fork());
    // A rail that stalls beside one that answers cannot be told from a broken one.
    let modules = world.nodes[0].ports().len() as u64;
    if modules > 1 {
        (0..world.nodes.len()).for_each(|node| world.excuses.disturb(node, None));
    }
    let loads = start_loads(sim, shape);
    let plain = time_needed(shape, sim.world.rng.fork(), &loads);
    let bytes: usize = loads.iter().map(|(_, len)| len).sum();
    let queue = shape.queue.min(shape.time_for(bytes));
    let round_trip = 2 * (shape.delay + queue) + 200 * MILLISECOND;
    // Each needless failover sends everything that was unconfirmed once more.
    let mut allowed = MULTIPLE * modules * plain + ROUND_TRIPS * round_trip;
    if one_in(&mut sim.world.rng, 3) {
        let at = sim.world.rng.u64(..=plain);
        sim.run_until(at);
        // What was under way is sent again, after the fault has been found.
        allowed += sim.injector.break_any_path(&mut sim.world) + plain + ROUND_TRIPS * round_trip;
    }
    while sim.world.missing_message().is_some() {
        require!(
            Pace,
            sim.step(allowed),
            "{bytes} bytes need {} ms over {shape:?}, and have not arrived in {} ms",
            plain / MILLISECOND,
            allowed / MILLISECOND
        );
    }
    trace!(
        sim.world.clock,
        "done, where {plain} was needed and {allowed} allowed"
    );
    if one_in(&mut sim.world.rng, 4) {
        sim.app.accesses().plan(&mut sim.world, round_trip);
        sim.run_until(sim.world.now() + 10 * round_trip);
    }
    sim.world.network.lock().speed_up();
    // The queues drain first, since a goodbye would not wait for what is in them.
    sim.run_until(sim.world.now() + 10 * round_trip + SECOND);
}

/// Has every node send to the first, which may send as much back. Returns the lanes and bytes.
fn start_loads(sim: &mut Simulation, shape: Shape) -> Vec<(usize, usize)> {
    let size = sim.world.nodes.len();
    let directions = 1 + usize::from(one_in(&mut sim.world.rng, 3));
    let budget = (60 * shape.bytes_a_second as usize).min(2 * LONGEST_SLOW) / (size - 1);
    let mut loads = Vec::new();
    (0..size).for_each(|node| sim.act(node, Action::Drain));
    for other in 1..size {
        for (from, to) in [(other, 0), (0, other)].into_iter().take(directions) {
            let rng = &mut sim.world.rng;
            let len = pick(rng, &[8, 3000, 60_000, LONGEST_SLOW, LONGEST_SLOW]).min(budget);
            let count = rng.usize(1..=(budget / len).min(200));
            (0..count).for_each(|_| sim.act(from, Action::Send { to, tag: 0, len }));
            loads.push((lane(0, from, to), count * (len + MESSAGE_OVERHEAD)));
        }
    }
    loads
}
