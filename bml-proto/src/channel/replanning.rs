//! Brings a peer's paths into line when either end's modules change.

use super::Channel;
use super::modules::{plan, read_news};
use crate::bits::bits;
use crate::card::Card;
use crate::route::module_list::ModuleList;
use crate::shared::Shared;
use crate::wire::Malformed;

/// Takes in the peer's description of its modules.
pub fn handle_news(
    channel: &mut Channel,
    bytes: &[u8],
    shared: &mut Shared,
) -> Result<(), Malformed> {
    if let Some(far) = read_news(bytes, channel.route().far())? {
        shared.names.note_modules(channel.peer(), &far);
        replan(channel, far, shared);
    }
    Ok(())
}

/// Plans the paths again, since our modules have changed.
pub fn follow_own(channel: &mut Channel, shared: &mut Shared) {
    if let Some(far) = channel.route().far() {
        replan(channel, far.clone(), shared);
    } else if let Some(card) = shared
        .names
        .card(channel.peer())
        .filter(|_| !channel.is_self())
    {
        let contacts = channel.interest.contacts(&card, &shared.local);
        channel.with_paths(shared, |paths, cx| paths.replan_contacts(contacts, cx));
    }
}

/// Our modules that lead to a peer which has not been met, as far as the rank table or its card shows.
pub fn ways_to(peer: u32, card: &Card, shared: &Shared) -> Vec<u8> {
    match shared.names.job_of(peer) {
        Some(job) => {
            let rails = job.replan(&shared.local, peer, &job.module_list(peer));
            rails.into_iter().map(|it| it.local).collect()
        }
        None => (card.first_contacts(&shared.local).iter())
            .map(|it| it.local)
            .collect(),
    }
}

fn replan(channel: &mut Channel, far: ModuleList, shared: &mut Shared) {
    let plan = plan(channel.peer(), far, shared);
    if channel.route().far().is_none() {
        channel.interest.former = None;
        return channel
            .connection_mut()
            .paths_mut()
            .plan(plan, &shared.local);
    }
    // The protocols must be done with a path before its id goes to another.
    for id in bits(
        channel
            .route()
            .select(|it| it.link().is_some() && !plan.has(it)),
    ) {
        channel.give_way(id, shared);
        channel.settle(shared);
    }
    channel.with_paths(shared, |paths, cx| paths.replan(plan, cx));
}
