//! With the traffic over, every rail must come back and then the endpoints must fall asleep.

use bml_proto::{PeerState, RailState, RailStatus};
use btl_core::FaultKind;

use crate::simulator::clock::{MILLISECOND, Micros, SECOND};
use crate::simulator::network::{Network, State, far};
use crate::simulator::node::Node;
use crate::simulator::roaming;
use crate::simulator::simulation::Simulation;
use crate::simulator::tally::Count;
use crate::simulator::world::World;

/// How long anything may take on a healed network: more than the peer timeout and every back-off.
pub const TIMEOUT: Micros = 120 * SECOND;
/// Idle endpoints are watched for two rounds of echoes.
const WATCHED: Micros = 4 * SECOND;
/// In that time an endpoint may wake so often for its own timers.
const WAKE_UPS_OF_A_NODE: u64 = 16;
/// Each end of a connection adds the two echoes that arrive, and its share of the timers for them.
const WAKE_UPS_OF_AN_END: u64 = 3;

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
        let rests = !all_reachable || only_probes(sim);
        let (rails, wiring) = (check_rails(&mut sim.world, pairs), check_wiring(&sim.world));
        if rails.is_ok() && wiring.is_ok() && rests {
            return pairs
                .iter()
                .for_each(|pair| check_agreement(&mut sim.world, *pair));
        }
        if sim.world.now() >= deadline {
            require!(Completion, rails.is_ok(), "{rails:?}");
            require!(Wiring, wiring.is_ok(), "{wiring:?}");
            require!(Rest, rests, "the endpoints do not fall asleep");
        }
        pause *= 2;
    }
}

/// Whether, for a while, the endpoints send nothing but echoes, and seldom wake.
fn only_probes(sim: &mut Simulation) -> bool {
    let counts = |sim: &Simulation| {
        let chatter = sim.world.network.lock().tally.get(Count::Chatter);
        (chatter, sim.world.tally.get(Count::WakeUp))
    };
    let (chatter, wake_ups) = counts(sim);
    sim.run_until(sim.world.now() + WATCHED);
    let ends = sim.world.network.lock().open_ends().count() as u64;
    let nodes = sim.world.nodes.len() as u64;
    let allowed = wake_ups + WAKE_UPS_OF_A_NODE * nodes + WAKE_UPS_OF_AN_END * ends;
    counts(sim).0 == chatter && counts(sim).1 <= allowed
}

/// Both ends of a pair must have the same rails in the same order, whatever they heard when.
fn check_agreement(world: &mut World, (a, b): (usize, usize)) {
    let [ours, theirs] = [(a, b), (b, a)].map(|(n, other)| {
        let peer = (world.nodes[n].peer_of(other)).expect("the pair was reunited");
        let status = world.nodes[n].worker().status(peer).expect("it is known");
        let (crossed, rails): (Vec<_>, Vec<_>) =
            (status.rails.into_iter()).partition(|rail| is_crossed(world, (n, other), rail));
        world.tally.add(Count::Crossed, crossed.len() as u64);
        roaming::count_reused_ids(world, n);
        let names = rails.into_iter().map(|it| (Some(it.local), it.remote));
        Vec::from_iter(names.map(|(own, far)| if n == a { (own, far) } else { (far, own) }))
    });
    require!(
        Wiring,
        ours == theirs,
        "n{a} has {ours:?}, and n{b} has {theirs:?}"
    );
}

fn time_out_dead_connections(net: &mut Network) {
    for end in net.open_ends().collect::<Vec<_>>() {
        if net.is_silently_dead(end) {
            net.sever(end, FaultKind::Failed);
        }
    }
}

/// Whether a rail joins two subnets. If the nodes are alike, that is only a last resort.
fn is_crossed(world: &World, (n, other): (usize, usize), rail: &RailStatus) -> bool {
    let net = world.network.lock();
    let subnet = |node: usize, label: &str| {
        let mut ports = net.ports[world.nodes[node].ports()].iter();
        let port = ports.find(|it| {
            label
                .split_once(':')
                .is_some_and(|(_, name)| name == it.info().name)
        });
        port.map(|it| it.hardware.subnet)
    };
    subnet(n, &rail.local) != rail.remote.as_ref().and_then(|it| subnet(other, it))
}

/// Leaves out the rails that enough better ones of their transport cover for. Those must be idle.
fn without_reserves<'a>(
    world: &World,
    (n, other): (usize, usize),
    rails: Vec<&'a RailStatus>,
) -> Result<Vec<&'a RailStatus>, String> {
    let net = world.network.lock();
    let most_at = |node: usize, label: &str| {
        let infos = net.ports[world.nodes[node].ports()]
            .iter()
            .map(|it| it.info());
        let own = infos.filter(|it| {
            label
                .split_once(':')
                .is_some_and(|(_, name)| name == it.name)
        });
        own.map(|it| it.limits.most_rails).min().unwrap_or(u8::MAX)
    };
    let mut needed: Vec<&RailStatus> = Vec::new();
    for rail in rails {
        let most =
            most_at(n, &rail.local).min(most_at(other, rail.remote.as_deref().unwrap_or("")));
        let better = needed.iter().filter(|it| it.component == rail.component);
        if better.count() < most.into() {
            needed.push(rail);
        } else if rail.state != RailState::Idle {
            return Err(format!("n{n} still has its reserve {rail:?}"));
        }
    }
    Ok(needed)
}

/// Each pair's best rail is active, the last resorts are idle, and the others are active or standing by.
fn check_rails(world: &mut World, pairs: &[(usize, usize)]) -> Result<(), String> {
    for (n, other) in pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        if world.scenario.roaming.is_some() {
            roaming::check_modules(world, n)?;
        }
        let peer = world.nodes[n]
            .peer_of(other)
            .expect("the pair was reunited");
        let status = world.nodes[n].worker().status(peer).expect("it is known");
        let (crossed, rails): (Vec<_>, Vec<_>) = (status.rails.iter()).partition(|rail| {
            is_crossed(world, (n, other), rail)
                && (rail.state == RailState::Idle || !world.scenario.uneven)
        });
        if crossed.iter().any(|rail| rail.state != RailState::Idle) {
            return Err(format!("n{n} still uses {crossed:?}"));
        }
        let rails = without_reserves(world, (n, other), rails)?;
        let mut states: Vec<_> = rails.iter().map(|rail| rail.state).collect();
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
