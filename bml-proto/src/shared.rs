//! The parts of a worker that belong to no one peer. Each keeps its own state and rules.

use std::collections::VecDeque;

use btl_core::EndpointId;
use btl_core::wireup::Link;
use rustc_hash::FxHashSet;

use crate::address_book::AddressBook;
use crate::any_source::AnySource;
use crate::contexts::Contexts;
use crate::discovery::PortNews;
use crate::drains::Drains;
use crate::enquiries::Enquiries;
use crate::environment::Environment;
use crate::error::{Error, ErrorKind, Result};
use crate::introductions::Introductions;
use crate::losses::Ledger;
use crate::matching::{Arrival, Budget, Filter, Matcher};
use crate::memory::Registry;
use crate::message::Operation;
use crate::path::{Evidence, PathId, ProbeBudget};
use crate::pool::Pool;
use crate::protocol::Recipient;
use crate::region::Regions;
use crate::report::{Advice, Reporter, Scene};
use crate::request::Requests;
use crate::route::module_list::ModuleList;
use crate::route::pairing::RailPlan;
use crate::settings::Settings;
use crate::shutdown::Shutdown;
use crate::space::ContextKey;
use crate::time::Time;
use crate::totals::Totals;
use crate::waits::Tracker;

/// What a channel asks of wire-up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Action {
    Dial(PathId),
    CancelDial(RailPlan),
    /// Close a connection that a path has given up, in this epoch.
    Retire(RailPlan, Link, u32),
    /// Send a frame before anything else that the connection is owed.
    SendAhead(Link, Vec<u8>),
    /// Weigh a failed dial, which needs the transports' word on the other connections.
    JudgeDeath(PathId, Evidence),
    /// Have the peer's standbys dialled, in its turn.
    Doubt,
    /// Let no peer wait for that turn.
    SilentRing,
    /// With `bar`, no new epoch begins until the application adds the peer again.
    EndEpoch {
        bar: bool,
    },
}

/// Lent to a channel for the length of one call.
pub(crate) struct Shared {
    /// When the call began.
    pub now: Time,
    pub requests: Requests,
    pub matcher: Matcher,
    pub contexts: Contexts,
    /// The operations that end with the next event.
    pub event_waits: Vec<Operation>,
    /// The peers that are being dialled to find a group's live member.
    pub sought_members: Vec<u32>,
    /// The peer whose frame the fast path took last.
    pub last_sender: u32,
    pub pool: Pool,
    pub memory: Registry,
    pub regions: Regions,
    pub losses: Ledger,
    pub any_source: AnySource,
    pub enquiries: Enquiries,
    pub introductions: Introductions,
    pub probes: ProbeBudget,
    pub shutdown: Shutdown,
    pub reporter: Reporter,
    pub waits: Tracker,
    /// The counters of the peers that are no longer in the table.
    pub forgotten: Totals,
    pub names: AddressBook,
    pub id: EndpointId,
    /// This endpoint's modules.
    pub local: ModuleList,
    pub drains: Drains,
    /// The modules have taken the resources that connections need.
    pub activated: bool,
    /// For the surveyor to take.
    pub port_news: Option<PortNews>,
    pub settings: Settings,
    pub environment: Box<dyn Environment>,
    /// A thread will finish connecting, and send what a caller leaves batched.
    pub has_progress_thread: bool,
    /// What the call has left for `peers`, which acts on it as the call returns.
    pub actions: VecDeque<Action>,
    pub matched: Vec<(Recipient, Arrival)>,
}

impl Shared {
    /// `budget` is the memory for messages that wait for a receive.
    pub fn new(
        (id, local): (EndpointId, ModuleList),
        settings: Settings,
        budget: u64,
        (environment, has_progress_thread): (Box<dyn Environment>, bool),
    ) -> Self {
        let eager_limits = local.modules.iter().map(|it| it.info.limits.eager_limit);
        let eager_limit = eager_limits.max().unwrap_or(0).into();
        let budget = Budget::new(budget, settings.unexpected, eager_limit);
        let requests = Requests::new(settings.max_operations, id.get() as u32);
        Self {
            now: Time::ZERO,
            waits: Tracker::new(requests.generation()),
            forgotten: Totals::default(),
            requests,
            matcher: Matcher::new(budget, id.get()),
            contexts: Contexts::default(),
            event_waits: Vec::new(),
            sought_members: Vec::new(),
            last_sender: 0,
            pool: Pool::default(),
            memory: Registry::default(),
            regions: Regions::default(),
            losses: Ledger::default(),
            any_source: AnySource::default(),
            enquiries: Enquiries::default(),
            introductions: Introductions::new(&local),
            probes: ProbeBudget::default(),
            shutdown: Shutdown::default(),
            reporter: Reporter::default(),
            names: AddressBook::default(),
            id,
            local,
            drains: Drains::default(),
            activated: false,
            port_news: None,
            settings,
            environment,
            has_progress_thread,
            actions: VecDeque::new(),
            matched: Vec::new(),
        }
    }

    /// Has the reporter make an event, which is news to waiting callers.
    pub fn report(&mut self, call: impl FnOnce(&mut Reporter, Scene<'_>)) {
        let (reporter, scene) = self.reporter();
        call(reporter, scene);
        self.requests.make_news();
        self.end_event_waits();
    }

    /// Has those who wait for an event look again.
    pub fn end_event_waits(&mut self) {
        for operation in std::mem::take(&mut self.event_waits) {
            if !self.requests.has_ended(operation) {
                self.requests.end(operation.slot, Ok(()));
            }
        }
    }

    /// Fails a group's receives, and has its messages discarded and its other members told.
    pub fn revoke(&mut self, key: ContextKey, error: Error) {
        if !self.matcher.is_barred(key) {
            self.fail_posted(|it| it.wanted.space.context() == key, &error);
            self.contexts.revoke(key, error);
            self.matcher.bar(key);
            self.requests.make_news();
        }
    }

    pub fn advise(&mut self, peer: u32, advice: &Advice<'_>) {
        let (reporter, scene) = self.reporter();
        reporter.advise(peer, advice, scene);
    }

    fn reporter(&mut self) -> (&mut Reporter, Scene<'_>) {
        let scene = Scene {
            names: &self.names,
            local: &self.local,
            environment: &*self.environment,
        };
        (&mut self.reporter, scene)
    }

    /// A member has dropped these groups, so receives that name it there would wait for ever.
    pub fn note_left(&mut self, keys: impl Iterator<Item = ContextKey>, peer: u32) {
        let keys: FxHashSet<_> = keys.filter(|key| !self.matcher.is_barred(*key)).collect();
        if keys.is_empty() {
            return;
        }
        keys.iter()
            .for_each(|key| self.contexts.note_left(*key, peer));
        self.requests.make_news();
        if self.matcher.awaits(Some(peer)) {
            let is_doomed =
                |it: &Filter| it.source == Some(peer) && keys.contains(&it.wanted.space.context());
            self.fail_posted(is_doomed, &self.left_error(peer));
        }
    }

    /// Whether this process has dropped the group. A revoked one has news of its own.
    pub fn has_dropped(&self, key: ContextKey) -> bool {
        self.matcher.is_barred(key) && !self.contexts.is_revoked(key)
    }

    /// Fails if the filter names a member that has dropped its group.
    pub fn check_has_not_left(&self, filter: &Filter) -> Result<()> {
        let key = filter.wanted.space.context();
        let left = filter
            .source
            .filter(|peer| self.contexts.has_left(key, *peer));
        left.map_or(Ok(()), |peer| Err(self.left_error(peer)))
    }

    fn left_error(&self, peer: u32) -> Error {
        let what = "has closed the group; it should do so only after its last message there";
        self.names.error(peer, ErrorKind::PeerClosed, what)
    }

    /// Fails the posted receives that are `doomed`, oldest first.
    pub fn fail_posted(&mut self, doomed: impl Fn(&Filter) -> bool, error: &Error) {
        for (slot, _) in self.matcher.posted().iter().filter(|it| doomed(&it.1)) {
            self.matcher.unpost(*slot);
            self.requests.end(*slot, Err(error.clone()));
        }
    }
}
