//! What a peer's paths are given with each call, and what they ask for in return.

use btl_core::wireup::Link;

use super::cause::Cause;
use super::death::{Evidence, Verdict};
use crate::route::module_list::ModuleList;
use crate::route::pairing::RailPlan;
use crate::settings::Settings;
use crate::status::EventKind;
use crate::time::Time;
use crate::wire::PathSet;

pub(crate) type PathId = usize;

/// The facts that a decision about paths rests on.
#[derive(Clone, Copy)]
pub(crate) struct PathContext<'a> {
    pub now: Time,
    pub settings: &'a Settings,
    /// This endpoint's modules.
    pub local: &'a ModuleList,
    /// The paths with reads in flight.
    pub reading: PathSet,
    /// Nothing is under way in either direction.
    pub drained: bool,
    /// Either end has said goodbye, after which paths come and go unreported.
    pub parting: bool,
    /// The peer has left, so nothing is dialled any more.
    pub stopped: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PathEvent {
    /// The path is out of use but keeps its connection. Take back what it holds.
    Demoted(PathId),
    /// The path is up, and is being avoided. Take back what it holds, except reads.
    Bypassed(PathId),
    /// The path has given up this connection. Take back what it holds, and close it.
    Disconnected(PathId, Link),
    Dial(PathId),
    CancelDial(RailPlan),
    /// The path is not needed any more. Tell the peer, and call `give_way`.
    Spare(PathId),
    /// A dial failed in a way that may mean the peer has ended. Call `judge_death`.
    Suspicious(PathId, Evidence),
    /// Shared memory has not answered a probe or a dial, and only a resting standby can tell why. Call
    /// `recall_standbys` if a dial can be afforded.
    Doubt,
    /// Shared memory stayed silent while another path answered.
    SilentRing,
    /// Traffic has taken this drained path, since no other works.
    LastResort(PathId),
    Changed(PathChange),
    Dead(Death),
}

/// A change that the application is told of. Paths are named by their local modules.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PathChange {
    pub kind: EventKind,
    /// The path that was lost, or else the one that has come back.
    pub path: PathId,
    pub from: Option<u8>,
    pub to: Option<u8>,
    /// `None` for a path that has come back.
    pub cause: Option<Cause>,
    /// Our own port is what went down.
    pub is_own_port: bool,
}

/// Why a peer is given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Death {
    /// No module of ours pairs with one of its own.
    NoPath,
    /// The peer timeout has passed.
    Timeout,
    /// This local module saw its process exit.
    Exited(u8),
    /// Its dials have been refused for long enough.
    Refused(Verdict),
}

/// When `handle_timeout` should next be called, if that is sooner than its timers say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Review {
    Now,
    /// Now, but only once every transport has been polled in full.
    AfterFullPoll,
}
