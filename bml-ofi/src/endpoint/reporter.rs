//! Turns bml's completions into CQ entries and counts.
//!
//! Completions wait in bml's own queue, and are translated only as a CQ is read. Most go there
//! directly. The rest pass through [`UNSETTLED`] first, and are put there by [`Reporter::finish`].

use std::collections::HashSet;

use bml::locked::{Core, QueueId};
use bml::{Completion, Error, ErrorKind, Peer, Received};

use super::departures::Departures;
use super::direction::{Direction, UNSETTLED};
use super::records::{IfPeerFinishes, NO_OPERATION, Record, Records, Status};
use super::request::Request;
use super::staging::Staging;
use crate::abi::*;
use crate::counter::Count;
use crate::errno::{Errno, Result, require};
use crate::offer::QUEUE_SIZE;

/// As many receives as bml keeps posted by default.
const MOST_PARKED: u64 = 1 << 22;

/// The token of a notice, which has no record until it is settled.
pub const NOTICE: u64 = u64::MAX;

/// What `fi_cq_readerr` gives.
pub struct ErrorEntry {
    pub entry: fi_cq_tagged_entry,
    /// The bytes that did not fit.
    pub overflow: usize,
    pub errno: Errno,
}

#[derive(Default)]
pub struct Reporter {
    records: Records,
    tx: Direction,
    rx: Direction,
    /// These two have the CQ of `tx`, and counters of their own.
    reads: Direction,
    writes: Direction,
    departures: Departures,
    staging: Staging,
    /// Messages were lost after their sends had completed, and no read has failed for that yet.
    lost: bool,
    /// bml's count of news when its events were last taken.
    news_seen: u64,
    /// From then on, losses are for `fi_close` to report.
    closed: bool,
}

impl Reporter {
    /// The direction that `flags` name: `FI_SEND`, `FI_READ`, `FI_WRITE`, or else `FI_RECV`.
    #[inline]
    pub fn direction(&self, flags: u64) -> &Direction {
        match flags & (FI_SEND | FI_READ | FI_WRITE) {
            0 => &self.rx,
            FI_READ => &self.reads,
            FI_WRITE => &self.writes,
            _ => &self.tx,
        }
    }

    pub fn direction_mut(&mut self, flags: u64) -> &mut Direction {
        match flags & (FI_SEND | FI_READ | FI_WRITE) {
            0 => &mut self.rx,
            FI_READ => &mut self.reads,
            FI_WRITE => &mut self.writes,
            _ => &mut self.tx,
        }
    }

    #[inline]
    pub fn records(&mut self) -> &mut Records {
        &mut self.records
    }

    pub fn staging(&mut self) -> &mut Staging {
        &mut self.staging
    }

    pub fn departures(&mut self) -> &mut Departures {
        &mut self.departures
    }

    /// Fails while the CQ of that direction is full.
    #[inline]
    pub fn check_room(&self, core: &mut Core<'_>, direction: u64) -> Result<()> {
        let completions = core.completions();
        if completions.total() < QUEUE_SIZE {
            return Ok(());
        }
        (self.direction(direction)).check_room(|queue| completions.count(queue))
    }

    /// Counts and reports an operation that succeeded within its call.
    #[inline(always)]
    pub fn succeed(&mut self, core: &mut Core<'_>, request: Request) {
        self.direction(request.flags).count(core, Count::Successes);
        if request.is_reported() {
            self.post(core, request, None, Status::Normal);
        }
    }

    /// Counts and reports the failure of an operation that bml does not have.
    #[cold]
    pub fn fail(&mut self, core: &mut Core<'_>, mut request: Request, errno: Errno) {
        self.staging.end(&mut request, 0);
        self.direction(request.flags).count(core, Count::Errors);
        self.post(core, request, None, Status::Failed(errno));
    }

    /// Adds a CQ entry, and counts nothing.
    #[inline(always)]
    pub fn post(
        &mut self,
        core: &mut Core<'_>,
        request: Request,
        message: Option<Received>,
        status: Status,
    ) {
        if let Some(queue) = self.direction(request.flags).queue() {
            let record = Record::new(request, NO_OPERATION);
            let token = self.records.insert(Record { status, ..record });
            core.post(queue, token, message);
        }
    }

    /// Counts and reports an operation that has come through [`UNSETTLED`].
    pub fn finish(&mut self, core: &mut Core<'_>, completion: Completion) {
        let (token, message) = (completion.token, message_of(&completion));
        if let Err(error) = completion.result {
            self.note_error(token, error);
        }
        let record = &mut self.records[token];
        let filled = match (message, record.status) {
            (_, Status::Parked) => return,
            (Some(message), _) => usize::try_from(message.len).unwrap_or(usize::MAX),
            (None, Status::Normal) => usize::MAX,
            (None, _) => 0,
        };
        self.staging.end(&mut record.request, filled);
        let (request, status) = (record.request, record.status);
        let (direction, failed) = (self.direction(request.flags), status != Status::Normal);
        direction.count(
            core,
            if failed {
                Count::Errors
            } else {
                Count::Successes
            },
        );
        match direction.queue() {
            Some(queue) if failed || request.is_reported() => core.post(queue, token, message),
            _ => self.records.remove(token),
        }
    }

    /// Moves the newest entries of tagged receives behind those of multi-receives, which are made only
    /// after the poll that brought both. Intel MPI must see an active message before a later barrier.
    pub fn put_tagged_last(&mut self, core: &mut Core<'_>) {
        let (Some(queue), records) = (self.rx.queue(), &mut self.records) else {
            return;
        };
        let unread = core.completions().unread_mut(queue);
        let kept = (unread.iter()).rposition(|it| records[it.token].keeps_its_place);
        let newest = &mut unread[kept.map_or(0, |at| at + 1)..];
        newest.sort_by_key(|it| !records[it.token].request.flags & (FI_TAGGED | FI_RECV) == 0);
        if let Some(last) = newest.last() {
            records[last.token].keeps_its_place = true;
        }
    }

    /// Reports a peer's write that came with data.
    pub fn notice(&mut self, core: &mut Core<'_>, completion: &Completion) {
        let request = Request {
            room: usize::MAX,
            ..Request::with_flags(0, FI_RMA | FI_REMOTE_WRITE, true)
        };
        self.post(core, request, message_of(completion), Status::Normal);
    }

    /// Decides what bml's error means for an operation.
    #[cold]
    fn note_error(&mut self, token: u64, error: Error) {
        let record = &mut self.records[token];
        record.status = match record.if_peer_finishes {
            IfPeerFinishes::Park if self.departures.has_finished(&error) => Status::Parked,
            IfPeerFinishes::Cancel if self.departures.has_finished(&error) => {
                Status::Failed(Errno(FI_ECANCELED))
            }
            // `FI_EAGAIN` would say that nothing has happened, but a write may have landed.
            _ if error.kind() == ErrorKind::Exhausted && record.request.is_one_sided() => {
                Status::Failed(Errno(FI_EOVERRUN))
            }
            _ => Status::Failed(self.departures.report(error)),
        };
    }

    /// Takes a receive that bml refused. It stays posted if its peer has merely finished.
    #[cold]
    pub fn park_or_refuse(&mut self, token: u64, error: Error) -> Result<()> {
        let errno = match self.departures.has_finished(&error) {
            true if token < MOST_PARKED => {
                self.records[token].status = Status::Parked;
                return Ok(());
            }
            true => Errno(FI_EAGAIN),
            false => self.departures.report(error),
        };
        self.records.remove(token);
        Err(errno)
    }

    /// Asks for the operation with this context to end. It may be too late for that.
    pub fn cancel(&mut self, core: &mut Core<'_>, context: Context) {
        let named = |(_, record): &(u64, &mut Record)| record.request.context == context;
        let mut parked = None;
        for (token, record) in self.records.iter_mut().filter(named) {
            if record.status == Status::Parked {
                parked = Some((token, record.request));
                break;
            }
            if core.cancel(record.operation) {
                return;
            }
            if record.if_peer_finishes == IfPeerFinishes::Park {
                record.if_peer_finishes = IfPeerFinishes::Cancel;
            }
        }
        if let Some((token, request)) = parked {
            self.records.remove(token);
            self.fail(core, request, Errno(FI_ECANCELED));
        }
    }

    /// Hands up to `room` entries to `put`, each with its sender, stopping at the first error. `None`
    /// if there is nothing.
    #[inline(always)]
    pub fn read(
        &mut self,
        core: &mut Core<'_>,
        queue: QueueId,
        room: usize,
        mut put: impl FnMut(usize, fi_cq_tagged_entry, Option<Peer>),
    ) -> Option<Result<usize>> {
        loop {
            let (unread, mut taken) = (core.completions().unread(queue), 0);
            if unread.is_empty() {
                return self.take_loss(core, queue).map(Err);
            }
            for completion in &unread[..unread.len().min(room)] {
                let record = &self.records[completion.token];
                let (Ok(message), Status::Normal) = (&completion.result, record.status) else {
                    break;
                };
                let entry = record.request.entry(message.as_ref()).0;
                put(taken, entry, message.as_ref().map(|it| it.peer));
                self.records.remove(completion.token);
                taken += 1;
            }
            if taken > 0 {
                core.completions().consume(queue, taken);
                return Some(Ok(taken));
            }
            if self.first_error(core, queue).is_some() {
                return Some(Err(Errno(FI_EAVAIL)));
            }
            if room == 0 && core.completions().count(queue) > 0 {
                return Some(Ok(0));
            }
        }
    }

    /// A loss is not an error entry: that would have no context, and Open MPI follows the null pointer.
    #[inline(always)]
    fn take_loss(&mut self, core: &mut Core<'_>, queue: QueueId) -> Option<Errno> {
        self.notice_losses(core);
        (self.lost && self.tx.queue() == Some(queue)).then(|| {
            self.lost = false;
            Errno(FI_EHOSTUNREACH)
        })
    }

    /// The error at the head of a queue, once the completions that get no entry are out of the way.
    #[cold]
    fn first_error(&mut self, core: &mut Core<'_>, queue: QueueId) -> Option<Errno> {
        loop {
            let Completion { token, result, .. } = core.completions().unread(queue).first()?;
            if let (Err(error), Status::Normal) = (result, self.records[*token].status) {
                self.note_error(*token, error.clone());
            }
            match self.records[*token].status {
                Status::Failed(errno) => return Some(errno),
                Status::Normal | Status::Free(_) => return None,
                Status::Dropped => self.records.remove(*token),
                Status::Parked => {}
            }
            core.completions().consume(queue, 1);
        }
    }

    /// Takes the entry at the head of a queue, if it is an error.
    pub fn read_error(&mut self, core: &mut Core<'_>, queue: QueueId) -> Option<ErrorEntry> {
        let errno = self.first_error(core, queue)?;
        let completion = core.completions().pop(queue)?;
        let request = self.records[completion.token].request;
        self.records.remove(completion.token);
        let (entry, overflow) = request.entry(message_of(&completion).as_ref());
        Some(ErrorEntry {
            entry,
            overflow,
            errno,
        })
    }

    /// A message that is lost after its send has completed has no operation left to fail. So the
    /// send counter gains an error, and a read of the send CQ fails.
    #[inline(always)]
    pub fn notice_losses(&mut self, core: &mut Core<'_>) {
        if self.news_seen != core.news() && !self.closed {
            self.take_events(core);
        }
    }

    #[inline(never)]
    fn take_events(&mut self, core: &mut Core<'_>) {
        self.news_seen = core.news();
        while let Some(peer) = self.departures.next_failure(core) {
            self.note_unread_errors(core);
            if self.tx.is_bound() && self.departures.has_unreported_loss(core, peer) {
                self.departures.ignore_losses_to(peer);
                self.tx.count(core, Count::Errors);
                self.lost = true;
                core.wake();
            }
        }
    }

    /// An error that waits in a CQ will tell of its peer's failure, and say more than a loss does.
    #[cold]
    fn note_unread_errors(&mut self, core: &mut Core<'_>) {
        for completion in core.completions().iter() {
            if let Err(error) = &completion.result
                && let record = &self.records[completion.token]
                && record.status == Status::Normal
                && (record.if_peer_finishes == IfPeerFinishes::Fail
                    || !self.departures.has_finished(error))
            {
                self.departures.report(error.clone());
            }
        }
    }

    /// What is in a CQ already can be read after the close. Nothing else is reported.
    pub fn begin_close(&mut self, core: &mut Core<'_>) {
        self.closed = true;
        self.note_unread_errors(core);
        let ended: HashSet<u64> = core.completions().iter().map(|it| it.token).collect();
        for (token, record) in self.records.iter_mut() {
            if !ended.contains(&token) {
                record.status = Status::Dropped;
            }
        }
    }

    /// Fails if a peer may still be waiting for a message that the close has lost.
    pub fn check_losses(&mut self, core: &mut Core<'_>) -> Result<()> {
        while self.departures.next_failure(core).is_some() {}
        let mut peers = core.peers_in_use().into_iter();
        let lost = peers.any(|peer| self.departures.has_unreported_loss(core, peer));
        require(!lost, FI_EIO)
    }

    /// Whether a CQ has anything to read from a queue of this endpoint.
    pub fn has_unread(&mut self, core: &mut Core<'_>, queue: QueueId) -> bool {
        if queue == UNSETTLED {
            return false;
        }
        self.first_error(core, queue).is_some()
            || core.completions().count(queue) > 0
            || (self.lost && self.tx.queue() == Some(queue))
    }
}

/// The message of a receive that succeeded or was truncated.
fn message_of(completion: &Completion) -> Option<Received> {
    (completion.result.as_ref()).map_or_else(Error::message, |message| *message)
}
