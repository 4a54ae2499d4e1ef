//! One connection: its opening, and the writing of its frames.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use bml_host::Descriptor;
use btl_core::framing::{self, BulkHead, Pool};
use btl_core::{Class, Conn, Event, Fault, FaultKind, Frame, Greeting, Sent, Sink};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::Shutdown;

use crate::log::Log;
use crate::params::Checksums;
use crate::receive::{ReceiveBuffer, Receiver};
use crate::socket::{Token, Watched, stream_fault};
use crate::wire::{self, ANSWER, HELLO, Hello, Verdict};

/// Batched frames are written once there are this many bytes, or this many frames.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_FRAMES: u32 = 512;
/// Behind a full socket, kept frames queue up to here, and control frames a good way further.
const KEPT_BACKLOG: usize = 256 << 10;
const CONTROL_BACKLOG: usize = 4 << 20;
/// A backstop: bml's credits keep a log far smaller.
const MAX_LOG: usize = 64 << 20;
/// The most blocks of the log, and the most bulk frames, in one write.
const BLOCKS_EACH_WRITE: usize = 16;
const BULK_EACH_WRITE: usize = 16;
/// A write takes no more frames once it has summed this much. The kernel then copies bytes that are
/// still in cache, and little is summed for a socket that turns out to be full.
const SUMMED_EACH_WRITE: usize = 256 << 10;

/// What the connections of one module have in common.
pub(crate) struct Resources {
    pub(crate) epoll: Descriptor,
    pub(crate) pool: Pool,
    pub(crate) buffer: ReceiveBuffer,
    pub(crate) checksums: Checksums,
    /// Connections that may hold batched frames.
    pub(crate) batched: Vec<Conn>,
    /// Connections that failed outside a poll, and are yet to be reported.
    pub(crate) failed: Vec<(Conn, Fault)>,
}

enum ConnectionState {
    /// Connecting, and then sending the rest of the hello.
    Dialling(SocketAddr, [u8; HELLO], usize),
    /// Reading the listener's answer.
    Waiting([u8; ANSWER], usize),
    /// Reported as incoming, and not yet accepted.
    Incoming,
    /// Open, as the next poll will report.
    Accepted,
    Open,
    /// A write failed. What arrived before that is delivered first, as it may be a goodbye.
    Failing(Fault),
    Broken,
}

pub(crate) struct Connection {
    conn: Conn,
    local: IpAddr,
    socket: Watched,
    state: ConnectionState,
    /// Whether its frames have checksums.
    checked: bool,
    log: Log,
    receiver: Receiver,
    batched_frames: u32,
    /// Whether it is in `Resources::batched`.
    listed: bool,
    /// Nothing is written until epoll reports room.
    full: bool,
    owes_writable: bool,
    /// Every poll reads it directly, so epoll need not watch for input.
    direct: bool,
}

impl Connection {
    /// `asked` says that the far end wants checksums.
    pub(crate) fn incoming(
        conn: Conn,
        socket: Watched,
        local: IpAddr,
        asked: bool,
        resources: &Resources,
    ) -> Self {
        let checked = asked || resources.checksums.are_wanted_on(local);
        Self {
            conn,
            local,
            socket,
            state: ConnectionState::Incoming,
            checked,
            log: Log::default(),
            receiver: Receiver::new(conn, &resources.buffer, checked),
            batched_frames: 0,
            listed: false,
            full: false,
            owes_writable: false,
            direct: false,
        }
    }

    pub(crate) fn dial(&mut self, resources: &mut Resources, to: SocketAddr, greeting: &Greeting) {
        let hello = Hello {
            wants_checksums: self.checked,
            greeting: *greeting,
        };
        self.state = ConnectionState::Dialling(to, hello.to_bytes(), 0);
        // Within one host the connection is already made.
        match self.send_hello() {
            Ok(()) => self.rewatch(resources),
            Err(fault) => self.fail(resources, fault),
        }
    }

    pub(crate) fn accept(&mut self, resources: &mut Resources) {
        if matches!(self.state, ConnectionState::Incoming) {
            self.state = ConnectionState::Accepted;
            let verdict = match self.checked {
                true => Verdict::AcceptedWithChecksums,
                false => Verdict::Accepted,
            };
            // A new socket's buffer always has room for these few bytes.
            match self.socket.send(&verdict.to_bytes()) {
                Ok(_) => self.rewatch(resources),
                Err(error) => self.fail(resources, stream_fault("send", error)),
            }
        }
    }

    /// The address of this end.
    pub(crate) fn local(&self) -> IpAddr {
        self.local
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, ConnectionState::Open)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full
    }

    pub(crate) fn set_direct(&mut self, resources: &mut Resources, direct: bool) {
        self.direct = direct;
        self.rewatch(resources);
    }

    fn rewatch(&mut self, resources: &mut Resources) {
        let interest = match self.state {
            ConnectionState::Dialling(..) | ConnectionState::Accepted => EventFlags::OUT,
            ConnectionState::Waiting(..) | ConnectionState::Failing(_) => EventFlags::IN,
            ConnectionState::Incoming | ConnectionState::Broken => EventFlags::empty(),
            ConnectionState::Open => {
                let mut interest = EventFlags::empty();
                interest.set(EventFlags::IN, !self.direct);
                interest.set(EventFlags::OUT, self.full);
                interest
            }
        };
        let token = Token::Connection(self.conn.0);
        if let Err(error) = self.socket.watch(&resources.epoll, token, interest) {
            self.fail(resources, Fault::call("epoll_ctl", error));
        }
    }

    /// Ends the connection, and leaves the report to the module.
    pub(crate) fn fail(&mut self, resources: &mut Resources, fault: Fault) {
        let fault = match std::mem::replace(&mut self.state, ConnectionState::Broken) {
            ConnectionState::Broken => return,
            ConnectionState::Failing(first) => first,
            _ => fault,
        };
        self.socket.unwatch(&resources.epoll);
        self.socket.reset();
        resources.failed.push((self.conn, fault));
    }

    /// Makes the close that follows a reset, after a last write.
    pub(crate) fn abort(&mut self, resources: &mut Resources) {
        self.flush(resources);
        self.socket.reset();
        self.state = ConnectionState::Broken;
    }

    pub(crate) fn disown(&self) {
        if matches!(self.state, ConnectionState::Incoming) {
            // If it fails, the dialler sees only that it was turned down.
            let _ = self.socket.send(&Verdict::Stranger.to_bytes());
        }
    }

    pub(crate) fn round_trip(&self) -> Duration {
        (self.socket.info()).map_or(Duration::ZERO, |info| info.round_trip())
    }

    pub(crate) fn losses(&self) -> Option<btl_core::Losses> {
        Some(self.socket.info()?.losses())
    }

    pub(crate) fn host_answers(&self) -> Option<bool> {
        match self.state {
            ConnectionState::Dialling(..)
            | ConnectionState::Failing(_)
            | ConnectionState::Broken => Some(false),
            _ => Some(!self.socket.info()?.is_overdue()),
        }
    }

    /// Writes what it can, and gives up the socket if the peer may still be reading from it.
    pub(crate) fn close(mut self, resources: &mut Resources) -> Option<Watched> {
        self.flush(resources);
        let open = matches!(
            self.state,
            ConnectionState::Open | ConnectionState::Accepted
        );
        self.socket.unwatch(&resources.epoll);
        (self.socket).shut_down(if open {
            Shutdown::Write
        } else {
            Shutdown::Both
        });
        self.log.recycle(&mut resources.pool);
        resources.failed.retain(|(conn, _)| *conn != self.conn);
        (open && self.socket.drain()).then_some(self.socket)
    }

    /// Acts on what epoll reported. True if anything was delivered.
    pub(crate) fn ready(
        &mut self,
        resources: &mut Resources,
        on: EventFlags,
        sink: &mut dyn Sink,
    ) -> bool {
        let opened = match self.state {
            ConnectionState::Dialling(..) => self.send_hello().map(|()| false),
            ConnectionState::Waiting(..) => self.read_answer(resources),
            ConnectionState::Accepted => Ok(true),
            ConnectionState::Incoming | ConnectionState::Broken => return false,
            ConnectionState::Open | ConnectionState::Failing(_) => {
                let resumed = on.contains(EventFlags::OUT) && self.resume(resources, sink);
                return (on != EventFlags::OUT && self.receive(resources, sink)) || resumed;
            }
        };
        if opened == Ok(true) {
            self.state = ConnectionState::Open;
            sink.event(Event::Connected(self.conn));
        }
        match opened {
            Ok(_) => self.rewatch(resources),
            Err(fault) => self.fail(resources, fault),
        }
        self.is_open()
    }

    fn send_hello(&mut self) -> Result<(), Fault> {
        if let ConnectionState::Dialling(to, hello, sent) = &mut self.state {
            // While connecting, a send says `AGAIN`; afterwards it reports the outcome.
            match self.socket.send(&hello[*sent..]) {
                Ok(count) => *sent += count,
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(Errno::CONNRESET | Errno::PIPE) => return Err(rejected()),
                Err(error) => return Err(Fault::call(&format!("connect to {to}"), error)),
            }
            if *sent == HELLO {
                self.state = ConnectionState::Waiting([0; ANSWER], 0);
            }
        }
        Ok(())
    }

    fn read_answer(&mut self, resources: &Resources) -> Result<bool, Fault> {
        let ConnectionState::Waiting(answer, have) = &mut self.state else {
            return Ok(false);
        };
        match self.socket.recv(&mut answer[*have..]) {
            Ok(0) | Err(Errno::CONNRESET) => return Err(rejected()),
            Ok(count) => *have += count,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(stream_fault("recv", error)),
        }
        let more_follows = || self.socket.recv(&mut [0]).is_ok_and(|count| count > 0);
        let Some(checked) = wire::parse_answer(&answer[..*have], more_follows)? else {
            return Ok(false);
        };
        self.checked = checked;
        self.receiver = Receiver::new(self.conn, &resources.buffer, checked);
        Ok(true)
    }

    /// Reads what has arrived. True if there was anything.
    pub(crate) fn receive(&mut self, resources: &mut Resources, sink: &mut dyn Sink) -> bool {
        if !matches!(
            self.state,
            ConnectionState::Open | ConnectionState::Failing(_)
        ) {
            return false;
        }
        let Resources { buffer, pool, .. } = resources;
        let received = (self.receiver).receive(self.socket.as_fd(), buffer, pool, sink);
        received.unwrap_or_else(|fault| {
            self.fail(resources, fault);
            true
        })
    }

    /// The socket has room again. True if `Writable` was reported.
    fn resume(&mut self, resources: &mut Resources, sink: &mut dyn Sink) -> bool {
        self.full = false;
        self.flush(resources);
        self.rewatch(resources);
        let writable = self.is_open() && !self.full && self.owes_writable;
        if writable {
            self.owes_writable = false;
            sink.event(Event::Writable(self.conn));
        }
        writable
    }

    #[inline]
    pub(crate) fn send(
        &mut self,
        resources: &mut Resources,
        frame: &Frame<'_>,
        batch: bool,
    ) -> Sent {
        let (keep, has_room) = match frame.class {
            Class::Bulk => {
                return match self.send_bulk(resources, std::slice::from_ref(frame)) {
                    0 => Sent::Busy,
                    _ => Sent::Yes,
                };
            }
            Class::Control => (None, self.log.unwritten() < CONTROL_BACKLOG),
            Class::Kept(number) => {
                let queued = self.full && self.log.unwritten() >= KEPT_BACKLOG;
                (Some(number), !queued && self.log.footprint() < MAX_LOG)
            }
        };
        if !(has_room && self.is_open()) {
            self.owes_writable = true;
            return Sent::Busy;
        }
        let prefix = framing::prefix(frame);
        let parts = [&prefix, frame.header, frame.payload];
        let logged = self.log.append(&mut resources.pool, parts, keep);
        if self.checked {
            framing::seal(logged);
        }
        self.batched_frames += 1;
        if !batch || self.batched_frames >= BATCH_FRAMES || self.log.unwritten() >= BATCH_BYTES {
            self.flush(resources);
        } else if !self.listed {
            self.listed = true;
            resources.batched.push(self.conn);
        }
        Sent::Yes
    }

    pub(crate) fn send_batch(&mut self, resources: &mut Resources, frames: &[Frame<'_>]) -> usize {
        let mut taken = 0;
        while let Some(next) = frames.get(taken) {
            let rest = &frames[taken..];
            let step = match self.bulk_run(rest) {
                0 => usize::from(self.send(resources, next, true) == Sent::Yes),
                run => self.send_bulk(resources, &rest[..run]),
            };
            if step == 0 {
                break;
            }
            taken += step;
        }
        self.flush(resources);
        taken
    }

    /// How many of these frames are bulk, and go in one write.
    fn bulk_run(&self, frames: &[Frame<'_>]) -> usize {
        let mut summed = 0;
        let fits = |frame: &&Frame<'_>| {
            let has_room = !self.checked || summed < SUMMED_EACH_WRITE;
            summed += frame.payload.len();
            has_room && frame.class == Class::Bulk
        };
        frames.iter().take(BULK_EACH_WRITE).take_while(fits).count()
    }

    /// Writes the log and then `frames` in one call, from the caller's memory. Only the rest of a
    /// frame that the socket cut is copied. Returns how many frames were taken.
    fn send_bulk(&mut self, resources: &mut Resources, frames: &[Frame<'_>]) -> usize {
        if self.log.pending().len() > BLOCKS_EACH_WRITE {
            self.flush(resources);
        }
        let mut taken = 0;
        if self.is_open() && !self.full {
            let mut heads = [BulkHead::EMPTY; BULK_EACH_WRITE];
            for (head, frame) in heads.iter_mut().zip(frames) {
                *head = BulkHead::new(frame, self.checked);
            }
            let parts = (heads.iter().zip(frames)).map(|(head, it)| [head.bytes(), it.payload]);
            let outcome = write(
                &self.socket,
                self.log
                    .pending()
                    .chain(parts.clone().flatten().map(|part| part as _)),
            );
            let mut written = self.wrote(resources, outcome);
            for mut parts in parts {
                if written == 0 {
                    break;
                }
                taken += 1;
                for part in &mut parts {
                    let gone = written.min(part.len());
                    *part = &part[gone..];
                    written -= gone;
                }
                if parts.iter().any(|part| !part.is_empty()) {
                    (self.log).append(&mut resources.pool, [parts[0], parts[1], &[]], None);
                }
            }
        }
        self.owes_writable |= taken < frames.len();
        taken
    }

    /// Flushes a connection that was taken from `Resources::batched`.
    pub(crate) fn flush_batch(&mut self, resources: &mut Resources) {
        self.listed = false;
        self.flush(resources);
    }

    fn flush(&mut self, resources: &mut Resources) {
        self.batched_frames = 0;
        while self.log.unwritten() > 0 && !self.full && self.is_open() {
            let mut pending = self.log.pending().take(BLOCKS_EACH_WRITE);
            let outcome = if pending.len() == 1 {
                let bytes = pending.next().unwrap_or_default();
                drop(pending);
                (self.socket.send(bytes), bytes.len())
            } else {
                write(&self.socket, pending)
            };
            self.wrote(resources, outcome);
        }
    }

    /// Takes note of a write that began with the log. Returns how far beyond the log it got.
    fn wrote(&mut self, resources: &mut Resources, (result, offered): WriteOutcome) -> usize {
        let count = match result {
            Ok(count) => count,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(error) => {
                self.state = ConnectionState::Failing(stream_fault("send", error));
                self.socket.shut_down(Shutdown::Both);
                0
            }
        };
        let from_log = count.min(self.log.unwritten());
        self.log.advance(&mut resources.pool, from_log);
        if count < offered {
            self.full = true;
            self.rewatch(resources);
        }
        count - from_log
    }

    /// Lets go of kept frames, oldest first, for as long as `release` says so.
    #[inline]
    pub(crate) fn release(
        &mut self,
        resources: &mut Resources,
        release: impl FnMut(u32, &[u8]) -> bool,
    ) {
        self.log.release_while(&mut resources.pool, release);
        if self.owes_writable && !self.full && self.log.footprint() < MAX_LOG {
            // epoll reports room at once, which both wakes a sleeper and leads to `Writable`.
            self.full = true;
            self.rewatch(resources);
        }
    }
}

/// The result of a write, and how many bytes it was offered.
type WriteOutcome = (rustix::io::Result<usize>, usize);

fn write<'a>(socket: &Watched, parts: impl Iterator<Item = &'a [u8]>) -> WriteOutcome {
    let mut slices = [IoSlice::new(&[]); BLOCKS_EACH_WRITE + 2 * BULK_EACH_WRITE];
    let (mut used, mut offered) = (0, 0);
    for (slice, part) in slices.iter_mut().zip(parts) {
        *slice = IoSlice::new(part);
        used += 1;
        offered += part.len();
    }
    (socket.send_vectored(&slices[..used]), offered)
}

fn rejected() -> Fault {
    Fault::new(FaultKind::Rejected, "the peer turned the connection down")
}
