//! An operator who drains a port, takes it down, brings it back and undrains it. None of that excuses
//! an event.

use bml_proto::{DrainProgress, PeerState, RailState, RailStatus};
use btl_core::{Event, Fault};

use super::agenda::{Action, Injection, Maintenance};
use super::clock::{MILLISECOND, Micros, SECOND};
use super::network::{Blockage, Flavour};
use super::node::Node;
use super::random::{one_in, pick};
use super::tally::Count;
use super::world::World;

/// How long the operator waits for each step.
const PATIENCE: Micros = 3 * SECOND;
const LOOKS: u64 = 8;

/// In some runs, one or two operators set to work, often at the same moment.
pub fn plan(world: &mut World, span: Micros) {
    let rng = &mut world.rng.clone().fork();
    let mut at = rng.u64(..span);
    for _ in 0..pick(rng, &[0, 0, 0, 0, 1, 1, 2, 3]) {
        let n = rng.usize(..world.nodes.len());
        if let Some(port) = rng.choice(world.nodes[n].ports().take(world.scenario.kit.len())) {
            world
                .agenda
                .act(at, n, Action::Maintain(port, Maintenance::Begin));
        }
        at = pick(rng, &[at, at + 100, at + span / 3]);
    }
}

/// Does one step, and plans the next.
pub fn perform(world: &mut World, n: usize, port: usize, step: Maintenance) {
    let now = world.now();
    let next = match step {
        Maintenance::Begin => begin(world, n, port).then_some((now, Maintenance::Vet(now))),
        Maintenance::Vet(began) | Maintenance::Move(began) => follow(world, (n, port), step, began),
        Maintenance::Watch { until, carried } => {
            let carried = check(world, n, carried);
            let next = until.min(now + MILLISECOND + (until.saturating_sub(now)) / LOOKS * 3);
            Some(match now < until {
                true => (next, Maintenance::Watch { until, carried }),
                false => (now, Maintenance::Undrain),
            })
        }
        Maintenance::Undrain => {
            let worker = world.nodes[n].worker();
            let labels = worker.drained(Some(&port.to_string()));
            let is_busy = worker.begin_undrain(labels).is_err();
            if !is_busy {
                worker.end_drain(true);
            }
            is_busy.then_some((now + 50 * MILLISECOND, step))
        }
    };
    if let Some((at, step)) = next {
        world.agenda.act(at, n, Action::Maintain(port, step));
    }
}

/// The drain is named after the port, whose label may change.
fn begin(world: &mut World, n: usize, port: usize) -> bool {
    let net = world.network.lock();
    let (device, worker) = (&net.ports[port], world.nodes[n].worker());
    let label = format!(
        "{}:{}",
        device.hardware.flavour.component(),
        device.module_name
    );
    let is_new = device.is_open() && worker.drained(None).is_empty();
    drop(net);
    is_new && worker.begin_drain(&port.to_string(), vec![label]).is_ok()
}

fn follow(
    world: &mut World,
    (n, port): (usize, usize),
    step: Maintenance,
    began: Micros,
) -> Option<(Micros, Maintenance)> {
    let now = world.now();
    match (world.nodes[n].worker().poll_drain(), step) {
        (DrainProgress::Waiting(_), _) if now < began + PATIENCE => {
            return Some((now + 100 + (now - began) / 2, step));
        }
        (DrainProgress::Waiting(error) | DrainProgress::Refused(error), _) => {
            trace!(world.clock, "n{n} may not drain: {error}");
            world.tally.note(Count::DrainRefused);
        }
        // Another process on the host has refused.
        _ if one_in(&mut world.rng, 10) => world.tally.note(Count::DrainCalledOff),
        (DrainProgress::Done, Maintenance::Vet(_)) => {
            world.nodes[n].worker().apply_drain();
            return Some((now, Maintenance::Move(now)));
        }
        (DrainProgress::Done, _) => {
            trace!(world.clock, "n{n} has drained port {port}");
            world.nodes[n].worker().end_drain(true);
            world.tally.note(Count::Drained);
            let back = now + 1 + pick(&mut world.rng, &[0, 20, 300, 3000]) * MILLISECOND;
            let until = back + take_down(world, n, port, back);
            let carried = check(world, n, None);
            return Some((now, Maintenance::Watch { until, carried }));
        }
    }
    world.nodes[n].worker().end_drain(false);
    None
}

/// Returns how long the port needs to recover.
fn take_down(world: &mut World, n: usize, port: usize, until: Micros) -> Micros {
    let network = world.network.clone();
    let net = &mut *network.lock();
    let device = &mut net.ports[port];
    let has_cable = device.hardware.flavour != Flavour::SharedMemory && device.is_open();
    if !has_cable || device.absent || one_in(&mut world.rng, 4) {
        return 0;
    }
    if world.scenario.roaming.is_some() && world.rng.bool() {
        device.absent = true;
        net.report_port_event(port, Event::PortDown(Fault::failed("it was removed")));
        net.give_notice(n);
        world.agenda.inject(until, Injection::Appear(port));
    } else if world.rng.bool() && !device.set_down(true) {
        net.report_port_event(port, Event::PortDown(Fault::failed("no carrier")));
        world.agenda.inject(until, Injection::PortUp(port));
    }
    trace!(world.clock, "port {port} is serviced until {until}");
    net.block(Blockage::total(port, true, until));
    world.tally.note(Count::Serviced);
    // A peer that was unknown to the drain may have had no other way here, or be in mid-handshake.
    for other in (0..world.nodes.len()).filter(|it| *it != n) {
        if !knows(&mut world.nodes[n], other) || world.scenario.uneven {
            world.excuses.disturb(n, Some(other));
        }
    }
    SECOND
}

/// Whether the node has the other as a peer, and has not removed it.
fn knows(node: &mut Node, other: usize) -> bool {
    let status = (node.peer_of(other)).and_then(|peer| node.worker().status(peer).ok());
    status.is_some_and(|it| it.state != PeerState::Closed)
}

/// A drained rail carries nothing while another works. Returns what the drained rails have carried
/// for the undisturbed pairs, which must be what they had `before`.
fn check(world: &mut World, n: usize, before: Option<(u64, u32)>) -> Option<(u64, u32)> {
    let drained = world.nodes[n].worker().drained(None);
    let (mut bytes, mut pairs) = (0, 0);
    for peer in world.nodes[n].worker().live_peers() {
        let rails = world.nodes[n]
            .worker()
            .status(peer)
            .expect("it is live")
            .rails;
        let (out, others): (Vec<_>, Vec<_>) =
            rails.iter().partition(|it| drained.contains(&it.local));
        let is_last_resort = out.iter().any(|it| it.state == RailState::Active);
        let works = |state| {
            matches!(
                state,
                RailState::Active | RailState::Standby | RailState::Degraded
            )
        };
        require!(
            Drained,
            out.iter()
                .all(|it| matches!(it.state, RailState::Active | RailState::Drained))
                && !(is_last_resort && others.iter().any(|it| works(it.state))),
            "n{n} has {rails:?}"
        );
        world.tally.add(Count::LastResort, is_last_resort.into());
        let other = world.nodes[n].node_of(peer);
        let is_counted = |other: &usize| before.is_none_or(|(_, pairs)| pairs & 1 << other != 0);
        let is_calm = |other: &usize| {
            let pair = world.excuses.pair(n, *other);
            !(pair.disturbed || pair.may_end || pair.may_miss_connect)
        };
        if let Some(other) = other.filter(is_counted).filter(is_calm) {
            // What the peer has read counts as sent only when its receive ends.
            let sent = |it: &RailStatus| {
                it.bytes_sent * u64::from(it.component == Flavour::Stream.component())
            };
            bytes += out
                .iter()
                .map(|it| sent(it) + it.bytes_received)
                .sum::<u64>();
            pairs |= 1 << other;
        }
    }
    if let Some((was, _)) = before.filter(|(_, counted)| *counted == pairs) {
        require!(
            Drained,
            bytes == was,
            "n{n}'s drained rails went from {was} to {bytes} bytes"
        );
    }
    Some((bytes, pairs))
}
