//! A peer's paths in their agreed order, and the choice of those that carry traffic.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use btl_core::wireup::Link;
use btl_core::{Address, Limits};

use super::cause::Cause;
use super::event::{PathChange, PathId};
use super::health::{Health, Standing};
use super::rail::Path;
use crate::card::Card;
use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};
use crate::route::pairing::{self, RailPlan};
use crate::status::{EventKind, RailState, RailStatus};
use crate::time::Time;
use crate::wire::{MIN_WINDOW, PathSet};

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
    /// A primary has been chosen at least once.
    settled: bool,
    head_start_ends: Option<Time>,
    /// The active path that was lost when no other could take over, and why.
    orphaned: Option<(PathId, Cause)>,
}

pub(crate) struct Route {
    /// Best first.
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
    /// Makes paths of the addresses in a card, to serve until the peer has described its modules.
    pub(super) fn plan_contacts(&mut self, card: &Card, local: &ModuleList) {
        let contacts = card.first_contacts(local).into_iter();
        for contact in contacts.take(pairing::MAX_RAILS) {
            let plan = RailPlan {
                local: contact.local,
                remote: contact.remote,
                tier: 0,
            };
            if self.find(plan.local, plan.remote).is_none() {
                let info = &local.modules[usize::from(plan.local)].info;
                (self.paths).push(Path::new(plan, info, Some(contact.address)));
            }
        }
    }

    /// Fixes the paths, keeping the health of those that stay. Returns the others.
    pub(super) fn plan(
        &mut self,
        plans: Vec<RailPlan>,
        local: &ModuleList,
        far: ModuleList,
    ) -> Vec<Path> {
        let mut old = std::mem::take(&mut self.paths);
        let mut components: Vec<&str> = Vec::new();
        self.paths.reserve_exact(plans.len());
        for plan in plans {
            let ours = &local.modules[usize::from(plan.local)];
            let known = components.iter().position(|name| *name == ours.component);
            let class = known.unwrap_or_else(|| {
                components.push(&ours.component);
                components.len() - 1
            });
            let theirs = &far.modules[usize::from(plan.remote)];
            let mut path = Path::agreed(plan, class as u8, &ours.info, &theirs.info);
            if let Some(at) = old.iter().position(|it| it.joins(plan.local, plan.remote)) {
                std::mem::swap(path.health_mut(), old.swap_remove(at).health_mut());
            }
            self.paths.push(path);
        }
        self.window = local.replay_limit.min(far.replay_limit).max(MIN_WINDOW);
        let frames = self.paths.iter().map(|path| path.limits().max_frame);
        self.max_frame = frames.fold(self.window / 4, u32::min) as usize;
        self.far = Some(far);
        old
    }

    /// Takes a later description of the peer's modules. Returns the paths whose far ends are back.
    pub(super) fn revise(&mut self, far: ModuleList) -> PathSet {
        let returned = self.select(|path| {
            let is = &far.modules[usize::from(path.plan().remote)];
            let changed = |was: &ModuleDescriptor| {
                was.state != is.state || was.info.addresses != is.info.addresses
            };
            is.state == ModuleState::Up && self.far_module(path).is_some_and(changed)
        });
        self.far = Some(far);
        returned
    }

    /// Forgets what an epoch has learned. No path may have a connection.
    pub(super) fn reset(&mut self) {
        self.choice = Choice::default();
        (self.paths.iter_mut()).for_each(|path| *path.health_mut() = Health::default());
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
        let path = self.paths.get(self.primary().map_or(0, |(id, _)| id));
        let limit = path.map_or(0, |path| path.limits().eager_limit as usize);
        limit.saturating_sub(EAGER_HEADER)
    }

    pub fn primary(&self) -> Option<(PathId, Link)> {
        self.choice.primary
    }

    pub fn active(&self) -> PathSet {
        self.choice.active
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

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Path> {
        self.paths.iter_mut()
    }

    pub fn select(&self, wanted: impl Fn(&Path) -> bool) -> PathSet {
        let paths = self.paths.iter().enumerate();
        paths.fold(0, |set, (id, path)| set | PathSet::from(wanted(path)) << id)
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
        let up = self.paths.iter().position(Path::is_up);
        let id = up.or_else(|| self.paths.iter().position(|path| path.link().is_some()))?;
        Some(&mut self.paths[id])
    }

    /// Whether the path is a standby that a better one, working or in its first dial, covers for.
    pub fn can_spare(&self, id: PathId) -> bool {
        self.paths[id].could_give_way() && self.paths[..id].iter().any(Path::can_serve)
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
        let descriptor = |far: &'a ModuleDescriptor| pairing::dial_address(ours, &far.info, tries);
        self.far_module(path)
            .and_then(descriptor)
            .or(path.contact())
    }

    /// Chooses the paths again, and says what the application should hear of it.
    pub(super) fn reroute(
        &mut self,
        now: Time,
        head_start: Duration,
        change: Option<Change>,
    ) -> Option<PathChange> {
        let was_primary = self.primary().map(|(id, _)| id);
        let (was_active, was_settled) = (self.choice.active, self.choice.settled);
        self.choose(now, head_start);
        let primary = self.primary().map(|(id, _)| id);
        let orphaned = primary.and_then(|_| self.choice.orphaned.take());
        let class = |id: PathId| self.paths[id].class();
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
            (Some(Change::Proven(id)), ..) if self.choice.active & 1 << id != 0 => {
                (EventKind::Failback, was_primary, Some(id), None)
            }
            (Some(Change::Proven(id)), ..) => (EventKind::RailUp, None, Some(id), None),
            (_, Some(to), _) if !was_settled && class(to) > 0 => {
                let cause = self.paths[0].health().cause().cloned();
                let cause = cause.unwrap_or(Cause::NoAnswer);
                (EventKind::Failover, Some(0), Some(to), Some(cause))
            }
            (Some(Change::Connected(id)), ..)
                if was_primary.is_some_and(|was| class(id) < class(was)) =>
            {
                (EventKind::Failback, was_primary, Some(id), None)
            }
            _ => return None,
        };
        let [from, to] = [from, to].map(|id| Some(self.paths[id?].plan().local));
        Some(PathChange {
            kind,
            from,
            to,
            cause,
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
        (self.choice.primary, self.choice.active) = (None, 0);
        let mut up = self.paths.iter().enumerate().filter(|(_, it)| it.is_up());
        let Some((id, best, link)) = up.find_map(|(id, it)| Some((id, it, it.link()?))) else {
            self.choice.head_start_ends = None;
            return;
        };
        let is_better = |path: &Path| path.class() < best.class() && path.health().is_hopeful();
        if !self.choice.settled
            && self.paths.iter().any(is_better)
            && now < *self.choice.head_start_ends.get_or_insert(now + head_start)
        {
            return;
        }
        self.choice.active = self.select(|it| it.is_up() && it.plan().tier == best.plan().tier);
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
                Standing::Down => {
                    let cause = path.health().cause().unwrap_or(&Cause::NoAnswer);
                    format!("{label}{to} ({cause})")
                }
                _ => format!("{label}{to} (connected, but silent)"),
            }
        };
        let described: Vec<_> = self.paths.iter().enumerate().map(describe).collect();
        described.join(", ")
    }

    pub fn status(&self, local: &ModuleList) -> Vec<RailStatus> {
        let status = |(id, path): (PathId, &Path)| {
            let (ours, health) = (
                &local.modules[usize::from(path.plan().local)],
                path.health(),
            );
            RailStatus {
                component: ours.component.clone(),
                local: ours.label(),
                remote: self.far_module(path).map(ModuleDescriptor::label),
                state: match health.standing() {
                    Standing::Up if self.choice.active & 1 << id != 0 => RailState::Active,
                    Standing::Up => RailState::Standby,
                    Standing::Proving => RailState::Proving,
                    Standing::Down if health.cause().is_none() => RailState::Idle,
                    Standing::Down => RailState::Down,
                },
                bytes_sent: path.traffic().sent,
                bytes_received: path.traffic().received,
                bytes_read: path.traffic().read,
                last_fault: health.cause().map(Cause::to_string),
            }
        };
        self.paths.iter().enumerate().map(status).collect()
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
