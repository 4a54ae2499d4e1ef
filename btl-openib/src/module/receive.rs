//! Taking completions, delivering frames, and posting their buffers again.

use std::time::{Duration, Instant};

use btl_core::{Conn, Event, Fault, Sink};

use super::PortModule;
use super::completions::Work;
use super::connection::Role;
use super::lane::Stage;
use super::resources::Receiver;
use crate::credit::Overdraft;
use crate::verbs::Completion;
use crate::wire::Header;

/// A loan of credits that is not spent in this time goes back.
const LOAN_TERM: Duration = Duration::from_millis(10);

impl PortModule {
    /// Handles a batch of completions, and says whether it delivered anything.
    pub(super) fn take_completions(&mut self, sink: &mut dyn Sink) -> bool {
        if self.failed {
            return false;
        }
        let (batch, count) = match self.resources.completions.take() {
            Ok(taken) => taken,
            Err(fault) => {
                self.fail_module(fault);
                return false;
            }
        };
        let mut delivered = false;
        for completion in &batch[..count] {
            delivered |= self.on_completion(completion, sink);
        }
        self.resources.completions.put_back(batch);
        if count > 0 {
            self.replenish();
            self.wake_starved();
        }
        delivered
    }

    fn on_completion(&mut self, completion: &Completion, sink: &mut dyn Sink) -> bool {
        let Some(work) = Work::from_id(completion.id()) else {
            return false;
        };
        let slot = match work {
            Work::SharedReceive { place, buffer } => {
                if let Some(shared) = self.resources.shared(place) {
                    shared.completed(buffer);
                }
                let slot = self.lane_of_qp.get(&completion.qp_number()).copied();
                slot.filter(|&slot| self.lanes[slot].place == place)
            }
            Work::Send { lane, .. }
            | Work::Read { lane }
            | Work::Probe { lane }
            | Work::Receive { lane, .. } => Some(lane),
        };
        // A closed lane gives its own buffers back all at once, when it is dismantled.
        let Some((slot, conn)) = slot.and_then(|slot| Some((slot, self.lanes.get(slot)?.conn?)))
        else {
            return false;
        };
        if self.conns[conn.0 as usize].is_broken() {
            return false;
        }
        if !completion.succeeded() {
            // A request that fails can flush its lane, long before the connection manager says why.
            if !(completion.flushed() && matches!(self.lanes[slot].stage, Stage::Dialling)) {
                self.on_failed_completion(conn, work, completion);
            }
            return false;
        }
        match work {
            Work::Send { number, .. } => self.on_sent(conn, slot, number),
            Work::Read { .. } => self.on_read(conn),
            Work::Probe { .. } => self.on_probe_returned(conn, slot),
            Work::Receive { buffer, .. } => {
                self.lanes[slot].used.push(buffer);
                return self.on_receive(conn, slot, buffer, completion.len(), sink);
            }
            Work::SharedReceive { buffer, .. } => {
                return self.on_receive(conn, slot, buffer, completion.len(), sink);
            }
        }
        false
    }

    #[cold]
    fn on_failed_completion(&mut self, conn: Conn, work: Work, completion: &Completion) {
        if completion.flushed() {
            return self.stopped(conn);
        }
        let what = match work {
            Work::Send { .. } => "send",
            Work::Read { .. } | Work::Probe { .. } => "read",
            Work::Receive { .. } | Work::SharedReceive { .. } => "receive",
        };
        self.fail(
            conn,
            Fault::failed(format_args!("RDMA {what}: {}", completion.status())),
        );
    }

    fn on_receive(
        &mut self,
        conn: Conn,
        slot: usize,
        buffer: u32,
        len: usize,
        sink: &mut dyn Sink,
    ) -> bool {
        let connection = &mut self.conns[conn.0 as usize];
        let place = self.lanes[slot].place;
        let message = self.resources.receivers[place].pool().bytes(buffer, len);
        let formed = connection.connected
            || (matches!(connection.role, Role::Listened(_))
                && connection.slots().count() == connection.width);
        let accounted = Header::decode(message)
            .filter(|(_, frame)| formed && (place == 0 || !frame.is_empty()))
            .ok_or(Overdraft)
            .and_then(|(header, frame)| {
                let lane = (!frame.is_empty()).then_some(place);
                connection
                    .ledger
                    .receive(lane, &header)
                    .map(|()| (header, frame))
            });
        let Ok((header, frame)) = accounted else {
            self.fail(
                conn,
                Fault::failed("the peer broke the flow-control protocol"),
            );
            return false;
        };

        self.touched.insert(conn);
        if !std::mem::replace(&mut connection.connected, true) {
            self.events.push_back(Event::Connected(conn));
            connection.unblock(conn, &mut self.events);
        }
        if header.granted > 0 {
            connection.unblock(conn, &mut self.events);
            if connection.ledger.has_borrowed() {
                connection.borrowed_at = Some(Instant::now());
                self.borrowers.insert(conn);
            }
        }
        if frame.is_empty() {
            return false;
        }
        while let Some(event) = self.events.pop_front() {
            sink.event(event);
        }
        sink.frame(conn, frame);
        true
    }

    /// Posts the used buffers again, and only then turns them into credits.
    fn replenish(&mut self) {
        let Some(pd) = &self.resources.pd else { return };
        let posted = self
            .resources
            .receivers
            .iter_mut()
            .try_for_each(|receiver| match receiver {
                Receiver::Shared(shared) => shared.replenish(&self.port, pd),
                Receiver::PerPeer(_) => Ok(()),
            });
        if let Err(fault) = posted {
            return self.fail_module(fault);
        }
        while let Some(conn) = self.touched.pop() {
            if let Err(fault) = self.replenish_connection(conn) {
                self.post_failed(conn, fault);
            }
        }
        self.lend();
    }

    fn replenish_connection(&mut self, conn: Conn) -> Result<(), Fault> {
        let Some(connection) = self.conns.get_mut(conn.0 as usize).filter(|c| c.works()) else {
            return Ok(());
        };
        connection.ledger.reposted();
        connection.peer_wants |= connection.ledger.take_wanted();
        for slot in connection.slots() {
            let lane = &mut self.lanes[slot];
            match &mut self.resources.receivers[lane.place] {
                Receiver::PerPeer(pool) => lane.post_used(slot, pool)?,
                Receiver::Shared(shared) => {
                    if let Some(supply) = &mut shared.supply {
                        supply.repay(connection.ledger.take_repaid(lane.place));
                        if connection.peer_wants & 1 << lane.place != 0 {
                            shared.waiting.insert(conn);
                        }
                    }
                }
            }
        }
        self.talkative.insert(conn);
        Ok(())
    }

    /// Lends spare shared buffers to the connections that asked, in turn.
    pub(super) fn lend(&mut self) {
        for (place, receiver) in self.resources.receivers.iter_mut().enumerate() {
            let Receiver::Shared(shared) = receiver else {
                continue;
            };
            let Some(supply) = &mut shared.supply else {
                continue;
            };
            // One that has no room now comes back here when its next frame or note arrives.
            while supply.spare() > 0
                && let Some(conn) = shared.waiting.pop()
            {
                if let Some(connection) = self.conns.get_mut(conn.0 as usize)
                    && connection.works()
                    && connection.peer_wants & 1 << place != 0
                    && let room @ 1.. = connection.ledger.room(place)
                {
                    connection.peer_wants &= !(1 << place);
                    connection.ledger.lend(place, supply.lend(room));
                    shared.dry_since = None;
                    self.talkative.insert(conn);
                }
            }
        }
    }

    pub(super) fn relieve_shared_queues(&mut self) {
        if self.resources.awaits_relief() {
            match self.resources.relieve(&self.port) {
                Ok(()) => self.lend(),
                Err(fault) => self.fail_module(fault),
            }
        }
    }

    pub(super) fn return_idle_loans(&mut self) {
        for _ in 0..self.borrowers.len() {
            if let Some(conn) = self.borrowers.pop()
                && let Some(connection) = self.conns.get_mut(conn.0 as usize)
                && connection.works()
                && connection.ledger.has_borrowed()
            {
                if connection
                    .borrowed_at
                    .is_some_and(|at| at.elapsed() < LOAN_TERM)
                {
                    self.borrowers.insert(conn);
                } else {
                    connection.ledger.return_loans();
                    self.talkative.insert(conn);
                }
            }
        }
    }
}
