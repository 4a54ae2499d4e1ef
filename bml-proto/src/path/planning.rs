//! Turns a pairing of modules into paths, and brings a peer's paths into line with a later one.

use super::rail::Path;
use crate::route::address::{Closeness, closeness};
use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};
use crate::route::pairing::RailPlan;
use crate::wire::PathSet;

/// The paths that two module lists give.
pub(crate) struct Plan {
    /// Best first.
    paths: Vec<Path>,
    far: ModuleList,
}

impl Plan {
    pub fn new(rails: Vec<RailPlan>, local: &ModuleList, far: ModuleList) -> Self {
        let mut classes: Vec<(&str, bool)> = Vec::new();
        let path = |(plan, rank): (RailPlan, u8)| {
            let ours = &local.modules[usize::from(plan.local)];
            let key = (ours.component.as_str(), plan.last_resort);
            let class = classes.iter().position(|it| *it == key).unwrap_or_else(|| {
                classes.push(key);
                classes.len() - 1
            });
            let theirs = &far.modules[usize::from(plan.remote)];
            let mut path = Path::agreed(plan, (rank, class as u8), ours, theirs);
            // Without rules that say otherwise, each host sends a crossed pair's packets out of its
            // port on the subnet that they are for. Such a pair is no way round that port.
            if plan.last_resort {
                for (id, module) in neighbours_of(theirs, local) {
                    path.leave_mut().add_detour(id);
                    path.leave_mut().depend_on(module.service);
                }
                neighbours_of(ours, &far)
                    .for_each(|(_, it)| path.leave_mut().depend_on(it.service));
            }
            path
        };
        let paths = rails.into_iter().zip(0..).map(path).collect();
        Self { paths, far }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.iter().any(|it| it.is_same(path))
    }

    /// Whether the path's far module works, and did not before or was elsewhere.
    pub(super) fn brings_back(&self, path: &Path, was: &ModuleDescriptor) -> bool {
        let is = &self.far.modules[usize::from(path.plan().remote)];
        is.state == ModuleState::Up
            && (was.state != is.state || was.info.addresses != is.info.addresses)
    }

    pub(super) fn revision(&self) -> u32 {
        self.far.revision
    }

    /// Replaces provisional paths, none of which has a connection. Those that stay keep their health,
    /// and the others are returned with the peer's modules.
    pub(super) fn replace(self, paths: &mut Vec<Path>) -> (Vec<Path>, ModuleList) {
        let mut old = std::mem::replace(paths, self.paths);
        for path in paths {
            let plan = path.plan();
            if let Some(at) = old.iter().position(|it| it.joins(plan.local, plan.remote)) {
                std::mem::swap(path.health_mut(), old.swap_remove(at).health_mut());
            }
        }
        (old, self.far)
    }

    /// Amends paths that may be in use, once those that it lacks are retired. Each keeps its id.
    /// Returns the new ones, and the peer's modules.
    pub(super) fn amend(self, paths: &mut Vec<Path>) -> (PathSet, ModuleList) {
        let mut added = 0;
        for planned in self.paths {
            if let Some(path) = paths.iter_mut().find(|it| it.is_same(&planned)) {
                path.follow(&planned);
            } else if let Some(id) = paths.iter().position(Path::is_retired) {
                (paths[id], added) = (planned, added | 1 << id);
            } else {
                added |= 1 << paths.len();
                paths.push(planned);
            }
        }
        (added, self.far)
    }
}

/// The modules in the list that are of this one's transport, and on a subnet of its.
fn neighbours_of<'a>(
    module: &'a ModuleDescriptor,
    list: &'a ModuleList,
) -> impl Iterator<Item = (u8, &'a ModuleDescriptor)> {
    let is_near = |address| {
        (module.info.addresses.iter()).any(|it| closeness(it, address) == Some(Closeness::Subnet))
    };
    (list.usable()).filter(move |(_, it)| {
        it.component == module.component && it.info.addresses.iter().any(is_near)
    })
}
