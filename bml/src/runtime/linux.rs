//! The real [`Platform`].
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence, fence};
use std::time::{Duration, Instant};

use parking_lot::lock_api::{self, RawMutexFair, RawMutexTimed};
use rustix::thread::{MembarrierCommand, futex, membarrier};

use super::platform::{Cell, Parker, Platform, RawMutex, Word};
use super::poller::{Pollers, timespec};

/// Whether this process may call `membarrier`.
static HAS_BARRIERS: AtomicBool = AtomicBool::new(false);
/// Longer than a timer tick, which makes a core's stores visible as a barrier would.
const STORES_DRAIN: Duration = Duration::from_millis(20);

pub(crate) enum Linux {}

impl Linux {
    /// Asks for the use of `membarrier`. That is quickest while the process has one thread.
    pub fn register() {
        let granted = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        HAS_BARRIERS.store(granted, Relaxed);
    }
}

impl Platform for Linux {
    type Word = AtomicUsize;
    type Cell<T> = UnsafeCell<T>;
    type Mutex = Mutex;
    type Parker = Futex;
    type Events = Arc<Pollers>;

    const SPINS: u32 = 64;
    const POLLS_PER_ROUND: usize = 64;
    const RUN: u32 = 32;

    #[inline(always)]
    fn thread() -> usize {
        bml_host::thread_key()
    }

    #[inline]
    fn now() -> Instant {
        Instant::now()
    }

    fn yield_now() {
        std::thread::yield_now();
    }

    fn preemptions() -> u64 {
        bml_host::preemptions()
    }

    fn fence() {
        fence(SeqCst);
    }

    fn has_barriers() -> bool {
        HAS_BARRIERS.load(Relaxed)
    }

    #[inline(always)]
    fn light_barrier() {
        compiler_fence(SeqCst);
    }

    fn heavy_barrier() {
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            // The program has entered a sandbox since. No lock is biased again.
            HAS_BARRIERS.store(false, Relaxed);
            std::thread::sleep(STORES_DRAIN);
        }
    }
}

impl Word for AtomicUsize {
    fn new(value: usize) -> Self {
        Self::new(value)
    }

    #[inline(always)]
    fn load(&self, order: Ordering) -> usize {
        self.load(order)
    }

    #[inline(always)]
    fn store(&self, value: usize, order: Ordering) {
        self.store(value, order);
    }

    #[inline]
    fn update(&self, change: impl Fn(usize) -> Option<usize>) -> usize {
        let (Ok(old) | Err(old)) = self.fetch_update(AcqRel, Acquire, change);
        old
    }
}

impl<T> Cell<T> for UnsafeCell<T> {
    fn new(value: T) -> Self {
        Self::new(value)
    }

    #[inline(always)]
    fn get(&self) -> *mut T {
        self.get()
    }
}

pub(crate) struct Mutex(parking_lot::RawMutex);

impl Default for Mutex {
    fn default() -> Self {
        Self(lock_api::RawMutex::INIT)
    }
}

impl RawMutex for Mutex {
    fn try_lock(&self) -> bool {
        lock_api::RawMutex::try_lock(&self.0)
    }

    fn lock(&self, deadline: Option<Instant>) -> bool {
        match deadline {
            Some(deadline) => self.0.try_lock_until(deadline),
            None => {
                lock_api::RawMutex::lock(&self.0);
                true
            }
        }
    }

    unsafe fn unlock(&self, hand_over: bool) {
        // SAFETY: the caller holds it.
        unsafe {
            match hand_over {
                true => self.0.unlock_fair(),
                false => lock_api::RawMutex::unlock(&self.0),
            }
        }
    }
}

/// Not `std::thread::park`, whose one token for each thread belongs to the application.
#[derive(Default)]
pub(crate) struct Futex(AtomicU32);

const EMPTY: u32 = 0;
const PARKED: u32 = 1;
const UNPARKED: u32 = 2;

impl Parker for Futex {
    fn park(&self, timeout: Option<Duration>) {
        if timeout != Some(Duration::ZERO)
            && (self.0.compare_exchange(EMPTY, PARKED, Relaxed, Relaxed)).is_ok()
        {
            let timeout = timeout.map(timespec);
            futex::wait(&self.0, futex::Flags::PRIVATE, PARKED, timeout.as_ref()).ok();
        }
        self.0.swap(EMPTY, Acquire);
    }

    fn unpark(&self) {
        if self.0.swap(UNPARKED, Release) == PARKED {
            futex::wake(&self.0, futex::Flags::PRIVATE, 1).ok();
        }
    }
}
