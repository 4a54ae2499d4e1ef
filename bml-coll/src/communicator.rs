//! [`Communicator`]: the public calls.
#![allow(unsafe_code)]

use std::fmt;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bml::{Buffer, BufferMut, Group, Result};

use crate::buffers::Buffers;
use crate::collective::Collective;
use crate::datatype::{Datatype, Element, Op};
use crate::driver::Limits;
use crate::layout::Layout;
use crate::request::Request;
use crate::schedule::Tuning;
use crate::session::Session;

/// The collective operations of one group. Clones are the same communicator, and any thread may call it.
///
/// Every member makes the same calls in the same order. They run one after another, whether they
/// block or not, and none ends before every rank has made it.
///
/// # Errors
/// - [`InvalidArgument`](bml::ErrorKind::InvalidArgument), on every rank, if the calls differ or any
///   rank's arguments are wrong. The communicator can be used further.
/// - A member's death, a timeout or an interruption. The communicator is then revoked: the other
///   ranks, and all later calls, get [`Revoked`](bml::ErrorKind::Revoked) or that cause.
///
/// After any error, the contents of a buffer that the call could write are unspecified.
///
/// Once the last clone is dropped, any call that the other ranks go on to make fails.
#[derive(Clone)]
pub struct Communicator(Arc<Session>);

impl Communicator {
    /// Opens the group's communicator, without communicating. Its messages are apart from the
    /// group's, so [`Group::revoke`] does not end its calls.
    ///
    /// # Errors
    /// If the group has one open, as a dropped one is until its calls have ended. For a second,
    /// use [`Group::context`].
    pub fn new(group: &Group) -> Result<Self> {
        let layout = Layout::of(group);
        let tuning = Tuning::of(&layout);
        Self::with_tuning(group, layout, tuning)
    }

    /// For tests and benchmarks. Every rank must give the same.
    #[doc(hidden)]
    pub fn with_tuning(group: &Group, layout: Layout, tuning: Tuning) -> Result<Self> {
        assert_eq!(layout.size(), group.size());
        Session::open(group, layout, tuning).map(|session| Self(Arc::new(session)))
    }

    /// This process's rank in the group.
    pub fn rank(&self) -> u32 {
        self.0.seat.0
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        self.0.seat.1
    }

    /// Limits how long each later call may take. At first there is no limit. The time of a non-blocking
    /// call counts from when those before it have ended.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.0.queue.set_timeout(timeout);
    }

    /// Makes every unfinished and later call fail, on every member, with an error that quotes `cause`.
    pub fn revoke(&self, cause: &str) {
        self.0.queue.revoke(cause);
    }

    /// Takes the place of a call whose arguments the caller has rejected, so that it fails on the other
    /// ranks too. It does not wait for them.
    pub fn refuse(&self) {
        self.0.refuse();
    }
}

/// # Blocking calls
impl Communicator {
    /// Waits until every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.typed::<u8>(Collective::Barrier, &[], &mut [])
    }

    /// Copies the root's `data` to every other rank's.
    pub fn broadcast<T: Element>(&self, data: &mut [T], root: u32) -> Result<()> {
        self.typed(Collective::Broadcast { root }, &[], data)
    }

    /// Combines every rank's `data` into the root's. The others' is unchanged.
    pub fn reduce<T: Element>(&self, data: &mut [T], op: Op, root: u32) -> Result<()> {
        self.typed(Collective::Reduce { op, root }, &[], data)
    }

    /// Combines every rank's `data` into all of them.
    pub fn all_reduce<T: Element>(&self, data: &mut [T], op: Op) -> Result<()> {
        self.typed(Collective::AllReduce { op }, &[], data)
    }

    /// Copies each rank's `send` to the root's `recv`, in rank order. The other ranks' `recv` is not used.
    pub fn gather<T: Element>(&self, send: &[T], recv: &mut [T], root: u32) -> Result<()> {
        self.typed(Collective::Gather { root, counts: None }, send, recv)
    }

    /// [`gather`](Self::gather) with a count for each rank, which only the root needs.
    pub fn gather_v<T: Element>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        root: u32,
    ) -> Result<()> {
        let counts = Some(counts);
        self.typed(Collective::Gather { root, counts }, send, recv)
    }

    /// Divides the root's `send` equally among the ranks' `recv`. The other ranks' `send` is not used.
    pub fn scatter<T: Element>(&self, send: &[T], recv: &mut [T], root: u32) -> Result<()> {
        self.typed(Collective::Scatter { root, counts: None }, send, recv)
    }

    /// [`scatter`](Self::scatter) with a count for each rank, which only the root needs.
    pub fn scatter_v<T: Element>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        root: u32,
    ) -> Result<()> {
        let counts = Some(counts);
        self.typed(Collective::Scatter { root, counts }, send, recv)
    }

    /// Copies each rank's `send` to every `recv`, in rank order.
    pub fn all_gather<T: Element>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.typed(Collective::AllGather { counts: None }, send, recv)
    }

    /// [`all_gather`](Self::all_gather) with a count for each rank.
    pub fn all_gather_v<T: Element>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        let counts = Some(counts);
        self.typed(Collective::AllGather { counts }, send, recv)
    }

    /// Combines every rank's `send`, and divides the result equally among their `recv`.
    pub fn reduce_scatter<T: Element>(&self, send: &[T], recv: &mut [T], op: Op) -> Result<()> {
        self.typed(Collective::ReduceScatter { op, counts: None }, send, recv)
    }

    /// [`reduce_scatter`](Self::reduce_scatter) with a count for each rank.
    pub fn reduce_scatter_v<T: Element>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        op: Op,
    ) -> Result<()> {
        let counts = Some(counts);
        self.typed(Collective::ReduceScatter { op, counts }, send, recv)
    }

    /// Divides `send` equally among the ranks, and fills `recv` with their parts in rank order.
    pub fn all_to_all<T: Element>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let collective = Collective::AllToAll {
            send_counts: None,
            recv_counts: None,
        };
        self.typed(collective, send, recv)
    }

    /// [`all_to_all`](Self::all_to_all) with the counts that go to each rank, and come from each.
    pub fn all_to_all_v<T: Element>(
        &self,
        send: &[T],
        recv: &mut [T],
        send_counts: &[usize],
        recv_counts: &[usize],
    ) -> Result<()> {
        let (send_counts, recv_counts) = (Some(send_counts), Some(recv_counts));
        let collective = Collective::AllToAll {
            send_counts,
            recv_counts,
        };
        self.typed(collective, send, recv)
    }

    #[inline]
    fn typed<T: Element>(
        &self,
        collective: Collective<'_>,
        send: &[T],
        recv: &mut [T],
    ) -> Result<()> {
        // SAFETY: both are borrowed until the call has ended.
        let buffers = unsafe { buffers_of(send, recv) };
        (self.0).run(collective, T::DATATYPE, buffers, Limits::default())
    }
}

/// # Non-blocking calls
///
/// A request gives back `data`, or `(send, recv)`. Starting one waits if 1,024 are unfinished.
impl Communicator {
    /// Whether, within `timeout`, a call could start without waiting for room.
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        (self.0.queue).wait_for_room(Instant::now().checked_add(timeout))
    }

    /// Starts a [`barrier`](Self::barrier).
    pub fn barrier_async(&self) -> Request<()> {
        (self.0).start(Collective::Barrier, Datatype::U8, (Buffers::NONE, ()), None)
    }

    /// Starts a [`broadcast`](Self::broadcast).
    pub fn broadcast_async<T: Element>(&self, data: Vec<T>, root: u32) -> Request<Vec<T>> {
        self.in_place(Collective::Broadcast { root }, data)
    }

    /// Starts a [`reduce`](Self::reduce).
    pub fn reduce_async<T: Element>(&self, data: Vec<T>, op: Op, root: u32) -> Request<Vec<T>> {
        self.in_place(Collective::Reduce { op, root }, data)
    }

    /// Starts an [`all_reduce`](Self::all_reduce).
    pub fn all_reduce_async<T: Element>(&self, data: Vec<T>, op: Op) -> Request<Vec<T>> {
        self.in_place(Collective::AllReduce { op }, data)
    }

    /// Starts a [`gather`](Self::gather).
    pub fn gather_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        root: u32,
    ) -> Request<(Vec<T>, Vec<T>)> {
        self.owning(Collective::Gather { root, counts: None }, send, recv)
    }

    /// Starts a [`gather_v`](Self::gather_v).
    pub fn gather_v_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        counts: &[usize],
        root: u32,
    ) -> Request<(Vec<T>, Vec<T>)> {
        let counts = Some(counts);
        self.owning(Collective::Gather { root, counts }, send, recv)
    }

    /// Starts a [`scatter`](Self::scatter).
    pub fn scatter_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        root: u32,
    ) -> Request<(Vec<T>, Vec<T>)> {
        self.owning(Collective::Scatter { root, counts: None }, send, recv)
    }

    /// Starts a [`scatter_v`](Self::scatter_v).
    pub fn scatter_v_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        counts: &[usize],
        root: u32,
    ) -> Request<(Vec<T>, Vec<T>)> {
        let counts = Some(counts);
        self.owning(Collective::Scatter { root, counts }, send, recv)
    }

    /// Starts an [`all_gather`](Self::all_gather).
    pub fn all_gather_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
    ) -> Request<(Vec<T>, Vec<T>)> {
        self.owning(Collective::AllGather { counts: None }, send, recv)
    }

    /// Starts an [`all_gather_v`](Self::all_gather_v).
    pub fn all_gather_v_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        counts: &[usize],
    ) -> Request<(Vec<T>, Vec<T>)> {
        let counts = Some(counts);
        self.owning(Collective::AllGather { counts }, send, recv)
    }

    /// Starts a [`reduce_scatter`](Self::reduce_scatter).
    pub fn reduce_scatter_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        op: Op,
    ) -> Request<(Vec<T>, Vec<T>)> {
        self.owning(Collective::ReduceScatter { op, counts: None }, send, recv)
    }

    /// Starts a [`reduce_scatter_v`](Self::reduce_scatter_v).
    pub fn reduce_scatter_v_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        counts: &[usize],
        op: Op,
    ) -> Request<(Vec<T>, Vec<T>)> {
        let counts = Some(counts);
        self.owning(Collective::ReduceScatter { op, counts }, send, recv)
    }

    /// Starts an [`all_to_all`](Self::all_to_all).
    pub fn all_to_all_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
    ) -> Request<(Vec<T>, Vec<T>)> {
        let collective = Collective::AllToAll {
            send_counts: None,
            recv_counts: None,
        };
        self.owning(collective, send, recv)
    }

    /// Starts an [`all_to_all_v`](Self::all_to_all_v).
    pub fn all_to_all_v_async<T: Element>(
        &self,
        send: Vec<T>,
        recv: Vec<T>,
        send_counts: &[usize],
        recv_counts: &[usize],
    ) -> Request<(Vec<T>, Vec<T>)> {
        let (send_counts, recv_counts) = (Some(send_counts), Some(recv_counts));
        let collective = Collective::AllToAll {
            send_counts,
            recv_counts,
        };
        self.owning(collective, send, recv)
    }

    fn in_place<T: Element>(
        &self,
        collective: Collective<'_>,
        mut data: Vec<T>,
    ) -> Request<Vec<T>> {
        // SAFETY: the request keeps the vector, whose elements do not move with it.
        let buffers = unsafe { buffers_of(&[], &mut data) };
        self.0.start(collective, T::DATATYPE, (buffers, data), None)
    }

    fn owning<T: Element>(
        &self,
        collective: Collective<'_>,
        send: Vec<T>,
        mut recv: Vec<T>,
    ) -> Request<(Vec<T>, Vec<T>)> {
        // SAFETY: as above.
        let buffers = unsafe { buffers_of(&send, &mut recv) };
        (self.0).start(collective, T::DATATYPE, (buffers, (send, recv)), None)
    }
}

/// # Calls on bytes
///
/// For bindings, which learn the operation and the type at run time. Buffers need no alignment.
impl Communicator {
    /// Makes a blocking call.
    pub fn run(
        &self,
        collective: Collective<'_>,
        datatype: Datatype,
        send: &[u8],
        recv: &mut [u8],
        limits: Limits<'_>,
    ) -> Result<()> {
        // SAFETY: both are borrowed until it returns.
        unsafe { self.run_raw(collective, datatype, send, recv, limits) }
    }

    /// [`run`](Self::run) on memory that Rust does not track. The buffers may overlap, which costs a
    /// copy of `send` in all but an all-gather.
    ///
    /// # Safety
    /// Until it returns, both stay allocated and nothing else writes them. Unless the operation only reads
    /// `recv` on this rank, that is writable and nothing else reads it.
    pub unsafe fn run_raw(
        &self,
        collective: Collective<'_>,
        datatype: Datatype,
        send: *const [u8],
        recv: *mut [u8],
        limits: Limits<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let buffers = unsafe { Buffers::new(send, recv) };
        self.0.run(collective, datatype, buffers, limits)
    }

    /// Starts a non-blocking call. `timeout` takes the place of the communicator's own.
    pub fn start<S: Buffer, R: BufferMut>(
        &self,
        collective: Collective<'_>,
        datatype: Datatype,
        send: S,
        mut recv: R,
        timeout: Option<Duration>,
    ) -> Request<(S, R)> {
        // SAFETY: the request keeps both, and a buffer's bytes do not move with it.
        let buffers = unsafe { Buffers::new(send.bytes(), recv.bytes_mut()) };
        (self.0).start(collective, datatype, (buffers, (send, recv)), timeout)
    }

    /// [`start`](Self::start) on memory that Rust does not track. The request gives `owner` back. If the
    /// request is dropped, so is `owner` once the call has ended, on any thread.
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw), until the call has ended.
    pub unsafe fn start_raw<K: Send + 'static>(
        &self,
        collective: Collective<'_>,
        datatype: Datatype,
        send: *const [u8],
        recv: *mut [u8],
        owner: K,
        timeout: Option<Duration>,
    ) -> Request<K> {
        // SAFETY: the caller's promise.
        let buffers = unsafe { Buffers::new(send, recv) };
        (self.0).start(collective, datatype, (buffers, owner), timeout)
    }
}

/// # Safety
/// As for [`Buffers::new`]. Any bytes are an element, except a `bool`, which the machine sees to.
unsafe fn buffers_of<T: Element>(send: &[T], recv: &mut [T]) -> Buffers {
    let lengths = (size_of_val(send), size_of_val(recv));
    let send = ptr::slice_from_raw_parts(send.as_ptr().cast(), lengths.0);
    let recv = ptr::slice_from_raw_parts_mut(recv.as_mut_ptr().cast(), lengths.1);
    // SAFETY: the caller's promise.
    unsafe { Buffers::new(send, recv) }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
