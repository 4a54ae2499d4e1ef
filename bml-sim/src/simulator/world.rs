//! The parts of a run that both the programs and the fault injector act on.

use fastrand::Rng;

use super::agenda::Agenda;
use super::clock::{Clock, Micros};
use super::excuses::Excuses;
use super::ledger::Ledger;
use super::network::{Network, SharedNetwork};
use super::node::Node;
use super::scenario::Scenario;
use super::startup;
use super::tally::Tally;

pub struct World {
    pub scenario: Scenario,
    pub nodes: Vec<Node>,
    pub network: SharedNetwork,
    pub clock: Clock,
    pub agenda: Agenda,
    pub ledger: Ledger,
    pub excuses: Excuses,
    pub tally: Tally,
    pub rng: Rng,
}

impl World {
    pub fn new(seed: u64, traced: bool, adjust: fn(&mut Scenario)) -> Self {
        // Without the fork, neighbouring seeds would begin alike.
        let mut rng = Rng::with_seed(seed).fork();
        let mut scenario = Scenario::draw(&mut rng);
        adjust(&mut scenario);
        let clock = Clock::new(traced);
        trace!(clock, "{scenario:?}");
        let network = SharedNetwork::new(Network::new(clock.clone(), rng.fork()));
        let mut nodes = startup::start_nodes(&scenario, &network, &clock, &mut rng);
        let mut excuses = Excuses::new(scenario.size, scenario.short_peer_timeout);
        if scenario.uneven {
            for (a, b) in startup::unreachable_pairs(&mut nodes, &network) {
                excuses.mark(a, Some(b), |pair| {
                    (pair.unreachable, pair.may_end) = (true, true)
                });
            }
        }
        Self {
            ledger: Ledger::new(scenario.size),
            agenda: Agenda::default(),
            tally: Tally::default(),
            scenario,
            nodes,
            network,
            clock,
            excuses,
            rng,
        }
    }

    pub fn now(&self) -> Micros {
        self.clock.now()
    }

    /// A message that has to arrive, and has not.
    pub fn missing_message(&mut self) -> Option<usize> {
        self.ledger.missing(&self.excuses)
    }

    pub fn into_tally(mut self) -> Tally {
        self.tally.merge(&self.network.lock().tally);
        self.tally
    }
}
