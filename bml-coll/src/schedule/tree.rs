//! Broadcast and reduce along a tree, in segments. A chain is such a tree too.

use super::steps::{Schedule, Span};
use super::tuning::Pipeline;

pub(super) struct Tree<'a> {
    pub parent: Option<u32>,
    /// The one with the smallest subtree first.
    pub children: &'a [u32],
    pub pipeline: Pipeline,
}

impl Tree<'_> {
    /// A stage receives one segment, and passes on the one that came a window earlier.
    fn stages(&self, data: Span) -> (usize, usize) {
        let segments = data.len.div_ceil(self.pipeline.segment).max(1);
        let window = self.pipeline.window.min(segments);
        (segments + window, window)
    }

    pub fn broadcast(&self, schedule: &mut Schedule, data: Span) {
        let (count, window) = self.stages(data);
        let start = |schedule: &mut Schedule, stage: usize| {
            if let Some(parent) = self.parent {
                schedule.receive(parent, data.piece(stage, self.pipeline.segment));
            }
            if let Some(arrived) = stage.checked_sub(window) {
                for &child in self.children.iter().rev() {
                    schedule.send(child, data.piece(arrived, self.pipeline.segment));
                }
            }
        };
        schedule.pipeline((count, window), start, |_, _| {});
    }

    /// Only the root's `data` is written.
    pub fn reduce(&self, schedule: &mut Schedule, data: Span) {
        let (count, window) = self.stages(data);
        let len = self.pipeline.segment.min(data.len);
        // A sum is sent from its slot while the next segments arrive in others.
        let depth = (2 * window).min(count - window);
        let slots = schedule.allocate(depth * self.children.len() * len);
        let own = |segment| data.piece(segment, len);
        let slot = |segment: usize, child: usize| {
            (slots.piece(child * depth + segment % depth, len)).first(own(segment).len)
        };
        let sum = |segment| match (self.parent, self.children) {
            (Some(_), [_, ..]) => slot(segment, 0),
            _ => own(segment),
        };
        schedule.pipeline(
            (count, window),
            |schedule, stage| {
                for (index, &child) in self.children.iter().enumerate() {
                    schedule.receive(child, slot(stage, index));
                }
                if let (Some(parent), Some(summed)) = (self.parent, stage.checked_sub(window)) {
                    schedule.send(parent, sum(summed));
                }
            },
            |schedule, stage| {
                let slots = (0..self.children.len()).map(|child| slot(stage, child));
                for part in slots.chain([own(stage)]).filter(|&part| part != sum(stage)) {
                    schedule.reduce(sum(stage), part);
                }
            },
        );
    }
}
