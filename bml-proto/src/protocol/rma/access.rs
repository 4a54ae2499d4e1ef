//! An operation as its caller gives it, and as it waits to be sent.

use crate::buffer::{Incoming, Outgoing, Tenure};
use crate::connection::Connection;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Pool;
use crate::protocol::rendezvous::{Fetches, Offers};
use crate::region::{AtomicOp, Location, Update};
use crate::wire::{Request, Verb};

/// The most that the elements of one atomic may take.
pub const MOST_ATOMIC_BYTES: usize = 64 << 10;
/// An origin has no more short requests unanswered, which bounds the target's queue of replies.
pub(super) const MOST_UNANSWERED: usize = 4096;
/// The same for the bytes that they fetch.
pub(super) const MOST_FETCHING: usize = 1 << 20;
/// The same for long transfers.
pub(super) const MOST_LONG: usize = 64;

/// How many bytes of a short operation go in one frame. Both ends can then work on it at once, and
/// in cache. It is whole cache lines, so that every copy is as aligned as the buffers are.
pub(super) fn part_len(connection: &Connection, header: usize) -> usize {
    (connection.longest_body() - header).min(64 << 10) & !63
}

/// A one-sided operation.
#[derive(Debug, Clone, Copy)]
pub enum Access<'a> {
    /// Writes bytes that are lent until it ends.
    Put(Outgoing),
    /// Writes bytes that are copied at once.
    PutCopy(&'a [u8]),
    /// Fills the buffer.
    Get(Incoming),
    /// Updates elements, each atomically. The operands are copied at once.
    Atomic {
        /// What to do to each.
        update: Update,
        /// How many there are.
        count: usize,
        /// One for each, unless it is a load.
        operands: &'a [u8],
        /// For a compare-and-swap, what each must be.
        expected: &'a [u8],
        /// Room for the old values.
        fetched: Option<Incoming>,
    },
    /// Tells the region's owner of an earlier put of this length, with a word of data.
    Notice {
        /// The put's length.
        len: u64,
        /// The word.
        data: u64,
    },
}

/// The rendezvous that carry the long transfers.
pub(crate) struct Bulk<'a> {
    pub offers: &'a mut Offers,
    pub fetches: &'a mut Fetches,
}

/// What follows the requests of an operation.
pub(super) enum Payload {
    Lent(Outgoing),
    Copied(Vec<u8>),
}

impl Payload {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Lent(buffer) => buffer.bytes(),
            Self::Copied(bytes) => bytes,
        }
    }

    pub fn recycle(self, pool: &mut Pool) {
        if let Self::Copied(bytes) = self {
            pool.give(bytes);
        }
    }
}

/// An operation that has been checked, and needs nothing of its caller but lent buffers.
pub(super) struct Prepared {
    pub request: Request,
    pub payload: Payload,
    /// Empty unless it fetches.
    pub into: Incoming,
}

impl Prepared {
    pub fn new(at: Location, access: Access<'_>, pool: &mut Pool) -> Result<Self> {
        let nothing = Payload::Copied(Vec::new());
        let (verb, len, payload, into) = match access {
            Access::Put(from) => (Verb::Put, from.bytes().len(), Payload::Lent(from), None),
            Access::PutCopy(bytes) => {
                let copy = Payload::Copied(pool.copy(bytes));
                (Verb::Put, bytes.len(), copy, None)
            }
            Access::Get(into) => (Verb::Get, into.len(), nothing, Some(into)),
            Access::Notice { len, data } => {
                let data = Payload::Copied(pool.copy(&data.to_le_bytes()));
                (Verb::Notice, len as usize, data, None)
            }
            Access::Atomic {
                update,
                count,
                operands,
                expected,
                fetched,
            } => {
                let len = check_atomic(update, count, [operands, expected], fetched)?;
                let operands = interleave(update, [operands, expected], pool);
                let verb = Verb::Atomic(update, fetched.is_some());
                (verb, len, Payload::Copied(operands), fetched)
            }
        };
        let request = Request {
            verb,
            at,
            len: len as u64,
            start: 0,
        };
        Ok(Self {
            request,
            payload,
            into: into.unwrap_or_else(Incoming::empty),
        })
    }

    /// Whether it would still read or write its caller's memory.
    pub fn borrows(&self) -> bool {
        matches!(&self.payload, Payload::Lent(from) if from.tenure() != Tenure::Owned)
            || self.into.len() > 0
    }
}

/// Returns the length of the elements.
fn check_atomic(
    update: Update,
    count: usize,
    operands: [&[u8]; 2],
    fetched: Option<Incoming>,
) -> Result<usize> {
    let len = count.saturating_mul(update.datatype().size());
    let expected_len = |index| len * usize::from(index < update.op().operands());
    let fault = if len > MOST_ATOMIC_BYTES {
        format!("an atomic takes at most {MOST_ATOMIC_BYTES} bytes of elements; split it")
    } else if (0..2).any(|index| operands[index].len() != expected_len(index)) {
        format!("{:?} has the wrong number of operands", update.op())
    } else if fetched.is_some_and(|it| it.len() != len) {
        format!("the old values of this atomic need a buffer of {len} bytes")
    } else if update.op() == AtomicOp::Load && fetched.is_none() {
        "an atomic load needs a buffer for its values".to_owned()
    } else {
        return Ok(len);
    };
    Err(Error::new(ErrorKind::InvalidArgument, fault))
}

/// Each element's operands in turn, so that they can be cut between any two elements.
fn interleave(update: Update, [operands, expected]: [&[u8]; 2], pool: &mut Pool) -> Vec<u8> {
    if expected.is_empty() {
        return pool.copy(operands);
    }
    let (size, mut both) = (update.datatype().size(), pool.take(2 * operands.len()));
    for (operand, expected) in operands.chunks(size).zip(expected.chunks(size)) {
        both.extend_from_slice(operand);
        both.extend_from_slice(expected);
    }
    both
}
