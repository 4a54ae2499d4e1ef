//! The data path allocates nothing, and an idle connection costs little.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

use btl_core::{
    BULK_HEADER, Class, Component, Conn, Depth, Dial, EndpointId, Event, Frame, Module,
    OpenContext, Sent, Sink,
};
use mca_params::Params;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Default)]
struct Tally {
    bytes: usize,
    incoming: Option<Conn>,
    connected: usize,
}

impl Sink for Tally {
    fn frame(&mut self, _: Conn, frame: &[u8]) {
        self.bytes += frame.len() - BULK_HEADER;
    }

    fn bulk_buffer(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize) -> Option<&mut [u8]> {
        None
    }

    fn bulk_filled(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize, len: usize) {
        self.bytes += len;
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Incoming { conn, .. } => self.incoming = Some(conn),
            Event::Connected(_) => self.connected += 1,
            Event::Arriving(_) => {}
            other => panic!("{other:?}"),
        }
    }
}

/// A module on loopback that talks to itself.
struct Looped(Box<dyn Module>);

impl Looped {
    fn new() -> Self {
        let params = Params::default();
        let mut context = OpenContext::new(&params, EndpointId::new(1));
        context.local_job = true;
        Self(btl_tcp::Tcp.open(&context).unwrap().remove(0))
    }

    fn until(&mut self, done: impl Fn(&Tally) -> bool) -> Tally {
        let (mut tally, start) = (Tally::default(), Instant::now());
        while !done(&tally) {
            assert!(start.elapsed() < Duration::from_secs(60));
            self.0.poll(&mut tally, Depth::Busy);
        }
        tally
    }

    fn connect(&mut self) -> Conn {
        let address = self.0.info().addresses[0].clone();
        let dial = Dial::new(EndpointId::new(1), &address, [0; 32]);
        let conn = self.0.connect(dial).unwrap();
        let incoming = self.until(|tally| tally.incoming.is_some()).incoming;
        self.0.accept(incoming.unwrap());
        self.until(|tally| tally.connected == 2);
        conn
    }

    fn carry(&mut self, conn: Conn, class: Class, payload: &[u8]) {
        let header = &[0; BULK_HEADER];
        let frame = Frame {
            header,
            payload,
            class,
        };
        assert_eq!(self.0.send(conn, frame, true), Sent::Yes);
        self.until(|tally| tally.bytes == payload.len());
    }
}

#[test]
fn frames_allocate_nothing_once_warm() {
    let mut looped = Looped::new();
    let conn = looped.connect();
    let mut round = || {
        for number in 0..200 {
            looped.carry(conn, Class::Kept(number), &[0; 8]);
        }
        looped.carry(conn, Class::Control, &[0; 8]);
        looped.carry(conn, Class::Bulk, &[0; 4096]);
        looped.0.release(conn, 200);
    };
    round();
    round();
    let before = ALLOCATIONS.get();
    (0..10).for_each(|_| round());
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn a_connection_that_has_gone_idle_holds_under_a_kilobyte() {
    const PAIRS: isize = 256;
    let mut looped = Looped::new();
    let before = LIVE_BYTES.get();
    for _ in 0..PAIRS {
        let conn = looped.connect();
        looped.carry(conn, Class::Kept(0), &[0; 30_000]);
        looped.0.release(conn, 1);
    }
    let each = (LIVE_BYTES.get() - before) / (2 * PAIRS);
    assert!(each < 1024, "{each} bytes");
}
