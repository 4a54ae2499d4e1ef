//! Aims faults at the short phases of the protocol, which faults at random times would miss.

use super::packet::{Origin, Packet};
use crate::simulator::inspect;
use crate::simulator::tally::Count;

/// Each phase that any run may have, with about the number of packets that it takes.
pub const PHASES: [(Count, u32); 8] = [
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
pub struct Traps {
    /// Each trap's phase, and how many packets of that phase it still lets by.
    set: Vec<(Count, u32)>,
    /// Each trap's phase, and the end that sent the packet.
    sprung: Vec<(Count, usize)>,
    /// Nodes and the frames that they took back from a connection. Sending one again is a replay.
    salvaged: Vec<(usize, u32)>,
}

impl Traps {
    pub fn set(&mut self, phase: Count, spared: u32) {
        self.set.push((phase, spared));
    }

    pub fn disarm(&mut self) {
        self.set.clear();
    }

    pub fn has_sprung(&self) -> bool {
        !self.sprung.is_empty()
    }

    /// The phase of a trap that has sprung, and the end that set it off.
    pub fn take_sprung(&mut self) -> Option<(Count, usize)> {
        self.sprung.pop()
    }

    pub fn note_salvaged(&mut self, node: usize, seq: u32) {
        self.salvaged.push((node, seq));
    }

    /// Sees a packet that `node` sends from `end`.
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
        match packet {
            Packet::Connect(..) | Packet::Accept => Some(Count::DuringWireUp),
            Packet::Hangup(_) | Packet::Progress | Packet::Frame(_, Origin::Garbage) => None,
            Packet::Frame(_, Origin::Kept(seq)) if self.salvaged.contains(&(node, *seq)) => {
                Some(Count::DuringReplay)
            }
            Packet::Frame(bytes, _) => inspect::phase(bytes),
            Packet::Piece(piece) if !piece.last => Some(Count::DuringFrame),
            _ => Some(Count::DuringRendezvous),
        }
    }
}
