//! A transport that is tcp underneath, and does what a test tells it besides.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use bml::Endpoint;
use bml_proto::wire;
use btl_core::{
    BULK_HEADER, Class, Component, Conn, Depth, Dial, Event, Fault, Frame, Greeting, Module,
    ModuleInfo, OpenContext, Readiness, Sent, Sink,
};

/// Connections from this number up exist only in the script.
const IMAGINED: u32 = 1000;

#[derive(Default)]
pub struct Script {
    /// Modules to open, if not one.
    pub modules: Option<usize>,
    /// A frame to send on the connection that last carried a numbered one.
    pub forged: Option<Vec<u8>>,
    /// Ignore what arrives on the first connection.
    pub deaf: bool,
    /// Callers to report, which repeat the last real one's greeting and then say nothing.
    pub callers: u32,
    /// How many of those are accepted and not yet closed.
    pub pending: u32,
    /// The number and acknowledgement that the next numbered frame would have.
    pub next: (u64, u64),
    /// Panic in the next poll.
    pub panics: bool,
    /// Say that every poll delivered something, as under steady traffic.
    pub busy: bool,
    /// Every byte that the endpoint has sent.
    pub sent: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Control(Arc<Mutex<Script>>);

impl Control {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }

    /// Opens an endpoint whose `rogue` transport follows this script.
    pub fn open(&self, transports: &str, settings: &[(&str, &str)]) -> Endpoint {
        OPENING.set(self.clone());
        crate::open(transports, settings)
    }
}

thread_local! {
    static OPENING: RefCell<Control> = RefCell::default();
}

struct Rogue;

btl_core::register!(Rogue);

impl Component for Rogue {
    fn name(&self) -> &'static str {
        "rogue"
    }

    fn open(&self, context: &OpenContext<'_>) -> Result<Vec<Box<dyn Module>>, Fault> {
        let control = OPENING.take();
        let count = control.script().modules.unwrap_or(1);
        let open = |index: usize| {
            let inner = btl_tcp::Tcp.open(context)?.remove(0);
            let mut info = inner.info().clone();
            info.name = index.to_string();
            info.ranking.exclusivity += 1;
            info.host_only = false;
            let control = control.clone();
            let (lane, greeting, accepted) = Default::default();
            Ok(Box::new(Wrapper {
                inner,
                info,
                control,
                lane,
                greeting,
                accepted,
            }) as _)
        };
        (0..count).map(open).collect()
    }
}

struct Wrapper {
    inner: Box<dyn Module>,
    info: ModuleInfo,
    control: Control,
    lane: Option<Conn>,
    greeting: Greeting,
    accepted: Vec<Conn>,
}

impl Module for Wrapper {
    fn info(&self) -> &ModuleInfo {
        &self.info
    }

    fn activate(&mut self) -> Result<(), Fault> {
        self.inner.activate()
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        self.control.script().sent.extend(dial.greeting);
        self.inner.connect(dial)
    }

    fn accept(&mut self, conn: Conn) {
        if conn.0 < IMAGINED {
            return self.inner.accept(conn);
        }
        self.accepted.push(conn);
        self.control.script().pending += 1;
    }

    fn close(&mut self, conn: Conn) {
        if conn.0 < IMAGINED {
            return self.inner.close(conn);
        }
        self.accepted.retain(|other| *other != conn);
        self.control.script().pending = self.accepted.len() as u32;
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, gather: bool) -> Sent {
        let mut script = self.control.script();
        script.sent.extend_from_slice(frame.header);
        script.sent.extend_from_slice(frame.payload);
        if let Ok(wire::Frame::Numbered(numbered)) = wire::Frame::parse(frame.header) {
            let ack = match numbered.ack {
                wire::Ack::Low(ack) => ack,
                wire::Ack::Step(step) => script.next.1 + u64::from(step),
            };
            (script.next, self.lane) = ((numbered.seq + 1, ack), Some(conn));
        }
        self.inner.send(conn, frame, gather)
    }

    fn flush(&mut self) {
        self.inner.flush();
    }

    fn release(&mut self, conn: Conn, next: u32) {
        self.inner.release(conn, next);
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        self.inner.salvage(conn, each);
    }

    fn poll(&mut self, sink: &mut dyn Sink, depth: Depth) -> bool {
        let panics = std::mem::take(&mut self.control.script().panics);
        assert!(!panics, "on purpose");
        let (forged, callers) = {
            let mut script = self.control.script();
            (script.forged.take(), std::mem::take(&mut script.callers))
        };
        if let (Some(header), Some(conn)) = (&forged, self.lane) {
            let frame = Frame {
                header,
                payload: &[],
                class: Class::Control,
            };
            assert_eq!(self.inner.send(conn, frame, false), Sent::Yes);
        }
        for number in 0..callers {
            let (conn, greeting) = (Conn(IMAGINED + number), self.greeting);
            sink.event(Event::Incoming {
                conn,
                greeting,
                return_address: None,
            });
        }
        let busy = self.control.script().busy;
        self.inner.poll(
            &mut Listening {
                sink,
                greeting: &mut self.greeting,
                deaf: self.control.script().deaf,
            },
            depth,
        ) || busy
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inner.descriptor()
    }

    fn prepare_wait(&mut self) -> Readiness {
        self.inner.prepare_wait()
    }
}

/// Notes the greeting of each real caller.
struct Listening<'a> {
    sink: &'a mut dyn Sink,
    greeting: &'a mut Greeting,
    deaf: bool,
}

impl Sink for Listening<'_> {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        if !self.deaf || conn != Conn(0) {
            self.sink.frame(conn, frame);
        }
    }

    fn bulk_buffer(
        &mut self,
        conn: Conn,
        header: &[u8; BULK_HEADER],
        offset: usize,
    ) -> Option<&mut [u8]> {
        self.sink.bulk_buffer(conn, header, offset)
    }

    fn bulk_filled(&mut self, conn: Conn, header: &[u8; BULK_HEADER], offset: usize, len: usize) {
        self.sink.bulk_filled(conn, header, offset, len);
    }

    fn event(&mut self, event: Event) {
        if let Event::Incoming { greeting, .. } = &event {
            *self.greeting = *greeting;
        }
        self.sink.event(event);
    }
}
