//! The [`Module`] of one port, which passes each call and event to the part that it concerns.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bml_host::Process;
use btl_core::{
    Address, Conn, Depth, Dial, Event, Fault, Frame, Module, ModuleInfo, OpenContext, PortInfo,
    Read, Readiness, Region, RegionId, RemoteKey, Sent, Sink,
};

use super::connection::{ConnectionTable, LaneState};
use super::data::DataPath;
use super::port::Port;
use super::regions::Regions;
use super::setup::ConnectionManager;
use super::teardown::Teardown;
use super::watch::{PortWatch, Source};
use crate::counters::{Counters, LiveCounters};
use crate::verbs::{DeviceEvent, forget_removed_devices};

/// How often a sleeping module is polled while a timer runs.
const TICK: Duration = Duration::from_millis(5);
/// The most events taken from a source in one poll.
const MAX_EVENTS: usize = 256;
/// How long a shutdown waits for the replies to iWARP requests.
const LAST_REPLIES: Duration = Duration::from_millis(500);

pub(crate) struct PortModule {
    manager: ConnectionManager,
    port: Port,
    watch: PortWatch,
    table: ConnectionTable,
    data: DataPath,
    regions: Regions,
    teardown: Teardown,
    counters: Arc<LiveCounters>,
    /// Its address has gone to another port, so it stays down until it is replaced.
    moved: Option<Fault>,
    /// The process that opened it.
    process: Process,
}

impl PortModule {
    /// Listens on `addresses`, each of which comes with the length of its prefix.
    pub(crate) fn open(
        context: &OpenContext<'_>,
        mut port: Port,
        addresses: &[(IpAddr, u8)],
    ) -> Result<Self, Fault> {
        let manager = ConnectionManager::open(&port, addresses, context.previous)?;
        port.advertise(manager.listeners().advertised());
        let counters = LiveCounters::new(context.endpoint, port.name());
        Ok(Self {
            watch: PortWatch::new(&port, &manager)?,
            manager,
            port,
            table: ConnectionTable::new(counters.clone()),
            data: DataPath::default(),
            regions: Regions::default(),
            teardown: Teardown::default(),
            counters,
            moved: None,
            process: Process::current(),
        })
    }

    /// Reports a fault that leaves the whole module beyond use.
    fn check<T: Default>(&mut self, outcome: Result<T, Fault>) -> T {
        outcome.unwrap_or_else(|fault| {
            self.table.events().fail_module(fault);
            T::default()
        })
    }

    fn has_failed(&self) -> bool {
        self.table.module_failed()
    }

    /// Handles a batch of completions, and says whether that delivered a frame.
    #[inline(always)]
    fn poll_completions(&mut self, sink: &mut dyn Sink) -> bool {
        if self.has_failed() {
            return false;
        }
        let delivered = self.data.poll(&mut self.table, sink);
        self.check(delivered)
    }

    #[inline(never)]
    fn poll_descriptors(&mut self) {
        let ready = self.watch.ready();
        if ready.has(Source::Completions) {
            self.port.completion_channel().drain();
        }
        if ready.has(Source::Device) {
            self.poll_device();
        }
        if ready.has(Source::Interfaces) {
            self.watch.drain_interface_changes();
            self.review_port();
        }
        if ready.has(Source::ConnectionManager) {
            // librdmacm opens a device when an event first names it.
            bml_host::above_standard(|| self.poll_connection_manager());
        }
        if ready.has(Source::Unmaps) {
            self.regions.on_unmaps();
        }
        if ready.has(Source::DialThreads) {
            self.manager
                .poll_dial_threads(&self.port, &mut self.table, &mut self.teardown);
        }
    }

    fn poll_connection_manager(&mut self) {
        for _ in 0..MAX_EVENTS {
            let event = self.watch.next_cm_event(&self.manager);
            let Some(event) = self.check(event) else {
                return;
            };
            let (table, data, teardown) = (&mut self.table, &mut self.data, &mut self.teardown);
            let outcome = (self.manager).on_event(&self.port, table, data, teardown, event);
            self.check(outcome);
        }
    }

    fn poll_device(&mut self) {
        for _ in 0..MAX_EVENTS {
            let event = self.watch.next_device_event(&self.port);
            let Some(event) = self.check(event) else {
                return;
            };
            self.on_device_event(event);
        }
    }

    fn on_device_event(&mut self, event: DeviceEvent) {
        let table = &mut self.table;
        match event {
            DeviceEvent::PortError(number) if number == self.port.number() => {
                // Reported even if the link is back by now: its connections have lost packets.
                self.watch
                    .report(Err(Fault::failed("port down")), table.events());
                self.review_port();
            }
            DeviceEvent::PortError(_) => {}
            DeviceEvent::PortChanged => self.review_port(),
            // A bond moves its addresses to the port that it uses, and its interface stays as it is.
            DeviceEvent::GidChanged => {
                table.events().push(Event::PortsChanged);
                self.review_port();
            }
            DeviceEvent::QpError(qp, what) => {
                if let Some(lane) = table.lane_of_qp(qp).and_then(|id| table.open_lane(id)) {
                    let fault = Fault::failed(format_args!("queue pair {qp}: {what}"));
                    table.fail(lane.conn, fault);
                }
            }
            DeviceEvent::LastReceive(qp) => {
                let Some(id) = table.lane_of_qp(qp) else {
                    return;
                };
                match table.open_lane(id) {
                    Some(lane) if table[lane].state() == LaneState::Ready => {
                        table.disconnected(lane.conn);
                    }
                    Some(_) => {}
                    None => self.teardown.on_last_receive(id),
                }
            }
            DeviceEvent::Fatal(what) => {
                let fault = Fault::failed(format_args!("the device reports: {what}"));
                table.events().fail_module(fault);
            }
            DeviceEvent::Other(code) => {
                let name = self.port.name();
                bml_host::log_later!(DEBUG, "openib: {name} had device event {code}");
            }
        }
    }

    /// The listeners stay through an outage, so that a peer is never told that nothing listens.
    fn review_port(&mut self) {
        let listeners = self.manager.listeners();
        let health = match &self.moved {
            Some(fault) => Err(fault.clone()),
            None => (self.port.refresh()).and_then(|()| listeners.check_addresses()),
        };
        self.watch.report(health, self.table.events());
    }

    fn publish_counters(&self) {
        self.counters.publish(Counters {
            queue_pairs: self.table.queue_pairs(),
            cached_bytes: self.regions.cached_bytes(),
            ..self.data.counters()
        });
    }

    /// Whether the module is about to be dropped, with the job going on.
    fn is_doomed(&self) -> bool {
        self.has_failed() || self.moved.is_some()
    }

    /// Leaves the teardown of a doomed module to a thread, since the job's traffic would wait for it.
    fn abandon(&mut self) {
        use std::mem::take;
        self.manager.stop(self.table.module_failed());
        for conn in self.table.conns() {
            self.close(conn);
        }
        let idle = self.regions.take_cached();
        self.regions.clear();
        let (mut teardown, data) = (take(&mut self.teardown), take(&mut self.data));
        let device = self.port.device().clone();
        // If no thread can be started, all this is dropped here.
        let _ = bml_host::spawn("bml-teardown", move || {
            teardown.clear();
            drop((idle, data, device));
            bml_host::above_standard(forget_removed_devices);
        });
    }

    /// Releases everything, listeners first. A second call finds nothing to do.
    fn shut_down(&mut self) -> Result<(), Fault> {
        if !self.process.is_current() {
            self.leak();
            return Ok(());
        }
        self.manager.stop(self.table.module_failed());
        for conn in self.table.conns() {
            self.close(conn);
        }
        let deadline = Instant::now() + LAST_REPLIES;
        while self.teardown.awaits_reply() && Instant::now() < deadline {
            self.watch.wait(TICK);
            self.poll_descriptors();
        }
        let failed = self.has_failed();
        self.table = ConnectionTable::new(self.counters.clone());
        self.teardown.clear();
        self.regions.clear();
        let released = std::mem::take(&mut self.data).release(&self.port);
        if failed {
            bml_host::above_standard(forget_removed_devices);
        }
        released
    }

    /// In a forked child, the device's objects are the parent's, and the numbers of their
    /// descriptors and the addresses of their buffers may be in other use. So none is destroyed.
    fn leak(&mut self) {
        use std::mem::{forget, take};
        self.port.leak();
        self.manager.leak();
        self.table.leak();
        forget(take(&mut self.teardown));
        forget(take(&mut self.regions));
        forget(take(&mut self.data));
    }
}

impl Module for PortModule {
    fn info(&self) -> &ModuleInfo {
        self.port.info()
    }

    fn activate(&mut self) -> Result<(), Fault> {
        self.data = DataPath::activate(&self.port)?;
        self.publish_counters();
        Ok(())
    }

    fn follow(&mut self, port: &PortInfo) -> Result<(), Fault> {
        if port.name != self.port.name() {
            let fault = Fault::failed(format_args!("its address has moved to {}", port.name));
            self.moved = Some(fault.clone());
            self.review_port();
            return Err(fault);
        }
        bml_host::above_standard(|| self.manager.follow(&self.port, &port.addresses))?;
        self.port.advertise(self.manager.listeners().advertised());
        self.review_port();
        Ok(())
    }

    fn reaches(&mut self, remote: &ModuleInfo) -> bool {
        let listeners = self.manager.listeners();
        remote.addresses.iter().any(|address| match address {
            Address::Ip { socket, .. } => listeners.source_for(socket.ip()).is_some(),
            _ => false,
        })
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        self.data.pd()?;
        if !self.watch.is_up() {
            return Err(Fault::failed("port down"));
        }
        bml_host::above_standard(|| self.manager.dial(&self.port, &mut self.table, dial))
    }

    fn accept(&mut self, conn: Conn) {
        self.manager
            .accept(&self.port, &mut self.table, &mut self.data, conn);
    }

    fn close(&mut self, conn: Conn) {
        self.flush();
        let Some(connection) = self.table.remove(conn) else {
            return;
        };
        self.manager.on_closed(&self.table, conn, &connection);
        self.data.on_closed(conn, &connection);
        let serves_reads = connection.was_connected();
        let fenced = connection.is_reading();
        for (index, lane) in connection.into_lanes().enumerate() {
            if index > 0 || !fenced {
                self.teardown.add(lane, index == 0 && serves_reads);
                continue;
            }
            let outcome = (self.teardown).add_fenced(lane, &mut self.table, self.data.progress());
            if outcome.is_err() {
                // Its reads cannot land without their registrations.
                self.regions.clear();
                self.counters.set_regions(0);
            }
            self.check(outcome);
        }
    }

    fn fence(&mut self) {
        self.teardown.fence();
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        let sent = self.data.sender().send(&mut self.table, conn, frame);
        if !gather || sent == Sent::Busy {
            self.flush();
        }
        sent
    }

    fn send_batch(&mut self, conn: Conn, frames: &[Frame<'_>]) -> usize {
        let sender = self.data.sender();
        let taken = frames
            .iter()
            .take_while(|frame| sender.send(&mut self.table, conn, **frame) == Sent::Yes)
            .count();
        self.flush();
        taken
    }

    fn flush(&mut self) {
        self.data.sender().flush(&mut self.table);
    }

    fn release(&mut self, conn: Conn, next: u32) {
        let acknowledged = |number, _: &[u8]| next.wrapping_sub(number).cast_signed() > 0;
        (self.data.sender()).free_kept(&mut self.table, conn, acknowledged);
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        (self.data.sender()).free_kept(&mut self.table, conn, |number, frame| {
            each(number, frame);
            true
        });
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        let full = depth == Depth::Full;
        self.flush();
        if full {
            // Before new loans arrive, so that the caller has a chance to spend each.
            let outcome = self.data.handle_credit_timeouts(&mut self.table);
            self.check(outcome);
            self.poll_descriptors();
        }
        // Credit updates wait from one poll to the next, so that a reply can carry their credits.
        self.data.sender().send_due_updates(&mut self.table);
        let queued = self.data.progress().watermark();
        let mut delivered = self.poll_completions(sink);
        // One peer's frame may lie behind any number of another's.
        while full && !self.has_failed() && !self.data.progress().passed(queued) {
            delivered |= self.poll_completions(sink);
        }
        self.data.verify_reads(&mut self.table, &self.regions);
        if self.table.has_failures_to_report() {
            self.table.report_failures(self.data.progress());
        }
        if full {
            self.data.repeat_slow_probes(&mut self.table);
            let outcome = self.teardown.advance(&mut self.table, &mut self.data);
            self.check(outcome);
            self.publish_counters();
        }
        delivered | self.table.events().deliver(sink)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.watch.as_fd())
    }

    fn prepare_wait(&mut self) -> Readiness {
        self.flush();
        self.data.sender().send_due_updates(&mut self.table);
        self.data.verify_reads(&mut self.table, &self.regions);
        let completed = !self.has_failed() && {
            let completed = self.data.arm();
            self.check(completed)
        };
        if completed || !self.table.events().is_empty() {
            Readiness::Ready
        } else if self.table.has_failures_to_report()
            || self.data.has_timers()
            || (self.teardown.needs_polling() && !self.has_failed())
        {
            Readiness::IdleFor(TICK)
        } else {
            Readiness::Idle
        }
    }

    fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        let watch = |unmaps: BorrowedFd<'_>| self.watch.add_unmaps(unmaps);
        let registered = (self.regions).register(&self.port, self.data.pd()?, region, &watch);
        self.counters.set_regions(self.regions.len());
        registered
    }

    fn deregister(&mut self, region: RegionId) {
        // Nothing could fence the peers' reads once the module has gone.
        self.regions.deregister(region, !self.is_doomed());
        self.counters.set_regions(self.regions.len());
    }

    fn uncache(&mut self, group: u64) {
        self.regions.uncache(group);
    }

    fn read(&mut self, conn: Conn, read: Read) -> Sent {
        self.data.read(&mut self.table, &self.regions, conn, read)
    }

    fn finalize(mut self: Box<Self>) -> Result<(), Fault> {
        self.shut_down()
    }
}

impl Drop for PortModule {
    fn drop(&mut self) {
        if self.is_doomed() && self.process.is_current() && self.data.pd().is_ok() {
            self.abandon();
        } else if let Err(fault) = self.shut_down()
            && self.port.settings().warn_if_finalize_fail
        {
            let name = self.port.name();
            bml_host::log_later!(WARN, "openib: {name} did not shut down cleanly: {fault}");
        }
    }
}
