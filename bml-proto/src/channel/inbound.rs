//! Parses the frames that arrive from a peer, and gives each to the part of its channel that it is for.

use super::{Channel, replanning};
use crate::error::{Error, ErrorKind};
use crate::path::{self, Cause, PathId};
use crate::protocol::Inbound;
use crate::route::text::neutralise;
use crate::shared::Shared;
use crate::wire::{Body, Data, Frame, Malformed, Numbered, Signal};

/// A frame has arrived on a path. One that breaks the protocol fails that path.
pub fn handle_frame(channel: &mut Channel, path: PathId, bytes: &[u8], shared: &mut Shared) {
    channel.connection_mut().paths_mut().handle_heard(path);
    let result = Frame::parse(bytes).and_then(|frame| match frame {
        Frame::Numbered(frame) => {
            let payload = frame.packet.payload_len();
            let paths = channel.connection_mut().paths_mut();
            paths.count_received(path, payload, false);
            paths.count_overhead(path, bytes.len() as u64 - payload);
            handle_numbered(channel, &frame, bytes, shared)
        }
        Frame::Status(status) => {
            let status = path::legend::read(status, bytes, channel.route());
            channel.connection_mut().handle_status(&status)?;
            if !matches!(status.signal, Signal::Plain | Signal::AckRequest) {
                channel.with_paths(shared, |it, cx| it.handle_signal(path, status.signal, cx));
            }
            // A path that the signal demotes must not seem well again first.
            if channel.route().is_news(status.view) {
                channel.with_paths(shared, |it, cx| it.handle_view(status.view, cx));
            }
            Ok(())
        }
        Frame::Cts(cts) => dispatch(channel, &Inbound::Cts(path, cts), shared),
        Frame::Data(data, bytes) => dispatch(channel, &Inbound::Data(path, data, bytes), shared),
        Frame::Load(frame, payload) => {
            channel.handle_load(path, (frame, payload), shared);
            Ok(())
        }
        Frame::Piece(piece, bytes) => match channel.connection_mut().handle_piece(piece, bytes)? {
            Some(whole) => handle_assembled(channel, path, &whole, shared),
            None => Ok(()),
        },
    });
    check(channel, path, result, shared);
}

fn handle_assembled(
    channel: &mut Channel,
    path: PathId,
    bytes: &[u8],
    shared: &mut Shared,
) -> Result<(), Malformed> {
    let Frame::Numbered(frame) = Frame::parse(bytes)? else {
        return Err(Malformed::Kind);
    };
    (channel.connection_mut().paths_mut()).count_received(path, frame.packet.payload_len(), false);
    handle_numbered(channel, &frame, bytes, shared)
}

/// A transport has written part of a chunk in place, or discarded it.
pub fn handle_data_placed(channel: &mut Channel, path: PathId, part: Data, shared: &mut Shared) {
    channel.connection_mut().paths_mut().handle_heard(path);
    let result = channel.with_protocols(shared, |it, cx| it.handle_data_placed(path, part, cx));
    check(channel, path, result, shared);
}

fn check(channel: &mut Channel, path: PathId, result: Result<(), Malformed>, shared: &Shared) {
    if let Err(how) = result {
        channel.with_paths(shared, |it, cx| it.lose(path, Cause::Malformed(how), cx));
    }
}

/// A frame has arrived on a connection that its path has given up. The far end may forget a
/// numbered one once it has been delivered, so it still counts.
pub fn handle_stray_frame(channel: &mut Channel, bytes: &[u8], shared: &mut Shared) {
    if let Ok(Frame::Numbered(frame)) = Frame::parse(bytes) {
        // There is no path left to fail.
        handle_numbered(channel, &frame, bytes, shared).ok();
    }
}

fn handle_numbered(
    channel: &mut Channel,
    frame: &Numbered<'_>,
    bytes: &[u8],
    shared: &mut Shared,
) -> Result<(), Malformed> {
    let mut early = handle_in_order(channel, frame, bytes, shared)?;
    while let Some(bytes) = early.take() {
        if let Frame::Numbered(frame) = Frame::parse(&bytes)? {
            early = handle_in_order(channel, &frame, &bytes, shared)?;
        }
        shared.pool.give(bytes);
    }
    Ok(())
}

/// Delivers the frame if it is the next. Returns the one after it, if that came early.
fn handle_in_order(
    channel: &mut Channel,
    frame: &Numbered<'_>,
    bytes: &[u8],
    shared: &mut Shared,
) -> Result<Option<Vec<u8>>, Malformed> {
    let body = Body::parse(frame.packet)?;
    let Some(seq) = channel
        .connection_mut()
        .handle_numbered(frame, bytes, &mut shared.pool)?
    else {
        return Ok(None);
    };
    match body {
        Body::Modules(bytes) => replanning::handle_news(channel, bytes, shared)?,
        Body::Closing(closing) => channel.handle_closing(closing, shared),
        Body::Goodbye => channel.handle_goodbye(shared),
        Body::Introduction(frame) => {
            (shared.introductions.mailbox).receive(channel.peer(), frame)?
        }
        Body::Left(groups) => shared.note_left(groups.keys(), channel.peer()),
        Body::Enquiry(groups) => {
            channel.tell_left(groups.keys().filter(|key| shared.has_dropped(*key)), true);
        }
        Body::Revoke(news) => {
            let mut text = String::from_utf8_lossy(news.cause).into_owned();
            neutralise(&mut text);
            shared.revoke(news.key, Error::new(ErrorKind::Revoked, text));
        }
        body => dispatch(channel, &Inbound::Numbered(seq, body), shared)?,
    }
    // A receive that loses its message waits again.
    if matches!(body, Body::Withdraw(_)) {
        if shared.matcher.awaits(None) {
            (shared.any_source).review(true, shared.now, &shared.settings);
        }
        if !shared.contexts.is_empty() {
            shared.enquiries.schedule(shared.now, &shared.settings);
        }
    }
    Ok(channel.connection_mut().delivered(frame))
}

fn dispatch(
    channel: &mut Channel,
    frame: &Inbound<'_>,
    shared: &mut Shared,
) -> Result<(), Malformed> {
    channel.with_protocols(shared, |protocols, cx| protocols.on_frame(frame, cx))
}
