//! Confirming that messages have arrived.

use std::sync::Arc;
use std::time::Instant;

use bml_proto::{Blocked, ContextKey, FlushMark, Members, Worker};
use btl_core::EndpointId;

use super::pending::Watch;
use super::send;
use crate::runtime::{Interest, Runtime, wait};
use crate::{Error, ErrorKind, Peer, Result};

/// What a flush is for.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub context: ContextKey,
    /// With `None`, every peer in use that is among the members, if there are any.
    pub peer: Option<Peer>,
    pub members: Option<&'a Members>,
}

impl Scope<'_> {
    pub fn peers(&self, worker: &Worker) -> Vec<u32> {
        if let Some(peer) = self.peer {
            return vec![peer.index()];
        }
        let mut peers = worker.live_peers();
        peers.retain(|peer| self.members.is_none_or(|it| it.rank_of(*peer).is_some()));
        peers
    }
}

pub(super) fn until(runtime: &Runtime, scope: Scope<'_>, deadline: Option<Instant>) -> Result<()> {
    let mut worker = runtime.enter()?;
    let peers = scope.peers(&worker).into_iter().rev();
    let marks = peers.map(|peer| worker.begin_flush(peer, scope.context));
    let mut marks = marks.collect::<Result<Vec<FlushMark>>>()?;
    let (mut result, mut ticket) = (Ok(()), None);
    wait(&mut worker, Interest::Anything, deadline, |worker| {
        while let Some(outcome) = marks.last_mut().and_then(|mark| worker.poll_flush(mark)) {
            marks.pop();
            result = result.clone().and(outcome);
        }
        let Some(blocked) = marks.last().map(|mark| Blocked::Flush(mark.peer())) else {
            return Some(());
        };
        let waits = worker.waits_mut();
        let ticket = ticket.get_or_insert_with(|| waits.begin(blocked));
        waits.update(ticket, blocked);
        None
    });
    ticket.into_iter().for_each(|it| worker.waits_mut().end(it));
    let late = marks.last().map(|mark| worker.flush_timed_out(mark));
    send::drop_abandoned(worker);
    result.and(late.map_or(Ok(()), Err))
}

pub(super) fn start(
    runtime: &Arc<Runtime>,
    scope: Scope<'_>,
) -> impl Future<Output = Result<()>> + Send + use<> {
    let watch = Watch::start(runtime, |worker| {
        let peers = scope.peers(worker);
        worker.flush(&peers, scope.context)
    });
    async { watch?.await.map(drop) }
}

/// The sends to a peer that were complete at some moment. See
/// [`Endpoint::begin_confirm`](crate::Endpoint::begin_confirm).
#[derive(Debug)]
#[must_use]
pub struct Confirmation {
    endpoint: EndpointId,
    mark: FlushMark,
}

impl Confirmation {
    pub(super) fn begin(runtime: &Runtime, endpoint: EndpointId, peer: Peer) -> Result<Self> {
        let mark = runtime.enter()?.begin_confirm(peer.index())?;
        Ok(Self { endpoint, mark })
    }

    pub(super) fn poll(&mut self, runtime: &Runtime, endpoint: EndpointId) -> Option<Result<()>> {
        if self.endpoint != endpoint {
            let text = "the confirmation is another endpoint's";
            return Some(Err(Error::new(ErrorKind::InvalidArgument, text)));
        }
        let answer = runtime.with(|worker| worker.poll_flush(&mut self.mark));
        answer.unwrap_or_else(|error| Some(Err(error)))
    }
}
