//! Holds out a path that has altered bytes.
//!
//! Such a path passes its challenges more often than not, and may fail only once in minutes. So it
//! is held out longer than one that broke, and remembered for longer.

use std::time::Duration;

use crate::settings::Settings;
use crate::time::Time;

/// The first hold, in units of the failback delay.
const FIRST_HOLD: u32 = 10;
const MOST_DOUBLINGS: u32 = 6;
/// A path that has gone this long since its hold starts afresh.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Quarantine {
    strikes: u32,
    until: Time,
}

impl Quarantine {
    pub fn until(&self) -> Time {
        self.until
    }

    /// Its strikes stand, so the next hold is longer still.
    pub fn cut_short(&mut self, now: Time) {
        self.until = self.until.min(now);
    }

    /// A path that is needed is used during its hold, and what it does then adds nothing.
    pub fn strike(&mut self, now: Time, settings: &Settings) {
        if now < self.until {
            return;
        }
        if now > self.until + MEMORY {
            self.strikes = 0;
        }
        self.until = now + settings.failback_delay * (FIRST_HOLD << self.strikes);
        self.strikes = MOST_DOUBLINGS.min(self.strikes + 1);
    }
}

#[test]
fn the_hold_doubles_to_a_limit_and_is_forgotten() {
    let settings = Settings::new(&mca_params::Params::default());
    let mut quarantine = Quarantine::default();
    let uptimes = [0, 0, 100, 0, 500, 0, 0, 0, 601];
    for (uptime, hold) in uptimes.into_iter().zip([1, 2, 4, 8, 16, 32, 64, 64, 1]) {
        let now = quarantine.until() + Duration::from_secs(uptime);
        quarantine.strike(now, &settings);
        quarantine.strike(now + Duration::from_millis(500), &settings);
        assert_eq!(quarantine.until() - now, Duration::from_secs(hold));
    }
}
