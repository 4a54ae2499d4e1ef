//! The wrapper's own numbering of connections.
//!
//! A connection may exist outside and not inside (reset, or dialled during a stall), or inside and
//! not outside (closed during a stall), so the inner module's numbers cannot be passed through.

use std::collections::HashMap;
use std::time::Instant;

use super::connection::Connection;
use super::entry::{CORRUPT, RESET};
use crate::{Conn, Event, Module};

#[derive(Default)]
pub(super) struct Connections {
    /// By the outer number.
    table: Vec<Option<Connection>>,
    outer_of_inner: HashMap<Conn, Conn>,
}

impl Connections {
    pub(super) fn insert(&mut self, connection: Connection) -> Conn {
        let free = self.table.iter().position(Option::is_none);
        let index = free.unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() - 1
        });
        let conn = Conn(index as u32);
        self.outer_of_inner
            .extend(connection.inner().map(|inner| (inner, conn)));
        self.table[index] = Some(connection);
        conn
    }

    pub(super) fn remove(&mut self, conn: Conn) -> Option<Connection> {
        let connection = self.table.get_mut(conn.0 as usize)?.take()?;
        if let Some(inner) = connection.inner() {
            self.outer_of_inner.remove(&inner);
        }
        Some(connection)
    }

    pub(super) fn get(&mut self, conn: Conn) -> Option<&mut Connection> {
        self.table.get_mut(conn.0 as usize)?.as_mut()
    }

    pub(super) fn inner(&self, conn: Conn) -> Option<Conn> {
        self.table.get(conn.0 as usize)?.as_ref()?.inner()
    }

    pub(super) fn outer(&self, inner: Conn) -> Option<Conn> {
        self.outer_of_inner.get(&inner).copied()
    }

    /// Breaks every connection.
    pub(super) fn reset(&mut self, module: &mut dyn Module, events: &mut Vec<Event>) {
        self.outer_of_inner.clear();
        for (conn, connection) in numbered(&mut self.table) {
            connection.reset(module, conn, RESET, events);
        }
    }

    /// Breaks one, as a wrong checksum does.
    pub(super) fn corrupt(&mut self, module: &mut dyn Module, conn: Conn, events: &mut Vec<Event>) {
        self.outer_of_inner.retain(|_, outer| *outer != conn);
        if let Some(connection) = self.get(conn) {
            connection.reset(module, conn, CORRUPT, events);
        }
    }

    pub(super) fn next_due(&self, now: Instant) -> Option<Instant> {
        let all = self.table.iter().flatten();
        all.filter_map(|connection| connection.next_due(now)).min()
    }

    /// Passes on what was held back. True if some is left.
    pub(super) fn catch_up(
        &mut self,
        module: &mut dyn Module,
        now: Option<Instant>,
        events: &mut Vec<Event>,
    ) -> bool {
        let mut left = false;
        for (conn, connection) in numbered(&mut self.table) {
            left |= connection.catch_up(module, conn, now, events);
            // A dial that was put off has an inner connection only now.
            self.outer_of_inner
                .extend(connection.inner().map(|inner| (inner, conn)));
        }
        left
    }
}

fn numbered(table: &mut [Option<Connection>]) -> impl Iterator<Item = (Conn, &mut Connection)> {
    (table.iter_mut().zip(0..)).filter_map(|(entry, number)| Some((Conn(number), entry.as_mut()?)))
}
