//! The handshakes that are under way, their deadlines, and the actions that they have caused.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::action::Action;
use super::handshake::{Handshake, Step};
use super::ids::{Link, RailId};
use super::timeouts::Timeouts;
use crate::{EndpointId, Fault, FaultKind};

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct HandshakeTable {
    handshakes: BTreeMap<Link, Handshake>,
    actions: VecDeque<Action>,
}

impl HandshakeTable {
    pub(super) fn insert(&mut self, link: Link, shake: Handshake) {
        self.handshakes.insert(link, shake);
    }

    pub(super) fn get(&self, link: Link) -> Option<&Handshake> {
        self.handshakes.get(&link)
    }

    pub(super) fn remove(&mut self, link: Link) -> Option<Handshake> {
        self.handshakes.remove(&link)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Link, &Handshake)> {
        self.handshakes.iter().map(|(link, shake)| (*link, shake))
    }

    pub(super) fn push_action(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub(super) fn pop_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Whether the rail has a handshake whose outcome it should wait for.
    pub(super) fn is_connecting(&self, rail: RailId) -> bool {
        let mut shakes = self.handshakes.values();
        shakes.any(|shake| shake.rail() == rail && shake.is_trusted() && !shake.is_overdue())
    }

    /// The connection that the rail's dialler has been told to use, and has not used yet.
    pub(super) fn welcomed_on(&self, rail: RailId) -> Option<Link> {
        let welcomed = |(_, shake): &(_, &Handshake)| shake.rail() == rail && shake.is_welcomed();
        self.iter().find(welcomed).map(|(link, _)| link)
    }

    /// Closes a connection whose handshake has been removed, and reports that to its rail.
    pub(super) fn fail(&mut self, link: Link, shake: &Handshake, fault: Fault) {
        self.push_action(Action::Close(link));
        if !shake.is_trusted() {
            return;
        }
        let fault = match (shake.step(), fault.kind()) {
            (Step::AskingBack, FaultKind::Rejected) => Fault::new(
                FaultKind::Rejected,
                "asked the peer to dial back, and it has not",
            ),
            _ => fault,
        };
        self.push_action(Action::Failed(shake.rail(), fault));
    }

    /// Closes the connections of some handshakes, and reports no failure.
    pub(super) fn abandon(&mut self, mut unwanted: impl FnMut(&Handshake) -> bool) {
        self.handshakes.retain(|link, shake| {
            let abandon = unwanted(shake);
            if abandon {
                self.actions.push_back(Action::Close(*link));
            }
            !abandon
        });
    }

    pub(super) fn abandon_peer(&mut self, peer: EndpointId) {
        self.abandon(|shake| shake.rail().peer == peer && shake.is_trusted());
    }

    /// Callers that have sent no hello lose the time that they were allowed for a slow path.
    pub(super) fn hurry_silent_callers(&mut self, timeouts: &Timeouts, now: Duration) {
        for (link, shake) in &mut self.handshakes {
            if *shake.step() == Step::AwaitingHello {
                shake.shorten_deadline(now + timeouts.step(link.module));
            }
        }
    }

    /// Takes `skipped` off the time of each dial that waits for its verdict.
    pub(super) fn hurry_verdicts(&mut self, skipped: Duration) {
        for shake in self.handshakes.values_mut() {
            if matches!(shake.step(), Step::AwaitingVerdict(_)) {
                shake.shorten_deadline(shake.deadline().saturating_sub(skipped));
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        self.handshakes.values().map(Handshake::deadline).min()
    }

    pub(super) fn handle_timeout(&mut self, timeouts: &Timeouts, now: Duration) {
        let late = |(link, shake): (Link, &Handshake)| (shake.deadline() <= now).then_some(link);
        for link in self.iter().filter_map(late).collect::<Vec<_>>() {
            if let Some(shake) = self.remove(link) {
                self.expire(link, shake, timeouts, now);
            }
        }
    }

    /// Reports a failure. A connection that may yet be used is given one more, longer, deadline.
    fn expire(&mut self, link: Link, mut shake: Handshake, timeouts: &Timeouts, now: Duration) {
        if *shake.step() == Step::ConnectOverdue {
            return self.push_action(Action::Close(link));
        }
        let (rail, fault) = (shake.rail(), shake.timeout_fault());
        let rail_has_slow_dial = (self.handshakes.values())
            .any(|other| other.rail() == rail && *other.step() == Step::ConnectOverdue);
        let extended = !shake.is_overdue()
            && (shake.extend_welcome(now + timeouts.longest_step(link.module))
                || (!rail_has_slow_dial && shake.extend_connect(now)));
        if extended {
            self.push_action(Action::Failed(rail, fault));
            self.insert(link, shake);
        } else {
            self.fail(link, &shake, fault);
        }
    }
}
