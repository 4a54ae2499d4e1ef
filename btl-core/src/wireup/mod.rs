//! Turns connections into rails: who may dial, who is at the other end, which of two crossing
//! dials survives, and whether both ends are in the same epoch.
//!
//! [`Wireup`] does no I/O and reads no clock. It takes what the modules report, and answers with
//! [`Action`]s. Only bml drives it, so it is not part of the stable API.

#[cfg(test)]
mod explore;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
mod message;
mod pair;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub use handshake::late_handshake;
use handshake::{Handshake, Step};
pub use message::Secret;
use message::{Key, Nonce, Request};
use pair::{Pair, RailWiring};

use crate::{Conn, EndpointId, Fault, FaultKind, Greeting};

/// Connections that may be between accept and proof at one time. More are turned down.
pub const MAX_PENDING: usize = 1024;
/// A listener waits no more than this many times its patience for a dialler on a slow path.
const MOST_STRETCH: u32 = 20;

/// A connection of one of the endpoint's modules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    /// The module's index.
    pub module: u8,
    /// The module's name for the connection.
    pub conn: Conn,
}

/// One local module joined to one module of a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RailId {
    /// The peer.
    pub peer: EndpointId,
    /// Our module's index.
    pub local: u8,
    /// The index of the peer's module.
    pub remote: u8,
}

/// What the driver must do or know next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Send this frame.
    Send(Link, Vec<u8>),
    /// Close this connection. Wire-up has forgotten it.
    Close(Link),
    /// The connection now carries the rail, in place of any other. The dialler must send a frame
    /// at once: the listener waits for one, so that nothing overtakes its welcome.
    Up {
        /// The connection.
        link: Link,
        /// Its rail.
        rail: RailId,
        /// The peer's modules, as it described them.
        listing: Vec<u8>,
    },
    /// Our dial of this rail is over, without a connection.
    Failed(RailId, Fault),
    /// The peer has begun a new epoch, so ours has ended. Close the peer's rails.
    Superseded(EndpointId),
    /// The peer has ended the epoch that we dialled in.
    Refused(EndpointId),
}

/// The answer to an incoming connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Accept it.
    Accept,
    /// Close it.
    Reject,
    /// Close it, and dial this rail.
    DialBack(RailId),
}

/// The time that a dial may take beyond the usual, in case its path is slow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Allowance {
    /// When it is made. Each step of its handshake gets twice the time that the connect took.
    pub began: Duration,
    /// The least that each step gets.
    pub each_step: Duration,
    /// The most that each step gets.
    pub longest: Duration,
    /// A connect that misses its deadline is reported as failed, but goes on for `longest`. Quick
    /// dials suit a path that was down, and only a patient one crosses a slow path, so a rail may
    /// have one of each.
    pub straggles: bool,
}

/// A dial that is ready to be made.
#[derive(Clone)]
pub struct Offer {
    /// To go with the connect.
    pub greeting: Greeting,
    /// None, unless the driver sets it.
    pub allowance: Allowance,
    rail: RailId,
    request: Request,
    key: Key,
}

/// The handshakes of one endpoint.
#[derive(Clone, PartialEq, Eq)]
pub struct Wireup {
    id: EndpointId,
    secret: Secret,
    /// Unlike the secret this is in no card, so no peer can predict a nonce.
    nonce_key: Key,
    nonces_made: u64,
    listing: Vec<u8>,
    patience: Duration,
    /// The modules that have a patience of their own.
    patient_modules: BTreeMap<u8, Duration>,
    pairs: BTreeMap<EndpointId, Pair>,
    /// The most epochs that had ended with any peer that is now forgotten.
    forgotten_epochs: u32,
    handshakes: BTreeMap<Link, Handshake>,
    actions: VecDeque<Action>,
}

impl Wireup {
    /// `seed` is random and private. A connection has `patience` to finish its handshake.
    pub fn new(id: EndpointId, secret: Secret, seed: Secret, patience: Duration) -> Self {
        Self {
            id,
            secret,
            nonce_key: Key::new(&seed, id),
            nonces_made: 0,
            listing: Vec::new(),
            patience,
            patient_modules: BTreeMap::new(),
            pairs: BTreeMap::new(),
            forgotten_epochs: 0,
            handshakes: BTreeMap::new(),
            actions: VecDeque::new(),
        }
    }

    /// Gives the handshakes on one module another patience.
    pub fn set_patience(&mut self, module: u8, patience: Duration) {
        self.patient_modules.insert(module, patience);
    }

    /// How long each step of a handshake on the module may take.
    pub fn patience(&self, module: u8) -> Duration {
        *self.patient_modules.get(&module).unwrap_or(&self.patience)
    }

    fn longest_patience(&self, module: u8) -> Duration {
        self.patience(module).max(MOST_STRETCH * self.patience)
    }

    /// Sets what later handshakes say about our modules.
    pub fn set_listing(&mut self, listing: Vec<u8>) {
        self.listing = listing;
    }

    /// Records the secret from a peer's card, and lets a barred peer in again.
    pub fn admit(&mut self, peer: EndpointId, secret: Secret) {
        let pair = self.pair(peer);
        pair.secret = Some(secret);
        pair.barred = false;
    }

    /// Ends the epoch with a peer. With `bar`, no new one begins until it is admitted again.
    pub fn end_epoch(&mut self, peer: EndpointId, bar: bool) {
        let pair = self.pair(peer);
        pair.end_epoch();
        pair.barred = bar;
        self.abandon(|shake| shake.rail.peer == peer && shake.is_ours_or_proven());
    }

    /// Frees what is known of a peer whose epoch has ended. Should it return, our epochs go on
    /// from above any that it has seen, so it still cannot continue the old one.
    pub fn forget(&mut self, peer: EndpointId) {
        if let Some(pair) = self.pairs.remove(&peer) {
            self.forgotten_epochs = self.forgotten_epochs.max(pair.mine());
        }
    }

    /// Whether a dial of ours, or a handshake that has been proved, is under way on the rail.
    pub fn is_connecting(&self, rail: RailId) -> bool {
        self.handshakes
            .values()
            .any(|shake| shake.rail == rail && shake.is_under_way())
    }

    /// The connections of our dials to a peer, and of its proved ones.
    pub fn handshakes_with(&self, peer: EndpointId) -> impl Iterator<Item = Link> {
        let shakes = self.handshakes.iter();
        shakes
            .filter(move |(_, shake)| shake.rail.peer == peer && shake.is_ours_or_proven())
            .map(|(link, _)| *link)
    }

    /// Whether a greeting names an endpoint other than this one.
    pub fn is_for_another(&self, greeting: &Greeting) -> bool {
        Request::decode(greeting).is_some_and(|request| request.to != self.id)
    }

    /// The rails with a connection that the dialler has been told to use, and has not used yet.
    pub fn welcomed(&self) -> impl Iterator<Item = RailId> {
        let shakes = self.handshakes.values();
        shakes
            .filter(|shake| shake.is_welcomed() && !shake.straggles())
            .map(|shake| shake.rail)
    }

    /// Whether the peer may be using a connection for this rail that is not the rail's here yet,
    /// however late that is.
    pub fn has_successor(&self, rail: RailId) -> bool {
        let mut shakes = self.handshakes.values();
        shakes.any(|shake| shake.rail == rail && shake.is_welcomed())
    }

    /// Gives up a dial that has not yet committed the far end to anything.
    pub fn cancel_dial(&mut self, rail: RailId) {
        self.abandon(|shake| shake.rail == rail && shake.is_uncommitted_dial());
    }

    /// Prepares a dial. On a `one_sided` transport, the end with the higher id only asks.
    pub fn offer(&mut self, rail: RailId, one_sided: bool) -> Offer {
        let wiring = self.wiring(rail);
        let attempt = wiring.floor.attempt.max(wiring.to_beat).saturating_add(1);
        let (key, diallers_secret) = match self.pair(rail.peer).secret {
            Some(secret) => (Key::new(&secret, self.id), false),
            None => (Key::new(&self.secret, rail.peer), true),
        };
        let request = Request {
            from: self.id,
            to: rail.peer,
            from_module: rail.local,
            to_module: rail.remote,
            attempt,
            asks_back: one_sided && self.id > rail.peer,
            diallers_secret,
        };
        Offer {
            greeting: request.encode(&key),
            allowance: Allowance::default(),
            rail,
            request,
            key,
        }
    }

    /// The module has started the connection for an offer, which must form by `deadline`.
    pub fn handle_dialled(&mut self, link: Link, offer: Offer, deadline: Duration) {
        let Offer {
            greeting,
            allowance,
            rail,
            request,
            key,
        } = offer;
        let step = if request.asks_back {
            Step::Asking
        } else {
            Step::Connecting
        };
        let shake = Handshake::new(rail, &request, greeting, key, step, deadline);
        (self.handshakes).insert(link, Handshake { allowance, ..shake });
    }

    /// Someone has dialled us. `card_secret` looks up peers that were added but not yet admitted.
    pub fn handle_incoming(
        &mut self,
        link: Link,
        greeting: Greeting,
        card_secret: impl FnOnce(EndpointId) -> Option<Secret>,
        now: Duration,
    ) -> Admission {
        let Some(request) = Request::decode(&greeting) else {
            return Admission::Reject;
        };
        if request.to != self.id || request.from == self.id || request.to_module != link.module {
            return Admission::Reject;
        }
        let key = match request.diallers_secret {
            true => card_secret(request.from).map(|secret| Key::new(&secret, self.id)),
            false => Some(Key::new(&self.secret, request.from)),
        };
        let Some(key) = key.filter(|key| Request::is_sealed(&greeting, key)) else {
            return Admission::Reject;
        };
        let rail = RailId {
            peer: request.from,
            local: link.module,
            remote: request.from_module,
        };
        if request.asks_back {
            let established = self.wiring(rail).established;
            let answered = established.is_some_and(|(_, attempt)| attempt >= request.attempt);
            let dial = self.id < rail.peer && !answered && !self.is_connecting(rail);
            return if dial {
                Admission::DialBack(rail)
            } else {
                Admission::Reject
            };
        }
        if self
            .handshakes
            .values()
            .filter(|shake| !shake.is_ours_or_proven())
            .count()
            >= MAX_PENDING
        {
            // Callers that say nothing are keeping others out, so they lose the time for a slow path.
            for (link, shake) in &mut self.handshakes {
                let patience = self.patient_modules.get(&link.module);
                if shake.step == Step::AwaitingHello {
                    shake.deadline =
                        (shake.deadline).min(now + *patience.unwrap_or(&self.patience));
                }
            }
            return Admission::Reject;
        }
        // Only the dialler knows how slow the path is, and its hello will say.
        let deadline = now + self.longest_patience(link.module);
        let shake = Handshake::new(rail, &request, greeting, key, Step::AwaitingHello, deadline);
        self.handshakes.insert(link, shake);
        Admission::Accept
    }

    /// A connection that was in its handshake has failed.
    pub fn handle_broken(&mut self, link: Link, fault: Fault) {
        if let Some(shake) = self.handshakes.remove(&link) {
            let fault = match fault.kind() {
                FaultKind::Failed | FaultKind::Closed if !shake.is_unanswered() => {
                    Fault::new(FaultKind::Interrupted, fault)
                }
                _ => fault,
            };
            self.give_up(link, &shake, fault);
        }
    }

    /// A module has lost its port or is going away.
    pub fn handle_module_down(&mut self, module: u8, fault: &Fault) {
        let links: Vec<Link> = self.handshakes.keys().copied().collect();
        for link in links.into_iter().filter(|link| link.module == module) {
            self.handle_broken(link, fault.clone());
        }
    }

    /// The connection that carried a rail has been closed.
    pub fn handle_rail_closed(&mut self, rail: RailId, link: Link) {
        self.wiring(rail)
            .established
            .take_if(|(current, _)| *current == link);
    }

    /// Ends the handshakes that are out of time.
    pub fn handle_timeout(&mut self, now: Duration) {
        let late = |(link, shake): (&Link, &Handshake)| (shake.deadline <= now).then_some(*link);
        for link in self.handshakes.iter().filter_map(late).collect::<Vec<_>>() {
            let Some(mut shake) = self.handshakes.remove(&link) else {
                continue;
            };
            if shake.straggles() {
                match shake.is_welcomed() {
                    true => self.give_up(link, &shake, shake.lateness()),
                    false => self.actions.push_back(Action::Close(link)),
                }
                continue;
            }
            let fault = shake.lateness();
            let mut others = self.handshakes.values();
            let first =
                !others.any(|other| (other.rail, &other.step) == (shake.rail, &Step::Straggling));
            let time = match &mut shake.step {
                Step::Connecting if shake.allowance.straggles && first => {
                    shake.step = Step::Straggling;
                    shake.allowance.longest
                }
                Step::AwaitingFirstFrame { late, .. } => {
                    *late = true;
                    self.longest_patience(link.module)
                }
                _ => {
                    self.give_up(link, &shake, fault);
                    continue;
                }
            };
            self.actions.push_back(Action::Failed(shake.rail, fault));
            shake.deadline = now + time;
            self.handshakes.insert(link, shake);
        }
    }

    /// The driver's clock has skipped this long, and the clocks of those who welcomed us have not.
    pub fn handle_absence(&mut self, skipped: Duration) {
        for shake in self.handshakes.values_mut() {
            if matches!(shake.step, Step::AwaitingVerdict(_)) {
                shake.deadline = shake.deadline.saturating_sub(skipped);
            }
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has work.
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.handshakes.values().map(|shake| shake.deadline).min()
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn pair(&mut self, peer: EndpointId) -> &mut Pair {
        let ended = self.forgotten_epochs;
        (self.pairs.entry(peer)).or_insert_with(|| Pair::after(ended))
    }

    fn wiring(&mut self, rail: RailId) -> &mut RailWiring {
        self.pair(rail.peer)
            .rails
            .entry((rail.local, rail.remote))
            .or_default()
    }

    fn nonce(&mut self) -> Nonce {
        self.nonces_made += 1;
        let random = self
            .nonce_key
            .sign(&[b"nonce", &self.nonces_made.to_le_bytes()]);
        std::array::from_fn(|i| random[i])
    }

    fn give_up(&mut self, link: Link, shake: &Handshake, fault: Fault) {
        self.actions.push_back(Action::Close(link));
        if !shake.is_ours_or_proven() {
            return;
        }
        let fault = match (&shake.step, fault.kind()) {
            (Step::Asking, FaultKind::Rejected) => Fault::new(
                FaultKind::Rejected,
                "asked the peer to dial back, and it has not",
            ),
            _ => fault,
        };
        self.actions.push_back(Action::Failed(shake.rail, fault));
    }

    fn abandon(&mut self, mut unwanted: impl FnMut(&Handshake) -> bool) {
        self.handshakes.retain(|link, shake| {
            let abandon = unwanted(shake);
            if abandon {
                self.actions.push_back(Action::Close(*link));
            }
            !abandon
        });
    }
}
