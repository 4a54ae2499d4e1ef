//! Decides when the progress thread's alarm must be set.
//!
//! A caller sets a timer rather than waking the thread, since it will most likely be back before the
//! thread is needed. One that streams batches keeps putting the timer off, so it never goes off.

use std::time::{Duration, Instant};

/// The longest that a batch waits for its sender. Waking the progress thread takes a little more.
const BATCH_DELAY: Duration = Duration::from_micros(150);
/// An alarm that is nearer than this might go off before the next look.
const MARGIN: Duration = Duration::from_micros(50);
/// The most calls between two readings of the clock while a batch grows, and how long those may take.
const CALLS_PER_LOOK: u32 = 16;
const BRISK: Duration = Duration::from_micros(25);

/// What to do about a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Batch {
    Leave,
    SetAlarm(Duration),
    Flush,
}

pub(super) struct Alarm {
    /// When it goes off, or last did.
    due: Instant,
    /// The thread does not wake by itself to see whether it is needed.
    thread_sleeps: bool,
    batch_began: Option<Instant>,
    /// Calls that may still add to the batch before the next look.
    unchecked_calls: u32,
    /// How many could after the last.
    stride: u32,
    last_look: Instant,
    /// A batch has left since a caller last began to wait.
    has_flushed: bool,
    /// When a wait last followed a batch.
    last_wait: Instant,
}

impl Alarm {
    pub fn new(now: Instant) -> Self {
        Self {
            due: now,
            thread_sleeps: false,
            batch_began: None,
            unchecked_calls: 0,
            stride: 0,
            last_look: now,
            has_flushed: false,
            last_wait: now,
        }
    }

    pub fn note_thread_sleeps(&mut self) {
        self.thread_sleeps = true;
    }

    /// The alarm is about to be set to go off at once, which replaces any later time.
    pub fn note_summons(&mut self, now: Instant) {
        (self.due, self.thread_sleeps) = (now, false);
    }

    pub fn thread_sleeps(&self) -> bool {
        self.thread_sleeps
    }

    /// Has the thread wake within `nap`. True if the alarm must be set for that.
    pub fn wake_thread(&mut self, now: Instant, nap: Duration) -> bool {
        self.thread_sleeps = false;
        let needed = self.due <= now;
        if needed {
            self.due = now + nap;
        }
        needed
    }

    /// Counts a call that leaves a batch behind. True if the alarm is known to cover it.
    #[inline]
    pub fn covers_call(&mut self) -> bool {
        let covered = self.unchecked_calls > 0;
        self.unchecked_calls -= u32::from(covered);
        covered
    }

    pub fn has_batch(&self) -> bool {
        self.batch_began.is_some()
    }

    pub fn look_at_batch(&mut self, now: Instant) -> Batch {
        if now - *self.batch_began.get_or_insert(now) >= BATCH_DELAY {
            return Batch::Flush;
        }
        // Slow calls, such as sends of long messages, would let the alarm go off between two looks.
        let is_brisk = now - std::mem::replace(&mut self.last_look, now) < BRISK;
        self.stride = match is_brisk {
            true => CALLS_PER_LOOK.min(2 * self.stride + 1),
            false => self.stride / 2,
        };
        self.unchecked_calls = self.stride;
        // Setting a timer takes a virtual machine as long as several sends, so it is put off late.
        if (now + MARGIN..=now + BATCH_DELAY).contains(&self.due) {
            return Batch::Leave;
        }
        Batch::SetAlarm(self.put_off(now))
    }

    fn put_off(&mut self, now: Instant) -> Duration {
        (self.due, self.thread_sleeps) = (now + BATCH_DELAY, false);
        BATCH_DELAY
    }

    /// Asked as a caller begins to wait, which is the time to spend on a timer. If it streams, and the
    /// alarm would not last until its next wait, this says what to set it to.
    #[inline]
    pub fn prepare_for_next_batch(&mut self, now: impl FnOnce() -> Instant) -> Option<Duration> {
        let now = std::mem::take(&mut self.has_flushed).then(now)?;
        let period = now - std::mem::replace(&mut self.last_wait, now);
        (period < 2 * BATCH_DELAY && self.due < now + period + MARGIN).then(|| self.put_off(now))
    }

    #[inline]
    pub fn note_flushed(&mut self) {
        (self.batch_began, self.unchecked_calls) = (None, 0);
        self.has_flushed = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_batches_keeps_the_alarm_near_but_ahead() {
        let start = Instant::now();
        let (mut alarm, mut settings) = (Alarm::new(start), 0);
        for window in 0..1000 {
            let now = start + Duration::from_micros(20) * window;
            assert!(window == 0 || alarm.due > now, "it went off");
            assert!(!alarm.covers_call());
            settings += u32::from(alarm.look_at_batch(now) != Batch::Leave);
            assert!(alarm.due <= now + BATCH_DELAY && alarm.covers_call());
            alarm.note_flushed();
        }
        assert_eq!(settings, 167);
    }

    #[test]
    fn a_stream_that_waits_for_replies_sets_the_alarm_only_then() {
        let start = Instant::now();
        let mut alarm = Alarm::new(start);
        for window in 0..100u64 {
            let at = |micros: u64| start + Duration::from_micros(80 * window + micros);
            for now in [at(0), at(30)] {
                assert!(alarm.look_at_batch(now) == Batch::Leave || window < 2);
                assert!((now..=now + BATCH_DELAY).contains(&alarm.due));
            }
            alarm.note_flushed();
            alarm.prepare_for_next_batch(|| at(50));
            assert_eq!(alarm.prepare_for_next_batch(|| unreachable!()), None);
        }
    }

    #[test]
    fn a_batch_that_keeps_growing_is_flushed_by_its_sender() {
        let start = Instant::now();
        let mut alarm = Alarm::new(start);
        alarm.look_at_batch(start);
        assert_eq!(alarm.look_at_batch(start + BATCH_DELAY), Batch::Flush);
    }

    #[test]
    fn a_nap_never_puts_off_a_batch() {
        let (now, nap) = (Instant::now(), Duration::from_millis(1));
        let mut alarm = Alarm::new(now);
        assert!(alarm.wake_thread(now, nap));
        assert_eq!(alarm.look_at_batch(now), Batch::SetAlarm(BATCH_DELAY));
        assert!(!alarm.wake_thread(now, nap));
    }
}
