//! The sending side of a connection's end: its flow control, and the frames kept for replay.

use std::collections::VecDeque;

#[derive(Default)]
pub struct SendQueue {
    /// Oldest first, each with its number.
    kept: VecDeque<(u32, Vec<u8>)>,
    kept_bytes: usize,
    /// Frames that were sent and that the far module has not handed over yet.
    unconsumed: usize,
    sent: usize,
}

impl SendQueue {
    pub fn note_sent(&mut self) {
        self.unconsumed += 1;
        self.sent += 1;
    }

    pub fn note_consumed(&mut self) {
        self.unconsumed -= 1;
    }

    pub fn sent(&self) -> usize {
        self.sent
    }

    pub fn unconsumed(&self) -> usize {
        self.unconsumed
    }

    pub fn keep(&mut self, seq: u32, frame: Vec<u8>) {
        self.kept_bytes += frame.len();
        self.kept.push_back((seq, frame));
    }

    pub fn kept_frames(&self) -> usize {
        self.kept.len()
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    pub fn oldest_kept(&self) -> Option<u32> {
        self.kept.front().map(|(seq, _)| *seq)
    }

    pub fn free_oldest(&mut self) {
        self.kept_bytes -= self.kept.pop_front().map_or(0, |(_, frame)| frame.len());
    }

    pub fn take_kept(&mut self) -> VecDeque<(u32, Vec<u8>)> {
        self.kept_bytes = 0;
        std::mem::take(&mut self.kept)
    }
}
