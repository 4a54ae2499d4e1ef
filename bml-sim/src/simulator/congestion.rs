//! Runs over slow links. Their work must end within a small multiple of what the links need.

use super::application::Action;
use super::bottleneck::{self, Links, Output, SEGMENT, Shape};
use super::memory::LONGEST_SLOW;
use super::network::{Network, State, far};
use super::scenario::{one_in, pick};
use super::tally::Count;
use super::wire::Packet;
use super::world::World;
use super::{MILLISECOND, Micros, SECOND};
use bml_proto::channel::frame::EAGER_LEN;

/// Work may take this many times as long as it would over plain connections.
const MULTIPLE: u64 = 3;
/// And this many round trips besides, for handshakes, rendezvous and unlucky losses.
const ROUND_TRIPS: u64 = 30;

/// The two directions of the link that a subnet's connections share.
fn lane(subnet: usize, from: usize, to: usize) -> usize {
    2 * subnet + usize::from(from < to)
}

impl Network {
    /// Sends a packet by way of the slow links. Gives it back if the run has none.
    pub fn throttle(&mut self, from: usize, packet: Packet) -> Option<Packet> {
        let (own, other) = (self.port_of(from), self.port_of(far(from)));
        let lane = lane(own.link, own.node, other.node);
        let Some(links) = &mut self.links else {
            return Some(packet);
        };
        let now = self.now;
        match packet {
            Packet::Piece {
                header,
                offset,
                bytes,
                last,
            } => {
                for (at, part) in (0..).step_by(SEGMENT).zip(bytes.chunks(SEGMENT)) {
                    let piece = Packet::Piece {
                        header,
                        offset: offset + at,
                        bytes: part.to_vec(),
                        last: last && at + part.len() == bytes.len(),
                    };
                    links.write(now, from, lane, part.len(), piece);
                }
            }
            Packet::Frame(ref bytes, _) => links.write(now, from, lane, bytes.len() + 4, packet),
            packet => links.write(now, from, lane, 40, packet),
        }
        None
    }

    /// Takes the slow links' next step.
    pub fn advance_links(&mut self) {
        let Some((from, outputs)) = self.links.as_mut().and_then(Links::step) else {
            return;
        };
        for output in outputs {
            let packet = match output {
                Output::Whole(packet) => packet,
                Output::Part => Packet::Part,
            };
            self.dispatch(from, packet);
        }
        // A closed socket answers with a reset, which ends what the sender still had to send.
        if let (State::Closed, State::Closed) = (self.ends[from].state, self.ends[far(from)].state)
        {
            self.discard_unsent(from);
        }
    }

    /// A handshake has two frames each way. One end may give it up while the other takes it for a rail.
    pub fn note_close(&mut self, end: usize) {
        let (here, there) = (&self.ends[end], &self.ends[far(end)]);
        let outwaited = match end.is_multiple_of(2) {
            true => (here.frames_sent, here.frames_received) == (2, 1),
            false => here.frames_received == 2 && there.frames_sent > 2,
        };
        if outwaited && self.links.is_some() {
            let pair = (self.port_of(end).node, self.port_of(far(end)).node);
            self.outwaited.push(pair);
        }
    }

    pub fn discard_unsent(&mut self, from: usize) {
        self.links.iter_mut().for_each(|links| links.discard(from));
    }
}

impl World {
    pub fn live_through_congestion(&mut self, shape: Shape) {
        trace!(self, "{:?}", self.scenario);
        self.tally.note(Count::SlowRun);
        self.network.lock().links = Some(Links::new(shape, self.rng.fork()));
        let size = self.nodes.len();
        // A rail that stalls beside one that answers cannot be told from a broken one.
        let modules = self.nodes[0].ports.len() as u64;
        if modules > 1 {
            (0..size).for_each(|node| self.disturb(node, None));
        }
        let loads = self.start_loads(shape);
        let plain = bottleneck::time_needed(shape, self.rng.fork(), &loads);
        let bytes: usize = loads.iter().map(|(_, len)| len).sum();
        let queue = shape.queue.min(shape.time_for(bytes));
        let round_trip = 2 * (shape.delay + queue) + 200 * MILLISECOND;
        // Each such failover sends everything that was unconfirmed once more.
        let mut allowed = MULTIPLE * modules * plain + ROUND_TRIPS * round_trip;
        if one_in(&mut self.rng, 3) {
            let at = self.rng.u64(..=plain);
            while self.step(at) {}
            // What was under way is sent again, after the fault has been found.
            allowed += self.break_slow_path() + plain + ROUND_TRIPS * round_trip;
        }
        while self.ledger.missing().is_some() {
            require!(
                Pace,
                self.step(allowed),
                "{bytes} bytes need {} ms over {shape:?}, and have not arrived in {} ms",
                plain / MILLISECOND,
                allowed / MILLISECOND
            );
        }
        trace!(self, "done, where {plain} was needed and {allowed} allowed");
        if let Some(links) = &mut self.network.lock().links {
            self.tally.add(Count::SegmentLost, links.losses);
            links.shape = Shape::FAST;
        }
        // A goodbye does not wait for what is still queued or backed off.
        let drained = self.now + 10 * round_trip + SECOND;
        while self.step(drained) {}
    }

    /// Has every node send to the first, which may send as much back. Returns the lanes and bytes.
    fn start_loads(&mut self, shape: Shape) -> Vec<(usize, usize)> {
        let size = self.nodes.len();
        let both_ways = one_in(&mut self.rng, 3);
        let budget = (60 * shape.bytes_a_second as usize).min(2 * LONGEST_SLOW) / (size - 1);
        let mut loads = Vec::new();
        for node in 0..size {
            self.act(node, Action::Drain);
        }
        for other in 1..size {
            for (from, to) in [(other, 0), (0, other)]
                .into_iter()
                .take(1 + usize::from(both_ways))
            {
                let len = pick(
                    &mut self.rng,
                    &[8, 3000, 60_000, LONGEST_SLOW, LONGEST_SLOW],
                )
                .min(budget);
                let count = self.rng.usize(1..=(budget / len).min(200));
                (0..count).for_each(|_| self.act(from, Action::Send { to, tag: 0, len }));
                loads.push((lane(0, from, to), count * (len + EAGER_LEN)));
            }
        }
        loads
    }

    /// Resets or blocks a connection. Returns how long the fault lasts.
    fn break_slow_path(&mut self) -> Micros {
        let ends: Vec<_> = self.network.lock().open_ends().collect();
        let Some(end) = self.rng.choice(ends) else {
            return 0;
        };
        let (port, node) = {
            let net = self.network.lock();
            (net.ends[end].port, net.port_of(end).node)
        };
        self.disturb(node, None);
        match self.rng.bool() {
            true => self.reset(end),
            false => self.block(port, None),
        }
        self.calm_at.saturating_sub(self.now)
    }
}
