//! The endpoint's lock, and what must happen as it is released.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::{Condvar, MutexGuard};

/// What is behind the lock, as far as a panic is concerned.
pub(super) trait Poison {
    /// A panic has left this half changed, and is about to unwind through its callers.
    fn poison(&mut self);
}

/// Unlocking logs the lines that were held back, since a subscriber may do anything.
pub(super) struct Guard<'a, T: Poison> {
    held: ManuallyDrop<MutexGuard<'a, T>>,
    was_panicking: bool,
}

impl<'a, T: Poison> Guard<'a, T> {
    #[inline(always)]
    pub fn new(held: MutexGuard<'a, T>) -> Self {
        Self {
            held: ManuallyDrop::new(held),
            was_panicking: std::thread::panicking(),
        }
    }

    /// Hands the lock straight to a thread that waits for it, runs `run`, and takes it back.
    pub fn unlocked<R>(&mut self, run: impl FnOnce() -> R) -> R {
        MutexGuard::unlocked_fair(&mut self.held, run)
    }

    pub fn wait(&mut self, condition: &Condvar, limit: Duration) {
        condition.wait_for(&mut self.held, limit);
    }
}

impl<T: Poison> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if std::thread::panicking() && !self.was_panicking {
            self.held.poison();
        }
        // SAFETY: it is not used again. As a field, it would be dropped only after the logging.
        unsafe { ManuallyDrop::drop(&mut self.held) };
        bml_host::log::flush();
    }
}

impl<T: Poison> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.held
    }
}

impl<T: Poison> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.held
    }
}
