//! Memory that stays registered between transfers.
#![allow(unsafe_code)]

mod arena;
mod fork;
mod pages;
mod range_lock;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use bml_proto::Lasting;
use bml_proto::route::module_list::ModuleDescriptor;
use btl_core::{Extent, Span};
use mca_params::{Params, Size};

use self::pages::Pages;
use super::buffer::{Buffer, BufferMut};
use super::open::system_error;
use crate::runtime::Runtime;
use crate::{Error, ErrorKind, Result};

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
    runtime: Weak<Runtime>,
    start: usize,
}

impl Registration {
    pub(super) fn new(
        runtime: &Arc<Runtime>,
        span: Span,
        file: Option<Extent>,
        origin: &str,
    ) -> Result<Self> {
        let origin = mca_params::escape(origin);
        runtime
            .enter()?
            .add_memory(Lasting { span, file, origin })?;
        Ok(Self {
            runtime: Arc::downgrade(runtime),
            start: span.start().addr(),
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.upgrade()
            && let Some(mut worker) = runtime.enter_if_usable()
        {
            worker.remove_memory(self.start);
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

impl<B: BufferMut> Registered<B> {
    pub(super) fn new(
        runtime: &Arc<Runtime>,
        mut buffer: B,
        origin: &str,
    ) -> Result<Self, (Error, B)> {
        let bytes = buffer.bytes_mut();
        // SAFETY: this owns the buffer, and withdraws the registration before freeing it.
        let span = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
        match Registration::new(runtime, span, None, origin) {
            Ok(registration) => Ok(Self {
                _registration: registration,
                buffer,
            }),
            Err(error) => Err((error, buffer)),
        }
    }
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

/// Zeroed, page-aligned memory from [`Endpoint::alloc_mem`](crate::Endpoint::alloc_mem). It stays valid after the endpoint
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

impl Memory {
    pub(super) fn allocate(
        runtime: &Arc<Runtime>,
        params: &Params,
        len: usize,
        origin: &str,
    ) -> Result<Self> {
        if len == 0 || len > isize::MAX as usize {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                format_args!("cannot allocate {len} bytes"),
            ));
        }
        let maps = |descriptor: &ModuleDescriptor| {
            descriptor.info.host_only && descriptor.info.limits.read_lasting_from.is_some()
        };
        let share =
            len >= LEAST_SHARED && runtime.inspect()?.module_list().modules.iter().any(maps);
        let shared = share.then(|| {
            fork::watch();
            arena::allocate(len, params.get(&FORK_COPY_LIMIT).bytes())
        });
        let (pages, extent) = match shared {
            Some(Ok((pages, extent))) => (pages, Some(extent)),
            _ => (
                Pages::private(len)
                    .map_err(|error| system_error(&format!("allocating {len} bytes"), error))?,
                None,
            ),
        };
        let in_arena = extent.is_some();
        let allocation = Allocation { pages, in_arena };
        Ok(Self {
            _registration: Registration::new(runtime, allocation.pages.span(), extent, origin)?,
            allocation,
        })
    }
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
