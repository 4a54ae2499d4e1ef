//! When descriptors are short, standbys give way to the rails that peers cannot do without.
//!
//! A standby that gave way is no fault, so neither end reports it. It is dialled again when it is
//! needed, or later when there is room.

use btl_core::Fault;

use super::Engine;
use super::rails::{Rail, Route};
use crate::channel::frame::Signal;
use crate::health::Time;

/// Standbys leave this many descriptors free, for the next peers and for the program.
const RESERVE: usize = 8;
/// By this many failures in a row, any standby that gave way has been closed.
const FAILURES_TO_WARN: u32 = 3;

/// Why descriptors are to be freed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Reserve,
    /// This rail of this peer has just connected, and the peer may have lost the better ones.
    ReserveSparing(u32, usize),
    /// A call has failed. Even a busy rail goes, though its peer may then report it as broken.
    Now,
}

impl Rail {
    /// Whether a notice on it might wait behind other bytes, and be lost with them.
    fn is_busy(&self) -> bool {
        self.keeps || self.blocked.control || !self.serving.is_empty() || !self.chunks.is_empty()
    }

    /// Shared memory is never the worse rail, and RDMA's connections share their descriptors.
    fn could_give_way(&self) -> bool {
        !self.limits.polls_memory
    }
}

impl Route {
    /// Whether a better rail works, or is in a first dial.
    pub(super) fn can_spare(&self, index: usize) -> bool {
        let serves = |rail: &Rail| rail.is_up() || rail.health.is_in_first_dial();
        self.rails[index].could_give_way() && self.rails[..index].iter().any(serves)
    }
}

impl Engine {
    pub(super) fn lacks_descriptors(&self) -> bool {
        self.modules.environment.free_descriptors(RESERVE) < RESERVE
    }

    /// Makes room for a dial that is due. False if it is a standby's, and should not be made.
    pub(super) fn admit_dial(&mut self, peer: u32, index: usize, now: Time) -> bool {
        let route = &mut self.peers[peer].route;
        let rail = &route.rails[index];
        let optional = route.can_spare(index) && rail.link.is_none() && !rail.health.roused;
        if optional && self.lacks_descriptors() {
            self.rest_rail(peer, index, now);
            return false;
        }
        self.free_descriptors(Need::Reserve);
        true
    }

    /// A dial has failed for want of a descriptor. True if the rail can do without.
    pub(super) fn handle_shortage(
        &mut self,
        peer: u32,
        index: usize,
        fault: &Fault,
        now: Time,
    ) -> bool {
        let route = &self.peers[peer].route;
        let rail = &route.rails[index];
        let lasts = rail.health.failures >= FAILURES_TO_WARN;
        let optional = route.can_spare(index) && rail.link.is_none();
        if optional && (lasts || !rail.health.roused) {
            self.rest_rail(peer, index, now);
            return true;
        }
        if lasts && route.lane.is_none() {
            self.report_shortage(peer, index, fault);
        }
        self.free_descriptors(Need::Now);
        false
    }

    /// Closes standbys until the reserve is free.
    pub(super) fn free_descriptors(&mut self, need: Need) {
        let wanted = RESERVE - self.modules.environment.free_descriptors(RESERVE);
        if wanted == 0 {
            return;
        }
        let mut standbys = Vec::new();
        for &peer in &self.peers.live {
            let route = &self.peers[peer].route;
            let first = route.lane.map_or(usize::MAX, |lane| usize::from(lane.rail));
            for (index, rail) in route.rails.iter().enumerate() {
                let holds_one = rail.link.is_some() && rail.could_give_way();
                let spared = need == Need::ReserveSparing(peer, index)
                    || (rail.is_busy() && need != Need::Now);
                if index > first && holds_one && !spared {
                    standbys.push((rail.is_busy(), route.active & 1 << index != 0, peer, index));
                }
            }
        }
        // Those that share large messages go last.
        standbys.sort_unstable();
        for (.., peer, index) in standbys.into_iter().take(wanted) {
            self.signal_ahead(peer, index, Signal::GivingWay);
            self.give_way(peer, index);
        }
    }

    /// Closes a rail that one of its ends has no descriptor for.
    pub(super) fn give_way(&mut self, peer: u32, index: usize) {
        let now = self.now();
        self.disconnect(peer, index);
        self.rest_rail(peer, index, now);
        self.reroute(peer, None);
    }

    fn rest_rail(&mut self, peer: u32, index: usize, now: Time) {
        let remote = &mut self.peers[peer];
        let rail = &mut remote.route.rails[index];
        rail.health.rest(now);
        self.wireup.cancel_dial(rail.id(remote.id));
        self.tick_by(now);
    }
}
