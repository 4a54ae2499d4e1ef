//! Closes the endpoints that are still open when the process exits.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bml_host::log;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::driver::{Attempt, Driver, Fate, Guard};
use bml_proto::Rest;

/// A signal handler that exits may have interrupted the holder of a lock, which then never frees it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

static OPEN: Mutex<Vec<Weak<Driver>>> = Mutex::new(Vec::new());

/// Has the endpoint closed at exit, unless it is dropped first.
pub(super) fn enrol(driver: &Arc<Driver>) {
    bml_host::at_exit(close_all);
    // Only a child that was forked while another thread held this lock waits in vain.
    if let Some(mut open) = OPEN.try_lock_for(LOCK_TIMEOUT) {
        open.retain(|driver| driver.strong_count() > 0);
        open.push(Arc::downgrade(driver));
    }
}

struct Leaver<'a> {
    driver: &'a Driver,
    state: Guard<'a>,
    peers: Vec<u32>,
}

fn close_all(failed: bool) {
    let open = OPEN.try_lock_for(LOCK_TIMEOUT).map(|open| open.clone());
    let drivers = open.iter().flatten().filter_map(Weak::upgrade);
    let drivers: Vec<_> = drivers.filter(|driver| !driver.is_forked()).collect();
    // All at once, since one may be owed messages by another.
    let mut leavers: Vec<_> = drivers
        .iter()
        .filter_map(|it| Leaver::new(it, failed))
        .collect();
    let mut left = Vec::new();
    loop {
        left.extend(leavers.extract_if(.., Leaver::poll));
        if leavers.is_empty() {
            return left.into_iter().for_each(Leaver::finish);
        }
        sleep(&mut leavers);
    }
}

impl<'a> Leaver<'a> {
    fn new(driver: &'a Driver, failed: bool) -> Option<Self> {
        let mut state = match driver.try_lock(LOCK_TIMEOUT) {
            Attempt::Locked(state) if !state.engine.is_shut() => state,
            Attempt::Locked(_) | Attempt::Poisoned => return None,
            Attempt::Busy => {
                log!(
                    WARN,
                    "the process is exiting from inside a call to bml, so what it sent last may be \
                     lost; have the signal handler set a flag, and exit once the call has returned"
                );
                return None;
            }
        };
        if failed {
            state.engine.note_failure();
        }
        state.engine.let_go_of_buffers();
        // The thread that it was rung for will not run again.
        driver.pollers.inner.silence();
        Some(Self {
            driver,
            state,
            peers: Vec::new(),
        })
    }

    fn poll(&mut self) -> bool {
        self.driver.sweep(&mut self.state, Instant::now());
        let done = self.state.engine.poll_close(&mut self.peers);
        if done {
            self.state.engine.finish_close();
        }
        done
    }

    fn finish(mut self) {
        if let Err(error) = self.state.engine.report_losses(true) {
            log!(WARN, "at exit, {error}");
        }
        self.state.fate = Fate::Exiting(rustix::thread::gettid());
    }
}

fn sleep(leavers: &mut [Leaver<'_>]) {
    let rests = leavers
        .iter_mut()
        .map(|it| match it.state.engine.prepare_wait() {
            Rest::Ready => Duration::ZERO,
            Rest::Sleep(timeout) => timeout.unwrap_or(Duration::MAX),
        });
    let timeout = rests.fold(Duration::from_secs(1), Duration::min);
    let pollers = leavers.iter().map(|it| &it.driver.pollers.inner);
    let mut watched: Vec<_> = pollers.map(|it| PollFd::new(it, PollFlags::IN)).collect();
    // A signal only ends the wait early.
    rustix::event::poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()).ok();
}
