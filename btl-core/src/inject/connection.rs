//! One connection of the wrapper, and the inner module's connection behind it.

use super::entry::{RESET, injected};
use super::held::Held;
use super::schedule::Phase;
use crate::{Address, Class, Conn, Dial, EndpointId, Event, Frame, Greeting, Module, Read, Sent};

/// The step towards a connection that a stall has put off.
enum Deferred {
    Dial(EndpointId, Address, Greeting),
    Accept,
}

#[derive(Default)]
pub(super) struct Connection {
    /// `None` while its dial is put off, and after a reset.
    inner: Option<Conn>,
    deferred: Option<Deferred>,
    held: Held,
    /// Reads that the inner module has started and not finished.
    reads: usize,
    /// The wrapper itself answered `Busy`, and owes a `Writable`.
    blocked: bool,
    broken: bool,
}

impl Connection {
    pub(super) fn new(inner: Conn) -> Self {
        Self {
            inner: Some(inner),
            ..Self::default()
        }
    }

    /// One that is dialled during a stall.
    pub(super) fn deferred(dial: Dial<'_>) -> Self {
        let dial = Deferred::Dial(dial.endpoint, dial.address.clone(), dial.greeting);
        Self {
            deferred: Some(dial),
            ..Self::default()
        }
    }

    pub(super) fn inner(&self) -> Option<Conn> {
        self.inner
    }

    /// The inner connection, if a frame sent on it now would overtake nothing that is held.
    pub(super) fn clear_path(&self) -> Option<Conn> {
        self.inner.filter(|_| !self.broken && self.held.is_empty())
    }

    pub(super) fn is_reading(&self) -> bool {
        self.reads > 0
    }

    /// Takes note of an event that the inner module has reported for it.
    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::Broken(..) => self.broken = true,
            Event::ReadDone { .. } | Event::ReadRefused { .. } => {
                self.reads = self.reads.saturating_sub(1);
            }
            _ => {}
        }
    }

    pub(super) fn accept(&mut self, module: &mut dyn Module, phase: Phase) {
        match self.inner {
            Some(_) if phase == Phase::Stalled => self.deferred = Some(Deferred::Accept),
            Some(inner) => module.accept(inner),
            None => {}
        }
    }

    pub(super) fn send(
        &mut self,
        module: &mut dyn Module,
        phase: Phase,
        frame: Frame<'_>,
        gather: bool,
    ) -> Sent {
        let sent = match self.inner {
            _ if self.broken => return Sent::Busy,
            Some(_) if phase == Phase::Stalled => self.held.take_frame(frame),
            Some(inner) if self.held.is_empty() || frame.class == Class::Control => {
                return module.send(inner, frame, gather);
            }
            _ => Sent::Busy,
        };
        self.blocked |= sent == Sent::Busy;
        sent
    }

    pub(super) fn read(&mut self, module: &mut dyn Module, phase: Phase, read: Read) -> Sent {
        let Some(inner) = self.inner.filter(|_| !self.broken) else {
            return Sent::Busy;
        };
        if phase == Phase::Stalled {
            let sent = self.held.take_read(read);
            self.blocked |= sent == Sent::Busy;
            return sent;
        }
        let sent = module.read(inner, read);
        self.reads += usize::from(sent == Sent::Yes);
        sent
    }

    pub(super) fn release(&mut self, module: &mut dyn Module, next: u32) {
        if let Some(inner) = self.inner {
            module.release(inner, next);
        }
        self.held.release(next);
    }

    pub(super) fn salvage(&mut self, module: &mut dyn Module, each: &mut dyn FnMut(u32, &[u8])) {
        if let Some(inner) = self.inner {
            module.salvage(inner, each);
        }
        self.held.salvage(each);
    }

    /// Aborts the inner connection, but keeps its frames for salvage. `conn` is our own number.
    pub(super) fn reset(&mut self, module: &mut dyn Module, conn: Conn, events: &mut Vec<Event>) {
        self.deferred = None;
        if let Some(inner) = self.inner.take() {
            self.held.adopt(module, inner);
            module.abort(inner);
        }
        if !std::mem::replace(&mut self.broken, true) {
            events.push(Event::Broken(conn, injected(RESET)));
        }
    }

    /// Passes on what a stall held back. True if the inner module could not take it all.
    pub(super) fn catch_up(
        &mut self,
        module: &mut dyn Module,
        conn: Conn,
        events: &mut Vec<Event>,
    ) -> bool {
        if self.broken {
            return false;
        }
        match (self.deferred.take(), self.inner) {
            (Some(Deferred::Dial(endpoint, address, greeting)), _) => {
                match module.connect(Dial::new(endpoint, &address, greeting)) {
                    Ok(inner) => self.inner = Some(inner),
                    Err(fault) => {
                        self.broken = true;
                        events.push(Event::Broken(conn, fault));
                    }
                }
            }
            (Some(Deferred::Accept), Some(inner)) => module.accept(inner),
            (None, Some(inner)) => {
                self.reads += self.held.deliver(module, inner);
                if !self.held.is_empty() {
                    return true;
                }
                if std::mem::take(&mut self.blocked) {
                    events.push(Event::Writable(conn));
                }
            }
            (_, None) => {}
        }
        false
    }
}
