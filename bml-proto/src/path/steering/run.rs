//! Round trips in a row.

use std::time::Duration;

use super::tolerance::Tolerance;

/// A busy process makes a few in a row late too. Fewer will do if they have taken this many units.
pub(super) const LATE_TO_TELL: u32 = 10;
const FEWEST_LATE: u32 = 3;
const LONGEST_LATE: u32 = 120;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Run {
    pub count: u32,
    pub least: Duration,
    pub most: Duration,
    /// The least but for the first, which may have had the last of a shaper's burst.
    pub steady: Duration,
}

impl Run {
    pub fn add(&mut self, took: Duration) {
        self.least = if self.count == 0 {
            took
        } else {
            self.least.min(took)
        };
        self.steady = if self.count < 2 {
            took
        } else {
            self.steady.min(took)
        };
        (self.count, self.most) = (self.count + 1, self.most.max(took));
    }

    /// Whether so many late echoes are the path's doing.
    pub fn is_telling(&self, tolerance: Tolerance) -> bool {
        let Self { count, least, .. } = *self;
        count >= LATE_TO_TELL
            || (count >= FEWEST_LATE && count * least >= LONGEST_LATE * tolerance.unit)
    }
}
