//! The memory that a port's device can reach.

use btl_core::{Access, Read, Region, RegionId, RemoteKey, Span};

use crate::simulator::memory::overlap;

#[derive(Default)]
pub struct Registrations(Vec<(RegionId, Region<'static>)>);

impl Registrations {
    /// Returns the key by which a peer reads the region.
    pub fn add(&mut self, id: RegionId, region: Region<'_>) -> RemoteKey {
        let mut copy = Region::new(region.span, region.access);
        copy.lasting = region.lasting;
        self.0.push((id, copy));
        let mut key = RemoteKey::default();
        key[..4].copy_from_slice(&id.0.to_le_bytes());
        key
    }

    pub fn remove(&mut self, id: RegionId) {
        let before = self.count();
        self.0.retain(|(other, _)| *other != id);
        require!(Contract, self.count() < before, "{id:?} is not registered");
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether the memory that a read of this port's will land in is registered for that.
    pub fn covers_target(&self, read: &Read) -> bool {
        self.find(read.region, Access::Target)
            .is_some_and(|span| overlap(span, read.target))
    }

    /// The bytes that a peer's read gets, unless its key or its range is bad.
    pub fn source(&self, read: &Read) -> Option<Span> {
        let id = u32::from_le_bytes(*read.key.first_chunk().expect("keys are longer"));
        let source = self.find(RegionId(id), Access::Source)?;
        source.part(read.offset as usize, read.target.len())
    }

    /// Whether a registration that was made for a single transfer overlaps the buffer.
    pub fn has_transient_in(&self, buffer: Span) -> bool {
        (self.0.iter()).any(|(_, region)| !region.lasting && overlap(region.span, buffer))
    }

    /// Whether a peer with the key could read any of the buffer.
    pub fn has_source_in(&self, buffer: Span) -> bool {
        (self.0.iter()).any(|(_, it)| it.access == Access::Source && overlap(it.span, buffer))
    }

    fn find(&self, id: RegionId, access: Access) -> Option<Span> {
        let mut all = self.0.iter();
        let (_, region) = all.find(|(other, region)| *other == id && region.access == access)?;
        Some(region.span)
    }
}
