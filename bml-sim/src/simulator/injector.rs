//! The fault injector: what goes wrong, and when.

use btl_core::{Event, Fault, FaultKind};
use fastrand::Rng;

use super::agenda::{Action, Injection};
use super::application::Application;
use super::clock::{MILLISECOND, Micros};
use super::maintenance;
use super::malformed;
use super::network::{Blockage, Corruption, Flavour, PHASES, State, far};
use super::random::{one_in, pick};
use super::roaming;
use super::tally::Count;
use super::world::World;

#[derive(Default)]
pub struct Injector {
    calm_at: Micros,
    /// The longest that a process is preempted for while the hosts are crowded.
    longest_preemption: Micros,
}

impl Injector {
    /// When every fault so far is over.
    pub fn calm_at(&self) -> Micros {
        self.calm_at
    }

    /// Plans faults and sets traps for traffic that goes on for `span`.
    pub fn plan(&mut self, world: &mut World, span: Micros) {
        // A gentle run has only pauses and goodbyes, so any failover in it is a false one.
        let (size, gentle) = (world.nodes.len(), one_in(&mut world.rng, 6));
        if one_in(&mut world.rng, if gentle { 2 } else { 8 }) {
            let at = world.rng.u64(..span) * u64::from(world.rng.bool());
            world.agenda.inject(at, Injection::Crowd);
        }
        for _ in 0..world.rng.usize(1..=3 + size) {
            if let Some((phase, packets)) = plan_one(world, span, gentle)
                && !gentle
                && (phase != Count::DuringGoodbye || world.rng.bool())
            {
                let spared = world.rng.u32(..packets);
                world.network.lock().traps.set(phase, spared);
            }
        }
        if !gentle && world.tally.get(Count::AccessRun) > 0 {
            let spared = pick(&mut world.rng, &[0, 1, 2, 4, 8]);
            world.network.lock().traps.set(Count::DuringAccess, spared);
        }
        // Traps need time to spring after the last call.
        self.calm_at = span + 100 * MILLISECOND;
        roaming::plan(world, span);
        maintenance::plan(world, span);
        // With no agreement, the card of a failed module still names its listener, which refuses.
        for port in &world.network.lock().ports {
            if port.hardware.fails_activation && !world.scenario.agrees_routes {
                world.excuses.mark(port.hardware.node, None, |pair| {
                    (pair.disturbed, pair.fragile) = (true, true)
                });
            }
        }
    }

    /// Plans the fault for a trap that a packet from `end` has sprung.
    pub fn spring(&self, world: &mut World, phase: Count, end: usize) {
        world.tally.note(phase);
        let latency = world.network.lock().port_of(end).hardware.latency;
        let hops = match phase {
            Count::DuringFrame => 3,
            _ => pick(&mut world.rng, &[0, 0, 1, 2]),
        };
        let at = world.now() + latency * hops;
        let end = pick(&mut world.rng, &[end, far(end)]);
        world.agenda.inject(at, Injection::Strike(Some(end)));
    }

    pub fn inject(&mut self, world: &mut World, app: &mut Application, injection: Injection) {
        match injection {
            Injection::Strike(end) => {
                if let Some(end) = end.or_else(|| any_open_end(world)) {
                    self.strike(world, app, end);
                }
            }
            Injection::Pause(node) => self.pause(world, node),
            Injection::Crowd => self.crowd(world),
            Injection::Vanish(port) => {
                let until = self.fault_end(world);
                roaming::vanish(world, port, until);
            }
            Injection::Appear(port) => roaming::appear(world, port),
            Injection::Change(port) => roaming::change(world, port),
            Injection::PortUp(port) => {
                let net = &mut *world.network.lock();
                net.ports[port].set_down(false);
                if net.ports[port].is_open() {
                    net.report_port_event(port, Event::PortUp);
                }
            }
        }
    }

    /// Resets some connection, or blocks its port. Returns how long the fault lasts.
    pub fn break_any_path(&mut self, world: &mut World) -> Micros {
        let Some(end) = any_open_end(world) else {
            return 0;
        };
        let port = world.network.lock().end(end).port;
        let (node, _) = world.network.lock().nodes_of(end);
        world.excuses.disturb(node, None);
        match world.rng.bool() {
            true => reset(world, end),
            false => self.block(world, port, None),
        }
        self.calm_at.saturating_sub(world.now())
    }

    /// Draws how long a process on a crowded host is preempted for.
    pub fn preemption(&self, rng: &mut Rng) -> Micros {
        1 + rng.u64(..self.longest_preemption)
    }

    fn strike(&mut self, world: &mut World, app: &mut Application, end: usize) {
        let [port, far_port] = [end, far(end)].map(|end| world.network.lock().end(end).port);
        let (node, other) = world.network.lock().nodes_of(end);
        let is_stream = world.network.lock().ports[port].hardware.flavour == Flavour::Stream;
        match world.rng.u32(..100) {
            0..10 | 28..36 if is_stream => self.corrupt(world, node, port),
            0..28 => {
                world.excuses.disturb(node, Some(other));
                reset(world, end);
            }
            28..70 => {
                let one_path = world.rng.bool();
                world.excuses.disturb(node, one_path.then_some(other));
                self.block(world, port, one_path.then_some(far_port));
            }
            70..76 => {
                world.excuses.disturb(node, Some(other));
                garble(world, end);
            }
            76..84 => self.take_port_down(world, node, port),
            84..88 => self.lose_device(world, node, port),
            88..96 => self.pause(world, node),
            _ => kill(world, app, node),
        }
    }

    /// Draws when a fault that begins now is over.
    fn fault_end(&mut self, world: &mut World) -> Micros {
        let until = world.now() + duration(&mut world.rng);
        self.calm_at = self.calm_at.max(until);
        until
    }

    fn block(&mut self, world: &mut World, port: usize, towards: Option<usize>) {
        let directions = [(true, true), (true, false), (false, true)];
        let (inward, outward) = pick(&mut world.rng, &directions);
        let swallows = one_in(&mut world.rng, 3);
        let count = match (swallows, inward && outward) {
            (false, true) => Count::Stall,
            (false, false) => Count::OneWayStall,
            (true, true) => Count::Loss,
            (true, false) => Count::OneWayLoss,
        };
        let blockage = Blockage {
            port,
            towards,
            inward,
            outward,
            swallows,
            until: self.fault_end(world),
            back_off: pick(&mut world.rng, &[0, 0, 200, 2000]) * MILLISECOND,
            counts_as: Some(count),
        };
        self.calm_at = self.calm_at.max(blockage.until + blockage.back_off);
        trace!(world.clock, "FAULT: {blockage:?}");
        world.network.lock().block(blockage);
    }

    fn corrupt(&mut self, world: &mut World, node: usize, port: usize) {
        world.excuses.disturb(node, None);
        let corruption = Corruption {
            until: self.fault_end(world),
            one_packet_in: pick(&mut world.rng, &[1, 3, 20]),
            only_payloads: world.rng.bool(),
        };
        trace!(world.clock, "FAULT: port {port} has {corruption:?}");
        world.network.lock().ports[port].corruption = corruption;
    }

    fn take_port_down(&mut self, world: &mut World, node: usize, port: usize) {
        let mut net = world.network.lock();
        if !net.ports[port].is_open() || net.ports[port].set_down(true) {
            return;
        }
        trace!(world.clock, "FAULT: port {port} of n{node} is down");
        net.report_port_event(port, Event::PortDown(Fault::failed("no carrier")));
        drop(net);
        world.tally.note(Count::PortDown);
        world.excuses.disturb(node, None);
        let (until, swallows) = (self.fault_end(world), world.rng.bool());
        (world.network.lock()).block(Blockage::total(port, swallows, until));
        world.agenda.inject(until, Injection::PortUp(port));
    }

    fn lose_device(&mut self, world: &mut World, node: usize, port: usize) {
        let mut net = world.network.lock();
        if net.ports[port].hardware.flavour != Flavour::Rdma
            || !net.ports[port].is_active()
            || std::mem::replace(&mut world.nodes[node].suspended, true)
        {
            return;
        }
        trace!(
            world.clock,
            "FAULT: the device of port {port} of n{node} is gone"
        );
        net.report_port_event(port, Event::Failed(Fault::failed("the device is gone")));
        drop(net);
        world.tally.note(Count::DeviceLost);
        world.excuses.disturb(node, None);
        let until = self.fault_end(world);
        (world.network.lock()).block(Blockage::total(port, true, until));
        world.agenda.act(until, node, Action::Resume(Flavour::Rdma));
    }

    fn pause(&mut self, world: &mut World, node: usize) {
        if world.nodes[node].is_alive() && world.nodes[node].paused_until() <= world.now() {
            let until = self.fault_end(world);
            trace!(world.clock, "FAULT: n{node} is paused until {until}");
            world.nodes[node].pause_until(until);
            world.tally.note(Count::Pause);
            excuse_absence(world, node, until);
        }
    }

    /// For a while, every process is preempted again and again.
    fn crowd(&mut self, world: &mut World) {
        let until = world.now() + pick(&mut world.rng, &[500, 2000, 10_000]) * MILLISECOND;
        trace!(world.clock, "FAULT: the hosts are crowded until {until}");
        let longest = pick(&mut world.rng, &[20, 150, 400, 1000]) * MILLISECOND;
        self.calm_at = self.calm_at.max(until + longest);
        self.longest_preemption = longest;
        world.network.lock().crowded_until = until;
        (0..world.nodes.len()).for_each(|node| excuse_absence(world, node, until + longest));
    }
}

/// Plans one fault or goodbye. May return a phase to set a trap for, and its length in packets.
fn plan_one(world: &mut World, span: Micros, gentle: bool) -> Option<(Count, u32)> {
    use Flavour::{Rdma, SharedMemory, Stream};
    let (size, rng, agenda) = (world.nodes.len(), &mut world.rng, &mut world.agenda);
    let (at, node) = (rng.u64(..span), rng.usize(..size));
    let other = (node + rng.usize(1..size)) % size;
    match rng.u32(..if gentle { 30 } else { 100 }) {
        0..16 => agenda.inject(at, Injection::Pause(node)),
        16..26 => {
            agenda.act(at, node, Action::Remove(other));
            for (from, to) in [(node, other), (other, node)] {
                let (later, tag, len) = (at + duration(rng), 0, 200);
                agenda.act(later, from, Action::Add(to));
                agenda.act(later, from, Action::Send { to, tag, len });
            }
            return Some((Count::DuringGoodbye, 2));
        }
        26..30 => {
            let exits = !gentle && one_in(rng, 3);
            agenda.act(at, node, if exits { Action::Exit } else { Action::Close });
            return Some((Count::DuringGoodbye, 2));
        }
        30..36 => {
            let flavour = pick(rng, &[Rdma, Rdma, Stream, SharedMemory]);
            agenda.act(at, node, Action::Suspend(flavour, duration(rng)));
        }
        36..45 => agenda.inject(at, Injection::Strike(None)),
        _ => return Some(pick(rng, &PHASES)),
    }
    None
}

fn duration(rng: &mut Rng) -> Micros {
    let most = pick(rng, &[1, 40, 200, 200, 200, 600, 1500, 5000]);
    1 + rng.u64(..most * MILLISECOND)
}

fn any_open_end(world: &mut World) -> Option<usize> {
    let ends: Vec<_> = world.network.lock().open_ends().collect();
    world.rng.choice(ends)
}

/// Breaks an end. The far one learns of it at once, when this one is closed, or only by sending.
fn reset(world: &mut World, end: usize) {
    let net = &mut *world.network.lock();
    if !net.end(end).is_live() {
        return;
    }
    trace!(world.clock, "FAULT: {} is reset", net.name(end));
    world.tally.note(Count::Reset);
    if world.rng.bool() {
        let port = net.end(end).port;
        net.ports[port].inbox.discard_data_of(end);
    }
    net.sever(end, FaultKind::Failed);
    match world.rng.u32(..3) {
        0 => net.sever(far(end), FaultKind::Failed),
        1 => net.mute(end),
        _ => {}
    }
}

/// Has an end send a frame that no correct peer could.
fn garble(world: &mut World, end: usize) {
    let frame = malformed::frame(&mut world.rng);
    let net = &mut *world.network.lock();
    if net.end(end).state == State::Connected {
        trace!(world.clock, "FAULT: {} sends garbage", net.name(end));
        net.send_garbage(end, frame);
    }
}

/// Allows for the deadlines that a node may miss if it does not run until then.
fn excuse_absence(world: &mut World, node: usize, until: Micros) {
    let time = until - world.now();
    world.excuses.mark(node, None, |pair| {
        pair.may_miss_goodbye |= time > 50 * MILLISECOND;
        pair.may_miss_connect |= time > 2500 * MILLISECOND;
    });
    if world.scenario.short_peer_timeout {
        world.excuses.disturb(node, None);
    }
}

/// Ends a process. If its host crashes too, no peer is told.
fn kill(world: &mut World, app: &mut Application, node: usize) {
    if !world.nodes[node].is_alive() {
        return;
    }
    let crash = one_in(&mut world.rng, 3);
    trace!(world.clock, "FAULT: n{node} is killed; silently: {crash}");
    (world.tally).note(if crash { Count::Crash } else { Count::Kill });
    (world.excuses).mark(node, None, |pair| {
        (pair.disturbed, pair.may_end) = (true, true)
    });
    for port in world.nodes[node].ports() {
        let net = &mut *world.network.lock();
        if crash {
            net.block(Blockage::total(port, true, Micros::MAX));
        }
        let kind = match net.ports[port].hardware.flavour {
            Flavour::SharedMemory => FaultKind::ProcessExited,
            // A process with unread data sends a reset.
            flavour => pick(
                &mut world.rng,
                &[flavour.orderly_close(), FaultKind::Failed],
            ),
        };
        for end in net.ports[port].ends().collect::<Vec<_>>() {
            net.hang_up(end, kind);
        }
        net.ports[port].registrations.clear();
    }
    app.exit(world, node);
}
