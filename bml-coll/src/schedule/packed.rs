//! Short blocks among many ranks, packed together so that a call takes log2(size) rounds.

use super::steps::{Schedule, Span};
use crate::call::Blocks;
use crate::layout::{binomial_children, binomial_parent};

fn distances(size: u32) -> impl Iterator<Item = u32> {
    (0..size.next_power_of_two().ilog2()).map(|round| 1 << round)
}

/// Copies `from` so that its byte at `offset` comes first.
fn rotate(schedule: &mut Schedule, into: Span, from: Span, offset: usize) {
    let rest = from.len - offset;
    schedule.copy(into.first(rest), from.part(offset..from.len));
    schedule.copy(into.part(rest..into.len), from.first(offset));
}

/// Bruck's all-gather. A rank collects the blocks from its own upwards, twice as many in each round.
pub(super) fn all_gather(
    schedule: &mut Schedule,
    (rank, size): (u32, u32),
    output: Span,
    blocks: &Blocks,
) {
    let own = blocks.of(rank);
    let held = schedule.allocate(output.len);
    let length_of = |count: u32| match (rank + count).checked_sub(size) {
        Some(wrapped) => output.len - own.start + blocks.of(wrapped).start,
        None => blocks.of(rank + count).start - own.start,
    };
    schedule.copy(held.first(own.len()), output.part(own.clone()));
    for distance in distances(size) {
        let count = distance.min(size - distance);
        let new = held.part(length_of(distance)..length_of(distance + count));
        schedule.exchange(
            (
                (rank + size - distance) % size,
                held.first(length_of(count)),
            ),
            ((rank + distance) % size, new),
        );
    }
    rotate(schedule, output, held, output.len - own.start);
}

/// Bruck's all-to-all. A block that has `n` ranks to go moves in the rounds of the bits of `n`.
pub(super) fn all_to_all(
    schedule: &mut Schedule,
    (rank, size): (u32, u32),
    input: Span,
    output: Span,
) {
    let block = input.len / size as usize;
    let held = schedule.allocate(input.len);
    let [outgoing, incoming] = [(); 2].map(|()| schedule.allocate(input.len / 2));
    rotate(schedule, held, input, rank as usize * block);
    for distance in distances(size) {
        let run = distance as usize * block;
        let runs = || {
            let moving = (0..).map(|index| (index, held.piece(2 * index + 1, run)));
            moving.take_while(|(_, span)| span.len > 0)
        };
        let len = runs().map(|(_, span)| span.len).sum();
        let (outgoing, incoming) = (outgoing.first(len), incoming.first(len));
        runs().for_each(|(index, span)| schedule.copy(outgoing.piece(index, run), span));
        schedule.exchange(
            ((rank + distance) % size, outgoing),
            ((rank + size - distance) % size, incoming),
        );
        runs().for_each(|(index, span)| schedule.copy(span, incoming.piece(index, run)));
    }
    for gone in 0..size {
        let from = ((rank + size - gone) % size) as usize;
        schedule.copy(output.piece(from, block), held.piece(gone as usize, block));
    }
}

/// A binomial tree over the ranks from the root upwards, in which a subtree's blocks are adjacent.
pub(super) struct Subtree {
    root: u32,
    size: u32,
    index: u32,
    block: usize,
    held: Span,
}

impl Subtree {
    pub fn new(schedule: &mut Schedule, (rank, size): (u32, u32), root: u32, block: usize) -> Self {
        let index = (rank + size - root) % size;
        let count = binomial_parent(index).map_or(size, |it| (index - it).min(size - index));
        Self {
            root,
            size,
            index,
            block,
            held: schedule.allocate(count as usize * block),
        }
    }

    fn parent(&self) -> Option<u32> {
        binomial_parent(self.index).map(|parent| (parent + self.root) % self.size)
    }

    fn children(&self) -> impl Iterator<Item = (u32, Span)> {
        binomial_children(self.index, self.size).map(|child| {
            let blocks = (self.held).piece(1, (child - self.index) as usize * self.block);
            ((child + self.root) % self.size, blocks)
        })
    }

    pub fn gather(&self, schedule: &mut Schedule, input: Span, output: Span) {
        schedule.copy(self.held.first(self.block), input);
        let receives = schedule.record(|schedule| {
            for (child, blocks) in self.children() {
                schedule.receive(child, blocks);
            }
        });
        schedule.wait_for_all(receives);
        if let Some(parent) = self.parent() {
            schedule.send(parent, self.held);
        } else {
            let rank_0 = (self.size - self.root) as usize * self.block;
            rotate(schedule, output, self.held, rank_0);
        }
    }

    pub fn scatter(&self, schedule: &mut Schedule, input: Span, output: Span) {
        if let Some(parent) = self.parent() {
            let received = schedule.receive(parent, self.held);
            schedule.wait(received);
        } else {
            rotate(schedule, self.held, input, self.root as usize * self.block);
        }
        for (child, blocks) in self.children() {
            schedule.send(child, blocks);
        }
        schedule.copy(output, self.held.first(self.block));
    }
}
