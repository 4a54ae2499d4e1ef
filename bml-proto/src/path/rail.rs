//! One path: what it joins, its connection, and what it has carried.

use btl_core::wireup::Link;
use btl_core::{Address, Fault, Limits};

use super::diagnosis::Lag;
use super::gauge::{Gauge, PADDING};
use super::health::{Health, Standing};
use super::leave::Leave;
use super::record::Record;
use crate::route::module_list::{ModuleDescriptor, Service};
use crate::route::pairing::RailPlan;
use crate::time::Time;
use crate::wire::{PathSet, Signal};

const MOST_CONTACTS: usize = 16;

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

/// Whether a path may be dialled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Serving,
    /// It is a last resort, a reserve or drained, and is not needed now.
    Parked,
    /// It is in the plan no longer, and only holds an id for the next new path.
    Retired,
}

pub(crate) struct Path {
    plan: RailPlan,
    /// Its place in the order that both ends agree on.
    rank: u8,
    /// The `since` of its two modules.
    since: (u32, u32),
    duty: Duty,
    leave: Leave,
    /// Our module has been away since the peer last described its own, so news may have been missed.
    missed_news: bool,
    /// The rank of its transport among the peer's. A better one gets a head start.
    class: u8,
    /// Where to dial besides the addresses that the peer has told us of, best first.
    contacts: Vec<Address>,
    /// The local module's limits, narrowed to what the far one takes.
    limits: Limits,
    host_only: bool,
    /// What the slower of its two ports is made for, in megabits a second.
    speed: u32,
    health: Health,
    gauge: Gauge,
    lag: Option<Lag>,
    record: Record,
    link: Option<Link>,
    /// The connection has broken while its successor is in its handshake.
    broken: Option<Fault>,
    /// Status frames that wait to be sent, at most one of each kind.
    signals: Vec<Signal>,
    flow: Flow,
    traffic: Traffic,
    /// Those that the application was told of, for the life of the endpoint.
    faults: u64,
}

impl Path {
    /// A path to a module whose description is known.
    pub(super) fn agreed(
        plan: RailPlan,
        (rank, class): (u8, u8),
        local: &ModuleDescriptor,
        far: &ModuleDescriptor,
    ) -> Self {
        let mut path = Self::new(plan, local);
        path.leave.depend_on(far.service);
        if path.is_drained() {
            path.duty = Duty::Parked;
        }
        path.limits.max_frame = path.limits.max_frame.min(far.info.limits.max_frame);
        path.limits.most_rails = path.limits.most_rails.min(far.info.limits.most_rails);
        if (far
            .info
            .limits
            .read_lasting_from
            .or(far.info.limits.read_transient_from))
        .is_none()
        {
            (
                path.limits.read_lasting_from,
                path.limits.read_transient_from,
            ) = (None, None);
        }
        path.speed = path.speed.min(far.info.ranking.bandwidth);
        Self {
            rank,
            class,
            since: (local.since, far.since),
            ..path
        }
    }

    pub(super) fn new(plan: RailPlan, module: &ModuleDescriptor) -> Self {
        let local = &module.info;
        Self {
            plan,
            rank: 0,
            since: (0, 0),
            leave: Leave::new(module.service),
            duty: if plan.last_resort || module.service == Service::Drained {
                Duty::Parked
            } else {
                Duty::Serving
            },
            missed_news: false,
            class: 0,
            contacts: Vec::new(),
            limits: local.limits,
            host_only: local.host_only,
            speed: local.ranking.bandwidth,
            health: Health::default(),
            gauge: Gauge::default(),
            lag: None,
            record: Record::default(),
            link: None,
            broken: None,
            signals: Vec::new(),
            flow: Flow::default(),
            traffic: Traffic::default(),
            faults: 0,
        }
    }

    pub fn plan(&self) -> RailPlan {
        self.plan
    }

    pub fn joins(&self, local: u8, remote: u8) -> bool {
        (self.plan.local, self.plan.remote) == (local, remote) && !self.is_retired()
    }

    /// Whether both join the very same modules.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.joins(other.plan.local, other.plan.remote) && self.since == other.since
    }

    /// Takes its place in a later plan.
    pub(super) fn follow(&mut self, planned: &Self) {
        let stays_spare = match (self.is_drained(), planned.is_drained()) {
            (false, false) => self.plan.last_resort && planned.plan.last_resort,
            (was_drained, is_drained) => was_drained && is_drained,
        };
        if !stays_spare {
            self.duty = planned.duty;
        }
        self.leave.follow(&planned.leave);
        (self.plan, self.rank, self.class) = (planned.plan, planned.rank, planned.class);
        (self.limits, self.speed) = (planned.limits, planned.speed);
    }

    /// Lower is better.
    pub fn rank(&self) -> u8 {
        self.rank
    }

    pub(super) fn duty(&self) -> Duty {
        self.duty
    }

    pub(super) fn set_duty(&mut self, duty: Duty) {
        self.duty = duty;
    }

    pub fn leave(&self) -> &Leave {
        &self.leave
    }

    pub(super) fn leave_mut(&mut self) -> &mut Leave {
        &mut self.leave
    }

    /// Whether it needs the port of any of these modules of ours, which are a set of ids.
    pub fn depends_on(&self, modules: u32) -> bool {
        !self.is_retired() && modules & (1 << self.plan.local | self.leave.detours()) != 0
    }

    pub fn is_drained(&self) -> bool {
        self.leave.service() == Service::Drained
    }

    /// Whether it is drained, or is about to be. Other paths must then be ready.
    pub(super) fn is_leaving(&self) -> bool {
        self.leave.service() != Service::Normal
    }

    /// Whether it is a crossed pair or a drained path, and nothing has called for it.
    pub fn is_unused_last_resort(&self) -> bool {
        (self.plan.last_resort || self.is_drained())
            && self.duty == Duty::Parked
            && self.link.is_none()
    }

    /// Whether it worked before its drain, and is being dialled or proved since that ended.
    pub fn is_due_back(&self) -> bool {
        let is_wanted = self.duty == Duty::Serving && !self.health.is_resting();
        self.leave.is_returning() && self.health.was_ever_up() && is_wanted && !self.is_drained()
    }

    /// Forgets what was known of a drained path, which must have no connection.
    pub(super) fn stand_down(&mut self) {
        self.health.stand_down();
        (self.gauge, self.lag, self.record) = Default::default();
    }

    pub fn is_retired(&self) -> bool {
        self.duty == Duty::Retired
    }

    /// It must have no connection.
    pub(super) fn retire(&mut self) {
        self.reset();
        (self.duty, self.leave) = (Duty::Retired, Leave::default());
        (self.rank, self.class, self.plan.tier) = (u8::MAX, u8::MAX, u8::MAX);
    }

    /// Whether the application should know of it. A last resort shows once it has been used.
    pub(super) fn is_shown(&self) -> bool {
        let has_carried = self.traffic.sent > 0 || self.traffic.received > 0;
        !self.is_retired() && (!self.plan.last_resort || self.link.is_some() || has_carried)
    }

    pub fn has_missed_news(&self) -> bool {
        self.missed_news
    }

    pub(super) fn note_missed_news(&mut self) {
        self.missed_news = true;
    }

    /// The peer has described its modules anew.
    pub(super) fn handle_news(&mut self) {
        self.missed_news = false;
        self.contacts.clear();
    }

    pub(super) fn class(&self) -> u8 {
        self.class
    }

    /// The address to dial after so many failures.
    pub(super) fn contact(&self, tries: u32) -> Option<&Address> {
        self.contacts
            .get((tries as usize).checked_rem(self.contacts.len())?)
    }

    pub(super) fn add_contact(&mut self, address: Address) {
        if self.contacts.len() < MOST_CONTACTS && !self.contacts.contains(&address) {
            self.contacts.push(address);
        }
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

    /// Whether it is up, or is likely to be soon, and is to stay in use.
    pub fn can_serve(&self) -> bool {
        let is_meeting = self.shares_memory() && self.health.is_still_meeting();
        (self.is_up() || self.health.is_in_first_dial() || is_meeting) && !self.is_leaving()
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

    /// How long an answer takes on it when it is idle, as far as is known.
    pub fn round_trip(&self) -> std::time::Duration {
        (self.health.round_trip()).max(self.gauge.least_round_trip())
    }

    pub fn speed(&self) -> u64 {
        self.speed.into()
    }

    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    pub(super) fn gauge_mut(&mut self) -> &mut Gauge {
        &mut self.gauge
    }

    pub(super) fn lag(&self) -> Option<Lag> {
        self.lag
    }

    pub(super) fn lag_mut(&mut self) -> &mut Option<Lag> {
        &mut self.lag
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    pub(super) fn record_mut(&mut self) -> &mut Record {
        &mut self.record
    }

    /// Forgets what an epoch has learned.
    pub(super) fn reset(&mut self) {
        (self.health, self.gauge, self.lag, self.record) = Default::default();
    }

    /// Sends an echo, unless one is out. `padded` is for the way there, and for the way back.
    pub(super) fn send_echo(&mut self, now: Time, padded: [bool; 2]) {
        if self.link.is_some()
            && let Some(number) = self.gauge.begin_echo(now, padded != [false; 2])
        {
            let padding = padded.map(|padded| PADDING * u16::from(padded));
            self.signal(Signal::EchoRequest { number, padding });
        }
    }

    pub(super) fn handle_echo(&mut self, now: Time, number: u32, heard: PathSet) {
        // Padding is cut to fit a frame.
        let padding = PADDING.min(self.limits.max_frame.try_into().unwrap_or(u16::MAX));
        self.gauge.handle_reply(now, number, heard, padding);
        self.record.note_answer(self.gauge.delay(now));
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
        self.gauge.handle_disconnected();
        self.leave.handle_disconnected();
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
        // Any status frame before it would show the path as no longer avoided.
        self.signals.rotate_right(usize::from(self.link.is_some()));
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

    pub fn faults(&self) -> u64 {
        self.faults
    }

    pub(super) fn confirm_faults(&mut self) {
        self.faults += self.health.take_faults();
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub(super) fn count_sent(&mut self, bytes: u64) {
        self.traffic.sent = self.traffic.sent.saturating_add(bytes);
    }

    pub(super) fn count_received(&mut self, bytes: u64, by_read: bool) {
        self.flow.payload |= bytes > 0;
        self.gauge.count_inward(bytes);
        self.traffic.received += bytes;
        self.traffic.read += if by_read { bytes } else { 0 };
    }
}
