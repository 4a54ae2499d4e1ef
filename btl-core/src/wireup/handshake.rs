//! The steps that one connection takes from greeting to rail.

use std::time::Duration;

use super::message::{Key, Message, Nonce, Request, Transcript, Verdict};
use super::pair::{Bid, Standing};
use super::{Action, Allowance, Link, RailId, Wireup};
use crate::{Fault, FaultKind, Greeting};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Step {
    // The dialler's steps.
    Asking,
    Connecting,
    /// A connect that was reported as failed, and is kept in case the path is merely slow.
    Straggling,
    AwaitingChallenge,
    AwaitingVerdict(Nonce),
    // The listener's steps.
    AwaitingHello,
    AwaitingProof(Nonce),
    AwaitingFirstFrame {
        listing: Vec<u8>,
        /// It was reported as failed, and is kept because the dialler may be using it.
        late: bool,
    },
    /// Refused, and left open so that the verdict is not lost with the connection.
    AwaitingClose,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Handshake {
    pub rail: RailId,
    pub step: Step,
    pub deadline: Duration,
    pub allowance: Allowance,
    pub bid: Bid,
    /// The peer's epoch as we knew it when we last spoke here.
    pub known_epoch: u32,
    pub greeting: Greeting,
    pub key: Key,
}

impl Handshake {
    pub(super) fn new(
        rail: RailId,
        request: &Request,
        greeting: Greeting,
        key: Key,
        step: Step,
        deadline: Duration,
    ) -> Self {
        let bid = Bid {
            attempt: request.attempt,
            by_initiator: request.from < request.to,
        };
        Self {
            rail,
            step,
            deadline,
            allowance: Allowance::default(),
            bid,
            known_epoch: 0,
            greeting,
            key,
        }
    }

    /// An unproved caller may be anyone, so it must not affect the rail that it names.
    pub(super) fn is_ours_or_proven(&self) -> bool {
        !matches!(
            self.step,
            Step::AwaitingHello | Step::AwaitingProof(_) | Step::AwaitingClose
        )
    }

    /// Whether the rail should wait for its outcome.
    pub(super) fn is_under_way(&self) -> bool {
        self.is_ours_or_proven() && !self.straggles()
    }

    pub(super) fn straggles(&self) -> bool {
        matches!(
            self.step,
            Step::Straggling | Step::AwaitingFirstFrame { late: true, .. }
        )
    }

    pub(super) fn is_unanswered(&self) -> bool {
        matches!(
            self.step,
            Step::Asking | Step::Connecting | Step::Straggling
        )
    }

    /// The dialler may be using it already.
    pub(super) fn is_welcomed(&self) -> bool {
        matches!(self.step, Step::AwaitingFirstFrame { .. })
    }

    pub(super) fn is_uncommitted_dial(&self) -> bool {
        matches!(
            self.step,
            Step::Asking | Step::Connecting | Step::Straggling | Step::AwaitingChallenge
        )
    }

    pub(super) fn lateness(&self) -> Fault {
        match self.is_unanswered() {
            true => Fault::new(FaultKind::Interrupted, "no answer to the connect"),
            false => late_handshake(),
        }
    }

    fn transcript(&self, readers_nonce: Nonce) -> Transcript<'_> {
        Transcript {
            key: &self.key,
            greeting: &self.greeting,
            readers_nonce,
        }
    }

    fn say(&self, link: Link, message: Message<'_>, readers_nonce: Nonce) -> Action {
        Action::Send(link, message.encode(&self.transcript(readers_nonce)))
    }
}

/// Stands in for the reader's nonce before the reader has sent one.
const NO_NONCE: Nonce = [0; 16];
/// In a proof, says that the dialler has given the listener up.
const NO_EPOCH: u32 = 0;

impl Wireup {
    /// A connection can carry frames.
    pub fn handle_connected(&mut self, link: Link, now: Duration) {
        let dial = |shake: &&Handshake| matches!(shake.step, Step::Connecting | Step::Straggling);
        let Some(mut shake) = self.handshakes.get(&link).filter(dial).cloned() else {
            return;
        };
        self.handshakes.remove(&link);
        if shake.step == Step::Straggling {
            self.abandon(|other| other.rail == shake.rail && other.step == Step::Connecting);
            if self.is_connecting(shake.rail) {
                return self.actions.push_back(Action::Close(link));
            }
        }
        let allowance = &mut shake.allowance;
        let slow = allowance
            .each_step
            .max(2 * now.saturating_sub(allowance.began));
        allowance.each_step = slow.min(allowance.longest);
        let patience = self.patience(link.module).max(allowance.each_step);
        let hello = Message::Hello {
            patience_millis: u32::try_from(patience.as_millis()).unwrap_or(u32::MAX),
        };
        self.actions.push_back(shake.say(link, hello, NO_NONCE));
        (shake.step, shake.deadline) = (Step::AwaitingChallenge, now + patience);
        self.handshakes.insert(link, shake);
    }

    /// A frame has arrived on a connection that is not a rail yet. True if it belongs to the
    /// channel instead, and is to be delivered after the [`Action::Up`] that it caused.
    pub fn handle_frame(&mut self, link: Link, frame: &[u8], now: Duration) -> bool {
        let Some(mut shake) = self.handshakes.remove(&link) else {
            return false;
        };
        let our_nonce = match &mut shake.step {
            Step::AwaitingFirstFrame { listing, .. } => {
                let listing = std::mem::take(listing);
                self.establish(link, &shake, listing);
                return true;
            }
            // We were stopped, and the listener may have closed what would become a rail here.
            Step::AwaitingVerdict(_) if shake.deadline <= now => {
                self.give_up(link, &shake, shake.lateness());
                return false;
            }
            Step::AwaitingProof(nonce) | Step::AwaitingVerdict(nonce) => *nonce,
            _ => NO_NONCE,
        };
        let next = match (
            &shake.step,
            Message::decode(frame, &shake.transcript(our_nonce)),
        ) {
            (Step::AwaitingHello, Some(Message::Hello { patience_millis })) => {
                let asked = Duration::from_millis(patience_millis.into());
                shake.allowance.each_step = asked.min(self.longest_patience(link.module));
                let nonce = self.nonce();
                self.actions
                    .push_back(shake.say(link, Message::Challenge(nonce), NO_NONCE));
                Some(Step::AwaitingProof(nonce))
            }
            (Step::AwaitingChallenge, Some(Message::Challenge(theirs))) => {
                self.prove(link, &shake, theirs)
            }
            (Step::AwaitingProof(_), Some(Message::Proof { mine: NO_EPOCH, .. })) => {
                self.ended(link, &shake);
                None
            }
            (
                Step::AwaitingProof(_),
                Some(Message::Proof {
                    nonce,
                    mine,
                    yours,
                    listing,
                }),
            ) => Some(self.judge(link, &shake, nonce, (mine, yours), listing)),
            (Step::AwaitingVerdict(_), Some(Message::Verdict(verdict))) => {
                self.conclude(link, &shake, verdict);
                None
            }
            _ => {
                let why = "the far end did not prove that it is the endpoint meant";
                self.give_up(link, &shake, Fault::failed(why));
                None
            }
        };
        if let Some(step) = next {
            let patience = self.patience(link.module).max(shake.allowance.each_step);
            // The listener outwaits a dialler that takes its welcome at the last moment.
            let extra = match step {
                Step::AwaitingFirstFrame { .. } => patience / 4,
                _ => Duration::ZERO,
            };
            let pair = self.pairs.get(&shake.rail.peer);
            let known_epoch = pair.map_or(0, |pair| pair.theirs);
            self.handshakes.insert(
                link,
                Handshake {
                    step,
                    known_epoch,
                    deadline: now + patience + extra,
                    ..shake
                },
            );
        }
        false
    }

    fn prove(&mut self, link: Link, shake: &Handshake, challenge: Nonce) -> Option<Step> {
        let wiring = self.wiring(shake.rail);
        if shake.bid <= wiring.floor {
            self.give_up(link, shake, crossed());
            return None;
        }
        wiring.floor = shake.bid;
        let pair = self.pair(shake.rail.peer);
        // Only a dial-back goes to a barred peer, which has no other way to be told.
        let barred = pair.barred;
        let (mine, yours) = (if barred { NO_EPOCH } else { pair.mine() }, pair.theirs);
        let nonce = self.nonce();
        let proof = Message::Proof {
            nonce,
            mine,
            yours,
            listing: &self.listing,
        };
        self.actions.push_back(shake.say(link, proof, challenge));
        Some(if barred {
            Step::AwaitingClose
        } else {
            Step::AwaitingVerdict(nonce)
        })
    }

    fn judge(
        &mut self,
        link: Link,
        shake: &Handshake,
        nonce: Nonce,
        (theirs, mine): (u32, u32),
        listing: &[u8],
    ) -> Step {
        let rail = shake.rail;
        let standing = self.pair(rail.peer).judge_proof(theirs, mine);
        let floor = self.wiring(rail).floor;
        if standing == Standing::Ended || shake.bid <= floor {
            let verdict = match standing {
                Standing::Ended => Verdict::Ended,
                _ => Verdict::Outbid {
                    attempt: floor.attempt,
                },
            };
            self.actions
                .push_back(shake.say(link, Message::Verdict(verdict), nonce));
            return Step::AwaitingClose;
        }
        if standing == Standing::Newer {
            self.end_epoch(rail.peer, false);
            self.actions.push_back(Action::Superseded(rail.peer));
        }
        self.establish_welcomed(rail);
        self.abandon(|other| other.rail == rail && other.is_ours_or_proven());
        self.wiring(rail).floor = shake.bid;
        let pair = self.pair(rail.peer);
        pair.theirs = theirs;
        let welcome = Verdict::Welcome {
            epoch: pair.mine(),
            listing: &self.listing,
        };
        self.actions
            .push_back(shake.say(link, Message::Verdict(welcome), nonce));
        Step::AwaitingFirstFrame {
            listing: listing.to_vec(),
            late: false,
        }
    }

    /// A dialler's next proof can overtake its first frames on the connection before. They must find
    /// a rail, since a transport may forget a frame once it is delivered.
    fn establish_welcomed(&mut self, rail: RailId) {
        let mut shakes = self.handshakes.iter();
        let earlier = shakes.find(|(_, shake)| shake.rail == rail && shake.is_welcomed());
        if let Some((&link, _)) = earlier
            && let Some(shake) = self.handshakes.remove(&link)
            && let Step::AwaitingFirstFrame { listing, .. } = &shake.step
        {
            self.establish(link, &shake, listing.clone());
        }
    }

    fn conclude(&mut self, link: Link, shake: &Handshake, verdict: Verdict<'_>) {
        let rail = shake.rail;
        match verdict {
            Verdict::Welcome { epoch, listing } => match self.pair(rail.peer).judge(epoch) {
                Standing::Current => {
                    self.pair(rail.peer).theirs = epoch;
                    self.establish(link, shake, listing.to_vec());
                }
                Standing::Ended => self.give_up(link, shake, crossed()),
                Standing::Newer => self.refused(link, rail),
            },
            Verdict::Outbid { attempt } => {
                let wiring = self.wiring(rail);
                wiring.to_beat = wiring.to_beat.max(attempt);
                self.give_up(link, shake, crossed());
            }
            Verdict::Ended => self.ended(link, shake),
        }
    }

    /// A refusal that a welcome on another rail has overtaken may be older than that welcome.
    fn ended(&mut self, link: Link, shake: &Handshake) {
        match self.pair(shake.rail.peer).theirs == shake.known_epoch {
            true => self.refused(link, shake.rail),
            false => self.give_up(link, shake, crossed()),
        }
    }

    fn refused(&mut self, link: Link, rail: RailId) {
        self.actions
            .extend([Action::Close(link), Action::Refused(rail.peer)]);
    }

    fn establish(&mut self, link: Link, shake: &Handshake, listing: Vec<u8>) {
        self.abandon(|other| other.rail == shake.rail && other.straggles());
        self.wiring(shake.rail).established = Some((link, shake.bid.attempt));
        self.actions.push_back(Action::Up {
            link,
            rail: shake.rail,
            listing,
        });
    }
}

/// The fault of a handshake that connected, and then ran out of time.
pub fn late_handshake() -> Fault {
    Fault::new(
        FaultKind::Interrupted,
        "connected, but no answer to the handshake",
    )
}

fn crossed() -> Fault {
    Fault::new(
        FaultKind::Interrupted,
        "the peer was dialling the same rail",
    )
}
