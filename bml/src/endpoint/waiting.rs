//! Progress and waiting, for callers of the raw API and those with their own event loop.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use btl_core::EndpointId;

use super::poller::Poller;
use super::{Endpoint, system_error};
use crate::{Completion, Error, ErrorKind, Peer, Result};
use bml_proto::{FlushMark, Rest, Worker};

/// A point in an endpoint's history. See [`Endpoint::wait_for_activity`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activity(u64);

/// The sends to a peer that were complete at some moment. See [`Endpoint::begin_confirm`].
#[derive(Debug)]
#[must_use]
pub struct Confirmation {
    endpoint: EndpointId,
    mark: FlushMark,
}

/// The answer to [`Endpoint::prepare_wait`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Do not sleep: poll, and look at your requests again.
    Ready,
    /// Sleep until the descriptor is readable, or for this long at most. Then poll.
    Sleep(Option<Duration>),
}

fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    timeout.and_then(super::deadline::after)
}

impl Endpoint {
    /// Does what can be done now, without blocking.
    pub fn progress(&self) {
        if let Ok(mut state) = self.driver.enter() {
            self.driver.step(&mut state);
        }
    }

    /// Makes progress, appends the completions of raw operations, and says how many there were.
    pub fn poll(&self, completions: &mut Vec<Completion>) -> usize {
        let Ok(mut state) = self.driver.enter() else {
            return 0;
        };
        self.driver.step(&mut state);
        state
            .engine
            .completions()
            .take_all(bml_proto::QueueId::default(), completions)
    }

    /// As [`poll`](Self::poll), but waits for a completion. Gives 0 only after the timeout, or if
    /// the endpoint is closed.
    pub fn wait(&self, completions: &mut Vec<Completion>, timeout: Option<Duration>) -> usize {
        let deadline = deadline(timeout);
        let ready = |engine: &mut Worker| {
            (engine.completions().total() > 0 || engine.is_shut()).then_some(())
        };
        let Ok(mut state) = self.driver.enter() else {
            return 0;
        };
        self.driver.wait(&mut state, deadline, ready);
        state
            .engine
            .completions()
            .take_all(bml_proto::QueueId::default(), completions)
    }

    /// Asks the peer to confirm that it has the messages whose sends are complete. Unlike
    /// [`flush_peer`](Self::flush_peer), this neither blocks nor depends on a receive being posted.
    ///
    /// # Errors
    /// If there is no such peer.
    pub fn begin_confirm(&self, peer: Peer) -> Result<Confirmation> {
        Ok(Confirmation {
            endpoint: self.opener.id,
            mark: self.driver.enter()?.engine.begin_confirm(peer.index())?,
        })
    }

    /// `None` until the peer has answered, or has failed with [`ErrorKind::Unconfirmed`]. This
    /// makes no progress, and an answer is not [activity](Self::activity).
    pub fn poll_confirm(&self, asked: &mut Confirmation) -> Option<Result<()>> {
        if asked.endpoint != self.opener.id {
            let text = "the confirmation is another endpoint's";
            return Some(Err(Error::new(ErrorKind::InvalidArgument, text)));
        }
        match self.driver.enter() {
            Ok(mut state) => state.engine.poll_flush(&mut asked.mark),
            Err(error) => Some(Err(error)),
        }
    }

    /// Now, in the endpoint's history.
    pub fn activity(&self) -> Activity {
        Activity(self.driver.lock().map_or(0, |state| state.engine.news()))
    }

    /// Waits until, since `seen`, an operation has ended, a message or an event has come, or
    /// [`wake`](Self::wake) has been called. False if the timeout came first.
    ///
    /// Take [`activity`](Self::activity), then look for what you want, then call this: nothing can
    /// slip in between, whatever other threads do.
    pub fn wait_for_activity(&self, seen: Activity, timeout: Option<Duration>) -> bool {
        let ready = |engine: &mut Worker| (engine.news() != seen.0).then_some(());
        let deadline = deadline(timeout);
        // In a forked child nothing will happen, and the caller's next look says so.
        (self.driver.enter()).map_or(true, |mut state| {
            self.driver.wait(&mut state, deadline, ready).is_some()
        })
    }

    /// Ends every [`wait_for_activity`](Self::wait_for_activity), and any sleep on the descriptor.
    pub fn wake(&self) {
        if let Ok(mut state) = self.driver.enter() {
            state.engine.make_news();
        }
    }

    /// A descriptor for the caller's own event loop, to watch for reading. It is always the same
    /// one, and means something only after [`prepare_wait`](Self::prepare_wait).
    ///
    /// # Errors
    /// If the system refuses to make it.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let (state, outer) = (self.driver.lock()?, &self.driver.pollers.outer);
        if let Some(outer) = outer.get() {
            return Ok(outer.as_fd());
        }
        let fill = |poller: Poller| {
            let mut modules = state.engine.descriptors();
            modules.try_for_each(|(index, descriptor)| poller.add(index.into(), descriptor))?;
            Ok(poller)
        };
        let poller =
            (Poller::new().and_then(fill)).map_err(|error| system_error("epoll_create", error))?;
        Ok(outer.get_or_init(|| poller).as_fd())
    }

    /// Arms every transport and looks once more. Call it before each sleep on the
    /// [`descriptor`](Self::descriptor). It is `Ready` once after any activity.
    pub fn prepare_wait(&self) -> Wait {
        let Ok(mut state) = self.driver.enter() else {
            return Wait::Ready;
        };
        if std::mem::take(&mut state.loop_rung) {
            self.driver
                .pollers
                .outer
                .get()
                .into_iter()
                .for_each(Poller::silence);
        }
        let news = state.engine.news();
        if std::mem::replace(&mut state.loop_news, news) != news
            || state.engine.completions().total() > 0
        {
            return Wait::Ready;
        }
        match state.engine.prepare_wait() {
            Rest::Ready => {
                self.driver.sweep(&mut state, Instant::now());
                Wait::Ready
            }
            Rest::Sleep(timeout) => {
                state.loop_asleep = Some(news);
                Wait::Sleep(timeout)
            }
        }
    }
}
