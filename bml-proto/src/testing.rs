//! Two channels joined by two paths, on a virtual clock. A test decides what arrives, and when.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use btl_core::wireup::Link;
use btl_core::{Class, Conn, EndpointId, Frame, Read, Region, RemoteKey, ShortHeader};

use crate::buffer::{Incoming, Outgoing};
use crate::channel::{self, Channel};
use crate::connection::FastPath;
use crate::environment::Environment;
use crate::io::{Io, Pin};
use crate::matching::Filter;
use crate::message::{Envelope, Match, Operation};
use crate::path::PathId;
use crate::protocol::{self, QueuedSend, Recipient};
use crate::request::{Notify, Outcome, Stage};
use crate::route::fixtures::{module_list, openib, tcp};
use crate::route::module_list::ModuleList;
use crate::settings::Settings;
use crate::shared::{Action, Shared};
use crate::status::{EventKind, PeerStatus};
use crate::time::Time;
use crate::wire::{self, Body, ShortWord, precedes};

/// The longest frame, and the longest eager message. So one of those takes several frames.
pub(crate) const MAX_FRAME: usize = 4096;
pub(crate) const EAGER_LIMIT: usize = 16 << 10;
const PEER: u32 = 0;

/// One direction of one path.
#[derive(Default)]
pub(crate) struct Wire {
    /// Sent, and not yet delivered.
    pub frames: VecDeque<Vec<u8>>,
    pub kept: Vec<(u32, Vec<u8>)>,
    /// Nothing is delivered for now.
    pub stalled: bool,
}

#[derive(Default)]
pub(crate) struct Script([Wire; 2]);

impl Script {
    pub fn wire(&mut self, path: PathId) -> &mut Wire {
        &mut self.0[path]
    }
}

impl Io for Script {
    fn send(&mut self, link: Link, frame: Frame<'_>) -> bool {
        let (wire, bytes) = (
            &mut self.0[usize::from(link.module)],
            [frame.header, frame.payload].concat(),
        );
        if let Class::Kept(seq) = frame.class {
            wire.kept.push((seq, bytes.clone()));
        }
        wire.frames.push_back(bytes);
        true
    }

    fn send_all(&mut self, link: Link, frames: &[Frame<'_>]) -> usize {
        frames.iter().take_while(|it| self.send(link, **it)).count()
    }

    fn release(&mut self, link: Link, next: u32) {
        (self.0[usize::from(link.module)].kept).retain(|(seq, _)| !precedes(*seq, next));
    }

    fn salvage(&mut self, link: Link, each: &mut dyn FnMut(u32, &[u8])) {
        let kept = self.0[usize::from(link.module)].kept.drain(..);
        kept.for_each(|(seq, bytes)| each(seq, &bytes));
    }

    fn read(&mut self, _: Link, _: Read) -> bool {
        false
    }

    fn register(&mut self, _: u8, _: Region<'_>) -> Option<(Pin, RemoteKey)> {
        None
    }

    fn is_registered(&self, _: Pin) -> bool {
        false
    }

    fn slowness(&self, _: Link) -> Duration {
        Duration::ZERO
    }

    fn losses(&self, _: Link) -> Option<btl_core::Losses> {
        None
    }

    fn host_answers(&self, _: Link) -> Option<bool> {
        None
    }
}

struct Nowhere;

impl Environment for Nowhere {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn watch(&self, _: u8, _: BorrowedFd<'_>) -> std::io::Result<()> {
        Ok(())
    }

    fn unwatch(&self, _: BorrowedFd<'_>) {}
}

pub(crate) fn link(path: PathId) -> Link {
    let (module, conn) = (path as u8, Conn(0));
    Link { module, conn }
}

pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

fn modules(side: u32) -> ModuleList {
    let own = side + 1;
    let mut modules = [
        openib("ib0:1", &format!("10.8.0.{own}/24")),
        tcp("eth0", &format!("10.0.0.{own}/24")),
    ];
    for limits in modules.iter_mut().map(|module| &mut module.info.limits) {
        (limits.max_frame, limits.eager_limit) = (MAX_FRAME as u32, EAGER_LIMIT as u32 + 32);
        limits.chunk = 4 * MAX_FRAME as u32;
    }
    module_list(side, modules)
}

/// A receive, with the buffer that it fills.
pub(crate) struct Receive(pub Operation, Incoming);

impl Receive {
    pub fn bytes(&mut self) -> Vec<u8> {
        self.1.part(0, self.1.len()).unwrap_or_default().to_vec()
    }
}

pub(crate) struct Side {
    pub channel: Channel,
    pub shared: Shared,
    fast: FastPath,
    io: Script,
    /// The frames that the fast path has sent, and taken.
    pub fast_frames: (u32, u32),
    pub dials: Vec<PathId>,
}

impl Side {
    fn new(side: u32, budget: u64) -> Self {
        let id = |side: u32| EndpointId::new(side.into());
        let settings = Settings::new(&mca_params::Params::default());
        let process = (Box::new(Nowhere) as Box<dyn Environment>, true);
        let mut shared = Shared::new((id(side), modules(side)), settings, budget, process);
        shared.names.find_or_add(id(1 - side)).unwrap();
        let mut this = Self {
            channel: Channel::new(PEER, false, &shared),
            shared,
            fast: FastPath::default(),
            io: Script::default(),
            fast_frames: (0, 0),
            dials: Vec::new(),
        };
        this.call(|channel, shared| {
            channel::replanning::handle_news(channel, &modules(1 - side).encode(), shared).unwrap();
            channel.engage(true, shared);
            (0..2).for_each(|path| channel.attach(path, link(path), shared));
        });
        this
    }

    /// Makes a call as `peers` would, and sends what it leaves owed.
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Channel, &mut Shared) -> T) -> T {
        let (channel, shared) = (&mut self.channel, &mut self.shared);
        channel.connection_mut().close_fast_path(&mut self.fast);
        let result = call(channel, shared);
        channel.settle(shared);
        while let Some(action) = shared.actions.pop_front() {
            match action {
                Action::Dial(path) => self.dials.push(path),
                Action::Retire(_, link, epoch) if epoch == channel.epoch() => {
                    (channel.connection_mut()).salvage(link, &mut self.io, &mut shared.pool);
                }
                _ => {}
            }
        }
        channel.transmit(&mut self.io, &|| false, shared);
        channel.open_fast_path(&mut self.fast, shared);
        result
    }

    pub fn wire(&mut self, path: PathId) -> &mut Wire {
        &mut self.io.0[path]
    }

    /// Sends by the fast path, or else starts an operation.
    pub fn send(&mut self, envelope: impl Into<Envelope>, bytes: &[u8]) -> Option<Operation> {
        let envelope = envelope.into();
        let word = (self.fast).prepare(false, envelope.space.field(), bytes.len());
        if let Some(word) = word.filter(|_| self.fast.fits(bytes.len())) {
            let (first, second) = (word.0, envelope.tag);
            let header = ShortHeader { first, second };
            let frame = Frame {
                header: &header.to_bytes(),
                payload: bytes,
                class: Class::Kept(header.number()),
            };
            self.io.send(self.fast.link(), frame);
            self.fast.sent(bytes.len());
            self.fast_frames.0 += 1;
            return None;
        }
        let bytes = bytes.to_vec().leak();
        // SAFETY: the bytes are never freed or written.
        let buffer = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
        let (peer, tag, len) = (PEER, envelope.tag, bytes.len());
        let sending = Stage::Sending { peer, tag, len };
        let operation = self
            .shared
            .requests
            .begin_send(sending, Notify::Hold)
            .unwrap();
        let slot = operation.slot;
        let send = QueuedSend {
            slot,
            envelope,
            buffer,
        };
        self.call(|it, shared| it.with_protocols(shared, |protocols, _| protocols.queue(send)));
        Some(operation)
    }

    pub fn receive(&mut self, wanted: impl Into<Match>, len: usize) -> Receive {
        let room = vec![0; len].leak();
        // SAFETY: the bytes are never freed, and tests read them only between calls.
        let buffer = unsafe { Incoming::new(room.as_mut_ptr(), len) };
        let (source, wanted) = (Some(PEER), wanted.into());
        let filter = Filter { source, wanted };
        self.call(|channel, shared| {
            let operation = shared.requests.begin_receive(buffer, Notify::Hold).unwrap();
            let posting = shared.matcher.posting(filter);
            let to = Recipient::Receive(operation.slot, Some(posting));
            match shared.matcher.take_waiting(&filter) {
                None => shared.matcher.post(operation.slot, filter),
                Some(arrival) => {
                    let rest =
                        protocol::hand_over(to, arrival, &mut shared.requests, &mut shared.pool);
                    rest.inspect(|arrival| channel.fetch(to, arrival, shared));
                }
            }
            Receive(operation, buffer)
        })
    }

    pub fn outcome(&mut self, operation: Operation) -> Option<Outcome> {
        self.shared.requests.take(operation)
    }

    /// The next message, which must be waiting whole.
    pub fn take(&mut self, len: usize) -> (u64, Vec<u8>) {
        let mut receive = self.receive(Match::any_tag(), len);
        let message = self.outcome(receive.0).unwrap().unwrap().unwrap();
        (message.tag, receive.bytes())
    }

    pub fn handle(&mut self, path: PathId, bytes: &[u8]) {
        if let Ok(wire::Frame::Numbered(frame)) = wire::Frame::parse(bytes)
            && let Ok(Body::Message(envelope, payload)) = Body::parse(frame.packet)
            && let Some(word) = bytes
                .first_chunk()
                .map(|it| ShortWord(u64::from_le_bytes(*it)))
            && self.fast.link() == link(path)
            && self
                .fast
                .predicts(word, (false, word.context()), payload.len())
        {
            self.fast.received(word, payload.len());
            self.fast_frames.1 += 1;
            let it = &mut self.shared;
            let (matcher, requests) = (&mut it.matcher, &mut it.requests);
            protocol::deliver(PEER, &envelope, payload, matcher, requests, &mut it.pool);
        } else if self.channel.route()[path].link().is_some() {
            self.call(|channel, shared| {
                channel::inbound::handle_frame(channel, path, bytes, shared)
            });
        }
    }

    pub fn status(&mut self) -> PeerStatus {
        self.call(|channel, shared| channel.status(&Script::default(), shared))
    }

    pub fn events(&mut self) -> Vec<EventKind> {
        let events = std::iter::from_fn(|| self.shared.reporter.events.next_event(false));
        events.map(|event| event.kind).collect()
    }

    fn tick(&mut self, now: Time) {
        self.shared.now = now;
        self.call(|channel, shared| channel.handle_timeout(&Script::default(), shared));
    }
}

pub(crate) struct Pair {
    pub a: Side,
    pub b: Side,
    pub now: Time,
}

impl Pair {
    /// Connected on both paths, of which the first is the better.
    pub fn new() -> Self {
        Self::with_budget(1 << 30)
    }

    pub fn with_budget(budget: u64) -> Self {
        let (a, b, now) = (Side::new(0, budget), Side::new(1, budget), Time::ZERO);
        let mut pair = Self { a, b, now };
        pair.exchange();
        pair
    }

    /// Stalls a path in both directions, or lets it go on.
    pub fn stall(&mut self, path: PathId, stalled: bool) {
        (self.a.wire(path).stalled, self.b.wire(path).stalled) = (stalled, stalled);
    }

    /// Delivers frames until none can move. No time passes.
    pub fn exchange(&mut self) {
        while carry(&mut self.a, &mut self.b) | carry(&mut self.b, &mut self.a) {}
    }

    /// Lets time pass a millisecond at a time, or a hundredth of it if that is longer.
    pub fn run_for(&mut self, time: Duration) {
        let (end, step) = (self.now + time, (time / 100).max(Duration::from_millis(1)));
        while self.now < end {
            self.exchange();
            self.now += step;
            self.a.tick(self.now);
            self.b.tick(self.now);
        }
        self.exchange();
    }
}

/// Delivers what one side has sent so far. False if that is nothing.
pub(crate) fn carry(from: &mut Side, to: &mut Side) -> bool {
    let mut moved = false;
    for path in (0..2)
        .filter(|path| !from.io.0[*path].stalled)
        .collect::<Vec<_>>()
    {
        for frame in std::mem::take(&mut from.wire(path).frames) {
            to.handle(path, &frame);
            moved = true;
        }
    }
    moved
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
