//! A random call: every rank's arguments, and what each should end with.

use bml_coll::engine::{Algorithm, Pipeline, Tuning};
use bml_coll::{Collective, Datatype, Op};
use fastrand::Rng;

use crate::reference::{combine, from_float, is_float};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    Gather,
    Scatter,
    AllGather,
    ReduceScatter,
    AllToAll,
}

/// Every operation, with the algorithms that it has.
pub const KINDS: [(Kind, &[Algorithm]); 9] = {
    use Algorithm::{Chain, Direct, Doubling, Halving, Packed, Ring, Tree, Trivial, TwoRings};
    [
        (Kind::Barrier, &[Trivial]),
        (Kind::Broadcast, &[Trivial, Doubling, Tree, Chain]),
        (Kind::Reduce, &[Trivial, Doubling, Tree, Chain]),
        (
            Kind::AllReduce,
            &[Trivial, Doubling, Halving, Ring, TwoRings],
        ),
        (Kind::Gather, &[Packed, Direct]),
        (Kind::Scatter, &[Packed, Direct]),
        (Kind::AllGather, &[Trivial, Packed, Ring]),
        (Kind::ReduceScatter, &[Trivial, Doubling, Halving, Ring]),
        (Kind::AllToAll, &[Packed, Direct]),
    ]
};

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Limits so low that a few hundred bytes meet every algorithm, and fill its pipeline.
pub fn small_tuning(rng: &mut Rng) -> Tuning {
    let pipelines = [(); 3].map(|()| Pipeline {
        segment: pick(rng, &[8, 24, 256]),
        window: pick(rng, &[1, 2, 3, 8]),
    });
    Tuning {
        short: pick(rng, &[0, 16, 200]),
        ring_from: pick(rng, &[0, 300, 5000]),
        packing_ranks: pick(rng, &[2, 2, 100]),
        packed: pick(rng, &[100, 100_000]),
        chain_each: pick(rng, &[8, 200]),
        pipelines,
    }
}

/// One host, a host each, equal blocks, round robin, or anything.
pub fn hosts(rng: &mut Rng, size: u32) -> Vec<u32> {
    let (shape, number) = (rng.u32(..5), rng.u32(2..=4));
    let host = |rank| [0, rank, rank / number, rank % number, rng.u32(..number)][shape as usize];
    (0..size).map(host).collect()
}

#[derive(Clone)]
pub struct Case {
    pub kind: Kind,
    pub datatype: Datatype,
    pub op: Op,
    pub root: u32,
    is_even: bool,
    /// A row for each rank. Only in an all-to-all do they differ.
    counts: Vec<Vec<usize>>,
    columns: Vec<Vec<usize>>,
    pub send: Vec<Vec<u8>>,
    pub recv: Vec<Vec<u8>>,
    pub expected: Vec<Vec<u8>>,
}

impl Case {
    pub fn draw(rng: &mut Rng, size: u32, longest: usize) -> Self {
        let kind = pick(rng, &KINDS).0;
        Self::of_kind(rng, kind, size, longest)
    }

    /// A block has up to `longest` elements.
    pub fn of_kind(rng: &mut Rng, kind: Kind, size: u32, longest: usize) -> Self {
        let datatype = pick(rng, Datatype::ALL);
        let ops = Op::ALL.iter().filter(|op| op.applies_to(datatype));
        let op = pick(rng, &ops.copied().collect::<Vec<_>>());
        let (root, is_even, ranks) = (rng.u32(..size), rng.bool(), size as usize);
        let count = |rng: &mut Rng| match rng.u32(..8) {
            0 => 0,
            1 | 2 => rng.usize(1..=ranks + 1),
            _ => rng.usize(..=longest),
        };
        let each = count(rng);
        let mut row = || -> Vec<_> {
            let block = |_| if is_even { each } else { count(rng) };
            (0..ranks).map(block).collect()
        };
        let counts = match kind {
            Kind::AllToAll => (0..ranks).map(|_| row()).collect(),
            _ => vec![row(); ranks],
        };
        let column = |to| counts.iter().map(|row: &Vec<usize>| row[to]).collect();
        let mut case = Self {
            kind,
            datatype,
            op,
            root,
            is_even,
            columns: (0..ranks).map(column).collect(),
            counts,
            send: Vec::new(),
            recv: Vec::new(),
            expected: Vec::new(),
        };
        case.fill(rng, each);
        case
    }

    /// Floats whose sums and products are exact, so that any order gives the reference's result.
    fn elements(&self, rng: &mut Rng, count: usize) -> Vec<u8> {
        let datatype = self.datatype;
        let mut bytes = vec![0; count * datatype.size()];
        rng.fill(&mut bytes);
        if datatype == Datatype::Bool {
            let usual = u8::from(matches!(self.op, Op::Product | Op::Min | Op::BitAnd));
            (bytes.iter_mut()).for_each(|byte| *byte = usual ^ u8::from(*byte < 50));
        }
        if is_float(datatype) {
            for element in bytes.chunks_mut(datatype.size()) {
                let value = match (rng.u32(..60), self.op) {
                    (0, _) => pick(rng, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
                    (1..4, _) => pick(rng, &[0.0, -0.0]),
                    (4..12, Op::Product) => pick(rng, &[2.0, 0.5]),
                    (_, Op::Product) => pick(rng, &[1.0, -1.0]),
                    _ => rng.i32(-6..=6).into(),
                };
                element.copy_from_slice(&from_float(datatype, value));
            }
        }
        bytes
    }

    fn fill(&mut self, rng: &mut Rng, each: usize) {
        let (ranks, root, width) = (self.counts.len(), self.root as usize, self.datatype.size());
        let total = |counts: &[usize]| counts.iter().sum::<usize>();
        let lengths = |rank: usize| {
            let (own, all) = (self.counts[rank][rank], total(&self.counts[rank]));
            let at_root = if rank == root { all } else { 0 };
            match self.kind {
                Kind::Barrier => (0, 0),
                Kind::Broadcast | Kind::Reduce | Kind::AllReduce => (0, each),
                Kind::Gather => (own, at_root),
                Kind::Scatter => (at_root, own),
                Kind::AllGather => (own, all),
                Kind::ReduceScatter => (all, own),
                Kind::AllToAll => (all, total(&self.columns[rank])),
            }
        };
        let (send, recv): (Vec<_>, Vec<_>) = ((0..ranks).map(lengths))
            .map(|(send, recv)| (self.elements(rng, send), self.elements(rng, recv)))
            .unzip();
        let block = |whole: &[u8], from: usize, to: usize| {
            let counts = &self.counts[from];
            whole[total(&counts[..to]) * width..][..counts[to] * width].to_vec()
        };
        let combined = match self.kind {
            Kind::Reduce | Kind::AllReduce => combine(self.datatype, self.op, &recv),
            Kind::ReduceScatter => combine(self.datatype, self.op, &send),
            _ => Vec::new(),
        };
        let expected = |rank: usize| match self.kind {
            Kind::Barrier => Vec::new(),
            Kind::Broadcast => recv[root].clone(),
            Kind::Reduce | Kind::Gather if rank != root => recv[rank].clone(),
            Kind::Reduce | Kind::AllReduce => combined.clone(),
            Kind::Gather | Kind::AllGather => send.concat(),
            Kind::Scatter => block(&send[root], root, rank),
            Kind::ReduceScatter => block(&combined, rank, rank),
            Kind::AllToAll => {
                ((0..ranks).flat_map(|from| block(&send[from], from, rank))).collect()
            }
        };
        self.expected = (0..ranks).map(expected).collect();
        (self.send, self.recv) = (send, recv);
    }

    pub fn collective(&self, rank: u32) -> Collective<'_> {
        let (op, root) = (self.op, self.root);
        // Equal counts may be given or not, rank by rank.
        let has_counts = !self.is_even || rank % 3 == 1;
        let counts = has_counts.then_some(&self.counts[rank as usize][..]);
        let root_counts = counts.filter(|_| rank == root);
        match self.kind {
            Kind::Barrier => Collective::Barrier,
            Kind::Broadcast => Collective::Broadcast { root },
            Kind::Reduce => Collective::Reduce { op, root },
            Kind::AllReduce => Collective::AllReduce { op },
            Kind::Gather => Collective::Gather {
                root,
                counts: root_counts,
            },
            Kind::Scatter => Collective::Scatter {
                root,
                counts: root_counts,
            },
            Kind::AllGather => Collective::AllGather { counts },
            Kind::ReduceScatter => Collective::ReduceScatter { op, counts },
            Kind::AllToAll => Collective::AllToAll {
                send_counts: counts,
                recv_counts: has_counts.then_some(&self.columns[rank as usize][..]),
            },
        }
    }

    /// All that a rank's call says about the other ranks' calls. If two cases differ in it, a job
    /// in which only this rank follows the second is mismatched.
    pub fn claims(&self, rank: u32) -> String {
        let Self {
            kind,
            datatype,
            op,
            root,
            ..
        } = *self;
        let at = rank as usize;
        let (row, len) = (&self.counts[at], self.recv[at].len());
        let details = match kind {
            Kind::Barrier => return String::new(),
            Kind::Broadcast => format!("{root} {len}"),
            Kind::Reduce => format!("{op} {root} {len}"),
            Kind::AllReduce => format!("{op} {len}"),
            Kind::Gather | Kind::Scatter if rank != root => format!("{root} {}", row[at]),
            Kind::AllGather => format!("{row:?}"),
            Kind::ReduceScatter => format!("{op} {row:?}"),
            Kind::Gather | Kind::Scatter | Kind::AllToAll => {
                let others = |counts: &[usize]| [&counts[..at], &counts[at + 1..]].concat();
                let column = (kind == Kind::AllToAll).then(|| others(&self.columns[at]));
                format!("{:?} {column:?}", others(row))
            }
        };
        format!("{kind:?} {datatype} {details}")
    }

    /// The same call with one argument drawn afresh.
    pub fn varied(&self, rng: &mut Rng) -> Self {
        let size = self.counts.len();
        let other = Self::of_kind(rng, self.kind, size as u32, 100);
        let (mut case, mut each) = (self.clone(), self.recv[0].len() / self.datatype.size());
        match rng.u32(..5) {
            0 => case.kind = pick(rng, &KINDS).0,
            1 if case.op.applies_to(other.datatype) => case.datatype = other.datatype,
            2 if other.op.applies_to(case.datatype) => case.op = other.op,
            3 => case.root = other.root,
            _ => {
                each = other.recv[0].len() / other.datatype.size();
                (case.is_even, case.counts, case.columns) =
                    (other.is_even, other.counts, other.columns);
            }
        }
        if self.kind == Kind::AllToAll && case.kind != Kind::AllToAll {
            case.counts = vec![case.counts[0].clone(); size];
        }
        case.fill(rng, each);
        case
    }
}

impl std::fmt::Debug for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (size, call) = (self.counts.len(), self.collective(self.root));
        let bytes = self.recv[0].len();
        write!(
            f,
            "{size} ranks, {call:?} of {}, {bytes} bytes at rank 0",
            self.datatype
        )
    }
}
