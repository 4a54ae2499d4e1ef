//! For the runtimes that embed bml: several calls, and the embedder's own state, under one lock.
//!
//! The C API and the libfabric provider are built on this, so that they need no lock, completion
//! queue, claim table or wait loop of their own. It is no part of the documented API, since it runs
//! its caller's code under the endpoint's lock. That code must not block, log or call the
//! [`Endpoint`], and a panic in it poisons the endpoint.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use bml_proto::{
    Access, ClaimId, CompletionQueue, ContextKey, Exposure, FlushMark as ConfirmMark, Incoming,
    Location, MOST_ATOMIC_BYTES, Notify, Outgoing, QueueId, Tenure, Update, View,
};
use bml_proto::{Filter, Outcome, Worker};

use crate::runtime::{Backoff, Guard, Interest, Runtime, after, back_off, wait};
use crate::{
    Card, Completion, Endpoint, Envelope, Event, Match, Operation, Peer, Received, RegionKey,
    Result, Source,
};

/// How long a poll may stay for a message. That is a round trip to a peer that is itself yielding.
const LINGER: Duration = Duration::from_micros(5);
const POLLS_PER_CLOCK_READING: usize = 4;

/// An embedder's state, guarded by an endpoint's lock.
///
/// Every method fails in a forked child, and for no other reason.
pub struct Embedded<T> {
    runtime: Arc<Runtime>,
    guarded: Arc<UnderLock<T>>,
}

struct UnderLock<T>(UnsafeCell<Guarded<T>>);

struct Guarded<T> {
    state: T,
    polling: Polling,
}

/// How an embedder's polls have gone.
///
/// Some MPI libraries yield between two polls, which takes longer than a round trip. So a poll that
/// finds nothing lingers for a moment, but only while that pays.
#[derive(Default)]
struct Polling {
    /// How many in a row have found nothing.
    empty: usize,
    /// The last call was a poll that found something, so the next probably only ends the batch.
    in_batch: bool,
    lingers: Backoff,
}

impl Polling {
    /// Asked by each poll that has found nothing.
    #[inline]
    fn should_linger(&mut self) -> bool {
        self.lingers.is_due() && !self.in_batch
    }
}

// SAFETY: the state is reached only by the thread that holds the endpoint's lock.
unsafe impl<T: Send> Sync for UnderLock<T> {}

/// The lock, held.
pub struct Locked<'a, 'g, T> {
    guarded: &'a UnsafeCell<Guarded<T>>,
    guard: &'a mut Guard<'g>,
}

/// The calls that can be made under the lock. None makes progress, or waits.
pub struct Core<'a> {
    worker: &'a mut Worker,
}

impl<T> Embedded<T> {
    /// Puts `state` under the endpoint's lock. It can still be reached after the endpoint is closed.
    pub fn new(endpoint: &Endpoint, state: T) -> Self {
        Self {
            runtime: Arc::clone(endpoint.runtime()),
            guarded: Arc::new(UnderLock(UnsafeCell::new(Guarded {
                state,
                polling: Polling::default(),
            }))),
        }
    }

    /// Has the progress thread see to it that `chore` runs after its polls, for as long as the endpoint
    /// lives. A thread that waits or polls takes the progress thread's place, so its `look` must do the same.
    pub fn set_chore(&self, chore: fn(&mut T, &mut Core<'_>)) -> Result<()>
    where
        T: Send + 'static,
    {
        let guarded = Arc::clone(&self.guarded);
        let run = move |worker: &mut Worker| {
            // SAFETY: the lock is held while the worker is lent, and a chore runs within no call.
            let state = unsafe { &mut (*guarded.0.get()).state };
            chore(state, &mut Core { worker });
        };
        self.runtime.with(|guard| guard.set_chore(Box::new(run)))
    }

    /// Takes the lock once, for all that `call` does. That reaches no cancellation point, unless
    /// `call` does.
    #[inline(always)]
    pub fn lock<R>(&self, call: impl FnOnce(&mut Locked<'_, '_, T>) -> R) -> Result<R> {
        self.enter(
            #[inline(always)]
            |locked| {
                locked.polling().in_batch = false;
                call(locked)
            },
        )
    }

    #[inline(always)]
    fn enter<R>(&self, call: impl FnOnce(&mut Locked<'_, '_, T>) -> R) -> Result<R> {
        self.runtime.with(
            #[inline(always)]
            |guard| {
                let guarded = &self.guarded.0;
                let result = call(&mut Locked { guarded, guard });
                guard.follow_up();
                result
            },
        )
    }

    /// [`lock`](Self::lock), for a call that makes no progress.
    #[inline(always)]
    pub fn with<R>(&self, call: impl FnOnce(&mut Core<'_>, &mut T) -> R) -> Result<R> {
        self.lock(|locked| {
            let (mut core, state) = locked.parts();
            call(&mut core, state)
        })
    }

    /// Makes progress and looks once, for a caller that spins. `look` also says whether it found
    /// anything new. A caller that keeps finding nothing offers its core to other threads.
    #[inline(always)]
    pub fn poll<R>(&self, look: impl FnOnce(&mut Core<'_>, &mut T) -> (R, bool)) -> Result<R> {
        self.enter(
            #[inline(always)]
            |locked| {
                let news = locked.guard.news();
                locked.progress();
                let is_idle =
                    locked.guard.news() == news && locked.guard.completions().total() == 0;
                if is_idle && locked.polling().should_linger() && locked.guard.direct_tries() > 1 {
                    let paid = linger(locked.guard);
                    locked.polling().lingers.note(paid);
                }
                let (mut core, state) = locked.parts();
                let (result, found) = look(&mut core, state);
                let polling = locked.polling();
                let empty = if found { 0 } else { polling.empty + 1 };
                (polling.empty, polling.in_batch) = (empty, found);
                if back_off(locked.guard, empty) {
                    locked.polling().empty = 0;
                }
                result
            },
        )
    }

    /// Makes progress until `look` finds something, or gives `None` at the timeout. Other threads
    /// may have the lock between two looks.
    ///
    /// It looks again when an operation ends, a message or an event comes, or after [`Core::wake`].
    /// A confirmation counts too, while `is_confirming` says so.
    pub fn wait<R>(
        &self,
        timeout: Option<Duration>,
        is_confirming: impl Fn(&T) -> bool,
        mut look: impl FnMut(&mut Core<'_>, &mut T) -> Option<R>,
    ) -> Result<Option<R>> {
        let deadline = timeout.and_then(after);
        self.lock(|locked| {
            loop {
                let confirming = is_confirming(locked.parts().1);
                let interest = match confirming {
                    true => Interest::Anything,
                    false => Interest::News,
                };
                let found = wait(locked.guard, interest, deadline, |worker| {
                    // SAFETY: the lock is held while the worker is lent, and this borrow ends first.
                    let state = unsafe { &mut (*self.guarded.0.get()).state };
                    let found = look(&mut Core { worker }, state);
                    (found.is_some() || is_confirming(state) != confirming).then_some(found)
                })?;
                if found.is_some() {
                    return found;
                }
            }
        })
    }
}

/// Polls for a few microseconds. True if something came.
#[inline(never)]
fn linger(worker: &mut Worker) -> bool {
    let (news, start) = (worker.news(), Instant::now());
    while !worker.is_urgent() && start.elapsed() < LINGER {
        if (0..POLLS_PER_CLOCK_READING).any(|_| worker.poll_fast() && worker.news() != news) {
            return true;
        }
    }
    false
}

impl<T> Locked<'_, '_, T> {
    /// bml's calls, and the embedder's state.
    #[inline(always)]
    pub fn parts(&mut self) -> (Core<'_>, &mut T) {
        let (worker, Guarded { state, .. }) = self.split();
        (Core { worker }, state)
    }

    #[inline(always)]
    fn split(&mut self) -> (&mut Worker, &mut Guarded<T>) {
        // SAFETY: the lock is held, and cannot be released while `self` is borrowed.
        (self.guard, unsafe { &mut *self.guarded.get() })
    }

    #[inline(always)]
    fn polling(&mut self) -> &mut Polling {
        &mut self.split().1.polling
    }

    /// Does what can be done now, without blocking.
    #[inline(always)]
    pub fn progress(&mut self) {
        self.guard.step();
    }

    /// As [`Region::revoke`](crate::Region::revoke). Other threads may have the lock meanwhile. False
    /// if there is no such region.
    pub fn revoke(&mut self, key: RegionKey) -> bool {
        crate::endpoint::region::revoke(self.guard, key)
    }

    /// Waits for an operation that was started with [`Notify::Hold`]. Other threads may have the
    /// lock meanwhile.
    pub fn finish(&mut self, operation: Operation) -> Outcome {
        loop {
            let over = |worker: &mut Worker| worker.take_outcome(operation);
            if let Some(outcome) = wait(self.guard, Interest::Operation(operation), None, over) {
                return outcome;
            }
        }
    }
}

impl Core<'_> {
    /// The commonest case of [`try_send`](Self::try_send), which reaches no cancellation point.
    #[inline(always)]
    pub fn send_now(&mut self, peer: Peer, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.worker.send_now(peer.index(), envelope, bytes)
    }

    /// As [`Endpoint::try_send`].
    #[inline(always)]
    pub fn try_send(&mut self, peer: Peer, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.worker.try_send(peer.index(), envelope, bytes)
    }

    /// The same, for a caller that promises another send at once.
    #[inline]
    pub fn try_send_more(&mut self, peer: Peer, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.worker.try_send_more(peer.index(), envelope, bytes)
    }

    /// As [`Endpoint::send_raw`].
    ///
    /// # Safety
    /// `bytes` stays valid and unchanged until the send is complete or the endpoint is closed.
    pub unsafe fn send(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        bytes: &[u8],
        tenure: Tenure,
        notify: Notify,
    ) -> Result<Option<Operation>> {
        if self.try_send(peer, &envelope, bytes) {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        let buffer = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) }.with_tenure(tenure);
        (self.worker.send(peer.index(), envelope, buffer, notify)).map(Some)
    }

    /// The commonest case of [`recv`](Self::recv), which reaches no cancellation point. With `None`
    /// nothing has happened.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn recv_now(
        &mut self,
        source: Source,
        wanted: Match,
        buffer: *mut u8,
        len: usize,
        notify: Notify,
    ) -> Option<Operation> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Incoming::new(buffer, len) };
        (self.worker).post_now(Filter::new(source, wanted), buffer, notify)
    }

    /// As [`Endpoint::recv_raw`].
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn recv(
        &mut self,
        source: Source,
        wanted: Match,
        buffer: *mut u8,
        len: usize,
        notify: Notify,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Incoming::new(buffer, len) };
        (self.worker).receive(Filter::new(source, wanted), buffer, notify)
    }

    /// As [`Endpoint::try_recv_claimed_raw`].
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn recv_claimed(
        &mut self,
        claim: ClaimId,
        buffer: *mut u8,
        len: usize,
        notify: Notify,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Incoming::new(buffer, len) };
        self.worker.receive_claimed(claim, buffer, notify)
    }

    /// As [`Endpoint::expose_raw`], under a key of the caller's. [`View::new`] takes its promise.
    pub fn expose(&mut self, key: RegionKey, exposure: Exposure) -> Result<()> {
        self.worker.expose(key, exposure)
    }

    /// Starts a put, a get or an atomic, which completes once the peer has carried it out.
    /// [`Outgoing::new`] and [`Incoming::new`] take the promises for its buffers.
    pub fn access(
        &mut self,
        peer: Peer,
        at: Location,
        access: Access<'_>,
        notify: Notify,
    ) -> Result<Operation> {
        self.worker.access(peer.index(), at, access, notify)
    }

    /// As [`Endpoint::cancel`].
    pub fn cancel(&mut self, operation: Operation) -> bool {
        self.worker.cancel(operation)
    }

    /// As [`Endpoint::peek`].
    pub fn peek(&mut self, source: Source, wanted: Match) -> Result<Option<Received>> {
        self.worker.peek(&Filter::new(source, wanted))
    }

    /// As [`Endpoint::claim`]. The claim stands until it is received, discarded or released.
    pub fn claim(&mut self, source: Source, wanted: Match) -> Result<Option<(ClaimId, Received)>> {
        self.worker.claim(&Filter::new(source, wanted))
    }

    /// The same, under a key of the caller's.
    pub fn claim_as(
        &mut self,
        source: Source,
        wanted: Match,
        key: u64,
    ) -> Result<Option<(ClaimId, Received)>> {
        self.worker.claim_as(&Filter::new(source, wanted), key)
    }

    /// The claim that stands under this key.
    pub fn find_claim(&self, key: u64) -> Option<ClaimId> {
        self.worker.find_claim(key)
    }

    /// The message of a claim that stands.
    pub fn claimed(&self, claim: ClaimId) -> Option<Received> {
        self.worker.claimed(claim)
    }

    /// As [`Endpoint::discard`]. False if there is no such claim.
    pub fn discard(&mut self, claim: ClaimId) -> bool {
        self.worker.discard(claim)
    }

    /// Lets receives have a claimed message again.
    pub fn release_claim(&mut self, claim: ClaimId) {
        self.worker.release_claim(claim);
    }

    /// The endpoint's one completion queue. [`Endpoint::poll`] reads the default [`QueueId`].
    #[inline(always)]
    pub fn completions(&mut self) -> &mut CompletionQueue {
        self.worker.completions()
    }

    /// Adds a completion of the embedder's own.
    #[inline(always)]
    pub fn post(&mut self, queue: QueueId, token: u64, message: Option<Received>) {
        (self.completions()).push(queue, || Completion::new(token, Ok(message)));
        self.wake();
    }

    /// As [`Endpoint::wake`]. Every [`Embedded::wait`] looks again.
    #[inline(always)]
    pub fn wake(&mut self) {
        self.worker.make_news();
    }

    /// Rises with each completion, message, event and [`wake`](Self::wake).
    #[inline(always)]
    pub fn news(&self) -> u64 {
        self.worker.news()
    }

    /// As [`Endpoint::begin_confirm`].
    pub fn begin_confirm(&mut self, peer: Peer) -> Result<ConfirmMark> {
        self.worker.begin_confirm(peer.index())
    }

    /// The frames that the peer has yet to confirm. Their numbers hold while a confirmation is pending.
    pub fn unconfirmed(&mut self, peer: Peer) -> std::ops::Range<u64> {
        self.worker.unconfirmed(peer.index())
    }

    /// As [`Endpoint::poll_confirm`].
    pub fn poll_confirm(&mut self, asked: &mut ConfirmMark) -> Option<Result<()>> {
        self.worker.poll_flush(asked)
    }

    /// As [`Endpoint::next_event`].
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.worker.next_event()
    }

    /// As [`Endpoint::add_peer`].
    pub fn add_peer(&mut self, card: &Card) -> Result<Peer> {
        self.worker.add_peer(card).map(Peer::from_index)
    }

    /// As [`Endpoint::peers_in_use`].
    pub fn peers_in_use(&self) -> Vec<Peer> {
        (self.worker.live_peers().into_iter().map(Peer::from_index)).collect()
    }

    /// Whether this is the endpoint's own card.
    pub fn is_own(&self, card: &Card) -> bool {
        self.worker.card().secret() == card.secret()
    }

    /// Whether the context has not been closed.
    pub fn is_context_open(&self, context: ContextKey) -> bool {
        self.worker.is_context_open(context)
    }

    /// Whether a close has finished, after which no buffer is touched.
    pub fn is_closed(&self) -> bool {
        self.worker.is_shut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lingers_among(polls: u32, polling: &mut Polling, paid: bool) -> usize {
        let lingers = |_: &u32| {
            let lingers = polling.should_linger();
            if lingers {
                polling.lingers.note(paid);
            }
            lingers
        };
        (0..polls).filter(lingers).count()
    }

    #[test]
    fn polls_linger_only_while_that_pays() {
        let mut polling = Polling::default();
        assert_eq!(lingers_among(100, &mut polling, true), 100);
        assert!(lingers_among(10 * Backoff::LONGEST_PAUSE, &mut polling, false) < 20);
        lingers_among(Backoff::LONGEST_PAUSE, &mut polling, true);
        assert_eq!(lingers_among(100, &mut polling, true), 100);
        polling.in_batch = true;
        assert_eq!(lingers_among(100, &mut polling, true), 0);
    }

    /// As in MPICH's flush, which polls once more when it has its answer.
    #[test]
    fn a_linger_that_pays_does_not_excuse_one_in_vain() {
        let mut polling = Polling::default();
        let mut round = |_| {
            lingers_among(1, &mut polling, true);
            lingers_among(1, &mut polling, false)
        };
        assert!((0..1000).map(&mut round).sum::<usize>() < 20);
    }
}
