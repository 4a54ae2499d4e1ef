//! A peer's exposed memory: puts, gets and atomics.
#![allow(unsafe_code)]

use bml_proto::{Access, Incoming, Location, Notify, Outgoing, QueueId, Tenure};
use zerocopy::IntoBytes;

use super::atomic::{self, Atomic, Fetched, Number};
use super::buffer::{Buffer, BufferMut};
use super::request::Request;
use super::{receive, send};
#[cfg(doc)]
use crate::ErrorKind;
use crate::runtime::{Guard, Runtime};
use crate::{AtomicOp, Operation, Peer, RegionKey, Result};

/// A region that a peer has exposed. See [`Endpoint::remote`](crate::Endpoint::remote).
///
/// Each operation takes effect exactly once, through any failover, and ends only when it has. The
/// peer's program need not call bml meanwhile.
///
/// **Order.** The operations of one endpoint on one peer take effect in the order in which they were
/// begun, in all its regions. Only long puts and gets that cannot overlap run side by side. They have
/// no order with messages, so wait for a put, or [flush](crate::Endpoint::flush_peer), before telling of it.
///
/// **Errors.** The peer refuses an operation with [`ErrorKind::UnknownKey`], [`ErrorKind::OutOfRange`],
/// [`ErrorKind::Misaligned`] or [`ErrorKind::Denied`], and touches nothing. Later ones go on. If the
/// peer fails or leaves, there is no telling whether an unfinished one took effect.
#[derive(Clone, Copy)]
pub struct RemoteRegion<'e> {
    runtime: &'e Runtime,
    queue: QueueId,
    peer: Peer,
    key: RegionKey,
}

/// # Blocking calls
impl<'e> RemoteRegion<'e> {
    pub(super) fn new(runtime: &'e Runtime, queue: QueueId, peer: Peer, key: RegionKey) -> Self {
        Self {
            runtime,
            queue,
            peer,
            key,
        }
    }

    /// Writes `bytes` at `offset`.
    pub fn put(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: `bytes` is borrowed until `run` has seen the operation end.
        self.run(
            offset,
            Access::Put(unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) }),
        )
    }

    /// Fills `buffer` from `offset`.
    pub fn get(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        // SAFETY: as in `put`.
        self.run(offset, Access::Get(unsafe { room(buffer) }))
    }

    /// Updates a number. This needs only the right to write.
    pub fn atomic<T: Number>(&self, offset: u64, atomic: Atomic<T>) -> Result<()> {
        self.run(offset, one(&atomic, None)?)
    }

    /// Updates a number, and gives its old value.
    pub fn fetch_atomic<T: Number>(&self, offset: u64, atomic: Atomic<T>) -> Result<T> {
        let mut old = T::new_zeroed();
        // SAFETY: `old` is left alone until `run` has seen the operation end.
        let into = unsafe { room(old.as_mut_bytes()) };
        self.run(offset, one(&atomic, Some(into))?)?;
        Ok(old)
    }

    /// Updates as many numbers as there are operands, each atomically. They may take up to 64 KiB.
    pub fn accumulate<T: Number>(&self, offset: u64, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.run(offset, many(op, operands)?)
    }

    fn run(&self, offset: u64, access: Access<'_>) -> Result<()> {
        let mut worker = self.runtime.enter()?;
        let operation = self.begin_under(&mut worker, offset, access, Notify::Hold)?;
        receive::finish(&mut worker, operation).map(drop)
    }

    fn begin(&self, offset: u64, access: Access<'_>, notify: Notify) -> Result<Operation> {
        let mut worker = self.runtime.enter()?;
        let operation = self.begin_under(&mut worker, offset, access, notify);
        send::drop_abandoned(worker);
        operation
    }

    fn begin_under(
        &self,
        worker: &mut Guard<'_>,
        offset: u64,
        access: Access<'_>,
        notify: Notify,
    ) -> Result<Operation> {
        let key = self.key;
        let operation = worker.access(self.peer.index(), Location { key, offset }, access, notify);
        worker.follow_up();
        operation
    }
}

/// # Requests
///
/// A request may be dropped at once. The operation goes on, and a flush waits for it.
impl<'e> RemoteRegion<'e> {
    /// Starts a [`put`](Self::put).
    pub fn iput<B: Buffer>(&self, offset: u64, buffer: B) -> Request<'e, B> {
        Request::access(self.runtime, self.peer, buffer, |buffer| {
            let bytes = buffer.bytes();
            // SAFETY: the request keeps the buffer until the operation has ended, or hands it to
            // the worker, or leaks it.
            let from = unsafe { Outgoing::new(bytes.as_ptr(), bytes.len()) };
            self.begin(
                offset,
                Access::Put(from.with_tenure(Tenure::Owned)),
                Notify::Hold,
            )
        })
    }

    /// Starts a [`get`](Self::get) of the buffer's present length.
    pub fn iget<B: BufferMut>(&self, offset: u64, buffer: B) -> Request<'e, B> {
        Request::access(self.runtime, self.peer, buffer, |buffer| {
            // SAFETY: as in `iput`, and the request gives no access to the buffer meanwhile.
            let into = unsafe { room(buffer.bytes_mut()) };
            self.begin(offset, Access::Get(into), Notify::Hold)
        })
    }

    /// Starts an [`atomic`](Self::atomic).
    pub fn iatomic<T: Number>(&self, offset: u64, atomic: Atomic<T>) -> Request<'e, ()> {
        Request::access(self.runtime, self.peer, (), |()| {
            self.begin(offset, one(&atomic, None)?, Notify::Hold)
        })
    }

    /// Starts a [`fetch_atomic`](Self::fetch_atomic).
    pub fn ifetch_atomic<T: Number>(
        &self,
        offset: u64,
        atomic: Atomic<T>,
    ) -> Request<'e, Fetched<T>> {
        Request::access(self.runtime, self.peer, Fetched::new(), |old| {
            // SAFETY: as in `iget`.
            let into = unsafe { room(old.bytes_mut()) };
            self.begin(offset, one(&atomic, Some(into))?, Notify::Hold)
        })
    }

    /// Starts an [`accumulate`](Self::accumulate). The operands are copied at once.
    pub fn iaccumulate<T: Number>(
        &self,
        offset: u64,
        op: AtomicOp,
        operands: &[T],
    ) -> Request<'e, ()> {
        Request::access(self.runtime, self.peer, (), |()| {
            self.begin(offset, many(op, operands)?, Notify::Hold)
        })
    }
}

/// # Raw calls
///
/// [`Endpoint::poll`](crate::Endpoint::poll) gives each one's completion, with its token. After an error there is none.
impl RemoteRegion<'_> {
    /// Starts a put from memory that Rust does not track.
    ///
    /// # Safety
    /// As for [`Endpoint::send_raw`](crate::Endpoint::send_raw).
    pub unsafe fn put_raw(
        &self,
        offset: u64,
        bytes: *const u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let from = unsafe { Outgoing::new(bytes, len) };
        self.begin(offset, Access::Put(from), Notify::Queue(self.queue, token))
    }

    /// Starts a get into memory that Rust does not track.
    ///
    /// # Safety
    /// As for [`Endpoint::recv_raw`](crate::Endpoint::recv_raw).
    pub unsafe fn get_raw(
        &self,
        offset: u64,
        buffer: *mut u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let into = unsafe { Incoming::new(buffer, len) };
        self.begin(offset, Access::Get(into), Notify::Queue(self.queue, token))
    }

    /// Starts an atomic, whose old value goes to `old` unless that is null.
    ///
    /// # Safety
    /// As for [`Endpoint::recv_raw`](crate::Endpoint::recv_raw), with `old` as the buffer.
    pub unsafe fn atomic_raw<T: Number>(
        &self,
        offset: u64,
        atomic: Atomic<T>,
        old: *mut T,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let into = (!old.is_null()).then(|| unsafe { Incoming::new(old.cast(), size_of::<T>()) });
        self.begin(
            offset,
            one(&atomic, into)?,
            Notify::Queue(self.queue, token),
        )
    }
}

impl std::fmt::Debug for RemoteRegion<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteRegion")
            .field("peer", &self.peer)
            .finish_non_exhaustive()
    }
}

/// # Safety
/// As for [`Incoming::new`].
unsafe fn room(buffer: &mut [u8]) -> Incoming {
    // SAFETY: the caller's promise.
    unsafe { Incoming::new(buffer.as_mut_ptr(), buffer.len()) }
}

fn one<T: Number>(atomic: &Atomic<T>, fetched: Option<Incoming>) -> Result<Access<'_>> {
    let (update, operands, expected) = atomic.parts()?;
    Ok(Access::Atomic {
        update,
        count: 1,
        operands,
        expected,
        fetched,
    })
}

fn many<T: Number>(op: AtomicOp, operands: &[T]) -> Result<Access<'_>> {
    Ok(Access::Atomic {
        update: atomic::update::<T>(op)?,
        count: operands.len(),
        operands: operands.as_bytes(),
        expected: &[],
        fetched: None,
    })
}
