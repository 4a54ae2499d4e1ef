//! A job on hosts of eight ranks with two rails, its event loop, and its faults.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use bml_coll::engine::{Algorithm, Layout};
use bml_proto::{Error, Members, Rest};
use btl_core::FaultKind;
use fastrand::Rng;

use super::program::Call;
use super::rank::Rank;
use crate::simulator::clock::{Clock, MILLISECOND, Micros, SECOND};
use crate::simulator::network::{Blockage, Flavour, Network, SharedNetwork};
use crate::simulator::node::Node;
use crate::simulator::random::pick;
use crate::simulator::scenario::Scenario;
use crate::simulator::startup::start_nodes;
use crate::simulator::tally::Tally;

/// A call that takes longer hangs. It is several times the peer timeout.
const ALLOWED: Micros = 300 * SECOND;
const WAKE_UP_LAG: Micros = 50;

pub struct Cluster {
    // Dropped before `ranks`, whose buffers the workers point to.
    nodes: Vec<Node>,
    ranks: Vec<Option<Rank>>,
    scenario: Scenario,
    network: SharedNetwork,
    clock: Clock,
    rng: Rng,
    /// When to run which node. An entry is stale unless the node agrees.
    due: BinaryHeap<Reverse<(Micros, usize)>>,
    /// The rail that faults have blocked, and until when. The other one works meanwhile.
    blocked: (usize, Micros),
    results: Vec<Result<u64, Error>>,
    /// How many live members are in the call.
    busy: usize,
    /// How often one of those has run in this call.
    steps: u64,
}

impl Cluster {
    pub fn start(size: usize, rng: &mut Rng) -> Self {
        let (scenario, clock) = (Scenario::cluster(size, rng), Clock::new(false));
        let network = SharedNetwork::new(Network::new(clock.clone(), rng.fork()));
        Self {
            nodes: start_nodes(&scenario, &network, &clock, rng),
            ranks: (0..size).map(|_| None).collect(),
            due: (0..size).map(|node| Reverse((0, node))).collect(),
            rng: rng.fork(),
            scenario,
            network,
            clock,
            blocked: (2, 0),
            results: Vec::new(),
            busy: 0,
            steps: 0,
        }
    }

    pub fn form_group(&mut self, nodes: &[u32]) {
        let host = |node: &u32| self.scenario.host_of(*node as usize).into();
        let layout = Arc::new(Layout::new(&nodes.iter().map(host).collect::<Vec<_>>()));
        let peers: Arc<[u32]> = nodes.into();
        for &node in nodes {
            let members = Members::new(Arc::clone(&peers), node).expect("it is a member");
            let worker = self.nodes[node as usize].worker();
            self.ranks[node as usize] = Some(Rank::new(worker, members, Arc::clone(&layout)));
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.ranks[0].as_ref().expect("it is a member").algorithm()
    }

    /// Has every live member make a call, and causes a fault after each of those numbers of steps.
    /// Gives the sorted results, and how many steps it took.
    pub fn run_call(
        &mut self,
        call: Call,
        moments: &[u64],
        mut fault: impl FnMut(&mut Self),
    ) -> (Vec<Result<u64, Error>>, u64) {
        let (began, mut moments) = (self.clock.now(), moments.to_vec());
        self.steps = 0;
        for node in 0..self.nodes.len() {
            if let (true, Some(rank)) = (self.nodes[node].is_alive(), &mut self.ranks[node]) {
                rank.begin(call);
                self.busy += 1;
                self.wake(node, began);
            }
        }
        while self.busy > 0 {
            require!(
                Completion,
                self.step(began + ALLOWED),
                "{} ranks hang in {call:?}",
                self.busy
            );
            // A call may be quicker than the one that the moments were drawn for.
            while let Some(at) = (moments.iter()).position(|it| *it < self.steps || self.busy == 0)
            {
                moments.swap_remove(at);
                fault(self);
            }
        }
        self.results.sort_by_key(|it| it.as_ref().ok().copied());
        (std::mem::take(&mut self.results), self.steps)
    }

    fn wake(&mut self, node: usize, at: Micros) {
        let before = self.nodes[node].next_run();
        self.nodes[node].wake_by(at + self.rng.u64(..=WAKE_UP_LAG));
        let after = self.nodes[node].next_run().filter(|it| Some(*it) != before);
        self.due.extend(after.map(|at| Reverse((at, node))));
    }

    /// Does the next thing that is due by `limit`. False if there is none.
    fn step(&mut self, limit: Micros) -> bool {
        let next = self.due.peek().map(|it| it.0).filter(|it| it.0 <= limit);
        if self.network.lock().run_until(next.map_or(limit, |it| it.0)) {
            let woken = self.network.lock().take_woken();
            (woken.into_iter()).for_each(|node| self.wake(node, self.clock.now()));
            return true;
        }
        let Some((at, node)) = next else { return false };
        self.due.pop();
        if self.nodes[node].next_run() == Some(at) {
            self.run_node(node);
        }
        true
    }

    /// What a waiting call does between two sleeps.
    fn run_node(&mut self, node: usize) {
        let (ports, worker) = (self.nodes[node].ports(), self.nodes[node].worker());
        let rank = self.ranks[node].as_mut().expect("it is a member");
        self.steps += u64::from(rank.is_busy());
        let timeout = loop {
            let readable = (self.network.lock().ports[ports.clone()].iter())
                .rfold(0, |set, port| {
                    set << 1 | u32::from(port.inbox.is_readable())
                });
            worker.poll_full(readable);
            let check = |buffer| self.network.lock().check_handed_back(ports.clone(), buffer);
            if let Some(result) = rank.advance(worker, check) {
                self.results.push(result);
                self.busy -= 1;
            }
            if let Rest::Sleep(timeout) = worker.prepare_wait() {
                break timeout;
            }
        };
        self.network.lock().note_asleep(node);
        let timer = timeout.map(|it| self.clock.now() + it.as_nanos().div_ceil(1000) as Micros);
        self.nodes[node].sleep_until(timer);
        self.due.extend(timer.map(|at| Reverse((at, node))));
    }

    /// Stalls or cuts one rail on a quarter of the hosts, and breaks some connections of any kind.
    pub fn break_paths(&mut self, rng: &mut Rng) {
        let (net, now) = (&mut *self.network.lock(), self.clock.now());
        let (mut rail, clear_at) = self.blocked;
        if now > clear_at {
            rail = 3 - rail;
        }
        let until = now + pick(rng, &[20, 300, 1000]) * MILLISECOND;
        self.blocked = (rail, until.max(clear_at));
        let quarter = self.scenario.host_of(rng.usize(..self.nodes.len())) % 4;
        let swallows = rng.bool();
        for node in (0..self.nodes.len()).filter(|it| self.scenario.host_of(*it) % 4 == quarter) {
            net.block(Blockage::total(
                self.nodes[node].ports().start + rail,
                swallows,
                until,
            ));
        }
        let ends: Vec<_> = net.open_ends().collect();
        for _ in 0..ends.len().div_ceil(100) {
            net.sever(pick(rng, &ends), FaultKind::Failed);
        }
    }

    /// Lets time pass until no rail is blocked.
    pub fn heal(&mut self) {
        while self.step(self.blocked.1 + 1) {}
    }

    /// With `is_silent`, other hosts hear nothing of it.
    pub fn kill(&mut self, node: usize, is_silent: bool) {
        for port in self.nodes[node].ports() {
            let net = &mut *self.network.lock();
            let kind = match net.ports[port].hardware.flavour {
                Flavour::SharedMemory => FaultKind::ProcessExited,
                _ => FaultKind::Failed,
            };
            if is_silent && kind != FaultKind::ProcessExited {
                net.block(Blockage::total(port, true, Micros::MAX));
            }
            for end in net.ports[port].ends().collect::<Vec<_>>() {
                net.hang_up(end, kind);
            }
            net.ports[port].registrations.clear();
        }
        self.nodes[node].exit(&mut Tally::default());
        self.busy -= usize::from(self.ranks[node].as_ref().is_some_and(Rank::is_busy));
    }

    /// How many frames were replayed, and the bytes sent on shared memory and on each rail.
    pub fn traffic(&mut self) -> (u64, [u64; 3]) {
        let (mut replayed, mut bytes) = (0, [0; 3]);
        for worker in self.nodes.iter_mut().map(Node::worker) {
            for peer in worker.live_peers() {
                let status = worker.status(peer).expect("it is live");
                replayed += status.frames_replayed;
                for rail in status.rails {
                    // A module's name ends with its place in the kit.
                    let place = rail.local.chars().find_map(|it| it.to_digit(10));
                    bytes[place.expect("it has one") as usize] += rail.bytes_sent;
                }
            }
        }
        (replayed, bytes)
    }
}
