//! The end that asks: its operations in order, from the queue to their replies.

use std::collections::VecDeque;

use super::access::{Bulk, MOST_FETCHING, MOST_LONG, MOST_UNANSWERED, Payload, Prepared, part_len};
use crate::buffer::{Incoming, Outgoing};
use crate::connection::Outbound;
use crate::error::{Error, Result};
use crate::io::Io;
use crate::protocol::context::{Context, TransferKind};
use crate::protocol::rendezvous::{Keys, Room, Source, Ticket};
use crate::region::Refusal;
use crate::wire::{Handler, Malformed, Reply, Request, Verb};

/// An operation, as its end is reported.
#[derive(Clone, Copy)]
struct Owner {
    slot: u32,
    /// Its place among all the operations that there have been.
    number: u64,
    request: Request,
}

struct Queued {
    owner: Owner,
    access: Prepared,
    /// How much of its range is in frames.
    framed: usize,
}

/// A short request that has not been answered.
struct Unanswered {
    owner: Owner,
    frame: u64,
    /// The operation ends with it.
    is_last: bool,
    into: Incoming,
    filled: usize,
}

/// A long transfer.
struct Long {
    owner: Owner,
    frame: u64,
    stage: Stage,
}

enum Stage {
    Offered(Payload),
    Asked(Incoming),
    /// With a refusal, it waits only for its reads to end.
    Fetching(Ticket, Option<Refusal>),
}

#[derive(Default)]
pub(super) struct Origin {
    queue: VecDeque<Queued>,
    unanswered: VecDeque<Unanswered>,
    /// The bytes that those will fetch.
    fetching: usize,
    /// An earlier part of the oldest unanswered operation was refused.
    refused: Option<(u64, Refusal)>,
    long: Vec<Long>,
    /// The long gets that were given up before their grants came.
    forsaken: usize,
    issued: u64,
}

impl Origin {
    /// Makes sure that the next push will not fail for want of memory.
    pub fn reserve(&mut self) -> Result<()> {
        self.queue.try_reserve(1).map_err(|_| Error::no_memory())
    }

    pub fn push(&mut self, slot: u32, access: Prepared) {
        let owner = Owner {
            slot,
            number: self.issued,
            request: access.request,
        };
        self.issued += 1;
        self.queue.push_back(Queued {
            owner,
            access,
            framed: 0,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.unanswered.is_empty() && self.long.is_empty()
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// A point for [`has_passed`](Self::has_passed), behind every operation so far.
    pub fn mark(&self) -> u64 {
        self.issued
    }

    /// Whether the operations before the mark have all ended.
    pub fn has_passed(&self, mark: u64) -> bool {
        let oldest = [
            self.queue.front().map(|it| it.owner),
            self.unanswered.front().map(|it| it.owner),
            self.long.first().map(|it| it.owner),
        ];
        oldest.iter().flatten().all(|it| it.number >= mark)
    }

    /// Sends the queued operations, in order.
    pub fn transmit(&mut self, bulk: &mut Bulk<'_>, cx: &mut Context<'_>, io: &mut dyn Io) {
        while let Some(Queued { access, framed, .. }) = self.queue.front() {
            let sent = match *framed == 0 && self.is_long(&access.request, cx) {
                true => self.may_join_long(&access.request) && self.send_long(bulk, cx, io),
                false => self.long.is_empty() && self.send_part(cx, io),
            };
            if !sent {
                return;
            }
        }
        self.queue.shrink_to(128);
    }

    /// A rendezvous saves copies, and costs a round trip. In a stream, the one before hides that.
    fn is_long(&self, new: &Request, cx: &Context<'_>) -> bool {
        let route = cx.connection.route();
        let is_large = |it: &Request| {
            matches!(it.verb, Verb::Put | Verb::Get) && it.len > route.eager_limit() as u64
        };
        let is_read =
            (route.primary()).is_some_and(|(path, _)| route[path].limits().reads_changing);
        let previous =
            (self.long.last().map(|it| &it.owner)).or(self.unanswered.back().map(|it| &it.owner));
        let streams =
            previous.is_some_and(|it| is_large(&it.request) && are_apart(&it.request, new));
        let is_too_long = new.len > cx.settings.longest_short_access as u64;
        matches!(new.verb, Verb::Put | Verb::Get)
            && (is_too_long || (is_large(new) && (is_read || streams)))
    }

    fn may_join_long(&self, new: &Request) -> bool {
        self.long.len() < MOST_LONG && self.long.iter().all(|it| are_apart(&it.owner.request, new))
    }

    /// Sends the next frame of the first operation.
    fn send_part(&mut self, cx: &mut Context<'_>, io: &mut dyn Io) -> bool {
        let Some(Queued {
            owner,
            access,
            framed,
        }) = self.queue.front_mut()
        else {
            return false;
        };
        let (verb, left) = (owner.request.verb, owner.request.len as usize - *framed);
        let (unit, stride, payload) = (verb.unit(), verb.stride(), access.payload.bytes());
        let room = part_len(cx.connection, Request::LEN);
        let (len, rest) = match room.checked_div(stride) {
            Some(elements) => {
                let len = left.min(elements * unit);
                (
                    len,
                    &payload[*framed / unit * stride..][..len / unit * stride],
                )
            }
            None => (left, payload),
        };
        let into = (access.into.slice(*framed, len)).unwrap_or_else(Incoming::empty);
        if self.unanswered.len() >= MOST_UNANSWERED || self.fetching + into.len() > MOST_FETCHING {
            return false;
        }
        let request = Request {
            start: *framed as u32,
            ..owner.request
        };
        let Some(frame) = send(Handler::Access, request, rest, cx, io) else {
            return false;
        };
        *framed += len;
        self.fetching += into.len();
        self.unanswered.push_back(Unanswered {
            owner: Owner { request, ..*owner },
            frame,
            is_last: len == left,
            into,
            filled: 0,
        });
        if len == left
            && let Some(sent) = self.queue.pop_front()
        {
            sent.access.payload.recycle(cx.pool);
        }
        true
    }

    /// Begins the first operation's transfer.
    fn send_long(&mut self, bulk: &mut Bulk<'_>, cx: &mut Context<'_>, io: &mut dyn Io) -> bool {
        let Some(Queued { access, .. }) = self.queue.front() else {
            return false;
        };
        let request = Request {
            start: cx.revision,
            ..access.request
        };
        let frame = match (request.verb, &access.payload) {
            (Verb::Put, payload) => {
                let source = Source::Put(match payload {
                    Payload::Lent(buffer) => *buffer,
                    Payload::Copied(bytes) => Outgoing::of_kept(bytes),
                });
                let header = (Handler::LongAccess, &request.to_bytes()[..]);
                bulk.offers.announce(header, source, cx, io)
            }
            _ => send(Handler::LongAccess, request, &[], cx, io),
        };
        let Some((frame, Queued { owner, access, .. })) =
            frame.and_then(|frame| Some((frame, self.queue.pop_front()?)))
        else {
            return false;
        };
        let stage = match request.verb {
            Verb::Put => Stage::Offered(access.payload),
            _ => Stage::Asked(access.into),
        };
        self.long.push(Long {
            owner,
            frame,
            stage,
        });
        true
    }

    /// A reply to a request that has been given up is ignored.
    pub fn handle_reply(
        &mut self,
        (reply, bytes): (Reply, &[u8]),
        bulk: &mut Bulk<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        if let Some(at) = self.long.iter().position(|it| it.frame == reply.request) {
            let refusal = reply.refusal.ok_or(Malformed::Unrequested)?;
            match &mut self.long[at].stage {
                Stage::Fetching(_, doom) => *doom = Some(refusal),
                _ => {
                    bulk.offers.discard(reply.request, cx);
                    end(self.long.remove(at).owner, Some(refusal), cx);
                }
            }
            return Ok(());
        }
        while let Some(oldest) = self.unanswered.front_mut()
            && oldest.frame <= reply.request
        {
            let (bytes, refusal) = match oldest.frame == reply.request {
                true => (bytes, reply.refusal),
                false if oldest.into.len() == 0 => (&[][..], None),
                false => return Err(Malformed::Unrequested),
            };
            let room = oldest.into.part(oldest.filled, bytes.len());
            btl_core::copy(room.ok_or(Malformed::Unrequested)?, bytes);
            oldest.filled += bytes.len();
            if refusal.is_none() && oldest.filled < oldest.into.len() {
                break;
            }
            self.end_oldest(refusal, cx);
        }
        Ok(())
    }

    fn end_oldest(&mut self, refusal: Option<Refusal>, cx: &mut Context<'_>) {
        let Some(part) = self.unanswered.pop_front() else {
            return;
        };
        self.fetching -= part.into.len();
        let number = part.owner.number;
        let earlier = self.refused.take().filter(|it| it.0 == number);
        let refusal = earlier.map(|it| it.1).or(match refusal {
            // The earlier parts were carried out.
            Some(Refusal::UnknownKey) if part.owner.request.start > 0 => Some(Refusal::Revoked),
            refusal => refusal,
        });
        match part.is_last {
            true => end(part.owner, refusal, cx),
            false => self.refused = refusal.map(|it| (number, it)),
        }
    }

    /// The target lets a long get be fetched, under the number of this frame.
    pub fn handle_grant(
        &mut self,
        (rts, request): (u64, u64),
        keys: Keys,
        bulk: &mut Bulk<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        match self.long.iter_mut().find(|it| it.frame == request) {
            Some(long) => {
                let Stage::Asked(into) = long.stage else {
                    return Err(Malformed::Unrequested);
                };
                let ticket = bulk.fetches.pull(rts, Room::Buffer(into), keys, cx);
                long.stage = Stage::Fetching(ticket, None);
            }
            // Fetching none of it lets the target go.
            None => {
                self.forsaken = self.forsaken.checked_sub(1).ok_or(Malformed::Unrequested)?;
                (bulk.fetches).pull(rts, Room::Buffer(Incoming::empty()), keys, cx);
            }
        }
        Ok(())
    }

    /// Ends the long transfers that are over.
    pub fn settle(&mut self, bulk: &mut Bulk<'_>, cx: &mut Context<'_>) {
        self.long.retain(|long| {
            let (is_over, refusal) = match long.stage {
                Stage::Offered(_) => (!bulk.offers.has(long.frame), None),
                Stage::Asked(_) => (false, None),
                Stage::Fetching(ticket, None) => (!bulk.fetches.has(ticket), None),
                Stage::Fetching(ticket, refusal) => (bulk.fetches.stop(ticket, cx) == 0, refusal),
            };
            if is_over {
                end(long.owner, refusal, cx);
            }
            !is_over
        });
    }

    /// Forgets the operations of one kind, and returns their slots. The rendezvous are aborted next.
    pub fn abort(&mut self, scope: TransferKind, cx: &mut Context<'_>) -> Vec<u32> {
        match scope {
            TransferKind::Queued => self.drop_queued(|_| true),
            TransferKind::Offered => {
                let is_put = |it: &mut Long| matches!(it.stage, Stage::Offered(_));
                let puts = self.long.extract_if(.., is_put).map(|long| {
                    if let Stage::Offered(Payload::Copied(bytes)) = long.stage {
                        cx.memory.retire(Some(bytes.into()));
                    }
                    long.owner.slot
                });
                puts.collect()
            }
            TransferKind::Incoming => self.drop_sent(|_| true),
        }
    }

    /// The same for the operations that would touch their callers' memory, and all behind them.
    pub fn let_go_of_buffers(&mut self) -> Vec<u32> {
        let first = self.queue.iter().find(|it| it.access.borrows());
        let first = first.map_or(u64::MAX, |it| it.owner.number);
        let mut slots = self.drop_queued(|it| it.number >= first);
        slots.extend(self.drop_sent(|it| it.request.verb.fetches()));
        slots
    }

    fn drop_queued(&mut self, is_doomed: impl Fn(&Owner) -> bool) -> Vec<u32> {
        let (doomed, kept): (VecDeque<_>, _) =
            (self.queue.drain(..)).partition(|it| is_doomed(&it.owner));
        self.queue = kept;
        if let Some(first) = doomed.front() {
            self.drop_parts(|it| it.number == first.owner.number);
        }
        doomed.iter().map(|it| it.owner.slot).collect()
    }

    fn drop_sent(&mut self, is_doomed: impl Fn(&Owner) -> bool) -> Vec<u32> {
        let mut slots = self.drop_parts(&is_doomed);
        let is_asked = |it: &&Long| matches!(it.stage, Stage::Asked(_));
        self.forsaken += self.long.iter().filter(is_asked).count();
        let is_get = |it: &mut Long| !matches!(it.stage, Stage::Offered(_));
        slots.extend(self.long.extract_if(.., is_get).map(|it| it.owner.slot));
        slots
    }

    /// Returns the slots of the operations whose last parts were among them.
    fn drop_parts(&mut self, is_doomed: impl Fn(&Owner) -> bool) -> Vec<u32> {
        let mut slots = Vec::new();
        self.unanswered.retain(|part| {
            let goes = is_doomed(&part.owner);
            slots.extend((goes && part.is_last).then_some(part.owner.slot));
            !goes
        });
        self.fetching = self.unanswered.iter().map(|it| it.into.len()).sum();
        slots
    }
}

/// Whether nobody could tell which of two ran first. Two keys may name the same memory.
fn are_apart(a: &Request, b: &Request) -> bool {
    let ends_by = |a: &Request, b: &Request| a.at.offset.saturating_add(a.len) <= b.at.offset;
    (a.verb == Verb::Get && b.verb == Verb::Get)
        || (a.at.key == b.at.key && (ends_by(a, b) || ends_by(b, a)))
}

/// Gives the frame's number, or `None` if it has to wait.
fn send(
    handler: Handler,
    request: Request,
    rest: &[u8],
    cx: &mut Context<'_>,
    io: &mut dyn Io,
) -> Option<u64> {
    let frame = Outbound {
        handler,
        context: 0,
        prefix: &request.to_bytes(),
        rest,
    };
    let number = cx.connection.next();
    cx.connection.send(frame, io, cx.pool).then_some(number)
}

fn end(owner: Owner, refusal: Option<Refusal>, cx: &mut Context<'_>) {
    report(owner.slot, &owner.request, refusal, cx);
}

/// Ends an operation that its target has carried out, or refused.
pub(super) fn report(slot: u32, request: &Request, refusal: Option<Refusal>, cx: &mut Context<'_>) {
    let Some(refusal) = refusal else {
        return cx.requests.end(slot, Ok(()));
    };
    let verb = match request.verb {
        Verb::Put | Verb::Notice => "a put",
        Verb::Get => "a get",
        Verb::Atomic(..) => "an atomic",
    };
    let (len, offset) = (request.len, request.at.offset);
    let what = format_args!("refused {verb} of {len} bytes at offset {offset}: {refusal}");
    let error = cx.names.error(cx.peer, refusal.kind(), what);
    if !cx.requests.is_watched(slot) {
        cx.losses.note_refusal(cx.peer, &error);
    }
    cx.requests.end(slot, Err(error));
}
