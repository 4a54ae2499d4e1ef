//! Drives a peer's connection and its protocols together, and ends their epoch.

use std::time::Duration;

use btl_core::wireup::Link;

use super::interest::Interest;
use super::{endings, modules};
use crate::bits::bits;
use crate::card::Card;
use crate::connection::{Connection, FastPath, Outlook, Step};
use crate::error::{Error, ErrorKind, Result};
use crate::io::Io;
use crate::matching::Arrival;
use crate::measurement::{Effort, Measurement, Tester};
use crate::path::{self, Assessment, Cause, Death, Load, PathEvent, PathId, Paths, Route, Waiting};
use crate::protocol::{self, Protocols, Recipient, TransferKind};
use crate::report::{self, Advice};
use crate::shared::{Action, Shared};
use crate::space::ContextKey;
use crate::status::{EventKind, PeerState, PeerStatus};
use crate::time::{Time, earliest};
use crate::wire::{Closing, Data, Groups, Handler, LoadFrame, PathSet, Signal};

/// An introduction is dropped if so many control frames wait already. Its query will be repeated.
const MOST_CONTROL: usize = 64;

pub(crate) struct Channel {
    peer: u32,
    is_self: bool,
    epoch: u32,
    connection: Connection,
    protocols: Protocols,
    /// Made when either end first measures the paths.
    tester: Option<Box<Tester>>,
    /// Why it takes no new operation: the peer has said goodbye, or the epoch has ended.
    refusal: Option<Error>,
    /// What the peer has said of its closing, and the error for what can no longer be done.
    heard_closing: Option<(Closing, Error)>,
    /// A receive from any source could be waiting for the peer.
    monitored: bool,
    pub(super) interest: Interest,
    warned_of_backpressure: bool,
    failovers: u64,
    /// The count of messages when its paths were last hurried.
    hurried: u64,
}

impl Channel {
    pub fn new(peer: u32, is_self: bool, shared: &Shared) -> Self {
        let mut connection = Connection::new(&shared.settings);
        let (paths, local) = (connection.paths_mut(), &shared.local);
        match shared.names.job_of(peer) {
            _ if is_self => {}
            Some(job) => paths.plan(modules::plan(peer, job.module_list(peer), shared), local),
            None => (shared.names.card(peer).iter()).for_each(|it| paths.plan_contacts(it, local)),
        }
        Self {
            peer,
            is_self,
            epoch: 0,
            connection,
            protocols: Protocols::default(),
            tester: None,
            refusal: None,
            heard_closing: None,
            monitored: shared.any_source.is_monitoring(),
            interest: Interest::default(),
            warned_of_backpressure: false,
            failovers: 0,
            hurried: 0,
        }
    }

    pub fn peer(&self) -> u32 {
        self.peer
    }

    pub fn is_self(&self) -> bool {
        self.is_self
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn connection_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }

    pub fn route(&self) -> &Route {
        self.connection.route()
    }

    pub fn protocols(&self) -> &Protocols {
        &self.protocols
    }

    pub fn has_ended(&self) -> bool {
        self.connection.close().has_ended()
    }

    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    /// Why no further message can come from the peer, if none can.
    pub fn silence(&self) -> Option<&Error> {
        let finished = self.heard_closing.as_ref().filter(|(it, _)| it.finished);
        self.refusal().or(finished.map(|(_, error)| error))
    }

    pub fn was_sought(&self) -> bool {
        self.interest.sought
    }

    /// The paths on which a notice might wait behind other bytes, and be lost with them.
    pub fn busy_paths(&self) -> PathSet {
        self.connection.busy_paths() | self.protocols.busy_paths()
    }

    /// Runs a call on the paths.
    pub fn with_paths<T>(
        &mut self,
        shared: &Shared,
        call: impl FnOnce(&mut Paths, &path::PathContext<'_>) -> T,
    ) -> T {
        let (own, work) = ((&shared.settings, &shared.local), self.protocols.work());
        let cx = self.connection.path_context(shared.now, own, work);
        call(self.connection.paths_mut(), &cx)
    }

    /// Runs a call on the protocols.
    pub fn with_protocols<T>(
        &mut self,
        shared: &mut Shared,
        call: impl FnOnce(&mut Protocols, &mut protocol::Context<'_>) -> T,
    ) -> T {
        let mut cx = protocol::Context {
            peer: self.peer,
            now: shared.now,
            revision: shared.local.revision,
            connection: &mut self.connection,
            requests: &mut shared.requests,
            matcher: &mut shared.matcher,
            contexts: &shared.contexts,
            memory: &mut shared.memory,
            regions: &mut shared.regions,
            losses: &mut shared.losses,
            pool: &mut shared.pool,
            settings: &shared.settings,
            names: &shared.names,
            matched: &mut shared.matched,
        };
        call(&mut self.protocols, &mut cx)
    }

    /// Where part of a chunk goes, if this path still owes it.
    pub fn data_buffer(&mut self, path: PathId, part: Data) -> Option<&mut [u8]> {
        self.protocols.data_buffer(path, part)
    }

    /// Acts on what the paths have decided. Every call that may have changed them ends with this.
    pub fn settle(&mut self, shared: &mut Shared) {
        while let Some(event) = self.connection.poll_event() {
            let action = match event {
                PathEvent::Demoted(path) => {
                    self.with_protocols(shared, |it, cx| it.on_path_lost(path, false, cx));
                    continue;
                }
                PathEvent::Bypassed(path) => {
                    self.with_protocols(shared, |it, cx| it.take_over(path, cx));
                    continue;
                }
                PathEvent::Disconnected(path, link) => {
                    self.with_protocols(shared, |it, cx| it.on_path_lost(path, true, cx));
                    Action::Retire(self.route()[path].plan(), link, self.epoch)
                }
                PathEvent::Changed(_) if self.interest.farewell => continue,
                PathEvent::Changed(report) => {
                    self.failovers += u64::from(report.kind == EventKind::Failover);
                    self.connection.paths_mut().confirm_faults(report.from);
                    let far = self.route().far_address(report.path, &shared.local);
                    shared.report(|it, scene| it.path_changed((self.peer, far), report, scene));
                    continue;
                }
                PathEvent::LastResort(path) => {
                    let module = self.route()[path].plan().local;
                    let far = self.route().far_module(&self.route()[path]);
                    shared.report(|it, scene| it.last_resort(self.peer, module, far, scene));
                    continue;
                }
                PathEvent::Dead(_) if self.is_on_trial(shared) => {
                    self.end_trial(shared);
                    continue;
                }
                PathEvent::Dead(Death::NoPath) if self.may_be_introduced(shared) => {
                    continue;
                }
                PathEvent::Dead(death) => {
                    self.give_up(
                        endings::death(self.peer, death, self.route(), shared),
                        shared,
                    );
                    continue;
                }
                PathEvent::Spare(path) => {
                    self.give_way(path, shared);
                    continue;
                }
                PathEvent::Doubt => Action::Doubt,
                PathEvent::SilentRing => Action::SilentRing,
                PathEvent::Dial(path) => {
                    self.note_if_unmet(shared);
                    Action::Dial(path)
                }
                PathEvent::CancelDial(plan) => Action::CancelDial(plan),
                PathEvent::Suspicious(path, evidence) => Action::JudgeDeath(path, evidence),
            };
            shared.actions.push_back(action);
        }
    }

    /// Lends the fast path, if nothing stands in its way.
    pub fn open_fast_path(&self, fast: &mut FastPath, shared: &Shared) {
        let (quiet, gap) = (
            !self.protocols.is_mid_message(),
            shared.losses.has_gap(self.peer),
        );
        if !shared.shutdown.has_begun() {
            self.connection.open_fast_path(fast, quiet, !gap);
        }
    }

    /// Starts keeping the paths connected, at once if we are `eager` to use them.
    pub fn engage(&mut self, eager: bool, shared: &mut Shared) {
        let is_ready = self.connection.paths().is_engaged() && self.route().primary().is_some();
        if !self.is_self && !is_ready {
            self.with_paths(shared, |paths, cx| paths.engage(eager, cx));
            self.settle(shared);
        }
    }

    pub fn monitor(&mut self, monitored: bool) {
        let changed = std::mem::replace(&mut self.monitored, monitored) != monitored;
        if changed && self.connection.paths().is_engaged() {
            self.connection.paths_mut().review_now();
        }
    }

    /// Whether this epoch has yet to have its first connection.
    pub fn is_unmet(&self) -> bool {
        !self.is_self && self.refusal.is_none() && !self.route().was_reached()
    }

    /// Whether it is on trial, or was dropped after one. Its silence must then not be held against it.
    fn is_unwanted(&self) -> bool {
        self.interest.on_trial
            || (self.interest.sought && !self.connection.paths().is_engaged() && self.is_unmet())
    }

    fn is_on_trial(&self, shared: &mut Shared) -> bool {
        self.interest.on_trial
            && self.outlook().is_drained()
            && !shared.matcher.awaits(Some(self.peer))
    }

    /// Leaves the peer as if it had never been dialled, unless the application now wants it.
    pub fn end_trial(&mut self, shared: &mut Shared) {
        if self.is_on_trial(shared) {
            let dials = self.route().iter().map(|it| Action::CancelDial(it.plan()));
            shared.actions.extend(dials);
            self.connection.paths_mut().end_epoch();
            // The trial may have reopened a channel that closing still waits for.
            if shared.shutdown.has_begun() {
                self.begin_close(shared.shutdown.deadline(), shared);
            }
        }
        self.interest.on_trial = false;
    }

    /// Returns since when the application has waited for a first connection, if it does.
    fn note_if_unmet(&mut self, shared: &mut Shared) -> Option<Time> {
        (self.is_unmet() && !self.interest.farewell && !self.is_on_trial(shared)).then(|| {
            (shared.introductions.schedule).note_unmet(self.peer, shared.now, &shared.settings)
        })
    }

    /// Whether to wait for an address that the peer's card had no room for.
    fn may_be_introduced(&mut self, shared: &mut Shared) -> bool {
        let is_partial = |card: Card| card.left_out() > 0 && card.host() != shared.local.host;
        let time = (shared.settings.refusal_timeout).min(shared.settings.peer_timeout / 2);
        self.route().far().is_none()
            && shared.names.card(self.peer).is_some_and(is_partial)
            && (self.note_if_unmet(shared)).is_some_and(|since| shared.now < since + time)
    }

    /// Queues the body of an introduction, if the peer still listens.
    pub fn introduce(&mut self, body: Vec<u8>) {
        let listens = self.refusal.is_none() && !self.connection.close().has_said_goodbye();
        if listens && self.connection.queued_control() < MOST_CONTROL {
            self.connection.queue_control(Handler::Introduction, body);
        }
    }

    /// Queues the news that a group is revoked, if the peer still listens. It needs no credit.
    pub fn tell_revoked(&mut self, body: &[u8], shared: &mut Shared) {
        if !self.is_self && self.refusal.is_none() && self.connection.close().is_open() {
            (self.connection).queue_control(Handler::Revoke, body.to_vec());
            self.engage(true, shared);
        }
    }

    /// Queues the news that groups are dropped here, if the peer is in use and none of a group's sends
    /// would come after it. An `is_answer` can be left out, since the peer asks again.
    pub fn tell_left(&mut self, keys: impl IntoIterator<Item = ContextKey>, is_answer: bool) {
        let has_room = !is_answer || self.connection.queued_control() < MOST_CONTROL;
        if self.takes_notices() && has_room {
            let sent = (keys.into_iter()).filter(|key| self.protocols.mark(*key) == 0);
            for body in Groups::encode(&sent.collect::<Vec<_>>()) {
                self.connection.queue_control(Handler::Left, body);
            }
        }
    }

    fn takes_notices(&self) -> bool {
        self.refusal.is_none() && self.connection.close().is_open() && self.route().was_reached()
    }

    /// Asks whether the peer has dropped these groups. That too can be left out, since it is repeated.
    pub fn enquire(&mut self, keys: &[ContextKey]) {
        if self.takes_notices() && !self.connection.has_queued(Handler::Enquiry) {
            for body in Groups::encode(keys) {
                self.connection.queue_control(Handler::Enquiry, body);
            }
        }
    }

    /// Fails if a new send cannot be taken.
    pub fn check_sendable(&self, shared: &mut Shared) -> Result<()> {
        let closing = self.heard_closing.as_ref().map(|(_, error)| error);
        if let Some(error) = self.refusal().or(closing) {
            shared
                .losses
                .with(self.peer, |losses| losses.explain(error));
            return Err(error.clone());
        }
        shared
            .losses
            .with(self.peer, |losses| losses.report_gap())?;
        match self.connection.close().is_open() {
            true => Ok(()),
            false => {
                Err((shared.names).error(self.peer, ErrorKind::PeerClosed, "is being removed"))
            }
        }
    }

    /// Gets the payload of a message whose header has met its recipient.
    pub fn fetch(&mut self, recipient: Recipient, arrival: &Arrival, shared: &mut Shared) {
        match (self.refusal.clone(), recipient) {
            (None, _) => {
                let own = self.is_self;
                self.with_protocols(shared, |it, cx| it.fetch(recipient, arrival, own, cx));
            }
            (Some(error), Recipient::Receive(slot, _)) => {
                (shared.requests).end(slot, Err(error.with_peer_finished(false)));
            }
            (Some(_), Recipient::Nobody) => {}
        }
    }

    /// Closes the connections of these paths, which is the only way to stop their reads.
    pub fn stop_reads(&mut self, reading: PathSet, shared: &mut Shared) {
        for id in bits(reading) {
            self.with_paths(shared, |paths, cx| paths.lose(id, Cause::ReadStopped, cx));
            self.settle(shared);
        }
    }

    /// A handshake has proved a connection for the path.
    pub fn attach(&mut self, path: PathId, link: Link, shared: &mut Shared) {
        self.with_paths(shared, |paths, cx| paths.handle_connected(path, link, cx));
        self.settle(shared);
        // The connection's first frame carries it.
        self.update_grant(shared);
        self.interest.on_trial = false;
        for body in shared.introductions.handle_met(self.peer, shared.now) {
            self.introduce(body);
        }
        if shared.shutdown.has_begun() {
            shared
                .introductions
                .schedule
                .end_needless_trials(shared.now);
        }
    }

    /// Sends a status frame before anything else that the path is owed.
    pub fn signal_ahead(&mut self, path: PathId, signal: Signal, shared: &mut Shared) {
        self.update_grant(shared);
        let status = self.connection.status(signal);
        let send = |link| Action::SendAhead(link, status.bytes().to_vec());
        shared.actions.extend(self.route()[path].link().map(send));
    }

    /// If there has been traffic, has the paths that never connected dialled by `at`. True if any is.
    pub fn hurry(&mut self, at: Time) -> bool {
        let counters = self.connection.counters();
        let messages = counters.messages_sent + counters.messages_received;
        let hurried = messages != self.hurried && self.connection.paths_mut().hurry(at);
        self.hurried = if hurried { messages } else { self.hurried };
        hurried
    }

    /// Closes a path's connection, and tells the peer that this is no fault.
    pub fn give_way(&mut self, path: PathId, shared: &mut Shared) {
        self.signal_ahead(path, Signal::GivingWay, shared);
        self.with_paths(shared, |paths, cx| paths.give_way(path, cx));
    }

    /// Tells the peer that our modules have changed, if it has heard of them before.
    pub fn announce_modules(&mut self, shared: &Shared) {
        let listens = self.refusal.is_none() && !self.connection.close().has_said_goodbye();
        if listens && self.route().was_reached() {
            (self.connection).replace_control(Handler::Modules, shared.local.encode());
        }
    }

    /// Sends all that the peer is owed and that the paths will take. `welcomed` says whether a
    /// handshake has gone so far that the peer takes it for a path.
    pub fn transmit(&mut self, io: &mut dyn Io, welcomed: &dyn Fn() -> bool, shared: &mut Shared) {
        while !self.has_ended() {
            self.connection.transmit_stream(io, &mut shared.pool);
            self.transmit_sends(io, shared);
            self.with_protocols(shared, |it, cx| it.transmit_accesses(cx, io));
            self.with_protocols(shared, |it, cx| it.transmit_requests(cx, io));
            self.update_grant(shared);
            self.connection.transmit_statuses(io);
            self.with_protocols(shared, |it, cx| it.transmit_data(cx, io));
            if let Some(tester) = &mut self.tester {
                tester.transmit(&mut self.connection, io, shared.now);
            }
            if self.connection.close().is_open() || !self.step_towards_close(welcomed(), shared) {
                break;
            }
        }
    }

    fn transmit_sends(&mut self, io: &mut dyn Io, shared: &mut Shared) {
        // With no thread to finish connecting, a send that returned now might never leave.
        let could_strand = !shared.has_progress_thread && self.route().primary().is_none();
        if could_strand || self.connection.close().has_said_goodbye() {
            return;
        }
        let held_up = self.with_protocols(shared, |it, cx| it.transmit_sends(cx, io));
        if held_up && !std::mem::replace(&mut self.warned_of_backpressure, true) {
            report::backpressure(self.peer, &shared.names);
        }
    }

    fn update_grant(&mut self, shared: &mut Shared) {
        let (budget, peers) = (shared.matcher.budget_mut(), shared.names.count());
        if !self.is_self {
            (self.connection)
                .update_grant(|arrived, granted| budget.grant(self.peer, arrived, granted, peers));
        }
    }

    /// Runs the timers, and says when they are next due.
    pub fn handle_timeout(&mut self, io: &dyn Io, shared: &mut Shared) -> Option<Time> {
        let ack = (self.connection).handle_ack_timeout(shared.now, &shared.settings);
        let close = self.handle_close_timeout(shared);
        if self.is_self || self.has_ended() {
            return close;
        }
        let tests = self.review_tests(io, shared);
        let (work, connection) = (self.protocols.work(), &self.connection);
        let acks = !connection.is_confirmed() || connection.queued_control() > 0;
        let has_work =
            connection.has_unconfirmed_work() || connection.has_queued_work() || work.queued;
        let waiting = Waiting {
            acks,
            only_notices: acks && !has_work,
            fetches: self.protocols.is_fetching(),
            chunks: self.protocols.owing(),
            monitored: self.monitored && !self.is_unwanted(),
            peer: work.offered
                || self.tester.as_ref().is_some_and(|it| it.is_testing())
                || self.protocols.has_accesses()
                || self.protocols.is_mid_message()
                || connection.has_queued_work()
                || shared.matcher.awaits(Some(self.peer)),
            behind_reads: self.protocols.time_for_reads(self.route(), &shared.local),
            echo: None,
        };
        self.with_paths(shared, |paths, cx| paths.handle_timeout(waiting, io, cx));
        self.settle(shared);
        self.steer(waiting.behind_reads, io, shared);
        self.settle(shared);
        let paths = self.with_paths(shared, |paths, cx| paths.poll_timeout(cx));
        earliest([ack, close, paths, tests])
    }

    /// Starts to measure the paths, in place of any measurement that is under way.
    pub fn begin_measuring(&mut self, effort: Effort, shared: &mut Shared) {
        if effort >= Effort::Connect {
            self.engage(true, shared);
        }
        if self.connection.paths().is_engaged() {
            (self.tester.get_or_insert_default()).begin(shared.now, effort);
            self.connection.paths_mut().review_now();
        }
    }

    /// `None` while the measurement goes on.
    pub fn take_measurements(&mut self) -> Option<Result<Vec<Measurement>>> {
        let closing = self.heard_closing.as_ref().map(|(_, error)| error);
        if let Some(error) = self.refusal().or(closing) {
            return Some(Err(error.clone()));
        }
        let is_open = self.connection.close().is_open() && self.connection.paths().is_engaged();
        match self.tester.as_mut().filter(|_| is_open) {
            Some(tester) if tester.is_running() => None,
            tester => Some(Ok(tester
                .and_then(|it| it.take_results())
                .unwrap_or_default())),
        }
    }

    pub(super) fn handle_load(&mut self, path: PathId, frame: (LoadFrame, &[u8]), shared: &Shared) {
        let Some(link) = self.route()[path].link() else {
            return;
        };
        let tester = self.tester.get_or_insert_default();
        match tester.handle_frame((path, link), frame, shared.now) {
            Ok(false) => {}
            Ok(true) => self.connection.paths_mut().review_now(),
            Err(fault) => self.with_paths(shared, |paths, cx| paths.lose(path, fault.into(), cx)),
        }
    }

    fn review_tests(&mut self, io: &dyn Io, shared: &mut Shared) -> Option<Time> {
        let mut tester = self.tester.take_if(|it| it.is_running())?;
        let patience = shared.settings.connect_timeout;
        let review = self.assess(io, shared, |paths| Some(tester.review(paths, io, patience)));
        let (summoned, due) = review.unwrap_or_default();
        self.connection.paths_mut().summon(summoned, shared.now);
        if due.is_none() {
            shared.requests.make_news();
        }
        self.tester = Some(tester);
        due
    }

    fn steer(&mut self, behind_reads: Duration, io: &dyn Io, shared: &mut Shared) {
        let (holding, acknowledged) = self.connection.delivery();
        let load = Load {
            holding,
            acknowledged,
            unacknowledged: self.connection.in_flight(),
            owed: &|path| self.protocols.owed_by(path),
            behind_reads,
            defers: shared.names.id(self.peer).is_some_and(|id| id < shared.id),
        };
        let (own, work) = ((&shared.settings, &shared.local), self.protocols.work());
        let cx = self.connection.path_context(shared.now, own, work);
        (self.connection.paths_mut()).steer(load, &mut shared.probes, io, &cx);
    }

    fn outlook(&self) -> Outlook {
        self.connection.outlook(self.protocols.work())
    }

    /// Starts to finish what is under way and say goodbye. A live peer that is owed messages gets
    /// longer than the deadline, unless the user has set it.
    pub fn begin_close(&mut self, mut deadline: Time, shared: &Shared) {
        let outlook = self.outlook();
        let patient = shared.shutdown.is_patient(&shared.settings) && !outlook.delivered;
        if patient {
            deadline = shared.now + shared.settings.peer_timeout;
        }
        let progress = patient.then_some(outlook.progress);
        if (self.connection.close_mut()).begin(shared.now, deadline, progress) {
            self.connection.request_ack();
            self.connection.paths_mut().review_now();
        }
    }

    /// True if it has queued a frame.
    fn step_towards_close(&mut self, welcomed: bool, shared: &mut Shared) -> bool {
        let (outlook, failed) = (self.outlook(), shared.shutdown.has_failed());
        let paths = self.connection.paths();
        let expected = welcomed
            || paths.may_reconnect(&shared.local)
            || (self.interest.farewell && paths.may_meet());
        let (handler, body) =
            match (self.connection.close_mut()).poll_step(&outlook, expected, failed) {
                Some(Step::SayClosing(closing)) => (Handler::Closing, closing.to_bytes().to_vec()),
                Some(Step::SayGoodbye) => (Handler::Goodbye, Vec::new()),
                Some(Step::End) => {
                    self.finish_close(shared);
                    return false;
                }
                None => return false,
            };
        self.connection.queue_control(handler, body);
        true
    }

    fn handle_close_timeout(&mut self, shared: &mut Shared) -> Option<Time> {
        if self.connection.close().is_open() {
            return None;
        }
        let (outlook, limits) = (self.outlook(), shared.shutdown.timeouts(&shared.settings));
        let timeout = (self.connection.close_mut()).handle_timeout(shared.now, &outlook, limits);
        if timeout.patient {
            shared.shutdown.extend(shared.now, &shared.settings);
        }
        if timeout.expired {
            self.finish_close(shared);
            return None;
        }
        if timeout.slow {
            let advice = Advice::Lingering(limits.longest);
            shared.advise(self.peer, &advice);
        }
        timeout.next
    }

    /// Ends a channel that either end was closing.
    pub fn finish_close(&mut self, shared: &mut Shared) {
        let removal =
            || endings::removal(self.peer, self.outlook().delivered, self.route(), shared);
        let error = self.refusal.clone().unwrap_or_else(removal);
        self.end(error, false, shared);
    }

    pub(super) fn handle_closing(&mut self, closing: Closing, shared: &mut Shared) {
        if self.refusal.is_some() {
            return;
        }
        let error = endings::parting(self.peer, closing.failed, shared);
        if closing.failed && !self.has_heard_of_failure() {
            self.report_end(&error, shared);
        }
        self.abort_sends(&error, shared);
        if closing.finished {
            endings::fail_receives(self.peer, &error, shared);
        }
        self.heard_closing = Some((closing, error));
        self.connection.close_mut().handle_closing();
        shared.requests.make_news();
    }

    fn has_heard_of_failure(&self) -> bool {
        (self.heard_closing.as_ref()).is_some_and(|(closing, _)| closing.failed)
    }

    pub(super) fn handle_goodbye(&mut self, shared: &mut Shared) {
        if self.refusal.is_some() {
            return;
        }
        let failed = self.has_heard_of_failure();
        let error = endings::parting(self.peer, failed, shared);
        self.connection.close_mut().handle_goodbye(shared.now);
        self.with_paths(shared, |paths, cx| paths.handle_goodbye(cx));
        // Large sends stay until the connections close, since the peer may be reading one.
        self.abort(
            &[TransferKind::Queued, TransferKind::Incoming],
            &error,
            shared,
        );
        endings::fail_receives(self.peer, &error, shared);
        if !failed {
            self.report_end(&error, shared);
        }
        self.refusal = Some(error);
    }

    /// Declares the peer dead. It stays so until the application adds it again.
    pub fn give_up(&mut self, error: Error, shared: &mut Shared) {
        let close = self.connection.close();
        let has_only_goodbye_left = close.is_draining() && self.outlook().is_drained();
        if close.is_lingering() || close.has_said_goodbye() || has_only_goodbye_left {
            self.finish_close(shared);
        } else if !close.has_ended() {
            let error = error.with_peer_finished(self.connection.paths().left_unmet());
            self.report_end(&error, shared);
            self.end(error, true, shared);
        }
    }

    fn report_end(&self, error: &Error, shared: &mut Shared) {
        let work = self.protocols.work();
        let awaited = shared.matcher.awaits(Some(self.peer)) || work.awaited;
        let in_use = awaited || work.queued || work.offered || work.fetching;
        // A rank prints the error that its call returns. A host runtime may reduce it to a code.
        let prints = shared.shutdown.has_begun() || shared.names.job_of(self.peer).is_some();
        // It may well have closed, with no way to tell a rank that it never met.
        let unasked = self.was_sought() && !self.route().is_settled() && !in_use;
        let finished = error.peer_has_finished() && !work.queued;
        let expected = (prints && in_use) || unasked || finished;
        shared.report(|it, scene| it.peer_ended(self.peer, error, expected, scene));
    }

    /// Ends the epoch. With `bar`, no new one begins until the peer is added again.
    pub fn end(&mut self, error: Error, bar: bool, shared: &mut Shared) {
        shared.actions.push_back(Action::EndEpoch { bar });
        self.drop_epoch(error, shared);
    }

    /// The same, where wire-up has moved on already. The connections are closed before the worker
    /// returns, so the peer has lost its access to a buffer when the caller sees its operation fail.
    pub fn drop_epoch(&mut self, error: Error, shared: &mut Shared) {
        if self.connection.has_unconfirmed_messages() {
            endings::record_loss(self.peer, &error, false, shared);
        }
        let everything = [
            TransferKind::Queued,
            TransferKind::Offered,
            TransferKind::Incoming,
        ];
        self.abort(&everything, &error, shared);
        endings::fail_receives(self.peer, &error, shared);
        shared.matcher.end_epoch(self.peer, &error);
        self.connection.end_epoch(&shared.settings);
        self.settle(shared);
        (self.protocols, self.tester) = (Protocols::default(), None);
        self.epoch = self.epoch.wrapping_add(1);
        (self.refusal, self.heard_closing) = (Some(error), None);
        self.warned_of_backpressure = false;
        self.interest.on_trial = false;
        shared.requests.make_news();
    }

    /// Begins a new epoch, if the last has ended.
    pub fn reopen(&mut self, shared: &mut Shared) {
        if self.has_ended() {
            self.refusal = None;
            self.connection.reopen();
            shared.any_source.note_new_sender();
        }
    }

    fn abort(&mut self, scopes: &[TransferKind], error: &Error, shared: &mut Shared) {
        // The peer has not finished with a message that it was still sending.
        let cut_short = error.clone().with_peer_finished(false);
        for &scope in scopes {
            let is_incoming = scope == TransferKind::Incoming;
            let error = if is_incoming { &cut_short } else { error };
            let slots = self.with_protocols(shared, |it, cx| it.abort(scope, error, cx));
            // A one-sided operation is lost as a send is, or a flush would confirm it.
            let is_receive = |slot: &u32| is_incoming && !shared.requests.is_access(*slot);
            let (receives, sends) = slots.into_iter().partition(is_receive);
            endings::fail_sends(self.peer, sends, error, shared);
            endings::fail(self.peer, receives, error, shared);
        }
    }

    /// The links stay open, so the peer must lose its keys to the buffers.
    fn abort_sends(&mut self, error: &Error, shared: &mut Shared) {
        let had_lent = self.protocols.has_lent_buffers();
        self.abort(
            &[TransferKind::Queued, TransferKind::Offered],
            error,
            shared,
        );
        if had_lent {
            shared.memory.uncache_buffers();
        }
    }

    /// The process is exiting, so its buffers may be gone. Only what bml owns is still sent.
    pub fn let_go_of_buffers(&mut self, error: &Error, shared: &mut Shared) {
        self.stop_reads(self.protocols.work().reading, shared);
        let slots = self.with_protocols(shared, |it, cx| it.drop_receives(error, cx));
        if slots.iter().any(|slot| shared.requests.is_access(*slot)) {
            endings::record_loss(self.peer, error, false, shared);
        }
        endings::fail(self.peer, slots, error, shared);
        // All of them go, since a later one would be received in place of the missing one.
        if self.protocols.has_lent_buffers() {
            let what = "will not get them, as this process exited while their sends were \
                        unfinished; wait for sends before exiting";
            let error = shared.names.error(self.peer, ErrorKind::Closed, what);
            self.abort_sends(&error, shared);
            endings::record_loss(self.peer, &error, false, shared);
        }
    }

    /// Runs a call that judges the paths. A peer that has left has none to judge.
    pub fn assess<T>(
        &self,
        io: &dyn Io,
        shared: &Shared,
        call: impl FnOnce(&Assessment<'_>) -> Option<T>,
    ) -> Option<T> {
        let is_there = self.connection.close().is_open() && self.heard_closing.is_none();
        is_there.then_some(())?;
        call(&Assessment {
            route: self.route(),
            local: &shared.local,
            now: shared.now,
            port_fault: &|module| io.port_fault(module).cloned(),
            peer_answers: self.route().primary().is_some()
                && !self.connection.paths().is_peer_in_doubt(),
        })
    }

    pub fn status(&self, io: &dyn Io, shared: &Shared) -> PeerStatus {
        let (connection, counters) = (&self.connection, self.connection.counters());
        let is_failure =
            |error: &Error| matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Unreachable);
        let state = match connection.close().is_open() {
            true if self.is_self || self.route().primary().is_some() => PeerState::Connected,
            true if connection.paths().is_engaged() => PeerState::Connecting,
            true => PeerState::Idle,
            false if self.has_ended() && self.refusal().is_some_and(is_failure) => {
                PeerState::Failed
            }
            false => PeerState::Closed,
        };
        PeerStatus {
            state,
            host: shared.names.hostname(self.peer).map(str::to_owned),
            rank: shared.names.rank(self.peer),
            rails: (self.route()).status(&shared.local, |id| {
                self.assess(io, shared, |it| it.trouble(id))
            }),
            messages_sent: counters.messages_sent,
            messages_received: counters.messages_received,
            frames_replayed: counters.frames_replayed,
            duplicates_dropped: counters.duplicates,
            replay_bytes: connection.in_flight(),
            unexpected_bytes: shared.matcher.budget().held(self.peer).bytes,
            failovers: self.failovers,
        }
    }
}
