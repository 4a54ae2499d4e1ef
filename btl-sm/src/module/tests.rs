//! A real module, and callers that the tests play by hand.

use std::sync::atomic::Ordering::Relaxed;

use bml_host::Descriptor;
use btl_core::{BULK_HEADER, FaultKind};
use mca_params::Params;

use super::*;
use crate::memory::Memory;
use crate::message::{Introduction, Message};
use crate::regions::PAGE_LEN;
use crate::ring::{DATA, Producer, REGION_UNIT};
use crate::socket::{self, Received};
use crate::sys::{Shared, sealed_file};

#[derive(Default)]
struct Log {
    frames: Vec<(Conn, Vec<u8>)>,
    events: Vec<Event>,
}

impl Sink for Log {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        self.frames.push((conn, frame.to_vec()));
    }

    fn bulk_buffer(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize) -> Option<&mut [u8]> {
        None
    }

    fn bulk_filled(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize, _: usize) {}

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }
}

fn open() -> (SmModule, EndpointId) {
    let id = EndpointId::new(fastrand::u64(..));
    let params = Params::builder().isolated().load().unwrap();
    (SmModule::open(id, Settings::new(&params)).unwrap(), id)
}

fn poll(module: &mut SmModule, depth: Depth) -> Log {
    let mut log = Log::default();
    module.poll(&mut log, depth);
    log
}

fn hello(id: EndpointId, segment: &Descriptor) -> Descriptor {
    let socket = socket::connect(id).unwrap();
    let page = sealed_file("page", PAGE_LEN).unwrap();
    let hello = Message::Hello(Introduction::default(), [0; 32]);
    socket::send(&socket, hello, &[page.as_fd(), segment.as_fd()]).unwrap();
    socket
}

fn is_closed(socket: &Descriptor) -> bool {
    matches!(socket::receive(socket), Received::Closed)
}

struct Dialler {
    conn: Conn,
    socket: Descriptor,
    ring: Shared,
    producer: Producer<Shared>,
}

impl Dialler {
    fn new(module: &mut SmModule, id: EndpointId) -> Self {
        let segment = sealed_file("rings", 2 * REGION_UNIT).unwrap();
        let socket = hello(id, &segment);
        let [Event::Incoming { conn, .. }] = poll(module, Depth::Full).events[..] else {
            panic!("no incoming connection");
        };
        module.accept(conn);
        assert_eq!(poll(module, Depth::Busy).events, [Event::Connected(conn)]);
        assert!(matches!(
            socket::receive(&socket),
            Received::Message(Message::Welcome(_), _)
        ));
        let (ring, _) = Shared::map(segment.as_fd(), |_| true).unwrap().halves();
        let producer = Producer::new(ring.clone(), true);
        Self {
            conn,
            socket,
            ring,
            producer,
        }
    }

    /// True if the module asked to be told.
    fn send(&mut self, header: &[u8]) -> bool {
        let frame = Frame {
            header,
            payload: &[],
            class: Class::Control,
        };
        self.producer.make_room(header.len(), &mut 0).unwrap();
        self.producer.push(&frame, Default::default());
        !self.producer.is_watched() && self.producer.must_tell()
    }
}

#[test]
fn memory_that_could_fault_is_not_attached() {
    let (mut module, id) = open();
    let unsealed = rustix::fs::memfd_create("rings", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    rustix::fs::ftruncate(&unsealed, 2 * REGION_UNIT as u64).unwrap();
    let sized = [0, 4096, REGION_UNIT, 1 << 30].map(|len| sealed_file("rings", len).unwrap());
    let no_file = Descriptor::adopt(std::io::pipe().unwrap().0.into());
    let unsealed = Descriptor::adopt(unsealed);
    for segment in sized.iter().chain([&unsealed, &no_file]) {
        let socket = hello(id, segment);
        assert_eq!(poll(&mut module, Depth::Full).events, []);
        assert!(is_closed(&socket));
    }
}

#[test]
fn pending_connections_are_bounded_and_closed_by_a_deadline() {
    let (mut module, id) = open();
    let talker = socket::connect(id).unwrap();
    rustix::io::write(&talker, b"GET / HTTP/1.1\r\n").unwrap();
    let silent: Vec<_> = (0..70).map(|_| socket::connect(id).unwrap()).collect();
    let now = Instant::now();
    module.poll_sockets(now);
    assert!(is_closed(&talker));
    assert_eq!(silent.iter().filter(|socket| is_closed(socket)).count(), 6);
    module.handle_timeout(module.deadline().unwrap());
    assert!(silent.iter().all(is_closed));
    assert_eq!(module.prepare_wait(), Readiness::Idle);
    Dialler::new(&mut module, id);
}

#[test]
fn a_full_backlog_rejects_and_a_missing_listener_refuses() {
    let (_module, id) = open();
    // A closed connection still holds its place in the backlog.
    let fault = (0..5000).find_map(|_| socket::connect(id).err()).unwrap();
    assert_eq!(fault.kind(), FaultKind::Rejected);
    let nobody = socket::connect(EndpointId::new(fastrand::u64(..)));
    assert_eq!(nobody.unwrap_err().kind(), FaultKind::NoListener);
}

#[test]
fn a_corrupt_ring_breaks_its_own_connection_only() {
    let (mut module, id) = open();
    let (bad, mut good) = (Dialler::new(&mut module, id), Dialler::new(&mut module, id));
    bad.ring.store(DATA, 0xffff_fe80, Relaxed);
    good.send(b"fine");
    let log = poll(&mut module, Depth::Busy);
    assert!(matches!(&log.events[..],
        [Event::Broken(conn, fault)] if *conn == bad.conn && fault.to_string().contains("corrupt")));
    assert_eq!(log.frames, [(good.conn, b"fine".to_vec())]);
    assert!(is_closed(&bad.socket) && !is_closed(&good.socket));
}

#[test]
fn idle_connections_leave_the_poll_and_return_by_the_bell() {
    let (mut module, id) = open();
    let mut callers: Vec<_> = (0..70).map(|_| Dialler::new(&mut module, id)).collect();
    (0..1100).for_each(|_| _ = poll(&mut module, Depth::Busy));
    assert_eq!(module.watched.len(), 1);

    assert!(callers[65].send(b"rung"));
    assert!(
        !module.page.bell().ring(callers[65].conn.0),
        "no knock is due while it is awake"
    );
    assert_eq!(poll(&mut module, Depth::Busy).frames.len(), 1);
    assert!(!callers[65].send(b"watched"));
    assert_eq!(poll(&mut module, Depth::Busy).frames.len(), 1);

    // A call that is lost, as when the bell is overwritten, is found by an inspection.
    assert!(callers[3].send(b"unannounced"));
    for seconds in 1..=2 {
        module.handle_timeout(Instant::now() + std::time::Duration::from_secs(seconds));
    }
    assert_eq!(poll(&mut module, Depth::Busy).frames.len(), 1);
}

#[test]
fn a_socket_that_closes_under_a_living_process_is_not_an_exit() {
    let (mut module, id) = open();
    let caller = Dialler::new(&mut module, id);
    socket::hang_up(&caller.socket);
    let now = Instant::now();
    module.poll_sockets(now);
    module.handle_timeout(now + std::time::Duration::from_secs(5));
    let events = poll(&mut module, Depth::Busy).events;
    assert!(matches!(&events[..], [Event::Broken(_, fault)] if fault.kind() == FaultKind::Failed));
}

#[test]
fn a_loan_waits_for_room_in_a_stopped_peers_socket() {
    let (mut module, id) = open();
    let caller = Dialler::new(&mut module, id);
    let control = module.connections[caller.conn.0 as usize].control();
    (0..50_000).for_each(|_| control.knock());
    socket::send(&caller.socket, Message::Borrow([0; 32]), &[]).unwrap();
    assert_eq!(poll(&mut module, Depth::Full).events, []);

    while matches!(
        socket::receive(&caller.socket),
        Received::Message(Message::Knock, _)
    ) {}
    module.handle_timeout(Instant::now() + std::time::Duration::from_secs(1));
    assert!(matches!(
        socket::receive(&caller.socket),
        Received::Message(Message::Lend(..), _)
    ));
    assert_eq!(poll(&mut module, Depth::Full).events, []);
}

const BUSY: ShortHeader = ShortHeader {
    first: 1,
    second: 2,
};

#[test]
fn a_busy_connection_waives_the_fence_until_its_module_sleeps() {
    for membarrier in [true, false] {
        let (mut module, id) = open();
        module.barriers = Barriers::new(membarrier);
        let mut caller = Dialler::new(&mut module, id);
        for _ in 0..3000 {
            assert!(!caller.send(&BUSY.to_bytes()));
            assert!(module.receive_short(caller.conn, BUSY, &mut []).is_some());
        }
        let waived = caller.producer.is_watched();
        assert_eq!(waived, module.barriers.is_registered());
        assert!(membarrier || !waived);

        assert_ne!(module.prepare_wait(), Readiness::Ready);
        assert!(caller.send(b"wake up"));
    }
}

#[test]
fn an_unwatched_connection_waives_nothing_however_busy() {
    let (mut module, id) = open();
    let mut caller = Dialler::new(&mut module, id);
    assert_ne!(module.prepare_wait(), Readiness::Ready);
    for _ in 0..3000 {
        caller.send(&BUSY.to_bytes());
        assert!(module.receive_short(caller.conn, BUSY, &mut []).is_some());
    }
    assert!(!caller.producer.is_watched());
}
