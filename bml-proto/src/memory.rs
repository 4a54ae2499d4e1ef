//! Registrations. One outlives its transfer only inside memory whose owner tells us when it goes,
//! so a stale one is impossible.

use std::collections::BTreeMap;

use btl_core::{Access, Extent, Region, RemoteKey, Span};

use crate::buffer::Spill;
use crate::error::{Error, ErrorKind, Result};
use crate::io::{Io, Pin};

/// Memory that the application has promised to keep until it says otherwise.
pub struct Lasting {
    /// Where it is.
    pub span: Span,
    /// The file behind it, if another process could map that.
    pub file: Option<Extent>,
    /// Where the program asked for it, for the report of leaks.
    pub origin: String,
}

/// A span's registration with one module.
pub(crate) struct Pinned {
    pub pin: Pin,
    pub key: RemoteKey,
    /// Where the span starts within the registration.
    pub base: u64,
    /// It was made for this transfer, which must release it.
    pub transient: bool,
}

struct Kept {
    memory: Lasting,
    /// Made on first use by each module.
    pins: Vec<(Pin, Access, RemoteKey)>,
}

#[derive(Default)]
pub(crate) struct Registry {
    by_start: BTreeMap<usize, Kept>,
    /// These wait until the connections that could still use them have been closed.
    released: Vec<Pin>,
    retired: Vec<Spill>,
}

impl Registry {
    pub fn add(&mut self, memory: Lasting) -> Result<()> {
        let (start, len) = (memory.span.start().addr(), memory.span.len());
        let before_end = self.by_start.range(..start.saturating_add(len)).next_back();
        if len == 0 || before_end.is_some_and(|(at, it)| at + it.memory.span.len() > start) {
            let text = "the buffer is empty, or overlaps one that is registered already";
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        let pins = Vec::new();
        self.by_start.insert(start, Kept { memory, pins });
        Ok(())
    }

    pub fn remove(&mut self, start: usize) {
        let pins = self.by_start.remove(&start).map(|entry| entry.pins);
        self.release(pins.into_iter().flatten().map(|(pin, ..)| pin));
    }

    pub fn lasting(&self) -> impl ExactSizeIterator<Item = &Lasting> {
        self.by_start.values().map(|entry| &entry.memory)
    }

    pub fn is_lasting(&self, span: Span) -> bool {
        self.start_of(span).is_some()
    }

    fn start_of(&self, span: Span) -> Option<usize> {
        let (start, entry) = self.by_start.range(..=span.start().addr()).next_back()?;
        (span.start().addr() + span.len() <= start + entry.memory.span.len()).then_some(*start)
    }

    /// Registers a span with a module, or finds the lasting registration that holds it. With
    /// `None`, the message is copied through frames.
    pub fn pin(
        &mut self,
        module: u8,
        span: Span,
        access: Access,
        io: &mut dyn Io,
    ) -> Option<Pinned> {
        let mut region = Region::new(span, access);
        let entry = self
            .start_of(span)
            .and_then(|at| self.by_start.get_mut(&at));
        let Some(Kept { memory, pins }) = entry else {
            let (pin, key) = io.register(module, region)?;
            return Some(Pinned {
                pin,
                key,
                base: 0,
                transient: true,
            });
        };
        pins.retain(|(pin, ..)| io.is_registered(*pin));
        let known = pins
            .iter()
            .find(|it| (it.0.module, it.1) == (module, access));
        let (pin, key) = match known {
            Some(&(pin, _, key)) => (pin, key),
            None => {
                (region.span, region.lasting) = (memory.span, true);
                region.extent = memory.file.as_ref();
                let (pin, key) = io.register(module, region)?;
                pins.push((pin, access, key));
                (pin, key)
            }
        };
        Some(Pinned {
            pin,
            key,
            base: (span.start().addr() - memory.span.start().addr()) as u64,
            transient: false,
        })
    }

    pub fn release(&mut self, pins: impl IntoIterator<Item = Pin>) {
        self.released.extend(pins);
    }

    /// Frees the memory of a fetch that failed, once no read can land in it.
    pub fn retire(&mut self, spill: Option<Spill>) {
        self.retired.extend(spill);
    }

    #[inline]
    pub fn has_released(&self) -> bool {
        !self.released.is_empty() || !self.retired.is_empty()
    }

    /// Called when no connection waits to be closed.
    pub fn collect(&mut self, deregister: impl FnMut(Pin)) {
        self.released.drain(..).for_each(deregister);
        self.retired.clear();
    }
}
