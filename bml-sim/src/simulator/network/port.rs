//! The device behind a module. It outlives the module, which a suspension drops.

use btl_core::{Address, Conn, EndpointId, FaultKind, ModuleInfo, PortInfo};

use super::address;
use super::inbox::Inbox;
use super::packet::Packet;
use super::registrations::Registrations;
use crate::simulator::clock::Micros;

/// The kind of transport that a port stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    /// Ordered, with bulk payloads received in place, a piece at a time.
    Stream,
    /// One-sided connects, two queues that overtake each other, few kept buffers, and reads that
    /// land while the endpoint is not looking.
    Rdma,
    /// Frees a kept frame once it is consumed, wakes for frames only when armed, lets the worker
    /// peek at them, and knows when the far process exits.
    SharedMemory,
}

impl Flavour {
    pub fn component(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Rdma => "rdma",
            Self::SharedMemory => "shared",
        }
    }

    /// How the far end sees an orderly close. Only a stream can tell it from a failure.
    pub fn orderly_close(self) -> FaultKind {
        match self {
            Self::Stream => FaultKind::Closed,
            _ => FaultKind::Failed,
        }
    }
}

/// What is fixed about a port for the whole run.
#[derive(Clone, Copy)]
pub struct Hardware {
    pub node: usize,
    pub endpoint: EndpointId,
    pub flavour: Flavour,
    pub latency: Micros,
    /// Ports on one subnet share a slow link, if the run has those.
    pub subnet: usize,
    /// The frames that a connection takes before the far end has consumed any.
    pub capacity: usize,
    pub fails_activation: bool,
    pub refuses_registrations: bool,
}

/// A stretch of time in which a port alters some of what it receives.
#[derive(Debug, Clone, Copy, Default)]
pub struct Corruption {
    pub until: Micros,
    pub one_packet_in: u32,
    /// It spares all but bulk payloads, so transfers get far enough to meet it.
    pub only_payloads: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ModuleStage {
    Absent,
    Opened,
    Active,
}

pub struct Port {
    pub hardware: Hardware,
    pub inbox: Inbox,
    pub registrations: Registrations,
    pub corruption: Corruption,
    /// It has yet to appear, or has vanished.
    pub absent: bool,
    /// What its module takes its name to be.
    pub module_name: String,
    info: ModuleInfo,
    stage: ModuleStage,
    down: bool,
    /// The end behind each connection number.
    conns: Vec<Option<usize>>,
    /// Packets that wait for a flush, each with its end.
    batch: Vec<(usize, Packet)>,
    /// The process will be preempted before it gets to flush.
    flush_delayed: bool,
}

impl Port {
    pub fn new(hardware: Hardware, info: ModuleInfo) -> Self {
        Self {
            hardware,
            inbox: Inbox::new(info.limits.polls_memory),
            registrations: Registrations::default(),
            corruption: Corruption::default(),
            absent: false,
            module_name: info.name.clone(),
            info,
            stage: ModuleStage::Absent,
            down: false,
            conns: Vec::new(),
            batch: Vec::new(),
            flush_delayed: false,
        }
    }

    pub fn info(&self) -> &ModuleInfo {
        &self.info
    }

    pub fn address(&self) -> &Address {
        &self.info.addresses[0]
    }

    pub fn move_listener(&mut self) {
        address::move_listener(&mut self.info.addresses[0]);
    }

    pub fn move_ip(&mut self) {
        address::move_ip(&mut self.info.addresses[0]);
    }

    pub fn rename(&mut self) {
        self.info.name.push('r');
    }

    /// What a survey finds of it.
    pub fn describe(&self) -> Option<PortInfo> {
        let address = address::ip_of(self.address()).filter(|_| !self.absent)?;
        Some(PortInfo::new(self.info.name.clone(), vec![address]))
    }

    pub fn listens_at(&self, address: &Address) -> bool {
        self.is_open() && address::same_listener(self.address(), address)
    }

    pub fn is_open(&self) -> bool {
        self.stage != ModuleStage::Absent
    }

    pub fn is_active(&self) -> bool {
        self.stage == ModuleStage::Active
    }

    pub fn open(&mut self) {
        self.stage = ModuleStage::Opened;
        self.module_name.clone_from(&self.info.name);
    }

    /// False if the hardware fails to.
    pub fn activate(&mut self) -> bool {
        require!(Contract, !self.is_active(), "activated twice");
        if !self.hardware.fails_activation {
            self.stage = ModuleStage::Active;
        }
        self.is_active()
    }

    pub fn close(&mut self) {
        self.stage = ModuleStage::Absent;
        let leaked = self.registrations.count();
        require!(
            NoLeak,
            leaked == 0,
            "a module was dropped with {leaked} registrations"
        );
    }

    /// Returns whether it was down before.
    pub fn set_down(&mut self, down: bool) -> bool {
        std::mem::replace(&mut self.down, down)
    }

    /// Gives an end the lowest free number, so that a worker that uses a stale one does harm.
    pub fn number(&mut self, end: usize) -> Conn {
        let free = self.conns.iter().position(Option::is_none);
        let free = free.unwrap_or_else(|| {
            self.conns.push(None);
            self.conns.len() - 1
        });
        self.conns[free] = Some(end);
        Conn(free as u32)
    }

    pub fn end_of(&self, conn: Conn) -> usize {
        let end = self.conns.get(conn.0 as usize).copied().flatten();
        require!(Contract, end.is_some(), "{conn:?} is not open");
        end.unwrap_or_default()
    }

    /// The ends that the worker holds.
    pub fn ends(&self) -> impl Iterator<Item = usize> {
        self.conns.iter().flatten().copied()
    }

    /// Drops all that concerns a closed end.
    pub fn forget(&mut self, end: usize, conn: Option<Conn>) {
        if let Some(conn) = conn {
            self.conns[conn.0 as usize] = None;
        }
        self.inbox.discard_all_of(end);
        self.batch.retain(|(other, _)| *other != end);
    }

    pub fn add_to_batch(&mut self, end: usize, packet: Packet) {
        self.batch.push((end, packet));
    }

    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    pub fn take_batch(&mut self) -> Vec<(usize, Packet)> {
        std::mem::take(&mut self.batch)
    }

    pub fn is_flush_delayed(&self) -> bool {
        self.flush_delayed
    }

    pub fn set_flush_delayed(&mut self, delayed: bool) {
        self.flush_delayed = delayed;
    }
}
