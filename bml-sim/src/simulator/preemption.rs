//! On a crowded host, a process can be preempted in the middle of a poll.
//!
//! A poll runs in one piece here, so it is given the outcome of one that was cut: some of what it
//! sends leaves only later, and it misses what came meanwhile on connections that it had visited.

use super::clock::Micros;
use super::random::one_in;
use super::tally::Count;
use super::world::World;

/// Decides whether the node's coming poll will be cut short, and which flushes it will not reach.
pub fn draw(world: &mut World, n: usize) -> bool {
    let net = &mut *world.network.lock();
    let preempted = net.is_crowded() && !one_in(&mut world.rng, 4);
    for port in &mut net.ports[world.nodes[n].ports()] {
        port.set_flush_delayed(preempted && one_in(&mut world.rng, 4));
    }
    preempted
}

/// Stops the node for `time`: in a flush that it has not finished, or else in its next poll.
pub fn stop(world: &mut World, n: usize, time: Micros) {
    let until = world.now() + time;
    trace!(world.clock, "FAULT: n{n} is preempted until {until}");
    world.tally.note(Count::Preemption);
    let node = &mut world.nodes[n];
    node.pause_until(until);
    node.sleep_until(Some(until));
    let ports = &mut world.network.lock().ports[node.ports()];
    let flushed = ports.iter().all(|port| !port.has_batch());
    for port in ports {
        port.set_flush_delayed(false);
        port.inbox.set_mid_poll(flushed);
    }
}

/// The node runs again, and finishes its flush.
pub fn finish_flush(world: &World, n: usize) {
    let net = &mut *world.network.lock();
    world.nodes[n].ports().for_each(|port| net.flush(port));
}

/// The poll that was cut is over, so later ones see everything.
pub fn finish_poll(world: &World, n: usize) {
    for port in &mut world.network.lock().ports[world.nodes[n].ports()] {
        port.inbox.set_mid_poll(false);
    }
}
