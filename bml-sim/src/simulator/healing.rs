//! The second half of a run: with the faults over, everything has to come right.

use btl_core::FaultKind;

use super::application::Action;
use super::network::{State, far};
use super::world::World;
use super::{MILLISECOND, Micros, SECOND};
use bml_proto::{PeerState, RailState};

/// Longer than the peer timeout and every back-off.
const PATIENCE: Micros = 120 * SECOND;
/// Each end may have to learn from an error that the other has ended the channel.
const MOST_REUNIONS: usize = 4;

impl World {
    pub fn heal(&mut self) {
        trace!(self, "the faults are over");
        self.each_open(|world, n| world.act(n, Action::Drain));
        self.finish_traffic();
        let pairs = self.pairs_in_use();
        self.reunite(&pairs);
        self.ledger
            .check_confirmed(|node| self.nodes[node].is_open());
        self.ledger.check_order();
        self.settle(&pairs);
        // What a killed peer sent last may have met a receive only since.
        self.wait_until("an operation", |world| world.work.unfinished == 0);
        self.each_open(Self::check_released);

        trace!(self, "everyone closes");
        self.each_open(|world, n| {
            let later = world.now + world.rng.u64(..200);
            while world.step(later) {}
            world.act(n, Action::Close);
        });
        self.wait_until("closing", |world| {
            world.nodes.iter().all(|node| node.engine.is_none())
        });
        let left = self.network.lock().open_ends().count();
        require!(
            Wiring,
            left == 0,
            "{left} connections outlived their endpoints"
        );
        self.work.check_untouched();
    }

    fn each_open(&mut self, mut visit: impl FnMut(&mut Self, usize)) {
        for n in 0..self.nodes.len() {
            if self.nodes[n].is_open() {
                visit(self, n);
            }
        }
    }

    fn wait_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + PATIENCE;
        while !done(self) {
            require!(
                Completion,
                self.step(deadline),
                "{what} did not end: {}",
                self.describe_hang()
            );
        }
    }

    fn describe_hang(&mut self) -> String {
        let mut text = format!("message {:?} is missing", self.ledger.missing());
        for (n, node) in self.nodes.iter().enumerate() {
            if let Some(engine) = &node.engine {
                let mut operations = engine.describe_unfinished();
                operations.truncate(3);
                text += &format!("; n{n} has {operations:?} and {:?}", node.calls);
            }
        }
        text
    }

    fn calls_have_returned(&mut self) -> bool {
        self.agenda.is_empty() && self.nodes.iter().all(|node| node.calls.is_empty())
    }

    /// The flushes come last, since they would prod a channel that had stopped.
    fn finish_traffic(&mut self) {
        self.wait_until("the traffic", |world| {
            world.ledger.missing().is_none() && world.calls_have_returned()
        });
        self.each_open(|world, n| {
            for to in 0..world.nodes.len() {
                if !world.ledger.scope(n, to).is_empty() {
                    world.act(n, Action::Flush(to));
                }
            }
        });
        self.wait_until("flushing", Self::calls_have_returned);
        for (n, operation, receives) in self.work.open().collect::<Vec<_>>() {
            if receives && self.nodes[n].engine().cancel(operation) {
                self.act(n, Action::Drain);
            }
        }
        self.wait_until("an operation", |world| world.work.unfinished == 0);
    }

    /// The pairs that have had to do with each other, and can again.
    fn pairs_in_use(&self) -> Vec<(usize, usize)> {
        let used = |a, b| {
            self.ledger
                .any(a, Some(b), |pair| pair.used && !pair.unreachable)
        };
        let open = || (0..self.nodes.len()).filter(|n| self.nodes[*n].is_open());
        let pairs = open().flat_map(|a| open().map(move |b| (a, b)));
        pairs
            .filter(|&(a, b)| a < b && (used(a, b) || used(b, a)))
            .collect()
    }

    /// Whatever became of a pair's channel, adding each other again gives one that works.
    fn reunite(&mut self, pairs: &[(usize, usize)]) {
        let mut apart = pairs.to_vec();
        for _ in 0..MOST_REUNIONS {
            let directions = || apart.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
            directions().for_each(|(from, to)| self.act(from, Action::Add(to)));
            let first = self.ledger.messages.len();
            directions().for_each(|(from, to)| self.act(from, Action::Send { to, tag: 0, len: 8 }));
            self.finish_traffic();
            let mut sent = (first..).step_by(2);
            let arrived = |id| self.ledger.is_delivered(id) && self.ledger.is_delivered(id + 1);
            apart.retain(|_| !sent.next().is_some_and(arrived));
            if apart.is_empty() {
                return;
            }
        }
        require!(Completion, false, "{apart:?} cannot reach each other again");
    }

    /// Requires every rail back, and then silence.
    fn settle(&mut self, pairs: &[(usize, usize)]) {
        trace!(
            self,
            "keep-alives end the connections that nothing else would"
        );
        let ends: Vec<_> = self.network.lock().open_ends().collect();
        for end in ends {
            let net = &mut *self.network.lock();
            if net.ends[end].wedged || net.ends[far(end)].mute {
                net.sever(end, FaultKind::Failed);
            }
        }
        let (deadline, mut pause) = (self.now + PATIENCE, 200 * MILLISECOND);
        // A peer that cannot be reached is redialled for as long as nothing waits on it.
        let whole = self.nodes.iter().all(|node| node.engine.is_some()) && !self.scenario.uneven;
        loop {
            let end = self.now + pause;
            while self.step(end) {}
            let (rails, wiring) = (self.check_rails(pairs), self.check_wiring());
            let rests = !whole || self.is_quiet();
            if rails.is_ok() && wiring.is_ok() && rests {
                return;
            }
            if self.now >= deadline {
                require!(Completion, rails.is_ok(), "{rails:?}");
                require!(Wiring, wiring.is_ok(), "{wiring:?}");
                require!(Rest, rests, "the endpoints do not fall asleep");
            }
            pause *= 2;
        }
    }

    fn check_rails(&mut self, pairs: &[(usize, usize)]) -> Result<(), String> {
        for (n, other) in pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
            let peer = self.peer(n, other);
            let status = self.nodes[n].engine().status(peer).expect("it is known");
            let net = self.network.lock();
            let joins =
                |end: &usize| (net.port_of(*end).node, net.port_of(far(*end)).node) == (n, other);
            let mut states: Vec<_> = status.rails.iter().map(|rail| rail.state).collect();
            if self.scenario.cramped {
                let standbys = states.split_off(1).into_iter();
                states.extend(standbys.filter(|state| *state != RailState::Idle));
            }
            let connections = net.open_ends().filter(joins).count();
            let back = status.state == PeerState::Connected
                && states[0] == RailState::Active
                && states
                    .iter()
                    .all(|state| matches!(state, RailState::Active | RailState::Standby));
            if !back || connections != states.len() {
                return Err(format!(
                    "n{n} has {connections} connections to n{other} and {states:?}"
                ));
            }
        }
        Ok(())
    }

    fn check_wiring(&self) -> Result<(), String> {
        let (net, mut rails) = (self.network.lock(), Vec::new());
        for end in net.open_ends() {
            let (own, other) = (net.port_of(end).node, net.port_of(far(end)).node);
            if !self.nodes[other].is_open()
                || self.ledger.any(own, Some(other), |pair| pair.unreachable)
            {
                continue;
            }
            let (here, there) = (&net.ends[end], &net.ends[far(end)]);
            if (here.state, there.state) != (State::Connected, State::Connected) {
                return Err(format!("{} has no partner", net.name(end)));
            }
            if rails.contains(&(here.port, there.port)) {
                return Err(format!("{} is a spare", net.name(end)));
            }
            rails.push((here.port, there.port));
        }
        Ok(())
    }

    fn check_released(&mut self, n: usize) {
        self.check_bounds(n);
        let (ports, engine) = (self.nodes[n].ports.clone(), self.nodes[n].engine());
        let lasting = engine
            .lasting_memory()
            .map(|memory| memory.span.start().addr());
        for start in lasting.collect::<Vec<_>>() {
            engine.remove_memory(start);
        }
        let net = self.network.lock();
        let leaked: usize = net.ports[ports]
            .iter()
            .map(|port| port.registrations.len())
            .sum();
        require!(NoLeak, leaked == 0, "n{n} still has {leaked} registrations");
    }
}
