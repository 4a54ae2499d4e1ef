//! Long data, around a ring in segments. No link carries a byte more than it must.
//!
//! Each block takes several *hops*. A window's worth of segments take one hop, and then the next, so
//! that a segment is passed on while it is in the cache, and others travel while it is reduced.

use std::ops::Range;

use super::steps::{Schedule, Span};
use super::tuning::Pipeline;
use crate::call::Blocks;
use crate::layout::Circle;

pub(super) struct Ring<'a> {
    pub circle: Circle<'a>,
    pub pipeline: Pipeline,
}

/// The stages of a pipeline.
struct Stages {
    hops: usize,
    window: usize,
    count: usize,
    /// The bytes in a segment.
    len: usize,
}

impl Stages {
    /// The hop of a stage, and which segment of a block takes it.
    fn at(&self, stage: usize) -> (usize, usize) {
        let (turn, lane) = (stage / self.window, stage % self.window);
        (turn % self.hops, turn / self.hops * self.window + lane)
    }
}

impl Ring<'_> {
    fn stages(&self, hops: usize, longest_block: usize) -> Stages {
        let segments = longest_block.div_ceil(self.pipeline.segment).max(1);
        let window = self.pipeline.window.min(segments);
        Stages {
            hops,
            window,
            count: segments.next_multiple_of(window) * hops,
            // Equal ones, so that none is a stub. Any multiple of 8 is whole elements.
            len: longest_block.div_ceil(segments).next_multiple_of(8),
        }
    }

    fn size(&self) -> usize {
        self.circle.members.len()
    }

    fn pass(&self, schedule: &mut Schedule, sent: Span, received: Span) {
        schedule.receive(self.circle.before(1), received);
        schedule.send(self.circle.next(), sent);
    }

    /// The block of an all-reduce's data that has come so many hops when it leaves this rank.
    fn block(&self, data: Span, hops: usize) -> Span {
        let len = data.len.div_ceil(self.size()).next_multiple_of(8);
        data.piece(self.circle.place_before(hops), len)
    }

    pub fn all_reduce(&self, schedule: &mut Schedule, data: Span) {
        self.take_hops(schedule, data, 0..2 * (self.size() - 1));
    }

    /// An all-reduce that stops half way, for `between` to work on the block that this rank has summed.
    pub fn all_reduce_around(
        &self,
        schedule: &mut Schedule,
        data: Span,
        between: impl FnOnce(&mut Schedule, Span),
    ) {
        let half = self.size() - 1;
        self.take_hops(schedule, data, 0..half);
        between(schedule, self.block(data, half));
        self.take_hops(schedule, data, half..2 * half);
    }

    /// A block is reduced in its first `size - 1` hops, and copied in the rest.
    fn take_hops(&self, schedule: &mut Schedule, data: Span, hops: Range<usize>) {
        let size = self.size();
        let stages = self.stages(hops.len(), data.len.div_ceil(size).next_multiple_of(8));
        let slots = schedule.allocate(usize::from(hops.start == 0) * stages.window * stages.len);
        let piece = |hop, segment| self.block(data, hop).piece(segment, stages.len);
        // What a stage sends, the part that it receives, and where that lands if it is to be reduced.
        let spans = |stage: usize| {
            let (hop, segment) = stages.at(stage);
            let hop = hops.start + hop;
            let part = piece(hop + 1, segment);
            let slot = slots.piece(stage % stages.window, stages.len);
            let slot = (hop < size - 1).then_some(slot.first(part.len));
            (piece(hop, segment), part, slot)
        };
        schedule.pipeline(
            (stages.count, stages.window),
            |schedule, stage| {
                let (sent, part, slot) = spans(stage);
                self.pass(schedule, sent, slot.unwrap_or(part));
            },
            |schedule, stage| {
                if let (_, part, Some(slot)) = spans(stage) {
                    schedule.reduce(part, slot);
                }
            },
        );
    }

    /// This rank's block is in place already.
    pub fn all_gather(&self, schedule: &mut Schedule, output: Span, blocks: &Blocks) {
        let stages = self.stages(self.size() - 1, blocks.longest());
        let start = |schedule: &mut Schedule, stage| {
            let (hop, segment) = stages.at(stage);
            let piece = |places| {
                (output.part(blocks.of(self.circle.before(places)))).piece(segment, stages.len)
            };
            self.pass(schedule, piece(hop), piece(hop + 1));
        };
        schedule.pipeline((stages.count, stages.window), start, |_, _| {});
    }

    pub fn reduce_scatter(
        &self,
        schedule: &mut Schedule,
        (input, blocks): (Span, &Blocks),
        output: Span,
    ) {
        let stages = self.stages(self.size() - 1, blocks.longest());
        // A partial result is sent from its slot while the next one arrives in another.
        let slot_count = (stages.hops - 1).min(2) * stages.window;
        let slots = schedule.allocate(slot_count * stages.len);
        let own = |places, segment| {
            (input.part(blocks.of(self.circle.before(places)))).piece(segment, stages.len)
        };
        // Where a stage's partial result arrives, and this rank's share of it.
        let partial = |stage: usize| {
            let (hop, segment) = stages.at(stage);
            let share = own(hop + 2, segment);
            if hop + 1 == stages.hops {
                return (output.piece(segment, stages.len), share);
            }
            let slot = hop % 2 * stages.window + stage % stages.window;
            (slots.piece(slot, stages.len).first(share.len), share)
        };
        schedule.pipeline(
            (stages.count, stages.window),
            |schedule, stage| {
                let sent = match stages.at(stage) {
                    (0, segment) => own(1, segment),
                    _ => partial(stage - stages.window).0,
                };
                self.pass(schedule, sent, partial(stage).0);
            },
            |schedule, stage| {
                let (sum, share) = partial(stage);
                schedule.reduce(sum, share);
            },
        );
    }
}
