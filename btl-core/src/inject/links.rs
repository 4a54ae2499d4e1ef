//! The wrapper's own numbering of connections.
//!
//! A connection may exist outside and not inside (reset, or dialled during a stall), or inside and
//! not outside (closed during a stall), so the inner module's numbers cannot be passed through.

use std::collections::HashMap;

use super::held::Held;
use crate::{Address, BULK_HEADER, Conn, EndpointId, Event, Greeting, Sink};

/// The step towards a connection that a stall has put off.
pub(super) enum Opening {
    Dial(EndpointId, Address, Greeting),
    Accept,
}

#[derive(Default)]
pub(super) struct Link {
    pub(super) inner: Option<Conn>,
    pub(super) opening: Option<Opening>,
    pub(super) held: Held,
    /// Reads that the inner module has started and not finished.
    pub(super) reads: usize,
    /// The wrapper itself answered `Busy`, and owes a `Writable`.
    pub(super) blocked: bool,
    pub(super) broken: bool,
}

#[derive(Default)]
pub(super) struct Links {
    table: Vec<Option<Link>>,
    pub(super) outer: HashMap<Conn, Conn>,
}

impl Links {
    pub(super) fn insert(&mut self, inner: Option<Conn>, opening: Option<Opening>) -> Conn {
        let free = self.table.iter().position(Option::is_none);
        let index = free.unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() - 1
        });
        self.table[index] = Some(Link {
            inner,
            opening,
            ..Link::default()
        });
        let conn = Conn(index as u32);
        self.outer.extend(inner.map(|inner| (inner, conn)));
        conn
    }

    pub(super) fn remove(&mut self, conn: Conn) -> Option<Link> {
        let link = self.table.get_mut(conn.0 as usize)?.take()?;
        if let Some(inner) = link.inner {
            self.outer.remove(&inner);
        }
        Some(link)
    }

    pub(super) fn get(&mut self, conn: Conn) -> Option<&mut Link> {
        self.table.get_mut(conn.0 as usize)?.as_mut()
    }

    pub(super) fn inner(&self, conn: Conn) -> Option<Conn> {
        self.table.get(conn.0 as usize)?.as_ref()?.inner
    }

    pub(super) fn conns(&self) -> impl Iterator<Item = Conn> + use<> {
        (0..self.table.len() as u32).map(Conn)
    }
}

/// Hands the inner module's reports on under the outer numbers.
pub(super) struct Renumber<'a> {
    pub(super) sink: &'a mut dyn Sink,
    pub(super) links: &'a mut Links,
    /// During a reset, incoming connections are collected here to be closed.
    pub(super) unwanted: Option<&'a mut Vec<Conn>>,
}

impl Renumber<'_> {
    fn renumber(&mut self, event: &mut Event) -> Option<()> {
        let broken = matches!(event, Event::Broken(..));
        let (conn, ends_read) = match event {
            Event::Incoming { conn, .. } => {
                if let Some(unwanted) = &mut self.unwanted {
                    unwanted.push(*conn);
                    return None;
                }
                *conn = self.links.insert(Some(*conn), None);
                return Some(());
            }
            Event::Connected(conn)
            | Event::Arriving(conn)
            | Event::Writable(conn)
            | Event::Broken(conn, _) => (conn, false),
            Event::ReadDone { conn, .. } | Event::ReadRefused { conn, .. } => (conn, true),
            Event::PortDown(_) | Event::PortUp | Event::Exhausted | Event::Failed(_) => {
                return Some(());
            }
        };
        *conn = *self.links.outer.get(conn)?;
        let link = self.links.get(*conn)?;
        link.broken |= broken;
        link.reads = link.reads.saturating_sub(usize::from(ends_read));
        Some(())
    }
}

impl Sink for Renumber<'_> {
    fn frame(&mut self, conn: Conn, frame: &[u8]) {
        if let Some(&conn) = self.links.outer.get(&conn) {
            self.sink.frame(conn, frame);
        }
    }

    fn bulk_buffer(
        &mut self,
        conn: Conn,
        header: &[u8; BULK_HEADER],
        offset: usize,
    ) -> Option<&mut [u8]> {
        let conn = *self.links.outer.get(&conn)?;
        self.sink.bulk_buffer(conn, header, offset)
    }

    fn bulk_filled(&mut self, conn: Conn, header: &[u8; BULK_HEADER], offset: usize, len: usize) {
        if let Some(&conn) = self.links.outer.get(&conn) {
            self.sink.bulk_filled(conn, header, offset, len);
        }
    }

    fn event(&mut self, mut event: Event) {
        if self.renumber(&mut event).is_some() {
            self.sink.event(event);
        }
    }
}
