//! Opening, closing and revoking contexts, and giving each its own events and completions.

use crate::contexts::{self, Members};
use crate::enquiries::Awaited;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Operation;
use crate::peers::Peers;
use crate::request::{Notify, QueueId, Stage};
use crate::route::text::neutralise;
use crate::shared::Shared;
use crate::space::ContextKey;
use crate::status::Event;
use crate::time::Time;
use crate::wire::Revoke;

/// `None` if a context of this name is open.
pub(super) fn open(
    name: ContextKey,
    members: Option<Members>,
    shared: &mut Shared,
) -> Result<Option<(ContextKey, QueueId)>> {
    shared.shutdown.check_open()?;
    let opened = (shared.contexts).open(name, members, shared.reporter.events.end())?;
    // It may have been revoked before this process knew its members.
    if let Some((key, _)) = opened.filter(|(key, _)| shared.matcher.is_barred(*key)) {
        shared.matcher.bar(key);
    }
    Ok(opened)
}

pub(super) fn close(
    key: ContextKey,
    peers: &mut Peers,
    shared: &mut Shared,
) -> Vec<(Operation, bool)> {
    let Some((members, queue)) = shared.contexts.close(key) else {
        return Vec::new();
    };
    shared.fail_posted(|it| it.wanted.space.context() == key, &contexts::closed());
    shared.end_event_waits();
    shared.matcher.release_claims_in(key);
    // A context of that name may be opened again, but never this group.
    if let Some(members) = members {
        shared.matcher.bar(key);
        for peer in in_use(&members, peers) {
            peers.visit(peer, shared, |channel, _| channel.tell_left([key], false));
        }
    }
    shared.requests.drop_queue(queue)
}

fn in_use(members: &Members, peers: &Peers) -> Vec<u32> {
    let live = peers.table().live().iter().copied();
    live.filter(|peer| members.rank_of(*peer).is_some())
        .collect()
}

/// A message has been discarded. Its sender may not have been in use when the group was dropped.
pub(super) fn answer(key: ContextKey, sender: u32, peers: &mut Peers, shared: &mut Shared) {
    if shared.has_dropped(key) {
        peers.visit(sender, shared, |channel, _| channel.tell_left([key], true));
    }
}

/// Asks the members that are waited for whether they have dropped their groups, if that is due.
pub(super) fn enquire(now: Time, peers: &mut Peers, shared: &mut Shared) {
    let Some(mut awaited) = shared.enquiries.poll_round(now) else {
        return;
    };
    let posted = shared.matcher.posted().into_iter();
    awaited.extend(posted.filter_map(|(_, it)| Some((it.source?, it.wanted.space.context()))));
    let in_groups = |(_, key): &Awaited| shared.contexts.is_group(*key);
    let awaited: Vec<_> = awaited.into_iter().filter(in_groups).collect();
    if awaited.is_empty() || shared.shutdown.has_begun() {
        return;
    }
    for of_one in awaited.chunk_by(|a, b| a.0 == b.0) {
        let keys: Vec<_> = of_one.iter().map(|(_, key)| *key).collect();
        peers.visit(of_one[0].0, shared, |channel, _| channel.enquire(&keys));
    }
    shared.enquiries.schedule(now, &shared.settings);
}

pub(super) fn next_event(key: ContextKey, shared: &mut Shared) -> Option<Event> {
    let open = shared.contexts.get_mut(key)?;
    let is_wanted = |peer| (open.members.as_ref()).is_none_or(|it| it.rank_of(peer).is_some());
    shared
        .reporter
        .events
        .event_from(&mut open.next_event, is_wanted)
}

pub(super) fn await_event(key: ContextKey, shared: &mut Shared) -> Result<Operation> {
    shared.shutdown.check_open()?;
    if !shared.contexts.is_open(key) {
        return Err(contexts::closed());
    }
    let operation = shared.requests.begin_send(Stage::Watching, Notify::Hold)?;
    shared.event_waits.push(operation);
    Ok(operation)
}

pub(super) fn has_completions(queue: QueueId, shared: &mut Shared) -> bool {
    let completions = shared.requests.completions();
    if queue != QueueId::default() || completions.total() == 0 {
        return completions.count(queue) > 0;
    }
    let others = shared.contexts.queues().map(|it| completions.count(it));
    completions.total() > others.sum()
}

pub(super) fn revoke(key: ContextKey, cause: &str, shared: &mut Shared) {
    let mut text = format!("{}revoked the group: {cause}", shared.names.own_subject());
    neutralise(&mut text);
    shared.revoke(key, Error::new(ErrorKind::Revoked, text));
}

/// Tells the other members, if the group is revoked and they have not been told.
pub(super) fn pass_on(key: ContextKey, peers: &mut Peers, shared: &mut Shared) {
    let Some((members, error)) = shared.contexts.take_news(key) else {
        return;
    };
    // The members in use may be waiting for this process, and should not depend on others to hear.
    let mut listeners = in_use(&members, peers);
    listeners.extend(members.neighbours());
    listeners.sort_unstable();
    listeners.dedup();
    let body = Revoke::encode(key, &error.to_string());
    for peer in listeners {
        // It fails only for a peer that is gone.
        let _ = peers.call(peer, shared, |channel, shared| {
            channel.tell_revoked(&body, shared);
            Ok(())
        });
    }
}
