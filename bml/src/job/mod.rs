//! [`Job`]: an endpoint with a rank, and routes that the whole job agreed on.

mod barrier;
mod host;
mod start;

use std::fmt;
use std::ops::Deref;
use std::panic::RefUnwindSafe;
use std::time::{Duration, Instant};

use bml_boot::Launcher;
use mca_params::{Builder, Params};
use parking_lot::Mutex;

use self::barrier::Barrier;
use self::host::HostRuntime;
use self::start::{launch_failure, start};
use crate::{Endpoint, Error, ErrorKind, Fallback, Peer, Result};
use bml_proto::route::agreement::Agreement;

/// One process of a parallel job. It dereferences to its [`Endpoint`], which sends and receives.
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
pub struct Job {
    endpoint: Endpoint,
    agreement: Agreement,
    /// Two threads in the barrier at once would take each other's signals.
    barrier: Mutex<Barrier>,
}

impl Job {
    /// Joins the job that this process was launched in, or makes a job of one.
    ///
    /// Every rank must call this, or one of its variants. Rank 0 logs each warning and each
    /// [fallback](Self::fallbacks) of the job once.
    ///
    /// # Errors
    /// [`ErrorKind::Parameter`] if any rank has a wrong parameter, [`ErrorKind::Unreachable`] if
    /// any pair of ranks has no transport in common, and [`ErrorKind::Launch`] if a rank dies or
    /// does not arrive within `bml_boot_timeout`. The other ranks fail too.
    pub fn init() -> Result<Self> {
        Self::init_with(Params::builder())
    }

    /// As [`init`](Self::init), with parameters from these sources. They are loaded here, so
    /// that a mistake on one rank can be told to all.
    ///
    /// # Errors
    /// As for [`init`](Self::init).
    pub fn init_with(params: Builder) -> Result<Self> {
        let params = params.load().map_err(Error::from);
        if let Ok(params) = &params {
            bml_host::log::set_level(crate::verbosity::level(params));
        }
        let mut launcher = match &params {
            Ok(params) => bml_boot::detect(params).map_err(launch_failure)?,
            Err(mistake) => bml_boot::detect(&Params::default()).map_err(|_| mistake.clone())?,
        };
        match Self::start(launcher.as_mut(), params) {
            Ok(job) => launcher.finalize().map(|()| job).map_err(launch_failure),
            // Every rank has this same error, so none is left waiting.
            Err(error) if matches!(error.kind(), ErrorKind::Parameter | ErrorKind::Unreachable) => {
                Err(error)
            }
            Err(error) => {
                launcher.abort(&error.to_string());
                Err(error)
            }
        }
    }

    /// Starts a job through a launcher that the caller keeps, and finalizes when it likes.
    ///
    /// # Errors
    /// As for [`init`](Self::init).
    pub fn with_launcher(launcher: &mut dyn Launcher, params: Builder) -> Result<Self> {
        Self::start(launcher, params.load().map_err(Error::from))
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

    fn start(launcher: &mut dyn Launcher, params: Result<Params>) -> Result<Self> {
        let (endpoint, agreement) = start(launcher, params)?;
        Ok(Self {
            endpoint,
            agreement,
            barrier: Mutex::default(),
        })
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
        self.barrier_until(None)
    }

    /// A [`barrier`](Self::barrier) that returns after `timeout` at the latest.
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`]. This rank has then still arrived, and its next call of either
    /// kind goes on with the same barrier. Other ranks may need that call to get through.
    pub fn barrier_within(&self, timeout: Duration) -> Result<()> {
        self.barrier_until(crate::runtime::after(timeout))
    }

    fn barrier_until(&self, deadline: Option<Instant>) -> Result<()> {
        self.endpoint.runtime().check_process()?;
        let turn = match deadline {
            Some(deadline) => self.barrier.try_lock_until(deadline),
            None => Some(self.barrier.lock()),
        };
        let busy = || {
            Error::new(
                ErrorKind::TimedOut,
                "another thread was still in the barrier",
            )
        };
        (turn.ok_or_else(busy)?).run(&self.endpoint, (self.rank(), self.size()), deadline)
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
        self.endpoint.close()
    }
}

// Its barrier is whole between any two calls on the endpoint.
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
