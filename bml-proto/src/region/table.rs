//! An endpoint's exposed regions, and the check of every access to them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::name::{Location, Refusal, RegionKey, Rights};
use super::view::View;
use crate::error::{Error, ErrorKind, Result};
use crate::request::QueueId;

/// Memory to expose, and on what terms.
#[derive(Debug, Clone, Copy)]
pub struct Exposure {
    /// The memory.
    pub view: View,
    /// What peers may do.
    pub rights: Rights,
    /// The offset by which they name its first byte.
    pub base: u64,
    /// The queue and the token for their notices. With `None`, those are dropped.
    pub notices: Option<(QueueId, u64)>,
}

impl Exposure {
    /// With offsets from 0, and no notices.
    pub fn new(view: View, rights: Rights) -> Self {
        Self {
            view,
            rights,
            base: 0,
            notices: None,
        }
    }
}

/// A range that a peer may access.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    pub view: View,
    /// Never used twice, as a key may be.
    pub region: u64,
    /// The whole region.
    pub whole: View,
    pub notices: Option<(QueueId, u64)>,
}

/// A region that takes no new operation, and whose long transfers have yet to be stopped.
#[derive(Debug)]
#[must_use]
pub struct Revocation {
    pub(crate) region: u64,
    pub(crate) whole: View,
    /// The peers that may have such transfers.
    pub(crate) peers: Vec<u32>,
}

struct Region {
    id: u64,
    exposure: Exposure,
    /// The peers that have begun a long transfer.
    peers: FxHashSet<u32>,
}

#[derive(Default)]
pub(crate) struct Regions {
    by_key: FxHashMap<RegionKey, Region>,
    exposed: u64,
}

impl Regions {
    pub fn add(&mut self, key: RegionKey, exposure: Exposure) -> Result<()> {
        if self.by_key.contains_key(&key) {
            let text = "another region has that key; revoke it first, or choose another";
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        self.by_key.try_reserve(1).map_err(|_| Error::no_memory())?;
        self.exposed += 1;
        let region = Region {
            id: self.exposed,
            exposure,
            peers: FxHashSet::default(),
        };
        self.by_key.insert(key, region);
        Ok(())
    }

    pub fn remove(&mut self, key: RegionKey) -> Option<Revocation> {
        self.by_key.remove(&key).map(|it| Revocation {
            region: it.id,
            whole: it.exposure.view,
            peers: Vec::from_iter(it.peers),
        })
    }

    /// The id of the region that has this key now.
    pub fn id(&self, key: RegionKey) -> Option<u64> {
        self.by_key.get(&key).map(|it| it.id)
    }

    pub fn keys(&self) -> Vec<RegionKey> {
        self.by_key.keys().copied().collect()
    }

    /// The `len` bytes at a location, if they may be accessed so, and are aligned to `alignment`.
    pub fn check(
        &self,
        (at, len): (Location, u64),
        needed: Rights,
        alignment: usize,
    ) -> Result<Target, Refusal> {
        let Region { id, exposure, .. } = self.by_key.get(&at.key).ok_or(Refusal::UnknownKey)?;
        if !exposure.rights.include(needed) {
            return Err(Refusal::Denied);
        }
        let part = || {
            let offset = at.offset.checked_sub(exposure.base)?;
            (exposure.view).part(offset.try_into().ok()?, len.try_into().ok()?)
        };
        let view = part().ok_or(Refusal::OutOfRange)?;
        if !view.is_aligned(alignment) {
            return Err(Refusal::Misaligned);
        }
        Ok(Target {
            view,
            region: *id,
            whole: exposure.view,
            notices: exposure.notices,
        })
    }

    /// The peer has begun a long transfer, which revoking the region must stop.
    pub fn note_transfer(&mut self, key: RegionKey, peer: u32) {
        if let Some(region) = self.by_key.get_mut(&key) {
            region.peers.insert(peer);
        }
    }
}
