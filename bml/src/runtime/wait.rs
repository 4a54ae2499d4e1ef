//! The wait loop, which every blocking call uses.
//!
//! A caller polls in rounds, and reads the clock between them. When nothing arrives it yields, and
//! later rests: as the sleeper, or as a follower if another thread is asleep or polling.

use std::time::{Duration, Instant};

use super::platform::{Events, Platform};
use super::shared::{Guard, SharedWorker};
use super::spin::Idle;
use super::waiters::{Instruction, Interest, Mailbox};
use super::worker::Drive;

/// Polls in a round while other threads want this core. A power of two.
const CROWDED_ROUND: usize = 2;
/// Empty polls between two yields for a caller that spins by itself, while the core is its own.
const CALLERS_ROUND: usize = 512;
/// How long a thread that is within its slice of the lock waits for a reply before it lets others in.
const REPLY_TIME: Duration = Duration::from_micros(5);
/// The longest sleep while other threads are making calls, whose timers the sleeper must run.
const LIGHT_SLEEP: Duration = Duration::from_millis(1);
/// A follower that stands by naps longer, the longer another thread has been polling.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_micros(400);
/// How often a follower looks for a change that the worker does not count.
const RECHECK: Duration = Duration::from_millis(5);

/// The deadline for a timeout. A time too long for the clock is none.
pub(crate) fn after(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

/// Drives the worker until `ready` gives something, or the deadline passes. The lock may be released
/// meanwhile, and `interest` says what could then change the answer.
#[inline(always)]
pub(crate) fn wait<P: Platform, W: Drive, T>(
    guard: &mut Guard<'_, P, W>,
    interest: Interest<W::Operation>,
    deadline: Option<Instant>,
    mut ready: impl FnMut(&mut W) -> Option<T>,
) -> Option<T> {
    guard.begin_looking();
    if let Some(value) = ready(guard) {
        return Some(value);
    }
    guard.send_batch_and_prepare();
    let mut wait = WaitLoop::new(interest, deadline);
    let mut next = Next::Poll;
    let value = loop {
        next = match next {
            Next::Poll => wait.poll(guard),
            Next::Pause => wait.pause(guard),
            Next::Rest => wait.rest(guard),
            Next::GiveUp => {
                guard.spin().note_timeout(wait.idle);
                break None;
            }
        };
        if let Some(value) = ready(guard) {
            guard.spin().note_gap(wait.idle);
            break Some(value);
        }
    };
    // Polling may have disarmed the descriptors under an event loop that fell asleep meanwhile.
    guard.ring_loop();
    value
}

/// For a caller that spins by itself, and has found nothing this many times in a row. True if that
/// was enough for it to offer its core to others, without the lock.
#[inline(always)]
pub(crate) fn back_off<P: Platform, W: Drive>(guard: &mut Guard<'_, P, W>, empty: usize) -> bool {
    let due = empty >= CROWDED_ROUND && (empty >= CALLERS_ROUND || guard.spin().is_crowded());
    if due {
        give_way(guard);
    }
    due
}

/// Offers the core to other threads, without the lock.
pub(super) fn give_way<P: Platform, W: Drive>(guard: &mut Guard<'_, P, W>) {
    WaitLoop::<W::Operation>::new(Interest::News, None).give_way(guard);
}

#[derive(Clone, Copy)]
enum Next {
    Poll,
    Pause,
    Rest,
    GiveUp,
}

struct WaitLoop<O> {
    interest: Interest<O>,
    deadline: Option<Instant>,
    /// Something has arrived since the clock was last read.
    active: bool,
    idle_since: Option<Instant>,
    idle: Duration,
    /// The sleeper has not yet been told of this call.
    is_new: bool,
    /// This thread has polled since it last rested.
    was_polling: bool,
    /// What other threads did while this one was last without the lock.
    others_polled: bool,
    others_called: bool,
}

impl<O: Copy> WaitLoop<O> {
    #[inline(always)]
    fn new(interest: Interest<O>, deadline: Option<Instant>) -> Self {
        Self {
            interest,
            deadline,
            active: false,
            idle_since: None,
            idle: Duration::ZERO,
            is_new: true,
            was_polling: true,
            others_polled: false,
            others_called: false,
        }
    }

    #[inline(always)]
    fn poll<P: Platform, W: Drive>(&mut self, guard: &mut Guard<'_, P, W>) -> Next {
        self.active |= guard.poll_fast();
        let round = match guard.spin().is_crowded() {
            true => CROWDED_ROUND,
            false => P::POLLS_PER_ROUND,
        };
        if guard.count_poll() & (round - 1) != 0 && !guard.is_urgent() {
            return Next::Poll;
        }
        self.end_round(guard)
    }

    #[inline(never)]
    fn end_round<P: Platform, W: Drive>(&mut self, guard: &mut Guard<'_, P, W>) -> Next {
        let now = P::now();
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            guard.poll_full(now);
            return Next::GiveUp;
        }
        guard.answer_nudge();
        self.active |= guard.poll_full_if_due(now);
        (self.was_polling, self.others_polled) = (true, false);
        self.read_clock(guard, now);
        Next::Pause
    }

    fn read_clock<P: Platform, W: Drive>(&mut self, guard: &mut Guard<'_, P, W>, now: Instant) {
        self.idle = now - *self.idle_since.get_or_insert(now);
        if std::mem::take(&mut self.active) {
            guard.spin().note_gap(self.idle);
            (self.idle_since, self.idle) = (Some(now), Duration::ZERO);
        }
    }

    /// Between two rounds, lets others have the lock or the core if they need it.
    #[inline(never)]
    fn pause<P: Platform, W: Drive>(&mut self, guard: &mut Guard<'_, P, W>) -> Next {
        guard.ring_loop_on_news();
        let wanted = guard.shared().is_wanted();
        if guard.has_output() {
            self.unlocked(guard, bml_host::log::flush);
        } else if !(wanted && self.idle < REPLY_TIME && guard.is_favoured()) {
            match guard.spin().choose(self.idle) {
                Idle::Sleep => return Next::Rest,
                // A yield might give the core to another process, while the lock lies unused.
                _ if wanted => self.unlocked(guard, || {}),
                Idle::Spin => {}
                Idle::Yield => self.give_way(guard),
            }
        }
        // One polling thread is enough.
        if self.others_polled {
            Next::Rest
        } else {
            Next::Poll
        }
    }

    fn give_way<P: Platform, W: Drive>(&mut self, guard: &mut Guard<'_, P, W>) {
        guard.waiters().0.set_yielding(true);
        let took = self.unlocked(guard, || {
            let before = P::now();
            P::yield_now();
            P::now() - before
        });
        guard.waiters().0.set_yielding(false);
        guard.spin().note_yield(took, P::preemptions);
    }

    #[inline(never)]
    fn rest<P: Platform, W: Drive<Operation = O>>(&mut self, guard: &mut Guard<'_, P, W>) -> Next {
        if guard.has_output() {
            // Not while others rely on this thread, since a subscriber may block.
            self.unlocked(guard, bml_host::log::flush);
        } else if self.others_polled || guard.waiters().0.has_sleeper() {
            self.follow(guard);
        } else {
            self.sleep(guard);
        }
        let (now, active) = (P::now(), self.active);
        self.read_clock(guard, now);
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            guard.poll_full(now);
            Next::GiveUp
        } else if active && !self.others_polled {
            Next::Poll
        } else {
            Next::Rest
        }
    }

    /// Sleeps on the descriptors, and then polls.
    fn sleep<P: Platform, W: Drive<Operation = O>>(&mut self, guard: &mut Guard<'_, P, W>) {
        let (shared, changes) = (guard.shared(), guard.changes());
        let timer = guard.arm();
        if timer == Some(Duration::ZERO) || guard.changes() != changes || guard.has_output() {
            guard.poll_full(P::now());
            // Back to polling, which lets other threads in however long this goes on.
            self.active = true;
            return;
        }
        let light = self.others_called;
        let limits = [
            timer,
            time_to::<P>(self.deadline),
            light.then_some(LIGHT_SLEEP),
        ];
        let (waiters, worker) = guard.waiters();
        waiters.begin_sleep(self.interest, worker, shared.polls(), light);
        let timeout = limits.into_iter().flatten().min();
        let readable = self.unlocked(guard, || shared.events().wait(timeout));
        self.others_called = guard.waiters().0.end_sleep();
        self.was_polling = false;
        // Not counted as a poll, so that a follower who rang to take over here does so at once.
        self.active |= guard.poll_readable(readable, P::now());
    }

    fn follow<P: Platform, W: Drive<Operation = O>>(&mut self, guard: &mut Guard<'_, P, W>) {
        let recheck = matches!(self.interest, Interest::Anything).then(|| P::now() + RECHECK);
        let deadline = [self.deadline, recheck].into_iter().flatten().min();
        let (shared, was_polling) = (guard.shared(), std::mem::take(&mut self.was_polling));
        let (waiters, worker) = guard.waiters();
        let signal = waiters.begin_follow(self.interest, worker, was_polling);
        // If another thread has just been polling, it is probably not finished.
        let seen = (!self.others_polled).then(|| shared.polls());
        let seen = self.unlocked(guard, || park(shared, &signal, seen, deadline));
        self.others_polled = seen != Some(shared.polls());
        let (waiters, worker) = guard.waiters();
        waiters.end_follow(self.interest, worker, &signal);
    }

    fn unlocked<P: Platform, W: Drive, T>(
        &mut self,
        guard: &mut Guard<'_, P, W>,
        run: impl FnOnce() -> T,
    ) -> T {
        // With `Interest::Anything`, `ready` may start work and set timers, so the sleeper is told.
        let called =
            std::mem::take(&mut self.is_new) || matches!(self.interest, Interest::Anything);
        let polls = guard.shared().polls();
        let result = guard.unlocked(called, run);
        self.others_polled = guard.shared().polls() != polls;
        result
    }
}

/// Parks a follower until it is called back, or nobody else is polling. `seen` is the count of polls
/// at its last look, before and after.
fn park<P: Platform, W: Drive>(
    shared: &SharedWorker<P, W>,
    signal: &Mailbox<P>,
    mut seen: Option<usize>,
    deadline: Option<Instant>,
) -> Option<usize> {
    let mut nap = FIRST_NAP;
    loop {
        let left = time_to::<P>(deadline);
        match signal.order() {
            Instruction::Return => return seen,
            _ if left == Some(Duration::ZERO) => return seen,
            Instruction::Park => signal.park(left),
            Instruction::StandBy => {
                let polls = Some(shared.polls());
                if std::mem::replace(&mut seen, polls) == polls {
                    return seen;
                }
                // That thread may be looking at one connection only.
                shared.nudge();
                signal.park(Some(left.map_or(nap, |left| left.min(nap))));
                nap = LONGEST_NAP.min(nap * 2);
            }
        }
    }
}

fn time_to<P: Platform>(deadline: Option<Instant>) -> Option<Duration> {
    deadline.map(|deadline| deadline.saturating_duration_since(P::now()))
}
