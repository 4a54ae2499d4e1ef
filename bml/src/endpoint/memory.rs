//! Memory that stays registered between transfers.
#![allow(unsafe_code)]

mod arena;
mod fork;
mod pages;

use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::{Arc, Weak};

use btl_core::{Extent, Span};
use mca_params::Size;

use self::pages::Pages;
use super::driver::Driver;
use super::{Buffer, BufferMut, Endpoint, system_error};
use crate::{Error, ErrorKind, Result};
use bml_proto::Lasting;

mca_params::declare! {
    /// How much shareable alloc_mem memory is copied for a forked child. The child can read and
    /// write the rest too, but sees the parent's later writes to pages that it has not written.
    static FORK_COPY_LIMIT: Size = "bml_fork_copy_limit", default "128M", range 0..=1 << 46;
}

/// A shareable allocation costs each reader a mapping, which only a large one is worth.
const LEAST_SHARED: usize = 256 << 10;

/// A range that the transports may keep registered. Dropping it withdraws it.
#[derive(Debug)]
pub struct Registration {
    driver: Weak<Driver>,
    start: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.upgrade()
            && let Some(mut state) = driver.enter_if_usable()
        {
            state.engine.remove_memory(self.start);
        }
    }
}

/// A buffer of the caller's that is registered until this is dropped or unwrapped.
#[derive(Debug)]
pub struct Registered<B> {
    // First, so that it is withdrawn before the buffer is freed.
    _registration: Registration,
    buffer: B,
}

impl<B> Registered<B> {
    /// Withdraws the registration.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Buffer> Deref for Registered<B> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.buffer.bytes()
    }
}

impl<B: BufferMut> DerefMut for Registered<B> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.buffer.bytes_mut()
    }
}

// SAFETY: the same bytes as `B`'s, which is reachable only as a slice.
unsafe impl<B: Buffer> Buffer for Registered<B> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: as above.
unsafe impl<B: BufferMut> BufferMut for Registered<B> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Zeroed, page-aligned memory from [`Endpoint::alloc_mem`]. It stays valid after the endpoint
/// has closed.
///
/// A forked child gets a copy. Beyond `bml_fork_copy_limit`, the child goes on seeing the parent's
/// writes to each page until it writes that page itself.
#[derive(Debug)]
pub struct Memory {
    // First, so that it is withdrawn before the pages are unmapped.
    _registration: Registration,
    allocation: Allocation,
}

#[derive(Debug)]
struct Allocation {
    pages: Pages,
    in_arena: bool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.in_arena {
            arena::release(&self.pages);
        }
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.allocation.pages.bytes()
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.allocation.pages.bytes_mut()
    }
}

// SAFETY: the pages stay where they are until the value is dropped.
unsafe impl Buffer for Memory {
    fn bytes(&self) -> &[u8] {
        self
    }
}

// SAFETY: only the value gives write access to them.
unsafe impl BufferMut for Memory {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Endpoint {
    /// Allocates memory that large messages leave and enter without a copy, where the transport
    /// can do that. A peer that is sent part of an allocation is able to read the rest of it, and
    /// one on this host could read the other allocations too.
    ///
    /// # Errors
    /// If `len` is 0, or the system has no memory.
    #[track_caller]
    pub fn alloc_mem(&self, len: usize) -> Result<Memory> {
        self.alloc_mem_named(len, &Location::caller().to_string())
    }

    /// As [`alloc_mem`](Self::alloc_mem), with what a report of leaks should call its origin.
    ///
    /// # Errors
    /// As for `alloc_mem`.
    pub fn alloc_mem_named(&self, len: usize, origin: &str) -> Result<Memory> {
        if len == 0 || len > isize::MAX as usize {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                format_args!("cannot allocate {len} bytes"),
            ));
        }
        let maps = |listed: &bml_proto::route::listing::Listed| {
            listed.info.host_only && listed.info.limits.read_lasting_from.is_some()
        };
        let share = len >= LEAST_SHARED
            && self
                .driver
                .lock()?
                .engine
                .listing()
                .modules
                .iter()
                .any(maps);
        let copy_limit = self.params().get(&FORK_COPY_LIMIT).bytes();
        let (pages, extent) = match share.then(|| arena::allocate(len, copy_limit)) {
            Some(Ok((pages, extent))) => (pages, Some(extent)),
            _ => (
                Pages::private(len)
                    .map_err(|error| system_error(&format!("allocating {len} bytes"), error))?,
                None,
            ),
        };
        let in_arena = extent.is_some();
        let allocation = Allocation { pages, in_arena };
        Ok(Memory {
            _registration: self.add_memory(allocation.pages.span(), extent, origin)?,
            allocation,
        })
    }

    /// Frees memory, as dropping it does.
    pub fn free_mem(&self, memory: Memory) {
        drop(memory);
    }

    /// Lets the transports keep a buffer of the caller's registered, as they do
    /// [`alloc_mem`](Self::alloc_mem)'s.
    ///
    /// # Errors
    /// If it is empty or overlaps registered memory. The buffer comes back with the error.
    #[track_caller]
    pub fn register<B: BufferMut>(&self, mut buffer: B) -> Result<Registered<B>, (Error, B)> {
        let bytes = buffer.bytes_mut();
        // SAFETY: `Registered` owns the buffer, and withdraws the registration before freeing it.
        match unsafe {
            self.register_raw(
                bytes.as_mut_ptr(),
                bytes.len(),
                &Location::caller().to_string(),
            )
        } {
            Ok(registration) => Ok(Registered {
                _registration: registration,
                buffer,
            }),
            Err(error) => Err((error, buffer)),
        }
    }

    /// [`register`](Self::register) for memory that Rust does not track. A report of leaks calls
    /// it `origin`.
    ///
    /// # Errors
    /// If the range is empty or overlaps registered memory.
    ///
    /// # Safety
    /// The range stays mapped to the same pages until the registration is dropped or the endpoint
    /// closed, and the registration is not dropped while an operation on the range is unfinished.
    pub unsafe fn register_raw(
        &self,
        start: *mut u8,
        len: usize,
        origin: &str,
    ) -> Result<Registration> {
        // SAFETY: the caller's promise.
        self.add_memory(unsafe { Span::new(start, len) }, None, origin)
    }

    fn add_memory(&self, span: Span, file: Option<Extent>, origin: &str) -> Result<Registration> {
        let origin = mca_params::escape(origin);
        self.driver
            .enter()?
            .engine
            .add_memory(Lasting { span, file, origin })?;
        Ok(Registration {
            driver: Arc::downgrade(&self.driver),
            start: span.start().addr(),
        })
    }
}
