//! What the simulated programs do: send, receive, cancel, and look at what has ended.

use fastrand::Rng;

use super::ledger::TAGS;
use super::memory::{self, Buffer, LONGEST};
use super::network::Flavour;
use super::scenario::{one_in, pick};
use super::tally::Count;
use super::world::{Plan, World};
use super::{MILLISECOND, Micros};
use bml_proto::Filter;
use bml_proto::{Completion, Envelope, Error, ErrorKind, Match, Operation};
use bml_proto::{Lasting, Notify, Tenure};

#[derive(Debug, Clone, Copy)]
pub(super) enum Action {
    Send {
        to: usize,
        tag: u64,
        len: usize,
    },
    /// More than a window or a budget holds.
    Flood {
        to: usize,
        count: usize,
        len: usize,
    },
    Receive {
        from: Option<usize>,
        tag: Option<u64>,
        room: usize,
    },
    Cancel,
    Drain,
    Add(usize),
    Flush(usize),
    Remove(usize),
    Close,
    Suspend(Flavour, Micros),
    Resume(Flavour),
}

#[derive(Debug, Clone, Copy)]
enum Purpose {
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

/// Every operation of the run. A completion's token is its place here.
pub(super) struct Work {
    transfers: Vec<Transfer>,
    pub unfinished: usize,
    longest: usize,
}

impl Work {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            transfers: Vec::new(),
            unfinished: 0,
            longest: pick(rng, &[300, 3000, 3000, 10_000, 10_000, LONGEST]),
        }
    }

    pub fn forget(&mut self, node: usize) {
        for transfer in self
            .transfers
            .iter_mut()
            .filter(|transfer| transfer.node == node)
        {
            self.unfinished -= usize::from(transfer.operation.take().is_some());
        }
    }

    /// The node and the name of each unfinished operation, and whether it is a receive.
    pub fn open(&self) -> impl Iterator<Item = (usize, Operation, bool)> {
        self.transfers.iter().filter_map(|transfer| {
            let receives = matches!(transfer.purpose, Purpose::Receive(_));
            Some((transfer.node, transfer.operation?, receives))
        })
    }

    pub fn check_untouched(&self) {
        for (token, transfer) in self.transfers.iter().enumerate() {
            let untouched = !transfer.handed_back || memory::is_poison(transfer.buffer.bytes());
            require!(
                HandedBack,
                untouched,
                "the buffer of operation {token} was written late"
            );
        }
    }
}

impl World {
    /// Returns how long the traffic goes on.
    pub fn plan_traffic(&mut self) -> Micros {
        let size = self.nodes.len();
        let span = pick(&mut self.rng, &[2, 30, 200, 1000]) * MILLISECOND;
        let mut at = 0;
        for _ in 0..self.rng.usize(1..=4 + 2 * size) {
            let rng = &mut self.rng;
            at = if rng.bool() {
                at + rng.u64(..100)
            } else {
                rng.u64(..span)
            };
            let from = rng.usize(..size);
            let to = if one_in(rng, 40) {
                from
            } else {
                (from + rng.usize(1..size)) % size
            };
            let longest = pick(rng, &[1, 100, self.work.longest, self.work.longest]);
            let (tag, len) = (rng.u64(..TAGS), rng.usize(..=longest));
            let receive = Action::Receive {
                from: rng.bool().then_some(from),
                tag: rng.bool().then_some(tag),
                room: if one_in(rng, 8) {
                    len / 2
                } else {
                    len + rng.usize(..=LONGEST - len).min(200)
                },
            };
            let soon = at + rng.u64(..=span / 4) * u64::from(rng.bool());
            let (receive_at, is_received) =
                (pick(rng, &[at.saturating_sub(50), soon]), !one_in(rng, 5));
            let extra = match rng.u32(..1000) {
                0..100 => Some((from, Action::Flush(to))),
                100..260 => Some((pick(rng, &[from, to]), Action::Cancel)),
                260..300 => Some((to, Action::Drain)),
                300..308 => Some((
                    from,
                    Action::Flood {
                        to,
                        count: 60,
                        len: rng.usize(3000..6000),
                    },
                )),
                308 => Some((
                    from,
                    Action::Flood {
                        to,
                        count: 1200,
                        len: 8,
                    },
                )),
                _ => None,
            };
            self.plan(at, Plan::Act(from, Action::Send { to, tag, len }));
            if is_received {
                self.plan(receive_at, Plan::Act(to, receive));
            }
            if let Some((node, action)) = extra {
                self.plan(soon, Plan::Act(node, action));
            }
        }
        span
    }

    pub fn act(&mut self, n: usize, action: Action) {
        if !self.nodes[n].is_open() {
            return;
        }
        if self.now < self.nodes[n].paused_until {
            if matches!(action, Action::Resume(_)) {
                self.ledger.mark(n, None, |pair| pair.may_end = true);
            }
            return self.plan(self.nodes[n].paused_until, Plan::Act(n, action));
        }
        trace!(self, "n{n}: {action:?}");
        self.finish_flush(n);
        self.finish_sweep(n);
        match action {
            Action::Send { to, tag, len } => self.send(n, to, tag, len),
            Action::Flood { to, count, len } => {
                self.tally.note(Count::Flood);
                self.ledger
                    .mark(n, Some(to), |pair| pair.may_miss_goodbye |= count > 1000);
                (0..count).for_each(|nth| self.send(n, to, nth as u64 % TAGS, len));
            }
            Action::Receive { from, tag, room } => {
                let source = from.map(|from| self.peer(n, from));
                let wanted = tag.map_or(Match::any_tag(), Match::tag);
                self.receive(n, Filter { source, wanted }, room);
            }
            Action::Cancel => {
                let own: Vec<_> = self.work.open().filter(|(node, ..)| *node == n).collect();
                match self.rng.choice(own) {
                    Some((_, operation, _)) if self.rng.bool() => self.give_up(n, operation),
                    Some((_, operation, _)) => drop(self.nodes[n].engine().cancel(operation)),
                    None => {}
                }
            }
            Action::Drain => self.nodes[n].draining = true,
            Action::Add(other) => self.add(n, other),
            Action::Flush(to) => self.begin_flush(n, to),
            Action::Remove(other) => self.begin_remove(n, other),
            Action::Close => self.begin_close(n),
            Action::Suspend(flavour, time) => self.begin_suspend(n, flavour, time),
            Action::Resume(flavour) => self.resume(n, flavour),
        }
        self.observe(n);
        // The application polls at once, or leaves it to the keeper.
        let poll = self.now + pick(&mut self.rng, &[0, 0, 20, MILLISECOND]);
        self.nodes[n].wake_by(poll);
    }

    /// Takes an operation's buffer back at once, as a deadline or a dropped request does.
    fn give_up(&mut self, n: usize, operation: Operation) {
        let is_it = |it: &Transfer| (it.node, it.operation) == (n, Some(operation));
        let token = (self.work.transfers.iter().position(is_it)).expect("it is open");
        let engine = self.nodes[n].engine();
        match self.work.transfers[token].purpose {
            Purpose::Receive(filter) => {
                let quiet = engine.quiesce_receive(operation);
                engine.give_up_receive(operation, filter.wanted.space());
                self.ledger.mark(n, None, |pair| pair.rematched = true);
                if !quiet {
                    self.disturb(n, None);
                }
            }
            Purpose::Send(id) if self.ledger.messages[id].revocable => {
                let to = self.ledger.messages[id].to;
                self.ledger.mark(to, None, |pair| pair.rematched = true);
                if engine.recall_send(operation) {
                    self.work.transfers[token].operation = None;
                    self.work.unfinished -= 1;
                    self.hand_back(token);
                }
            }
            Purpose::Send(_) => {}
        }
    }

    /// A node's index for another, which it adds unless it has heard from it.
    pub fn peer(&mut self, n: usize, other: usize) -> u32 {
        if self.nodes[n].peers[other].is_none() {
            self.add(n, other);
        }
        self.ledger.direction(n, other).used = true;
        self.nodes[n].peers[other].expect("it was just added")
    }

    fn begin(&mut self, node: usize, purpose: Purpose, buffer: Buffer) -> usize {
        let span = buffer.span();
        if !span.is_empty() && one_in(&mut self.rng, 3) {
            let memory = Lasting {
                span,
                file: None,
                origin: String::new(),
            };
            self.nodes[node]
                .engine()
                .add_memory(memory)
                .expect("buffers do not overlap");
        }
        self.work.transfers.push(Transfer {
            node,
            purpose,
            buffer,
            operation: None,
            handed_back: false,
        });
        self.work.transfers.len() - 1
    }

    fn started(&mut self, token: usize, result: bml_proto::Result<Operation>) {
        match result {
            Ok(operation) => {
                self.work.transfers[token].operation = Some(operation);
                self.work.unfinished += 1;
            }
            Err(error) => {
                if let Purpose::Send(id) = self.work.transfers[token].purpose {
                    self.ledger.messages[id].withdrawn = true;
                }
                self.check_error(self.work.transfers[token].node, &error);
                self.hand_back(token);
            }
        }
    }

    pub fn send(&mut self, n: usize, to: usize, tag: u64, len: usize) {
        let peer = self.peer(n, to);
        let id = self.ledger.record(n, to, tag, len);
        let (envelope, bytes) = (
            Envelope::tagged(tag).with_data(id as u64),
            memory::payload(id, len),
        );
        if self.nodes[n].engine().try_send(peer, &envelope, bytes) {
            return;
        }
        let token = self.begin(n, Purpose::Send(id), Buffer::holding(bytes));
        let mut buffer = self.work.transfers[token].buffer.outgoing();
        if one_in(&mut self.rng, 4) {
            self.ledger.messages[id].revocable = true;
            buffer = buffer.with_tenure(Tenure::Revocable);
        }
        let result =
            self.nodes[n]
                .engine()
                .send(peer, envelope, buffer, Notify::queue(token as u64));
        self.started(token, result);
    }

    fn receive(&mut self, n: usize, filter: Filter, room: usize) {
        let token = self.begin(n, Purpose::Receive(filter), Buffer::blank(room));
        let (buffer, notify) = (
            self.work.transfers[token].buffer.incoming(),
            Notify::queue(token as u64),
        );
        let engine = self.nodes[n].engine();
        let claim = one_in(&mut self.rng, 4).then(|| engine.claim(&filter));
        let result = match claim {
            Some(Ok(Some((claim, _)))) if one_in(&mut self.rng, 4) => {
                engine.release_claim(claim);
                engine.receive(filter, buffer, notify)
            }
            Some(Ok(Some((claim, _)))) => engine.receive_claimed(claim, buffer, notify),
            _ => engine.receive(filter, buffer, notify),
        };
        self.started(token, result);
    }

    /// What the application does whenever it has the engine.
    pub fn observe(&mut self, n: usize) {
        let anything = Filter {
            source: None,
            wanted: Match::any_tag(),
        };
        while self.nodes[n].draining
            && let Some(waiting) = self.nodes[n].engine().glance(&anything)
        {
            self.receive(n, anything, waiting.len as usize);
        }
        self.poll_calls(n);
        let mut completions = Vec::new();
        self.nodes[n]
            .engine()
            .completions()
            .take_all(bml_proto::QueueId::default(), &mut completions);
        for completion in completions {
            self.complete(n, completion);
        }
        self.check_events(n);
        if self.nodes[n].engine().is_closed() && self.nodes[n].calls.is_empty() {
            let left = self.nodes[n].engine().describe_unfinished();
            require!(Completion, left.is_empty(), "n{n} has closed with {left:?}");
            self.bury(n);
        }
    }

    fn complete(&mut self, n: usize, Completion { token, result, .. }: Completion) {
        trace!(self, "n{n}: operation {token} ends with {result:?}");
        let token = token as usize;
        let transfer = &mut self.work.transfers[token];
        require!(
            ExactlyOnce,
            transfer.operation.take().is_some(),
            "operation {token} ended twice"
        );
        self.work.unfinished -= 1;
        let message = result
            .as_ref()
            .map_or_else(Error::message, |message| *message);
        match (transfer.purpose, message, result) {
            (Purpose::Receive(filter), Some(got), result) => {
                let truncated = got.len > transfer.buffer.bytes().len() as u64;
                require!(
                    Whole,
                    truncated == result.is_err(),
                    "{got:?} ended with {result:?}"
                );
                let from = self
                    .ledger
                    .deliver(n, (token, filter.wanted), got, &transfer.buffer);
                let known = *self.nodes[n].peers[from].get_or_insert(got.peer.index());
                let named =
                    known == got.peer.index() && filter.source.is_none_or(|peer| peer == known);
                require!(Whole, named, "{got:?} came from n{from}");
                self.tally.note(Count::Delivery);
                self.tally.add(Count::Truncation, truncated.into());
            }
            (purpose, _, Err(error)) if error.kind() == ErrorKind::Cancelled => {
                if let Purpose::Send(id) = purpose {
                    let arrived =
                        self.ledger.is_delivered(id) && !self.ledger.messages[id].header_only;
                    require!(
                        ExactlyOnce,
                        !arrived,
                        "message {id} arrived, yet was cancelled"
                    );
                    self.ledger.messages[id].withdrawn = true;
                }
                self.tally.note(Count::Cancel);
            }
            (Purpose::Send(id), _, Err(error)) if error.kind() == ErrorKind::Exhausted => {
                require!(
                    NoFalseAlarm,
                    self.ledger.messages[id].to == n,
                    "n{n} was told {error:?}"
                );
                self.ledger.messages[id].withdrawn = true;
            }
            (purpose, _, Err(error)) => {
                if let Purpose::Send(id) = purpose {
                    self.ledger.messages[id].excused = true;
                }
                self.check_error(n, &error);
            }
            (Purpose::Send(_), _, Ok(_)) => {}
            (Purpose::Receive(_), None, Ok(_)) => require!(Whole, false, "a receive got nothing"),
        }
        self.hand_back(token);
    }

    fn hand_back(&mut self, token: usize) {
        let transfer = &mut self.work.transfers[token];
        let (node, span) = (&mut self.nodes[transfer.node], transfer.buffer.span());
        self.network
            .lock()
            .check_handed_back(node.ports.clone(), span);
        transfer.buffer.poison();
        transfer.handed_back = true;
        // Memory that stays registered is protected by nothing but the protocol.
        if self.rng.bool() {
            node.engine().remove_memory(span.start().addr());
        }
    }

    pub fn check_error(&mut self, n: usize, error: &Error) {
        trace!(self, "n{n} is told: {error:?}");
        let other = error
            .peer()
            .and_then(|peer| self.nodes[n].node_of(peer.index()));
        let caused = self.ledger.any(n, other, |pair| pair.may_end);
        require!(NoFalseAlarm, caused, "n{n} was told {error:?}");
        if let (ErrorKind::Unconfirmed, Some(other)) = (error.kind(), other) {
            self.ledger.doubt(n, other);
        }
    }
}
