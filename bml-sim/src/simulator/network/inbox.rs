//! What has reached a port, and waits for its module to poll.

use std::collections::VecDeque;

use btl_core::{Depth, Event};
use fastrand::Rng;

use super::packet::{Origin, Packet};
use crate::simulator::random::pick;

pub enum Arrival {
    /// With the end that it came to.
    Packet(usize, Packet),
    /// With the end that it concerns, unless it concerns the whole port.
    Event(Option<usize>, Event),
}

impl Arrival {
    fn end(&self) -> Option<usize> {
        match *self {
            Self::Packet(end, _) => Some(end),
            Self::Event(end, _) => end,
        }
    }

    /// Whether a busy poll finds it. The rest needs a full one.
    fn is_data(&self) -> bool {
        matches!(
            self,
            Self::Packet(_, Packet::Frame(..) | Packet::Piece(_) | Packet::Progress)
                | Self::Event(_, Event::Writable(_) | Event::ReadDone { .. })
        )
    }
}

pub struct Inbox {
    arrivals: VecDeque<Arrival>,
    /// Data makes the descriptor readable only while it is armed.
    needs_arming: bool,
    armed: bool,
    /// How many arrivals were waiting when the process was preempted in a poll.
    preempted_with: Option<usize>,
}

impl Inbox {
    pub fn new(needs_arming: bool) -> Self {
        Self {
            arrivals: VecDeque::new(),
            needs_arming,
            armed: false,
            preempted_with: None,
        }
    }

    pub fn push(&mut self, arrival: Arrival) {
        self.arrivals.push_back(arrival);
    }

    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty()
    }

    /// Whether the module's descriptor would be readable.
    pub fn is_readable(&self) -> bool {
        let shows_data = self.armed || !self.needs_arming;
        (self.arrivals.iter()).any(|arrival| shows_data || !arrival.is_data())
    }

    pub fn holds_device_failure(&self) -> bool {
        (self.arrivals.iter()).any(|arrival| matches!(arrival, Arrival::Event(_, Event::Failed(_))))
    }

    pub fn set_armed(&mut self, armed: bool) {
        self.armed = armed;
    }

    /// While this is set, a poll may miss what has arrived since.
    pub fn set_mid_poll(&mut self, mid_poll: bool) {
        self.preempted_with = mid_poll.then_some(self.arrivals.len());
    }

    pub fn discard_all_of(&mut self, end: usize) {
        self.arrivals.retain(|arrival| arrival.end() != Some(end));
    }

    pub fn discard_data_of(&mut self, end: usize) {
        (self.arrivals).retain(|arrival| arrival.end() != Some(end) || !arrival.is_data());
    }

    /// Empties the inbox, and returns the ends whose connects the module never saw.
    pub fn clear(&mut self) -> Vec<usize> {
        let unseen = self.arrivals.drain(..).filter_map(|arrival| match arrival {
            Arrival::Packet(end, Packet::Connect(..)) => Some(end),
            _ => None,
        });
        unseen.collect()
    }

    /// The end of the oldest frame.
    pub fn oldest_frame_end(&self) -> Option<usize> {
        self.arrivals.iter().find_map(|arrival| match arrival {
            Arrival::Packet(end, Packet::Frame(..)) => Some(*end),
            _ => None,
        })
    }

    /// An end's next frame, unless a poll has to report something about the connection first.
    pub fn peek(&self, end: usize) -> Option<&[u8]> {
        match &self.arrivals[self.next_input(end)?] {
            Arrival::Packet(_, Packet::Frame(bytes, _)) => Some(bytes),
            _ => None,
        }
    }

    /// Removes the frame that `peek` shows.
    pub fn consume(&mut self, end: usize) -> Origin {
        match self.next_input(end).and_then(|at| self.arrivals.remove(at)) {
            Some(Arrival::Packet(_, Packet::Frame(_, origin))) => origin,
            _ => unreachable!("a frame was just shown"),
        }
    }

    /// Events of an end's own sends and reads do not hold up its input.
    fn next_input(&self, end: usize) -> Option<usize> {
        self.arrivals.iter().position(|arrival| {
            let of_output = matches!(arrival, Arrival::Event(..)) && arrival.is_data();
            arrival.end() == Some(end) && !of_output
        })
    }

    /// What a poll finds on a quiet host: some of the oldest arrivals.
    pub fn take_in_order(&mut self, depth: Depth, rng: &mut Rng) -> Vec<Arrival> {
        let most = rng.usize(1..64);
        let visible = |arrival: &&Arrival| depth == Depth::Full || arrival.is_data();
        let count = self.arrivals.iter().take(most).take_while(visible).count();
        self.arrivals.drain(..count).collect()
    }

    /// What a poll finds on a crowded host: a little from each connection, in any order.
    pub fn take_unevenly(&mut self, depth: Depth, rng: &mut Rng) -> Vec<Arrival> {
        let mut visits: Vec<Visit> = Vec::new();
        let mut left = VecDeque::new();
        for (place, arrival) in self.arrivals.drain(..).enumerate() {
            let known = visits.iter().position(|visit| visit.end == arrival.end());
            let index = known.unwrap_or(visits.len());
            if known.is_none() {
                visits.push(Visit::new(arrival.end(), rng));
            }
            let visit = &mut visits[index];
            let is_new = self.preempted_with.is_some_and(|had| place >= had);
            let missed = visit.before_preemption && is_new;
            if missed || (depth == Depth::Busy && !arrival.is_data()) {
                visit.most = 0;
            }
            // A socket shows as writable however much of its input is unread.
            let writable = !missed && matches!(arrival, Arrival::Event(_, Event::Writable(_)));
            match writable || visit.found.len() < visit.most {
                true => visit.found.push(arrival),
                false => left.push_back(arrival),
            }
        }
        self.arrivals = left;
        rng.shuffle(&mut visits);
        visits.into_iter().flat_map(|visit| visit.found).collect()
    }
}

/// One poll's look at one connection.
struct Visit {
    end: Option<usize>,
    before_preemption: bool,
    most: usize,
    found: Vec<Arrival>,
}

impl Visit {
    fn new(end: Option<usize>, rng: &mut Rng) -> Self {
        Self {
            end,
            before_preemption: rng.bool(),
            most: pick(rng, &[1, 64, 64]),
            found: Vec::new(),
        }
    }
}
