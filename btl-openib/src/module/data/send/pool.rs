//! Send buffers in a few sizes, shared fairly among connections.

use std::time::{Duration, Instant};

use btl_core::{Conn, Fault};

use crate::module::data::pool::{Pool, Registrar};
use crate::module::port::Port;
use crate::module::side_table::SideTable;
use crate::verbs::{Segment, locked_memory_limit};

/// Enough to go from 256 bytes to the largest frame by factors of four.
const MAX_SIZES: usize = 8;
/// A payload of a round size still fits with its headers.
const HEADROOM: usize = 64;
/// A size starts with, and grows by, this many bytes or this many buffers, whichever is more.
const STEP: (usize, usize) = (32 << 10, 4);
/// After the device refuses more memory, it is not asked again for this long.
const RETRY_GROWTH: Duration = Duration::from_millis(200);

/// A send buffer. It is free again once it is neither kept nor with the device.
#[derive(Debug, Clone, Copy)]
pub(super) struct Buffer {
    size: u8,
    kept: bool,
    index: u32,
}

/// How many buffers of each size one connection has, for other frames and for kept ones.
#[derive(Debug, Default)]
struct Usage([[u32; 2]; MAX_SIZES]);

impl Usage {
    fn of(&mut self, size: u8, kept: bool) -> &mut u32 {
        &mut self.0[usize::from(size)][usize::from(kept)]
    }
}

#[derive(Default)]
pub(super) struct SendPool {
    /// By rising size.
    pools: Vec<Pool>,
    /// How many owners each buffer of each pool has.
    owners: Vec<Vec<u8>>,
    usage: SideTable<Conn, Usage>,
    /// The pools stop growing once they have registered this many bytes.
    budget: usize,
    refused_at: Option<Instant>,
    freed: bool,
    /// The module's name, for the log.
    name: String,
}

impl SendPool {
    /// Registers a few of each size, so that frames can go even if nothing more can be registered.
    pub(super) fn new(port: &Port, registrar: &Registrar) -> Result<Self, Fault> {
        let largest = port.info().limits.max_frame as usize + port.overhead();
        let smaller = (0..MAX_SIZES - 1).map(|step| (256 << (2 * step)) + HEADROOM);
        let sizes = smaller.filter(|&size| size < largest).chain([largest]);
        let pools: Vec<_> = sizes.map(|size| Pool::new(registrar, size)).collect();
        // The rest of the limit is for receive buffers and the application's memory.
        let lockable = locked_memory_limit().and_then(|limit| usize::try_from(limit / 4).ok());
        let mut pool = Self {
            owners: vec![Vec::new(); pools.len()],
            pools,
            budget: (port.settings().send_memory).min(lockable.unwrap_or(usize::MAX)),
            name: port.name().to_owned(),
            ..Self::default()
        };
        (0..pool.pools.len()).try_for_each(|size| pool.grow(size))?;
        Ok(pool)
    }

    fn grow(&mut self, size: usize) -> Result<(), Fault> {
        let pool = &mut self.pools[size];
        pool.grow((STEP.0 / pool.size()).max(STEP.1))?;
        self.owners[size].resize(pool.len(), 0);
        Ok(())
    }

    #[cold]
    fn try_to_grow(&mut self, size: usize) {
        let registered: usize = self.pools.iter().map(Pool::registered_bytes).sum();
        let backing_off = (self.refused_at).is_some_and(|at| at.elapsed() < RETRY_GROWTH);
        if registered < self.budget
            && !backing_off
            && let Err(fault) = self.grow(size)
        {
            let name = &self.name;
            bml_host::log_later!(DEBUG, "openib: {name} has no more send buffers: {fault}");
            self.refused_at = Some(Instant::now());
        }
    }

    /// A buffer of at least `len` bytes, with one owner.
    ///
    /// A connection gets one only while more are free than it holds, so one that stalls cannot
    /// starve the others. The last buffer is never given for a kept frame, so an acknowledgement
    /// never waits for a frame to be acknowledged.
    pub(super) fn take(&mut self, conn: Conn, len: usize, kept: bool) -> Option<Buffer> {
        let size = self.pools.iter().position(|pool| pool.size() >= len)?;
        let held = *self.usage.get_or_default(conn).of(size as u8, kept);
        let must_leave = held as usize + usize::from(kept);
        if self.pools[size].free() <= must_leave {
            self.try_to_grow(size);
            if self.pools[size].free() <= must_leave {
                return None;
            }
        }
        let index = self.pools[size].take()?;
        *self.usage.get_or_default(conn).of(size as u8, kept) += 1;
        self.owners[size][index as usize] = 1;
        Some(Buffer {
            size: size as u8,
            kept,
            index,
        })
    }

    /// Whether a buffer has been freed since the last call.
    pub(super) fn take_freed(&mut self) -> bool {
        std::mem::take(&mut self.freed)
    }

    /// The buffers that the connection still has count against nobody from now on.
    pub(super) fn remove_connection(&mut self, conn: Conn) {
        self.usage.remove(conn);
    }

    pub(super) fn add_owner(&mut self, buffer: Buffer) {
        self.owners[usize::from(buffer.size)][buffer.index as usize] += 1;
    }

    /// One owner is done with the buffer. `conn` took it, and is `None` once it is closed.
    pub(super) fn drop_owner(&mut self, buffer: Buffer, conn: Option<Conn>) {
        let size = usize::from(buffer.size);
        let owners = &mut self.owners[size][buffer.index as usize];
        *owners -= 1;
        if *owners == 0 {
            self.pools[size].give_back(buffer.index);
            self.freed = true;
            if let Some(usage) = conn.and_then(|conn| self.usage.get_mut(conn)) {
                *usage.of(buffer.size, buffer.kept) -= 1;
            }
        }
    }

    pub(super) fn bytes(&self, buffer: Buffer, len: usize) -> &[u8] {
        self.pools[usize::from(buffer.size)].bytes(buffer.index, len)
    }

    pub(super) fn bytes_mut(&mut self, buffer: Buffer) -> &mut [u8] {
        self.pools[usize::from(buffer.size)].bytes_mut(buffer.index)
    }

    pub(super) fn segment(&self, buffer: Buffer, len: usize) -> Segment {
        self.pools[usize::from(buffer.size)]
            .segment(buffer.index)
            .prefix(len)
    }

    pub(super) fn pools(&self) -> &[Pool] {
        &self.pools
    }
}
