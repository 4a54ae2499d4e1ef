//! Polls the modules, runs the timers, and makes the calls on modules that those leave.
//!
//! A *fast poll* looks at the modules in recent use, and reads no clock. A *full poll* also reads
//! the clock, polls the modules whose descriptors are readable, and runs the timers that are due.

use std::time::Duration;

use bml_host::log_fields;
use btl_core::wireup::{Admission, Link};
use btl_core::{Depth, Event, Fault};

use super::introducing::Introducer;
use super::messaging::Messaging;
use super::sink::ReceiveSink;
use super::{grouping, monitor};
use crate::bits::bits;
use crate::channel::{Channel, clearance};
use crate::discovery::PortNews;
use crate::matching::Errand;
use crate::path::{Cause, PathId};
use crate::peers::{Deferred, Dialler, Need, Peers};
use crate::protocol::Recipient;
use crate::report::about_module;
use crate::route::module_list::{ModuleState, Service};
use crate::shared::Shared;
use crate::time::{Time, earliest};
use crate::transports::Transports;

/// Tables keep room for this many entries, however few they hold.
const SPARE: usize = 4096;

/// The answer to [`Worker::prepare_wait`](crate::Worker::prepare_wait).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    /// There is work now.
    Ready,
    /// Sleep until a descriptor is readable, for no longer than this. Then poll in full.
    Sleep(Option<Duration>),
}

pub(super) struct Driver<'a> {
    peers: &'a mut Peers,
    transports: &'a mut Transports,
    shared: &'a mut Shared,
}

impl<'a> Driver<'a> {
    #[inline(always)]
    pub fn new(
        peers: &'a mut Peers,
        transports: &'a mut Transports,
        shared: &'a mut Shared,
    ) -> Self {
        Self {
            peers,
            transports,
            shared,
        }
    }

    /// True if anything arrived.
    #[inline(always)]
    pub fn poll_fast(&mut self) -> bool {
        self.transports.end_burst();
        let mut active = false;
        for index in bits(self.transports.next_fast_poll()) {
            active |= self.poll_module(index, Depth::Busy);
        }
        if active || self.peers.has_work() {
            self.drive();
        }
        active
    }

    /// `readable` is the set of modules whose descriptors are. True if anything arrived.
    pub fn poll_full(&mut self, mut readable: u32) -> bool {
        self.transports.end_burst();
        let now = self.peers.now(self.shared);
        if self.peers.take_full_poll(now) {
            readable = u32::MAX;
            self.shared.requests.shrink(SPARE);
            self.shared.matcher.shrink(SPARE);
        }
        let mut active = false;
        for index in bits(self.transports.open()) {
            if let Some(depth) = (self.transports).depth_for(index, readable & 1 << index != 0, now)
            {
                active |= self.poll_module(index, depth);
            }
        }
        if self.peers.clock().is_urgent() || self.next_tick().is_some_and(|due| due <= now) {
            self.tick(now);
        }
        self.drive();
        self.transports.cool(now);
        active
    }

    #[inline(always)]
    fn poll_module(&mut self, index: usize, depth: Depth) -> bool {
        let mut sink = ReceiveSink::new(index as u8, self.peers, self.shared);
        let active = self.transports.poll(index, &mut sink, depth);
        if self.peers.links().has_deferred() {
            Driver::new(self.peers, self.transports, self.shared).run_deferred();
        }
        active
    }

    fn next_tick(&self) -> Option<Time> {
        let peers = self.peers.clock().next_tick(self.shared.settings.tick());
        earliest([
            peers,
            self.shared.any_source.poll_timeout(),
            self.shared.enquiries.poll_timeout(),
            self.shared.introductions.poll_timeout(),
        ])
    }

    fn tick(&mut self, now: Time) {
        self.peers.wireup_mut().handle_timeout(now);
        self.run_deferred();
        monitor::handle_timeout(now, self.peers, self.shared);
        grouping::enquire(now, self.peers, self.shared);
        Introducer::new(self.peers, self.shared).handle_timeout(now, self.transports);
        self.peers.handle_timeout(now, self.transports, self.shared);
        self.run_deferred();
        self.dialler().dial_some();
        self.date_waits();
    }

    fn date_waits(&mut self) {
        let generation = self.shared.requests.generation();
        (self.shared.waits).mark(generation, self.peers.clock().real());
    }

    /// Arms every module, and looks for work once more. The sleep ends by `survey` at the latest.
    pub fn prepare_wait(&mut self, survey: Option<Time>) -> Rest {
        self.drive();
        self.transports.end_burst();
        let now = self.peers.now(self.shared);
        self.date_waits();
        if self.peers.clock().is_urgent() || !self.transports.arm_all(now) {
            return Rest::Ready;
        }
        match earliest([self.next_tick(), self.transports.poll_timeout(), survey]) {
            Some(due) if due <= now => Rest::Ready,
            due => Rest::Sleep(due.map(|due| due - now)),
        }
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.peers.has_work() || self.shared.memory.has_released() || self.shared.matcher.has_work()
    }

    /// Makes the calls that wait, and sends what peers are owed.
    #[inline(always)]
    pub fn drive(&mut self) {
        if self.has_work() {
            Driver::new(self.peers, self.transports, self.shared).transmit();
            self.transports.flush();
        }
    }

    /// The same, but what it sends may stay batched.
    #[inline(never)]
    pub fn transmit(&mut self) {
        self.run_errands();
        while let Some(peer) = self.shared.matcher.budget_mut().poll_relieved() {
            self.peers.visit(peer, self.shared, |_, _| ());
        }
        // Connections are closed first, so that a chunk is given out again only behind that fence.
        self.run_deferred();
        while self.peers.transmit_next(self.transports, self.shared) {
            self.run_deferred();
        }
    }

    fn run_errands(&mut self) {
        while let Some(errand) = self.shared.matcher.next_errand() {
            match errand {
                Errand::Discard(claim, key, sender) => {
                    Messaging::new(self.peers, self.shared).end_claim(claim, Recipient::Nobody);
                    grouping::answer(key, sender, self.peers, self.shared);
                }
                Errand::Barred(key) => grouping::pass_on(key, self.peers, self.shared),
            }
        }
    }

    #[inline(never)]
    fn run_deferred(&mut self) {
        loop {
            self.peers.follow_wireup(self.shared);
            match self.peers.links_mut().next_deferred() {
                Some(Deferred::Event(module, event)) => self.handle_event(module, event),
                Some(Deferred::Send(link, bytes)) => self.dialler().send(link, &bytes),
                Some(Deferred::Close(link)) => self.dialler().close(link),
                Some(Deferred::Abort(link)) => self.dialler().abort(link),
                Some(Deferred::JudgeDeath(peer, path, evidence)) => {
                    self.dialler().judge_death(peer, path, evidence);
                }
                None => return (self.shared.memory).collect(|it| self.transports.withdraw(it)),
            }
        }
    }

    fn dialler(&mut self) -> Dialler<'_> {
        Dialler::new(self.peers, self.transports, self.shared)
    }

    fn handle_event(&mut self, module: u8, event: Event) {
        let link = |conn| Link { module, conn };
        match event {
            _ if !self.transports.is_open(module) => {}
            Event::Incoming {
                conn,
                greeting,
                return_address,
            } => {
                let admission = self.dialler().screen(link(conn), greeting);
                if admission != Admission::Reject {
                    self.activate_on_first_use();
                    self.dialler().admit(link(conn), admission, return_address);
                }
            }
            Event::Connected(conn) => {
                let now = self.peers.now(self.shared);
                self.peers.wireup_mut().handle_connected(link(conn), now);
            }
            Event::Arriving(conn) => self.visit(link(conn), |channel, path, _| {
                channel.connection_mut().paths_mut().handle_arriving(path);
            }),
            Event::Writable(conn) => self.visit(link(conn), |channel, path, _| {
                channel.connection_mut().handle_writable(path);
            }),
            Event::ReadDone { conn, token } | Event::ReadRefused { conn, token } => {
                let landed = matches!(event, Event::ReadDone { .. });
                self.visit(link(conn), |channel, path, shared| {
                    channel.with_protocols(shared, |it, cx| {
                        it.handle_read_end(path, token, landed, cx)
                    });
                });
            }
            Event::Broken(conn, fault) => self.dialler().handle_broken(link(conn), fault),
            Event::Exhausted => self.peers.free_descriptors(Need::Now, self.shared),
            Event::PortDown(fault) => {
                self.transports.set_port_fault(module, Some(fault.clone()));
                self.spare_standbys(module);
                self.lose_paths(module, &fault.into());
            }
            Event::PortUp => {
                self.transports.set_port_fault(module, None);
                self.redial(module);
            }
            Event::Failed(fault) => {
                let failed = &self.shared.local.modules[usize::from(module)];
                let (own, label) = (self.shared.names.own_prefix(), failed.label());
                match failed.service {
                    Service::Drained => log_fields!(
                        INFO,
                        about_module("module_shut", label.clone(), &fault),
                        "{own}{label}, which is drained, is shut down ({fault})"
                    ),
                    _ => log_fields!(
                        WARN,
                        about_module("module_failed", label.clone(), &fault),
                        "{own}{label} failed ({fault}), and is shut down; its traffic moves to other rails"
                    ),
                }
                self.shut(module, ModuleState::Lost(fault.to_string()));
                self.peers.announce_modules(self.shared);
                self.shared.port_news = Some(PortNews::ModuleFailed);
            }
            Event::PortsChanged => _ = self.shared.port_news.get_or_insert(PortNews::Changed),
            _ => {}
        }
    }

    /// Runs a call on the channel whose path this connection serves.
    fn visit(&mut self, link: Link, call: impl FnOnce(&mut Channel, PathId, &mut Shared)) {
        if let Some((peer, path)) = self.peers.links().path_of(link) {
            (self.peers).visit(peer, self.shared, |channel, shared| {
                call(channel, path, shared)
            });
        }
    }

    /// Open MPI's `add_procs`. A module that fails is shut down whole, and listed with its cause.
    pub fn activate(&mut self) {
        self.shared.activated = true;
        // Shutting one makes the calls that wait, which may accept a connection on another.
        let mut failed = Vec::new();
        for module in bits(self.transports.open()).map(|index| index as u8) {
            if let Err(fault) = self.transports.activate(module) {
                self.peers.links_mut().forget_events(module);
                failed.push((module, ModuleState::Failed(fault.to_string())));
            }
        }
        failed
            .into_iter()
            .for_each(|(module, state)| self.shut(module, state));
    }

    /// Outside a job there is no agreement to report a failure, so it is logged here.
    pub fn activate_on_first_use(&mut self) {
        if self.shared.activated {
            return;
        }
        self.activate();
        for descriptor in &self.shared.local.modules {
            if let Some(cause) = descriptor.failure() {
                log_fields!(
                    WARN,
                    about_module("module_failed", descriptor.label(), cause),
                    "{} failed in add_procs: {cause}; peers will use the other transports",
                    descriptor.label()
                );
            }
        }
    }

    /// Shuts a module that has failed.
    pub fn shut(&mut self, module: u8, state: ModuleState) {
        let cause = Cause::of_module(&state);
        self.set_state(module, state);
        self.remove(module, &cause, false).ok();
    }

    pub fn set_state(&mut self, module: u8, state: ModuleState) {
        let local = &mut self.shared.local;
        local.modules[usize::from(module)].state = state;
        local.revision += 1;
        self.peers.wireup_mut().set_module_list(local.encode());
    }

    /// Moves a module's traffic elsewhere, and drops it. With `finalize`, it says if the device
    /// would not let go.
    pub fn remove(&mut self, module: u8, cause: &Cause, finalize: bool) -> Result<(), Fault> {
        self.peers.links_mut().forget_events(module);
        self.lose_paths(module, cause);
        self.run_deferred();
        let conns = self.peers.links_mut().close_module(module);
        (self.transports).remove(module, conns, finalize, &*self.shared.environment)
    }

    /// At the far end of a direct cable, a drained port takes ours down with it. The paths within
    /// this host that use ours then go unreported.
    fn spare_standbys(&mut self, module: u8) {
        if clearance::leads_only_to_drains(self.peers.table().iter(), module, &self.shared.local) {
            self.peers.visit_all(self.shared, |channel, shared| {
                for path in bits(clearance::replaceable(channel.route(), module)) {
                    channel.give_way(path, shared);
                    channel.settle(shared);
                }
            });
        }
    }

    fn lose_paths(&mut self, module: u8, cause: &Cause) {
        let fault = Fault::new(cause.kind(), cause);
        self.peers.wireup_mut().handle_module_down(module, &fault);
        self.peers.follow_wireup(self.shared);
        self.peers.visit_all(self.shared, |channel, shared| {
            channel.with_paths(shared, |paths, cx| {
                paths.handle_module_down(module, cause, cx)
            });
        });
    }

    pub fn redial(&mut self, module: u8) {
        self.peers.visit_all(self.shared, |channel, shared| {
            (channel.connection_mut().paths_mut()).handle_module_up(module, shared.now);
        });
    }
}
