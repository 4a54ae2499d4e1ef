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
    /// Those still to be confirmed, the first last.
    marks: Vec<FlushMark>,
    result: Result<()>,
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

    /// Starts a held operation that ends when every mark is confirmed, with the first error if any.
    pub fn begin(&mut self, peers: &[u32], covers: Covers) -> Result<(Operation, Flush)> {
        let marks = peers.iter().rev().map(|peer| self.mark(*peer, covers));
        let marks = marks.collect::<Result<_>>()?;
        let operation = (self.shared.requests).begin_send(Stage::Watching, Notify::Hold)?;
        let flush = Flush {
            operation,
            marks,
            result: Ok(()),
        };
        Ok((operation, flush))
    }

    /// Ends the flushes that are over, and forgets those that were cancelled.
    pub fn review(&mut self, flushes: &mut Vec<Flush>) {
        flushes.retain_mut(|flush| {
            if self.shared.requests.has_ended(flush.operation) {
                return false;
            }
            while let Some(outcome) = flush.marks.last_mut().and_then(|it| self.poll(it)) {
                flush.marks.pop();
                flush.result = flush.result.clone().and(outcome);
            }
            if flush.marks.is_empty() {
                (self.shared.requests).end(flush.operation.slot, flush.result.clone());
            }
            !flush.marks.is_empty()
        });
    }
}
