//! Progress and waiting, for callers of the raw API and those with their own event loop.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use bml_proto::{ContextKey, QueueId, Rest, Worker};

use super::open::system_error;
use crate::runtime::{Interest, Runtime, wait};
use crate::{Completion, Error, ErrorKind, Result};

#[inline]
pub(super) fn poll(runtime: &Runtime, queue: QueueId, completions: &mut Vec<Completion>) -> usize {
    let taken = runtime.try_with(|worker| {
        worker.step();
        (worker.completions()).take_all(queue, completions)
    });
    taken.unwrap_or(0)
}

pub(super) fn for_completions(
    runtime: &Runtime,
    (context, queue): (ContextKey, QueueId),
    completions: &mut Vec<Completion>,
    deadline: Option<Instant>,
) -> usize {
    let ready = |worker: &mut Worker| {
        let is_closed = worker.is_shut() || !worker.is_context_open(context);
        (worker.completions().count(queue) > 0 || is_closed).then_some(())
    };
    let taken = runtime.try_with(|worker| {
        wait(worker, Interest::News, deadline, ready);
        worker.completions().take_all(queue, completions)
    });
    taken.unwrap_or(0)
}

/// A point in an endpoint's history. See
/// [`Endpoint::wait_for_activity`](crate::Endpoint::wait_for_activity).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activity(u64);

impl Activity {
    pub(super) fn now(runtime: &Runtime) -> Self {
        Self(runtime.inspect().map_or(0, |worker| worker.news()))
    }

    pub(super) fn wait_for_more(self, runtime: &Runtime, deadline: Option<Instant>) -> bool {
        let ready = |worker: &mut Worker| (worker.news() != self.0).then_some(());
        let found = runtime.try_with(|worker| wait(worker, Interest::News, deadline, ready));
        // In a forked child nothing will happen, and the caller's next look says so.
        found != Some(None)
    }
}

/// The answer to [`Endpoint::prepare_wait`](crate::Endpoint::prepare_wait).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Do not sleep: poll, and look at your requests again.
    Ready,
    /// Sleep until the descriptor is readable, or for this long at most. Then poll.
    Sleep(Option<Duration>),
}

pub(super) fn descriptor(runtime: &Runtime, queue: QueueId) -> Result<BorrowedFd<'_>> {
    let mut worker = runtime.inspect()?;
    if !worker.claim_loop(queue) {
        let text = "another context runs the endpoint's event loop; in this one, await futures or \
                    wait for completions";
        return Err(Error::new(ErrorKind::InvalidArgument, text));
    }
    let descriptor = runtime.events().for_event_loop(worker.descriptors());
    descriptor.map_err(|error| system_error("epoll_create", error))
}

pub(super) fn prepare(runtime: &Runtime, queue: QueueId) -> Wait {
    let rest = runtime.try_with(|worker| {
        let has_completions = worker.has_completions(queue);
        worker.prepare_loop(has_completions)
    });
    match rest {
        Some(Rest::Sleep(timeout)) => Wait::Sleep(timeout),
        Some(Rest::Ready) | None => Wait::Ready,
    }
}
