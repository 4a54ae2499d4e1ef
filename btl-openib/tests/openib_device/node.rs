//! A module, what it has reported, and ways to drive several at once.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use btl_core::{
    Address, BULK_HEADER, Class, Component, Conn, Depth, Dial, EndpointId, Event, Fault, Frame,
    Module, ModuleInfo, OpenContext, Sent, Sink,
};
use btl_openib::{Counters, Openib};
use mca_params::Params;

/// Names without `bml_` get the prefix `btl_openib_`.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

const TIMEOUT: Duration = Duration::from_secs(90);

pub fn params(settings: Settings<'_>) -> Params {
    let mut builder = Params::builder().isolated();
    for (name, value) in settings {
        let prefix = if name.starts_with("bml_") {
            ""
        } else {
            "btl_openib_"
        };
        builder = builder.set(format!("{prefix}{name}"), value);
    }
    builder.load().unwrap()
}

#[derive(Default)]
pub struct Inbox {
    pub frames: Vec<(Conn, Vec<u8>)>,
    pub events: Vec<Event>,
}

impl Sink for Inbox {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        self.frames.push((conn, frame.to_vec()));
    }

    fn bulk_buffer(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize) -> Option<&mut [u8]> {
        unreachable!("openib delivers whole frames")
    }

    fn bulk_filled(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize, _: usize) {
        unreachable!("openib delivers whole frames")
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }
}

pub struct Node {
    pub module: Box<dyn Module>,
    pub inbox: Inbox,
    id: EndpointId,
}

impl Node {
    /// Every module that opens, not activated.
    pub fn open_all(settings: Settings<'_>, previous: &[ModuleInfo]) -> Result<Vec<Self>, Fault> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = EndpointId::new(NEXT.fetch_add(1, Ordering::Relaxed));
        let params = params(settings);
        let mut context = OpenContext::new(&params, id);
        context.faults = btl_core::read_injections(&params, None);
        context.previous = previous;
        let node = |module| Self {
            module,
            inbox: Inbox::default(),
            id,
        };
        Ok(Openib.open(&context)?.into_iter().map(node).collect())
    }

    pub fn open(settings: Settings<'_>) -> Result<Self, Fault> {
        Ok(Self::open_all(settings, &[])?.remove(0))
    }

    pub fn new(settings: Settings<'_>) -> Self {
        let mut node = Self::open(settings).unwrap();
        node.module.activate().unwrap();
        node
    }

    pub fn address(&self) -> Address {
        self.module.info().addresses[0].clone()
    }

    pub fn socket(&self) -> SocketAddr {
        self.address().to_string().parse().unwrap()
    }

    pub fn counters(&self) -> Counters {
        btl_openib::counters(self.id, &self.module.info().name).unwrap()
    }

    pub fn poll(&mut self) -> bool {
        self.module.poll(&mut self.inbox, Depth::Full)
    }

    pub fn dial(&mut self, address: &Address) -> Conn {
        self.module
            .connect(Dial::new(self.id, address, [7; 32]))
            .unwrap()
    }

    pub fn send(&mut self, conn: Conn, bytes: &[u8], class: Class) -> Sent {
        let (header, payload) = bytes.split_at(1);
        self.module.send(
            conn,
            Frame {
                header,
                payload,
                class,
            },
            false,
        )
    }

    /// Removes the first event that `pick` makes something of.
    pub fn take<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> Option<T> {
        let index = self
            .inbox
            .events
            .iter()
            .position(|event| pick(event).is_some())?;
        pick(&self.inbox.events.remove(index))
    }

    pub fn take_event(&mut self, wanted: &Event) -> bool {
        self.take(|event| (event == wanted).then_some(())).is_some()
    }

    pub fn take_incoming(&mut self) -> Option<Conn> {
        self.take(|event| match event {
            Event::Incoming { conn, .. } => Some(*conn),
            _ => None,
        })
    }

    pub fn take_broken(&mut self) -> Option<Fault> {
        self.take(|event| match event {
            Event::Broken(_, fault) => Some(fault.clone()),
            _ => None,
        })
    }

    pub fn assert_unbroken(&mut self) {
        assert_eq!(self.take_broken(), None);
    }

    /// Polls until the closed connections have given everything back, and says how that stands.
    pub fn settle(&mut self, queue_pairs: usize) -> Counters {
        wait_for("queue pairs to go", || {
            self.poll();
            let idle = self.module.prepare_wait() == btl_core::Readiness::Idle;
            (idle && self.counters().queue_pairs == queue_pairs).then(|| self.counters())
        })
    }
}

/// Repeats `step` until it gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut step: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(done) = step() {
            return done;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Polls both nodes until `done` gives something.
#[track_caller]
pub fn pump<T>(
    what: &str,
    a: &mut Node,
    b: &mut Node,
    mut done: impl FnMut(&mut Node, &mut Node) -> Option<T>,
) -> T {
    wait_for(what, || {
        a.poll();
        b.poll();
        done(a, b)
    })
}

/// Connects `a` to `b`, and gives each end's name for the connection.
#[track_caller]
pub fn connect(a: &mut Node, b: &mut Node) -> (Conn, Conn) {
    let near = a.dial(&b.address());
    let far = pump("a request", a, b, |a, b| {
        a.assert_unbroken();
        b.take_incoming()
    });
    b.module.accept(far);
    pump("the connection", a, b, |a, b| {
        a.assert_unbroken();
        b.assert_unbroken();
        b.take_event(&Event::Connected(far)).then_some(())
    });
    assert!(a.take_event(&Event::Connected(near)));
    (near, far)
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|i| (i + seed) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// Sends one frame, and checks that it arrives.
#[track_caller]
pub fn carry(from: &mut Node, conn: Conn, to: &mut Node, len: usize) {
    let bytes = pattern(len, len);
    let mut sent = from.send(conn, &bytes, Class::Control);
    let (_, got) = pump("a frame", from, to, |from, to| {
        from.assert_unbroken();
        if sent == Sent::Busy && from.take_event(&Event::Writable(conn)) {
            sent = from.send(conn, &bytes, Class::Control);
        }
        to.inbox.frames.pop()
    });
    assert!(got == bytes, "a frame of {len} bytes changed");
}
