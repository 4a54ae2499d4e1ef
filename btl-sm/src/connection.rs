//! One connection's data path: a ring each way. It makes a system call only to wake the peer.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use bml_host::Descriptor;
use btl_core::{Conn, Event, Fault, Frame, Read, ShortHeader, Sink, Taken};

use crate::barriers::Barriers;
use crate::control::Control;
use crate::memory::{LONG_COPY, Stores};
use crate::reader::ReadOutcome;
use crate::ring::{Barrier, Consumer, Corrupt, MAX_REGION, Producer, REGION_UNIT, Refusal};
use crate::sys::Shared;
use crate::tuner::Tuner;

/// Payloads up to this length have the quickest way through a ring.
pub(crate) const TINY_PAYLOAD: usize = 8;
/// A connection is busy once it has passed this many checkpoints and looks for room without a break
/// in being watched. That is about 2,000 of the smallest frames.
const BUSY_AFTER: u32 = 32;

/// The memory of a connection's two rings.
pub(crate) struct Segment {
    outgoing: Shared,
    incoming: Shared,
}

impl Segment {
    /// The dialler's side of new rings of `region` bytes each, and the file for the other side.
    pub(crate) fn create(region: usize) -> Result<(Self, Descriptor), Fault> {
        let (memory, file) = Shared::create("bml-sm-rings", 2 * region)?;
        let (outgoing, incoming) = memory.halves();
        Ok((Self { outgoing, incoming }, file))
    }

    /// The other side.
    pub(crate) fn attach(file: BorrowedFd<'_>) -> Result<Self, Fault> {
        let acceptable =
            |len: usize| len.is_multiple_of(2 * REGION_UNIT) && (1..=2 * MAX_REGION).contains(&len);
        let (incoming, outgoing) = Shared::map(file, acceptable)?.halves();
        Ok(Self { outgoing, incoming })
    }
}

/// Which ways frames may go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    /// Before the handshake is over, and after the connection has broken.
    Neither,
    Both,
    /// The peer has gone, and its last frames are still delivered.
    Incoming,
}

/// Why a frame was not sent.
pub(crate) enum NotSent {
    /// `Writable` is owed, so the connection must be watched.
    Full,
    NotOpen,
    Broken(Fault),
}

// In this order, a short frame touches as few lines of it as it can.
#[repr(C)]
pub(crate) struct Connection {
    flow: Flow,
    /// A send was refused, and `Writable` is owed.
    blocked: bool,
    /// It is on the watch list.
    watched: bool,
    /// The last poll found nothing, or a caller has peeked since.
    is_awaited: bool,
    /// Grows while polls find nothing.
    idleness: u32,
    incoming: Consumer<Shared>,
    outgoing: Producer<Shared>,
    /// To be reported once the incoming ring is empty.
    ending: Option<Fault>,
    /// Counts towards [`BUSY_AFTER`].
    activity: u32,
    tuner: Box<Tuner>,
    control: Box<Control>,
}

fn corrupt() -> Fault {
    Fault::failed("the shared-memory ring is corrupt; a stray write in either process can do this")
}

impl Connection {
    pub(crate) fn new(
        segment: Segment,
        control: Control,
        barriers: &Barriers,
        nontemporal: bool,
    ) -> Self {
        Self {
            flow: Flow::Neither,
            blocked: false,
            watched: false,
            is_awaited: false,
            idleness: 0,
            incoming: Consumer::new(segment.incoming, barriers.is_registered()),
            outgoing: Producer::new(segment.outgoing, barriers.is_registered()),
            ending: None,
            activity: 0,
            tuner: Box::new(Tuner::new(nontemporal)),
            control: Box::new(control),
        }
    }

    pub(crate) fn control(&mut self) -> &mut Control {
        &mut self.control
    }

    pub(crate) fn is_open(&self) -> bool {
        self.flow == Flow::Both
    }

    pub(crate) fn open(&mut self) {
        self.flow = Flow::Both;
    }

    /// Sends no more. With a `fault`, the connection breaks once the incoming ring is empty.
    pub(crate) fn stop_sending(&mut self, fault: Option<Fault>) {
        self.flow = Flow::Incoming;
        self.ending = fault;
        self.outgoing.forget_room();
    }

    /// Ends both directions, and shows the peer that this is deliberate. Salvaging still works.
    pub(crate) fn close(&mut self, allowance: &mut usize) {
        self.flow = Flow::Neither;
        self.ending = None;
        self.outgoing.close(allowance);
        self.control.hang_up();
    }

    pub(crate) fn was_closed_by_peer(&self) -> bool {
        self.incoming.was_closed()
    }

    /// Sends a frame within these bounds, if nothing stands in the way. The ring knows of no room
    /// unless the connection is open, so that needs no check of its own.
    #[inline(always)]
    pub(crate) fn try_send<const HEADER: usize, const PAYLOAD: usize>(
        &mut self,
        frame: &Frame<'_>,
    ) -> bool {
        self.outgoing.push_short::<HEADER, PAYLOAD>(frame)
    }

    /// Whether a frame that was just sent needs no [`announce`](Self::announce).
    #[inline(always)]
    pub(crate) fn peer_is_watching(&self) -> bool {
        self.outgoing.is_watched()
    }

    /// Tells the peer of the frame that was just sent, if it has asked.
    #[inline]
    pub(crate) fn announce(&self) {
        if self.outgoing.must_tell() {
            self.control.alert();
        }
    }

    /// Sends any frame, and announces it.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        frame: &Frame<'_>,
        allowance: &mut usize,
        barriers: &Barriers,
    ) -> Result<(), NotSent> {
        let len = frame.header.len() + frame.payload.len();
        if !self.outgoing.has_room(len) {
            self.make_room(len, allowance, barriers)?;
        }
        let stores = match frame.payload.len() {
            ..LONG_COPY => Stores::Plain,
            long => self.tuner.choose(long, Instant::now),
        };
        self.outgoing.push(frame, stores);
        if !self.peer_is_watching() {
            self.announce();
        }
        Ok(())
    }

    #[cold]
    fn make_room(
        &mut self,
        len: usize,
        allowance: &mut usize,
        barriers: &Barriers,
    ) -> Result<(), NotSent> {
        if !self.is_open() {
            return Err(NotSent::NotOpen);
        }
        match self.outgoing.make_room(len, allowance) {
            Ok(()) => {
                self.note_activity(barriers);
                Ok(())
            }
            Err(Refusal::Full) => {
                self.blocked = true;
                Err(NotSent::Full)
            }
            Err(Refusal::TooLarge) => Err(NotSent::Broken(Fault::failed(
                "a frame does not fit the ring",
            ))),
            Err(Refusal::Corrupt) => Err(NotSent::Broken(corrupt())),
        }
    }

    pub(crate) fn release(&mut self, next: u32) {
        self.outgoing.release(next);
    }

    pub(crate) fn salvage(&mut self, each: &mut dyn FnMut(u32, &[u8])) {
        self.outgoing.salvage(each);
    }

    pub(crate) fn shrink_if_idle(&mut self, allowance: &mut usize) {
        self.outgoing.shrink_if_idle(allowance);
    }

    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<&[u8]> {
        if self.flow == Flow::Neither {
            return None;
        }
        self.is_awaited = true;
        self.incoming.peek(
            #[inline(always)]
            |seen| match seen {
                true => _ = self.outgoing.expect_reply(),
                false => self.outgoing.warm(),
            },
        )
    }

    /// Takes the next frame, if it is the expected one and of the commonest length. The caller must
    /// then [pass](Self::pass_checkpoint) any checkpoint.
    #[inline(always)]
    pub(crate) fn take_tiny(&mut self, expected: ShortHeader, room: &mut [u8]) -> Option<Taken> {
        let room = room.first_chunk_mut::<TINY_PAYLOAD>()?;
        let taken = self
            .incoming
            .take_tiny(|frame| expected.take(frame, room))?;
        self.outgoing.expect_reply();
        Some(taken)
    }

    /// The same for any length.
    #[inline(always)]
    pub(crate) fn take(&mut self, expected: ShortHeader, room: &mut [u8]) -> Option<Taken> {
        let taken = expected.take(self.peek()?, room)?;
        self.incoming.consume();
        Some(taken)
    }

    #[inline(always)]
    pub(crate) fn is_at_checkpoint(&self) -> bool {
        self.incoming.is_at_checkpoint()
    }

    #[inline(never)]
    pub(crate) fn pass_checkpoint(&mut self, barriers: &Barriers) {
        if self.incoming.pass_checkpoint() {
            self.control.alert();
        }
        // Frames that are peeked at never show in a poll, which would take the connection for idle.
        self.idleness = 0;
        self.note_activity(barriers);
    }

    fn note_activity(&mut self, barriers: &Barriers) {
        // A waiver would cancel the requests on which an unwatched connection depends.
        self.activity += u32::from(self.watched);
        if self.activity < BUSY_AFTER {
            return;
        }
        self.activity = 0;
        self.outgoing.note_busy();
        if barriers.can_afford_one() {
            self.incoming.waive_fence();
            self.outgoing.waive_fence();
        }
    }

    /// Whether [`serve`](Self::serve) has anything to do.
    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        self.flow != Flow::Neither
            && (self.incoming.is_ready()
                || self.blocked && self.outgoing.has_moved()
                || self.ending.is_some())
    }

    /// Reports room and delivers a batch of frames.
    ///
    /// # Errors
    /// The connection is to be reported as broken.
    #[inline(always)]
    pub(crate) fn serve(
        &mut self,
        conn: Conn,
        sink: &mut dyn Sink,
        barriers: &Barriers,
    ) -> Result<(), Fault> {
        self.idleness = 0;
        if self.blocked && self.outgoing.has_moved() {
            self.blocked = false;
            sink.event(Event::Writable(conn));
        }
        if !self.incoming.is_ready() {
            return self.ending.take().map_or(Ok(()), Err);
        }
        // An answer is probably alone, and looking for a second frame can cost a cache miss. A frame
        // that was waited for goes alone too, so that its caller can take the next ones directly.
        let alone = self.outgoing.expect_reply() | std::mem::take(&mut self.is_awaited);
        let received = (self.incoming).receive(alone, |frame| sink.frame(conn, frame));
        if self.incoming.is_at_checkpoint() {
            self.pass_checkpoint(barriers);
        }
        received.map_err(|Corrupt| corrupt())
    }

    /// Prepares for the next send, after a poll that found nothing.
    #[inline(always)]
    pub(crate) fn warm(&mut self) {
        self.is_awaited = true;
        self.outgoing.warm();
    }

    /// Notes a poll that found nothing, adds `cost` to the idleness, and returns that.
    #[inline(always)]
    pub(crate) fn idle(&mut self, cost: u32) -> u32 {
        self.idleness = self.idleness.saturating_add(cost);
        self.idleness
    }

    pub(crate) fn idleness(&self) -> u32 {
        self.idleness
    }

    /// True if the connection was not being watched.
    pub(crate) fn start_watching(&mut self) -> bool {
        self.idleness = 0;
        !std::mem::replace(&mut self.watched, true)
    }

    /// Asks the peer to ring for any further work. After the barrier, the caller must look at
    /// [`has_work`](Self::has_work) once more, and start watching again if there is some.
    pub(crate) fn stop_watching(&mut self) -> Barrier {
        self.watched = false;
        self.activity = 0;
        match self.flow {
            Flow::Neither => Barrier::Local,
            _ => self.incoming.ask().max(self.outgoing.ask(self.blocked)),
        }
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.watched
    }

    /// Copies from the peer's memory. `None` if the read has to wait for a loan.
    pub(crate) fn read(&mut self, conn: Conn, read: Read) -> Option<Event> {
        let token = read.token;
        match self.control.read(read) {
            // The peer may have closed the connection during the copy, and then reused its buffer.
            ReadOutcome::Done if !self.incoming.was_closed() => {
                Some(Event::ReadDone { conn, token })
            }
            ReadOutcome::Done | ReadOutcome::Refused => Some(Event::ReadRefused { conn, token }),
            ReadOutcome::Parked => None,
        }
    }
}
