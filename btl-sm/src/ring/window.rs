//! How much of a ring a lap uses. Pages beyond that are never touched, and so cost no memory.

use super::layout::{DATA, Position, stride};

/// The length of a lap until traffic calls for more: two small pages.
pub(super) const FIRST_WINDOW: usize = (8 << 10) - DATA;
/// A lap should hold this many frames. Lines that have had time to leave the consumer's cache are
/// much cheaper to write again.
const FRAMES_PER_LAP: usize = 64;
/// For the same reason, the lap of a busy ring should be longer than a first-level cache.
const BUSY_WINDOW: usize = (64 << 10) - DATA;
/// Busy rings of small frames leave this much of the allowance to rings of long ones.
const RESERVE: usize = 2 << 20;

/// Where the next record fits.
pub(super) enum Room {
    /// At the head. The lap is free up to this offset.
    Here(usize),
    /// At the start of the next lap, which is free up to this offset.
    NextLap(usize),
    Nowhere,
}

pub(super) struct Window {
    len: usize,
    capacity: usize,
    /// The part of `len` that came out of the endpoint's allowance.
    borrowed: usize,
    /// The ring has been full since the window last grew.
    was_full: bool,
    busy: bool,
}

impl Window {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            len: FIRST_WINDOW.min(capacity),
            capacity,
            borrowed: 0,
            was_full: false,
            busy: false,
        }
    }

    /// With this window, a ring that is too full has at least a stride for the consumer to do.
    fn least_for(&self, need: usize) -> usize {
        2 * need + stride(self.capacity)
    }

    pub(super) fn can_ever_hold(&self, need: usize) -> bool {
        self.least_for(need) <= self.capacity
    }

    pub(super) fn note_busy(&mut self) {
        self.busy = true;
    }

    /// Finds `need` bytes. The window may grow by up to `allowance`, which is reduced to match, and
    /// beyond that only as far as the record requires.
    pub(super) fn find_room(
        &mut self,
        head: Position,
        tail: Position,
        need: usize,
        allowance: &mut usize,
    ) -> Room {
        let end = head.offset() + need;
        if tail.lap() != head.lap() {
            self.len = self.len.max(tail.offset());
            if end <= tail.offset() {
                return Room::Here(tail.offset());
            }
            self.was_full = true;
            return Room::Nowhere;
        }
        let backlog = head.offset() - tail.offset();
        let can_wrap = need <= tail.offset();
        while end > self.len {
            let cramped = self.was_full
                || self.len < (4 * backlog).max(FRAMES_PER_LAP * need)
                || self.busy && self.len < BUSY_WINDOW && *allowance > RESERVE;
            if (cramped || !can_wrap) && self.grow(allowance) {
                continue;
            }
            if can_wrap {
                return Room::NextLap(tail.offset().min(self.len).max(need));
            }
            if self.len >= self.least_for(need) {
                return Room::Nowhere;
            }
            self.len = self.least_for(need);
        }
        Room::Here(self.len)
    }

    fn grow(&mut self, allowance: &mut usize) -> bool {
        let step = (self.len + DATA)
            .min(self.capacity - self.len)
            .min(*allowance);
        *allowance -= step;
        self.borrowed += step;
        self.len += step;
        self.was_full = false;
        step > 0
    }

    pub(super) fn has_grown(&self) -> bool {
        self.len > FIRST_WINDOW
    }

    /// Goes back to the first length, and repays the allowance.
    pub(super) fn reset(&mut self, allowance: &mut usize) {
        *allowance += self.borrowed;
        *self = Self::new(self.capacity);
    }
}
