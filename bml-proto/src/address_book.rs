//! Who the peers are: their indices, ids, cards and names. One that is never used costs no more.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use btl_core::{EndpointId, Host};
use rustc_hash::FxHashMap;

use crate::card::Card;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Peer;
use crate::route::address::ip;
use crate::route::module_list::{Identity, ModuleList};
use crate::route::rank_table::RankTable;

/// A peer that is no rank of our job.
struct Outsider {
    id: EndpointId,
    /// `None` if it has dialled us without being added.
    card: Option<Card>,
    /// The application has added it, and has not removed it.
    kept: bool,
    /// What it has said of itself, once met.
    profile: Option<Box<Profile>>,
}

struct Profile {
    identity: Identity,
    address: Option<IpAddr>,
}

impl Outsider {
    fn name(&self, peer: u32) -> String {
        let address = match &self.profile {
            Some(profile) => profile.address,
            None => self.card.and_then(|card| card.first_address()),
        };
        let at = address.map_or(String::new(), |address| format!(" at {address}"));
        let identity = self.profile.as_ref().map(|it| &it.identity);
        match identity.filter(|it| !it.hostname.is_empty()) {
            Some(Identity { hostname, rank }) => match rank {
                Some(rank) => format!("rank {rank} on {hostname}{at}"),
                None => format!("peer {peer} on {hostname} (endpoint {}{at})", self.id),
            },
            None => format!("peer {peer} (endpoint {}{at})", self.id),
        }
    }
}

/// A job's ranks come first. An index is never given to a second peer.
#[derive(Default)]
pub(crate) struct AddressBook {
    ranks: Option<Arc<RankTable>>,
    outsiders: FxHashMap<u32, Outsider>,
    by_id: FxHashMap<EndpointId, u32>,
    next: u32,
    /// What to call this endpoint when it is no rank, if anything.
    own_name: Option<String>,
    /// A name for the job, if others of its processes may be on this host.
    neighbours: Option<String>,
}

impl AddressBook {
    pub fn adopt(&mut self, ranks: Arc<RankTable>) {
        self.next = ranks.size();
        self.neighbours = ranks.has_neighbours().then(|| ranks.id(0).to_string());
        self.ranks = Some(ranks);
    }

    /// Names this endpoint, and its job, in the log. A job's ranks replace both.
    pub fn share_log(&mut self, name: String, job: String) {
        (self.own_name, self.neighbours) = (Some(name), Some(job));
    }

    /// How many peers there are.
    pub fn count(&self) -> u32 {
        self.ranks.as_ref().map_or(0, |ranks| ranks.size()) + self.outsiders.len() as u32
    }

    /// How many there have been, forgotten ones included.
    pub fn ever_added(&self) -> u32 {
        self.next
    }

    /// The job's ranks, and the peers that the application has added and not removed.
    pub fn added(&self) -> Vec<u32> {
        let kept = self
            .outsiders
            .iter()
            .filter_map(|(peer, it)| it.kept.then_some(*peer));
        let ranks = 0..self.ranks.as_ref().map_or(0, |ranks| ranks.size());
        let mut all: Vec<_> = ranks.chain(kept).collect();
        all.sort_unstable();
        all
    }

    /// Whether the job has agreed to do without a component.
    pub fn has_dropped(&self, component: &str) -> bool {
        (self.ranks.as_ref()).is_some_and(|ranks| ranks.why_dropped(component).is_some())
    }

    pub fn find(&self, id: EndpointId) -> Option<u32> {
        let outsider = self.by_id.get(&id).copied();
        outsider.or_else(|| self.ranks.as_ref()?.rank_of(id))
    }

    /// The peer with this id, which is new if there is none.
    pub fn find_or_add(&mut self, id: EndpointId) -> Result<u32> {
        if let Some(peer) = self.find(id) {
            return Ok(peer);
        }
        // The C API keeps the last number for "any peer".
        if self.next == u32::MAX {
            let text = "the endpoint has met 2^32 peers; open another";
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        let peer = self.next;
        self.next += 1;
        let outsider = Outsider {
            id,
            card: None,
            kept: false,
            profile: None,
        };
        self.outsiders.insert(peer, outsider);
        self.by_id.insert(id, peer);
        Ok(peer)
    }

    /// The application has added the peer. True if that is not the card that was known.
    pub fn keep(&mut self, peer: u32, card: &Card) -> bool {
        let is_news = self.card(peer) != Some(*card);
        if let Some(outsider) = self.outsiders.get_mut(&peer) {
            (outsider.kept, outsider.card) = (true, Some(*card));
        }
        is_news
    }

    /// Takes the peer's name and address from its description of itself.
    pub fn note_modules(&mut self, peer: u32, far: &ModuleList) {
        if let Some(outsider) = self.outsiders.get_mut(&peer) {
            let addresses = far.usable().flat_map(|(_, it)| &it.info.addresses);
            outsider.profile = Some(Box::new(Profile {
                identity: far.identity.clone(),
                address: addresses.filter_map(ip).find(|it| !it.is_loopback()),
            }));
        }
    }

    fn identity(&self, peer: u32) -> Option<&Identity> {
        Some(&self.outsiders.get(&peer)?.profile.as_ref()?.identity)
    }

    pub fn hostname(&self, peer: u32) -> Option<&str> {
        match self.job_of(peer) {
            Some(ranks) => Some(ranks.hostname(peer)),
            None => Some(&*self.identity(peer)?.hostname).filter(|it| !it.is_empty()),
        }
    }

    /// Its rank in our job, or else the one that its launcher gave it.
    pub fn rank(&self, peer: u32) -> Option<u32> {
        match self.job_of(peer) {
            Some(_) => Some(peer),
            None => self.identity(peer)?.rank,
        }
    }

    /// The application has removed the peer.
    pub fn let_go(&mut self, peer: u32) {
        (self.outsiders.get_mut(&peer).into_iter()).for_each(|it| it.kept = false);
    }

    /// Whether the application has no claim on the peer, so that it may be forgotten once it ends.
    pub fn is_transient(&self, peer: u32) -> bool {
        self.outsiders.get(&peer).is_some_and(|it| !it.kept)
    }

    pub fn forget(&mut self, peer: u32) {
        (self.outsiders.remove(&peer)).and_then(|outsider| self.by_id.remove(&outsider.id));
    }

    pub fn is_forgotten(&self, peer: u32) -> bool {
        peer < self.next && self.id(peer).is_none()
    }

    pub fn ranks(&self) -> Option<&RankTable> {
        self.ranks.as_deref()
    }

    /// The peers on this host that the application has added, in that order.
    pub fn added_on(&self, host: Host) -> Vec<u32> {
        let is_there = |it: &Outsider| it.kept && it.card.is_some_and(|card| card.host() == host);
        let there = self.outsiders.iter().filter(|(_, it)| is_there(it));
        let mut peers: Vec<_> = there.map(|(peer, _)| *peer).collect();
        peers.sort_unstable();
        peers
    }

    /// The job, if the peer is one of its ranks.
    pub fn job_of(&self, peer: u32) -> Option<&RankTable> {
        self.ranks.as_deref().filter(|ranks| peer < ranks.size())
    }

    pub fn id(&self, peer: u32) -> Option<EndpointId> {
        match self.job_of(peer) {
            Some(ranks) => Some(ranks.id(peer)),
            None => Some(self.outsiders.get(&peer)?.id),
        }
    }

    pub fn card(&self, peer: u32) -> Option<Card> {
        match self.job_of(peer) {
            Some(ranks) => Some(ranks.card(peer)),
            None => self.outsiders.get(&peer)?.card,
        }
    }

    /// This process's rank and the job's size, unless it has no job or has met endpoints outside it.
    pub fn closed_job(&self) -> Option<(u32, u32)> {
        let ranks = self.ranks.as_deref()?;
        (self.next == ranks.size()).then(|| (ranks.rank(), ranks.size()))
    }

    pub fn neighbours(&self) -> Option<&str> {
        self.neighbours.as_deref()
    }

    /// Whether whoever reads this process's warnings also reads the peer's.
    pub fn shares_log_with(&self, peer: u32) -> bool {
        self.job_of(peer).is_some() || self.own_name.is_some()
    }

    /// Whether the peer is a higher rank of our job, or no rank of it.
    pub fn speaks_for_pair(&self, peer: u32) -> bool {
        self.job_of(peer).is_none_or(|ranks| ranks.rank() < peer)
    }

    /// The peer as people know it.
    pub fn name(&self, peer: u32) -> String {
        match (self.job_of(peer), self.outsiders.get(&peer)) {
            (Some(ranks), _) => format!("rank {peer} on {}", ranks.hostname(peer)),
            (_, Some(outsider)) => outsider.name(peer),
            _ => format!("peer {peer}"),
        }
    }

    fn own_name(&self) -> Option<String> {
        let ranked = self.ranks.as_ref().map(|ranks| self.name(ranks.rank()));
        ranked.or_else(|| self.own_name.clone())
    }

    /// How a line about this endpoint begins.
    pub fn own_prefix(&self) -> String {
        self.own_name().map_or(String::new(), |own| own + ": ")
    }

    /// This endpoint as the subject of a sentence, with its space.
    pub fn own_subject(&self) -> String {
        self.own_name().unwrap_or_else(|| "a member".to_owned()) + " "
    }

    /// Both ends of the channel to a peer, as people know them.
    pub fn pair_name(&self, peer: u32) -> String {
        match self.own_name() {
            Some(own) => format!("{own} to {}", self.name(peer)),
            None => self.name(peer),
        }
    }

    /// The same, for a line that gives the address of one of the peer's rails.
    pub fn pair_name_without_address(&self, peer: u32) -> String {
        match (self.own_name(), self.rank(peer), self.hostname(peer)) {
            (Some(own), Some(rank), Some(host)) => format!("{own} to rank {rank} on {host}"),
            _ => self.pair_name(peer),
        }
    }

    /// An error whose text is the peer's name and then `what`.
    pub fn error(&self, peer: u32, kind: ErrorKind, what: impl Display) -> Error {
        Error::about(Peer(peer), kind, format_args!("{} {what}", self.name(peer)))
    }

    /// The error for an index that names no peer.
    pub fn unknown(&self, peer: u32) -> Error {
        if self.is_forgotten(peer) {
            let what = "has left or was removed, and is forgotten; add its card again to reach it";
            return self.error(peer, ErrorKind::PeerClosed, what);
        }
        let text = format!("this endpoint has no peer {peer}; use one that it returned");
        Error::new(ErrorKind::InvalidArgument, text)
    }
}
