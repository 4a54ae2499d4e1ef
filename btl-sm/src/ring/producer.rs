//! The sending end of a ring, whose slots are also the retained copies of kept frames.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use btl_core::{Class, Frame};

use super::layout::{
    CLOSED, Corrupt, DATA, HALF_LINE, LINE, Position, RecordHeader, TAIL, TINY_FRAME, WANTS_FRAMES,
    WANTS_ROOM, WORD, record_len, room_for,
};
use super::wakeups::{Barrier, Wakeups};
use super::warming::Warming;
use super::window::{FIRST_WINDOW, Room, Window};
use crate::memory::{Lend, Memory, Stores};

/// How far past its end a short frame in a burst claims lines, so that the burst does not wait for
/// each in turn. The near claim wins back what the consumer's prefetching took after the far one.
const LOOKAHEAD: [usize; 2] = [HALF_LINE, 7 * HALF_LINE];
/// From about this length `memcpy` replaces whole lines, and only loses by their being fetched first.
const LONGEST_WARMED: usize = 3 << 10;

/// Why a frame was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    TooLarge,
    Corrupt,
}

// In this order, what a short frame needs comes first and shares a cache line.
#[repr(C)]
pub(crate) struct Producer<M> {
    head: Position,
    /// The offset up to which this lap is known to be free. Zero sends every frame to `make_room`.
    limit: usize,
    /// The mark of the head's lap.
    mark: u8,
    /// How many lines `expect_reply` is to claim. Zero if nothing was pushed since it last did.
    reply_lines: u8,
    memory: M,
    wakeups: Wakeups<WANTS_ROOM, WANTS_FRAMES>,
    warming: Warming,
    window: Window,
    /// The consumer's position as last read.
    tail: Position,
    /// The head at the last call of `shrink_if_idle`.
    rested_at: Position,
    /// The last number released, and the head at that time.
    released: Option<(u32, Position)>,
    /// Records before this have been salvaged or consumed.
    salvaged: Position,
}

impl<M: Memory> Producer<M> {
    pub(crate) fn new(memory: M, reached_by_barriers: bool) -> Self {
        let start = Position::default();
        Self {
            head: start,
            limit: 0,
            mark: start.mark(),
            reply_lines: 0,
            wakeups: Wakeups::new(reached_by_barriers),
            warming: Warming::default(),
            window: Window::new(memory.len() - DATA),
            memory,
            tail: start,
            rested_at: start,
            released: None,
            salvaged: start,
        }
    }

    fn capacity(&self) -> usize {
        self.memory.len() - DATA
    }

    /// Publishes a frame with a header of `HEADER` bytes and a payload of at most `PAYLOAD`, without
    /// a call. The tighter the bound, the fewer instructions are left of it. False, with nothing
    /// done, for any other frame or if room must be looked for.
    #[inline(always)]
    pub(crate) fn push_short<const HEADER: usize, const PAYLOAD: usize>(
        &mut self,
        frame: &Frame<'_>,
    ) -> bool {
        const { assert!(HEADER.is_multiple_of(WORD)) };
        let room = room_for(HEADER + PAYLOAD);
        let short = frame.header.len() == HEADER && frame.payload.len() <= PAYLOAD;
        if !short || self.head.offset() + room > self.limit {
            return false;
        }
        // Bounds that allow one line take only records of exactly that, which needs no arithmetic.
        let one_line = (TINY_FRAME + 1..=LINE - WORD).contains(&(HEADER + PAYLOAD));
        let len = HEADER + frame.payload.len();
        if one_line && (len <= TINY_FRAME || !self.head.offset().is_multiple_of(LINE)) {
            return false;
        }
        let taken = match one_line {
            true => LINE,
            false => record_len(self.head.offset(), len),
        };
        let slot = self.begin_record(taken, room);
        // The caller has just stored it in words, and a wider load would wait for those stores.
        for (at, word) in (1..).zip(frame.header.as_chunks().0) {
            slot.store(at * WORD, u64::from_ne_bytes(*word), Relaxed);
        }
        slot.write_short(WORD + HEADER, frame.payload);
        slot.store(0, self.header_of(frame).0, Release);
        let two_lines = WORD + HEADER + PAYLOAD > LINE && taken > LINE;
        // Only a frame that follows another, with no answer between, is part of a burst.
        if self.reply_lines > 0 {
            for ahead in LOOKAHEAD {
                slot.expect_write(taken + ahead);
                if two_lines {
                    slot.expect_write(taken + ahead + LINE);
                }
            }
        }
        drop(slot);
        self.head = self.head.plus(taken);
        self.reply_lines = 1 + u8::from(two_lines);
        true
    }

    /// Whether a frame of `len` bytes is known to fit, without [`make_room`](Self::make_room).
    #[inline]
    pub(crate) fn has_room(&self, len: usize) -> bool {
        (1..=RecordHeader::MAX_LEN).contains(&len)
            && self.head.offset() + room_for(len) <= self.limit
    }

    /// Publishes a frame for which there is room.
    #[inline(always)]
    pub(crate) fn push(&mut self, frame: &Frame<'_>, stores: Stores) {
        let len = frame.header.len() + frame.payload.len();
        debug_assert!(self.has_room(len));
        let taken = record_len(self.head.offset(), len);
        let slot = self.begin_record(taken, room_for(len));
        slot.write(WORD, frame.header, frame.payload, stores);
        slot.store(0, self.header_of(frame).0, Release);
        drop(slot);
        self.head = self.head.plus(taken);
        self.reply_lines = 1;
        if taken <= LONGEST_WARMED || stores == Stores::Prefetching {
            self.warming.note_sent(taken);
        }
    }

    /// The `room` bytes at the head. What follows a record of `len` bytes there is cleared if it
    /// could pass for a header.
    #[inline(always)]
    fn begin_record(&self, len: usize, room: usize) -> M::Part<'_> {
        let slot = self.memory.part(DATA + self.head.offset(), room);
        if RecordHeader(slot.load(len, Relaxed)).bears(self.mark) {
            slot.store(len, 0, Relaxed);
        }
        slot
    }

    #[inline(always)]
    fn header_of(&self, frame: &Frame<'_>) -> RecordHeader {
        let kept = match frame.class {
            Class::Kept(number) => Some(number),
            Class::Control | Class::Bulk => None,
        };
        RecordHeader::frame(self.mark, frame.header.len() + frame.payload.len(), kept)
    }

    /// Makes room for a frame of `len` bytes, which must then be pushed. That may start a new lap, or
    /// grow the window out of `allowance`.
    pub(crate) fn make_room(&mut self, len: usize, allowance: &mut usize) -> Result<(), Refusal> {
        let need = room_for(len);
        if !(1..=RecordHeader::MAX_LEN).contains(&len) || !self.window.can_ever_hold(need) {
            return Err(Refusal::TooLarge);
        }
        self.read_tail().map_err(|Corrupt| Refusal::Corrupt)?;
        match self.window.find_room(self.head, self.tail, need, allowance) {
            Room::Here(limit) => self.limit = limit,
            Room::NextLap(limit) => {
                let wrap = RecordHeader::wrap(self.mark);
                (self.memory).store(DATA + self.head.offset(), wrap.0, Release);
                self.head = self.head.next_lap();
                self.mark = self.head.mark();
                self.limit = limit;
            }
            Room::Nowhere => return Err(Refusal::Full),
        }
        Ok(())
    }

    /// Makes the next frame go through [`make_room`](Self::make_room).
    pub(crate) fn forget_room(&mut self) {
        self.limit = 0;
    }

    fn read_tail(&mut self) -> Result<(), Corrupt> {
        let old = self.tail;
        let new = Position(self.memory.load(TAIL, Acquire));
        let between = (old.since(old)..=self.head.since(old)).contains(&new.since(old));
        if !between || new.offset() >= self.capacity() || !new.0.is_multiple_of(HALF_LINE as u64) {
            return Err(Corrupt);
        }
        // Places that the tail has passed are dropped, before lap numbers can come round again.
        if self.salvaged.since(old) < new.since(old) {
            self.salvaged = new;
        }
        self.released
            .take_if(|(_, head)| head.since(old) <= new.since(old));
        self.tail = new;
        Ok(())
    }

    /// After a push: true if the consumer is sure to see it, so that
    /// [`must_tell`](Self::must_tell) need not be asked.
    #[inline(always)]
    pub(crate) fn is_watched(&self) -> bool {
        self.wakeups.is_watched(&self.memory)
    }

    /// After a push: whether the consumer has asked to be told.
    #[inline]
    pub(crate) fn must_tell(&self) -> bool {
        self.wakeups.claim(&self.memory)
    }

    /// Prepares the lines of the next frames. For a caller that has nothing else to do.
    #[inline(always)]
    pub(crate) fn warm(&mut self) {
        if self.warming.is_due() {
            let head = self.head.offset();
            (self.warming).step(&self.memory, head, self.limit.saturating_sub(head));
        }
    }

    /// Called when a frame arrives the other way. If the two ends are taking turns it will be
    /// answered, so this starts to take the lines for the answer, and returns true.
    #[inline(always)]
    pub(crate) fn expect_reply(&mut self) -> bool {
        if self.reply_lines == 0 {
            return false;
        }
        self.memory.expect_write(DATA + self.head.offset());
        if std::mem::take(&mut self.reply_lines) > 1 {
            self.memory.expect_write(DATA + self.head.offset() + LINE);
        }
        true
    }

    /// Whether the consumer has moved since a frame was refused.
    #[inline]
    pub(crate) fn has_moved(&self) -> bool {
        self.memory.load(TAIL, Relaxed) != self.tail.0
    }

    /// Lets the ring grow for the speed of small frames.
    pub(crate) fn note_busy(&mut self) {
        self.window.note_busy();
    }

    /// Lets the consumer free room without a fence, until the next [`ask`](Self::ask).
    pub(crate) fn waive_fence(&mut self) {
        self.wakeups.waive_fence(&self.memory);
    }

    /// Prepares to stop watching, and asks to be told of room if that is `wanted`. After the
    /// barrier, the caller must look at [`has_moved`](Self::has_moved) once more.
    pub(crate) fn ask(&mut self, wanted: bool) -> Barrier {
        self.wakeups.ask(&self.memory, wanted)
    }

    /// Notes that the frames before `next` need no salvaging. Only the consumer frees slots.
    #[inline]
    pub(crate) fn release(&mut self, next: u32) {
        self.released = Some((next, self.head));
    }

    /// Yields the kept frames that were neither consumed, released nor salvaged before. It stops at
    /// a record that the peer has overwritten.
    pub(crate) fn salvage(&mut self, each: &mut dyn FnMut(u32, &[u8])) {
        // If the tail is corrupt the last good one serves, at the cost of some duplicates. The
        // cached tail is put back because `has_moved` compares with it.
        let (origin, mut released, mut at) = (self.tail, self.released, self.salvaged);
        if self.read_tail().is_ok() {
            at = self.salvaged;
        }
        self.tail = origin;
        self.salvaged = self.head;
        self.released = None;

        while at.since(origin) < self.head.since(origin) {
            let header = RecordHeader(self.memory.load(DATA + at.offset(), Relaxed));
            let next = header.skip(at, self.capacity());
            let (true, Ok(next)) = (header.bears(at.mark()), next) else {
                return;
            };
            if let Some(number) = header.kept() {
                released = released.filter(|&(next, head)| {
                    at.since(origin) < head.since(origin) && (number.wrapping_sub(next) as i32) < 0
                });
                if released.is_none() {
                    let frame = self.memory.part(DATA + at.offset() + WORD, header.len());
                    each(number, &frame.lend(0, header.len()));
                }
            }
            at = next;
        }
    }

    /// Gives back the pages of a grown ring that is empty and was not used since the last call.
    pub(crate) fn shrink_if_idle(&mut self, allowance: &mut usize) {
        let rested = std::mem::replace(&mut self.rested_at, self.head) == self.head;
        if rested && self.window.has_grown() && self.memory.load(TAIL, Acquire) == self.head.0 {
            self.memory.discard(DATA + FIRST_WINDOW);
            self.window.reset(allowance);
            self.forget_room();
        }
    }

    /// Tells the consumer that the end of the connection is deliberate.
    pub(crate) fn close(&mut self, allowance: &mut usize) {
        self.memory.store(CLOSED, 1, Release);
        // Closing also revokes: a reader that sees any later write of ours must see this one.
        self.memory.fence();
        self.window.reset(allowance);
        self.forget_room();
    }
}
