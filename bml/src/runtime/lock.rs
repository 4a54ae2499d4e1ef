//! A lock that is biased to the thread that keeps using it.
//!
//! An atomic read-modify-write waits for all earlier stores, and so for the cache line of the
//! message that was just written. The favoured thread needs none. It marks its own *seat* as inside
//! with a plain store, and then checks that it is still favoured.
//!
//! Every other thread takes an ordinary mutex, and *revokes* the bias: it clears it, has the kernel
//! run a barrier on all threads, and waits until the seat is empty. After the barrier, either it
//! sees the mark or the favoured thread sees that the bias has gone.
//!
//! That takes microseconds, so a thread is favoured only after a run of calls, and busy threads take
//! turns in slices.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::platform::{Cell, Parker, Platform, RawMutex, Word};

/// How long a thread that keeps calling keeps the bias while others wait.
const SLICE: Duration = Duration::from_millis(1);
/// When the next in line first looks whether that thread is still calling.
const FIRST_LOOK: Duration = Duration::from_micros(50);

/// Each thread has its own, since one that has just lost the bias may still write to it.
struct Seat<P: Platform> {
    thread: usize,
    /// Counts entries and exits, so it is odd while the thread is inside.
    steps: P::Word,
}

impl<P: Platform> Seat<P> {
    fn new(thread: usize) -> Arc<Self> {
        let steps = P::Word::new(0);
        Arc::new(Self { thread, steps })
    }

    #[inline(always)]
    fn address(&self) -> usize {
        std::ptr::from_ref(self).expose_provenance()
    }

    #[inline(always)]
    fn step(&self) {
        let steps = self.steps.load(Relaxed);
        self.steps.store(steps.wrapping_add(1), Release);
    }

    fn is_empty(&self) -> bool {
        self.steps.load(Acquire) & 1 == 0
    }
}

/// What the mutex's holder knows about the bias.
struct History<P: Platform> {
    /// Kept as long as the lock. A new thread that gets a dead one's name gets its seat too.
    seats: Vec<Arc<Seat<P>>>,
    /// A seat that has lost the bias, and has not yet been seen empty.
    revoked: Option<usize>,
    slice_end: Instant,
    last_user: usize,
    run: u32,
}

pub(super) struct Lock<P: Platform, T> {
    /// The address of the favoured seat, or of `nobody`.
    favoured: P::Word,
    value: P::Cell<T>,
    nobody: Arc<Seat<P>>,
    /// Stands for whichever thread is inside by holding the mutex. It is never favoured.
    unbiased: Arc<Seat<P>>,
    mutex: P::Mutex,
    history: P::Cell<History<P>>,
    /// Where the mutex's holder waits for the favoured thread.
    next_in_line: P::Parker,
    /// How many threads wait for the lock, and how many of those cannot wait for a slice.
    waiting: P::Word,
    hurried: P::Word,
}

// SAFETY: one thread at a time reaches `value`, by the protocol above, and `history`, by the mutex.
unsafe impl<P: Platform, T: Send> Sync for Lock<P, T> {}

impl<P: Platform, T> Lock<P, T> {
    pub fn new(value: T) -> Self {
        let nobody = Seat::new(0);
        Self {
            favoured: P::Word::new(nobody.address()),
            value: Cell::new(value),
            nobody,
            unbiased: Seat::new(0),
            mutex: P::Mutex::default(),
            history: Cell::new(History {
                seats: Vec::new(),
                revoked: None,
                slice_end: P::now(),
                last_user: 0,
                run: 0,
            }),
            next_in_line: P::Parker::default(),
            waiting: P::Word::new(0),
            hurried: P::Word::new(0),
        }
    }

    /// The lock, if it is biased to this thread.
    #[inline(always)]
    pub fn lock_if_favoured(&self) -> Option<Held<'_, P, T>> {
        let seat = self.seat_at(self.favoured.load(Acquire));
        if seat.thread != P::thread() {
            return None;
        }
        let steps = seat.steps.load(Relaxed);
        // A signal handler may have interrupted this thread inside.
        if steps & 1 != 0 {
            return None;
        }
        seat.steps.store(steps + 1, Relaxed);
        P::light_barrier();
        if self.favoured.load(Acquire) != seat.address() {
            self.back_out(seat);
            return None;
        }
        Some(Held::new(self, seat))
    }

    #[cold]
    fn back_out(&self, seat: &Seat<P>) {
        seat.step();
        self.next_in_line.unpark();
    }

    /// Waits for this thread's turn.
    pub fn lock(&self) -> Held<'_, P, T> {
        let queued = !self.mutex.try_lock();
        let mut earned = false;
        // SAFETY: the mutex is held.
        if queued || !unsafe { self.is_vacant() } {
            counted(&self.waiting, || {
                if queued {
                    self.mutex.lock(None);
                }
                // SAFETY: the mutex is held.
                unsafe {
                    earned = self.wait_out_slice(queued);
                    self.revoke(None);
                }
            });
        }
        // SAFETY: the mutex is held, and no seat is favoured or in use.
        unsafe { self.enter_unbiased(earned) }
    }

    /// The lock, ahead of any slice, unless a thread stays inside for longer than `timeout`.
    pub fn lock_within(&self, timeout: Duration) -> Option<Held<'_, P, T>> {
        let deadline = Some(P::now() + timeout);
        let take = || {
            self.next_in_line.unpark();
            // SAFETY: the mutex is held once `lock` has said so.
            (self.mutex.lock(deadline)).then(|| unsafe { self.take_over(deadline) })?
        };
        (self.lock_if_favoured())
            .or_else(|| counted(&self.waiting, || counted(&self.hurried, take)))
    }

    /// The lock, if no thread is inside or in line. One that is inside keeps its bias.
    pub fn try_lock(&self) -> Option<Held<'_, P, T>> {
        let favoured = self.seat_at(self.favoured.load(Acquire));
        let free = favoured.is_empty() && !self.is_wanted() && self.mutex.try_lock();
        // SAFETY: the mutex is held.
        free.then(|| unsafe { self.take_over(Some(P::now())) })?
    }

    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) != 0
    }

    #[inline(always)]
    fn seat_at(&self, address: usize) -> &Seat<P> {
        // SAFETY: every address here is that of one of this lock's seats, which live as long as it.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }

    /// # Safety
    /// The caller holds the mutex, as for each function below.
    unsafe fn with_history<R>(&self, run: impl FnOnce(&mut History<P>) -> R) -> R {
        // SAFETY: the mutex guards it, and no caller nests these.
        run(unsafe { &mut *self.history.get() })
    }

    unsafe fn is_vacant(&self) -> bool {
        self.favoured.load(Acquire) == self.nobody.address()
            // SAFETY: the caller holds the mutex.
            && unsafe { self.with_history(|history| history.revoked.is_none()) }
    }

    /// Lets a favoured thread that keeps calling finish its slice. True if there was such a thread.
    unsafe fn wait_out_slice(&self, queued: bool) -> bool {
        let seat = self.seat_at(self.favoured.load(Acquire));
        // SAFETY: the caller holds the mutex.
        let end = unsafe { self.with_history(|history| history.slice_end) };
        if seat.thread == 0 || P::now() >= end {
            return seat.thread != 0 && queued;
        }
        let mut seen = seat.steps.load(Relaxed);
        // A thread that comes from the queue may have taken the favoured thread's core.
        if !queued && !spin_until::<P>(|| seat.steps.load(Relaxed) != seen) {
            return false;
        }
        // Use up a wake-up that was meant for an earlier thread.
        self.next_in_line.park(Some(Duration::ZERO));
        let mut nap = FIRST_LOOK;
        while self.favoured.load(Relaxed) == seat.address()
            && self.hurried.load(Relaxed) == 0
            && let Some(left) = end.checked_duration_since(P::now())
        {
            self.next_in_line.park(Some(nap.min(left)));
            let steps = seat.steps.load(Relaxed);
            if steps == seen {
                break;
            }
            (seen, nap) = (steps, nap * 2);
        }
        true
    }

    /// Ends the bias, and waits for its thread to leave. False if the deadline came first.
    unsafe fn revoke(&self, deadline: Option<Instant>) -> bool {
        let nobody = self.nobody.address();
        let favoured = self.favoured.update(|_| Some(nobody));
        let wait = |history: &mut History<P>| {
            if favoured != nobody {
                P::heavy_barrier();
                history.revoked = Some(favoured);
            }
            while let Some(seat) = history.revoked.map(|address| self.seat_at(address))
                && !spin_until::<P>(|| seat.is_empty())
            {
                let left = deadline.map(|deadline| deadline.saturating_duration_since(P::now()));
                if left == Some(Duration::ZERO) {
                    return false;
                }
                self.next_in_line.park(left);
            }
            history.revoked = None;
            true
        };
        // SAFETY: the caller holds the mutex.
        unsafe { self.with_history(wait) }
    }

    /// Enters, or else releases the mutex.
    unsafe fn take_over(&self, deadline: Option<Instant>) -> Option<Held<'_, P, T>> {
        // SAFETY: the caller holds the mutex, and after `revoke` no seat is favoured or in use.
        unsafe {
            if self.revoke(deadline) {
                return Some(self.enter_unbiased(false));
            }
            self.mutex.unlock(false);
        }
        None
    }

    /// # Safety
    /// Also, no seat is favoured or in use.
    unsafe fn enter_unbiased(&self, earned: bool) -> Held<'_, P, T> {
        let note = |history: &mut History<P>| {
            if std::mem::replace(&mut history.last_user, P::thread()) != P::thread() {
                history.run = 0;
            }
            if earned {
                history.run = P::RUN;
            }
        };
        // SAFETY: the caller holds the mutex.
        unsafe { self.with_history(note) };
        Held::new(self, &self.unbiased)
    }

    /// Ends a stay on a seat that is not favoured, or no longer.
    ///
    /// # Safety
    /// The caller was inside on that seat.
    #[cold]
    unsafe fn left_unfavoured(&self, seat: &Seat<P>, hand_over: bool) {
        if seat.thread == 0 {
            // SAFETY: whoever is inside on `unbiased` holds the mutex.
            unsafe { self.mutex.unlock(hand_over) };
        } else {
            self.next_in_line.unpark();
        }
    }
}

fn counted<R>(count: &impl Word, run: impl FnOnce() -> R) -> R {
    count.update(|count| Some(count + 1));
    let result = run();
    count.update(|count| Some(count - 1));
    result
}

fn spin_until<P: Platform>(done: impl Fn() -> bool) -> bool {
    (0..P::SPINS).any(|_| {
        let done = done();
        if !done {
            std::hint::spin_loop();
        }
        done
    })
}

/// The lock, held until this is dropped.
pub(super) struct Held<'a, P: Platform, T> {
    lock: &'a Lock<P, T>,
    seat: &'a Seat<P>,
    /// A seat is written only by its own thread.
    not_send: PhantomData<*mut T>,
}

impl<'a, P: Platform, T> Held<'a, P, T> {
    #[inline(always)]
    fn new(lock: &'a Lock<P, T>, seat: &'a Seat<P>) -> Self {
        let not_send = PhantomData;
        Self {
            lock,
            seat,
            not_send,
        }
    }

    /// Whether a thread that wants the lock will wait for the end of a slice.
    pub fn is_favoured(&self) -> bool {
        self.lock.favoured.load(Relaxed) == self.seat.address()
    }

    /// Adds `calls` to this thread's run, and biases the lock to it if that is long enough.
    pub fn favour(&mut self, calls: u32) {
        let (lock, thread) = (self.lock, P::thread());
        let find_seat = |history: &mut History<P>| {
            history.run = (history.run + calls).min(P::RUN);
            if history.run < P::RUN || !P::has_barriers() {
                return None;
            }
            history.slice_end = P::now() + SLICE;
            let known = history.seats.iter().position(|seat| seat.thread == thread);
            let index = known.unwrap_or_else(|| {
                history.seats.push(Seat::new(thread));
                history.seats.len() - 1
            });
            Some(lock.seat_at(history.seats[index].address()))
        };
        if self.seat.thread == 0
            // SAFETY: whoever is inside on `unbiased` holds the mutex.
            && let Some(seat) = unsafe { lock.with_history(find_seat) }
            // The seat is in use if this is a signal handler that interrupted `lock_if_favoured`.
            && seat.is_empty()
        {
            seat.step();
            self.seat = seat;
            lock.favoured.store(seat.address(), Release);
            // SAFETY: as above. From here on the seat keeps others out.
            unsafe { lock.mutex.unlock(true) };
        }
    }

    /// Unlocks and gives up the bias, so that a thread that waits gets the lock next.
    pub fn hand_over(self) {
        let Self { lock, seat, .. } = *ManuallyDrop::new(self);
        seat.step();
        let give_up = |favoured| (favoured == seat.address()).then(|| lock.nobody.address());
        if lock.favoured.update(give_up) != seat.address() || lock.is_wanted() {
            // SAFETY: this was the guard of that seat.
            unsafe { lock.left_unfavoured(seat, true) };
        }
    }
}

impl<P: Platform, T> Drop for Held<'_, P, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.seat.step();
        P::light_barrier();
        if self.lock.favoured.load(Relaxed) != self.seat.address() {
            // SAFETY: this is the guard of that seat.
            unsafe { self.lock.left_unfavoured(self.seat, false) };
        }
    }
}

impl<P: Platform, T> Deref for Held<'_, P, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no other thread is inside.
        unsafe { &*self.lock.value.get() }
    }
}

impl<P: Platform, T> DerefMut for Held<'_, P, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.lock.value.get() }
    }
}
