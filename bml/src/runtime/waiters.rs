//! The callers that are blocked, and which of them must be woken.
//!
//! One at most, the *sleeper*, sleeps on the descriptors. The others are *followers*, each parked by
//! itself until what it waits for has happened. While there is no sleeper, because some thread is
//! polling, one follower *stands by*: it naps, and takes over when the polling stops. So a busy
//! thread wakes nobody as it comes and goes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::platform::{Parker, Platform, Word};
use super::worker::Drive;

/// What can end a wait.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Interest<O> {
    /// The end of this held operation.
    Operation(O),
    /// A rise in `Worker::news`.
    News,
    /// Any change in the worker, even one that it does not count.
    Anything,
}

/// An interest, and how things stood when its thread blocked.
struct Waiter<W: Drive> {
    thread: usize,
    interest: Interest<W::Operation>,
    seen: u64,
}

impl<W: Drive> Waiter<W> {
    fn new(thread: usize, interest: Interest<W::Operation>, worker: &W) -> Self {
        let seen = match interest {
            Interest::Anything => worker.changes(),
            _ => worker.news(),
        };
        Self {
            thread,
            interest,
            seen,
        }
    }

    fn is_due(&self, worker: &W) -> bool {
        match self.interest {
            Interest::Operation(operation) => worker.is_over(operation),
            Interest::News => worker.news() != self.seen,
            Interest::Anything => worker.changes() != self.seen,
        }
    }

    /// The worker hands out a waker when an operation ends. The rest must be looked for.
    fn needs_watching(&self) -> bool {
        !matches!(self.interest, Interest::Operation(_))
    }
}

/// What a follower has been told. It only ever rises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Instruction {
    Park,
    StandBy,
    Return,
}

/// Where a follower waits, without the lock.
pub(super) struct Mailbox<P: Platform> {
    order: P::Word,
    parker: P::Parker,
}

impl<P: Platform> Mailbox<P> {
    pub fn order(&self) -> Instruction {
        [Instruction::Park, Instruction::StandBy, Instruction::Return][self.order.load(Acquire)]
    }

    pub fn park(&self, timeout: Option<Duration>) {
        self.parker.park(timeout);
    }

    fn give(&self, order: Instruction) {
        self.order.update(|old| Some(old.max(order as usize)));
        self.parker.unpark();
    }
}

impl<P: Platform> Wake for Mailbox<P> {
    fn wake(self: Arc<Self>) {
        self.give(Instruction::Return);
    }
}

struct Follower<P: Platform, W: Drive> {
    blocked: Waiter<W>,
    signal: Arc<Mailbox<P>>,
    stands_by: bool,
}

struct Sleeper<W: Drive> {
    blocked: Waiter<W>,
    /// The count of polls when it armed the descriptors. Any later poll may have disarmed them.
    polls: usize,
    /// It wakes soon anyway, so a call that only sets a timer need not ring it.
    light: bool,
    disturbed: bool,
    rung: bool,
}

/// Whom to wake once the lock is released.
pub(super) struct Wakeups<P: Platform> {
    bell: bool,
    followers: Vec<(Arc<Mailbox<P>>, Instruction)>,
    wakers: Vec<Waker>,
}

impl<P: Platform> Wakeups<P> {
    pub fn deliver(self, ring_bell: impl FnOnce()) {
        if self.bell {
            ring_bell();
        }
        for (signal, order) in self.followers {
            signal.give(order);
        }
        self.wakers.into_iter().for_each(Waker::wake);
    }
}

pub(super) struct Waiters<P: Platform, W: Drive> {
    sleeper: Option<Sleeper<W>>,
    /// The last is the first to be asked to stand by.
    followers: Vec<Follower<P, W>>,
    /// How many of them need watching.
    watched: usize,
    /// Callers that have only offered their core to another thread.
    yielding: u32,
}

impl<P: Platform, W: Drive> Waiters<P, W> {
    pub fn new() -> Self {
        Self {
            sleeper: None,
            followers: Vec::new(),
            watched: 0,
            yielding: 0,
        }
    }

    /// If not, a caller sees to progress, and the progress thread is not needed.
    pub fn is_empty(&self) -> bool {
        self.sleeper.is_none() && self.followers.is_empty() && self.yielding == 0
    }

    pub fn has_sleeper(&self) -> bool {
        self.sleeper.is_some()
    }

    /// Whether any call could make a wake-up due that the worker does not announce.
    pub fn need_watching(&self) -> bool {
        self.watched > 0 || self.sleeper.as_ref().is_some_and(|sleeper| !sleeper.rung)
    }

    pub fn set_yielding(&mut self, yielding: bool) {
        match yielding {
            true => self.yielding += 1,
            false => self.yielding -= 1,
        }
    }

    pub fn begin_sleep(
        &mut self,
        interest: Interest<W::Operation>,
        worker: &W,
        polls: usize,
        light: bool,
    ) {
        self.sleeper = Some(Sleeper {
            blocked: Waiter::new(P::thread(), interest, worker),
            polls,
            light,
            disturbed: false,
            rung: false,
        });
    }

    /// True if other threads made calls meanwhile.
    pub fn end_sleep(&mut self) -> bool {
        let own = (self.sleeper).take_if(|sleeper| sleeper.blocked.thread == P::thread());
        own.is_none_or(|sleeper| sleeper.disturbed)
    }

    /// For a thread that uses the descriptors until the process ends.
    pub fn depose_sleeper(&mut self) {
        self.sleeper = None;
    }

    /// A thread that `was_polling` is the likeliest to get the next message, and so the best heir
    /// to the sleeper.
    pub fn begin_follow(
        &mut self,
        interest: Interest<W::Operation>,
        worker: &mut W,
        was_polling: bool,
    ) -> Arc<Mailbox<P>> {
        let signal = Arc::new(Mailbox {
            order: P::Word::new(Instruction::Park as usize),
            parker: P::Parker::default(),
        });
        match interest {
            Interest::Operation(operation) => {
                worker.set_waker(operation, Some(Arc::clone(&signal).into()));
            }
            _ => self.watched += 1,
        }
        let follower = Follower {
            blocked: Waiter::new(P::thread(), interest, worker),
            signal: Arc::clone(&signal),
            stands_by: false,
        };
        let place = if was_polling { self.followers.len() } else { 0 };
        self.followers.insert(place, follower);
        signal
    }

    pub fn end_follow(
        &mut self,
        interest: Interest<W::Operation>,
        worker: &mut W,
        signal: &Arc<Mailbox<P>>,
    ) {
        if let Interest::Operation(operation) = interest {
            worker.set_waker(operation, None);
        }
        self.remove(|follower| Arc::ptr_eq(&follower.signal, signal), drop);
    }

    /// A thread that calls while it is blocked is in a signal handler, and nobody may rely on the
    /// interrupted wait. That starts afresh if the handler returns.
    pub fn forget_this_thread(&mut self, ring_bell: impl FnOnce()) {
        let is_own = |blocked: &Waiter<W>| blocked.thread == P::thread();
        if (self.sleeper.take_if(|sleeper| is_own(&sleeper.blocked))).is_some() {
            ring_bell();
        }
        self.remove(|it| is_own(&it.blocked), |it| it.give(Instruction::Return));
    }

    /// Whether a follower's wait is over, and it has not been told.
    pub fn has_due_follower(&self, worker: &W) -> bool {
        worker.has_woken()
            || (self.watched > 0 && self.followers.iter().any(|it| it.blocked.is_due(worker)))
    }

    /// `called` says that the lock's holder may have changed the worker's timers.
    pub fn take_wakeups(&mut self, worker: &mut W, polls: usize, called: bool) -> Wakeups<P> {
        let mut wakeups = Wakeups {
            bell: false,
            followers: Vec::new(),
            wakers: Vec::new(),
        };
        if worker.has_woken() {
            wakeups.wakers = worker.take_woken();
        }
        if self.watched > 0 {
            let tell = |signal| wakeups.followers.push((signal, Instruction::Return));
            self.remove(
                |it| it.blocked.needs_watching() && it.blocked.is_due(worker),
                tell,
            );
        }
        match &mut self.sleeper {
            Some(sleeper) if sleeper.blocked.thread == P::thread() => {}
            Some(sleeper) => {
                sleeper.disturbed |= called;
                wakeups.bell = !sleeper.rung
                    && (sleeper.polls != polls
                        || (called && !sleeper.light)
                        || sleeper.blocked.is_due(worker));
                sleeper.rung |= wakeups.bell;
            }
            None if self.followers.iter().any(|it| it.stands_by) => {}
            None => {
                if let Some(heir) = self.followers.last_mut() {
                    heir.stands_by = true;
                    (wakeups.followers).push((Arc::clone(&heir.signal), Instruction::StandBy));
                }
            }
        }
        wakeups
    }

    /// Ends every wait, without asking the worker anything.
    pub fn take_all(&mut self) -> Wakeups<P> {
        let mut followers = Vec::new();
        self.remove(
            |_| true,
            |signal| followers.push((signal, Instruction::Return)),
        );
        Wakeups {
            bell: true,
            followers,
            wakers: Vec::new(),
        }
    }

    fn remove(
        &mut self,
        is_chosen: impl Fn(&Follower<P, W>) -> bool,
        mut each: impl FnMut(Arc<Mailbox<P>>),
    ) {
        for follower in self.followers.extract_if(.., |it| is_chosen(it)) {
            self.watched -= usize::from(follower.blocked.needs_watching());
            each(follower.signal);
        }
    }
}
