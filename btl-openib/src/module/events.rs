//! Events from the connection manager, the device and the network stack.

use std::io;

use btl_core::{Conn, Event, Fault, FaultKind};

use super::PortModule;
use super::lane::Stage;
use super::watch::Source;
use crate::verbs::{CmEvent, CmEventKind, DeviceEvent};
use crate::wire::PrivateData;

/// The most events taken from a source in one poll.
const MAX_EVENTS: usize = 256;
/// InfiniBand's reason for a rejection when nothing listens on the port.
const INVALID_SERVICE_ID: i32 = 8;

impl PortModule {
    pub(super) fn read_descriptors(&mut self) {
        let ready = self.port.watch.ready();
        if ready.has(Source::Completions) {
            self.port.wake_ups.quiet();
        }
        if ready.has(Source::Device) {
            self.read_device_events();
        }
        if ready.has(Source::Interfaces) {
            self.port.watch.quiet_interfaces();
            self.review_port();
        }
        if ready.has(Source::ConnectionManager) {
            // librdmacm opens a device when an event first names it.
            bml_host::above_standard(|| self.read_manager_events());
        }
        if ready.has(Source::Dialler) {
            for (slot, fault) in self.port.dialler.take_failures() {
                self.on_lane_down(slot, Some(fault));
            }
        }
    }

    fn read_device_events(&mut self) {
        for _ in 0..MAX_EVENTS {
            match self.port.device.next_event() {
                Ok(Some(event)) => self.on_device_event(event),
                Ok(None) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.port.watch.remove(&self.port.device);
                    return self.fail_module(Fault::call("ibv_get_async_event", error));
                }
            }
        }
    }

    fn on_device_event(&mut self, event: DeviceEvent) {
        match event {
            DeviceEvent::PortError(number) if number == self.port.number => {
                // Reported even if the link is back by now: its connections have lost packets.
                self.report_port(Err(Fault::failed("port down")));
                self.review_port();
            }
            DeviceEvent::PortError(_) => {}
            DeviceEvent::PortChanged => self.review_port(),
            DeviceEvent::QpError(qp, what) => {
                let lane = self.lane_of_qp.get(&qp).map(|&slot| &self.lanes[slot]);
                if let Some(conn) = lane.and_then(|lane| lane.conn) {
                    self.fail(conn, Fault::failed(format_args!("queue pair {qp}: {what}")));
                }
            }
            DeviceEvent::LastReceive(qp) => {
                if let Some(lane) = self.lane_of_qp.get(&qp).map(|&slot| &mut self.lanes[slot]) {
                    match (lane.stage, lane.conn) {
                        (Stage::Flushing(_), _) => {
                            lane.stage = Stage::Emptying(self.resources.completions.mark());
                        }
                        (Stage::Ready, Some(conn)) => self.stopped(conn),
                        _ => {}
                    }
                }
            }
            DeviceEvent::Fatal(what) => {
                self.fail_module(Fault::failed(format_args!("the device reports: {what}")));
            }
            DeviceEvent::Other(code) => {
                bml_host::log_later!(
                    DEBUG,
                    "openib: {} had device event {code}",
                    self.port.info.name
                );
            }
        }
    }

    fn review_port(&mut self) {
        let health = self.port.check_health();
        self.report_port(health);
    }

    /// The listeners stay through an outage, so that a peer is never told that nothing listens.
    fn report_port(&mut self, health: Result<(), Fault>) {
        if std::mem::replace(&mut self.port.up, health.is_ok()) != health.is_ok() && !self.failed {
            self.events
                .push_back(health.map_or_else(Event::PortDown, |()| Event::PortUp));
        }
    }

    fn read_manager_events(&mut self) {
        for _ in 0..MAX_EVENTS {
            match self.port.manager.next_event() {
                Ok(Some(event)) => self.on_manager_event(event),
                Ok(None) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.port.watch.remove(&self.port.manager);
                    return self.fail_module(Fault::call("rdma_get_cm_event", error));
                }
            }
        }
    }

    fn on_manager_event(&mut self, event: CmEvent) {
        let slot = event
            .tag
            .checked_sub(1)
            .filter(|&slot| self.lanes.contains(slot));
        match (event.kind, slot) {
            (CmEventKind::Request(id), _) => self.on_request(id, &event.private_data),
            (CmEventKind::DeviceRemoved, _) => {
                self.fail_module(Fault::failed("the device was removed"));
            }
            (CmEventKind::Other(code), _) => {
                bml_host::log_later!(
                    DEBUG,
                    "openib: {} had connection event {code}",
                    self.port.info.name
                );
            }
            // A bond has moved the address to another of its ports.
            (CmEventKind::AddressChanged, None) => {
                if let Err(fault) = self.port.listen_again() {
                    self.fail_module(fault);
                }
            }
            (_, None) => {}
            (CmEventKind::AddressChanged, Some(slot)) => {
                if let Some(conn) = self.lanes[slot].conn {
                    self.fail(conn, Fault::failed("the port's hardware address changed"));
                }
            }
            (CmEventKind::Disconnected, Some(slot)) => self.on_lane_down(slot, None),
            (CmEventKind::Rejected, Some(slot)) => {
                let fault = rejection(event.status, self.port.device.is_iwarp());
                self.on_lane_down(slot, Some(fault));
            }
            (CmEventKind::Failed(what), Some(slot)) => {
                let fault = Fault::failed(format_args!("{what}: {}", describe(event.status)));
                self.on_lane_down(slot, Some(fault));
            }
            (progress, Some(slot)) => self.on_progress(slot, &progress, &event.private_data),
        }
    }

    /// A lane has taken a step towards being connected.
    fn on_progress(&mut self, slot: usize, step: &CmEventKind, data: &PrivateData) {
        use CmEventKind::{AddressResolved, Established, Response, RouteResolved};
        let lane = &mut self.lanes[slot];
        let healthy = |conn: &Conn| self.conns[conn.0 as usize].failure.is_none();
        let Some(conn) = lane.conn.filter(healthy) else {
            if matches!(
                (lane.stage, step),
                (Stage::Dialling, Response | Established)
            ) {
                lane.stage = Stage::Probing;
            }
            return;
        };
        let result = match (lane.stage, step) {
            (Stage::Resolving, AddressResolved) => self.on_address_resolved(slot),
            (Stage::Resolving, RouteResolved) => self.on_route_resolved(conn, slot),
            (Stage::Dialling, Response | Established) => self.on_reply(conn, slot, data),
            _ => Ok(()),
        };
        if let Err(fault) = result {
            self.fail(conn, fault);
        }
    }

    /// A lane has ended: with a fault if it never formed, and without if it was disconnected.
    fn on_lane_down(&mut self, slot: usize, fault: Option<Fault>) {
        let Some(lane) = self.lanes.get_mut(slot).filter(|lane| lane.id.is_some()) else {
            return;
        };
        lane.stage = Stage::Down;
        match (lane.conn, fault) {
            (Some(conn), Some(fault)) => self.fail(conn, fault),
            (Some(conn), None) => self.stopped(conn),
            (None, _) => {}
        }
    }
}

/// iWARP hardware gives `ECONNREFUSED` both for a closed port and for a listener's refusal, so
/// only InfiniBand's reason shows that nothing listens.
fn rejection(status: i32, iwarp: bool) -> Fault {
    if !iwarp && status == INVALID_SERVICE_ID {
        return Fault::new(FaultKind::NoListener, "nothing listens at that RDMA port");
    }
    let message = format!("the connection was rejected: {}", describe(status));
    Fault::new(FaultKind::Rejected, message)
}

fn describe(status: i32) -> String {
    match status {
        ..0 => {
            let text = io::Error::from_raw_os_error(status.saturating_neg()).to_string();
            text.split(" (os error")
                .next()
                .unwrap_or_default()
                .to_owned()
        }
        _ => format!("reason {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_certain_rejection_means_that_nothing_listens() {
        assert_eq!(rejection(8, false).kind(), FaultKind::NoListener);
        for (status, iwarp) in [(28, false), (-libc::ECONNREFUSED, true), (i32::MIN, true)] {
            assert_eq!(rejection(status, iwarp).kind(), FaultKind::Rejected);
        }
    }
}
