//! Both ends of one-sided access to one peer, as the table of protocols sees them.

use super::access::{Access, Bulk, Prepared};
use super::origin::{self, Origin};
use super::target::{self, Target};
use crate::error::Result;
use crate::io::Io;
use crate::message::Operation;
use crate::protocol::context::{Context, TransferKind};
use crate::protocol::rendezvous::Keys;
use crate::region::Location;
use crate::request::{Notify, Stage};
use crate::wire::{Malformed, OneSided, PathSet};

#[derive(Default)]
pub(crate) struct Rma {
    origin: Origin,
    target: Target,
}

impl Rma {
    /// Queues an operation, or carries it out if the peer is our `own` endpoint.
    pub fn begin(
        &mut self,
        (at, access): (Location, Access<'_>),
        (notify, own): (Notify, bool),
        cx: &mut Context<'_>,
    ) -> Result<Operation> {
        self.origin.reserve()?;
        let mut access = Prepared::new(at, access, cx.pool)?;
        let (peer, len) = (cx.peer, access.request.len);
        let operation = (cx.requests).begin_send(Stage::Accessing { peer, len }, notify)?;
        if own {
            let (request, room) = (&access.request, access.into.len());
            let fetched = access.into.part(0, room).unwrap_or_default();
            let done = target::carry_out((request, len), access.payload.bytes(), fetched, cx);
            origin::report(operation.slot, request, done.err(), cx);
            access.payload.recycle(cx.pool);
        } else {
            self.origin.push(operation.slot, access);
        }
        Ok(operation)
    }

    /// An end that `is_leaving` has nothing of its own to finish, and can begin nothing more.
    pub fn on_frame(
        &mut self,
        (number, body): (u64, OneSided<'_>),
        is_leaving: bool,
        bulk: &mut Bulk<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        // Nothing can be answered after either end's goodbye, so the origin will see a failure.
        let close = cx.connection.close();
        let is_too_late = close.has_said_goodbye() || close.is_lingering();
        match body {
            OneSided::Access(..) | OneSided::LongAccess(..) | OneSided::Grant(..)
                if is_too_late => {}
            // Each answer would put its goodbye off, for as long as the peer went on asking.
            OneSided::Access(..) | OneSided::LongAccess(..) if is_leaving => {}
            OneSided::Access(request, payload) => {
                self.target.handle_short((number, &request, payload), cx)?;
            }
            OneSided::LongAccess(request, keys) => {
                let keys = Keys::new(request.start, keys);
                self.target.settle(bulk);
                (self.target).handle_long((number, &request, keys), bulk, cx)?;
            }
            OneSided::Reply(reply, bytes) => {
                self.origin.settle(bulk, cx);
                self.origin.handle_reply((reply, bytes), bulk, cx)?;
            }
            OneSided::Grant(reply, keys) => {
                let keys = Keys::new(reply.revision, keys);
                (self.origin).handle_grant((number, reply.request), keys, bulk, cx)?;
            }
        }
        cx.connection.paths_mut().note_message();
        Ok(())
    }

    /// Ends the long transfers that are over.
    fn settle(&mut self, bulk: &mut Bulk<'_>, cx: &mut Context<'_>) {
        self.origin.settle(bulk, cx);
        self.target.settle(bulk);
    }

    /// Sends the answers that the peer is owed, and then our own requests.
    pub fn transmit(&mut self, bulk: &mut Bulk<'_>, cx: &mut Context<'_>, io: &mut dyn Io) {
        self.settle(bulk, cx);
        if !cx.connection.close().has_said_goodbye() {
            self.target.transmit(bulk, cx, io);
            self.origin.transmit(bulk, cx, io);
        }
    }

    /// Drops the transfers of one kind, and returns the operations that the caller must now fail.
    /// The rendezvous of that kind must be aborted next.
    pub fn abort(
        &mut self,
        scope: TransferKind,
        bulk: &mut Bulk<'_>,
        cx: &mut Context<'_>,
    ) -> Vec<u32> {
        self.settle(bulk, cx);
        self.target.abort(scope);
        self.origin.abort(scope, cx)
    }

    /// The same for the operations that would touch their callers' memory, while the stream goes on.
    pub fn let_go_of_buffers(&mut self, bulk: &mut Bulk<'_>, cx: &mut Context<'_>) -> Vec<u32> {
        self.settle(bulk, cx);
        self.origin.let_go_of_buffers()
    }

    /// See [`Target::revoke`].
    pub fn revoke(
        &mut self,
        how: (u64, bool),
        bulk: &mut Bulk<'_>,
        cx: &mut Context<'_>,
    ) -> Option<PathSet> {
        self.target.revoke(how, bulk, cx)
    }

    pub fn is_idle(&self) -> bool {
        self.origin.is_idle() && self.target.is_idle()
    }

    /// Whether any operation of ours is unfinished.
    pub fn is_awaited(&self) -> bool {
        !self.origin.is_idle()
    }

    /// Whether a frame waits to be sent.
    pub fn has_unsent(&self) -> bool {
        self.origin.has_queued() || self.target.has_answers()
    }

    /// A point for [`has_passed`](Self::has_passed), behind every operation so far.
    pub fn mark(&self) -> u64 {
        self.origin.mark()
    }

    pub fn has_passed(&self, mark: u64) -> bool {
        self.origin.has_passed(mark)
    }
}
