//! How connections fail and close, and how the module shuts down.

use std::time::{Duration, Instant};

use btl_core::{Conn, Event, Fault, FaultKind};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::connection::{Failure, Role};
use super::lane::{Lane, Stage};
use super::resources::Resources;
use super::{PortModule, TICK, dialler};
use crate::verbs::forget_removed_devices;

/// When one lane stops, the others have this long to deliver what is on its way.
const STRAGGLERS: Duration = Duration::from_millis(20);
/// How long a stopped queue pair gets to flush, on devices that never say that it has.
const FLUSH: Duration = Duration::from_millis(20);
/// How long a shutdown waits for the answers to iWARP requests.
const LAST_ANSWERS: Duration = Duration::from_millis(500);

impl PortModule {
    /// A connection has failed for a known reason.
    pub(super) fn fail(&mut self, conn: Conn, fault: Fault) {
        self.begin_failure(conn, fault, true);
    }

    /// A lane was disconnected or flushed. That is all that a peer's orderly close looks like.
    pub(super) fn stopped(&mut self, conn: Conn) {
        if self.conns[conn.0 as usize].failure.is_none() {
            self.begin_failure(conn, Fault::failed("the peer disconnected"), false);
        }
    }

    /// Some drivers refuse to post once the peer has disconnected, so frames may still be coming.
    pub(super) fn post_failed(&mut self, conn: Conn, fault: Fault) {
        self.begin_failure(conn, fault, false);
    }

    #[cold]
    fn begin_failure(&mut self, conn: Conn, fault: Fault, explained: bool) {
        let grace = Instant::now()
            + if explained {
                Duration::ZERO
            } else {
                STRAGGLERS
            };
        let connection = &mut self.conns[conn.0 as usize];
        // The far end hung up while the lanes were forming, so the path itself works.
        let fault = match explained || connection.connected {
            true => fault,
            false => Fault::new(FaultKind::Interrupted, fault),
        };
        match &mut connection.failure {
            Some(failure) if explained && !failure.explained => {
                (failure.fault, failure.explained, failure.grace) = (fault, true, grace);
            }
            Some(_) => {}
            none => {
                *none = Some(Failure {
                    fault,
                    explained,
                    grace,
                    last_frames: None,
                    reported: false,
                });
                self.failing.insert(conn);
            }
        }
    }

    /// Reports each failed connection, once the frames that reached it have been delivered.
    pub(super) fn report_failures(&mut self) {
        for _ in 0..self.failing.len() {
            let Some(conn) = self.failing.pop() else {
                break;
            };
            let Some(connection) = self.conns.get_mut(conn.0 as usize) else {
                continue;
            };
            let all_down = connection
                .slots()
                .all(|slot| matches!(self.lanes[slot].stage, Stage::Down));
            let Some(failure) = connection.failure.as_mut().filter(|f| !f.reported) else {
                continue;
            };
            let completions = &self.resources.completions;
            if failure.last_frames.is_none() && (all_down || Instant::now() >= failure.grace) {
                failure.last_frames = Some(completions.mark());
            }
            if self.failed
                || failure
                    .last_frames
                    .is_some_and(|mark| completions.passed(mark))
            {
                failure.reported = true;
                self.events
                    .push_back(Event::Broken(conn, failure.fault.clone()));
            } else {
                self.failing.insert(conn);
            }
        }
    }

    pub(super) fn close_connection(&mut self, conn: Conn) {
        self.post_gathered();
        self.let_go(conn, |_, _| true);
        let Some(connection) = self.conns.try_remove(conn.0 as usize) else {
            return;
        };
        if let Role::Listened(request) = connection.role {
            self.unanswered -= u16::from(request.is_some());
            self.conn_of_token.remove(&connection.token);
        }
        self.events.retain(|event| conn_of(event) != Some(conn));
        for slot in connection.slots() {
            let lane = &mut self.lanes[slot];
            lane.conn = None;
            lane.exposure = lane
                .exposure
                .map(|_| connection.ledger.exposure(lane.place));
            self.closing.push(slot);
            if !awaits_answer(lane) {
                self.stop_lane(slot);
            }
        }
    }

    fn stop_lane(&mut self, slot: usize) {
        let lane = &mut self.lanes[slot];
        if let Some(thread) = lane.dialling.take() {
            let _ = thread.join();
        }
        let id = lane.id.take();
        match (&id, lane.stage) {
            (Some(id), Stage::Requested) => id.reject(),
            (Some(id), Stage::Probing | Stage::Ready | Stage::Down) => id.disconnect(),
            _ => {}
        }
        if let Some(qp) = &lane.qp {
            qp.stop();
        }
        drop(id);
        if lane.exposure.is_some() {
            lane.stage = Stage::Flushing(Instant::now() + FLUSH);
        } else {
            self.destroy_qp(slot);
        }
    }

    fn destroy_qp(&mut self, slot: usize) {
        let lane = &mut self.lanes[slot];
        if let Some(qp) = lane.qp.take() {
            self.lane_of_qp.remove(&qp.number());
        }
        lane.stage = Stage::Destroyed(self.resources.completions.mark());
    }

    /// Whether a closed lane waits for something that the descriptor will not show.
    pub(super) fn is_draining(&self) -> bool {
        !self.failed
            && self
                .closing
                .iter()
                .any(|&slot| !awaits_answer(&self.lanes[slot]))
    }

    /// Takes each closed lane a step further.
    pub(super) fn advance_closing(&mut self) {
        if self.closing.is_empty() {
            return;
        }
        let mut closing = std::mem::take(&mut self.closing);
        closing.retain(|&slot| {
            let (lane, completions) = (&mut self.lanes[slot], &self.resources.completions);
            match lane.stage {
                Stage::Flushing(until) if Instant::now() >= until => {
                    lane.stage = Stage::Emptying(completions.mark());
                }
                Stage::Emptying(mark) if completions.passed(mark) => self.destroy_qp(slot),
                Stage::Destroyed(mark) if completions.passed(mark) => {
                    if let Err(fault) = self.lanes.remove(slot).dismantle(&mut self.resources) {
                        self.fail_module(fault);
                    }
                    return false;
                }
                _ if lane.id.is_some() && !awaits_answer(lane) => self.stop_lane(slot),
                _ => {}
            }
            true
        });
        self.closing = closing;
        self.lend();
        self.wake_starved();
    }

    /// Releases everything, listeners first. A second call finds nothing to do.
    pub(super) fn shut_down(&mut self) -> Result<(), Fault> {
        if !self.process.is_current() {
            self.abandon();
            return Ok(());
        }
        if let Some(listener) = self.port.listeners.first().filter(|_| self.failed) {
            bml_host::above_standard(|| listener.id.let_go_of_last_device());
        }
        self.port.listeners.clear();
        let open: Vec<_> = self
            .conns
            .iter()
            .map(|(conn, _)| Conn(conn as u32))
            .collect();
        open.into_iter()
            .for_each(|conn| self.close_connection(conn));
        self.await_answers();

        self.closing.clear();
        self.lane_of_qp.clear();
        let (unanswered, settled): (Vec<_>, Vec<_>) = self.lanes.drain().partition(awaits_answer);
        settled.into_iter().for_each(discard);
        if !unanswered.is_empty() {
            // Without a thread they are dropped here, which waits instead.
            let _ = dialler::spawn(move || unanswered.into_iter().for_each(discard));
        }
        self.regions.clear();
        let released = self.resources.release(&self.port);
        if std::mem::take(&mut self.failed) {
            bml_host::above_standard(forget_removed_devices);
        }
        released
    }

    /// In a forked child, the device's objects are the parent's, and the numbers of their
    /// descriptors and the addresses of their buffers may be in other use. So none is destroyed.
    fn abandon(&mut self) {
        use std::mem::{forget, replace, take};
        let port = &mut self.port;
        forget((
            port.device.clone(),
            port.manager.clone(),
            port.wake_ups.clone(),
        ));
        forget((
            take(&mut port.listeners),
            take(&mut self.lanes),
            take(&mut self.regions),
        ));
        forget(replace(&mut self.resources, Resources::new(port)));
    }

    fn await_answers(&mut self) {
        let deadline = Instant::now() + LAST_ANSWERS;
        while self.lanes.iter().any(|(_, lane)| awaits_answer(lane)) && Instant::now() < deadline {
            let mut descriptors = [PollFd::new(&self.port.watch, PollFlags::IN)];
            let _ = rustix::event::poll(&mut descriptors, Timespec::try_from(TICK).ok().as_ref());
            self.read_descriptors();
        }
    }
}

/// On iWARP, destroying the id or the queue pair of such a lane would block until the answer.
fn awaits_answer(lane: &Lane) -> bool {
    lane.dialling.is_some() && matches!(lane.stage, Stage::Dialling)
}

fn discard(mut lane: Lane) {
    if let Some(thread) = lane.dialling.take() {
        let _ = thread.join();
    }
}

fn conn_of(event: &Event) -> Option<Conn> {
    match event {
        Event::Incoming { conn, .. }
        | Event::Connected(conn)
        | Event::Writable(conn)
        | Event::ReadDone { conn, .. }
        | Event::ReadRefused { conn, .. }
        | Event::Broken(conn, _) => Some(*conn),
        _ => None,
    }
}
