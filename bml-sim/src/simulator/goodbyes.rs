//! Scripted runs in which the only rail breaks while node 1 leaves.

use bml_proto::PeerState;
use btl_core::FaultKind;

use super::agenda::Action;
use super::clock::{MILLISECOND, Micros, SECOND};
use super::network::Blockage;
use super::scenario::Scenario;
use super::simulation::Simulation;

fn run_for(sim: &mut Simulation, time: Micros) {
    sim.run_until(sim.world.now() + time);
}

/// Node 1 has just received a message, and has not acknowledged it.
fn start() -> Simulation {
    let mut sim = Simulation::new(0, false, Scenario::make_one_rail);
    sim.world.excuses.disturb(0, None);
    sim.act(1, Action::Drain);
    for pause in [5 * SECOND, SECOND] {
        run_for(&mut sim, pause);
        let (message, to, tag, len) = (sim.world.ledger.next_id(), 1, 0, 8);
        sim.act(0, Action::Send { to, tag, len });
        let limit = sim.world.now() + SECOND;
        while !sim.world.ledger.is_delivered(message) {
            assert!(sim.step(limit));
        }
    }
    sim
}

/// Resets every connection, and lets nothing through for the `outage`.
fn break_rail(sim: &mut Simulation, outage: Micros) {
    let until = sim.world.now() + outage;
    let net = &mut *sim.world.network.lock();
    net.block(Blockage::total(0, true, until));
    for end in net.open_ends().collect::<Vec<_>>() {
        let port = net.end(end).port;
        net.ports[port].inbox.discard_data_of(end);
        net.sever(end, FaultKind::Failed);
    }
}

#[test]
fn the_sender_gets_its_acknowledgement_and_a_goodbye_whenever_the_rail_breaks() {
    let moments = [None, Some(0), Some(20), Some(100), Some(MILLISECOND)];
    for leaving in [Action::Close, Action::Remove(0)] {
        for (moment, outage) in moments.iter().flat_map(|it| [(it, 1), (it, 3 * SECOND)]) {
            let mut sim = start();
            if let Some(moment) = moment {
                sim.act(1, leaving);
                run_for(&mut sim, *moment);
                break_rail(&mut sim, outage);
            } else {
                break_rail(&mut sim, outage);
                run_for(&mut sim, 1);
                sim.act(1, leaving);
            }
            run_for(&mut sim, outage + 2 * SECOND);
            let case = format!("{leaving:?} at {moment:?}, out for {outage}");
            assert!(sim.app.calls().all_returned(), "{case}");
            let node = &mut sim.world.nodes[0];
            let peer = node.peer_of(1).unwrap();
            let state = node.worker().status(peer).unwrap().state;
            let loss = node.worker().acknowledge_loss(peer).err();
            assert!(
                state == PeerState::Closed && loss.is_none(),
                "{case}: {state:?}, {loss:?}"
            );
        }
    }
}

#[test]
fn a_peer_that_has_died_is_not_waited_for() {
    let mut sim = start();
    break_rail(&mut sim, 1);
    sim.app.exit(&mut sim.world, 0);
    sim.act(1, Action::Close);
    run_for(&mut sim, 100 * MILLISECOND);
    assert!(sim.app.calls().all_returned());
}

#[test]
fn a_rail_that_stays_broken_is_waited_for_until_the_close_timeout() {
    let mut sim = start();
    break_rail(&mut sim, 1000 * SECOND);
    sim.act(1, Action::Close);
    let timeout = sim.world.nodes[1].worker().settings().close_timeout;
    run_for(&mut sim, timeout.as_micros() as Micros + SECOND);
    assert!(sim.app.calls().all_returned());
}
