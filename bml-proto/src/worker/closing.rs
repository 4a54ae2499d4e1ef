//! Closing the whole endpoint, and the losses that it reports.

use super::revoking;
use crate::channel::{Channel, meeting};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Peer;
use crate::peers::Peers;
use crate::region::Refusal;
use crate::shared::Shared;

/// In a larger job, ranks that have never met do not connect just to say goodbye. That would take a
/// connection for every pair, which lazy wire-up is there to avoid.
const MOST_FAREWELLS: u32 = 16;

/// Refuses new operations, and has every channel drain and say goodbye.
pub(super) fn begin(peers: &mut Peers, shared: &mut Shared) {
    let (now, is_first) = (peers.now(shared), !shared.shutdown.has_begun());
    shared.shutdown.begin(now, &shared.settings);
    let size = shared.names.ranks().map_or(0, |ranks| ranks.size());
    for rank in (0..size).take_while(|_| is_first && size <= MOST_FAREWELLS) {
        peers.admit(rank, shared);
        peers.visit(rank, shared, meeting::bid_farewell);
    }
    if now < shared.shutdown.deadline() {
        // A peer that has been welcomed takes its connection for a path, and is owed a goodbye.
        for rail in peers.wireup().welcomed().collect::<Vec<_>>() {
            if let Ok(peer) = peers.open_by_id(rail.peer, shared) {
                peers.visit(peer, shared, Channel::reopen);
            }
        }
    }
    peers.visit_all(shared, |it, shared| {
        it.begin_close(shared.shutdown.deadline(), shared)
    });
}

/// The program has failed. Closing will tell the peers so, and wait only briefly.
pub(super) fn note_failure(peers: &mut Peers, shared: &mut Shared) {
    let now = peers.now(shared);
    let limit = shared.shutdown.fail(now);
    peers.visit_all(shared, |channel, _| {
        let connection = channel.connection_mut();
        if connection.close().is_draining() {
            connection.close_mut().hurry(limit);
            connection.paths_mut().review_now();
        }
    });
}

/// The process is exiting, so its buffers may be gone. Only what bml owns is still sent.
pub(super) fn let_go_of_buffers(peers: &mut Peers, shared: &mut Shared) {
    let text = "the process exited while their sends were unfinished; wait for those first";
    let error = Error::new(ErrorKind::Closed, text);
    for peer in shared.requests.untaken_errors().filter_map(Error::peer) {
        shared.losses.with(peer.0, |losses| losses.note_untold());
    }
    shared.fail_posted(|_| true, &error);
    revoking::finish_all(peers, shared);
    peers.visit_all(shared, |it, shared| it.let_go_of_buffers(&error, shared));
}

/// Ends the channels that are left.
pub(super) fn end_all(peers: &mut Peers, shared: &mut Shared) {
    let now = peers.now(shared);
    shared.shutdown.begin(now, &shared.settings);
    peers.visit_all(shared, |channel, shared| {
        if !channel.has_ended() {
            channel.end(Error::closed(), false, shared);
        }
    });
    shared.fail_posted(|_| true, &Error::closed());
    shared.end_event_waits();
    shared.requests.make_news();
}

/// A send has failed, and its caller never looked. The next flush or close says so instead.
pub(super) fn note_unseen_failure(
    peer: u32,
    error: &Error,
    peers: &mut Peers,
    shared: &mut Shared,
) {
    match error.kind() {
        // Nobody would have received a message in a group that is revoked.
        ErrorKind::Cancelled | ErrorKind::Revoked => return,
        // Only its context is closed, so the peer's other messages follow no gap.
        ErrorKind::Closed if !shared.shutdown.has_begun() => {
            let peer = shared.names.name(peer);
            return bml_host::log_later!(WARN, "a message to {peer} was never sent: {error}");
        }
        _ => {}
    }
    if Refusal::ALL.iter().any(|it| it.kind() == error.kind()) && error.peer().is_some() {
        return shared.losses.note_refusal(peer, error);
    }
    let text = format_args!("some messages were never sent: {error}");
    let loss = Error::about(Peer(peer), ErrorKind::Unconfirmed, text);
    let record = |_: &mut Channel, shared: &mut Shared| {
        shared.losses.record(peer, loss.clone(), false);
        Ok(())
    };
    if peers.call(peer, shared, record).is_err() {
        bml_host::log_later!(WARN, "{loss}");
    }
}

/// The losses to all peers as one error, with or without those that the application knows of.
pub(super) fn report_losses(only_news: bool, peers: &Peers, shared: &mut Shared) -> Result<()> {
    let mut errors = peers.table().live().iter().filter_map(|peer| {
        shared.losses.with(*peer, |losses| {
            let loss = match only_news {
                true => losses.report_news(),
                false => losses.report(),
            };
            loss.and(losses.report_refusal()).err()
        })
    });
    match (errors.next(), errors.count()) {
        (None, _) => Ok(()),
        (Some(only), 0) => Err(only),
        (Some(first), more) => {
            let text = format_args!("{first}; the same for {more} more peers");
            Err(Error::new(first.kind(), text))
        }
    }
}
