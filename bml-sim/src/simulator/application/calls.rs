//! The calls that wait for peers, made as `Endpoint` makes them. Several may be under way at once,
//! as they are in a program with threads.

use std::ops::Range;

use bml_proto::{FlushMark, PeerState};

use super::peers::Remote;
use crate::simulator::agenda::Action;
use crate::simulator::checks;
use crate::simulator::clock::{MILLISECOND, Micros};
use crate::simulator::network::{Flavour, SimulatedModule};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

#[derive(Debug)]
pub enum Call {
    Flush {
        to: usize,
        mark: FlushMark,
        /// The messages that it answers for.
        scope: Range<usize>,
        /// And the accesses.
        accesses: Vec<usize>,
    },
    Remove {
        other: Remote,
        epoch: u32,
    },
    Close {
        peers: Vec<u32>,
    },
    Suspend {
        flavour: Flavour,
        /// The peers that have not confirmed the news, each with the worker's mark.
        untold: Vec<(u32, Option<(u32, u64)>)>,
        deadline: Micros,
        /// How long the transport will stay suspended.
        time: Micros,
    },
}

pub struct Calls {
    /// For each node, the calls that have not returned.
    waiting: Vec<Vec<Call>>,
    /// For each node, whether its suspended modules will come back on new addresses.
    moves: Vec<bool>,
}

impl Calls {
    pub fn new(size: usize) -> Self {
        Self {
            waiting: (0..size).map(|_| Vec::new()).collect(),
            moves: vec![false; size],
        }
    }

    pub fn of(&self, n: usize) -> &[Call] {
        &self.waiting[n]
    }

    pub fn all_returned(&self) -> bool {
        self.waiting.iter().all(Vec::is_empty)
    }

    pub fn deadline(&self, n: usize) -> Option<Micros> {
        let deadlines = self.waiting[n].iter().filter_map(|call| match call {
            Call::Suspend { deadline, .. } => Some(*deadline),
            _ => None,
        });
        deadlines.min()
    }

    pub fn forget(&mut self, n: usize) {
        self.waiting[n].clear();
    }

    pub fn flush(
        &mut self,
        world: &mut World,
        n: usize,
        Remote { node: to, peer }: Remote,
        accesses: Vec<usize>,
    ) {
        let scope = world.ledger.scope(n, to);
        match world.nodes[n]
            .worker()
            .begin_flush(peer, bml_proto::ContextKey::DEFAULT)
        {
            Ok(mark) => self.waiting[n].push(Call::Flush {
                to,
                mark,
                scope,
                accesses,
            }),
            Err(error) => checks::error(world, n, &error),
        }
    }

    pub fn remove(&mut self, world: &mut World, n: usize, other: Remote) {
        (world.excuses).mark(n, Some(other.node), |pair| pair.may_end = true);
        let worker = world.nodes[n].worker();
        let epoch = worker.begin_goodbye(other.peer).expect("it is known");
        self.waiting[n].push(Call::Remove { other, epoch });
        world.tally.note(Count::Remove);
    }

    pub fn close(&mut self, world: &mut World, n: usize) {
        world.excuses.mark(n, None, |pair| pair.may_end = true);
        let peers = world.nodes[n].worker().begin_close();
        self.waiting[n].push(Call::Close { peers });
    }

    pub fn suspend(&mut self, world: &mut World, n: usize, flavour: Flavour, time: Micros) {
        if std::mem::replace(&mut world.nodes[n].suspended, true) {
            return;
        }
        self.moves[n] =
            flavour == Flavour::Rdma && world.scenario.has_common_stream() && world.rng.bool();
        excuse_suspension(world, n, self.moves[n] || time >= 900 * MILLISECOND);
        let (now, worker) = (world.now(), world.nodes[n].worker());
        let deadline = now + worker.settings().close_timeout.as_micros() as Micros;
        let peers = (worker.begin_suspend(flavour.component())).expect("the endpoint is open");
        self.waiting[n].push(Call::Suspend {
            flavour,
            untold: peers.into_iter().map(|peer| (peer, None)).collect(),
            deadline,
            time,
        });
        world.tally.note(Count::Suspend);
    }

    pub fn resume(&mut self, world: &mut World, n: usize, flavour: Flavour) {
        let (later, node) = (world.now() + MILLISECOND, &mut world.nodes[n]);
        let gone = node.worker().resumable(flavour.component());
        let mut net = world.network.lock();
        if (net.ports[node.ports()].iter()).any(|port| port.inbox.holds_device_failure()) {
            // The program has not heard of the loss yet.
            return world.agenda.act(later, n, Action::Resume(flavour));
        }
        let is_gone = |port: &usize| {
            let port = &net.ports[*port];
            !port.absent && gone.iter().any(|it| it.name == port.info().name)
        };
        let ports: Vec<_> = node.ports().filter(is_gone).collect();
        if std::mem::take(&mut self.moves[n]) {
            (ports.iter()).for_each(|port| net.ports[*port].move_listener());
            node.has_moved |= !ports.is_empty();
            world.tally.add(Count::NewAddress, ports.len() as u64);
        }
        drop(net);
        let open = |port| SimulatedModule::open(&world.network, port);
        let modules = ports.into_iter().map(open).collect();
        let resumed = node.worker().resume(flavour.component(), modules);
        require!(
            Completion,
            resumed.is_ok() || world.scenario.roaming.is_some(),
            "n{n} could not resume: {resumed:?}"
        );
        node.suspended = false;
    }

    /// Finishes those of the node's calls that can return. Gives the accesses that flushes confirmed.
    pub fn poll(&mut self, world: &mut World, n: usize) -> Vec<usize> {
        let mut flushed = Vec::new();
        self.waiting[n].retain_mut(|call| poll_call(world, n, call, &mut flushed).is_none());
        flushed
    }
}

/// To a peer that could not be told, a listener that stays away for long looks like a death.
fn excuse_suspension(world: &mut World, n: usize, is_long: bool) {
    for other in 0..world.nodes.len() {
        let node = &mut world.nodes[n];
        let status = (node.peer_of(other)).and_then(|peer| node.worker().status(peer).ok());
        let connected = status.is_some_and(|status| status.state == PeerState::Connected);
        world.excuses.mark(n, Some(other), |pair| {
            pair.may_end |= is_long && (pair.disturbed || !connected);
        });
    }
    world.excuses.disturb(n, None);
    world.excuses.mark(n, None, |pair| pair.fragile |= is_long);
}

/// `None` while the call has to wait.
fn poll_call(world: &mut World, n: usize, call: &mut Call, flushed: &mut Vec<usize>) -> Option<()> {
    let (now, worker) = (world.now(), world.nodes[n].worker());
    match call {
        Call::Flush {
            to,
            mark,
            scope,
            accesses,
        } => {
            let result = worker.poll_flush(mark)?;
            if result.is_ok() {
                flushed.append(accesses);
            }
            conclude(world, n, *to, scope.clone(), result);
        }
        Call::Remove { other, epoch } => {
            worker.has_left(other.peer, *epoch).then_some(())?;
            conclude_goodbye(world, n, other.node);
        }
        Call::Close { peers } => {
            (peers.iter().all(|peer| worker.has_ended(*peer))).then_some(())?;
            // More peers may have connected meanwhile.
            *peers = worker.begin_close();
            peers.is_empty().then_some(())?;
            worker.finish_close();
            (0..world.nodes.len()).for_each(|other| conclude_goodbye(world, n, other));
        }
        Call::Suspend {
            flavour,
            untold,
            deadline,
            time,
        } => {
            untold.retain_mut(|(peer, mark)| !worker.is_up_to_date(*peer, mark));
            (untold.is_empty() || *deadline <= now).then_some(())?;
            (worker.finish_suspend(flavour.component())).expect("simulated devices let go");
            let node = &world.nodes[n];
            for other in untold.iter().filter_map(|(peer, _)| node.node_of(*peer)) {
                (world.excuses).mark(n, Some(other), |pair| pair.may_end |= pair.fragile);
            }
            world.agenda.act(now + *time, n, Action::Resume(*flavour));
        }
    }
    trace!(world.clock, "n{n}: {call:?} returns");
    Some(())
}

fn conclude_goodbye(world: &mut World, n: usize, other: usize) {
    if let Some(peer) = world.nodes[n].peer_of(other) {
        let scope = world.ledger.scope(n, other);
        let result = world.nodes[n].worker().acknowledge_loss(peer);
        conclude(world, n, other, scope, result);
    }
}

/// A call that succeeds has confirmed the delivery of the messages in its scope.
fn conclude(
    world: &mut World,
    n: usize,
    to: usize,
    scope: Range<usize>,
    result: bml_proto::Result<()>,
) {
    match result {
        Ok(()) => {
            (world.tally).add(Count::Confirmation, (!scope.is_empty()).into());
            world.ledger.confirm(n, to, scope);
        }
        Err(error) => checks::error(world, n, &error),
    }
}
