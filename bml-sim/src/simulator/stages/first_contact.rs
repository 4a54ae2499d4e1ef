//! A first message whose sender cannot dial any address that it was given. It must still arrive.

use crate::simulator::agenda::Action;
use crate::simulator::clock::{MILLISECOND, Micros, SECOND};
use crate::simulator::random::{one_in, pick};
use crate::simulator::scenario::Obstacle;
use crate::simulator::simulation::Simulation;
use crate::simulator::tally::Count;

/// Several rounds of queries, and far less than the peer timeout.
const ALLOWED: Micros = 60 * SECOND;
const BEYOND_PEER_TIMEOUT: Micros = 330 * SECOND;
const LEN: usize = 8;

pub fn run(sim: &mut Simulation, obstacle: Obstacle) {
    match obstacle {
        Obstacle::PartialCards => with_partial_cards(sim),
        Obstacle::Nat => behind_nat(sim),
    }
    sim.world.network.lock().closed_to_dials.clear();
}

/// Nodes 0 to 2 have a host each, which they share with nodes 3 to 5. Node 0 sends to node 1.
fn with_partial_cards(sim: &mut Simulation) {
    let (added, meetings): (&[usize], &[(usize, usize)]) = pick(
        &mut sim.world.rng,
        &[
            // The sender has met the receiver's neighbour.
            (&[][..], &[(0, 4)][..]),
            // A common peer has met the receiver, or its neighbour.
            (&[], &[(0, 2), (1, 2)]),
            (&[], &[(2, 0), (2, 4)]),
            // So has the sender's neighbour, of which the sender has only the card.
            (&[3], &[(3, 1)]),
            (&[3], &[(4, 3)]),
        ],
    );
    (0..sim.world.nodes.len()).for_each(|node| sim.act(node, Action::Drain));
    (added.iter()).for_each(|node| sim.act(0, Action::Add(*node)));
    for &(from, to) in meetings {
        let message = send(sim, from, to);
        await_delivery(sim, message, ALLOWED);
    }
    sim.run_until(sim.world.now() + SECOND);
    let last = sim.world.scenario.kit.len() - 1;
    close_to_dials(sim, |_, subnet| subnet != last);
    let message = send(sim, 0, 1);
    await_introduction(sim, message, 0, Count::AddressLearned);
}

/// The receiver's host, and perhaps others, can only dial out.
fn behind_nat(sim: &mut Simulation) {
    let (size, rng) = (sim.world.nodes.len(), &mut sim.world.rng);
    let scenario = &sim.world.scenario;
    let host = |node| scenario.host_of(node);
    let to = rng.usize(..size);
    let elsewhere: Vec<_> = (0..size).filter(|it| host(*it) != host(to)).collect();
    let from = pick(rng, &elsewhere);
    let hidden = (rng.u32(..) | 1 << host(to)) & !(1 << host(from));
    let friend = (0..size).find(|it| *it != to && host(*it) == host(to));
    let leavers: Vec<_> = (elsewhere
        .into_iter()
        .filter(|it| *it != from && one_in(rng, 4)))
    .collect();
    // The sender may first wait on any source itself, and must give up no rank that it looks for.
    let has_company = (0..size).any(|it| it != from && hidden & 1 << host(it) == 0);
    let start = u64::from(has_company && one_in(rng, 4)) * BEYOND_PEER_TIMEOUT;
    let mut time = || start + pick(rng, &[0, 300, 1500, 10_000, 100_000]) * MILLISECOND;
    let (send_at, receive_at, leave_at) = (time(), time(), time());
    close_to_dials(sim, |host, _| hidden & 1 << host != 0);

    if start > 0 {
        sim.act(from, receive(None));
    }
    // With a live peer, the receiver has no other reason to dial anyone.
    if let Some(friend) = friend {
        sim.act(to, receive(Some(friend)));
        let message = send(sim, friend, to);
        await_delivery(sim, message, ALLOWED);
    }
    sim.world.agenda.act(receive_at, to, receive(None));
    (leavers.into_iter()).for_each(|node| sim.world.agenda.act(leave_at, node, Action::Close));
    sim.run_until(send_at.max(sim.world.now()));
    let message = send(sim, from, to);
    if sim.world.rng.bool() {
        sim.act(from, Action::Close);
    }
    let wait = receive_at.saturating_sub(sim.world.now());
    await_introduction(sim, message, wait, Count::CalledBack);
    sim.run_until(leave_at.max(sim.world.now()));
}

fn receive(from: Option<usize>) -> Action {
    let (tag, room) = (None, LEN);
    Action::Receive { from, tag, room }
}

fn send(sim: &mut Simulation, from: usize, to: usize) -> usize {
    let message = sim.world.ledger.next_id();
    sim.act(
        from,
        Action::Send {
            to,
            tag: 0,
            len: LEN,
        },
    );
    message
}

/// Ports that are `chosen`, by their host and subnet, take no dials from other hosts.
fn close_to_dials(sim: &mut Simulation, chosen: impl Fn(u8, usize) -> bool) {
    let (net, scenario) = (&mut *sim.world.network.lock(), &sim.world.scenario);
    for (to, listener) in net.ports.iter().enumerate() {
        let host = scenario.host_of(listener.hardware.node);
        for (from, dialler) in net.ports.iter().enumerate() {
            if chosen(host, listener.hardware.subnet)
                && scenario.host_of(dialler.hardware.node) != host
            {
                net.closed_to_dials.push((from, to));
            }
        }
    }
}

/// The run counts only if a dial was lost on the way.
fn await_introduction(sim: &mut Simulation, message: usize, wait: Micros, count: Count) {
    await_delivery(sim, message, wait + ALLOWED);
    let lost = sim.world.network.lock().tally.get(Count::DialDropped);
    sim.world.tally.add(count, (lost > 0).into());
}

fn await_delivery(sim: &mut Simulation, message: usize, allowed: Micros) {
    let deadline = sim.world.now() + allowed;
    while !sim.world.ledger.is_delivered(message) {
        require!(
            Completion,
            sim.step(deadline),
            "message {message} found no way to its receiver"
        );
    }
}
