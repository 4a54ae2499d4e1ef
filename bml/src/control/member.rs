//! An endpoint, as a request sees it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::runtime::{Guard, Runtime, exiting_since};

/// A thread that is held up inside a call, as by a debugger, keeps the lock for longer.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// One of the process's endpoints. It does not keep that open.
pub(super) struct Member {
    runtime: Weak<Runtime>,
}

impl Member {
    pub fn new(runtime: &Arc<Runtime>) -> Self {
        let runtime = Arc::downgrade(runtime);
        Self { runtime }
    }

    /// Runs `look` under the endpoint's lock, which it must not keep long. `None` if the lock cannot
    /// be had, or the endpoint has gone.
    pub fn look<T>(&self, look: impl FnOnce(&mut Guard<'_>) -> T) -> Option<T> {
        let runtime = self
            .runtime
            .upgrade()
            .filter(|_| exiting_since().is_none())?;
        let mut worker = runtime.look_within(LOCK_TIMEOUT)?;
        Some(look(&mut worker))
    }

    /// The same for a change. Whoever drives the endpoint is woken, to run any timer that it sets.
    #[allow(dead_code)]
    pub fn change<T>(&self, change: impl FnOnce(&mut Guard<'_>) -> T) -> Option<T> {
        let runtime = self
            .runtime
            .upgrade()
            .filter(|_| exiting_since().is_none())?;
        let mut worker = runtime.enter_within(LOCK_TIMEOUT)?;
        let result = change(&mut worker);
        worker.follow_up();
        Some(result)
    }
}
