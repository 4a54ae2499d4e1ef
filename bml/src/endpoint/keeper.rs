//! The thread that drives the engine while the application is away.
//!
//! While calls keep coming it only naps, and sends what they left gathered. After a nap with no
//! call it takes over, sleeping on the descriptors until a call wakes it. While a caller sleeps
//! there instead, it is parked.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::driver::{Attempt, Driver, Guard, Sleeper};
use bml_proto::Rest;

const NAP: Duration = Duration::from_millis(1);
/// While ranks outnumber cores, each waking takes time from one of them.
const CROWDED_NAP: Duration = Duration::from_millis(8);

/// How often a keeper that has taken over looks whether the program has any thread left.
const LONE_CHECK: Duration = Duration::from_secs(2);
const NAME: &str = "bml-keeper";

thread_local! {
    static IS_KEEPER: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Keeper {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Keeper {
    pub fn start(driver: &Arc<Driver>) -> std::io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (shared, stopped) = (Arc::clone(driver), Arc::clone(&stop));
        let thread = bml_host::spawn(NAME, move || keep(&shared, &stopped))?;
        driver.keeper.get_or_init(|| thread.thread().clone());
        Ok(Self { stop, thread })
    }

    pub fn stop(self, driver: &Driver) {
        self.stop.store(true, Ordering::SeqCst);
        drop(driver.enter_if_usable());
        self.thread.thread().unpark();
        // A subscriber may be closing the endpoint from a keeper, even its own.
        if !IS_KEEPER.get() {
            // If it panicked, it has said so, and has poisoned the lock.
            self.thread.join().ok();
        }
    }
}

fn keep(driver: &Driver, stop: &AtomicBool) {
    IS_KEEPER.set(true);
    let (mut calls, mut nap) = (0, NAP);
    while !stop.load(Ordering::SeqCst) {
        thread::park_timeout(nap);
        let mut state = match driver.try_lock(Duration::ZERO) {
            Attempt::Locked(state) => state,
            Attempt::Poisoned => return,
            Attempt::Busy => {
                driver.nudge.store(true, Ordering::Relaxed);
                continue;
            }
        };
        nap = if state.crowded > 0 { CROWDED_NAP } else { NAP };
        let away = std::mem::replace(&mut calls, state.calls) == state.calls;
        if state.sleeper.is_some() {
            if away {
                state.keeper_parked = true;
                drop(state);
                thread::park();
            }
        } else if away {
            take_over(driver, state, stop);
        } else if state.loop_asleep.is_none() {
            state.engine.flush_batch();
            if state.last_sweep.elapsed() >= NAP {
                driver.sweep(&mut state, Instant::now());
            }
        }
    }
}

fn take_over(driver: &Driver, mut state: Guard<'_>, stop: &AtomicBool) {
    let calls = state.calls;
    let mut checked = Instant::now();
    driver.sweep(&mut state, checked);
    loop {
        if checked.elapsed() >= LONE_CHECK {
            checked = Instant::now();
            // After `pthread_exit` in `main`, the process exits with its last thread.
            stop.fetch_or(bml_host::only_threads_named(NAME), Ordering::SeqCst);
        }
        driver.ring_loop_on_news(&mut state);
        if state.calls != calls || stop.load(Ordering::SeqCst) {
            return;
        }
        let timeout = match state.engine.prepare_wait() {
            Rest::Ready => Duration::ZERO,
            Rest::Sleep(timeout) => timeout.map_or(LONE_CHECK, |it| it.min(LONE_CHECK)),
        };
        if driver.is_wanted() {
            return;
        }
        match bml_host::log::is_waiting() {
            true => driver.log(&mut state),
            false => driver.sleep_as(Sleeper::Keeper, &mut state, Some(timeout)),
        }
    }
}
