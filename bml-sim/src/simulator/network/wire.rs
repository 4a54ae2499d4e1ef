//! Packets in flight, and the faults that delay or swallow them.
//!
//! A connection is reliable, as the real ones are: it may hold traffic back or go silent for good,
//! but it does not skip a packet and carry on.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use fastrand::Rng;

use super::packet::Packet;
use crate::simulator::clock::Micros;
use crate::simulator::tally::{Count, Tally};

/// Longer frames take the second queue of an RDMA connection.
const SMALL_FRAME: usize = 200;

/// A stretch of time in which a port passes nothing.
#[derive(Debug, Clone, Copy)]
pub struct Blockage {
    pub port: usize,
    /// If set, only the path between `port` and this port is blocked.
    pub towards: Option<usize>,
    pub inward: bool,
    pub outward: bool,
    /// What it catches never arrives, and nor does anything behind it.
    pub swallows: bool,
    pub until: Micros,
    /// A connection may take this much longer to notice the repair.
    pub back_off: Micros,
    /// Tallied when it first catches something.
    pub counts_as: Option<Count>,
}

impl Blockage {
    /// Blocks everything to and from a port.
    pub fn total(port: usize, swallows: bool, until: Micros) -> Self {
        Self {
            port,
            towards: None,
            inward: true,
            outward: true,
            swallows,
            until,
            back_off: 0,
            counts_as: None,
        }
    }

    fn catches(&self, Path { from, to, .. }: Path) -> bool {
        let joins = |own, other| self.port == own && self.towards.is_none_or(|port| port == other);
        (self.outward && joins(from, to)) || (self.inward && joins(to, from))
    }
}

/// One direction between two ports.
#[derive(Clone, Copy)]
pub struct Path {
    pub from: usize,
    pub to: usize,
    pub latency: Micros,
    /// Large and small packets are queued apart, so they overtake each other.
    pub two_queues: bool,
}

/// What is on its way to one end of a connection.
struct Flight {
    path: Path,
    /// By time of arrival.
    packets: VecDeque<(Micros, Packet)>,
    /// When the last packet of each queue arrives.
    queue_tails: [Micros; 2],
    held_until: Option<Micros>,
    /// Nothing will ever arrive again.
    black_holed: bool,
}

/// Whether the packets that are due at an end may land.
pub enum Gate {
    NothingDue,
    /// A blockage has just caught them, until this time or else for good.
    Caught(Option<Micros>),
    Open {
        was_held: bool,
    },
}

#[derive(Default)]
pub struct Wire {
    /// By the index of the receiving end.
    flights: Vec<Flight>,
    /// When to look at which flight.
    timers: BinaryHeap<Reverse<(Micros, usize)>>,
    blockages: Vec<Blockage>,
}

impl Wire {
    /// Adds the path that leads to the newest end.
    pub fn add_path(&mut self, path: Path) {
        self.flights.push(Flight {
            path,
            packets: VecDeque::new(),
            queue_tails: [0; 2],
            held_until: None,
            black_holed: false,
        });
    }

    pub fn block(&mut self, blockage: Blockage) {
        self.blockages.push(blockage);
    }

    pub fn is_black_holed(&self, to: usize) -> bool {
        self.flights[to].black_holed
    }

    pub fn is_blocked(&self, to: usize) -> bool {
        self.is_black_holed(to) || self.flights[to].held_until.is_some()
    }

    pub fn next_timer(&self) -> Option<Micros> {
        self.timers.peek().map(|Reverse((at, _))| *at)
    }

    /// Removes the next timer if it is set for `at`, and returns its end.
    pub fn take_timer(&mut self, at: Micros) -> Option<usize> {
        (self.next_timer() == Some(at)).then_some(())?;
        self.timers.pop().map(|Reverse((_, to))| to)
    }

    /// Sends a packet on its way to an end. True if it overtakes another.
    pub fn launch(&mut self, now: Micros, to: usize, packet: Packet, rng: &mut Rng) -> bool {
        let flight = &mut self.flights[to];
        let large = match &packet {
            Packet::Frame(bytes, _) => bytes.len() > SMALL_FRAME,
            packet => matches!(packet, Packet::ReadReply(..)),
        };
        let queue = usize::from(large && flight.path.two_queues);
        let jitter = rng.u64(..=flight.path.latency << queue);
        if flight.black_holed {
            return false;
        }
        // Packets that are sent together arrive together, as they would in one segment. The rest
        // of a bulk frame comes later, so that a fault can cut the frame.
        let (soonest, tail) = (now + flight.path.latency, flight.queue_tails[queue]);
        let trails = matches!(&packet, Packet::Piece(piece) if piece.offset > 0);
        let joins = tail >= soonest && !trails;
        let at = match joins {
            true => tail,
            false => tail.max(soonest) + jitter * if trails { 8 } else { 1 },
        };
        if !joins {
            self.timers.push(Reverse((at, to)));
        }
        flight.queue_tails[queue] = at;
        let place = flight.packets.partition_point(|(other, _)| *other <= at);
        flight.packets.insert(place, (at, packet));
        place + 1 < flight.packets.len()
    }

    /// Applies the blockages to what is due at an end.
    pub fn gate(&mut self, now: Micros, to: usize, rng: &mut Rng, tally: &mut Tally) -> Gate {
        let flight = &mut self.flights[to];
        let due = flight.packets.front().is_some_and(|(at, _)| *at <= now);
        if !due || flight.held_until.is_some_and(|until| now < until) {
            return Gate::NothingDue;
        }
        let was_held = flight.held_until.take().is_some();
        let mut blockages = self.blockages.iter_mut();
        let Some(blockage) = blockages.find(|it| now < it.until && it.catches(flight.path)) else {
            return Gate::Open { was_held };
        };
        if let Some(count) = blockage.counts_as.take() {
            tally.note(count);
        }
        if blockage.swallows {
            flight.black_holed = true;
            flight.packets.clear();
        } else {
            let until = blockage.until + rng.u64(..=blockage.back_off);
            flight.held_until = Some(until);
            self.timers.push(Reverse((until, to)));
        }
        Gate::Caught(flight.held_until)
    }

    /// The next packet that is due at an end whose gate is open.
    pub fn take_due(&mut self, now: Micros, to: usize) -> Option<Packet> {
        let packets = &mut self.flights[to].packets;
        packets.front().filter(|(at, _)| *at <= now)?;
        packets.pop_front().map(|(_, packet)| packet)
    }
}
