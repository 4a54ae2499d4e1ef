//! Watches peers for a receive from any source, and fails it once no message can come.

use super::introducing::Introducer;
use crate::channel::meeting;
use crate::error::{Error, ErrorKind};
use crate::message::Peer;
use crate::peers::Peers;
use crate::shared::Shared;
use crate::time::Time;

pub(super) fn handle_timeout(now: Time, peers: &mut Peers, shared: &mut Shared) {
    if !shared.any_source.take_due(now) || shared.shutdown.has_begun() {
        return;
    }
    let posted = shared.matcher.awaits(None);
    let look = shared.any_source.look(posted, now, &shared.settings);
    if let Some(monitored) = look.monitor_all {
        peers.visit_all(shared, |channel, _| channel.monitor(monitored));
    }
    for peer in look.peeked {
        peers.visit(peer, shared, meeting::seek);
    }
    if look.wanted && !shared.any_source.is_card_out() {
        seek_a_live_rank(now, peers, shared);
    }
    if look.wanted && look.is_lasting {
        Introducer::new(peers, shared).keep_own_broker();
    }
}

fn seek_a_live_rank(now: Time, peers: &mut Peers, shared: &mut Shared) {
    let Some((own, size)) = shared.names.closed_job() else {
        return;
    };
    let table = peers.table();
    if (table.iter()).any(|it| it.route().primary().is_some() && it.silence().is_none()) {
        // One that has not answered may only be behind NAT, and must not be given up for that.
        for rank in shared.any_source.end_search() {
            peers.visit(rank, shared, meeting::stop_seeking);
        }
        return;
    }
    let others = (1..size).map(|step| (own + step) % size);
    let may_live = |rank: &u32| table.get(*rank).is_none_or(|it| it.silence().is_none());
    let mut candidates = others.clone().filter(may_live).peekable();
    if candidates.peek().is_some() {
        let count = shared.any_source.widen_search(size, now, &shared.settings);
        for rank in candidates.take(count as usize).collect::<Vec<_>>() {
            peers.open(rank, shared).ok();
            shared.any_source.note_sought(rank);
            peers.visit(rank, shared, meeting::seek);
        }
        return;
    }
    let failures = others.filter_map(|rank| {
        let channel = table.get(rank)?;
        let error = (channel.silence()).filter(|it| it.kind() == ErrorKind::PeerFailed)?;
        Some((channel.was_sought(), rank, error))
    });
    // A rank that was only sought may have closed, so another is the better one to blame.
    if let Some((_, rank, cause)) = failures.min_by_key(|(sought, ..)| *sought) {
        let text = format_args!("every other rank has ended, so no message can come: {cause}");
        let error = Error::about(Peer(rank), ErrorKind::PeerFailed, text);
        shared.fail_posted(|filter| filter.source.is_none(), &error);
        shared.any_source.orphan(error);
        shared.requests.make_news();
    }
}
