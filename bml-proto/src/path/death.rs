//! Decides when failed dials mean that a peer's process has ended.
//!
//! A firewall can imitate a refusal, so refusals alone must go on for long. What it cannot imitate
//! needs only a second. Any sign of life starts either wait again.

use std::time::Duration;

use crate::settings::Settings;
use crate::time::Time;

/// Long enough for a live peer to be heard on another path.
const CONFIRMATION: Duration = Duration::from_secs(1);
/// Refusals that are further apart than this have separate causes.
pub(super) const LONGEST_GAP: Duration = Duration::from_secs(8);

/// What a failed dial says about the peer's process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    Nothing,
    /// Its host, or a firewall, says that it does not listen.
    Refusal,
    /// It does not listen, and no firewall could have said so.
    Absence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Gone,
    /// Gone, unless a firewall has refused it for all of the refusal timeout.
    Refused,
}

#[derive(Debug, Default)]
pub(crate) struct DeathWatch {
    /// When the peer closed a path in good order. One that carries on resets its paths instead.
    closed_at: Option<Time>,
    refused_since: Option<Time>,
    absent_since: Option<Time>,
    last_refusal: Time,
}

impl DeathWatch {
    pub fn handle_orderly_close(&mut self, now: Time) {
        self.closed_at = Some(now);
    }

    /// Something has come from the peer. Its last bytes may trail its close of another path.
    pub fn handle_heard(&mut self, now: Time) {
        (self.refused_since, self.absent_since) = (None, None);
        self.closed_at.take_if(|at| *at + CONFIRMATION < now);
    }

    /// Whether a failed dial with this evidence could lead to a verdict.
    pub fn heeds(&self, evidence: Evidence) -> bool {
        evidence != Evidence::Nothing || self.closed_at.is_some()
    }

    /// The peer's host holds a connection open for it, so it may be merely stopped or busy.
    pub fn handle_held(&mut self, now: Time) {
        for since in [&mut self.refused_since, &mut self.absent_since] {
            *since = since.map(|_| now);
        }
    }

    /// Whether the peer has closed a path in good order, and has not been heard of since.
    pub fn has_closed(&self) -> bool {
        self.closed_at.is_some()
    }

    pub fn handle_dial_failed(&mut self, now: Time, evidence: Evidence) {
        if now > self.last_refusal + LONGEST_GAP {
            (self.refused_since, self.absent_since) = (None, None);
        }
        if evidence != Evidence::Nothing {
            self.last_refusal = now;
            self.refused_since.get_or_insert(now);
            if evidence == Evidence::Absence || self.closed_at.is_some() {
                self.absent_since.get_or_insert(now);
            }
        }
    }

    /// Asked as a dial fails. A peer that was never `reached` may be slow to listen again.
    pub fn verdict(&self, now: Time, reached: bool, settings: &Settings) -> Option<Verdict> {
        let confirmation = match reached {
            true => CONFIRMATION,
            false if settings.refusal_timeout_binds => settings.refusal_timeout,
            false => CONFIRMATION.max(settings.connect_timeout),
        };
        let lasted = |since: Option<Time>, time| since.is_some_and(|since| since + time <= now);
        // Only a refusal ends its wait, since a dial that is still under way may be answered.
        let refused = self.last_refusal == now;
        if (refused && lasted(self.absent_since, confirmation))
            || lasted(self.closed_at, settings.refusal_timeout)
        {
            return Some(Verdict::Gone);
        }
        (refused && lasted(self.refused_since, settings.refusal_timeout))
            .then_some(Verdict::Refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails a dial each second in this range, and returns the first verdict with its time.
    fn dial(
        watch: &mut DeathWatch,
        seconds: std::ops::Range<u64>,
        evidence: Evidence,
    ) -> Option<(u64, Verdict)> {
        let settings = Settings::new(&mca_params::Params::default());
        seconds.into_iter().find_map(|second| {
            let now = Time::from_secs(second);
            watch.handle_dial_failed(now, evidence);
            Some((second, watch.verdict(now, true, &settings)?))
        })
    }

    #[test]
    fn the_wait_depends_on_the_evidence() {
        for (closed, evidence, expected) in [
            (false, Evidence::Nothing, None),
            (false, Evidence::Refusal, Some((21, Verdict::Refused))),
            (false, Evidence::Absence, Some((2, Verdict::Gone))),
            (true, Evidence::Refusal, Some((2, Verdict::Gone))),
            (true, Evidence::Nothing, Some((21, Verdict::Gone))),
        ] {
            let mut watch = DeathWatch::default();
            if closed {
                watch.handle_orderly_close(Time::from_secs(1));
            }
            assert_eq!(dial(&mut watch, 1..100, evidence), expected);
        }
    }

    #[test]
    fn a_sign_of_life_or_a_long_gap_starts_the_wait_again() {
        type Interrupt = fn(&mut DeathWatch, Time);
        let breaks: [(Interrupt, u64); 3] = [
            (DeathWatch::handle_heard, 15),
            (DeathWatch::handle_held, 15),
            (|_, _| (), 30),
        ];
        for (interrupt, again) in breaks {
            let mut watch = DeathWatch::default();
            assert_eq!(dial(&mut watch, 1..15, Evidence::Refusal), None);
            interrupt(&mut watch, Time::from_secs(15));
            let verdict = dial(&mut watch, again..100, Evidence::Refusal);
            assert_eq!(verdict, Some((again + 20, Verdict::Refused)));
        }
    }
}
