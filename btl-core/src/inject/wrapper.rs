//! A module around a module, which fails on a schedule.
//!
//! A stall works by not polling the inner module, so what arrives waits in the transport's own
//! bounded buffers and no sender is told that it was received. What no wrapper can stop is a peer
//! reading this process's memory without its help; to stall those reads, stall the peer too.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use bml_host::Descriptor;
use rustix::event::epoll;

use super::links::{Links, Opening, Renumber};
use super::plan::{ADD_PROCS, RESET, Window};
use super::{Injections, injected};
use crate::{
    Class, Conn, Depth, Dial, Event, Fault, Frame, Module, ModuleInfo, Read, Readiness, Region,
    RegionId, RemoteKey, Sent, ShortHeader, Sink,
};

/// When each point fires on one module.
pub(super) struct Schedule {
    pub(super) add_procs: Vec<Window>,
    pub(super) reset: Vec<Window>,
    pub(super) stall: Vec<Window>,
}

impl Schedule {
    pub(super) fn is_empty(&self) -> bool {
        self.add_procs.is_empty() && self.reset.is_empty() && self.stall.is_empty()
    }

    fn phase(&self, now: Duration) -> Phase {
        if self.reset.iter().any(|window| window.contains(now)) {
            Phase::Reset
        } else if self.stall.iter().any(|window| window.contains(now)) {
            Phase::Stalled
        } else {
            Phase::Working
        }
    }

    fn until_next_change(&self, now: Duration) -> Option<Duration> {
        (self.reset.iter().chain(&self.stall))
            .flat_map(|window| [Some(window.start), window.end])
            .flatten()
            .filter(|&edge| edge > now)
            .min()
            .map(|edge| edge - now)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    Reset,
    Stalled,
}

/// One of the ways in which a module ends a connection.
type Ending = fn(&mut dyn Module, Conn);

pub(super) struct Faulty {
    /// Shows the inner descriptor except during a stall, when unpolled work would make it spin.
    gate: Option<Descriptor>,
    inner: Box<dyn Module>,
    schedule: Schedule,
    clock: Injections,
    /// The clock's reading when `phase` was worked out.
    seen: Duration,
    phase: Phase,
    links: Links,
    /// Inner connections whose closing the peer may not see until the stall ends.
    closing: Vec<(Conn, Ending)>,
    /// Registrations that a peer could read through a connection that is not really closed.
    regions: usize,
    /// A stall has left something to pass on.
    backlog: bool,
    events: Vec<Event>,
}

impl Faulty {
    pub(super) fn new(inner: Box<dyn Module>, schedule: Schedule, clock: Injections) -> Self {
        let mut faulty = Self {
            gate: None,
            inner,
            schedule,
            seen: clock.elapsed(),
            clock,
            phase: Phase::Working,
            links: Links::default(),
            closing: Vec::new(),
            regions: 0,
            backlog: false,
            events: Vec::new(),
        };
        if !faulty.schedule.stall.is_empty() && faulty.inner.descriptor().is_some() {
            match Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)) {
                Ok(gate) => faulty.gate = Some(gate),
                Err(error) => faulty.fail("epoll_create", error),
            }
            faulty.set_gate(true);
        }
        faulty
    }

    fn fail(&mut self, call: &str, error: rustix::io::Errno) {
        self.events.push(Event::Failed(Fault::call(call, error)));
    }

    fn set_gate(&mut self, open: bool) {
        let (Some(gate), Some(inner)) = (&self.gate, self.inner.descriptor()) else {
            return;
        };
        let result = if open {
            let data = epoll::EventData::new_u64(0);
            epoll::add(gate, inner, data, epoll::EventFlags::IN)
        } else {
            epoll::delete(gate, inner)
        };
        if let Err(error) = result {
            self.fail("epoll_ctl", error);
        }
    }

    /// Acts on whatever the schedule holds between the last call and now.
    fn advance(&mut self) -> Phase {
        let now = self.clock.elapsed();
        let before = std::mem::replace(&mut self.seen, now);
        let phase = self.schedule.phase(now);
        // A short reset may begin and end between two calls.
        let began = |window: &Window| before < window.start && window.start <= now;
        if (phase == Phase::Reset && self.phase != phase) || self.schedule.reset.iter().any(began) {
            self.reset();
        }
        if phase == Phase::Stalled && self.phase != phase {
            self.inner.flush();
            self.set_gate(false);
        } else if self.phase == Phase::Stalled && self.phase != phase {
            self.set_gate(true);
            self.backlog = true;
            self.finish_closing();
        }
        self.phase = phase;
        phase
    }

    fn end(&mut self, conn: Conn, end: Ending) {
        let phase = self.advance();
        self.events.retain(
            |event| !matches!(event, Event::Broken(of, _) | Event::Writable(of) if *of == conn),
        );
        let Some(link) = self.links.remove(conn) else {
            return;
        };
        // Only a real close fences reads, ours or the peer's.
        let can_wait = link.reads == 0 && self.regions == 0;
        match link.inner {
            Some(inner) if phase == Phase::Stalled && can_wait => self.closing.push((inner, end)),
            Some(inner) => end(&mut *self.inner, inner),
            None => {}
        }
    }

    fn finish_closing(&mut self) {
        for (conn, end) in self.closing.drain(..) {
            end(&mut *self.inner, conn);
        }
    }

    fn reset(&mut self) {
        self.links.outer.clear();
        for conn in self.links.conns() {
            let Some(link) = self.links.get(conn) else {
                continue;
            };
            link.opening = None;
            if let Some(inner) = link.inner.take() {
                link.held.adopt(&mut *self.inner, inner);
                self.inner.abort(inner);
            }
            if !std::mem::replace(&mut link.broken, true) {
                self.events.push(Event::Broken(conn, injected(RESET)));
            }
        }
    }

    /// Passes on, late, what a stall held back.
    fn catch_up(&mut self) {
        if !std::mem::take(&mut self.backlog) {
            return;
        }
        for conn in self.links.conns() {
            let Some(link) = self.links.get(conn).filter(|link| !link.broken) else {
                continue;
            };
            match (link.opening.take(), link.inner) {
                (Some(Opening::Dial(endpoint, address, greeting)), _) => {
                    match self.inner.connect(Dial::new(endpoint, &address, greeting)) {
                        Ok(inner) => {
                            link.inner = Some(inner);
                            self.links.outer.insert(inner, conn);
                        }
                        Err(fault) => {
                            link.broken = true;
                            self.events.push(Event::Broken(conn, fault));
                        }
                    }
                }
                (Some(Opening::Accept), Some(inner)) => self.inner.accept(inner),
                (None, Some(inner)) => {
                    link.reads += link.held.deliver(&mut *self.inner, inner);
                    if !link.held.is_empty() {
                        self.backlog = true;
                    } else if std::mem::take(&mut link.blocked) {
                        self.events.push(Event::Writable(conn));
                    }
                }
                (_, None) => {}
            }
        }
    }
}

impl Module for Faulty {
    fn info(&self) -> &ModuleInfo {
        self.inner.info()
    }

    fn activate(&mut self) -> Result<(), Fault> {
        let now = self.clock.elapsed();
        if self.schedule.add_procs.iter().any(|w| w.contains(now)) {
            return Err(injected(ADD_PROCS));
        }
        self.inner.activate()
    }

    fn reaches(&mut self, remote: &ModuleInfo) -> bool {
        self.inner.reaches(remote)
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        match self.advance() {
            Phase::Reset => Err(injected(RESET)),
            Phase::Stalled => {
                let opening = Opening::Dial(dial.endpoint, dial.address.clone(), dial.greeting);
                Ok(self.links.insert(None, Some(opening)))
            }
            Phase::Working => {
                let inner = self.inner.connect(dial)?;
                Ok(self.links.insert(Some(inner), None))
            }
        }
    }

    fn accept(&mut self, conn: Conn) {
        let phase = self.advance();
        let Some(link) = self.links.get(conn) else {
            return;
        };
        match link.inner {
            Some(_) if phase == Phase::Stalled => link.opening = Some(Opening::Accept),
            Some(inner) => self.inner.accept(inner),
            None => {}
        }
    }

    fn close(&mut self, conn: Conn) {
        self.end(conn, |module, conn| module.close(conn));
    }

    fn abort(&mut self, conn: Conn) {
        self.end(conn, |module, conn| module.abort(conn));
    }

    fn disown(&mut self, conn: Conn) {
        self.end(conn, |module, conn| module.disown(conn));
    }

    fn round_trip(&self, conn: Conn) -> Duration {
        let inner = self.links.inner(conn);
        inner.map_or(Duration::ZERO, |inner| self.inner.round_trip(inner))
    }

    fn host_answers(&self, conn: Conn) -> Option<bool> {
        match self.links.inner(conn) {
            Some(inner) if self.phase == Phase::Working => self.inner.host_answers(inner),
            _ => Some(false),
        }
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        let phase = self.advance();
        let Some(link) = self.links.get(conn).filter(|link| !link.broken) else {
            return Sent::Busy;
        };
        let sent = match link.inner {
            Some(_) if phase == Phase::Stalled => link.held.take_frame(frame),
            Some(inner) if link.held.is_empty() || frame.class == Class::Control => {
                return self.inner.send(inner, frame, gather);
            }
            _ => Sent::Busy,
        };
        link.blocked |= sent == Sent::Busy;
        sent
    }

    fn send_short(&mut self, conn: Conn, header: ShortHeader, payload: &[u8]) -> Sent {
        if self.advance() == Phase::Working
            && let Some(link) = self.links.get(conn).filter(|link| !link.broken)
            && let Some(inner) = link.inner
            && link.held.is_empty()
        {
            return self.inner.send_short(inner, header, payload);
        }
        let frame = Frame {
            header: &header.to_bytes(),
            payload,
            class: Class::Kept(header.number()),
        };
        self.send(conn, frame, false)
    }

    fn send_batch(&mut self, conn: Conn, frames: &[Frame<'_>]) -> usize {
        if self.advance() == Phase::Working
            && let Some(link) = self.links.get(conn)
            && let Some(inner) = link.inner
            && link.held.is_empty()
        {
            return self.inner.send_batch(inner, frames);
        }
        frames
            .iter()
            .take_while(|frame| self.send(conn, **frame, false) == Sent::Yes)
            .count()
    }

    fn flush(&mut self) {
        if self.advance() != Phase::Stalled {
            self.catch_up();
            self.inner.flush();
        }
    }

    fn release(&mut self, conn: Conn, next: u32) {
        if let Some(link) = self.links.get(conn) {
            if let Some(inner) = link.inner {
                self.inner.release(inner, next);
            }
            link.held.release(next);
        }
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        if let Some(link) = self.links.get(conn) {
            if let Some(inner) = link.inner {
                self.inner.salvage(inner, each);
            }
            link.held.salvage(each);
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        let phase = self.advance();
        if phase != Phase::Stalled {
            self.catch_up();
        }
        let reported = !self.events.is_empty();
        self.events.drain(..).for_each(|event| sink.event(event));
        if phase == Phase::Stalled {
            return reported;
        }
        let mut unwanted = Vec::new();
        let mut renumber = Renumber {
            sink,
            links: &mut self.links,
            unwanted: (phase == Phase::Reset).then_some(&mut unwanted),
        };
        let delivered = self.inner.poll(&mut renumber, depth);
        for conn in unwanted {
            self.inner.close(conn);
        }
        reported || delivered
    }

    fn peek(&mut self, conn: Conn) -> Option<&[u8]> {
        if self.advance() != Phase::Working || self.backlog || !self.events.is_empty() {
            return None;
        }
        self.inner.peek(self.links.inner(conn)?)
    }

    // The schedule is not consulted: the frame has been seen, so it must not come again.
    fn consume(&mut self, conn: Conn) {
        if let Some(inner) = self.links.inner(conn) {
            self.inner.consume(inner);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.gate {
            Some(gate) => Some(gate.as_fd()),
            None => self.inner.descriptor(),
        }
    }

    fn prepare_wait(&mut self) -> Readiness {
        let inner = if self.advance() == Phase::Stalled {
            Readiness::Idle
        } else {
            self.catch_up();
            self.inner.prepare_wait()
        };
        if !self.events.is_empty() {
            return Readiness::Ready;
        }
        match (inner, self.schedule.until_next_change(self.seen)) {
            (Readiness::Idle, Some(change)) => Readiness::IdleFor(change),
            (Readiness::IdleFor(time), Some(change)) => Readiness::IdleFor(time.min(change)),
            _ => inner,
        }
    }

    fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        self.finish_closing();
        self.inner.register(region).inspect(|_| self.regions += 1)
    }

    fn deregister(&mut self, region: RegionId) {
        self.regions = self.regions.saturating_sub(1);
        self.inner.deregister(region);
    }

    fn read(&mut self, conn: Conn, read: Read) -> Sent {
        let phase = self.advance();
        let Some(link) = self.links.get(conn).filter(|link| !link.broken) else {
            return Sent::Busy;
        };
        let Some(inner) = link.inner else {
            return Sent::Busy;
        };
        if phase == Phase::Stalled {
            let sent = link.held.take_read(read);
            link.blocked |= sent == Sent::Busy;
            return sent;
        }
        let sent = self.inner.read(inner, read);
        link.reads += usize::from(sent == Sent::Yes);
        sent
    }

    fn finalize(self: Box<Self>) -> Result<(), Fault> {
        self.inner.finalize()
    }
}
