//! The module: the calls of the transport contract, passed on to the parts that do the work.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use bml_host::Process;
use btl_core::{
    Class, Conn, Depth, Dial, EndpointId, Event, Fault, Frame, Module, ModuleInfo, Read, Readiness,
    Region, RegionId, RemoteKey, Sent, ShortHeader, Sink, Taken,
};
use slab::Slab;

use crate::acceptor::{Accepted, Acceptor, Caller};
use crate::barriers::Barriers;
use crate::bell;
use crate::connection::{Connection, NotSent, Segment, TINY_PAYLOAD};
use crate::control::{Action, Control};
use crate::memory::SHORT_COPY;
use crate::page::{OwnPage, PeerPage};
use crate::params::Settings;
use crate::poller::{Poller, Token};
use crate::regions::Regions;
use crate::timers::Timers;
use crate::watchlist::WatchList;

/// Reads are turned away as busy while this many events wait for a poll.
const MAX_EVENTS: usize = 1024;
/// Besides a [`ShortHeader`], the length of header that has a quick way into the ring.
const LONG_HEADER: usize = 24;
// Bounds on the work of one full poll.
const SOCKETS_PER_POLL: usize = 256;
const ACCEPTS_PER_POLL: usize = 256;
const MESSAGES_PER_SOCKET: usize = 256;

pub(crate) struct SmModule {
    connections: Slab<Connection>,
    watched: WatchList,
    events: VecDeque<Event>,
    page: OwnPage,
    barriers: Barriers,
    /// How much more the outgoing rings may grow.
    allowance: usize,
    acceptor: Acceptor,
    poller: Poller,
    regions: Regions,
    timers: Timers,
    settings: Settings,
    owner: Process,
}

fn conn_of(index: usize) -> Conn {
    Conn(index as u32)
}

fn concerns(event: &Event, subject: Conn) -> bool {
    matches!(event,
        Event::Incoming { conn, .. }
        | Event::Connected(conn)
        | Event::Writable(conn)
        | Event::ReadDone { conn, .. }
        | Event::ReadRefused { conn, .. }
        | Event::Broken(conn, _) if *conn == subject)
}

/// Connections beginning and ending, and all else that needs a system call.
impl SmModule {
    pub(crate) fn open(endpoint: EndpointId, settings: Settings) -> Result<Self, Fault> {
        let (poller, page) = (Poller::new()?, OwnPage::new()?);
        Ok(Self {
            connections: Slab::new(),
            watched: WatchList::default(),
            events: VecDeque::new(),
            acceptor: Acceptor::open(endpoint, &poller)?,
            poller,
            regions: Regions::new(page.bell().page().clone()),
            page,
            barriers: Barriers::new(settings.membarrier),
            allowance: settings.growth_limit,
            timers: Timers::new(Instant::now()),
            settings,
            owner: Process::current(),
        })
    }

    fn insert(&mut self, segment: Segment, control: Control) -> usize {
        self.watched.reserve(self.connections.len() + 1);
        let nontemporal = self.settings.nontemporal;
        (self.connections).insert(Connection::new(
            segment,
            control,
            &self.barriers,
            nontemporal,
        ))
    }

    fn admit(&mut self, caller: Caller) {
        let conn = conn_of(self.connections.vacant_key());
        let greeting = caller.greeting;
        match self.attach(conn, caller) {
            Ok(()) => self.events.push_back(Event::Incoming {
                conn,
                greeting,
                return_address: None,
            }),
            Err(fault) => bml_host::log_later!(DEBUG, "sm turned a caller away: {fault}"),
        }
    }

    fn attach(&mut self, conn: Conn, caller: Caller) -> Result<(), Fault> {
        let [page, rings] = &caller.files[..] else {
            return Err(Fault::failed("its hello came without memory"));
        };
        let page = PeerPage::attach(page, caller.introduction)?;
        let segment = Segment::attach(rings.as_fd())?;
        let control = Control::incoming(conn.0, caller.socket, caller.process, page, &self.poller)?;
        self.insert(segment, control);
        Ok(())
    }

    /// Does what a connection's socket calls for.
    fn act(&mut self, index: usize, action: Action) {
        let connection = &mut self.connections[index];
        match action {
            Action::Nothing => {}
            Action::Open => {
                connection.open();
                self.watched.add(index, connection);
                self.events.push_back(Event::Connected(conn_of(index)));
            }
            Action::Watch => self.watched.add(index, connection),
            Action::Retry => self.timers.retry(index),
            Action::Restart(reads) => {
                let ended = |read| connection.read(conn_of(index), read);
                self.events.extend(reads.into_iter().filter_map(ended));
            }
            Action::HungUp => {
                let announced = connection.was_closed_by_peer();
                let control = connection.control();
                let action = control.explain_hang_up(announced, &self.poller, Instant::now());
                self.act(index, action);
            }
            Action::AwaitExit => {
                connection.stop_sending(None);
                self.watched.add(index, connection);
                self.timers.retry(index);
            }
            Action::Drain(fault) => {
                connection.control().end(&self.poller);
                connection.stop_sending(Some(fault));
                self.watched.add(index, connection);
            }
            Action::Fail(fault) => {
                connection.control().end(&self.poller);
                connection.close(&mut self.allowance);
                self.events.push_back(Event::Broken(conn_of(index), fault));
            }
        }
    }

    fn poll_sockets(&mut self, now: Instant) {
        let mut space = [MaybeUninit::uninit(); SOCKETS_PER_POLL];
        for token in self.poller.ready(&mut space) {
            match token {
                Token::Listener => self.accept_callers(now),
                Token::Pending(fd) => match self.acceptor.read_pending(&self.poller, fd, now) {
                    Some(Accepted::Caller(caller)) => self.admit(caller),
                    Some(Accepted::OutOfDescriptors) => self.events.push_back(Event::Exhausted),
                    _ => {}
                },
                Token::Connection(index) => self.read_socket(index as usize),
            }
        }
    }

    fn accept_callers(&mut self, now: Instant) {
        for tried in 0..ACCEPTS_PER_POLL {
            match self.acceptor.accept(&self.poller, tried == 0, now) {
                Accepted::Caller(caller) => self.admit(caller),
                Accepted::NoCallerYet => {}
                Accepted::Nothing => return,
                Accepted::OutOfDescriptors => return self.events.push_back(Event::Exhausted),
            }
        }
    }

    fn read_socket(&mut self, index: usize) {
        for _ in 0..MESSAGES_PER_SOCKET {
            let connection = self.connections.get_mut(index);
            match connection.and_then(|it| it.control().receive(&mut self.regions)) {
                Some(action) => self.act(index, action),
                None => return,
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let own = self.timers.deadline(!self.connections.is_empty());
        own.into_iter().chain(self.acceptor.deadline()).min()
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.acceptor.handle_timeout(&self.poller, now);
        for index in self.timers.due_retries(now) {
            let control = self.connections[index].control();
            let action = control.retry(&self.page, &mut self.regions, now);
            self.act(index, action);
        }
        let Some(inspection) = self.timers.due_inspection(now, self.connections.capacity()) else {
            return;
        };
        for index in inspection.rings {
            if let Some(connection) = self.connections.get_mut(index).filter(|it| it.is_open()) {
                connection.shrink_if_idle(&mut self.allowance);
                // Any peer can damage the bell, and so lose another's call.
                if connection.has_work() {
                    self.watched.add(index, connection);
                }
            }
        }
        for index in inspection.processes {
            if let Some(connection) = self.connections.get_mut(index).filter(|it| it.is_open()) {
                let action = connection.control().check_process();
                self.act(index, action);
            }
        }
    }
}

/// The data path. What is rare stays out of line, so that the rest needs no stack frame.
impl SmModule {
    /// Sends a frame that is within these bounds, and leaves any other to `otherwise`. A frame goes
    /// down a chain of these, from the tightest bounds to none.
    #[inline(always)]
    fn send_or<const HEADER: usize, const PAYLOAD: usize>(
        &mut self,
        conn: Conn,
        frame: &Frame<'_>,
        otherwise: impl FnOnce(&mut Self) -> Sent,
    ) -> Sent {
        if frame.header.len() != HEADER || frame.payload.len() > PAYLOAD {
            return otherwise(self);
        }
        let Some(connection) = self.connections.get_mut(conn.0 as usize) else {
            return Sent::Busy;
        };
        if !connection.try_send::<HEADER, PAYLOAD>(frame) {
            return otherwise(self);
        }
        if connection.peer_is_watching() {
            return Sent::Yes;
        }
        announce(connection)
    }

    #[inline(never)]
    fn send_wider(&mut self, conn: Conn, frame: &Frame<'_>) -> Sent {
        self.send_or::<LONG_HEADER, SHORT_COPY>(conn, frame, |it| it.send_any(conn, frame))
    }

    #[inline(never)]
    fn send_short_wider(&mut self, conn: Conn, header: ShortHeader, payload: &[u8]) -> Sent {
        let bytes = header.to_bytes();
        let frame = short_frame(&bytes, header, payload);
        self.send_or::<{ ShortHeader::LEN }, SHORT_COPY>(conn, &frame, |it| {
            it.send_short_any(conn, header, payload)
        })
    }

    #[inline(never)]
    fn send_any(&mut self, conn: Conn, frame: &Frame<'_>) -> Sent {
        self.send_inline(conn, frame)
    }

    #[inline(never)]
    fn send_short_any(&mut self, conn: Conn, header: ShortHeader, payload: &[u8]) -> Sent {
        self.send_inline(conn, &short_frame(&header.to_bytes(), header, payload))
    }

    #[inline(always)]
    fn send_inline(&mut self, conn: Conn, frame: &Frame<'_>) -> Sent {
        let index = conn.0 as usize;
        let Some(connection) = self.connections.get_mut(index) else {
            return Sent::Busy;
        };
        match connection.send(frame, &mut self.allowance, &self.barriers) {
            Ok(()) => return Sent::Yes,
            Err(NotSent::Full) => self.watched.add(index, connection),
            Err(NotSent::NotOpen) => {}
            Err(NotSent::Broken(fault)) => self.act(index, Action::Fail(fault)),
        }
        Sent::Busy
    }

    #[inline(never)]
    fn receive_any(&mut self, conn: Conn, expected: ShortHeader, room: &mut [u8]) -> Option<Taken> {
        let connection = self.connections.get_mut(conn.0 as usize)?;
        match connection.take(expected, room)? {
            taken if connection.is_at_checkpoint() => self.pass_checkpoint(conn, taken),
            taken => Some(taken),
        }
    }

    #[cold]
    #[inline(never)]
    fn pass_checkpoint(&mut self, conn: Conn, taken: Taken) -> Option<Taken> {
        self.connections[conn.0 as usize].pass_checkpoint(&self.barriers);
        // Hidden from the optimizer, which would otherwise make its callers keep a stack frame.
        std::hint::black_box(Some(taken))
    }

    /// Everything that comes before the rings in a poll. True if it reported anything.
    #[inline(never)]
    fn poll_control(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        self.page.wake();
        if depth == Depth::Full {
            let now = Instant::now();
            self.poll_sockets(now);
            self.handle_timeout(now);
        }
        if self.page.bell().has_rung() {
            self.page.bell().take(|bit| {
                for index in (bit..self.connections.capacity()).step_by(bell::BITS) {
                    if let Some(connection) = self.connections.get_mut(index) {
                        self.watched.add(index, connection);
                    }
                }
            });
        }
        self.report(sink)
    }

    fn report(&mut self, sink: &mut dyn Sink) -> bool {
        let any = !self.events.is_empty();
        self.events.drain(..).for_each(|event| sink.event(event));
        any
    }

    #[inline(always)]
    fn needs_attention(&self) -> bool {
        self.page.is_asleep() || self.page.bell().has_rung() || !self.events.is_empty()
    }

    #[inline(never)]
    fn poll_all(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        // Events go first, because `Connected` must precede a connection's frames.
        let mut delivered =
            (depth == Depth::Full || self.needs_attention()) && self.poll_control(sink, depth);
        let (mut at, mut prune) = (0, false);
        while let Some(index) = self.watched.get(at) {
            let connection = &mut self.connections[index];
            if connection.has_work() {
                delivered |= self.serve(index, sink);
            } else {
                connection.warm();
                prune |= self.watched.note_idle(connection);
            }
            at += 1;
        }
        if prune {
            (self.watched).prune(&mut self.connections, &mut self.barriers);
        }
        delivered
    }

    /// Serves a connection that has work, and returns true as a poll then does.
    #[inline(never)]
    fn serve(&mut self, index: usize, sink: &mut dyn Sink) -> bool {
        let connection = &mut self.connections[index];
        match connection.serve(conn_of(index), sink, &self.barriers) {
            Ok(()) => true,
            Err(fault) => {
                self.act(index, Action::Fail(fault));
                self.report(sink)
            }
        }
    }
}

#[inline(always)]
fn short_frame<'a>(bytes: &'a [u8], header: ShortHeader, payload: &'a [u8]) -> Frame<'a> {
    Frame {
        header: bytes,
        payload,
        class: Class::Kept(header.number()),
    }
}

#[inline(never)]
fn announce(connection: &Connection) -> Sent {
    connection.announce();
    // Hidden from the optimizer, which would otherwise make its callers keep a stack frame.
    std::hint::black_box(Sent::Yes)
}

impl Module for SmModule {
    fn info(&self) -> &ModuleInfo {
        &self.settings.info
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        let conn = conn_of(self.connections.vacant_key());
        let (segment, file) = Segment::create(self.settings.region)?;
        let mut control = Control::dial(conn.0, dial, file, &self.poller)?;
        let action = control.introduce(&self.page);
        let index = self.insert(segment, control);
        self.act(index, action);
        Ok(conn)
    }

    fn accept(&mut self, conn: Conn) {
        if let Some(connection) = self.connections.get_mut(conn.0 as usize) {
            let action = connection.control().accept(&self.page);
            self.act(conn.0 as usize, action);
        }
    }

    fn close(&mut self, conn: Conn) {
        let index = conn.0 as usize;
        let Some(mut connection) = self.connections.try_remove(index) else {
            return;
        };
        connection.control().end(&self.poller);
        connection.close(&mut self.allowance);
        self.watched.forget(index);
        self.timers.forget(index);
        self.events.retain(|event| !concerns(event, conn));
    }

    // Nothing is gained by holding a frame back, so `gather` is ignored.
    fn send(&mut self, conn: Conn, frame: Frame<'_>, _gather: bool) -> Sent {
        self.send_or::<LONG_HEADER, TINY_PAYLOAD>(conn, &frame, |it| it.send_wider(conn, &frame))
    }

    fn send_short(&mut self, conn: Conn, header: ShortHeader, payload: &[u8]) -> Sent {
        // As for a receive, a length that the compiler knows makes the record's header a constant.
        if payload.len() != TINY_PAYLOAD {
            return self.send_short_wider(conn, header, payload);
        }
        let bytes = header.to_bytes();
        let frame = short_frame(&bytes, header, payload);
        self.send_or::<{ ShortHeader::LEN }, TINY_PAYLOAD>(conn, &frame, |it| {
            it.send_short_wider(conn, header, payload)
        })
    }

    fn release(&mut self, conn: Conn, next: u32) {
        if let Some(connection) = self.connections.get_mut(conn.0 as usize) {
            connection.release(next);
        }
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        if let Some(connection) = self.connections.get_mut(conn.0 as usize) {
            connection.salvage(each);
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        if depth == Depth::Full || self.watched.len() > 1 || self.needs_attention() {
            return self.poll_all(sink, depth);
        }
        let Some(index) = self.watched.get(0) else {
            return false;
        };
        let connection = &mut self.connections[index];
        if connection.has_work() {
            return self.serve(index, sink);
        }
        connection.warm();
        false
    }

    fn peek(&mut self, conn: Conn) -> Option<&[u8]> {
        if !self.events.is_empty() {
            return None;
        }
        self.connections.get_mut(conn.0 as usize)?.peek()
    }

    fn receive_short(
        &mut self,
        conn: Conn,
        expected: ShortHeader,
        room: &mut [u8],
    ) -> Option<Taken> {
        let Some(connection) = self.connections.get_mut(conn.0 as usize) else {
            return self.receive_any(conn, expected, room);
        };
        match connection.take_tiny(expected, room) {
            None => self.receive_any(conn, expected, room),
            Some(taken) if connection.is_at_checkpoint() => self.pass_checkpoint(conn, taken),
            taken => taken,
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn prepare_wait(&mut self) -> Readiness {
        let idle = self.events.is_empty()
            && (self.watched).clear(&mut self.connections, &mut self.barriers)
            && self.page.sleep();
        match self.deadline() {
            _ if !idle => Readiness::Ready,
            Some(deadline) => Readiness::IdleFor(deadline.duration_since(Instant::now())),
            None => Readiness::Idle,
        }
    }

    fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        if !self.settings.single_copy {
            return Err(Fault::failed("btl_sm_single_copy is off"));
        }
        self.regions.register(region)
    }

    fn deregister(&mut self, region: RegionId) {
        for index in self.regions.withdraw(region) {
            // The knock makes the peer unmap the buffer, and so let go of its file.
            if let Some(connection) = self.connections.get_mut(index).filter(|it| it.is_open()) {
                connection.control().knock();
            }
        }
    }

    fn read(&mut self, conn: Conn, read: Read) -> Sent {
        let connection = self.connections.get_mut(conn.0 as usize);
        let Some(connection) = connection.filter(|it| it.is_open()) else {
            return Sent::Busy;
        };
        if self.events.len() >= MAX_EVENTS {
            if !self.events.contains(&Event::Writable(conn)) {
                self.events.push_back(Event::Writable(conn));
            }
            return Sent::Busy;
        }
        let token = read.token;
        self.events.extend(match self.settings.single_copy {
            true => connection.read(conn, read),
            false => Some(Event::ReadRefused { conn, token }),
        });
        if self.settings.info.limits.read_transient_from.is_some() {
            connection.control().warn_if_attach_is_denied();
        }
        Sent::Yes
    }
}

impl Drop for SmModule {
    fn drop(&mut self) {
        // In a forked child, the sockets are closed and the mappings are absent.
        if !self.owner.is_current() {
            return;
        }
        self.acceptor.close();
        self.regions.withdraw_all();
        for (_, connection) in &mut self.connections {
            connection.close(&mut self.allowance);
        }
    }
}
