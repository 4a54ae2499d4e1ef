//! The lanes of closed connections, until the device has finished with them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use btl_core::Fault;

use super::connection::{ConnectionTable, Lane, LaneId};
use super::cq_progress::{CqProgress, Watermark};
use super::data::DataPath;

/// How long a stopped queue pair gets to flush, on devices that never say that it has.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(20);

/// How far a closed lane has got. One without a shared receive queue skips the middle two.
#[derive(Debug, Clone, Copy)]
enum Drain {
    /// Not stopped yet, because that would block until its iWARP request is answered.
    Deferred,
    /// Stopped. The device may still take a shared buffer for it, until this time.
    Flushing(Instant),
    /// Its last completions are queued. Destroying it now could discard them, with their buffers.
    Emptying(Watermark),
    /// Its queue pair is gone. Its id cannot be reused while completions that name it are queued.
    Destroyed(Watermark),
}

#[derive(Default)]
pub(crate) struct Teardown {
    lanes: BTreeMap<LaneId, (Lane, Drain)>,
}

impl Teardown {
    /// Takes a lane of a connection that is being closed. No read on it writes memory afterwards.
    pub(crate) fn add(&mut self, mut lane: Lane, table: &mut ConnectionTable, cqs: CqProgress) {
        let drain = stop(&mut lane, table, cqs);
        self.lanes.insert(lane.id(), (lane, drain));
    }

    /// The lane with this id, if it still gets events from the connection manager.
    pub(crate) fn deferred_lane(&mut self, id: LaneId) -> Option<&mut Lane> {
        match self.lanes.get_mut(&id)? {
            (lane, Drain::Deferred) => Some(lane),
            _ => None,
        }
    }

    /// The device says that the lane will take no more shared buffers.
    pub(crate) fn on_last_receive(&mut self, id: LaneId, cqs: CqProgress) {
        if let Some((_, drain @ Drain::Flushing(_))) = self.lanes.get_mut(&id) {
            *drain = Drain::Emptying(cqs.watermark());
        }
    }

    /// Takes each lane a step further. An error is the module's.
    pub(crate) fn advance(
        &mut self,
        table: &mut ConnectionTable,
        data: &mut DataPath,
    ) -> Result<(), Fault> {
        if self.lanes.is_empty() {
            return Ok(());
        }
        let (cqs, mut outcome) = (data.progress(), Ok(()));
        self.lanes.retain(|&id, (lane, drain)| {
            *drain = match *drain {
                Drain::Deferred => stop(lane, table, cqs),
                Drain::Flushing(end) if Instant::now() >= end => Drain::Emptying(cqs.watermark()),
                Drain::Emptying(mark) if cqs.passed(mark) => destroy(lane, table, cqs),
                Drain::Destroyed(mark) if cqs.passed(mark) => {
                    table.free_lane_id(id);
                    if let (Ok(()), Err(fault)) = (&outcome, data.release_lane(id)) {
                        outcome = Err(fault);
                    }
                    return false;
                }
                waiting => waiting,
            };
            true
        });
        data.offer_freed_buffers(table);
        outcome
    }

    /// Whether a lane waits for something that the module's descriptor will not show.
    pub(crate) fn needs_polling(&self) -> bool {
        self.lanes.values().any(|(lane, _)| !lane.awaits_reply())
    }

    pub(crate) fn awaits_reply(&self) -> bool {
        self.lanes.values().any(|(lane, _)| lane.awaits_reply())
    }

    /// Destroys every lane without draining it. Those that would block are left to a thread.
    pub(crate) fn clear(&mut self) {
        let lanes = std::mem::take(&mut self.lanes).into_values();
        let (blocking, rest): (Vec<_>, Vec<_>) =
            lanes.map(|(lane, _)| lane).partition(Lane::awaits_reply);
        rest.into_iter().for_each(Lane::discard);
        if !blocking.is_empty() {
            // If no thread can be started they are dropped here, which blocks instead.
            let _ = bml_host::spawn("bml-iwarp", move || {
                blocking.into_iter().for_each(Lane::discard);
            });
        }
    }
}

fn stop(lane: &mut Lane, table: &mut ConnectionTable, cqs: CqProgress) -> Drain {
    if lane.awaits_reply() {
        return Drain::Deferred;
    }
    lane.stop();
    match lane.has_shared_queue() {
        true => Drain::Flushing(Instant::now() + FLUSH_TIMEOUT),
        false => destroy(lane, table, cqs),
    }
}

fn destroy(lane: &mut Lane, table: &mut ConnectionTable, cqs: CqProgress) -> Drain {
    if let Some(number) = lane.destroy_qp() {
        table.forget_qp(number);
    }
    Drain::Destroyed(cqs.watermark())
}
