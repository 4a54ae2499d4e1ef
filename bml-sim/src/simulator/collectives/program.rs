//! The calls that the ranks make, and what each must give. Data is a function of rank and index.

use std::hash::{DefaultHasher, Hash, Hasher};

use bml_coll::engine::{Pipeline, Tuning};
use bml_coll::{Collective, Datatype, Op};

/// Low limits, so that every algorithm is met with little data.
pub fn tuning(size: usize) -> Tuning {
    Tuning {
        short: 64,
        ring_from: 4 * ring_block(size) * size,
        packing_ranks: 8,
        packed: 16 * size,
        chain_each: 4 * ring_block(size),
        pipelines: [(128, 3), (160, 2), (160, 2)]
            .map(|(segment, window)| Pipeline { segment, window }),
    }
}

/// The elements for each rank in the longest calls. A chain takes a message for each rank and segment.
fn ring_block(size: usize) -> usize {
    if size < 100 { 40 } else { 2 }
}

/// With how many elements, in a buffer or a block.
#[derive(Debug, Clone, Copy)]
pub enum Call {
    Barrier,
    Broadcast(usize),
    Reduce(usize),
    /// An all-reduce of floats, whose result depends on the order.
    InexactSum(usize),
    /// Without a count, the blocks are uneven.
    Gather(Option<usize>),
    Scatter(Option<usize>),
    AllGather(Option<usize>),
    ReduceScatter(Option<usize>),
    AllToAll(Option<usize>),
}

pub fn calls(size: usize) -> Vec<Call> {
    let mut calls = vec![
        Call::Barrier,
        Call::AllGather(Some(5)),
        Call::ReduceScatter(Some(5)),
    ];
    for count in [8, 200, ring_block(size) * size] {
        calls.extend([Call::Broadcast, Call::Reduce, Call::InexactSum].map(|call| call(count)));
    }
    for each in [Some(2), None] {
        let with_blocks = [
            Call::Gather,
            Call::Scatter,
            Call::AllGather,
            Call::ReduceScatter,
            Call::AllToAll,
        ];
        calls.extend(with_blocks.map(|call| call(each)));
    }
    calls
}

/// What a rank gives, and should get. The sum over ranks has a closed form.
fn element(from: usize, to: usize, index: usize) -> u32 {
    (from * 1_000_003 + to * 1009 + index) as u32
}

fn inexact(rank: usize, index: usize) -> f32 {
    1.0 / (3 + rank) as f32 + index as f32
}

/// One rank's arguments.
pub struct Arguments {
    call: Call,
    size: usize,
    root: usize,
    counts: [Vec<usize>; 2],
    pub send: Vec<u32>,
    pub recv: Vec<u32>,
    expected: Vec<u32>,
}

impl Call {
    pub fn is_inexact(self) -> bool {
        matches!(self, Self::InexactSum(_))
    }

    pub fn arguments(self, rank: usize, size: usize) -> Arguments {
        let (root, ranks) = (size * 2 / 3, || 0..size);
        let count = |from: usize, to: usize| match self {
            Self::Barrier => 0,
            Self::Broadcast(count) | Self::Reduce(count) | Self::InexactSum(count) => count,
            Self::Gather(each) | Self::AllGather(each) => each.unwrap_or(from % 4),
            Self::Scatter(each) | Self::ReduceScatter(each) => each.unwrap_or(to % 4),
            // Only near neighbours, or there would be a connection for every pair.
            Self::AllToAll(each) => each.unwrap_or(3_usize.saturating_sub(from.abs_diff(to)) * 500),
        };
        let block = |from, to| (0..count(from, to)).map(move |index| element(from, to, index));
        let sum = |to| {
            let ranks_part = (1_000_003 * (size * (size - 1) / 2)) as u32;
            block(0, to).map(move |it| it.wrapping_mul(size as u32).wrapping_add(ranks_part))
        };
        let if_root = |data: Vec<u32>| if rank == root { data } else { Vec::new() };
        let outgoing = || ranks().flat_map(|to| block(rank, to)).collect();
        let incoming = |to| ranks().flat_map(|from| block(from, to)).collect();
        let own: Vec<_> = block(rank, 0).collect();
        let (send, expected) = match self {
            Self::Barrier | Self::InexactSum(_) => (Vec::new(), Vec::new()),
            Self::Broadcast(_) => (Vec::new(), block(root, 0).collect()),
            Self::Reduce(_) if rank == root => (Vec::new(), sum(0).collect()),
            Self::Reduce(_) => (Vec::new(), own.clone()),
            Self::Gather(_) => (own.clone(), if_root(incoming(0))),
            Self::Scatter(_) => (if_root(outgoing()), block(root, rank).collect()),
            Self::AllGather(_) => (own.clone(), incoming(0)),
            Self::ReduceScatter(_) => (outgoing(), sum(rank).collect()),
            Self::AllToAll(_) => (outgoing(), incoming(rank)),
        };
        let recv = match self {
            Self::Broadcast(_) | Self::Reduce(_) => own,
            Self::InexactSum(count) => (0..count).map(|it| inexact(rank, it).to_bits()).collect(),
            _ => vec![0; expected.len()],
        };
        Arguments {
            call: self,
            size,
            root,
            counts: [
                ranks().map(|to| count(rank, to)).collect(),
                ranks().map(|from| count(from, rank)).collect(),
            ],
            send,
            recv,
            expected,
        }
    }
}

impl Arguments {
    pub fn collective(&self) -> (Collective<'_>, Datatype) {
        let (root, op) = (self.root as u32, Op::Sum);
        let (send_counts, recv_counts) = (Some(&self.counts[0][..]), Some(&self.counts[1][..]));
        let collective = match self.call {
            Call::Barrier => Collective::Barrier,
            Call::Broadcast(_) => Collective::Broadcast { root },
            Call::Reduce(_) => Collective::Reduce { op, root },
            Call::InexactSum(_) => return (Collective::AllReduce { op }, Datatype::F32),
            Call::Gather(_) => Collective::Gather {
                root,
                counts: recv_counts,
            },
            Call::Scatter(_) => Collective::Scatter {
                root,
                counts: send_counts,
            },
            Call::AllGather(_) => Collective::AllGather {
                counts: recv_counts,
            },
            Call::ReduceScatter(_) => Collective::ReduceScatter {
                op,
                counts: send_counts,
            },
            Call::AllToAll(_) => Collective::AllToAll {
                send_counts,
                recv_counts,
            },
        };
        (collective, Datatype::U32)
    }

    /// Checks the result of a call that succeeded, and gives a hash of it.
    pub fn check(&self) -> u64 {
        if self.call.is_inexact() {
            let first: f64 = (0..self.size).map(|it| f64::from(inexact(it, 0))).sum();
            let is_close = |(index, bits): (usize, &u32)| {
                let exact = first + (index * self.size) as f64;
                (f64::from(f32::from_bits(*bits)) / exact - 1.0).abs() < 1e-4
            };
            assert!(
                self.recv.iter().enumerate().all(is_close),
                "{:?} is wrong",
                self.call
            );
        } else {
            assert!(self.recv == self.expected, "{:?} is wrong", self.call);
        }
        let mut hasher = DefaultHasher::new();
        self.recv.hash(&mut hasher);
        hasher.finish()
    }
}
