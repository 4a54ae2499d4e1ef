//! Rations the dials that test a silent ring against a standby which was left undialled.
//!
//! On a crowded host many peers are silent at once, and only because they are busy. A dial for each
//! would make them busier. So silent peers take turns, until one of them shows that rings do fail here.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::time::Time;

/// The time between two turns.
const PERIOD: Duration = Duration::from_secs(3);
/// For this long after a ring has proved silent, no peer waits for a turn.
const DISTRUST: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Recalls {
    waiting: BTreeSet<u32>,
    next_turn: Time,
    distrust_until: Time,
}

impl Recalls {
    /// The peer has not answered over shared memory, and has a standby that is not dialled.
    pub fn handle_doubt(&mut self, peer: u32) {
        self.waiting.insert(peer);
    }

    /// Some peer has answered on a standby, while its ring stayed silent.
    pub fn handle_silent_ring(&mut self, now: Time) {
        (self.next_turn, self.distrust_until) = (now, now + DISTRUST);
    }

    /// The next peer whose standby is to be dialled. Those no longer `in_doubt` spend no turn.
    pub fn poll(&mut self, now: Time, in_doubt: impl Fn(u32) -> bool) -> Option<u32> {
        if now < self.next_turn {
            return None;
        }
        let peer = std::iter::from_fn(|| self.waiting.pop_first()).find(|it| in_doubt(*it))?;
        if now >= self.distrust_until {
            self.next_turn = now + PERIOD;
        }
        Some(peer)
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        (!self.waiting.is_empty()).then_some(self.next_turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(recalls: &mut Recalls, now: Time, in_doubt: fn(u32) -> bool) -> Vec<u32> {
        std::iter::from_fn(|| recalls.poll(now, in_doubt)).collect()
    }

    #[test]
    fn peers_take_turns_and_one_that_has_answered_spends_none() {
        let mut recalls = Recalls::default();
        (0..4).for_each(|peer| recalls.handle_doubt(peer));
        assert_eq!(due(&mut recalls, Time::ZERO, |_| true), [0]);
        assert_eq!(recalls.poll_timeout(), Some(PERIOD));
        assert_eq!(due(&mut recalls, PERIOD, |peer| peer == 3), [3]);
        assert_eq!(recalls.poll_timeout(), None);
    }

    #[test]
    fn a_silent_ring_lifts_the_ration_for_a_while() {
        let mut recalls = Recalls::default();
        (0..4).for_each(|peer| recalls.handle_doubt(peer));
        assert_eq!(due(&mut recalls, Time::ZERO, |_| true), [0]);
        recalls.handle_silent_ring(Time::ZERO);
        assert_eq!(due(&mut recalls, Time::ZERO, |_| true), [1, 2, 3]);
        (4..6).for_each(|peer| recalls.handle_doubt(peer));
        assert_eq!(due(&mut recalls, DISTRUST, |_| true), [4]);
    }
}
