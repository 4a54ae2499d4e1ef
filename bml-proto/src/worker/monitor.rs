//! Watches peers for a receive from any source, and fails it once no message can come.

use super::introducing::Introducer;
use crate::channel::meeting;
use crate::contexts::Members;
use crate::error::{Error, ErrorKind};
use crate::message::Peer;
use crate::peers::Peers;
use crate::shared::Shared;
use crate::space::ContextKey;
use crate::time::Time;

/// How many of a group's members are dialled at a time, to find one that lives.
const MEMBERS_SOUGHT: usize = 8;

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
    let sought = std::mem::take(&mut shared.sought_members);
    if posted && look.is_lasting && !shared.contexts.is_empty() {
        watch_groups(peers, shared);
    }
    // One that has not answered may only be behind NAT, and must not be given up for that.
    for peer in sought {
        if !shared.sought_members.contains(&peer) {
            peers.visit(peer, shared, meeting::stop_seeking);
        }
    }
    if look.wanted && look.is_lasting {
        Introducer::new(peers, shared).keep_own_broker();
    }
}

/// Only members can send in a group, so it is not enough there that some rank lives.
fn watch_groups(peers: &mut Peers, shared: &mut Shared) {
    let posted = shared.matcher.posted().into_iter();
    let from_anyone = posted.filter(|(_, it)| it.source.is_none());
    let mut keys: Vec<_> = from_anyone
        .map(|(_, it)| it.wanted.space.context())
        .collect();
    keys.sort_unstable();
    keys.dedup();
    for key in keys {
        if let Some(members) = (shared.contexts.get_mut(key)).and_then(|it| it.members.clone()) {
            seek_a_live_member(key, &members, peers, shared);
        }
    }
}

fn seek_a_live_member(key: ContextKey, members: &Members, peers: &mut Peers, shared: &mut Shared) {
    let (table, (before, after)) = (
        peers.table(),
        members.peers().split_at(members.own_rank() as usize),
    );
    let others = after.iter().skip(1).chain(before).copied();
    let silence = |peer: u32| table.get(peer)?.silence();
    let may_send = |peer: &u32| silence(*peer).is_none() && !shared.contexts.has_left(key, *peer);
    let alive = others.clone().filter(may_send);
    let failure = (others.filter_map(silence)).find(|it| it.kind() == ErrorKind::PeerFailed);
    let is_connected =
        |peer: &u32| (table.get(*peer)).is_some_and(|it| it.route().primary().is_some());
    let mut connected = alive.clone().filter(is_connected).peekable();
    if connected.peek().is_some() {
        if failure.is_some() {
            (connected.take(MEMBERS_SOUGHT)).for_each(|peer| shared.enquiries.note((peer, key)));
            shared.enquiries.schedule(shared.now, &shared.settings);
        }
        return;
    }
    let sought: Vec<_> = alive.take(MEMBERS_SOUGHT).collect();
    if let Some(cause) = failure.filter(|_| sought.is_empty()) {
        let text = format_args!("every other member has ended, so no message can come: {cause}");
        let error = match cause.peer() {
            Some(peer) => Error::about(peer, ErrorKind::PeerFailed, text),
            None => Error::new(ErrorKind::PeerFailed, text),
        };
        shared.fail_posted(
            |it| it.source.is_none() && it.wanted.space.context() == key,
            &error,
        );
    }
    for peer in sought {
        shared.sought_members.push(peer);
        peers.open(peer, shared).ok();
        peers.visit(peer, shared, meeting::seek);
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
