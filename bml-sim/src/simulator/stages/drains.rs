//! Scripted runs in which node 0, or both ends of a pair, drain one of two rails.

use bml_proto::{DrainProgress, Error, PeerState, RailState};

use super::healing;
use crate::simulator::agenda::Action;
use crate::simulator::clock::{MILLISECOND, Micros, SECOND};
use crate::simulator::network::{Blockage, Flavour};
use crate::simulator::roaming;
use crate::simulator::scenario::Scenario;
use crate::simulator::simulation::Simulation;

/// Every test is over by then.
const LATE: Micros = 200 * SECOND;

/// Nodes 0 and 1 have exchanged messages.
fn start(seed: u64, adjust: fn(&mut Scenario)) -> Simulation {
    let mut sim = Simulation::new(seed, false, adjust);
    (0..sim.world.nodes.len()).for_each(|n| sim.act(n, Action::Drain));
    assert!(delivers(&mut sim, 0, 1) && delivers(&mut sim, 1, 0));
    sim
}

/// Such pairs with each kind of rails, and several seeds.
fn pairs() -> impl Iterator<Item = Simulation> {
    use Flavour::{Rdma, Stream};
    let kinds: [fn(&mut Scenario); 3] = [
        |it| it.make_plain(2, 2, &[(Stream, 0), (Stream, 1)]),
        |it| it.make_plain(2, 2, &[(Rdma, 0), (Stream, 1)]),
        |it| it.make_plain(2, 2, &[(Rdma, 0), (Rdma, 1)]),
    ];
    (0..8).flat_map(move |seed| kinds.map(|kind| start(seed, kind)))
}

fn run_for(sim: &mut Simulation, time: Micros) {
    sim.run_until(sim.world.now() + time);
}

fn delivers(sim: &mut Simulation, from: usize, to: usize) -> bool {
    let message = sim.world.ledger.next_id();
    sim.act(
        from,
        Action::Send {
            to,
            tag: 0,
            len: 3000,
        },
    );
    run_for(sim, 10 * SECOND);
    sim.world.ledger.is_delivered(message)
}

fn label(sim: &mut Simulation, n: usize, module: usize) -> Vec<String> {
    vec![sim.world.nodes[n].worker().module_list().modules[module].label()]
}

/// Has each of these nodes drain its module at once. Returns their refusals.
fn drain(sim: &mut Simulation, orders: &[(usize, usize)]) -> Vec<Error> {
    let (mut left, mut refusals) = (Vec::new(), Vec::new());
    for &(n, module) in orders {
        let labels = label(sim, n, module);
        sim.world.nodes[n]
            .worker()
            .begin_drain("it", labels)
            .unwrap();
        left.push((n, false));
    }
    let deadline = sim.world.now() + 10 * SECOND;
    while !left.is_empty() {
        let now = sim.world.now();
        left.retain_mut(|(n, is_applied)| {
            let node = &mut sim.world.nodes[*n];
            node.wake_by(now);
            match node.worker().poll_drain() {
                DrainProgress::Waiting(_) if now < deadline => return true,
                DrainProgress::Done if !std::mem::replace(is_applied, true) => {
                    node.worker().apply_drain();
                    return true;
                }
                DrainProgress::Done => node.worker().end_drain(true),
                DrainProgress::Waiting(error) | DrainProgress::Refused(error) => {
                    node.worker().end_drain(false);
                    refusals.push(error);
                }
            }
            false
        });
        run_for(sim, 5 * MILLISECOND);
    }
    refusals
}

fn undrain(sim: &mut Simulation, n: usize) {
    let (now, node) = (sim.world.now(), &mut sim.world.nodes[n]);
    let labels = node.worker().drained(Some("it"));
    node.worker().begin_undrain(labels).unwrap();
    node.worker().end_drain(true);
    node.wake_by(now);
}

/// With all undrained and repaired, every rail must come back.
fn finish(mut sim: Simulation) {
    sim.run_until(LATE);
    (0..2).for_each(|n| undrain(&mut sim, n));
    healing::run(&mut sim);
}

/// The state of the rail between the two nodes' modules with this id.
fn state(sim: &mut Simulation, (n, other): (usize, usize), module: usize) -> RailState {
    let (ours, theirs) = (label(sim, n, module).pop(), label(sim, other, module).pop());
    let peer = sim.world.nodes[n].peer_of(other).unwrap();
    let rails = sim.world.nodes[n].worker().status(peer).unwrap().rails;
    let mut rails = rails.into_iter();
    rails
        .find(|it| Some(&it.local) == ours.as_ref() && it.remote == theirs)
        .unwrap()
        .state
}

/// Nothing passes that rail's ports, and nothing is reported.
fn cut(sim: &mut Simulation, module: usize, until: Micros) {
    for node in &sim.world.nodes {
        let port = node.ports().start + module;
        sim.world
            .network
            .lock()
            .block(Blockage::total(port, true, until));
    }
}

#[test]
fn a_rail_that_is_cut_while_drained_causes_no_event_and_returns_at_once() {
    for mut sim in pairs() {
        assert!(drain(&mut sim, &[(0, 0)]).is_empty());
        let until = sim.world.now() + 20 * SECOND;
        cut(&mut sim, 0, until);
        assert!(delivers(&mut sim, 0, 1) && delivers(&mut sim, 1, 0));
        assert_eq!(
            [(0, 1), (1, 0)].map(|it| state(&mut sim, it, 0)),
            [RailState::Drained; 2]
        );
        undrain(&mut sim, 0);
        run_for(&mut sim, 100 * MILLISECOND);
        let is_back = |state| matches!(state, RailState::Active | RailState::Standby);
        assert!(is_back(state(&mut sim, (0, 1), 0)) && is_back(state(&mut sim, (1, 0), 0)));
        finish(sim);
    }
}

#[test]
fn a_drained_rail_is_the_last_resort_until_another_is_back() {
    for (turn, mut sim) in pairs().enumerate() {
        assert!(drain(&mut sim, &[(0, 0)]).is_empty());
        sim.world.excuses.disturb(0, None);
        let until = sim.world.now() + 11 * SECOND;
        cut(&mut sim, 1, until);
        assert!(delivers(&mut sim, turn % 2, 1 - turn % 2), "in run {turn}");
        assert_eq!(state(&mut sim, (0, 1), 0), RailState::Active);
        run_for(&mut sim, 60 * SECOND);
        assert_eq!(
            [0, 1].map(|it| state(&mut sim, (0, 1), it)),
            [RailState::Drained, RailState::Active]
        );
        finish(sim);
    }
}

#[test]
fn a_spare_that_has_died_unnoticed_is_no_alternative() {
    for mut sim in pairs() {
        sim.world.excuses.disturb(0, None);
        cut(&mut sim, 1, LATE);
        let refusals = drain(&mut sim, &[(0, 0)]);
        assert!(
            refusals[0].to_string().contains("last path to"),
            "{refusals:?}"
        );
        assert!(delivers(&mut sim, 1, 0));
        assert_eq!(state(&mut sim, (1, 0), 0), RailState::Active);
        finish(sim);
    }
}

#[test]
fn a_repeated_drain_tests_the_other_rail_again() {
    for mut sim in pairs() {
        assert!(drain(&mut sim, &[(0, 0)]).is_empty() && drain(&mut sim, &[(0, 0)]).is_empty());
        sim.world.excuses.disturb(0, None);
        cut(&mut sim, 1, LATE);
        assert_eq!(drain(&mut sim, &[(0, 0)]).len(), 1);
        assert_eq!(sim.world.nodes[0].worker().drained(None).len(), 1);
        finish(sim);
    }
}

#[test]
fn of_two_hosts_that_drain_different_rails_at_once_one_is_refused() {
    for mut sim in pairs() {
        assert_eq!(drain(&mut sim, &[(0, 0), (1, 1)]).len(), 1);
        assert!(delivers(&mut sim, 0, 1));
        let states = [0, 1].map(|it| state(&mut sim, (0, 1), it));
        assert!(states.contains(&RailState::Drained) && states.contains(&RailState::Active));
        finish(sim);
    }
}

#[test]
fn one_unused_rank_answers_for_its_host_and_the_others_hear_when_they_meet() {
    let mut sim = start(0, |it| {
        it.make_plain(9, 3, &[(Flavour::Stream, 0), (Flavour::Stream, 1)]);
        it.agrees_routes = true;
    });
    assert!(drain(&mut sim, &[(0, 0)]).is_empty());
    let worker = sim.world.nodes[0].worker();
    let mut hosts = Vec::new();
    for peer in worker.live_peers() {
        if worker.status(peer).unwrap().state == PeerState::Connected {
            hosts.push(peer % 3);
        }
    }
    hosts.sort_unstable();
    assert_eq!(hosts, [0, 1, 2]);
    sim.world
        .network
        .lock()
        .block(Blockage::total(0, true, LATE));
    for other in 1..9 {
        let (from, to) = [(0, other), (other, 0)][other % 2];
        assert!(delivers(&mut sim, from, to));
        assert_eq!(state(&mut sim, (other, 0), 0), RailState::Drained);
    }
}

#[test]
fn an_unused_rank_that_only_the_drained_rail_reaches_is_named() {
    let mut sim = start(0, |it| {
        it.make_plain(3, 3, &[(Flavour::Stream, 0), (Flavour::Stream, 1)]);
        it.agrees_routes = true;
    });
    sim.world.excuses.disturb(2, None);
    sim.world
        .network
        .lock()
        .block(Blockage::total(5, true, LATE));
    let towards = Some(4);
    (sim.world.network.lock()).block(Blockage {
        towards,
        ..Blockage::total(1, true, LATE)
    });
    let refusals = drain(&mut sim, &[(0, 0)]);
    assert_eq!(refusals[0].peer().map(|it| it.index()), Some(2));
    assert_eq!(state(&mut sim, (1, 0), 0), RailState::Active);
}

#[test]
fn a_peer_whose_card_leads_only_to_the_drained_port_is_told_of_another() {
    let mut sim = Simulation::new(0, false, Scenario::make_plain_roaming);
    (1..6).for_each(|port| roaming::appear(&mut sim.world, port));
    (0..3).for_each(|n| sim.act(n, Action::Drain));
    sim.act(0, Action::Add(1));
    run_for(&mut sim, 5 * SECOND);
    assert!(drain(&mut sim, &[(0, 0)]).is_empty());
    roaming::take_away(&mut sim.world, 0, LATE);
    sim.act(0, Action::Add(2));
    run_for(&mut sim, SECOND);
    assert!(delivers(&mut sim, 1, 0) && delivers(&mut sim, 2, 0));
}

#[test]
fn a_drain_outlasts_its_module() {
    let mut sim = Simulation::new(0, false, Scenario::make_plain_roaming);
    (1..6).for_each(|port| roaming::appear(&mut sim.world, port));
    (0..3).for_each(|n| sim.act(n, Action::Drain));
    run_for(&mut sim, 5 * SECOND);
    assert!(drain(&mut sim, &[(0, 1)]).is_empty());
    let since = |sim: &mut Simulation| sim.world.nodes[0].worker().module_list().modules[1].since;
    let (before, until) = (since(&mut sim), sim.world.now() + 5 * SECOND);
    roaming::take_away(&mut sim.world, 1, until);
    sim.run_until(until);
    sim.world.network.lock().ports[1].move_ip();
    roaming::appear(&mut sim.world, 1);
    run_for(&mut sim, SECOND);
    assert!(since(&mut sim) > before && delivers(&mut sim, 0, 1));
    assert_eq!(state(&mut sim, (0, 1), 1), RailState::Drained);
    undrain(&mut sim, 0);
    run_for(&mut sim, SECOND);
    assert!(matches!(
        state(&mut sim, (0, 1), 1),
        RailState::Active | RailState::Standby
    ));
}
