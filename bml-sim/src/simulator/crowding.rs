//! A host with more processes than cores, where a process can be stopped in the middle of a sweep.
//!
//! A sweep runs in one piece here, so this gives it the outcome of one that was cut: some of what it
//! sends leaves only later, and it misses what came meanwhile on connections that it had polled.

use std::collections::VecDeque;

use btl_core::{Depth, Event};
use fastrand::Rng;

use super::network::{Arrival, Network};
use super::scenario::{one_in, pick};
use super::tally::Count;
use super::world::World;
use super::{MILLISECOND, Micros};

#[derive(Default)]
pub(super) struct Crowding {
    /// Flushes do nothing, since the process will be stopped before it gets to them.
    pub withholds: bool,
    /// How many arrivals were waiting when the sweep began, if the process has been stopped since.
    began_with: Option<usize>,
}

impl World {
    /// Stops every process again and again until then.
    pub fn crowd(&mut self, until: Micros) {
        trace!(self, "FAULT: the hosts are crowded until {until}");
        let longest = pick(&mut self.rng, &[20, 150, 400, 1000]) * MILLISECOND;
        self.calm_at = self.calm_at.max(until + longest);
        self.longest_preemption = longest;
        self.network.lock().crowded_until = until;
        (0..self.nodes.len()).for_each(|node| self.excuse_absence(node, until + longest));
    }

    /// Decides whether the node's coming sweep will be cut short.
    pub fn will_preempt(&mut self, node: usize) -> bool {
        let net = &mut *self.network.lock();
        let preempts = net.is_crowded() && !one_in(&mut self.rng, 4);
        for port in &mut net.ports[self.nodes[node].ports.clone()] {
            port.crowding.withholds = preempts && one_in(&mut self.rng, 4);
        }
        preempts
    }

    /// Stops the node in a flush that it has not finished, or else in its next sweep.
    pub fn preempt(&mut self, node: usize) {
        let until = self.now + 1 + self.rng.u64(..self.longest_preemption);
        trace!(self, "FAULT: n{node} is preempted until {until}");
        self.tally.note(Count::Preemption);
        let node = &mut self.nodes[node];
        (node.paused_until, node.wake) = (until, Some(until));
        let ports = &mut self.network.lock().ports[node.ports.clone()];
        let flushed = ports.iter().all(|port| port.gathered.is_empty());
        for port in ports {
            port.crowding = Crowding {
                withholds: false,
                began_with: flushed.then_some(port.arrived.len()),
            };
        }
    }

    /// The node runs again, and finishes its flush.
    pub fn finish_flush(&mut self, node: usize) {
        let net = &mut *self.network.lock();
        (self.nodes[node].ports.clone()).for_each(|port| net.flush(port));
    }

    /// The sweep that was stopped is over.
    pub fn finish_sweep(&mut self, node: usize) {
        for port in &mut self.network.lock().ports[self.nodes[node].ports.clone()] {
            port.crowding.began_with = None;
        }
    }
}

impl Network {
    pub fn is_crowded(&self) -> bool {
        self.now < self.crowded_until
    }

    /// What a poll finds if it takes the connections in any order, and a little from each.
    pub fn take_unevenly(&mut self, port: usize, depth: Depth) -> Vec<Arrival> {
        let port = &mut self.ports[port];
        let mut visits: Vec<Visit> = Vec::new();
        let mut left = VecDeque::new();
        for (place, arrival) in port.arrived.drain(..).enumerate() {
            let known = visits.iter().position(|visit| visit.end == arrival.end());
            let index = known.unwrap_or(visits.len());
            if known.is_none() {
                visits.push(Visit::new(arrival.end(), &mut self.rng));
            }
            let visit = &mut visits[index];
            let missed = visit.early && port.crowding.began_with.is_some_and(|had| place >= had);
            if missed || (depth == Depth::Busy && !arrival.is_data()) {
                visit.most = 0;
            }
            // Word of room does not wait for a connection's input to be read.
            let is_room = !missed && matches!(arrival, Arrival::Event(_, Event::Writable(_)));
            match is_room || visit.found.len() < visit.most {
                true => visit.found.push(arrival),
                false => left.push_back(arrival),
            }
        }
        port.arrived = left;
        self.rng.shuffle(&mut visits);
        visits.into_iter().flat_map(|visit| visit.found).collect()
    }
}

/// One poll's look at one connection.
struct Visit {
    end: Option<usize>,
    /// It came before the process was stopped.
    early: bool,
    most: usize,
    found: Vec<Arrival>,
}

impl Visit {
    fn new(end: Option<usize>, rng: &mut Rng) -> Self {
        Self {
            end,
            early: rng.bool(),
            most: pick(rng, &[1, 64, 64]),
            found: Vec::new(),
        }
    }
}
