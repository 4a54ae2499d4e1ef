//! A libfabric endpoint: a [`bml::Endpoint`], and what libfabric must be told of each operation.

mod ending;
mod inject;
mod multi;
mod receive;
mod send;

use std::collections::HashMap;
use std::sync::Arc;

use bml::{Card, Claim, Completion, Endpoint, Operation, Peer};
use libc::iovec;
use slab::Slab;

use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::offer;
use crate::outlets::{Binding, Entry, Outlets};
use ending::Endings;
use inject::Injects;
use multi::MultiReceives;
pub use receive::Receive;
use send::Kept;
pub use send::Transmit;

/// One direction of an endpoint.
#[derive(Default)]
pub struct Side {
    pub binding: Binding,
    /// The flags of the calls that take none.
    pub defaults: u64,
}

/// An operation that the engine has not finished. Its key is its token.
struct Pending {
    operation: Operation,
    context: Context,
    /// The flags of its completion.
    flags: u64,
    report: bool,
    work: Work,
}

enum Work {
    Send(Option<Box<Kept>>),
    Receive {
        buffer: usize,
        room: usize,
        /// The multi-receive buffer that this is a part of.
        shared: Option<usize>,
        /// It names a peer, and is not for a claimed message.
        directed: bool,
        /// `fi_cancel` came after bml had ended it, or matched it.
        unwanted: bool,
    },
}

pub struct Port {
    /// First, so that it closes before the copies that it sends from are dropped.
    pub endpoint: Arc<Endpoint>,
    pub table: Option<usize>,
    pub tx: Side,
    pub rx: Side,
    /// A multi-receive buffer is released when it has less room than this.
    pub least_room: usize,
    caps: u64,
    enabled: bool,
    /// By index in the address vector.
    peers: Vec<Option<Peer>>,
    pending: Slab<Pending>,
    completions: Vec<Completion>,
    claims: HashMap<Context, Claim>,
    multi: MultiReceives,
    /// Sends that have left, and complete once the peer confirms them.
    confirming: Vec<send::Confirming>,
    injects: Injects,
    endings: Endings,
    /// The cost of the copies that unfinished sends own.
    copied: usize,
    /// The last copy that was finished with, for the next.
    spare: Vec<u8>,
}

impl Port {
    pub fn new(endpoint: Endpoint, caps: u64) -> Self {
        let endpoint = Arc::new(endpoint);
        Self {
            injects: Injects::new(Arc::clone(&endpoint)),
            endings: Endings::default(),
            endpoint,
            table: None,
            tx: Side::default(),
            rx: Side::default(),
            least_room: multi::LEAST_ROOM,
            caps: offer::with_implied(caps),
            enabled: false,
            peers: Vec::new(),
            pending: Slab::new(),
            completions: Vec::new(),
            claims: HashMap::new(),
            multi: MultiReceives::default(),
            confirming: Vec::new(),
            copied: 0,
            spare: Vec::new(),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn enable(&mut self) -> Result<()> {
        require(self.table.is_some(), FI_ENOAV)?;
        for (direction, side) in [(FI_SEND, &self.tx), (FI_RECV, &self.rx)] {
            let bound = side.binding.queue.or(side.binding.counter).is_some();
            require(bound || self.caps & direction == 0, FI_ENOCQ)?;
        }
        self.enabled = true;
        Ok(())
    }

    pub fn learn(&mut self, index: usize, card: &Card) -> Result<()> {
        self.peers.resize(self.peers.len().max(index + 1), None);
        let peer = self.endpoint.add_peer(card)?;
        self.peers[index] = Some(peer);
        if *card == self.endpoint.card() {
            self.endings.excuse(peer);
        }
        Ok(())
    }

    pub fn forget(&mut self, index: usize) {
        if let Some(peer) = self.peers.get_mut(index) {
            *peer = None;
        }
    }

    #[inline]
    fn peer(&self, address: u64) -> Result<Peer> {
        let known = usize::try_from(address).ok();
        (known.and_then(|index| *self.peers.get(index)?)).ok_or(Errno(FI_EINVAL))
    }

    /// Checks that an operation in this direction may start.
    #[inline]
    fn admit(&self, direction: u64) -> Result<()> {
        require(self.enabled, FI_EOPBADSTATE)?;
        require(self.caps & direction != 0, FI_EOPNOTSUPP)
    }

    /// Asks for the operation with this context to end. It may be too late for that.
    pub fn cancel(&mut self, outlets: &mut Outlets, context: Context) {
        if self.cancel_waiting(outlets, context) || self.cancel_parked(outlets, context) {
            return;
        }
        for (_, pending) in (self.pending.iter_mut()).filter(|(_, it)| it.context == context) {
            if self.endpoint.cancel(pending.operation) {
                return;
            }
            if let Work::Receive { unwanted, .. } = &mut pending.work {
                *unwanted = true;
            }
        }
    }

    #[inline]
    pub fn progress(&mut self, outlets: &mut Outlets) {
        if self.multi.is_waiting() {
            self.place_messages(outlets);
        }
        if self.endpoint.poll(&mut self.completions) > 0 {
            let mut completions = std::mem::take(&mut self.completions);
            for completion in completions.drain(..) {
                self.finish(outlets, completion);
            }
            self.completions = completions;
        }
        if self.is_confirming() {
            self.collect_confirmations(outlets);
        }
    }

    #[inline]
    fn finish(&mut self, outlets: &mut Outlets, completion: Completion) {
        let pending = self.pending.remove(completion.token as usize);
        let mut entry = Entry::new(pending.context, pending.flags);
        let message = match completion.result {
            Ok(message) => message,
            Err(error) => {
                let message = error.message();
                entry.error = self.failure(&pending.work, error);
                if entry.error.is_none() {
                    return self.park(entry);
                }
                message
            }
        };
        match pending.work {
            Work::Send(None) => outlets.complete(&self.tx.binding, entry, pending.report),
            Work::Send(Some(kept)) => self.finish_kept(outlets, entry, pending.report, *kept),
            Work::Receive {
                buffer,
                room,
                shared,
                ..
            } => {
                entry.buffer = buffer;
                entry = message.map_or(entry, |message| entry.about(message, room));
                let released = shared.is_some_and(|key| self.multi.end_part(key));
                if released {
                    entry.flags |= FI_MULTI_RECV;
                }
                outlets.complete(&self.rx.binding, entry, pending.report || released);
            }
        }
    }

    /// The error of an operation that bml has failed, or `None` for a receive that stays posted.
    #[cold]
    fn failure(&mut self, work: &Work, error: bml::Error) -> Option<Errno> {
        match *work {
            Work::Receive {
                directed: true,
                unwanted,
                ..
            } if self.has_finished(&error) => unwanted.then_some(Errno(FI_ECANCELED)),
            _ => Some(self.report(error)),
        }
    }
}

/// Open MPI 4.1 can pass `MPI_BOTTOM`, which is null, as the start of a message.
#[inline]
fn check_parts(parts: &[iovec]) -> Result<()> {
    let possible = |part: &iovec| {
        part.iov_len == 0 || (!part.iov_base.is_null() && isize::try_from(part.iov_len).is_ok())
    };
    require(parts.iter().all(possible), FI_EINVAL)
}

/// The completion flag for a message with or without a tag.
#[inline]
fn kind_of(tagged: bool) -> u64 {
    if tagged { FI_TAGGED } else { FI_MSG }
}
