//! A module over the simulated network. It also holds the worker to the transport contract.

#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use btl_core::framing::BulkHead;
use btl_core::{
    Class, Conn, Depth, Dial, Event, Fault, FaultKind, Frame, Module, ModuleInfo, PortInfo, Read,
    Readiness, Region, RegionId, RemoteKey, Sent, ShortHeader, Sink, Taken,
};

use super::address::same_port;
use super::connection::{State, far};
use super::fabric::{Network, SharedNetwork};
use super::inbox::Arrival;
use super::packet::{Origin, Packet, Piece};
use super::port::{Flavour, Hardware};
use super::stream;
use crate::simulator::inspect::{self, describe, precedes};
use crate::simulator::tally::Count;

/// The reads that a connection may have outstanding.
const MOST_READS: usize = 3;
/// Every so many frames, `peek` leaves one to a poll, as its contract allows.
const PEEK_PERIOD: usize = 23;

pub struct SimulatedModule {
    network: SharedNetwork,
    port: usize,
    hardware: Hardware,
    info: ModuleInfo,
    peeked_frame: Vec<u8>,
}

impl SimulatedModule {
    pub fn open(network: &SharedNetwork, port: usize) -> Box<dyn Module> {
        let device = &mut network.lock().ports[port];
        device.open();
        Box::new(Self {
            network: network.clone(),
            port,
            hardware: device.hardware,
            info: device.info().clone(),
            peeked_frame: Vec::new(),
        })
    }

    /// `kind` is what the far end is told, if the connection had been accepted.
    fn hang_up(&self, conn: Conn, kind: FaultKind) {
        let net = &mut *self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        if net.ports[self.port].is_flush_delayed() {
            net.flush(self.port);
        }
        net.note_split_handshake(end);
        let accepted = net.ends[end].state != State::Connecting;
        net.hang_up(end, if accepted { kind } else { FaultKind::Rejected });
    }

    /// Batches a bulk frame as one piece or two.
    fn send_pieces(&self, net: &mut Network, end: usize, frame: Frame<'_>) {
        let head = BulkHead::new(&frame, true);
        // Between the checksum and the copy.
        net.exposed.churn();
        let len = frame.payload.len();
        let cut = net.rng.usize(..len) * usize::from(net.rng.bool());
        for range in [0..cut, cut..len].into_iter().filter(|it| !it.is_empty()) {
            let piece = Piece {
                head,
                offset: range.start,
                last: range.end == len,
                bytes: frame.payload[range].to_vec(),
            };
            net.ports[self.port].add_to_batch(end, Packet::Piece(piece));
        }
    }

    fn send_whole(&self, net: &mut Network, end: usize, frame: Frame<'_>) {
        let (bytes, mut origin) = ([frame.header, frame.payload].concat(), Origin::Unkept);
        if let Class::Kept(seq) = frame.class {
            origin = Origin::Kept(seq);
            net.ends[end].outgoing.keep(seq, bytes.clone());
            // Twice the window, since acknowledged frames may be released only after this send.
            let kept = net.ends[end].outgoing.kept_bytes();
            require!(
                Bounded,
                kept <= 2 * net.widest_window,
                "{kept} bytes are kept"
            );
        }
        net.ports[self.port].add_to_batch(end, Packet::Frame(bytes, origin));
    }

    fn deliver(&self, net: &mut Network, end: usize, packet: Packet, sink: &mut dyn Sink) {
        trace!(
            net.clock,
            "    {} gets {}",
            net.name(end),
            packet.describe()
        );
        let conn = net.conn_of(end);
        let is_stream = self.hardware.flavour == Flavour::Stream;
        let has_bytes = matches!(packet, Packet::Frame(..) | Packet::Piece(_));
        if is_stream && has_bytes && !stream::receive(net, end, &packet, sink) {
            return;
        }
        match packet {
            Packet::Connect(..) if stream::garbles_greeting(net, end) => {}
            Packet::Connect(greeting, _) => {
                let dialler = net.port_of(far(end));
                let one_sided = dialler.info().limits.one_sided_connect;
                sink.event(Event::Incoming {
                    conn,
                    greeting,
                    return_address: one_sided.then(|| dialler.address().clone()),
                });
                if net.ends[end].state == State::Broken {
                    sink.event(Event::Broken(conn, Fault::failed("the dialler has gone")));
                }
            }
            Packet::Frame(bytes, origin) => {
                if let Some(piece) = inspect::piece(&bytes).filter(|_| origin != Origin::Garbage) {
                    let (own, peer) = net.nodes_of(end);
                    net.receipts.note_piece(peer, own, piece);
                    net.tally.note(Count::Piece);
                }
                net.ends[end].frames_received += 1;
                if !is_stream {
                    sink.frame(conn, &bytes);
                }
                self.note_consumed(net, end, origin);
            }
            Packet::Piece(piece) => {
                net.ends[end].mid_frame = !piece.last;
                if piece.last {
                    self.note_consumed(net, end, Origin::Unkept);
                }
            }
            Packet::Progress => sink.event(Event::Arriving(conn)),
            _ => unreachable!("the device handles other packets itself"),
        }
    }

    /// The worker has had a frame, which makes room at the sender.
    fn note_consumed(&self, net: &mut Network, end: usize, origin: Origin) {
        if origin == Origin::Garbage {
            return net.tally.note(Count::Malformed);
        }
        let (own, peer) = net.nodes_of(end);
        let sender = &mut net.ends[far(end)].outgoing;
        sender.note_consumed();
        if let Origin::Kept(seq) = origin {
            net.receipts.note(peer, own, seq);
            if self.hardware.flavour == Flavour::SharedMemory && sender.oldest_kept() == Some(seq) {
                sender.free_oldest();
            }
        }
        net.make_writable(far(end));
    }
}

fn busy(net: &mut Network, end: usize) -> Sent {
    net.ends[end].owes_writable = true;
    net.tally.note(Count::Busy);
    Sent::Busy
}

impl Module for SimulatedModule {
    fn info(&self) -> &ModuleInfo {
        &self.info
    }

    fn activate(&mut self) -> Result<(), Fault> {
        let net = &mut *self.network.lock();
        if net.ports[self.port].activate() {
            return Ok(());
        }
        net.tally.note(Count::ActivationFailure);
        Err(Fault::failed("no completion queue"))
    }

    fn follow(&mut self, wanted: &PortInfo) -> Result<(), Fault> {
        let net = &mut *self.network.lock();
        let port = &mut net.ports[self.port];
        if port.describe().as_ref() != Some(wanted) {
            return Err(Fault::failed("that is another device"));
        }
        self.info = port.info().clone();
        port.module_name.clone_from(&wanted.name);
        net.tally.note(Count::ModuleMoved);
        Ok(())
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        let net = &mut *self.network.lock();
        let active = net.ports[self.port].is_active();
        require!(Contract, active, "dialled before activation");
        let listener = net.ports.iter().position(|port| {
            port.hardware.endpoint == dial.endpoint
                && port.hardware.flavour == self.hardware.flavour
                && same_port(port.address(), dial.address)
        });
        let listener = listener.ok_or_else(|| Fault::failed("no route"))?;
        let end = net.add_connection(self.port, listener);
        match net.closed_to_dials.contains(&(self.port, listener)) {
            true => net.tally.note(Count::DialDropped),
            false => net.transmit(end, Packet::Connect(dial.greeting, dial.address.clone())),
        }
        Ok(net.conn_of(end))
    }

    fn accept(&mut self, conn: Conn) {
        let net = &mut *self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        let active = net.ports[self.port].is_active();
        require!(Contract, active, "accepted before activation");
        let dialler = net.port_of(far(end)).hardware.endpoint;
        let may_dial = !self.info.limits.one_sided_connect || dialler < self.hardware.endpoint;
        require!(
            Wiring,
            may_dial,
            "{} accepted the wrong side",
            net.name(end)
        );
        if net.ends[end].state == State::Connecting {
            net.establish(end);
            net.transmit(end, Packet::Accept);
        }
    }

    fn close(&mut self, conn: Conn) {
        self.hang_up(conn, self.hardware.flavour.orderly_close());
    }

    fn abort(&mut self, conn: Conn) {
        self.hang_up(conn, FaultKind::Failed);
    }

    fn round_trip(&self, conn: Conn) -> Duration {
        let net = &*self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        Duration::from_micros(net.round_trip(end).unwrap_or(0))
    }

    fn losses(&self, conn: Conn) -> Option<btl_core::Losses> {
        let net = &*self.network.lock();
        let losses = net.losses(net.ports[self.port].end_of(conn));
        losses.filter(|_| self.hardware.flavour == Flavour::Stream)
    }

    fn host_answers(&self, conn: Conn) -> Option<bool> {
        let net = &*self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        (self.hardware.flavour == Flavour::Stream)
            .then(|| net.ends[far(end)].is_live() && !net.is_blocked(end))
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        let net = &mut *self.network.lock();
        let index = net.ports[self.port].end_of(conn);
        let (len, limits) = (frame.header.len() + frame.payload.len(), self.info.limits);
        let far_limits = net.port_of(far(index)).info().limits;
        let most = limits.max_frame.min(far_limits.max_frame);
        require!(Contract, len <= most as usize, "a frame of {len} bytes");
        let end = &mut net.ends[index];
        require!(
            Contract,
            end.state != State::Connecting,
            "sent before connecting"
        );
        let no_buffer = matches!(frame.class, Class::Kept(_))
            && end.outgoing.kept_frames() >= limits.kept_frames as usize;
        let full = end.outgoing.unconsumed() >= self.hardware.capacity;
        if end.state != State::Connected || full || no_buffer {
            return busy(net, index);
        }
        end.outgoing.note_sent();
        match frame.class == Class::Bulk && self.hardware.flavour == Flavour::Stream {
            true => self.send_pieces(net, index, frame),
            false => self.send_whole(net, index, frame),
        }
        if !gather {
            net.flush(self.port);
        }
        Sent::Yes
    }

    fn flush(&mut self) {
        let net = &mut *self.network.lock();
        if !net.ports[self.port].is_flush_delayed() {
            net.flush(self.port);
        }
    }

    fn release(&mut self, conn: Conn, next: u32) {
        let net = &mut *self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        while let Some(seq) = net.ends[end].outgoing.oldest_kept()
            && precedes(seq, next)
        {
            let (own, peer) = net.nodes_of(end);
            let arrived = net.receipts.covers(own, peer, seq);
            require!(
                Retained,
                arrived,
                "frame {seq} was released before it arrived"
            );
            net.ends[end].outgoing.free_oldest();
            net.make_writable(end);
        }
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        let net = &mut *self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        for (seq, bytes) in net.ends[end].outgoing.take_kept() {
            each(seq, &bytes);
            (net.tally).add(Count::AtomicReplayed, inspect::is_atomic(&bytes).into());
            net.traps.note_salvaged(self.hardware.node, seq);
        }
        net.make_writable(end);
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        let net = &mut *self.network.lock();
        net.flush(self.port);
        let (crowded, inbox) = (net.is_crowded(), &mut net.ports[self.port].inbox);
        inbox.set_armed(false);
        let found = match crowded {
            true => inbox.take_unevenly(depth, &mut net.rng),
            false => inbox.take_in_order(depth, &mut net.rng),
        };
        let delivered = !found.is_empty();
        for arrival in found {
            match arrival {
                Arrival::Packet(end, packet) => self.deliver(net, end, packet, sink),
                Arrival::Event(end, event) => {
                    let name = || end.map_or(self.info.name.clone(), |end| net.name(end));
                    trace!(net.clock, "    {} reports {event:?}", name());
                    sink.event(event);
                }
            }
        }
        delivered
    }

    fn peek(&mut self, conn: Conn) -> Option<&[u8]> {
        let net = self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        let declines = (net.ends[end].frames_received + 1).is_multiple_of(PEEK_PERIOD);
        if self.hardware.flavour != Flavour::SharedMemory || declines {
            return None;
        }
        (net.ports[self.port].inbox.peek(end)?).clone_into(&mut self.peeked_frame);
        Some(&self.peeked_frame)
    }

    fn receive_short(
        &mut self,
        conn: Conn,
        expected: ShortHeader,
        room: &mut [u8],
    ) -> Option<Taken> {
        let taken = expected.take(self.peek(conn)?, room)?;
        let net = &mut *self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        trace!(
            net.clock,
            "    {} consumes {}",
            net.name(end),
            describe(&self.peeked_frame)
        );
        let origin = net.ports[self.port].inbox.consume(end);
        net.ends[end].frames_received += 1;
        self.note_consumed(net, end, origin);
        Some(taken)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn prepare_wait(&mut self) -> Readiness {
        let net = &mut *self.network.lock();
        net.flush(self.port);
        let inbox = &mut net.ports[self.port].inbox;
        inbox.set_armed(true);
        match inbox.is_empty() {
            true => Readiness::Idle,
            false => Readiness::Ready,
        }
    }

    fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        let net = &mut *self.network.lock();
        require!(
            Contract,
            self.info.limits.reads_changing || !net.exposed.overlaps(region.span),
            "exposed memory was given to a module that does not read changing bytes"
        );
        if region.optional && net.rng.bool() {
            return Err(Fault::new(FaultKind::Absent, "it will not be used again"));
        }
        if self.hardware.refuses_registrations && net.rng.bool() {
            net.tally.note(Count::RegistrationFailure);
            return Err(Fault::failed("too much memory is locked"));
        }
        // Ids are unique across ports, so that a key sent to the wrong one is refused.
        net.registrations_made += 1;
        let id = RegionId(net.registrations_made);
        Ok((id, net.ports[self.port].registrations.add(id, region)))
    }

    fn deregister(&mut self, region: RegionId) {
        let net = &mut *self.network.lock();
        net.ports[self.port].registrations.remove(region);
    }

    fn read(&mut self, conn: Conn, read: Read) -> Sent {
        let net = &mut *self.network.lock();
        let end = net.ports[self.port].end_of(conn);
        let registered = net.ports[self.port].registrations.covers_target(&read);
        require!(Contract, registered, "a read into unregistered memory");
        let fits = read.target.len() <= self.info.limits.chunk as usize;
        require!(Contract, fits, "a read of more than a chunk");
        if net.ends[end].state != State::Connected || net.ends[end].reads.len() == MOST_READS {
            return busy(net, end);
        }
        net.ends[end].reads.push(read);
        net.transmit(end, Packet::ReadRequest(read));
        Sent::Yes
    }
}

impl Drop for SimulatedModule {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let net = &mut *self.network.lock();
        let mut ends = net.ports[self.port].inbox.clear();
        ends.extend(net.ports[self.port].ends());
        for end in ends {
            net.hang_up(end, self.hardware.flavour.orderly_close());
        }
        net.ports[self.port].close();
    }
}
