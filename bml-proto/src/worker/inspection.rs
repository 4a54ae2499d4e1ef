//! What a status report reads. It opens, dials and sends nothing, and no call of it takes long.

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::flushing::Flush;
use crate::channel::Channel;
use crate::io::Io;
use crate::matching::Filter;
use crate::peers::Peers;
use crate::request::Stage;
use crate::route::rank_table::RankTable;
use crate::shared::Shared;
use crate::space::Space;
use crate::status::PeerStatus;
use crate::time::Time;
use crate::totals::Totals;
use crate::waits::{Blocked, WaitKind, Waiting};

/// The oldest so many are reported.
const MOST_WAITS: usize = 256;

/// A worker, to be read.
pub struct Inspector<'a> {
    peers: &'a mut Peers,
    shared: &'a mut Shared,
    io: &'a dyn Io,
    flushes: &'a [Flush],
}

/// A wait, before what takes a search has been looked up.
struct Found {
    waiting: Waiting,
    space: Option<Space>,
    slot: Option<u32>,
}

impl Found {
    fn new(kind: WaitKind, peer: Option<u32>, age: Duration) -> Self {
        Self {
            waiting: Waiting::new(kind, peer, age),
            space: None,
            slot: None,
        }
    }

    fn of_filter(kind: WaitKind, Filter { source, wanted }: Filter, age: Duration) -> Self {
        let mut found = Self::new(kind, source, age);
        (found.space, found.waiting.tag) = (Some(wanted.space), Some((wanted.tag, wanted.ignore)));
        found
    }
}

impl<'a> Inspector<'a> {
    pub(super) fn new(
        peers: &'a mut Peers,
        shared: &'a mut Shared,
        io: &'a dyn Io,
        flushes: &'a [Flush],
    ) -> Self {
        Self {
            peers,
            shared,
            io,
            flushes,
        }
    }

    /// The job, once this endpoint is a rank of one.
    pub fn ranks(&self) -> Option<&RankTable> {
        self.shared.names.ranks()
    }

    /// The counters of the peers that have been forgotten.
    pub fn forgotten(&self) -> &Totals {
        &self.shared.forgotten
    }

    /// `None` unless the peer is in use.
    pub fn peer(&mut self, peer: u32) -> Option<PeerStatus> {
        let channel = self.peers.table_mut().get_current(peer)?;
        let mut status = channel.status(self.io, self.shared);
        let rates = channel.route().current_rates(self.shared.now);
        (status.rails.iter_mut().zip(rates)).for_each(|(rail, rate)| rail.bytes_per_second = rate);
        Some(status)
    }

    /// The peer that is this endpoint, if there is one.
    pub fn own_peer(&self) -> Option<u32> {
        self.shared.names.find(self.shared.id)
    }

    /// What callers wait for, oldest first. Of a huge backlog, only the two ends are looked at.
    pub fn waits(&mut self) -> Vec<Waiting> {
        // Not by the worker's clock, which would take a reading for a sign that it is being driven.
        let now = self.shared.environment.now();
        let generation = self.shared.requests.generation();
        self.shared.waits.mark(generation, now);
        let mut found = self.operations(now);
        self.add_calls(now, &mut found);
        found.sort_by_key(|it| Reverse(it.waiting.age));

        let (mut oldest, mut places) = (Vec::<Found>::new(), FxHashMap::<_, usize>::default());
        for it in found {
            let key = (it.waiting.kind, it.waiting.peer, it.space);
            if let Some(&place) = places.get(&key) {
                oldest[place].waiting.count += 1;
            } else if oldest.len() < MOST_WAITS {
                places.insert(key, oldest.len());
                oldest.push(it);
            }
        }
        let described = oldest.into_iter().filter_map(|it| self.describe(it));
        described.collect()
    }

    fn operations(&self, now: Time) -> Vec<Found> {
        let Shared {
            requests,
            matcher,
            waits,
            ..
        } = &*self.shared;
        let age = |slot| waits.age(requests.generation_of(slot), now);
        let posted = matcher.some_posted().map(|(slot, filter, is_probe)| {
            let kind = [WaitKind::Receive, WaitKind::Probe][usize::from(is_probe)];
            let mut found = Found::of_filter(kind, filter, age(slot));
            found.waiting.bytes = (!is_probe).then(|| requests.buffer(slot).len() as u64);
            found
        });
        let others = requests.some_unfinished().filter_map(|(slot, stage)| {
            let (kind, peer, tag, bytes) = match *stage {
                Stage::Sending { peer, tag, len } => {
                    (WaitKind::Send, peer, Some((tag, 0)), Some(len as u64))
                }
                Stage::Accessing { peer, len } => (WaitKind::Access, peer, None, Some(len)),
                Stage::Assembling { peer } | Stage::Fetching { peer, .. } => {
                    (WaitKind::Transfer, peer, None, None)
                }
                _ => return None,
            };
            let mut found = Found::new(kind, Some(peer), age(slot));
            (found.slot, found.waiting.tag, found.waiting.bytes) = (Some(slot), tag, bytes);
            Some(found)
        });
        let flushes = self.flushes.iter().take(MOST_WAITS).filter_map(|flush| {
            let (operation, peer) = flush.awaited()?;
            Some(Found::new(WaitKind::Flush, Some(peer), age(operation.slot)))
        });
        posted.chain(others).chain(flushes).collect()
    }

    fn add_calls(&self, now: Time, found: &mut Vec<Found>) {
        let waits = &self.shared.waits;
        let peeks = waits.peeks(self.shared.matcher.arrivals(), now);
        found.extend(peeks.map(|(filter, age)| Found::of_filter(WaitKind::Probe, filter, age)));
        for (call, age) in waits.calls(now) {
            let wait = |kind, peer| Found::new(kind, Some(peer), age);
            match call {
                Blocked::Flush(peer) => found.push(wait(WaitKind::Flush, peer)),
                Blocked::Close(Some(peer)) => found.push(wait(WaitKind::Close, peer)),
                Blocked::Close(None) => {
                    let open = self.peers.table().iter().filter(|it| !it.has_ended());
                    let open = open.take(MOST_WAITS).map(Channel::peer);
                    found.extend(open.map(|peer| wait(WaitKind::Close, peer)));
                }
            }
        }
    }

    /// `None` for what is no sign of waiting.
    fn describe(&mut self, found: Found) -> Option<Waiting> {
        let (mut waiting, mut space) = (found.waiting, found.space);
        let mut context = space.map(Space::context);
        if let (WaitKind::Send, Some(peer), Some(slot)) = (waiting.kind, waiting.peer, found.slot) {
            let channel = self.peers.table_mut().get_current(peer)?;
            let protocols = channel.protocols();
            space = protocols.queued_space(slot);
            context = (space.map(Space::context)).or_else(|| protocols.offer_context(slot));
            waiting.kind = obstacle(channel, slot, space.is_some());
        }
        if space.is_some_and(Space::is_internal) {
            (waiting.kind, waiting.tag, waiting.bytes) = (WaitKind::Barrier, None, None);
        } else if space.is_some_and(|it| it == Space::UNTAGGED.within(it.context())) {
            waiting.tag = None;
        }
        if let Some((name, collective)) = context.and_then(|it| self.shared.waits.label(it)) {
            waiting.context = Some(name.to_owned());
            waiting.collective = collective.map(str::to_owned);
        }
        if waiting.collective.is_some() {
            // Its tags are its own, and it peeks only to learn whether its group has ended.
            (waiting.kind != WaitKind::Probe).then_some(())?;
            waiting.tag = None;
        }
        Some(waiting)
    }
}

/// What holds a send up.
fn obstacle(channel: &Channel, slot: u32, is_queued: bool) -> WaitKind {
    let connection = channel.connection();
    let offer = channel.protocols().unrequested_offer(slot);
    if channel.is_self() || offer.is_some_and(|rts| rts < connection.acked()) {
        WaitKind::SendForReceive
    } else if channel.route().primary().is_none() {
        WaitKind::SendForRail
    } else if is_queued && connection.lacks_credit() {
        WaitKind::SendForCredit
    } else {
        WaitKind::Send
    }
}
