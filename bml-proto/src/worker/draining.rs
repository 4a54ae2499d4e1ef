//! Takes modules out of use for maintenance, and puts them back.
//!
//! A drain has two steps, and can be called off after either. In the first the modules are
//! [leaving](Service::Leaving): they carry on, while every peer that would miss them proves another
//! path. In the second they are [drained](Service::Drained), and their connections close.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bml_host::log_later;
use btl_core::Host;

use super::driver::Driver;
use super::suspension::has_been_told;
use super::whereabouts::Whereabouts;
use crate::channel::clearance::{self, Hindrance};
use crate::channel::exits::Exits;
use crate::channel::{Channel, meeting, replanning};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Peer;
use crate::peers::Peers;
use crate::route::module_list::{ModuleState, Service};
use crate::shared::Shared;
use crate::time::Time;
use crate::transports::Transports;

/// So many unused peers are looked at in one poll, which must not hold up the job.
const PEERS_PER_POLL: usize = 32;
/// A path that was down is dialled afresh, and gets this long before it counts as still down.
const SECOND_CHANCE: Duration = Duration::from_secs(1);

type Borrowed<'a> = (&'a mut Peers, &'a mut Transports, &'a mut Shared);

/// How far a step of a drain, or an undrain, has got.
#[derive(Debug, Clone)]
pub enum DrainProgress {
    /// It is complete.
    Done,
    /// It is not. This is the error for a caller that can wait no longer.
    Waiting(Error),
    /// Waiting would not help.
    Refused(Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Vetting,
    Moving,
    Returning,
}

/// The drain or undrain that is under way.
pub(super) struct Drain {
    labels: Vec<String>,
    step: Step,
    began: Time,
    /// For each peer, where its stream stood once it had been told of this step.
    marks: BTreeMap<u32, Option<(u32, u64)>>,
    /// The added peers that have yet to be looked at.
    unseen: Vec<u32>,
    /// All that were ever in that list, and how many peers there were when it was last filled.
    listed: (BTreeSet<u32>, u32),
    /// The unused peers that must prove a path themselves.
    doubtful: BTreeSet<u32>,
    /// The others by host. One answers for its host, so that a drain does not connect every pair.
    by_host: BTreeMap<Host, Vec<u32>>,
    exits: Exits,
}

impl Drain {
    fn new(labels: Vec<String>, step: Step, began: Time) -> Self {
        Self {
            labels,
            step,
            began,
            marks: BTreeMap::new(),
            unseen: Vec::new(),
            listed: Default::default(),
            doubtful: BTreeSet::new(),
            by_host: BTreeMap::new(),
            exits: Exits::default(),
        }
    }

    /// Begins the first step for the modules with these labels, which the operator called `name`.
    pub fn begin(name: &str, labels: Vec<String>, (peers, io, shared): Borrowed<'_>) -> Self {
        labels.iter().for_each(|it| shared.drains.add(name, it));
        // The proofs are good for one revision, so a repeated drain needs a new one too.
        if !publish((peers, io, shared))
            && let Some(first) = shared.local.modules.first()
        {
            let state = first.state.clone();
            Driver::new(peers, io, shared).set_state(0, state);
            peers.announce_modules(shared);
        }
        Self::new(labels, Step::Vetting, peers.now(shared))
    }

    /// Puts the modules with these labels back into use.
    pub fn undo(labels: Vec<String>, (peers, io, shared): Borrowed<'_>) -> Self {
        let mut drained = labels.clone();
        drained.retain(|it| shared.drains.service_of(it) != Service::Normal);
        shared.drains.remove(&labels);
        publish((peers, io, shared));
        log(&drained, "is back in use", shared);
        Self::new(labels, Step::Returning, peers.now(shared))
    }

    /// Begins the second step.
    pub fn apply(&mut self, (peers, io, shared): Borrowed<'_>) {
        if self.step == Step::Vetting {
            shared.drains.apply();
            publish((peers, io, shared));
            (self.step, self.marks) = (Step::Moving, BTreeMap::new());
        }
    }

    /// Keeps a drain that has had its second step, or else calls it off.
    pub fn end(self, keep: bool, (peers, io, shared): Borrowed<'_>) {
        shared.drains.settle(keep);
        publish((peers, io, shared));
        if keep && self.step == Step::Moving {
            log(&self.labels, "is drained", shared);
        }
    }

    pub fn poll(&mut self, cards: &Whereabouts, (peers, _, shared): Borrowed<'_>) -> DrainProgress {
        let (now, modules) = (peers.now(shared), self.modules(shared));
        let mut worst = None;
        if self.step == Step::Vetting {
            self.exits.begin_poll();
            self.sort_unused(modules, cards, peers, shared);
            worst = self.vet_unused(modules, peers, shared);
        }
        for channel in peers.table().iter().filter(|it| it.route().was_reached()) {
            let found = self.judge(channel, modules, shared);
            worst = worst.max(found.map(|it| (it, channel.peer())));
        }
        if self.step == Step::Moving {
            let mut stranded = peers
                .table()
                .iter()
                .filter(|it| clearance::is_stranded(it, modules));
            worst = worst.max(stranded.next().map(|it| (Hindrance::InUse, it.peer())));
        }
        let Some((hindrance, peer)) = worst else {
            return match self.unseen.last().copied() {
                Some(peer) => {
                    DrainProgress::Waiting(self.error(Hindrance::Untold, peer, peers, shared))
                }
                None => DrainProgress::Done,
            };
        };
        let error = self.error(hindrance, peer, peers, shared);
        match hindrance {
            Hindrance::LastPath => DrainProgress::Refused(error),
            Hindrance::OthersDown if now >= self.began + SECOND_CHANCE => {
                DrainProgress::Refused(error)
            }
            _ => DrainProgress::Waiting(error),
        }
    }

    /// The ids of its modules, as bits. A port may be renamed or replaced meanwhile.
    fn modules(&self, shared: &Shared) -> u32 {
        let labels = Vec::from_iter(
            self.labels
                .iter()
                .flat_map(|it| shared.drains.named(it).chain([it])),
        );
        let own = (shared.local.usable()).filter(|(_, it)| labels.contains(&&it.label()));
        own.fold(0, |set, (id, _)| set | 1 << id)
    }

    fn judge(&mut self, channel: &Channel, modules: u32, shared: &Shared) -> Option<Hindrance> {
        let mark = self.marks.entry(channel.peer()).or_default();
        let untold = !has_been_told(channel, mark) && clearance::is_concerned(channel, modules);
        let found = match self.step {
            Step::Vetting => match self.exits.misrouted(channel.route(), modules, shared) {
                Some(misrouted) => clearance::vet(channel, (modules, misrouted), &shared.local),
                None => Some(Hindrance::Untold),
            },
            Step::Moving => clearance::uses(channel, modules).then_some(Hindrance::InUse),
            Step::Returning => {
                clearance::awaits_return(channel, modules).then_some(Hindrance::Unproved)
            }
        };
        found.or(untold.then_some(Hindrance::Untold))
    }

    /// Finds out, from cards and the rank table, what the next few unused peers need.
    fn sort_unused(&mut self, modules: u32, cards: &Whereabouts, peers: &Peers, shared: &Shared) {
        // The program may add peers meanwhile.
        let (listed, count) = &mut self.listed;
        if std::mem::replace(count, shared.names.ever_added()) != *count {
            (self.unseen).extend(
                shared
                    .names
                    .added()
                    .into_iter()
                    .filter(|it| listed.insert(*it)),
            );
        }
        let rest = self.unseen.len().saturating_sub(PEERS_PER_POLL);
        for peer in self.unseen.drain(rest..) {
            let is_unused = peers.table().get(peer).is_none_or(Channel::is_unmet);
            let card = shared.names.card(peer);
            let Some(card) = card.filter(|it| is_unused && it.id() != shared.id) else {
                continue;
            };
            let ways = replanning::ways_to(peer, &card, shared);
            let is_free =
                |id: &u8| shared.local.modules[usize::from(*id)].service == Service::Normal;
            if !ways.iter().any(|id| modules & 1 << id != 0) {
                continue;
            }
            // A rank has all our addresses, and anyone else only those in our card.
            let is_misled = shared.names.job_of(peer).is_none() && cards.depends_on(&card, shared);
            let is_sought = peers
                .table()
                .get(peer)
                .is_some_and(|it| it.connection().paths().is_engaged());
            if is_misled || is_sought || !ways.iter().any(is_free) {
                self.doubtful.insert(peer);
            } else {
                self.by_host.entry(card.host()).or_default().push(peer);
            }
        }
    }

    /// Dials those that must answer, and returns the worst hindrance among them.
    fn vet_unused(
        &mut self,
        modules: u32,
        peers: &mut Peers,
        shared: &mut Shared,
    ) -> Option<(Hindrance, u32)> {
        let is_lost = |peer: &u32| {
            let channel = peers.table().get(*peer);
            channel.is_some_and(|it| !clearance::has_stake(it, modules))
        };
        let connected = peers
            .table()
            .iter()
            .filter(|it| it.route().primary().is_some());
        let covered = BTreeSet::from_iter(connected.filter_map(|it| Some(it.route().far()?.host)));
        self.doubtful.retain(|it| !is_lost(it));
        let mut wanted = Vec::from_iter(self.doubtful.iter().copied());
        for (host, unused) in &mut self.by_host {
            unused.retain(|it| !is_lost(it));
            wanted.extend(unused.first().filter(|_| !covered.contains(host)));
        }
        let (mut room, mut worst) = (PEERS_PER_POLL, None);
        for peer in wanted {
            let is_idle = |it: &Channel| it.is_unmet() && !it.connection().paths().is_engaged();
            if room > 0
                && peers.table().get(peer).is_none_or(is_idle)
                && peers.open(peer, shared).is_ok()
            {
                room -= 1;
                peers.visit(peer, shared, meeting::begin_trial);
            }
            let found = match peers.table().get(peer) {
                // It is judged as any peer in use.
                Some(channel) if channel.route().was_reached() => None,
                Some(channel) => clearance::vet(channel, (modules, 0), &shared.local),
                None => Some(Hindrance::Untold),
            };
            // Only its answer shows which modules it has now.
            worst = worst.max(found.map(|it| (it.min(Hindrance::Unproved), peer)));
        }
        worst
    }

    fn error(&mut self, hindrance: Hindrance, peer: u32, peers: &Peers, shared: &Shared) -> Error {
        let (what, who) = (self.labels.join(" and "), shared.names.name(peer));
        let is = if self.labels.len() == 1 { "is" } else { "are" };
        let route = peers.table().get(peer).map(Channel::route);
        let modules = self.modules(shared);
        let others = route.map(|route| {
            let misrouted = self.exits.misrouted(route, modules, shared).unwrap_or(0);
            clearance::describe_others(route, (modules, misrouted), &shared.local)
        });
        let others = others.unwrap_or_default().join(", ");
        let relies = route.is_some_and(|it| !it.has_primary_in_service());
        let text = match (self.step, hindrance) {
            (Step::Returning, Hindrance::Unproved) => format!(
                "{what} {is} undrained, but {who} does not answer there; bml keeps dialling, so check that link"
            ),
            (Step::Returning, _) => {
                format!(
                    "{what} {is} undrained, but {who} has not answered; it will hear once it runs"
                )
            }
            (_, Hindrance::Untold) => {
                format!("{who} has not answered, so it may be stopped; try again once it runs")
            }
            (_, Hindrance::InUse) if !relies => format!(
                "{who} has not let go of {what}, so it may be stopped or in a slow transfer; try again"
            ),
            _ if others.is_empty() && hindrance != Hindrance::Unproved => format!(
                "{what} {is} the last path to {who}; give both ends another network, or wait for the job to end"
            ),
            (_, Hindrance::Unproved) if others.is_empty() => format!(
                "{who} has not answered, and no other path to it is known; try again once it runs"
            ),
            (_, Hindrance::Unproved) => format!(
                "{what} may be the last path to {who}: {others}; check that rail, and that the peer is not stopped"
            ),
            _ => format!(
                "{what} {is} the last path to {who}: {others}; repair or undrain another rail first"
            ),
        };
        Error::about(Peer(peer), ErrorKind::Transport, text)
    }
}

/// Fails unless a drain or an undrain can begin.
pub(super) fn check_free(under_way: Option<&Drain>, shared: &Shared) -> Result<()> {
    shared.shutdown.check_open()?;
    under_way.map_or(Ok(()), |it| {
        let what = it.labels.join(" and ");
        let text = format!("another drain or undrain, of {what}, is under way; try again");
        Err(Error::new(ErrorKind::Transport, text))
    })
}

/// Gives each module its service, and tells the peers if that is news. True if it is.
fn publish((peers, io, shared): Borrowed<'_>) -> bool {
    let mut has_changed = false;
    for id in 0..shared.local.modules.len() {
        let module = &mut shared.local.modules[id];
        let service = shared.drains.service_of(&module.label());
        if module.state != ModuleState::Retired && module.service != service {
            (module.service, has_changed) = (service, true);
            let state = module.state.clone();
            Driver::new(peers, io, shared).set_state(id as u8, state);
        }
    }
    if has_changed {
        peers.announce_modules(shared);
    }
    has_changed
}

fn log(labels: &[String], news: &str, shared: &Shared) {
    for label in labels {
        log_later!(INFO, "{}{label} {news}", shared.names.own_prefix());
    }
}
