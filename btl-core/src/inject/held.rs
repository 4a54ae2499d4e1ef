//! What a stalled, slow or lossy connection took and has not passed on.

use std::collections::VecDeque;
use std::time::Instant;

use crate::{Class, Conn, Frame, Module, Read, Sent};

/// Like a socket's buffer, a connection takes this much and is then busy.
const MAX_BYTES: usize = 256 << 10;
const MAX_ITEMS: usize = 1024;

struct HeldFrame {
    bytes: Vec<u8>,
    header: usize,
    class: Class,
    /// Still to be delivered late, but no longer kept.
    salvaged: bool,
    /// `None` if only a stall holds it.
    due: Option<Instant>,
}

impl HeldFrame {
    fn kept(&self) -> Option<u32> {
        match self.class {
            Class::Kept(number) if !self.salvaged => Some(number),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Held {
    frames: VecDeque<HeldFrame>,
    reads: VecDeque<(Read, Option<Instant>)>,
}

impl Held {
    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.reads.is_empty()
    }

    /// Control frames have room of their own, so that probes are not shut out by data.
    pub(super) fn has_room(&self, for_control: bool) -> bool {
        let alike = (self.frames.iter()).filter(|it| (it.class == Class::Control) == for_control);
        let reads = if for_control { 0 } else { self.reads.len() };
        let (items, bytes) = alike.fold((reads, 0), |(items, bytes), held| {
            (items + 1, bytes + held.bytes.len())
        });
        bytes < MAX_BYTES && items < MAX_ITEMS
    }

    /// The first time after `now` at which something is due.
    pub(super) fn next_due(&self, now: Instant) -> Option<Instant> {
        let frames = self.frames.iter().map(|held| held.due);
        let all = frames.chain(self.reads.iter().map(|(_, due)| *due));
        all.flatten().filter(|due| *due > now).min()
    }

    pub(super) fn take_frame(&mut self, frame: Frame<'_>, due: Option<Instant>) {
        self.frames.push_back(HeldFrame {
            bytes: [frame.header, frame.payload].concat(),
            header: frame.header.len(),
            class: frame.class,
            salvaged: false,
            due,
        });
    }

    pub(super) fn take_read(&mut self, read: Read, due: Option<Instant>) {
        self.reads.push_back((read, due));
    }

    pub(super) fn forget_reads(&mut self) {
        self.reads.clear();
    }

    /// Takes over the kept frames of a connection that is about to be closed.
    pub(super) fn adopt(&mut self, module: &mut dyn Module, conn: Conn) {
        let newer = std::mem::take(&mut self.frames);
        module.salvage(conn, &mut |number, bytes| {
            self.frames.push_back(HeldFrame {
                bytes: bytes.to_vec(),
                header: bytes.len(),
                class: Class::Kept(number),
                salvaged: false,
                due: None,
            });
        });
        self.frames.extend(newer);
    }

    pub(super) fn release(&mut self, next: u32) {
        let mut releasing = true;
        self.frames.retain(|held| {
            let Some(number) = held.kept() else {
                return true;
            };
            releasing &= next.wrapping_sub(number).cast_signed() > 0;
            !releasing
        });
    }

    pub(super) fn salvage(&mut self, each: &mut dyn FnMut(u32, &[u8])) {
        for held in &mut self.frames {
            if let Some(number) = held.kept() {
                each(number, &held.bytes);
                held.salvaged = true;
            }
        }
    }

    /// Passes on as much as the connection takes, and says how many reads it started. With a time
    /// `now`, what is due later stays.
    pub(super) fn deliver(
        &mut self,
        module: &mut dyn Module,
        conn: Conn,
        now: Option<Instant>,
    ) -> usize {
        let is_early = |due: Option<Instant>| now.is_some() && due > now;
        let mut busy = false;
        self.frames.retain(|held| {
            let is_control = held.class == Class::Control;
            if is_early(held.due) || (busy && !is_control) {
                busy |= !is_control;
                return true;
            }
            let (header, payload) = held.bytes.split_at(held.header);
            let frame = Frame {
                header,
                payload,
                class: held.class,
            };
            let sent = module.send(conn, frame, false) == Sent::Yes;
            if sent && held.salvaged {
                // Every older frame was salvaged along with this one, so it alone is let go.
                module.salvage(conn, &mut |_, _| {});
            }
            busy |= !sent;
            !sent
        });
        let started = (self.reads.iter())
            .take_while(|(read, due)| !is_early(*due) && module.read(conn, *read) == Sent::Yes)
            .count();
        self.reads.drain(..started);
        started
    }
}
