//! Lists of connections that need attention, so that a poll never visits them all.

use std::collections::VecDeque;

use btl_core::Conn;

/// A queue that holds each connection at most once.
///
/// A member may have been closed, and its number reused, so a visit must be harmless to any.
#[derive(Debug, Default)]
pub(crate) struct ConnSet {
    order: VecDeque<Conn>,
    member: Vec<bool>,
}

impl ConnSet {
    pub(crate) fn insert(&mut self, conn: Conn) {
        let index = conn.0 as usize;
        if index >= self.member.len() {
            self.member.resize(index + 1, false);
        }
        if !std::mem::replace(&mut self.member[index], true) {
            self.order.push_back(conn);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Conn> {
        let conn = self.order.pop_front()?;
        self.member[conn.0 as usize] = false;
        Some(conn)
    }

    pub(crate) fn len(&self) -> usize {
        self.order.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
