//! The send side of one connection: what the peer can receive, and the frames kept for replay.

use std::collections::VecDeque;

use btl_core::Fault;

use super::pool::Buffer;
use crate::queues::MAX_LANES;

/// A frame that stays in its buffer until the peer has it.
#[derive(Debug, Clone, Copy)]
pub(super) struct KeptFrame {
    pub(super) number: u32,
    pub(super) buffer: Buffer,
    /// With the transport's header.
    pub(super) len: u32,
}

/// The most that one connection may keep.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct KeptLimit {
    pub(super) frames: usize,
    pub(super) bytes: usize,
}

pub(super) struct Outbound {
    max_frame: u32,
    /// The longest frame that the peer receives on each lane.
    peer_sizes: [u32; MAX_LANES],
    kept: VecDeque<KeptFrame>,
    kept_bytes: usize,
}

impl Outbound {
    pub(super) fn new(max_frame: u32) -> Self {
        Self {
            max_frame,
            peer_sizes: [0; MAX_LANES],
            kept: VecDeque::new(),
            kept_bytes: 0,
        }
    }

    pub(super) fn set_peer_size(&mut self, lane: usize, size: u32) {
        self.peer_sizes[lane] = size;
    }

    /// The index of the first lane whose far buffers can hold a frame of `len` bytes.
    pub(super) fn lane_for(&self, len: usize) -> Result<usize, Fault> {
        let most = self.max_frame;
        let fits = |&size: &u32| (1..=size.min(most) as usize).contains(&len);
        self.peer_sizes.iter().position(fits).ok_or_else(|| {
            Fault::failed(format_args!(
                "a frame of {len} bytes is not from 1 to {most}"
            ))
        })
    }

    pub(super) fn may_keep_more(&self, limit: KeptLimit) -> bool {
        self.kept.len() < limit.frames && self.kept_bytes < limit.bytes
    }

    pub(super) fn keep(&mut self, frame: KeptFrame) {
        self.kept_bytes += frame.len as usize;
        self.kept.push_back(frame);
    }

    /// Takes the oldest kept frame, if `done_with` says so.
    pub(super) fn pop_kept_if(
        &mut self,
        done_with: impl FnOnce(&KeptFrame) -> bool,
    ) -> Option<KeptFrame> {
        let frame = self.kept.front().copied().filter(done_with)?;
        self.kept.pop_front();
        self.kept_bytes -= frame.len as usize;
        Some(frame)
    }
}
