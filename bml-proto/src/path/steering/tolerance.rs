//! How much worse than a sibling a path may be. The times scale with `bml_suspect_timeout`.

use std::time::Duration;

use crate::path::rail::Path;
use crate::settings::Settings;

/// A path is slow if a padded echo takes this many times as long as on its sibling.
const SLOWER: u32 = 3;
/// The ranking stands, unless a path is also this many times slower than it has been.
const BELOW_PAST: u32 = 8;
const PACKETS_IN_PADDING: u32 = 11;
/// No queue of a working cluster is this long.
pub(super) const HOPELESS_DELAY: Duration = Duration::from_millis(250);
/// An echo that waits this long behind what a path was left with shows that the path is slow.
pub(super) const HOPELESS_BACKLOG: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Tolerance {
    /// A millisecond by default.
    pub unit: Duration,
    /// What padding is known to take even on the best path, if that is long.
    pub pace: Duration,
}

impl Tolerance {
    pub fn new(settings: &Settings) -> Self {
        let unit = settings.suspect_timeout / 50;
        Self {
            unit,
            pace: Duration::ZERO,
        }
    }

    /// Where padding takes this long on every path, a gap of one packet must not count for more
    /// than a unit does elsewhere.
    pub fn at_pace(self, pace: Duration) -> Self {
        let unit = self.unit.max(pace / PACKETS_IN_PADDING);
        Self { unit, pace }
    }

    /// Padding that takes longer than this holds traffic up as a stall does.
    pub fn stall(self) -> Duration {
        16 * self.unit
    }

    /// Smaller differences come from the order of polls, and from waking up.
    pub fn margin(self) -> Duration {
        self.unit * 3 / 10
    }

    /// A path with a shorter round trip than this still helps with large messages.
    pub fn distant(self) -> Duration {
        4 * self.unit.max(Duration::from_millis(1))
    }

    /// Beyond this an echo is late, if another that left with it took `leader`.
    pub fn late(self, leader: Duration) -> Duration {
        2 * leader + self.margin()
    }

    /// Beyond this cost a path crawls, if it or an equal has once cost only `best`.
    pub fn crawling(self, best: Duration) -> Duration {
        BELOW_PAST * best + self.margin()
    }

    /// Beyond this cost `path` is slow, beside a `sibling` whose own cost is `reference`.
    pub fn slow(self, path: &Path, sibling: &Path, reference: Duration) -> Duration {
        let limit = SLOWER * reference + self.margin() + path.record().allowance();
        match outranks(path, sibling) {
            true => limit.max(BELOW_PAST * path.gauge().best_cost()),
            false => limit,
        }
    }
}

pub(super) fn outranks(path: &Path, sibling: &Path) -> bool {
    path.plan().tier < sibling.plan().tier
}
