//! Flushes: marking the sends so far, and finding out when they are confirmed.

use super::driver::Driver;
use crate::channel::{Channel, Covers, FlushMark};
use crate::error::Result;
use crate::message::Operation;
use crate::peers::Peers;
use crate::request::{Notify, Stage};
use crate::shared::Shared;
use crate::transports::Transports;

/// A flush that is an operation, so that it can wake its caller.
pub(super) struct Flush {
    operation: Operation,
    marks: Vec<FlushMark>,
    /// How many of the first are settled.
    settled: usize,
    is_over: bool,
}

impl Flush {
    /// Its operation and the peer that it has come to, unless it is over.
    pub fn awaited(&self) -> Option<(Operation, u32)> {
        Some((self.operation, self.marks.get(self.settled)?.peer()))
    }
}

pub(super) struct Flusher<'a> {
    peers: &'a mut Peers,
    transports: &'a mut Transports,
    shared: &'a mut Shared,
}

impl<'a> Flusher<'a> {
    pub fn new(
        (peers, transports, shared): (&'a mut Peers, &'a mut Transports, &'a mut Shared),
    ) -> Self {
        Self {
            peers,
            transports,
            shared,
        }
    }

    pub fn mark(&mut self, peer: u32, covers: Covers) -> Result<FlushMark> {
        let channel = self.peers.open(peer, self.shared)?;
        let mut mark = FlushMark::new(channel, covers, &mut self.shared.losses);
        self.request_confirmation(&mut mark);
        Ok(mark)
    }

    fn request_confirmation(&mut self, mark: &mut FlushMark) {
        let (peer, table) = (mark.peer(), self.peers.table_mut());
        if (table.get_current(peer)).is_some_and(|it| mark.poll_framed(it)) {
            let ask = |it: &mut Channel, _: &mut Shared| it.connection_mut().request_ack();
            self.peers.visit(peer, self.shared, ask);
            Driver::new(self.peers, self.transports, self.shared).drive();
        }
    }

    pub fn poll(&mut self, mark: &mut FlushMark) -> Option<Result<()>> {
        self.request_confirmation(mark);
        match self.peers.table().get(mark.peer()) {
            Some(channel) => mark.poll(channel, &mut self.shared.losses),
            // It was forgotten meanwhile, which it is only with no loss to report.
            None => Some(Ok(())),
        }
    }

    /// Starts a held operation that ends when every mark is settled.
    pub fn begin(&mut self, peers: &[u32], covers: Covers) -> Result<(Operation, Flush)> {
        let marks = peers.iter().map(|peer| self.mark(*peer, covers));
        let marks = marks.collect::<Result<_>>()?;
        let operation = (self.shared.requests).begin_send(Stage::Watching, Notify::Hold)?;
        let flush = Flush {
            operation,
            marks,
            settled: 0,
            is_over: false,
        };
        Ok((operation, flush))
    }

    /// Ends the flushes whose marks are all settled.
    pub fn review(&mut self, flushes: &mut [Flush]) {
        for flush in flushes.iter_mut().filter(|it| !it.is_over) {
            while (flush.marks.get_mut(flush.settled)).is_some_and(|it| self.is_settled(it)) {
                flush.settled += 1;
            }
            flush.is_over = flush.settled == flush.marks.len();
            if flush.is_over {
                self.shared.requests.end(flush.operation.slot, Ok(()));
            }
        }
    }

    fn is_settled(&mut self, mark: &mut FlushMark) -> bool {
        self.request_confirmation(mark);
        let channel = self.peers.table().get(mark.peer());
        channel.is_none_or(|channel| mark.is_settled(channel, &mut self.shared.losses))
    }

    /// The first error, if any. Only now do losses count as reported, since a caller has the result.
    pub fn report(&mut self, mut flush: Flush) -> Result<()> {
        let outcomes = flush.marks.iter_mut().filter_map(|mark| self.poll(mark));
        outcomes.fold(Ok(()), Result::and)
    }
}

/// Takes out the flush that this operation is, if it is one.
pub(super) fn remove(flushes: &mut Vec<Flush>, operation: Operation) -> Option<Flush> {
    let place = flushes.iter().position(|it| it.operation == operation)?;
    Some(flushes.swap_remove(place))
}
