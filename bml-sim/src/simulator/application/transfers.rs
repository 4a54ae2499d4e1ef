//! The programs' sends and receives, from their start until their buffers are handed back.

use bml_proto::{
    Completion, Envelope, Error, ErrorKind, Filter, Notify, Operation, Received, Tenure,
};
use fastrand::Rng;

use super::lending;
use super::peers::Remote;
use crate::simulator::checks;
use crate::simulator::ledger::Receipt;
use crate::simulator::memory::{self, Buffer};
use crate::simulator::random::{one_in, pick};
use crate::simulator::tally::Count;
use crate::simulator::world::World;

/// A message to send.
#[derive(Clone, Copy)]
pub struct Draft {
    pub tag: u64,
    pub len: usize,
    /// If false, it still gets a data value when nothing else could tell it from another message.
    pub with_data: bool,
    /// The worker is told that another send follows.
    pub more: bool,
}

impl Draft {
    /// A message that is sent by itself. Half of them have a data value.
    pub fn single(tag: u64, len: usize, rng: &mut Rng) -> Self {
        Self {
            tag,
            len,
            with_data: rng.bool(),
            more: false,
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Purpose {
    /// With the message's id in the ledger.
    Send(usize),
    Receive(Filter),
}

struct Transfer {
    node: usize,
    purpose: Purpose,
    buffer: Buffer,
    /// Present while it is unfinished.
    operation: Option<Operation>,
    handed_back: bool,
}

#[derive(Default)]
pub struct Transfers {
    /// Every transfer of the run. A completion's token is its place here.
    all: Vec<Transfer>,
    unfinished: usize,
}

impl Transfers {
    pub fn all_ended(&self) -> bool {
        self.unfinished == 0
    }

    /// Each unfinished receive, with its node.
    pub fn open_receives(&self) -> Vec<(usize, Operation)> {
        let receives = (self.all.iter()).filter(|it| matches!(it.purpose, Purpose::Receive(_)));
        (receives.filter_map(|it| Some((it.node, it.operation?)))).collect()
    }

    /// Nothing may have written to a buffer since it was handed back.
    pub fn check_untouched(&self) {
        for (token, transfer) in self.all.iter().enumerate() {
            let untouched = !transfer.handed_back || memory::is_poison(transfer.buffer.bytes());
            require!(
                HandedBack,
                untouched,
                "the buffer of operation {token} was written late"
            );
        }
    }

    /// The node has exited, so its operations will never end.
    pub fn forget(&mut self, n: usize) {
        for transfer in self.all.iter_mut().filter(|it| it.node == n) {
            self.unfinished -= usize::from(transfer.operation.take().is_some());
        }
    }

    pub fn send(&mut self, world: &mut World, n: usize, to: Remote, draft: Draft) {
        let id = world.ledger.record(n, to.node, draft.tag, draft.len);
        let mut envelope = Envelope::tagged(draft.tag);
        if draft.with_data || !world.ledger.try_without_data(id) {
            envelope = envelope.with_data(id as u64);
        }
        let (worker, bytes) = (world.nodes[n].worker(), memory::payload(id, draft.len));
        let sent = match draft.more {
            true => worker.try_send_more(to.peer, &envelope, bytes),
            false => worker.try_send(to.peer, &envelope, bytes),
        };
        if sent {
            return;
        }
        let token = self.begin(world, n, Purpose::Send(id), Buffer::holding(bytes));
        let mut buffer = self.all[token].buffer.outgoing();
        if one_in(&mut world.rng, 4) {
            world.ledger.make_revocable(id);
            buffer = buffer.with_tenure(Tenure::Revocable);
        }
        let notify = Notify::queue(token as u64);
        let result = (world.nodes[n].worker()).send(to.peer, envelope, buffer, notify);
        self.started(world, token, result);
    }

    /// Tries to receive straight from a transport, as a blocking receive does first.
    pub fn receive_now(
        &mut self,
        world: &mut World,
        n: usize,
        filter: Filter,
        room: usize,
    ) -> bool {
        let (mut buffer, tries) = (Buffer::blank(room), pick(&mut world.rng, &[0, 1, 1, 4]));
        let got = match tries {
            0 => (world.nodes[n].worker()).receive_next(&filter, buffer.bytes_mut()),
            _ => (world.nodes[n].worker()).receive_now(&filter, buffer.bytes_mut(), tries),
        };
        trace!(world.clock, "n{n}: receive_now of {filter:?} gives {got:?}");
        let Some(got) = got else {
            let untouched = memory::is_poison(buffer.bytes());
            require!(
                HandedBack,
                untouched,
                "receive_now wrote to its buffer, and gave nothing"
            );
            return false;
        };
        require!(
            Whole,
            got.len <= room as u64,
            "receive_now put {got:?} into {room} bytes"
        );
        let token = self.record(n, Purpose::Receive(filter), buffer);
        self.check_delivery(world, token, filter, got);
        self.hand_back(world, token);
        world.tally.note(Count::ReceivedNow);
        true
    }

    /// Posts a receive, sometimes by way of a claim.
    pub fn receive(&mut self, world: &mut World, n: usize, filter: Filter, room: usize) {
        let token = self.begin(world, n, Purpose::Receive(filter), Buffer::blank(room));
        let buffer = self.all[token].buffer.incoming();
        let notify = Notify::queue(token as u64);
        let worker = world.nodes[n].worker();
        let claim = one_in(&mut world.rng, 4).then(|| worker.claim(&filter));
        let result = match claim {
            Some(Ok(Some((claim, _)))) if one_in(&mut world.rng, 4) => {
                worker.release_claim(claim);
                worker.receive(filter, buffer, notify)
            }
            Some(Ok(Some((claim, _)))) => worker.receive_claimed(claim, buffer, notify),
            _ => worker.receive(filter, buffer, notify),
        };
        self.started(world, token, result);
    }

    /// Cancels or abandons one of the node's unfinished operations.
    pub fn cancel_any(&mut self, world: &mut World, n: usize) {
        let own = self.all.iter().enumerate().filter(|(_, it)| it.node == n);
        let open: Vec<_> = (own.filter_map(|(token, it)| Some((token, it.operation?)))).collect();
        match world.rng.choice(open) {
            Some((token, operation)) if world.rng.bool() => self.abandon(world, token, operation),
            Some((_, operation)) => drop(world.nodes[n].worker().cancel(operation)),
            None => {}
        }
    }

    /// As `record`, but registers some buffers beforehand.
    fn begin(&mut self, world: &mut World, node: usize, purpose: Purpose, buffer: Buffer) -> usize {
        lending::lend(world, node, buffer.span());
        self.record(node, purpose, buffer)
    }

    /// Returns the new transfer's token.
    fn record(&mut self, node: usize, purpose: Purpose, buffer: Buffer) -> usize {
        self.all.push(Transfer {
            node,
            purpose,
            buffer,
            operation: None,
            handed_back: false,
        });
        self.all.len() - 1
    }

    fn started(&mut self, world: &mut World, token: usize, result: bml_proto::Result<Operation>) {
        let transfer = &mut self.all[token];
        match result {
            Ok(operation) => {
                transfer.operation = Some(operation);
                self.unfinished += 1;
            }
            Err(error) => {
                let mut is_to_self = false;
                if let Purpose::Send(id) = transfer.purpose {
                    is_to_self = world.ledger.receiver(id) == transfer.node;
                    world.ledger.withdraw(id);
                }
                // Only a send to oneself may be refused for lack of room. Others wait.
                if !(is_to_self && error.kind() == ErrorKind::Exhausted) {
                    checks::error(world, transfer.node, &error);
                }
                self.hand_back(world, token);
            }
        }
    }

    fn ended(&mut self, token: usize) {
        let was_open = self.all[token].operation.take().is_some();
        require!(ExactlyOnce, was_open, "operation {token} ended twice");
        self.unfinished -= 1;
    }

    /// Takes an operation's buffer back at once, as a deadline or a dropped request does.
    fn abandon(&mut self, world: &mut World, token: usize, operation: Operation) {
        let n = self.all[token].node;
        let worker = world.nodes[n].worker();
        match self.all[token].purpose {
            Purpose::Receive(filter) => {
                let quiet = worker.quiesce_receive(operation);
                worker.give_up_receive(operation, filter.wanted.space());
                world.excuses.mark(n, None, |pair| pair.rematched = true);
                // A read was in flight, which only closing its connection can stop.
                if !quiet {
                    world.excuses.disturb(n, None);
                }
            }
            Purpose::Send(id) if world.ledger.is_revocable(id) => {
                let to = world.ledger.receiver(id);
                world.excuses.mark(to, None, |pair| pair.rematched = true);
                if worker.recall_send(operation) {
                    self.ended(token);
                    self.hand_back(world, token);
                }
            }
            Purpose::Send(_) => {}
        }
    }

    pub fn complete(&mut self, world: &mut World, n: usize, completion: Completion) {
        let (token, result) = (completion.token as usize, completion.result);
        trace!(world.clock, "n{n}: operation {token} ends with {result:?}");
        self.ended(token);
        let message = (result.as_ref()).map_or_else(Error::message, |message| *message);
        match (self.all[token].purpose, message, result) {
            (Purpose::Receive(filter), Some(got), result) => {
                let truncated = got.len > self.all[token].buffer.bytes().len() as u64;
                require!(
                    Whole,
                    truncated == result.is_err(),
                    "{got:?} ended with {result:?}"
                );
                world.tally.add(Count::Truncation, truncated.into());
                self.check_delivery(world, token, filter, got);
            }
            (Purpose::Receive(_), None, Ok(_)) => require!(Whole, false, "a receive got nothing"),
            (Purpose::Receive(_), None, Err(error)) => match error.kind() {
                ErrorKind::Cancelled => world.tally.note(Count::Cancel),
                _ => checks::error(world, n, &error),
            },
            (Purpose::Send(_), _, Ok(_)) => {}
            (Purpose::Send(id), _, Err(error)) => send_failed(world, n, id, &error),
        }
        self.hand_back(world, token);
    }

    fn check_delivery(&self, world: &mut World, token: usize, filter: Filter, got: Received) {
        let Transfer { node, buffer, .. } = &self.all[token];
        let receipt = Receipt {
            place: token,
            wanted: filter.wanted,
        };
        let from = world.ledger.deliver(*node, receipt, got, buffer.bytes());
        let peer = got.peer.index();
        let named = world.nodes[*node].learn_peer(from, peer)
            && filter.source.is_none_or(|source| source == peer);
        require!(Whole, named, "{got:?} came from n{from}");
        world.tally.note(Count::Delivery);
        world
            .tally
            .add(Count::WithoutData, got.data.is_none().into());
    }

    fn hand_back(&mut self, world: &mut World, token: usize) {
        let transfer = &mut self.all[token];
        lending::hand_back(world, transfer.node, &mut transfer.buffer);
        transfer.handed_back = true;
    }
}

fn send_failed(world: &mut World, n: usize, id: usize, error: &Error) {
    match error.kind() {
        ErrorKind::Cancelled => {
            world.ledger.withdraw(id);
            world.tally.note(Count::Cancel);
        }
        _ => {
            world.ledger.fail(id);
            checks::error(world, n, error);
        }
    }
}
