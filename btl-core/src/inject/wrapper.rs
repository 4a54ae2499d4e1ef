//! A module around a module, which fails on a schedule.
//!
//! A stall works by not polling the inner module, so what arrives waits in the transport's own
//! bounded buffers and no sender is told that it was received. A peer's reads of this process's
//! memory need no poll, so they go on; to stall them, stall the peer too.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use bml_host::Descriptor;
use rustix::event::epoll;

use super::connection::Connection;
use super::connections::Connections;
use super::entry::{ADD_PROCS, RESET, injected};
use super::renumber::Renumber;
use super::schedule::{Change, Phase, Schedule};
use crate::{
    Class, Conn, Depth, Dial, Event, Fault, Frame, Module, ModuleInfo, Read, Readiness, Region,
    RegionId, RemoteKey, Sent, ShortHeader, Sink, Taken,
};

/// One of the ways in which a module ends a connection.
type Ending = fn(&mut dyn Module, Conn);

pub(super) struct Faulty {
    /// Shows the inner descriptor except during a stall, when unpolled work would make it spin.
    gate: Option<Descriptor>,
    inner: Box<dyn Module>,
    schedule: Schedule,
    connections: Connections,
    /// Inner connections that are closed when the stall ends, so that the peer learns no sooner.
    closing: Vec<(Conn, Ending)>,
    /// How many registrations there are. A peer could read them through a connection in `closing`.
    regions: usize,
    /// A stall has left something to pass on.
    backlog: bool,
    events: Vec<Event>,
}

impl Faulty {
    pub(super) fn new(inner: Box<dyn Module>, schedule: Schedule) -> Self {
        let mut faulty = Self {
            gate: None,
            inner,
            schedule,
            connections: Connections::default(),
            closing: Vec::new(),
            regions: 0,
            backlog: false,
            events: Vec::new(),
        };
        if faulty.schedule.ever_stalls() && faulty.inner.descriptor().is_some() {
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
        let Change { from, to, reset } = self.schedule.advance();
        if reset {
            self.connections.reset(&mut *self.inner, &mut self.events);
        }
        if to == Phase::Stalled && from != to {
            self.inner.flush();
            self.set_gate(false);
        } else if from == Phase::Stalled && from != to {
            self.set_gate(true);
            self.backlog = true;
            self.finish_closing();
        }
        to
    }

    fn end(&mut self, conn: Conn, end: Ending) {
        let phase = self.advance();
        self.events.retain(
            |event| !matches!(event, Event::Broken(of, _) | Event::Writable(of) if *of == conn),
        );
        let Some(connection) = self.connections.remove(conn) else {
            return;
        };
        // Only a real close fences reads, ours or the peer's.
        let can_wait = !connection.is_reading() && self.regions == 0;
        match connection.inner() {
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

    /// Passes on, late, what a stall held back.
    fn catch_up(&mut self) {
        if self.backlog {
            self.backlog = self
                .connections
                .catch_up(&mut *self.inner, &mut self.events);
        }
    }

    /// The inner connection, if frames can go straight to it.
    fn clear_path(&mut self, conn: Conn) -> Option<Conn> {
        let working = self.advance() == Phase::Working;
        self.connections.get(conn)?.clear_path().filter(|_| working)
    }

    /// The inner connection, if its frames may be had without a poll.
    fn direct(&mut self, conn: Conn) -> Option<Conn> {
        let is_clear = self.advance() == Phase::Working && !self.backlog && self.events.is_empty();
        self.connections.inner(conn).filter(|_| is_clear)
    }
}

impl Module for Faulty {
    fn info(&self) -> &ModuleInfo {
        self.inner.info()
    }

    fn activate(&mut self) -> Result<(), Fault> {
        if self.schedule.fails_add_procs() {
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
            Phase::Stalled => Ok(self.connections.insert(Connection::deferred(dial))),
            Phase::Working => {
                let inner = self.inner.connect(dial)?;
                Ok(self.connections.insert(Connection::new(inner)))
            }
        }
    }

    fn accept(&mut self, conn: Conn) {
        let phase = self.advance();
        if let Some(connection) = self.connections.get(conn) {
            connection.accept(&mut *self.inner, phase);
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
        let inner = self.connections.inner(conn);
        inner.map_or(Duration::ZERO, |inner| self.inner.round_trip(inner))
    }

    fn host_answers(&self, conn: Conn) -> Option<bool> {
        match self.connections.inner(conn) {
            Some(inner) if self.schedule.phase() == Phase::Working => {
                self.inner.host_answers(inner)
            }
            _ => Some(false),
        }
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        let phase = self.advance();
        match self.connections.get(conn) {
            Some(connection) => connection.send(&mut *self.inner, phase, frame, gather),
            None => Sent::Busy,
        }
    }

    fn send_short(&mut self, conn: Conn, header: ShortHeader, payload: &[u8]) -> Sent {
        if let Some(inner) = self.clear_path(conn) {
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
        if let Some(inner) = self.clear_path(conn) {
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
        if let Some(connection) = self.connections.get(conn) {
            connection.release(&mut *self.inner, next);
        }
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        if let Some(connection) = self.connections.get(conn) {
            connection.salvage(&mut *self.inner, each);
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
        let mut renumber = Renumber::new(sink, &mut self.connections, phase == Phase::Reset);
        let delivered = self.inner.poll(&mut renumber, depth);
        for conn in renumber.into_refused() {
            self.inner.close(conn);
        }
        reported || delivered
    }

    fn peek(&mut self, conn: Conn) -> Option<&[u8]> {
        let inner = self.direct(conn)?;
        self.inner.peek(inner)
    }

    fn receive_short(
        &mut self,
        conn: Conn,
        expected: ShortHeader,
        room: &mut [u8],
    ) -> Option<Taken> {
        let inner = self.direct(conn)?;
        self.inner.receive_short(inner, expected, room)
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
        match (inner, self.schedule.until_next_change()) {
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
        match self.connections.get(conn) {
            Some(connection) => connection.read(&mut *self.inner, phase, read),
            None => Sent::Busy,
        }
    }

    fn finalize(self: Box<Self>) -> Result<(), Fault> {
        self.inner.finalize()
    }
}
