//! Where the holder of one of our cards would look for us.

use btl_core::Address;

use super::entry::{self, Entry};
use super::{Card, fill};
use crate::route::address::{Closeness, closeness, ip, is_loopback};
use crate::route::module_list::ModuleList;

/// The IP addresses in a card that lead from other hosts, best first and with their prefixes.
#[derive(PartialEq)]
pub(crate) struct Published(Vec<Entry>);

impl Published {
    /// `local` is what the card was made from.
    pub fn new(local: &ModuleList) -> Self {
        let entries = entry::read_all(&fill(local).0).unwrap_or_default();
        let outward = |entry: Entry| {
            let info = &local.modules.get(usize::from(entry.module))?.info;
            let wanted = ip(&entry.address).filter(|it| !info.host_only && !it.is_loopback())?;
            let address = info
                .addresses
                .iter()
                .find(|it| ip(it) == Some(wanted))?
                .clone();
            Some(Entry { address, ..entry })
        };
        Self(entries.into_iter().filter_map(outward).collect())
    }

    /// Each address, with its module.
    pub fn addresses(&self) -> impl Iterator<Item = (u8, &Address)> {
        self.0.iter().map(|it| (it.module, &it.address))
    }

    /// Whether the endpoint with the card `far` depends on addresses that we have `left`.
    ///
    /// It can use those on its own subnets. With none, we take the first for the routed one, since
    /// later ones are often bridges that lead nowhere.
    pub fn misleads(&self, far: &Card, left: impl Fn(u8, &Address) -> bool) -> bool {
        let mut theirs = far.entries();
        theirs.retain(|it| !is_loopback(&it.address));
        let distance = |own: &Entry| {
            let alike = theirs.iter().filter(|it| it.tag == own.tag);
            alike
                .filter_map(|it| closeness(&own.address, &it.address))
                .min()
        };
        let at = |wanted| self.0.iter().filter(move |it| distance(it) == Some(wanted));
        let is_left = |it: &Entry| left(it.module, &it.address);
        match at(Closeness::Subnet).next() {
            Some(_) => at(Closeness::Subnet).all(is_left),
            // Its card may have had no room for an address of our kind.
            None => (at(Closeness::Routed).next().or(self.0.first())).is_some_and(is_left),
        }
    }
}
