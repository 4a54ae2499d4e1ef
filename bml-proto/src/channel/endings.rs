//! The errors with which a channel ends, and the record of what each loses.

use crate::card::Card;
use crate::error::{Error, ErrorKind};
use crate::matching::Filter;
use crate::message::Peer;
use crate::path::{Death, Route, Verdict};
use crate::route::{left_out, pairing};
use crate::shared::Shared;

const SEE_ITS_OUTPUT: &str = "its own output, or its host's log, should say why it ended";

/// The peer is given up.
pub(super) fn death(peer: u32, death: Death, route: &Route, shared: &Shared) -> Error {
    let (settings, local) = (&shared.settings, &shared.local);
    let tried = route.describe(local) + &untried(peer, route, shared);
    let unmet = match route.was_reached() {
        true => "",
        false => "; the two had never met, so it may also have closed in good order",
    };
    let what = match death {
        Death::NoPath => {
            let (why, card) = (
                why_no_path(peer, route, shared),
                left_off_card(peer, route, shared),
            );
            let what = format_args!("cannot be reached: {why}{card}");
            return shared.names.error(peer, ErrorKind::Unreachable, what);
        }
        Death::Timeout => format!(
            "made no progress for {:?} (bml_peer_timeout); tried {tried}; check that it runs and \
             that no firewall blocks these, or raise the timeout",
            settings.peer_timeout
        ),
        Death::Exited(module) => format!(
            "has exited without a goodbye, as {} saw; {SEE_ITS_OUTPUT}",
            local.modules[usize::from(module)].label()
        ),
        Death::Refused(Verdict::Gone) => {
            format!("has gone without a goodbye; tried {tried}; {SEE_ITS_OUTPUT}{unmet}")
        }
        Death::Refused(Verdict::Refused) => format!(
            "has gone without a goodbye; tried {tried}; {SEE_ITS_OUTPUT}{unmet}; if it still \
             runs, a firewall has refused it for {:?} (bml_refusal_timeout)",
            settings.refusal_timeout
        ),
    };
    shared.names.error(peer, ErrorKind::PeerFailed, what)
}

/// What there was no room for, if the peer was never reached.
fn untried(peer: u32, route: &Route, shared: &Shared) -> String {
    let Some(far) = route.far().filter(|_| !route.was_reached()) else {
        return left_off_card(peer, route, shared);
    };
    let mut text = left_out::by_ends([("this endpoint", &shared.local), ("the peer", far)]);
    if route.len() >= pairing::MAX_RAILS {
        text += &left_out::by_route(far, |id| route.iter().any(|it| it.plan().remote == id));
    }
    text
}

/// Only the peer knows which addresses those are. Hosts are often alike, so ours are named too.
fn left_off_card(peer: u32, route: &Route, shared: &Shared) -> String {
    let card = shared.names.card(peer).filter(|_| route.far().is_none());
    let Some(count @ 1..) = card.map(|card| card.left_out()) else {
        return String::new();
    };
    let ours = match shared.introductions.left_out.as_str() {
        "" => String::new(),
        names => format!(", and this endpoint's had none for {names}"),
    };
    format!(
        "; its card had no room for {count} of its addresses{ours}; {}",
        left_out::REMEDY
    )
}

fn why_no_path(peer: u32, route: &Route, shared: &Shared) -> String {
    let card = (shared.names.card(peer)).filter(|it| it.host() != shared.local.host);
    let own = Card::new([0; 16], &shared.local);
    for (card, who, place) in card
        .iter()
        .flat_map(|it| [(it, "it", "there"), (&own, "this endpoint", "here")])
    {
        if card.is_confined_to_loopback() {
            return format!(
                "it is on another host, and {who} listens only on loopback, as a job of one or a job \
                 on one host does; set btl_tcp_if_include {place} to an interface that joins the hosts"
            );
        }
    }
    if let Some(far) = route.far() {
        return pairing::why_unreachable(&shared.local, far);
    }
    let failures = (shared.local.modules.iter())
        .filter_map(|it| Some(format!("; {} failed here: {}", it.label(), it.failure()?)));
    format!(
        "its card has no address that a transport here can dial{}; check the `btl` parameter at \
         both ends",
        failures.collect::<String>()
    )
}

/// We have removed the peer, or closed.
pub(super) fn removal(peer: u32, delivered: bool, route: &Route, shared: &Shared) -> Error {
    let what = match delivered {
        true if shared.shutdown.has_begun() => return Error::closed(),
        true => "was removed; add its card again to reach it".to_owned(),
        false => format!(
            "had not taken everything after {}; tried {}; have it receive all that it is sent, or \
             raise the timeout",
            shared.shutdown.describe_limit(&shared.settings),
            route.describe(&shared.local)
        ),
    };
    shared.names.error(peer, ErrorKind::PeerClosed, what)
}

/// The peer has said that it is closing, or goodbye.
pub(super) fn parting(peer: u32, failed: bool, shared: &Shared) -> Error {
    let (kind, what) = match failed {
        true => (
            ErrorKind::PeerFailed,
            "has panicked, or exited with a failure; its own output should say why",
        ),
        false => (
            ErrorKind::PeerClosed,
            "has said goodbye; it should close only after the last message to it",
        ),
    };
    (shared.names.error(peer, kind, what)).with_peer_finished(!failed)
}

/// `reported` says that each send which is lost has a caller to see it fail.
pub(super) fn record_loss(peer: u32, cause: &Error, reported: bool, shared: &mut Shared) {
    let text = format_args!("some messages were never confirmed: {cause}");
    let error = Error::about(Peer(peer), ErrorKind::Unconfirmed, text);
    shared.losses.record(peer, error, reported);
}

pub(super) fn fail_sends(peer: u32, slots: Vec<u32>, error: &Error, shared: &mut Shared) {
    if !slots.is_empty() {
        let watched = slots.iter().all(|slot| shared.requests.is_watched(*slot));
        record_loss(peer, error, watched && !shared.shutdown.has_begun(), shared);
    }
    fail(peer, slots, error, shared);
}

pub(super) fn fail(peer: u32, slots: Vec<u32>, error: &Error, shared: &mut Shared) {
    for slot in slots {
        if shared.requests.is_watched(slot) && !shared.shutdown.has_begun() {
            shared.losses.with(peer, |losses| losses.explain(error));
        }
        shared.requests.end(slot, Err(error.clone()));
    }
}

/// No message can come from the peer any more.
pub(super) fn fail_receives(peer: u32, error: &Error, shared: &mut Shared) {
    if shared.matcher.awaits(Some(peer)) {
        shared.losses.with(peer, |losses| losses.explain(error));
        shared.fail_posted(|filter: &Filter| filter.source == Some(peer), error);
    }
    (shared.any_source).review(false, shared.now, &shared.settings);
}
