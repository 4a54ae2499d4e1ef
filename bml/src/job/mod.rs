//! [`Job`]: an endpoint with a rank, and routes that the whole job agreed on.

mod barrier;
mod group;
mod host;
mod launched;
mod start;

use std::fmt;
use std::ops::Deref;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use bml_boot::Launcher;
use mca_params::{Builder, Params};

use self::barrier::{Barrier, Party};
pub use self::group::Group;
use self::host::HostRuntime;
use self::launched::{Parts, Wish};
use self::start::{launch, start};
#[cfg(doc)]
use crate::ErrorKind;
use crate::{Card, Endpoint, Error, Fallback, Peer, Result};
use bml_proto::route::agreement::Agreement;

/// One process of a parallel job. It dereferences to its [`Endpoint`], which sends and receives.
/// A clone is another handle to the same job.
///
/// ```no_run
/// let job = bml::Job::init()?;
/// let next = job.peer((job.rank() + 1) % job.size());
/// job.send(next, 7, b"hello")?;
///
/// let mut buffer = [0; 5];
/// job.recv(bml::Source::Any, 7, &mut buffer)?;
/// assert_eq!(&buffer, b"hello");
/// job.close()?;
/// # Ok::<(), bml::Error>(())
/// ```
#[derive(Clone)]
pub struct Job {
    endpoint: Endpoint,
    agreement: Arc<Agreement>,
    barrier: Arc<Barrier>,
}

impl Job {
    /// Joins the job that this process was launched in, or makes a job of one.
    ///
    /// Every rank must call this, or one of its variants. Rank 0 logs each warning and each
    /// [fallback](Self::fallbacks) of the job once.
    ///
    /// A process has one such job open at a time, since its launcher cannot tell which library asks.
    /// Libraries share it through [`join`](Self::join).
    ///
    /// # Errors
    /// [`ErrorKind::Parameter`] if any rank has a wrong parameter, [`ErrorKind::Unreachable`] if
    /// any pair of ranks has no transport in common, and [`ErrorKind::Launch`] if a rank dies or
    /// does not arrive within `bml_boot_timeout`. The other ranks fail too. That kind is also
    /// the error of a second call.
    #[track_caller]
    pub fn init() -> Result<Self> {
        Self::launch(Wish::Own, Params::builder())
    }

    /// As [`init`](Self::init), with parameters from these sources. They are loaded here, so
    /// that a mistake on one rank can be told to all.
    ///
    /// # Errors
    /// As for [`init`](Self::init).
    #[track_caller]
    pub fn init_with(params: Builder) -> Result<Self> {
        Self::launch(Wish::Configure, params)
    }

    #[track_caller]
    fn launch(wish: Wish, params: Builder) -> Result<Self> {
        let caller = launched::caller(Location::caller());
        launched::find_or_start(wish, || launch(params, Some(caller))).map(Self::of)
    }

    /// For a library: a [group](Self::context) of all ranks, in the job that the process shares. The
    /// first caller starts that job, unless the program has done so, and it then lasts until the
    /// process exits. Libraries may join in any order, and a different one on each rank.
    ///
    /// # Errors
    /// As for [`init`](Self::init), or if this name is open already.
    pub fn join(name: &str) -> Result<Group> {
        let job = launched::find_or_start(Wish::Share, || launch(Params::builder(), None))?;
        Self::of(job).context(name)
    }

    /// Starts a job through a launcher that the caller keeps, and finalizes when it likes.
    ///
    /// # Errors
    /// As for [`init`](Self::init).
    pub fn with_launcher(launcher: &mut dyn Launcher, params: Builder) -> Result<Self> {
        start(launcher, params.load().map_err(Error::from), None).map(Self::of)
    }

    /// Starts a job through a host runtime's own all-gather.
    ///
    /// `all_gather` is given this rank's bytes and returns every rank's, in rank order. Lengths
    /// differ between ranks, and the bytes hold secrets. It is called up to three times, equally
    /// often on every rank, and any deadline is its own.
    ///
    /// # Errors
    /// As for [`init`](Self::init), and [`ErrorKind::InvalidArgument`] unless `rank < size` and
    /// `size` is at most 1,048,576.
    pub fn with_all_gather<E: fmt::Display>(
        rank: u32,
        size: u32,
        params: Builder,
        all_gather: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>, E> + Send,
    ) -> Result<Self> {
        Self::with_launcher(
            &mut HostRuntime {
                rank,
                size,
                all_gather,
            },
            params,
        )
    }

    fn of((endpoint, agreement): Parts) -> Self {
        let table = agreement.rank_table();
        Self {
            barrier: Barrier::new(Party::Job(table.rank(), table.size())),
            endpoint,
            agreement,
        }
    }

    /// A [`Group`] of all ranks, which they keep. It shares nothing with the job's other users but the
    /// rails.
    ///
    /// # Errors
    /// If this name is open already, or the endpoint is closed.
    pub fn context(&self, name: &str) -> Result<Group> {
        self.group(name, &Vec::from_iter(0..self.size()))
    }

    /// A [`Group`] whose rank `i` is the job's `ranks[i]`. Only its members call this.
    ///
    /// # Errors
    /// Also if a rank does not exist or is listed twice, or this one is not listed.
    pub fn group(&self, name: &str, ranks: &[u32]) -> Result<Group> {
        let peer_of = |rank| (rank < self.size()).then_some(rank);
        Group::within((&self.endpoint, &self.agreement), (name, ranks), peer_of)
    }

    /// This process's rank, below [`size`](Self::size).
    pub fn rank(&self) -> u32 {
        self.agreement.rank_table().rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.agreement.rank_table().size()
    }

    /// The peer that has this rank, which may be this process's own. For a number that is not a
    /// rank it is a peer that every call refuses.
    pub fn peer(&self, rank: u32) -> Peer {
        // The indexes after the last rank belong to peers that were added by their cards.
        Peer::from_index(if rank < self.size() { rank } else { u32::MAX })
    }

    /// The peer's rank, unless it is from outside the job.
    pub fn rank_of(&self, peer: Peer) -> Option<u32> {
        Some(peer.index()).filter(|&rank| rank < self.size())
    }

    /// The name of the host that a rank runs on, if there is such a rank.
    pub fn hostname(&self, rank: u32) -> Option<&str> {
        (rank < self.size()).then(|| self.agreement.hostname(rank))
    }

    /// A rank's card, if there is such a rank. With it, a process outside the job can reach that rank.
    /// Another rank's has the addresses that it had at start-up.
    pub fn card_of(&self, rank: u32) -> Option<Card> {
        match rank == self.rank() {
            true => Some(self.endpoint.card()),
            false => (rank < self.size()).then(|| self.agreement.rank_table().card(rank)),
        }
    }

    /// The endpoint that carries the job's messages.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Waits until every rank has called this as often. It matches none of the application's
    /// receives, and says nothing about messages still on their way: for that, see
    /// [`flush`](Endpoint::flush).
    ///
    /// # Errors
    /// If a rank fails or closes instead of arriving. [`Error::peer`] names it.
    pub fn barrier(&self) -> Result<()> {
        self.barrier.run(&self.endpoint, None)
    }

    /// A [`barrier`](Self::barrier) that returns after `timeout` at the latest.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]. This rank has then still arrived, and its next call of either
    /// kind goes on with the same barrier. Other ranks may need that call to get through.
    pub fn barrier_within(&self, timeout: Duration) -> Result<()> {
        (self.barrier).run(&self.endpoint, crate::runtime::after(timeout))
    }

    /// [`barrier`](Self::barrier) as a future, which goes on only while it is polled. Dropping it is as
    /// the timeout of [`barrier_within`](Self::barrier_within).
    pub fn barrier_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        Arc::clone(&self.barrier).run_async(self.endpoint.clone())
    }

    /// A hash of all that was agreed, in hexadecimal. It is the same on every rank of one run.
    pub fn digest(&self) -> String {
        self.agreement.digest()
    }

    /// Why the route to a rank is the one that was agreed at start-up, if there is such a rank.
    /// For its rails as they are now, see [`status`](Endpoint::status).
    pub fn reason(&self, rank: u32) -> Option<String> {
        (rank < self.size()).then(|| self.agreement.reason(rank))
    }

    /// What failed on any rank during start-up, and what was done about it.
    pub fn fallbacks(&self) -> &[Fallback] {
        self.agreement.fallbacks()
    }

    /// [Closes](Endpoint::close) the endpoint. It does not wait for other ranks to do so: call
    /// [`barrier`](Self::barrier) first if they may still send to this one.
    ///
    /// # Errors
    /// [`ErrorKind::Unconfirmed`] if messages may not have arrived.
    pub fn close(&self) -> Result<()> {
        let closed = self.endpoint.close();
        launched::forget_if_closed();
        closed
    }
}

// Its barrier is whole between any two calls on the endpoint.
impl UnwindSafe for Job {}
impl RefUnwindSafe for Job {}

impl Deref for Job {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
