//! The table of peers. One that has not been used has a card and no other state.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use btl_core::{EndpointId, Limits};
use rustc_hash::FxHashMap;

use super::Engine;
use super::closing::Drain;
use super::fetch::Fetches;
use super::inlet::Assembly;
use super::losses::Losses;
use super::rails::{Rail, Route};
use super::send::{Notice, Queued};
use super::serve::Offered;
use crate::channel::frame::Closing;
use crate::channel::{Inbound, MIN_WINDOW, Outbound};
use crate::health::{Time, Watchdog};
use crate::route::listing::Listing;
use crate::route::pairing::{self, RailPlan};
use crate::route::roster::Roster;
use crate::settings::Settings;
use crate::{Card, Error, ErrorKind, Peer, Result};

#[derive(Debug, Clone)]
pub(super) enum Life {
    Open,
    /// The peer is closing, and we can still take what it has left for us.
    HalfClosed,
    /// We are draining the channel, to say goodbye.
    Closing(Drain),
    /// The peer has said goodbye, and may still need our acknowledgement.
    Leaving {
        until: Time,
        error: Error,
    },
    Ended(Error),
}

/// What belongs to one epoch.
pub(super) struct Channel {
    pub outbound: Outbound,
    pub inbound: Inbound,
    /// The acknowledgement that the modules were last told of.
    pub released: u64,
    pub queue: VecDeque<Queued>,
    pub notices: VecDeque<Notice>,
    /// By the number of the frame that offered them.
    pub offers: FxHashMap<u64, Offered>,
    pub assembly: Option<Assembly>,
    pub fetches: Fetches,
    pub watchdog: Watchdog,
    pub status_due: bool,
    pub said_goodbye: bool,
    /// What we have told the peer of our closing.
    pub said_closing: Option<Closing>,
    /// What it has told us of its own, and the error for what can no longer be done.
    pub heard_closing: Option<(Closing, Error)>,
    /// The rails are being kept connected.
    pub engaged: bool,
    pub warned_of_backpressure: bool,
}

impl Channel {
    pub fn new(window: u32, settings: &Settings) -> Self {
        let outbound = Outbound::new(window);
        Self {
            released: outbound.acked(),
            outbound,
            inbound: Inbound::new(settings.replay_limit, settings.unexpected),
            queue: VecDeque::new(),
            notices: VecDeque::new(),
            offers: FxHashMap::default(),
            assembly: None,
            fetches: Fetches::default(),
            watchdog: Watchdog::default(),
            status_due: false,
            said_goodbye: false,
            said_closing: None,
            heard_closing: None,
            engaged: false,
            warned_of_backpressure: false,
        }
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.queue.is_empty() || !self.notices.is_empty() || self.outbound.has_backlog()
    }

    /// Whether nothing is under way in either direction.
    pub fn is_drained(&self) -> bool {
        self.queue.is_empty() && self.offers.is_empty() && self.owes_nothing()
    }

    /// Whether nothing is under way but sends that wait for the peer to receive.
    pub fn owes_nothing(&self) -> bool {
        self.notices.is_empty() && self.fetches.is_empty() && self.outbound.is_confirmed()
    }

    /// Whether every message has got through, in both directions.
    pub fn is_delivered(&self) -> bool {
        self.queue.is_empty()
            && self.offers.is_empty()
            && !self.fetches.are_awaited()
            && !self.outbound.has_unconfirmed_messages()
    }
}

#[derive(Default)]
pub(super) struct Counters {
    pub messages_sent: u64,
    pub messages_received: u64,
    pub frames_replayed: u64,
    pub duplicates: u64,
    pub failovers: u64,
}

/// A peer that has been used.
pub(super) struct Remote {
    pub id: EndpointId,
    pub card: Option<Card>,
    pub listing: Option<Listing>,
    pub is_self: bool,
    pub life: Life,
    pub epoch: u32,
    pub losses: Losses,
    pub channel: Channel,
    pub route: Route,
    /// The largest numbered frame. It fits every rail, so it can be replayed on any.
    pub max_frame: usize,
    pub eager_limit: usize,
    /// Receives that name this peer.
    pub receives: u32,
    /// A receive from any source could be waiting for it.
    pub monitored: bool,
    /// It was dialled only to learn whether it lives.
    pub sought: bool,
    /// A peek has lately found nothing from it.
    pub peeked: bool,
    /// Sends that have been queued, in all.
    pub sends_queued: u64,
    /// The turn of the engine in which it was last sent to.
    pub sent_in_turn: u64,
    pub counters: Counters,
    pub dirty: bool,
    pub watched: bool,
    /// It has had traffic since it was last looked at.
    pub stirred: bool,
    pub due: Option<Time>,
}

impl Remote {
    /// Replaces the rails, keeping the state of those that stay. Returns the others.
    pub fn replan(&mut self, plans: Vec<RailPlan>, ours: &Listing) -> Vec<Rail> {
        let mut old = std::mem::take(&mut self.route.rails);
        let Some(theirs) = &self.listing else {
            return old;
        };
        let mut components: Vec<&str> = Vec::new();
        for plan in plans {
            let local = &ours.modules[usize::from(plan.local)];
            if !components.contains(&local.component.as_str()) {
                components.push(&local.component);
            }
            let class = components
                .iter()
                .position(|name| *name == local.component)
                .unwrap_or(0);
            let mut limits = local.info.limits;
            let far = theirs.modules[usize::from(plan.remote)].info.limits;
            limits.max_frame = limits.max_frame.min(far.max_frame);
            let mut rail = Rail::new(plan, class as u8, limits, None);
            let same = |old: &Rail| (old.plan.local, old.plan.remote) == (plan.local, plan.remote);
            if let Some(at) = old.iter().position(same) {
                rail.health = old.swap_remove(at).health;
            }
            self.route.rails.push(rail);
        }
        let window = ours.replay_limit.min(theirs.replay_limit).max(MIN_WINDOW);
        let frames = self.route.rails.iter().map(|rail| rail.limits.max_frame);
        self.max_frame = frames.fold(window / 4, u32::min) as usize;
        self.channel.outbound.window = window;
        self.follow_eager_limit();
        old
    }

    /// Makes rails of the addresses in a card, to serve until the peer has sent its listing.
    pub fn plan_contacts(&mut self, card: &Card, ours: &Listing) {
        for contact in card
            .first_contacts(ours)
            .into_iter()
            .take(pairing::MAX_RAILS)
        {
            let plan = RailPlan {
                local: contact.local,
                remote: contact.remote,
                tier: 0,
            };
            let limits = ours.modules[usize::from(plan.local)].info.limits;
            if self.route.position(plan.local, plan.remote).is_none() {
                self.route
                    .rails
                    .push(Rail::new(plan, 0, limits, Some(contact.address)));
            }
        }
        self.follow_eager_limit();
    }

    pub fn follow_eager_limit(&mut self) {
        let rail = self.route.lane.map_or(0, |lane| usize::from(lane.rail));
        self.eager_limit = self
            .route
            .rails
            .get(rail)
            .map_or(0, |rail| rail.limits.eager_limit as usize)
            .saturating_sub(crate::channel::frame::EAGER_LEN);
    }

    /// Whether a receive cannot end until the peer sends, or is known to have gone.
    pub fn is_awaited(&self) -> bool {
        self.receives > 0
    }

    /// Whether a send to the peer, or a receive from it, is unfinished.
    pub fn has_operations(&self) -> bool {
        let channel = &self.channel;
        self.receives > 0
            || !channel.queue.is_empty()
            || !channel.offers.is_empty()
            || !channel.fetches.is_empty()
    }

    /// Why the channel takes no new operation, if it does not.
    pub fn refusal(&self) -> Option<&Error> {
        match &self.life {
            Life::Open | Life::HalfClosed | Life::Closing(_) => None,
            Life::Leaving { error, .. } | Life::Ended(error) => Some(error),
        }
    }

    /// Why no further message can come from the peer, if none can.
    pub fn silence(&self) -> Option<&Error> {
        let heard = self.channel.heard_closing.as_ref();
        let finished = heard.filter(|(closing, _)| closing.finished);
        self.refusal().or(finished.map(|(_, error)| error))
    }
}

enum Entry {
    /// The roster has its card.
    Ranked,
    Added(Box<Card>),
    Live(Box<Remote>),
}

#[derive(Default)]
pub(super) struct Peers {
    entries: Vec<Entry>,
    roster: Option<Arc<Roster>>,
    by_id: FxHashMap<EndpointId, u32>,
    pub live: Vec<u32>,
    /// Peers that are owed frames.
    pub dirty: Vec<u32>,
    /// Peers with traffic or a deadline.
    pub watched: Vec<u32>,
    /// Some peer is stirred.
    pub stirred: bool,
    /// What to call this endpoint when it has no roster, if anything.
    pub own_name: Option<String>,
    /// A name for the job, if others of its processes may be on this host.
    pub neighbours: Option<String>,
}

impl Peers {
    pub fn adopt(&mut self, roster: Arc<Roster>) {
        self.entries = (0..roster.size()).map(|_| Entry::Ranked).collect();
        self.neighbours = roster.has_neighbours().then(|| roster.id(0).to_string());
        self.roster = Some(roster);
    }

    pub fn find(&self, id: EndpointId) -> Option<u32> {
        self.by_id
            .get(&id)
            .copied()
            .or_else(|| self.roster.as_ref()?.rank_of(id))
    }

    pub fn add(&mut self, card: &Card) -> u32 {
        self.push(card.id(), Entry::Added(Box::new(*card)))
    }

    fn push(&mut self, id: EndpointId, entry: Entry) -> u32 {
        let peer = self.entries.len() as u32;
        self.entries.push(entry);
        self.by_id.insert(id, peer);
        peer
    }

    pub fn card(&self, peer: u32) -> Option<Card> {
        match self.entries.get(peer as usize)? {
            Entry::Ranked => Some(self.roster.as_ref()?.card(peer)),
            Entry::Added(card) => Some(**card),
            Entry::Live(remote) => remote.card,
        }
    }

    #[inline]
    pub fn get_mut(&mut self, peer: u32) -> Option<&mut Remote> {
        match self.entries.get_mut(peer as usize)? {
            Entry::Live(remote) => Some(remote),
            _ => None,
        }
    }

    #[inline]
    pub fn get(&self, peer: u32) -> Option<&Remote> {
        match self.entries.get(peer as usize)? {
            Entry::Live(remote) => Some(remote),
            _ => None,
        }
    }

    fn roster_of(&self, peer: u32) -> Option<&Roster> {
        self.roster.as_deref().filter(|roster| peer < roster.size())
    }

    /// The peer as people know it.
    pub fn name(&self, peer: u32) -> String {
        match self.roster_of(peer) {
            Some(roster) => format!("rank {peer} on {}", roster.hostname(peer)),
            None => format!("peer {peer} (endpoint {})", self[peer].id),
        }
    }

    /// This process's rank and the job's size, unless it has no job or knows endpoints outside it.
    pub fn closed_job(&self) -> Option<(u32, u32)> {
        let roster = self.roster.as_deref()?;
        (self.entries.len() == roster.size() as usize).then(|| (roster.rank(), roster.size()))
    }

    pub fn is_ranked(&self, peer: u32) -> bool {
        self.roster_of(peer).is_some()
    }

    /// Whether whoever reads this process's warnings also reads the peer's.
    pub fn shares_log_with(&self, peer: u32) -> bool {
        self.is_ranked(peer) || self.own_name.is_some()
    }

    /// Whether the peer is a higher rank of our job, or no rank of it.
    pub fn speaks_for_pair(&self, peer: u32) -> bool {
        self.roster_of(peer)
            .is_none_or(|roster| roster.rank() < peer)
    }

    fn own_name(&self) -> Option<String> {
        let ranked = self.roster.as_ref().map(|roster| self.name(roster.rank()));
        ranked.or_else(|| self.own_name.clone())
    }

    /// How a line about this endpoint begins.
    pub fn own_prefix(&self) -> String {
        self.own_name().map_or(String::new(), |own| own + ": ")
    }

    /// Both ends of the channel to a peer, as people know them.
    pub fn pair_name(&self, peer: u32) -> String {
        match self.own_name() {
            Some(own) => format!("{own} to {}", self.name(peer)),
            None => self.name(peer),
        }
    }

    pub fn mark_dirty(&mut self, peer: u32) {
        if !std::mem::replace(&mut self[peer].dirty, true) {
            self.dirty.push(peer);
        }
    }

    /// Has the peer looked at within a tick.
    #[cold]
    pub fn stir(&mut self, peer: u32) {
        self.stirred = true;
        self[peer].stirred = true;
        if !std::mem::replace(&mut self[peer].watched, true) {
            self.watched.push(peer);
        }
    }
}

/// For peers that the engine has already brought to life.
impl Index<u32> for Peers {
    type Output = Remote;

    #[inline]
    fn index(&self, peer: u32) -> &Remote {
        self.get(peer).expect("the engine names only live peers")
    }
}

impl IndexMut<u32> for Peers {
    #[inline]
    fn index_mut(&mut self, peer: u32) -> &mut Remote {
        self.get_mut(peer)
            .expect("the engine names only live peers")
    }
}

fn unknown(peer: u32) -> Error {
    let text = format!("this endpoint has no peer {peer}; use one that it returned");
    Error::new(ErrorKind::InvalidArgument, text)
}

impl Engine {
    /// Gives a peer its state, on first use.
    #[inline]
    pub(super) fn enliven(&mut self, peer: u32) -> Result<&mut Remote> {
        if self.peers.get(peer).is_none() {
            self.enliven_from_card(peer)?;
        }
        Ok(&mut self.peers[peer])
    }

    #[cold]
    fn enliven_from_card(&mut self, peer: u32) -> Result<()> {
        let card = self.peers.card(peer).ok_or_else(|| unknown(peer))?;
        let mut remote = self.new_remote(card.id(), Some(card));
        if remote.is_self {
            remote.eager_limit = usize::MAX;
        } else if let Some(roster) = self.peers.roster_of(peer) {
            remote.listing = Some(roster.listing(peer));
            remote.replan(roster.plan(peer), &self.listing);
        } else {
            remote.plan_contacts(&card, &self.listing);
        }
        self.wireup.admit(card.id(), *card.secret());
        self.peers.entries[peer as usize] = Entry::Live(remote);
        self.peers.live.push(peer);
        Ok(())
    }

    /// The peer with this id, which is new if it has dialled us without being added.
    pub(super) fn peer_by_id(&mut self, id: EndpointId) -> u32 {
        if let Some(peer) = self.peers.find(id)
            && self.enliven(peer).is_ok()
        {
            return peer;
        }
        let peer = self.peers.push(id, Entry::Live(self.new_remote(id, None)));
        self.peers.live.push(peer);
        peer
    }

    fn new_remote(&self, id: EndpointId, card: Option<Card>) -> Box<Remote> {
        Box::new(Remote {
            id,
            card,
            listing: None,
            is_self: id == self.id,
            life: Life::Open,
            epoch: 0,
            losses: Losses::default(),
            channel: Channel::new(MIN_WINDOW, &self.settings),
            route: Route::default(),
            max_frame: Limits::MIN_FRAME as usize,
            eager_limit: 0,
            receives: 0,
            monitored: self.any_source.is_monitoring(),
            sought: false,
            peeked: false,
            sends_queued: 0,
            sent_in_turn: u64::MAX,
            counters: Counters::default(),
            dirty: false,
            watched: false,
            stirred: false,
            due: None,
        })
    }

    pub(super) fn peer_error(
        &self,
        peer: u32,
        kind: ErrorKind,
        what: impl std::fmt::Display,
    ) -> Error {
        Error::about(
            Peer(peer),
            kind,
            format_args!("{} {what}", self.peers.name(peer)),
        )
    }
}
