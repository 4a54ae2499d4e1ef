//! One path: what it joins, its connection, and what it has carried.

use btl_core::wireup::Link;
use btl_core::{Address, Fault, Limits, ModuleInfo};

use super::health::{Health, Standing};
use crate::route::pairing::RailPlan;
use crate::wire::{PathSet, Signal};

/// Payload, for the life of the endpoint.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Traffic {
    pub sent: u64,
    pub received: u64,
    /// The part of `received` that was read from the peer's memory.
    pub read: u64,
}

/// What has shown, since the path was last looked at, that bytes are moving on it.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Flow {
    /// Part of a frame has arrived.
    pub mid_frame: bool,
    pub payload: bool,
    /// The peer has said that our bytes are arriving.
    pub receipt: bool,
}

pub(crate) struct Path {
    plan: RailPlan,
    /// The rank of its transport among the peer's. A better one gets a head start.
    class: u8,
    /// The address from the peer's card, while its modules are unknown.
    contact: Option<Address>,
    /// The local module's limits, narrowed to what the far one takes.
    limits: Limits,
    host_only: bool,
    health: Health,
    link: Option<Link>,
    /// The connection has broken while its successor is in its handshake.
    broken: Option<Fault>,
    /// Status frames that wait to be sent, at most one of each kind.
    signals: Vec<Signal>,
    flow: Flow,
    traffic: Traffic,
}

impl Path {
    /// A path to a module whose description is known.
    pub(super) fn agreed(plan: RailPlan, class: u8, local: &ModuleInfo, far: &ModuleInfo) -> Self {
        let mut path = Self::new(plan, local, None);
        path.limits.max_frame = local.limits.max_frame.min(far.limits.max_frame);
        Self { class, ..path }
    }

    pub(super) fn new(plan: RailPlan, local: &ModuleInfo, contact: Option<Address>) -> Self {
        Self {
            plan,
            class: 0,
            contact,
            limits: local.limits,
            host_only: local.host_only,
            health: Health::default(),
            link: None,
            broken: None,
            signals: Vec::new(),
            flow: Flow::default(),
            traffic: Traffic::default(),
        }
    }

    pub fn plan(&self) -> RailPlan {
        self.plan
    }

    pub fn joins(&self, local: u8, remote: u8) -> bool {
        (self.plan.local, self.plan.remote) == (local, remote)
    }

    pub(super) fn class(&self) -> u8 {
        self.class
    }

    pub(super) fn contact(&self) -> Option<&Address> {
        self.contact.as_ref()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn is_host_only(&self) -> bool {
        self.host_only
    }

    /// No firewall stands between two processes that share memory.
    pub fn shares_memory(&self) -> bool {
        self.host_only && self.limits.polls_memory
    }

    /// Whether closing it would free a descriptor at little cost. Shared memory is never the
    /// worse path, and RDMA's connections share their descriptors.
    pub fn could_give_way(&self) -> bool {
        !self.limits.polls_memory
    }

    /// Whether it is up, or is likely to be soon.
    pub fn can_serve(&self) -> bool {
        self.is_up()
            || self.health.is_in_first_dial()
            || (self.shares_memory() && self.health.is_still_meeting())
    }

    /// Whether it is shared memory that is up, or is likely to be soon.
    pub fn serves_from_memory(&self) -> bool {
        self.shares_memory() && self.can_serve()
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    pub(super) fn health_mut(&mut self) -> &mut Health {
        &mut self.health
    }

    pub fn is_up(&self) -> bool {
        self.health.standing() == Standing::Up
    }

    pub fn link(&self) -> Option<Link> {
        self.link
    }

    pub(super) fn connect(&mut self, link: Link) {
        self.link = Some(link);
        self.health.handle_connected();
    }

    pub(super) fn disconnect(&mut self) -> Option<Link> {
        self.signals.clear();
        self.broken = None;
        self.link.take()
    }

    pub(super) fn defer_fault(&mut self, fault: Fault) {
        self.broken = Some(fault);
    }

    pub(super) fn take_deferred_fault(&mut self) -> Option<Fault> {
        self.broken.take()
    }

    /// Queues a status frame, in place of an unsent one of its kind.
    pub(super) fn signal(&mut self, signal: Signal) {
        if self.link.is_some() {
            let kind = std::mem::discriminant(&signal);
            (self.signals).retain(|queued| std::mem::discriminant(queued) != kind);
            self.signals.push(signal);
        }
    }

    /// Adds to what the peer has yet to be told, over this path, of others that were demoted.
    pub(super) fn signal_demoted(&mut self, mut paths: PathSet, mut broken: PathSet) {
        for signal in &self.signals {
            if let Signal::Demoted {
                paths: p,
                broken: b,
            } = *signal
            {
                (paths, broken) = (paths | p, broken | b);
            }
        }
        self.signal(Signal::Demoted { paths, broken });
    }

    pub fn next_signal(&self) -> Option<Signal> {
        self.signals.first().copied()
    }

    pub(super) fn pop_signal(&mut self) {
        self.signals.remove(0);
    }

    pub(super) fn note_mid_frame(&mut self) {
        self.flow.mid_frame = true;
    }

    pub(super) fn note_receipt(&mut self) {
        self.flow.receipt = true;
    }

    pub(super) fn take_flow(&mut self) -> Flow {
        std::mem::take(&mut self.flow)
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub(super) fn count_sent(&mut self, bytes: u64) {
        self.traffic.sent = self.traffic.sent.saturating_add(bytes);
    }

    pub(super) fn count_received(&mut self, bytes: u64, by_read: bool) {
        self.flow.payload |= bytes > 0;
        self.traffic.received += bytes;
        self.traffic.read += if by_read { bytes } else { 0 };
    }
}
