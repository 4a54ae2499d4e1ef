//! With the traffic over, every rail must come back and then the endpoints must fall asleep.

use bml_proto::{PeerState, RailState};
use btl_core::FaultKind;

use crate::simulator::clock::{MILLISECOND, Micros, SECOND};
use crate::simulator::network::{Network, State, far};
use crate::simulator::node::Node;
use crate::simulator::simulation::Simulation;
use crate::simulator::world::World;

/// How long anything may take on a healed network: more than the peer timeout and every back-off.
pub const TIMEOUT: Micros = 120 * SECOND;

/// `pairs` are the nodes that must be connected.
pub fn run(sim: &mut Simulation, pairs: &[(usize, usize)]) {
    let world = &sim.world;
    trace!(
        world.clock,
        "keep-alives end the connections that nothing else would"
    );
    time_out_dead_connections(&mut world.network.lock());
    let (deadline, mut pause) = (world.now() + TIMEOUT, 200 * MILLISECOND);
    // A peer that cannot be reached is redialled for as long as nothing waits on it.
    let all_reachable = world.nodes.iter().all(Node::is_alive) && !world.scenario.uneven;
    loop {
        sim.run_until(sim.world.now() + pause);
        let (rails, wiring) = (check_rails(&mut sim.world, pairs), check_wiring(&sim.world));
        let rests = !all_reachable || sim.is_quiet();
        if rails.is_ok() && wiring.is_ok() && rests {
            return;
        }
        if sim.world.now() >= deadline {
            require!(Completion, rails.is_ok(), "{rails:?}");
            require!(Wiring, wiring.is_ok(), "{wiring:?}");
            require!(Rest, rests, "the endpoints do not fall asleep");
        }
        pause *= 2;
    }
}

fn time_out_dead_connections(net: &mut Network) {
    for end in net.open_ends().collect::<Vec<_>>() {
        if net.is_silently_dead(end) {
            net.sever(end, FaultKind::Failed);
        }
    }
}

/// Each pair's best rail is active, and the others are active or standing by.
fn check_rails(world: &mut World, pairs: &[(usize, usize)]) -> Result<(), String> {
    for (n, other) in pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        let peer = world.nodes[n]
            .peer_of(other)
            .expect("the pair was reunited");
        let status = world.nodes[n].worker().status(peer).expect("it is known");
        let mut states: Vec<_> = status.rails.iter().map(|rail| rail.state).collect();
        if world.scenario.few_descriptors || world.scenario.lazy_standbys {
            let standbys = states.split_off(1).into_iter();
            states.extend(standbys.filter(|state| *state != RailState::Idle));
        }
        let net = world.network.lock();
        let joins = |end: &usize| net.nodes_of(*end) == (n, other);
        let connections = net.open_ends().filter(joins).count();
        let back = status.state == PeerState::Connected
            && states[0] == RailState::Active
            && (states.iter()).all(|state| matches!(state, RailState::Active | RailState::Standby));
        if !back || connections != states.len() {
            return Err(format!(
                "n{n} has {connections} connections to n{other} and {states:?}"
            ));
        }
    }
    Ok(())
}

/// Every connection is established at both ends, and no two join the same ports.
fn check_wiring(world: &World) -> Result<(), String> {
    let (net, mut rails) = (world.network.lock(), Vec::new());
    for end in net.open_ends() {
        let (own, other) = net.nodes_of(end);
        if !world.nodes[other].is_open() || world.excuses.pair(own, other).unreachable {
            continue;
        }
        let (here, there) = (net.end(end), net.end(far(end)));
        if (here.state, there.state) != (State::Connected, State::Connected) {
            return Err(format!("{} has no partner", net.name(end)));
        }
        if rails.contains(&(here.port, there.port)) {
            return Err(format!("{} is a spare", net.name(end)));
        }
        rails.push((here.port, there.port));
    }
    Ok(())
}
