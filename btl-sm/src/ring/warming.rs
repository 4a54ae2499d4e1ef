//! Taking the lines for the next frames from the consumer's cache, while the producer is idle.
//!
//! The consumer read those lines on the last lap, and each must be won back before it can be
//! written. The guess is that as much will be sent next as was sent last.

use super::layout::{DATA, LINE};
use crate::memory::Memory;

/// A processor drops prefetches beyond those it can have in flight, so a step warms only this much.
const STEP: usize = 4 * LINE;
/// The consumer's own prefetching takes some lines back while it is still reading.
const PASSES: usize = 3;
/// Much more would push the program's own data out of the cache.
const LONGEST_SPAN: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Warming {
    due: bool,
    /// What was sent since the last step.
    sent: usize,
    /// How far past the head to warm, and how far this pass has come.
    span: usize,
    done: usize,
    passes_left: usize,
}

impl Warming {
    #[inline]
    pub(super) fn note_sent(&mut self, bytes: usize) {
        self.sent = self.sent.wrapping_add(bytes);
        self.due = true;
    }

    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        self.due
    }

    /// Warms a few of the `free` bytes after `head`. It leaves the line that the consumer watches.
    #[inline(never)]
    pub(super) fn step(&mut self, memory: &impl Memory, head: usize, free: usize) {
        if self.sent > 0 {
            self.span = std::mem::take(&mut self.sent).min(free).min(LONGEST_SPAN);
            (self.done, self.passes_left) = (LINE, PASSES);
        }
        let end = self.span.min(self.done + STEP);
        while self.done < end {
            memory.expect_write(DATA + head + self.done);
            self.done += LINE;
        }
        if self.done >= self.span {
            self.done = LINE;
            self.passes_left = self.passes_left.saturating_sub(1);
            self.due = self.passes_left > 0;
        }
    }
}
