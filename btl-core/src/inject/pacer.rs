//! When a slow or lossy link would have delivered what it is given.
//!
//! Every transport repairs its own losses, so bml sees one only as a delay.

use std::time::{Duration, Instant};

use super::amount::{Rate, Share};

/// The least that Linux's TCP waits before it repeats a packet on a timeout.
const REPAIR: Duration = Duration::from_millis(200);
/// A repeat can be lost too, and the wait then doubles.
const MOST_REPEATS: u32 = 5;
/// A real link shows that it works by the parts of a long frame that arrive. A frame that is held
/// whole cannot, so control frames pass it after this long.
const LONGEST_CONTROL_QUEUE: Duration = Duration::from_millis(20);

/// The link that all of a module's connections share.
pub(super) struct Pacer {
    rate: Option<Rate>,
    loss: Option<Share>,
    /// When it will have sent all that it has taken.
    free_at: Instant,
    random: fastrand::Rng,
}

impl Pacer {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self {
            rate: None,
            loss: None,
            free_at: Instant::now(),
            random,
        }
    }

    pub(super) fn set(&mut self, rate: Option<Rate>, loss: Option<Share>) {
        if rate != self.rate {
            self.free_at = Instant::now();
        }
        (self.rate, self.loss) = (rate, loss);
    }

    pub(super) fn is_in_force(&self) -> bool {
        self.rate.is_some() || self.loss.is_some()
    }

    /// Takes `len` bytes, and says when they would have left.
    pub(super) fn transmit(&mut self, now: Instant, len: usize, is_control: bool) -> Instant {
        let Some(rate) = self.rate else {
            return now;
        };
        let (start, time) = (self.free_at.max(now), rate.time_for(len));
        self.free_at = start + time;
        match is_control {
            true => start.min(now + LONGEST_CONTROL_QUEUE) + time,
            false => self.free_at,
        }
    }

    /// How long the next frame holds up its connection: zero, unless it is lost.
    pub(super) fn repair_time(&mut self) -> Duration {
        let mut is_lost = || self.loss.is_some_and(|it| it.strikes(&mut self.random));
        let repeats = (0..MOST_REPEATS).take_while(|_| is_lost());
        repeats.map(|repeat| REPAIR * (1 << repeat)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pacer(rate: Option<&str>, loss: Option<&str>) -> Pacer {
        let mut pacer = Pacer::new(fastrand::Rng::with_seed(1));
        let rate = rate.map(|text| Rate::parse(text).unwrap());
        pacer.set(rate, loss.map(|text| Share::parse(text).unwrap()));
        pacer
    }

    #[test]
    fn frames_queue_at_the_rate_and_control_frames_pass_a_long_queue() {
        let mut pacer = pacer(Some("8mbit"), None);
        let now = Instant::now();
        let mut after = |len, control| (pacer.transmit(now, len, control) - now).as_millis();
        assert_eq!(after(5000, false), 5);
        assert_eq!(after(1000, true), 6);
        assert_eq!(after(100_000, false), 106);
        assert_eq!(after(1000, true), 21);
        assert_eq!(after(1000, false), 108);
        assert_eq!(pacer.repair_time(), Duration::ZERO);
    }

    #[test]
    fn the_share_is_lost_and_even_all_is_repaired_in_the_end() {
        let mut some = pacer(None, Some("5%"));
        let lost = (0..10_000).filter(|_| !some.repair_time().is_zero());
        assert!((400..600).contains(&lost.count()));
        assert_eq!(pacer(None, Some("100%")).repair_time(), 31 * REPAIR);
    }
}
