//! Confirming that messages have arrived.

use std::time::Instant;

use bml_proto::FlushMark;
use btl_core::EndpointId;

use super::send;
use crate::runtime::{Interest, Runtime, wait};
use crate::{Error, ErrorKind, Peer, Result};

/// Flushes one peer, or all.
pub(super) fn until(
    runtime: &Runtime,
    peer: Option<Peer>,
    deadline: Option<Instant>,
) -> Result<()> {
    let mut worker = runtime.enter()?;
    let peers = peer.map_or_else(|| worker.live_peers(), |peer| vec![peer.index()]);
    let marks = peers.into_iter().rev().map(|peer| worker.begin_flush(peer));
    let mut marks = marks.collect::<Result<Vec<FlushMark>>>()?;
    let mut result = Ok(());
    wait(&mut worker, Interest::Anything, deadline, |worker| {
        while let Some(outcome) = marks.last_mut().and_then(|mark| worker.poll_flush(mark)) {
            marks.pop();
            result = result.clone().and(outcome);
        }
        marks.is_empty().then_some(())
    });
    let late = marks.last().map(|mark| worker.flush_timed_out(mark));
    send::drop_abandoned(worker);
    result.and(late.map_or(Ok(()), Err))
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
