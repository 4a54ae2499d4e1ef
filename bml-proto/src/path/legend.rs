//! Names paths on the wire.
//!
//! Two ends hear of a new or retired path at different times, so they cannot share ids. A status frame
//! with a set of paths is therefore followed by a legend: the number of the sender's ids, and for
//! each of them its module and then the receiver's. Any padding comes after that.

use super::route::Route;
use crate::bits::bits;
use crate::route::pairing::MAX_RAILS;
use crate::wire::{PathSet, Status};

/// No module has this id.
const RETIRED: [u8; 2] = [u8::MAX; 2];

/// A status frame with its legend, if it needs one.
pub(crate) struct Written {
    bytes: [u8; Status::LEN + 1 + 2 * MAX_RAILS],
    len: usize,
}

impl Written {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

fn map_paths(status: Status, mut map: impl FnMut(PathSet) -> PathSet) -> Status {
    Status {
        signal: status.signal.map_paths(&mut map),
        view: status.view.map_paths(&mut map),
        ..status
    }
}

pub(crate) fn write(status: Status, route: &Route) -> Written {
    let (mut bytes, mut len) = ([0; _], Status::LEN);
    bytes[..len].copy_from_slice(&status.to_bytes());
    if map_paths(status, |_| 0) != status {
        (bytes[len], len) = (route.len() as u8, len + 1);
        for path in route.iter() {
            bytes[len..len + 2].copy_from_slice(&match path.is_retired() {
                true => RETIRED,
                false => [path.plan().local, path.plan().remote],
            });
            len += 2;
        }
    }
    Written { bytes, len }
}

/// A peer's status with our ids, given all of its frame. Paths that we do not have are left out.
pub(crate) fn read(status: Status, frame: &[u8], route: &Route) -> Status {
    let ours = |theirs: usize| {
        let (count, legend) = frame.get(Status::LEN..)?.split_first()?;
        let [remote, local] = *legend
            .as_chunks()
            .0
            .get(..usize::from(*count))?
            .get(theirs)?;
        route.find(local, remote)
    };
    map_paths(status, |set| {
        (bits(set).filter_map(ours)).fold(0, |set, id| set | 1 << id)
    })
}

#[cfg(test)]
mod tests {
    use btl_core::EndpointId;
    use fastrand::Rng;

    use super::*;
    use crate::path::Plan;
    use crate::route::fixtures::{module_list, tcp};
    use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};
    use crate::route::pairing::{self, MAX_RAILS};
    use crate::wire::{Credit, Signal, View};

    /// One endpoint's lists, as its modules come and go.
    fn history(rng: &mut Rng, host: u32) -> Vec<ModuleList> {
        let first = module_list(host, [tcp("eth0", &format!("10.0.0.{host}/24"))]);
        let next = |list: &ModuleList| {
            let mut list = list.clone();
            list.revision += 1;
            let module = ModuleDescriptor {
                since: list.revision,
                ..tcp("late", &format!("10.{}.0.{host}/24", rng.u8(..4)))
            };
            match list.modules.get_mut(rng.usize(1..8)) {
                Some(old) if old.state == ModuleState::Retired => *old = module,
                Some(old) => old.state = ModuleState::Retired,
                None => list.modules.push(module),
            }
            Some(list)
        };
        std::iter::successors(Some(first), next).take(40).collect()
    }

    /// Has one end plan from these lists, and checks that the paths which stay keep their ids.
    fn follow(route: &mut Route, end: usize, local: &ModuleList, far: &ModuleList) {
        let id = |end: usize| EndpointId::new(end as u64);
        let rails = pairing::plan((id(end), local), (id(1 - end), far));
        let plan = Plan::new(rails, local, far.clone());
        if route.far().is_none() {
            return drop(route.plan(plan, local));
        }
        let stay = route.select(|path| plan.has(path));
        let before = Vec::from_iter(bits(stay).map(|id| route[id].plan()));
        bits(route.select(|_| true) & !stay).for_each(|id| route.retire(id));
        route.replan(plan);
        let ids = before.iter().map(|it| route.find(it.local, it.remote));
        assert!(ids.eq(bits(stay).map(Some)) && route.len() <= MAX_RAILS);
    }

    #[test]
    fn both_ends_mean_the_same_path_whichever_revisions_they_have_seen() {
        let mut renumbered = 0;
        for seed in 0..100 {
            let mut rng = Rng::with_seed(seed);
            let lists = [1, 2].map(|host| history(&mut rng, host));
            let (mut routes, mut seen) = (<[Route; 2]>::default(), [[0; 2]; 2]);
            while seen != [[39; 2]; 2] {
                let (end, of) = (rng.usize(..2), rng.usize(..2));
                seen[end][of] = (seen[end][of] + rng.usize(..4)).min(39);
                let [local, far] = [end, 1 - end].map(|it| &lists[it][seen[end][it]]);
                follow(&mut routes[end], end, local, far);
                let (sender, receiver) = (&routes[end], &routes[1 - end]);
                for (id, path) in sender.ranked() {
                    let pong = |heard| Status {
                        ack: 0,
                        grant: Credit::INITIAL,
                        signal: Signal::Pong { probe: 0, heard },
                        view: View::default(),
                        peers: 1,
                    };
                    let there = receiver.find(path.plan().remote, path.plan().local);
                    let got = read(
                        pong(1 << id),
                        write(pong(1 << id), sender).bytes(),
                        receiver,
                    );
                    assert_eq!(got, pong(there.map_or(0, |it| 1 << it)), "seed {seed}");
                    renumbered += usize::from(there.is_some_and(|it| it != id));
                }
            }
            let ours = routes[0].ranked().map(|(_, it)| it.plan().mirrored());
            assert!(
                ours.eq(routes[1].ranked().map(|(_, it)| it.plan())),
                "seed {seed}"
            );
        }
        assert!(renumbered > 0, "the two ends never had different ids");
    }
}
