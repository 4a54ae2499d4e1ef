//! Scripted runs in which node 0 leaves the address in its card. It starts with port 0 alone.

use bml_proto::PeerState;

use super::agenda::{Action, Injection};
use super::clock::{Micros, SECOND};
use super::network::SimulatedDiscovery;
use super::roaming;
use super::scenario::Scenario;
use super::simulation::Simulation;
use super::tally::Count;

const LONG: Micros = 1000 * SECOND;

/// Every port of the other nodes is there.
fn start() -> Simulation {
    let mut sim = Simulation::new(0, false, Scenario::make_plain_roaming);
    (2..6).for_each(|port| roaming::appear(&mut sim.world, port));
    (0..3).for_each(|n| sim.act(n, Action::Drain));
    run_for(&mut sim, 5 * SECOND);
    sim
}

fn run_for(sim: &mut Simulation, time: Micros) {
    sim.run_until(sim.world.now() + time);
}

fn state(sim: &mut Simulation, n: usize, other: usize) -> PeerState {
    let node = &mut sim.world.nodes[n];
    let peer = node.peer_of(other).unwrap();
    node.worker().status(peer).unwrap().state
}

fn send(sim: &mut Simulation, from: usize, to: usize) -> usize {
    let message = sim.world.ledger.next_id();
    sim.act(from, Action::Send { to, tag: 0, len: 8 });
    message
}

fn delivers(sim: &mut Simulation, from: usize, to: usize) -> bool {
    let message = send(sim, from, to);
    run_for(sim, 5 * SECOND);
    sim.world.ledger.is_delivered(message)
}

/// Node 0 moves, and its dials to node 1 vanish.
fn move_behind_firewall() -> Simulation {
    let mut sim = start();
    sim.act(0, Action::Add(1));
    sim.world.network.lock().closed_to_dials = vec![(0, 2), (0, 3)];
    roaming::change(&mut sim.world, 0);
    sim
}

#[test]
fn an_unused_peer_that_never_answers_is_left_as_it_was() {
    let mut sim = move_behind_firewall();
    let dials = |sim: &mut Simulation| {
        run_for(sim, LONG);
        sim.world.network.lock().tally.get(Count::DialDropped)
    };
    let made = dials(&mut sim);
    assert!(made > 0);
    assert_eq!(
        (dials(&mut sim), state(&mut sim, 0, 1)),
        (made, PeerState::Idle)
    );
}

#[test]
fn an_unused_peer_that_missed_the_first_call_gets_another() {
    let mut sim = move_behind_firewall();
    run_for(&mut sim, 8 * SECOND);
    sim.world.network.lock().closed_to_dials.clear();
    run_for(&mut sim, 20 * SECOND);
    assert!(delivers(&mut sim, 1, 0));
}

#[test]
fn a_peer_that_is_added_after_a_move_is_called_even_if_the_program_calls_nothing_more() {
    let mut sim = start();
    roaming::change(&mut sim.world, 0);
    run_for(&mut sim, 5 * SECOND);
    sim.act(0, Action::Add(1));
    // Only this wakes a progress thread that sleeps.
    assert!(sim.world.nodes[0].worker().is_urgent());
    run_for(&mut sim, SECOND);
    assert!(delivers(&mut sim, 1, 0));
}

#[test]
fn peers_are_called_for_a_long_outage_only_and_not_once_it_is_over() {
    for (outage, expected) in [
        (SECOND, PeerState::Idle),
        (8 * SECOND, PeerState::Connected),
    ] {
        let mut sim = start();
        sim.act(0, Action::Add(1));
        roaming::appear(&mut sim.world, 1);
        run_for(&mut sim, SECOND);
        let until = sim.world.now() + outage;
        roaming::take_away(&mut sim.world, 0, until);
        sim.world.agenda.inject(until, Injection::Appear(0));
        run_for(&mut sim, 20 * SECOND);
        sim.act(0, Action::Add(2));
        run_for(&mut sim, 20 * SECOND);
        assert_eq!(
            [1, 2].map(|it| state(&mut sim, 0, it)),
            [expected, PeerState::Idle]
        );
    }
}

#[test]
fn a_peer_that_was_removed_and_has_moved_is_found_by_its_new_card() {
    let mut sim = start();
    assert!(delivers(&mut sim, 1, 0));
    sim.act(1, Action::Remove(0));
    run_for(&mut sim, 5 * SECOND);
    roaming::change(&mut sim.world, 0);
    run_for(&mut sim, 5 * SECOND);
    sim.world.nodes[0].renew_card();
    sim.act(1, Action::Add(0));
    assert!(delivers(&mut sim, 1, 0));
}

#[test]
fn a_peer_in_use_that_could_not_tell_of_its_move_is_found_by_its_new_card() {
    let mut sim = start();
    assert!(delivers(&mut sim, 1, 0));
    sim.world.network.lock().closed_to_dials = vec![(0, 2), (0, 3)];
    roaming::change(&mut sim.world, 0);
    let message = send(&mut sim, 1, 0);
    run_for(&mut sim, 5 * SECOND);
    assert!(!sim.world.ledger.is_delivered(message));
    sim.world.nodes[0].renew_card();
    sim.act(1, Action::Add(0));
    run_for(&mut sim, 5 * SECOND);
    assert!(sim.world.ledger.is_delivered(message));
}

#[test]
fn a_port_that_the_first_survey_finds_changes_no_card_until_there_is_a_notice() {
    let mut sim = start();
    roaming::appear(&mut sim.world, 1);
    let discovery = SimulatedDiscovery {
        network: sim.world.network.clone(),
        node: 0,
        ports: 0..2,
    };
    // This takes the notice for what was so from the start.
    sim.world.nodes[0]
        .worker()
        .discover(Box::new(discovery))
        .unwrap();
    let look = |sim: &mut Simulation| {
        run_for(sim, 5 * SECOND);
        let node = &mut sim.world.nodes[0];
        (
            node.worker().module_list().modules.len(),
            node.worker().card() == node.card,
        )
    };
    assert_eq!(look(&mut sim), (2, true));
    sim.world.network.lock().give_notice(0);
    assert_eq!(look(&mut sim), (2, false));
}
