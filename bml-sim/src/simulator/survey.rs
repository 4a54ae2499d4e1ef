//! The survey of `bml check` on a job of up to 1,000 ranks, some of whose ports are bad.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Instant;

use bml_proto::survey::{Answer, Member, Step, Survey};
use bml_proto::{Effort, Rest, TroubleKind};
use fastrand::Rng;

use super::clock::{Clock, MILLISECOND, Micros, SECOND};
use super::network::{Corruption, Flavour, Network, Shape, SharedNetwork};
use super::node::Node;
use super::scenario::Scenario;
use super::startup::start_nodes;

const HEALTHY: Shape = Shape {
    bytes_a_second: 12_500_000,
    burst: 0,
    delay: 50,
    queue: SECOND,
    losses_in_100: 0,
};
/// A step that takes longer hangs.
const ALLOWED: Micros = 60 * SECOND;

type Kit = &'static [(Flavour, u8)];
const ETHERNET: Kit = &[
    (Flavour::SharedMemory, 0),
    (Flavour::Stream, 1),
    (Flavour::Stream, 2),
];
/// As a rule its third RDMA port is a reserve, which nothing else would dial.
const RDMA: Kit = &[
    (Flavour::SharedMemory, 0),
    (Flavour::Rdma, 1),
    (Flavour::Rdma, 2),
    (Flavour::Rdma, 3),
    (Flavour::Stream, 4),
];

/// A host, a place in its kit, and what is wrong there.
type Fault = (usize, usize, TroubleKind);

struct Job {
    nodes: Vec<Node>,
    scenario: Scenario,
    network: SharedNetwork,
    clock: Clock,
    /// When to run which node. An entry is stale unless the node agrees.
    due: BinaryHeap<Reverse<(Micros, usize)>>,
    /// By rank: the peers whose results are still to come, and those that have.
    orders: BTreeMap<u32, (Vec<u32>, Answer)>,
    unfinished: usize,
}

fn host_name(host: usize) -> String {
    format!("node{host:03}")
}

impl Job {
    fn start(size: usize, kit: Kit, faults: &[Fault], rng: &mut Rng) -> Self {
        let mut scenario = Scenario::cluster(size, rng);
        (scenario.kit, scenario.slow) = (kit, Some(HEALTHY));
        let clock = Clock::new(false);
        let network = SharedNetwork::new(Network::new(clock.clone(), rng.fork()));
        let nodes = start_nodes(&scenario, &network, &clock, rng);
        let cable = |host: usize, place: usize| host * kit.len() + place;
        let cable_of = |port: usize| {
            let host = scenario.host_of(port / kit.len());
            cable(host.into(), port % kit.len())
        };
        let cables = Vec::from_iter((0..size * kit.len()).map(cable_of));
        let mut net = network.lock();
        net.slow_down(HEALTHY, rng.fork());
        for &(host, place, kind) in faults {
            let mut shape = HEALTHY;
            match kind {
                TroubleKind::Slow => shape.bytes_a_second /= 30,
                TroubleKind::Lossy => shape.losses_in_100 = 2,
                TroubleKind::Silent => shape.losses_in_100 = 100,
                _ => {
                    for port in (0..cables.len()).filter(|it| cables[*it] == cable(host, place)) {
                        net.ports[port].corruption = Corruption {
                            until: Micros::MAX,
                            one_packet_in: 40,
                            only_payloads: false,
                        };
                    }
                }
            }
            net.reshape(cable(host, place), shape);
        }
        net.cables = cables;
        drop(net);
        Self {
            due: (0..size).map(|node| Reverse((0, node))).collect(),
            nodes,
            scenario,
            network,
            clock,
            orders: BTreeMap::new(),
            unfinished: 0,
        }
    }

    fn members(&mut self) -> Vec<Member> {
        let member = |(rank, node): (usize, &mut Node)| Member {
            host: host_name(self.scenario.host_of(rank).into()),
            modules: (node
                .worker()
                .module_list()
                .modules
                .iter()
                .map(|it| it.label()))
            .collect(),
        };
        self.nodes.iter_mut().enumerate().map(member).collect()
    }

    fn wake(&mut self, node: usize) {
        self.nodes[node].wake_by(self.clock.now());
        (self.due).extend(self.nodes[node].next_run().map(|at| Reverse((at, node))));
    }

    fn carry_out(&mut self, step: Step) -> impl Iterator<Item = (u32, Answer)> + use<> {
        for (rank, order) in step {
            let worker = self.nodes[rank as usize].worker();
            let watched = worker.live_peers().into_iter().filter(|_| order.watches);
            let tests = watched.map(|peer| (peer, Effort::Watch)).chain(order.tests);
            let tests = BTreeMap::from_iter(tests);
            for (peer, effort) in &tests {
                (worker.begin_measuring(*peer, *effort)).expect("it is a rank");
            }
            self.unfinished += tests.len();
            (self.orders).insert(rank, (tests.into_keys().collect(), Answer::default()));
            self.wake(rank as usize);
        }
        let limit = self.clock.now() + ALLOWED;
        while self.unfinished > 0 {
            let next = self.due.peek().map(|it| it.0).filter(|it| it.0 <= limit);
            if self.network.lock().run_until(next.map_or(limit, |it| it.0)) {
                let woken = self.network.lock().take_woken();
                woken.into_iter().for_each(|node| self.wake(node));
                continue;
            }
            let (at, node) = next.expect("a measurement hangs");
            self.due.pop();
            if self.nodes[node].next_run() == Some(at) {
                self.run_node(node);
            }
        }
        let orders = std::mem::take(&mut self.orders).into_iter();
        orders.map(|(rank, (_, answer))| (rank, answer))
    }

    fn run_node(&mut self, node: usize) {
        let (ports, worker) = (self.nodes[node].ports(), self.nodes[node].worker());
        let timeout = loop {
            let readable = (self.network.lock().ports[ports.clone()].iter())
                .rfold(0, |set, it| set << 1 | u32::from(it.inbox.is_readable()));
            worker.poll_full(readable);
            if let Some((peers, answer)) = self.orders.get_mut(&(node as u32)) {
                while let Some(&peer) = peers.last()
                    && let Some(results) = worker.take_measurements(peer)
                {
                    (answer.measurements).push((peer, results.expect("no rank has ended")));
                    peers.pop();
                    self.unfinished -= 1;
                }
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
}

/// Checks that exactly the faulty ports are named, and that all the others were measured.
fn run(seed: u64, size: usize, kit: Kit, faults: &[Fault]) {
    let (began, rng) = (Instant::now(), &mut Rng::with_seed(seed).fork());
    let mut job = Job::start(size, kit, faults, rng);
    let (mut survey, mut steps) = (Survey::new(job.members()), 0);
    while let Some(step) = survey.next_step() {
        (job.carry_out(step)).for_each(|(rank, answer)| survey.record(rank, answer));
        steps += 1;
    }
    let found = survey.degraded(&[]);
    let millis = job.clock.now() / MILLISECOND;
    eprintln!(
        "seed {seed}: {size} ranks took {steps} steps and {millis} ms, simulated in {:.1?}",
        began.elapsed()
    );
    (found.iter()).for_each(|it| eprintln!("  {} {}: {}", it.host, it.module, it.cause));

    let name = |&(host, place, kind): &Fault| {
        let component = kit[place].0.component();
        (
            host_name(host),
            format!("{component}:{component}{place}"),
            kind,
        )
    };
    let named = found
        .iter()
        .map(|it| (it.host.clone(), it.module.clone(), it.kind));
    let expected = BTreeSet::from_iter(faults.iter().map(name));
    assert_eq!(BTreeSet::from_iter(named), expected, "seed {seed}");
    assert!(found.iter().all(|it| it.certain && it.peers.len() >= 3));

    let mut ports = survey.ports();
    assert_eq!(ports.len(), job.scenario.hosts * kit.len());
    ports.retain(|it| {
        !found
            .iter()
            .any(|bad| (&*bad.host, &*bad.module) == (it.port.host, it.port.module))
    });
    for port in ports {
        let rates = port.figures.map(|it| it.rates).unwrap_or_default();
        let is_near =
            |rate: &u64| (HEALTHY.bytes_a_second / 2..HEALTHY.bytes_a_second * 2).contains(rate);
        assert!(
            port.port.module.starts_with("shared") || rates.iter().all(is_near),
            "{port:?}"
        );
    }
}

fn four_faults(seed: u64, size: usize) {
    use TroubleKind::{Corrupting, Lossy, Silent, Slow};
    let mut hosts = Vec::from_iter(0..size / 8);
    Rng::with_seed(seed).fork().shuffle(&mut hosts);
    let kinds = [(1, Silent), (1, Slow), (2, Lossy), (2, Corrupting)];
    let faults = (hosts.into_iter().zip(kinds)).map(|(host, (place, kind))| (host, place, kind));
    run(seed, size, ETHERNET, &Vec::from_iter(faults));
}

#[test]
fn a_dead_a_slow_a_lossy_and_a_corrupting_port_are_named() {
    four_faults(0, 64);
}

#[test]
fn reserves_and_standbys_behind_rdma_are_measured_too() {
    run(0, 32, RDMA, &[]);
    run(
        1,
        32,
        RDMA,
        &[(1, 3, TroubleKind::Silent), (2, 4, TroubleKind::Corrupting)],
    );
}

/// `make simulate-check` runs it.
#[test]
#[ignore = "it takes minutes"]
fn four_bad_ports_are_named_among_a_thousand_ranks() {
    let seed = std::env::var("BML_SIM_SEED").map_or(0, |it| it.parse().unwrap_or(0));
    four_faults(seed, 1000);
}
