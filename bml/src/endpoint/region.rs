//! Exposed memory, as its owner sees it.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use bml_proto::{Exposure, View, Worker};

use super::atomic::{Atomic, Number};
use super::buffer::BufferMut;
use crate::runtime::{Guard, Interest, Runtime, after, wait};
use crate::{Error, ErrorKind, RegionKey, Result, Rights};

/// A buffer that peers may access at any time. Dropping it revokes it.
///
/// So its owner has no reference to the bytes meanwhile, and reaches them by copies and atomics. Those
/// are atomic with the peers' atomics, take no lock, and need no right. Nothing makes a copy atomic as a
/// whole: one that overlaps a put may see part of it.
pub struct Region<B> {
    // First, so that it is revoked before the buffer is freed.
    exposed: Exposed,
    view: View,
    buffer: B,
}

struct Exposed {
    runtime: Weak<Runtime>,
    key: RegionKey,
}

impl<B: BufferMut> Region<B> {
    pub(super) fn new(
        runtime: &Arc<Runtime>,
        mut buffer: B,
        rights: Rights,
    ) -> Result<Self, (Error, B)> {
        let bytes = buffer.bytes_mut();
        let range = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: the region keeps the buffer, and leaves it alone, until it has been revoked.
        unsafe { Self::over(runtime, range, rights, buffer) }
    }
}

impl<B> Region<B> {
    /// # Safety
    /// As for [`View::new`], for as long as the region holds `buffer`.
    pub(super) unsafe fn over(
        runtime: &Arc<Runtime>,
        (start, len): (*mut u8, usize),
        rights: Rights,
        buffer: B,
    ) -> Result<Self, (Error, B)> {
        // SAFETY: the caller's promise.
        let view = unsafe { View::new(start, len) };
        let expose = |key| {
            (runtime.enter()?).expose(key, Exposure::new(view, rights))?;
            let runtime = Arc::downgrade(runtime);
            Ok(Exposed { runtime, key })
        };
        match RegionKey::random().and_then(expose) {
            Ok(exposed) => Ok(Self {
                exposed,
                view,
                buffer,
            }),
            Err(error) => Err((error, buffer)),
        }
    }

    /// What a peer needs to access it. It cannot be guessed, so give it only to those that should.
    pub fn key(&self) -> RegionKey {
        self.exposed.key
    }

    /// In bytes.
    pub fn len(&self) -> usize {
        self.view.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.view.is_empty()
    }

    /// Copies bytes out.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`].
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.part(offset, bytes.len(), 1).map(|it| it.read(bytes))
    }

    /// Copies bytes in.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`].
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.part(offset, bytes.len(), 1).map(|it| it.write(bytes))
    }

    /// Updates a number, and gives its old value.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] or [`ErrorKind::Misaligned`].
    pub fn fetch_atomic<T: Number>(&self, offset: usize, atomic: Atomic<T>) -> Result<T> {
        let (update, operand, expected) = atomic.parts()?;
        let view = self.part(offset, size_of::<T>(), size_of::<T>())?;
        let (mut operands, mut old) = ([0; 16], T::new_zeroed());
        operands[..operand.len()].copy_from_slice(operand);
        operands[operand.len()..][..expected.len()].copy_from_slice(expected);
        view.update(update, &operands[..update.stride()], |bytes| {
            old.as_mut_bytes().copy_from_slice(bytes);
        });
        Ok(old)
    }

    /// A word, for the program's own atomic instructions.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] or [`ErrorKind::Misaligned`].
    pub fn atomic_u64(&self, offset: usize) -> Result<&AtomicU64> {
        (self.view.word(offset)).ok_or_else(|| self.fault(offset, size_of::<u64>()))
    }

    /// Takes the buffer back. Nothing touches it afterwards, whatever was in flight, and operations
    /// that come later fail with [`ErrorKind::UnknownKey`]. So does a long one that was under way, which
    /// may have been carried out in part.
    ///
    /// It needs no answer from any peer. Only RDMA reads that are in flight are waited for, up to
    /// `bml_suspect_timeout`.
    pub fn revoke(self) -> B {
        drop(self.exposed);
        self.buffer
    }

    fn part(&self, offset: usize, len: usize, alignment: usize) -> Result<View> {
        let part = self.view.part(offset, len);
        (part.filter(|it| it.is_aligned(alignment))).ok_or_else(|| self.fault(offset, len))
    }

    fn fault(&self, offset: usize, len: usize) -> Error {
        let (kind, fault) = match self.view.part(offset, len) {
            Some(_) => (ErrorKind::Misaligned, "are not aligned to their size"),
            None => (ErrorKind::OutOfRange, "are not inside it"),
        };
        let size = self.len();
        let text = format_args!("{len} bytes at offset {offset} of a region of {size} {fault}");
        Error::new(kind, text)
    }
}

impl Drop for Exposed {
    fn drop(&mut self) {
        // Otherwise no module is left, or this is a forked child, where none runs.
        if let Some(runtime) = self.runtime.upgrade()
            && let Some(mut worker) = runtime.enter_if_usable()
        {
            revoke(&mut worker, self.key);
        }
    }
}

/// False if there is no such region.
pub(crate) fn revoke(worker: &mut Guard<'_>, key: RegionKey) -> bool {
    let Some(mut revocation) = worker.begin_revoke(key) else {
        return false;
    };
    // Reads get a moment to land, since stopping one costs its rail.
    if !worker.poll_revoke(&mut revocation) {
        let deadline = after(worker.settings().suspect_timeout);
        let quiet = |worker: &mut Worker| worker.poll_revoke(&mut revocation).then_some(());
        wait(worker, Interest::Anything, deadline, quiet);
    }
    worker.finish_revoke(revocation);
    worker.follow_up();
    true
}

impl<B> std::fmt::Debug for Region<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Region")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
