//! The worker behind its lock: entering a call, polling, and what is owed on leaving.
//!
//! The usual call meets one branch for all that is rare on the way in, and at most one on the way out.
//! Whatever needs care on the way in is set by a thread that then gives up the lock's bias. Whatever
//! needs care on the way out sets `attention`. Both slow ways hold off `pthread_cancel` themselves, so
//! that a call which makes no system call of its own need not.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bml_host::{Process, Uncancellable, log};
use bml_proto::{Error, ErrorKind, QueueId, Rest, Result};

use super::alarm::{Alarm, Batch};
use super::lock::{Held, Lock};
use super::platform::{Events, Platform, Readable, Word};
use super::spin::Spin;
use super::tasks::Tasks;
use super::waiters::{Waiters, Wakeups};
use super::worker::Drive;

const FULL_POLL_PERIOD: Duration = Duration::from_micros(100);
/// How long the progress thread naps between two looks at whether calls are still coming.
const NAP: Duration = Duration::from_millis(1);
/// The same while threads outnumber cores, when each waking takes time from one of them.
const SHARED_CORE_NAP: Duration = Duration::from_millis(8);
/// How long other threads are held back once the process is exiting. They would only see their calls
/// fail, and might report that, or exit with a status of their own.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// A bit of `attention`: the next call must leave by the slow path.
pub(crate) const UNSETTLED: usize = 1;
/// Another: no progress thread asks for full polls, so calls that look for messages must count.
pub(crate) const UNMINDED: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Usable,
    /// A panic under the lock has left the worker half changed.
    Poisoned,
    /// That thread has closed the endpoint on its way out of the process.
    Exiting(usize),
}

/// The application's own event loop.
#[derive(Default)]
struct EventLoop {
    /// The news that it has been told of.
    seen: u64,
    /// It may be asleep on the endpoint's descriptor.
    asleep: bool,
    rung: bool,
    /// The queue of the context whose loop it is, once there is one.
    owner: Option<QueueId>,
}

/// An embedder's share of progress. It runs between calls, never within one.
pub(crate) type Chore<W> = Box<dyn FnMut(&mut W) + Send>;

struct State<P: Platform, W: Drive> {
    worker: W,
    waiters: Waiters<P, W>,
    tasks: Tasks<W::Operation>,
    spin: Spin,
    alarm: Alarm,
    event_loop: EventLoop,
    fate: Fate,
    has_progress_thread: bool,
    /// That thread is to be woken as this call leaves.
    summons: bool,
    chore: Option<Chore<W>>,
    last_full_poll: Instant,
}

pub(crate) struct SharedWorker<P: Platform, W: Drive> {
    lock: Lock<P, State<P, W>>,
    events: P::Events,
    process: Process,
    pid: u32,

    // These are read without the lock. Plain loads and stores are enough for each.
    /// [`UNSETTLED`] and [`UNMINDED`]. Setting the first may clear the second, until it is settled.
    attention: P::Word,
    /// Not 0 from a request for a full poll until a caller has made one.
    nudged: P::Word,
    /// Counts the callers' polls.
    polls: P::Word,
    /// Not 0 while the alarm is set for a batch.
    batching: P::Word,
    shares_core: P::Word,
    /// One more than `polls` when the progress thread was left to wait for sleeping tasks, or else 0.
    minding_from: P::Word,
}

/// Why the lock could not be had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LockError {
    Busy,
    Poisoned,
}

impl<P: Platform, W: Drive> SharedWorker<P, W> {
    pub fn new(worker: W, events: P::Events, spin_time: Duration) -> Self {
        let state = State {
            worker,
            waiters: Waiters::new(),
            tasks: Tasks::new(P::now()),
            spin: Spin::new(spin_time),
            alarm: Alarm::new(P::now()),
            event_loop: EventLoop::default(),
            fate: Fate::Usable,
            has_progress_thread: false,
            summons: false,
            chore: None,
            last_full_poll: P::now(),
        };
        Self {
            lock: Lock::new(state),
            events,
            process: Process::current(),
            pid: std::process::id(),
            attention: P::Word::new(UNSETTLED),
            nudged: P::Word::new(0),
            polls: P::Word::new(0),
            batching: P::Word::new(0),
            shares_core: P::Word::new(0),
            minding_from: P::Word::new(0),
        }
    }

    pub fn events(&self) -> &P::Events {
        &self.events
    }

    /// Unlike [`check_process`](Self::check_process), this costs a system call, and also knows a
    /// child that was made without the C library's `fork`.
    pub fn is_forked(&self) -> bool {
        !self.process.is_current() || self.pid != std::process::id()
    }

    /// A child has a copy of the worker, of which nothing is its own: not even the lock.
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_current() {
            return Ok(());
        }
        Err(forked())
    }

    /// The lock, for a call that uses the worker.
    #[inline(always)]
    pub fn enter(&self) -> Result<Guard<'_, P, W>> {
        let held = self.hold(true).ok_or_else(forked)?;
        Ok(Guard::new(self, held, true))
    }

    /// The lock, for a call that only reads or takes what is there, and so is no sign of progress.
    pub fn inspect(&self) -> Result<Guard<'_, P, W>> {
        let held = self.hold(false).ok_or_else(forked)?;
        Ok(Guard::new(self, held, false))
    }

    /// Runs `call` as if between [`enter`](Self::enter) and a drop, which is a little dearer since it
    /// must ask twice whether the thread is panicking.
    #[inline(always)]
    pub fn with<T>(&self, call: impl FnOnce(&mut Guard<'_, P, W>) -> T) -> Result<T> {
        self.try_with(call).ok_or_else(forked)
    }

    /// The same, with `None` in a forked child.
    #[inline(always)]
    pub fn try_with<T>(&self, call: impl FnOnce(&mut Guard<'_, P, W>) -> T) -> Option<T> {
        let mut scope = PoisonOnPanic(ManuallyDrop::new(Guard {
            shared: self,
            held: Some(self.hold(true)?),
            is_call: true,
            was_panicking: false,
        }));
        let result = call(&mut scope.0);
        scope.0.leave();
        Some(result)
    }

    /// Runs a call that leaves nothing to be done on the way out: it ends no operation, batches
    /// nothing and sets no timer. `None` if the lock is not biased to this thread or one of the
    /// `obstacles` is set, and the caller then goes through [`with`](Self::with).
    #[inline(always)]
    pub fn at_once<T>(
        &self,
        obstacles: usize,
        call: impl FnOnce(&mut W) -> Option<T>,
    ) -> Option<T> {
        let mut scope = PoisonOnPanic(ManuallyDrop::new(Guard {
            shared: self,
            held: Some(self.lock.lock_if_favoured()?),
            is_call: true,
            was_panicking: false,
        }));
        if self.attention.load(Relaxed) & obstacles == 0
            && let Some(result) = call(&mut scope.0)
        {
            scope.0.held = None;
            return Some(result);
        }
        // Or the two ways would meet to unlock, and a flag would have to part them again.
        let held = scope.0.held.take();
        out_of_line(move || drop(held));
        None
    }

    /// As [`enter`](Self::enter), for a destructor, which has nothing to do if that would fail.
    pub fn enter_if_usable(&self) -> Option<Guard<'_, P, W>> {
        let slowly = || self.process.is_current().then(|| self.lock.lock());
        let held = self.lock.lock_if_favoured().or_else(slowly)?;
        let mut guard = self.usable(held, true).ok()?;
        guard.announce();
        Some(guard)
    }

    /// As [`inspect`](Self::inspect), for a thread of bml's that must not wait long, nor panic.
    pub fn look_within(&self, timeout: Duration) -> Option<Guard<'_, P, W>> {
        self.intrude(timeout).ok()
    }

    /// The same as a call, so that whoever sleeps on the worker's timers learns of new ones.
    pub fn enter_within(&self, timeout: Duration) -> Option<Guard<'_, P, W>> {
        let mut guard = self.usable(self.lock.lock_within(timeout)?, true).ok()?;
        guard.announce();
        Some(guard)
    }

    /// The lock, for bml's own purposes. With a timeout of zero, a thread that is inside is not disturbed.
    pub(super) fn intrude(&self, timeout: Duration) -> Result<Guard<'_, P, W>, LockError> {
        let held = match timeout.is_zero() {
            true => self.lock.try_lock(),
            false => self.lock.lock_within(timeout),
        };
        self.usable(held.ok_or(LockError::Busy)?, false)
    }

    fn usable<'a>(
        &'a self,
        held: Held<'a, P, State<P, W>>,
        is_call: bool,
    ) -> Result<Guard<'a, P, W>, LockError> {
        if held.fate == Fate::Poisoned {
            return Err(LockError::Poisoned);
        }
        self.attention.store(UNSETTLED, Relaxed);
        Ok(Guard::new(self, held, is_call))
    }

    /// A forked child's thread has another key, so it takes the slow way in, which detects the fork.
    #[inline(always)]
    fn hold(&self, is_call: bool) -> Option<Held<'_, P, State<P, W>>> {
        match self.lock.lock_if_favoured() {
            Some(held) => Some(held),
            None => self.hold_slowly(is_call),
        }
    }

    #[cold]
    #[inline(never)]
    fn hold_slowly(&self, is_call: bool) -> Option<Held<'_, P, State<P, W>>> {
        if !self.process.is_current() {
            return None;
        }
        let _uncancellable = Uncancellable::now();
        let mut guard = Guard::new(self, self.lock_and_meet_fate(), is_call);
        if is_call {
            guard.announce();
        }
        guard.held.take()
    }

    fn lock_and_meet_fate(&self) -> Held<'_, P, State<P, W>> {
        let mut held = self.lock.lock();
        if matches!(held.fate, Fate::Exiting(thread) if thread != P::thread()) {
            drop(held);
            std::thread::sleep(EXIT_GRACE);
            held = self.lock.lock();
            if held.fate != Fate::Poisoned {
                held.fate = Fate::Usable;
            }
        }
        if held.fate == Fate::Poisoned {
            drop(held);
            panic!("bml panicked earlier, and this endpoint cannot be used any more");
        }
        self.attention.store(UNSETTLED, Relaxed);
        held
    }

    /// Asks the next caller for a full poll. True if the last such request was met.
    pub(super) fn nudge(&self) -> bool {
        let answered = !self.is_nudged();
        self.nudged.store(1, Relaxed);
        self.attention.store(UNSETTLED, Relaxed);
        answered
    }

    /// Whether the progress thread waits for sleeping tasks. Calls do not relieve it, until one polls.
    pub(super) fn is_minding_tasks(&self) -> bool {
        let from = self.minding_from.load(Relaxed);
        from != 0 && from == self.polls().wrapping_add(1)
    }

    pub(super) fn is_nudged(&self) -> bool {
        self.nudged.load(Relaxed) != 0
    }

    pub(super) fn polls(&self) -> usize {
        self.polls.load(Relaxed)
    }

    /// For the progress thread, after its alarm. The fence pairs with the one in `mind_batch`.
    pub(super) fn is_batching(&self) -> bool {
        P::fence();
        self.batching.load(Relaxed) != 0
    }

    pub(super) fn nap(&self) -> Duration {
        match self.shares_core.load(Relaxed) {
            0 => NAP,
            _ => SHARED_CORE_NAP,
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.lock.is_wanted()
    }

    #[inline(never)]
    fn leave_slowly(&self, mut held: Held<'_, P, State<P, W>>, is_call: bool) {
        let only_batch = !self.needs_attention(&held.worker);
        if !(only_batch && held.alarm.covers_call()) {
            let _uncancellable = Uncancellable::now();
            // A new guard, so that a panic from here on still poisons.
            Guard::new(self, held, is_call).settle_and_leave();
        }
    }

    #[inline(always)]
    fn needs_attention(&self, worker: &W) -> bool {
        (self.attention.load(Relaxed) & UNSETTLED | log::waiting_anywhere() != 0)
            | worker.has_woken()
    }

    /// Unwinding hands the callers' buffers back, so the transports must let go of them first.
    #[cold]
    #[inline(never)]
    fn poison(&self, mut held: Held<'_, P, State<P, W>>) {
        let _uncancellable = Uncancellable::now();
        held.fate = Fate::Poisoned;
        held.worker.drop_modules();
        let wakeups = held.waiters.take_all();
        let tasks = held.worker.take_woken();
        held.hand_over();
        self.deliver(wakeups);
        tasks.into_iter().for_each(std::task::Waker::wake);
        self.events.set_loop_bell(true);
        log::flush();
    }

    fn deliver(&self, wakeups: Wakeups<P>) {
        wakeups.deliver(|| self.events.set_bell(true));
    }
}

/// Keeps a rare case from costing the usual one registers.
#[cold]
#[inline(never)]
pub(crate) fn out_of_line<T>(run: impl FnOnce() -> T) -> T {
    run()
}

#[cold]
fn forked() -> Error {
    Error::new(
        ErrorKind::Closed,
        "the endpoint belongs to the process that opened it, and is closed in a forked child; \
         open another there",
    )
}

/// The worker, locked. Wakers and log lines run after the lock is released, since either may be the
/// application's code.
pub(crate) struct Guard<'a, P: Platform, W: Drive> {
    shared: &'a SharedWorker<P, W>,
    /// `None` only while the lock is released.
    held: Option<Held<'a, P, State<P, W>>>,
    /// The application is using the worker, as opposed to looking at it.
    is_call: bool,
    was_panicking: bool,
}

impl<'a, P: Platform, W: Drive> Guard<'a, P, W> {
    #[inline(always)]
    fn new(shared: &'a SharedWorker<P, W>, held: Held<'a, P, State<P, W>>, is_call: bool) -> Self {
        Self {
            shared,
            held: Some(held),
            is_call,
            was_panicking: std::thread::panicking(),
        }
    }

    #[inline(always)]
    fn held(&mut self) -> &mut Held<'a, P, State<P, W>> {
        self.held.as_mut().expect("the lock is held")
    }

    #[inline(always)]
    fn state(&mut self) -> &mut State<P, W> {
        self.held()
    }

    pub(super) fn shared(&self) -> &'a SharedWorker<P, W> {
        self.shared
    }

    #[inline(always)]
    pub(super) fn spin(&mut self) -> &mut Spin {
        &mut self.state().spin
    }

    pub(super) fn waiters(&mut self) -> (&mut Waiters<P, W>, &mut W) {
        let state = self.state();
        (&mut state.waiters, &mut state.worker)
    }

    pub(super) fn tasks(&mut self) -> &mut Tasks<W::Operation> {
        &mut self.state().tasks
    }

    pub(super) fn tasks_and_worker(&mut self) -> (&mut Tasks<W::Operation>, &mut W) {
        let state = self.state();
        (&mut state.tasks, &mut state.worker)
    }

    /// Whether anybody polls for a task that sleeps.
    pub(super) fn has_minder(&mut self) -> bool {
        self.state().has_progress_thread || self.state().event_loop.owner.is_some()
    }

    /// Has the progress thread take over as this call leaves, and not after its nap.
    pub fn summon_progress_thread(&mut self) {
        self.state().summons = self.state().has_progress_thread;
        self.shared.attention.store(UNSETTLED, Relaxed);
    }

    pub(super) fn leave_tasks_to_progress_thread(&mut self) {
        self.send_batch();
        self.summon_progress_thread();
        self.note_sleeping_tasks();
    }

    pub(super) fn note_sleeping_tasks(&mut self) {
        if self.has_wakers() && self.state().has_progress_thread {
            let polls = self.shared.polls().wrapping_add(1);
            self.shared.minding_from.store(polls, Relaxed);
        }
    }

    pub(super) fn is_favoured(&mut self) -> bool {
        self.held().is_favoured()
    }

    pub(super) fn set_progress_thread(&mut self, running: bool) {
        self.state().has_progress_thread = running;
        self.shared.attention.store(UNSETTLED, Relaxed);
    }

    /// Has `chore` follow the polls that the progress thread makes or asks for.
    pub fn set_chore(&mut self, chore: Chore<W>) {
        self.state().chore = Some(chore);
    }

    pub(super) fn do_chore(&mut self) {
        let state = self.state();
        if let Some(chore) = &mut state.chore {
            chore(&mut state.worker);
        }
    }

    /// Has the next call that leaves nobody waiting set the progress thread's alarm.
    pub(super) fn note_progress_thread_sleeps(&mut self) {
        self.state().alarm.note_thread_sleeps();
    }

    pub(super) fn note_exit(&mut self) {
        self.state().fate = Fate::Exiting(P::thread());
    }

    pub(super) fn is_exiting(&mut self) -> bool {
        matches!(self.state().fate, Fate::Exiting(_))
    }

    /// Begins a call that did not come by the fast path.
    fn announce(&mut self) {
        let shared = self.shared;
        self.held().favour(1);
        let state = self.state();
        state.spin.note_rivals(shared.is_wanted());
        (state.waiters).forget_this_thread(|| shared.events.set_bell(true));
        if state.event_loop.asleep {
            // Most likely this is the loop itself, woken by a descriptor.
            self.ring_loop();
            self.poll_full(P::now());
        }
    }

    // Polling.

    /// Makes some progress without blocking: a fast poll, and a full one now and then.
    #[inline]
    pub fn step(&mut self) {
        self.send_batch();
        self.state().worker.poll_fast();
        let ends_round = self.count_poll() & (P::POLLS_PER_ROUND - 1) == 0;
        let state = self.state();
        // With no progress thread to nudge it, a caller that comes seldom cannot rely on counting.
        if ends_round || state.worker.is_urgent() || !state.has_progress_thread {
            self.poll_full_if_due(P::now());
        }
    }

    /// Starts what a call has made urgent, such as a dial, without waiting for the next poll.
    #[inline]
    pub fn follow_up(&mut self) {
        if self.is_urgent() {
            let _uncancellable = Uncancellable::now();
            self.poll_full(P::now());
        }
    }

    /// Begins a call that may find what it wants without any poll. A run of such calls must still
    /// come to a full poll, for the timers and the other transports.
    #[inline(always)]
    pub fn begin_looking(&mut self) {
        if self.count_poll() & (P::POLLS_PER_ROUND - 1) == 0 {
            // By value, so that the guard can stay in registers.
            if let Some(held) = self.held.take() {
                self.held = Self::end_round(self.shared, held);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn end_round(
        shared: &'a SharedWorker<P, W>,
        held: Held<'a, P, State<P, W>>,
    ) -> Option<Held<'a, P, State<P, W>>> {
        // A poll queues the messages that the next receives would have taken directly, so the
        // progress thread's nudges are often enough, unless another operation needs driving.
        if held.has_progress_thread && !held.worker.is_urgent() && !held.worker.is_busy() {
            return Some(held);
        }
        let mut guard = Self::new(shared, held, true);
        guard.poll_full_if_stale();
        guard.held.take()
    }

    /// How often a blocking receive may look at its connection before it is posted.
    #[inline(always)]
    pub fn direct_tries(&mut self) -> u32 {
        self.spin().direct_tries()
    }

    #[inline(always)]
    pub(super) fn count_poll(&mut self) -> usize {
        let polls = self.shared.polls().wrapping_add(1);
        self.shared.polls.store(polls, Relaxed);
        polls
    }

    /// Sends what the worker has batched.
    #[inline(always)]
    pub fn send_batch(&mut self) {
        if self.has_batch() {
            self.flush();
        }
    }

    /// The same for a caller that is about to wait, and so has time to set the alarm for its next.
    #[inline(always)]
    pub(super) fn send_batch_and_prepare(&mut self) {
        self.send_batch();
        if let Some(after) = self.state().alarm.prepare_for_next_batch(P::now) {
            self.shared.events.set_alarm(after);
        }
    }

    #[inline(always)]
    pub(super) fn flush(&mut self) {
        self.shared.batching.store(0, Relaxed);
        let state = self.state();
        state.alarm.note_flushed();
        state.worker.flush_batch();
    }

    /// True if anything arrived, as for the functions below.
    pub(super) fn poll_full(&mut self, now: Instant) -> bool {
        self.count_poll();
        let readable = self.shared.events.wait(Some(Duration::ZERO));
        self.poll_readable(readable, now)
    }

    pub(super) fn poll_readable(&mut self, readable: Readable, now: Instant) -> bool {
        self.send_batch();
        if readable.bell && !self.state().waiters.has_sleeper() {
            self.shared.events.set_bell(false);
        }
        let state = self.state();
        state.last_full_poll = now;
        state.worker.poll_full(readable.modules)
    }

    pub(super) fn poll_full_if_due(&mut self, now: Instant) -> bool {
        let state = self.state();
        let due = state.worker.is_urgent()
            || state.worker.is_cold()
            || now - state.last_full_poll >= FULL_POLL_PERIOD;
        due && self.poll_full(now)
    }

    fn poll_full_if_stale(&mut self) {
        let (now, state) = (P::now(), self.state());
        if state.worker.is_urgent() || now - state.last_full_poll >= FULL_POLL_PERIOD {
            self.poll_full(now);
        }
    }

    /// Says that a caller is seeing to full polls. True if anybody had asked.
    pub(super) fn answer_nudge(&mut self) -> bool {
        let nudged = self.shared.is_nudged();
        if nudged {
            self.shared.nudged.store(0, Relaxed);
        }
        nudged
    }

    /// Arms the descriptors, and says for how long at most one may sleep on them.
    pub(super) fn arm(&mut self) -> Option<Duration> {
        self.send_batch();
        match self.state().worker.prepare_wait() {
            Rest::Ready => Some(Duration::ZERO),
            Rest::Sleep(timeout) => timeout,
        }
    }

    // The application's event loop.

    /// False if another context has a loop. One's bell and news would be the other's too.
    pub fn claim_loop(&mut self, queue: QueueId) -> bool {
        *self.state().event_loop.owner.get_or_insert(queue) == queue
    }

    pub fn release_loop(&mut self, queue: QueueId) {
        let was_owner = (self.state().event_loop.owner.take_if(|it| *it == queue)).is_some();
        // The tasks that relied on it must poll for themselves.
        while was_owner && !self.has_minder() && self.has_wakers() {
            self.wake_early(None);
        }
    }

    /// Arms the descriptors for the event loop, unless it has something to look at first.
    pub fn prepare_loop(&mut self, has_completions: bool) -> Rest {
        if std::mem::take(&mut self.state().event_loop.rung) {
            self.shared.events.set_loop_bell(false);
        }
        let news = self.news();
        if std::mem::replace(&mut self.state().event_loop.seen, news) != news || has_completions {
            return Rest::Ready;
        }
        let timeout = self.arm();
        if timeout == Some(Duration::ZERO) {
            self.poll_full(P::now());
            return Rest::Ready;
        }
        self.state().event_loop.asleep = true;
        self.shared.attention.store(UNSETTLED, Relaxed);
        Rest::Sleep(timeout)
    }

    #[inline]
    pub(super) fn ring_loop(&mut self) {
        let event_loop = &mut self.state().event_loop;
        if event_loop.asleep {
            (event_loop.asleep, event_loop.rung) = (false, true);
            self.shared.events.set_loop_bell(true);
        }
    }

    /// For a thread that goes on polling. The loop can sleep until there is something to see.
    pub(super) fn ring_loop_on_news(&mut self) {
        if self.state().event_loop.seen != self.news() {
            self.ring_loop();
        }
    }

    // Leaving.

    /// Whether there are lines to log or followers to wake, which must be done without the lock.
    pub(super) fn has_output(&mut self) -> bool {
        let state = self.state();
        log::is_waiting() || state.waiters.has_due_follower(&state.worker)
    }

    /// Runs `run` without the lock, and then waits for it as any other thread would. `called` says
    /// that this thread may have changed the worker's timers.
    pub(super) fn unlocked<T>(&mut self, called: bool, run: impl FnOnce() -> T) -> T {
        self.release(called, true);
        let result = run();
        self.held.insert(self.shared.lock_and_meet_fate()).favour(0);
        result
    }

    #[inline(always)]
    fn leave(&mut self) {
        if let Some(held) = self.held.take()
            && self.shared.needs_attention(&held.worker) | held.worker.has_batch()
        {
            self.shared.leave_slowly(held, self.is_call);
        }
    }

    fn settle_and_leave(mut self) {
        // A poll would disarm the descriptors under a sleeping event loop or progress thread, which
        // keep time themselves.
        if self.is_call
            && self.answer_nudge()
            && !self.state().event_loop.asleep
            && !self.shared.is_minding_tasks()
        {
            self.poll_full_if_stale();
            self.do_chore();
        }
        let state = self.state();
        let must_enter_slowly = state.event_loop.asleep || state.fate != Fate::Usable;
        self.release(self.is_call, must_enter_slowly);
        log::flush();
    }

    /// Sees to it that nothing is left waiting for this thread, and unlocks.
    fn release(&mut self, called: bool, hand_over: bool) {
        let (shared, is_call) = (self.shared, self.is_call);
        if self.has_batch() {
            self.mind_batch();
        }
        self.ring_loop_on_news();
        let state = self.state();
        let wakeups = (state.waiters).take_wakeups(&mut state.worker, shared.polls(), called);
        let shares_core = usize::from(state.spin.is_shared());
        shared.shares_core.store(shares_core, Relaxed);

        let summons = std::mem::take(&mut state.summons);
        if summons {
            state.alarm.note_summons(P::now());
            shared.nudge();
        }
        let mut owes_alarm = state.alarm.thread_sleeps() && state.waiters.is_empty();
        if owes_alarm && is_call {
            owes_alarm = false;
            if state.alarm.wake_thread(P::now(), shared.nap()) {
                shared.events.set_alarm(shared.nap());
            }
        }
        let unsettled = owes_alarm || state.waiters.need_watching() || shared.is_nudged();
        let unminded = usize::from(!state.has_progress_thread) * UNMINDED;
        shared
            .attention
            .store(usize::from(unsettled) * UNSETTLED + unminded, Relaxed);
        match self.held.take() {
            Some(held) if hand_over => held.hand_over(),
            held => drop(held),
        }
        if summons {
            shared.events.set_alarm(Duration::ZERO);
        }
        shared.deliver(wakeups);
    }

    fn mind_batch(&mut self) {
        let (shared, state) = (self.shared, self.state());
        if !state.has_progress_thread {
            return self.flush();
        }
        if !state.alarm.has_batch() {
            shared.batching.store(1, Relaxed);
            // An alarm that goes off after the clock is read below must find the batch.
            P::fence();
        }
        match state.alarm.look_at_batch(P::now()) {
            Batch::Leave => {}
            Batch::SetAlarm(after) => shared.events.set_alarm(after),
            Batch::Flush => self.flush(),
        }
    }
}

impl<P: Platform, W: Drive> Drop for Guard<'_, P, W> {
    #[inline(always)]
    fn drop(&mut self) {
        if !std::thread::panicking() || self.was_panicking {
            self.leave();
        } else if let Some(held) = self.held.take() {
            self.shared.poison(held);
        }
    }
}

impl<P: Platform, W: Drive> Deref for Guard<'_, P, W> {
    type Target = W;

    #[inline(always)]
    fn deref(&self) -> &W {
        &self.held.as_ref().expect("the lock is held").worker
    }
}

impl<P: Platform, W: Drive> DerefMut for Guard<'_, P, W> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut W {
        &mut self.state().worker
    }
}

/// A guard that still has the lock when it is dropped only if its call has panicked. That takes so
/// little code that the compiler can keep it in registers.
struct PoisonOnPanic<'a, P: Platform, W: Drive>(ManuallyDrop<Guard<'a, P, W>>);

impl<P: Platform, W: Drive> Drop for PoisonOnPanic<'_, P, W> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(held) = self.0.held.take() {
            self.0.shared.poison(held);
        }
    }
}
