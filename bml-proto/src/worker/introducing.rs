//! Asks other peers for help with a first contact, and gives them such help. See `introductions`.

use btl_core::Host;

use crate::card::{self, Contact};
use crate::channel::{Channel, meeting};
use crate::error::ErrorKind;
use crate::introductions::{Letter, Walk, brokers_of};
use crate::io::Io;
use crate::peers::Peers;
use crate::route::module_list::ModuleList;
use crate::shared::Shared;
use crate::time::Time;
use crate::wire::{Introduction, Topic};

/// The most trials at one time, and the most once calls are counted, which nearly always succeed.
const MOST_TRIALS: usize = 16;
const MOST_CALLS: usize = 1024;
/// A rank's own broker is the first that it can reach, which need not be the first that we can.
const BROKERS_ASKED: usize = 3;
/// How many connected peers are asked in one round, outside a job.
const PEERS_ASKED: usize = 8;

pub(super) struct Introducer<'a> {
    peers: &'a mut Peers,
    shared: &'a mut Shared,
}

impl<'a> Introducer<'a> {
    pub fn new(peers: &'a mut Peers, shared: &'a mut Shared) -> Self {
        Self { peers, shared }
    }

    pub fn handle_timeout(&mut self, now: Time, io: &dyn Io) {
        while let Some(letter) = self.shared.introductions.mailbox.next_arrival() {
            match letter.topic {
                Topic::Query => self.handle_query(&letter),
                _ => self.handle_news(letter),
            };
        }
        let schedule = &mut self.shared.introductions.schedule;
        let (ended, begun) = schedule.take_due(now, &self.shared.settings);
        for peer in ended {
            if self.is_busy(peer, io) {
                self.shared.introductions.calls.note_busy(peer);
            }
            self.peers.visit(peer, self.shared, Channel::end_trial);
        }
        for peer in begun {
            if self.run_round(peer, io).is_none() {
                self.shared.introductions.schedule.forget(peer);
            }
        }
        let introductions = &mut self.shared.introductions;
        let room = MOST_CALLS.saturating_sub(introductions.schedule.trials());
        for peer in (introductions.calls).take_due(now, room, &self.shared.settings) {
            self.call(peer);
        }
    }

    /// Dials a peer that cannot find us, unless it has been met or has ended.
    fn call(&mut self, peer: u32) {
        let is_due = !self.shared.shutdown.has_begun()
            && (self.peers.open(peer, self.shared)).is_ok_and(Channel::is_unmet);
        match is_due {
            true => drop(self.peers.visit(peer, self.shared, meeting::begin_trial)),
            false => self.shared.introductions.calls.remove(peer),
        }
    }

    /// Whether the peer's host has taken a dial that the peer has not answered.
    fn is_busy(&self, peer: u32, io: &dyn Io) -> bool {
        self.shared.names.id(peer).is_some_and(|id| {
            let mut dials = self.peers.wireup().handshakes_with(id);
            dials.any(|link| io.host_answers(link) == Some(true))
        })
    }

    /// Someone waits on any source, so ranks that cannot dial us must have a way to say so.
    pub fn keep_own_broker(&mut self) {
        let Some(ranks) = self.shared.names.ranks() else {
            return;
        };
        let walk = self.shared.introductions.own_broker.take();
        let mut walk = walk.unwrap_or_else(|| Walk::new(brokers_of(ranks.rank(), ranks), 1));
        if !walk.tried().iter().any(|it| self.is_connected(*it)) {
            if walk.is_over() {
                walk.restart(1);
            }
            for broker in walk.step(self.room(), |it| self.may_serve(it)) {
                self.try_peer(broker);
            }
        }
        self.shared.introductions.own_broker = Some(walk);
    }

    /// `None` if no help is needed any more.
    fn run_round(&mut self, peer: u32, io: &dyn Io) -> Option<()> {
        let (channel, card) = (self.peers.table().get(peer)?, self.shared.names.card(peer)?);
        let is_stranded = channel.route().len() == 0;
        let is_wanted = channel.connection().paths().is_engaged() || is_stranded;
        (is_wanted && channel.is_unmet() && card.host() != self.shared.local.host).then_some(())?;
        if self.is_busy(peer, io) {
            return Some(());
        }

        if channel.route().far().is_none() {
            let local = &self.shared.local;
            let mut contacts = Vec::new();
            if card.left_out() > 0 {
                let neighbours = self.known_on(card.host());
                let mut guesses = neighbours.map(|it| card.contacts_like(it, local));
                contacts.extend(guesses.find(|it| !it.is_empty()).unwrap_or_default());
            }
            contacts.extend(card.first_contacts(local));
            contacts.extend(card.further_contacts(local));
            self.add_contacts(peer, contacts);
        }
        let query = Introduction {
            topic: Topic::Query,
            subject: card.id(),
            host: card.host(),
            modules: &[],
        };
        let brokers = match self.shared.names.job_of(peer) {
            Some(_) => self.next_ranks(peer)?,
            None => self.next_peers(peer, card.host(), card.left_out() > 0)?,
        };
        for broker in brokers {
            self.try_peer(broker);
            self.tell(broker, peer, query);
        }
        Some(())
    }

    /// Whom to ask about a rank in this round.
    fn next_ranks(&mut self, peer: u32) -> Option<Vec<u32>> {
        let unmet = self.shared.introductions.schedule.unmet(peer)?;
        // The first round comes too early to be worth new connections.
        if unmet.rounds < 2 {
            return Some(Vec::new());
        }
        let (walk, told) = (unmet.brokers.take(), unmet.told);
        let ranks = self.shared.names.ranks()?;
        let mut walk = walk.unwrap_or_else(|| {
            let mut brokers = brokers_of(peer, ranks);
            brokers.retain(|it| *it != ranks.rank());
            Walk::new(brokers, BROKERS_ASKED)
        });
        let connected = walk.tried().iter().filter(|it| self.is_connected(**it));
        let mut asked: Vec<_> = connected.copied().take(BROKERS_ASKED).collect();
        // An endpoint that is closing leaves each broker as soon as it has told it.
        let has_told = self.shared.shutdown.has_begun() && told >= BROKERS_ASKED;
        let restarts = has_told || (asked.is_empty() && walk.is_over());
        if restarts {
            walk.restart(BROKERS_ASKED);
        }
        if asked.len() < BROKERS_ASKED && !has_told {
            asked.extend(walk.step(self.room(), |it| self.may_serve(it)));
        }
        let unmet = self.shared.introductions.schedule.unmet(peer)?;
        (unmet.brokers, unmet.told) = (Some(walk), if restarts { 0 } else { told });
        Some(asked)
    }

    /// Whom to ask about an endpoint outside the job. Those on its host or on ours are worth a trial
    /// if its card `is_partial`, and the peers in use take turns.
    fn next_peers(&mut self, peer: u32, host: Host, is_partial: bool) -> Option<Vec<u32>> {
        let unmet = self.shared.introductions.schedule.unmet(peer)?;
        let (rounds, start) = (unmet.rounds as usize, unmet.next_asked);
        unmet.next_asked += PEERS_ASKED;
        let live = self.peers.table().live().iter().copied();
        let connected: Vec<_> = live.filter(|it| self.is_connected(*it)).collect();
        let mut asked = take_turn(&connected, start, PEERS_ASKED);
        if is_partial && rounds >= 2 {
            for host in [self.shared.local.host, host] {
                let mut near = self.shared.names.added_on(host);
                near.retain(|it| *it != peer && !asked.contains(it) && self.may_serve(*it));
                asked.extend(take_turn(&near, 2 * (rounds - 2), 2));
            }
        }
        Some(asked)
    }

    fn handle_query(&mut self, query: &Letter) -> Option<()> {
        let names = &self.shared.names;
        let subject = names.find(query.subject).filter(|it| *it != query.from);
        // The ranks of a job know each other's modules.
        let knows =
            [Some(query.from), subject].map(|it| it.and_then(|it| names.job_of(it)).is_some());
        let richest = || self.known_on(query.host).max_by_key(|it| it.modules.len());
        let answer = match subject.and_then(|it| self.modules_of(it)) {
            _ if knows == [true; 2] => None,
            Some(modules) => Some((Topic::Modules, modules.encode())),
            None => richest().map(|it| (Topic::Neighbour, it.encode())),
        };
        if let Some((topic, modules)) = &answer {
            let (topic, subject, host) = (*topic, query.subject, query.host);
            let answer = Introduction {
                topic,
                subject,
                host,
                modules,
            };
            self.peers.visit(query.from, self.shared, |it, _| {
                it.introduce(answer.to_bytes())
            });
        }

        let subject = subject.filter(|it| self.may_serve(*it))?;
        let caller = self.modules_of(query.from)?;
        let call = Introduction {
            topic: Topic::Call,
            subject: self.shared.names.id(query.from)?,
            host: caller.host,
            modules: &caller.encode(),
        };
        if !self.shared.shutdown.has_begun() {
            self.try_peer(subject);
        }
        self.tell(subject, query.from, call);
        Some(())
    }

    /// The addresses are only dialled. What a peer's modules are is taken from nobody but itself.
    fn handle_news(&mut self, news: Letter) -> Option<()> {
        let peer = self.shared.names.find(news.subject)?;
        let (card, modules) = (self.shared.names.card(peer)?, news.modules?);
        let is_unmet = self.shared.introductions.schedule.is_unmet(peer);
        let is_called = news.topic == Topic::Call && !self.shared.shutdown.has_begun();
        ((is_unmet || is_called) && modules.host == card.host()).then_some(())?;
        let contacts = match news.topic {
            Topic::Neighbour => card.contacts_like(&modules, &self.shared.local),
            _ => card::contacts_of(&modules, &self.shared.local),
        };
        self.peers.open(peer, self.shared).ok()?;
        self.add_contacts(peer, contacts);
        if is_called && self.shared.introductions.schedule.trials() < MOST_CALLS {
            self.peers.visit(peer, self.shared, meeting::begin_trial);
        }
        Some(())
    }

    fn add_contacts(&mut self, peer: u32, contacts: Vec<Contact>) {
        (self.peers).visit(peer, self.shared, |it, shared| {
            meeting::add_contacts(it, contacts, shared)
        });
    }

    /// Begins a trial, if the peer is not being dialled and there is room. It must be one that
    /// [may serve](Self::may_serve).
    fn try_peer(&mut self, peer: u32) {
        if self.room() > 0 && self.peers.open(peer, self.shared).is_ok() {
            self.peers.visit(peer, self.shared, |channel, shared| {
                channel.reopen(shared);
                meeting::begin_trial(channel, shared);
            });
        }
    }

    /// Sends a frame now, or when the peer connects.
    fn tell(&mut self, to: u32, about: u32, frame: Introduction<'_>) {
        if self.is_connected(to) {
            self.peers
                .visit(to, self.shared, |it, _| it.introduce(frame.to_bytes()));
        } else {
            let until = self.shared.now + self.shared.settings.peer_timeout;
            (self.shared.introductions.mailbox).hold((to, about), frame.to_bytes(), until);
        }
    }

    fn room(&self) -> usize {
        MOST_TRIALS.saturating_sub(self.shared.introductions.schedule.trials())
    }

    fn is_connected(&self, peer: u32) -> bool {
        let is_open = |it: &Channel| it.connection().close().is_open();
        (self.peers.table().get(peer))
            .is_some_and(|it| is_open(it) && it.route().primary().is_some())
    }

    /// Whether it is another endpoint, and nothing but our own closing has ended its channel.
    fn may_serve(&self, peer: u32) -> bool {
        let refusal = self.peers.table().get(peer).and_then(Channel::refusal);
        self.shared.names.id(peer) != Some(self.shared.id)
            && refusal.is_none_or(|it| it.kind() == ErrorKind::Closed)
    }

    fn modules_of(&self, peer: u32) -> Option<&ModuleList> {
        self.peers.table().get(peer)?.route().far()
    }

    /// The modules of this endpoint and of its peers, where they are on this host.
    fn known_on(&self, host: Host) -> impl Iterator<Item = &ModuleList> {
        let peers = self.peers.table().iter().filter_map(|it| it.route().far());
        (peers.chain([&self.shared.local])).filter(move |it| it.host == host)
    }
}

/// Up to `count` different ones, from `start` on and round again.
fn take_turn(all: &[u32], start: usize, count: usize) -> Vec<u32> {
    let turn = all
        .iter()
        .cycle()
        .skip(start.checked_rem(all.len()).unwrap_or(0));
    turn.take(count.min(all.len())).copied().collect()
}
