//! Where one connection is on its way from greeting to rail.

use std::time::Duration;

use super::dial::{Allowance, ReadyDial};
use super::greeting::Request;
use super::ids::RailId;
use super::key::{Key, Nonce};
use super::message::{Codec, Message, NO_NONCE};
use super::peers::Bid;
use crate::{Fault, FaultKind, Greeting};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Step {
    // The dialler's steps.
    /// The connect only asks the peer to dial back, and is meant to be turned down.
    AskingBack,
    Connecting,
    /// A connect that was reported as failed, and is kept in case the path is merely slow.
    ConnectOverdue,
    AwaitingChallenge,
    AwaitingVerdict(Nonce),
    // The listener's steps.
    AwaitingHello,
    AwaitingProof(Nonce),
    AwaitingFirstFrame {
        module_list: Vec<u8>,
        /// It was reported as failed, and is kept because the dialler may be using it.
        overdue: bool,
    },
    /// Refused, and left open so that the verdict is not lost with the connection.
    AwaitingClose,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Handshake {
    rail: RailId,
    step: Step,
    deadline: Duration,
    allowance: Allowance,
    bid: Bid,
    /// The peer's epoch as we knew it when we last sent on this connection.
    known_epoch: u32,
    greeting: Greeting,
    key: Key,
}

impl Handshake {
    pub(super) fn dialled(offer: ReadyDial, deadline: Duration) -> Self {
        let step = match offer.request.asks_back {
            true => Step::AskingBack,
            false => Step::Connecting,
        };
        Self {
            step,
            allowance: offer.allowance,
            ..Self::accepted(
                offer.rail,
                &offer.request,
                offer.greeting,
                offer.key,
                deadline,
            )
        }
    }

    pub(super) fn accepted(
        rail: RailId,
        request: &Request,
        greeting: Greeting,
        key: Key,
        deadline: Duration,
    ) -> Self {
        Self {
            rail,
            step: Step::AwaitingHello,
            deadline,
            allowance: Allowance::default(),
            bid: Bid {
                attempt: request.attempt,
                dialled_by_lower_id: request.from < request.to,
            },
            known_epoch: 0,
            greeting,
            key,
        }
    }

    pub(super) fn rail(&self) -> RailId {
        self.rail
    }

    pub(super) fn step(&self) -> &Step {
        &self.step
    }

    pub(super) fn bid(&self) -> Bid {
        self.bid
    }

    pub(super) fn known_epoch(&self) -> u32 {
        self.known_epoch
    }

    pub(super) fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Whether we dialled it, or its dialler has proved who it is. Any other may come from anyone,
    /// so it must not affect the rail that it names.
    pub(super) fn is_trusted(&self) -> bool {
        !self.is_unproved() && self.step != Step::AwaitingClose
    }

    /// Whether its dialler has yet to prove who it is.
    pub(super) fn is_unproved(&self) -> bool {
        matches!(self.step, Step::AwaitingHello | Step::AwaitingProof(_))
    }

    /// Whether it has been reported as failed, but may still succeed.
    pub(super) fn is_overdue(&self) -> bool {
        matches!(
            self.step,
            Step::ConnectOverdue | Step::AwaitingFirstFrame { overdue: true, .. }
        )
    }

    /// Whether it is a dial whose connection has not formed.
    pub(super) fn is_unanswered(&self) -> bool {
        matches!(
            self.step,
            Step::AskingBack | Step::Connecting | Step::ConnectOverdue
        )
    }

    /// Whether we have told the dialler to use it.
    pub(super) fn is_welcomed(&self) -> bool {
        matches!(self.step, Step::AwaitingFirstFrame { .. })
    }

    /// Whether it is a dial that has sent no proof, so that the far end cannot be relying on it.
    pub(super) fn is_uncommitted_dial(&self) -> bool {
        self.is_unanswered() || self.step == Step::AwaitingChallenge
    }

    /// Signs a message for a reader that has sent this nonce.
    pub(super) fn encode(&self, message: Message<'_>, readers_nonce: Nonce) -> Vec<u8> {
        Codec::new(&self.key, &self.greeting, readers_nonce).encode(message)
    }

    /// The codec for the frame that this end expects next.
    pub(super) fn incoming_codec(&self) -> Codec<'_> {
        let our_nonce = match self.step {
            Step::AwaitingProof(nonce) | Step::AwaitingVerdict(nonce) => nonce,
            _ => NO_NONCE,
        };
        Codec::new(&self.key, &self.greeting, our_nonce)
    }

    /// Our dial has connected. Gives the hello, which tells the listener how slow the path is.
    pub(super) fn on_connected(&mut self, now: Duration, usual: Duration) -> Vec<u8> {
        let allowance = &mut self.allowance;
        let measured = 2 * now.saturating_sub(allowance.began);
        allowance.each_step = allowance.each_step.max(measured).min(allowance.longest);
        let timeout = usual.max(allowance.each_step);
        (self.step, self.deadline) = (Step::AwaitingChallenge, now + timeout);
        let timeout_millis = u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX);
        self.encode(Message::Hello { timeout_millis }, NO_NONCE)
    }

    /// Allows each later step this long, if that is more than the usual.
    pub(super) fn allow_each_step(&mut self, timeout: Duration) {
        self.allowance.each_step = timeout;
    }

    /// Moves on, having sent a message while the peer's epoch was `known_epoch`.
    pub(super) fn advance(&mut self, step: Step, known_epoch: u32, now: Duration, usual: Duration) {
        let timeout = usual.max(self.allowance.each_step);
        (self.step, self.known_epoch, self.deadline) = (step, known_epoch, now + timeout);
        // The listener waits longer than a dialler that takes its welcome at the last moment.
        if self.is_welcomed() {
            self.deadline += timeout / 4;
        }
    }

    /// Takes the dialler's module list, if it has been welcomed.
    pub(super) fn take_module_list(&mut self) -> Option<Vec<u8>> {
        match &mut self.step {
            Step::AwaitingFirstFrame { module_list, .. } => Some(std::mem::take(module_list)),
            _ => None,
        }
    }

    pub(super) fn shorten_deadline(&mut self, latest: Duration) {
        self.deadline = self.deadline.min(latest);
    }

    /// Keeps a connect going past its deadline, if its allowance says so.
    pub(super) fn extend_connect(&mut self, now: Duration) -> bool {
        let extend = self.step == Step::Connecting && self.allowance.straggles;
        if extend {
            (self.step, self.deadline) = (Step::ConnectOverdue, now + self.allowance.longest);
        }
        extend
    }

    /// Keeps the connection until `deadline`, if it has been welcomed.
    pub(super) fn extend_welcome(&mut self, deadline: Duration) -> bool {
        if let Step::AwaitingFirstFrame { overdue, .. } = &mut self.step {
            (*overdue, self.deadline) = (true, deadline);
        }
        self.is_welcomed()
    }

    /// What to report if it runs out of time now.
    pub(super) fn timeout_fault(&self) -> Fault {
        match self.is_unanswered() {
            true => Fault::unanswered(),
            false => Fault::new(
                FaultKind::Stalled,
                "connected, but no answer to the handshake",
            ),
        }
    }
}
