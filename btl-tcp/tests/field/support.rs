//! A private network for each test, and a module with a record of what it reported.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use btl_core::{
    Address, BULK_HEADER, Class, Component, Conn, Depth, Dial, EndpointId, Event, Fault, Frame,
    Module, OpenContext, Readiness, Sent, Sink,
};
use btl_tcp::Tcp;
use mca_params::Params;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub const TIMEOUT: Duration = Duration::from_secs(60);
const INSIDE: &str = "BTL_TCP_TEST_NAMESPACE";

pub fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &btl_core::checksum::of(bytes).to_le_bytes()].concat()
}

/// One that asks for no checksums on frames.
pub fn hello() -> Vec<u8> {
    with_checksum(&[&b"bmltcp?\x02\0\0\0\0"[..], &[b'.'; 32]].concat())
}

/// A frame as it crosses loopback.
pub fn framed(class: Class, header: &[u8], payload: &[u8]) -> Vec<u8> {
    let frame = Frame {
        header,
        payload,
        class,
    };
    btl_core::framing::encode(&frame, false)
}

pub fn plain(bytes: &[u8]) -> Vec<u8> {
    framed(Class::Control, bytes, &[])
}

/// Runs the calling test again in a new network namespace, set up by these `ip` commands.
pub fn isolated(setup: &[&str], test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        ip("link set lo up");
        setup.iter().for_each(|command| ip(command));
        return test();
    }
    let thread = std::thread::current();
    let name = thread.name().expect("a test's thread has its name");
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--net"]);
        command
    };
    let probe = unshare()
        .args(["ip", "link", "add", "type", "veth"])
        .output();
    if !probe.is_ok_and(|output| output.status.success()) {
        let reason = format!("{name} needs unshare, ip, veth and user namespaces");
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
        // Written directly, since the harness hides what a passing test prints.
        let _ = writeln!(std::io::stderr(), "SKIPPED: {reason}");
        return;
    }
    let program = std::env::current_exe().unwrap();
    let mut again = unshare();
    let output = again.arg(program).args(["--exact", name]).env(INSIDE, "1");
    let output = output.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{text}"
    );
}

pub fn ip(command: &str) {
    let status = Command::new("ip").args(command.split(' ')).status();
    assert!(status.unwrap().success(), "ip {command}");
}

/// A cable between `eth0`, which has addresses, and `far0`, which has none.
pub const ETH0: &[&str] = &[
    "link add eth0 type veth peer name far0",
    "addr add 198.18.0.1/24 dev eth0",
    "addr add 2001:db8::1/64 dev eth0 nodad",
    "link set eth0 up",
    "link set far0 up",
];

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn open(settings: Settings<'_>, local_job: bool) -> Result<Vec<Box<dyn Module>>, Fault> {
    let builder = (settings.iter()).fold(Params::builder().isolated(), |builder, (name, value)| {
        builder.set(format!("btl_tcp_{name}"), value)
    });
    let params = builder.load().unwrap();
    let mut context = OpenContext::new(&params, EndpointId::new(1));
    context.local_job = local_job;
    Tcp.open(&context)
}

pub fn sockets(module: &dyn Module) -> Vec<SocketAddr> {
    let socket = |address: &Address| address.to_string().parse().unwrap();
    module.info().addresses.iter().map(socket).collect()
}

#[derive(Default)]
pub struct Seen {
    pub events: Vec<Event>,
    pub frames: Vec<Vec<u8>>,
    pub bulk: Vec<u8>,
    pub pieces: usize,
    pub shortages: usize,
    landing: Vec<u8>,
}

impl Sink for Seen {
    fn frame(&mut self, _: Conn, frame: &[u8]) {
        self.frames.push(frame.to_vec());
    }

    fn bulk_buffer(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize) -> Option<&mut [u8]> {
        self.landing.resize(16, 0);
        Some(&mut self.landing)
    }

    fn bulk_filled(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize, len: usize) {
        self.bulk.extend(&self.landing[..len]);
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Arriving(_) => self.pieces += 1,
            Event::Exhausted => self.shortages += 1,
            event => self.events.push(event),
        }
    }
}

pub struct Node {
    pub module: Box<dyn Module>,
    pub seen: Seen,
}

impl Node {
    /// The first module that these settings give.
    pub fn new(settings: Settings<'_>) -> Self {
        Self {
            module: open(settings, false).unwrap().remove(0),
            seen: Seen::default(),
        }
    }

    pub fn socket(&self) -> SocketAddr {
        sockets(&*self.module)[0]
    }

    pub fn poll(&mut self) {
        self.module.poll(&mut self.seen, Depth::Full);
    }

    /// Whether the module asks to be polled within this time.
    pub fn wakes(&mut self, within: Duration) -> bool {
        self.module.prepare_wait() == Readiness::Ready || {
            let descriptor = self.module.descriptor().unwrap();
            let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
            poll(&mut watched, Some(&Timespec::try_from(within).unwrap())) == Ok(1)
        }
    }

    /// Polls, only when woken, until `done`.
    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Seen) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !done(&mut self.seen) {
            assert!(Instant::now() < deadline, "saw {:?}", self.seen.events);
            if self.wakes(Duration::from_millis(5)) {
                self.poll();
            }
        }
    }

    #[track_caller]
    pub fn event(&mut self) -> Event {
        self.until(|seen| !seen.events.is_empty());
        self.seen.events.remove(0)
    }

    #[track_caller]
    pub fn broken(&mut self) -> Fault {
        let Event::Broken(conn, fault) = self.event() else {
            panic!("expected Broken");
        };
        self.module.close(conn);
        fault
    }

    pub fn dial(&mut self, socket: SocketAddr) -> Result<Conn, Fault> {
        let address = Address::Ip { socket, prefix: 0 };
        (self.module).connect(Dial::new(EndpointId::new(1), &address, [b'.'; 32]))
    }

    #[track_caller]
    pub fn accept(&mut self) -> Conn {
        let Event::Incoming { conn, .. } = self.event() else {
            panic!("expected Incoming");
        };
        self.module.accept(conn);
        assert_eq!(self.event(), Event::Connected(conn));
        conn
    }

    /// Both ends of a connection to `other`, which listens at `socket`.
    #[track_caller]
    pub fn connect(&mut self, other: &mut Node, socket: SocketAddr) -> (Conn, Conn) {
        let dialled = self.dial(socket).unwrap();
        other.until(|seen| {
            self.poll();
            !seen.events.is_empty()
        });
        let accepted = other.accept();
        assert_eq!(self.event(), Event::Connected(dialled));
        (dialled, accepted)
    }

    /// A plain socket that has been accepted.
    pub fn raw_peer(&mut self) -> (TcpStream, Conn) {
        let mut stream = TcpStream::connect(self.socket()).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(&hello()).unwrap();
        let conn = self.accept();
        stream.read_exact(&mut [0; 16]).unwrap();
        (stream, conn)
    }

    pub fn send(&mut self, conn: Conn, payload: &[u8]) -> Sent {
        let frame = Frame {
            header: b"h",
            payload,
            class: Class::Control,
        };
        self.module.send(conn, frame, false)
    }

    #[track_caller]
    pub fn carries(&mut self, conn: Conn, to: &mut Node) {
        assert_eq!(self.send(conn, b"ello"), Sent::Yes);
        to.until(|seen| !seen.frames.is_empty());
        assert_eq!(std::mem::take(&mut to.seen.frames), [b"hello"]);
    }
}

/// Whether the far end has closed, without waiting.
pub fn is_closed(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    match stream.read_to_end(&mut Vec::new()) {
        Ok(_) => true,
        Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
    }
}

/// What `ss` says of the namespace's TCP sockets.
pub fn ss(options: &str) -> String {
    let output = Command::new("ss").args(["-tnH", options]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}
