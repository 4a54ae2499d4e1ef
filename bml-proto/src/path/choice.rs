//! Which of a peer's working paths carry traffic.

use super::rail::Path;
use crate::wire::{PathSet, View, precedes};

/// What each end has found out about the paths. Traffic avoids a path that either one bypasses, so
/// that both use the same primary.
#[derive(Debug, Default)]
pub(super) struct Views {
    pub ours: View,
    pub theirs: View,
}

impl Views {
    /// What ours should now be, but for its version.
    pub fn found(&self, paths: &[Path]) -> View {
        View {
            bypassed: select(paths, |it| it.record().is_bypassed()),
            degraded: select(paths, |it| it.record().sickness().is_some()),
            longer: select(paths, |it| it.record().is_longer()),
            lossy: select(paths, |it| it.is_up() && it.gauge().is_lossy()),
            ..self.ours
        }
    }

    /// Brings ours up to date. True if the peer must be told.
    pub fn review(&mut self, paths: &[Path]) -> bool {
        let found = self.found(paths);
        let changed = found != self.ours;
        let version = found.version.wrapping_add(changed.into());
        self.ours = View { version, ..found };
        changed
    }

    /// Status frames overtake each other across paths. The same view reads differently once we
    /// have a path that it names.
    pub fn is_news(&self, theirs: View) -> bool {
        theirs != self.theirs && !precedes(theirs.version, self.theirs.version)
    }

    pub fn avoided(&self) -> PathSet {
        self.ours.bypassed | self.theirs.bypassed
    }

    pub fn degraded(&self) -> PathSet {
        self.ours.degraded | self.theirs.degraded
    }

    pub fn longer(&self) -> PathSet {
        self.ours.longer | self.theirs.longer
    }

    pub fn lossy(&self) -> PathSet {
        self.ours.lossy | self.theirs.lossy
    }

    /// The paths that are to carry traffic. A poor path is used if there is no better, and then a
    /// drained one. That is the same single one at both ends, so that two drains cannot close all.
    pub fn choose(&self, paths: &[Path]) -> PathSet {
        let tiers =
            [self.avoided(), self.ours.bypassed, 0].map(|shunned| best_tier(paths, shunned));
        tiers.into_iter().find(|set| *set != 0).unwrap_or_else(|| {
            let up = crate::bits::bits(select(paths, Path::is_up));
            up.min_by_key(|id| paths[*id].rank())
                .map_or(0, |id| 1 << id)
        })
    }
}

/// The paths of the best tier that is up, as many as their transport wants, leaving out those that are drained or `shunned`.
pub(super) fn best_tier(paths: &[Path], shunned: PathSet) -> PathSet {
    let usable = select(paths, |it| it.is_up() && !it.is_drained()) & !shunned;
    let tiers = crate::bits::bits(usable).map(|id| paths[id].plan().tier);
    let best = tiers.min();
    let tier = usable & select(paths, |path| Some(path.plan().tier) == best);
    let is_among_the_best = |path: &Path| {
        let better = tier & select(paths, |it| it.rank() < path.rank());
        better.count_ones() < path.limits().most_rails.into()
    };
    match crate::bits::bits(tier)
        .all(|id| tier.count_ones() <= paths[id].limits().most_rails.into())
    {
        true => tier,
        false => tier & select(paths, is_among_the_best),
    }
}

pub(super) fn select(paths: &[Path], wanted: impl Fn(&Path) -> bool) -> PathSet {
    let paths = paths.iter().enumerate();
    paths.fold(0, |set, (id, path)| set | PathSet::from(wanted(path)) << id)
}
