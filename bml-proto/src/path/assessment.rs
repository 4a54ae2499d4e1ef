//! Says what is wrong with a path now, and whether one that has never worked was meant to.

use btl_core::{Fault, FaultKind, ModuleInfo, Reach};

use super::cause::Cause;
use super::diagnosis::Sickness;
use super::event::PathId;
use super::rail::{Duty, Path};
use super::route::Route;
use crate::route::address::{Closeness, closeness};
use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};
use crate::time::Time;
use crate::trouble::{End, Trouble, TroubleKind};

/// Dials that cross, or that ask to be dialled back, fail fewer times than this.
const PATIENCE: u32 = 9;
const ALTERED: &str = "bytes were altered on the way";

/// What a path is judged by, besides itself.
#[derive(Clone, Copy)]
pub(crate) struct Assessment<'a> {
    pub route: &'a Route,
    pub local: &'a ModuleList,
    pub now: Time,
    /// Why one of our ports is down, if it is.
    pub port_fault: &'a dyn Fn(u8) -> Option<Fault>,
    /// The peer is known to live. Otherwise its death would explain any outage.
    pub peer_answers: bool,
}

impl Assessment<'_> {
    pub fn trouble(&self, id: PathId) -> Option<Trouble> {
        let path = &self.route[id];
        // Nothing dials a parked path, so its last failure may be long over.
        let is_watched = path.duty() != Duty::Parked || path.link().is_some();
        self.judge(id, is_watched)
    }

    /// Whether the path is kept connected without being asked for.
    pub fn is_dialled(&self, id: PathId) -> bool {
        let path = &self.route[id];
        path.link().is_some() || (path.duty() == Duty::Serving && !path.health().is_resting())
    }

    /// The trouble of a path whose first dial has had ample time, and has not even failed.
    pub fn unanswered(&self, id: PathId) -> Option<Trouble> {
        let health = self.route[id].health();
        let is_short = health
            .cause()
            .is_some_and(|it| it.kind() == FaultKind::Exhausted);
        (self.peer_answers && !health.was_reached() && !is_short)
            .then(|| Trouble::new(TroubleKind::Silent, End::Unknown, Fault::unanswered()))
    }

    /// `is_dialled` says that the path would have come back by itself.
    pub fn judge(&self, id: PathId, is_dialled: bool) -> Option<Trouble> {
        let (path, health) = (&self.route[id], self.route[id].health());
        if !self.is_meant_to_work(id) {
            return None;
        }
        if let Some(down) = self.port_down(path) {
            return Some(down);
        }
        let has_altered = |cause: &Cause| cause.kind() == FaultKind::Corrupt && !path.is_up();
        if health.is_quarantined(self.now) || health.cause().is_some_and(has_altered) {
            return Some(Trouble::new(TroubleKind::Corrupting, End::Unknown, ALTERED));
        }
        let cause = health.cause().filter(|_| self.peer_answers && is_dialled)?;
        match path.is_up() {
            true => (path.record().is_reported().then(|| sickness(cause))).flatten(),
            false => outage(cause, health.was_ever_up() || health.failures() >= PATIENCE),
        }
    }

    fn ours(&self, path: &Path) -> &ModuleDescriptor {
        &self.local.modules[usize::from(path.plan().local)]
    }

    fn port_down(&self, path: &Path) -> Option<Trouble> {
        let absence = |module: &ModuleDescriptor| match &module.state {
            ModuleState::Lost(cause) | ModuleState::Failed(cause) => Some(cause.clone()),
            ModuleState::Away => Some(format!("{} is down or has gone", module.info.name)),
            _ => None,
        };
        let fault = (self.port_fault)(path.plan().local).map(|it| it.to_string());
        let ours = fault.or_else(|| absence(self.ours(path)));
        // The far port may have returned with no way to say so.
        let far = self.route.far_module(path).filter(|_| !path.is_up());
        let down = |end, cause| Trouble::new(TroubleKind::Down, end, cause);
        (ours.map(|cause| down(End::Local, cause)))
            .or_else(|| Some(down(End::Remote, absence(far?)?)))
    }

    /// Rails are planned for every pair of ports that might connect. One that has never done so
    /// is at fault only if the hosts' own set-up says that it should have.
    pub fn is_meant_to_work(&self, id: PathId) -> bool {
        let (route, path) = (self.route, &self.route[id]);
        let (ours, Some(far)) = (self.ours(path), route.far_module(path)) else {
            return false;
        };
        let is_in_service = |it: &ModuleDescriptor| {
            use ModuleState::{Away, Failed, Lost, Up};
            matches!(it.state, Up | Away | Lost(_) | Failed(_))
        };
        if path.is_retired() || path.is_drained() || !is_in_service(ours) || !is_in_service(far) {
            return false;
        } else if path.health().was_reached() {
            return true;
        } else if path.plan().last_resort {
            return false;
        }
        let nearness = |path: &Path| nearness(&self.ours(path).info, &route.far_module(path)?.info);
        if route.far().is_some_and(|far| far.host == self.local.host) {
            // Clones of one machine share its id, and only their addresses tell them apart.
            let differs = |it: &Path| !it.is_host_only() && nearness(it) != Some(Closeness::Equal);
            return !route.ranked().any(|(_, it)| differs(it));
        }
        // Two ports on one subnet may be cabled apart, so each port needs only one partner.
        let at_end = |module: fn(&Path) -> u8| {
            let siblings = || route.ranked().filter(|(_, it)| module(it) == module(path));
            let is_first = siblings().all(|(_, it)| it.rank() >= path.rank());
            let has_worked = siblings().any(|(_, it)| it.health().was_reached());
            (is_first, is_first && !has_worked)
        };
        let ends = [at_end(|it| it.plan().local), at_end(|it| it.plan().remote)];
        let is_needed = ends.iter().any(|(_, is_needed)| *is_needed);
        match (ours.info.reach.min(far.info.reach), nearness(path)) {
            (Reach::Doubtful, _) | (_, None) => false,
            // A port that is left over may lead to some other network.
            (reach, Some(Closeness::Routed)) => {
                reach == Reach::Routed && is_needed && ends.iter().all(|(is_first, _)| *is_first)
            }
            _ => is_needed,
        }
    }
}

fn nearness(ours: &ModuleInfo, far: &ModuleInfo) -> Option<Closeness> {
    let to_far = |own| {
        far.addresses
            .iter()
            .filter_map(move |it| closeness(own, it))
    };
    ours.addresses.iter().flat_map(to_far).min()
}

fn sickness(cause: &Cause) -> Option<Trouble> {
    let kind = match cause {
        Cause::Sick(Sickness::Lossy) => TroubleKind::Lossy,
        // A longer way is no fault.
        Cause::Sick(Sickness::Distant(_)) | Cause::DistantThere => return None,
        _ => TroubleKind::Slow,
    };
    Some(Trouble::new(kind, End::Unknown, cause))
}

/// `persists` says that the cause is more than the usual give and take of a first connection.
fn outage(cause: &Cause, persists: bool) -> Option<Trouble> {
    let of = |kind, cause: &dyn std::fmt::Display| Some(Trouble::new(kind, End::Unknown, cause));
    match cause {
        Cause::Silent | Cause::SilentThere => of(TroubleKind::Silent, &"no answer to probes"),
        Cause::Fault(fault) => match fault.kind() {
            _ if *fault == Fault::unanswered() => of(TroubleKind::Silent, cause),
            FaultKind::Stalled => of(TroubleKind::Silent, cause),
            FaultKind::Exhausted => None,
            FaultKind::Rejected | FaultKind::Interrupted if !persists => None,
            _ => of(TroubleKind::Broken, cause),
        },
        Cause::BrokenThere | Cause::Malformed(_) | Cause::Shut(_) => of(TroubleKind::Broken, cause),
        _ => None,
    }
}
