//! The module of one interface.

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use bml_host::{Descriptor, Process};
use btl_core::framing::Pool;
use btl_core::{
    Address, Conn, Depth, Dial, Event, Fault, Frame, Module, ModuleInfo, PortInfo, Readiness, Sent,
    Sink,
};
use ipnet::IpNet;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;
use slab::Slab;

use crate::acceptor::{Acceptor, Listener};
use crate::connection::{Connection, Resources};
use crate::interfaces::Interface;
use crate::listen;
use crate::params::Settings;
use crate::polling::PollPlan;
use crate::port::{Change, Port};
use crate::receive::ReceiveBuffer;
use crate::routes::{self, Routes};
use crate::socket::{self, Token, Watched};

const EVENTS_EACH_POLL: usize = 128;
/// How soon the interfaces are read again, if notices were lost and a reading has failed.
const SECOND_LOOK: Duration = Duration::from_millis(100);
const NO_WAIT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

pub(crate) struct TcpModule {
    info: ModuleInfo,
    acceptor: Acceptor,
    connections: Slab<Connection>,
    resources: Resources,
    plan: PollPlan,
    /// The connection whose input epoll does not watch.
    unwatched: Option<Conn>,
    port: Port,
    routes: Routes,
    settings: Settings,
    /// The port's state is to be looked at, though no notice may wait.
    has_moved: bool,
    owner: Process,
}

impl TcpModule {
    pub(crate) fn new(
        interface: &Interface,
        listeners: Vec<Listener>,
        settings: &Settings,
    ) -> Result<Self, Fault> {
        let addresses = (listeners.iter().zip(&interface.addresses))
            .map(|((_, socket), net)| Address::Ip {
                socket: *socket,
                prefix: net.prefix_len(),
            })
            .collect();
        let ranking = settings.ranking(interface);
        let mut info = ModuleInfo::new(interface.name.clone(), addresses, ranking, settings.limits);
        info.host_only = interface.is_host_only();
        info.reach = interface.reach;
        info.left_out.clone_from(&interface.left_out);
        let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map_err(|error| Fault::call("epoll_create", error))?;
        let mut module = Self {
            info,
            acceptor: Acceptor::new(&epoll, listeners, settings.greeting_timeout)?,
            port: Port::new(&epoll, interface, settings.filter.clone())?,
            connections: Slab::new(),
            resources: Resources {
                epoll,
                pool: Pool::default(),
                buffer: ReceiveBuffer::new(settings.limits.max_frame as usize),
                checksums: settings.checksums,
                batched: Vec::new(),
                failed: Vec::new(),
            },
            plan: PollPlan::default(),
            unwatched: None,
            routes: Routes::new(interface.addresses.clone()),
            settings: settings.clone(),
            has_moved: false,
            owner: Process::current(),
        };
        module.relisten(Vec::new());
        module.has_moved = module.port.addresses().is_err();
        Ok(module)
    }

    /// Makes the listeners, with these new ones, agree with the advertisement and the tie.
    fn relisten(&mut self, new: Vec<Listener>) {
        let (device, buffers) = (self.port.tie().device(), self.settings.buffers);
        let is_at =
            |it: &Address, ip| matches!(it, Address::Ip { socket, .. } if socket.ip() == ip);
        let wanted = |ip| self.info.addresses.iter().any(|it| is_at(it, ip));
        let twin = |plain: &Listener| listen::twin(plain, device?, buffers);
        (self.acceptor).relisten(&self.resources.epoll, new, wanted, twin);
    }

    #[inline]
    fn with<T>(
        &mut self,
        conn: Conn,
        f: impl FnOnce(&mut Connection, &mut Resources) -> T,
    ) -> Option<T> {
        let connection = self.connections.get_mut(conn.0 as usize)?;
        Some(f(connection, &mut self.resources))
    }

    fn insert(&mut self, socket: Watched, local: IpAddr, checked: bool) -> Conn {
        let conn = Conn(self.connections.vacant_key() as u32);
        let connection = Connection::incoming(conn, socket, local, checked, &self.resources);
        self.connections.insert(connection);
        conn
    }

    fn receive(&mut self, conn: Option<Conn>, sink: &mut dyn Sink) -> bool {
        let Some(connection) = conn.and_then(|conn| self.connections.get_mut(conn.0 as usize))
        else {
            return false;
        };
        let delivered = connection.receive(&mut self.resources, sink);
        // Long reads must not keep the other direction waiting for word of room.
        if delivered && connection.is_full() {
            self.plan.scan_next();
        }
        delivered
    }

    /// Makes the epoll set agree with the plan.
    fn follow_plan(&mut self) {
        let wanted = self.plan.unwatched();
        if wanted != self.unwatched {
            let old = std::mem::replace(&mut self.unwatched, wanted);
            for (conn, direct) in [(old, false), (wanted, true)] {
                conn.and_then(|conn| {
                    self.with(conn, |c, resources| c.set_direct(resources, direct))
                });
            }
        }
    }

    /// epoll reports ready sockets in rotation, so enough batches reach every one.
    fn scan(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        self.plan.scanned();
        let batches = match depth {
            Depth::Busy => 1,
            Depth::Full => 2 + self.connections.len() / EVENTS_EACH_POLL,
        };
        let mut delivered = false;
        for _ in 0..batches {
            if self.scan_batch(sink, &mut delivered) < EVENTS_EACH_POLL {
                break;
            }
        }
        delivered
    }

    /// Attends to what epoll reports, and says how many reports there were.
    fn scan_batch(&mut self, sink: &mut dyn Sink, delivered: &mut bool) -> usize {
        let mut events = [MaybeUninit::uninit(); EVENTS_EACH_POLL];
        // Only a signal can fail a wait on our own set, and the next poll finds the same events.
        let Ok((events, _)) = epoll::wait(&self.resources.epoll, &mut events, Some(&NO_WAIT))
        else {
            return 0;
        };
        let count = events.len();
        for &mut epoll::Event { flags, data, .. } in events {
            let epoll = &self.resources.epoll;
            match Token::decode(data) {
                Token::Connection(index) => {
                    let conn = Conn(index);
                    if self.with(conn, |c, resources| c.ready(resources, flags, sink)) == Some(true)
                    {
                        *delivered = true;
                        if flags.contains(EventFlags::IN) {
                            self.plan.heard(conn);
                        }
                    }
                }
                Token::Listener(index) => {
                    if self.acceptor.accept(epoll, index) == Err(Errno::MFILE) {
                        sink.event(Event::Exhausted);
                        *delivered = true;
                    }
                }
                Token::Pending(index) => self.acceptor.read_pending(epoll, index as usize),
                Token::Timer => self.acceptor.handle_timeout(epoll),
                Token::Port => *delivered |= self.follow_port(sink),
            }
        }
        count
    }

    fn follow_port(&mut self, sink: &mut dyn Sink) -> bool {
        let changes = self.port.changes();
        let mut delivered = false;
        for change in changes {
            self.routes.forget();
            match change {
                Change::Whole(event) => {
                    sink.event(event);
                    delivered = true;
                }
                Change::Tie => self.relisten(Vec::new()),
                Change::AddressLost(address, fault) => {
                    for (_, connection) in &mut self.connections {
                        if connection.local() == address {
                            connection.fail(&mut self.resources, fault.clone());
                        }
                    }
                }
            }
        }
        delivered
    }

    fn has_reports(&self) -> bool {
        self.has_moved || !self.resources.failed.is_empty() || self.acceptor.has_arrivals()
    }

    #[cold]
    fn report(&mut self, sink: &mut dyn Sink) {
        if std::mem::take(&mut self.has_moved) {
            self.follow_port(sink);
        }
        for (conn, fault) in self.resources.failed.drain(..) {
            self.plan.forget(conn);
            sink.event(Event::Broken(conn, fault));
        }
        for (socket, local, hello) in self.acceptor.take_arrivals() {
            if self.port.is_ruled_out() {
                continue;
            }
            sink.event(Event::Incoming {
                conn: self.insert(socket, local, hello.wants_checksums),
                greeting: hello.greeting,
                return_address: None,
            });
        }
    }
}

impl Module for TcpModule {
    fn info(&self) -> &ModuleInfo {
        &self.info
    }

    fn follow(&mut self, port: &PortInfo) -> Result<(), Fault> {
        let nets = (port.addresses.iter()).filter_map(|&(ip, prefix)| IpNet::new(ip, prefix).ok());
        let nets = Vec::from_iter(nets);
        let missing =
            (nets.iter().map(IpNet::addr)).filter(|ip| self.acceptor.listens_on(*ip).is_none());
        let new = listen::on_each(missing, &self.settings, std::slice::from_ref(&self.info))?;
        let advertise = |net: &IpNet| {
            let opened = new
                .iter()
                .map(|(_, at)| *at)
                .find(|at| at.ip() == net.addr());
            let socket = opened.or_else(|| self.acceptor.listens_on(net.addr()))?;
            let prefix = net.prefix_len();
            Some(Address::Ip { socket, prefix })
        };
        self.info.addresses = nets.iter().filter_map(advertise).collect();
        self.info.name.clone_from(&port.name);
        self.info.host_only = nets.iter().all(|net| net.addr().is_loopback());
        self.relisten(new);
        self.port.follow(&port.name, &nets);
        (self.routes, self.has_moved) = (Routes::new(nets), true);
        Ok(())
    }

    fn reaches(&mut self, remote: &ModuleInfo) -> bool {
        remote.addresses.iter().any(|to| self.routes.reaches(to))
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        let &Address::Ip { socket: to, .. } = dial.address else {
            return Err(Fault::failed("the peer's address is not an IP address"));
        };
        let from = routes::source(self.port.addresses()?, to.ip()).ok_or_else(|| {
            let name = &self.info.name;
            Fault::failed(format_args!(
                "{name} has no address of the same family as {to}"
            ))
        })?;
        let (tie, next) = (self.port.tie(), Conn(self.connections.vacant_key() as u32));
        let device = tie.for_dial(to, next);
        let source = if tie.is_at_home(to.ip()) {
            to.ip()
        } else {
            from
        };
        let socket = socket::dial(source, to, device, self.settings.buffers);
        let socket = socket.inspect_err(|_| tie.forget(next))?;
        let conn = self.insert(socket, from, false);
        self.with(conn, |c, resources| c.dial(resources, to, &dial.greeting));
        Ok(conn)
    }

    fn accept(&mut self, conn: Conn) {
        self.with(conn, Connection::accept);
        self.plan.scan_next();
    }

    fn close(&mut self, conn: Conn) {
        let Some(connection) = self.connections.try_remove(conn.0 as usize) else {
            return;
        };
        self.plan.forget(conn);
        self.port.tie().forget(conn);
        self.follow_plan();
        if let Some(socket) = connection.close(&mut self.resources) {
            self.acceptor.linger(&self.resources.epoll, socket);
        }
    }

    fn abort(&mut self, conn: Conn) {
        self.with(conn, Connection::abort);
        self.close(conn);
    }

    fn disown(&mut self, conn: Conn) {
        self.with(conn, |connection, _| connection.disown());
        self.close(conn);
    }

    fn round_trip(&self, conn: Conn) -> Duration {
        (self.connections.get(conn.0 as usize)).map_or(Duration::ZERO, Connection::round_trip)
    }

    fn losses(&self, conn: Conn) -> Option<btl_core::Losses> {
        self.connections.get(conn.0 as usize)?.losses()
    }

    fn host_answers(&self, conn: Conn) -> Option<bool> {
        self.connections.get(conn.0 as usize)?.host_answers()
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, batch: bool) -> Sent {
        self.plan.spoke(conn);
        (self.with(conn, |c, resources| c.send(resources, &frame, batch))).unwrap_or(Sent::Busy)
    }

    fn send_batch(&mut self, conn: Conn, frames: &[Frame<'_>]) -> usize {
        self.plan.spoke(conn);
        (self.with(conn, |c, resources| c.send_batch(resources, frames))).unwrap_or(0)
    }

    fn flush(&mut self) {
        while let Some(conn) = self.resources.batched.pop() {
            self.with(conn, Connection::flush_batch);
        }
    }

    fn release(&mut self, conn: Conn, next: u32) {
        let covered = |number: u32, _: &[u8]| next.wrapping_sub(number).cast_signed() > 0;
        self.with(conn, |c, resources| c.release(resources, covered));
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        let hand_over = |number, frame: &[u8]| {
            each(number, frame);
            true
        };
        self.with(conn, |c, resources| c.release(resources, hand_over));
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        self.flush();
        let direct = match depth {
            Depth::Busy => self.plan.direct(),
            Depth::Full => self.unwatched,
        };
        let mut delivered = self.receive(direct, sink);
        if depth == Depth::Full && self.port.is_unsure() {
            delivered |= self.follow_port(sink);
        }
        if depth == Depth::Full || self.plan.should_scan(delivered) {
            delivered |= self.scan(sink, depth);
        }
        if self.has_reports() {
            self.report(sink);
            delivered = true;
        }
        let is_open = |it: Conn| {
            self.connections
                .get(it.0 as usize)
                .is_some_and(Connection::is_open)
        };
        self.port.tie().note_answers(is_open);
        self.follow_plan();
        delivered
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.resources.epoll.as_fd())
    }

    fn prepare_wait(&mut self) -> Readiness {
        self.flush();
        self.plan.sleep();
        self.follow_plan();
        // The set is level-triggered, so whatever the sockets hold already shows in it.
        if self.has_reports() {
            Readiness::Ready
        } else if self.port.is_unsure() {
            Readiness::IdleFor(SECOND_LOOK)
        } else {
            Readiness::Idle
        }
    }
}

impl Drop for TcpModule {
    fn drop(&mut self) {
        // In a forked child the descriptors are closed, and their numbers may have been reused.
        if !self.owner.is_current() {
            return;
        }
        self.acceptor.stop_listening();
        for connection in self.connections.drain() {
            connection.close(&mut self.resources);
        }
    }
}
