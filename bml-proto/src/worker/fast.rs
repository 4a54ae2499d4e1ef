//! The whole way of a small message, in the usual case. Nothing here reads a clock or a channel.

use btl_core::ShortHeader;
use btl_core::wireup::Link;

use crate::matching::Filter;
use crate::message::{Envelope, Received, Space};
use crate::peers::Peers;
use crate::protocol;
use crate::shared::Shared;
use crate::transports::Transports;
use crate::wire::{Body, ShortWord};

/// Sends a message if its peer's budget allows, and the transport has room.
#[inline(always)]
pub(super) fn send(
    (peer, envelope, bytes): (u32, &Envelope, &[u8]),
    more: bool,
    (peers, transports, shared): (&mut Peers, &mut Transports, &Shared),
) -> Option<()> {
    let fast = peers.table_mut().fast_path(peer)?;
    let (link, word) = fast.prepare(envelope.data.is_some(), envelope.space as u8, bytes.len())?;
    let header = ShortHeader {
        first: word.0,
        second: envelope.tag,
    };
    let frame = (link, header, envelope.data);
    (transports.send_short(frame, bytes, more, &*shared.environment))
        .then(|| fast.sent(bytes.len()))
}

/// The parts of what would be a message with a short header. The caller checks that it is one.
#[inline(always)]
fn split(frame: &[u8]) -> Option<(ShortWord, Envelope, &[u8])> {
    let (word, body) = frame.split_first_chunk()?;
    let word = ShortWord(u64::from_le_bytes(*word));
    let space = Space::from_context(word.context().into())?;
    let (envelope, payload) = Body::message(space, word.has_data(), body).ok()?;
    Some((word, envelope, payload))
}

/// Takes a frame that a poll has found, if it is the message that was expected next. Gives its peer.
#[inline(always)]
pub(super) fn deliver(
    link: Link,
    frame: &[u8],
    peers: &mut Peers,
    shared: &mut Shared,
) -> Option<u32> {
    let (peer, _) = peers.links().path_of(link)?;
    let fast = peers.table_mut().fast_path(peer)?;
    let (word, envelope, payload) = split(frame)?;
    (fast.is_on(link) && fast.predicts(word, payload.len())).then_some(())?;
    fast.received(word, payload.len());
    let (matcher, requests) = (&mut shared.matcher, &mut shared.requests);
    if let Some(slot) = matcher.take_first_receive(peer, &envelope) {
        let message = Received::new(peer, &envelope, payload.len() as u64);
        requests.fill(slot, message, matcher.next_order(), payload);
    } else {
        // A copy, so that the usual case need not keep the envelope in memory.
        let envelope = Envelope { ..envelope };
        protocol::deliver(
            peer,
            &envelope,
            payload,
            matcher,
            requests,
            &mut shared.pool,
        );
    }
    Some(peer)
}

/// Copies a peer's next message straight out of shared memory, if it is for this receive. The
/// receive is never posted, so it needs no request and no place in the tables.
#[inline(always)]
pub(super) fn receive(
    (peer, filter, buffer): (u32, &Filter, &mut [u8]),
    tries: u32,
    (peers, transports, shared): (&mut Peers, &mut Transports, &mut Shared),
) -> Option<Received> {
    let fast = peers.table_mut().fast_path(peer)?;
    if transports.has_batch() || shared.matcher.has_waiting(filter) {
        return None;
    }
    transports.take_frame(fast.receiving_link()?, tries, |frame| {
        let (word, envelope, payload) = split(frame)?;
        let room = buffer.get_mut(..payload.len())?;
        let is_ours = fast.predicts(word, payload.len())
            && filter.wanted.accepts(&envelope)
            && !shared.matcher.has_receive(peer, &envelope);
        is_ours.then_some(())?;
        fast.received(word, payload.len());
        btl_core::copy(room, payload);
        Some(Received::new(peer, &envelope, payload.len() as u64))
    })
}
