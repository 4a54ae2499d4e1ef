//! Registrations of the application's memory.

use std::sync::Arc;

use btl_core::{Access, Fault, FaultKind, Region, RegionId, RemoteKey, Span};
use slab::Slab;

use super::port::Port;
use crate::verbs::{Hiding, Mr, Pd, Permission, Segment, reveal};
use crate::wire::RegionKey;

#[derive(Default)]
pub(crate) struct Regions {
    registered: Slab<(Mr, RemoteKey)>,
    /// Known from the first registration on.
    hiding: Option<Hiding>,
}

impl Regions {
    pub(crate) fn register(
        &mut self,
        port: &Port,
        pd: &Arc<Pd>,
        region: Region<'_>,
    ) -> Result<(RegionId, RemoteKey), Fault> {
        let permission = permission(port, region.access)?;
        let hiding = match self.hiding {
            Some(hiding) => hiding,
            None => *self.hiding.insert(Hiding::find(pd)?),
        };
        // A child can do without `alloc_mem` memory, but not without a page of the program's heap.
        let child_needs_it = region.extent.is_none();
        if child_needs_it && hiding == Hiding::Needed && port.settings().fork_support != 0 {
            return Err(Fault::new(
                FaultKind::Absent,
                "on this kernel a forked child would lack the registered pages",
            ));
        }
        let span = region.span;
        let mr = Mr::new(pd, span, permission)?;
        if child_needs_it && hiding == Hiding::Needless {
            reveal(span);
        }
        let key = match region.access {
            Access::Source => {
                let id = self.registered.vacant_key() as u32;
                RegionKey::new(id, mr.rkey(), span.start() as u64, span.len() as u64).encode()
            }
            _ => RemoteKey::default(),
        };
        Ok((RegionId(self.registered.insert((mr, key)) as u32), key))
    }

    pub(crate) fn deregister(&mut self, region: RegionId) {
        self.registered.try_remove(region.0 as usize);
    }

    /// The device's name for `span`, if that lies inside the region.
    pub(crate) fn segment(&self, region: RegionId, span: Span) -> Option<Segment> {
        let (mr, _) = self.registered.get(region.0 as usize)?;
        mr.segment(span.start() as usize, span.len())
    }

    /// What a read has written to `span`.
    pub(crate) fn target(&self, region: RegionId, span: Span) -> Option<&[u8]> {
        let (mr, _) = self.registered.get(region.0 as usize)?;
        mr.bytes(span.start() as usize, span.len())
    }

    /// What a peer with this key could read.
    pub(crate) fn source(&self, key: &RemoteKey, offset: u64, len: u64) -> Option<&[u8]> {
        let decoded = RegionKey::decode(key)?;
        let (mr, issued) = self.registered.get(decoded.region() as usize)?;
        let address = decoded.locate(offset, len).filter(|_| issued == key)?;
        mr.bytes(address as usize, len as usize)
    }

    pub(crate) fn len(&self) -> usize {
        self.registered.len()
    }

    pub(crate) fn clear(&mut self) {
        self.registered.clear();
    }
}

fn permission(port: &Port, access: Access) -> Result<Permission, Fault> {
    let hardware_iwarp = port.device().is_iwarp() && !port.device().is_soft_iwarp();
    match access {
        _ if port.fail_points().fires("reg_mr") => Ok(Permission::Invalid),
        Access::Source => Ok(Permission::RemoteRead),
        Access::Target if !hardware_iwarp => Ok(Permission::LocalWrite),
        Access::Target if port.settings().writable_targets => Ok(Permission::RemoteWrite),
        Access::Target => Err(Fault::failed(
            "this iWARP device reads only into memory that the peer could write; set \
             btl_openib_iwarp_writable_targets to allow that",
        )),
        _ => Err(Fault::failed("openib does not know this kind of access")),
    }
}
