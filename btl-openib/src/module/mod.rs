//! The component opened on one port.
//!
//! [`PortModule`] holds all the state, and each file below adds the methods for one job.

mod close;
mod completions;
mod conn_set;
mod connect;
mod connection;
mod dialler;
mod discover;
mod events;
mod lane;
mod listen;
mod pool;
mod port;
mod probe;
mod read;
mod receive;
mod resources;
mod send;
mod send_pool;
mod shared;
mod watch;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use bml_host::Process;
use btl_core::{
    Address, Conn, Depth, Dial, Event, Fault, Frame, Module, ModuleInfo, Read, Readiness, Region,
    RegionId, RemoteKey, Sent, Sink,
};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::conn_set::ConnSet;
use self::connection::Connection;
pub(crate) use self::discover::open_ports;
use self::lane::Lane;
use self::port::Port;
use self::resources::Resources;
use self::send::Gathered;
use crate::counters::{Board, Counters};
use crate::verbs::{Hiding, Mr};

/// How often a sleeping module looks at what waits on the clock.
const TICK: Duration = Duration::from_millis(5);

struct PortModule {
    port: Port,
    conns: Slab<Connection>,
    /// Those of every connection, and those that outlive one until the device lets go.
    lanes: Slab<Lane>,
    lane_of_qp: FxHashMap<u32, usize>,
    /// Connections that were dialled from afar, by the token that their further lanes bring.
    conn_of_token: FxHashMap<u64, Conn>,
    /// How many of those are neither accepted nor closed yet.
    unanswered: u16,
    regions: Slab<Mr>,
    /// Known from the first registration on.
    hiding: Option<Hiding>,
    resources: Resources,
    gathered: Gathered,
    /// Not delivered yet.
    events: VecDeque<Event>,
    /// Received something in this poll.
    touched: ConnSet,
    /// May have a note to send.
    talkative: ConnSet,
    /// Wait for a send buffer.
    starved: ConnSet,
    /// Hold a loan of credits.
    borrowers: ConnSet,
    /// Have failed, and still deliver what had arrived.
    failing: ConnSet,
    /// The lanes whose probes may have to be repeated.
    probing: Vec<usize>,
    /// The lanes of closed connections.
    closing: Vec<usize>,
    /// [`Event::Failed`] has been reported.
    failed: bool,
    board: Arc<Board>,
    process: Process,
}

impl PortModule {
    fn new(port: Port, board: Arc<Board>) -> Self {
        Self {
            resources: Resources::new(&port),
            port,
            conns: Slab::new(),
            lanes: Slab::new(),
            lane_of_qp: FxHashMap::default(),
            conn_of_token: FxHashMap::default(),
            unanswered: 0,
            regions: Slab::new(),
            hiding: None,
            gathered: Gathered::default(),
            events: VecDeque::new(),
            touched: ConnSet::default(),
            talkative: ConnSet::default(),
            starved: ConnSet::default(),
            borrowers: ConnSet::default(),
            failing: ConnSet::default(),
            probing: Vec::new(),
            closing: Vec::new(),
            failed: false,
            board,
            process: Process::current(),
        }
    }

    fn deliver_events(&mut self, sink: &mut dyn Sink) -> bool {
        let any = !self.events.is_empty();
        while let Some(event) = self.events.pop_front() {
            sink.event(event);
        }
        any
    }

    fn fail_module(&mut self, fault: Fault) {
        if !std::mem::replace(&mut self.failed, true) {
            self.events.push_back(Event::Failed(fault));
        }
    }

    fn show_counters(&self) {
        self.board.show(Counters {
            queue_pairs: self.lane_of_qp.len(),
            regions: self.regions.len(),
            ..self.resources.counters()
        });
    }
}

impl Module for PortModule {
    fn info(&self) -> &ModuleInfo {
        &self.port.info
    }

    fn activate(&mut self) -> Result<(), Fault> {
        self.resources.activate(&self.port)?;
        self.show_counters();
        Ok(())
    }

    fn reaches(&mut self, remote: &ModuleInfo) -> bool {
        remote.addresses.iter().any(|address| match address {
            Address::Ip { socket, .. } => self.port.source_for(socket.ip()).is_some(),
            _ => false,
        })
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        self.dial(dial)
    }

    fn accept(&mut self, conn: Conn) {
        self.accept_first_lane(conn);
    }

    fn close(&mut self, conn: Conn) {
        self.close_connection(conn);
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        let sent = self.send_frame(conn, frame);
        if !gather || sent == Sent::Busy {
            self.post_gathered();
        }
        sent
    }

    fn send_batch(&mut self, conn: Conn, frames: &[Frame<'_>]) -> usize {
        let taken = frames
            .iter()
            .take_while(|frame| self.send_frame(conn, **frame) == Sent::Yes)
            .count();
        self.post_gathered();
        taken
    }

    fn flush(&mut self) {
        self.post_gathered();
    }

    fn release(&mut self, conn: Conn, next: u32) {
        self.let_go(conn, |number, _| {
            next.wrapping_sub(number).cast_signed() > 0
        });
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        self.let_go(conn, |number, frame| {
            each(number, frame);
            true
        });
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        self.post_gathered();
        if depth == Depth::Full {
            // Before new loans arrive, so that the caller has a turn to spend each.
            self.return_idle_loans();
            self.relieve_shared_queues();
            self.read_descriptors();
        }
        // Notes wait from one poll to the next, so that a reply can carry their credits instead.
        self.send_notes();
        let queued = self.resources.completions.mark();
        let mut delivered = self.take_completions(sink);
        // One peer's frame may lie behind any number of another's.
        while depth == Depth::Full && !self.failed && !self.resources.completions.passed(queued) {
            delivered |= self.take_completions(sink);
        }
        self.report_failures();
        if depth == Depth::Full {
            self.repeat_slow_probes();
            self.advance_closing();
            self.show_counters();
        }
        delivered |= self.deliver_events(sink);
        delivered
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.port.watch.as_fd())
    }

    fn prepare_wait(&mut self) -> Readiness {
        self.post_gathered();
        self.send_notes();
        let completed = !self.failed
            && self.resources.completions.arm().unwrap_or_else(|fault| {
                self.fail_module(fault);
                true
            });
        if completed || !self.events.is_empty() {
            Readiness::Ready
        } else if self.failing.is_empty()
            && self.borrowers.is_empty()
            && self.probing.is_empty()
            && !self.is_draining()
            && !self.resources.awaits_relief()
        {
            Readiness::Idle
        } else {
            Readiness::IdleFor(TICK)
        }
    }

    fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        self.register_region(region)
    }

    fn deregister(&mut self, region: RegionId) {
        self.regions.try_remove(region.0 as usize);
    }

    fn read(&mut self, conn: Conn, read: Read) -> Sent {
        self.start_read(conn, read)
    }

    fn finalize(mut self: Box<Self>) -> Result<(), Fault> {
        self.shut_down()
    }
}

impl Drop for PortModule {
    fn drop(&mut self) {
        if let Err(fault) = self.shut_down()
            && self.port.settings.warn_if_finalize_fail
        {
            bml_host::log_later!(
                WARN,
                "openib: {} did not shut down cleanly: {fault}",
                self.port.info.name
            );
        }
    }
}
