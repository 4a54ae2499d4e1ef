//! Joins the channels to wire-up, which proves their connections. Nothing here calls a module.

use std::collections::VecDeque;
use std::time::Duration;

use btl_core::wireup::{self, Link, RailId, Wireup};
use btl_core::{EndpointId, Fault, FaultKind};

use super::clock::Clock;
use super::links::{Deferred, Links, Role};
use super::recalls::Recalls;
use super::standby::{self, FAILURES_TO_WARN, Need};
use super::table::Table;
use crate::card::Card;
use crate::channel::{Channel, inbound, meeting, replanning};
use crate::error::{ErrorKind, Result};
use crate::io::Io;
use crate::path::{PathId, Review};
use crate::report::Advice;
use crate::route::pairing::RailPlan;
use crate::shared::{Action, Shared};
use crate::time::{Time, earliest};
use crate::wire::{Data, Malformed};

/// This many peers that have ended, and that the application has no claim on, are remembered.
const MOST_ENDED: usize = 128;
/// A path that has never connected may lead nowhere, so it is seldom dialled. But it may have been
/// mended, so once in this time one peer with traffic has such paths dialled early.
const HURRY: Duration = Duration::from_millis(250);

pub(crate) struct Peers {
    table: Table,
    links: Links,
    clock: Clock,
    recalls: Recalls,
    wireup: Wireup,
    /// Wire-up may have something for us.
    wireup_touched: bool,
    /// One of our modules has been suspended or lost, so a handshake may have described it wrongly.
    modules_changed: bool,
    /// Those that may be forgotten, oldest first.
    ended: VecDeque<u32>,
    /// Counts the acknowledgements that were news, since a flush may wait for one.
    changes: u64,
    due: Vec<(u32, bool)>,
    next_hurry: Time,
}

/// A path's name in wire-up.
pub(super) fn rail_id(peer: EndpointId, plan: RailPlan) -> RailId {
    let (local, remote) = (plan.local, plan.remote);
    RailId {
        peer,
        local,
        remote,
    }
}

impl Peers {
    pub fn new(wireup: Wireup, modules: usize) -> Self {
        Self {
            table: Table::default(),
            links: Links::new(modules),
            clock: Clock::default(),
            recalls: Recalls::default(),
            wireup,
            wireup_touched: false,
            modules_changed: false,
            ended: VecDeque::new(),
            changes: 0,
            due: Vec::new(),
            next_hurry: Time::ZERO,
        }
    }

    #[inline(always)]
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Outside this module, it lends only fast paths and channels to read.
    #[inline(always)]
    pub fn table_mut(&mut self) -> &mut Table {
        &mut self.table
    }

    #[inline(always)]
    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn links_mut(&mut self) -> &mut Links {
        &mut self.links
    }

    #[inline(always)]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn wireup(&self) -> &Wireup {
        &self.wireup
    }

    /// What it decides is acted on before the worker returns.
    pub fn wireup_mut(&mut self) -> &mut Wireup {
        self.wireup_touched = true;
        &mut self.wireup
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Whether a peer may have something to transmit, or a call waits to be made.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.table.has_active() || self.links.has_deferred() || self.wireup_touched
    }

    /// Reads the clock.
    pub fn now(&mut self, shared: &mut Shared) -> Time {
        let (now, skipped) = self.clock.read(shared.environment.now());
        if !skipped.is_zero() {
            self.wireup.handle_absence(skipped);
        }
        shared.now = now;
        now
    }

    /// Has the timers run no later than `due`.
    pub fn tick_by(&mut self, due: Option<Time>) {
        self.clock.tick_by(due);
    }

    /// Has the timers run at the next poll.
    pub fn tick_now(&mut self) {
        self.clock.review(Review::Now);
    }

    /// Whether this full poll should treat every module as readable.
    pub fn take_full_poll(&mut self, now: Time) -> bool {
        self.clock.take_full_poll(now)
    }

    /// Gives a peer its channel, on first use.
    pub fn open(&mut self, peer: u32, shared: &Shared) -> Result<&Channel> {
        self.admit(peer, shared);
        self.table.want(peer);
        (self.table.get_current(peer)).ok_or_else(|| shared.names.unknown(peer))
    }

    /// The same, for a peer that the application has not asked for.
    pub fn admit(&mut self, peer: u32, shared: &Shared) {
        if self.table.get(peer).is_none()
            && let Some(id) = shared.names.id(peer)
        {
            self.table
                .insert(Channel::new(peer, id == shared.id, shared));
            (shared.names.card(peer).iter()).for_each(|it| self.wireup.admit(id, *it.secret()));
        }
    }

    /// The peers that the application would say it uses. A rank may connect only to say goodbye.
    pub fn in_use(&mut self, shared: &Shared) -> Vec<u32> {
        let mut peers = self.table.live().to_vec();
        peers.retain(|peer| shared.names.job_of(*peer).is_none() || self.table.is_in_use(*peer));
        peers
    }

    /// Admits the peer with this id, which is new if it has dialled us without being added.
    pub fn open_by_id(&mut self, id: EndpointId, shared: &mut Shared) -> Result<u32> {
        let peer = shared.names.find_or_add(id)?;
        self.admit(peer, shared);
        Ok(peer)
    }

    /// Runs a call on a peer's channel, if it has one.
    pub fn visit<T>(
        &mut self,
        peer: u32,
        shared: &mut Shared,
        call: impl FnOnce(&mut Channel, &mut Shared) -> T,
    ) -> Option<T> {
        self.now(shared);
        let result = call(self.table.edit(peer)?, shared);
        self.sample(peer);
        self.follow(peer, shared);
        Some(result)
    }

    /// The same, for a call of the application's, which opens the channel if need be.
    pub fn call<T>(
        &mut self,
        peer: u32,
        shared: &mut Shared,
        call: impl FnOnce(&mut Channel, &mut Shared) -> Result<T>,
    ) -> Result<T> {
        self.open(peer, shared)?;
        let result = self.visit(peer, shared, call);
        result.unwrap_or_else(|| Err(shared.names.unknown(peer)))
    }

    /// Visits every peer in use.
    pub fn visit_all(
        &mut self,
        shared: &mut Shared,
        mut call: impl FnMut(&mut Channel, &mut Shared),
    ) {
        for peer in self.table.live().to_vec() {
            self.visit(peer, shared, &mut call);
        }
    }

    /// Where a transport is to write part of a chunk, if the link still owes it.
    pub fn data_buffer(&mut self, link: Link, part: Data) -> Option<&mut [u8]> {
        let (peer, path) = self.links.path_of(link)?;
        self.table.edit(peer)?.data_buffer(path, part)
    }

    fn sample(&mut self, peer: u32) {
        self.table.sample(peer);
        self.clock.note_traffic();
    }

    /// Acts on what a channel asks for, after a call on it.
    fn follow(&mut self, peer: u32, shared: &mut Shared) {
        if let Some(channel) = self.table.edit(peer) {
            channel.settle(shared);
            if let Some(review) = channel.connection_mut().paths_mut().poll_review() {
                self.table.set_due(peer, Some(Time::ZERO));
                self.clock.review(review);
            }
        }
        self.act(peer, shared);
    }

    fn act(&mut self, peer: u32, shared: &mut Shared) {
        while let Some(action) = shared.actions.pop_front() {
            let Some(id) = shared.names.id(peer) else {
                continue;
            };
            match action {
                Action::Dial(path) => self.links.queue_dial(peer, path),
                Action::CancelDial(plan) => self.wireup_mut().cancel_dial(rail_id(id, plan)),
                Action::Retire(plan, link, epoch) => {
                    self.wireup.handle_rail_closed(rail_id(id, plan), link);
                    self.links.set_role(link, Role::Retired { peer, epoch });
                    self.links.defer(Deferred::Close(link));
                }
                Action::SendAhead(link, bytes) => self.links.defer(Deferred::Send(link, bytes)),
                Action::JudgeDeath(path, evidence) => {
                    self.links.defer(Deferred::JudgeDeath(peer, path, evidence));
                }
                Action::Doubt => {
                    self.recalls.handle_doubt(peer);
                    self.clock.tick_by(self.recalls.poll_timeout());
                }
                Action::SilentRing => {
                    self.recalls.handle_silent_ring(shared.now);
                    self.clock.tick_by(self.recalls.poll_timeout());
                }
                Action::EndEpoch { bar } => {
                    self.wireup_mut().end_epoch(id, bar);
                    self.note_ended(peer, shared);
                }
            }
        }
        while let Some((recipient, arrival)) = shared.matched.pop() {
            let fetch = |it: &mut Channel, shared: &mut _| it.fetch(recipient, &arrival, shared);
            self.visit(arrival.peer(), shared, fetch);
        }
    }

    /// Has the next changed channel send what it owes. False if there is none.
    pub fn transmit_next(&mut self, io: &mut dyn Io, shared: &mut Shared) -> bool {
        if !self.table.has_active() {
            return false;
        }
        self.now(shared);
        let (wireup, links) = (&self.wireup, &self.links);
        let transmit = |channel: &mut Channel, shared: &mut Shared| {
            let id = shared.names.id(channel.peer());
            let welcomed = || wireup.welcomed().any(|rail| Some(rail.peer) == id);
            (channel.connection_mut().paths_mut()).review_frames(|module| links.most_on(module));
            channel.transmit(io, &welcomed, shared);
        };
        if let Some((peer, sent)) =
            (self.table).serve_active(shared, transmit, Channel::open_fast_path)
        {
            if sent {
                self.sample(peer);
            }
            self.act(peer, shared);
        }
        true
    }

    /// Runs the peers' timers. `now` is from before the poll that led here, so that nothing is
    /// judged late which arrived while this process was descheduled.
    pub fn handle_timeout(&mut self, now: Time, io: &dyn Io, shared: &mut Shared) {
        let samples = self.clock.begin_tick(now, shared.settings.tick());
        shared.probes.set_peers(self.table.live().len());
        let mut due = std::mem::take(&mut self.due);
        let mut next = self.table.take_due(now, samples, &mut due);
        for (peer, streaming) in due.drain(..) {
            shared.now = now;
            let mut edited = self.table.edit(peer);
            if now >= self.next_hurry && edited.as_mut().is_some_and(|it| it.hurry(now + HURRY)) {
                self.next_hurry = now + HURRY;
            }
            let deadline = edited.and_then(|channel| channel.handle_timeout(io, shared));
            self.table.set_due(peer, deadline);
            next = earliest([next, deadline]);
            if streaming {
                self.sample(peer);
            }
            self.follow(peer, shared);
        }
        self.due = due;
        self.recall_standbys(now, shared);
        let (wireup, recalls) = (self.wireup.poll_timeout(), self.recalls.poll_timeout());
        self.clock.tick_by(earliest([next, wireup, recalls]));
        self.forget_ended(io, shared);
    }

    /// Dials the standbys of the silent peers whose turn has come, while descriptors last.
    fn recall_standbys(&mut self, now: Time, shared: &mut Shared) {
        while let Some(peer) = self.recalls.poll(now, |peer| {
            let paths = self.table.get(peer).map(|it| it.connection().paths());
            paths.is_some_and(|it| it.in_doubt_since().is_some())
                && standby::shortfall(&*shared.environment) == 0
        }) {
            self.visit(peer, shared, |channel, shared| {
                channel.with_paths(shared, |paths, cx| paths.recall_standbys(cx.now));
            });
        }
    }

    /// The application has added a card.
    pub fn add(&mut self, card: &Card, shared: &mut Shared) -> Result<u32> {
        let peer = shared.names.find_or_add(card.id())?;
        let card_is_news = shared.names.keep(peer, card);
        shared.any_source.note_new_sender();
        // The rank table keeps the card that a rank started with, so only a channel can hold another.
        if card_is_news && shared.names.job_of(peer).is_some() {
            self.open(peer, shared)?;
        }
        let known = self.visit(peer, shared, |channel, shared| {
            if channel.connection().close().is_lingering() {
                channel.finish_close(shared);
            }
            channel.reopen(shared);
            if card_is_news || channel.is_unmet() {
                meeting::add_contacts(channel, card.first_contacts(&shared.local), shared);
            }
            (shared.losses).with(peer, |losses| losses.acknowledge_if_reported());
        });
        if known.is_some() {
            self.wireup.admit(card.id(), *card.secret());
        }
        Ok(peer)
    }

    /// The peer may be forgotten once enough others have ended, if it has ended too.
    pub fn note_ended(&mut self, peer: u32, shared: &Shared) {
        let is_noted = || {
            self.ended
                .iter()
                .rev()
                .take(MOST_ENDED)
                .any(|it| *it == peer)
        };
        if shared.names.is_transient(peer) && !is_noted() {
            self.ended.push_back(peer);
        }
    }

    fn forget_ended(&mut self, io: &dyn Io, shared: &mut Shared) {
        // Closing reports on every peer that it has seen.
        let surplus = match shared.shutdown.has_begun() {
            true => 0,
            false => self.ended.len().saturating_sub(MOST_ENDED),
        };
        for _ in 0..surplus.min(MOST_ENDED) {
            let Some(peer) = self.ended.pop_front() else {
                return;
            };
            let has_ended = self.table.get(peer).is_some_and(Channel::has_ended);
            let id = shared.names.id(peer);
            let Some(id) = id.filter(|_| has_ended && shared.names.is_transient(peer)) else {
                continue;
            };
            let returning = self.wireup.handshakes_with(id).next().is_some();
            if returning || shared.matcher.holds_any_from(peer) || !shared.losses.forget(peer) {
                self.ended.push_back(peer);
                continue;
            }
            if let Some(status) = self.table.get(peer).map(|it| it.status(io, shared)) {
                shared.forgotten.add_peer(&status);
            }
            self.wireup.forget(id);
            self.table.remove(peer);
            shared.matcher.forget(peer);
            shared.names.forget(peer);
        }
    }

    /// Tells the peers in use that our modules have changed. The others learn it in a handshake.
    pub fn announce_modules(&mut self, shared: &mut Shared) {
        self.modules_changed = true;
        self.visit_all(shared, |channel, shared| {
            replanning::follow_own(channel, shared);
            channel.announce_modules(shared);
        });
    }

    /// A frame has arrived that the fast path did not take.
    #[inline(never)]
    pub fn handle_frame(&mut self, link: Link, bytes: &[u8], shared: &mut Shared) {
        if *self.links.role(link) == Role::Handshake {
            let now = self.now(shared);
            let is_first_frame = self.wireup_mut().handle_frame(link, bytes, now);
            self.follow_wireup(shared);
            if !is_first_frame || self.links.path_of(link).is_none() {
                return;
            }
        }
        match *self.links.role(link) {
            Role::Path { peer, path } => {
                let acknowledged = self.visit(peer, shared, |channel, shared| {
                    let acked = channel.connection().acked();
                    inbound::handle_frame(channel, path.into(), bytes, shared);
                    channel.connection().acked() != acked
                });
                self.changes += u64::from(acknowledged == Some(true));
            }
            Role::Retired { peer, epoch } if self.is_current(peer, epoch) => {
                self.visit(peer, shared, |it, shared| {
                    inbound::handle_stray_frame(it, bytes, shared)
                });
            }
            _ => {}
        }
    }

    pub fn is_current(&self, peer: u32, epoch: u32) -> bool {
        self.table.get(peer).is_some_and(|it| it.epoch() == epoch)
    }

    /// Acts on what wire-up has decided.
    pub fn follow_wireup(&mut self, shared: &mut Shared) {
        while let Some(action) = self.wireup.poll_action() {
            match action {
                wireup::Action::Send(link, bytes) => self.links.defer(Deferred::Send(link, bytes)),
                wireup::Action::Close(link) => self.links.defer(Deferred::Close(link)),
                wireup::Action::Up {
                    link,
                    rail,
                    module_list,
                } => {
                    if self.attach(link, rail, &module_list, shared).is_none() {
                        self.wireup.handle_rail_closed(rail, link);
                        self.links.defer(Deferred::Close(link));
                    }
                }
                wireup::Action::Failed(rail, fault) => self.handle_failed(rail, fault, shared),
                wireup::Action::Superseded(id) => self.handle_superseded(id, shared),
                wireup::Action::Refused(id) => self.handle_refused(id, shared),
            }
        }
        self.wireup_touched = false;
    }

    /// The peer has begun a new epoch without our seeing the old one end.
    fn handle_superseded(&mut self, id: EndpointId, shared: &mut Shared) {
        let Some(peer) = shared.names.find(id) else {
            return;
        };
        let what = "removed this process, and has come back";
        let error = shared.names.error(peer, ErrorKind::PeerClosed, what);
        self.visit(peer, shared, |channel, shared| {
            if !channel.has_ended() {
                channel.drop_epoch(error, shared);
            }
        });
        self.note_ended(peer, shared);
    }

    fn handle_refused(&mut self, id: EndpointId, shared: &mut Shared) {
        if let Ok(peer) = self.open_by_id(id, shared) {
            let what = "has given this process up, or removed it; its own output should say why";
            let error = shared.names.error(peer, ErrorKind::PeerFailed, what);
            self.visit(peer, shared, |channel, shared| {
                channel.give_up(error, shared)
            });
        }
    }

    fn find_path(&self, rail: RailId, shared: &Shared) -> Option<(u32, PathId)> {
        let peer = shared.names.find(rail.peer)?;
        Some((
            peer,
            self.table
                .get(peer)?
                .route()
                .find(rail.local, rail.remote)?,
        ))
    }

    /// Puts a proven connection on its path, if it has one.
    fn attach(
        &mut self,
        link: Link,
        rail: RailId,
        modules: &[u8],
        shared: &mut Shared,
    ) -> Option<()> {
        let peer = self.open_by_id(rail.peer, shared).ok()?;
        let described = self.visit(peer, shared, |channel, shared| {
            channel.reopen(shared);
            if shared.shutdown.has_begun() {
                channel.begin_close(shared.shutdown.deadline(), shared);
            }
            replanning::handle_news(channel, modules, shared)?;
            channel.engage(false, shared);
            Ok::<_, Malformed>(!channel.has_ended())
        })?;
        let (_, path) = self.find_path(rail, shared)?;
        let Ok(is_alive) = described else {
            let text = "the peer's list of modules is unreadable; is it another version?";
            self.handle_dial_failed(peer, path, Fault::failed(text), shared);
            return None;
        };
        is_alive.then_some(())?;
        let modules_changed = self.modules_changed;
        self.visit(peer, shared, |channel, shared| {
            let may_be_stale = modules_changed && !channel.route().was_reached();
            channel.attach(path, link, shared);
            if may_be_stale {
                channel.announce_modules(shared);
            }
        });
        let role = Role::Path {
            peer,
            path: path as u8,
        };
        self.links.set_role(link, role);
        self.free_descriptors(Need::ReserveSparing(peer, path), shared);
        Some(())
    }

    fn handle_failed(&mut self, rail: RailId, fault: Fault, shared: &mut Shared) {
        let Some((peer, path)) = self.find_path(rail, shared) else {
            return;
        };
        if !self.wireup.has_successor(rail) {
            self.visit(peer, shared, |channel, shared| {
                channel.with_paths(shared, |paths, cx| paths.handle_no_successor(path, cx));
            });
        }
        self.handle_dial_failed(peer, path, fault, shared);
    }

    pub(super) fn handle_dial_failed(
        &mut self,
        peer: u32,
        path: PathId,
        fault: Fault,
        shared: &mut Shared,
    ) {
        let is_wanted =
            |it: &&Channel| it.refusal().is_none() && it.connection().paths().is_engaged();
        let Some(route) = self.table.get(peer).filter(is_wanted).map(Channel::route) else {
            return;
        };
        if fault.kind() == FaultKind::Exhausted {
            let health = route[path].health();
            let lasts = health.failures() >= FAILURES_TO_WARN;
            if standby::is_optional(route, path) && (lasts || !health.is_recalled()) {
                return self.rest(peer, path, shared);
            }
            if lasts && route.primary().is_none() {
                shared.advise(peer, &Advice::Shortage(route[path].plan().local, &fault));
            }
            self.free_descriptors(Need::Now, shared);
        }
        self.visit(peer, shared, |channel, shared| {
            channel.with_paths(shared, |it, cx| {
                it.handle_dial_failed(path, fault.into(), cx)
            });
        });
    }

    pub(super) fn rest(&mut self, peer: u32, path: PathId, shared: &mut Shared) {
        self.visit(peer, shared, |channel, shared| {
            channel.connection_mut().paths_mut().rest(path, shared.now);
        });
    }

    /// Closes standbys until the reserve of descriptors is free.
    pub fn free_descriptors(&mut self, need: Need, shared: &mut Shared) {
        for (peer, path) in standby::choose(&self.table, need, &*shared.environment) {
            self.visit(peer, shared, |it, shared| it.give_way(path, shared));
        }
    }
}
