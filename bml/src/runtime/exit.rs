//! Closes the endpoints that are still open when the process exits.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bml_host::log;
use bml_proto::Worker;
use parking_lot::Mutex;

use super::linux::Linux;
use super::poller::Pollers;
use super::shared::{Guard, LockError, SharedWorker};

/// A signal handler that exits may have interrupted the holder of a lock, which then never frees it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Gives the lines to print once an endpoint has closed.
pub(crate) type Report = fn(&mut Worker) -> Vec<String>;

type Open = (Weak<SharedWorker<Linux, Worker>>, Report);

static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

static EXITING: OnceLock<(u32, Instant)> = OnceLock::new();

/// When this process began to close its endpoints at exit. Their locks cannot be had from then on.
pub(crate) fn exiting_since() -> Option<Instant> {
    let &(process, since) = EXITING.get()?;
    (process == std::process::id()).then_some(since)
}

/// Has the endpoint closed at exit, unless it is dropped first.
pub(crate) fn close_at_exit(shared: &Arc<SharedWorker<Linux, Worker>>, report: Report) {
    bml_host::at_exit(close_all);
    // Only a child that was forked while another thread held this lock waits in vain.
    if let Some(mut open) = OPEN.try_lock_for(LOCK_TIMEOUT) {
        open.retain(|(shared, _)| shared.strong_count() > 0);
        open.push((Arc::downgrade(shared), report));
    }
}

/// Closes them all at once, since one may be owed messages by another. The locks stay held, so that
/// no other thread sees its calls fail.
fn close_all(failed: bool) {
    EXITING.get_or_init(|| (std::process::id(), Instant::now()));
    let open = OPEN.try_lock_for(LOCK_TIMEOUT).map(|open| open.clone());
    let open = open
        .iter()
        .flatten()
        .filter_map(|(it, report)| Some((it.upgrade()?, *report)));
    let open: Vec<_> = open.filter(|(it, _)| !it.is_forked()).collect();
    let mut closing: Vec<_> = (open.iter())
        .filter_map(|(shared, report)| ClosingAtExit::begin(shared, *report, failed))
        .collect();
    let mut closed = Vec::new();
    loop {
        closed.extend(closing.extract_if(.., ClosingAtExit::poll));
        if closing.is_empty() {
            return closed.into_iter().for_each(ClosingAtExit::finish);
        }
        let timeouts = closing.iter_mut().filter_map(|it| it.guard.arm());
        let timeout = timeouts.fold(LONGEST_SLEEP, Duration::min);
        let pollers = closing.iter().map(|it| &**it.guard.shared().events());
        Pollers::wait_for_any(pollers, timeout);
    }
}

struct ClosingAtExit<'a> {
    guard: Guard<'a, Linux, Worker>,
    peers: Vec<u32>,
    report: Report,
}

impl<'a> ClosingAtExit<'a> {
    fn begin(
        shared: &'a SharedWorker<Linux, Worker>,
        report: Report,
        failed: bool,
    ) -> Option<Self> {
        let mut guard = match shared.intrude(LOCK_TIMEOUT) {
            Ok(guard) if !guard.is_shut() => guard,
            Ok(_) | Err(LockError::Poisoned) => return None,
            Err(LockError::Busy) => {
                log!(
                    WARN,
                    "the process is exiting from inside a call to bml, so what it sent last may be \
                     lost; have the signal handler set a flag, and exit once the call has returned"
                );
                return None;
            }
        };
        if failed {
            guard.note_failure();
        }
        guard.let_go_of_buffers();
        // The descriptors are this thread's now, and a bell that rang for another is silenced.
        guard.waiters().0.depose_sleeper();
        let peers = Vec::new();
        Some(Self {
            guard,
            peers,
            report,
        })
    }

    fn poll(&mut self) -> bool {
        self.guard.poll_full(Instant::now());
        let done = self.guard.poll_close(&mut self.peers);
        if done {
            self.guard.finish_close();
        }
        done
    }

    fn finish(mut self) {
        if let Err(error) = self.guard.report_losses(true) {
            log!(WARN, "at exit, {error}");
        }
        (self.report)(&mut self.guard)
            .iter()
            .for_each(|line| log::print(line));
        self.guard.note_exit();
    }
}
