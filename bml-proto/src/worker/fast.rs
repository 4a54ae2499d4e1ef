//! The whole way of a small message, in the usual case. Nothing here reads a clock or a channel.

use btl_core::ShortHeader;
use btl_core::wireup::Link;

use crate::connection::FastPath;
use crate::message::{Envelope, Received};
use crate::peers::Peers;
use crate::protocol;
use crate::shared::Shared;
use crate::space::Space;
use crate::transports::Transports;
use crate::wire::{Body, ShortWord};

/// Hands a message's frame to `send`, if the peer's budget allows and it is `suitable`.
#[inline(always)]
fn send_with(
    (peer, envelope, len): (u32, &Envelope, usize),
    peers: &mut Peers,
    suitable: impl FnOnce(&FastPath, usize) -> bool,
    send: impl FnOnce((Link, ShortHeader, Option<u64>)) -> bool,
) -> Option<()> {
    let fast = (peers.table_mut().fast_path(peer)).filter(|fast| suitable(fast, len))?;
    // There is room for one more word.
    let third = match (envelope.space.is_named(), envelope.data) {
        (false, data) => data,
        (true, None) => Some(envelope.space.0),
        (true, Some(_)) => return None,
    };
    let word = fast.prepare(envelope.data.is_some(), envelope.space.field(), len)?;
    let (first, second) = (word.0, envelope.tag);
    send((fast.link(), ShortHeader { first, second }, third)).then(|| fast.sent(len))
}

/// Sends a message through a module that makes no system call for it.
#[inline(always)]
pub(super) fn send_direct(
    (peer, envelope, bytes): (u32, &Envelope, &[u8]),
    peers: &mut Peers,
    transports: &mut Transports,
) -> bool {
    send_with(
        (peer, envelope, bytes.len()),
        peers,
        FastPath::is_direct,
        #[inline(always)]
        |frame| transports.send_short(frame, bytes),
    )
    .is_some()
}

/// Sends a message through any module, perhaps in a batch.
#[inline(always)]
pub(super) fn send_in_burst(
    (peer, envelope, bytes): (u32, &Envelope, &[u8]),
    more: bool,
    (peers, transports, shared): (&mut Peers, &mut Transports, &mut Shared),
) -> bool {
    let suitable = |fast: &FastPath, len| fast.fits(len) && !fast.is_direct(len);
    let send = |frame| transports.send_in_burst(frame, bytes, more, &*shared.environment);
    send_with((peer, envelope, bytes.len()), peers, suitable, send).is_some()
}

/// The parts of a frame, if it is the next that the fast path expects, and a message with this context field.
#[inline(always)]
fn predict<'a>(
    fast: &FastPath,
    frame: &'a [u8],
    has_data: bool,
    context: impl FnOnce(ShortWord) -> u8,
) -> Option<(ShortWord, Envelope, &'a [u8])> {
    let (word, body) = frame.split_first_chunk()?;
    let word = ShortWord(u64::from_le_bytes(*word));
    let context = context(word);
    let (envelope, payload) = Body::message(context.into(), has_data, body).ok()?;
    (fast.predicts(word, (has_data, context), payload.len())).then_some((word, envelope, payload))
}

/// Takes a frame that a poll has found, if it is the next from this peer and is for the oldest
/// receive. Only the default context's tagged messages are tried, with or without a data word as `HAS_DATA` says.
#[inline(always)]
pub(super) fn deliver_to_oldest<const HAS_DATA: bool>(
    (peer, link, frame): (u32, Link, &[u8]),
    peers: &mut Peers,
    shared: &mut Shared,
) -> Option<()> {
    let fast = (peers.table_mut().fast_path(peer)).filter(|fast| fast.link() == link)?;
    let (word, envelope, payload) = predict(fast, frame, HAS_DATA, |_| Space::TAGGED.field())?;
    let slot = shared.matcher.take_first_receive(peer, &envelope)?;
    fast.received(word, payload.len());
    let (message, matcher) = (
        Received::new(peer, &envelope, payload.len() as u64),
        &mut shared.matcher,
    );
    (shared.requests).fill_in_order(slot, message, || matcher.next_order(), payload);
    Some(())
}

/// The same for any message that is the next from the link's peer. Gives that peer.
#[inline]
pub(super) fn deliver(
    link: Link,
    frame: &[u8],
    peers: &mut Peers,
    shared: &mut Shared,
) -> Option<u32> {
    let (peer, _) = peers.links().path_of(link)?;
    let fast = (peers.table_mut().fast_path(peer)).filter(|fast| fast.link() == link)?;
    let (word, envelope, payload) = predict(fast, frame, has_data(frame), ShortWord::context)?;
    fast.received(word, payload.len());
    let (matcher, requests) = (&mut shared.matcher, &mut shared.requests);
    protocol::deliver(
        peer,
        &envelope,
        payload,
        matcher,
        requests,
        &mut shared.pool,
    );
    Some(peer)
}

/// Whether the frame has a data word, should it be a message with a short header.
#[inline(always)]
pub(super) fn has_data(frame: &[u8]) -> bool {
    frame
        .first()
        .is_some_and(|first| ShortWord((*first).into()).has_data())
}

/// Copies a peer's next message straight out of its transport, if it has this envelope, which has no
/// data word. The receive is never posted, so it needs no request and no place in the tables. No
/// waiting message may match that receive, and no older receive the envelope.
#[inline(always)]
pub(super) fn receive(
    (peer, envelope, buffer): (u32, &Envelope, &mut [u8]),
    (peers, transports): (&mut Peers, &mut Transports),
    suitable: impl FnOnce(&FastPath) -> bool,
) -> Option<Received> {
    let fast = (peers.table_mut().fast_path(peer)).filter(|fast| suitable(fast))?;
    (!envelope.space.is_named()).then_some(())?;
    let expected = fast.expected(envelope.space.field())?;
    let (first, second) = (expected.header.0, envelope.tag);
    let room = expected.longest.min(buffer.len());
    let taken = transports.receive_short(
        fast.link(),
        ShortHeader { first, second },
        &mut buffer[..room],
    )?;
    let len = taken.payload_len();
    fast.received_leaving(expected.unacked + u64::from(taken.shortfall()), len);
    Some(Received::new(peer, envelope, len as u64))
}
