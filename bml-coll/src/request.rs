//! [`Request`]: a collective call that is under way.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bml::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::driver::{SLICE, interrupted};
use crate::queue::{Outcome, Queue};

#[derive(Default)]
struct Progress {
    result: Option<Result<()>>,
    waker: Option<Waker>,
}

/// What a request shares with the queue. The buffers last until both have let go.
struct Slot<B> {
    progress: Mutex<Progress>,
    /// Only the request locks this, so it can have them back even in a forked child.
    buffers: Mutex<Option<B>>,
}

impl<B: Send> Outcome for Slot<B> {
    fn set(&self, result: Result<()>) -> Option<Waker> {
        let mut progress = self.progress.lock();
        progress.result = Some(result);
        progress.waker.take()
    }
}

/// A non-blocking call, which owns its buffers `B` and advances while the program computes.
///
/// It is also a future, for any executor. If it is dropped, the call still goes on to its end, since
/// the other ranks need it.
#[must_use = "the result and the buffers come from `wait` or `await`"]
pub struct Request<B> {
    queue: Arc<Queue>,
    /// Its place in the queue, or why it has none.
    number: Result<u64>,
    slot: Arc<Slot<B>>,
    /// Why this request revoked the communicator.
    cause: Option<Error>,
}

impl<B: Send + 'static> Request<B> {
    pub(crate) fn new(
        queue: &Arc<Queue>,
        buffers: B,
        submit: impl FnOnce(Arc<dyn Outcome>) -> Result<u64>,
    ) -> Self {
        let slot = Arc::new(Slot {
            progress: Mutex::default(),
            buffers: Mutex::new(Some(buffers)),
        });
        Self {
            queue: Arc::clone(queue),
            number: submit(slot.clone()),
            slot,
            cause: None,
        }
    }
}

impl<B> Request<B> {
    /// Whether the call has ended, so that [`wait`](Self::wait) will not block.
    pub fn test(&mut self) -> bool {
        self.wait_timeout(Duration::ZERO)
    }

    /// Whether the call has ended within `timeout`. If not, it goes on.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    /// Waits for the call to end, and gives the buffers back.
    ///
    /// # Panics
    /// If the future has given them back already.
    pub fn wait(self) -> (Result<()>, B) {
        self.wait_until(None);
        self.take(Waker::noop()).expect("the call has ended")
    }

    /// Unless the call has ended, revokes the communicator. The call then ends soon, with
    /// [`ErrorKind::Cancelled`] unless it was too late.
    pub fn cancel(&mut self) {
        let cause = "a collective call was cancelled";
        self.abort(Error::new(ErrorKind::Cancelled, cause));
    }

    fn abort(&mut self, cause: Error) {
        if !self.test() {
            self.queue.revoke(&cause.to_string());
            self.cause.get_or_insert(cause);
        }
    }

    fn wait_until(&self, pause: Option<Instant>) -> bool {
        (self.number.as_ref().ok()).is_none_or(|&number| self.queue.wait(number, pause))
    }

    /// For a blocking call that had others before it. They count against its timeout.
    pub(crate) fn wait_unless(
        mut self,
        timeout: Option<Duration>,
        mut interrupt: impl FnMut() -> bool,
    ) -> Result<()> {
        let since = Instant::now();
        let left = || timeout.map_or(SLICE, |timeout| timeout.saturating_sub(since.elapsed()));
        while self.cause.is_none() && !self.wait_timeout(left().min(SLICE)) {
            if interrupt() {
                self.abort(interrupted());
            } else if let (Some(timeout), Duration::ZERO) = (timeout, left()) {
                let text = format!(
                    "a collective call, with those before it, had not ended after {timeout:?}; check that \
                     every rank makes them, or allow longer"
                );
                self.abort(Error::new(ErrorKind::TimedOut, text));
            }
        }
        self.wait().0
    }

    /// The outcome, if there is one. If not, `waker` is woken when there is.
    fn take(&self, waker: &Waker) -> Option<(Result<()>, B)> {
        let result = match (&self.number, self.queue.check_process()) {
            (Err(error), _) => Err(error.clone()),
            (_, Err(forked)) => Err(forked),
            _ => {
                let mut spare = Some(waker.clone());
                let mut progress = self.slot.progress.lock();
                if progress.result.is_none() {
                    std::mem::swap(&mut progress.waker, &mut spare);
                }
                progress.result.clone()?
            }
        };
        let result = result.map_err(|error| self.cause.clone().unwrap_or(error));
        let buffers = self.slot.buffers.lock().take();
        Some((result, buffers.expect("the request was finished already")))
    }
}

impl<B> Future for Request<B> {
    type Output = (Result<()>, B);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.take(context.waker())
            .map_or(Poll::Pending, Poll::Ready)
    }
}

impl<B> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}
