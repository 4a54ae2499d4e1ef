//! All that the simulator knows of bml's wire format.

use bml_proto::wire::{Body, Frame, Handler, OneSided, Signal, Verb};

use super::tally::Count;

/// Part of a numbered frame.
pub use bml_proto::wire::Piece;
/// Whether one frame number comes before another, in wrapping order.
pub use bml_proto::wire::precedes;

/// The least that `Settings::replay_limit` may be.
pub const MIN_REPLAY_LIMIT: u32 = bml_proto::wire::MIN_WINDOW;
/// The most bytes that bml adds to a small message.
pub const MESSAGE_OVERHEAD: usize = 32;

/// The phase of the protocol that a frame belongs to, if faults are aimed at such frames.
pub fn phase(frame: &[u8]) -> Option<Count> {
    match Frame::parse(frame) {
        // The handshake has a format of its own.
        Err(_) => Some(Count::DuringWireUp),
        Ok(Frame::Cts(_) | Frame::Data(..)) => Some(Count::DuringRendezvous),
        Ok(Frame::Piece(..)) => Some(Count::DuringReplay),
        Ok(Frame::Load(..)) => Some(Count::DuringProbe),
        Ok(Frame::Status(status)) => {
            let routine = matches!(status.signal, Signal::Plain | Signal::AckRequest);
            (!routine).then_some(Count::DuringProbe)
        }
        Ok(Frame::Numbered(numbered)) => match numbered.packet.handler {
            Handler::Rts | Handler::Fin | Handler::LongAccess | Handler::Grant => {
                Some(Count::DuringRendezvous)
            }
            Handler::Access | Handler::Reply => Some(Count::DuringAccess),
            Handler::Goodbye => Some(Count::DuringGoodbye),
            _ => Some(Count::DuringEager),
        },
    }
}

/// Whether the frame only times a path.
pub fn is_echo(frame: &[u8]) -> bool {
    let Ok(Frame::Status(status)) = Frame::parse(frame) else {
        return false;
    };
    matches!(
        status.signal,
        Signal::EchoRequest { .. } | Signal::EchoReply { .. }
    )
}

pub fn piece(frame: &[u8]) -> Option<Piece> {
    match Frame::parse(frame) {
        Ok(Frame::Piece(piece, _)) => Some(piece),
        _ => None,
    }
}

/// What the frame asks of exposed memory.
fn verb(frame: &[u8]) -> Option<Verb> {
    let Ok(Frame::Numbered(frame)) = Frame::parse(frame) else {
        return None;
    };
    match Body::parse(frame.packet) {
        Ok(Body::OneSided(OneSided::Access(it, _) | OneSided::LongAccess(it, _))) => Some(it.verb),
        _ => None,
    }
}

pub fn is_atomic(frame: &[u8]) -> bool {
    matches!(verb(frame), Some(Verb::Atomic(..)))
}

pub fn is_put(frame: &[u8]) -> bool {
    verb(frame) == Some(Verb::Put)
}

/// A frame as the trace shows it.
pub fn describe(frame: &[u8]) -> String {
    match Frame::parse(frame) {
        Ok(Frame::Numbered(frame)) => {
            let (packet, seq) = (frame.packet, frame.seq as i32);
            let start = &packet.body[..packet.body.len().min(16)];
            format!("seq {seq} {:x?} {:?} {start:?}", frame.ack, packet.handler)
        }
        Ok(Frame::Status(status)) => {
            let (ack, bypassed) = (status.ack as i32, status.view.bypassed);
            format!("ack {ack} {:?} bypassing {bypassed:b}", status.signal)
        }
        Ok(Frame::Load(frame, _)) => format!("{frame:?}"),
        Ok(Frame::Cts(cts)) => format!("{cts:?}"),
        Ok(Frame::Data(data, _)) => format!("{data:?}"),
        Ok(Frame::Piece(piece, _)) => format!("{piece:?}"),
        Err(_) => format!("unframed {:?}", &frame[..frame.len().min(3)]),
    }
}
