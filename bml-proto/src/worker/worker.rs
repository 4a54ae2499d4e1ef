//! The calls that a runtime, or the simulator, makes.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Waker;

use btl_core::wireup::{Secret, Wireup};
use btl_core::{EndpointId, Fault, Host, Module, ModuleInfo};

use super::draining::{self, Drain, DrainProgress};
use super::driver::{Driver, Rest};
use super::flushing::{self, Flush, Flusher};
use super::inspection::Inspector;
use super::messaging::{self, Messaging};
use super::survey::Surveyor;
use super::whereabouts::Whereabouts;
use super::{closing, fast, grouping, revoking, suspension};
use crate::buffer::{Incoming, Outgoing};
use crate::card::{Card, Published};
use crate::channel::{Channel, Covers, FlushMark};
use crate::connection::FastPath;
use crate::contexts::Members;
use crate::discovery::Discovery;
use crate::environment::Environment;
use crate::error::{Error, ErrorKind, Result};
use crate::event_log::EventCursor;
use crate::matching::{ClaimId, Filter, Matcher};
use crate::measurement::{Effort, Measurement};
use crate::memory::Lasting;
use crate::message::{Envelope, Match, Operation, Received};
use crate::peers::Peers;
use crate::protocol::{Access, Recipient};
use crate::region::{Exposure, Location, RegionKey, Revocation};
use crate::request::{CompletionQueue, Notify, Outcome, QueueId, Stage};
use crate::route::module_list::{Identity, ModuleDescriptor, ModuleList};
use crate::route::rank_table::RankTable;
use crate::settings::{MemoryLimits, Settings};
use crate::shared::Shared;
use crate::space::{ContextKey, Space};
use crate::status::{Event, PeerStatus};
use crate::transports::Transports;
use crate::waits::Tracker;

/// What a worker is made from.
pub struct Parts {
    /// The parameters.
    pub settings: Settings,
    /// Where it runs.
    pub host: Host,
    /// The secret for its card.
    pub secret: Secret,
    /// Random, and unlike the secret never shared.
    pub seed: Secret,
    /// Each with the name of its component.
    pub modules: Vec<(String, Box<dyn Module>)>,
    /// Its clock and descriptors.
    pub environment: Box<dyn Environment>,
    /// A thread will finish connecting, and send what the caller leaves batched.
    pub has_progress_thread: bool,
    /// What the budget for waiting messages is a part of.
    pub memory: MemoryLimits,
    /// How many processes of the job share its host. A job's rank table overrides it.
    pub local_ranks: u32,
}

/// One endpoint's protocols and transports, with no lock, thread or policy of its own.
///
/// No call blocks. A peer is named by its [index](crate::Peer::index).
pub struct Worker {
    peers: Peers,
    transports: Transports,
    shared: Shared,
    card: Card,
    /// The addresses in that card, until it is given out.
    unpublished: Option<Published>,
    memory: MemoryLimits,
    surveyor: Surveyor,
    whereabouts: Whereabouts,
    flushes: Vec<Flush>,
    drain: Option<Box<Drain>>,
}

impl Worker {
    /// # Errors
    /// If a module's descriptor cannot be watched.
    pub fn new(parts: Parts) -> std::io::Result<Self> {
        let (settings, mut modules) = (parts.settings, parts.modules);
        let descriptor = (modules.iter())
            .map(|(name, module)| ModuleDescriptor::new(name.clone(), module.info().clone()));
        let mut local = ModuleList {
            host: parts.host,
            replay_limit: settings.replay_limit,
            revision: 0,
            modules: descriptor.collect(),
            identity: Identity::default(),
        };
        local.trim();
        modules.truncate(local.modules.len());
        let card = Card::new(parts.secret, &local);
        let id = card.id();
        let mut whereabouts = Whereabouts::default();
        whereabouts.note_card(Published::new(&local));

        let mut wireup = Wireup::new(id, parts.secret, parts.seed, settings.connect_timeout);
        wireup.set_module_list(local.encode());
        let mut transports = Transports::new(modules.len(), parts.has_progress_thread);
        for ((index, descriptor), (_, module)) in (0..).zip(&local.modules).zip(modules) {
            if descriptor.info.host_only {
                wireup.set_connect_timeout(index, settings.timeout_within_host());
            }
            transports.install((index, descriptor.label()), module, &*parts.environment)?;
        }

        let budget = settings.budget(parts.memory, parts.local_ranks);
        let peers = Peers::new(wireup, local.modules.len());
        let process = (parts.environment, parts.has_progress_thread);
        Ok(Self {
            peers,
            transports,
            shared: Shared::new((id, local), settings, budget, process),
            card,
            unpublished: None,
            memory: parts.memory,
            surveyor: Surveyor::default(),
            whereabouts,
            flushes: Vec::new(),
            drain: None,
        })
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut Peers, &mut Transports, &mut Shared) {
        (&mut self.peers, &mut self.transports, &mut self.shared)
    }

    #[inline(always)]
    fn driver(&mut self) -> Driver<'_> {
        Driver::new(&mut self.peers, &mut self.transports, &mut self.shared)
    }

    /// Makes a call, and then sends whatever it has left the peers owed.
    fn call<T>(&mut self, call: impl FnOnce(&mut Peers, &mut Transports, &mut Shared) -> T) -> T {
        let result = call(&mut self.peers, &mut self.transports, &mut self.shared);
        self.driver().drive();
        result
    }

    fn messaging<T>(&mut self, call: impl FnOnce(&mut Messaging<'_>) -> T) -> T {
        self.call(|peers, _, shared| call(&mut Messaging::new(peers, shared)))
    }

    /// The same for a send, whose frames may wait for the next one of a burst.
    fn sending<T>(
        &mut self,
        peer: u32,
        more: bool,
        call: impl FnOnce(&mut Peers, &mut Transports, &mut Shared) -> T,
    ) -> T {
        let result = call(&mut self.peers, &mut self.transports, &mut self.shared);
        self.driver().transmit();
        let primary = self
            .peers
            .table()
            .get(peer)
            .and_then(|it| it.route().primary());
        let (transports, environment) = (&mut self.transports, &*self.shared.environment);
        match primary.filter(|(_, link)| transports.begin_send(*link, more, environment)) {
            Some((_, link)) => transports.flush_all_but(link),
            None => transports.flush(),
        }
        transports.end_send(environment);
        result
    }

    // Sending.

    /// The commonest case of [`try_send`](Self::try_send), which needs no system call unless the peer
    /// must be woken. If false, nothing has happened.
    #[inline(always)]
    pub fn send_now(&mut self, peer: u32, envelope: &Envelope, bytes: &[u8]) -> bool {
        let message = (peer, envelope, bytes);
        self.shared.contexts.is_usable(envelope.space.context())
            && fast::send_direct(message, &mut self.peers, &mut self.transports)
    }

    /// Sends a small message at once if nothing stands in its way. The buffer is not kept.
    #[inline(always)]
    pub fn try_send(&mut self, peer: u32, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.try_send_as(peer, envelope, bytes, false)
    }

    /// As [`try_send`](Self::try_send), for a caller that promises another send at once.
    #[inline(always)]
    pub fn try_send_more(&mut self, peer: u32, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.try_send_as(peer, envelope, bytes, true)
    }

    #[inline(always)]
    fn try_send_as(&mut self, peer: u32, envelope: &Envelope, bytes: &[u8], more: bool) -> bool {
        // The envelope goes in parts, or the usual case would have to keep it in memory.
        self.send_now(peer, envelope, bytes)
            || self.try_send_slowly(
                peer,
                (envelope.space, envelope.tag),
                envelope.data,
                bytes,
                more,
            )
    }

    #[inline(never)]
    fn try_send_slowly(
        &mut self,
        peer: u32,
        (space, tag): (Space, u64),
        data: Option<u64>,
        bytes: &[u8],
        more: bool,
    ) -> bool {
        let envelope = Envelope { space, tag, data };
        if !self.shared.contexts.is_usable(space.context()) {
            return false;
        }
        if fast::send_in_burst((peer, &envelope, bytes), more, self.parts()) {
            return true;
        }
        let may_fit = self.peers.table().get(peer).is_some_and(|channel| {
            let connection = channel.connection();
            connection.close().is_open()
                && connection.is_clear()
                && bytes.len() <= connection.longest_whole_message()
        });
        let send = |peers: &mut Peers, io: &mut Transports, shared: &mut Shared| {
            peers.visit(peer, shared, |channel, shared| {
                channel.with_protocols(shared, |it, cx| it.try_send((&envelope, bytes), cx, io))
            })
        };
        may_fit && !self.shared.losses.has_gap(peer) && self.sending(peer, more, send) == Some(true)
    }

    /// Starts a send that [`try_send`](Self::try_send) would not take.
    ///
    /// # Errors
    /// If the peer has failed or left, or too many operations are unfinished.
    #[inline(never)]
    pub fn send(
        &mut self,
        peer: u32,
        envelope: Envelope,
        buffer: Outgoing,
        notify: Notify,
    ) -> Result<Operation> {
        self.sending(peer, false, |peers, _, shared| {
            Messaging::new(peers, shared).send(peer, envelope, buffer, notify)
        })
    }

    /// Whether frames wait for [`flush_batch`](Self::flush_batch), a poll or a wait.
    #[inline(always)]
    pub fn has_batch(&self) -> bool {
        self.transports.has_batch()
    }

    /// Sends what was batched.
    #[inline(always)]
    pub fn flush_batch(&mut self) {
        self.transports.end_burst();
    }

    /// Ends a held, [revocable](crate::Tenure::Revocable) send that is unfinished. If the peer has
    /// had any of its bytes, the rest goes from a copy. If not, it is withdrawn, and this is false.
    pub fn recall_send(&mut self, operation: Operation) -> bool {
        self.messaging(|it| it.recall_send(operation))
    }

    /// Lets a held send run on alone, keeping its buffer until it ends.
    pub fn abandon(&mut self, peer: u32, operation: Operation, buffer: Box<dyn Send>) {
        match self.shared.requests.take(operation) {
            None => return self.shared.requests.abandon(operation.slot, buffer),
            Some(Err(error)) => self.note_unseen_failure(peer, &error),
            Some(Ok(_)) => {}
        }
        self.shared.requests.discard_buffer(buffer);
    }

    /// The buffers of abandoned sends that have ended, for the caller to drop.
    #[inline]
    pub fn take_abandoned(&mut self) -> Vec<Box<dyn Send>> {
        self.shared.requests.take_abandoned()
    }

    /// Warns, once, if a send that a caller has long been blocked in looks like a deadlock.
    pub fn report_blocked_send(&mut self, operation: Operation, very_late: bool) {
        self.messaging(|it| it.report_blocked_send(operation, very_late));
    }

    // Receiving.

    /// Receives a named peer's next message, if it has exactly this tag, is in shared memory, and
    /// nothing else is under way. With `None` nothing has happened.
    #[inline(always)]
    pub fn receive_next(&mut self, filter: &Filter, buffer: &mut [u8]) -> Option<Received> {
        let Match { space, tag, ignore } = filter.wanted;
        (ignore == 0 && !self.is_busy() && self.shared.matcher.has_no_messages()).then_some(())?;
        let message = (
            filter.source?,
            &Envelope::from_parts(space, tag, None),
            buffer,
        );
        fast::receive(
            message,
            (&mut self.peers, &mut self.transports),
            FastPath::has_few_unacked,
        )
    }

    /// Receives a message that waits whole, or else looks up to `tries` times for a named peer's next
    /// one in shared memory. It polls nothing. With `None` nothing has happened, and the receive must
    /// be posted.
    #[inline(always)]
    pub fn receive_now(
        &mut self,
        filter: &Filter,
        buffer: &mut [u8],
        tries: u32,
    ) -> Option<Received> {
        if self.shared.matcher.has_waiting(filter) {
            return self.receive_waiting(filter, buffer);
        }
        // A receive from anyone must not favour one peer.
        let peer = filter.source.filter(|_| !filter.wanted.space.is_named())?;
        let fast = (self.peers.table_mut().fast_path(peer))
            .filter(|it| it.is_receiving() && it.is_direct(0))?;
        let (link, matcher) = (fast.link(), &mut self.shared.matcher);
        (!self.transports.has_batch()).then_some(())?;
        let tag = self.transports.await_frame(link, tries)?.second;
        let envelope = Envelope::from_parts(filter.wanted.space, tag, None);
        let is_ours = filter.wanted.accepts(&envelope)
            && (matcher.has_no_receives() || !matcher.has_receive(peer, &envelope));
        is_ours.then_some(())?;
        let parts = (&mut self.peers, &mut self.transports);
        fast::receive((peer, &envelope, buffer), parts, |_| true)
    }

    #[inline(never)]
    fn receive_waiting(&mut self, filter: &Filter, buffer: &mut [u8]) -> Option<Received> {
        self.shared.shutdown.check_open().ok()?;
        (self.shared.contexts.check(filter.wanted.space.context())).ok()?;
        let arrival = self.shared.matcher.take_whole(filter, buffer.len())?;
        let (message, bytes) = (arrival.message(), arrival.payload().bytes()?);
        btl_core::copy(&mut buffer[..bytes.len()], bytes);
        arrival.recycle(&mut self.shared.pool);
        self.driver().drive();
        Some(message)
    }

    /// The commonest case of [`receive`](Self::receive), which calls no module. With `None` nothing
    /// has happened.
    #[inline(always)]
    pub fn post_now(
        &mut self,
        filter: Filter,
        buffer: Incoming,
        notify: Notify,
    ) -> Option<Operation> {
        let (table, shared) = (self.peers.table_mut(), &mut self.shared);
        let is_watched = match filter.source {
            Some(peer) => table.fast_path(peer).is_some_and(|it| it.is_expectable()),
            None => shared.any_source.is_expecting() && !shared.shutdown.has_begun(),
        };
        let key = filter.wanted.space.context();
        let is_usable = key.is_default()
            || (shared.enquiries.is_scheduled() && shared.contexts.is_expectable(key));
        (is_watched && is_usable && shared.matcher.has_no_messages()).then_some(())?;
        let mut operation = None;
        shared.matcher.try_post(filter, || {
            operation = shared.requests.try_begin(Stage::Posted, buffer, notify);
            Some(operation?.slot)
        });
        operation
    }

    /// Starts a receive.
    ///
    /// # Errors
    /// If no message can come from its source, or too many operations are unfinished.
    #[inline(always)]
    pub fn receive(
        &mut self,
        filter: Filter,
        buffer: Incoming,
        notify: Notify,
    ) -> Result<Operation> {
        // The filter goes in parts, or the usual case would have to keep it in memory.
        let Match { space, tag, ignore } = filter.wanted;
        match self.post_now(filter, buffer, notify) {
            Some(operation) => Ok(operation),
            None => self.receive_slowly(filter.source, space, (tag, ignore), buffer, notify),
        }
    }

    #[inline(never)]
    fn receive_slowly(
        &mut self,
        source: Option<u32>,
        space: Space,
        (tag, ignore): (u64, u64),
        buffer: Incoming,
        notify: Notify,
    ) -> Result<Operation> {
        let wanted = Match { space, tag, ignore };
        self.messaging(|it| it.receive(Filter { source, wanted }, buffer, notify))
    }

    /// The oldest waiting message that the filter accepts.
    ///
    /// # Errors
    /// If there is none and none can come, as for a receive.
    pub fn peek(&mut self, filter: &Filter) -> Result<Option<Received>> {
        self.search(filter, |matcher| matcher.peek(filter))
    }

    /// Starts a held operation that ends when [`peek`](Self::peek) would find a message.
    ///
    /// # Errors
    /// As for [`receive`](Self::receive).
    pub fn probe(&mut self, filter: Filter) -> Result<Operation> {
        self.messaging(|it| it.probe(filter))
    }

    /// As [`peek`](Self::peek), for a caller that is not waiting for anything.
    pub fn glance(&self, filter: &Filter) -> Option<Received> {
        self.shared
            .matcher
            .peek(filter)
            .filter(|_| !self.is_closed())
    }

    /// As [`peek`](Self::peek), and no receive can then take the message.
    ///
    /// # Errors
    /// The same.
    pub fn claim(&mut self, filter: &Filter) -> Result<Option<(ClaimId, Received)>> {
        self.search(filter, |matcher| matcher.claim(filter, None))
    }

    /// As [`claim`](Self::claim), with a key for [`find_claim`](Self::find_claim).
    ///
    /// # Errors
    /// The same.
    pub fn claim_as(&mut self, filter: &Filter, key: u64) -> Result<Option<(ClaimId, Received)>> {
        self.search(filter, |matcher| matcher.claim(filter, Some(key)))
    }

    fn search<T>(
        &mut self,
        filter: &Filter,
        find: impl FnOnce(&mut Matcher) -> Option<T>,
    ) -> Result<Option<T>> {
        self.shared.shutdown.check_open()?;
        self.shared.contexts.check(filter.wanted.space.context())?;
        match find(&mut self.shared.matcher) {
            None => {
                self.shared.check_has_not_left(filter)?;
                self.messaging(|it| it.note_unmet(filter)).map(|()| None)
            }
            found => Ok(found),
        }
    }

    /// The claim that was last made with this key, if it still stands.
    pub fn find_claim(&self, key: u64) -> Option<ClaimId> {
        self.shared.matcher.find_claim(key)
    }

    /// The message of a claim that still stands.
    pub fn claimed(&self, claim: ClaimId) -> Option<Received> {
        self.shared.matcher.claimed(claim)
    }

    /// Starts the receive of a claimed message.
    ///
    /// # Errors
    /// If it could not start. Any claim then still stands.
    pub fn receive_claimed(
        &mut self,
        claim: ClaimId,
        buffer: Incoming,
        notify: Notify,
    ) -> Result<Operation> {
        self.messaging(|it| it.receive_claimed(claim, buffer, notify))
    }

    /// Throws a claimed message away. False if there is no such claim.
    pub fn discard(&mut self, claim: ClaimId) -> bool {
        self.messaging(|it| it.end_claim(claim, Recipient::Nobody))
    }

    /// Lets receives have a claimed message again, unless one has had it.
    pub fn release_claim(&mut self, claim: ClaimId) {
        self.messaging(|it| it.release_claim(claim));
    }

    /// Lets the reads into a receive's buffer come to an end, and says whether they have. It must
    /// be followed by [`give_up_receive`](Self::give_up_receive), unless the receive ends first.
    pub fn quiesce_receive(&mut self, operation: Operation) -> bool {
        self.messaging(|it| it.pause_reads(operation)).is_none()
    }

    /// Ends a held receive in any state, and leaves any message that it had met for another.
    pub fn give_up_receive(&mut self, operation: Operation, space: Space) {
        if let Some((peer, reading)) = self.messaging(|it| it.pause_reads(operation)) {
            let stop = |it: &mut Channel, shared: &mut Shared| it.stop_reads(reading, shared);
            self.call(|peers, _, shared| peers.visit(peer, shared, stop));
        }
        self.messaging(|it| it.give_up_receive(operation, space));
    }

    // One-sided access.

    /// Starts an operation on a peer's exposed memory. It ends once the peer has carried it out.
    ///
    /// # Errors
    /// As for [`send`](Self::send), or if an atomic's operands do not fit it.
    pub fn access(
        &mut self,
        peer: u32,
        at: Location,
        access: Access<'_>,
        notify: Notify,
    ) -> Result<Operation> {
        self.sending(peer, false, |peers, _, shared| {
            Messaging::new(peers, shared).access(peer, (at, access), notify)
        })
    }

    /// Lets the peers that have the key access this memory.
    ///
    /// # Errors
    /// If the key is in use.
    pub fn expose(&mut self, key: RegionKey, exposure: Exposure) -> Result<()> {
        self.shared.shutdown.check_open()?;
        self.shared.regions.add(key, exposure)
    }

    /// Refuses new operations on a region, if there is one with this key.
    /// [`finish_revoke`](Self::finish_revoke) must follow.
    pub fn begin_revoke(&mut self, key: RegionKey) -> Option<Revocation> {
        self.shared.regions.remove(key)
    }

    /// Lets its reads come to an end, and says whether they have.
    pub fn poll_revoke(&mut self, revocation: &mut Revocation) -> bool {
        self.call(|peers, _, shared| revoking::wind_down(revocation, peers, shared))
    }

    /// Stops any that have not, which costs their paths. Nothing touches the memory afterwards.
    pub fn finish_revoke(&mut self, revocation: Revocation) {
        self.call(|peers, _, shared| revoking::finish(revocation, peers, shared));
    }

    // Operations.

    /// Ends an operation as [cancelled](ErrorKind::Cancelled), if the peer has seen nothing of it.
    pub fn cancel(&mut self, operation: Operation) -> bool {
        self.messaging(|it| it.cancel(operation))
    }

    /// Ends a probe, a flush or a wait for an event whose outcome is not wanted.
    pub fn give_up_watch(&mut self, operation: Operation) {
        flushing::remove(&mut self.flushes, operation);
        self.cancel(operation);
        self.take_outcome(operation);
    }

    /// [`take_outcome`](Self::take_outcome) for one of those.
    pub fn take_watched(&mut self, operation: Operation) -> Option<Outcome> {
        let outcome = self.take_outcome(operation)?;
        Some(match flushing::remove(&mut self.flushes, operation) {
            Some(flush) => Flusher::new(self.parts()).report(flush).and(outcome),
            None => outcome,
        })
    }

    /// Whether an operation has ended.
    #[inline(always)]
    pub fn is_over(&self, operation: Operation) -> bool {
        self.shared.requests.has_ended(operation)
    }

    /// The outcome of an operation that was started with [`Notify::Hold`], once.
    #[inline(always)]
    pub fn take_outcome(&mut self, operation: Operation) -> Option<Outcome> {
        self.shared.requests.take(operation)
    }

    /// The bytes of a receive that was started with [`Notify::Keep`], before its outcome is taken.
    pub fn take_kept(&mut self, operation: Operation) -> Option<Vec<u8>> {
        self.shared.requests.take_kept(operation)
    }

    /// The ends of the operations that were started with [`Notify::Queue`].
    #[inline(always)]
    pub fn completions(&mut self) -> &mut CompletionQueue {
        self.shared.requests.completions()
    }

    /// Sets or clears the waker that is left for [`take_woken`](Self::take_woken) when a held
    /// operation ends. Gives back the one that is no longer needed.
    pub fn set_waker(&mut self, operation: Operation, waker: Option<Waker>) -> Option<Waker> {
        self.shared.requests.set_waker(operation, waker)
    }

    /// Whether any operation has a waker.
    #[inline]
    pub fn has_wakers(&self) -> bool {
        self.shared.requests.has_wakers()
    }

    /// Leaves an unfinished operation's for [`take_woken`](Self::take_woken), or with `None` any one's.
    pub fn wake_early(&mut self, operation: Option<Operation>) {
        self.shared.requests.wake_early(operation);
    }

    /// Whether [`take_woken`](Self::take_woken) has any.
    #[inline(always)]
    pub fn has_woken(&self) -> bool {
        self.shared.requests.has_woken()
    }

    /// The wakers of operations that have ended, for the caller to wake.
    pub fn take_woken(&mut self) -> Vec<Waker> {
        self.shared.requests.take_woken()
    }

    /// Rises when an operation ends, or a message or an event comes.
    #[inline(always)]
    pub fn news(&self) -> u64 {
        self.shared.requests.news()
    }

    /// Rises with news, and also with anything else that a call can wait for.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.news() + self.peers.changes()
    }

    /// Makes [`news`](Self::news) rise.
    pub fn make_news(&mut self) {
        self.shared.requests.make_news();
    }

    /// A line for each operation that has not ended.
    pub fn describe_unfinished(&self) -> Vec<String> {
        messaging::describe_unfinished(&self.shared)
    }

    /// What a status report reads.
    pub fn inspector(&mut self) -> Inspector<'_> {
        Inspector::new(
            &mut self.peers,
            &mut self.shared,
            &self.transports,
            &self.flushes,
        )
    }

    /// Where callers say what they wait for, if no operation shows it.
    pub fn waits_mut(&mut self) -> &mut Tracker {
        &mut self.shared.waits
    }

    // Progress.

    /// Polls the modules in recent use, and reads no clock. True if anything arrived.
    #[inline(always)]
    pub fn poll_fast(&mut self) -> bool {
        self.driver().poll_fast()
    }

    /// Also polls the modules in `readable`, which has a bit for each whose descriptor is, and runs
    /// the timers that are due. True if anything arrived.
    pub fn poll_full(&mut self, readable: u32) -> bool {
        let active = self.driver().poll_full(readable);
        self.surveyor.take_news(&mut self.shared);
        if self.surveyor.poll(readable, self.shared.now) {
            self.survey();
        }
        self.review_flushes();
        active
    }

    #[cold]
    fn survey(&mut self) {
        (self.surveyor).survey(&mut self.peers, &mut self.transports, &mut self.shared);
        // Programs compare cards, so one stays as it is on a host where nothing happens.
        if self.surveyor.has_heard() {
            self.renew_card();
        }
        let again = self.whereabouts.review(&self.transports, &mut self.shared);
        self.surveyor.survey_by(again);
        self.driver().drive();
    }

    fn renew_card(&mut self) {
        self.card = Card::new(*self.card.secret(), &self.shared.local);
        self.unpublished = Some(Published::new(&self.shared.local));
    }

    /// Arms every module's descriptor, and looks for work once more.
    pub fn prepare_wait(&mut self) -> Rest {
        self.driver().drive();
        self.review_flushes();
        self.surveyor.take_news(&mut self.shared);
        let survey = self.surveyor.poll_timeout();
        self.driver().prepare_wait(survey)
    }

    /// Whether a full poll should not wait for its usual time.
    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        self.peers.clock().is_urgent()
    }

    /// Whether any operation is unfinished, or its outcome is held.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.shared.requests.is_busy()
    }

    /// Whether only a full poll can find anything soon.
    #[inline]
    pub fn is_cold(&self) -> bool {
        self.transports.is_cold()
    }

    /// The descriptor of each open module, with its index, and those of its [`Discovery`].
    pub fn descriptors(&self) -> impl Iterator<Item = (u8, BorrowedFd<'_>)> {
        self.transports
            .descriptors()
            .chain(self.surveyor.descriptors())
    }

    // Peers.

    /// What another endpoint needs to reach this one.
    pub fn card(&self) -> Card {
        self.card
    }

    /// Endpoints outside the job may know this one from now on.
    pub fn note_card_is_out(&mut self) {
        self.shared.any_source.note_card_is_out();
        if let Some(card) = self.unpublished.take() {
            self.whereabouts.note_card(card);
        }
    }

    /// Makes each rank a peer, with the rank as its index. No peer may have been added before.
    pub fn adopt(&mut self, ranks: Arc<RankTable>) {
        for (module, agreed) in (0..).zip(ranks.module_list(ranks.rank()).modules) {
            if agreed.failure().is_some() && self.transports.is_open(module) {
                self.driver().shut(module, agreed.state);
            }
        }
        let budget = (self.shared.settings).budget(self.memory, ranks.local_ranks());
        self.shared.matcher.budget_mut().set_total(budget);
        let hostname = ranks.hostname(ranks.rank()).to_owned();
        self.set_identity(Identity::new(hostname, Some(ranks.rank())));
        self.call(|_, _, shared| shared.names.adopt(ranks));
    }

    /// Makes a card's endpoint a peer, or begins a new epoch with one that has ended.
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn add_peer(&mut self, card: &Card) -> Result<u32> {
        self.shared.shutdown.check_open()?;
        self.driver().activate_on_first_use();
        let peer = self.call(|peers, _, shared| peers.add(card, shared))?;
        if self.whereabouts.call_if_misled(peer, &mut self.shared) {
            self.peers.tick_now();
        }
        Ok(peer)
    }

    /// Starts to drain a channel and say goodbye. Returns the epoch that is ending.
    ///
    /// # Errors
    /// If there is no such peer.
    pub fn begin_goodbye(&mut self, peer: u32) -> Result<u32> {
        if self.shared.names.is_forgotten(peer) {
            return Ok(0);
        }
        self.call(|peers, _, shared| {
            shared.names.let_go(peer);
            peers.note_ended(peer, shared);
            peers.call(peer, shared, |channel, shared| {
                channel.begin_close(shared.now + shared.settings.close_timeout, shared);
                Ok(channel.epoch())
            })
        })
    }

    /// Whether that epoch is over. The peer may have begun another since.
    pub fn has_left(&self, peer: u32, epoch: u32) -> bool {
        self.has_ended(peer) || !self.peers.is_current(peer, epoch)
    }

    /// Whether the peer's epoch is over. A peer that was never used has none.
    pub fn has_ended(&self, peer: u32) -> bool {
        self.peers.table().get(peer).is_none_or(Channel::has_ended)
    }

    /// The peers that have been used, and are not forgotten.
    pub fn live_peers(&self) -> Vec<u32> {
        self.peers.table().live().to_vec()
    }

    /// Those, less the ranks that have only connected, as one does to say goodbye.
    pub fn peers_in_use(&mut self) -> Vec<u32> {
        self.peers.in_use(&self.shared)
    }

    /// A peer's state, paths and counters.
    ///
    /// # Errors
    /// If there is no such peer.
    pub fn status(&mut self, peer: u32) -> Result<PeerStatus> {
        let channel = self.peers.open(peer, &self.shared)?;
        Ok(channel.status(&self.transports, &self.shared))
    }

    /// Starts to measure each rail to a peer. Its end is [news](Self::news).
    ///
    /// # Errors
    /// If there is no such peer, or the endpoint is closed.
    pub fn begin_measuring(&mut self, peer: u32, effort: Effort) -> Result<()> {
        self.shared.shutdown.check_open()?;
        self.call(|peers, _, shared| {
            peers.call(peer, shared, |channel, shared| {
                channel.begin_measuring(effort, shared);
                Ok(())
            })
        })
    }

    /// The results, once: `None` until then, and an error if the peer has ended.
    pub fn take_measurements(&mut self, peer: u32) -> Option<Result<Vec<Measurement>>> {
        let take = |channel: &mut Channel, _: &mut Shared| Ok(channel.take_measurements());
        let taken = self.call(|peers, _, shared| peers.call(peer, shared, take));
        taken.unwrap_or_else(|error| Some(Err(error)))
    }

    /// The oldest event that has not been taken.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        (self.shared.reporter.events).next_event(!self.shared.contexts.is_empty())
    }

    /// The same for any context, which has its own copy of each. A group's are about its members.
    pub fn next_event_in(&mut self, context: ContextKey) -> Option<Event> {
        match context.is_default() {
            true => self.next_event(),
            false => grouping::next_event(context, &mut self.shared),
        }
    }

    /// A place for one more reader of events, at the oldest that is kept.
    pub fn open_event_cursor(&mut self) -> EventCursor {
        self.shared.reporter.events.open_cursor()
    }

    /// That reader's next event.
    pub fn read_event(&self, cursor: &mut EventCursor) -> Option<Event> {
        self.shared.reporter.events.read(cursor)
    }

    /// Starts a held operation that ends when the context may have a new event.
    ///
    /// # Errors
    /// If it is closed, or too many operations are unfinished.
    pub fn await_event(&mut self, context: ContextKey) -> Result<Operation> {
        grouping::await_event(context, &mut self.shared)
    }

    /// A peer as log lines call it.
    pub fn peer_name(&self, peer: u32) -> String {
        self.shared.names.name(peer)
    }

    /// The id of a peer that is no rank of this endpoint's job.
    pub fn outsider_id(&self, peer: u32) -> Option<EndpointId> {
        let names = &self.shared.names;
        names.id(peer).filter(|_| names.job_of(peer).is_none())
    }

    /// Says what peers that connect from now on are to call this endpoint.
    pub fn set_identity(&mut self, identity: Identity) {
        self.shared.local.identity = identity;
        (self.peers.wireup_mut()).set_module_list(self.shared.local.encode());
    }

    /// Has log lines begin with `name`, and leaves out the warnings that another process of `job`
    /// on this host has given. A rank table replaces both.
    pub fn share_log(&mut self, name: String, job: String) {
        self.shared.names.share_log(name, job);
    }

    // Contexts.

    /// Opens the context of this [name](ContextKey::derive), or with `members` a group. Gives its key
    /// and its completion queue, or `None` if it is open already.
    ///
    /// # Errors
    /// If the endpoint is closed, or too many are open.
    pub fn open_context(
        &mut self,
        name: ContextKey,
        members: Option<Members>,
    ) -> Result<Option<(ContextKey, QueueId)>> {
        self.call(|_, _, shared| grouping::open(name, members, shared))
    }

    /// Fails its receives, and drops its completions. A group's messages are discarded from now on.
    /// Gives its raw operations that are still under way, each with whether it is a receive.
    pub fn close_context(&mut self, key: ContextKey) -> Vec<(Operation, bool)> {
        self.call(|peers, _, shared| grouping::close(key, peers, shared))
    }

    /// Lets the name of the closed context that had this queue be opened again.
    pub fn release_context(&mut self, queue: QueueId) {
        self.shared.contexts.release(queue);
    }

    /// Fails a group's receives and new sends, and discards its messages, on every member.
    pub fn revoke_group(&mut self, key: ContextKey, cause: &str) {
        self.call(|_, _, shared| grouping::revoke(key, cause, shared));
    }

    /// Whether the context has not been closed.
    #[inline]
    pub fn is_context_open(&self, key: ContextKey) -> bool {
        self.shared.contexts.is_open(key)
    }

    /// Whether completions wait in a context's queue, or for the default one in any other.
    pub fn has_completions(&mut self, queue: QueueId) -> bool {
        grouping::has_completions(queue, &mut self.shared)
    }

    // Flushing.

    /// Marks a context's sends to the peer so far.
    ///
    /// # Errors
    /// If there is no such peer.
    pub fn begin_flush(&mut self, peer: u32, context: ContextKey) -> Result<FlushMark> {
        Flusher::new(self.parts()).mark(peer, Covers::All(context))
    }

    /// Marks just the sends that are complete, which no receive at the peer can hold up.
    ///
    /// # Errors
    /// If there is no such peer.
    pub fn begin_confirm(&mut self, peer: u32) -> Result<FlushMark> {
        Flusher::new(self.parts()).mark(peer, Covers::Complete)
    }

    /// The frames of this epoch that the peer has yet to confirm. It is not asked.
    pub fn unconfirmed(&mut self, peer: u32) -> Range<u64> {
        let connection = self
            .peers
            .table_mut()
            .get_current(peer)
            .map(Channel::connection);
        connection.map_or(0..0, |it| it.acked()..it.next())
    }

    /// `None` until the peer has confirmed the marked sends, or never will.
    pub fn poll_flush(&mut self, mark: &mut FlushMark) -> Option<Result<()>> {
        Flusher::new(self.parts()).poll(mark)
    }

    /// Starts a held operation that ends when a context's sends to these peers are confirmed.
    ///
    /// # Errors
    /// If there is no such peer, or too many operations are unfinished.
    pub fn flush(&mut self, peers: &[u32], context: ContextKey) -> Result<Operation> {
        let (operation, flush) = Flusher::new(self.parts()).begin(peers, Covers::All(context))?;
        self.flushes.push(flush);
        self.review_flushes();
        Ok(operation)
    }

    /// Ends those that are over. Each full poll does this, and a fast one does not.
    #[inline]
    pub fn review_flushes(&mut self) {
        if !self.flushes.is_empty() {
            let parts = (&mut self.peers, &mut self.transports, &mut self.shared);
            Flusher::new(parts).review(&mut self.flushes);
        }
    }

    /// The error for a flush that is out of time.
    pub fn flush_timed_out(&self, mark: &FlushMark) -> Error {
        let what = "had not confirmed every message by the deadline; they are still on their way";
        (self.shared.names).error(mark.peer(), ErrorKind::TimedOut, what)
    }

    /// A send has failed, and its caller never looked. The next flush or close says so instead.
    pub fn note_unseen_failure(&mut self, peer: u32, error: &Error) {
        self.call(|peers, _, shared| closing::note_unseen_failure(peer, error, peers, shared));
    }

    /// Reports the loss of messages to a peer for the last time.
    ///
    /// # Errors
    /// If there was one.
    pub fn acknowledge_loss(&mut self, peer: u32) -> Result<()> {
        self.shared.losses.with(peer, |losses| losses.acknowledge())
    }

    /// Reports the losses to all peers, or `only_news` to the application.
    ///
    /// # Errors
    /// If there were any.
    pub fn report_losses(&mut self, only_news: bool) -> Result<()> {
        closing::report_losses(only_news, &self.peers, &mut self.shared)
    }

    // Memory.

    /// Lets the modules keep this memory registered.
    ///
    /// # Errors
    /// If it is empty, or overlaps memory that they may keep already.
    pub fn add_memory(&mut self, memory: Lasting) -> Result<()> {
        self.shared.shutdown.check_open()?;
        self.shared.memory.add(memory)
    }

    /// Withdraws the memory that starts at this address.
    pub fn remove_memory(&mut self, start: usize) {
        self.call(|_, _, shared| shared.memory.remove(start));
    }

    /// The memory that has been added and not removed.
    pub fn lasting_memory(&self) -> impl ExactSizeIterator<Item = &Lasting> {
        self.shared.memory.lasting()
    }

    // Modules.

    /// The parameters.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// This endpoint's modules.
    pub fn module_list(&self) -> &ModuleList {
        &self.shared.local
    }

    /// Has the modules follow the host's ports from now on.
    ///
    /// # Errors
    /// If a descriptor cannot be watched.
    pub fn discover(&mut self, discovery: Box<dyn Discovery>) -> std::io::Result<()> {
        self.surveyor.start(discovery, &self.shared)
    }

    /// Open MPI's `add_procs`. A module that fails is shut down, and listed with its cause.
    pub fn activate(&mut self) {
        self.call(|peers, transports, shared| Driver::new(peers, transports, shared).activate());
    }

    /// Whether one of our modules could reach a peer's that it is paired with.
    pub fn reaches(&mut self, module: u8, remote: &ModuleInfo) -> bool {
        self.transports.reaches(module, remote)
    }

    /// Announces that a component is about to go. Returns the peers to wait for.
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn begin_suspend(&mut self, component: &str) -> Result<Vec<u32>> {
        self.shared.shutdown.check_open()?;
        self.surveyor.suspend(component);
        self.call(|peers, io, shared| suspension::begin(component, (peers, io, shared)));
        Ok(self.live_peers())
    }

    /// Whether the peer has had that announcement, or cannot be told now. `mark` is the caller's to
    /// keep, from `None`.
    pub fn is_up_to_date(&self, peer: u32, mark: &mut Option<(u32, u64)>) -> bool {
        (self.peers.table().get(peer)).is_none_or(|it| suspension::has_been_told(it, mark))
    }

    /// Releases a suspended component's modules. What they had not delivered is replayed.
    ///
    /// # Errors
    /// If a device would not let go.
    pub fn finish_suspend(&mut self, component: &str) -> Result<(), Fault> {
        self.call(|peers, io, shared| suspension::finish(component, (peers, io, shared)))
    }

    /// The component's modules that could be opened again, as last advertised.
    pub fn resumable(&self, component: &str) -> Vec<ModuleInfo> {
        let local = &self.shared.local;
        let modules = suspension::resumable(component, &self.transports, local).into_iter();
        modules
            .map(|it| local.modules[usize::from(it)].info.clone())
            .collect()
    }

    /// Puts reopened modules back in their places, by name.
    ///
    /// # Errors
    /// If one is missing or cannot serve. It then stays as it was.
    pub fn resume(&mut self, component: &str, opened: Vec<Box<dyn Module>>) -> Result<(), Fault> {
        (self.surveyor).resume(component, self.peers.now(&mut self.shared));
        let before = Published::new(&self.shared.local);
        let result = self
            .call(|peers, io, shared| suspension::resume(component, opened, (peers, io, shared)));
        if Published::new(&self.shared.local) != before {
            self.renew_card();
        }
        result
    }

    // Draining. One drain or undrain is under way at a time, until `end_drain`.

    /// Has the peers prove other paths than those of the modules with these labels, which the
    /// operator called `name`. No traffic moves yet.
    ///
    /// # Errors
    /// If the endpoint is closed, or another drain is under way.
    pub fn begin_drain(&mut self, name: &str, labels: Vec<String>) -> Result<()> {
        draining::check_free(self.drain.as_deref(), &self.shared)?;
        let drain = self.call(|peers, io, shared| Drain::begin(name, labels, (peers, io, shared)));
        self.drain = Some(Box::new(drain));
        Ok(())
    }

    /// Moves the traffic, once they have.
    pub fn apply_drain(&mut self) {
        if let Some(drain) = &mut self.drain {
            drain.apply((&mut self.peers, &mut self.transports, &mut self.shared));
            self.driver().drive();
        }
    }

    /// Puts the drained modules with these labels back into use, at once and for good.
    ///
    /// # Errors
    /// As for [`begin_drain`](Self::begin_drain).
    pub fn begin_undrain(&mut self, labels: Vec<String>) -> Result<()> {
        draining::check_free(self.drain.as_deref(), &self.shared)?;
        let drain = self.call(|peers, io, shared| Drain::undo(labels, (peers, io, shared)));
        self.drain = Some(Box::new(drain));
        Ok(())
    }

    /// How far the last of those three has got. It may dial peers.
    pub fn poll_drain(&mut self) -> DrainProgress {
        let parts = (&mut self.peers, &mut self.transports, &mut self.shared);
        let progress = (self.drain.as_mut()).map(|it| it.poll(&self.whereabouts, parts));
        self.driver().drive();
        progress.unwrap_or(DrainProgress::Done)
    }

    /// Keeps a drain that was applied, or else calls it off.
    pub fn end_drain(&mut self, keep: bool) {
        if let Some(drain) = self.drain.take() {
            self.call(|peers, io, shared| drain.end(keep, (peers, io, shared)));
            let again = self.whereabouts.review(&self.transports, &mut self.shared);
            self.surveyor.survey_by(again);
        }
    }

    /// The labels of the drained modules that had this name or label when they were drained, or
    /// with `None` of all. Their ports may have gone.
    pub fn drained(&self, name: Option<&str>) -> Vec<String> {
        match name {
            Some(name) => self.shared.drains.named(name).cloned().collect(),
            None => self.shared.drains.labels().cloned().collect(),
        }
    }

    // Closing.

    /// Whether closing has begun.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.shared.shutdown.has_begun()
    }

    /// Whether closing has finished.
    #[inline]
    pub fn is_shut(&self) -> bool {
        self.is_closed() && self.transports.open() == 0
    }

    /// The program has failed. Closing will tell the peers so, and wait only briefly.
    pub fn note_failure(&mut self) {
        self.call(|peers, _, shared| closing::note_failure(peers, shared));
    }

    /// The process is exiting, so its buffers may be gone. Only what bml owns is still sent.
    pub fn let_go_of_buffers(&mut self) {
        self.call(|peers, _, shared| closing::let_go_of_buffers(peers, shared));
    }

    /// Refuses new operations, and says goodbye to every peer. Returns the peers to wait for.
    /// Others may connect meanwhile, so it is called again until it returns none.
    pub fn begin_close(&mut self) -> Vec<u32> {
        self.call(|peers, _, shared| closing::begin(peers, shared));
        let open = self.peers.table().iter().filter(|it| !it.has_ended());
        open.map(Channel::peer).collect()
    }

    /// Closes, and says whether every peer is done with. `open` is the caller's to keep, from empty.
    pub fn poll_close(&mut self, open: &mut Vec<u32>) -> bool {
        if self.is_shut() {
            return true;
        }
        while open.pop_if(|peer| self.has_ended(*peer)).is_some() {}
        if open.is_empty() {
            *open = self.begin_close();
        }
        open.is_empty()
    }

    /// Ends whatever is left, and releases the modules. No buffer is touched afterwards.
    pub fn finish_close(&mut self) {
        self.call(|peers, _, shared| closing::end_all(peers, shared));
        self.surveyor.stop(&self.shared);
        for module in 0..self.shared.local.modules.len() as u8 {
            let conns = self.peers.links_mut().close_module(module);
            (self
                .transports
                .remove(module, conns, false, &*self.shared.environment))
            .ok();
        }
        self.review_flushes();
    }

    /// Drops the modules without relying on any other state, so that none touches a buffer again.
    pub fn drop_modules(&mut self) {
        self.transports.drop_all();
        self.shared.requests.wake_all();
    }
}
