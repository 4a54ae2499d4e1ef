//! The calls that wait for peers, made as `Endpoint` makes them. Several may be under way at once,
//! as they are in a program with threads.

use std::ops::Range;

use super::application::Action;
use super::network::{Flavour, Port};
use super::scenario::move_address;
use super::tally::Count;
use super::world::{Plan, World};
use super::{MILLISECOND, Micros};
use bml_proto::FlushMark;
use bml_proto::PeerState;

#[derive(Debug)]
pub(super) enum Call {
    Flush {
        to: usize,
        mark: FlushMark,
        scope: Range<usize>,
    },
    Remove {
        other: usize,
        epoch: u32,
    },
    Close {
        peers: Vec<u32>,
    },
    Suspend {
        flavour: Flavour,
        untold: Vec<(u32, Option<(u32, u64)>)>,
        deadline: Micros,
        time: Micros,
    },
}

impl Call {
    pub fn deadline(&self) -> Option<Micros> {
        match self {
            Self::Suspend { deadline, .. } => Some(*deadline),
            _ => None,
        }
    }
}

impl World {
    pub fn add(&mut self, n: usize, other: usize) {
        let (card, known) = (self.nodes[other].card, self.nodes[n].peers[other]);
        let engine = self.nodes[n].engine();
        let state = known.map(|peer| engine.status(peer).expect("it is known").state);
        let peer = engine.add_peer(&card).expect("the endpoint is open");
        require!(
            Wiring,
            known.is_none_or(|known| known == peer),
            "a card gave a second peer"
        );
        self.nodes[n].peers[other] = Some(peer);
        if matches!(state, Some(PeerState::Closed | PeerState::Failed)) {
            self.tally.note(Count::ReAdd);
        }
    }

    pub fn begin_flush(&mut self, n: usize, to: usize) {
        let (peer, scope) = (self.peer(n, to), self.ledger.scope(n, to));
        match self.nodes[n].engine().begin_flush(peer) {
            Ok(mark) => self.nodes[n].calls.push(Call::Flush { to, mark, scope }),
            Err(error) => self.check_error(n, &error),
        }
    }

    pub fn begin_remove(&mut self, n: usize, other: usize) {
        let peer = self.peer(n, other);
        self.ledger.mark(n, Some(other), |pair| pair.may_end = true);
        let epoch = self.nodes[n]
            .engine()
            .begin_goodbye(peer)
            .expect("it is known");
        self.nodes[n].calls.push(Call::Remove { other, epoch });
        self.tally.note(Count::Remove);
    }

    pub fn begin_close(&mut self, n: usize) {
        self.ledger.mark(n, None, |pair| pair.may_end = true);
        self.tally
            .add(Count::Close, (self.work.unfinished > 0).into());
        let peers = self.nodes[n].engine().begin_close();
        self.nodes[n].calls.push(Call::Close { peers });
    }

    pub fn begin_suspend(&mut self, n: usize, flavour: Flavour, time: Micros) {
        if std::mem::replace(&mut self.nodes[n].suspended, true) {
            return;
        }
        // A listener that stays away looks like a death to a peer that could not be told.
        let moves =
            flavour == Flavour::Rdma && self.scenario.has_common_stream() && self.rng.bool();
        self.nodes[n].moves = moves;
        let is_long = moves || time >= 900 * MILLISECOND;
        for other in 0..self.nodes.len() {
            let status = self.nodes[n].peers[other]
                .and_then(|peer| self.nodes[n].engine().status(peer).ok());
            let connected = status.is_some_and(|status| status.state == PeerState::Connected);
            self.ledger.mark(n, Some(other), |pair| {
                pair.may_end |= is_long && (pair.disturbed || !connected);
            });
        }
        self.disturb(n, None);
        self.ledger.mark(n, None, |pair| pair.fragile |= is_long);
        let engine = self.nodes[n].engine();
        let deadline = self.now + engine.settings().close_timeout.as_micros() as Micros;
        let peers = engine
            .begin_suspend(flavour.component())
            .expect("the endpoint is open");
        let untold = peers.into_iter().map(|peer| (peer, None)).collect();
        self.nodes[n].calls.push(Call::Suspend {
            flavour,
            untold,
            deadline,
            time,
        });
        self.tally.note(Count::Suspend);
    }

    pub fn resume(&mut self, n: usize, flavour: Flavour) {
        let gone = self.nodes[n].engine().resumable(flavour.component());
        let ports = self.nodes[n].ports.clone();
        if self.network.lock().ports[ports]
            .iter()
            .any(Port::has_failed)
        {
            // The application has not heard of the loss yet.
            return self.plan(
                self.now + MILLISECOND,
                Plan::Act(n, Action::Resume(flavour)),
            );
        }
        let moves = std::mem::take(&mut self.nodes[n].moves);
        let mut opened = Vec::new();
        for index in self.nodes[n].ports.clone() {
            let mut net = self.network.lock();
            let info = &mut net.ports[index].info;
            if gone.iter().any(|gone| gone.name == info.name) {
                if moves {
                    move_address(&mut info.addresses[0]);
                    self.tally.note(Count::NewAddress);
                }
                drop(net);
                opened.push(self.network.open(index));
            }
        }
        let resumed = self.nodes[n].engine().resume(flavour.component(), opened);
        require!(
            Completion,
            resumed.is_ok(),
            "n{n} could not resume: {resumed:?}"
        );
        self.nodes[n].suspended = false;
    }

    pub fn poll_calls(&mut self, n: usize) {
        if !self.nodes[n].calls.is_empty() {
            let mut calls = std::mem::take(&mut self.nodes[n].calls);
            calls.retain_mut(|call| self.poll_call(n, call).is_none());
            self.nodes[n].calls = calls;
        }
    }

    fn poll_call(&mut self, n: usize, call: &mut Call) -> Option<()> {
        let node = &mut self.nodes[n];
        match call {
            Call::Flush { to, mark, scope } => {
                let result = node.engine().poll_flush(mark)?;
                self.conclude(n, *to, scope.clone(), result);
            }
            Call::Remove { other, epoch } => {
                let peer = node.peers[*other]?;
                node.engine().has_left(peer, *epoch).then_some(())?;
                self.conclude_goodbye(n, *other);
            }
            Call::Close { peers } => {
                let engine = node.engine();
                peers
                    .iter()
                    .all(|peer| engine.has_ended(*peer))
                    .then_some(())?;
                *peers = engine.begin_close();
                peers.is_empty().then_some(())?;
                engine.finish_close();
                (0..self.nodes.len()).for_each(|other| self.conclude_goodbye(n, other));
            }
            Call::Suspend {
                flavour,
                untold,
                deadline,
                time,
            } => {
                let engine = node.engine();
                untold.retain_mut(|(peer, mark)| !engine.is_up_to_date(*peer, mark));
                (untold.is_empty() || *deadline <= self.now).then_some(())?;
                engine
                    .finish_suspend(flavour.component())
                    .expect("simulated devices let go");
                for other in untold.iter().filter_map(|(peer, _)| node.node_of(*peer)) {
                    (self.ledger).mark(n, Some(other), |pair| pair.may_end |= pair.fragile);
                }
                self.plan(self.now + *time, Plan::Act(n, Action::Resume(*flavour)));
            }
        }
        trace!(self, "n{n}: {call:?} returns");
        Some(())
    }

    fn conclude_goodbye(&mut self, n: usize, other: usize) {
        if let Some(peer) = self.nodes[n].peers[other] {
            let (scope, result) = (
                self.ledger.scope(n, other),
                self.nodes[n].engine().acknowledge_loss(peer),
            );
            self.conclude(n, other, scope, result);
        }
    }

    fn conclude(
        &mut self,
        n: usize,
        to: usize,
        scope: Range<usize>,
        result: bml_proto::Result<()>,
    ) {
        match result {
            Ok(()) => {
                self.tally
                    .add(Count::Confirmation, (!scope.is_empty()).into());
                self.ledger.confirm(n, to, scope);
            }
            Err(error) => self.check_error(n, &error),
        }
    }
}
