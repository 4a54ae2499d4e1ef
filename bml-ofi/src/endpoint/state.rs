//! All that the provider keeps for one endpoint, and the calls that involve several of its parts.
#![allow(unsafe_code)]

use std::sync::Arc;

use bml::locked::{Core, Locked, QueueId};
use bml::{Card, Match};
use bml_host::Uncancellable;

use super::addresses::Addresses;
use super::arguments::{Receive, Transmit};
use super::direction::{CqBinding, UNSETTLED};
use super::multi::MultiReceives;
use super::probe::probe;
use super::receive::Buffer;
use super::reporter::Reporter;
use super::request::{Request, check_parts};
use super::send::{Message, Sender, try_send};
use crate::abi::*;
use crate::counter::Counter;
use crate::errno::{Errno, Result, require};

const UNSUPPORTED_SEND_FLAGS: u64 =
    FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MULTICAST;
const UNUSUAL_RECEIVE_FLAGS: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MULTI_RECV | FI_TRIGGER;
const DIRECTIONS: [u64; 2] = [FI_SEND, FI_RECV];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Objects can be bound to it.
    Disabled,
    Enabled,
    Closed,
}

pub struct State {
    phase: Phase,
    caps: u64,
    /// The capabilities while it is enabled, and otherwise 0, so that a transfer tests one word.
    usable_caps: u64,
    addresses: Addresses,
    reporter: Reporter,
    sender: Sender,
    multi: MultiReceives,
}

impl State {
    pub fn new(caps: u64) -> Self {
        Self {
            phase: Phase::Disabled,
            caps,
            usable_caps: 0,
            addresses: Addresses::new(caps),
            reporter: Reporter::default(),
            sender: Sender::default(),
            multi: MultiReceives::new(),
        }
    }

    #[inline]
    pub fn reporter(&mut self) -> &mut Reporter {
        &mut self.reporter
    }

    pub fn multi(&mut self) -> &mut MultiReceives {
        &mut self.multi
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn is_confirming(&self) -> bool {
        self.sender.is_confirming()
    }

    pub fn check_bindable(&self) -> Result<()> {
        require(self.phase == Phase::Disabled, FI_EOPBADSTATE)
    }

    /// Binds a CQ to the directions in `flags`, and gives the queue that it is to read. One that is
    /// bound to the other direction already passes its queue as `shared`.
    pub fn bind_cq(&mut self, flags: u64, size: usize, shared: Option<QueueId>) -> Result<QueueId> {
        self.check_bindable()?;
        let is_free = |direction| self.reporter.direction(direction).queue().is_none();
        require(named_directions(flags).all(is_free), FI_EINVAL)?;
        let queue = shared.unwrap_or(QueueId(if flags & FI_SEND != 0 { 1 } else { 2 }));
        for direction in named_directions(flags) {
            let selective = flags & FI_SELECTIVE_COMPLETION != 0;
            (self.reporter.direction_mut(direction)).bind_cq(CqBinding { queue, size }, selective);
        }
        Ok(queue)
    }

    pub fn bind_counter(&mut self, flags: u64, counter: &Arc<Counter>) -> Result<()> {
        self.check_bindable()?;
        let is_free = |direction| !self.reporter.direction(direction).has_counter();
        require(named_directions(flags).all(is_free), FI_EINVAL)?;
        for direction in named_directions(flags) {
            self.reporter.direction_mut(direction).bind_counter(counter);
        }
        Ok(())
    }

    pub fn enable(&mut self) -> Result<()> {
        let is_bound = |direction| self.reporter.direction(direction).is_bound();
        require(named_directions(self.caps).all(is_bound), FI_ENOCQ)?;
        (self.phase, self.usable_caps) = (Phase::Enabled, self.caps);
        Ok(())
    }

    pub fn insert_address(&mut self, core: &mut Core<'_>, index: usize, card: &Card) -> Result<()> {
        let peer = core.add_peer(card)?;
        self.addresses.insert(index, peer);
        if core.is_own(card) {
            self.reporter.departures().ignore_losses_to(peer);
        }
        Ok(())
    }

    pub fn remove_address(&mut self, index: usize) {
        self.addresses.remove(index);
    }

    /// Checks that an operation in this direction may start.
    #[inline]
    fn admit(&self, direction: u64) -> Result<()> {
        #[cold]
        fn refusal(phase: Phase) -> Errno {
            Errno(match phase {
                Phase::Enabled => FI_EOPNOTSUPP,
                _ => FI_EOPBADSTATE,
            })
        }
        match self.usable_caps & direction {
            0 => Err(refusal(self.phase)),
            _ => Ok(()),
        }
    }

    /// Like [`receive`](Self::receive), it holds off `pthread_cancel` wherever it may make a system call.
    ///
    /// # Safety
    /// The parts stay readable and unchanged until the send completes, or with `FI_INJECT` until
    /// this returns.
    #[inline(always)]
    pub unsafe fn send(locked: &mut Locked<'_, '_, Self>, send: Transmit<'_>) -> Result<()> {
        let (mut core, state) = locked.parts();
        state.admit(FI_SEND)?;
        check_parts(send.parts)?;
        let tx = state.reporter.direction(FI_SEND);
        let flags = send.flags.unwrap_or(tx.default_flags());
        require(flags & UNSUPPORTED_SEND_FLAGS == 0, FI_EBADFLAGS)?;
        let peer = state.addresses.peer(send.to)?;
        let reported = send.context.is_some() && tx.reports(flags);
        if reported {
            state.reporter.check_room(&mut core, FI_SEND)?;
        }
        let context = send.context.unwrap_or(0);
        // A closure, so that the fast path keeps the fields in registers.
        let request = || Request::new(context, FI_SEND, send.tag.is_some(), reported);
        // SAFETY: the caller's promise.
        if unsafe { try_send(&mut core, peer, &send.envelope(), send.parts, flags) } {
            state.reporter.succeed(&mut core, request());
            return Ok(());
        }
        let message = Message {
            peer,
            envelope: send.envelope(),
            parts: send.parts,
            flags,
            request: request(),
        };
        // SAFETY: the caller's promise.
        unsafe { Self::send_slowly(locked, &message) }
    }

    /// # Safety
    /// As for [`send`](Self::send).
    #[cold]
    #[inline(never)]
    unsafe fn send_slowly(locked: &mut Locked<'_, '_, Self>, message: &Message<'_>) -> Result<()> {
        let _uncancellable = Uncancellable::now();
        // Earlier copies must be freed here, since a caller that only injects need not read its CQ.
        if message.needs_copy() {
            locked.progress();
            let (mut core, state) = locked.parts();
            state.settle(&mut core);
        }
        let (mut core, state) = locked.parts();
        // SAFETY: the caller's promise.
        unsafe { state.sender.send(&mut core, &mut state.reporter, message) }
    }

    /// # Safety
    /// The parts stay writable, and the application leaves them alone, until the receive
    /// completes or the endpoint is closed.
    #[inline(always)]
    pub unsafe fn receive(locked: &mut Locked<'_, '_, Self>, receive: Receive<'_>) -> Result<()> {
        let (mut core, state) = locked.parts();
        state.admit(FI_RECV)?;
        check_parts(receive.parts)?;
        state.reporter.check_room(&mut core, FI_RECV)?;
        let (rx, tagged) = (state.reporter.direction(FI_RECV), receive.wanted.is_some());
        // As a default, FI_MULTI_RECV is meant for the untagged receives.
        let defaults = rx.default_flags() & if tagged { FI_COMPLETION } else { !0 };
        let flags = receive.flags.unwrap_or(defaults);
        let mut request = Request::new(receive.context, FI_RECV, tagged, rx.reports(flags));
        (request.buffer, request.room) = match receive.parts {
            [] => (0, 0),
            [part] => (part.iov_base as usize, part.iov_len),
            _ => return Err(Errno(FI_EINVAL)),
        };
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::new(request) };
        let source = state.addresses.source(receive.from);
        match (receive.wanted, flags & UNUSUAL_RECEIVE_FLAGS) {
            (Some(wanted), 0) => buffer.post(&mut core, &mut state.reporter, source?, wanted),
            (Some(wanted), unusual) => {
                let _uncancellable = Uncancellable::now();
                if unusual & FI_PEEK != 0 {
                    locked.progress();
                }
                let (mut core, state) = locked.parts();
                probe(
                    &mut core,
                    &mut state.reporter,
                    source,
                    wanted,
                    buffer,
                    unusual,
                )
            }
            (None, 0) if !state.multi.is_waiting() => {
                buffer.post(&mut core, &mut state.reporter, source?, Match::untagged())
            }
            (None, unusual @ (0 | FI_MULTI_RECV)) => {
                // A thread that is blocked in a read may now have messages to place.
                core.wake();
                state.multi.post(source?, buffer, unusual != 0)
            }
            (None, _) => Err(Errno(FI_EBADFLAGS)),
        }
    }

    /// Asks for the operation with this context to end. It may be too late for that.
    pub fn cancel(&mut self, core: &mut Core<'_>, context: Context) {
        if !self.multi.cancel(core, &mut self.reporter, context) {
            self.reporter.cancel(core, context);
        }
    }

    /// Does the provider's share of progress: what operations need after bml has ended them.
    #[inline(always)]
    pub fn settle(&mut self, core: &mut Core<'_>) {
        let unsettled = core.completions().count(UNSETTLED) > 0;
        if unsettled || self.multi.is_waiting() || self.sender.is_confirming() {
            self.settle_operations(core);
        }
    }

    #[inline(never)]
    fn settle_operations(&mut self, core: &mut Core<'_>) {
        if self.phase != Phase::Enabled {
            return;
        }
        let reporter = &mut self.reporter;
        self.multi.place_messages(core, reporter);
        while let Some(completion) = core.completions().pop(UNSETTLED) {
            let record = &mut reporter.records()[completion.token];
            match record.attachment {
                Some(key) if record.request.is_send() => {
                    self.sender.finish(core, reporter, key, completion);
                    continue;
                }
                // The entry that releases a buffer is given even if the binding is selective.
                Some(key) if self.multi.end_part(key) => {
                    record.request.flags |= FI_MULTI_RECV | FI_COMPLETION;
                }
                _ => {}
            }
            reporter.finish(core, completion);
        }
        self.sender.collect_confirmations(core, reporter);
    }

    /// Ends all reporting, ahead of bml's close.
    pub fn begin_close(&mut self, core: &mut Core<'_>) {
        self.settle_operations(core);
        (self.phase, self.usable_caps) = (Phase::Closed, 0);
        self.reporter.begin_close(core);
        core.wake();
    }

    /// Frees the copies that were being sent from, which bml must have finished with.
    pub fn free_copies(&mut self, core: &Core<'_>) {
        if core.is_closed() {
            self.sender = Sender::default();
        }
    }
}

fn named_directions(flags: u64) -> impl Iterator<Item = u64> {
    (DIRECTIONS.into_iter()).filter(move |direction| flags & direction != 0)
}
