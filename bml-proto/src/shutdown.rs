//! Whether the endpoint is closing, and how long it may take.

use std::time::Duration;

use crate::connection::CloseTimeouts;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::time::Time;

/// How long a program that has failed waits for its peers.
const BRIEFLY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Shutdown {
    begun: bool,
    /// Peers that connect until then are still given a goodbye.
    deadline: Time,
    /// The program has failed, so closing is brief and says so.
    failed: bool,
}

impl Shutdown {
    #[inline(always)]
    pub fn has_begun(&self) -> bool {
        self.begun
    }

    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        match self.begun {
            true => Err(Error::closed()),
            false => Ok(()),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    pub fn begin(&mut self, now: Time, settings: &Settings) {
        if !std::mem::replace(&mut self.begun, true) {
            self.extend(now, settings);
        }
    }

    /// A peer is still taking what it is owed, so others may connect meanwhile.
    pub fn extend(&mut self, now: Time, settings: &Settings) {
        self.deadline = now + self.timeouts(settings).usual;
    }

    /// Returns the time by which every drain must end.
    pub fn fail(&mut self, now: Time) -> Time {
        (self.failed, self.deadline) = (true, self.deadline.min(now + BRIEFLY));
        now + BRIEFLY
    }

    /// Whether a live peer that is owed messages is waited for beyond the usual time.
    pub fn is_patient(&self, settings: &Settings) -> bool {
        !settings.close_timeout_binds && !self.failed
    }

    pub fn timeouts(&self, settings: &Settings) -> CloseTimeouts {
        let limit = if self.failed { BRIEFLY } else { Duration::MAX };
        CloseTimeouts {
            usual: settings.close_timeout.min(limit),
            longest: settings.peer_timeout,
        }
    }

    /// The time that a drain was given, and the parameter that set it, for an error's text.
    pub fn describe_limit(&self, settings: &Settings) -> String {
        let CloseTimeouts { usual, longest } = self.timeouts(settings);
        match (self.failed, settings.close_timeout_binds) {
            (true, _) => format!("{usual:?}, which is all that a failed program waits"),
            (false, true) => format!("{usual:?} (bml_close_timeout)"),
            (false, false) => format!("{longest:?} (bml_peer_timeout)"),
        }
    }
}
