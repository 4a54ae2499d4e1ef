//! Memory that stays registered between transfers.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::panic::Location;
use std::sync::{Arc, Weak};

use btl_core::Span;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};

use super::driver::Driver;
use super::{Buffer, BufferMut, Endpoint, system_error};
use crate::engine::Lasting;
use crate::{Error, ErrorKind, Result};

/// A shareable allocation costs a descriptor, which only a large one is worth.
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
/// has closed. A forked child does not inherit it.
#[derive(Debug)]
pub struct Memory {
    // First, so that it is withdrawn before the pages are unmapped.
    _registration: Registration,
    pages: Pages,
}

#[derive(Debug)]
struct Pages {
    span: Span,
    process: u32,
}

// SAFETY: the pages are owned like a `Vec<u8>`'s elements, and shared access only reads them.
unsafe impl Sync for Pages {}

impl Pages {
    fn map(len: usize, file: Option<&OwnedFd>) -> rustix::io::Result<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, at an address that the kernel chooses, disturbs nothing. It
        // stays until `drop`, and is not handed to a child, which could write a shared one.
        unsafe {
            let start = match file {
                Some(file) => rustix::mm::mmap(anywhere, len, access, MapFlags::SHARED, file, 0)?,
                None => rustix::mm::mmap_anonymous(anywhere, len, access, MapFlags::PRIVATE)?,
            };
            let pages = Self {
                span: Span::new(start.cast(), len),
                process: std::process::id(),
            };
            rustix::mm::madvise(start, len, Advice::LinuxDontFork)?;
            Ok(pages)
        }
    }

    /// Pages in a file that a peer on this host can map, but only to read.
    fn map_shareable(len: usize) -> rustix::io::Result<(Self, OwnedFd)> {
        let file = rustix::fs::memfd_create(
            "bml-memory",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        rustix::fs::ftruncate(&file, len as u64)?;
        let pages = Self::map(len, Some(&file))?;
        rustix::fs::fcntl_add_seals(
            &file,
            SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL,
        )?;
        Ok((pages, file))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // In a forked child the range is free, and may have been reused.
        if std::process::id() == self.process {
            // SAFETY: this is the mapping made in `map`, and nothing borrows it any more.
            unsafe { rustix::mm::munmap(self.span.start().cast(), self.span.len()) }.ok();
        }
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are mapped, initialised and ours for as long as `self` lives.
        unsafe { std::slice::from_raw_parts(self.pages.span.start(), self.pages.span.len()) }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.pages.span.start(), self.pages.span.len()) }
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
    /// can do that. A peer that is sent part of an allocation is able to read the rest of it.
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
        let maps = |listed: &crate::route::listing::Listed| {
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
        let (pages, file) = match share.then(|| Pages::map_shareable(len)) {
            Some(Ok((pages, file))) => (pages, Some(file)),
            _ => (
                Pages::map(len, None)
                    .map_err(|error| system_error(&format!("allocating {len} bytes"), error))?,
                None,
            ),
        };
        Ok(Memory {
            _registration: self.add_memory(pages.span, file, origin)?,
            pages,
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

    fn add_memory(&self, span: Span, file: Option<OwnedFd>, origin: &str) -> Result<Registration> {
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
