//! What steering is told of a peer's traffic, each time that it runs.

use std::time::Duration;

use btl_core::Losses;

use super::tolerance::Tolerance;
use crate::io::Io;
use crate::path::event::PathId;
use crate::path::rail::Path;
use crate::path::watchdog::Watchdog;
use crate::settings::Settings;
use crate::time::{Time, earliest};
use crate::wire::PathSet;

/// Work is overdue after this many units without progress.
pub(super) const OVERDUE: u32 = 3;

/// The traffic that waits to cross a peer's paths.
#[derive(Clone, Copy)]
pub(crate) struct Load<'a> {
    /// The paths that hold unacknowledged frames.
    pub holding: PathSet,
    /// What those frames cost, and the bytes of all the acknowledged ones.
    pub unacknowledged: u64,
    pub acknowledged: u64,
    /// The bytes of large messages that a path owes us.
    pub owed: &'a dyn Fn(PathId) -> u64,
    /// See [`Waiting`](crate::path::Waiting).
    pub behind_reads: Duration,
    /// Ours is the end that gives way, if both bypass one path.
    pub defers: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct SteeringContext<'a> {
    pub(super) now: Time,
    pub(super) tolerance: Tolerance,
    /// A ring is as fast as its reader, so only a rehearsal can make it slow.
    pub(super) rings_can_be_slow: bool,
    pub(super) load: Load<'a>,
    watchdog: &'a Watchdog,
    io: &'a dyn Io,
}

impl<'a> SteeringContext<'a> {
    pub fn new(
        (now, settings): (Time, &Settings),
        load: Load<'a>,
        watchdog: &'a Watchdog,
        io: &'a dyn Io,
    ) -> Self {
        Self {
            now,
            tolerance: Tolerance::new(settings),
            rings_can_be_slow: settings.rehearses,
            load,
            watchdog,
            io,
        }
    }

    /// The same, for paths that all take this long for a padded echo.
    pub(super) fn at_pace(&self, cost: Duration) -> Self {
        let tolerance = self.tolerance.at_pace(cost);
        Self { tolerance, ..*self }
    }

    /// Since when the frames that a path holds have drawn no acknowledgement.
    pub(super) fn unacknowledged_since(&self, id: PathId) -> Option<Time> {
        (self.watchdog.acks_since()).filter(|_| self.load.holding & 1 << id != 0)
    }

    pub(super) fn waiting_since(&self, id: PathId) -> Option<Time> {
        earliest([
            self.unacknowledged_since(id),
            self.watchdog.chunks_since(id),
        ])
    }

    pub(super) fn is_overdue(&self, id: PathId) -> bool {
        (self.waiting_since(id)).is_some_and(|at| at + OVERDUE * self.tolerance.unit <= self.now)
    }

    pub(super) fn losses(&self, path: &Path) -> Option<Losses> {
        self.io.losses(path.link()?)
    }

    /// Updates the path's estimate, and says whether it has sent packets again since the last time,
    /// and how many in all.
    pub(super) fn count_losses(&self, path: &mut Path) -> Option<(bool, u64)> {
        let totals = self.losses(path)?;
        Some((
            path.gauge_mut().count_losses(self.now, totals),
            totals.resent,
        ))
    }

    /// What the transport's own measure of a slow path adds to its grace.
    pub(super) fn slowness(&self, path: &Path) -> Duration {
        4 * path
            .link()
            .map(|it| self.io.slowness(it))
            .unwrap_or_default()
    }
}
