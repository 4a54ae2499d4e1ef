//! An endpoint's contact data, small enough for any runtime's address exchange.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0 | Version |
//! | 1..17 | Secret |
//! | 17..23 | Host |
//! | 23..64 | Entries, then zeros |
//!
//! An entry is a big-endian head (6 bits of component tag, 5 of module id, 5 of form) and an
//! address in that form. The entries only have to get one connection made, over which the two
//! ends exchange their whole module lists.

mod entry;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::fmt;

use btl_core::{Address, EndpointId, Host};
use sha2::{Digest, Sha256};

use self::entry::Entry;
use crate::route::address::{Closeness, closeness, ip, is_loopback};
use crate::route::module_list::{ModuleDescriptor, ModuleList, ModuleState};

const VERSION: u8 = 3;
const SECRET_AT: usize = 1;
const HOST_AT: usize = 17;
const ENTRIES_AT: usize = 23;
const ENTRY_ROOM: usize = Card::LEN - ENTRIES_AT;

/// All that another endpoint needs to reach this one.
///
/// A card holds a secret: whoever has it can send to the endpoint. Pass it as you would a
/// password, and keep it out of logs and command lines.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Card {
    version: u8,
    secret: [u8; 16],
    host: [u8; 6],
    entries: [u8; ENTRY_ROOM],
}

/// Why some bytes are not a [`Card`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CardError {
    /// They have this length instead of [`Card::LEN`].
    #[error("a card is 64 bytes long, not {0}; pass on exactly what the endpoint gave out")]
    Length(usize),
    /// They begin with this unknown version.
    #[error(
        "the card has version {0} and this bml reads version {VERSION}; \
         it is not a card, or the two ends run different releases"
    )]
    Version(u8),
    /// The addresses in them cannot be read.
    #[error("the card's addresses are malformed; it was damaged on the way")]
    Malformed,
}

/// One way to make the first connection to a card's endpoint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contact {
    /// The module to dial from.
    pub local: u8,
    /// The module that listens at `address`.
    pub remote: u8,
    /// Where to dial.
    pub address: Address,
}

/// The id of the endpoint that has this secret.
pub fn id_of(secret: &[u8; 16]) -> EndpointId {
    let digest = Sha256::digest(secret);
    EndpointId::new(u64::from_be_bytes(std::array::from_fn(|i| digest[i])))
}

impl Card {
    /// The length of a card in bytes.
    pub const LEN: usize = 64;

    /// The card as bytes, secret included.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[0] = self.version;
        bytes[SECRET_AT..HOST_AT].copy_from_slice(&self.secret);
        bytes[HOST_AT..ENTRIES_AT].copy_from_slice(&self.host);
        bytes[ENTRIES_AT..].copy_from_slice(&self.entries);
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    /// If the length, the version or the addresses are wrong.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, CardError> {
        if bytes.len() != Self::LEN {
            return Err(CardError::Length(bytes.len()));
        }
        if bytes[0] != VERSION {
            return Err(CardError::Version(bytes[0]));
        }
        Entry::read_all(&bytes[ENTRIES_AT..]).ok_or(CardError::Malformed)?;
        Ok(Self {
            version: VERSION,
            secret: std::array::from_fn(|i| bytes[SECRET_AT + i]),
            host: std::array::from_fn(|i| bytes[HOST_AT + i]),
            entries: std::array::from_fn(|i| bytes[ENTRIES_AT + i]),
        })
    }

    /// The card of an endpoint with this secret, holding as many of its addresses as fit.
    #[doc(hidden)]
    pub fn new(secret: [u8; 16], module_list: &ModuleList) -> Self {
        let mut entries = Vec::with_capacity(ENTRY_ROOM);
        for entry in entries_by_worth(module_list) {
            if entries.len() + entry.len() <= ENTRY_ROOM {
                entries.extend(entry);
            }
        }
        Self {
            version: VERSION,
            secret,
            host: module_list.host.to_bytes(),
            entries: std::array::from_fn(|i| entries.get(i).copied().unwrap_or(0)),
        }
    }

    /// What a dialler must prove that it knows.
    #[doc(hidden)]
    pub fn secret(&self) -> &[u8; 16] {
        &self.secret
    }

    /// The endpoint's id, which is derived from the secret.
    #[doc(hidden)]
    pub fn id(&self) -> EndpointId {
        id_of(&self.secret)
    }

    /// The host that the endpoint runs on.
    #[doc(hidden)]
    pub fn host(&self) -> Host {
        Host::from_bytes(self.host)
    }

    /// The card's addresses that `local` can dial, best first, each with the module to use.
    #[doc(hidden)]
    pub fn first_contacts(&self, local: &ModuleList) -> Vec<Contact> {
        let same_host = self.host() == local.host;
        // Two hosts can have one id, so an address that is not ours is dialled as another host's.
        let dialler = |entry: &Entry| {
            let may_be_far = match ip(&entry.address) {
                Some(_) => local.can_dial_elsewhere(&entry.address),
                None => !same_host,
            };
            let across = may_be_far.then(|| best_dialler(entry, local, false));
            (across.flatten()).or_else(|| same_host.then(|| best_dialler(entry, local, true))?)
        };
        let mut found: Vec<_> = Entry::read_all(&self.entries)
            .unwrap_or_default()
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
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Card")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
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
            (down, dialler.closeness, dialler.id != entry.module)
        })
}

/// How much an address deserves room in a card, most first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    FirstOfComponent,
    FirstOfHostOnlyModule,
    FirstOfModule,
    Spare,
}

/// Every address as an entry, in the order in which they deserve room. At equal priority the least
/// exclusive component goes first, since it is the one that the others fall back to.
fn entries_by_worth(module_list: &ModuleList) -> Vec<Vec<u8>> {
    let mut entries = Vec::new();
    let mut entered: Vec<&str> = Vec::new();
    for (id, module) in module_list.usable() {
        let mut addresses: Vec<_> = module.info.addresses.iter().collect();
        // An IPv6 address takes the room of two and a half IPv4 ones.
        addresses.sort_by_key(|address| ip(address).is_some_and(|ip| ip.is_ipv6()));
        let written = (addresses.into_iter())
            .filter_map(|address| Entry::write(entry::tag(module, address), id, address));
        for (nth, bytes) in written.enumerate() {
            let priority = if nth > 0 {
                Priority::Spare
            } else if module.info.host_only {
                Priority::FirstOfHostOnlyModule
            } else if entered.contains(&module.component.as_str()) {
                Priority::FirstOfModule
            } else {
                entered.push(&module.component);
                Priority::FirstOfComponent
            };
            let (host_only, ranking) = (module.info.host_only, module.info.ranking);
            // Among host-only modules the order is reversed. Shared memory has no other address,
            // so it goes before loopback.
            let exclusivity = i64::from(ranking.exclusivity) * if host_only { -1 } else { 1 };
            entries.push(((priority, host_only, exclusivity), bytes));
        }
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries.into_iter().map(|(_, bytes)| bytes).collect()
}
