//! All that the provider keeps for one endpoint, and the calls that involve several of its parts.
#![allow(unsafe_code)]

use std::sync::Arc;

use bml::locked::{Core, Location, Locked, QueueId};
use bml::{Card, Match};
use bml_host::Uncancellable;

use super::access::{Accessor, Checked};
use super::addresses::Addresses;
use super::arguments::{OneSided, Receive, Transmit, Verb};
use super::direction::{CqBinding, UNSETTLED};
use super::multi::MultiReceives;
use super::probe::Prober;
use super::receive::Buffer;
use super::reporter::{NOTICE, Reporter};
use super::request::{Request, check_parts};
use super::send::{Message, Sender, try_send};
use super::sleepers::{Awaited, Sleepers};
use super::staging::Staging;
use crate::abi::*;
use crate::bell::Bell;
use crate::counter::Counter;
use crate::errno::{Errno, Result, require};
use crate::offer::PARTS;
use crate::region::Region;

const UNSUPPORTED_SEND_FLAGS: u64 =
    FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MULTICAST;
const UNUSUAL_RECEIVE_FLAGS: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MULTI_RECV | FI_TRIGGER;
const DIRECTIONS: [u64; 4] = [FI_SEND, FI_RECV, FI_READ, FI_WRITE];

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
    accessor: Accessor,
    multi: MultiReceives,
    prober: Prober,
    sleepers: Sleepers,
    /// One of the parts above may need [`settle`](Self::settle), though no operation has ended.
    has_chores: bool,
}

impl State {
    pub fn new(caps: u64, inject_size: usize) -> Self {
        Self {
            phase: Phase::Disabled,
            caps,
            usable_caps: 0,
            addresses: Addresses::new(caps),
            reporter: Reporter::default(),
            sender: Sender::new(inject_size),
            accessor: Accessor::default(),
            multi: MultiReceives::new(),
            prober: Prober::default(),
            sleepers: Sleepers::default(),
            has_chores: false,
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
        let flags = match flags & FI_SEND {
            0 => flags & !(FI_READ | FI_WRITE),
            _ => flags | FI_READ | FI_WRITE,
        };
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
        // Programs that only pass messages often have the one-sided capabilities too.
        let needed = match self.caps & (FI_SEND | FI_RECV) {
            0 => self.caps,
            messages => messages,
        };
        require(named_directions(needed).all(is_bound), FI_ENOCQ)?;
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
        if unsafe {
            try_send(
                &mut core,
                peer,
                &send.envelope(),
                send.parts,
                flags,
                &state.sender,
            )
        } {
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
        let sent = unsafe { state.sender.send(&mut core, &mut state.reporter, message) };
        state.has_chores |= state.sender.is_confirming();
        sent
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
            // SAFETY: the caller's promise.
            _ => return unsafe { Self::receive_in_parts(locked, receive, request, flags) },
        };
        // SAFETY: the caller's promise.
        Self::post(locked, receive, unsafe { Buffer::new(request) }, flags)
    }

    /// # Safety
    /// As for [`receive`](Self::receive).
    #[cold]
    #[inline(never)]
    unsafe fn receive_in_parts(
        locked: &mut Locked<'_, '_, Self>,
        receive: Receive<'_>,
        mut request: Request,
        flags: u64,
    ) -> Result<()> {
        let _uncancellable = Uncancellable::now();
        require(
            receive.parts.len() <= PARTS && flags & FI_MULTI_RECV == 0,
            FI_EINVAL,
        )?;
        if flags & (FI_PEEK | FI_DISCARD) == 0 {
            let staging = locked.parts().1.reporter.staging();
            // SAFETY: the caller's promise.
            unsafe { staging.scatter_later(&mut request, receive.parts) }?;
        }
        // SAFETY: its memory, if it has any, is kept until the receive has ended.
        let posted = Self::post(locked, receive, unsafe { Buffer::new(request) }, flags);
        posted.inspect_err(|_| locked.parts().1.reporter.staging().end(&mut request, 0))
    }

    #[inline(always)]
    fn post(
        locked: &mut Locked<'_, '_, Self>,
        receive: Receive<'_>,
        buffer: Buffer,
        flags: u64,
    ) -> Result<()> {
        let (mut core, state) = locked.parts();
        let source = state.addresses.source(receive.from);
        match (receive.wanted, flags & UNUSUAL_RECEIVE_FLAGS) {
            (Some(wanted), 0) => buffer.post(&mut core, &mut state.reporter, source?, wanted),
            (Some(wanted), unusual) => {
                let _uncancellable = Uncancellable::now();
                if unusual & FI_PEEK != 0 {
                    locked.progress();
                }
                let (mut core, state) = locked.parts();
                state.prober.probe(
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
                state.has_chores = true;
                state.multi.post(source?, buffer, unusual != 0)
            }
            (None, _) => Err(Errno(FI_EBADFLAGS)),
        }
    }

    /// # Safety
    /// As for [`Accessor::start`].
    pub unsafe fn access(locked: &mut Locked<'_, '_, Self>, call: OneSided<'_>) -> Result<()> {
        // Earlier copies must be freed here, since a caller that only injects need not read its CQ.
        if locked.parts().1.accessor.is_full() {
            locked.progress();
            let (mut core, state) = locked.parts();
            state.settle(&mut core);
        }
        let (mut core, state) = locked.parts();
        let call = state.check_access(&mut core, call)?;
        // SAFETY: the caller's promise.
        let started = unsafe { state.accessor.start(&mut core, &mut state.reporter, call) };
        state.has_chores |= state.accessor.is_stalled();
        started
    }

    fn check_access<'a>(&self, core: &mut Core<'_>, call: OneSided<'a>) -> Result<Checked<'a>> {
        let OneSided { verb, data, .. } = call;
        let (kind, tx) = (verb.flags(), self.reporter.direction(FI_SEND));
        self.admit(kind & (FI_RMA | FI_ATOMIC))?;
        self.admit(kind & (FI_READ | FI_WRITE))?;
        require(self.reporter.direction(kind).is_bound(), FI_ENOCQ)?;
        for parts in verb.buffers() {
            require(parts.len() <= PARTS, FI_EINVAL)?;
            check_parts(parts)?;
        }
        let flags = call.flags.unwrap_or(tx.default_flags());
        require(
            flags & (UNSUPPORTED_SEND_FLAGS | FI_TAGGED) == 0,
            FI_EBADFLAGS,
        )?;
        require(
            data.is_none() || matches!(verb, Verb::Write(_)),
            FI_EBADFLAGS,
        )?;
        let injects = flags & FI_INJECT != 0 && !matches!(verb, Verb::Read(_));
        require(
            !injects || verb.len() <= self.sender.inject_size(),
            FI_EMSGSIZE,
        )?;
        let reported = call.context.is_some() && tx.reports(flags);
        if reported {
            self.reporter.check_room(core, FI_SEND)?;
        }
        Ok(Checked {
            peer: self.addresses.peer(call.to)?,
            at: Location {
                key: call.key.into(),
                offset: call.address,
            },
            verb,
            flags,
            data,
            request: Request::with_flags(call.context.unwrap_or(0), kind, reported),
        })
    }

    pub fn expose(&self, core: &mut Core<'_>, key: u64, region: &Region) -> Result<()> {
        match self.phase {
            Phase::Closed => Ok(()),
            _ => region.expose(core, key, self.caps, (UNSETTLED, NOTICE)),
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
        if core.completions().count(UNSETTLED) > 0 || self.has_chores {
            self.settle_operations(core, false);
        }
    }

    /// The same, for a caller that will look again at once.
    #[inline(always)]
    pub fn settle_spinning(&mut self, core: &mut Core<'_>) {
        if core.completions().count(UNSETTLED) > 0 || self.has_chores {
            self.settle_operations(core, true);
        }
    }

    #[inline(never)]
    fn settle_operations(&mut self, core: &mut Core<'_>, is_spinning: bool) {
        if self.phase != Phase::Enabled {
            return;
        }
        self.sender.confirmations().set_spinning(is_spinning);
        let reporter = &mut self.reporter;
        let placed = self.multi.place_messages(core, reporter);
        self.accessor.send_notices(core);
        while let Some(completion) = core.completions().pop(UNSETTLED) {
            if completion.token == NOTICE {
                reporter.notice(core, &completion);
                continue;
            }
            // Intel MPI hangs if it sees the answer to an active message before that one's completion.
            if matches!(completion.result, Ok(Some(_))) && self.sender.is_confirming() {
                self.sender.confirmations().collect(core, reporter);
            }
            let record = &mut reporter.records()[completion.token];
            match record.attachment {
                Some(key) if record.request.is_send() => {
                    self.sender.finish(core, reporter, key, completion);
                    continue;
                }
                Some(key) if record.request.is_one_sided() => {
                    self.accessor.finish(core, reporter, key, completion);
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
        if placed {
            reporter.put_tagged_last(core);
        }
        self.sender.confirmations().collect(core, reporter);
        self.sleepers.wake_due(core, reporter);
        self.has_chores = self.multi.is_waiting()
            || self.sender.is_confirming()
            || self.accessor.is_stalled()
            || !self.sleepers.is_empty();
    }

    /// Hands up to `room` entries to `put`, each with a way to learn its source. See [`Reporter::read`].
    #[inline(always)]
    pub fn read(
        &mut self,
        core: &mut Core<'_>,
        queue: QueueId,
        room: usize,
        mut put: impl FnMut(usize, fi_cq_tagged_entry, &dyn Fn() -> u64),
    ) -> Option<Result<usize>> {
        let address_of = |peer| self.addresses.address_of(peer);
        self.reporter.read(
            core,
            queue,
            room,
            #[inline(always)]
            |at, entry, peer| {
                put(at, entry, &|| {
                    peer.and_then(address_of).unwrap_or(FI_ADDR_NOTAVAIL)
                })
            },
        )
    }

    /// Has the bell rung when what is `awaited` comes. `FI_EAGAIN` if it has come already.
    pub fn prepare_sleep(
        &mut self,
        core: &mut Core<'_>,
        bell: &Arc<Bell>,
        awaited: Awaited,
    ) -> Result<()> {
        self.settle(core);
        require(!awaited.has_come(core, &mut self.reporter), FI_EAGAIN)?;
        self.sleepers.add(bell, awaited);
        self.has_chores = true;
        Ok(())
    }

    /// Ends all reporting, ahead of bml's close.
    pub fn begin_close(&mut self, core: &mut Core<'_>) {
        self.settle_operations(core, false);
        (self.phase, self.usable_caps) = (Phase::Closed, 0);
        self.reporter.begin_close(core);
        self.sleepers = Sleepers::default();
        core.wake();
    }

    /// Frees the copies that were being sent from, which bml must have finished with.
    pub fn free_copies(&mut self, core: &Core<'_>) {
        if core.is_closed() {
            self.sender = Sender::default();
            *self.reporter.staging() = Staging::default();
        }
    }
}

fn named_directions(flags: u64) -> impl Iterator<Item = u64> {
    (DIRECTIONS.into_iter()).filter(move |direction| flags & direction != 0)
}
