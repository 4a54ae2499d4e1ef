//! An endpoint, as a request sees it.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bml_proto::Totals;
use btl_core::EndpointId;
use mca_params::Params;
use parking_lot::Mutex;

use super::odometer::{Odometer, Reading};
use super::report::Seat;
use crate::runtime::{Guard, Runtime, exiting_since};

/// A thread that is held up inside a call, as by a debugger, keeps the lock for longer.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// One of the process's endpoints. It does not keep that open.
pub(crate) struct Member {
    runtime: Weak<Runtime>,
    id: EndpointId,
    params: Params,
    /// These two are kept for when the lock cannot be had.
    seat: OnceLock<Seat>,
    odometer: Mutex<Odometer>,
}

impl Member {
    pub fn new(runtime: &Arc<Runtime>, id: EndpointId, params: &Params) -> Arc<Self> {
        Arc::new(Self {
            runtime: Arc::downgrade(runtime),
            id,
            params: params.clone(),
            seat: OnceLock::new(),
            odometer: Mutex::default(),
        })
    }

    pub fn id(&self) -> EndpointId {
        self.id
    }

    pub fn params(&self) -> &Params {
        &self.params
    }

    pub fn seat(&self) -> Option<Seat> {
        self.seat.get().cloned()
    }

    pub fn note_seat(&self, seat: Seat) {
        self.seat.get_or_init(|| seat);
    }

    pub(super) fn begin_reading(&self) -> Reading {
        self.odometer.lock().begin()
    }

    /// Gives the counters to show for these sums.
    pub(super) fn end_reading(&self, reading: Reading, sums: Totals, is_exact: bool) -> Totals {
        self.odometer.lock().end(reading, sums, is_exact)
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
