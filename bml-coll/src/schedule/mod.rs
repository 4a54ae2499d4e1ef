//! Chooses the algorithm for a call, and has it write this rank's schedule.
//!
//! Nothing here does I/O or reads a clock. A schedule is a function of the call, the rank and the
//! layout, and so is the order of a reduction. The state of the rails decides only how long the
//! segments of a pipeline are.

mod census;
mod direct;
mod opening;
mod packed;
mod ring;
mod skeleton;
mod steps;
mod tree;
mod tuning;

use std::sync::Arc;

pub(crate) use self::census::Census;
use self::packed::Subtree;
use self::ring::Ring;
use self::skeleton::{Skeleton, Units};
pub(crate) use self::steps::{Area, Message, Schedule, Span, Step};
use self::tree::Tree;
pub use self::tuning::{Pipeline, Route, Tuning};
use crate::call::Call;
use crate::collective::Kind;
use crate::layout::Layout;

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
    /// Around a ring within each host, and rings between the hosts.
    TwoRings,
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
            skeleton: Units::of(&layout).skeleton(rank),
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

    /// The ranks to which this one sends most of a long transfer.
    pub fn neighbours(&self) -> [u32; 2] {
        let flat = self.layout.circle(self.rank);
        let across = self
            .layout
            .circles(self.rank)
            .map_or(flat, |[_, across]| across);
        [flat.next(), across.next()]
    }

    /// Writes a call's schedule, or only one that sums a census. [`Self::plan_rest`] must then follow.
    pub fn plan(&self, schedule: &mut Schedule, call: &Call) -> Option<Algorithm> {
        schedule.clear();
        let algorithm = match call.kind.has_private_counts() {
            true => None,
            false => self.plan_short(schedule, call),
        };
        if algorithm.is_none() {
            let census = schedule.allocate(CENSUS.len);
            opening::doubling(schedule, &self.skeleton, census);
        }
        algorithm
    }

    /// With `None` it has written nothing.
    fn plan_short(&self, schedule: &mut Schedule, call: &Call) -> Option<Algorithm> {
        let ((input, output), rank, root) = (spans(call), self.rank, call.root);
        let (skeleton, is_short) = (
            &self.skeleton,
            input.len.max(output.len) <= self.tuning.short,
        );
        let all_reduce = |schedule: &mut Schedule, data| {
            if is_short {
                opening::doubling(schedule, skeleton, data);
                return Algorithm::Doubling;
            }
            opening::halving(schedule, skeleton, data, call.datatype.size());
            Algorithm::Halving
        };
        // All-reduces a copy of `data`, and keeps a part of the result.
        let reduce_copy = |schedule: &mut Schedule, data: Span, into: Span, start: usize| {
            let copy = schedule.allocate(data.len);
            schedule.copy(copy, data);
            let algorithm = all_reduce(schedule, copy);
            schedule.copy(into, copy.part(start..start + into.len));
            algorithm
        };
        Some(match call.kind {
            _ if self.layout.size() == 1 || input.len + output.len == 0 => {
                schedule.copy(output.first(input.len), input);
                opening::barrier(schedule, skeleton);
                Algorithm::Trivial
            }
            Kind::AllReduce if is_short || output.len < self.tuning.ring_from => {
                all_reduce(schedule, output)
            }
            Kind::Broadcast if is_short => {
                opening::flood(
                    schedule,
                    (&Units::of(&self.layout), skeleton, rank),
                    output,
                    root,
                );
                Algorithm::Doubling
            }
            Kind::Reduce if is_short => {
                let kept = if rank == root { output } else { Span::EMPTY };
                reduce_copy(schedule, output, kept, 0)
            }
            Kind::ReduceScatter if is_short || self.packs(input.len) => {
                reduce_copy(schedule, input, output, call.input_blocks.of(rank).start)
            }
            Kind::AllGather if self.packs(output.len) => {
                schedule.copy(output.part(call.output_blocks.of(rank)), input);
                opening::barrier(schedule, skeleton);
                packed::all_gather(schedule, self.seat(), output, &call.output_blocks);
                Algorithm::Packed
            }
            _ => return None,
        })
    }

    /// What follows a census, given its sum.
    pub fn plan_rest(&mut self, schedule: &mut Schedule, call: &Call, census: Census) -> Algorithm {
        let (input, output) = spans(call);
        let pipeline = (self.tuning).pipeline(census.route(), input.len.max(output.len));
        let ring = |circle| Ring { circle, pipeline };
        let flat = ring(self.layout.circle(self.rank));
        schedule.clear();
        match (call.kind, self.layout.circles(self.rank)) {
            (Kind::AllReduce, Some([within, across])) => {
                let (circle, pipeline) = (within, self.tuning.pipeline(Route::Single, output.len));
                Ring { circle, pipeline }.all_reduce_around(schedule, output, |schedule, block| {
                    ring(across).all_reduce(schedule, block);
                });
                return Algorithm::TwoRings;
            }
            (Kind::AllReduce, None) => flat.all_reduce(schedule, output),
            (Kind::AllGather, _) => {
                schedule.copy(output.part(call.output_blocks.of(self.rank)), input);
                flat.all_gather(schedule, output, &call.output_blocks);
            }
            (Kind::ReduceScatter, _) => {
                flat.reduce_scatter(schedule, (input, &call.input_blocks), output)
            }
            (Kind::Broadcast | Kind::Reduce, _) => return self.plan_tree(schedule, call, pipeline),
            _ => return self.plan_blocks(schedule, call, census.is_even()),
        }
        Algorithm::Ring
    }

    fn plan_blocks(&self, schedule: &mut Schedule, call: &Call, is_even: bool) -> Algorithm {
        let ((input, output), seat @ (rank, size)) = (spans(call), self.seat());
        let block = match call.kind {
            Kind::Gather => input.len,
            Kind::Scatter => output.len,
            _ => input.len / size as usize,
        };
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

    fn plan_tree(
        &mut self,
        schedule: &mut Schedule,
        call: &Call,
        mut pipeline: Pipeline,
    ) -> Algorithm {
        let (data, root, rank, layout) = (spans(call).1, call.root, self.rank, &*self.layout);
        self.children.clear();
        // A chain sends each byte once, but pays only if it is full for most of the time. The shape
        // decides the order of a reduction, so it must not depend on which pipeline the ranks chose.
        let (parent, algorithm) = if data.len / self.tuning.chain_each >= layout.size() as usize {
            let circle = layout.circle(rank);
            (self.children).extend(Some(circle.next()).filter(|&next| next != root));
            ((rank != root).then(|| circle.before(1)), Algorithm::Chain)
        } else {
            // Each child takes scratch memory for two windows.
            pipeline.window = pipeline.window.div_ceil(2);
            (layout.tree(rank, root, &mut self.children), Algorithm::Tree)
        };
        let tree = Tree {
            parent,
            children: &self.children,
            pipeline,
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
