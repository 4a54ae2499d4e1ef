//! The thread that drives the worker while the application is away.
//!
//! While calls keep coming it only naps, and after each nap asks the next caller for a full poll. It
//! does not touch the lock for that. When a whole nap passes with no answer, it takes over, unless a
//! caller is blocked and so sees to progress itself. Either way it then sleeps until a caller sets
//! its alarm. The alarm also has it send a batch that was left behind. While tasks sleep, it stays on
//! watch until a caller polls.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use bml_proto::Worker;

use super::linux::Linux;
use super::platform::{Events, Platform};
use super::shared::{LockError, SharedWorker};
use super::worker::Drive;

pub(crate) const NAME: &str = "bml-progress";
pub(crate) const CONTROL_THREAD_NAME: &str = "bml-control";
/// How often a thread that has taken over looks whether the program has any thread left.
pub(crate) const LONE_CHECK: Duration = Duration::from_secs(2);
/// Naps grow to this while a caller stays inside without answering, as one with no core does.
const LONGEST_NAP: Duration = Duration::from_millis(32);
/// How long to wait for the lock, for a batch, before looking whether the thread should stop.
const BATCH_TIMEOUT: Duration = Duration::from_millis(100);

thread_local! {
    static IS_PROGRESS_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Whether only bml's threads are left. After `pthread_exit` in `main`, the process exits with its last.
pub(crate) fn is_alone() -> bool {
    bml_host::only_threads_named(&[NAME, CONTROL_THREAD_NAME])
}

pub(crate) struct ProgressThread {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl ProgressThread {
    pub fn start(shared: &Arc<SharedWorker<Linux, Worker>>) -> std::io::Result<Self> {
        shared.events().create_alarm()?;
        let stop = Arc::new(AtomicBool::new(false));
        let (own, stopped) = (Arc::clone(shared), Arc::clone(&stop));
        let thread = bml_host::spawn(NAME, move || {
            IS_PROGRESS_THREAD.set(true);
            run(&own, || stopped.load(Ordering::SeqCst), is_alone);
        })?;
        if let Ok(mut guard) = shared.inspect() {
            guard.set_progress_thread(true);
        }
        Ok(Self { stop, thread })
    }

    pub fn stop(self, shared: &SharedWorker<Linux, Worker>) {
        if let Some(mut guard) = shared.enter_if_usable() {
            guard.set_progress_thread(false);
        }
        self.stop.store(true, Ordering::SeqCst);
        shared.events().set_alarm(Duration::ZERO);
        // A subscriber may be closing the endpoint from a progress thread, even its own.
        if !IS_PROGRESS_THREAD.get() {
            // If it panicked, it has said so, and has poisoned the lock.
            self.thread.join().ok();
        }
    }
}

/// How the thread spends the time until its next look.
#[derive(Clone, Copy)]
enum Sleep {
    Nap(Duration),
    /// It has taken over, and watches the descriptors.
    Watch(Duration),
    UntilAlarm,
}

pub(super) fn run<P: Platform, W: Drive>(
    shared: &SharedWorker<P, W>,
    is_stopped: impl Fn() -> bool,
    is_alone: impl Fn() -> bool,
) {
    let (mut sleep, mut checked) = (Sleep::Nap(shared.nap()), P::now());
    while !is_stopped() {
        let alarmed = match sleep {
            Sleep::Nap(time) => shared.events().wait_for_alarm(Some(time), false),
            Sleep::Watch(time) => shared.events().wait_for_alarm(Some(time), true),
            Sleep::UntilAlarm => shared.events().wait_for_alarm(None, false),
        };
        let next = if shared.is_minding_tasks() && !is_stopped() {
            take_over(shared, true)
        } else if alarmed && shared.is_batching() {
            send_batch(shared)
        } else if shared.nudge() || is_stopped() {
            Ok(Sleep::Nap(shared.nap()))
        } else {
            take_over(shared, false)
        };
        sleep = match (next, sleep) {
            (Ok(next), _) => next,
            (Err(LockError::Busy), Sleep::Nap(time)) => Sleep::Nap(LONGEST_NAP.min(time * 2)),
            (Err(LockError::Busy), _) => Sleep::Nap(shared.nap()),
            (Err(LockError::Poisoned), _) => return,
        };
        if matches!(sleep, Sleep::Watch(_)) && P::now() - checked >= LONE_CHECK {
            checked = P::now();
            if is_alone() {
                return;
            }
        }
    }
}

fn send_batch<P: Platform, W: Drive>(shared: &SharedWorker<P, W>) -> Result<Sleep, LockError> {
    let mut guard = shared.intrude(BATCH_TIMEOUT).inspect_err(|_| {
        shared.events().set_alarm(Duration::ZERO);
    })?;
    guard.flush();
    // The transport may now wait for room, which a sleeper has not armed it for.
    guard.count_poll();
    Ok(Sleep::Nap(shared.nap()))
}

/// With `for_tasks` it does so although calls keep coming, since those do not poll.
fn take_over<P: Platform, W: Drive>(
    shared: &SharedWorker<P, W>,
    for_tasks: bool,
) -> Result<Sleep, LockError> {
    let patience = if for_tasks {
        shared.nap()
    } else {
        Duration::ZERO
    };
    let mut guard = match shared.intrude(patience) {
        Err(LockError::Busy) if for_tasks => return Ok(Sleep::Nap(Duration::ZERO)),
        other => other?,
    };
    if for_tasks {
        guard.send_batch();
    }
    if !(shared.is_nudged() || (for_tasks && shared.is_minding_tasks())) {
        return Ok(Sleep::Nap(shared.nap()));
    }
    guard.note_progress_thread_sleeps();
    if !guard.waiters().0.is_empty() || guard.is_exiting() {
        return Ok(Sleep::UntilAlarm);
    }
    guard.poll_full(P::now());
    guard.do_chore();
    let timeout = guard.arm().unwrap_or(LONE_CHECK);
    guard.note_sleeping_tasks();
    Ok(Sleep::Watch(timeout.min(LONE_CHECK)))
}
