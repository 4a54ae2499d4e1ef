//! Why a peer is dialled before its first connection, and where else it may be.

use crate::card::{self, Card, Contact};
use crate::route::module_list::ModuleList;

#[derive(Default)]
pub(super) struct Interest {
    /// It was dialled only to learn whether it lives.
    pub sought: bool,
    /// It is being dialled only for an introduction, unless the application has used it since.
    pub on_trial: bool,
    /// It is being dialled only to be told goodbye.
    pub farewell: bool,
    /// The peer's modules in an earlier epoch, while other addresses put them in doubt.
    pub former: Option<Box<ModuleList>>,
}

impl Interest {
    /// Everywhere that the peer may be.
    pub fn contacts(&self, card: &Card, local: &ModuleList) -> Vec<Contact> {
        let mut contacts = card.first_contacts(local);
        contacts.extend((self.former.iter()).flat_map(|it| card::contacts_of(it, local)));
        contacts
    }
}
