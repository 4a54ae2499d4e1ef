//! One interface to bml's requests and futures. None of it needs the GIL.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use bml::{Buffer, Event, Received};

use crate::buffer::Held;

pub enum Answer {
    Nothing,
    /// A message that is in the program's buffer, or that a probe has seen.
    Envelope(Received),
    Message(Received, Vec<u8>),
    Event(Event),
}

pub type Outcome = bml::Result<Answer>;

/// Once it has given its outcome, it is only dropped.
pub trait Operation: Send {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome>;

    fn wait(&mut self, timeout: Duration) -> Option<Outcome>;

    /// As `wait`, but a receive that has ended keeps its outcome for `finish`, and can still be undone.
    fn arrive(&mut self, timeout: Duration) -> Option<Option<Outcome>> {
        self.wait(timeout).map(Some)
    }

    fn finish(&mut self) -> Option<Outcome> {
        None
    }

    /// Whether dropping it undoes it. A send or a collective goes on.
    fn ends_when_dropped(&self) -> bool;

    /// Stops one that would go on, if that is still possible.
    fn cancel(&mut self) -> bool;
}

/// A send or a receive.
pub struct Transfer<B: Buffer, T> {
    request: Option<bml::Request<'static, B, T>>,
    answer: fn(T, B) -> Answer,
    is_receive: bool,
}

impl<B: Buffer, T> Transfer<B, T> {
    pub fn receive(request: bml::Request<'static, B, T>, answer: fn(T, B) -> Answer) -> Self {
        Self {
            request: Some(request),
            answer,
            is_receive: true,
        }
    }

    fn outcome(&self, (result, buffer): (bml::Result<T>, B)) -> Outcome {
        result.map(|value| (self.answer)(value, buffer))
    }
}

impl Transfer<Held, ()> {
    pub fn send(request: bml::Request<'static, Held>) -> Self {
        Self {
            request: Some(request),
            answer: |(), _| Answer::Nothing,
            is_receive: false,
        }
    }

    /// Takes the message back if it can. Gives the outcome of a send that has ended otherwise.
    pub fn recall(mut self) -> Option<Outcome> {
        let is_withdrawn = self.request.as_mut()?.recall();
        self.wait(Duration::ZERO).filter(|_| !is_withdrawn)
    }
}

impl<B: Buffer + Unpin, T> Operation for Transfer<B, T> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        let Some(request) = &mut self.request else {
            return Poll::Pending;
        };
        (Pin::new(request).poll(context)).map(|ended| self.outcome(ended))
    }

    fn wait(&mut self, timeout: Duration) -> Option<Outcome> {
        let ended = self.request.take_if(|request| match timeout.is_zero() {
            true => request.test(),
            false => request.wait_timeout(timeout),
        });
        ended.map(|request| self.outcome(request.wait()))
    }

    fn arrive(&mut self, timeout: Duration) -> Option<Option<Outcome>> {
        match self.is_receive {
            true => (self.request.as_ref()?.ends_within(timeout)).then_some(None),
            false => self.wait(timeout).map(Some),
        }
    }

    fn finish(&mut self) -> Option<Outcome> {
        (self.request.take()).map(|request| self.outcome(request.wait()))
    }

    fn ends_when_dropped(&self) -> bool {
        self.is_receive
    }

    fn cancel(&mut self) -> bool {
        // Its outcome is taken, or the next flush would report the cancellation as a loss.
        let cancelled = self.request.take_if(bml::Request::cancel);
        cancelled.map(bml::Request::wait).is_some()
    }
}

/// A probe, a flush or a wait for an event. Dropping one has no effect.
pub struct Query(Pin<Box<dyn Future<Output = Outcome> + Send>>);

impl Query {
    pub fn new<T: 'static>(
        future: impl Future<Output = bml::Result<T>> + Send + 'static,
        answer: fn(T) -> Answer,
    ) -> Self {
        Self(Box::pin(async move { future.await.map(answer) }))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Operation for Query {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        self.0.as_mut().poll(context)
    }

    fn wait(&mut self, timeout: Duration) -> Option<Outcome> {
        let deadline = Instant::now() + timeout;
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(outcome) = self.poll(&mut Context::from_waker(&waker)) {
                return Some(outcome);
            }
            thread::park_timeout(deadline.checked_duration_since(Instant::now())?);
        }
    }

    fn ends_when_dropped(&self) -> bool {
        true
    }

    fn cancel(&mut self) -> bool {
        true
    }
}
