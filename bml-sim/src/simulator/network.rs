//! The state that all simulated modules share: ports, connections, and the clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use btl_core::{Conn, EndpointId, Event, ModuleInfo, Read, Region, Span};
use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::bottleneck::Links;
use super::crowding::Crowding;
use super::memory::overlap;
use super::tally::Tally;
use super::traps::Traps;
use super::wire::{Blockage, Packet};
use super::{Micros, module};
use bml_proto::Environment;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flavour {
    /// Ordered, with bulk payloads received in place, a piece at a time.
    Stream,
    /// One-sided connects, two queues that overtake each other, few kept buffers, and reads that
    /// land while the endpoint is not looking.
    Rdma,
    /// Frees a kept frame once it is consumed, shows frames only when armed, and knows when the
    /// far process exits.
    Shared,
}

impl Flavour {
    pub fn component(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Rdma => "rdma",
            Self::Shared => "shared",
        }
    }
}

/// What a poll will report.
pub(super) enum Arrival {
    Packet(usize, Packet),
    /// With the end that it concerns.
    Event(Option<usize>, Event),
}

impl Arrival {
    pub fn end(&self) -> Option<usize> {
        match *self {
            Self::Packet(end, _) => Some(end),
            Self::Event(end, _) => end,
        }
    }

    /// Whether a busy poll finds it.
    pub fn is_data(&self) -> bool {
        matches!(
            self,
            Self::Packet(_, Packet::Frame(..) | Packet::Piece { .. } | Packet::Part)
                | Self::Event(_, Event::Writable(_) | Event::ReadDone { .. })
        )
    }
}

pub(super) struct Registration {
    pub id: u32,
    pub region: Region<'static>,
}

/// The hardware behind a module. It outlives a suspension.
pub(super) struct Port {
    pub node: usize,
    pub endpoint: EndpointId,
    pub flavour: Flavour,
    pub info: ModuleInfo,
    pub latency: Micros,
    /// Which slow link it is on, if the run has them.
    pub link: usize,
    /// The frames that a connection takes before the far end has consumed any.
    pub capacity: usize,
    pub fails_activation: bool,
    pub refuses_registrations: bool,
    pub open: bool,
    pub active: bool,
    pub armed: bool,
    pub down: bool,
    /// The end behind each connection number.
    pub conns: Vec<Option<usize>>,
    pub arrived: VecDeque<Arrival>,
    pub gathered: Vec<(usize, Packet)>,
    pub registrations: Vec<Registration>,
    pub crowding: Crowding,
}

impl Port {
    pub fn has_failed(&self) -> bool {
        (self.arrived.iter()).any(|arrival| matches!(arrival, Arrival::Event(_, Event::Failed(_))))
    }

    pub fn is_readable(&self) -> bool {
        let shows_data = self.armed || !self.info.limits.polls_memory;
        (self.arrived.iter()).any(|arrival| shows_data || !arrival.is_data())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    /// The connect has not got here.
    #[default]
    Unborn,
    Connecting,
    Connected,
    Broken,
    Closed,
}

/// One end of a connection. The dialler's index is even, and the listener's follows it.
#[derive(Default)]
pub(super) struct End {
    pub port: usize,
    pub conn: Option<Conn>,
    pub state: State,
    /// On the way here, by time of arrival.
    pub flight: VecDeque<(Micros, Packet)>,
    pub queue_tails: [Micros; 2],
    pub held_until: Option<Micros>,
    /// Nothing will ever arrive again.
    pub wedged: bool,
    /// The far end is not told when this one closes, and finds out only by sending.
    pub mute: bool,
    pub mid_frame: bool,
    pub frames_sent: usize,
    pub frames_received: usize,
    pub kept: VecDeque<(u32, Vec<u8>)>,
    pub kept_bytes: usize,
    pub unconsumed: usize,
    pub owes_writable: bool,
    pub reads: Vec<Read>,
}

pub(super) const fn far(end: usize) -> usize {
    end ^ 1
}

pub(super) struct Network {
    pub now: Micros,
    pub verbose: bool,
    pub rng: Rng,
    pub tally: Tally,
    pub ports: Vec<Port>,
    pub ends: Vec<End>,
    /// When to look at an end's flight.
    pub timers: BinaryHeap<Reverse<(Micros, usize)>>,
    pub links: Option<Links<Packet>>,
    /// Pairs of nodes with a proved handshake that a slow link held up until it was given up.
    pub outwaited: Vec<(usize, usize)>,
    pub blockages: Vec<Blockage>,
    pub traps: Traps,
    pub crowded_until: Micros,
    /// The nodes whose descriptors have become readable, as bits.
    pub roused: u32,
    pub registrations_made: u32,
    /// No endpoint allows more to be kept for replay.
    pub widest_window: usize,
    /// The latest kept frame that one node has ever had from another, by sender and receiver.
    pub latest_received: FxHashMap<(usize, usize), u32>,
}

impl Network {
    pub fn new(rng: Rng, verbose: bool) -> Self {
        Self {
            now: 0,
            verbose,
            rng,
            tally: Tally::default(),
            ports: Vec::new(),
            ends: Vec::with_capacity(32),
            timers: BinaryHeap::new(),
            links: None,
            outwaited: Vec::new(),
            blockages: Vec::new(),
            traps: Traps::default(),
            crowded_until: 0,
            roused: 0,
            registrations_made: 0,
            widest_window: 0,
            latest_received: FxHashMap::default(),
        }
    }

    pub fn trace_state(&self) -> (bool, Micros) {
        (self.verbose, self.now)
    }

    /// When the network next has something to do.
    pub fn next_timer(&self) -> Option<Micros> {
        let flight = self.timers.peek().map(|Reverse((at, _))| *at);
        let links = self.links.as_ref().and_then(Links::next_step);
        flight.into_iter().chain(links).min()
    }

    pub fn run_timer(&mut self, at: Micros) {
        self.now = self.now.max(at);
        match self.timers.peek() {
            Some(&Reverse((due, end))) if due == at => {
                self.timers.pop();
                self.advance(end);
            }
            _ => self.advance_links(),
        }
    }

    pub fn port_of(&self, end: usize) -> &Port {
        &self.ports[self.ends[end].port]
    }

    pub fn name(&self, end: usize) -> String {
        let (port, peer) = (self.port_of(end), self.port_of(far(end)).node);
        format!("n{} {} to n{peer} #{}", port.node, port.info.name, end / 2)
    }

    pub fn report(&mut self, port: usize, arrival: Arrival) {
        let port = &mut self.ports[port];
        port.arrived.push_back(arrival);
        self.roused |= u32::from(port.is_readable()) << port.node;
    }

    /// Reports an event of an end, if its module has named it.
    pub fn report_event(&mut self, end: usize, event: impl FnOnce(Conn) -> Event) {
        if let End {
            port,
            conn: Some(conn),
            ..
        } = self.ends[end]
        {
            self.report(port, Arrival::Event(Some(end), event(conn)));
        }
    }

    /// The ends that an engine holds.
    pub fn open_ends(&self) -> impl Iterator<Item = usize> {
        (self.ports.iter()).flat_map(|port| port.conns.iter().flatten().copied())
    }

    /// No device may still be able to reach a buffer that its owner has back.
    pub fn check_handed_back(&self, ports: std::ops::Range<usize>, buffer: Span) {
        for port in &self.ports[ports] {
            let mut reads = (port.conns.iter().flatten()).flat_map(|end| &self.ends[*end].reads);
            let landing = reads.any(|read| overlap(read.target, buffer));
            require!(HandedBack, !landing, "a read may still land in the buffer");
            let mut regions = port.registrations.iter().map(|made| made.region);
            let exposed = regions.any(|region| !region.lasting && overlap(region.span, buffer));
            require!(NoLeak, !exposed, "a registration outlived its transfer");
        }
    }
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<Network>>);

impl Shared {
    pub fn new(network: Network) -> Self {
        Self(Arc::new(Mutex::new(network)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Network> {
        (self.0.try_lock()).expect("no module is called while one is being polled")
    }

    pub fn open(&self, port: usize) -> Box<dyn btl_core::Module> {
        Box::new(module::Simulated::open(self.clone(), port))
    }
}

#[derive(Clone, Default)]
pub(super) struct Clock(Arc<AtomicU64>);

impl Clock {
    pub fn set(&self, now: Micros) {
        self.0.store(now, Ordering::Relaxed);
    }
}

/// A process's surroundings.
pub(super) struct System {
    pub clock: Clock,
    /// It is always near its limit, although it never reaches it.
    pub lacks_descriptors: bool,
}

impl Environment for System {
    fn now(&self) -> Duration {
        Duration::from_micros(self.clock.0.load(Ordering::Relaxed))
    }

    fn watch(&self, _: u8, _: BorrowedFd<'_>) -> std::io::Result<()> {
        Ok(())
    }

    fn unwatch(&self, _: BorrowedFd<'_>) {}

    fn free_descriptors(&self, most: usize) -> usize {
        if self.lacks_descriptors { 0 } else { most }
    }
}
