//! Aims faults at the short phases of the protocol, which faults at random times would miss.

use super::tally::Count;
use super::wire::{Origin, Packet};
use bml_proto::channel::frame::{Body, Frame, Signal};

/// Each phase that any run may have, with about the number of packets that it takes.
pub(super) const PHASES: [(Count, u32); 8] = [
    (Count::DuringWireUp, 20),
    (Count::DuringEager, 3),
    (Count::DuringEager, 8),
    (Count::DuringRendezvous, 4),
    (Count::DuringRendezvous, 20),
    (Count::DuringFrame, 2),
    (Count::DuringReplay, 2),
    (Count::DuringProbe, 14),
];

#[derive(Default)]
pub(super) struct Traps {
    /// Each phase, with the number of its packets to let by first.
    pub set: Vec<(Count, u32)>,
    /// Each with the end that sent the packet.
    pub sprung: Vec<(Count, usize)>,
    /// Nodes, and the frames that they took back from a connection.
    pub salvaged: Vec<(usize, u32)>,
}

impl Traps {
    pub fn watch(&mut self, end: usize, node: usize, packet: &Packet) {
        if self.set.is_empty() {
            return;
        }
        let Some(phase) = self.phase(node, packet) else {
            return;
        };
        self.set.retain_mut(|(wanted, spared)| {
            let springs = *wanted == phase && *spared == 0;
            *spared = spared.saturating_sub((*wanted == phase).into());
            if springs {
                self.sprung.push((phase, end));
            }
            !springs
        });
    }

    fn phase(&self, node: usize, packet: &Packet) -> Option<Count> {
        let bytes = match packet {
            Packet::Connect(..) | Packet::Accept => return Some(Count::DuringWireUp),
            Packet::Hangup(_) | Packet::Part | Packet::Frame(_, Origin::Garbage) => return None,
            Packet::Frame(_, Origin::Kept(seq)) if self.salvaged.contains(&(node, *seq)) => {
                return Some(Count::DuringReplay);
            }
            Packet::Frame(bytes, _) => bytes,
            Packet::Piece { last: false, .. } => return Some(Count::DuringFrame),
            _ => return Some(Count::DuringRendezvous),
        };
        match Frame::decode(bytes) {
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
}
