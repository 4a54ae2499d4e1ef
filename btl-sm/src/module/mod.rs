//! The module: its state, and the calls of the transport contract.

mod control;
mod frames;
mod listener;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use bml_host::{Descriptor, Process};
use btl_core::{
    Conn, Depth, Dial, EndpointId, Event, Fault, Frame, Module, ModuleInfo, Read, Readiness,
    Region, RegionId, RemoteKey, Sent, Sink,
};
use rustix::event::epoll;
use slab::Slab;

use self::listener::Listener;
use self::upkeep::Upkeep;
use crate::bell::Bell;
use crate::link::{Link, Stage};
use crate::params::Settings;
use crate::reader::{Outcome, Reader};
use crate::regions::{PAGE_LEN, Regions};
use crate::socket;
use crate::sys::{Shared, sealed_file};

/// Reads are turned away as busy while this many events wait for a poll.
const MAX_EVENTS: usize = 1024;

pub(crate) struct SmModule {
    settings: Settings,
    listener: Listener,
    poller: Poller,
    links: Slab<Link>,
    /// The links that every poll looks at. The peers of the others ring the bell.
    watched: Vec<usize>,
    /// The links that may hold unpublished frames.
    gathering: Vec<usize>,
    events: VecDeque<Event>,
    /// The file of the endpoint page, which holds the bell and the generation words.
    page: Descriptor,
    bell: Bell<Shared>,
    asleep: bool,
    regions: Regions,
    /// How much more the outgoing rings may grow.
    allowance: usize,
    upkeep: Upkeep,
    owner: Process,
}

/// The module's descriptor. A link's token is its number.
struct Poller(Descriptor);

impl Poller {
    fn add(&self, source: &Descriptor, token: u64) -> Result<(), Fault> {
        let data = epoll::EventData::new_u64(token);
        epoll::add(&self.0, source, data, epoll::EventFlags::IN)
            .map_err(|error| Fault::call("epoll_ctl", error))
    }

    /// Closing is not enough, since a child that is being started may hold a copy of the descriptor.
    fn remove(&self, source: &Descriptor) {
        let _ = epoll::delete(&self.0, source);
    }

    fn forget(&self, link: &Link) {
        self.remove(&link.socket);
        if let Stage::Vanished(handle, _) = &link.stage {
            self.remove(handle);
        }
    }
}

fn conn_of(index: usize) -> Conn {
    Conn(index as u32)
}

fn concerns(event: &Event, subject: Conn) -> bool {
    matches!(event,
        Event::Incoming { conn, .. }
        | Event::Connected(conn)
        | Event::Writable(conn)
        | Event::ReadDone { conn, .. }
        | Event::ReadRefused { conn, .. }
        | Event::Broken(conn, _) if *conn == subject)
}

impl SmModule {
    pub(crate) fn open(endpoint: EndpointId, settings: Settings) -> Result<Self, Fault> {
        let poller = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map(Poller)
            .map_err(|error| Fault::call("epoll_create", error))?;
        let page = sealed_file("bml-sm-endpoint", PAGE_LEN)?;
        let shared = Shared::map(page.as_fd(), |len| len == PAGE_LEN)?;
        let bell = Bell(shared.clone());
        bell.wake();
        Ok(Self {
            listener: Listener::open(endpoint, &poller)?,
            poller,
            links: Slab::new(),
            watched: Vec::new(),
            gathering: Vec::new(),
            events: VecDeque::new(),
            page,
            bell,
            asleep: false,
            regions: Regions::new(shared),
            allowance: settings.growth_limit,
            upkeep: Upkeep::new(Instant::now()),
            owner: Process::current(),
            settings,
        })
    }

    fn insert(&mut self, link: Link) -> Result<usize, Fault> {
        self.poller
            .add(&link.socket, self.links.vacant_key() as u64)?;
        // Reserved now, so that sends and polls never allocate.
        let links = self.links.len() + 1;
        self.watched.reserve(links - self.watched.len());
        self.gathering.reserve(links - self.gathering.len());
        Ok(self.links.insert(link))
    }

    /// Reports a link as broken, whatever its incoming ring still holds.
    #[cold]
    fn fail(&mut self, index: usize, fault: Fault) {
        let link = &mut self.links[index];
        self.poller.forget(link);
        link.outgoing.close(&mut self.allowance);
        socket::hang_up(&link.socket);
        link.stage = Stage::Broken;
        link.reader = Reader::default();
        self.events.push_back(Event::Broken(conn_of(index), fault));
    }

    fn start_read(&mut self, index: usize, read: Read) {
        let (conn, token) = (conn_of(index), read.token);
        let link = &mut self.links[index];
        let outcome = match &link.peer {
            Some(peer) if self.settings.single_copy => {
                link.reader.read(read, peer, link.process, &link.socket)
            }
            _ => Outcome::Refused,
        };
        // The peer may have closed the connection during the copy, and then reused its buffer.
        self.events.extend(match outcome {
            Outcome::Done if !link.incoming.was_closed() => Some(Event::ReadDone { conn, token }),
            Outcome::Done | Outcome::Refused => Some(Event::ReadRefused { conn, token }),
            Outcome::Parked => None,
        });
    }

    /// Kept out of line, like all rare work, so that a busy poll needs no large stack frame.
    #[inline(never)]
    fn poll_control(&mut self) {
        let now = Instant::now();
        self.poll_sockets(now);
        self.keep_up(now);
    }

    #[inline]
    fn report(&mut self, sink: &mut dyn Sink) -> bool {
        let any = !self.events.is_empty();
        if any {
            self.report_all(sink);
        }
        any
    }

    #[inline(never)]
    fn report_all(&mut self, sink: &mut dyn Sink) {
        self.events.drain(..).for_each(|event| sink.event(event));
    }
}

impl Module for SmModule {
    fn info(&self) -> &ModuleInfo {
        &self.settings.info
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        self.dial(dial).map(conn_of)
    }

    fn accept(&mut self, conn: Conn) {
        let index = conn.0 as usize;
        if let Some(Link {
            stage: stage @ Stage::Offered,
            ..
        }) = self.links.get_mut(index)
        {
            *stage = Stage::Welcoming;
            self.introduce(index);
        }
    }

    fn close(&mut self, conn: Conn) {
        let index = conn.0 as usize;
        let Some(mut link) = self.links.try_remove(index) else {
            return;
        };
        link.publish();
        link.outgoing.close(&mut self.allowance);
        self.poller.forget(&link);
        socket::hang_up(&link.socket);
        self.watched.retain(|&other| other != index);
        self.gathering.retain(|&other| other != index);
        self.upkeep.forget(index);
        self.events.retain(|event| !concerns(event, conn));
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        self.push(conn.0 as usize, &frame, gather)
    }

    fn send_batch(&mut self, conn: Conn, frames: &[Frame<'_>]) -> usize {
        let mut taken = 0;
        while let Some(frame) = frames.get(taken)
            && self.push(conn.0 as usize, frame, taken + 1 < frames.len()) == Sent::Yes
        {
            taken += 1;
        }
        taken
    }

    #[inline]
    fn flush(&mut self) {
        while let Some(index) = self.gathering.pop() {
            let link = &mut self.links[index];
            link.gathering = false;
            link.publish();
        }
    }

    fn release(&mut self, conn: Conn, next: u32) {
        if let Some(link) = self.links.get_mut(conn.0 as usize) {
            link.outgoing.release(next);
        }
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        if let Some(link) = self.links.get_mut(conn.0 as usize) {
            link.publish();
            link.outgoing.salvage(each);
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        self.flush();
        if self.asleep {
            self.asleep = false;
            self.bell.wake();
        }
        if depth == Depth::Full {
            self.poll_control();
        }
        // Events go first, because `Connected` must precede a link's frames.
        self.report(sink) | self.poll_rings(sink)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.0.as_fd())
    }

    fn prepare_wait(&mut self) -> Readiness {
        self.flush();
        if !self.events.is_empty() {
            return Readiness::Ready;
        }
        self.watched
            .retain(|&index| !self.links[index].stop_watching());
        if !self.watched.is_empty() {
            return Readiness::Ready;
        }
        self.asleep = true;
        if !self.bell.sleep() {
            return Readiness::Ready;
        }
        self.time_to_upkeep(Instant::now())
            .map_or(Readiness::Idle, Readiness::IdleFor)
    }

    fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        if !self.settings.single_copy {
            return Err(Fault::failed("btl_sm_single_copy is off"));
        }
        self.regions.register(region)
    }

    fn deregister(&mut self, region: RegionId) {
        for index in self.regions.withdraw(region) {
            // The knock makes the peer unmap the buffer, and so let go of its file.
            if let Some(link) = self.links.get(index).filter(|link| link.is_open()) {
                link.knock();
            }
        }
    }

    fn read(&mut self, conn: Conn, read: Read) -> Sent {
        let index = conn.0 as usize;
        if !self.links.get(index).is_some_and(Link::is_open) {
            return Sent::Busy;
        }
        if self.events.len() >= MAX_EVENTS {
            if !self.events.contains(&Event::Writable(conn)) {
                self.events.push_back(Event::Writable(conn));
            }
            return Sent::Busy;
        }
        self.start_read(index, read);
        Sent::Yes
    }
}

impl Drop for SmModule {
    fn drop(&mut self) {
        // In a forked child, the sockets are closed and the mappings are absent.
        if !self.owner.is_current() {
            return;
        }
        self.listener.close();
        self.regions.withdraw_all();
        for (_, link) in &mut self.links {
            link.publish();
            link.outgoing.close(&mut self.allowance);
            socket::hang_up(&link.socket);
        }
    }
}
