//! Events that wait for the next poll.

use std::collections::VecDeque;

use btl_core::{Conn, Event, Fault, Sink};

#[derive(Default)]
pub(crate) struct EventQueue {
    pending: VecDeque<Event>,
    module_failed: bool,
}

impl EventQueue {
    pub(crate) fn push(&mut self, event: Event) {
        self.pending.push_back(event);
    }

    /// Reports [`Event::Failed`], once.
    pub(crate) fn fail_module(&mut self, fault: Fault) {
        if !std::mem::replace(&mut self.module_failed, true) {
            self.push(Event::Failed(fault));
        }
    }

    pub(crate) fn module_failed(&self) -> bool {
        self.module_failed
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// True if there were any.
    pub(crate) fn deliver(&mut self, sink: &mut dyn Sink) -> bool {
        let any = !self.is_empty();
        while let Some(event) = self.pending.pop_front() {
            sink.event(event);
        }
        any
    }

    /// Drops the events of a connection that has been closed.
    pub(super) fn forget(&mut self, closed: Conn) {
        self.pending.retain(|event| match event {
            Event::Incoming { conn, .. }
            | Event::Connected(conn)
            | Event::Writable(conn)
            | Event::ReadDone { conn, .. }
            | Event::ReadRefused { conn, .. }
            | Event::Broken(conn, _) => *conn != closed,
            _ => true,
        });
    }
}
