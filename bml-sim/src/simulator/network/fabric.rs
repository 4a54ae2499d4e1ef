//! Joins the ports: opens connections, moves packets between their ends, and breaks them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use btl_core::{Conn, Event, Fault, FaultKind, Losses, Span};
use fastrand::Rng;

use super::connection::{End, State, far};
use super::exposed::Exposed;
use super::inbox::Arrival;
use super::links::{Links, Output, SEGMENT, Shape, lane};
use super::packet::{Origin, Packet};
use super::port::{Flavour, Port};
use super::receipts::Receipts;
use super::traps::Traps;
use super::wire::{Blockage, Gate, Path, Wire};
use crate::simulator::clock::{Clock, Micros};
use crate::simulator::inspect;
use crate::simulator::memory::{self, overlap};
use crate::simulator::tally::{Count, Tally};

/// The handle by which the modules and the event loop share the network.
#[derive(Clone)]
pub struct SharedNetwork(Arc<Mutex<Network>>);

impl SharedNetwork {
    pub fn new(network: Network) -> Self {
        Self(Arc::new(Mutex::new(network)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Network> {
        (self.0.try_lock()).expect("no module is called while one is being polled")
    }
}

pub struct Network {
    pub ports: Vec<Port>,
    pub traps: Traps,
    pub tally: Tally,
    pub exposed: Exposed,
    /// The largest replay limit of any endpoint.
    pub widest_window: usize,
    /// Until this time, the hosts have more processes than cores.
    pub crowded_until: Micros,
    /// The pairs of ports, the dialler's first, between which a dial vanishes.
    pub closed_to_dials: Vec<(usize, usize)>,
    /// If there are any, each port's link to a switch, in place of one link for each subnet. The ranks of
    /// a host share these.
    pub cables: Vec<usize>,
    pub(super) clock: Clock,
    pub(super) rng: Rng,
    pub(super) ends: Vec<End>,
    pub(super) receipts: Receipts,
    pub(super) registrations_made: u32,
    wire: Wire,
    /// If the run has slow links, packets cross these before the wire.
    links: Option<Links<Packet>>,
    /// The nodes whose descriptors have become readable.
    woken: BTreeSet<usize>,
    /// The nodes with an unread notice that a port has changed.
    notices: BTreeSet<usize>,
    split_handshakes: Vec<(usize, usize)>,
}

impl Network {
    pub fn new(clock: Clock, rng: Rng) -> Self {
        Self {
            ports: Vec::new(),
            traps: Traps::default(),
            tally: Tally::default(),
            exposed: Exposed::default(),
            widest_window: 0,
            crowded_until: 0,
            closed_to_dials: Vec::new(),
            cables: Vec::new(),
            clock,
            rng,
            ends: Vec::with_capacity(32),
            receipts: Receipts::default(),
            registrations_made: 0,
            wire: Wire::default(),
            links: None,
            woken: BTreeSet::new(),
            notices: BTreeSet::new(),
            split_handshakes: Vec::new(),
        }
    }

    pub fn end(&self, end: usize) -> &End {
        &self.ends[end]
    }

    pub fn port_of(&self, end: usize) -> &Port {
        &self.ports[self.ends[end].port]
    }

    /// The node at this end, and the node at the far one.
    pub fn nodes_of(&self, end: usize) -> (usize, usize) {
        let node = |end| self.port_of(end).hardware.node;
        (node(end), node(far(end)))
    }

    pub fn name(&self, end: usize) -> String {
        let ((own, peer), port) = (self.nodes_of(end), &self.port_of(end).info().name);
        format!("n{own} {port} to n{peer} #{}", end / 2)
    }

    /// The ends that some worker holds.
    pub fn open_ends(&self) -> impl Iterator<Item = usize> {
        self.ports.iter().flat_map(Port::ends)
    }

    /// A node whose frame waits in shared memory at one of these ports.
    pub fn peekable_sender(&self, ports: Range<usize>) -> Option<usize> {
        let end = (self.ports[ports].iter())
            .filter(|port| port.hardware.flavour == Flavour::SharedMemory)
            .find_map(|port| port.inbox.oldest_frame_end())?;
        Some(self.nodes_of(end).1)
    }

    pub fn is_crowded(&self) -> bool {
        self.clock.now() < self.crowded_until
    }

    /// Whether the connection is dead in a way that only a keep-alive would show this end.
    pub fn is_silently_dead(&self, end: usize) -> bool {
        self.wire.is_black_holed(end) || self.ends[far(end)].mute
    }

    pub(super) fn is_blocked(&self, end: usize) -> bool {
        self.wire.is_blocked(end) || self.wire.is_blocked(far(end))
    }

    pub(super) fn round_trip(&self, end: usize) -> Option<Micros> {
        self.links.as_ref()?.round_trip(end)
    }

    /// What a stream counts, in a run with switches.
    pub(super) fn losses(&self, end: usize) -> Option<Losses> {
        self.cables_of(end)?;
        let (sent, resent) = self.links.as_ref()?.counts(end)?;
        Some(Losses::new(sent, resent))
    }

    fn cables_of(&self, end: usize) -> Option<[usize; 2]> {
        let cable = |end: usize| self.cables.get(self.ends[end].port).copied();
        Some([cable(end)?, cable(far(end))?])
    }

    /// Whether the connection stays within a host, and so never reaches its port's cable.
    pub(super) fn is_looped_back(&self, end: usize) -> bool {
        self.cables_of(end).is_some_and(|[own, far]| own == far)
    }

    /// A packet crosses two cables, and only the one that may be bad is modelled.
    fn switched_lane(&self, from: usize) -> Option<usize> {
        let ([own, other], links) = (self.cables_of(from)?, self.links.as_ref()?);
        Some(if own == other {
            2 * (self.cables.len() + self.ends[from].port)
        } else if links.is_reshaped(other) {
            2 * other + 1
        } else {
            2 * own
        })
    }

    /// No device may still be able to reach a buffer that its owner has back.
    pub fn check_handed_back(&self, ports: Range<usize>, buffer: Span) {
        for port in &self.ports[ports] {
            let mut reads = port.ends().flat_map(|end| &self.ends[end].reads);
            let landing = reads.any(|read| overlap(read.target, buffer));
            require!(HandedBack, !landing, "a read may still land in the buffer");
            let exposed = port.registrations.has_transient_in(buffer);
            require!(NoLeak, !exposed, "a registration outlived its transfer");
        }
    }

    /// Whether a read may land in the region, or a peer with the key could read it.
    pub fn can_reach(&self, ports: Range<usize>, region: Span) -> bool {
        self.ports[ports].iter().any(|port| {
            let mut reads = port.ends().flat_map(|end| &self.ends[end].reads);
            reads.any(|read| overlap(read.target, region))
                || port.registrations.has_source_in(region)
        })
    }

    /// Moves packets and the clock up to `limit`. Stops early, and says so, once a node has been
    /// woken or a trap has sprung.
    pub fn run_until(&mut self, limit: Micros) -> bool {
        while self.woken.is_empty() && !self.traps.has_sprung() {
            let Some(at) = self.next_timer().filter(|at| *at <= limit) else {
                self.clock.advance_to(limit);
                return false;
            };
            self.clock.advance_to(at);
            match self.wire.take_timer(at) {
                Some(end) => self.land_due(end),
                None => self.step_links(),
            }
        }
        true
    }

    /// The nodes whose descriptors have become readable.
    pub fn take_woken(&mut self) -> BTreeSet<usize> {
        std::mem::take(&mut self.woken)
    }

    /// The node has polled until nothing was left, so it needs no wake-up for what it has seen.
    pub fn note_asleep(&mut self, node: usize) {
        if !self.has_notice(node) {
            self.woken.remove(&node);
        }
    }

    fn next_timer(&self) -> Option<Micros> {
        let links = self.links.as_ref().and_then(Links::next_step);
        self.wire.next_timer().into_iter().chain(links).min()
    }

    /// Makes a connection between two ports, and returns the dialler's end.
    pub(super) fn add_connection(&mut self, dialler: usize, listener: usize) -> usize {
        let end = self.ends.len();
        for (to, from) in [(dialler, listener), (listener, dialler)] {
            let sender = self.ports[from].hardware;
            self.wire.add_path(Path {
                from,
                to,
                latency: sender.latency,
                two_queues: sender.flavour == Flavour::Rdma,
            });
            self.ends.push(End {
                port: to,
                ..End::default()
            });
        }
        self.ends[end].state = State::Connecting;
        end
    }

    /// The worker's name for an end, which is given on first use.
    pub(super) fn conn_of(&mut self, index: usize) -> Conn {
        let end = &mut self.ends[index];
        *(end.conn).get_or_insert_with(|| self.ports[end.port].number(index))
    }

    /// Sends the port's batch.
    pub fn flush(&mut self, port: usize) {
        for (end, packet) in self.ports[port].take_batch() {
            if self.ends[end].state == State::Connected {
                self.transmit(end, packet);
            }
        }
    }

    pub(super) fn transmit(&mut self, from: usize, packet: Packet) {
        trace!(
            self.clock,
            "    {} sends {}",
            self.name(from),
            packet.describe()
        );
        let (own, peer) = self.nodes_of(from);
        self.traps.watch(from, own, &packet);
        let is_echo = matches!(&packet, Packet::Frame(bytes, _) if inspect::is_echo(bytes));
        self.tally.add(Count::Chatter, (!is_echo).into());
        let shared = || lane(self.port_of(from).hardware.subnet, own, peer);
        let lane = self.switched_lane(from).unwrap_or_else(shared);
        let now = self.clock.now();
        match &mut self.links {
            Some(links) => packet.segment(SEGMENT, |len, it| links.write(now, from, lane, len, it)),
            None => self.launch(from, packet),
        }
    }

    fn launch(&mut self, from: usize, packet: Packet) {
        let overtakes = (self.wire).launch(self.clock.now(), far(from), packet, &mut self.rng);
        self.tally.add(Count::Reorder, overtakes.into());
    }

    fn land_due(&mut self, to: usize) {
        let now = self.clock.now();
        match self.wire.gate(now, to, &mut self.rng, &mut self.tally) {
            Gate::NothingDue => {}
            Gate::Caught(until) => {
                trace!(
                    self.clock,
                    "    {} is blocked until {until:?}",
                    self.name(to)
                );
            }
            Gate::Open { was_held } => {
                if was_held && self.ends[to].state == State::Connected {
                    self.tally.note(Count::LateWakeUp);
                }
                while let Some(packet) = self.wire.take_due(now, to) {
                    if was_held && self.is_late_put(to, &packet) {
                        self.tally.note(Count::LatePut);
                    }
                    self.land(to, packet);
                }
            }
        }
    }

    /// Whether it is a put that has come another way meanwhile, and that the worker will still get.
    fn is_late_put(&self, to: usize, packet: &Packet) -> bool {
        let (Packet::Frame(bytes, Origin::Kept(seq)), (own, peer)) = (packet, self.nodes_of(to))
        else {
            return false;
        };
        self.ends[to].state == State::Connected
            && self.receipts.covers(peer, own, *seq)
            && inspect::is_put(bytes)
    }

    /// What the device does with a packet, whether or not its process is running.
    fn land(&mut self, to: usize, packet: Packet) {
        let port = self.ends[to].port;
        match (self.ends[to].state, packet) {
            (State::Unborn, Packet::Connect(greeting, address)) => {
                if self.ports[port].listens_at(&address) {
                    self.ends[to].state = State::Connecting;
                    let connect = Packet::Connect(greeting, address);
                    self.report(port, Arrival::Packet(to, connect));
                } else {
                    self.ends[to].state = State::Closed;
                    self.transmit(to, Packet::Hangup(FaultKind::NoListener));
                }
            }
            (State::Connecting, Packet::Accept) => self.establish(to),
            (_, Packet::Hangup(kind)) => self.sever(to, kind),
            (State::Connected, Packet::ReadRequest(read)) => {
                let source = self.ports[port].registrations.source(&read);
                if source.is_some_and(|it| self.exposed.overlaps(it)) {
                    self.tally.note(Count::ReadOfExposed);
                    self.exposed.churn();
                }
                let bytes = source.map(memory::load);
                self.transmit(to, Packet::ReadReply(read.token, bytes));
            }
            (State::Connected, Packet::ReadReply(token, bytes)) => self.end_read(to, token, bytes),
            (State::Connected, packet) => self.report(port, Arrival::Packet(to, packet)),
            _ if std::mem::take(&mut self.ends[to].mute) => {
                self.transmit(to, Packet::Hangup(FaultKind::Failed));
            }
            _ => {}
        }
    }

    fn end_read(&mut self, end: usize, token: u64, bytes: Option<Vec<u8>>) {
        let reads = &mut self.ends[end].reads;
        let at = reads.iter().position(|read| read.token == token);
        let read = reads.remove(at.expect("a reply has its request"));
        match bytes {
            Some(bytes) => {
                memory::store(read.target, &bytes);
                self.tally.note(Count::Read);
                let is_exposed = self.exposed.overlaps(read.target);
                self.tally.add(Count::ReadIntoExposed, is_exposed.into());
                self.report_event(end, |conn| Event::ReadDone { conn, token });
            }
            // A bad key is fatal to a queue pair.
            None if self.port_of(end).hardware.flavour == Flavour::Rdma => {
                self.sever(end, FaultKind::Failed)
            }
            None => self.report_event(end, |conn| Event::ReadRefused { conn, token }),
        }
        self.make_writable(end);
    }

    fn report(&mut self, port: usize, arrival: Arrival) {
        let port = &mut self.ports[port];
        port.inbox.push(arrival);
        if port.inbox.is_readable() {
            self.woken.insert(port.hardware.node);
        }
    }

    /// Reports an event of an end, if the worker holds it.
    fn report_event(&mut self, index: usize, event: impl FnOnce(Conn) -> Event) {
        let end = &self.ends[index];
        if let Some(conn) = end.conn {
            self.report(end.port, Arrival::Event(Some(index), event(conn)));
        }
    }

    /// Tells a node that one of its ports has come, gone or changed.
    pub fn give_notice(&mut self, node: usize) {
        self.notices.insert(node);
        self.woken.insert(node);
    }

    pub fn has_notice(&self, node: usize) -> bool {
        self.notices.contains(&node)
    }

    pub(super) fn take_notice(&mut self, node: usize) -> bool {
        self.notices.remove(&node)
    }

    pub fn report_port_event(&mut self, port: usize, event: Event) {
        self.report(port, Arrival::Event(None, event));
    }

    pub(super) fn establish(&mut self, end: usize) {
        self.ends[end].state = State::Connected;
        self.report_event(end, Event::Connected);
    }

    pub(super) fn make_writable(&mut self, index: usize) {
        let end = &mut self.ends[index];
        if end.state == State::Connected && std::mem::take(&mut end.owes_writable) {
            self.report_event(index, Event::Writable);
        }
    }

    /// Breaks one end of a connection, and does not tell the other.
    pub fn sever(&mut self, end: usize, kind: FaultKind) {
        if self.ends[end].is_live() {
            self.ends[end].state = State::Broken;
            self.ends[end].reads.clear();
            let fault = || Fault::new(kind, "the connection broke");
            self.report_event(end, |conn| Event::Broken(conn, fault()));
        }
    }

    /// Closes an end, and tells the other unless this one is mute.
    pub fn hang_up(&mut self, index: usize, kind: FaultKind) {
        let end = &mut self.ends[index];
        self.ports[end.port].forget(index, end.conn.take());
        self.tally.add(Count::CutFrame, end.mid_frame.into());
        end.state = State::Closed;
        end.outgoing.take_kept();
        end.reads.clear();
        if !end.mute {
            if kind != FaultKind::Closed {
                self.discard_unsent(index);
            }
            self.transmit(index, Packet::Hangup(kind));
        }
    }

    pub fn mute(&mut self, end: usize) {
        self.ends[end].mute = true;
    }

    pub fn block(&mut self, blockage: Blockage) {
        self.wire.block(blockage);
    }

    /// Has an end send a frame that its worker never gave it.
    pub fn send_garbage(&mut self, end: usize, frame: Vec<u8>) {
        self.transmit(end, Packet::Frame(frame, Origin::Garbage));
    }

    pub fn slow_down(&mut self, shape: Shape, rng: Rng) {
        self.links = Some(Links::new(shape, rng));
    }

    /// Gives one subnet's link a shape of its own.
    pub fn reshape(&mut self, subnet: usize, shape: Shape) {
        (self.links.iter_mut()).for_each(|links| links.reshape(subnet, shape));
    }

    pub fn speed_up(&mut self) {
        if let Some(links) = &mut self.links {
            self.tally.add(Count::SegmentLost, links.losses());
            links.make_fast();
        }
    }

    fn step_links(&mut self) {
        let Some((from, outputs)) = self.links.as_mut().and_then(Links::step) else {
            return;
        };
        for output in outputs {
            match output {
                Output::Whole(packet) => self.launch(from, packet),
                Output::Part => self.launch(from, Packet::Progress),
            }
        }
        // A closed socket answers with a reset, which ends what the sender still had to send.
        if [from, far(from)].map(|end| self.ends[end].state) == [State::Closed; 2] {
            self.discard_unsent(from);
        }
    }

    fn discard_unsent(&mut self, from: usize) {
        if let Some(links) = &mut self.links {
            links.discard(from);
        }
    }

    /// Notes whether a worker that closes this end gives up a handshake that the far worker may
    /// count as finished. A handshake is two frames each way.
    pub(super) fn note_split_handshake(&mut self, end: usize) {
        let (here, there) = (&self.ends[end], &self.ends[far(end)]);
        let split = match end.is_multiple_of(2) {
            true => (here.outgoing.sent(), here.frames_received) == (2, 1),
            false => here.frames_received == 2 && there.outgoing.sent() > 2,
        };
        if split && self.links.is_some() {
            self.split_handshakes.push(self.nodes_of(end));
        }
    }

    /// The pairs of nodes whose handshakes a slow link has split since the last call.
    pub fn take_split_handshakes(&mut self) -> Vec<(usize, usize)> {
        std::mem::take(&mut self.split_handshakes)
    }
}
