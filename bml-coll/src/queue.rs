//! The calls of one communicator, in order, and who runs them.
//!
//! Whoever waits for a call runs it, and those before it. A thread, which starts with the first
//! non-blocking call, runs the ones that nobody waits for.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bml::{Error, ErrorKind, Group, Result};
use bml_host::{Process, thread_key};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::buffers::Buffers;
use crate::call::Call;
use crate::driver::Driver;

/// The most calls that may be unfinished. A further one waits for the oldest.
const LONGEST: u64 = 1024;
/// A call with no more bytes takes its first steps at once, which is quicker than waking the thread.
const BRIEF: usize = 64 << 10;

/// Where a call's result goes. It keeps the call's buffers alive.
pub(crate) trait Outcome: Send + Sync {
    fn set(&self, result: Result<()>) -> Option<Waker>;
}

pub(crate) struct Queued {
    pub call: Call,
    pub buffers: Buffers,
    pub timeout: Option<Duration>,
    pub outcome: Option<Arc<dyn Outcome>>,
}

struct State {
    /// It is away while a thread runs a call, and gone once the queue is closed and empty.
    driver: Option<Box<Driver>>,
    /// The thread that has the driver for a blocking call.
    caller: usize,
    /// For revoking while the driver is away.
    group: Option<Group>,
    waiting: VecDeque<Queued>,
    /// That of the call which has begun.
    outcome: Option<Arc<dyn Outcome>>,
    submitted: u64,
    finished: u64,
    timeout: Option<Duration>,
    /// Why this rank revoked the group from outside the driver.
    failure: Option<Error>,
    has_thread: bool,
    is_closed: bool,
}

impl State {
    fn is_empty(&self) -> bool {
        self.submitted == self.finished
    }

    fn take_driver(&mut self) -> Option<Box<Driver>> {
        let mut driver = self.driver.take()?;
        if let Some(failure) = &self.failure {
            driver.machine.fail(failure.clone());
        }
        Some(driver)
    }
}

pub(crate) struct Queue {
    state: Mutex<State>,
    /// Tells waiting callers that a call has ended, or that the driver is free.
    for_callers: Condvar,
    for_thread: Condvar,
    process: Process,
}

impl Queue {
    pub fn new(group: Group, driver: Driver) -> Self {
        Self {
            state: Mutex::new(State {
                driver: Some(Box::new(driver)),
                caller: 0,
                group: Some(group),
                waiting: VecDeque::new(),
                outcome: None,
                submitted: 0,
                finished: 0,
                timeout: None,
                failure: None,
                has_thread: false,
                is_closed: false,
            }),
            for_callers: Condvar::new(),
            for_thread: Condvar::new(),
            process: Process::current(),
        }
    }

    /// In a forked child, a thread that is gone may hold any lock.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_current() {
            return Ok(());
        }
        let text = "the communicator belongs to the process that forked this one; call it there";
        Err(Error::new(ErrorKind::Closed, text))
    }

    #[inline]
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.check_process().map(|()| self.state.lock())
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) {
        if let Ok(mut state) = self.lock() {
            state.timeout = timeout;
        }
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.lock().ok()?.timeout
    }

    /// The driver, for a blocking call that has none before it.
    #[inline]
    pub fn turn(&self, timeout: Option<Duration>) -> Result<Option<Turn<'_>>> {
        let mut state = self.lock()?;
        if state.is_empty()
            && let Some(mut driver) = state.take_driver()
        {
            driver.set_timeout(timeout.or(state.timeout));
            state.caller = thread_key();
            return Ok(Some(Turn {
                queue: self,
                driver: Some(driver),
            }));
        }
        Ok(None)
    }

    /// Adds a blocking call, and gives its number. It needs no room, since a thread has only one.
    pub fn push(&self, queued: Queued) -> Result<u64> {
        self.add(queued, false)
    }

    fn add(&self, mut queued: Queued, is_bounded: bool) -> Result<u64> {
        let mut state = self.lock()?;
        if state.caller == thread_key() {
            let text = "a collective was called from the interrupt callback of another on the same \
                        communicator; make the call when that one has returned";
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        if is_bounded {
            self.make_room(&mut state, None);
        }
        queued.timeout = queued.timeout.or(state.timeout);
        state.waiting.push_back(queued);
        state.submitted += 1;
        Ok(state.submitted - 1)
    }

    pub fn wait_for_room(&self, pause: Option<Instant>) -> bool {
        (self.lock().ok()).is_none_or(|mut state| self.make_room(&mut state, pause))
    }

    fn make_room(&self, state: &mut MutexGuard<'_, State>, pause: Option<Instant>) -> bool {
        while state.submitted - state.finished >= LONGEST {
            let oldest = state.finished;
            if !self.wait_locked(state, oldest, pause) {
                return false;
            }
        }
        true
    }

    /// Adds a call that advances by itself.
    pub fn start(self: &Arc<Self>, queued: Queued) -> Result<u64> {
        let is_brief = queued.call.input + queued.call.output <= BRIEF;
        self.start_thread()?;
        let number = self.add(queued, true)?;
        let mut state = self.state.lock();
        if is_brief && state.finished == number {
            self.run_oldest(&mut state, Some(Instant::now()));
        }
        self.leave(&state);
        Ok(number)
    }

    fn start_thread(self: &Arc<Self>) -> Result<()> {
        let mut state = self.lock()?;
        if !state.has_thread {
            let queue = Arc::clone(self);
            if let Err(error) = bml_host::spawn("bml-coll", move || queue.serve()) {
                drop(state);
                let text = format!(
                    "the thread for non-blocking collectives could not start: {error}; raise `ulimit -u`"
                );
                self.revoke(&text);
                return Err(Error::new(ErrorKind::Exhausted, text));
            }
            state.has_thread = true;
        }
        Ok(())
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        while !(state.is_closed && state.is_empty()) {
            if state.is_empty() || !self.run_oldest(&mut state, None) {
                self.for_thread.wait(&mut state);
            }
        }
    }

    /// Whether the call with this number had ended by `pause`.
    pub fn wait(&self, number: u64, pause: Option<Instant>) -> bool {
        (self.lock().ok()).is_none_or(|mut state| self.wait_locked(&mut state, number, pause))
    }

    fn wait_locked(
        &self,
        state: &mut MutexGuard<'_, State>,
        number: u64,
        pause: Option<Instant>,
    ) -> bool {
        while state.finished <= number {
            if !self.run_oldest(state, pause) {
                match pause {
                    Some(pause) => _ = self.for_callers.wait_until(state, pause),
                    None => self.for_callers.wait(state),
                }
            }
            if pause.is_some_and(|pause| Instant::now() >= pause) {
                break;
            }
        }
        self.leave(state);
        state.finished > number
    }

    /// Hands what is left to the thread.
    #[inline]
    fn leave(&self, state: &State) {
        if state.is_closed || !state.is_empty() && state.driver.is_some() {
            self.for_thread.notify_one();
        }
    }

    /// Runs the oldest call until it ends, or until `pause`. False if another thread has the driver.
    fn run_oldest(&self, state: &mut MutexGuard<'_, State>, pause: Option<Instant>) -> bool {
        let Some(mut driver) = state.take_driver() else {
            return false;
        };
        let has_begun = (state.waiting.len() as u64) < state.submitted - state.finished;
        let mut next = (!has_begun).then(|| state.waiting.pop_front()).flatten();
        if let Some(next) = &mut next {
            state.outcome = next.outcome.take();
        }
        let result = MutexGuard::unlocked(state, || {
            if let Some(next) = next {
                driver.set_timeout(next.timeout);
                driver.machine.begin_checked(next.call, next.buffers);
            }
            driver.run(pause)
        });
        if result.is_some() && state.is_closed && state.waiting.is_empty() {
            // The name is free by the time that anyone sees the last call end.
            let group = state.group.take();
            MutexGuard::unlocked(state, || drop((driver, group)));
        } else {
            state.driver = Some(driver);
        }
        self.for_callers.notify_all();
        if let Some(result) = result {
            state.finished += 1;
            if let Some(outcome) = state.outcome.take() {
                let waker = outcome.set(result);
                // Both may run the program's code, whose panic must not strand the later calls.
                MutexGuard::unlocked(state, || {
                    catch_unwind(AssertUnwindSafe(|| drop(outcome))).ok();
                    catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake))).ok();
                });
            }
        }
        true
    }

    /// Ends every call, whichever thread is running it.
    pub fn revoke(&self, cause: &str) {
        let Ok(mut state) = self.lock() else { return };
        let text = format!("this rank revoked the communicator: {cause}");
        (state.failure).get_or_insert(Error::new(ErrorKind::Revoked, text));
        let group = state.group.clone();
        drop(state);
        if let Some(group) = group {
            group.revoke(cause);
        }
    }

    /// No more calls will come. Those that were made go on.
    pub fn close(&self) {
        let Ok(mut state) = self.lock() else { return };
        state.is_closed = true;
        let parts = (state.is_empty()).then(|| (state.driver.take(), state.group.take()));
        self.leave(&state);
        drop(state);
        drop(parts);
    }
}

/// The driver, on loan for one blocking call.
pub(crate) struct Turn<'a> {
    queue: &'a Queue,
    driver: Option<Box<Driver>>,
}

impl Turn<'_> {
    #[inline]
    pub fn driver(&mut self) -> &mut Driver {
        self.driver.as_mut().expect("only a drop takes it")
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        (state.driver, state.caller) = (self.driver.take(), 0);
        if !state.is_empty() {
            self.queue.for_callers.notify_all();
            self.queue.leave(&state);
        }
    }
}
