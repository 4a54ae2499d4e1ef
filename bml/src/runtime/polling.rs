//! One poll of a future: what the wait loop is to a blocking call.

use std::task::Waker;
use std::time::Duration;

use super::platform::Platform;
use super::shared::Guard;
use super::spin::Idle;
use super::tasks::Heir;
use super::wait::{give_way, wait};
use super::waiters::Interest;
use super::worker::Drive;

/// The longest that a poll stays for a reply. It is short of the time after which a wait may sleep.
const LINGER: Duration = Duration::from_micros(28);
/// How long a poll blocks when no other thread would wake its task.
const LONE_WAIT: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Polled {
    Over,
    /// The task is to wake itself.
    Again,
    /// Its waker has been left with the operation.
    Asleep,
}

/// `is_first` says that the future has not been pending before. Any waker that comes back is to be
/// dropped without the lock.
pub(crate) fn poll<P: Platform, W: Drive>(
    guard: &mut Guard<'_, P, W>,
    (operation, is_first): (W::Operation, bool),
    waker: &mut Option<Waker>,
) -> Polled {
    if guard.is_over(operation) && is_first {
        return Polled::Over;
    }
    let now = P::now();
    let drives = match is_first {
        true => {
            let news = guard.news();
            guard.tasks().begin(operation, now);
            guard.tasks().skip_news(news);
            true
        }
        false => !guard.is_over(operation) && guard.tasks().resume(operation, now),
    };
    // A thread that is blocked polls for everybody.
    let drives = drives && guard.waiters().0.is_empty();
    if drives {
        drive(guard, operation, now);
    }
    let (news, now) = (guard.news(), P::now());
    let (mut idle, has_news) = guard.tasks().quiet(news, now);
    if has_news {
        guard.spin().note_gap(std::mem::take(&mut idle));
    }
    if guard.is_over(operation) {
        pass_on(guard, operation);
        return Polled::Over;
    }
    if drives && goes_on(guard, operation, idle) {
        guard.tasks().note_yield(P::now());
        return Polled::Again;
    }
    // Without a minder, whoever polls now may stop without anybody being told.
    if guard.is_over(operation) || !guard.has_minder() {
        return Polled::Again;
    }
    *waker = guard.set_waker(operation, waker.take());
    if drives {
        guard.tasks().retire();
        guard.leave_tasks_to_progress_thread();
    }
    Polled::Asleep
}

fn drive<P: Platform, W: Drive>(
    guard: &mut Guard<'_, P, W>,
    operation: W::Operation,
    now: std::time::Instant,
) {
    if guard.spin().allows(LINGER) && guard.tasks().should_linger(now) {
        let paid = stay(guard, operation, LINGER);
        guard.tasks().note_linger(paid);
    } else {
        guard.step();
        guard.answer_nudge();
        guard.poll_full_if_due(now);
    }
    guard.review_flushes();
}

/// Waits for this task or any other to have something to do. False if none has.
fn stay<P: Platform, W: Drive>(
    guard: &mut Guard<'_, P, W>,
    operation: W::Operation,
    limit: Duration,
) -> bool {
    let ready = |worker: &mut W| {
        worker.review_flushes();
        (worker.is_over(operation) || worker.has_woken()).then_some(())
    };
    wait(guard, Interest::News, Some(P::now() + limit), ready).is_some()
}

/// Whether the driver is to poll again, after this long with nothing arriving.
fn goes_on<P: Platform, W: Drive>(
    guard: &mut Guard<'_, P, W>,
    operation: W::Operation,
    idle: Duration,
) -> bool {
    match guard.spin().choose(idle) {
        Idle::Spin => {}
        Idle::Yield => give_way(guard),
        Idle::Sleep if guard.has_minder() => return false,
        Idle::Sleep => _ = stay(guard, operation, LONE_WAIT),
    }
    true
}

/// A future that was pending has ended or is dropped. If it drove, another may have to.
pub(crate) fn pass_on<P: Platform, W: Drive>(guard: &mut Guard<'_, P, W>, operation: W::Operation) {
    let (tasks, worker) = guard.tasks_and_worker();
    match tasks.end(operation, |it| worker.is_over(it), P::now()) {
        Heir::None => {}
        Heir::This(heir) => worker.wake_early(Some(heir)),
        Heir::Any => worker.wake_early(None),
    }
}
