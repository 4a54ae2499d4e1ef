//! The memory that an endpoint lets its peers read.
//!
//! A key describes a registration in full. The owner keeps a digest of the key, its generation
//! word, in the endpoint page for as long as the registration stands. So one comparison tells a
//! reader both that the key is genuine and that it has not been withdrawn.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bml_host::Descriptor;
use btl_core::{Access, Extent, Fault, Region, RegionId, RemoteKey};
use slab::Slab;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::memory::Memory;
use crate::sys::Shared;

/// The size of an endpoint page: the bell, a count, then the generation words.
pub(crate) const PAGE_LEN: usize = 512 << 10;
/// Counts the lent registrations that were withdrawn, so that borrowers know when to look.
const RECALLS: usize = crate::bell::LEN.next_multiple_of(128);
const TABLE: usize = (RECALLS + 8).next_multiple_of(1024);
const SLOTS: usize = (PAGE_LEN - TABLE) / 8;
/// Targets need no registration, so they share an id that names no slot.
const TARGET: RegionId = RegionId(u32::MAX);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) slot: u32,
    /// The owner can lend a file of these pages.
    pub(crate) has_file: bool,
    pub(crate) address: u64,
    pub(crate) len: u64,
    /// Counts up from a random start.
    generation: u64,
}

/// A key as it crosses to the peer.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PackedKey {
    slot: U32,
    has_file: U32,
    address: U64,
    len: U64,
    generation: U64,
}

impl Key {
    pub(crate) fn encode(self) -> RemoteKey {
        zerocopy::transmute!(PackedKey {
            slot: self.slot.into(),
            has_file: u32::from(self.has_file).into(),
            address: self.address.into(),
            len: self.len.into(),
            generation: self.generation.into(),
        })
    }

    pub(crate) fn decode(bytes: &RemoteKey) -> Option<Self> {
        let packed: PackedKey = zerocopy::transmute!(*bytes);
        let key = Self {
            slot: packed.slot.get(),
            has_file: packed.has_file.get() == 1,
            address: packed.address.get(),
            len: packed.len.get(),
            generation: packed.generation.get(),
        };
        let valid = (key.slot as usize) < SLOTS && packed.has_file.get() <= 1;
        (valid && key.address.checked_add(key.len).is_some()).then_some(key)
    }

    /// The offset of the generation word in the owner's endpoint page.
    pub(crate) fn word_at(self) -> usize {
        TABLE + 8 * self.slot as usize
    }

    /// Never zero. It guards against accidents: a peer that forged it would expose only itself.
    pub(crate) fn digest(self) -> u64 {
        let mix = |state: u64, word: u64| {
            let product = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ product >> 32
        };
        let words: [U64; 4] = zerocopy::transmute!(self.encode());
        words.into_iter().map(U64::get).fold(0, mix).max(1)
    }

    /// Whether the registration stands, as seen after everything read so far.
    pub(crate) fn stands(self, page: &Shared) -> bool {
        page.fence();
        let stands = self.is_listed(page);
        page.fence();
        stands
    }

    /// The same, in no order with other reads.
    pub(crate) fn is_listed(self, page: &Shared) -> bool {
        page.load(self.word_at(), Relaxed) == self.digest()
    }
}

/// Changes when the page's owner withdraws something that it has lent.
pub(crate) fn recalls(page: &Shared) -> u64 {
    page.load(RECALLS, Acquire)
}

struct Source {
    key: Key,
    extent: Option<Extent>,
    /// The connections that were lent the file.
    borrowers: Vec<usize>,
}

pub(crate) struct Regions {
    page: Shared,
    sources: Slab<Source>,
    generation: u64,
}

impl Regions {
    pub(crate) fn new(page: Shared) -> Self {
        use std::hash::{BuildHasher, RandomState};
        Self {
            generation: RandomState::new().hash_one(std::process::id()),
            page,
            sources: Slab::new(),
        }
    }

    pub(crate) fn register(&mut self, region: Region<'_>) -> Result<(RegionId, RemoteKey), Fault> {
        if region.access != Access::Source {
            return Ok((TARGET, [0; 32]));
        }
        let slot = self.sources.vacant_key();
        if slot >= SLOTS {
            return Err(Fault::failed(format_args!(
                "all {SLOTS} registrations are in use"
            )));
        }
        let extent = region.lasting.then(|| extent_of(region)).flatten();
        self.generation = self.generation.wrapping_add(1);
        let key = Key {
            slot: slot as u32,
            has_file: extent.is_some(),
            address: region.span.start().expose_provenance() as u64,
            len: region.span.len() as u64,
            generation: self.generation,
        };
        self.page.store(key.word_at(), key.digest(), Release);
        self.sources.insert(Source {
            key,
            extent,
            borrowers: Vec::new(),
        });
        Ok((RegionId(key.slot), key.encode()))
    }

    /// Withdraws a registration, and names the connections that may have it mapped.
    pub(crate) fn withdraw(&mut self, region: RegionId) -> Vec<usize> {
        let Some(source) = self.sources.try_remove(region.0 as usize) else {
            return Vec::new();
        };
        self.page.store(source.key.word_at(), 0, Relaxed);
        // A reader that sees any later write to the memory must see this one too.
        self.page.fence();
        if !source.borrowers.is_empty() {
            let count = recalls(&self.page).wrapping_add(1);
            self.page.store(RECALLS, count, Release);
        }
        source.borrowers
    }

    pub(crate) fn withdraw_all(&mut self) {
        for source in self.sources.drain() {
            self.page.store(source.key.word_at(), 0, Relaxed);
        }
        self.page.fence();
    }

    pub(crate) fn lend(&mut self, key: &RemoteKey, conn: usize) -> Option<&Extent> {
        let key = Key::decode(key)?;
        let source = self.sources.get_mut(key.slot as usize);
        let source = source.filter(|source| source.key == key)?;
        if !source.borrowers.contains(&conn) {
            source.borrowers.push(conn);
        }
        source.extent.as_ref()
    }
}

/// With no descriptor to spare, a file's pages can still be read by cross-memory attach.
fn extent_of(region: Region<'_>) -> Option<Extent> {
    region.extent.cloned().or_else(|| {
        let file = region.file?;
        let file = Descriptor::open(|| file.try_clone_to_owned()).ok()?;
        Some(Extent::new(Arc::new(file), 0))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key {
        slot: 5,
        has_file: true,
        address: 0x7f00_0000_1000,
        len: 0x2000,
        generation: 0x0807_0605_0403_0201,
    };

    #[test]
    fn a_key_matches_its_golden_bytes() {
        let golden = b"\x05\0\0\0\x01\0\0\0\0\x10\0\0\0\x7f\0\0\0\x20\0\0\0\0\0\0\x01\x02\x03\x04\x05\x06\x07\x08";
        assert_eq!(&KEY.encode(), golden);
        assert_eq!(Key::decode(golden), Some(KEY));
        assert_eq!((KEY.word_at(), KEY.digest()), (1064, 0x2a26248cc9bc13bc));
    }

    #[test]
    fn every_bit_of_a_key_counts() {
        for bit in 0..256 {
            let mut bytes = KEY.encode();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Key::decode(&bytes).is_none_or(|key| key.digest() != KEY.digest()));
        }
    }
}
