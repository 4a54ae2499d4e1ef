//! All that the simulator knows of bml's wire format.

use bml_proto::channel::frame::{Body, EAGER_LEN, Frame, Signal};

use super::tally::Count;

/// Whether one frame number comes before another, in wrapping order.
pub use bml_proto::channel::precedes;

/// The least that `Settings::replay_limit` may be.
pub const MIN_REPLAY_LIMIT: u32 = bml_proto::channel::MIN_WINDOW;
/// The bytes that bml adds to a small message.
pub const MESSAGE_OVERHEAD: usize = EAGER_LEN;

/// The phase of the protocol that a frame belongs to, if faults are aimed at such frames.
pub fn phase(frame: &[u8]) -> Option<Count> {
    match Frame::decode(frame) {
        // The handshake has a format of its own.
        Err(_) => Some(Count::DuringWireUp),
        Ok(Frame::Pull(_) | Frame::Data(..)) => Some(Count::DuringRendezvous),
        Ok(Frame::Status(status)) => {
            let routine = matches!(status.signal, Signal::Plain | Signal::AckRequest);
            (!routine).then_some(Count::DuringProbe)
        }
        Ok(Frame::Numbered(numbered)) => match numbered.body {
            Body::Offer { .. } | Body::Done { .. } => Some(Count::DuringRendezvous),
            Body::Goodbye => Some(Count::DuringGoodbye),
            _ => Some(Count::DuringEager),
        },
    }
}

/// A frame as the trace shows it.
pub fn describe(frame: &[u8]) -> String {
    match Frame::decode(frame) {
        Ok(Frame::Numbered(frame)) => {
            let body = match frame.body {
                Body::Eager { envelope, .. } => format!("eager {envelope:?}"),
                Body::Offer { envelope, .. } => format!("offer {envelope:?}"),
                Body::More(_) => "more".to_owned(),
                Body::Listing(_) => "listing".to_owned(),
                body => format!("{body:?}"),
            };
            format!("seq {} ack {} {body}", frame.seq as i32, frame.ack as i32)
        }
        Ok(Frame::Status(status)) => format!("ack {} {:?}", status.ack as i32, status.signal),
        Ok(Frame::Pull(pull)) => format!("{pull:?}"),
        Ok(Frame::Data(data, _)) => format!("{data:?}"),
        Err(_) => format!("unframed {:?}", &frame[..frame.len().min(3)]),
    }
}
