//! Decides which future polls the transports, and for how long.
//!
//! Waking a task from the progress thread takes two sleeps' worth of latency. So while replies come
//! quickly one future, the *driver*, polls for all: it wakes itself at once, which lets its executor
//! run other tasks. When nothing has come for a while, it leaves the waiting to the progress thread.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::spin::Backoff;

/// A driver that has not been polled for this long has a busy executor, and another may take over.
const STALE: Duration = Duration::from_micros(200);
/// An executor that comes back this soon after a yield had nothing else to run.
const QUICK: Duration = Duration::from_micros(15);
/// How long a task may go on getting its replies without giving its executor a turn.
const LONGEST_TURN: Duration = Duration::from_micros(250);
/// A future that began this recently probably has a reply on its way.
const YOUNG: Duration = Duration::from_millis(2);
const MOST_YOUNG: usize = 1024;

pub(super) struct Tasks<O> {
    driver: Option<O>,
    /// When the driver last gave its executor a turn.
    yielded: Instant,
    /// It was polled again at once.
    executor_is_idle: bool,
    lingers: Backoff,
    /// Since when nothing has happened, and the news then.
    quiet: (Instant, u64),
    /// The futures that began while another was driving, and the ones that they displaced.
    young: VecDeque<(O, Instant)>,
    /// When the last driver ended, and whether a new future followed at once the time before.
    ended: Option<Instant>,
    comes_back: bool,
}

impl<O: Copy + PartialEq> Tasks<O> {
    pub fn new(now: Instant) -> Self {
        Self {
            driver: None,
            yielded: now,
            executor_is_idle: false,
            lingers: Backoff::default(),
            quiet: (now, 0),
            young: VecDeque::new(),
            ended: None,
            comes_back: false,
        }
    }

    /// A future is polled for the first time. It drives, since its reply is the likeliest to be next.
    pub fn begin(&mut self, operation: O, now: Instant) {
        if let Some(displaced) = self.driver.replace(operation) {
            self.executor_is_idle = false;
            if self.young.len() == MOST_YOUNG {
                self.young.pop_front();
            }
            self.young.push_back((displaced, now));
        }
        if let Some(ended) = self.ended.take() {
            self.comes_back = now - ended < STALE;
        }
        self.quiet.0 = now;
    }

    /// It is polled again. True if it drives.
    pub fn resume(&mut self, operation: O, now: Instant) -> bool {
        let (away, was_driver) = (now - self.yielded, self.driver == Some(operation));
        if !was_driver && self.driver.is_some() && away < STALE {
            return false;
        }
        self.executor_is_idle = was_driver && away < QUICK;
        (self.driver, self.yielded) = (Some(operation), now);
        true
    }

    /// Whether the driver should poll for a while before it returns to its executor.
    pub fn should_linger(&mut self, now: Instant) -> bool {
        self.executor_is_idle && now - self.yielded < LONGEST_TURN && self.lingers.is_due()
    }

    pub fn note_linger(&mut self, paid: bool) {
        self.lingers.note(paid);
    }

    /// For how long nothing had happened before now, and whether that has just ended.
    pub fn quiet(&mut self, news: u64, now: Instant) -> (Duration, bool) {
        let (time, is_over) = (now - self.quiet.0, self.quiet.1 != news);
        if is_over {
            self.quiet = (now, news);
        }
        (time, is_over)
    }

    /// What happened before the driver began is no reply to it.
    pub fn skip_news(&mut self, news: u64) {
        self.quiet.1 = news;
    }

    pub fn note_yield(&mut self, now: Instant) {
        self.yielded = now;
    }

    /// The driver leaves the waiting to another thread.
    pub fn retire(&mut self) {
        self.driver = None;
        self.young.clear();
    }

    /// A future has ended, or was dropped. Says which of those that sleep should drive now.
    pub fn end(&mut self, operation: O, is_over: impl Fn(O) -> bool, now: Instant) -> Heir<O> {
        if self.driver.is_some_and(|driver| driver != operation) {
            return Heir::None;
        }
        self.driver = None;
        while let Some((young, began)) = self.young.pop_back() {
            if now - began < YOUNG && young != operation && !is_over(young) {
                return Heir::This(young);
            }
        }
        // Futures that have waited long are not disturbed for each round of a busy task.
        let was_followed = self.ended.replace(now).is_none();
        match self.comes_back && was_followed {
            true => Heir::None,
            false => Heir::Any,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Heir<O> {
    None,
    This(O),
    Any,
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);

    #[test]
    fn the_newest_future_drives_and_hands_over_to_those_that_it_displaced() {
        let now = Instant::now();
        let mut tasks = Tasks::new(now);
        (1..=3).for_each(|operation| tasks.begin(operation, now));
        assert!(!tasks.resume(1, now) && !tasks.resume(2, now) && tasks.resume(3, now));
        assert_eq!(tasks.end(2, |it| it == 2, now), Heir::None);
        assert_eq!(tasks.end(3, |it| it >= 2, now), Heir::This(1));
        assert!(tasks.resume(1, now));
    }

    #[test]
    fn a_driver_that_is_not_polled_is_replaced() {
        let now = Instant::now();
        let mut tasks = Tasks::new(now);
        (1..=2).for_each(|operation| tasks.begin(operation, now));
        assert!(tasks.resume(1, now + STALE) && !tasks.resume(2, now + STALE));
    }

    #[test]
    fn a_busy_task_leaves_old_futures_asleep_and_a_lone_request_wakes_one() {
        let start = Instant::now();
        let mut tasks = Tasks::new(start);
        let mut round = |operation: u32, at: Instant| {
            tasks.begin(operation, at);
            tasks.end(operation, |_| true, at + MICRO)
        };
        assert_eq!(round(0, start), Heir::Any);
        for operation in 1..100 {
            assert_eq!(round(operation, start + 10 * MICRO * operation), Heir::None);
        }
        assert_eq!(round(100, start + 10 * YOUNG), Heir::Any);
    }

    #[test]
    fn a_driver_lingers_only_on_an_idle_executor_and_not_for_ever() {
        let now = Instant::now();
        let mut tasks = Tasks::new(now);
        tasks.begin(1, now);
        assert!(!tasks.should_linger(now));
        tasks.note_yield(now);
        assert!(tasks.resume(1, now + QUICK) && !tasks.should_linger(now + QUICK));
        assert!(tasks.resume(1, now + QUICK + MICRO) && tasks.should_linger(now + 2 * QUICK));
        assert!(!tasks.should_linger(now + 2 * LONGEST_TURN));
    }
}
