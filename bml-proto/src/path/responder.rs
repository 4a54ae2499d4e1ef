//! Answers a peer's probes, and says which paths have been heard.
//!
//! The peer judges its paths on the second answer of a round. So that one waits until the first has
//! had time to arrive on every path, and then for a poll of them all.

use std::time::Duration;

use crate::time::Time;
use crate::wire::Signal;
use crate::wire::precedes;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum ResponderState {
    #[default]
    Answered,
    FirstDue,
    /// The process may yet be stopped before the answer has left on every path.
    FirstLeaving,
    SecondHeld,
    /// A poll of every path has been asked for.
    SecondDue,
}

/// Sets of paths are bits.
#[derive(Debug, Default)]
pub(super) struct Responder {
    /// The latest. The first of a round is even, and the second has the number after it.
    probe: u32,
    stage: ResponderState,
    /// The paths heard since the round began.
    heard: u16,
    /// The paths that had no room for the first answer, and have since.
    delayed: u16,
    first_left_by: Option<Time>,
}

impl Responder {
    pub fn hear(&mut self, paths: u16) {
        self.heard |= paths;
    }

    /// True if the probe is new, and so is to be answered on every path. One path's ping may be
    /// stuck behind data, and the prober must still hear from us there.
    pub fn handle_ping(&mut self, probe: u32, path: usize) -> bool {
        if !precedes(self.probe, probe) {
            return false;
        }
        if probe / 2 != self.probe / 2 {
            (self.heard, self.delayed, self.first_left_by) = (1 << path, 0, None);
        }
        self.probe = probe;
        self.stage = match probe % 2 {
            0 => ResponderState::FirstDue,
            _ => ResponderState::SecondHeld,
        };
        true
    }

    /// The answer for a path whose ping came after another's. It never goes ahead of the answer on
    /// all the paths, and it never counts as a second one.
    pub fn repeat_pong(&self, probe: u32) -> Option<Signal> {
        (self.stage != ResponderState::FirstDue && self.probe / 2 == probe / 2)
            .then(|| self.pong(probe & !1))
    }

    /// What waited for room on this path leaves only now, so its time starts again.
    pub fn handle_unblocked(&mut self, path: usize) {
        if self.delayed & 1 << path == 0 {
            self.delayed |= 1 << path;
            self.first_left_by = None;
            match self.stage {
                // This full poll may yet be stopped before it sends, so it cannot start the time.
                ResponderState::FirstLeaving => self.stage = ResponderState::Answered,
                ResponderState::SecondDue => self.stage = ResponderState::SecondHeld,
                _ => {}
            }
        }
    }

    /// The answer to a new probe, once. Asked once in a full poll, after its polls.
    pub fn poll_pong(&mut self, now: Time, grace: Duration) -> Option<Signal> {
        let due = matches!(
            self.stage,
            ResponderState::FirstDue | ResponderState::SecondDue
        );
        self.stage = match self.stage {
            ResponderState::Answered | ResponderState::SecondDue => ResponderState::Answered,
            ResponderState::FirstDue => ResponderState::FirstLeaving,
            ResponderState::FirstLeaving => {
                self.first_left_by = Some(now);
                ResponderState::Answered
            }
            ResponderState::SecondHeld if now < *self.first_left_by.get_or_insert(now) + grace => {
                ResponderState::SecondHeld
            }
            ResponderState::SecondHeld => ResponderState::SecondDue,
        };
        due.then(|| self.pong(self.probe))
    }

    pub fn poll_timeout(&self, grace: Duration) -> Option<Time> {
        match (self.stage, self.first_left_by) {
            (ResponderState::Answered, _) => None,
            (ResponderState::SecondHeld, Some(left)) => Some(left + grace),
            _ => Some(Time::ZERO),
        }
    }

    pub fn needs_full_poll(&self) -> bool {
        self.stage == ResponderState::SecondDue
    }

    fn pong(&self, probe: u32) -> Signal {
        let heard = self.heard;
        Signal::Pong { probe, heard }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_millis(25);

    fn ms(millis: u64) -> Time {
        Time::from_millis(millis)
    }

    fn pong(probe: u32, heard: u16) -> Option<Signal> {
        Some(Signal::Pong { probe, heard })
    }

    /// It has answered a first probe on path 1 at time 0, and next ran at `resumed`.
    fn asked_again(resumed: Time) -> Responder {
        let mut responder = Responder::default();
        assert!(responder.handle_ping(2, 1));
        assert_eq!(responder.poll_pong(ms(0), GRACE), pong(2, 0b10));
        assert_eq!(responder.poll_timeout(GRACE), Some(Time::ZERO));
        assert_eq!(responder.poll_pong(resumed, GRACE), None);
        assert!(responder.handle_ping(3, 1));
        responder
    }

    #[test]
    fn no_rail_is_answered_ahead_of_the_others() {
        let mut responder = Responder::default();
        assert!(responder.handle_ping(2, 0));
        assert!(!responder.handle_ping(2, 1));
        assert_eq!(responder.repeat_pong(2), None);
        assert_eq!(responder.poll_pong(ms(0), GRACE), pong(2, 0b01));
        assert_eq!(responder.repeat_pong(2), pong(2, 0b01));
    }

    #[test]
    fn a_second_probe_is_answered_after_a_poll_that_began_later() {
        let mut responder = asked_again(ms(0));
        assert_eq!(responder.poll_pong(ms(25), GRACE), None);
        assert!(responder.needs_full_poll());
        responder.hear(0b01);
        assert_eq!(responder.repeat_pong(3), pong(2, 0b11));
        assert_eq!(responder.poll_pong(ms(25), GRACE), pong(3, 0b11));
        assert_eq!(responder.poll_timeout(GRACE), None);
    }

    #[test]
    fn a_first_answer_that_may_have_left_late_gets_its_grace() {
        let mut responder = asked_again(ms(300));
        assert_eq!(responder.poll_pong(ms(300), GRACE), None);
        assert!(!responder.needs_full_poll());
        assert_eq!(responder.poll_timeout(GRACE), Some(ms(325)));
    }

    #[test]
    fn a_full_rail_delays_the_second_answer_once() {
        let mut responder = asked_again(ms(0));
        for (now, due) in [(25, false), (49, false), (50, true)] {
            responder.handle_unblocked(0);
            assert_eq!(responder.poll_pong(ms(now), GRACE), None);
            assert_eq!(responder.needs_full_poll(), due);
        }
    }
}
