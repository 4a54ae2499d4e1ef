//! The record of every message, against which each delivery is checked.

use std::ops::Range;

use super::memory::{self, Buffer};
use bml_proto::{Match, Received};

pub(super) const TAGS: u64 = 3;

pub(super) struct Message {
    pub from: usize,
    pub to: usize,
    pub tag: u64,
    pub len: usize,
    /// The sender was told that it never left.
    pub withdrawn: bool,
    /// Its send failed, so no later flush answers for it.
    pub excused: bool,
    /// It may be withdrawn after its header has left.
    pub revocable: bool,
    pub header_only: bool,
    /// The sender was told that it arrived.
    confirmed: bool,
    /// The receive that got it, by its place in the order of posting, and what that accepted.
    receipt: Option<(usize, Match)>,
}

/// One direction between two nodes.
#[derive(Clone, Default)]
pub(super) struct Direction {
    pub messages: Vec<usize>,
    /// The sender has been told that messages before this one may be lost.
    doubted: usize,
    /// The sender has named the receiver in some call.
    pub used: bool,
    /// Something has happened that may end the channel.
    pub may_end: bool,
    /// Something has happened that may fail a rail.
    pub disturbed: bool,
    /// Any further fault may end the channel.
    pub fragile: bool,
    /// One end was paused, or sent a flood that takes longer to deliver than a goodbye waits.
    pub may_miss_goodbye: bool,
    pub outlasted_head_start: bool,
    pub unreachable: bool,
    /// A match was undone, and those that were made meanwhile stand.
    pub rematched: bool,
}

pub(super) struct Ledger {
    size: usize,
    pub messages: Vec<Message>,
    directions: Vec<Direction>,
    /// Every message before this one is settled.
    awaited: usize,
}

impl Ledger {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            messages: Vec::new(),
            directions: vec![Direction::default(); size * size],
            awaited: 0,
        }
    }

    pub fn direction(&mut self, from: usize, to: usize) -> &mut Direction {
        &mut self.directions[from * self.size + to]
    }

    /// Applies to a node's pair with one other node, or to all its pairs.
    pub fn mark(&mut self, node: usize, other: Option<usize>, mark: impl Fn(&mut Direction)) {
        for other in other.map_or(0..self.size, |other| other..other + 1) {
            mark(self.direction(node, other));
            mark(self.direction(other, node));
        }
    }

    /// Whether it holds for the pair, or for any pair of the node if the other is unknown.
    pub fn any(&self, node: usize, other: Option<usize>, holds: fn(&Direction) -> bool) -> bool {
        let others = other.map_or(0..self.size, |other| other..other + 1);
        self.directions[node * self.size..][others]
            .iter()
            .any(holds)
    }

    pub fn record(&mut self, from: usize, to: usize, tag: u64, len: usize) -> usize {
        let id = self.messages.len();
        self.direction(from, to).messages.push(id);
        self.messages.push(Message {
            from,
            to,
            tag,
            len,
            withdrawn: false,
            excused: false,
            revocable: false,
            header_only: false,
            confirmed: false,
            receipt: None,
        });
        id
    }

    pub fn doubt(&mut self, from: usize, to: usize) {
        let direction = self.direction(from, to);
        direction.doubted = direction.messages.len();
    }

    /// The messages that a flush begun now answers for.
    pub fn scope(&mut self, from: usize, to: usize) -> Range<usize> {
        let direction = self.direction(from, to);
        direction.doubted..direction.messages.len()
    }

    pub fn confirm(&mut self, from: usize, to: usize, scope: Range<usize>) {
        for place in scope {
            let id = self.direction(from, to).messages[place];
            self.messages[id].confirmed = true;
        }
    }

    pub fn is_delivered(&self, id: usize) -> bool {
        self.messages[id].receipt.is_some()
    }

    /// Checks what a receive got, and returns the sender.
    pub fn deliver(
        &mut self,
        to: usize,
        receipt: (usize, Match),
        got: Received,
        buffer: &Buffer,
    ) -> usize {
        let id = got.data.map_or(usize::MAX, |id| id as usize);
        require!(
            Whole,
            id < self.messages.len(),
            "n{to} got {got:?}, which nobody sent"
        );
        let message = &mut self.messages[id];
        let labelled = (message.to, message.tag, message.len as u64) == (to, got.tag, got.len);
        let wanted = receipt.1.accepts(&got.tag.into());
        require!(
            Whole,
            labelled && wanted,
            "n{to} got message {id} as {got:?}"
        );
        let (filled, rest) = buffer
            .bytes()
            .split_at(message.len.min(buffer.bytes().len()));
        let intact = filled == memory::payload(id, filled.len()) && memory::is_poison(rest);
        require!(Whole, intact, "message {id} has the wrong bytes");
        // A receive with no room asks for no bytes, so the sender cannot know of it.
        message.header_only = message.revocable && filled.is_empty();
        require!(
            ExactlyOnce,
            !message.withdrawn || message.header_only,
            "message {id} was withdrawn, yet arrived"
        );
        let first = message.receipt.replace(receipt).is_none();
        require!(ExactlyOnce, first, "message {id} arrived twice");
        message.from
    }

    /// A message that has to arrive, and has not.
    pub fn missing(&mut self) -> Option<usize> {
        while let Some(message) = self.messages.get(self.awaited) {
            let may_end = self.directions[message.from * self.size + message.to].may_end;
            if message.receipt.is_none() && !message.withdrawn && !may_end {
                return Some(self.awaited);
            }
            self.awaited += 1;
        }
        None
    }

    /// For the nodes that stayed to receive everything.
    pub fn check_confirmed(&self, stayed: impl Fn(usize) -> bool) {
        for (id, message) in self.messages.iter().enumerate() {
            let owed =
                message.confirmed && !message.withdrawn && !message.excused && stayed(message.to);
            require!(
                Confirmed,
                !owed || message.receipt.is_some(),
                "message {id} never arrived"
            );
        }
    }

    pub fn check_order(&self) {
        for direction in self.directions.iter().filter(|it| !it.rematched) {
            let mut latest_receive = [None; TAGS as usize];
            for &id in &direction.messages {
                let Message {
                    tag,
                    receipt: Some((receive, wanted)),
                    ..
                } = self.messages[id]
                else {
                    continue;
                };
                let overtook = (0..TAGS).any(|tag| {
                    wanted.accepts(&tag.into()) && latest_receive[tag as usize] > Some(receive)
                });
                require!(InOrder, !overtook, "message {id} overtook an earlier one");
                latest_receive[tag as usize] = latest_receive[tag as usize].max(Some(receive));
            }
        }
    }
}
