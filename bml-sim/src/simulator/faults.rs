//! What goes wrong, and when.

use btl_core::{Event, Fault, FaultKind};

use super::application::Action;
use super::network::{Arrival, Flavour, State, far};
use super::scenario::{one_in, pick};
use super::tally::Count;
use super::traps::PHASES;
use super::wire::{Blockage, Origin, Packet};
use super::world::{Plan, World};
use super::{MILLISECOND, Micros};

#[derive(Debug, Clone, Copy)]
pub(super) enum Mishap {
    /// A fault of a connection, its path, its port or its process. Any end will do for `None`.
    Strike(Option<usize>),
    Pause(usize),
    Crowd,
    PortUp(usize),
}

impl World {
    /// Some runs have no fault but pauses and goodbyes, so that any failover in them is a false one.
    pub fn plan_faults(&mut self, span: Micros) {
        let (size, gentle) = (self.nodes.len(), one_in(&mut self.rng, 6));
        if one_in(&mut self.rng, if gentle { 2 } else { 8 }) {
            let at = self.rng.u64(..span) * u64::from(self.rng.bool());
            self.plan(at, Plan::Suffer(Mishap::Crowd));
        }
        for _ in 0..self.rng.usize(1..=3 + size) {
            let (at, node) = (self.rng.u64(..span), self.rng.usize(..size));
            let other = (node + self.rng.usize(1..size)) % size;
            let (phase, packets) = match self.rng.u32(..if gentle { 30 } else { 100 }) {
                0..16 => {
                    self.plan(at, Plan::Suffer(Mishap::Pause(node)));
                    continue;
                }
                16..26 => {
                    self.plan(at, Plan::Act(node, Action::Remove(other)));
                    for (node, other) in [(node, other), (other, node)] {
                        let later = at + self.duration();
                        self.plan(later, Plan::Act(node, Action::Add(other)));
                        self.plan(
                            later,
                            Plan::Act(
                                node,
                                Action::Send {
                                    to: other,
                                    tag: 0,
                                    len: 200,
                                },
                            ),
                        );
                    }
                    (Count::DuringGoodbye, 2)
                }
                26..30 => {
                    self.plan(at, Plan::Act(node, Action::Close));
                    (Count::DuringGoodbye, 2)
                }
                30..36 => {
                    let flavour = pick(
                        &mut self.rng,
                        &[
                            Flavour::Rdma,
                            Flavour::Rdma,
                            Flavour::Stream,
                            Flavour::Shared,
                        ],
                    );
                    let time = self.duration();
                    self.plan(at, Plan::Act(node, Action::Suspend(flavour, time)));
                    continue;
                }
                36..45 => {
                    self.plan(at, Plan::Suffer(Mishap::Strike(None)));
                    continue;
                }
                _ => pick(&mut self.rng, &PHASES),
            };
            if !gentle && (phase != Count::DuringGoodbye || self.rng.bool()) {
                let spared = self.rng.u32(..packets);
                self.network.lock().traps.set.push((phase, spared));
            }
        }
        // Traps need time to spring after the last call.
        self.calm_at = span + 100 * MILLISECOND;
        for node in 0..size {
            let net = self.network.lock();
            if net.ports[self.nodes[node].ports.clone()]
                .iter()
                .any(|port| port.fails_activation)
            {
                self.ledger.mark(node, None, |pair| {
                    // With no agreement, the card still names the listener, and it refuses.
                    pair.disturbed |= !self.scenario.roster;
                    pair.fragile |= !self.scenario.roster;
                });
            }
        }
    }

    pub fn spring(&mut self, phase: Count, end: usize) {
        self.tally.note(phase);
        let latency = self.network.lock().port_of(end).latency;
        let at = self.now
            + latency
                * match phase {
                    Count::DuringFrame => 3,
                    _ => pick(&mut self.rng, &[0, 0, 1, 2]),
                };
        let end = pick(&mut self.rng, &[end, far(end)]);
        self.plan(at, Plan::Suffer(Mishap::Strike(Some(end))));
    }

    fn duration(&mut self) -> Micros {
        let most = pick(&mut self.rng, &[1, 40, 200, 200, 200, 600, 1500, 5000]);
        1 + self.rng.u64(..most * MILLISECOND)
    }

    /// When a fault that begins now is over.
    fn fault_end(&mut self) -> Micros {
        let until = self.now + self.duration();
        self.calm_at = self.calm_at.max(until);
        until
    }

    pub fn disturb(&mut self, node: usize, other: Option<usize>) {
        let impatient = self.scenario.impatient;
        self.ledger.mark(node, other, |pair| {
            pair.disturbed = true;
            pair.may_end |= impatient || pair.fragile;
        });
    }

    pub fn suffer(&mut self, mishap: Mishap) {
        match mishap {
            Mishap::Strike(Some(end)) => self.strike(end),
            Mishap::Strike(None) => {
                let ends: Vec<_> = self.network.lock().open_ends().collect();
                self.rng
                    .choice(ends)
                    .into_iter()
                    .for_each(|end| self.strike(end));
            }
            Mishap::Pause(node) => self.pause(node),
            Mishap::Crowd => {
                let until = self.now + pick(&mut self.rng, &[500, 2000, 10_000]) * MILLISECOND;
                self.crowd(until);
            }
            Mishap::PortUp(port) => {
                let net = &mut *self.network.lock();
                net.ports[port].down = false;
                if net.ports[port].open {
                    net.report(port, Arrival::Event(None, Event::PortUp));
                }
            }
        }
    }

    fn strike(&mut self, end: usize) {
        let (port, node, other) = {
            let net = self.network.lock();
            (
                net.ends[end].port,
                net.port_of(end).node,
                net.port_of(far(end)).node,
            )
        };
        match self.rng.u32(..100) {
            0..28 => {
                self.disturb(node, Some(other));
                self.reset(end);
            }
            28..70 => {
                let towards = self
                    .rng
                    .bool()
                    .then(|| self.network.lock().ends[far(end)].port);
                self.disturb(node, towards.map(|_| other));
                self.block(port, towards);
            }
            70..76 => {
                self.disturb(node, Some(other));
                self.garble(end);
            }
            76..84 => self.take_port_down(node, port),
            84..88 => self.lose_device(node, port),
            88..96 => self.pause(node),
            _ => self.kill(node),
        }
    }

    pub fn reset(&mut self, end: usize) {
        let net = &mut *self.network.lock();
        if !matches!(net.ends[end].state, State::Connecting | State::Connected) {
            return;
        }
        trace!(net, "FAULT: {} is reset", net.name(end));
        self.tally.note(Count::Reset);
        if self.rng.bool() {
            let unread = |arrival: &Arrival| arrival.end() == Some(end) && arrival.is_data();
            net.ports[net.ends[end].port]
                .arrived
                .retain(|arrival| !unread(arrival));
        }
        net.sever(end, FaultKind::Failed);
        match self.rng.u32(..3) {
            0 => net.sever(far(end), FaultKind::Failed),
            1 => net.ends[end].mute = true,
            _ => {}
        }
    }

    pub fn block(&mut self, port: usize, towards: Option<usize>) {
        let (inward, outward) = pick(&mut self.rng, &[(true, true), (true, false), (false, true)]);
        let swallows = one_in(&mut self.rng, 3);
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
            until: self.fault_end(),
            back_off: pick(&mut self.rng, &[0, 0, 200, 2000]) * MILLISECOND,
            counts_as: Some(count),
        };
        self.calm_at = self.calm_at.max(blockage.until + blockage.back_off);
        trace!(self, "FAULT: {blockage:?}");
        self.network.lock().blockages.push(blockage);
    }

    fn black_out(&mut self, port: usize, swallows: bool, until: Micros) {
        self.network.lock().blockages.push(Blockage {
            port,
            towards: None,
            inward: true,
            outward: true,
            swallows,
            until,
            back_off: 0,
            counts_as: None,
        });
    }

    /// Has an end send a frame that no correct peer could.
    fn garble(&mut self, end: usize) {
        let bytes = super::malformed::frame(&mut self.rng);
        let net = &mut *self.network.lock();
        if net.ends[end].state == State::Connected {
            trace!(net, "FAULT: {} sends garbage", net.name(end));
            net.transmit(end, Packet::Frame(bytes, Origin::Garbage));
        }
    }

    fn take_port_down(&mut self, node: usize, port: usize) {
        let mut net = self.network.lock();
        if !net.ports[port].open || std::mem::replace(&mut net.ports[port].down, true) {
            return;
        }
        trace!(net, "FAULT: port {port} of n{node} is down");
        net.report(
            port,
            Arrival::Event(None, Event::PortDown(Fault::failed("no carrier"))),
        );
        drop(net);
        self.tally.note(Count::PortDown);
        self.disturb(node, None);
        let (until, swallows) = (self.fault_end(), self.rng.bool());
        self.black_out(port, swallows, until);
        self.plan(until, Plan::Suffer(Mishap::PortUp(port)));
    }

    fn lose_device(&mut self, node: usize, port: usize) {
        let mut net = self.network.lock();
        let flavour = net.ports[port].flavour;
        if flavour != Flavour::Rdma
            || !net.ports[port].active
            || !net.ports[port].open
            || std::mem::replace(&mut self.nodes[node].suspended, true)
        {
            return;
        }
        trace!(net, "FAULT: the device of port {port} of n{node} is gone");
        net.report(
            port,
            Arrival::Event(None, Event::Failed(Fault::failed("the device is gone"))),
        );
        drop(net);
        self.tally.note(Count::DeviceLost);
        self.disturb(node, None);
        let until = self.fault_end();
        self.black_out(port, true, until);
        self.plan(until, Plan::Act(node, Action::Resume(flavour)));
    }

    fn pause(&mut self, node: usize) {
        if self.nodes[node].engine.is_some() && self.nodes[node].paused_until <= self.now {
            self.nodes[node].paused_until = self.fault_end();
            trace!(
                self,
                "FAULT: n{node} is paused until {}", self.nodes[node].paused_until
            );
            self.tally.note(Count::Pause);
            self.excuse_absence(node, self.nodes[node].paused_until);
        }
    }

    /// Allows for the deadlines that a node may miss if it does not run until then.
    pub fn excuse_absence(&mut self, node: usize, until: Micros) {
        let time = until - self.now;
        self.ledger.mark(node, None, |pair| {
            pair.may_miss_goodbye |= time > 50 * MILLISECOND;
            pair.outlasted_head_start |= time > 2500 * MILLISECOND;
        });
        if self.scenario.impatient {
            self.disturb(node, None);
        }
    }

    fn kill(&mut self, node: usize) {
        if self.nodes[node].engine.is_none() {
            return;
        }
        let crash = one_in(&mut self.rng, 3);
        trace!(self, "FAULT: n{node} is killed; silently: {crash}");
        self.tally
            .note(if crash { Count::Crash } else { Count::Kill });
        self.ledger.mark(node, None, |pair| {
            (pair.disturbed, pair.may_end) = (true, true)
        });
        for port in self.nodes[node].ports.clone() {
            if crash {
                self.black_out(port, true, Micros::MAX);
            }
            let net = &mut *self.network.lock();
            let kind = match net.ports[port].flavour {
                Flavour::Shared => FaultKind::ProcessExited,
                // A process with unread data sends a reset.
                _ => pick(&mut self.rng, &[net.orderly(port), FaultKind::Failed]),
            };
            for end in net.ports[port].conns.clone().into_iter().flatten() {
                net.hang_up(end, kind);
            }
            net.ports[port].registrations.clear();
        }
        self.bury(node);
    }
}
