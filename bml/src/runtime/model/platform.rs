//! A [`Platform`] made of loom's primitives, into which a bug can be planted.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{self, AcqRel, Acquire, SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicUsize, fence};
use loom::sync::{Condvar, Mutex};

use crate::runtime::platform::{Cell, Events, Parker, Platform, RawMutex, Readable, Word};

pub const SOUND: u8 = 0;
pub const NO_BARRIER: u8 = 1;
pub const SILENT_BELL: u8 = 2;
pub const LOST_UNPARK: u8 = 3;

/// Time passes by this much whenever it is read.
const TICK: Duration = Duration::from_micros(400);
/// A shorter sleep ends as soon as other threads have had a turn. A longer one never times out.
const LONG: Duration = Duration::from_millis(100);

thread_local! {
    /// Loom runs all threads of a model on one real one.
    static TICKS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

pub fn restart_clock() {
    TICKS.set(0);
}

pub enum Model<const BUG: u8> {}

impl<const BUG: u8> Platform for Model<BUG> {
    type Word = AtomicUsize;
    type Cell<T> = UnsafeCell<T>;
    type Mutex = Monitor<bool>;
    type Parker = Token<BUG>;
    type Events = Wire;

    const SPINS: u32 = 1;
    const POLLS_PER_ROUND: usize = 2;
    const RUN: u32 = 2;

    fn thread() -> usize {
        loom::thread_local!(static MARK: Box<u8> = Box::new(0));
        MARK.with(|mark| std::ptr::from_ref(&**mark).addr())
    }

    fn now() -> Instant {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        *START + TICK * TICKS.replace(TICKS.get() + 1)
    }

    fn yield_now() {
        loom::thread::yield_now();
    }

    fn preemptions() -> u64 {
        0
    }

    fn fence() {
        fence(SeqCst);
    }

    fn has_barriers() -> bool {
        true
    }

    /// A fence orders nothing unless the other thread has one too, which is what `membarrier` gives.
    fn light_barrier() {
        fence(SeqCst);
    }

    fn heavy_barrier() {
        if BUG != NO_BARRIER {
            fence(SeqCst);
        }
    }
}

impl Word for AtomicUsize {
    fn new(value: usize) -> Self {
        Self::new(value)
    }

    fn load(&self, order: Ordering) -> usize {
        self.load(order)
    }

    fn store(&self, value: usize, order: Ordering) {
        self.store(value, order);
    }

    fn update(&self, change: impl Fn(usize) -> Option<usize>) -> usize {
        let (Ok(old) | Err(old)) = self.fetch_update(AcqRel, Acquire, change);
        old
    }
}

impl<T> Cell<T> for UnsafeCell<T> {
    fn new(value: T) -> Self {
        Self::new(value)
    }

    fn get(&self) -> *mut T {
        self.with_mut(|value| value)
    }
}

/// A value that threads can wait on.
#[derive(Default)]
pub struct Monitor<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Monitor<T> {
    fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock().unwrap());
        self.changed.notify_all();
        result
    }

    /// `None` after a timeout.
    fn wait<R>(&self, timeout: Option<Duration>, found: impl Fn(&mut T) -> Option<R>) -> Option<R> {
        if timeout.is_some_and(|time| !time.is_zero() && time < LONG) {
            loom::thread::yield_now();
        }
        let mut value = self.value.lock().unwrap();
        loop {
            let result = found(&mut value);
            if result.is_some() || timeout.is_some_and(|time| time < LONG) {
                return result;
            }
            value = self.changed.wait(value).unwrap();
        }
    }
}

fn take(locked: &mut bool) -> Option<()> {
    (!std::mem::replace(locked, true)).then_some(())
}

impl RawMutex for Monitor<bool> {
    fn try_lock(&self) -> bool {
        self.wait(Some(Duration::ZERO), take).is_some()
    }

    fn lock(&self, _: Option<Instant>) -> bool {
        self.wait(None, take).is_some()
    }

    unsafe fn unlock(&self, _: bool) {
        self.change(|locked| *locked = false);
    }
}

#[derive(Default)]
pub struct Token<const BUG: u8>(Monitor<bool>);

impl<const BUG: u8> Parker for Token<BUG> {
    fn park(&self, timeout: Option<Duration>) {
        if BUG == LOST_UNPARK {
            self.0.change(|token| *token = false);
        }
        (self.0).wait(timeout, |token| std::mem::take(token).then_some(()));
    }

    fn unpark(&self) {
        self.0.change(|token| *token = true);
    }
}

#[derive(Default)]
struct Signals {
    /// One bit for each tag.
    arrived: u8,
    /// As on shared memory, an arrival makes the descriptor readable only if it is armed.
    armed: bool,
    readable: bool,
    sent: u32,
    bell: bool,
    alarm: bool,
}

/// One transport, its peer, and the kernel between them.
#[derive(Clone)]
pub struct Wire {
    signals: Arc<Monitor<Signals>>,
    bug: u8,
}

impl Wire {
    pub fn new(bug: u8) -> Self {
        let signals = Arc::default();
        Self { signals, bug }
    }

    pub fn deliver(&self, tag: u8) {
        self.signals.change(|it| {
            it.arrived |= 1 << tag;
            it.readable |= std::mem::take(&mut it.armed);
        });
    }

    /// Takes what has arrived, and disarms the descriptor.
    pub fn poll(&self) -> u8 {
        self.signals.change(|it| {
            (it.armed, it.readable) = (false, false);
            std::mem::take(&mut it.arrived)
        })
    }

    /// False if something has arrived.
    pub fn arm(&self) -> bool {
        self.signals.change(|it| {
            it.armed = true;
            it.arrived == 0
        })
    }

    pub fn send(&self, count: u32) {
        self.signals.change(|it| it.sent += count);
    }

    pub fn wait_until_sent(&self, count: u32) {
        (self.signals).wait(None, |it| (it.sent == count).then_some(()));
    }

    pub fn wait_until_taken(&self) {
        (self.signals).wait(None, |it| (it.arrived == 0).then_some(()));
    }
}

impl Events for Wire {
    fn wait(&self, timeout: Option<Duration>) -> Readable {
        let found = |it: &mut Signals| {
            let (modules, bell) = (it.readable.into(), it.bell);
            (it.readable || bell).then_some(Readable { modules, bell })
        };
        self.signals.wait(timeout, found).unwrap_or_default()
    }

    fn set_bell(&self, ringing: bool) {
        (self.signals).change(|it| it.bell = ringing && self.bug != SILENT_BELL);
    }

    fn set_loop_bell(&self, _: bool) {
        unreachable!("no scenario has an event loop");
    }

    fn set_alarm(&self, _: Duration) {
        self.signals.change(|it| it.alarm = true);
    }

    fn wait_for_alarm(&self, timeout: Option<Duration>, watch: bool) -> bool {
        let found = |it: &mut Signals| {
            let alarm = std::mem::take(&mut it.alarm);
            (alarm || (watch && (it.readable || it.bell))).then_some(alarm)
        };
        self.signals.wait(timeout, found) == Some(true)
    }
}
