//! A sink that records what it is given, and checks the order of reports as they come.

use std::collections::HashMap;

use super::sample::{as_recorded, payload_len, tag};
use crate::{BULK_HEADER, Conn, Event, Fault, Greeting, Sink};

/// Bulk buffers are longer than their payloads by these bytes, which must survive.
const GUARD: [u8; 64] = [0xa5; 64];

/// All that has been reported about one connection.
#[derive(Default)]
pub(super) struct Record {
    pub(super) answered: bool,
    pub(super) connected: bool,
    pub(super) writable: bool,
    pub(super) broken: Option<Fault>,
    pub(super) frames: Vec<Vec<u8>>,
    /// By token: true if done, false if refused.
    pub(super) reads: HashMap<u64, bool>,
    landing: HashMap<[u8; BULK_HEADER], Landing>,
}

struct Landing {
    buffer: Vec<u8>,
    filled: usize,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) conns: HashMap<Conn, Record>,
    pub(super) incoming: Vec<(Conn, Greeting)>,
    pub(super) return_address: Option<crate::Address>,
}

impl Inbox {
    pub(super) fn open(&mut self, conn: Conn, answered: bool) {
        let record = Record {
            answered,
            ..Record::default()
        };
        let old = self.conns.insert(conn, record);
        assert!(old.is_none(), "{conn:?} was reused before it was closed");
    }

    fn live(&mut self, conn: Conn) -> &mut Record {
        let Some(record) = self.conns.get_mut(&conn) else {
            panic!("a report for {conn:?}, which is not open");
        };
        assert!(record.broken.is_none(), "a report after Broken");
        record
    }

    fn connected(&mut self, conn: Conn) -> &mut Record {
        let record = self.live(conn);
        assert!(record.connected, "traffic before Connected");
        record
    }

    fn landing(&mut self, conn: Conn, header: &[u8; BULK_HEADER], offset: usize) -> &mut Landing {
        assert_ne!(header[0], tag::PLAIN, "a frame was mistaken for bulk");
        let landing = self.connected(conn).landing.entry(*header);
        let landing = landing.or_insert_with(|| Landing {
            buffer: [&vec![0; payload_len(header)][..], &GUARD].concat(),
            filled: 0,
        });
        assert_eq!(offset, landing.filled, "bulk pieces are not consecutive");
        landing
    }

    fn read_ended(&mut self, conn: Conn, token: u64, done: bool) {
        let earlier = self.connected(conn).reads.insert(token, done);
        assert!(earlier.is_none(), "a read ended twice");
    }
}

impl Sink for Inbox {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        let frame = as_recorded(frame).to_vec();
        self.connected(conn).frames.push(frame);
    }

    fn bulk_buffer(
        &mut self,
        conn: Conn,
        header: &[u8; BULK_HEADER],
        offset: usize,
    ) -> Option<&mut [u8]> {
        let landing = self.landing(conn, header, offset);
        let wanted = header[0] == tag::PLACE || (header[0] == tag::ABANDON && offset == 0);
        wanted.then(|| &mut landing.buffer[offset..])
    }

    fn bulk_filled(&mut self, conn: Conn, header: &[u8; BULK_HEADER], offset: usize, len: usize) {
        let total = payload_len(header);
        let landing = self.landing(conn, header, offset);
        landing.filled += len;
        assert!(landing.filled <= total, "more bulk bytes than were sent");
        if landing.filled == total {
            let (payload, guard) = landing.buffer.split_at(total);
            assert!(guard == GUARD, "bytes were written past a bulk payload");
            let frame = [header, payload].concat();
            self.connected(conn).landing.remove(header);
            self.frame(conn, &frame);
        }
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Incoming {
                conn,
                greeting,
                return_address,
            } => {
                self.open(conn, false);
                self.incoming.push((conn, greeting));
                self.return_address = return_address;
            }
            Event::Connected(conn) => {
                let record = self.live(conn);
                assert!(record.answered, "Connected before accept");
                assert!(!record.connected, "Connected twice");
                record.connected = true;
            }
            Event::Writable(conn) => self.live(conn).writable = true,
            Event::ReadDone { conn, token } => self.read_ended(conn, token, true),
            Event::ReadRefused { conn, token } => self.read_ended(conn, token, false),
            Event::Broken(conn, fault) => self.live(conn).broken = Some(fault),
            Event::Arriving(conn) => _ = self.connected(conn),
            Event::PortUp | Event::Exhausted => {}
            Event::PortDown(fault) | Event::Failed(fault) => panic!("the module failed: {fault}"),
        }
    }
}
