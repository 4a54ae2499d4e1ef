//! [`Group`]: a context whose members have ranks of their own.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bml_proto::Members;
use bml_proto::route::agreement::Agreement;

use super::barrier::{Barrier, Party};
use crate::runtime::after;
use crate::{Endpoint, Error, ErrorKind, Peer, Result};

/// Some of a job's processes, in a [context](Endpoint::context) of their own. It dereferences to
/// that, so it sends and receives as an endpoint does. Clones are handles to the same group.
///
/// Making one takes no communication: each member asks for it by the same name and ranks, whenever
/// it likes. One that is dropped and made again is a new group, so members must make it equally
/// often. Messages that reach a dropped group are discarded, and their senders' receives from it fail.
///
/// ```no_run
/// let job = bml::Job::init()?;
/// let ranks: Vec<u32> = (job.rank() % 2..job.size()).step_by(2).collect();
/// let half = job.group("half", &ranks)?;
/// half.send(half.peer(0), 7, b"hello")?;
/// half.barrier()?;
/// # Ok::<(), bml::Error>(())
/// ```
#[derive(Clone)]
pub struct Group {
    endpoint: Endpoint,
    members: Members,
    agreement: Arc<Agreement>,
    barrier: Arc<Barrier>,
    hosts: Arc<OnceLock<Vec<u32>>>,
}

impl Group {
    /// `peer_of` gives the peer that has one of `ranks` in the parent.
    pub(super) fn within(
        (parent, agreement): (&Endpoint, &Arc<Agreement>),
        (name, ranks): (&str, &[u32]),
        peer_of: impl Fn(u32) -> Option<u32>,
    ) -> Result<Self> {
        let refuse = |why: fmt::Arguments<'_>| {
            let text = format_args!("the group {name:?} cannot be made: {why}");
            Error::new(ErrorKind::InvalidArgument, text)
        };
        let peer =
            |&rank| peer_of(rank).ok_or_else(|| refuse(format_args!("there is no rank {rank}")));
        let peers: Arc<[u32]> = ranks.iter().map(peer).collect::<Result<_>>()?;
        let own = agreement.rank_table().rank();
        let is_member = peers.contains(&own);
        let members = Members::new(peers, own).ok_or_else(|| match is_member {
            true => refuse(format_args!("a rank is listed twice")),
            false => refuse(format_args!(
                "this rank is not listed, and only members make it"
            )),
        })?;
        Self::open(parent, name, members, agreement)
    }

    fn open(parent: &Endpoint, name: &str, members: Members, job: &Arc<Agreement>) -> Result<Self> {
        Ok(Self {
            endpoint: parent.open_context(name, Some(members.clone()))?,
            barrier: Barrier::new(Party::Group(members.clone())),
            members,
            agreement: Arc::clone(job),
            hosts: Arc::default(),
        })
    }

    /// A group within this one, with the same members and ranks.
    ///
    /// # Errors
    /// If it is open already, or the endpoint is closed.
    pub fn context(&self, name: &str) -> Result<Self> {
        Self::open(&self.endpoint, name, self.members.clone(), &self.agreement)
    }

    /// A group within this one, whose rank `i` is this one's `ranks[i]`. Only its members call this.
    ///
    /// # Errors
    /// Also if a rank does not exist or is listed twice, or this one is not listed.
    pub fn group(&self, name: &str, ranks: &[u32]) -> Result<Self> {
        let parent = (&self.endpoint, &self.agreement);
        Self::within(parent, (name, ranks), |rank| self.job_rank(rank))
    }

    /// This process's rank, below [`size`](Self::size).
    pub fn rank(&self) -> u32 {
        self.members.own_rank()
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        self.members.peers().len() as u32
    }

    #[inline]
    fn job_rank(&self, rank: u32) -> Option<u32> {
        self.members.peers().get(rank as usize).copied()
    }

    /// The peer that has this rank. Its [index](Peer::index) is its rank in the job, which is what
    /// errors and the log name. For a number that is not a rank it is a peer that every call refuses.
    #[inline]
    pub fn peer(&self, rank: u32) -> Peer {
        Peer::from_index(self.job_rank(rank).unwrap_or(u32::MAX))
    }

    /// The peer's rank, if it is a member.
    pub fn rank_of(&self, peer: Peer) -> Option<u32> {
        self.members.rank_of(peer.index())
    }

    /// The name of the host that a rank runs on, if there is such a rank.
    pub fn hostname(&self, rank: u32) -> Option<&str> {
        Some(self.agreement.hostname(self.job_rank(rank)?))
    }

    /// The lowest rank on the same host as this one, if there is such a rank. Every member gets the
    /// same answer. Names do not decide it: containers that cannot share memory are different hosts.
    pub fn host_of(&self, rank: u32) -> Option<u32> {
        let hosts = self.hosts.get_or_init(|| {
            let (table, mut first) = (self.agreement.rank_table(), HashMap::new());
            let members = (0..).zip(self.members.peers());
            (members.map(|(rank, peer)| *first.entry(table.host(*peer)).or_insert(rank))).collect()
        });
        hosts.get(rank as usize).copied()
    }

    /// The context that carries the group's messages.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// As [`Job::barrier`](crate::Job::barrier), for the members.
    ///
    /// # Errors
    /// If a member fails or closes its endpoint instead of arriving, or the group is revoked.
    pub fn barrier(&self) -> Result<()> {
        self.barrier.run(&self.endpoint, None)
    }

    /// As [`Job::barrier_within`](crate::Job::barrier_within).
    ///
    /// # Errors
    /// Also [`ErrorKind::TimedOut`].
    pub fn barrier_within(&self, timeout: Duration) -> Result<()> {
        self.barrier.run(&self.endpoint, after(timeout))
    }

    /// As [`Job::barrier_async`](crate::Job::barrier_async).
    pub fn barrier_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        Arc::clone(&self.barrier).run_async(self.endpoint.clone())
    }

    /// Ends all waiting in the group, on every member, as `MPI_Comm_revoke` does. It does not block.
    ///
    /// Receives that have not met a message fail with [`ErrorKind::Revoked`] and this cause, and so do
    /// probes, barriers and new sends. Messages that wait or come later are discarded, so their sends
    /// end too. Members need not be in a call for that, or have made the group yet. Groups within this
    /// one go on, and so can a new group of the survivors.
    pub fn revoke(&self, cause: &str) {
        self.endpoint.revoke_group(cause);
    }
}

// Its barrier is whole between any two calls on the endpoint.
impl UnwindSafe for Group {}
impl RefUnwindSafe for Group {}

impl Deref for Group {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
