//! Answers one frame of a handshake.

use std::time::Duration;

use super::action::Action;
use super::handshake::{Handshake, Step};
use super::ids::Link;
use super::key::{Nonce, Nonces};
use super::message::{Message, NO_NONCE, Proof, Verdict};
use super::peers::{EpochOrder, Peers};
use super::table::HandshakeTable;
use super::timeouts::Timeouts;
use crate::{Fault, FaultKind};

/// In a proof, says that the dialler has declared the listener dead.
const NO_EPOCH: u32 = 0;

/// A handshake that is out of the table while its frame is handled. It goes back only if it has
/// another step to take.
pub(super) struct Exchange<'a> {
    link: Link,
    shake: Handshake,
    table: &'a mut HandshakeTable,
    peers: &'a mut Peers,
    nonces: &'a mut Nonces,
}

impl<'a> Exchange<'a> {
    pub(super) fn begin(
        link: Link,
        table: &'a mut HandshakeTable,
        peers: &'a mut Peers,
        nonces: &'a mut Nonces,
    ) -> Option<Self> {
        Some(Self {
            link,
            shake: table.remove(link)?,
            table,
            peers,
            nonces,
        })
    }

    /// True if the frame is the channel's first. `module_list` is ours.
    pub(super) fn handle_frame(
        mut self,
        frame: &[u8],
        module_list: &[u8],
        timeouts: &Timeouts,
        now: Duration,
    ) -> bool {
        if let Some(theirs) = self.shake.take_module_list() {
            establish(self.table, self.peers, self.link, &self.shake, theirs);
            return true;
        }
        let module = self.link.module;
        let message = self.shake.incoming_codec().decode(frame);
        let next = match (self.shake.step(), message) {
            // This process was stopped. The listener may have given up and closed the connection.
            (Step::AwaitingVerdict(_), _) if self.shake.deadline() <= now => {
                self.fail(self.shake.timeout_fault())
            }
            (Step::AwaitingHello, Some(Message::Hello { timeout_millis })) => {
                let asked = Duration::from_millis(timeout_millis.into());
                self.on_hello(asked.min(timeouts.longest_step(module)))
            }
            (Step::AwaitingChallenge, Some(Message::Challenge(nonce))) => {
                self.on_challenge(nonce, module_list)
            }
            (Step::AwaitingProof(_), Some(Message::Proof(proof))) => {
                self.on_proof(proof, module_list)
            }
            (Step::AwaitingVerdict(_), Some(Message::Verdict(verdict))) => self.on_verdict(verdict),
            _ => self.fail(Fault::failed(
                "the far end did not prove that it is the endpoint meant",
            )),
        };
        if let Some(step) = next {
            let known_epoch = self.peers.their_epoch(self.shake.rail().peer);
            self.shake
                .advance(step, known_epoch, now, timeouts.step(module));
            self.table.insert(self.link, self.shake);
        }
        false
    }

    // Each of these gives the next step, or `None` if the handshake is over.

    fn on_hello(&mut self, timeout: Duration) -> Option<Step> {
        self.shake.allow_each_step(timeout);
        let nonce = self.nonces.next();
        self.send(Message::Challenge(nonce), NO_NONCE);
        Some(Step::AwaitingProof(nonce))
    }

    fn on_challenge(&mut self, challenge: Nonce, module_list: &[u8]) -> Option<Step> {
        let rail = self.shake.rail();
        if !self.peers.rail(rail).raise(self.shake.bid()) {
            return self.fail(crossed());
        }
        let peer = self.peers.peer(rail.peer);
        // A barred peer is dialled only because it asked, and this is how it learns of the bar.
        let barred = peer.is_barred();
        let proof = Proof {
            nonce: self.nonces.next(),
            diallers_epoch: if barred { NO_EPOCH } else { peer.our_epoch() },
            listeners_epoch: peer.their_epoch(),
            module_list,
        };
        self.send(Message::Proof(proof), challenge);
        Some(match barred {
            true => Step::AwaitingClose,
            false => Step::AwaitingVerdict(proof.nonce),
        })
    }

    fn on_proof(&mut self, proof: Proof<'_>, module_list: &[u8]) -> Option<Step> {
        if proof.diallers_epoch == NO_EPOCH {
            return self.on_epoch_ended();
        }
        let rail = self.shake.rail();
        let peer = self.peers.peer(rail.peer);
        let order = peer.compare_proof(proof.diallers_epoch, proof.listeners_epoch);
        if order == EpochOrder::Ended {
            peer.note_refused(proof.diallers_epoch);
            return self.refuse(Verdict::Ended, proof.nonce);
        }
        let bids = self.peers.rail(rail);
        if !bids.raise(self.shake.bid()) {
            let attempt = bids.highest().attempt;
            return self.refuse(Verdict::Outbid { attempt }, proof.nonce);
        }
        if order == EpochOrder::Newer {
            self.peers.peer(rail.peer).end_epoch(false);
            self.table.abandon_peer(rail.peer);
            self.table.push_action(Action::Superseded(rail.peer));
        }
        self.establish_predecessor();
        self.table
            .abandon(|other| other.rail() == rail && other.is_trusted());
        let peer = self.peers.peer(rail.peer);
        peer.set_their_epoch(proof.diallers_epoch);
        let epoch = peer.our_epoch();
        let welcome = Verdict::Welcome { epoch, module_list };
        self.send(Message::Verdict(welcome), proof.nonce);
        Some(Step::AwaitingFirstFrame {
            module_list: proof.module_list.to_vec(),
            overdue: false,
        })
    }

    /// A dialler's proof can overtake its first frames on the rail's previous connection. That is
    /// made a rail and not closed, because a transport may forget a frame once it is delivered.
    fn establish_predecessor(&mut self) {
        if let Some(link) = self.table.welcomed_on(self.shake.rail())
            && let Some(mut shake) = self.table.remove(link)
            && let Some(module_list) = shake.take_module_list()
        {
            establish(self.table, self.peers, link, &shake, module_list);
        }
    }

    fn on_verdict(&mut self, verdict: Verdict<'_>) -> Option<Step> {
        let rail = self.shake.rail();
        match verdict {
            Verdict::Welcome { epoch, module_list } => {
                match self.peers.peer(rail.peer).compare(epoch) {
                    EpochOrder::Current => {
                        self.peers.peer(rail.peer).set_their_epoch(epoch);
                        let theirs = module_list.to_vec();
                        establish(self.table, self.peers, self.link, &self.shake, theirs);
                        None
                    }
                    EpochOrder::Ended => self.fail(crossed()),
                    EpochOrder::Newer => self.report_refusal(),
                }
            }
            Verdict::Outbid { attempt } => {
                self.peers.rail(rail).on_outbid(attempt);
                self.fail(crossed())
            }
            Verdict::Ended => self.on_epoch_ended(),
        }
    }

    /// The peer says that the epoch has ended. If a handshake on another rail has changed the epoch
    /// since we last sent here, it may mean the old one, so only this connection fails.
    fn on_epoch_ended(&mut self) -> Option<Step> {
        let peer = self.peers.peer(self.shake.rail().peer);
        match peer.their_epoch() == self.shake.known_epoch() {
            true => self.report_refusal(),
            false => self.fail(crossed()),
        }
    }

    fn refuse(&mut self, verdict: Verdict<'_>, readers_nonce: Nonce) -> Option<Step> {
        self.send(Message::Verdict(verdict), readers_nonce);
        Some(Step::AwaitingClose)
    }

    fn report_refusal(&mut self) -> Option<Step> {
        self.table.push_action(Action::Close(self.link));
        self.table
            .push_action(Action::Refused(self.shake.rail().peer));
        None
    }

    fn fail(&mut self, fault: Fault) -> Option<Step> {
        self.table.fail(self.link, &self.shake, fault);
        None
    }

    fn send(&mut self, message: Message<'_>, readers_nonce: Nonce) {
        let frame = self.shake.encode(message, readers_nonce);
        self.table.push_action(Action::Send(self.link, frame));
    }
}

/// Makes the connection its rail's.
fn establish(
    table: &mut HandshakeTable,
    peers: &mut Peers,
    link: Link,
    shake: &Handshake,
    module_list: Vec<u8>,
) {
    let rail = shake.rail();
    table.abandon(|other| other.rail() == rail && other.is_overdue());
    peers.rail(rail).on_established(link, shake.bid());
    table.push_action(Action::Up {
        link,
        rail,
        module_list,
    });
}

fn crossed() -> Fault {
    Fault::new(
        FaultKind::Interrupted,
        "the peer was dialling the same rail",
    )
}
