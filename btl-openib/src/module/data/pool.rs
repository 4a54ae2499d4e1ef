//! Registered buffers of one size.

use std::sync::Arc;

use btl_core::Fault;

use crate::module::fail_points::FailPoints;
use crate::verbs::{Pages, Pd, Permission, Segment};

const CACHE_LINE: usize = 64;

/// Where pools get their registered memory.
#[derive(Clone)]
pub(crate) struct Registrar {
    pd: Arc<Pd>,
    fail_points: FailPoints,
}

impl Registrar {
    pub(crate) fn new(pd: Arc<Pd>, fail_points: FailPoints) -> Self {
        Self { pd, fail_points }
    }

    pub(crate) fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    fn pages(&self, len: usize) -> Result<Pages, Fault> {
        let permission = match self.fail_points.fires("reg_mr") {
            true => Permission::Invalid,
            false => Permission::LocalWrite,
        };
        Pages::new(&self.pd, len, permission)
    }
}

/// Grows on demand and never shrinks. A buffer is named by its index.
pub(crate) struct Pool {
    registrar: Registrar,
    size: usize,
    chunks: Vec<Pages>,
    /// Each buffer's chunk and offset.
    locations: Vec<(usize, usize)>,
    free: Vec<u32>,
    bytes: usize,
}

impl Pool {
    pub(crate) fn new(registrar: &Registrar, size: usize) -> Self {
        Self {
            registrar: registrar.clone(),
            size,
            chunks: Vec::new(),
            locations: Vec::new(),
            free: Vec::new(),
            bytes: 0,
        }
    }

    /// The bytes in a buffer.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn len(&self) -> usize {
        self.locations.len()
    }

    pub(crate) fn free(&self) -> usize {
        self.free.len()
    }

    pub(crate) fn registered_bytes(&self) -> usize {
        self.bytes
    }

    /// Registers at least `count` more buffers: as many as fit in whole pages.
    pub(crate) fn grow(&mut self, count: usize) -> Result<(), Fault> {
        let stride = self.size.next_multiple_of(CACHE_LINE);
        let len = (count * stride).next_multiple_of(rustix::param::page_size());
        self.chunks.push(self.registrar.pages(len)?);
        self.bytes += len;
        let (chunk, first) = (self.chunks.len() - 1, self.locations.len());
        self.locations
            .extend((0..len / stride).map(|index| (chunk, index * stride)));
        self.free.reserve(self.locations.len() - self.free.len());
        self.free
            .extend((first as u32..self.locations.len() as u32).rev());
        Ok(())
    }

    /// The buffer freed last, which is the likeliest to be in the cache.
    pub(crate) fn take(&mut self) -> Option<u32> {
        self.free.pop()
    }

    /// Takes `count` buffers, and grows if it must.
    pub(crate) fn take_many(&mut self, count: usize) -> Result<Vec<u32>, Fault> {
        if self.free() < count {
            self.grow(count - self.free())?;
        }
        Ok(self.free.split_off(self.free() - count))
    }

    pub(crate) fn give_back(&mut self, buffer: u32) {
        self.free.push(buffer);
    }

    pub(crate) fn segment(&self, buffer: u32) -> Segment {
        let (chunk, offset) = self.locations[buffer as usize];
        self.chunks[chunk].segment(offset, self.size)
    }

    /// At most the first `len` bytes of a buffer that is not posted for a receive.
    pub(crate) fn bytes(&self, buffer: u32, len: usize) -> &[u8] {
        let (chunk, offset) = self.locations[buffer as usize];
        self.chunks[chunk].bytes(offset, len.min(self.size))
    }

    /// The whole of a buffer that is not posted.
    pub(crate) fn bytes_mut(&mut self, buffer: u32) -> &mut [u8] {
        let (chunk, offset) = self.locations[buffer as usize];
        self.chunks[chunk].bytes_mut(offset, self.size)
    }
}
