//! The modules under test, and the steps that checks are made of.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use mca_params::Params;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::inbox::{Inbox, Record};
use super::sample::Sample;
use crate::{
    Address, Class, Component, Conn, Depth, Dial, EndpointId, Fault, Greeting, Injections, Limits,
    Module, ModuleInfo, OpenContext, Readiness, Sent, inject,
};

/// Long enough for an emulated machine under load. Only a failing check waits it out.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
/// How long a check watches for something that must not happen.
const WATCH: Duration = Duration::from_millis(60);

pub(super) const GREETING: Greeting = *b"\0a greeting of thirty-two bytes\xff";

struct Node {
    id: EndpointId,
    module: Option<Box<dyn Module>>,
    info: ModuleInfo,
    inbox: Inbox,
}

/// One end of a connection.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) node: usize,
    pub(super) conn: Conn,
}

pub(super) struct World<'a> {
    component: &'a dyn Component,
    params: &'a Params,
    /// Later nodes have higher ids, so an earlier one may always dial a later one.
    first_id: u64,
    nodes: Vec<Node>,
}

impl<'a> World<'a> {
    pub(super) fn new(component: &'a dyn Component, params: &'a Params) -> Self {
        Self {
            component,
            params,
            first_id: RandomState::new().hash_one(()) >> 1,
            nodes: Vec::new(),
        }
    }

    pub(super) fn component(&self) -> &'a dyn Component {
        self.component
    }

    fn open_module(&self, id: EndpointId, previous: &[ModuleInfo]) -> Box<dyn Module> {
        let mut context = OpenContext::new(self.params, id);
        context.local_job = true;
        context.previous = previous;
        context.faults = inject::read(self.params, None);
        let modules = inject::open(self.component, &context);
        let first = modules.expect("the component opens").into_iter().next();
        let mut module = first.expect("an open component has a module");
        module.poll(&mut Inbox::default(), Depth::Full);
        module.activate().expect("the module activates");
        module
    }

    pub(super) fn open(&mut self) -> usize {
        let id = EndpointId::new(self.first_id + self.nodes.len() as u64);
        let module = self.open_module(id, &[]);
        self.nodes.push(Node {
            id,
            info: module.info().clone(),
            module: Some(module),
            inbox: Inbox::default(),
        });
        self.nodes.len() - 1
    }

    /// A node that fails as `faults` says.
    pub(super) fn open_faulty(&mut self, faults: &Injections) -> usize {
        let node = self.open();
        let name = self.component.name();
        let slot = &mut self.nodes[node].module;
        *slot = slot.take().map(|module| inject::wrap(faults, name, module));
        node
    }

    pub(super) fn drop_module(&mut self, node: usize) {
        self.nodes[node].module = None;
        self.nodes[node].inbox = Inbox::default();
    }

    pub(super) fn reopen(&mut self, node: usize) {
        let Node { id, info, .. } = &self.nodes[node];
        self.nodes[node].module = Some(self.open_module(*id, std::slice::from_ref(info)));
    }

    pub(super) fn finalize(self) {
        for module in self.nodes.into_iter().filter_map(|node| node.module) {
            module.finalize().expect("the module finalizes");
        }
    }

    pub(super) fn module(&mut self, node: usize) -> &mut dyn Module {
        (self.nodes[node].module.as_deref_mut()).expect("the node is open")
    }

    /// What the node advertised when it first opened.
    pub(super) fn info(&self, node: usize) -> &ModuleInfo {
        &self.nodes[node].info
    }

    pub(super) fn limits(&self) -> Limits {
        self.info(0).limits
    }

    pub(super) fn inbox(&mut self, node: usize) -> &mut Inbox {
        &mut self.nodes[node].inbox
    }

    pub(super) fn record(&mut self, end: End) -> &mut Record {
        self.inbox(end.node).record(end.conn)
    }

    pub(super) fn poll(&mut self, node: usize, depth: Depth) -> bool {
        let Node { module, inbox, .. } = &mut self.nodes[node];
        module.as_mut().is_some_and(|m| m.poll(inbox, depth))
    }

    /// Polls every module once, and pauses if none has anything to do.
    fn step(&mut self) {
        let delivered = (0..self.nodes.len()).filter(|&node| self.poll(node, Depth::Full));
        if delivered.count() > 0 {
            return;
        }
        let modules = self.nodes.iter_mut().filter_map(|n| n.module.as_mut());
        let mut descriptors = Vec::new();
        for module in modules {
            if module.prepare_wait() == Readiness::Ready {
                return;
            }
            let descriptor = module.descriptor();
            descriptors.extend(descriptor.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        }
        wait(&mut descriptors, Duration::from_millis(5));
    }

    pub(super) fn readable(&mut self, node: usize, within: Duration) -> bool {
        let descriptor = self.module(node).descriptor().expect("a descriptor");
        wait(&mut [PollFd::new(&descriptor, PollFlags::IN)], within)
    }

    /// Calls `attempt` until it is true, and polls nothing itself.
    #[track_caller]
    pub(super) fn retry(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !attempt(self) {
            if Instant::now() > deadline {
                let faults: Vec<_> = self.nodes.iter().flat_map(|n| n.inbox.faults()).collect();
                panic!("gave up waiting for {what}; broken connections: {faults:?}");
            }
            std::thread::yield_now();
        }
    }

    /// Polls every module until `done`.
    #[track_caller]
    pub(super) fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        self.retry(what, |world| {
            let done = done(world);
            if !done {
                world.step();
            }
            done
        });
    }

    /// Polls every module for a while, to let anything unwanted show itself.
    pub(super) fn settle(&mut self) {
        let start = Instant::now();
        self.until("time to pass", |_| start.elapsed() > WATCH);
        self.step();
    }

    pub(super) fn dial_at(
        &mut self,
        from: usize,
        to: usize,
        address: &Address,
    ) -> Result<End, Fault> {
        let dial = Dial::new(self.nodes[to].id, address, GREETING);
        let conn = self.module(from).connect(dial)?;
        self.inbox(from).open(conn, true);
        Ok(End { node: from, conn })
    }

    pub(super) fn dial(&mut self, from: usize, to: usize) -> Result<End, Fault> {
        let address = self.info(to).addresses[0].clone();
        self.dial_at(from, to, &address)
    }

    #[track_caller]
    pub(super) fn incoming(&mut self, node: usize) -> End {
        self.until("Incoming", |world| world.inbox(node).has_incoming());
        let (conn, greeting) = self.inbox(node).take_incoming().expect("just seen");
        assert_eq!(greeting, GREETING);
        End { node, conn }
    }

    #[track_caller]
    pub(super) fn accept(&mut self, dialled: End, incoming: End) {
        self.record(incoming).answered = true;
        self.module(incoming.node).accept(incoming.conn);
        self.until("Connected", |world| {
            world.record(dialled).connected && world.record(incoming).connected
        });
    }

    #[track_caller]
    pub(super) fn connect(&mut self, from: usize, to: usize) -> (End, End) {
        let dialled = self.dial(from, to).expect("the dial starts");
        let incoming = self.incoming(to);
        self.accept(dialled, incoming);
        (dialled, incoming)
    }

    /// Two new nodes and a connection between them, the dialler first.
    #[track_caller]
    pub(super) fn pair(&mut self) -> (End, End) {
        let (from, to) = (self.open(), self.open());
        self.connect(from, to)
    }

    pub(super) fn close(&mut self, end: End) {
        self.module(end.node).close(end.conn);
        self.inbox(end.node).close(end.conn);
    }

    #[track_caller]
    pub(super) fn broken(&mut self, end: End) -> Fault {
        self.until("Broken", |world| world.record(end).broken.is_some());
        self.record(end).broken.clone().expect("just seen")
    }

    /// The fault that a dial ends in, at once or later.
    #[track_caller]
    pub(super) fn failed_dial(&mut self, from: usize, to: usize) -> Fault {
        self.dial(from, to).map_or_else(
            |fault| fault,
            |end| {
                let fault = self.broken(end);
                assert!(!self.record(end).connected, "the dial got through");
                self.close(end);
                fault
            },
        )
    }

    pub(super) fn try_send(&mut self, end: End, sample: &Sample, gather: bool) -> Sent {
        self.record(end).writable = false;
        self.module(end.node).send(end.conn, sample.frame(), gather)
    }

    #[track_caller]
    pub(super) fn writable(&mut self, end: End) {
        self.until("Writable", |world| world.record(end).writable);
    }

    /// Sends, trying again only after `Writable`.
    #[track_caller]
    pub(super) fn send(&mut self, end: End, sample: &Sample) {
        self.retry("room to send", |world| {
            let sent = world.try_send(end, sample, false) == Sent::Yes;
            if !sent {
                world.writable(end);
            }
            sent
        });
    }

    /// Waits for exactly these frames, in any order, and forgets them.
    #[track_caller]
    pub(super) fn expect(&mut self, end: End, samples: &[Sample]) {
        self.until("frames", |w| w.record(end).frames.len() >= samples.len());
        let mut got = std::mem::take(&mut self.record(end).frames);
        let mut wanted: Vec<_> = samples.iter().map(Sample::bytes).collect();
        assert_eq!(got.len(), wanted.len(), "more frames than were sent");
        got.sort_unstable();
        wanted.sort_unstable();
        for (got, wanted) in got.iter().zip(&wanted) {
            let (got_len, len) = (got.len(), wanted.len());
            assert!(got == wanted, "{len} bytes arrived as {got_len} other ones");
        }
    }

    /// Sends one frame, sees it arrive, and releases it if it is kept.
    #[track_caller]
    pub(super) fn carry(&mut self, from: End, to: End, sample: &Sample) {
        self.send(from, sample);
        self.expect(to, std::slice::from_ref(sample));
        if let Class::Kept(number) = sample.class() {
            self.release(from, number.wrapping_add(1));
        }
    }

    pub(super) fn release(&mut self, end: End, next: u32) {
        self.module(end.node).release(end.conn, next);
    }

    /// Salvages, and requires exactly these frames.
    #[track_caller]
    pub(super) fn expect_salvage(&mut self, end: End, samples: &[Sample]) {
        let mut got = Vec::new();
        let mut each = |number, bytes: &[u8]| got.push((Class::Kept(number), bytes.to_vec()));
        self.module(end.node).salvage(end.conn, &mut each);
        let classes: Vec<_> = got.iter().map(|(class, _)| class).collect();
        assert_eq!(got.len(), samples.len(), "salvaged {classes:?}");
        for sample in samples {
            let wanted = (sample.class(), sample.bytes());
            assert!(got.contains(&wanted), "{:?} is lost or damaged", wanted.0);
        }
    }
}

fn wait(descriptors: &mut [PollFd<'_>], time: Duration) -> bool {
    let time = Timespec::try_from(time).expect("a short time");
    rustix::event::poll(descriptors, Some(&time)).is_ok_and(|ready| ready > 0)
}

/// How many descriptors the process has.
pub(super) fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd")
        .expect("/proc is mounted")
        .count()
}
