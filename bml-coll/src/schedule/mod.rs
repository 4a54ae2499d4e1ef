//! Chooses the algorithm for a call, and has it write this rank's schedule.
//!
//! Nothing here does I/O or reads a clock. A schedule is a function of the call, the rank and the
//! layout, and so is the order of a reduction.

mod direct;
mod opening;
mod packed;
mod ring;
mod steps;
mod tree;
mod tuning;

use std::sync::Arc;

use self::packed::Subtree;
use self::ring::Ring;
pub(crate) use self::steps::{Area, Message, Schedule, Span, Step};
use self::tree::Tree;
pub use self::tuning::Tuning;
use crate::call::Call;
use crate::collective::Kind;
use crate::layout::{Layout, Skeleton};
use crate::signature::Census;

/// How a call's data moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Algorithm {
    /// There was none, or only one rank.
    Trivial,
    /// Whole, in the opening's messages.
    Doubling,
    /// By recursive halving, and then doubling.
    Halving,
    /// In segments around the ring.
    Ring,
    /// In segments along the tree of hosts.
    Tree,
    /// In segments along the ring, from or to the root.
    Chain,
    /// By Bruck's algorithm, or packed along a binomial tree.
    Packed,
    /// Each block in a message of its own.
    Direct,
}

/// Where a census is summed.
pub(crate) const CENSUS: Span = Span::whole(Area::Scratch, Census::LEN);

pub(crate) struct Planner {
    layout: Arc<Layout>,
    tuning: Tuning,
    rank: u32,
    skeleton: Skeleton,
    /// Kept for its memory.
    children: Vec<u32>,
}

impl Planner {
    pub fn new(layout: Arc<Layout>, rank: u32, tuning: Tuning) -> Self {
        Self {
            skeleton: layout.skeleton(rank),
            layout,
            tuning,
            rank,
            children: Vec::new(),
        }
    }

    /// The rank and the size.
    pub fn seat(&self) -> (u32, u32) {
        (self.rank, self.layout.size())
    }

    /// A call's schedule. If its counts are private, that only sums the census.
    pub fn plan(&mut self, schedule: &mut Schedule, call: &Call) -> Algorithm {
        let (input, output) = spans(call);
        schedule.clear();
        if call.kind.has_private_counts() {
            let census = schedule.allocate(CENSUS.len);
            opening::doubling(schedule, &self.skeleton, census);
            return Algorithm::Doubling;
        }
        if self.layout.size() == 1 || input.len + output.len == 0 {
            schedule.copy(output.first(input.len), input);
            opening::barrier(schedule, &self.skeleton);
            return Algorithm::Trivial;
        }
        match call.kind {
            Kind::AllReduce => self.all_reduce(schedule, output, call),
            Kind::AllGather => self.all_gather(schedule, call),
            Kind::ReduceScatter => self.reduce_scatter(schedule, call),
            _ => self.rooted(schedule, call),
        }
    }

    /// The rest of a call with private counts, once the census has shown that they agree.
    pub fn plan_blocks(&self, schedule: &mut Schedule, call: &Call, is_even: bool) -> Algorithm {
        let ((input, output), seat @ (rank, size)) = (spans(call), self.seat());
        let block = match call.kind {
            Kind::Gather => input.len,
            Kind::Scatter => output.len,
            _ => input.len / size as usize,
        };
        schedule.clear();
        if is_even && self.packs(block.saturating_mul(size as usize)) {
            let subtree = |schedule: &mut Schedule| Subtree::new(schedule, seat, call.root, block);
            match call.kind {
                Kind::Gather => subtree(schedule).gather(schedule, input, output),
                Kind::Scatter => subtree(schedule).scatter(schedule, input, output),
                _ => packed::all_to_all(schedule, seat, input, output),
            }
            return Algorithm::Packed;
        }
        // A buffer that plays no part on this rank is empty, and so are its blocks.
        let if_root = |peer, span| if peer == call.root { span } else { Span::EMPTY };
        let sent = |to| match call.kind {
            Kind::Gather => if_root(to, input),
            _ => input.part(call.input_blocks.of(to)),
        };
        let received = |from| match call.kind {
            Kind::Scatter => if_root(from, output),
            _ => output.part(call.output_blocks.of(from)),
        };
        direct::exchange(schedule, (rank, size), sent, received);
        Algorithm::Direct
    }

    fn packs(&self, len: usize) -> bool {
        self.layout.size() >= self.tuning.packing_ranks && len <= self.tuning.packed
    }

    /// Longer for a huge buffer, whose schedule would otherwise be large too.
    fn segment(&self, len: usize) -> usize {
        let least = self.tuning.segment;
        (len >> 12).next_power_of_two().min(4 << 20).max(least)
    }

    fn open_ring(&self, schedule: &mut Schedule, len: usize) -> Ring<'_> {
        opening::barrier(schedule, &self.skeleton);
        Ring {
            layout: &self.layout,
            rank: self.rank,
            segment: self.segment(len),
            window: self.tuning.window,
        }
    }

    fn all_reduce(&self, schedule: &mut Schedule, data: Span, call: &Call) -> Algorithm {
        if data.len <= self.tuning.short {
            opening::doubling(schedule, &self.skeleton, data);
            Algorithm::Doubling
        } else if data.len < self.tuning.ring_from {
            opening::halving(schedule, &self.skeleton, data, call.datatype.size());
            Algorithm::Halving
        } else {
            (self.open_ring(schedule, data.len)).all_reduce(schedule, data);
            Algorithm::Ring
        }
    }

    /// All-reduces a copy of `data`, and keeps a part of the result.
    fn reduce_copy(
        &self,
        schedule: &mut Schedule,
        call: &Call,
        data: Span,
        (into, start): (Span, usize),
    ) -> Algorithm {
        let copy = schedule.allocate(data.len);
        schedule.copy(copy, data);
        let algorithm = self.all_reduce(schedule, copy, call);
        schedule.copy(into, copy.part(start..start + into.len));
        algorithm
    }

    fn all_gather(&self, schedule: &mut Schedule, call: &Call) -> Algorithm {
        let ((input, output), blocks) = (spans(call), &call.output_blocks);
        schedule.copy(output.part(blocks.of(self.rank)), input);
        if self.packs(output.len) {
            opening::barrier(schedule, &self.skeleton);
            packed::all_gather(schedule, self.seat(), output, blocks);
            return Algorithm::Packed;
        }
        (self.open_ring(schedule, output.len)).all_gather(schedule, output, blocks);
        Algorithm::Ring
    }

    fn reduce_scatter(&self, schedule: &mut Schedule, call: &Call) -> Algorithm {
        let ((input, output), blocks) = (spans(call), &call.input_blocks);
        if input.len <= self.tuning.short || self.packs(input.len) {
            let kept = (output, blocks.of(self.rank).start);
            return self.reduce_copy(schedule, call, input, kept);
        }
        (self.open_ring(schedule, input.len)).reduce_scatter(schedule, (input, blocks), output);
        Algorithm::Ring
    }

    /// A broadcast or a reduce.
    fn rooted(&mut self, schedule: &mut Schedule, call: &Call) -> Algorithm {
        let (data, root, rank, layout) = (spans(call).1, call.root, self.rank, &*self.layout);
        if data.len <= self.tuning.short {
            if call.kind == Kind::Broadcast {
                opening::flood(schedule, (layout, &self.skeleton, rank), data, root);
                return Algorithm::Doubling;
            }
            let kept = if rank == root { data } else { Span::EMPTY };
            return self.reduce_copy(schedule, call, data, (kept, 0));
        }
        opening::barrier(schedule, &self.skeleton);
        let segment = self.segment(data.len);
        self.children.clear();
        // A chain sends each byte once, but pays only if it is full for most of the time.
        let (parent, algorithm) = if data.len / segment >= layout.size() as usize {
            (self.children).extend(Some(layout.next(rank)).filter(|&next| next != root));
            let parent = (rank != root).then(|| layout.before(rank, 1));
            (parent, Algorithm::Chain)
        } else {
            (layout.tree(rank, root, &mut self.children), Algorithm::Tree)
        };
        let tree = Tree {
            parent,
            children: &self.children,
            segment,
            // Each child takes a window of scratch memory.
            window: match algorithm {
                Algorithm::Chain => self.tuning.window,
                _ => self.tuning.window.min(2),
            },
        };
        match call.kind {
            Kind::Broadcast => tree.broadcast(schedule, data),
            _ => tree.reduce(schedule, data),
        }
        algorithm
    }
}

fn spans(call: &Call) -> (Span, Span) {
    (
        Span::whole(Area::Input, call.input),
        Span::whole(Area::Output, call.output),
    )
}
