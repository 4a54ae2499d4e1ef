//! Packets between the two ends of a connection, and what faults do to them.
//!
//! A connection is reliable, as the real ones are: it may hold traffic back, go silent for good, or
//! break, but it does not skip a frame and carry on.

use std::cmp::Reverse;

use btl_core::{Address, BULK_HEADER, Event, Fault, FaultKind, Greeting, Read};

use super::network::{Arrival, Flavour, Network, State, far};
use super::scenario::socket;
use super::tally::Count;
use super::{Micros, memory};
use bml_proto::channel::frame::{Body, Frame};

/// Longer frames take the second queue of an RDMA connection.
const SMALL_FRAME: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Forgotten,
    Kept(u32),
    /// Made up by a fault.
    Garbage,
}

pub(super) enum Packet {
    Connect(Greeting, Address),
    Accept,
    Hangup(FaultKind),
    Frame(Vec<u8>, Origin),
    Piece {
        header: [u8; BULK_HEADER],
        offset: usize,
        bytes: Vec<u8>,
        last: bool,
    },
    /// More of a frame, over a slow link.
    Part,
    ReadRequest(Read),
    ReadReply(u64, Option<Vec<u8>>),
}

impl Packet {
    pub fn describe(&self) -> String {
        match self {
            Self::Connect(..) => "connect".to_owned(),
            Self::Accept => "accept".to_owned(),
            Self::Hangup(kind) => format!("hangup {kind:?}"),
            Self::Piece { offset, bytes, .. } => format!("piece {offset}+{}", bytes.len()),
            Self::Part => "part of a frame".to_owned(),
            Self::ReadRequest(read) => format!("read {}", read.token),
            Self::ReadReply(token, bytes) => format!("read {token} served: {}", bytes.is_some()),
            Self::Frame(bytes, _) => match Frame::decode(bytes) {
                Ok(Frame::Numbered(frame)) => {
                    let body = match frame.body {
                        Body::Eager { envelope, .. } => format!("eager {envelope:?}"),
                        Body::Offer { envelope, .. } => format!("offer {envelope:?}"),
                        Body::More(_) => "more".to_owned(),
                        Body::Listing(_) => "listing".to_owned(),
                        body => format!("{body:?}"),
                    };
                    format!("seq {} ack {} {body}", frame.seq as i32, frame.ack as i32)
                }
                Ok(Frame::Status(status)) => {
                    format!("ack {} {:?}", status.ack as i32, status.signal)
                }
                Ok(Frame::Pull(pull)) => format!("{pull:?}"),
                Ok(Frame::Data(data, _)) => format!("{data:?}"),
                Err(_) => format!("unframed {:?}", &bytes[..bytes.len().min(3)]),
            },
        }
    }
}

/// A stretch of time in which a port passes nothing.
#[derive(Debug, Clone, Copy)]
pub(super) struct Blockage {
    pub port: usize,
    /// Only the path to this port.
    pub towards: Option<usize>,
    pub inward: bool,
    pub outward: bool,
    /// What it catches never arrives, and nor does anything behind it.
    pub swallows: bool,
    pub until: Micros,
    /// A connection may take this much longer to notice the repair.
    pub back_off: Micros,
    /// Taken when it first catches something.
    pub counts_as: Option<Count>,
}

impl Blockage {
    fn catches(&self, from: usize, to: usize) -> bool {
        let joins = |own, other| self.port == own && self.towards.is_none_or(|port| port == other);
        (self.outward && joins(from, to)) || (self.inward && joins(to, from))
    }
}

impl Network {
    pub fn transmit(&mut self, from: usize, packet: Packet) {
        trace!(self, "    {} sends {}", self.name(from), packet.describe());
        self.traps.watch(from, self.port_of(from).node, &packet);
        if let Some(packet) = self.throttle(from, packet) {
            self.dispatch(from, packet);
        }
    }

    /// Puts a packet on the last stretch of its way, where faults can catch it.
    pub fn dispatch(&mut self, from: usize, packet: Packet) {
        let port = &self.ports[self.ends[from].port];
        let large = match &packet {
            Packet::Frame(bytes, _) => bytes.len() > SMALL_FRAME,
            packet => matches!(packet, Packet::ReadReply(..)),
        };
        let queue = usize::from(large && port.flavour == Flavour::Rdma);
        let jitter = self.rng.u64(..=port.latency << queue);
        let to = &mut self.ends[far(from)];
        if to.wedged {
            return;
        }
        // Frames that are sent together arrive together as a rule, as they would in one segment.
        let (soonest, tail) = (self.now + port.latency, to.queue_tails[queue]);
        let trails = matches!(packet, Packet::Piece { offset: 1.., .. });
        let joins = tail >= soonest && !trails;
        let at = if joins {
            tail
        } else {
            tail.max(soonest) + jitter * if trails { 8 } else { 1 }
        };
        to.queue_tails[queue] = at;
        let place = to.flight.partition_point(|(other, _)| *other <= at);
        if place < to.flight.len() {
            self.tally.note(Count::Reorder);
        }
        to.flight.insert(place, (at, packet));
        if !joins {
            self.timers.push(Reverse((at, far(from))));
        }
    }

    /// Lands what is due at an end, unless a fault is in the way.
    pub fn advance(&mut self, to: usize) {
        let (now, from_port) = (self.now, self.ends[far(to)].port);
        let end = &mut self.ends[to];
        let due = end.flight.front().is_some_and(|(at, _)| *at <= now);
        if !due || end.held_until.is_some_and(|until| now < until) {
            return;
        }
        let was_held = end.held_until.take().is_some();
        let mut blockages = self.blockages.iter_mut();
        if let Some(found) = blockages.find(|b| now < b.until && b.catches(from_port, end.port)) {
            found
                .counts_as
                .take()
                .into_iter()
                .for_each(|count| self.tally.note(count));
            if found.swallows {
                end.wedged = true;
                end.flight.clear();
            } else {
                let until = found.until + self.rng.u64(..=found.back_off);
                end.held_until = Some(until);
                self.timers.push(Reverse((until, to)));
            }
            let until = end.held_until;
            return trace!(self, "    {} is blocked until {until:?}", self.name(to));
        }
        if was_held && end.state == State::Connected {
            self.tally.note(Count::LateWakeUp);
        }
        while self.ends[to]
            .flight
            .front()
            .is_some_and(|(at, _)| *at <= now)
        {
            let (_, packet) = self.ends[to].flight.pop_front().expect("it was just seen");
            self.land(to, packet);
        }
    }

    fn land(&mut self, to: usize, packet: Packet) {
        let port = self.ends[to].port;
        match (self.ends[to].state, packet) {
            (State::Unborn, Packet::Connect(greeting, address)) => {
                let listens = socket(&self.ports[port].info.addresses[0]) == socket(&address);
                if self.ports[port].open && listens {
                    self.ends[to].state = State::Connecting;
                    self.report(
                        port,
                        Arrival::Packet(to, Packet::Connect(greeting, address)),
                    );
                } else {
                    self.ends[to].state = State::Closed;
                    self.transmit(to, Packet::Hangup(FaultKind::NoListener));
                }
            }
            (State::Connecting, Packet::Accept) => {
                self.ends[to].state = State::Connected;
                self.report_event(to, Event::Connected);
            }
            (_, Packet::Hangup(kind)) => self.sever(to, kind),
            (State::Connected, Packet::ReadRequest(read)) => {
                let id = u32::from_le_bytes(*read.key.first_chunk().expect("keys are longer"));
                let source = (self.ports[port].registrations.iter())
                    .find(|made| made.id == id && made.region.access == btl_core::Access::Source)
                    .and_then(|made| {
                        made.region
                            .span
                            .part(read.offset as usize, read.target.len())
                    });
                self.transmit(to, Packet::ReadReply(read.token, source.map(memory::load)));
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
                self.report_event(end, |conn| Event::ReadDone { conn, token });
            }
            // A bad key is fatal to a queue pair.
            None if self.port_of(end).flavour == Flavour::Rdma => {
                self.sever(end, FaultKind::Failed)
            }
            None => self.report_event(end, |conn| Event::ReadRefused { conn, token }),
        }
        self.make_writable(end);
    }

    pub fn make_writable(&mut self, end: usize) {
        if self.ends[end].state == State::Connected
            && std::mem::take(&mut self.ends[end].owes_writable)
        {
            self.report_event(end, Event::Writable);
        }
    }

    /// Breaks one end of a connection.
    pub fn sever(&mut self, end: usize, kind: FaultKind) {
        if !matches!(self.ends[end].state, State::Connecting | State::Connected) {
            return;
        }
        self.ends[end].state = State::Broken;
        self.ends[end].reads.clear();
        let fault = || Fault::new(kind, "the connection broke");
        self.report_event(end, |conn| Event::Broken(conn, fault()));
    }

    /// Closes an end, and tells the other.
    pub fn hang_up(&mut self, index: usize, kind: FaultKind) {
        let end = &mut self.ends[index];
        let port = &mut self.ports[end.port];
        if let Some(conn) = end.conn.take() {
            port.conns[conn.0 as usize] = None;
        }
        port.arrived.retain(|arrival| arrival.end() != Some(index));
        port.gathered.retain(|(end, _)| *end != index);
        self.tally.add(Count::CutFrame, end.mid_frame.into());
        (end.state, end.kept, end.reads) = (State::Closed, [].into(), Vec::new());
        if !end.mute {
            if kind != FaultKind::Closed {
                self.discard_unsent(index);
            }
            self.transmit(index, Packet::Hangup(kind));
        }
    }
}
