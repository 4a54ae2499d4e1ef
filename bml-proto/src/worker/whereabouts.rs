//! Finds the unused peers that would look for this endpoint where it no longer is, and has them called.

use std::collections::BTreeMap;
use std::time::Duration;

use btl_core::Address;

use crate::card::{Card, Published};
use crate::introductions::Calls;
use crate::route::module_list::{ModuleState, Service};
use crate::shared::Shared;
use crate::time::Time;
use crate::transports::Transports;

/// A port that is down is taken to be coming back for this long.
const BRIEF_OUTAGE: Duration = Duration::from_secs(10);
/// The first card is remembered, and the latest others.
const MOST_CARDS: usize = 4;

#[derive(Default)]
pub(super) struct Whereabouts {
    cards: Vec<Published>,
    /// Since when each module has been down.
    down: BTreeMap<u8, Time>,
    /// Those of the cards' addresses that we have left, while another works.
    left: Vec<(u8, Address)>,
    /// The revision in which the peers were last looked at.
    revision: u32,
}

impl Whereabouts {
    /// Peers may hold a card with these addresses.
    pub fn note_card(&mut self, card: Published) {
        if !self.cards.contains(&card) {
            if self.cards.len() == MOST_CARDS {
                self.cards.remove(1);
            }
            self.cards.push(card);
        }
    }

    /// Follows a survey. Returns when an outage will have lasted long enough to look again.
    pub fn review(&mut self, transports: &Transports, shared: &mut Shared) -> Option<Time> {
        let (local, now) = (&shared.local, shared.now);
        let works = |id| transports.is_open(id) && transports.port_fault(id).is_none();
        // A suspended module comes back where it was.
        let down =
            (local.usable()).filter(|(id, it)| !works(*id) && it.state != ModuleState::Suspended);
        self.down =
            BTreeMap::from_iter(down.map(|(id, _)| (id, *self.down.get(&id).unwrap_or(&now))));
        let brief = BRIEF_OUTAGE.min(shared.settings.peer_timeout / 8);
        let is_in_place = |id: u8, address: &Address| {
            local.usable().any(|(at, it)| {
                at == id && it.listens_at(address) && it.service != Service::Drained
            }) && self.down.get(&id).is_none_or(|since| now < *since + brief)
        };
        let can_call = local
            .usable()
            .any(|(id, it)| works(id) && !it.info.host_only);
        let published = self.cards.iter().flat_map(Published::addresses);
        let left = published.filter(|(id, address)| can_call && !is_in_place(*id, address));
        let left = Vec::from_iter(left.map(|(id, address)| (id, address.clone())));
        if left != self.left || (!left.is_empty() && self.revision != local.revision) {
            (self.left, self.revision) = (left, local.revision);
            shared.introductions.calls = Calls::default();
            for peer in shared.names.added() {
                self.call_if_misled(peer, shared);
            }
        }
        let ends = self.down.values().map(|since| *since + brief);
        ends.filter(|end| now < *end).min()
    }

    /// Whether the holder of one of our cards would look for us only at modules that are being drained.
    pub fn depends_on(&self, far: &Card, shared: &Shared) -> bool {
        let has_left = |id: u8, address: &Address| {
            shared.local.modules[usize::from(id)].service != Service::Normal
                || self.left.contains(&(id, address.clone()))
        };
        far.host() != shared.local.host && self.cards.iter().any(|it| it.misleads(far, has_left))
    }

    /// Has a peer on another host called, if only a handshake can tell it where we are now. True if so.
    pub fn call_if_misled(&self, peer: u32, shared: &mut Shared) -> bool {
        if self.left.is_empty() {
            return false;
        }
        let has_left = |id, address: &Address| self.left.contains(&(id, address.clone()));
        let is_misled = shared.names.card(peer).is_some_and(|far| {
            far.host() != shared.local.host
                && self.cards.iter().any(|it| it.misleads(&far, has_left))
        });
        if is_misled {
            shared.introductions.calls.add(peer);
        }
        is_misled
    }
}
