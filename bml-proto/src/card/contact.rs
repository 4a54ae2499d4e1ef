//! Which of an endpoint's addresses to dial first, and from which module.

use std::cmp::Reverse;

use btl_core::{Address, Host};

use super::entry::{self, Entry};
use crate::route::address::{Closeness, closeness, ip, is_loopback};
use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};

/// One way to make the first connection to an endpoint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contact {
    /// The module to dial from.
    pub local: u8,
    /// The module that listens at `address`.
    pub remote: u8,
    /// Where to dial.
    pub address: Address,
}

impl Contact {
    /// Whether these modules of the endpoint's say the same.
    pub(crate) fn is_in(&self, far: &ModuleList) -> bool {
        (far.modules.get(usize::from(self.remote))).is_some_and(|it| it.listens_at(&self.address))
    }
}

/// Which module dials an address that is on no subnet of this host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Routed {
    /// The one with the listener's id. On hosts that are built alike, it is cabled alike.
    Twin,
    /// The first, which is the likeliest to have a route.
    First,
}

/// The entries that `local` can dial on `host`, best first, each with the module to use.
pub(super) fn among(
    entries: Vec<Entry>,
    host: Host,
    local: &ModuleList,
    routed: Routed,
) -> Vec<Contact> {
    let same_host = host == local.host;
    // Two hosts can have one id, so an address that is not ours is dialled as another host's.
    let dialler = |entry: &Entry| {
        let may_be_far = match ip(&entry.address) {
            Some(_) => local.can_dial_elsewhere(&entry.address),
            None => !same_host,
        };
        let across = may_be_far.then(|| best_dialler(entry, local, false, routed));
        (across.flatten())
            .or_else(|| same_host.then(|| best_dialler(entry, local, true, routed))?)
    };
    let mut found: Vec<_> = entries
        .into_iter()
        .filter_map(|entry| Some((dialler(&entry)?, entry)))
        .collect();

    // Within a host, a component that can use loopback needs none of its other addresses.
    let over_loopback = |(dialler, entry): &(BestModule<'_>, Entry)| {
        dialler.module.info.host_only && is_loopback(&entry.address)
    };
    let served: Vec<u8> = (found.iter().filter(|found| over_loopback(found)))
        .map(|(_, entry)| entry.tag)
        .collect();
    found.retain(|found| {
        over_loopback(found) || !found.0.within_host || !served.contains(&found.1.tag)
    });
    found.sort_by_key(|(dialler, _)| {
        let exclusivity = dialler.module.info.ranking.exclusivity;
        (Reverse(exclusivity), dialler.closeness)
    });
    found
        .into_iter()
        .map(|(dialler, entry)| Contact {
            local: dialler.id,
            remote: entry.module,
            address: entry.address,
        })
        .collect()
}

/// The local module that is best placed to dial one of a card's addresses.
struct BestModule<'a> {
    id: u8,
    module: &'a ModuleDescriptor,
    closeness: Closeness,
    within_host: bool,
}

fn best_dialler<'a>(
    entry: &Entry,
    local: &'a ModuleList,
    same_host: bool,
    routed: Routed,
) -> Option<BestModule<'a>> {
    local
        .usable()
        .filter(|(_, module)| same_host || !module.info.host_only)
        .filter_map(|(id, module)| {
            let closeness = (module.info.addresses.iter())
                .filter(|own| entry::tag(module, own) == entry.tag)
                .filter(|own| same_host || !is_loopback(own))
                .filter_map(|own| closeness(own, &entry.address))
                .min()?;
            Some(BestModule {
                id,
                module,
                closeness,
                within_host: same_host,
            })
        })
        .min_by_key(|dialler| {
            let down = dialler.module.state != ModuleState::Up;
            let seeks_twin = routed == Routed::Twin || dialler.closeness != Closeness::Routed;
            (
                down,
                dialler.closeness,
                seeks_twin && dialler.id != entry.module,
            )
        })
}
