//! A peer's rails, and the choice of those that carry traffic.

use std::collections::VecDeque;
use std::time::Duration;

use btl_core::wireup::{Link, RailId};
use btl_core::{Address, EndpointId, Fault, Limits};

use super::fetch::Chunk;
use super::pace::Pace;
use super::serve::Serving;
use crate::channel::frame::Signal;
use crate::channel::{AckPace, Outbound};
use crate::health::{Congestion, DeathWatch, RailHealth, Standing, Time};
use crate::route::pairing::RailPlan;

/// The kinds of work for which a connection has said that it is busy.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Blocked {
    pub kept: bool,
    pub control: bool,
    pub bulk: bool,
    pub reads: bool,
}

pub(super) struct Rail {
    pub plan: RailPlan,
    /// The rank of its component among those of the route. A better one gets a head start.
    pub class: u8,
    /// The address from the card, while the peer's listing is unknown.
    pub contact: Option<Address>,
    /// The local module's limits, narrowed to what the far one takes.
    pub limits: Limits,
    pub health: RailHealth,
    pub link: Option<Link>,
    /// The connection has broken while its successor is in its handshake.
    pub broken: Option<Fault>,
    pub blocked: Blocked,
    /// The connection may hold kept frames.
    pub keeps: bool,
    /// Those may be later ones than the backlog's.
    pub ahead: bool,
    /// The acknowledgement and the next number when it last asked for room to be made.
    pub asked_at: Option<(u64, u64)>,
    /// At most one of each kind.
    pub signals: Vec<Signal>,
    /// What we have asked for over this rail, oldest first.
    pub chunks: VecDeque<Chunk>,
    pub pace: Pace,
    /// What the peer has asked for over it.
    pub serving: VecDeque<Serving>,
    /// Part of a frame has arrived since the rail was last looked at.
    pub mid_frame: bool,
    /// The peer has said since then that our bytes are arriving.
    pub receipted: bool,
    /// What `bytes_received` was then.
    pub bytes_seen: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub bytes_read: u64,
}

impl Rail {
    pub fn new(plan: RailPlan, class: u8, limits: Limits, contact: Option<Address>) -> Self {
        Self {
            plan,
            class,
            contact,
            limits,
            health: RailHealth::default(),
            link: None,
            broken: None,
            blocked: Blocked::default(),
            keeps: false,
            ahead: false,
            asked_at: None,
            signals: Vec::new(),
            chunks: VecDeque::new(),
            pace: Pace::new(limits.chunk),
            serving: VecDeque::new(),
            mid_frame: false,
            receipted: false,
            bytes_seen: 0,
            bytes_sent: 0,
            bytes_received: 0,
            bytes_read: 0,
        }
    }

    /// Its name in wire-up.
    pub fn id(&self, peer: EndpointId) -> RailId {
        RailId {
            peer,
            local: self.plan.local,
            remote: self.plan.remote,
        }
    }

    pub fn is_up(&self) -> bool {
        self.health.standing == Standing::Up
    }

    /// Asks for an acknowledgement, unless nothing has changed since it last did. The connection
    /// may be writable again after every answer, and still have no buffer for a kept frame.
    #[cold]
    pub fn ask_for_room(&mut self, outbound: &Outbound) {
        let state = (outbound.acked(), outbound.next());
        if self.asked_at.replace(state) != Some(state) {
            self.signal(Signal::AckRequest);
        }
    }

    /// Queues a status frame, in place of an unsent one of its kind.
    pub fn signal(&mut self, signal: Signal) {
        if self.link.is_some() {
            self.signals
                .retain(|queued| std::mem::discriminant(queued) != std::mem::discriminant(&signal));
            self.signals.push(signal);
        }
    }
}

/// What the fast path needs to know about the rail that carries numbered frames.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lane {
    pub rail: u8,
    pub link: Link,
    pub ack_pace: AckPace,
}

#[derive(Default)]
pub(super) struct Route {
    /// Best first, in the order that both ends agreed.
    pub rails: Vec<Rail>,
    pub lane: Option<Lane>,
    /// The rails that carry large messages.
    pub active: u16,
    /// A rail has been chosen at least once.
    pub settled: bool,
    pub head_start_ends: Option<Time>,
    /// The active rail that was lost when no other could take over, and why.
    pub orphaned: Option<(u8, Fault)>,
    pub death: DeathWatch,
    pub congestion: Congestion,
}

impl Route {
    pub fn mask(&self, wanted: impl Fn(&Rail) -> bool) -> u16 {
        (0..)
            .zip(&self.rails)
            .filter(|(_, rail)| wanted(rail))
            .fold(0, |mask, (i, _)| mask | 1 << i)
    }

    pub fn connected(&self) -> u16 {
        self.mask(|rail| rail.link.is_some())
    }

    /// Whether any rail has had a connection in this epoch.
    pub fn was_reached(&self) -> bool {
        self.rails.iter().any(|rail| rail.health.reached)
    }

    pub fn position(&self, local: u8, remote: u8) -> Option<usize> {
        self.rails
            .iter()
            .position(|rail| (rail.plan.local, rail.plan.remote) == (local, remote))
    }

    /// Where a status frame with no rail of its own goes.
    pub fn status_rail(&mut self) -> Option<&mut Rail> {
        let up = self.rails.iter().position(Rail::is_up);
        let rail = up.or_else(|| self.rails.iter().position(|rail| rail.link.is_some()))?;
        Some(&mut self.rails[rail])
    }

    /// Makes the best tier that is up the active one. The first choice waits `head_start` for a
    /// better transport that is still connecting, so that the race does not decide the route.
    pub fn choose(&mut self, now: Time, head_start: Duration, window: u32) {
        (self.lane, self.active) = (None, 0);
        let mut up = (0..).zip(&self.rails).filter(|(_, rail)| rail.is_up());
        let Some((index, best, link)) = up.find_map(|(i, rail)| Some((i, rail, rail.link?))) else {
            self.head_start_ends = None;
            return;
        };
        let better = self
            .rails
            .iter()
            .any(|rail| rail.class < best.class && rail.health.is_hopeful());
        if better && !self.settled && now < *self.head_start_ends.get_or_insert(now + head_start) {
            return;
        }
        let ack_pace = AckPace {
            bytes: window.min(best.limits.kept_bytes) / 4,
            frames: best.limits.kept_frames / 4,
        };
        self.lane = Some(Lane {
            rail: index,
            link,
            ack_pace,
        });
        self.active = self.mask(|rail| rail.is_up() && rail.plan.tier == best.plan.tier);
        (self.settled, self.head_start_ends) = (true, None);
    }
}
