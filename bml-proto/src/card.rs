//! An endpoint's contact data, small enough for any runtime's address exchange.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0 | Version |
//! | 1..17 | Secret |
//! | 17..23 | Host |
//! | 23 | How many addresses for other hosts had no room |
//! | 24..64 | Entries, then zeros |
//!
//! An entry is one address of one module, compressed as `entry` describes. The entries only have to
//! get one connection made, over which the two ends exchange their whole module lists.

mod bits;
mod contact;
mod entry;
mod published;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::IpAddr;

use btl_core::{Address, EndpointId, Host};
use sha2::{Digest, Sha256};

pub use self::contact::Contact;
use self::contact::Routed;
use self::entry::Entry;
pub(crate) use self::published::Published;
use crate::route::address::{ip, is_loopback};
use crate::route::module_list::ModuleList;

const VERSION: u8 = 4;
const SECRET_AT: usize = 1;
const HOST_AT: usize = 17;
const LEFT_OUT_AT: usize = 23;
const ENTRIES_AT: usize = Card::LEN - entry::ROOM;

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
    left_out: u8,
    entries: [u8; entry::ROOM],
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
        bytes[HOST_AT..LEFT_OUT_AT].copy_from_slice(&self.host);
        bytes[LEFT_OUT_AT] = self.left_out;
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
        entry::read_all(&bytes[ENTRIES_AT..]).ok_or(CardError::Malformed)?;
        Ok(Self {
            version: VERSION,
            secret: std::array::from_fn(|i| bytes[SECRET_AT + i]),
            host: std::array::from_fn(|i| bytes[HOST_AT + i]),
            left_out: bytes[LEFT_OUT_AT],
            entries: std::array::from_fn(|i| bytes[ENTRIES_AT + i]),
        })
    }

    /// The card of an endpoint with this secret, holding as many of its addresses as fit.
    #[doc(hidden)]
    pub fn new(secret: [u8; 16], module_list: &ModuleList) -> Self {
        let (entries, left_out) = fill(module_list);
        Self {
            version: VERSION,
            secret,
            host: module_list.host.to_bytes(),
            left_out: left_out.len().try_into().unwrap_or(u8::MAX),
            entries,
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
        contact::among(self.entries(), self.host(), local, Routed::Twin)
    }

    /// Other ways to dial the same addresses, for when those have not answered.
    pub(crate) fn further_contacts(&self, local: &ModuleList) -> Vec<Contact> {
        contact::among(self.entries(), self.host(), local, Routed::First)
    }

    /// How many of its addresses for other hosts had no room.
    pub(crate) fn left_out(&self) -> u8 {
        self.left_out
    }

    /// The addresses that had no room, if its endpoint listens as `neighbour` on its host does.
    ///
    /// Processes with the same parameters differ only in their ports. If the card shows any other
    /// difference, nothing is guessed.
    #[doc(hidden)]
    pub fn contacts_like(&self, neighbour: &ModuleList, local: &ModuleList) -> Vec<Contact> {
        let (own, mut theirs) = (self.entries(), entries_by_worth(neighbour));
        let is_alike = |a: &Entry, b: &Entry| {
            (a.tag, a.module, ip(&a.address)) == (b.tag, b.module, ip(&b.address))
        };
        let agrees = own.iter().all(|a| theirs.iter().any(|b| is_alike(a, b)));
        if self.left_out == 0 || neighbour.host != self.host() || !agrees {
            return Vec::new();
        }
        theirs.retain_mut(|entry| {
            let is_new = !own.iter().any(|known| is_alike(known, entry));
            match (&mut entry.address, entry::last_port(&own, entry.tag)) {
                (Address::Ip { socket, .. }, Some(port)) if is_new => socket.set_port(port),
                _ => return false,
            }
            true
        });
        contact::among(theirs, self.host(), local, Routed::Twin)
    }

    /// The first address that another host could dial.
    pub(crate) fn first_address(&self) -> Option<IpAddr> {
        let mut addresses = self.entries().into_iter().filter_map(|it| ip(&it.address));
        addresses.find(|it| !it.is_loopback())
    }

    /// Whether a transport that could reach other hosts has only loopback addresses.
    pub(crate) fn is_confined_to_loopback(&self) -> bool {
        let (inner, outer): (Vec<_>, Vec<_>) =
            (self.entries().into_iter()).partition(|it| is_loopback(&it.address));
        (inner.iter()).any(|it| outer.iter().all(|other| other.tag != it.tag))
    }

    fn entries(&self) -> Vec<Entry> {
        entry::read_all(&self.entries).unwrap_or_default()
    }
}

/// As [`Card::first_contacts`], if a card had room for all of `far`.
pub fn contacts_of(far: &ModuleList, local: &ModuleList) -> Vec<Contact> {
    contact::among(entries_by_worth(far), far.host, local, Routed::Twin)
}

/// The addresses for other hosts that a card of these modules has no room for, as people know them.
pub(crate) fn names_left_out(module_list: &ModuleList) -> impl Iterator<Item = String> {
    fill(module_list).1.into_iter().map(|entry| {
        let label = module_list.modules[usize::from(entry.module)].label();
        ip(&entry.address).map_or(label.clone(), |ip| format!("{label} {ip}"))
    })
}

/// A card's entries, and those for other hosts that had no room.
fn fill(module_list: &ModuleList) -> ([u8; entry::ROOM], Vec<Entry>) {
    let (entries, mut left_out) = entry::write_all(entries_by_worth(module_list));
    left_out.retain(|entry| {
        !module_list.modules[usize::from(entry.module)]
            .info
            .host_only
            && !is_loopback(&entry.address)
    });
    (entries, left_out)
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Card")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}

/// How much an address deserves room in a card, most first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    FirstOfComponent,
    /// A peer on this host can use any address, but one elsewhere needs this if the first is dead.
    SecondOfComponent,
    FirstOfHostOnlyModule,
    FirstOfModule,
    Spare,
    SpareOfHostOnlyModule,
}

/// Every address as an entry, in the order in which they deserve room. At equal priority the least
/// exclusive component goes first, since it is the one that the others fall back to.
fn entries_by_worth(module_list: &ModuleList) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut entered: Vec<&str> = Vec::new();
    for (id, module) in module_list.usable() {
        let mut addresses: Vec<_> = module.info.addresses.iter().collect();
        // An IPv6 address takes several times the room of an IPv4 one.
        addresses.sort_by_key(|it| (is_loopback(it), ip(it).is_some_and(|ip| ip.is_ipv6())));
        for (nth, address) in addresses.into_iter().enumerate() {
            let priority = if nth > 0 && module.info.host_only {
                Priority::SpareOfHostOnlyModule
            } else if nth > 0 {
                Priority::Spare
            } else if module.info.host_only {
                Priority::FirstOfHostOnlyModule
            } else {
                entered.push(&module.component);
                match entered.iter().filter(|it| **it == module.component).count() {
                    1 => Priority::FirstOfComponent,
                    2 => Priority::SecondOfComponent,
                    _ => Priority::FirstOfModule,
                }
            };
            let (host_only, ranking) = (module.info.host_only, module.info.ranking);
            // Among host-only modules the order is reversed. Shared memory has no other address,
            // so it goes before loopback.
            let exclusivity = i64::from(ranking.exclusivity) * if host_only { -1 } else { 1 };
            entries.push((
                (priority, host_only, exclusivity),
                Entry::new(id, module, address),
            ));
        }
    }
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries.into_iter().map(|(_, entry)| entry).collect()
}
