//! Shares the engine between threads, and drives it while a caller waits.
//!
//! A waiting thread spins, then yields, then sleeps on the descriptors without the lock. One
//! thread at a time sleeps there. Others wait on a condition variable until it wakes, and any
//! call that enters meanwhile wakes it, since the call may change what it is waiting for.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use bml_host::Process;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::thread::{Pid, gettid};

use super::lock::{self, Poison};
use super::poller::{Poller, Pollers};
use crate::{Error, ErrorKind, Result};
use bml_proto::{Rest, Worker};

/// Turns between readings of the clock.
const TURNS: u32 = 64;
/// The same while other threads want this core.
const CROWDED_TURNS: u32 = 2;
pub(super) const SWEEP_PERIOD: Duration = Duration::from_micros(100);
/// How long a wait spins before it starts to offer its core to others.
const PURE_SPIN: Duration = Duration::from_micros(30);
/// A yield that takes this long has run another thread.
const SLOW_YIELD: Duration = Duration::from_micros(3);
/// How many quick yields in a row show that the core is ours again.
const CROWD_MEMORY: u32 = 16;

/// A yield that takes this long has gone to a thread that does not yield back. Sleeping is then
/// quicker, since a thread that is woken goes ahead of it.
const LOST_SLICE: Duration = Duration::from_micros(500);
/// How many waits sleep for that reason before yielding is tried again.
const HOG_MEMORY: u32 = 64;

/// How long other threads are held back once the process is exiting. They would only see their calls
/// fail, and might report that, or exit with a status of their own.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub(super) type Guard<'a> = lock::Guard<'a, State>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sleeper {
    Caller,
    Keeper,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Usable,
    Poisoned,
    /// That thread has closed the endpoint on its way out of the process.
    Exiting(Pid),
}

pub(super) enum Attempt<'a> {
    Locked(Guard<'a>),
    Busy,
    Poisoned,
}

pub(super) struct State {
    pub engine: Worker,
    /// Rises while the application is using the endpoint.
    pub calls: u64,
    pub sleeper: Option<Sleeper>,
    sleeping_thread: usize,
    /// The sleeper has been rung.
    pub roused: bool,
    followers: u32,
    /// The application may be asleep on the endpoint's descriptor, having seen this much news.
    pub loop_asleep: Option<u64>,
    pub loop_rung: bool,
    pub loop_news: u64,
    pub keeper_parked: bool,
    pub last_sweep: Instant,
    turns: u32,
    /// Not 0 while other threads want the caller's core.
    pub crowded: u32,
    hogged: u32,
    pub fate: Fate,
    pollers: Arc<Pollers>,
    sleeper_woke: Arc<Condvar>,
}

impl Poison for State {
    /// Unwinding hands the callers' buffers back, so the transports must let go of them first.
    #[cold]
    fn poison(&mut self) {
        self.fate = Fate::Poisoned;
        self.engine.drop_modules();
        self.pollers.inner.ring();
        self.pollers.outer.get().into_iter().for_each(Poller::ring);
        self.sleeper_woke.notify_all();
    }
}

pub(super) struct Driver {
    state: Mutex<State>,
    process: Process,
    pid: u32,
    pub pollers: Arc<Pollers>,
    pub keeper: OnceLock<Thread>,
    sleeper_woke: Arc<Condvar>,
    /// The keeper found the lock taken, and asks its holder to sweep.
    pub nudge: AtomicBool,
    /// How many threads are waiting for the lock.
    contenders: AtomicU32,
    spin_time: Duration,
}

// A panic under the lock poisons it.
impl std::panic::RefUnwindSafe for Driver {}

/// Called whenever the lock has been taken.
#[inline(always)]
fn check_fate(state: &mut Guard<'_>) {
    #[cold]
    fn meet(state: &mut Guard<'_>) {
        match state.fate {
            Fate::Poisoned => {
                panic!("bml panicked earlier, and this endpoint cannot be used any more")
            }
            Fate::Exiting(thread) if thread != gettid() => {
                state.unlocked(|| std::thread::sleep(EXIT_GRACE));
                state.fate = Fate::Usable;
            }
            _ => {}
        }
    }
    if !matches!(state.fate, Fate::Usable) {
        meet(state);
    }
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

#[cold]
fn forked() -> Error {
    Error::new(
        ErrorKind::Closed,
        "the endpoint belongs to the process that opened it, and is closed in a forked child; \
         open another there",
    )
}

impl Driver {
    pub fn new(engine: Worker, pollers: Arc<Pollers>, spin_time: Duration) -> Self {
        let sleeper_woke = Arc::new(Condvar::new());
        let state = State {
            engine,
            calls: 0,
            sleeper: None,
            sleeping_thread: 0,
            roused: false,
            followers: 0,
            loop_asleep: None,
            loop_rung: false,
            loop_news: 0,
            keeper_parked: false,
            last_sweep: Instant::now(),
            turns: 0,
            crowded: 0,
            hogged: 0,
            fate: Fate::Usable,
            pollers: Arc::clone(&pollers),
            sleeper_woke: Arc::clone(&sleeper_woke),
        };
        Self {
            state: Mutex::new(state),
            process: Process::current(),
            pid: std::process::id(),
            pollers,
            keeper: OnceLock::new(),
            sleeper_woke,
            nudge: AtomicBool::new(false),
            contenders: AtomicU32::new(0),
            spin_time,
        }
    }

    /// Unlike [`check_process`](Self::check_process), this costs a system call, and also knows a
    /// child that was made without the C library's `fork`.
    pub fn is_forked(&self) -> bool {
        !self.process.is_current() || self.pid != std::process::id()
    }

    /// A child has a copy of the engine, of which nothing is its own: not even the lock.
    #[inline(always)]
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_current() {
            Ok(())
        } else {
            Err(forked())
        }
    }

    /// The lock, for a call that only reads or takes what is there.
    #[inline(always)]
    pub fn lock(&self) -> Result<Guard<'_>> {
        self.check_process()?;
        let mut state = Guard::new(self.acquire());
        check_fate(&mut state);
        Ok(state)
    }

    /// The lock, for a call that uses the engine.
    #[inline(always)]
    pub fn enter(&self) -> Result<Guard<'_>> {
        let mut state = self.lock()?;
        self.announce(&mut state);
        Ok(state)
    }

    /// As [`enter`](Self::enter), for a destructor, which has nothing to do if that would fail.
    pub fn enter_if_usable(&self) -> Option<Guard<'_>> {
        let state = self.process.is_current().then(|| self.acquire());
        let mut state = Guard::new(state.filter(|state| state.fate != Fate::Poisoned)?);
        self.announce(&mut state);
        Some(state)
    }

    /// The lock, if it comes free in that time.
    pub fn try_lock(&self, patience: Duration) -> Attempt<'_> {
        let state = match patience.is_zero() {
            true => self.state.try_lock(),
            false => self.contending(|| self.state.try_lock_for(patience)),
        };
        match state {
            None => Attempt::Busy,
            Some(state) if state.fate == Fate::Poisoned => Attempt::Poisoned,
            Some(state) => Attempt::Locked(Guard::new(state)),
        }
    }

    #[inline(always)]
    fn acquire(&self) -> MutexGuard<'_, State> {
        (self.state.try_lock()).unwrap_or_else(|| self.contending(|| self.state.lock()))
    }

    #[cold]
    fn contending<T>(&self, lock: impl FnOnce() -> T) -> T {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let locked = lock();
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        locked
    }

    pub fn is_wanted(&self) -> bool {
        self.contenders.load(Ordering::Relaxed) != 0
    }

    /// Runs `run` without the lock, and then asks for it back as any other thread would.
    fn unlocked<T>(&self, state: &mut Guard<'_>, run: impl FnOnce() -> T) -> T {
        let result = state.unlocked(|| {
            let result = run();
            self.contenders.fetch_add(1, Ordering::Relaxed);
            result
        });
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        check_fate(state);
        result
    }

    #[inline(always)]
    fn announce(&self, state: &mut State) {
        state.calls += 1;
        if state.sleeper.is_some()
            || state.loop_asleep.is_some()
            || self.nudge.load(Ordering::Relaxed)
        {
            self.rouse(state);
        }
    }

    #[cold]
    fn rouse(&self, state: &mut State) {
        // A signal handler has interrupted the sleep, and must not wait for it to end.
        if state.sleeper.is_some() && state.sleeping_thread == this_thread() {
            state.sleeper = None;
        }
        self.ring_sleeper(state);
        if self.nudge.swap(false, Ordering::Relaxed) || state.loop_asleep.is_some() {
            self.ring_loop(state);
            self.sweep(state, Instant::now());
        }
    }

    fn ring_sleeper(&self, state: &mut State) {
        if state.sleeper.is_some() && !std::mem::replace(&mut state.roused, true) {
            self.pollers.inner.ring();
        }
    }

    #[cold]
    fn ring_loop(&self, state: &mut State) {
        if let (Some(_), Some(outer)) = (state.loop_asleep.take(), self.pollers.outer.get()) {
            outer.ring();
            state.loop_rung = true;
        }
    }

    /// For a thread that goes on driving the engine. The event loop can sleep on until there is
    /// something for it to see.
    pub fn ring_loop_on_news(&self, state: &mut State) {
        if (state.loop_asleep).is_some_and(|news| news != state.engine.news()) {
            self.ring_loop(state);
        }
    }

    pub fn sweep(&self, state: &mut State, now: Instant) -> bool {
        state.last_sweep = now;
        state
            .engine
            .poll_full(self.pollers.inner.wait(Some(Duration::ZERO)))
    }

    fn sweep_if_due(&self, state: &mut State, now: Instant) -> bool {
        state.turns = 0;
        let due = state.engine.is_urgent()
            || state.engine.is_cold()
            || now - state.last_sweep >= SWEEP_PERIOD;
        due && self.sweep(state, now)
    }

    /// Starts what a call has made urgent, such as a dial, without waiting for the next poll.
    #[inline]
    pub fn follow_up(&self, state: &mut State) {
        if state.engine.is_urgent() {
            self.sweep(state, Instant::now());
        }
    }

    /// One turn, and a sweep now and then. With no keeper to nudge it, a caller that comes
    /// seldom could not rely on counting turns.
    #[inline]
    pub fn step(&self, state: &mut State) {
        state.engine.poll_fast();
        state.turns += 1;
        if state.turns >= TURNS || state.engine.is_urgent() || self.keeper.get().is_none() {
            self.sweep_if_due(state, Instant::now());
        }
    }

    /// Drives the engine until `ready` gives something, or the deadline passes.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        state: &mut Guard<'_>,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        state.engine.flush_batch();
        let mut idle_since = None;
        let value = 'waiting: loop {
            let turns = if state.crowded > 0 {
                CROWDED_TURNS
            } else {
                TURNS
            };
            let mut active = false;
            // The count outlives the call, so that a run of short waits still comes to a sweep.
            while state.turns < turns && !state.engine.is_urgent() {
                state.turns += 1;
                if let Some(value) = ready(&mut state.engine) {
                    break 'waiting Some(value);
                }
                active |= state.engine.poll_fast();
            }
            let now = Instant::now();
            let late = deadline.is_some_and(|deadline| deadline <= now);
            active |= if late {
                self.sweep(state, now)
            } else {
                self.sweep_if_due(state, now)
            };
            let value = ready(&mut state.engine);
            if value.is_some() || late {
                break value;
            }
            if active {
                idle_since = None;
            }
            let idle = now - *idle_since.get_or_insert(now);
            let changes = state.engine.changes();
            self.pause(state, idle, deadline.map(|deadline| deadline - now));
            if state.engine.changes() != changes {
                idle_since = None;
            }
        };
        // Polling may have disarmed the descriptors under an event loop that fell asleep meanwhile.
        if state.loop_asleep.is_some() {
            self.ring_loop(state);
        }
        value
    }

    #[inline(never)]
    fn pause(&self, state: &mut Guard<'_>, idle: Duration, limit: Option<Duration>) {
        self.ring_loop_on_news(state);
        if bml_host::log::is_waiting() {
            self.log(state);
        } else if idle >= self.spin_time || (state.hogged > 0 && idle >= PURE_SPIN) {
            state.hogged = state.hogged.saturating_sub(1);
            self.sleep(state, limit);
        } else if state.crowded > 0 || idle >= PURE_SPIN || self.is_wanted() {
            self.give_way(state, limit);
        } else {
            return;
        }
        state.calls += 1;
        self.ring_sleeper(state);
        if self.nudge.load(Ordering::Relaxed) && self.nudge.swap(false, Ordering::Relaxed) {
            self.sweep(state, Instant::now());
        }
    }

    /// Never while this thread is the sleeper: others rely on that one, and a subscriber may block.
    pub fn log(&self, state: &mut Guard<'_>) {
        self.unlocked(state, bml_host::log::flush);
    }

    fn give_way(&self, state: &mut Guard<'_>, limit: Option<Duration>) {
        let changes = state.engine.changes();
        let took = self.unlocked(state, || {
            let before = Instant::now();
            std::thread::yield_now();
            before.elapsed()
        });
        (state.crowded, state.hogged) = if took >= LOST_SLICE {
            (0, HOG_MEMORY)
        } else if took >= SLOW_YIELD {
            (CROWD_MEMORY, 0)
        } else {
            (state.crowded.saturating_sub(1), 0)
        };
        if state.sleeper == Some(Sleeper::Caller)
            && !state.roused
            && state.engine.changes() == changes
        {
            // It has taken over the polling, and wakes us when it wakes.
            self.follow(state, limit);
        }
    }

    fn sleep(&self, state: &mut Guard<'_>, limit: Option<Duration>) {
        if state.sleeper.is_some() {
            return self.follow(state, limit);
        }
        match state.engine.prepare_wait() {
            Rest::Sleep(timeout) if !bml_host::log::is_waiting() => self.sleep_as(
                Sleeper::Caller,
                state,
                [timeout, limit].into_iter().flatten().min(),
            ),
            _ => drop(self.sweep(state, Instant::now())),
        }
    }

    /// Waits while another caller sleeps on the descriptors, until something changes.
    fn follow(&self, state: &mut Guard<'_>, limit: Option<Duration>) {
        let (changes, start) = (state.engine.changes(), Instant::now());
        state.followers += 1;
        loop {
            let left = limit.map_or(Duration::from_secs(3600), |limit| {
                limit.saturating_sub(start.elapsed())
            });
            state.wait(&self.sleeper_woke, left);
            check_fate(state);
            let covered =
                state.sleeper == Some(Sleeper::Caller) && state.engine.changes() == changes;
            if !covered || left.is_zero() {
                state.followers -= 1;
                return;
            }
        }
    }

    /// Sleeps on the descriptors, which must be armed, and then sweeps.
    pub fn sleep_as(&self, who: Sleeper, state: &mut Guard<'_>, timeout: Option<Duration>) {
        (state.sleeper, state.sleeping_thread) = (Some(who), this_thread());
        let readable = self.unlocked(state, || self.pollers.inner.wait(timeout));
        state.sleeper = None;
        if std::mem::take(&mut state.roused) {
            self.pollers.inner.silence();
        }
        if std::mem::take(&mut state.keeper_parked) {
            self.keeper.get().into_iter().for_each(Thread::unpark);
        }
        state.last_sweep = Instant::now();
        state.engine.poll_full(readable);
        if state.followers > 0 {
            self.sleeper_woke.notify_all();
        }
    }
}
