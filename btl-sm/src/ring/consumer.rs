//! The receiving end of a ring.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::layout::{
    CLOSED, Corrupt, DATA, HALF_LINE, LINE, Position, RecordHeader, Stamp, TAIL, TINY_FRAME,
    WANTS_FRAMES, WANTS_ROOM, WORD, record_len, room_for, stride,
};
use super::wakeups::{Barrier, Wakeups};
use crate::memory::{LONG_COPY, Lend, Lent, Memory};

/// A batch ends once it has passed this many bytes, so that other connections get their turn.
const BATCH_BYTES: usize = 8 << 10;
/// Frames up to this length are taken without a call.
const SHORT_FRAME: usize = 2 * LINE - WORD;
const SHORT_ROOM: usize = room_for(SHORT_FRAME);

/// How far the consumer has come.
struct Cursor {
    tail: Position,
    /// Where the frame that was last peeked at ends.
    peeked: Position,
    /// The offset from which it is time to look for a waiting producer.
    checkpoint: u32,
    /// The header of a tiny kept frame on the tail's lap, which bears that lap's mark.
    tiny: Stamp,
}

pub(crate) struct Consumer<M> {
    cursor: Cursor,
    memory: M,
    wakeups: Wakeups<WANTS_FRAMES, WANTS_ROOM>,
}

/// What a quick look at a place in the ring finds.
enum Glance<B> {
    Nothing,
    /// A short frame, and the position after its record.
    Short(B, Position),
    /// A longer frame, a wrap, or a place too near the end for a quick look.
    Unknown,
}

/// One check of the range covers the header, the frame and the place of the next header.
#[inline(always)]
fn glance<M: Memory>(memory: &M, at: Position, mark: u8) -> Glance<Lent<'_, M>> {
    if DATA + at.offset() + SHORT_ROOM > memory.len() {
        return Glance::Unknown;
    }
    let slot = memory.part(DATA + at.offset(), SHORT_ROOM);
    let header = RecordHeader(slot.load(0, Acquire));
    if !header.bears(mark) {
        return Glance::Nothing;
    }
    let len = header.len();
    let taken = if (1..=TINY_FRAME).contains(&len) {
        HALF_LINE
    } else if (1..=SHORT_FRAME).contains(&len) {
        // Its last line only. One beyond the record would be taken from under the producer.
        slot.expect_read(WORD + len - 1);
        record_len(at.offset(), len)
    } else {
        return Glance::Unknown;
    };
    // Rounding shows the compiler that the frame is inside the slot.
    Glance::Short(slot.lend(WORD, len % (2 * LINE)), at.plus(taken))
}

impl Cursor {
    #[inline(always)]
    fn header(&self, memory: &impl Memory) -> Option<RecordHeader> {
        let header = RecordHeader(memory.load(DATA + self.tail.offset(), Acquire));
        header.bears(self.tiny.mark()).then_some(header)
    }

    /// Peeks at a frame of any length, which may be at the start of the next lap.
    #[inline(never)]
    fn look<'a, M: Memory>(&mut self, memory: &'a M) -> Result<Option<Lent<'a, M>>, Corrupt> {
        let capacity = memory.len() - DATA;
        let header = loop {
            match self.header(memory) {
                None => return Ok(None),
                Some(header) if header.len() > 0 => break header,
                // A lap cannot start with a wrap, so this happens only once.
                Some(wrap) => {
                    self.tail = wrap.skip(self.tail, capacity)?;
                    (self.peeked, self.tiny) = (self.tail, Stamp::tiny(self.tail));
                    self.checkpoint = 0;
                }
            }
        };
        self.peeked = header.skip(self.tail, capacity)?;
        let (start, len) = (DATA + self.tail.offset() + WORD, header.len());
        if len < LONG_COPY {
            let mut line = start.next_multiple_of(LINE);
            while line < start + len {
                memory.expect_read(line);
                line += LINE;
            }
        }
        Ok(Some(memory.part(start, len).lend(0, len)))
    }
}

impl<M: Memory> Consumer<M> {
    pub(crate) fn new(memory: M, reached_by_barriers: bool) -> Self {
        let start = Position::default();
        Self {
            cursor: Cursor {
                tail: start,
                peeked: start,
                checkpoint: stride(memory.len() - DATA) as u32,
                tiny: Stamp::tiny(start),
            },
            memory,
            wakeups: Wakeups::new(reached_by_barriers),
        }
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.cursor.header(&self.memory).is_some()
    }

    /// The next frame, which stays in the ring. `seen` is first told whether there seems to be one.
    /// A corrupt record is left for [`receive`](Self::receive) to report.
    #[inline(always)]
    pub(crate) fn peek(&mut self, seen: impl FnOnce(bool)) -> Option<Lent<'_, M>> {
        match glance(&self.memory, self.cursor.tail, self.cursor.tiny.mark()) {
            Glance::Nothing => {
                seen(false);
                None
            }
            Glance::Short(frame, next) => {
                self.cursor.peeked = next;
                seen(true);
                Some(frame)
            }
            Glance::Unknown => {
                seen(true);
                self.cursor.look(&self.memory).ok()?
            }
        }
    }

    /// Offers the next frame to `take`, and frees it if that gives anything. Only a kept frame that
    /// fills a half-line record is offered, so the compiler knows its length.
    #[inline(always)]
    pub(crate) fn take_tiny<T>(&mut self, take: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let tail = self.cursor.tail;
        let (at, room) = (DATA + tail.offset(), HALF_LINE + WORD);
        (at + room <= self.memory.len()).then_some(())?;
        let slot = self.memory.part(at, room);
        let header = RecordHeader(slot.load(0, Acquire));
        (header.stamp() == self.cursor.tiny).then_some(())?;
        let taken = take(&slot.lend(WORD, TINY_FRAME))?;
        self.free_up_to(tail.plus(HALF_LINE));
        Some(taken)
    }

    /// Frees the frame that was peeked at.
    #[inline(always)]
    pub(crate) fn consume(&mut self) {
        self.free_up_to(self.cursor.peeked);
    }

    #[inline(always)]
    fn free_up_to(&mut self, tail: Position) {
        self.cursor.tail = tail;
        // The producer reads this line only when it runs short, so the store seldom misses.
        self.memory.store(TAIL, tail.0, Release);
    }

    /// Delivers a batch of frames, or just `one`, and frees their slots.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        one: bool,
        mut deliver: impl FnMut(&[u8]),
    ) -> Result<(), Corrupt> {
        let (memory, cursor) = (&self.memory, &mut self.cursor);
        let (mut at, mut outcome) = (cursor.tail, Ok(()));
        let end = at.plus(if one { 1 } else { BATCH_BYTES });
        loop {
            match glance(memory, at, cursor.tiny.mark()) {
                Glance::Nothing => break,
                Glance::Short(frame, next) => {
                    at = next;
                    deliver(&frame);
                }
                Glance::Unknown => {
                    (cursor.tail, cursor.peeked) = (at, at);
                    let found = cursor.look(memory);
                    at = cursor.peeked;
                    let Ok(Some(frame)) = found else {
                        outcome = found.map(drop);
                        break;
                    };
                    deliver(&frame);
                    // A new lap has begun, and the producer may be waiting for that.
                    if cursor.checkpoint == 0 {
                        break;
                    }
                }
            }
            if at.0 >= end.0 {
                break;
            }
        }
        cursor.peeked = at;
        self.consume();
        outcome
    }

    /// After slots were freed: whether it is time for [`pass_checkpoint`](Self::pass_checkpoint).
    #[inline(always)]
    pub(crate) fn is_at_checkpoint(&self) -> bool {
        self.cursor.tail.0 as u32 >= self.cursor.checkpoint
    }

    /// True if the producer has asked to be told of room.
    pub(crate) fn pass_checkpoint(&mut self) -> bool {
        self.cursor.checkpoint =
            (self.cursor.tail.offset() + stride(self.memory.len() - DATA)) as u32;
        !self.wakeups.is_watched(&self.memory) && self.wakeups.claim(&self.memory)
    }

    /// Lets the producer publish without a fence, until the next [`ask`](Self::ask).
    pub(crate) fn waive_fence(&mut self) {
        self.wakeups.waive_fence(&self.memory);
    }

    /// Asks to be told of the next frame. After the barrier, the caller must look at
    /// [`is_ready`](Self::is_ready) once more.
    pub(crate) fn ask(&mut self) -> Barrier {
        self.wakeups.ask(&self.memory, true)
    }

    /// Whether the producer closed the connection, as opposed to vanishing.
    pub(crate) fn was_closed(&self) -> bool {
        self.memory.load(CLOSED, Acquire) != 0
    }
}
