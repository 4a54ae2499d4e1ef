//! The programs that run on the nodes.

mod calls;
mod fast_path;
mod peers;
mod traffic;
mod transfers;

use bml_proto::{Filter, Match};

use self::calls::Calls;
use self::peers::Peers;
use self::transfers::{Draft, Transfers};
use super::agenda::Action;
use super::clock::{MILLISECOND, Micros};
use super::ledger::TAGS;
use super::memory::LONGEST;
use super::random::{one_in, pick};
use super::tally::Count;
use super::world::World;
use super::{checks, preemption};

pub struct Application {
    transfers: Transfers,
    calls: Calls,
    peers: Peers,
    /// For each node, whether it receives whatever arrives.
    draining: Vec<bool>,
    longest_message: usize,
}

impl Application {
    pub fn new(world: &mut World) -> Self {
        let size = world.nodes.len();
        Self {
            transfers: Transfers::default(),
            calls: Calls::new(size),
            peers: Peers::new(size),
            draining: vec![false; size],
            longest_message: pick(&mut world.rng, &[300, 3000, 3000, 10_000, 10_000, LONGEST]),
        }
    }

    /// Returns how long the traffic goes on.
    pub fn plan_traffic(&self, world: &mut World) -> Micros {
        traffic::plan(world, self.longest_message)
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
        self.calls.deadline(n)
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
                self.calls.flush(world, n, to);
            }
            Action::Remove(other) => {
                let other = self.peers.resolve(world, n, other);
                self.calls.remove(world, n, other);
            }
            Action::Close => {
                (world.tally).add(Count::Close, (!self.transfers.all_ended()).into());
                self.calls.close(world, n);
            }
            Action::Suspend(flavour, time) => self.calls.suspend(world, n, flavour, time),
            Action::Resume(flavour) => self.calls.resume(world, n, flavour),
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
        self.calls.poll(world, n);
        self.transfers.take_completions(world, n);
        checks::events(world, n);
        let worker = world.nodes[n].worker();
        if worker.is_closed() && self.calls.of(n).is_empty() {
            let left = worker.describe_unfinished();
            require!(Completion, left.is_empty(), "n{n} has closed with {left:?}");
            self.exit(world, n);
        }
    }

    /// Ends a node's process, whatever it was doing.
    pub fn exit(&mut self, world: &mut World, n: usize) {
        world.nodes[n].exit(&mut world.tally);
        self.calls.forget(n);
        self.transfers.forget(n);
    }
}
