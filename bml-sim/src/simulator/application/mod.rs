//! The programs that run on the nodes.

mod calls;
mod fast_path;
mod lending;
mod one_sided;
mod peers;
mod traffic;
mod transfers;

use bml_proto::{Filter, Match, QueueId};

use self::calls::Calls;
use self::one_sided::Accesses;
use self::peers::Peers;
use self::transfers::{Draft, Transfers};
use super::agenda::Action;
use super::clock::{MILLISECOND, Micros};
use super::ledger::TAGS;
use super::memory::LONGEST;
use super::random::{one_in, pick};
use super::tally::Count;
use super::world::World;
use super::{checks, maintenance, preemption};

pub struct Application {
    transfers: Transfers,
    accesses: Accesses,
    calls: Calls,
    peers: Peers,
    /// For each node, whether it receives whatever arrives.
    draining: Vec<bool>,
    /// For each node, whether its program has ended, so that only its worker still runs.
    exiting: Vec<bool>,
    longest_message: usize,
}

impl Application {
    pub fn new(world: &mut World) -> Self {
        let size = world.nodes.len();
        Self {
            transfers: Transfers::default(),
            accesses: Accesses::default(),
            exiting: vec![false; size],
            calls: Calls::new(size),
            peers: Peers::new(size),
            draining: vec![false; size],
            longest_message: pick(&mut world.rng, &[300, 3000, 3000, 10_000, 10_000, LONGEST]),
        }
    }

    /// Returns how long the traffic goes on.
    pub fn plan_traffic(&mut self, world: &mut World) -> Micros {
        let is_one_sided = world.rng.u32(..5) < 2;
        let span = traffic::plan(world, self.longest_message, is_one_sided);
        if is_one_sided {
            self.accesses.plan(world, span);
        }
        span
    }

    pub fn accesses(&mut self) -> &mut Accesses {
        &mut self.accesses
    }

    /// Whether no send, receive, access or revocation is unfinished.
    pub fn all_ended(&self) -> bool {
        self.transfers.all_ended() && self.accesses.all_ended()
    }

    pub fn transfers(&self) -> &Transfers {
        &self.transfers
    }

    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    /// Whether either node has named the other in a call.
    pub fn have_met(&self, a: usize, b: usize) -> bool {
        self.peers.have_met(a, b)
    }

    /// When a node must run, for a call that is about to time out.
    pub fn deadline(&self, n: usize) -> Option<Micros> {
        let deadlines = [self.calls.deadline(n), self.accesses.deadline(n)];
        deadlines.into_iter().flatten().min()
    }

    pub fn act(&mut self, world: &mut World, n: usize, action: Action) {
        if !world.nodes[n].is_open() {
            return;
        }
        let paused_until = world.nodes[n].paused_until();
        if world.now() < paused_until {
            // The pause makes the suspension longer than was planned.
            if matches!(action, Action::Resume(_)) {
                world.excuses.mark(n, None, |pair| pair.may_end = true);
            }
            return world.agenda.act(paused_until, n, action);
        }
        trace!(world.clock, "n{n}: {action:?}");
        preemption::finish_flush(world, n);
        preemption::finish_poll(world, n);
        self.call(world, n, action);
        self.observe(world, n);
        // The program polls at once, or leaves it to the progress thread.
        let poll = world.now() + pick(&mut world.rng, &[0, 0, 20, MILLISECOND]);
        world.nodes[n].wake_by(poll);
    }

    fn call(&mut self, world: &mut World, n: usize, action: Action) {
        match action {
            Action::Send { to, tag, len } => {
                let to = self.peers.resolve(world, n, to);
                let draft = Draft::single(tag, len, &mut world.rng);
                self.transfers.send(world, n, to, draft);
            }
            Action::Flood { to, count, len } => {
                world.tally.note(Count::Flood);
                (world.excuses).mark(n, Some(to), |pair| pair.may_miss_goodbye |= count > 1000);
                let to = self.peers.resolve(world, n, to);
                for nth in 0..count as u64 {
                    let draft = Draft::single(nth % TAGS, len, &mut world.rng);
                    self.transfers.send(world, n, to, draft);
                }
            }
            Action::Burst { to, count } => {
                let to = self.peers.resolve(world, n, to);
                fast_path::burst(&mut self.transfers, world, n, to, count);
            }
            Action::Receive { from, tag, room } => {
                let filter = Filter {
                    source: from.map(|from| self.peers.resolve(world, n, from).peer),
                    wanted: tag.map_or(Match::any_tag(), Match::tag),
                };
                let spins = one_in(&mut world.rng, 3);
                if !(spins && self.transfers.receive_now(world, n, filter, room)) {
                    self.transfers.receive(world, n, filter, room);
                }
            }
            Action::Cancel => self.transfers.cancel_any(world, n),
            Action::Drain => self.draining[n] = true,
            Action::Add(other) => drop(peers::add(world, n, other)),
            Action::Flush(to) => {
                let to = self.peers.resolve(world, n, to);
                let accesses = self.accesses.scope(n, to.node);
                self.calls.flush(world, n, to, accesses);
            }
            Action::Access(region, task) => {
                let unwatched = (self.accesses).perform(world, &mut self.peers, n, (region, task));
                if let Some((to, access)) = unwatched {
                    let to = self.peers.resolve(world, n, to);
                    self.calls.flush(world, n, to, vec![access]);
                }
            }
            Action::Exit => {
                world.tally.add(Count::Exit, (!self.all_ended()).into());
                // Its reads are stopped, which costs their connections.
                world.excuses.disturb(n, None);
                (self.draining[n], self.exiting[n]) = (false, true);
                self.accesses.let_go(world, n);
                self.transfers.forget(n);
                self.calls.forget(n);
                self.calls.close(world, n);
            }
            Action::Remove(other) => {
                let other = self.peers.resolve(world, n, other);
                self.calls.remove(world, n, other);
            }
            Action::Close => {
                (world.tally).add(Count::Close, (!self.all_ended()).into());
                self.calls.close(world, n);
            }
            Action::Suspend(flavour, time) => self.calls.suspend(world, n, flavour, time),
            Action::Resume(flavour) => self.calls.resume(world, n, flavour),
            Action::Maintain(port, step) => maintenance::perform(world, n, port, step),
        }
    }

    /// What a program may do between being woken and polling.
    pub fn spin(&mut self, world: &mut World, n: usize) {
        if world.nodes[n].is_open() {
            fast_path::spin(&mut self.transfers, world, n);
        }
    }

    /// What a program does after each call or poll: it looks at what has arrived or ended.
    pub fn observe(&mut self, world: &mut World, n: usize) {
        let anything = Filter {
            source: None,
            wanted: Match::any_tag(),
        };
        while self.draining[n]
            && let Some(waiting) = world.nodes[n].worker().glance(&anything)
        {
            let room = world.ledger.least_room(n).max(waiting.len as usize);
            self.transfers.receive(world, n, anything, room);
        }
        self.accesses.observe(world, n);
        let flushed = self.calls.poll(world, n);
        self.take_completions(world, n);
        self.accesses.confirm(world, &flushed);
        checks::events(world, n);
        let worker = world.nodes[n].worker();
        if worker.is_closed() && self.calls.of(n).is_empty() {
            let left = worker.describe_unfinished();
            require!(Completion, left.is_empty(), "n{n} has closed with {left:?}");
            self.exit(world, n);
        }
    }

    /// A completion may lead to an operation that ends at once.
    fn take_completions(&mut self, world: &mut World, n: usize) {
        loop {
            let mut completions = Vec::new();
            let queue = world.nodes[n].worker().completions();
            queue.take_all(QueueId::default(), &mut completions);
            if completions.is_empty() || self.exiting[n] {
                return;
            }
            for completion in completions {
                match Accesses::owns(&completion) {
                    true => self.accesses.complete(world, n, completion),
                    false => self.transfers.complete(world, n, completion),
                }
            }
        }
    }

    /// Ends a node's process, whatever it was doing.
    pub fn exit(&mut self, world: &mut World, n: usize) {
        world.nodes[n].exit(&mut world.tally);
        self.calls.forget(n);
        self.transfers.forget(n);
        self.accesses.forget(world, n);
    }
}
