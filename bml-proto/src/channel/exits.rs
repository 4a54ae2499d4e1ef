//! Finds the paths whose packets the host routes out of another module's port, as it does when two
//! interfaces have one default route between them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::bits::bits;
use crate::path::Route;
use crate::route::address::{Closeness, closeness, ip};
use crate::shared::Shared;
use crate::wire::PathSet;

/// So many questions are put to the system in one poll, which must not hold up the job.
const QUESTIONS_PER_POLL: u32 = 8;

#[derive(Default)]
pub(crate) struct Exits {
    /// The interface for each pair of addresses.
    known: BTreeMap<(IpAddr, IpAddr), Option<String>>,
    asked: u32,
}

impl Exits {
    pub fn begin_poll(&mut self) {
        self.asked = 0;
    }

    /// The connected paths that leave by a port of these modules, or `None` if that must wait for
    /// another poll.
    pub fn misrouted(&mut self, route: &Route, modules: u32, shared: &Shared) -> Option<PathSet> {
        let (local, mut misrouted) = (&shared.local, 0);
        for id in bits(route.connected() & !route.select(|it| it.depends_on(modules))) {
            let ours = &local.modules[usize::from(route[id].plan().local)];
            let Some(pair) = route.address(id, local, 0).and_then(|far| {
                let each = ours.info.addresses.iter();
                let (nearness, own) = each
                    .filter_map(|own| Some((closeness(own, far)?, own)))
                    .min_by_key(|it| it.0)?;
                ip(own)
                    .zip(ip(far))
                    .filter(|_| nearness == Closeness::Routed)
            }) else {
                continue;
            };
            if !self.known.contains_key(&pair) {
                self.asked += 1;
                (self.asked <= QUESTIONS_PER_POLL).then_some(())?;
                self.known
                    .insert(pair, shared.environment.exit_for(pair.0, pair.1));
            }
            let mut ports = bits(modules).map(|it| &local.modules[it]);
            let exit = self.known[&pair].as_ref();
            let is_misrouted =
                ports.any(|it| it.component == ours.component && Some(&it.info.name) == exit);
            misrouted |= PathSet::from(is_misrouted) << id;
        }
        Some(misrouted)
    }
}
