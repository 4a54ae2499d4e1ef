//! Starts a scenario's nodes, as `Job` and `Endpoint` would.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use bml_boot::Gathered;
use bml_proto::route::agreement::{Advert, Contribution, Modex, Scope};
use bml_proto::route::module_list::ModuleState;
use bml_proto::route::pairing;
use bml_proto::{Environment, Parts, Worker};
use btl_core::Host;
use fastrand::Rng;

use super::clock::Clock;
use super::network::{Port, SharedNetwork, SimulatedDiscovery, SimulatedModule};
use super::node::Node;
use super::random::one_in;
use super::scenario::Scenario;

/// What a worker sees of its operating system.
struct System {
    clock: Clock,
    /// The process is always near its limit, although it never reaches it.
    lacks_descriptors: bool,
}

impl Environment for System {
    fn now(&self) -> Duration {
        Duration::from_micros(self.clock.now())
    }

    fn watch(&self, _: u8, _: BorrowedFd<'_>) -> std::io::Result<()> {
        Ok(())
    }

    fn unwatch(&self, _: BorrowedFd<'_>) {}

    fn free_descriptors(&self, most: usize) -> usize {
        if self.lacks_descriptors { 0 } else { most }
    }
}

pub fn start_nodes(
    scenario: &Scenario,
    network: &SharedNetwork,
    clock: &Clock,
    rng: &mut Rng,
) -> Vec<Node> {
    let start = |node| start_node(node, scenario, network, clock, rng);
    let mut nodes: Vec<_> = (0..scenario.size).map(start).collect();
    if scenario.agrees_routes {
        agree(&mut nodes);
    }
    nodes
}

fn start_node(
    node: usize,
    scenario: &Scenario,
    network: &SharedNetwork,
    clock: &Clock,
    rng: &mut Rng,
) -> Node {
    let (secret, settings) = (rng.u128(..).to_le_bytes(), scenario.settings(rng));
    let id = bml_proto::card::id_of(&secret);
    let ports = {
        let net = &mut *network.lock();
        let first = net.ports.len();
        for index in 0..scenario.kit.len() + scenario.roaming.unwrap_or(0) {
            if !(scenario.uneven && one_in(rng, 8)) {
                net.ports.push(scenario.port(node, id, index, rng));
            }
        }
        // All nodes start with the first port that leads to other hosts.
        let has_address = |port: &&mut Port| port.describe().is_some();
        let others = net.ports[first..].iter_mut().filter(has_address).skip(1);
        for port in others.filter(|_| scenario.roaming.is_some()) {
            port.absent = node == 0 || rng.bool();
        }
        net.widest_window = net.widest_window.max(settings.replay_limit as usize);
        first..net.ports.len()
    };
    let open = |port: usize| {
        let component = network.lock().ports[port].hardware.flavour.component();
        (component.to_owned(), SimulatedModule::open(network, port))
    };
    let is_there = |port: &usize| !network.lock().ports[*port].absent;
    let worker = Worker::new(Parts {
        settings,
        host: Host::from_bytes([0, 0, 0, 0, 0, scenario.host_of(node)]),
        secret,
        seed: rng.u128(..).to_le_bytes(),
        modules: ports.clone().filter(is_there).map(open).collect(),
        environment: Box::new(System {
            clock: clock.clone(),
            lacks_descriptors: scenario.few_descriptors && rng.bool(),
        }),
        memory: bml_proto::MemoryLimits::shared(scenario.memory()),
        local_ranks: 1,
        has_progress_thread: !one_in(rng, 4),
    });
    let mut worker = worker.expect("nothing is watched");
    if scenario.roaming.is_some() {
        let (network, ports) = (network.clone(), ports.clone());
        let discovery = SimulatedDiscovery {
            network,
            node,
            ports,
        };
        (worker.discover(Box::new(discovery))).expect("nothing is watched");
    }
    Node::new(worker, ports, scenario.size)
}

/// Goes through a job's start-up, with the all-gathers done in memory.
fn agree(nodes: &mut [Node]) {
    let size = nodes.len() as u32;
    let advert = |(rank, node): (u32, &mut Node)| {
        let offer = Contribution {
            caller: None,
            secret: *node.card.secret(),
            module_list: node.worker().module_list().encode(),
            scope: Scope::Pair,
            declines: Vec::new(),
            warnings: Vec::new(),
        };
        Advert {
            size,
            hostname: String::new(),
            offer: Ok(offer),
        }
        .encode(rank)
    };
    let adverts: Gathered = (0..).zip(&mut *nodes).map(advert).collect();
    let claim = |(rank, node): (u32, &mut Node)| {
        let modex = Modex::gather(rank, size, &adverts).expect("the adverts are sound");
        node.worker().activate();
        let claims = modex.claims(node.worker().module_list(), &mut |_, _| true);
        (modex, claims)
    };
    let (modexes, claims): (Vec<_>, Vec<_>) = (0..).zip(&mut *nodes).map(claim).unzip();
    let claims: Gathered = claims.into_iter().collect();
    for (node, modex) in nodes.iter_mut().zip(modexes) {
        let draft = modex.reduce(&claims).expect("the claims are sound");
        node.worker().adopt(Arc::clone(draft.rank_table()));
        assert!((0..size).all(|rank| node.learn_peer(rank as usize, rank)));
    }
}

/// The pairs that no rail will join, once the nodes have tried to activate their modules.
pub fn unreachable_pairs(nodes: &mut [Node], network: &SharedNetwork) -> Vec<(usize, usize)> {
    let activated = |node: &mut Node| {
        let mut module_list = node.worker().module_list().clone();
        for (descriptor, port) in module_list.modules.iter_mut().zip(node.ports()) {
            if network.lock().ports[port].hardware.fails_activation {
                descriptor.state = ModuleState::Failed(String::new());
            }
        }
        (node.card.id(), module_list)
    };
    let module_lists: Vec<_> = nodes.iter_mut().map(activated).collect();
    let side = |node: usize| (module_lists[node].0, &module_lists[node].1);
    let pairs = (0..nodes.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    pairs
        .filter(|&(a, b)| pairing::plan(side(a), side(b)).is_empty())
        .collect()
}
