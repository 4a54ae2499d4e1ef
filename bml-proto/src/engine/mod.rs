//! Drives the protocols over a set of modules.
//!
//! The engine is `Send`, takes `&mut self`, and reaches the outside only through its modules and
//! its [`Environment`], so the simulator runs the code that ships.
//!
//! A module is borrowed while it delivers frames, so nothing that handles a frame calls a module.
//! It leaves a [`Chore`], which is done as soon as the poll returns, or marks the peer as dirty,
//! and [`Engine::service`] then sends what the peer is owed.

mod any_source;
mod buffer;
mod closing;
mod death;
mod failover;
mod fetch;
mod flush;
mod inlet;
mod lifecycle;
mod losses;
mod memory;
mod modules;
mod ops;
mod pace;
mod peers;
mod progress;
mod rails;
mod recall;
mod receive;
mod report;
mod restart;
mod send;
mod serve;
mod slow;
mod standby;
mod warnings;
mod wiring;

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use btl_core::wireup::{Link, Secret, Wireup};
use btl_core::{EndpointId, Host, Module};

pub use buffer::{Incoming, Outgoing, Tenure};
pub use flush::FlushMark;
pub use memory::Lasting;
pub use ops::{Notify, Outcome};
pub use progress::Rest;
pub use receive::ClaimId;
pub use warnings::{Floor, SAME_FAULT};

use crate::channel::Pool;
use crate::matching::{Posted, Unexpected};
use crate::route::listing::{Listed, Listing, ModuleState};
use crate::route::roster::Roster;
use crate::settings::Settings;
use crate::{Card, Event};

/// The clock, and the set of descriptors that a waiting thread sleeps on.
pub trait Environment: Send {
    /// The time since the endpoint opened.
    fn now(&self) -> Duration;
    fn watch(&self, module: u8, descriptor: BorrowedFd<'_>) -> std::io::Result<()>;
    fn unwatch(&self, descriptor: BorrowedFd<'_>);
    /// `None` if another process on this host is warning of this subject.
    fn claim_warning(&self, _subject: &str) -> Option<Floor> {
        Some(Floor::new())
    }
    /// How many more descriptors the process may open, up to `most`.
    fn free_descriptors(&self, most: usize) -> usize {
        most
    }
}

/// What an engine is made from.
pub struct Parts {
    pub settings: Settings,
    pub host: Host,
    pub secret: Secret,
    /// Random, and unlike the secret never shared.
    pub seed: Secret,
    /// Each with the name of its component.
    pub modules: Vec<(String, Box<dyn Module>)>,
    pub environment: Box<dyn Environment>,
    /// A thread will finish connecting, and send what the caller leaves batched.
    pub has_progress_thread: bool,
    /// The most memory that this process could use, if it were alone on its host.
    pub memory: u64,
    /// How many processes of the job share that memory. A job's rank table overrides it.
    pub local_ranks: u32,
}

/// A call on a module that had to wait for its poll to return.
enum Chore {
    Handle(u8, btl_core::Event),
    Send(Link, Vec<u8>),
    /// Take back the frames of a rail that was demoted.
    Salvage(Link),
    Close(Link),
    Unpin(memory::Pin),
}

pub struct Engine {
    id: EndpointId,
    card: Card,
    settings: Settings,
    listing: Listing,
    activated: bool,
    gathers: bool,

    modules: modules::Modules,
    wireup: Wireup,
    chores: VecDeque<Chore>,
    schedule: progress::Schedule,

    peers: peers::Peers,
    ops: ops::Ops,
    posted: Posted,
    unexpected: Unexpected<receive::Stored>,
    any_source: any_source::AnySource,
    /// Counts the messages that have come.
    arrivals: u64,
    /// The serial number of the latest claim. Like an operation's name, it starts anywhere.
    claims: u64,
    acks_taken: u64,
    memory: memory::Registry,
    pool: Pool,
    /// The memory of fetches that failed, until the connections that read into it are closed.
    doomed: Vec<buffer::Spill>,
    events: VecDeque<Event>,
    warned: warnings::Warned,
    /// Set once closing has begun.
    closed: bool,
    close_deadline: Duration,
    /// The program has failed, so closing is brief and says so.
    failed: bool,
    warned_of_lingering: bool,
    warned_of_blocking: bool,
}

impl Engine {
    pub fn new(parts: Parts) -> std::io::Result<Self> {
        let Parts {
            settings,
            host,
            secret,
            seed,
            mut modules,
            environment,
            has_progress_thread: gathers,
            ..
        } = parts;
        let listed = modules.iter().map(|(component, module)| Listed {
            component: component.clone(),
            info: module.info().clone(),
            state: ModuleState::Up,
        });
        let replay_limit = settings.replay_limit;
        let mut listing = Listing {
            host,
            replay_limit,
            revision: 0,
            modules: listed.collect(),
        };
        listing.trim();
        modules.truncate(listing.modules.len());

        let card = Card::new(secret, &listing);
        let mut wireup = Wireup::new(card.id(), secret, seed, settings.connect_timeout);
        wireup.set_listing(listing.encode());
        let mut slots = modules::Modules::new(environment, modules.len());
        for (index, (_, module)) in (0..).zip(modules) {
            if module.info().host_only {
                wireup.set_patience(index, settings.patience_within_host());
            }
            slots.install(index, module)?;
        }
        Ok(Self {
            id: card.id(),
            card,
            listing,
            activated: false,
            gathers,
            modules: slots,
            wireup,
            chores: VecDeque::new(),
            schedule: progress::Schedule::default(),
            peers: peers::Peers::default(),
            ops: ops::Ops::new(settings.max_operations, card.id().get() as u32),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            any_source: any_source::AnySource::default(),
            arrivals: 0,
            claims: card.id().get() >> 1,
            acks_taken: 0,
            memory: memory::Registry::default(),
            pool: Pool::default(),
            doomed: Vec::new(),
            events: VecDeque::new(),
            warned: warnings::Warned::default(),
            closed: false,
            close_deadline: Duration::ZERO,
            failed: false,
            warned_of_lingering: false,
            warned_of_blocking: false,
            settings,
        })
    }

    /// Receives straight from a transport, looking up to `tries` times. With `None` nothing has
    /// happened, and the receive must be posted.
    pub fn receive_now(
        &mut self,
        _: &crate::Filter,
        _: &mut [u8],
        _tries: u32,
    ) -> Option<crate::Received> {
        None
    }

    /// As `try_send`, for a caller that promises another send at once.
    pub fn try_send_more(&mut self, peer: u32, envelope: &crate::Envelope, bytes: &[u8]) -> bool {
        self.try_send(peer, envelope, bytes)
    }

    /// Whether frames wait for `flush_batch`, a poll or `prepare_wait`.
    #[inline]
    pub fn has_batch(&self) -> bool {
        self.modules.gathered != 0
    }

    /// Sets or clears the waker that is handed to `take_woken` when a held operation ends.
    pub fn set_waker(&mut self, operation: crate::Operation, waker: Option<std::task::Waker>) {
        match waker.filter(|_| !self.is_over(operation)) {
            Some(waker) => self.ops.wakers.insert(operation.slot, waker),
            None if !self.is_over(operation) => self.ops.wakers.remove(&operation.slot),
            None => None,
        };
    }

    #[inline]
    pub fn has_woken(&self) -> bool {
        !self.ops.woken.is_empty()
    }

    pub fn take_woken(&mut self) -> Vec<std::task::Waker> {
        std::mem::take(&mut self.ops.woken)
    }

    #[inline]
    pub fn completions(&mut self) -> &mut crate::CompletionQueue {
        &mut self.ops.completions
    }

    pub fn card(&self) -> Card {
        self.card
    }

    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// Whether closing has begun.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether closing has finished.
    #[inline]
    pub fn is_shut(&self) -> bool {
        self.closed && self.modules.open == 0
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The descriptor of each open module, with its index.
    pub fn descriptors(&self) -> impl Iterator<Item = (u8, BorrowedFd<'_>)> {
        let slots = (0..).zip(&self.modules.slots);
        slots.filter_map(|(index, slot)| Some((index, slot.module.as_ref()?.descriptor()?)))
    }

    /// Drops the modules without relying on any other state, so that none touches a buffer again.
    pub fn drop_modules(&mut self) {
        (self.modules.slots.iter_mut()).for_each(|slot| slot.module = None);
    }

    /// Makes each rank a peer, with the rank as its index. No peer may have been added before.
    pub fn adopt(&mut self, roster: Arc<Roster>) {
        for (index, agreed) in (0..).zip(roster.listing(roster.rank()).modules) {
            if agreed.failure().is_some() && self.modules.is_open(index) {
                self.shut_module(index, agreed.state);
            }
        }
        self.peers.adopt(roster);
    }
}
