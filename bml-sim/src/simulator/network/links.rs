//! Slow links, and a small model of TCP over them.
//!
//! A link has a rate, a queue that all its connections share, a delay, and losses. A connection
//! sends a window of segments, halves it on a loss, and backs off when a repeat is lost too. What is
//! in the queue takes its time whether or not its connection still wants it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use fastrand::Rng;

use crate::simulator::clock::{MILLISECOND, Micros, SECOND};
use crate::simulator::random::pick;

/// The most payload in a segment, and what its headers add.
pub const SEGMENT: usize = 1448;
const HEADERS: usize = 66;
const FIRST_WINDOW: usize = 10;
const WIDEST_WINDOW: usize = 64;
const MOST_BACK_OFFS: u32 = 3;

/// One direction of the link that a subnet's connections share, given the nodes at its ends.
pub fn lane(subnet: usize, from: usize, to: usize) -> usize {
    2 * subnet + usize::from(from < to)
}

/// How slow a run's links are.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// In each direction.
    pub bytes_a_second: u64,
    /// After a rest this many bytes pass at once, as they do through a token bucket.
    pub burst: usize,
    pub delay: Micros,
    /// A segment that would wait longer than this is dropped.
    pub queue: Micros,
    pub losses_in_100: u32,
}

impl Shape {
    const FAST: Self = Self {
        bytes_a_second: 1 << 30,
        burst: 0,
        delay: 100,
        queue: SECOND,
        losses_in_100: 0,
    };

    pub fn draw(rng: &mut Rng) -> Self {
        let bytes_a_second = pick(rng, &[64, 64, 256, 1000, 16_000]) * 1000 / 8;
        let least_queue = 3 * (SEGMENT + HEADERS) as u64 * SECOND / bytes_a_second;
        Self {
            bytes_a_second,
            burst: 0,
            delay: pick(rng, &[0, 0, 10, 150, 1000, 2000]) * MILLISECOND + 50,
            queue: least_queue.max(pick(rng, &[20, 500, 4000]) * MILLISECOND),
            losses_in_100: pick(rng, &[0, 0, 0, 1, 3]),
        }
    }

    pub fn time_for(&self, bytes: usize) -> Micros {
        bytes as u64 * SECOND / self.bytes_a_second
    }
}

/// What comes out at the far end of a stream.
pub enum Output<T> {
    Whole(T),
    /// More of an item, but not its end.
    Part,
}

struct Segment<T> {
    len: usize,
    /// The items whose last byte it holds.
    ends: Vec<T>,
    /// It holds the middle of an item that does not end in it.
    continues: bool,
    arrived: bool,
    tries: u32,
    sent_at: Micros,
}

/// One direction of a connection.
struct Stream<T> {
    lane: usize,
    /// Each with the bytes of it that are in no segment yet.
    unsent: VecDeque<(usize, T)>,
    /// Sent and not yet delivered, from number `delivered` on.
    segments: VecDeque<Segment<T>>,
    delivered: usize,
    in_flight: usize,
    /// In 1/64 of a segment.
    window: usize,
    threshold: usize,
    /// Losses of segments before this one have shrunk the window already.
    recovers_until: usize,
    round_trip: Option<Micros>,
    repeats: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Send,
    Repeat(usize),
    Arrive(usize),
    /// With the time at which the segment was sent.
    Acknowledge(Micros),
}

/// Lane `n ^ 1` is the other direction of lane `n`.
pub struct Links<T> {
    shape: Shape,
    /// The links that have shapes of their own.
    odd: BTreeMap<usize, Shape>,
    /// When each lane will have sent all that is in its queue.
    free_at: Vec<Micros>,
    streams: Vec<Option<Stream<T>>>,
    steps: BinaryHeap<Reverse<(Micros, usize, Step)>>,
    rng: Rng,
    losses: u64,
}

impl<T> Links<T> {
    pub fn new(shape: Shape, rng: Rng) -> Self {
        Self {
            shape,
            odd: BTreeMap::new(),
            free_at: Vec::new(),
            streams: Vec::new(),
            steps: BinaryHeap::new(),
            rng,
            losses: 0,
        }
    }

    pub fn make_fast(&mut self) {
        (self.shape, self.odd) = (Shape::FAST, BTreeMap::new());
    }

    pub fn reshape(&mut self, subnet: usize, shape: Shape) {
        self.odd.insert(subnet, shape);
    }

    pub fn is_reshaped(&self, link: usize) -> bool {
        self.odd.contains_key(&link)
    }

    /// The segments that a stream has sent, and those of them that were repeats.
    pub fn counts(&self, stream: usize) -> Option<(u64, u64)> {
        let stream = self.streams.get(stream)?.as_ref()?;
        let firsts = (stream.delivered + stream.segments.len()) as u64;
        Some((firsts + stream.repeats, stream.repeats))
    }

    fn shape_of(&self, stream: usize) -> Shape {
        let lane = self.streams[stream].as_ref().map(|it| it.lane);
        *(lane.and_then(|it| self.odd.get(&(it / 2)))).unwrap_or(&self.shape)
    }

    /// How many segments have been dropped.
    pub fn losses(&self) -> u64 {
        self.losses
    }

    /// Queues an item of `len` bytes on a stream, which is created on first use.
    pub fn write(&mut self, now: Micros, stream: usize, lane: usize, len: usize, item: T) {
        self.free_at
            .resize(self.free_at.len().max((lane | 1) + 1), 0);
        (self.streams).resize_with(self.streams.len().max(stream + 1), || None);
        let unsent = &mut self.streams[stream]
            .get_or_insert_with(|| Stream::new(lane))
            .unsent;
        if unsent.is_empty() {
            self.steps.push(Reverse((now, stream, Step::Send)));
        }
        unsent.push_back((len.max(1), item));
    }

    /// Forgets what a stream has not sent.
    pub fn discard(&mut self, stream: usize) {
        if let Some(Some(stream)) = self.streams.get_mut(stream) {
            stream.unsent.clear();
        }
    }

    pub fn round_trip(&self, stream: usize) -> Option<Micros> {
        self.streams.get(stream)?.as_ref()?.round_trip
    }

    pub fn next_step(&self) -> Option<Micros> {
        self.steps.peek().map(|Reverse((at, ..))| *at)
    }

    /// Takes the next step, and returns its stream with what that delivered.
    pub fn step(&mut self) -> Option<(usize, Vec<Output<T>>)> {
        let Reverse((now, id, step)) = self.steps.pop()?;
        let delay = self.shape_of(id).delay;
        let stream = self.streams[id].as_mut()?;
        let mut outputs = Vec::new();
        match step {
            Step::Send => self.fill_window(now, id),
            Step::Repeat(number) => {
                stream.repeats += 1;
                self.launch(now, id, number);
            }
            Step::Acknowledge(sent_at) => {
                let smoothed = stream.round_trip.unwrap_or(now - sent_at);
                stream.round_trip = Some((7 * smoothed + now - sent_at) / 8);
                stream.in_flight -= 1;
                let growth = match stream.window < stream.threshold {
                    true => 64,
                    false => (64 * 64 / stream.window).max(1),
                };
                stream.window = (stream.window + growth).min(64 * WIDEST_WINDOW);
                self.fill_window(now, id);
            }
            Step::Arrive(number) => {
                let segment = &mut stream.segments[number - stream.delivered];
                segment.arrived = true;
                let acknowledge = Step::Acknowledge(segment.sent_at);
                let ready = stream.segments.iter().take_while(|it| it.arrived).count();
                stream.delivered += ready;
                for segment in stream.segments.drain(..ready) {
                    outputs.extend(segment.ends.into_iter().map(Output::Whole));
                    outputs.extend(segment.continues.then_some(Output::Part));
                }
                let back = now.max(self.free_at[stream.lane ^ 1]) + delay;
                self.steps.push(Reverse((back, id, acknowledge)));
            }
        }
        Some((id, outputs))
    }

    fn fill_window(&mut self, now: Micros, id: usize) {
        while let Some(stream) = &mut self.streams[id]
            && stream.in_flight < stream.window / 64
            && !stream.unsent.is_empty()
        {
            let (mut len, mut ends) = (0, Vec::new());
            while (stream.unsent.front()).is_some_and(|(left, _)| len + left <= SEGMENT)
                && let Some((left, item)) = stream.unsent.pop_front()
            {
                len += left;
                ends.push(item);
            }
            let continues = ends.is_empty();
            if let Some((left, _)) = stream.unsent.front_mut() {
                *left -= SEGMENT - len;
                len = SEGMENT;
            }
            stream.segments.push_back(Segment {
                len,
                ends,
                continues,
                arrived: false,
                tries: 0,
                sent_at: now,
            });
            stream.in_flight += 1;
            let number = stream.delivered + stream.segments.len() - 1;
            self.launch(now, id, number);
        }
    }

    fn launch(&mut self, now: Micros, id: usize, number: usize) {
        let shape = self.shape_of(id);
        let Some(stream) = &mut self.streams[id] else {
            return;
        };
        let sent = stream.delivered + stream.segments.len();
        let wait = |lane: usize| self.free_at[lane].saturating_sub(now);
        let round_trip = wait(stream.lane) + wait(stream.lane ^ 1) + 2 * shape.delay;
        let segment = &mut stream.segments[number - stream.delivered];
        segment.sent_at = now;
        if wait(stream.lane) <= shape.queue {
            let free_at = &mut self.free_at[stream.lane];
            let earliest = now.saturating_sub(shape.time_for(shape.burst));
            *free_at = earliest.max(*free_at) + shape.time_for(segment.len + HEADERS);
            if self.rng.u32(..100) >= shape.losses_in_100 {
                return (self.steps).push(Reverse((
                    now.max(*free_at) + shape.delay,
                    id,
                    Step::Arrive(number),
                )));
            }
        }
        self.losses += 1;
        // Later segments show a first loss within a round trip. Otherwise a timer must run out.
        let pause = match segment.tries {
            0 if stream.in_flight > 3 => round_trip,
            tries => (round_trip + 200 * MILLISECOND) << tries.min(MOST_BACK_OFFS),
        };
        segment.tries += 1;
        if number >= stream.recovers_until {
            stream.threshold = (stream.window / 2).max(2 * 64);
            (stream.window, stream.recovers_until) = (stream.threshold, sent);
        }
        let jitter = self.rng.u64(..=pause / 8);
        (self.steps).push(Reverse((now + pause + jitter, id, Step::Repeat(number))));
    }
}

impl<T> Stream<T> {
    fn new(lane: usize) -> Self {
        Self {
            lane,
            unsent: VecDeque::new(),
            segments: VecDeque::new(),
            delivered: 0,
            in_flight: 0,
            window: 64 * FIRST_WINDOW,
            threshold: usize::MAX,
            recovers_until: 0,
            round_trip: None,
            repeats: 0,
        }
    }
}

/// How long plain connections take to carry these loads, each given as its lane and its bytes.
pub fn time_needed(shape: Shape, rng: Rng, loads: &[(usize, usize)]) -> Micros {
    let mut links = Links::new(shape, rng);
    for (stream, &(lane, len)) in loads.iter().enumerate() {
        links.write(0, stream, lane, len, ());
    }
    let mut end = 0;
    while let Some(at) = links.next_step() {
        end = at;
        links.step();
    }
    end
}
