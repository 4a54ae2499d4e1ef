//! Acts on the health of a peer's paths: dialling, probing, moving traffic and moving it back.

use std::collections::VecDeque;

use btl_core::wireup::Link;
use btl_core::{Fault, FaultKind};

use super::cause::Cause;
use super::congestion::Congestion;
use super::crossing::Crossing;
use super::death::{DeathWatch, Evidence};
use super::event::{Death, PathChange, PathContext, PathEvent, PathId, Review};
use super::evidence;
use super::health::{Answered, Health};
use super::leave::is_vetting;
use super::patience;
use super::pending::PendingReports;
use super::planning::Plan;
use super::rail::{Duty, Path};
use super::reserve::{self, Reserve};
use super::retreat::Retreat;
use super::route::{Change, Route};
use super::steering::{Load, ProbeBudget, Steering, SteeringContext};
use super::watchdog::{Finding, Waiting, Watchdog};
use crate::bits::bits;
use crate::card::{Card, Contact};
use crate::io::Io;
use crate::route::module_list::{ModuleList, ModuleState};
use crate::time::{Time, earliest};
use crate::wire::{PathSet, Signal, View};

/// How long a caller's handshake is left to itself between two looks, in suspect timeouts.
const CALLER_TIME: u32 = 10;

#[derive(Default)]
pub(crate) struct Paths {
    route: Route,
    watchdog: Watchdog,
    death: DeathWatch,
    pending: PendingReports,
    congestion: Congestion,
    crossing: Crossing,
    reserve: Reserve,
    retreat: Retreat,
    steering: Steering,
    /// The paths heard since the last echo was answered.
    heard: PathSet,
    /// The paths whose connections are new, and have been sent nothing.
    unopened: PathSet,
    /// The paths that a measurement needs, even if traffic does not.
    summoned: PathSet,
    /// The paths are being kept connected.
    engaged: bool,
    /// When the last silence began that was reported as a doubt.
    doubted: Option<Time>,
    /// The drained path that carries the traffic.
    last_resort: Option<PathId>,
    review: Option<Review>,
    events: VecDeque<PathEvent>,
}

impl Paths {
    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn is_engaged(&self) -> bool {
        self.engaged
    }

    /// Whether paths have been lost, and the peer may have died with them.
    pub fn is_peer_in_doubt(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether a first connection is still worth waiting for, only to say goodbye.
    pub fn may_meet(&self) -> bool {
        self.engaged && evidence::may_meet(&self.route)
    }

    /// Whether the peer ended before it ever connected.
    pub fn left_unmet(&self) -> bool {
        evidence::left_unmet(&self.route)
    }

    /// Whether a peer that has no connection may still be there to take one.
    pub fn may_reconnect(&self, local: &ModuleList) -> bool {
        self.engaged && !self.death.has_closed() && evidence::may_reconnect(&self.route, local)
    }

    pub fn poll_event(&mut self) -> Option<PathEvent> {
        self.events.pop_front()
    }

    pub fn poll_review(&mut self) -> Option<Review> {
        self.review.take()
    }

    pub fn review_now(&mut self) {
        self.review.get_or_insert(Review::Now);
    }

    /// Chooses the length of frames. `connections` says how many one of our modules has.
    pub fn review_frames(&mut self, connections: impl FnOnce(u8) -> usize) {
        self.route.review_frames(connections);
    }

    /// Makes provisional paths from the peer's card.
    pub fn plan_contacts(&mut self, card: &Card, local: &ModuleList) {
        self.add_contacts(card.first_contacts(local), local);
    }

    /// The same, from any addresses of the peer's.
    pub fn add_contacts(&mut self, contacts: Vec<Contact>, local: &ModuleList) {
        self.route.plan_contacts(contacts, local);
    }

    /// Makes them anew, since our modules have changed.
    pub fn replan_contacts(&mut self, contacts: Vec<Contact>, cx: &PathContext<'_>) {
        self.forget_modules();
        self.add_contacts(contacts, cx.local);
        self.dial_afresh(self.route.select(|_| true), cx.now);
    }

    /// Drops all paths, none of which has had a connection in this epoch. Returns the peer's modules.
    pub fn forget_modules(&mut self) -> Option<ModuleList> {
        let (dropped, far) = self.route.clear();
        self.cancel_dials(&dropped);
        (self.crossing, self.reserve, self.retreat) = Default::default();
        far
    }

    /// Has the planned paths also try these addresses, which the peer has not told us of itself.
    pub fn add_addresses(&mut self, contacts: &[Contact]) {
        for path in self.route.iter_mut() {
            let remote = path.plan().remote;
            let own = contacts.iter().filter(|it| it.remote == remote);
            own.for_each(|it| path.add_contact(it.address.clone()));
        }
    }

    /// Takes the first plan, now that the peer's modules are known.
    pub fn plan(&mut self, plan: Plan, local: &ModuleList) {
        let dropped = self.route.plan(plan, local);
        self.cancel_dials(&dropped);
        self.engaged = false;
    }

    fn cancel_dials(&mut self, paths: &[Path]) {
        (self.events).extend(paths.iter().map(|path| PathEvent::CancelDial(path.plan())));
    }

    /// Takes a later plan, and dials the paths that are new or back. Those that it lacks must have
    /// no connection.
    pub fn replan(&mut self, plan: Plan, cx: &PathContext<'_>) {
        for id in bits(
            self.route
                .select(|path| !path.is_retired() && !plan.has(path)),
        ) {
            (self.events).push_back(PathEvent::CancelDial(self.route[id].plan()));
            self.route.retire(id);
        }
        let (was_drained, was_leaving) =
            (self.route.drained(), self.route.select(Path::is_leaving));
        let mut fresh = self.route.replan(plan);
        for id in bits(was_drained & !self.route.drained()) {
            let path = &mut self.route[id];
            let is_up = path.is_up();
            path.leave_mut().handle_undrained(cx.now, is_up);
            if path.link().is_none() {
                path.stand_down();
            }
            fresh |= 1 << id;
        }
        // A path in a long back-off may be the one that is to take over.
        if self.route.select(Path::is_leaving) & !was_leaving != 0 {
            fresh |=
                (self.route).select(|it| it.health().failures() > 0 && !it.health().is_dialling());
        }
        self.dial_afresh(fresh, cx.now);
        self.reroute(None, cx);
    }

    /// One of our modules works again, or has another address.
    pub fn handle_module_up(&mut self, module: u8, now: Time) {
        let paths = self
            .route
            .select(|path| path.plan().local == module && !path.is_retired());
        bits(paths).for_each(|id| self.route[id].note_missed_news());
        self.dial_afresh(paths, now);
    }

    /// Has the paths that have never connected dialled by `at`. False if none would have waited longer.
    pub fn hurry(&mut self, at: Time) -> bool {
        let paths = self
            .route
            .iter_mut()
            .filter(|it| it.duty() == Duty::Serving);
        let hurried = paths.fold(false, |any, path| path.health_mut().hurry(at) | any);
        hurried.then(|| self.review_now()).is_some()
    }

    /// A dial that is under way may be one that nothing will ever answer, so it starts again.
    fn dial_afresh(&mut self, paths: PathSet, now: Time) {
        for id in bits(paths & !self.route.connected()).filter(|_| self.engaged) {
            (self.events).push_back(PathEvent::CancelDial(self.route[id].plan()));
            self.route[id].health_mut().dial_afresh(now);
        }
        self.review_now();
    }

    pub fn handle_module_down(&mut self, module: u8, cause: &Cause, cx: &PathContext<'_>) {
        // Standbys first, so that traffic does not move to a path that is about to go too.
        let ranked: Vec<_> = self.route.ranked().map(|(id, _)| id).collect();
        for id in ranked.into_iter().rev() {
            if self.route[id].plan().local == module && self.route[id].link().is_some() {
                self.lose(id, cause.clone(), cx);
                // Our own port's fault needs no word from the peer.
                self.publish(PendingReports::release);
            }
        }
        for event in &mut self.events {
            if let PathEvent::Changed(report) = event {
                report.is_own_port |= report.from == Some(module);
            }
        }
    }

    /// Starts keeping the paths connected. The best transport is dialled at once if we are `eager`
    /// to use it. Otherwise the peer is dialling, and we only make up for what it misses.
    pub fn engage(&mut self, eager: bool, cx: &PathContext<'_>) {
        let pressed = eager && self.route.primary().is_none();
        if cx.stopped || (self.engaged && !pressed) {
            return;
        }
        if self.route.len() == 0 {
            return self.events.push_back(PathEvent::Dead(Death::NoPath));
        }
        self.engaged = true;
        let delay = if eager || !cx.drained { 0 } else { 2 };
        let best = self.route.best(|it| !it.is_drained());
        let best = best.map_or(0, |id| self.route[id].class());
        for path in self.route.iter_mut() {
            if path.link().is_none() && !path.health().was_ever_up() {
                let pauses = u32::from(path.class() > best) + delay;
                (path.health_mut()).want_dial(cx.now + cx.settings.suspect_timeout * pauses);
            }
        }
        self.review_now();
    }

    /// A handshake has proved a connection for the path, in place of any other.
    pub fn handle_connected(&mut self, id: PathId, link: Link, cx: &PathContext<'_>) {
        self.disconnect(id);
        if !self.route.was_reached() {
            self.watchdog.handle_first_contact();
        }
        let stranded = self.route.primary().is_none();
        let path = &mut self.route[id];
        let was_up = path.is_up();
        self.watchdog.handle_connected(id);
        if was_up || (path.health().was_ever_up() && stranded) {
            self.watchdog.handle_replaced();
        }
        self.death = DeathWatch::default();
        path.connect(link);
        let proved = self.pending.release().into_iter();
        self.events.extend(proved.map(PathEvent::Changed));
        self.unopened |= 1 << id;
        path.signal((self.watchdog.open_probe()).map_or(Signal::Plain, Signal::Ping));
        let first = path.is_up() && !was_up;
        self.reroute(first.then_some(Change::Connected(id)), cx);
    }

    pub fn take_unopened(&mut self) -> PathSet {
        std::mem::take(&mut self.unopened) & self.route.connected()
    }

    /// A dialler closes a path's old connection as it takes up the new one, and the close may be
    /// seen first. So with a successor in its handshake, it is a fault only if that fails too.
    pub fn handle_broken(
        &mut self,
        id: PathId,
        fault: Fault,
        successor: bool,
        cx: &PathContext<'_>,
    ) {
        match successor {
            true => self.route[id].defer_fault(fault),
            false => self.lose(id, fault.into(), cx),
        }
    }

    /// The path's last handshake has failed.
    pub fn handle_no_successor(&mut self, id: PathId, cx: &PathContext<'_>) {
        if let Some(fault) = self.route[id].take_deferred_fault() {
            self.lose(id, fault.into(), cx);
        }
    }

    pub fn handle_dial_failed(&mut self, id: PathId, cause: Cause, cx: &PathContext<'_>) {
        if cx.stopped || !self.engaged {
            return;
        }
        let (spare, kind) = (self.route.primary().is_some(), cause.kind());
        let path = &mut self.route[id];
        path.health_mut().handle_dial_failed(cx.now, cause, spare);
        if !spare && !path.health().is_hopeful() {
            let class = path.class();
            let standbys = (self.route).select(|it| it.class() > class && it.link().is_none());
            bits(standbys).for_each(|id| self.route[id].health_mut().want_dial(cx.now));
        }
        let evidence = evidence::of_dial(&self.route, id, kind);
        self.pending.handle_dial_failed(cx.now, id, evidence);
        if self.death.heeds(evidence) {
            self.events.push_back(PathEvent::Suspicious(id, evidence));
        }
        self.reroute(None, cx);
    }

    /// Gives the peer up if a failed dial completes the case against it. `dials_held` says that its
    /// host has taken one of our handshakes.
    pub fn judge_death(
        &mut self,
        (id, evidence): (PathId, Evidence),
        dials_held: bool,
        io: &dyn Io,
        cx: &PathContext<'_>,
    ) {
        if cx.stopped || !self.engaged {
            return;
        }
        self.death.handle_dial_failed(cx.now, evidence);
        // After an orderly close, what takes a dial and says nothing is some other program.
        let held = evidence::is_held(&self.route, io) || (dials_held && !self.death.has_closed());
        // An idle connection shows nothing, so each gets something to carry.
        (self.route.iter_mut()).for_each(|path| path.signal(Signal::Plain));
        if held {
            return self.death.handle_held(cx.now);
        }
        if evidence != Evidence::Nothing {
            self.route[id].health_mut().keep_dialling(cx.now);
        }
        let verdict = (self.death).verdict(cx.now, self.route.was_reached(), cx.settings);
        (self.events).extend(verdict.map(|verdict| PathEvent::Dead(Death::Refused(verdict))));
        self.review_now();
    }

    /// The peer is dialling this path. Our own dial follows only if that comes to nothing.
    pub fn await_caller(&mut self, id: PathId, cx: &PathContext<'_>) {
        (self.route[id].health_mut())
            .dial_afresh(cx.now + CALLER_TIME * cx.settings.suspect_timeout);
        self.review_now();
    }

    /// Stops dialling a path until one of its modules is back, or the other paths are in doubt.
    pub fn await_module(&mut self, id: PathId) {
        self.route[id].health_mut().keep_connection();
    }

    /// Leaves a standby undialled until it is needed, or for a while.
    pub fn rest(&mut self, id: PathId, now: Time) {
        self.route[id].health_mut().rest(now);
        (self.events).push_back(PathEvent::CancelDial(self.route[id].plan()));
    }

    /// Since when shared memory has not answered, if a standby rests meanwhile.
    pub fn in_doubt_since(&self) -> Option<Time> {
        let since = self.watchdog.unanswered_since()?;
        let rests = self.route.iter().any(|it| it.health().is_resting());
        (rests && self.route.iter().any(Path::serves_from_memory)).then_some(since)
    }

    fn doubt_at(&self, cx: &PathContext<'_>) -> Option<Time> {
        let since = self.in_doubt_since().filter(|it| Some(*it) != self.doubted);
        // A handshake takes the peer many turns, each behind all its other callers.
        since.map(|since| match self.route.primary() {
            Some(_) => since + cx.settings.suspect_timeout,
            None => since + cx.settings.connect_timeout,
        })
    }

    /// Dials the standbys that rest.
    pub fn recall_standbys(&mut self, now: Time) {
        (self.route.iter_mut()).for_each(|path| path.health_mut().end_rest(now));
        self.review_now();
    }

    /// Keeps these paths connected until the next call, be they resting or parked.
    pub fn summon(&mut self, paths: PathSet, now: Time) {
        for id in bits(paths & !self.route.connected()) {
            let is_new = self.summoned & 1 << id == 0;
            self.route[id].health_mut().summon(now, is_new);
        }
        self.summoned = paths;
    }

    /// The application is being told of a fault on this module, so it is no peer's death.
    pub fn confirm_faults(&mut self, module: Option<u8>) {
        let paths = self.route.iter_mut();
        (paths.filter(|it| Some(it.plan().local) == module)).for_each(Path::confirm_faults);
    }

    /// Closes a path that is drained, or that one of its ends has no use or no descriptor for. That
    /// is no fault.
    pub fn give_way(&mut self, id: PathId, cx: &PathContext<'_>) {
        self.disconnect(id);
        let path = &mut self.route[id];
        if path.is_drained() {
            path.stand_down();
            path.set_duty(Duty::Parked);
        } else if path.leave().is_excused(cx.now) {
            path.stand_down();
            path.leave_mut().handle_late_close();
            self.dial_afresh(1 << id, cx.now);
        } else {
            self.rest(id, cx.now);
        }
        self.reroute(None, cx);
    }

    /// Anything at all has arrived on the path.
    pub fn handle_heard(&mut self, id: PathId) {
        self.heard |= 1 << id;
        self.watchdog.hear(id);
    }

    /// More of a frame has arrived, but not its end.
    pub fn handle_arriving(&mut self, id: PathId) {
        self.route[id].note_mid_frame();
        self.handle_heard(id);
    }

    /// A path that had no room for a status frame has some now.
    pub fn handle_unblocked(&mut self, id: PathId) {
        self.watchdog.handle_unblocked(id);
    }

    pub fn note_ack(&mut self) {
        self.watchdog.note_ack();
    }

    /// A message has arrived, or a large one of ours has been taken.
    pub fn note_message(&mut self) {
        self.watchdog.note_message();
    }

    /// Part of a chunk that the path owed has arrived.
    pub fn note_chunk(&mut self, id: PathId) {
        self.watchdog.note_chunk(id);
    }

    pub fn count_sent(&mut self, id: PathId, bytes: u64) {
        self.route[id].count_sent(bytes);
    }

    /// Bytes of a large message, which no acknowledgement counts.
    pub fn count_bulk_sent(&mut self, id: PathId, bytes: u64) {
        self.route[id].count_sent(bytes);
        self.route[id].gauge_mut().count_outward(bytes);
    }

    /// The peer has read these bytes of a large message.
    pub fn count_read_from(&mut self, id: PathId, bytes: u64) {
        self.route[id].count_sent(bytes);
        self.route[id].gauge_mut().count_lump(bytes);
    }

    /// What frames that have arrived took on the path, besides their payload.
    pub fn count_overhead(&mut self, id: PathId, bytes: u64) {
        self.route[id].gauge_mut().count_inward(bytes);
    }

    pub fn count_received(&mut self, id: PathId, bytes: u64, by_read: bool) {
        self.route[id].count_received(bytes, by_read);
    }

    /// Queues a status frame on the best path that is connected, unless one is waiting there.
    pub fn queue_status(&mut self) {
        let path = self.route.status_path();
        if let Some(path) = path.filter(|path| path.next_signal().is_none()) {
            path.signal(Signal::Plain);
        }
    }

    /// Asks the peer for a status frame, over the best path that is connected.
    pub fn request_ack(&mut self) {
        (self.route.status_path().into_iter()).for_each(|path| path.signal(Signal::AckRequest));
    }

    /// The path's next signal. A reply to an echo says what has been heard up to now.
    pub fn next_signal(&self, id: PathId) -> Option<Signal> {
        let mut signal = self.route[id].next_signal()?;
        if let Signal::EchoReply { heard, .. } = &mut signal {
            *heard = self.heard | self.route[id].gauge().unreported();
        }
        Some(signal)
    }

    /// How many peers this endpoint has in use.
    pub fn peers(&self) -> u16 {
        self.steering.our_peers()
    }

    pub fn set_far_peers(&mut self, peers: u16) {
        self.steering.set_their_peers(peers);
    }

    /// The peer has changed its mind about the paths.
    pub fn handle_view(&mut self, view: View, cx: &PathContext<'_>) {
        self.route.set_far_view(view);
        self.reroute(None, cx);
    }

    /// The path's next signal has been sent.
    pub fn pop_signal(&mut self, id: PathId) {
        if let Some(Signal::EchoReply { .. }) = self.route[id].next_signal() {
            let heard = std::mem::take(&mut self.heard);
            (self.route.iter_mut()).for_each(|path| path.gauge_mut().note_heard(heard));
            self.route[id].gauge_mut().note_replied();
        }
        self.route[id].pop_signal();
    }

    pub fn handle_signal(&mut self, id: PathId, signal: Signal, cx: &PathContext<'_>) {
        match signal {
            Signal::Plain | Signal::AckRequest => {}
            Signal::Ping(probe) => {
                if self.watchdog.handle_ping(probe, id) {
                    self.review_now();
                } else if let Some(pong) = self.watchdog.repeat_pong(probe) {
                    self.route[id].signal(pong);
                }
            }
            Signal::Pong { probe, heard } => {
                if self.route[id].is_up() {
                    self.keep_connection(id);
                }
                let others = bits(self.route.connected() & !(1 << id));
                let lag = others.map(|other| self.route[other].round_trip());
                let lag = lag.max().unwrap_or_default();
                (self.watchdog).handle_pong(cx.now, probe, heard, lag, cx.settings);
                self.review_now();
            }
            Signal::LivenessRequest(number) => self.route[id].signal(Signal::LivenessReply(number)),
            Signal::LivenessReply(number) => self.publish(|it| it.handle_answer(number)),
            Signal::Demoted { paths, broken } => {
                self.publish(|it| it.handle_demoted_there(paths));
                for other in bits(paths & self.route.select(Path::is_up) & !(1 << id)) {
                    let cause = match broken & 1 << other {
                        0 => Cause::SilentThere,
                        _ => Cause::BrokenThere,
                    };
                    self.demote(other, cause, false, cx);
                }
            }
            Signal::Altered(paths) => {
                for other in bits(paths) {
                    (self.route[other].health_mut()).handle_altered(cx.now, cx.settings);
                }
            }
            Signal::Challenge(number) if is_vetting(number) => {
                self.route[id].leave_mut().handle_challenge(number);
                self.review_now();
            }
            Signal::Response(number) if is_vetting(number) => {
                self.route[id].leave_mut().handle_response(number);
            }
            Signal::Vacated { open, closed } => {
                let spare = (self.retreat).handle_vacated((open, closed), &mut self.route, cx);
                self.events.extend(bits(spare).map(PathEvent::Spare));
            }
            Signal::Challenge(number) => self.route[id].signal(Signal::Response(number)),
            Signal::Response(number) => self.handle_response(id, number, cx),
            Signal::Receiving => self.route[id].note_receipt(),
            Signal::GivingWay => self.give_way(id, cx),
            Signal::EchoRequest { number, padding } => self.route[id].signal(Signal::EchoReply {
                number,
                heard: 0,
                padding: padding[1],
            }),
            Signal::EchoReply { number, heard, .. } => {
                self.route[id].handle_echo(cx.now, number, heard);
                self.review_now();
            }
        }
    }

    fn handle_response(&mut self, id: PathId, number: u32, cx: &PathContext<'_>) {
        let answered = self.route[id].health_mut().handle_response(cx.now, number);
        if answered != Answered::Stale {
            self.keep_connection(id);
        }
        match answered {
            Answered::Stale => {}
            Answered::Again(number) => self.route[id].signal(Signal::Challenge(number)),
            Answered::Proven => {
                self.watchdog.excuse(id);
                self.route[id].gauge_mut().forget_losses();
                let was_silent = matches!(
                    self.route[id].health().cause(),
                    Some(Cause::Silent | Cause::SilentThere)
                );
                // A path that is slow or lossy enough keeps being taken for a dead one.
                if was_silent && self.route[id].health().flaps() {
                    Steering::require_trial(&mut self.route, id, cx.now);
                }
                self.reroute(Some(Change::Proven(id)), cx);
            }
        }
    }

    /// The path's connection is alive after all, so it needs no successor.
    fn keep_connection(&mut self, id: PathId) {
        if self.route[id].health_mut().keep_connection() {
            (self.events).push_back(PathEvent::CancelDial(self.route[id].plan()));
        }
    }

    /// Takes a path out of use, and tells the peer, which may not have noticed. One that is only
    /// silent keeps its connection if it can, so that a false suspicion costs only duplicates.
    pub fn lose(&mut self, id: PathId, cause: Cause, cx: &PathContext<'_>) {
        let broken = cause != Cause::Silent;
        // The sender sees only a reset, and would soon trust the path again.
        if cause.kind() == FaultKind::Corrupt {
            (self.route[id].health_mut()).handle_altered(cx.now, cx.settings);
            (self.route.iter_mut()).for_each(|path| path.signal(Signal::Altered(1 << id)));
        }
        self.demote(id, cause, broken, cx);
        for other in (0..self.route.len()).filter(|other| *other != id) {
            self.route[other].signal_demoted(1 << id, PathSet::from(broken) << id);
        }
    }

    fn demote(&mut self, id: PathId, cause: Cause, broken: bool, cx: &PathContext<'_>) {
        let path = &self.route[id];
        if path.link().is_none() {
            return;
        }
        let (module, was_up) = (path.plan().local, path.is_up());
        let planned = self.route.is_suspended_there(path)
            || cx.local.modules[usize::from(module)].state == ModuleState::Suspended;
        let exited = cause.kind() == FaultKind::ProcessExited;
        let is_late_close = path.leave().is_excused(cx.now) && cause != Cause::Silent;
        let is_drain = is_late_close || (path.is_drained() && self.route.active() & 1 << id == 0);
        let cause = match (planned, is_drain) {
            (true, _) => Cause::Suspended,
            (_, true) => Cause::Drained,
            _ => cause,
        };
        // A listener may close a handshake that the dialler already takes for a path.
        if cause.kind() == FaultKind::Closed && self.watchdog.is_confirmed(id) {
            self.death.handle_orderly_close(cx.now);
        }
        if was_up && path.shares_memory() && matches!(cause, Cause::Silent | Cause::SilentThere) {
            self.events.push_back(PathEvent::SilentRing);
        }
        // A read can be stopped only by closing the connection that makes it.
        let closes = broken || cx.reading & 1 << id != 0;
        self.route[id].record_mut().handle_lost();
        *self.route[id].lag_mut() = None;
        let health = self.route[id].health_mut();
        if was_up || closes {
            health.handle_lost(cx.now, cause.clone(), !closes, cx.settings);
        }
        if planned || is_drain {
            health.forgive();
        }
        match closes {
            true => self.disconnect(id),
            false => self.events.push_back(PathEvent::Demoted(id)),
        }
        if exited && !cx.parting {
            return self
                .events
                .push_back(PathEvent::Dead(Death::Exited(module)));
        }
        // Either end closes a last resort or a reserve once it is spare, and its notice may not arrive.
        let is_reserve = reserve::is_covered(&self.route, id);
        let is_spare = (is_reserve || self.route[id].duty() == Duty::Parked)
            && self.route.active() & 1 << id == 0;
        if is_spare && is_reserve && broken {
            self.route[id].set_duty(Duty::Parked);
            self.rest(id, cx.now);
        }
        if is_late_close {
            self.route[id].leave_mut().handle_late_close();
        }
        let is_news = was_up && !cx.parting && !is_spare && !is_late_close;
        let lost = is_news.then_some(Change::Lost(id, cause));
        self.reroute(lost, cx);
    }

    fn disconnect(&mut self, id: PathId) {
        let link = self.route[id].disconnect();
        (self.events).extend(link.map(|link| PathEvent::Disconnected(id, link)));
    }

    /// The peer has said goodbye. Paths with reads in flight are closed, to stop those.
    pub fn handle_goodbye(&mut self, cx: &PathContext<'_>) {
        for id in bits(cx.reading) {
            *self.route[id].health_mut() = Health::default();
            self.disconnect(id);
        }
        self.reroute(None, cx);
    }

    /// Closes every connection, and forgets all but the paths themselves.
    pub fn end_epoch(&mut self) {
        (0..self.route.len()).for_each(|id| self.disconnect(id));
        self.route.reset();
        (self.events).retain(|event| matches!(event, PathEvent::Disconnected(..)));
        *self = Self {
            route: std::mem::take(&mut self.route),
            events: std::mem::take(&mut self.events),
            ..Self::default()
        };
    }

    fn reroute(&mut self, change: Option<Change>, cx: &PathContext<'_>) {
        let head_start = (cx.settings.connect_timeout).min(cx.settings.peer_timeout / 2);
        let primary = |route: &Route| route.primary().map(|(id, _)| id);
        let (before, was_active) = (primary(&self.route), self.route.active());
        if self.route.review_view() {
            (self.route.iter_mut()).for_each(|path| path.signal(Signal::Plain));
        }
        let is_ambiguous =
            matches!(&change, Some(Change::Lost(_, cause)) if PendingReports::is_ambiguous(cause));
        let mut report = self.route.reroute(cx.now, head_start, change);
        if let Some(report) = report.take_if(|_| is_ambiguous) {
            let question = Signal::LivenessRequest(self.pending.hold(report, cx.now, cx.settings));
            (self.route.iter_mut()).for_each(|path| path.signal(question));
        } else if report.is_some() {
            self.publish(PendingReports::release);
        }
        let drained = self.route.drained();
        for id in bits(was_active & !self.route.active() & (self.route.avoided() | drained)) {
            // A path is often drained because it is sick, so nothing is left to wait on it.
            let path = &self.route[id];
            if path.is_up() && (path.is_drained() || Steering::should_take_over(path)) {
                self.events.push_back(PathEvent::Bypassed(id));
            }
        }
        if self.route.active() & !was_active & !self.route.avoided() != 0 {
            self.steering.handle_path_up();
        }
        // An acknowledgement or a grant may have been lost with the old path.
        if primary(&self.route) != before {
            self.queue_status();
        }
        let cause = report.as_ref().and_then(|report| report.cause.as_ref());
        let best = self.route.best(|_| true);
        if cause == Some(&Cause::NoAnswer) && best.is_some_and(|id| self.route[id].shares_memory())
        {
            self.events.push_back(PathEvent::SilentRing);
        }
        let sicknesses = std::iter::from_fn(|| self.route.poll_sickness());
        let reports = report.into_iter().chain(sicknesses);
        (self.events).extend(reports.filter(|_| !cx.parting).map(PathEvent::Changed));
        let last_resort = primary(&self.route).filter(|id| drained & 1 << id != 0 && !cx.parting);
        if std::mem::replace(&mut self.last_resort, last_resort) != last_resort {
            self.events.extend(last_resort.map(PathEvent::LastResort));
        }
        self.review_now();
    }

    /// Tells the application of the losses that have proved to be the paths' own.
    fn publish(&mut self, proved: impl FnOnce(&mut PendingReports) -> Vec<PathChange>) {
        let reports = proved(&mut self.pending).into_iter();
        self.events.extend(reports.map(PathEvent::Changed));
    }

    /// Runs the timers. Called at most once in a full poll, after the transports were polled.
    pub fn handle_timeout(&mut self, waiting: Waiting, io: &dyn Io, cx: &PathContext<'_>) {
        if let Some(pong) = self.watchdog.poll_pong(cx.now, cx.settings) {
            self.route.iter_mut().for_each(|path| path.signal(pong));
        }
        if cx.stopped {
            return;
        }
        self.note_arrivals(waiting.chunks, cx.now);
        let is_held = || evidence::is_held(&self.route, io);
        let proved = self.pending.poll(cx.now, is_held).into_iter();
        self.events.extend(proved.map(PathEvent::Changed));
        let suspects = self.watchdog.suspects();
        if suspects != 0 {
            let slack = patience::slack(&self.route, suspects, &self.congestion, io, cx);
            self.watchdog.set_slack(slack, cx.settings);
        }
        let (connected, echo) = (
            self.route.connected(),
            patience::unreturned_echo(&self.route),
        );
        let waiting = Waiting { echo, ..waiting };
        match self.watchdog.poll(cx.now, waiting, connected, cx.settings) {
            None => {}
            Some(Finding::Probe(probe)) => self.probe(probe, 0, cx),
            Some(Finding::Reconnect { probe, paths }) => self.reconnect(probe, paths, io, cx),
            Some(Finding::Silent(paths)) => {
                bits(paths).for_each(|id| self.lose(id, Cause::Silent, cx));
            }
            Some(Finding::Dead) => return self.events.push_back(PathEvent::Dead(Death::Timeout)),
        }
        if self.doubt_at(cx).is_some_and(|at| at <= cx.now) {
            self.doubted = self.in_doubt_since();
            self.events.push_back(PathEvent::Doubt);
        }
        if (self.route.head_start_ends()).is_some_and(|end| end <= cx.now) {
            self.reroute(None, cx);
        }
        let (silent_since, own) = (self.watchdog.unanswered_since(), (cx.now, cx.settings));
        if self.engaged {
            let spare = self.reserve.review(&mut self.route, cx.now)
                | self.crossing.review(&mut self.route, silent_since, io, own);
            self.events
                .extend(bits(spare & !self.summoned).map(PathEvent::Spare));
            for id in bits((self.retreat).review(&mut self.route, &self.watchdog, io, cx)) {
                (self.events).push_back(PathEvent::CancelDial(self.route[id].plan()));
            }
        }
        // Best first, since a standby's dial depends on those of the paths above it.
        let mut left = self
            .route
            .select(|path| path.duty() == Duty::Serving || path.link().is_some())
            | (self.summoned & self.route.select(|path| !path.is_retired()));
        while let Some(id) = bits(left).min_by_key(|id| self.route[*id].rank()) {
            left &= !(1 << id);
            self.challenge_or_dial(id, io, cx.now);
        }
        if self.watchdog.needs_full_poll() {
            self.review = Some(Review::AfterFullPoll);
        }
    }

    /// Measures the paths, and moves traffic to the best. It follows `handle_timeout`.
    pub fn steer(
        &mut self,
        load: Load<'_>,
        budget: &mut ProbeBudget,
        io: &dyn Io,
        cx: &PathContext<'_>,
    ) {
        if cx.stopped || cx.parting {
            return;
        }
        let steering = SteeringContext::new((cx.now, cx.settings), load, &self.watchdog, io);
        let stuck = (self.steering).handle_timeout(&mut self.route, budget, &steering);
        self.events.extend(bits(stuck).map(PathEvent::Bypassed));
        if self.route.has_changed_view() {
            self.reroute(None, cx);
        }
    }

    pub fn poll_timeout(&self, cx: &PathContext<'_>) -> Option<Time> {
        let needed = !self.route.has_primary_in_service();
        let timed =
            (self.route.iter()).filter(|it| it.duty() == Duty::Serving || it.link().is_some());
        let each = timed.map(|it| it.health().poll_timeout(needed));
        let others = [
            self.pending.poll_timeout(),
            self.crossing.poll_timeout(),
            self.reserve.poll_timeout(),
            self.retreat.poll_timeout(),
            self.watchdog.poll_timeout(cx.settings),
            self.route.head_start_ends(),
            self.doubt_at(cx),
            self.steering.poll_timeout().filter(|_| !cx.parting),
        ];
        earliest(each.chain(others)).filter(|_| !cx.stopped)
    }

    /// Takes arriving bytes for progress, here and at their sender, which may hear nothing else.
    fn note_arrivals(&mut self, streaming: PathSet, now: Time) {
        let heard = self.watchdog.take_heard();
        if heard != 0 {
            self.death.handle_heard(now);
        }
        for id in bits(heard & self.route.connected()) {
            let path = &mut self.route[id];
            path.gauge_mut().hear(now);
            let (flow, is_up) = (path.take_flow(), path.is_up());
            let flows = flow.receipt || flow.mid_frame || flow.payload;
            // Whole numbered frames on a path in use are acknowledged anyway.
            let acknowledged = is_up && streaming & 1 << id == 0;
            let unanswered = flow.mid_frame || (flow.payload && !acknowledged);
            if unanswered && path.health_mut().poll_receipt(now) {
                path.signal(Signal::Receiving);
            }
            if flows && let Some(lasted) = path.health_mut().handle_flow(now) {
                self.congestion.handle_backlog(now, lasted);
            }
            if flows && is_up {
                self.watchdog.handle_flow(now);
            }
            // Probes say nothing for a path being challenged, whose long frames may be stuck.
            if flows || is_up {
                self.keep_connection(id);
            }
        }
    }

    /// A whole round of probes has drawn nothing on the `silent` paths.
    fn reconnect(&mut self, probe: u32, silent: PathSet, io: &dyn Io, cx: &PathContext<'_>) {
        let silence = self.watchdog.unanswered_for(cx.now);
        let spared = patience::excused(&self.route, silence, io, cx);
        // A standby that was left undialled is the only way to tell a busy peer from a broken ring.
        let is_long = silent != 0 && silence >= cx.settings.connect_timeout;
        let is_meeting = self.route.iter().any(Path::serves_from_memory);
        if silent & !spared != 0 || is_long || (self.route.connected() == 0 && !is_meeting) {
            (self.route.iter_mut()).for_each(|path| path.health_mut().end_rest(cx.now));
        }
        self.probe(probe, silent & !spared, cx);
    }

    /// Pings the connected paths, and dials the others and those in `doubted`.
    fn probe(&mut self, probe: u32, doubted: PathSet, cx: &PathContext<'_>) {
        for (id, path) in self.route.iter_mut().enumerate() {
            path.signal(Signal::Ping(probe));
            if path.link().is_none() {
                path.health_mut().want_dial(cx.now);
            } else if path.is_up() && doubted & 1 << id != 0 {
                path.health_mut().dial_by(cx.now);
            }
        }
        self.engage(false, cx);
    }

    fn challenge_or_dial(&mut self, id: PathId, io: &dyn Io, now: Time) {
        let (needed, spared) = (
            !self.route.has_primary_in_service(),
            self.route.can_spare(id),
        );
        let path = &mut self.route[id];
        if !spared {
            path.health_mut().end_rest(now);
        }
        let link = path.link();
        let slow = || link.is_some_and(|link| !io.slowness(link).is_zero());
        if let Some(number) = path.health_mut().poll_challenge(now, needed, slow) {
            path.signal(Signal::Challenge(number));
        }
        if path.health_mut().poll_dial(now) {
            self.events.push_back(PathEvent::Dial(id));
        }
    }
}
