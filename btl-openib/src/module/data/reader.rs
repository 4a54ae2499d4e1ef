//! RDMA reads of a peer's memory.
//!
//! They go on a connection's first lane. That has no shared receive queue, so closing can destroy
//! its queue pair at once, which fences the reads.

use std::collections::VecDeque;

use btl_core::{Conn, Event, Read, Sent};

use super::work::Work;
use crate::module::connection::{ConnectionTable, LaneRef};
use crate::module::regions::Regions;
use crate::module::side_table::SideTable;
use crate::verbs::{Operation, Segment, SendRequest};
use crate::wire::RegionKey;

/// A read that is with the device.
#[derive(Debug, Clone, Copy)]
struct PendingRead {
    token: u64,
    target: Segment,
    address: u64,
    rkey: u32,
    /// Soft-iWARP checks a key only when a read starts, and lends the pages to TCP rather than
    /// copying them. Reading one byte again afterwards shows that the source was valid throughout.
    needs_confirming: bool,
}

/// The reads of one connection.
struct ReadQueue {
    /// In the order in which they complete.
    pending: VecDeque<PendingRead>,
    limit: usize,
    confirm: bool,
}

impl ReadQueue {
    fn post(&mut self, table: &mut ConnectionTable, lane: LaneRef, read: PendingRead) {
        self.pending.push_back(read);
        let request = SendRequest {
            id: Work::Read { lane: lane.id }.id(),
            operation: Operation::Read {
                target: read.target,
                address: read.address,
                rkey: read.rkey,
            },
            signalled: true,
        };
        if let Err(fault) = table.post(lane, std::iter::once(request)) {
            table.post_failed(lane.conn, fault);
        }
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    queues: SideTable<Conn, ReadQueue>,
}

impl Reader {
    /// With `confirm`, the peer's device finishes a read whose source has been deregistered.
    pub(crate) fn add_connection(&mut self, conn: Conn, max_reads: u8, confirm: bool) {
        let queue = ReadQueue {
            pending: VecDeque::new(),
            limit: max_reads.into(),
            confirm,
        };
        self.queues.insert(conn, queue);
    }

    pub(super) fn remove_connection(&mut self, conn: Conn) {
        self.queues.remove(conn);
    }

    pub(crate) fn start(
        &mut self,
        table: &mut ConnectionTable,
        regions: &Regions,
        conn: Conn,
        read: Read,
    ) -> Sent {
        let queue = (self.queues.get_mut(conn)).filter(|queue| queue.pending.len() < queue.limit);
        let (Some(queue), Some(lane), Some(_)) =
            (queue, table.lane_at(conn, 0), table.working(conn))
        else {
            table.block(conn);
            return Sent::Busy;
        };
        let (token, len) = (read.token, read.target.len());
        let source = RegionKey::decode(&read.key)
            .and_then(|key| Some((key.locate(read.offset, len as u64)?, key.rkey())));
        match (source, regions.segment(read.region, read.target)) {
            (Some(_), Some(_)) if len == 0 => table.events().push(Event::ReadDone { conn, token }),
            (Some((address, rkey)), Some(target)) => {
                let pending = PendingRead {
                    token,
                    target,
                    address,
                    rkey,
                    needs_confirming: queue.confirm,
                };
                queue.post(table, lane, pending);
            }
            _ => table.events().push(Event::ReadRefused { conn, token }),
        }
        Sent::Yes
    }

    /// The oldest read on the lane has landed.
    pub(super) fn on_landed(&mut self, table: &mut ConnectionTable, lane: LaneRef) {
        let conn = lane.conn;
        let Some(queue) = self.queues.get_mut(conn) else {
            return;
        };
        match queue.pending.pop_front() {
            Some(read) if read.needs_confirming => {
                let confirmation = PendingRead {
                    target: read.target.prefix(1),
                    needs_confirming: false,
                    ..read
                };
                queue.post(table, lane, confirmation);
            }
            Some(PendingRead { token, .. }) => {
                table.events().push(Event::ReadDone { conn, token });
                table.unblock(conn);
            }
            None => {}
        }
    }
}
