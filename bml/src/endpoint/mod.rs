//! [`Endpoint`]: the public calls. The files beside this one do their work.
#![allow(unsafe_code)]

mod atomic;
mod buffer;
mod claim;
mod close;
mod discovery;
mod down_ports;
pub(crate) mod drain;
mod events;
mod flush;
mod measure;
mod memory;
mod open;
mod owner;
mod pending;
mod placement;
mod receive;
pub(crate) mod region;
mod remote;
mod report;
mod request;
mod restart;
mod send;
mod waiting;

use std::io::IoSlice;
use std::os::fd::BorrowedFd;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bml_proto::route::module_list::Identity;
use bml_proto::{ContextKey, Filter, Incoming, Members, Notify, Outgoing, QueueId, Tenure};
use bml_proto::{Effort, Measurement};
use btl_core::Span;
use mca_params::Params;

pub use self::atomic::{Atomic, Fetched, Number};
pub use self::buffer::{Buffer, BufferMut, Numbers, Part, Plain};
pub use self::claim::Claim;
pub use self::down_ports::down_ports;
pub use self::events::EventReader;
pub use self::flush::Confirmation;
pub use self::memory::{Memory, Registered, Registration};
pub(crate) use self::open::Opening;
pub use self::open::{Transport, transports};
use self::owner::Context;
pub(crate) use self::owner::Owner;
use self::pending::{Home, Watch};
pub use self::region::Region;
pub use self::remote::RemoteRegion;
pub use self::request::{AnyRequest, Request};
pub use self::waiting::{Activity, Wait};
#[cfg(doc)]
use crate::ErrorKind;
use crate::runtime::{Runtime, after};
use crate::{
    Card, Completion, Envelope, Error, Event, Match, Operation, Peer, PeerStatus, Received,
    RegionKey, Result, Rights, Source,
};
pub(crate) use open::PROGRESS_THREAD;

/// One end of any number of channels.
///
/// An endpoint needs no launcher. Give its [`card`](Self::card) to other processes by any means,
/// and [add](Self::add_peer) theirs. Connections are made on first use. Any thread may call it.
/// A clone is another handle to the same endpoint, which closes when the last one is dropped.
///
/// One that is still open when the process exits is [closed](Self::close) then. In a forked child
/// it is closed already, and calls fail with [`ErrorKind::Closed`].
///
/// ```
/// let (a, b) = (bml::Endpoint::open()?, bml::Endpoint::open()?);
/// let to_b = a.add_peer(&b.card())?;
/// a.send(to_b, 7, b"hello")?;
///
/// let mut buffer = [0; 16];
/// let message = b.recv(bml::Source::Any, 7, &mut buffer)?;
/// assert_eq!(&buffer[..message.len as usize], b"hello");
/// # Ok::<(), bml::Error>(())
/// ```
#[derive(Clone)]
pub struct Endpoint {
    // The first three repeat what the others hold, to spare each call an indirection.
    runtime: Arc<Runtime>,
    key: ContextKey,
    queue: QueueId,
    /// `None` for the default one.
    context: Option<Arc<Context>>,
    owner: Arc<Owner>,
}

/// # Opening, peers and closing
impl Endpoint {
    /// Opens an endpoint with the parameters from the environment and the usual files.
    ///
    /// # Errors
    /// If a parameter is wrong, or the system refuses a descriptor or a thread.
    pub fn open() -> Result<Self> {
        Self::with_params(&Params::load()?)
    }

    /// Opens an endpoint with these parameters.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn with_params(params: &Params) -> Result<Self> {
        let rank = placement::rank();
        let (endpoint, opening) = Self::prepare(params, rank, false)?;
        let identity = Identity::new(placement::hostname(), rank);
        endpoint.runtime.inspect()?.set_identity(identity);
        if rank.is_some() {
            // The lines of all ranks reach one terminal.
            let name = report::own_name();
            endpoint
                .runtime
                .inspect()?
                .share_log(name, placement::job());
        }
        opening.log();
        endpoint.start()?;
        Ok(endpoint)
    }

    /// Opens the transports. Nothing is polled or logged until [`start`](Self::start).
    pub(crate) fn prepare(
        params: &Params,
        rank: Option<u32>,
        local_job: bool,
    ) -> Result<(Self, Opening)> {
        let (owner, opening) = Owner::new(params, rank, local_job)?;
        Ok((Self::of(Arc::new(owner)), opening))
    }

    /// The default context.
    pub(crate) fn of(owner: Arc<Owner>) -> Self {
        Self {
            runtime: Arc::clone(&owner.runtime),
            key: ContextKey::DEFAULT,
            queue: QueueId::default(),
            context: None,
            owner,
        }
    }

    pub(crate) fn downgrade(&self) -> Weak<Owner> {
        Arc::downgrade(&self.owner)
    }

    /// Starts the progress thread, and the clock of `bml_inject`.
    pub(crate) fn start(&self) -> Result<()> {
        self.owner.start()
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// The secret of its card, which a job hands to its own ranks only.
    pub(crate) fn secret(&self) -> btl_core::wireup::Secret {
        *self.owner.card.secret()
    }

    /// What another endpoint needs to reach this one. Whoever holds it can, so keep it to the job.
    /// It has the addresses of the moment, and an earlier card still names the same peer.
    pub fn card(&self) -> Card {
        self.runtime
            .enter_if_usable()
            .map_or(self.owner.card, |mut worker| {
                worker.note_card_is_out();
                worker.card()
            })
    }

    /// The parameters that the endpoint was opened with.
    pub fn params(&self) -> &Params {
        self.owner.opener.params()
    }

    /// When the endpoint was opened, which is what [`Event::at`] counts from.
    pub fn opened(&self) -> Instant {
        self.owner.opened
    }

    /// Makes a card's endpoint a peer, without connecting. The card may be this endpoint's own.
    ///
    /// The same card always gives the same peer, even one that sent a message before it was
    /// added. Adding a peer that failed, left or was removed starts a new channel to it, and acknowledges
    /// a loss that has been reported: see [`flush_peer`](Self::flush_peer).
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn add_peer(&self, card: &Card) -> Result<Peer> {
        self.runtime.enter()?.add_peer(card).map(Peer::from_index)
    }

    /// Open MPI's `del_procs`: finishes what is under way, says goodbye and disconnects. It waits as
    /// [`close`](Self::close) does. Receives that name the peer fail.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if messages may not have arrived. The peer is removed anyway, and
    /// the loss is acknowledged.
    pub fn remove_peer(&self, peer: Peer) -> Result<()> {
        close::remove_peer(&self.runtime, peer)
    }

    /// The oldest event that has not been taken. The latest 4096 are kept.
    pub fn next_event(&self) -> Option<Event> {
        self.runtime.inspect().ok()?.next_event_in(self.key)
    }

    /// A reader with its own copy of every event, from the oldest that is still kept.
    ///
    /// # Errors
    /// In a forked child.
    pub fn event_reader(&self) -> Result<EventReader> {
        EventReader::new(&self.runtime)
    }

    /// The peers that have been sent to, received from or asked about.
    pub fn peers_in_use(&self) -> Vec<Peer> {
        let peers = self
            .runtime
            .inspect()
            .map(|mut worker| worker.peers_in_use());
        peers.into_iter().flatten().map(Peer::from_index).collect()
    }

    /// A peer's state, rails and counters. They can still be read after closing.
    ///
    /// # Errors
    /// If this endpoint has no such peer.
    pub fn status(&self, peer: Peer) -> Result<PeerStatus> {
        self.runtime.inspect()?.status(peer.index())
    }

    /// Measures every rail to each of these peers, standbys and reserves too, with bytes that are
    /// checked. The peers are measured at the same time, and each one's rails in turn. They need
    /// make no call. Messages go on meanwhile, but share the rails with the tests.
    ///
    /// A rail that does not connect is waited for, for up to twice `bml_connect_timeout`. Only
    /// one measurement of a peer can be under way.
    ///
    /// # Errors
    /// If there is no such peer, or one of them has ended.
    pub fn measure(&self, peers: &[(Peer, Effort)]) -> Result<Vec<Vec<Measurement>>> {
        measure::run(&self.runtime, peers)
    }

    /// The endpoint's metrics in Prometheus's text format, as `bml status --prometheus` gives them
    /// for a host. No label names a peer, and no counter falls while the endpoint lives.
    ///
    /// # Errors
    /// In a forked child.
    pub fn metrics(&self) -> Result<String> {
        self.runtime.check_process()?;
        Ok(crate::control::metrics_of(&self.owner.member))
    }

    /// Has `bml status` call this context's operations steps of that collective.
    #[doc(hidden)]
    pub fn note_collective(&self, name: &'static str) {
        self.runtime
            .try_with(|worker| worker.waits_mut().note_collective(self.key, name));
    }

    /// Moves traffic off a transport, and releases all its device resources. Traffic goes on over the others.
    /// If there is none, sends queue until [`resume`](Self::resume), for up to `bml_peer_timeout`.
    /// Memory from [`alloc_mem`](Self::alloc_mem) keeps its contents.
    ///
    /// # Errors
    /// [`ErrorKind::Transport`] if a device would not let go. The transport is then opened again,
    /// and the endpoint works as before.
    pub fn suspend(&self, transport: &str) -> Result<()> {
        restart::suspend(&self.runtime, &self.owner.opener, transport)
    }

    /// Opens a transport's modules again, after [`suspend`](Self::suspend) or the loss of a
    /// device, and tells the peers, which return to it.
    ///
    /// # Errors
    /// [`ErrorKind::Transport`] if a module did not come back, or if the only transport could not
    /// take its old port. The call can be repeated.
    pub fn resume(&self, transport: &str) -> Result<()> {
        restart::resume(&self.runtime, &self.owner.opener, transport)
    }

    /// Takes a module such as `tcp:eth0` out of use, and returns once this endpoint and its peers have
    /// stopped using it. Its port may then go down or vanish, and nobody warns. An interface's name
    /// stands for every module on it. A drained module still serves as a last resort.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidArgument`] if there is no such module. [`ErrorKind::Transport`], which
    /// names the peer, if one has proved no other path or has not answered in 10 s. Nothing is drained then.
    pub fn drain(&self, module: &str) -> Result<()> {
        drain::drain(&self.runtime, module)
    }

    /// Finds out whether [`drain`](Self::drain) would be refused, and moves no traffic.
    ///
    /// # Errors
    /// As for that.
    pub fn check_drain(&self, module: &str) -> Result<()> {
        drain::check(&self.runtime, module)
    }

    /// Puts a module back into use, if it is drained. Traffic returns to it once it has passed its probes.
    ///
    /// # Errors
    /// If there is no such module, or a drain is under way.
    pub fn undrain(&self, module: &str) -> Result<()> {
        drain::undrain(&self.runtime, module)
    }

    /// Finishes what is under way, says goodbye to every peer, and releases the transports.
    /// Operations that are still unfinished fail. Dropping the last handle does the same and logs the
    /// error. In a forked child neither does anything. On a [context](Self::context) or a group, this
    /// closes only that, and then [flushes](Self::flush) it for up to `bml_peer_timeout`.
    ///
    /// Peers are told first, so none waits for this endpoint meanwhile. A live peer that is owed
    /// messages is waited for until it has taken none for `bml_peer_timeout`, unless
    /// `bml_close_timeout` is set. During a panic the wait is a second, and peers see a failure.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if messages may not have arrived, now or earlier.
    pub fn close(&self) -> Result<()> {
        if self.context.is_none() || self.runtime.is_forked() {
            return self.owner.shut(false);
        }
        // First, so that a group's members who close together discard each other's messages.
        let deadline = close::close_context(&mut self.runtime.enter()?, self.scope())?;
        flush::until(&self.runtime, self.flush_scope(None), deadline)
    }

    /// Whether the whole endpoint has finished closing, after which it touches no buffer. Calls fail with
    /// [`ErrorKind::Closed`] earlier, from when closing begins.
    pub fn is_closed(&self) -> bool {
        self.runtime
            .inspect()
            .map_or(true, |worker| worker.is_shut())
    }

    /// Closes the whole endpoint as a process that has failed does: it waits a second at most, and
    /// peers see [`ErrorKind::PeerFailed`].
    pub fn abort(&self) {
        if self.runtime.with(|worker| worker.note_failure()).is_ok() {
            self.owner.shut(false).ok();
        }
    }
}

/// # Contexts
impl Endpoint {
    /// A handle to the same endpoint, for a library that must not disturb the program's other users
    /// of it. Its messages match only in the context that a peer has opened by the same name. It
    /// has its own completions, its own copy of each event, and a flush that does not wait for other
    /// contexts' messages to be received. Peers, rails, memory, limits and one-sided access are shared.
    ///
    /// This takes no communication, and messages that come first wait. Contexts nest. One lasts
    /// until it is [closed](Self::close) or its last handle is dropped, which fails its receives.
    ///
    /// ```
    /// let endpoint = bml::Endpoint::open()?;
    /// let (library, itself) = (endpoint.context("solver")?, endpoint.add_peer(&endpoint.card())?);
    /// library.send(itself, 7, b"private")?;
    /// assert_eq!(endpoint.peek(itself, 7)?, None);
    /// assert_eq!(library.recv_vec(itself, 7)?.1, b"private");
    /// # Ok::<(), bml::Error>(())
    /// ```
    ///
    /// # Errors
    /// If this name is open here already, or the endpoint is closed.
    pub fn context(&self, name: &str) -> Result<Self> {
        self.open_context(name, None)
    }

    pub(crate) fn open_context(&self, name: &str, members: Option<Members>) -> Result<Self> {
        let context = Context::open(&self.runtime, (self.key, name), members)?;
        Ok(Self {
            runtime: Arc::clone(&self.runtime),
            key: context.key,
            queue: context.queue,
            context: Some(Arc::new(context)),
            owner: Arc::clone(&self.owner),
        })
    }

    pub(crate) fn revoke_group(&self, cause: &str) {
        if let Ok(mut worker) = self.runtime.enter() {
            worker.revoke_group(self.key, cause);
            worker.follow_up();
        }
    }

    /// For an embedder: the context's key, and the queue of its completions.
    #[doc(hidden)]
    #[inline]
    pub fn scope(&self) -> (ContextKey, QueueId) {
        (self.key, self.queue)
    }

    /// Gives a fast path the context's key, as a constant if it is the default one.
    #[inline(always)]
    fn keyed<T>(&self, call: impl FnOnce(ContextKey) -> T) -> T {
        #[inline(never)]
        fn apart<T>(key: ContextKey, call: impl FnOnce(ContextKey) -> T) -> T {
            call(key)
        }
        match self.key.is_default() {
            true => call(ContextKey::DEFAULT),
            false => apart(self.key, call),
        }
    }

    #[inline(always)]
    fn envelope(&self, envelope: impl Into<Envelope>) -> Envelope {
        envelope.into().within(self.key)
    }

    #[inline(always)]
    fn filter(&self, source: impl Into<Source>, wanted: impl Into<Match>) -> Filter {
        Filter::new(source.into(), wanted.into().within(self.key))
    }

    #[inline(always)]
    fn notify(&self, token: u64) -> Notify {
        Notify::Queue(self.queue, token)
    }

    fn flush_scope(&self, peer: Option<Peer>) -> flush::Scope<'_> {
        flush::Scope {
            context: self.key,
            peer,
            members: self.context.as_ref().and_then(|it| it.members.as_ref()),
        }
    }
}

/// # Blocking calls
impl Endpoint {
    /// Sends a message, and returns once `bytes` may be reused: at once for a small message, and
    /// when it has been received for a large one. [`flush`](Self::flush) confirms delivery.
    ///
    /// # Errors
    /// If the peer has failed or left, or cannot be reached.
    #[inline]
    pub fn send(&self, peer: Peer, envelope: impl Into<Envelope>, bytes: &[u8]) -> Result<()> {
        let envelope = envelope.into();
        self.keyed(
            #[inline(always)]
            move |key| send::blocking(&self.runtime, peer, &envelope.within(key), bytes),
        )
    }

    /// Sends a small message if it can be copied out at once. If false, nothing has happened, and
    /// another way of sending will queue the message or say what is wrong.
    #[inline]
    #[must_use]
    pub fn try_send(&self, peer: Peer, envelope: impl Into<Envelope>, bytes: &[u8]) -> bool {
        send::at_once(&self.runtime, peer, &self.envelope(envelope), bytes)
    }

    /// Sends the parts as one message. They are copied together first.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub fn send_vectored(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        parts: &[IoSlice<'_>],
    ) -> Result<()> {
        match parts {
            [only] => self.send(peer, envelope, only),
            _ => self.send(peer, envelope, &send::gather(parts)),
        }
    }

    /// A [`send`](Self::send) that returns after `timeout` at the latest. If the peer has begun to
    /// receive the message by then, the rest goes from a copy, and the send succeeds.
    ///
    /// A large message is copied through the transport, since a read could not be stopped on time.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]: the message is withdrawn, and no receive will get it.
    pub fn send_within(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        bytes: &[u8],
        timeout: Duration,
    ) -> Result<()> {
        send::until(
            &self.runtime,
            peer,
            self.envelope(envelope),
            bytes,
            after(timeout),
        )
    }

    /// Waits for the oldest message that matches, and writes it to the start of `buffer`.
    ///
    /// # Errors
    /// [`ErrorKind::Truncated`] if it did not fit, or the error of a named peer that has failed or
    /// left.
    #[inline(always)]
    pub fn recv(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: &mut [u8],
    ) -> Result<Received> {
        let (source, wanted) = (source.into(), wanted.into());
        self.keyed(
            #[inline(always)]
            move |key| {
                let filter = Filter::new(source, wanted.within(key));
                receive::blocking(&self.runtime, &filter, buffer, || None)
            },
        )
    }

    /// A [`recv`](Self::recv) of any length, into a vector that is made for the message.
    ///
    /// # Errors
    /// If the named peer has failed or left, or there is no memory for the message.
    pub fn recv_vec(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
    ) -> Result<(Received, Vec<u8>)> {
        let filter = self.filter(source, wanted);
        let (message, bytes) = Request::receive_any_length(self.lend(), filter).wait();
        Ok((message?, bytes))
    }

    /// [`recv`](Self::recv) with a limit on the wait for a message to match. One that has matched
    /// is received whole, however long that takes. [`recv_within`](Self::recv_within) limits both.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`].
    pub fn recv_timeout(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: &mut [u8],
        timeout: Duration,
    ) -> Result<Received> {
        let filter = self.filter(source, wanted);
        receive::blocking(&self.runtime, &filter, buffer, || after(timeout))
    }

    /// A [`recv`](Self::recv) that returns after `timeout`, even in the middle of a message. RDMA
    /// reads that are in flight then can add up to `bml_suspect_timeout`.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]. Nothing touches `buffer` afterwards, though it may hold part of
    /// a message. That one is kept whole for the next receive, and goes on arriving meanwhile.
    pub fn recv_within(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: &mut [u8],
        timeout: Duration,
    ) -> Result<Received> {
        let filter = self.filter(source, wanted);
        receive::until(&self.runtime, filter, buffer, after(timeout))
    }

    /// Waits until the peer has every message sent to it so far, and has carried out every put, get and
    /// atomic. A message above the eager limit gets there only when it is received.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if the peer failed or left first. Every later flush, and the close,
    /// then fail too, until the peer is [removed](Self::remove_peer) or [added](Self::add_peer) again.
    /// If the peer refused an operation whose request was dropped, one flush gives that error.
    pub fn flush_peer(&self, peer: Peer) -> Result<()> {
        flush::until(&self.runtime, self.flush_scope(Some(peer)), None)
    }

    /// [`flush_peer`](Self::flush_peer) for all peers.
    ///
    /// # Errors
    /// The first peer's error, after waiting for all the others.
    pub fn flush(&self) -> Result<()> {
        flush::until(&self.runtime, self.flush_scope(None), None)
    }

    /// A [`flush_peer`](Self::flush_peer) that returns after `timeout` at the latest.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]. The messages are then still on their way.
    pub fn flush_peer_within(&self, peer: Peer, timeout: Duration) -> Result<()> {
        flush::until(&self.runtime, self.flush_scope(Some(peer)), after(timeout))
    }

    /// A [`flush`](Self::flush) that returns after `timeout` at the latest.
    ///
    /// # Errors
    /// As for [`flush_peer_within`](Self::flush_peer_within).
    pub fn flush_within(&self, timeout: Duration) -> Result<()> {
        flush::until(&self.runtime, self.flush_scope(None), after(timeout))
    }
}

/// # Requests
impl Endpoint {
    /// Starts a [`send`](Self::send). Errors come from [`Request::wait`], with the buffer.
    pub fn isend<B: Buffer>(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        buffer: B,
    ) -> Request<'_, B> {
        Request::send(
            self.lend(),
            (peer, self.envelope(envelope)),
            buffer,
            Tenure::Owned,
        )
    }

    /// Starts a [`recv`](Self::recv) into the buffer's present length.
    pub fn irecv<B: BufferMut>(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: B,
    ) -> Request<'_, B, Received> {
        Request::receive_into(self.lend(), self.filter(source, wanted), buffer)
    }

    /// Starts a [`recv_claimed`](Self::recv_claimed).
    pub fn irecv_claimed<B: BufferMut>(&self, claim: Claim, buffer: B) -> Request<'_, B, Received> {
        Request::receive(self.lend(), buffer, claim.space(), |worker, room| {
            worker.receive_claimed(claim.id(), room, Notify::HoldWhole)
        })
    }

    /// Waits until one of the requests has ended, and gives the place of the first that has. It takes
    /// nothing from them. To mix sends and receives, pass them as `&dyn AnyRequest`.
    ///
    /// # Errors
    /// [`ErrorKind::TimedOut`], or if there is no request, or one is another endpoint's.
    pub fn wait_any(
        &self,
        requests: &[impl AnyRequest],
        timeout: Option<Duration>,
    ) -> Result<usize> {
        request::wait_any(&self.runtime, requests, timeout)
    }

    fn lend(&self) -> Home<'_> {
        Home::Borrowed(&self.runtime)
    }

    fn share(&self) -> Home<'static> {
        Home::Shared(Arc::clone(&self.runtime))
    }
}

/// # Futures
///
/// These are `Send + 'static`, and work on any executor. Each operation starts at the call, so calls
/// keep their order however they are awaited. Dropping a future loses nothing: see [`Request`]. None
/// keeps its endpoint or context open.
impl Endpoint {
    /// An [`isend`](Self::isend) that does not borrow the endpoint.
    pub fn send_async<B: Buffer>(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        buffer: B,
    ) -> Request<'static, B> {
        Request::send(
            self.share(),
            (peer, self.envelope(envelope)),
            buffer,
            Tenure::Owned,
        )
    }

    /// The same for a send that can be [recalled](Request::recall). A large message is copied through
    /// the transport, as for [`send_within`](Self::send_within).
    pub fn send_recallable_async<B: Buffer>(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        buffer: B,
    ) -> Request<'static, B> {
        Request::send(
            self.share(),
            (peer, self.envelope(envelope)),
            buffer,
            Tenure::OwnedRevocable,
        )
    }

    /// [`send_vectored`](Self::send_vectored) as a future. The parts may be reused at once.
    pub fn send_vectored_async(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        parts: &[IoSlice<'_>],
    ) -> Request<'static, Vec<u8>> {
        self.send_async(peer, envelope, send::gather(parts))
    }

    /// An [`irecv`](Self::irecv) that does not borrow the endpoint.
    pub fn recv_async<B: BufferMut>(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
        buffer: B,
    ) -> Request<'static, B, Received> {
        Request::receive_into(self.share(), self.filter(source, wanted), buffer)
    }

    /// [`recv_vec`](Self::recv_vec) as a future, whose buffer is the message.
    pub fn recv_vec_async(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
    ) -> Request<'static, Vec<u8>, Received> {
        Request::receive_any_length(self.share(), self.filter(source, wanted))
    }

    /// [`probe`](Self::probe) as a future.
    pub fn probe_async<S: Into<Source>, M: Into<Match>>(
        &self,
        source: S,
        wanted: M,
    ) -> impl Future<Output = Result<Received>> + Send + use<S, M> {
        let filter = self.filter(source, wanted);
        let watch = Watch::start(&self.runtime, |worker| worker.probe(filter));
        async { receive::message_of(watch?.await) }
    }

    /// [`flush`](Self::flush) as a future.
    pub fn flush_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        flush::start(&self.runtime, self.flush_scope(None))
    }

    /// [`flush_peer`](Self::flush_peer) as a future.
    pub fn flush_peer_async(&self, peer: Peer) -> impl Future<Output = Result<()>> + Send + use<> {
        flush::start(&self.runtime, self.flush_scope(Some(peer)))
    }

    /// Waits for the [next event](Self::next_event), and takes it only as it becomes ready. It fails
    /// with [`ErrorKind::Closed`] when none is left and none can come.
    pub fn next_event_async(&self) -> impl Future<Output = Result<Event>> + Send + use<> {
        pending::next_event(Arc::clone(&self.runtime), self.key)
    }
}

/// # Looking before receiving
impl Endpoint {
    /// The oldest waiting message that matches, which stays where it is.
    ///
    /// # Errors
    /// If none matches, and the named peer has failed or left.
    pub fn peek(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
    ) -> Result<Option<Received>> {
        receive::peek(&self.runtime, &self.filter(source, wanted))
    }

    /// Waits until [`peek`](Self::peek) would find a message, and gives that.
    ///
    /// # Errors
    /// As for `peek`.
    pub fn probe(&self, source: impl Into<Source>, wanted: impl Into<Match>) -> Result<Received> {
        receive::probe(&self.runtime, self.filter(source, wanted))
    }

    /// As [`peek`](Self::peek), but no other receive can then take the message.
    ///
    /// # Errors
    /// As for `peek`.
    pub fn claim(
        &self,
        source: impl Into<Source>,
        wanted: impl Into<Match>,
    ) -> Result<Option<Claim>> {
        Claim::take(&self.runtime, &self.filter(source, wanted))
    }

    /// Receives a claimed message.
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), or if the claim is another endpoint's. If the receive could not
    /// start, the message is back in line.
    pub fn recv_claimed(&self, claim: Claim, buffer: &mut [u8]) -> Result<Received> {
        self.try_recv_claimed(&claim, buffer)
    }

    /// As [`recv_claimed`](Self::recv_claimed), but the caller keeps the claim, and can try again
    /// after [`Exhausted`](crate::ErrorKind::Exhausted).
    ///
    /// # Errors
    /// Also if the claim was used already.
    pub fn try_recv_claimed(&self, claim: &Claim, buffer: &mut [u8]) -> Result<Received> {
        receive::claimed(&self.runtime, claim.id(), buffer)
    }

    /// Throws a claimed message away without fetching it. Its send succeeds. Another endpoint's
    /// claim is only dropped, with a warning.
    pub fn discard(&self, claim: Claim) {
        claim.discard(&self.runtime);
    }
}

/// # One-sided access
impl Endpoint {
    /// Lets the peers that are given its [key](Region::key) access a buffer, until it is revoked.
    ///
    /// ```
    /// use bml::{Atomic, Endpoint, Rights};
    ///
    /// let (owner, other) = (Endpoint::open()?, Endpoint::open()?);
    /// let region = owner.expose(vec![0; 64], Rights::ReadWrite).map_err(|(error, _)| error)?;
    ///
    /// let remote = other.remote(other.add_peer(&owner.card())?, region.key());
    /// remote.put(8, b"hello")?;
    /// assert_eq!(remote.fetch_atomic(0, Atomic::Add(5u64))?, 0);
    ///
    /// let bytes = region.revoke();
    /// assert_eq!((bytes[0], &bytes[8..13]), (5, &b"hello"[..]));
    /// # Ok::<(), bml::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the endpoint is closed. The buffer comes back with the error.
    pub fn expose<B: BufferMut>(&self, buffer: B, rights: Rights) -> Result<Region<B>, (Error, B)> {
        Region::new(&self.runtime, buffer, rights)
    }

    /// [`expose`](Self::expose) for memory that Rust does not track.
    ///
    /// # Errors
    /// If the endpoint is closed.
    ///
    /// # Safety
    /// The range stays allocated until the region is revoked or dropped, and writable if anyone is
    /// to write to it. The program's own accesses do not race with a peer's, unless both are atomic.
    pub unsafe fn expose_raw(
        &self,
        start: *mut u8,
        len: usize,
        rights: Rights,
    ) -> Result<Region<()>> {
        // SAFETY: the caller's promise.
        unsafe { Region::over(&self.runtime, (start, len), rights, ()) }
            .map_err(|(error, ())| error)
    }

    /// A region that a peer has exposed. The key is checked with each operation, not here.
    pub fn remote(&self, peer: Peer, key: RegionKey) -> RemoteRegion<'_> {
        RemoteRegion::new(&self.runtime, self.queue, peer, key)
    }
}

/// # Raw calls
impl Endpoint {
    /// Starts a send from memory that Rust does not track. With `None` it is complete already.
    /// Otherwise [`poll`](Self::poll) will give a completion with `token`.
    ///
    /// # Errors
    /// As for [`send`](Self::send). There is then no completion.
    ///
    /// # Safety
    /// The `len` bytes at `bytes` stay valid and unchanged until the send is complete or the
    /// endpoint is closed. For a context, a [`close`](Self::close) that does not time out counts too.
    #[inline(always)]
    pub unsafe fn send_raw(
        &self,
        peer: Peer,
        envelope: Envelope,
        bytes: *const u8,
        len: usize,
        token: u64,
    ) -> Result<Option<Operation>> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Outgoing::new(bytes, len) };
        self.keyed(
            #[inline(always)]
            move |key| {
                let envelope = envelope.within(key);
                send::queued(&self.runtime, peer, &envelope, buffer, self.notify(token))
            },
        )
    }

    /// Starts a receive into memory that Rust does not track. [`poll`](Self::poll) will give a
    /// completion with `token`.
    ///
    /// # Errors
    /// If the named peer has failed or left. There is then no completion.
    ///
    /// # Safety
    /// The `len` bytes at `buffer` stay valid, and the program does not touch them, until the
    /// completion is taken or the endpoint is closed. Receives may share a buffer, whose contents
    /// are then unspecified.
    #[inline(always)]
    pub unsafe fn recv_raw(
        &self,
        source: Source,
        wanted: Match,
        buffer: *mut u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Incoming::new(buffer, len) };
        receive::queued(
            &self.runtime,
            self.filter(source, wanted),
            buffer,
            self.notify(token),
        )
    }

    /// [`recv_raw`](Self::recv_raw) for a claimed message.
    ///
    /// # Errors
    /// If the receive could not start. The message is then back in line.
    ///
    /// # Safety
    /// As for `recv_raw`.
    pub unsafe fn recv_claimed_raw(
        &self,
        claim: Claim,
        buffer: *mut u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the same contract.
        unsafe { self.try_recv_claimed_raw(&claim, buffer, len, token) }
    }

    /// As [`recv_claimed_raw`](Self::recv_claimed_raw), but the caller keeps the claim.
    ///
    /// # Errors
    /// If the receive could not start. Unless the claim was used already, it still stands.
    ///
    /// # Safety
    /// As for [`recv_raw`](Self::recv_raw).
    pub unsafe fn try_recv_claimed_raw(
        &self,
        claim: &Claim,
        buffer: *mut u8,
        len: usize,
        token: u64,
    ) -> Result<Operation> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Incoming::new(buffer, len) };
        self.runtime
            .enter()?
            .receive_claimed(claim.id(), buffer, self.notify(token))
    }

    /// Cancels a raw receive that has not matched, or a raw send of which nothing has left. If
    /// true, its completion says [`ErrorKind::Cancelled`]. If false, it ends as it would have.
    pub fn cancel(&self, operation: Operation) -> bool {
        self.runtime
            .with(|worker| worker.cancel(operation))
            .unwrap_or(false)
    }

    /// Makes progress, appends the completions of raw operations, and says how many there were.
    pub fn poll(&self, completions: &mut Vec<Completion>) -> usize {
        waiting::poll(&self.runtime, self.queue, completions)
    }

    /// As [`poll`](Self::poll), but waits for a completion. Gives 0 only after the timeout, or if
    /// the endpoint is closed.
    pub fn wait(&self, completions: &mut Vec<Completion>, timeout: Option<Duration>) -> usize {
        waiting::for_completions(
            &self.runtime,
            self.scope(),
            completions,
            timeout.and_then(after),
        )
    }

    /// Asks the peer to confirm that it has the messages whose sends are complete. Unlike
    /// [`flush_peer`](Self::flush_peer), this neither blocks nor depends on a receive being posted.
    ///
    /// # Errors
    /// If there is no such peer.
    pub fn begin_confirm(&self, peer: Peer) -> Result<Confirmation> {
        Confirmation::begin(&self.runtime, self.owner.opener.id(), peer)
    }

    /// `None` until the peer has answered, or has failed with [`ErrorKind::Unconfirmed`]. This
    /// makes no progress, and an answer is not [activity](Self::activity).
    pub fn poll_confirm(&self, asked: &mut Confirmation) -> Option<Result<()>> {
        asked.poll(&self.runtime, self.owner.opener.id())
    }
}

/// # Progress and event loops
impl Endpoint {
    /// Does what can be done now, without blocking.
    pub fn progress(&self) {
        self.runtime.with(|worker| worker.step()).ok();
    }

    /// Now, in the endpoint's history.
    pub fn activity(&self) -> Activity {
        Activity::now(&self.runtime)
    }

    /// Waits until, since `seen`, an operation has ended, a message or an event has come, or
    /// [`wake`](Self::wake) has been called. False if the timeout came first.
    ///
    /// Take [`activity`](Self::activity), then look for what you want, then call this: nothing can
    /// slip in between, whatever other threads do.
    pub fn wait_for_activity(&self, seen: Activity, timeout: Option<Duration>) -> bool {
        seen.wait_for_more(&self.runtime, timeout.and_then(after))
    }

    /// Ends every [`wait_for_activity`](Self::wait_for_activity), and any sleep on the descriptor.
    pub fn wake(&self) {
        self.runtime.with(|worker| worker.make_news()).ok();
    }

    /// A descriptor for the caller's own event loop, to watch for reading. It is always the same
    /// one, and means something only after [`prepare_wait`](Self::prepare_wait).
    ///
    /// # Errors
    /// If the system refuses to make it, or another context has asked for it.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        waiting::descriptor(&self.runtime, self.queue)
    }

    /// Arms every transport and looks once more. Call it before each sleep on the
    /// [`descriptor`](Self::descriptor). It is `Ready` once after any activity.
    pub fn prepare_wait(&self) -> Wait {
        waiting::prepare(&self.runtime, self.queue)
    }
}

/// # Memory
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
        Memory::allocate(&self.runtime, self.params(), len, origin)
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
    pub fn register<B: BufferMut>(&self, buffer: B) -> Result<Registered<B>, (Error, B)> {
        Registered::new(&self.runtime, buffer, &Location::caller().to_string())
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
        Registration::new(
            &self.runtime,
            unsafe { Span::new(start, len) },
            None,
            origin,
        )
    }
}

// A panic under the lock poisons the endpoint, so no caller sees it half changed.
impl UnwindSafe for Endpoint {}
impl RefUnwindSafe for Endpoint {}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint")
            .field("id", &self.owner.opener.id())
            .finish_non_exhaustive()
    }
}
