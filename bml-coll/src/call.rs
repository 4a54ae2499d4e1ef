//! One rank's arguments, checked and turned into lengths in bytes.

use std::ops::Range;

use bml::{Error, ErrorKind, Result};

use crate::collective::{Collective, Kind};
use crate::datatype::{Datatype, Op};

/// How a buffer is divided among the ranks.
#[derive(Debug, Default)]
pub(crate) struct Blocks {
    each: usize,
    /// Where each begins, and the last ends. Empty if all have the length `each`.
    offsets: Vec<usize>,
}

impl Blocks {
    pub fn of(&self, rank: u32) -> Range<usize> {
        let rank = rank as usize;
        match self.offsets.get(rank..rank + 2) {
            Some(ends) => ends[0]..ends[1],
            None => rank * self.each..(rank + 1) * self.each,
        }
    }

    /// The length that all have, if there is one.
    pub fn even(&self) -> Option<usize> {
        self.offsets.is_empty().then_some(self.each)
    }

    pub fn longest(&self) -> usize {
        let lengths = self.offsets.windows(2).map(|ends| ends[1] - ends[0]);
        lengths.max().unwrap_or(self.each)
    }

    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    fn clear(&mut self) {
        self.each = 0;
        self.offsets.clear();
    }

    fn divide(
        &mut self,
        (name, bytes): (&str, usize),
        counts: Option<&[usize]>,
        width: usize,
        ranks: usize,
    ) -> Result<(), String> {
        let elements = bytes / width;
        self.each = bytes / ranks;
        let Some(counts) = counts else {
            return ensure(elements.is_multiple_of(ranks), || {
                format!(
                    "the {name} buffer's {elements} elements do not divide among {ranks} ranks; give counts"
                )
            });
        };
        ensure(counts.len() == ranks, || {
            let given = counts.len();
            format!(
                "there are {given} counts for the {name} buffer; give one for each of {ranks} ranks"
            )
        })?;
        let sum: u128 = counts.iter().map(|&count| count as u128).sum();
        ensure(sum == elements as u128, || {
            format!("the counts add up to {sum}, but the {name} buffer has {elements} elements")
        })?;
        if counts.iter().any(|&count| count != counts[0]) {
            self.offsets.push(0);
            self.offsets.extend(counts.iter().scan(0, |end, count| {
                *end += count * width;
                Some(*end)
            }));
        }
        Ok(())
    }
}

/// It is filled in again for each call, so that its vectors are allocated once.
#[derive(Debug)]
pub(crate) struct Call {
    pub kind: Kind,
    pub datatype: Datatype,
    pub op: Op,
    pub root: u32,
    /// The lengths of the two buffers, or 0 for one that plays no part on this rank.
    pub input: usize,
    pub output: usize,
    pub input_blocks: Blocks,
    pub output_blocks: Blocks,
}

impl Call {
    pub fn refusal() -> Self {
        Self {
            kind: Kind::Refusal,
            datatype: Datatype::U8,
            op: Op::Sum,
            root: 0,
            input: 0,
            output: 0,
            input_blocks: Blocks::default(),
            output_blocks: Blocks::default(),
        }
    }

    /// After an error this is a refusal.
    #[inline]
    pub fn set(
        &mut self,
        collective: Collective<'_>,
        datatype: Datatype,
        (input, output): (usize, usize),
        (rank, size): (u32, u32),
    ) -> Result<()> {
        use Collective as C;
        (self.kind, self.op, self.root) = match collective {
            C::Barrier => (Kind::Barrier, Op::Sum, 0),
            C::Broadcast { root } => (Kind::Broadcast, Op::Sum, root),
            C::Reduce { op, root } => (Kind::Reduce, op, root),
            C::AllReduce { op } => (Kind::AllReduce, op, 0),
            C::Gather { root, .. } => (Kind::Gather, Op::Sum, root),
            C::Scatter { root, .. } => (Kind::Scatter, Op::Sum, root),
            C::AllGather { .. } => (Kind::AllGather, Op::Sum, 0),
            C::ReduceScatter { op, .. } => (Kind::ReduceScatter, op, 0),
            C::AllToAll { .. } => (Kind::AllToAll, Op::Sum, 0),
        };
        (self.datatype, self.input, self.output) = (datatype, input, output);
        match self.kind {
            Kind::Barrier => self.datatype = Datatype::U8,
            Kind::Gather if rank != self.root => self.output = 0,
            Kind::Scatter if rank != self.root => self.input = 0,
            _ => {}
        }
        self.input_blocks.clear();
        self.output_blocks.clear();
        self.check(collective, rank, size).map_err(|mistake| {
            let text = format!("{}: {mistake}", self.kind.name());
            *self = Self::refusal();
            Error::new(ErrorKind::InvalidArgument, text)
        })
    }

    /// Whether this rank's output buffer is written.
    pub fn writes_output(&self, rank: u32) -> bool {
        match self.kind {
            Kind::Broadcast => rank != self.root,
            Kind::Reduce => rank == self.root,
            _ => true,
        }
    }

    #[inline]
    fn check(&mut self, collective: Collective<'_>, rank: u32, size: u32) -> Result<(), String> {
        let (datatype, op, root) = (self.datatype, self.op, self.root);
        let (width, ranks) = (datatype.size(), size as usize);
        let (send, recv) = (("send", self.input), ("receive", self.output));
        ensure(root < size, || {
            format!("the root is {root}, but the ranks are 0 to {}", size - 1)
        })?;
        ensure(op.applies_to(datatype), || {
            format!("{op} is not defined for {datatype}; use an integer type")
        })?;
        for (name, bytes) in [send, recv] {
            ensure(bytes & (width - 1) == 0, || {
                format!("the {name} buffer's {bytes} bytes are not a whole number of {datatype}")
            })?;
        }
        let is_own_block = |(name, bytes): (&str, usize), blocks: &Blocks| {
            let (has, block) = (bytes / width, blocks.of(rank).len() / width);
            ensure(has == block, || {
                format!("the {name} buffer has {has} elements, but this rank's block has {block}")
            })
        };
        match collective {
            Collective::Barrier => ensure(send.1 == 0 && recv.1 == 0, || {
                "it takes no data; give empty buffers".to_owned()
            }),
            Collective::Broadcast { .. }
            | Collective::Reduce { .. }
            | Collective::AllReduce { .. } => ensure(send.1 == 0, || {
                "it works in the receive buffer; give an empty send buffer".to_owned()
            }),
            Collective::Gather { .. } | Collective::Scatter { .. } if rank != root => Ok(()),
            Collective::Gather { counts, .. } | Collective::AllGather { counts } => {
                self.output_blocks.divide(recv, counts, width, ranks)?;
                is_own_block(send, &self.output_blocks)
            }
            Collective::Scatter { counts, .. } | Collective::ReduceScatter { counts, .. } => {
                self.input_blocks.divide(send, counts, width, ranks)?;
                is_own_block(recv, &self.input_blocks)
            }
            Collective::AllToAll {
                send_counts,
                recv_counts,
            } => {
                self.input_blocks.divide(send, send_counts, width, ranks)?;
                self.output_blocks.divide(recv, recv_counts, width, ranks)?;
                let sent = self.input_blocks.of(rank).len() / width;
                let received = self.output_blocks.of(rank).len() / width;
                ensure(sent == received, || {
                    format!("this rank sends itself {sent} elements, but expects {received}")
                })
            }
        }
    }
}

#[inline]
fn ensure(holds: bool, mistake: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(mistake()) }
}
