//! A peer's paths in their agreed order, and the choice of those that carry traffic.

use std::net::IpAddr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use btl_core::wireup::Link;
use btl_core::{Address, Limits};

use super::cause::Cause;
use super::choice::{self, Views};
use super::event::{PathChange, PathId};
use super::health::Standing;
use super::planning::Plan;
use super::rail::{Duty, Path};
use crate::bits::bits;
use crate::card::Contact;
use crate::route::address::ip;
use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};
use crate::route::pairing::{self, RailPlan};
use crate::status::{EventKind, RailState, RailStatus};
use crate::time::Time;
use crate::trouble::Trouble;
use crate::wire::{MIN_WINDOW, PathSet, View};

/// What `eager_limit` parameters count for bml's header.
const EAGER_HEADER: usize = 32;

/// A ring must hold two frames, so an endpoint with more rings than this keeps its frames short.
const MANY_RINGS: usize = 16;
const FRUGAL_FRAME: usize = (32 << 10) + 64;

/// Why the route is being chosen again.
pub(super) enum Change {
    /// A path has its first connection.
    Connected(PathId),
    /// A path that had failed is trusted again.
    Proven(PathId),
    /// A path that was up has failed.
    Lost(PathId, Cause),
}

#[derive(Default)]
struct Choice {
    /// The path that carries numbered frames.
    primary: Option<(PathId, Link)>,
    /// The paths that carry large messages.
    active: PathSet,
    /// Those that would, if none were avoided for a moment. Users are told of these.
    nominal: PathSet,
    views: Views,
    /// A primary has been chosen at least once.
    settled: bool,
    head_start_ends: Option<Time>,
    /// The active path that was lost when no other could take over, and why.
    orphaned: Option<(PathId, Cause)>,
}

pub(crate) struct Route {
    /// By id.
    paths: Vec<Path>,
    /// The peer's modules, once they are known.
    far: Option<ModuleList>,
    window: u32,
    max_frame: usize,
    /// Frames are kept to [`FRUGAL_FRAME`].
    frugal: bool,
    choice: Choice,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            paths: Vec::new(),
            far: None,
            window: MIN_WINDOW,
            max_frame: Limits::MIN_FRAME as usize,
            frugal: false,
            choice: Choice::default(),
        }
    }
}

impl Route {
    /// Makes paths of some of the peer's addresses, to serve until it has described its modules.
    /// In a full route they replace the paths that have failed most often.
    pub(super) fn plan_contacts(&mut self, contacts: Vec<Contact>, local: &ModuleList) {
        for contact in contacts {
            if let Some(id) = self.find(contact.local, contact.remote) {
                self.paths[id].add_contact(contact.address);
                continue;
            }
            let plan = RailPlan {
                local: contact.local,
                remote: contact.remote,
                tier: 0,
                last_resort: false,
            };
            let mut path = Path::new(plan, &local.modules[usize::from(plan.local)]);
            path.add_contact(contact.address);
            let failures = |path: &&mut Path| path.health().failures();
            if self.paths.len() < pairing::MAX_RAILS {
                self.paths.push(path);
            } else if let Some(worst) = self.paths.iter_mut().max_by_key(failures)
                && worst.health().failures() > 0
            {
                *worst = path;
            }
        }
    }

    /// Gives up the paths, none of which has a connection, and the peer's modules.
    pub(super) fn clear(&mut self) -> (Vec<Path>, Option<ModuleList>) {
        (std::mem::take(&mut self.paths), self.far.take())
    }

    /// Takes the first plan, keeping the health of the paths that stay. Returns the others.
    pub(super) fn plan(&mut self, plan: Plan, local: &ModuleList) -> Vec<Path> {
        let (dropped, far) = plan.replace(&mut self.paths);
        self.window = local.replay_limit.min(far.replay_limit).max(MIN_WINDOW);
        self.set_far(far);
        dropped
    }

    /// Takes a later one. Returns the paths that are new, or whose far ends are back.
    pub(super) fn replan(&mut self, plan: Plan) -> PathSet {
        let is_back =
            |path: &Path| (self.far_module(path)).is_some_and(|was| plan.brings_back(path, was));
        let returned = self.select(|path| !path.is_retired() && is_back(path));
        if self.far().is_some_and(|far| far.revision < plan.revision()) {
            self.paths.iter_mut().for_each(Path::handle_news);
        }
        let (added, far) = plan.amend(&mut self.paths);
        self.set_far(far);
        returned | added
    }

    fn set_far(&mut self, far: ModuleList) {
        let frames = self.ranked().map(|(_, path)| path.limits().max_frame);
        self.max_frame = frames.fold(self.window / 4, u32::min) as usize;
        self.far = Some(far);
    }

    /// Frees the id of a path that has no connection.
    pub(super) fn retire(&mut self, id: PathId) {
        self.paths[id].retire();
        let theirs = &mut self.choice.views.theirs;
        *theirs = theirs.map_paths(|set| set & !(1 << id));
        self.choice.orphaned.take_if(|(lost, _)| *lost == id);
    }

    /// Forgets what an epoch has learned. No path may have a connection.
    pub(super) fn reset(&mut self) {
        self.choice = Choice::default();
        self.paths.iter_mut().for_each(Path::reset);
    }

    pub fn far(&self) -> Option<&ModuleList> {
        self.far.as_ref()
    }

    pub fn far_module(&self, path: &Path) -> Option<&ModuleDescriptor> {
        Some(&self.far.as_ref()?.modules[usize::from(path.plan().remote)])
    }

    pub(super) fn is_suspended_there(&self, path: &Path) -> bool {
        (self.far_module(path)).is_some_and(|module| module.state == ModuleState::Suspended)
    }

    /// The most that may be sent and not acknowledged.
    pub fn window(&self) -> u32 {
        self.window
    }

    /// The largest numbered frame. It fits every path, so it can be replayed on any.
    pub fn max_frame(&self) -> usize {
        self.shorten(self.max_frame)
    }

    /// The largest data frame to send on a path.
    pub fn max_data_frame(&self, id: PathId) -> usize {
        self.shorten(self.paths[id].limits().max_frame as usize)
    }

    fn shorten(&self, frame: usize) -> usize {
        if self.frugal {
            frame.min(FRUGAL_FRAME)
        } else {
            frame
        }
    }

    /// `connections` says how many one of our modules has.
    pub(super) fn review_frames(&mut self, connections: impl FnOnce(u8) -> usize) {
        self.frugal = self.primary().is_some_and(|(id, link)| {
            self.paths[id].shares_memory() && connections(link.module) > MANY_RINGS
        });
    }

    /// The longest message that is sent without waiting for its receive.
    pub fn eager_limit(&self) -> usize {
        let id = (self.primary().map(|(id, _)| id)).or_else(|| self.best(|_| true));
        let path = id.map(|id| &self.paths[id]);
        let limit = path.map_or(0, |path| path.limits().eager_limit as usize);
        limit.saturating_sub(EAGER_HEADER)
    }

    pub fn primary(&self) -> Option<(PathId, Link)> {
        self.choice.primary
    }

    pub fn active(&self) -> PathSet {
        self.choice.active
    }

    /// The paths of which either end has drained its module.
    pub fn drained(&self) -> PathSet {
        self.select(Path::is_drained)
    }

    /// Whether a path carries traffic that is not drained.
    pub fn has_primary_in_service(&self) -> bool {
        (self.primary()).is_some_and(|(id, _)| !self.paths[id].is_drained())
    }

    /// The paths that either end keeps traffic off, if it can.
    pub(super) fn avoided(&self) -> PathSet {
        self.choice.views.avoided()
    }

    /// Those that have lately lost many packets, in either direction.
    pub(super) fn lossy(&self) -> PathSet {
        self.choice.views.lossy()
    }

    pub fn view(&self) -> View {
        self.choice.views.ours
    }

    pub(super) fn far_view(&self) -> View {
        self.choice.views.theirs
    }

    pub fn is_news(&self, far: View) -> bool {
        self.choice.views.is_news(far)
    }

    pub(super) fn set_far_view(&mut self, far: View) {
        self.choice.views.theirs = far;
    }

    pub(super) fn has_changed_view(&self) -> bool {
        self.choice.views.found(&self.paths) != self.view()
    }

    /// Takes in what steering has found. True if the peer must be told.
    pub(super) fn review_view(&mut self) -> bool {
        self.choice.views.review(&self.paths)
    }

    /// The next path that has become degraded, or well again.
    pub(super) fn poll_sickness(&mut self) -> Option<PathChange> {
        let degraded = self.choice.views.degraded();
        let reported = self.select(|path| path.record().is_reported());
        let judged = self.select(Path::is_up) & !self.drained();
        let id = bits((degraded ^ reported) & judged).next()?;
        let is_degraded = degraded & 1 << id != 0;
        self.paths[id].record_mut().set_reported(is_degraded);
        let cause = match self.paths[id].record().sickness() {
            Some(sickness) => Cause::Sick(sickness),
            None if self.far_view().longer & 1 << id != 0 => Cause::DistantThere,
            None => Cause::SickThere,
        };
        if is_degraded {
            self.paths[id].health_mut().set_cause(cause.clone());
        }
        let module = |id: PathId| self.paths[id].plan().local;
        Some(match is_degraded {
            true => PathChange {
                kind: EventKind::Degraded,
                path: id,
                from: Some(module(id)),
                to: self.first_of(self.best_sound(1 << id)).map(module),
                cause: Some(cause),
                is_own_port: false,
            },
            false => PathChange {
                kind: EventKind::Recovered,
                path: id,
                from: None,
                to: Some(module(id)),
                cause: None,
                is_own_port: false,
            },
        })
    }

    fn first_of(&self, paths: PathSet) -> Option<PathId> {
        let longer = self.choice.views.longer();
        bits(paths).min_by_key(|id| (longer & 1 << id != 0, self.paths[*id].rank()))
    }

    /// The best paths besides these, and besides the degraded ones.
    fn best_sound(&self, shunned: PathSet) -> PathSet {
        choice::best_tier(&self.paths, shunned | self.choice.views.degraded())
    }

    pub fn is_settled(&self) -> bool {
        self.choice.settled
    }

    pub(super) fn head_start_ends(&self) -> Option<Time> {
        self.choice.head_start_ends
    }

    pub fn len(&self) -> usize {
        self.paths.len()
    }

    /// By id, with the retired ones.
    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter()
    }

    /// The paths with their ids, best first.
    pub fn ranked(&self) -> impl Iterator<Item = (PathId, &Path)> {
        let mut left = self.select(|path| !path.is_retired());
        std::iter::from_fn(move || {
            let id = bits(left).min_by_key(|id| self.paths[*id].rank())?;
            left &= !(1 << id);
            Some((id, &self.paths[id]))
        })
    }

    /// The best path that is `wanted`.
    pub fn best(&self, wanted: impl Fn(&Path) -> bool) -> Option<PathId> {
        let ids = bits(self.select(|path| !path.is_retired() && wanted(path)));
        ids.min_by_key(|id| self.paths[*id].rank())
    }

    /// The paths that rank above this one.
    pub fn above(&self, id: PathId) -> impl Iterator<Item = &Path> {
        let place = (self.paths[id].rank(), id);
        let paths = self.paths.iter().enumerate();
        paths.filter_map(move |(other, path)| ((path.rank(), other) < place).then_some(path))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Path> {
        self.paths.iter_mut()
    }

    pub fn select(&self, wanted: impl Fn(&Path) -> bool) -> PathSet {
        choice::select(&self.paths, wanted)
    }

    pub fn connected(&self) -> PathSet {
        self.select(|path| path.link().is_some())
    }

    /// Whether any path has had a connection in this epoch.
    pub fn was_reached(&self) -> bool {
        self.paths.iter().any(|path| path.health().was_reached())
    }

    pub fn find(&self, local: u8, remote: u8) -> Option<PathId> {
        self.paths.iter().position(|path| path.joins(local, remote))
    }

    /// Where a status frame goes that concerns no path in particular.
    pub(super) fn status_path(&mut self) -> Option<&mut Path> {
        let primary = self.primary().map(|(id, _)| id);
        let id = primary
            .or_else(|| self.best(Path::is_up))
            .or_else(|| self.best(|path| path.link().is_some()))?;
        Some(&mut self.paths[id])
    }

    /// Whether the path is a standby that a better one, working or in its first dial, covers for.
    pub fn can_spare(&self, id: PathId) -> bool {
        self.paths[id].could_give_way() && self.above(id).any(Path::can_serve)
    }

    /// Where to dial a path, after this many failures.
    pub fn address<'a>(
        &'a self,
        id: PathId,
        local: &ModuleList,
        tries: u32,
    ) -> Option<&'a Address> {
        let path = &self.paths[id];
        let ours = &local.modules[usize::from(path.plan().local)].info;
        let Some(far) = self.far_module(path) else {
            return path.contact(tries);
        };
        let described = |tries| pairing::dial_address(ours, &far.info, tries);
        match path.contact(tries / 2) {
            None => described(tries),
            Some(contact) if tries % 2 == 1 => Some(contact),
            contact => described(tries / 2).or(contact),
        }
    }

    pub fn far_address(&self, id: PathId, local: &ModuleList) -> Option<IpAddr> {
        self.address(id, local, 0).and_then(ip)
    }

    /// Chooses the paths again, and says what the application should hear of it.
    pub(super) fn reroute(
        &mut self,
        now: Time,
        head_start: Duration,
        change: Option<Change>,
    ) -> Option<PathChange> {
        let was_primary = self.first_of(self.choice.nominal);
        let (was_active, was_settled) = (self.choice.nominal, self.choice.settled);
        self.choose(now, head_start);
        let primary = self.primary().map(|(id, _)| id);
        let orphaned = primary.and_then(|_| self.choice.orphaned.take());
        // A drained path comes and goes unreported, except while it is the last resort.
        let change = change.filter(|change| match *change {
            Change::Lost(id, _) => !self.paths[id].is_drained() || was_active & 1 << id != 0,
            Change::Connected(id) | Change::Proven(id) => {
                !(self.paths[id].leave_mut().handle_up() || self.paths[id].is_drained())
            }
        });
        let class = |id: PathId| self.paths[id].class();
        let best = self.best(|path| !path.is_drained());
        let (kind, from, to, cause) = match (change, primary, orphaned) {
            (Some(Change::Lost(id, cause)), ..) => {
                let carried = was_active & 1 << id != 0;
                if carried && primary.is_none() {
                    self.choice.orphaned = Some((id, cause.clone()));
                }
                let to = primary.filter(|_| carried);
                let kind = to.map_or(EventKind::RailDown, |_| EventKind::Failover);
                (kind, Some(id), to, Some(cause))
            }
            (_, Some(to), Some((id, cause))) if to != id => {
                (EventKind::Failover, Some(id), Some(to), Some(cause))
            }
            (Some(Change::Proven(id)), ..) if self.choice.nominal & 1 << id != 0 => {
                (EventKind::Failback, was_primary, Some(id), None)
            }
            (Some(Change::Proven(id)), ..) => (EventKind::RailUp, None, Some(id), None),
            (_, Some(to), _) if !was_settled && best.is_some_and(|it| class(to) > class(it)) => {
                let best = best?;
                let cause = self.paths[best].health().cause().cloned();
                let cause = cause.unwrap_or(Cause::NoAnswer);
                (EventKind::Failover, Some(best), Some(to), Some(cause))
            }
            (Some(Change::Connected(id)), ..)
                if was_primary.is_some_and(|was| class(id) < class(was))
                    && !self.above(id).any(Path::is_drained) =>
            {
                (EventKind::Failback, was_primary, Some(id), None)
            }
            _ => return None,
        };
        let path = from.filter(|_| cause.is_some()).or(to)?;
        let [from, to] = [from, to].map(|id| Some(self.paths[id?].plan().local));
        Some(PathChange {
            kind,
            path,
            from,
            to,
            cause,
            is_own_port: false,
        })
    }

    /// Makes the best tier that is up the active one. The first choice waits `head_start` for a
    /// better transport that is still connecting, so that a race does not decide the route.
    fn choose(&mut self, now: Time, head_start: Duration) {
        // It does not wait for a path whose far module is known to be away.
        for id in 0..self.paths.len() {
            if !self.paths[id].health().was_ever_up() && self.is_suspended_there(&self.paths[id]) {
                self.paths[id].health_mut().set_cause(Cause::Suspended);
            }
        }
        (self.choice.primary, self.choice.active, self.choice.nominal) = (None, 0, 0);
        let active = self.choice.views.choose(&self.paths);
        let (first, paths) = (self.first_of(active), &self.paths);
        let Some((id, best, link)) = first.and_then(|id| Some((id, &paths[id], paths[id].link()?)))
        else {
            self.choice.head_start_ends = None;
            return;
        };
        let is_better = |path: &Path| {
            let ranks_higher = path.class() < best.class() || best.is_drained();
            ranks_higher && path.health().is_hopeful() && !path.is_drained() && !path.is_retired()
        };
        if !self.choice.settled
            && self.paths.iter().any(is_better)
            && now < *self.choice.head_start_ends.get_or_insert(now + head_start)
        {
            return;
        }
        self.choice.active = active;
        self.choice.nominal = Some(self.best_sound(0))
            .filter(|it| *it != 0)
            .unwrap_or(active);
        self.choice.primary = Some((id, link));
        (self.choice.settled, self.choice.head_start_ends) = (true, None);
    }

    /// Each path with what became of it, for an error's text.
    pub fn describe(&self, local: &ModuleList) -> String {
        let describe = |(id, path): (PathId, &Path)| {
            let label = local.modules[usize::from(path.plan().local)].label();
            let address = self.address(id, local, 0).map(Address::to_string);
            let address = address.filter(|text| !text.is_empty());
            let to = address.map_or(String::new(), |address| format!(" to {address}"));
            match path.health().standing() {
                Standing::Down if path.is_drained() && path.health().cause().is_none() => {
                    format!("{label}{to} (drained)")
                }
                Standing::Down => {
                    let cause = path.health().cause().unwrap_or(&Cause::NoAnswer);
                    format!("{label}{to} ({cause})")
                }
                _ => format!("{label}{to} (connected, but silent)"),
            }
        };
        let described: Vec<_> = self.shown().map(describe).collect();
        described.join(", ")
    }

    pub fn status(
        &self,
        local: &ModuleList,
        trouble: impl Fn(PathId) -> Option<Trouble>,
    ) -> Vec<RailStatus> {
        let status = |(id, path): (PathId, &Path)| {
            let (ours, health) = (
                &local.modules[usize::from(path.plan().local)],
                path.health(),
            );
            RailStatus {
                component: ours.component.clone(),
                local: ours.label(),
                remote: self.far_module(path).map(ModuleDescriptor::label),
                remote_address: self.far_address(id, local).map(|it| it.to_string()),
                state: match health.standing() {
                    Standing::Up if self.choice.nominal & 1 << id != 0 => RailState::Active,
                    _ if path.is_drained() => RailState::Drained,
                    Standing::Up if path.record().is_reported() => RailState::Degraded,
                    Standing::Up => RailState::Standby,
                    Standing::Proving => RailState::Proving,
                    Standing::Down if health.cause().is_none() || path.duty() == Duty::Parked => {
                        RailState::Idle
                    }
                    Standing::Down => RailState::Down,
                },
                bytes_sent: path.traffic().sent,
                bytes_received: path.traffic().received,
                bytes_read: path.traffic().read,
                last_fault: health.cause().map(Cause::to_string),
                round_trip: path.gauge().round_trip(),
                bytes_per_second: path.gauge().rate(),
                losses_per_million: path.gauge().losses_per_million(),
                trouble: trouble(id),
                faults: path.faults(),
                alterations: health.alterations(),
            }
        };
        self.shown().map(status).collect()
    }

    /// What each of those rails delivers now.
    pub fn current_rates(&self, now: Time) -> impl Iterator<Item = u64> {
        (self.shown()).map(move |(_, path)| path.gauge().current_rate(now))
    }

    fn shown(&self) -> impl Iterator<Item = (PathId, &Path)> {
        self.ranked().filter(|(_, path)| path.is_shown())
    }
}

impl Index<PathId> for Route {
    type Output = Path;

    fn index(&self, id: PathId) -> &Path {
        &self.paths[id]
    }
}

impl IndexMut<PathId> for Route {
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.paths[id]
    }
}
