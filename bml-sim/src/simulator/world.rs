//! The event loop. An endpoint runs only when a real one would be woken, so a lost wake-up is a
//! hang, and a busy loop is a run that does not sleep.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::application::{Action, Work};
use super::calls::Call;
use super::faults::Mishap;
use super::ledger::Ledger;
use super::network::{Clock, Network, Shared};
use super::scenario::{Scenario, are_joined, one_in, pick};
use super::tally::{Count, Tally};
use super::{MILLISECOND, Micros};
use bml_proto::{Card, EventKind};
use bml_proto::{Rest, Worker};

/// Sweeps in a row that may find nothing and still be told not to sleep.
const MOST_IDLE_SWEEPS: u32 = 16;
const MOST_STEPS: u64 = 200_000;

pub(super) struct Node {
    /// Absent once the process has gone.
    pub engine: Option<Worker>,
    pub card: Card,
    pub ports: Range<usize>,
    /// The engine's index for each node, where the application knows it.
    pub peers: Vec<Option<u32>>,
    pub calls: Vec<Call>,
    pub wake: Option<Micros>,
    pub paused_until: Micros,
    /// It receives whatever has arrived.
    pub draining: bool,
    pub suspended: bool,
    /// Its suspended modules will come back on new addresses.
    pub moves: bool,
}

impl Node {
    pub fn new(engine: Worker, ports: Range<usize>, size: usize) -> Self {
        Self {
            card: engine.card(),
            engine: Some(engine),
            ports,
            peers: vec![None; size],
            calls: Vec::new(),
            wake: Some(0),
            paused_until: 0,
            draining: false,
            suspended: false,
            moves: false,
        }
    }

    pub fn engine(&mut self) -> &mut Worker {
        self.engine.as_mut().expect("the node is alive")
    }

    pub fn is_open(&self) -> bool {
        self.engine
            .as_ref()
            .is_some_and(|engine| !engine.is_closed())
    }

    pub fn node_of(&self, peer: u32) -> Option<usize> {
        self.peers.iter().position(|known| *known == Some(peer))
    }

    pub fn wake_by(&mut self, time: Micros) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    fn next_run(&self) -> Option<Micros> {
        let wake = self.wake.filter(|_| self.engine.is_some())?;
        Some(wake.max(self.paused_until))
    }
}

#[derive(Debug)]
pub(super) enum Plan {
    Act(usize, Action),
    Suffer(Mishap),
}

pub(super) struct World {
    // Before `work`, whose buffers the engines point to.
    pub nodes: Vec<Node>,
    pub work: Work,
    pub ledger: Ledger,
    pub scenario: Scenario,
    pub network: Shared,
    pub rng: Rng,
    pub tally: Tally,
    pub now: Micros,
    /// When the last fault so far is over.
    pub calm_at: Micros,
    pub longest_preemption: Micros,
    clock: Clock,
    verbose: bool,
    pub agenda: BTreeMap<(Micros, u32), Plan>,
    planned: u32,
    /// The most that the scheduler takes to run a woken endpoint.
    wake_up_lag: Micros,
}

impl World {
    pub fn new(seed: u64, verbose: bool) -> Self {
        // Neighbouring seeds would otherwise begin alike.
        let mut rng = Rng::with_seed(seed).fork();
        let scenario = Scenario::draw(&mut rng);
        let (network, clock) = (
            Shared::new(Network::new(rng.fork(), verbose)),
            Clock::default(),
        );
        let nodes = scenario.build(&mut rng, &network, &clock);
        let mut ledger = Ledger::new(scenario.size);
        for a in (0..scenario.size).filter(|_| scenario.uneven) {
            for b in 0..a {
                if !are_joined([&nodes[a], &nodes[b]], &network.lock().ports) {
                    ledger.mark(a, Some(b), |pair| {
                        (pair.unreachable, pair.may_end) = (true, true)
                    });
                }
            }
        }
        Self {
            nodes,
            work: Work::new(&mut rng),
            ledger,
            scenario,
            network,
            wake_up_lag: pick(&mut rng, &[0, 50, 50, 2 * MILLISECOND]),
            rng,
            tally: Tally::default(),
            now: 0,
            calm_at: 0,
            longest_preemption: 0,
            clock,
            verbose,
            agenda: BTreeMap::new(),
            planned: 0,
        }
    }

    pub fn trace_state(&self) -> (bool, Micros) {
        (self.verbose, self.now)
    }

    pub fn into_tally(mut self) -> Tally {
        self.tally.merge(&self.network.lock().tally);
        self.tally
    }

    pub fn plan(&mut self, at: Micros, plan: Plan) {
        self.planned += 1;
        self.agenda.insert((at, self.planned), plan);
    }

    pub fn live_through_faults(&mut self) {
        trace!(self, "{:?}", self.scenario);
        let span = self.plan_traffic();
        self.plan_faults(span);
        loop {
            let last_plan = self.agenda.keys().next_back().map(|(at, _)| *at);
            if last_plan.is_none() && self.now >= self.calm_at {
                break self.network.lock().traps.set.clear();
            }
            let end = self.calm_at.max(last_plan.unwrap_or(0));
            while self.step(end) {}
        }
    }

    /// Does the next thing that is due by `limit`. With none, the clock moves there.
    pub fn step(&mut self, limit: Micros) -> bool {
        let runs = self.nodes.iter().enumerate();
        let run = runs
            .filter_map(|(n, node)| Some((node.next_run()?, n)))
            .min();
        let plan = self.agenda.keys().next().map(|(at, _)| *at);
        let others = plan
            .unwrap_or(Micros::MAX)
            .min(run.map_or(Micros::MAX, |(at, _)| at));
        let mut net = self.network.lock();
        let mut next = others.min(limit);
        while net.roused == 0
            && net.traps.sprung.is_empty()
            && let Some(at) = net.next_timer()
            && at <= next
        {
            net.run_timer(at);
        }
        let (roused, sprung) = (std::mem::take(&mut net.roused), net.traps.sprung.pop());
        let interrupted = roused != 0 || sprung.is_some();
        if interrupted {
            next = net.now;
        }
        self.now = self.now.max(next);
        net.now = self.now;
        drop(net);
        self.clock.set(self.now);

        for node in bml_proto::bits(roused) {
            let at = self.now + self.rng.u64(..=self.wake_up_lag);
            self.nodes[node].wake_by(at);
        }
        if let Some((phase, end)) = sprung {
            self.spring(phase, end);
        }
        if interrupted || others > limit {
            return interrupted;
        }
        match run.filter(|_| plan != Some(others)) {
            Some((_, node)) => self.drive(node),
            None => match self.agenda.pop_first().expect("a plan is due").1 {
                Plan::Act(node, action) => self.act(node, action),
                Plan::Suffer(mishap) => self.suffer(mishap),
            },
        }
        true
    }

    /// Whether nothing is going to happen any more.
    pub fn is_quiet(&self) -> bool {
        let net = self.network.lock();
        net.next_timer().is_none()
            && net.roused == 0
            && self.nodes.iter().all(|node| node.next_run().is_none())
    }

    /// What the driver does between two sleeps.
    fn drive(&mut self, n: usize) {
        self.tally.note(Count::Step);
        require!(
            Rest,
            self.tally.get(Count::Step) < MOST_STEPS,
            "the run does not end"
        );
        let mut idle_sweeps = 0;
        self.finish_flush(n);
        let timeout = loop {
            let preempted = self.will_preempt(n);
            let readable = (self.network.lock().ports[self.nodes[n].ports.clone()].iter())
                .rfold(0, |set, port| set << 1 | u32::from(port.is_readable()));
            let engine = self.nodes[n].engine();
            let turns = one_in(&mut self.rng, 8) && !preempted;
            let active = (turns && engine.poll_fast()) | engine.poll_full(readable);
            self.finish_sweep(n);
            self.observe(n);
            if preempted {
                return self.preempt(n);
            }
            let Some(engine) = &mut self.nodes[n].engine else {
                return;
            };
            match engine.prepare_wait() {
                Rest::Sleep(timeout) => break timeout,
                Rest::Ready => idle_sweeps = if active { 0 } else { idle_sweeps + 1 },
            }
            require!(
                Rest,
                idle_sweeps < MOST_IDLE_SWEEPS,
                "n{n} spins with nothing to do"
            );
        };
        self.network.lock().roused &= !(1 << n);
        let lag = self.rng.u64(..=self.wake_up_lag);
        let timeout = timeout.map(|time| self.now + time.as_nanos().div_ceil(1000) as Micros + lag);
        let node = &mut self.nodes[n];
        node.wake = node
            .calls
            .iter()
            .filter_map(Call::deadline)
            .chain(timeout)
            .min();
        if one_in(&mut self.rng, 64) {
            self.check_bounds(n);
        }
    }

    pub fn check_bounds(&mut self, n: usize) {
        let engine = self.nodes[n].engine();
        for peer in engine.live_peers() {
            let (status, limits) = (engine.status(peer).expect("it is live"), engine.settings());
            let within = status.replay_bytes <= limits.replay_limit.into()
                && status.unexpected_bytes <= limits.unexpected.bytes;
            require!(Bounded, within, "n{n} has {status:?}");
        }
    }

    pub fn check_events(&mut self, n: usize) {
        for (node, other) in self.network.lock().outwaited.drain(..) {
            self.ledger
                .mark(node, Some(other), |pair| pair.disturbed = true);
        }
        while let Some(event) = self.nodes[n].engine().next_event() {
            let other = self.nodes[n].node_of(event.peer.index());
            trace!(self, "n{n} on {other:?}: {event}");
            // A head start runs out even if the peer has stopped since its standby connected.
            let unanswered = [
                "no answer to the connect",
                "no answer to the handshake",
                "dial back, and it has not",
            ]
            .iter()
            .any(|cause| event.cause.ends_with(cause));
            if unanswered && self.ledger.any(n, other, |pair| pair.outlasted_head_start) {
                self.ledger.mark(n, other, |pair| pair.disturbed = true);
            }
            let caused = match event.kind {
                EventKind::PeerFailed | EventKind::PeerClosed => {
                    self.ledger.any(n, other, |pair| pair.may_end)
                }
                _ => self.ledger.any(n, other, |pair| {
                    pair.disturbed || (pair.may_miss_goodbye && pair.may_end)
                }),
            };
            require!(NoFalseAlarm, caused, "n{n} on {other:?}: {event}");
            match event.kind {
                EventKind::Failover => self.tally.note(Count::Failover),
                EventKind::Failback => self.tally.note(Count::Failback),
                EventKind::PeerFailed => self.tally.note(Count::PeerFailed),
                _ => {}
            }
        }
    }

    /// Ends a node's process, keeping its counters.
    pub fn bury(&mut self, n: usize) {
        let engine = self.nodes[n].engine();
        for peer in engine.live_peers() {
            let status = engine.status(peer).expect("it is live");
            self.tally.add(Count::Replayed, status.frames_replayed);
            self.tally.add(Count::Duplicate, status.duplicates_dropped);
        }
        self.nodes[n].engine = None;
        self.nodes[n].calls.clear();
        self.work.forget(n);
    }
}
