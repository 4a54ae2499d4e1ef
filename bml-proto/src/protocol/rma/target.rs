//! The end that owns the memory: it carries requests out as they arrive, and answers in order.

use std::collections::VecDeque;

use super::access::{Bulk, MOST_FETCHING, MOST_LONG, MOST_UNANSWERED, part_len};
use crate::connection::Outbound;
use crate::io::Io;
use crate::message::{Peer, Received};
use crate::protocol::context::{Context, TransferKind};
use crate::protocol::rendezvous::{Keys, Room, Source, Ticket};
use crate::region::{self, Refusal};
use crate::wire::{Handler, Malformed, PathSet, Reply, Request, Verb};

/// An origin that gives operations up at its exit may send others in their place.
const SLACK: usize = 2;
/// Each long put leaves a FIN, which waits with those of messages if the origin acknowledges nothing.
const MOST_FINS: usize = 1 << 22;

/// What a request is owed.
enum Answer {
    Refusal(Refusal),
    /// What it fetched, and how much of that is in frames.
    Bytes(Vec<u8>, usize),
    Grant(region::Target),
}

/// A long transfer, which revoking its region must stop.
struct Long {
    request: u64,
    region: u64,
    side: Side,
}

#[derive(Clone, Copy)]
enum Side {
    Pulling(Ticket),
    /// With the number of the grant.
    Granted(u64),
}

#[derive(Default)]
pub(super) struct Target {
    /// Each with the number of its request's frame.
    answers: VecDeque<(u64, Answer)>,
    /// The bytes in those.
    held: usize,
    /// The latest short request that was carried out, if no answer says so yet.
    unconfirmed: Option<u64>,
    /// The region that the first part of the latest request in parts found.
    begun_in: Option<u64>,
    long: Vec<Long>,
}

impl Target {
    pub fn has_answers(&self) -> bool {
        !self.answers.is_empty() || self.unconfirmed.is_some()
    }

    pub fn is_idle(&self) -> bool {
        !self.has_answers() && self.long.is_empty()
    }

    /// Fails if the origin has more under way than it may.
    fn check_room(&self, fetched: u64) -> Result<(), Malformed> {
        let has_room = self.answers.len() < SLACK * (MOST_UNANSWERED + MOST_LONG)
            && self.long.len() < SLACK * MOST_LONG
            && fetched <= (SLACK * MOST_FETCHING - self.held) as u64;
        has_room.then_some(()).ok_or(Malformed::Credit)
    }

    /// Carries out the short request in this frame.
    pub fn handle_short(
        &mut self,
        (frame, request, payload): (u64, &Request, &[u8]),
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        let len = request.covers(payload.len())?;
        let fetched = if request.verb.fetches() { len } else { 0 };
        self.check_room(fetched)?;
        let mut bytes = Vec::new();
        if fetched > 0 {
            bytes = cx.pool.take(fetched as usize);
            bytes.resize(fetched as usize, 0);
        }
        let done = match len == request.len || self.keeps_its_region(request, cx) {
            true => carry_out((request, len), payload, &mut bytes, cx),
            false => Err(Refusal::UnknownKey),
        };
        let answer = match done {
            Err(refusal) => Answer::Refusal(refusal),
            Ok(()) if bytes.is_empty() => {
                self.unconfirmed = Some(frame);
                return Ok(());
            }
            Ok(()) => {
                self.held += bytes.len();
                Answer::Bytes(bytes, 0)
            }
        };
        self.unconfirmed = None;
        self.answers.push_back((frame, answer));
        Ok(())
    }

    /// Its key may be given to a region between two parts of a request.
    fn keeps_its_region(&mut self, part: &Request, cx: &Context<'_>) -> bool {
        let region = cx.regions.id(part.at.key);
        if part.start == 0 {
            self.begun_in = region;
        }
        self.begun_in == region
    }

    /// Begins the long transfer that this frame asks for.
    pub fn handle_long(
        &mut self,
        (frame, request, keys): (u64, &Request, Keys),
        bulk: &mut Bulk<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        self.check_room(0)?;
        if cx.connection.queued_control() > MOST_FINS {
            return Err(Malformed::Credit);
        }
        // The origin fails its long puts when it hears that we are closing.
        if request.verb == Verb::Put && cx.connection.close().has_said_closing() {
            return Ok(());
        }
        let target = match (cx.regions).check((request.at, request.len), request.verb.needs(), 1) {
            Ok(target) => target,
            Err(refusal) => {
                self.answers.push_back((frame, Answer::Refusal(refusal)));
                return Ok(());
            }
        };
        cx.regions.note_transfer(request.at.key, cx.peer);
        if request.verb == Verb::Put {
            let ticket =
                (bulk.fetches).pull(frame, Room::Exposed(target.view, target.region), keys, cx);
            self.long.push(Long {
                request: frame,
                region: target.region,
                side: Side::Pulling(ticket),
            });
        } else {
            self.answers.push_back((frame, Answer::Grant(target)));
        }
        Ok(())
    }

    /// Sends the answers, in order.
    pub fn transmit(&mut self, bulk: &mut Bulk<'_>, cx: &mut Context<'_>, io: &mut dyn Io) {
        while let Some((request, answer)) = self.answers.front_mut() {
            let mut reply = Reply {
                request: *request,
                refusal: None,
                revision: cx.revision,
            };
            let is_sent = match answer {
                Answer::Refusal(refusal) => {
                    reply.refusal = Some(*refusal);
                    send(reply, &[], cx, io)
                }
                Answer::Bytes(bytes, framed) => {
                    let room = part_len(cx.connection, Reply::LEN);
                    let mut parts = bytes[*framed..].chunks(room);
                    parts.all(|part| {
                        let is_sent = send(reply, part, cx, io);
                        *framed += part.len() * usize::from(is_sent);
                        is_sent
                    })
                }
                Answer::Grant(target) => {
                    let header = (Handler::Grant, &reply.to_bytes()[..]);
                    let grant = (bulk.offers).announce(header, Source::Exposed(*target), cx, io);
                    self.long.extend(grant.map(|grant| Long {
                        request: reply.request,
                        region: target.region,
                        side: Side::Granted(grant),
                    }));
                    grant.is_some()
                }
            };
            if !is_sent {
                return;
            }
            if let Some((_, Answer::Bytes(bytes, _))) = self.answers.pop_front() {
                self.held -= bytes.len();
                cx.pool.give(bytes);
            }
        }
        self.unconfirmed.take_if(|request| {
            let reply = Reply {
                request: *request,
                refusal: None,
                revision: 0,
            };
            send(reply, &[], cx, io)
        });
    }

    /// Forgets the long transfers that are over.
    pub fn settle(&mut self, bulk: &Bulk<'_>) {
        self.long.retain(|long| match long.side {
            Side::Pulling(ticket) => bulk.fetches.has(ticket),
            Side::Granted(grant) => bulk.offers.has(grant),
        });
    }

    /// Stops a region's long transfers, apart from those with reads that may be in flight. With
    /// `force`, a grant's reads are not waited for. Gives the paths with our own reads, if any stay.
    pub fn revoke(
        &mut self,
        (region, force): (u64, bool),
        bulk: &mut Bulk<'_>,
        cx: &mut Context<'_>,
    ) -> Option<PathSet> {
        for (_, answer) in &mut self.answers {
            if matches!(answer, Answer::Grant(target) if target.region == region) {
                *answer = Answer::Refusal(Refusal::Revoked);
            }
        }
        self.settle(bulk);
        let mut reading = None;
        self.long.retain(|long| {
            let paths = match long.side {
                _ if long.region != region => return true,
                Side::Pulling(ticket) => Some(bulk.fetches.stop(ticket, cx)).filter(|it| *it != 0),
                Side::Granted(grant) if bulk.offers.is_readable(grant) && !force => Some(0),
                Side::Granted(grant) => {
                    bulk.offers.discard(grant, cx);
                    None
                }
            };
            match paths {
                Some(paths) => *reading.get_or_insert(0) |= paths,
                None => (self.answers).push_back((long.request, Answer::Refusal(Refusal::Revoked))),
            }
            paths.is_some()
        });
        reading
    }

    /// The rendezvous of this kind are aborted next.
    pub fn abort(&mut self, scope: TransferKind) {
        self.long.retain(|long| match long.side {
            Side::Pulling(_) => scope != TransferKind::Incoming,
            Side::Granted(_) => scope != TransferKind::Offered,
        });
        // The origin takes nothing more.
        if scope == TransferKind::Incoming {
            (self.answers, self.held, self.unconfirmed) = Default::default();
        }
    }
}

/// Does what a request asks for `len` bytes of its range. `fetched` has room for what that gives.
pub(super) fn carry_out(
    (request, len): (&Request, u64),
    payload: &[u8],
    fetched: &mut [u8],
    cx: &mut Context<'_>,
) -> Result<(), Refusal> {
    let verb = request.verb;
    let target = (cx.regions).check((request.at, request.len), verb.needs(), verb.unit())?;
    let view = target.view.part(request.start as usize, len as usize);
    let view = view.ok_or(Refusal::OutOfRange)?;
    match verb {
        Verb::Put => view.write(payload),
        Verb::Get => view.read(fetched),
        Verb::Atomic(update, _) => {
            let mut places = fetched.chunks_mut(verb.unit());
            view.update(update, payload, |old| {
                if let Some(place) = places.next() {
                    place.copy_from_slice(old);
                }
            });
        }
        Verb::Notice => {
            let notice = Received {
                peer: Peer(cx.peer),
                tag: request.at.offset,
                data: payload.try_into().ok().map(u64::from_le_bytes),
                len: request.len,
            };
            if (target.notices).is_some_and(|to| !cx.requests.announce(to, notice)) {
                return Err(Refusal::Overrun);
            }
        }
    }
    Ok(())
}

fn send(reply: Reply, rest: &[u8], cx: &mut Context<'_>, io: &mut dyn Io) -> bool {
    let frame = Outbound {
        handler: Handler::Reply,
        context: 0,
        prefix: &reply.to_bytes(),
        rest,
    };
    cx.connection.send(frame, io, cx.pool)
}
