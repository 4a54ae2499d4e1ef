//! Ports that appear, vanish, and change their names or addresses.
//!
//! Only node 0 changes addresses. Two ends that both move while no path works need each other's new cards.

use bml_proto::DISCOVERY;
use bml_proto::route::module_list::ModuleState;
use btl_core::{Event, Fault, FaultKind};

use super::agenda::{Action, Injection};
use super::clock::{MILLISECOND, Micros};
use super::network::{Blockage, Flavour, Port};
use super::random::{one_in, pick};
use super::tally::Count;
use super::world::World;

const MOVER: usize = 0;

/// In the end every port is there.
pub fn plan(world: &mut World, span: Micros) {
    if world.scenario.roaming.is_none() {
        return;
    }
    // Surveys are 100 ms apart, and traffic may be over before that.
    let span = span + pick(&mut world.rng, &[0, 500, 3000]) * MILLISECOND;
    if world.scenario.kit[0].0 != Flavour::SharedMemory && one_in(&mut world.rng, 3) {
        plan_handover(world, span);
    }
    for (port, device) in world.network.lock().ports.iter().enumerate() {
        if !device.absent && device.describe().is_none() {
            continue;
        }
        let (rng, agenda) = (&mut world.rng, &mut world.agenda);
        if device.absent {
            agenda.inject(rng.u64(..span), Injection::Appear(port));
        }
        for _ in 0..pick(rng, &[0, 0, 1, 1, 3]) {
            let kinds = [Injection::Vanish, Injection::Vanish, Injection::Change];
            agenda.inject(rng.u64(..span), pick(rng, &kinds)(port));
        }
    }
}

/// Node 0 loses its first port with a long message under way, and only then gets another.
fn plan_handover(world: &mut World, span: Micros) {
    let (ports, at) = (
        world.nodes[MOVER].ports(),
        world.rng.u64(..span / 8 + 1) + MILLISECOND,
    );
    let send = |len| Action::Send { to: 1, tag: 0, len };
    world.agenda.act(0, MOVER, send(8));
    world.agenda.inject(at, Injection::Vanish(ports.start));
    world.agenda.act(at, MOVER, send(8000));
    if ports.len() > 1 {
        world
            .agenda
            .inject(at + 1, Injection::Appear(ports.start + 1));
    }
}

pub fn vanish(world: &mut World, port: usize, until: Micros) {
    if !take_away(world, port, until) {
        return;
    }
    if one_in(&mut world.rng, 3) {
        change(world, port);
    }
    world.agenda.inject(until, Injection::Appear(port));
}

/// False if the port was not there.
pub fn take_away(world: &mut World, port: usize, until: Micros) -> bool {
    let mut net = world.network.lock();
    let node = net.ports[port].hardware.node;
    if std::mem::replace(&mut net.ports[port].absent, true) {
        return false;
    }
    trace!(
        world.clock,
        "FAULT: port {port} of n{node} vanishes until {until}"
    );
    if net.ports[port].is_open() {
        net.report_port_event(port, Event::PortDown(Fault::failed("it was removed")));
        world.tally.note(Count::PortVanished);
    }
    net.block(Blockage::total(port, true, until));
    net.give_notice(node);
    drop(net);
    world.excuses.disturb(node, None);
    true
}

pub fn appear(world: &mut World, port: usize) {
    let net = &mut *world.network.lock();
    let node = net.ports[port].hardware.node;
    if !std::mem::take(&mut net.ports[port].absent) {
        return;
    }
    trace!(world.clock, "port {port} of n{node} appears");
    if net.ports[port].is_open() {
        net.report_port_event(port, Event::PortUp);
    }
    net.give_notice(node);
    // Traffic may move to it, with an event.
    world.excuses.mark(node, None, |pair| pair.disturbed = true);
}

/// A port changes either its name or its address, so that the other shows which one it is.
pub fn change(world: &mut World, port: usize) {
    let net = &mut *world.network.lock();
    let node = net.ports[port].hardware.node;
    net.give_notice(node);
    if node != MOVER || port % 3 == 1 {
        trace!(world.clock, "port {port} of n{node} is renamed");
        return net.ports[port].rename();
    }
    trace!(
        world.clock,
        "FAULT: port {port} of n{node} has another address"
    );
    net.ports[port].move_ip();
    world.nodes[node].has_moved = true;
    for end in net.ports[port].ends().collect::<Vec<_>>() {
        net.sever(end, FaultKind::Failed);
        net.mute(end);
    }
    world.excuses.disturb(node, None);
    // It can tell only the peers that it has added.
    for other in (0..world.nodes.len()).filter(|_| !world.scenario.agrees_routes) {
        world
            .excuses
            .mark(node, Some(other), |pair| pair.may_end = true);
    }
}

/// The node's descriptors that are readable, as a full poll takes them.
pub fn readable(world: &mut World, n: usize) -> u32 {
    let net = world.network.lock();
    let ports = &net.ports[world.nodes[n].ports()];
    if world.scenario.roaming.is_none() {
        return (ports.iter()).rfold(0, |set, port| {
            set << 1 | u32::from(port.inbox.is_readable())
        });
    }
    let modules = world.nodes[n].worker().module_list().modules.iter();
    let set = modules.rfold(0, |set, module| {
        let is_its = |port: &&Port| port.is_open() && port.module_name == module.info.name;
        let port = ports
            .iter()
            .find(is_its)
            .filter(|_| module.state != ModuleState::Retired);
        set << 1 | u32::from(port.is_some_and(|it| it.inbox.is_readable()))
    });
    set | u32::from(net.has_notice(n)) << DISCOVERY
}

/// With every port there, each must have one module, and its description must be current.
pub fn check_modules(world: &mut World, n: usize) -> Result<(), String> {
    let net = world.network.lock();
    let ports = &net.ports[world.nodes[n].ports()];
    let modules = world.nodes[n].worker().module_list();
    let bound = 2 * ports.len();
    require!(
        Bounded,
        modules.modules.len() <= bound,
        "n{n} has used over {bound} module ids"
    );
    let is_listed = |port: &Port| {
        (modules.modules.iter()).any(|it| it.info == *port.info() && it.state == ModuleState::Up)
    };
    match ports
        .iter()
        .find(|port| !port.is_open() || !is_listed(port))
    {
        Some(port) => Err(format!("n{n} has no module for {}", port.info().name)),
        None => Ok(()),
    }
}

/// Counts the modules that came later than one with a higher id, and so took a retired one's.
pub fn count_reused_ids(world: &mut World, n: usize) {
    let modules = &world.nodes[n].worker().module_list().modules;
    let reused = modules.windows(2).filter(|it| it[0].since > it[1].since);
    world.tally.add(Count::IdReused, reused.count() as u64);
}
