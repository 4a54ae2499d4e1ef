//! Decides when the crossed pairs are needed, which join two subnets as a last resort.

use std::time::Duration;

use super::rail::{Duty, Path};
use super::route::Route;
use super::watchdog::slow_timeout;
use crate::io::Io;
use crate::settings::Settings;
use crate::time::{Time, earliest};
use crate::wire::PathSet;

/// By this time TCP has repeated a lost probe, so it can tell a dead path from a busy peer.
const SILENCE: Duration = Duration::from_millis(500);
/// A crossed pair stays connected until the other paths have served for this long.
const CALM: Duration = Duration::from_secs(5);
/// A path that has never connected is waited for through this many harmless failures.
const PATIENCE: u32 = 3;

#[derive(Default)]
pub(super) struct Crossing {
    /// When the paths' silence is next to be looked at.
    look_at: Option<Time>,
    release_at: Option<Time>,
}

impl Crossing {
    /// Parks the crossed pairs, or has them dialled. `silent_since` is when probes were last answered,
    /// if one is unanswered. Returns those that are connected, and are to be closed.
    pub fn review(
        &mut self,
        route: &mut Route,
        silent_since: Option<Time>,
        io: &dyn Io,
        (now, settings): (Time, &Settings),
    ) -> PathSet {
        let crossed = route.select(is_crossed);
        if crossed == 0 {
            *self = Self::default();
            return 0;
        }
        let silence = silent_since.map_or(Duration::ZERO, |since| now.saturating_sub(since));
        self.look_at = (silent_since.map(|since| since + SILENCE)).filter(|at| *at > now);
        let mut others = route
            .iter()
            .filter(|it| !it.plan().last_resort && !it.is_leaving());
        let needed = !others.any(|path| serves(path, silence, io, settings));
        drop(others);
        let duty = if needed { Duty::Serving } else { Duty::Parked };
        for path in route
            .iter_mut()
            .filter(|it| is_crossed(it) && it.duty() != duty)
        {
            path.set_duty(duty);
            if needed && path.link().is_none() {
                path.health_mut().end_rest(now);
                path.health_mut().dial_by(now);
            }
        }
        let spare = crossed & route.connected() & !route.active();
        if needed || spare == 0 {
            self.release_at = None;
            return 0;
        }
        self.release_at.get_or_insert(now + CALM);
        self.release_at
            .take_if(|at| *at <= now)
            .map_or(0, |_| spare)
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        earliest([self.look_at, self.release_at])
    }
}

fn is_crossed(path: &Path) -> bool {
    path.plan().last_resort && !path.is_retired() && !path.is_drained()
}

/// Whether a path works, or may soon.
fn serves(path: &Path, silence: Duration, io: &dyn Io, settings: &Settings) -> bool {
    let health = path.health();
    match path.link().filter(|_| path.is_up()) {
        // A transport that cannot tell has a device that breaks a dead connection.
        Some(link) => {
            silence < SILENCE
                || silence < slow_timeout(io.slowness(link), settings)
                || io.host_answers(link).unwrap_or(true)
        }
        None => !path.is_retired() && health.is_hopeful() && health.failures() < PATIENCE,
    }
}
