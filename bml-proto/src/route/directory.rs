//! Every rank's secret and module list, packed so that a peer which is never used costs little.

use std::mem::take;

use btl_core::{Address, EndpointId, Host};

use super::interner::Interner;
use super::module_list::ModuleList;
use super::wire;
use crate::card::id_of;

/// The part of a rank's module list that differs from rank to rank, and indices for the rest.
struct Record {
    secret: [u8; 16],
    host: Host,
    shape: u32,
    names: u32,
    /// Where its addresses start in [`Directory::addresses`].
    addresses: usize,
}

#[derive(Default)]
pub(super) struct Directory {
    records: Vec<Record>,
    /// Module lists without their host, module names and addresses.
    shapes: Vec<ModuleList>,
    /// The names of a module list's modules, encoded. They are kept apart from the shape because
    /// interfaces may be named after their hardware addresses.
    names: Vec<Box<[u8]>>,
    addresses: Vec<u8>,
    /// Sorted.
    ranks_by_id: Vec<(EndpointId, u32)>,
}

/// Takes ranks in order.
#[derive(Default)]
pub(super) struct DirectoryBuilder {
    directory: Directory,
    shapes: Interner<ModuleList>,
    names: Interner<Box<[u8]>>,
}

impl DirectoryBuilder {
    pub(super) fn push(&mut self, secret: [u8; 16], mut module_list: ModuleList) {
        let host = std::mem::replace(&mut module_list.host, Host::from_bytes([0; 6]));
        let (names, addresses): (Vec<String>, Vec<Vec<Address>>) = (module_list.modules.iter_mut())
            .map(|module| &mut module.info)
            .map(|info| (take(&mut info.name), take(&mut info.addresses)))
            .unzip();
        let directory = &mut self.directory;
        let rank = directory.size();
        directory.ranks_by_id.push((id_of(&secret), rank));
        directory.records.push(Record {
            secret,
            host,
            shape: self.shapes.intern(module_list),
            names: self.names.intern(wire::append(Vec::new(), &names).into()),
            addresses: directory.addresses.len(),
        });
        directory.addresses = wire::append(take(&mut directory.addresses), &addresses);
    }

    pub(super) fn finish(self) -> Directory {
        let mut directory = self.directory;
        directory.shapes = self.shapes.into_values();
        directory.names = self.names.into_values();
        directory.records.shrink_to_fit();
        directory.addresses.shrink_to_fit();
        directory.ranks_by_id.shrink_to_fit();
        directory.ranks_by_id.sort_unstable();
        directory
    }
}

impl Directory {
    pub(super) fn size(&self) -> u32 {
        self.records.len() as u32
    }

    pub(super) fn secret(&self, rank: u32) -> [u8; 16] {
        self.records[rank as usize].secret
    }

    pub(super) fn host(&self, rank: u32) -> Host {
        self.records[rank as usize].host
    }

    pub(super) fn id(&self, rank: u32) -> EndpointId {
        id_of(&self.secret(rank))
    }

    pub(super) fn rank_of(&self, id: EndpointId) -> Option<u32> {
        let at = self.ranks_by_id.binary_search_by_key(&id, |entry| entry.0);
        at.ok().map(|at| self.ranks_by_id[at].1)
    }

    pub(super) fn module_list(&self, rank: u32) -> ModuleList {
        const OURS: &str = "the directory reads only what it wrote";
        let record = &self.records[rank as usize];
        let names: Vec<String> =
            postcard::from_bytes(&self.names[record.names as usize]).expect(OURS);
        let addresses: Vec<Vec<Address>> =
            postcard::from_bytes(&self.addresses[record.addresses..]).expect(OURS);
        let mut module_list = self.shapes[record.shape as usize].clone();
        module_list.host = record.host;
        for ((module, name), addresses) in module_list.modules.iter_mut().zip(names).zip(addresses)
        {
            module.info.name = name;
            module.info.addresses = addresses;
        }
        module_list
    }
}
