//! Messages whose payload goes with their header. The send is over once it is in frames.

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::context::{Context, Inbound, Protocol, TransferKind};
use crate::connection::Outbound;
use crate::error::Error;
use crate::io::Io;
use crate::matching::Payload;
use crate::message::{Envelope, Received};
use crate::request::Stage;
use crate::wire::{Body, Credit, Handler, LongMessage, Malformed};

/// Sends the next frame of a message, of which `framed` bytes are in frames already. Returns how
/// many are now, or `None` if the frame has to wait.
pub(super) fn send_frame(
    (envelope, bytes): (&Envelope, &[u8]),
    framed: Option<usize>,
    cx: &mut Context<'_>,
    io: &mut dyn Io,
) -> Option<usize> {
    let room = cx.connection.longest_body();
    let (tag, space, data) = (envelope.tag, envelope.space, envelope.data.unwrap_or(0));
    let (words, count) = match space.is_named() {
        true => ([tag, space.0, data].map(U64::new), 3),
        false => ([tag, data, 0].map(U64::new), 2),
    };
    let words = &words[..count];
    let descriptor = LongMessage::new(envelope, bytes.len() as u64, 0);
    let (handler, prefix) = match (framed, envelope.data) {
        (Some(_), _) => (Handler::More, &[][..]),
        _ if words.as_bytes().len() + bytes.len() > room => (Handler::First, descriptor.as_bytes()),
        (None, None) => (Handler::Message, words[..count - 1].as_bytes()),
        (None, Some(_)) => (Handler::MessageWithData, words.as_bytes()),
    };
    let start = framed.unwrap_or(0);
    let mut end = bytes.len().min(start + room - prefix.len());
    if end < bytes.len() {
        // Whole cache lines, so that every copy is as aligned as the buffers are.
        end &= !63;
    }
    let frame = Outbound {
        handler,
        context: space.field().into(),
        prefix,
        rest: &bytes[start..end],
    };
    cx.connection.send(frame, io, cx.pool).then_some(())?;
    if end == bytes.len() {
        cx.connection.note_sent(Credit::message(end as u64), true);
    }
    Some(end)
}

/// A message of several frames, of which the last has not come.
struct Partial {
    envelope: Envelope,
    len: usize,
    filled: usize,
    /// The receive that was waiting for it. With none, it meets one when it is whole.
    receive: Option<u32>,
    /// `None` while it goes straight into the receive's buffer, or with no receive is discarded.
    copy: Option<Vec<u8>>,
}

/// The receiving side.
#[derive(Default)]
pub(super) struct Assembler {
    partial: Option<Partial>,
}

impl Assembler {
    pub fn is_awaited(&self) -> bool {
        self.partial.as_ref().is_some_and(|it| it.receive.is_some())
    }

    /// The receive that the message has met is given up, and its buffer is no longer written.
    pub fn detach(&mut self, cx: &mut Context<'_>) {
        if let Some(partial) = &mut self.partial
            && let Some(slot) = partial.receive.take()
            && partial.copy.is_none()
        {
            let (mut buffer, mut copy) = (cx.requests.buffer(slot), cx.pool.take(partial.len));
            copy.extend_from_slice(buffer.part(0, partial.filled).unwrap_or_default());
            partial.copy = Some(copy);
        }
    }

    /// Has the rest of a message that has met its receive thrown away, and returns that receive.
    pub fn discard(&mut self) -> Option<u32> {
        let partial = self.partial.as_mut()?;
        let slot = partial.receive.take()?;
        partial.copy = None;
        Some(slot)
    }

    fn begin(&mut self, envelope: Envelope, len: usize, cx: &mut Context<'_>) {
        let receive = cx.matcher.take_receive(cx.peer, &envelope).map(|it| it.0);
        if let Some(slot) = receive {
            (cx.requests).set_stage(slot, Stage::Assembling { peer: cx.peer });
        }
        let fits = receive.is_some_and(|slot| cx.requests.buffer(slot).len() >= len);
        self.partial = Some(Partial {
            envelope,
            len,
            filled: 0,
            receive,
            copy: (!fits).then(|| cx.pool.take(len)),
        });
    }

    fn append(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Result<(), Malformed> {
        let partial = self.partial.as_mut();
        let partial = partial.filter(|partial| bytes.len() <= partial.len - partial.filled);
        let partial = partial.ok_or(Malformed::Overrun)?;
        match (&mut partial.copy, partial.receive) {
            (Some(copy), _) => copy.extend_from_slice(bytes),
            (None, Some(slot)) => cx.requests.buffer(slot).write(partial.filled, bytes),
            (None, None) => {}
        }
        partial.filled += bytes.len();
        if let Some(whole) = self.partial.take_if(|it| it.filled == it.len) {
            Self::finish(whole, cx);
        }
        Ok(())
    }

    fn finish(whole: Partial, cx: &mut Context<'_>) {
        let (envelope, len) = (&whole.envelope, whole.len as u64);
        cx.connection.note_received(Credit::message(len));
        if whole.receive.is_none() && whole.copy.is_none() {
            return;
        }
        let late = || Some(cx.matcher.take_receive(cx.peer, envelope)?.0);
        let Some(slot) = whole.receive.or_else(late) else {
            return cx.store(envelope, Payload::Stored(whole.copy.unwrap_or_default()));
        };
        let (message, order) = (
            Received::new(cx.peer, envelope, len),
            cx.matcher.next_order(),
        );
        match whole.copy {
            None => cx.requests.end_receive(slot, message, order),
            Some(copy) => {
                let spare = cx.requests.fill_from(slot, message, order, copy);
                spare.into_iter().for_each(|it| cx.pool.give(it));
            }
        }
    }
}

impl Protocol for Assembler {
    fn on_frame(&mut self, frame: &Inbound<'_>, cx: &mut Context<'_>) -> Result<(), Malformed> {
        let Inbound::Numbered(_, body) = *frame else {
            return Ok(());
        };
        match body {
            Body::Message(..) | Body::First { .. } | Body::Rts { .. } if !self.is_idle() => {
                Err(Malformed::Interleaved)
            }
            Body::Message(envelope, bytes) => {
                let (len, internal) = (bytes.len() as u64, envelope.space.is_internal());
                cx.connection.check_credit(len, internal)?;
                cx.connection.note_received(Credit::message(len));
                cx.deliver(&envelope, bytes);
                Ok(())
            }
            Body::First {
                envelope,
                len,
                payload,
            } => {
                cx.connection.check_credit(len, false)?;
                self.begin(envelope, len as usize, cx);
                self.append(payload, cx)
            }
            Body::More(bytes) => self.append(bytes, cx),
            _ => Ok(()),
        }
    }

    fn scope(&self) -> TransferKind {
        TransferKind::Incoming
    }

    fn abort(&mut self, _: &Error, _: &mut Context<'_>) -> Vec<u32> {
        Vec::from_iter(self.partial.take().and_then(|partial| partial.receive))
    }

    fn is_idle(&self) -> bool {
        self.partial.is_none()
    }
}
