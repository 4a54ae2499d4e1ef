//! A held operation that a task may await, and the futures that are no more than that.

use std::cell::Cell;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bml_proto::{ContextKey, Outcome, Worker};

use crate::runtime::{Guard, Polled, Runtime, polling};
use crate::{Error, ErrorKind, Event, Operation, Result};

/// The runtime that an operation belongs to.
pub(super) enum Home<'e> {
    Borrowed(&'e Runtime),
    Shared(Arc<Runtime>),
}

impl Deref for Home<'_> {
    type Target = Runtime;

    #[inline]
    fn deref(&self) -> &Runtime {
        match self {
            Self::Borrowed(runtime) => runtime,
            Self::Shared(runtime) => runtime,
        }
    }
}

/// Makes a task that keeps finding its futures ready yield now and then, as tokio's own sockets do.
/// A stream of messages would otherwise starve the executor's other tasks and its timers.
pub(super) fn cooperate<T>(
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    const LONGEST_RUN: u32 = 128;
    thread_local! {
        static READY_IN_A_ROW: Cell<u32> = const { Cell::new(0) };
    }
    let run = READY_IN_A_ROW.replace(0);
    if run >= LONGEST_RUN {
        cx.waker().wake_by_ref();
        return Poll::Pending;
    }
    let output = ready!(poll(cx));
    READY_IN_A_ROW.set(run + 1);
    Poll::Ready(output)
}

pub(super) struct Pending {
    operation: Operation,
    /// A task has been left waiting for it.
    has_task: bool,
}

impl Pending {
    pub fn new(operation: Operation) -> Self {
        let has_task = false;
        Self {
            operation,
            has_task,
        }
    }

    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Has `take` take the outcome once the operation is over.
    pub fn poll<T>(
        &mut self,
        runtime: &Runtime,
        cx: &mut Context<'_>,
        take: impl FnOnce(&mut Worker) -> Option<T>,
    ) -> Poll<Result<T>> {
        // A waker's clone and drop are the application's code, and so run without the lock.
        let mut waker = Some(cx.waker().clone());
        let which = (self.operation, !std::mem::replace(&mut self.has_task, true));
        let (polled, taken) = runtime.with(|worker| {
            let polled = polling::poll(worker, which, &mut waker);
            (polled, (polled == Polled::Over).then(|| take(worker)))
        })?;
        if polled == Polled::Again {
            cx.waker().wake_by_ref();
        }
        let Some(taken) = taken else {
            return Poll::Pending;
        };
        self.has_task = false;
        let used = || {
            Error::new(
                ErrorKind::InvalidArgument,
                "the operation has ended already",
            )
        };
        Poll::Ready(taken.ok_or_else(used))
    }

    /// The operation, for a caller that waits in another way or gives it up.
    #[inline]
    pub fn without_task(&mut self, runtime: &Runtime) -> Operation {
        if std::mem::take(&mut self.has_task) {
            forget_task(runtime, self.operation);
        }
        self.operation
    }
}

fn forget_task(runtime: &Runtime, operation: Operation) {
    let waker = runtime.enter_if_usable().map(|mut worker| {
        let waker = worker.set_waker(operation, None);
        polling::pass_on(&mut worker, operation);
        waker
    });
    drop(waker);
}

/// A probe, a flush or a wait for an event. Dropping it cancels it.
pub(super) struct Watch {
    runtime: Arc<Runtime>,
    pending: Option<Pending>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(mut pending) = self.pending.take() else {
            return;
        };
        let operation = pending.without_task(&self.runtime);
        if let Some(mut worker) = self.runtime.enter_if_usable() {
            worker.give_up_watch(operation);
        }
    }
}

impl Future for Watch {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let this = self.get_mut();
        let pending = (this.pending.as_mut()).expect("a future was polled after it was ready");
        let operation = pending.operation();
        let outcome = ready!(pending.poll(&this.runtime, cx, |it| it.take_watched(operation)));
        this.pending = None;
        Poll::Ready(outcome?)
    }
}

impl Watch {
    pub fn start(
        runtime: &Arc<Runtime>,
        start: impl FnOnce(&mut Guard<'_>) -> Result<Operation>,
    ) -> Result<Self> {
        let mut worker = runtime.enter()?;
        let operation = start(&mut worker)?;
        worker.follow_up();
        Ok(Self::of(runtime, operation))
    }

    fn of(runtime: &Arc<Runtime>, operation: Operation) -> Self {
        Self {
            runtime: Arc::clone(runtime),
            pending: Some(Pending::new(operation)),
        }
    }
}

pub(super) async fn next_event(runtime: Arc<Runtime>, context: ContextKey) -> Result<Event> {
    await_event(&runtime, context, |worker| worker.next_event_in(context)).await
}

/// An event is taken only by the poll that returns it.
pub(super) async fn await_event(
    runtime: &Arc<Runtime>,
    context: ContextKey,
    mut take: impl FnMut(&mut Worker) -> Option<Event>,
) -> Result<Event> {
    loop {
        let found =
            runtime.with(|worker| take(worker).ok_or_else(|| worker.await_event(context)))?;
        match found {
            Ok(event) => return Ok(event),
            Err(waiting) => Watch::of(runtime, waiting?).await?,
        };
    }
}
