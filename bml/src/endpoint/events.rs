//! Readers of events that take nothing from each other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bml_proto::{ContextKey, EventCursor, Worker};

use super::pending;
use crate::runtime::{Interest, Runtime, after, wait};
use crate::{Error, ErrorKind, Event, Result};

/// Gives every event of an endpoint once, whoever else reads them.
///
/// A reader does not keep the endpoint open. A clone goes on from the same place, by itself.
#[derive(Clone)]
pub struct EventReader {
    runtime: Arc<Runtime>,
    cursor: EventCursor,
}

impl EventReader {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Result<Self> {
        let cursor = runtime.inspect()?.open_event_cursor();
        let runtime = Arc::clone(runtime);
        Ok(Self { runtime, cursor })
    }

    /// The next event, if there is one.
    pub fn try_next(&mut self) -> Option<Event> {
        self.runtime.inspect().ok()?.read_event(&mut self.cursor)
    }

    /// Waits for the next event, and gives `None` if the time runs out first.
    ///
    /// # Errors
    /// [`ErrorKind::Closed`] once the endpoint has closed and no event is left.
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let ready = |worker: &mut Worker| match worker.read_event(&mut self.cursor) {
            Some(event) => Some(Ok(event)),
            None => (worker.is_shut()).then(|| Err(Error::new(ErrorKind::Closed, CLOSED))),
        };
        let mut worker = self.runtime.enter()?;
        wait(&mut worker, Interest::News, after(timeout), ready).transpose()
    }

    /// Waits for the next event, and takes it only as it becomes ready.
    ///
    /// # Errors
    /// [`ErrorKind::Closed`] once the endpoint is closing and no event is left.
    pub async fn next_async(&mut self) -> Result<Event> {
        let read = |worker: &mut Worker| worker.read_event(&mut self.cursor);
        pending::await_event(&self.runtime, ContextKey::DEFAULT, read).await
    }

    /// How many events this reader has passed over by falling more than 4096 behind.
    pub fn missed(&self) -> u64 {
        self.cursor.missed()
    }
}

const CLOSED: &str = "the endpoint is closed, so no further event can come";

impl fmt::Debug for EventReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("EventReader").field("cursor", &self.cursor)).finish_non_exhaustive()
    }
}
