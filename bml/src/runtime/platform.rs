//! What the runtime needs from the processor and the system. `linux` gives the real things.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

pub(crate) trait Platform: 'static {
    type Word: Word;
    type Cell<T>: Cell<T>;
    type Mutex: RawMutex;
    type Parker: Parker;
    type Events: Events;

    /// How often to look at a word before sleeping for it to change.
    const SPINS: u32;
    /// Fast polls between two readings of the clock. A power of two.
    const POLLS_PER_ROUND: usize;
    /// How many calls in a row earn a thread the lock's bias.
    const RUN: u32;

    /// Names the calling thread. Never 0, and different in a forked child.
    fn thread() -> usize;
    fn now() -> Instant;
    fn yield_now();
    /// How often another thread has taken the calling one's core.
    fn preemptions() -> u64;
    fn fence();

    /// Whether the two barriers below can be used.
    fn has_barriers() -> bool;
    /// Costs nothing, and is a full fence as far as a thread that calls `heavy_barrier` can tell.
    fn light_barrier();
    fn heavy_barrier();
}

/// An `AtomicUsize`.
pub(crate) trait Word: Send + Sync {
    fn new(value: usize) -> Self;
    fn load(&self, order: Ordering) -> usize;
    fn store(&self, value: usize, order: Ordering);
    /// Stores what `change` makes of the value, if anything, and gives the old value. One atomic
    /// step, which both acquires and releases.
    fn update(&self, change: impl Fn(usize) -> Option<usize>) -> usize;
}

/// An `UnsafeCell`.
pub(crate) trait Cell<T> {
    fn new(value: T) -> Self;
    fn get(&self) -> *mut T;
}

/// A mutex that lets no thread starve.
#[allow(unsafe_code)]
pub(crate) trait RawMutex: Default + Send + Sync {
    fn try_lock(&self) -> bool;
    /// False if the deadline came first.
    fn lock(&self, deadline: Option<Instant>) -> bool;
    /// With `hand_over`, the thread that has waited longest gets it next.
    ///
    /// # Safety
    /// The caller holds the mutex.
    unsafe fn unlock(&self, hand_over: bool);
}

/// Where one thread sleeps. An `unpark` that comes first ends the next `park`, which may also end
/// for no reason.
pub(crate) trait Parker: Default + Send + Sync + 'static {
    fn park(&self, timeout: Option<Duration>);
    fn unpark(&self);
}

/// What a look at the descriptors found.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Readable {
    /// One bit for each module.
    pub modules: u32,
    pub bell: bool,
}

/// The modules' descriptors, and the ways to end a sleep on them.
pub(crate) trait Events {
    /// Sleeps until a module is readable or the bell rings. A signal ends it early.
    fn wait(&self, timeout: Option<Duration>) -> Readable;
    /// The bell rings until it is silenced.
    fn set_bell(&self, ringing: bool);
    /// The same for the application's event loop, which has a bell of its own.
    fn set_loop_bell(&self, ringing: bool);

    /// Replaces the time at which the progress thread's alarm goes off.
    fn set_alarm(&self, after: Duration);
    /// Sleeps until the alarm goes off, and says whether it did. With `watch`, whatever would end
    /// `wait` ends this too.
    fn wait_for_alarm(&self, timeout: Option<Duration>, watch: bool) -> bool;
}
