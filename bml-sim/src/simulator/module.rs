//! A module over the simulated network. It also holds the engine to the transport contract.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use btl_core::{
    Access, Class, Conn, Depth, Dial, Event, Fault, FaultKind, Frame, Module, ModuleInfo, Read,
    Readiness, Region, RegionId, RemoteKey, Sent, Sink,
};

use super::memory::overlap;
use super::network::{Arrival, End, Flavour, Network, Registration, Shared, State, far};
use super::scenario::same_port;
use super::tally::Count;
use super::wire::{Origin, Packet};
use bml_proto::channel::precedes;

const MOST_READS: usize = 3;

pub(super) struct Simulated {
    network: Shared,
    port: usize,
    info: ModuleInfo,
}

impl Simulated {
    pub fn open(network: Shared, port: usize) -> Self {
        let info = {
            let port = &mut network.lock().ports[port];
            (port.open, port.active) = (true, false);
            port.info.clone()
        };
        Self {
            network,
            port,
            info,
        }
    }
}

impl Network {
    /// How the far end sees a close in good order. Only a stream can tell it from any other.
    pub fn orderly(&self, port: usize) -> FaultKind {
        match self.ports[port].flavour {
            Flavour::Stream => FaultKind::Closed,
            _ => FaultKind::Failed,
        }
    }

    fn close(&mut self, port: usize, conn: Conn, if_accepted: FaultKind, if_not: FaultKind) {
        let end = self.end_of(port, conn);
        if self.ports[port].crowding.withholds {
            self.flush(port);
        }
        self.note_close(end);
        let accepted = self.ends[end].state != State::Connecting;
        self.hang_up(end, if accepted { if_accepted } else { if_not });
    }

    fn end_of(&self, port: usize, conn: Conn) -> usize {
        let end = self.ports[port]
            .conns
            .get(conn.0 as usize)
            .copied()
            .flatten();
        require!(Contract, end.is_some(), "{conn:?} is not open");
        end.unwrap_or_default()
    }

    /// Numbers are used again at once, so that a stale one does harm.
    fn number(&mut self, end: usize) -> Conn {
        let conns = &mut self.ports[self.ends[end].port].conns;
        let free = conns
            .iter()
            .position(Option::is_none)
            .unwrap_or(conns.len());
        conns.resize(conns.len().max(free + 1), None);
        conns[free] = Some(end);
        *self.ends[end].conn.insert(Conn(free as u32))
    }

    pub fn flush(&mut self, port: usize) {
        if !self.ports[port].gathered.is_empty() {
            let mut gathered = std::mem::take(&mut self.ports[port].gathered);
            for (end, packet) in gathered.drain(..) {
                if self.ends[end].state == State::Connected {
                    self.transmit(end, packet);
                }
            }
            self.ports[port].gathered = gathered;
        }
    }

    fn take_in_order(&mut self, port: usize, depth: Depth) -> Vec<Arrival> {
        let (most, arrived) = (self.rng.usize(1..64), &mut self.ports[port].arrived);
        let visible = |arrival: &&Arrival| depth == Depth::Full || arrival.is_data();
        let count = arrived.iter().take(most).take_while(visible).count();
        arrived.drain(..count).collect()
    }

    fn busy(&mut self, end: usize) -> Sent {
        self.ends[end].owes_writable = true;
        self.tally.note(Count::Busy);
        Sent::Busy
    }

    fn consume(&mut self, end: usize, origin: Origin) {
        if origin == Origin::Garbage {
            return self.tally.note(Count::Malformed);
        }
        if let Origin::Kept(seq) = origin {
            let nodes = (self.port_of(far(end)).node, self.port_of(end).node);
            let latest = self.latest_received.entry(nodes).or_insert(seq);
            if precedes(*latest, seq) {
                *latest = seq;
            }
        }
        let frees = self.port_of(end).flavour == Flavour::Shared;
        let sender = &mut self.ends[far(end)];
        sender.unconsumed -= 1;
        if frees
            && let Some((seq, _)) = sender.kept.front()
            && origin == Origin::Kept(*seq)
        {
            sender.free_oldest();
        }
        self.make_writable(far(end));
    }

    fn deliver(&mut self, end: usize, packet: Packet, sink: &mut dyn Sink) {
        trace!(self, "    {} gets {}", self.name(end), packet.describe());
        let conn = self.ends[end].conn.unwrap_or_else(|| self.number(end));
        match packet {
            Packet::Connect(greeting, _) => {
                let dialler = &self.port_of(far(end)).info;
                let one_sided = dialler.limits.one_sided_connect;
                let return_address = one_sided.then(|| dialler.addresses[0].clone());
                sink.event(Event::Incoming {
                    conn,
                    greeting,
                    return_address,
                });
                if self.ends[end].state == State::Broken {
                    sink.event(Event::Broken(conn, Fault::failed("the dialler has gone")));
                }
            }
            Packet::Frame(bytes, origin) => {
                self.ends[end].frames_received += 1;
                sink.frame(conn, &bytes);
                self.consume(end, origin);
            }
            Packet::Piece {
                header,
                offset,
                bytes,
                last,
            } => {
                if let Some(buffer) = sink.bulk_buffer(conn, &header, offset) {
                    buffer[..bytes.len()].copy_from_slice(&bytes);
                }
                sink.bulk_filled(conn, &header, offset, bytes.len());
                self.ends[end].mid_frame = !last;
                if last {
                    self.consume(end, Origin::Forgotten);
                }
            }
            Packet::Part => sink.event(Event::Arriving(conn)),
            _ => unreachable!("the wire keeps other packets to itself"),
        }
    }
}

impl End {
    fn free_oldest(&mut self) {
        self.kept_bytes -= self.kept.pop_front().map_or(0, |(_, bytes)| bytes.len());
    }
}

impl Module for Simulated {
    fn info(&self) -> &ModuleInfo {
        &self.info
    }

    fn activate(&mut self) -> Result<(), Fault> {
        let net = &mut *self.network.lock();
        let port = &mut net.ports[self.port];
        require!(Contract, !port.active, "activated twice");
        port.active = !port.fails_activation;
        net.tally
            .add(Count::ActivationFailure, port.fails_activation.into());
        (port.active.then_some(())).ok_or_else(|| Fault::failed("no completion queue"))
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        let net = &mut *self.network.lock();
        require!(
            Contract,
            net.ports[self.port].active,
            "dialled before activation"
        );
        let flavour = net.ports[self.port].flavour;
        let listener = net.ports.iter().position(|port| {
            (port.endpoint, port.flavour) == (dial.endpoint, flavour)
                && same_port(&port.info.addresses[0], dial.address)
        });
        let listener = listener.ok_or_else(|| Fault::failed("no route"))?;
        let end = net.ends.len();
        net.ends.extend([self.port, listener].map(|port| End {
            port,
            ..End::default()
        }));
        net.ends[end].state = State::Connecting;
        net.transmit(end, Packet::Connect(dial.greeting, dial.address.clone()));
        Ok(net.number(end))
    }

    fn accept(&mut self, conn: Conn) {
        let net = &mut *self.network.lock();
        let end = net.end_of(self.port, conn);
        let (own, dialler) = (net.port_of(end), net.port_of(far(end)));
        require!(Contract, own.active, "accepted before activation");
        let may_dial = !self.info.limits.one_sided_connect || dialler.endpoint < own.endpoint;
        require!(
            Wiring,
            may_dial,
            "{} accepted the wrong side",
            net.name(end)
        );
        if net.ends[end].state == State::Connecting {
            net.ends[end].state = State::Connected;
            net.report_event(end, Event::Connected);
            net.transmit(end, Packet::Accept);
        }
    }

    fn close(&mut self, conn: Conn) {
        let net = &mut *self.network.lock();
        net.close(self.port, conn, net.orderly(self.port), FaultKind::Rejected);
    }

    fn abort(&mut self, conn: Conn) {
        let net = &mut *self.network.lock();
        net.close(self.port, conn, FaultKind::Failed, FaultKind::Rejected);
    }

    fn round_trip(&self, conn: Conn) -> Duration {
        let net = &*self.network.lock();
        let end = net.end_of(self.port, conn);
        let micros = net.links.as_ref().and_then(|links| links.round_trip(end));
        Duration::from_micros(micros.unwrap_or(0))
    }

    fn host_answers(&self, conn: Conn) -> Option<bool> {
        let net = &*self.network.lock();
        let index = net.end_of(self.port, conn);
        let (here, there) = (&net.ends[index], &net.ends[far(index)]);
        let taken = matches!(there.state, State::Connecting | State::Connected);
        let blocked = |end: &End| end.wedged || end.held_until.is_some();
        (net.ports[self.port].flavour == Flavour::Stream)
            .then(|| taken && !blocked(here) && !blocked(there))
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        let net = &mut *self.network.lock();
        let index = net.end_of(self.port, conn);
        let (len, limits) = (frame.header.len() + frame.payload.len(), self.info.limits);
        let most = limits
            .max_frame
            .min(net.port_of(far(index)).info.limits.max_frame);
        require!(Contract, len <= most as usize, "a frame of {len} bytes");
        let (port, end) = (&mut net.ports[self.port], &mut net.ends[index]);
        require!(
            Contract,
            end.state != State::Connecting,
            "sent before connecting"
        );
        let no_buffer =
            matches!(frame.class, Class::Kept(_)) && end.kept.len() >= limits.kept_frames as usize;
        if end.state != State::Connected || end.unconsumed >= port.capacity || no_buffer {
            return net.busy(index);
        }
        end.unconsumed += 1;
        end.frames_sent += 1;
        if frame.class == Class::Bulk && port.flavour == Flavour::Stream {
            let header = frame
                .header
                .try_into()
                .expect("bulk headers have one length");
            let cut = net.rng.usize(..frame.payload.len()) * usize::from(net.rng.bool());
            for range in [0..cut, cut..frame.payload.len()]
                .into_iter()
                .filter(|r| !r.is_empty())
            {
                let (offset, last) = (range.start, range.end == frame.payload.len());
                let bytes = frame.payload[range].to_vec();
                port.gathered.push((
                    index,
                    Packet::Piece {
                        header,
                        offset,
                        bytes,
                        last,
                    },
                ));
            }
        } else {
            let (bytes, mut origin) = ([frame.header, frame.payload].concat(), Origin::Forgotten);
            if let Class::Kept(seq) = frame.class {
                origin = Origin::Kept(seq);
                end.kept.push_back((seq, bytes.clone()));
                end.kept_bytes += len;
                // Frames that were just acknowledged may be released after the send.
                let kept = end.kept_bytes;
                require!(
                    Bounded,
                    kept <= 2 * net.widest_window,
                    "{kept} bytes are kept"
                );
            }
            port.gathered.push((index, Packet::Frame(bytes, origin)));
        }
        if !gather {
            net.flush(self.port);
        }
        Sent::Yes
    }

    fn flush(&mut self) {
        let net = &mut *self.network.lock();
        if !net.ports[self.port].crowding.withholds {
            net.flush(self.port);
        }
    }

    fn release(&mut self, conn: Conn, next: u32) {
        let net = &mut *self.network.lock();
        let end = net.end_of(self.port, conn);
        while let Some(&(seq, _)) = net.ends[end].kept.front()
            && precedes(seq, next)
        {
            let nodes = (net.port_of(end).node, net.port_of(far(end)).node);
            let received = net
                .latest_received
                .get(&nodes)
                .is_some_and(|latest| !precedes(*latest, seq));
            require!(
                Retained,
                received,
                "frame {seq} was released before it arrived"
            );
            net.ends[end].free_oldest();
            net.make_writable(end);
        }
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        let net = &mut *self.network.lock();
        let (end, node) = (net.end_of(self.port, conn), net.ports[self.port].node);
        for (seq, bytes) in net.ends[end].kept.drain(..) {
            each(seq, &bytes);
            net.traps.salvaged.push((node, seq));
        }
        net.ends[end].kept_bytes = 0;
        net.make_writable(end);
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        let net = &mut *self.network.lock();
        net.flush(self.port);
        net.ports[self.port].armed = false;
        let found = match net.is_crowded() {
            true => net.take_unevenly(self.port, depth),
            false => net.take_in_order(self.port, depth),
        };
        let delivered = !found.is_empty();
        for arrival in found {
            match arrival {
                Arrival::Packet(end, packet) => net.deliver(end, packet, sink),
                Arrival::Event(end, event) => {
                    let name = || end.map_or(self.info.name.clone(), |end| net.name(end));
                    trace!(net, "    {} reports {event:?}", name());
                    sink.event(event);
                }
            }
        }
        delivered
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn prepare_wait(&mut self) -> Readiness {
        let net = &mut *self.network.lock();
        net.flush(self.port);
        let port = &mut net.ports[self.port];
        port.armed = true;
        match port.arrived.is_empty() {
            true => Readiness::Idle,
            false => Readiness::Ready,
        }
    }

    fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        let net = &mut *self.network.lock();
        if net.ports[self.port].refuses_registrations && net.rng.bool() {
            net.tally.note(Count::RegistrationFailure);
            return Err(Fault::failed("too much memory is locked"));
        }
        net.registrations_made += 1;
        let (id, mut kept) = (
            net.registrations_made,
            Region::new(region.span, region.access),
        );
        kept.lasting = region.lasting;
        net.ports[self.port]
            .registrations
            .push(Registration { id, region: kept });
        let mut key = RemoteKey::default();
        key[..4].copy_from_slice(&id.to_le_bytes());
        Ok((RegionId(id), key))
    }

    fn deregister(&mut self, region: RegionId) {
        let made = &mut self.network.lock().ports[self.port].registrations;
        let before = made.len();
        made.retain(|made| made.id != region.0);
        require!(
            Contract,
            made.len() < before,
            "{region:?} is not registered"
        );
    }

    fn read(&mut self, conn: Conn, read: Read) -> Sent {
        let net = &mut *self.network.lock();
        let end = net.end_of(self.port, conn);
        let registered = net.ports[self.port].registrations.iter().any(|made| {
            (made.id, made.region.access) == (read.region.0, Access::Target)
                && overlap(made.region.span, read.target)
        });
        require!(Contract, registered, "a read into unregistered memory");
        let fits = read.target.len() <= self.info.limits.chunk as usize;
        require!(Contract, fits, "a read of more than a chunk");
        if net.ends[end].state != State::Connected || net.ends[end].reads.len() == MOST_READS {
            return net.busy(end);
        }
        net.ends[end].reads.push(read);
        net.transmit(end, Packet::ReadRequest(read));
        Sent::Yes
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let net = &mut *self.network.lock();
        let port = &mut net.ports[self.port];
        let unannounced = port.arrived.drain(..).filter_map(|arrival| match arrival {
            Arrival::Packet(end, Packet::Connect(..)) => Some(end),
            _ => None,
        });
        let ends: Vec<_> = unannounced
            .chain(port.conns.iter().flatten().copied())
            .collect();
        let kind = net.orderly(self.port);
        ends.into_iter().for_each(|end| net.hang_up(end, kind));
        let port = &mut net.ports[self.port];
        port.open = false;
        require!(
            NoLeak,
            port.registrations.is_empty(),
            "a module was dropped with registrations"
        );
    }
}
