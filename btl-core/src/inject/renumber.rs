//! Hands the inner module's reports on under the wrapper's numbers.

use super::connection::Connection;
use super::connections::Connections;
use crate::{BULK_HEADER, Conn, Event, Sink};

pub(super) struct Renumber<'a> {
    sink: &'a mut dyn Sink,
    connections: &'a mut Connections,
    refusing: bool,
    refused: Vec<Conn>,
}

impl<'a> Renumber<'a> {
    /// With `refusing`, incoming connections are not reported.
    pub(super) fn new(
        sink: &'a mut dyn Sink,
        connections: &'a mut Connections,
        refusing: bool,
    ) -> Self {
        Self {
            sink,
            connections,
            refusing,
            refused: Vec::new(),
        }
    }

    /// The inner connections that were not reported, for the caller to close.
    pub(super) fn into_refused(self) -> Vec<Conn> {
        self.refused
    }

    /// `None` if the event is not to be passed on.
    fn renumber(&mut self, mut event: Event) -> Option<Event> {
        match &mut event {
            Event::Incoming { conn, .. } if self.refusing => {
                self.refused.push(*conn);
                return None;
            }
            Event::Incoming { conn, .. } => *conn = self.connections.insert(Connection::new(*conn)),
            Event::Connected(conn)
            | Event::Arriving(conn)
            | Event::Writable(conn)
            | Event::Broken(conn, _)
            | Event::ReadDone { conn, .. }
            | Event::ReadRefused { conn, .. } => {
                *conn = self.connections.outer(*conn)?;
                self.connections.get(*conn)?.observe(&event);
            }
            Event::PortDown(_) | Event::PortUp | Event::Exhausted | Event::Failed(_) => {}
        }
        Some(event)
    }
}

impl Sink for Renumber<'_> {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        if let Some(conn) = self.connections.outer(conn) {
            self.sink.frame(conn, frame);
        }
    }

    fn bulk_buffer(
        &mut self,
        conn: Conn,
        header: &[u8; BULK_HEADER],
        offset: usize,
    ) -> Option<&mut [u8]> {
        let conn = self.connections.outer(conn)?;
        self.sink.bulk_buffer(conn, header, offset)
    }

    fn bulk_filled(&mut self, conn: Conn, header: &[u8; BULK_HEADER], offset: usize, len: usize) {
        if let Some(conn) = self.connections.outer(conn) {
            self.sink.bulk_filled(conn, header, offset, len);
        }
    }

    fn event(&mut self, event: Event) {
        if let Some(event) = self.renumber(event) {
            self.sink.event(event);
        }
    }
}
