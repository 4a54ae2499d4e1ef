//! One connection of the wrapper, and the inner module's connection behind it.

use std::time::Instant;

use super::entry::injected;
use super::held::Held;
use super::pacer::Pacer;
use super::schedule::Phase;
use crate::{Address, Class, Conn, Dial, EndpointId, Event, Frame, Greeting, Module, Read, Sent};

/// The step towards a connection that a stall has put off.
enum Deferred {
    Dial(EndpointId, Address, Greeting),
    Accept,
}

/// What becomes of a frame or a read.
enum Admission {
    Pass(Conn),
    /// Until this time, or else until the stall ends.
    Hold(Option<Instant>),
    Refuse,
}

#[derive(Default)]
pub(super) struct Connection {
    /// `None` while its dial is put off, and after a reset.
    inner: Option<Conn>,
    deferred: Option<Deferred>,
    held: Held,
    /// Until then, everything waits behind a frame that was lost.
    repaired_at: Option<Instant>,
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
        (phase, pacer): (Phase, &mut Pacer),
        frame: Frame<'_>,
        gather: bool,
    ) -> Sent {
        let (len, is_control) = (
            frame.header.len() + frame.payload.len(),
            frame.class == Class::Control,
        );
        match self.admit(phase, pacer, len, is_control) {
            Admission::Pass(inner) => return module.send(inner, frame, gather),
            Admission::Hold(due) => self.held.take_frame(frame, due),
            Admission::Refuse => return Sent::Busy,
        }
        Sent::Yes
    }

    pub(super) fn read(
        &mut self,
        module: &mut dyn Module,
        (phase, pacer): (Phase, &mut Pacer),
        read: Read,
    ) -> Sent {
        match self.admit(phase, pacer, read.target.len(), false) {
            Admission::Pass(inner) if module.read(inner, read) == Sent::Yes => self.reads += 1,
            Admission::Hold(due) => self.held.take_read(read, due),
            Admission::Pass(_) | Admission::Refuse => return Sent::Busy,
        }
        Sent::Yes
    }

    fn admit(
        &mut self,
        phase: Phase,
        pacer: &mut Pacer,
        len: usize,
        is_control: bool,
    ) -> Admission {
        let holds = phase == Phase::Stalled || pacer.is_in_force();
        match self.inner {
            _ if self.broken => Admission::Refuse,
            Some(inner) if !holds && (self.held.is_empty() || is_control) => Admission::Pass(inner),
            Some(inner) if holds && self.held.has_room(is_control) => {
                if phase == Phase::Stalled {
                    return Admission::Hold(None);
                }
                let now = Instant::now();
                let sent = pacer.transmit(now, len, is_control);
                let repair = pacer.repair_time();
                if !repair.is_zero() {
                    self.repaired_at = self.repaired_at.max(Some(now + repair));
                }
                let due = self.repaired_at.map_or(sent, |at| at.max(sent));
                match due <= now && self.held.is_empty() {
                    true => Admission::Pass(inner),
                    false => Admission::Hold(Some(due)),
                }
            }
            _ => {
                self.blocked = true;
                Admission::Refuse
            }
        }
    }

    pub(super) fn next_due(&self, now: Instant) -> Option<Instant> {
        self.held.next_due(now).filter(|_| !self.broken)
    }

    /// Passes on the held frames at once. A slow link would still deliver them after a close.
    pub(super) fn drain(&mut self, module: &mut dyn Module) {
        if let Some(inner) = self.inner.filter(|_| !self.broken) {
            self.held.forget_reads();
            self.held.deliver(module, inner, None);
        }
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
    pub(super) fn reset(
        &mut self,
        module: &mut dyn Module,
        conn: Conn,
        point: &str,
        events: &mut Vec<Event>,
    ) {
        self.deferred = None;
        if let Some(inner) = self.inner.take() {
            self.held.adopt(module, inner);
            module.abort(inner);
        }
        if !std::mem::replace(&mut self.broken, true) {
            events.push(Event::Broken(conn, injected(point)));
        }
    }

    /// Passes on what was held back, as [`Held::deliver`] does. True if some is left.
    pub(super) fn catch_up(
        &mut self,
        module: &mut dyn Module,
        conn: Conn,
        now: Option<Instant>,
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
                self.reads += self.held.deliver(module, inner, now);
                let has_room = || self.held.has_room(false) && self.held.has_room(true);
                if self.blocked && (self.held.is_empty() || (now.is_some() && has_room())) {
                    self.blocked = false;
                    events.push(Event::Writable(conn));
                }
                return !self.held.is_empty();
            }
            (_, None) => {}
        }
        false
    }
}
