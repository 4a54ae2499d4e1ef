//! The request behind each token that bml has been given.

use std::ops::{Index, IndexMut};

use bml::Operation;

use super::request::Request;
use crate::errno::Errno;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It ends, or has ended, as bml says.
    Normal,
    /// It has ended with this error, whatever bml says.
    Failed(Errno),
    /// A receive that names a finished peer. bml does not have it, and only `fi_cancel` ends it.
    Parked,
    /// The endpoint was closed before it ended, so it gets no entry.
    Dropped,
    /// The record is not in use, and this is the next such.
    Free(u32),
}

/// What becomes of a receive that fails because its peer has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfPeerFinishes {
    Fail,
    Park,
    /// `fi_cancel` came after bml had matched or ended it.
    Cancel,
}

/// Plain data, so that the fast path has nothing to drop.
#[derive(Clone, Copy)]
pub struct Record {
    pub request: Request,
    /// What bml calls it, if bml was given it.
    pub operation: Operation,
    pub status: Status,
    pub if_peer_finishes: IfPeerFinishes,
    /// Its entry is in a CQ, and no later one may pass it.
    pub keeps_its_place: bool,
    /// The key of what a send or an access holds, or of the multi-receive buffer that a receive is a
    /// part of.
    pub attachment: Option<u32>,
}

/// Names no operation.
pub const NO_OPERATION: Operation = Operation::from_bits(0);

impl Record {
    #[inline]
    pub fn new(request: Request, operation: Operation) -> Self {
        Self {
            request,
            operation,
            status: Status::Normal,
            if_peer_finishes: IfPeerFinishes::Fail,
            keeps_its_place: false,
            attachment: None,
        }
    }
}

/// A slab whose entries are written in place. `slab::Slab` copies a new entry as a block, which
/// stalls the processor while the stores that built it are still under way.
#[derive(Default)]
pub struct Records {
    records: Vec<Record>,
    /// The first free record, or the length if there is none.
    free: u32,
}

impl Records {
    /// The token that the next [`insert`](Self::insert) gives.
    #[inline]
    pub fn next_token(&self) -> u64 {
        self.free.into()
    }

    #[inline(always)]
    pub fn insert(&mut self, record: Record) -> u64 {
        let token = self.next_token();
        loop {
            if let Some(place) = self.records.get_mut(token as usize)
                && let Status::Free(next) = place.status
            {
                (*place, self.free) = (record, next);
                return token;
            }
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        assert_eq!(
            self.free as usize,
            self.records.len(),
            "a record was freed twice"
        );
        self.records.push(Record {
            status: Status::Free(self.free + 1),
            ..Record::new(Request::new(0, 0, false, false), NO_OPERATION)
        });
    }

    #[inline(always)]
    pub fn remove(&mut self, token: u64) {
        self[token].status = Status::Free(self.free);
        self.free = token as u32;
    }

    /// Those in use, with their tokens.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut Record)> {
        ((0..).zip(&mut self.records)).filter(|(_, it)| !matches!(it.status, Status::Free(_)))
    }
}

impl Index<u64> for Records {
    type Output = Record;

    #[inline(always)]
    fn index(&self, token: u64) -> &Record {
        &self.records[token as usize]
    }
}

impl IndexMut<u64> for Records {
    #[inline(always)]
    fn index_mut(&mut self, token: u64) -> &mut Record {
        &mut self.records[token as usize]
    }
}
