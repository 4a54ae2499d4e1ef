//! The record of every message, against which each delivery is checked.
//!
//! A message either carries its id as its data value, or is known by its fingerprint.

use std::ops::Range;

use bml_proto::{Match, Received};
use rustc_hash::FxHashMap;

use super::excuses::Excuses;
use super::memory;

/// Messages have tags below this.
pub const TAGS: u64 = 3;

/// The most bytes of a payload that go into its fingerprint.
const PREFIX: usize = 4;

/// What any receive shows of a message, however little room it has.
#[derive(PartialEq, Eq, Hash)]
struct Fingerprint {
    to: usize,
    tag: u64,
    len: u64,
    prefix: [u8; PREFIX],
}

/// The receive that got a message.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// Its place in the order in which receives were posted.
    pub place: usize,
    pub wanted: Match,
}

#[derive(Default)]
struct Message {
    from: usize,
    to: usize,
    tag: u64,
    len: usize,
    without_data: bool,
    /// The sender was told that it never left.
    withdrawn: bool,
    /// Its send failed, so no later flush answers for it.
    failed: bool,
    /// It may be withdrawn after its header has left.
    revocable: bool,
    /// It is revocable, and went to a receive with no room. Its sender cannot know of that
    /// receive, which asks for no bytes.
    header_only: bool,
    /// The sender was told that it arrived.
    confirmed: bool,
    receipt: Option<Receipt>,
}

/// The messages from one node to another.
#[derive(Clone, Default)]
struct Direction {
    messages: Vec<usize>,
    /// The sender has been told that this many of the first messages may be lost.
    doubted: usize,
}

/// A message's id is its place in the order of sending.
pub struct Ledger {
    size: usize,
    messages: Vec<Message>,
    directions: Vec<Direction>,
    /// The ids of the messages that carry no data value.
    fingerprints: FxHashMap<Fingerprint, usize>,
    /// For each node, how many bytes all its receives have room for, up to `PREFIX`.
    least_room: Vec<usize>,
    /// No message before this one is missing.
    awaited: usize,
}

impl Ledger {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            messages: Vec::new(),
            directions: vec![Direction::default(); size * size],
            fingerprints: FxHashMap::default(),
            least_room: vec![PREFIX; size],
            awaited: 0,
        }
    }

    pub fn next_id(&self) -> usize {
        self.messages.len()
    }

    pub fn record(&mut self, from: usize, to: usize, tag: u64, len: usize) -> usize {
        let id = self.next_id();
        self.directions[from * self.size + to].messages.push(id);
        self.messages.push(Message {
            from,
            to,
            tag,
            len,
            ..Message::default()
        });
        id
    }

    /// Announces a receive, before any message is sent.
    pub fn plan_receive(&mut self, node: usize, room: usize) {
        assert!(self.messages.is_empty(), "fingerprints would change");
        self.least_room[node] = self.least_room[node].min(room);
    }

    /// A receive that was not announced must have this much room.
    pub fn least_room(&self, node: usize) -> usize {
        self.least_room[node]
    }

    /// Lets a message go without a data value, unless another such has the same fingerprint.
    pub fn try_without_data(&mut self, id: usize) -> bool {
        let Message { to, tag, len, .. } = self.messages[id];
        let fingerprint = self.fingerprint(to, tag, len as u64, memory::payload(id, len));
        let unique = *self.fingerprints.entry(fingerprint).or_insert(id) == id;
        self.messages[id].without_data = unique;
        unique
    }

    fn fingerprint(&self, to: usize, tag: u64, len: u64, bytes: &[u8]) -> Fingerprint {
        let (mut prefix, shown) = ([0; PREFIX], self.least_room[to].min(len as usize));
        prefix[..shown].copy_from_slice(&bytes[..shown]);
        Fingerprint {
            to,
            tag,
            len,
            prefix,
        }
    }

    fn identify(&self, to: usize, got: Received, buffer: &[u8]) -> Option<usize> {
        let Some(data) = got.data else {
            let fingerprint = self.fingerprint(to, got.tag, got.len, buffer);
            return self.fingerprints.get(&fingerprint).copied();
        };
        let message = self.messages.get(data as usize)?;
        (!message.without_data).then_some(data as usize)
    }

    pub fn receiver(&self, id: usize) -> usize {
        self.messages[id].to
    }

    pub fn is_delivered(&self, id: usize) -> bool {
        self.messages[id].receipt.is_some()
    }

    pub fn is_revocable(&self, id: usize) -> bool {
        self.messages[id].revocable
    }

    pub fn make_revocable(&mut self, id: usize) {
        self.messages[id].revocable = true;
    }

    /// The sender was told that the message never left, so it must never arrive.
    pub fn withdraw(&mut self, id: usize) {
        let message = &mut self.messages[id];
        let arrived = message.receipt.is_some() && !message.header_only;
        require!(
            ExactlyOnce,
            !arrived,
            "message {id} arrived, yet was withdrawn"
        );
        message.withdrawn = true;
    }

    /// The send ended with an error, so the message may or may not arrive.
    pub fn fail(&mut self, id: usize) {
        self.messages[id].failed = true;
    }

    /// The sender was told that what it has sent so far may be lost.
    pub fn doubt(&mut self, from: usize, to: usize) {
        let direction = &mut self.directions[from * self.size + to];
        direction.doubted = direction.messages.len();
    }

    /// The messages that a flush begun now answers for.
    pub fn scope(&self, from: usize, to: usize) -> Range<usize> {
        let direction = &self.directions[from * self.size + to];
        direction.doubted..direction.messages.len()
    }

    pub fn confirm(&mut self, from: usize, to: usize, scope: Range<usize>) {
        for &id in &self.directions[from * self.size + to].messages[scope] {
            self.messages[id].confirmed = true;
        }
    }

    /// Checks what a receive of node `to` got, and returns the sender.
    pub fn deliver(&mut self, to: usize, receipt: Receipt, got: Received, buffer: &[u8]) -> usize {
        let id = self.identify(to, got, buffer).unwrap_or(usize::MAX);
        require!(
            Whole,
            id < self.next_id(),
            "n{to} got {got:?}, which nobody sent"
        );
        let message = &mut self.messages[id];
        let labelled = (message.to, message.tag, message.len as u64) == (to, got.tag, got.len);
        let wanted = receipt.wanted.accepts(&got.tag.into());
        require!(
            Whole,
            labelled && wanted,
            "n{to} got message {id} as {got:?}"
        );
        let (filled, rest) = buffer.split_at(message.len.min(buffer.len()));
        let intact = filled == memory::payload(id, filled.len()) && memory::is_poison(rest);
        require!(Whole, intact, "message {id} has the wrong bytes");
        message.header_only = message.revocable && filled.is_empty();
        let allowed = !message.withdrawn || message.header_only;
        require!(
            ExactlyOnce,
            allowed,
            "message {id} was withdrawn, yet arrived"
        );
        let first = message.receipt.replace(receipt).is_none();
        require!(ExactlyOnce, first, "message {id} arrived twice");
        message.from
    }

    /// A message that has to arrive, and has not.
    pub fn missing(&mut self, excuses: &Excuses) -> Option<usize> {
        while let Some(message) = self.messages.get(self.awaited) {
            let may_end = excuses.pair(message.from, message.to).may_end;
            if message.receipt.is_none() && !message.withdrawn && !may_end {
                return Some(self.awaited);
            }
            self.awaited += 1;
        }
        None
    }

    /// `stayed` says whether a node stayed open to receive everything.
    pub fn check_confirmed(&self, stayed: impl Fn(usize) -> bool) {
        for (id, message) in self.messages.iter().enumerate() {
            let owed =
                message.confirmed && !message.withdrawn && !message.failed && stayed(message.to);
            require!(
                Confirmed,
                !owed || message.receipt.is_some(),
                "message {id} never arrived"
            );
        }
    }

    pub fn check_order(&self, excuses: &Excuses) {
        for (index, direction) in self.directions.iter().enumerate() {
            if excuses.pair(index / self.size, index % self.size).rematched {
                continue;
            }
            // For each tag, the latest receive that got one of the messages so far.
            let mut latest = [None; TAGS as usize];
            for &id in &direction.messages {
                let message = &self.messages[id];
                let Some(Receipt { place, wanted }) = message.receipt else {
                    continue;
                };
                let overtook = (0..TAGS)
                    .any(|tag| wanted.accepts(&tag.into()) && latest[tag as usize] > Some(place));
                require!(InOrder, !overtook, "message {id} overtook an earlier one");
                let latest = &mut latest[message.tag as usize];
                *latest = Some(place).max(*latest);
            }
        }
    }
}
