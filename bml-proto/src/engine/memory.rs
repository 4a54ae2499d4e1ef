//! Registrations. One outlives its transfer only inside memory whose owner tells us when it goes,
//! so a stale one is impossible.

use std::collections::BTreeMap;

use btl_core::{Access, Extent, FaultKind, Region, RegionId, RemoteKey, Span};

use super::Engine;
use crate::{Error, ErrorKind, Result};

/// A registration to be withdrawn.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pin {
    module: u8,
    generation: u32,
    region: RegionId,
}

pub(super) struct Pinned {
    pub region: RegionId,
    pub key: RemoteKey,
    /// Where the span starts within the registration.
    pub base: u64,
    /// Present if the transfer must withdraw it.
    pub transient: Option<Pin>,
}

/// Memory that the application has promised to keep until it says otherwise.
pub struct Lasting {
    pub span: Span,
    pub file: Option<Extent>,
    /// Where the program asked for it, for the report of leaks.
    pub origin: String,
}

struct Entry {
    memory: Lasting,
    /// Made on first use by each module.
    pins: Vec<(Pin, Access, RemoteKey)>,
}

#[derive(Default)]
pub(super) struct Registry {
    by_start: BTreeMap<usize, Entry>,
    warned: bool,
}

impl Registry {
    pub fn holds(&self, span: Span) -> bool {
        self.start_of(span).is_some()
    }

    fn start_of(&self, span: Span) -> Option<usize> {
        let (start, entry) = self.by_start.range(..=span.start().addr()).next_back()?;
        (span.start().addr() + span.len() <= start + entry.memory.span.len()).then_some(*start)
    }
}

impl Engine {
    pub fn add_memory(&mut self, memory: Lasting) -> Result<()> {
        self.check_open()?;
        let (start, len) = (memory.span.start().addr(), memory.span.len());
        let before_end = self
            .memory
            .by_start
            .range(..start.saturating_add(len))
            .next_back();
        if len == 0
            || before_end.is_some_and(|(other, entry)| other + entry.memory.span.len() > start)
        {
            let text = "the buffer is empty, or overlaps one that is registered already";
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        self.memory.by_start.insert(
            start,
            Entry {
                memory,
                pins: Vec::new(),
            },
        );
        Ok(())
    }

    pub fn remove_memory(&mut self, start: usize) {
        let pins = self.memory.by_start.remove(&start).map(|entry| entry.pins);
        pins.into_iter()
            .flatten()
            .for_each(|(pin, ..)| self.unpin(pin));
    }

    pub fn lasting_memory(&self) -> impl ExactSizeIterator<Item = &Lasting> {
        self.memory.by_start.values().map(|entry| &entry.memory)
    }

    /// Registers a span with a module, or finds the lasting registration that holds it. With
    /// `None`, the message is copied through frames.
    pub(super) fn pin(&mut self, module: u8, span: Span, access: Access) -> Option<Pinned> {
        let generation = self.modules.slots[usize::from(module)].generation;
        let mut entry = self
            .memory
            .start_of(span)
            .and_then(|start| self.memory.by_start.get_mut(&start));
        let mut region = Region::new(span, access);
        let mut base = 0;
        if let Some(Entry { memory, pins }) = &mut entry {
            base = (span.start().addr() - memory.span.start().addr()) as u64;
            pins.retain(|(pin, ..)| pin.module != module || pin.generation == generation);
            if let Some((pin, _, key)) = pins
                .iter()
                .find(|(pin, made_for, _)| (pin.module, *made_for) == (module, access))
            {
                return Some(Pinned {
                    region: pin.region,
                    key: *key,
                    base,
                    transient: None,
                });
            }
            (region.span, region.lasting) = (memory.span, true);
            region.extent = memory.file.as_ref();
        }
        match self.modules.get(module)?.register(region) {
            Ok((region, key)) => {
                self.modules.slots[usize::from(module)]
                    .regions
                    .insert(region);
                let pin = Pin {
                    module,
                    generation,
                    region,
                };
                let transient = entry.is_none().then_some(pin);
                entry
                    .into_iter()
                    .for_each(|entry| entry.pins.push((pin, access, key)));
                Some(Pinned {
                    region,
                    key,
                    base,
                    transient,
                })
            }
            Err(fault) => {
                if fault.kind() != FaultKind::Absent
                    && !std::mem::replace(&mut self.memory.warned, true)
                {
                    let label = self.listing.modules[usize::from(module)].label();
                    bml_host::log_later!(
                        WARN,
                        "{label} could not register memory ({fault}); copying such messages instead"
                    );
                }
                None
            }
        }
    }

    pub(super) fn unpin(&mut self, pin: Pin) {
        let slot = &mut self.modules.slots[usize::from(pin.module)];
        if slot.generation == pin.generation
            && slot.regions.remove(&pin.region)
            && let Some(module) = &mut slot.module
        {
            module.deregister(pin.region);
        }
    }
}
