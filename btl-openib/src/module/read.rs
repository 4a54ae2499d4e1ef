//! Registering the application's memory, and reading a peer's.

use btl_core::{Access, Conn, Event, Fault, FaultKind, Read, Region, RegionId, RemoteKey, Sent};

use super::PortModule;
use super::completions::Work;
use crate::verbs::{Hiding, Mr, Operation, Permission, Segment, SendRequest, reveal};
use crate::wire::Key;

/// A read that is with the device.
#[derive(Debug, Clone, Copy)]
pub(super) struct PendingRead {
    token: u64,
    target: Segment,
    address: u64,
    rkey: u32,
    /// Soft-iWARP checks a key only when a read starts, and lends the pages to TCP rather than
    /// copying them. Reading one byte again afterwards shows that the source was valid throughout.
    needs_confirming: bool,
}

impl PortModule {
    pub(super) fn register_region(
        &mut self,
        region: Region<'_>,
    ) -> Result<(RegionId, RemoteKey), Fault> {
        let port = &self.port;
        let hardware_iwarp = port.device.is_iwarp() && !port.device.is_soft_iwarp();
        let permission = match region.access {
            _ if port.injects("reg_mr") => Permission::Invalid,
            Access::Source => Permission::RemoteRead,
            Access::Target if !hardware_iwarp => Permission::LocalWrite,
            Access::Target if port.settings.writable_targets => Permission::RemoteWrite,
            Access::Target => {
                return Err(Fault::failed(
                    "this iWARP device reads only into memory that the peer could write; set \
                     btl_openib_iwarp_writable_targets to allow that",
                ));
            }
            _ => return Err(Fault::failed("openib does not know this kind of access")),
        };
        let pd = self.resources.pd()?;
        let hiding = *self
            .hiding
            .insert(self.hiding.map_or_else(|| Hiding::find(&pd), Ok)?);
        if hiding == Hiding::Needed && region.extent.is_none() && port.settings.fork_support != 0 {
            return Err(Fault::new(
                FaultKind::Absent,
                "on this kernel a forked child would lack the registered pages",
            ));
        }
        let mr = Mr::new(&pd, region.span, permission)?;
        if hiding == Hiding::Needless && region.extent.is_none() {
            reveal(region.span);
        }
        let key = Key {
            rkey: mr.rkey(),
            address: region.span.start() as u64,
            len: region.span.len() as u64,
        };
        let key = if region.access == Access::Source {
            key.encode()
        } else {
            RemoteKey::default()
        };
        Ok((RegionId(self.regions.insert(mr) as u32), key))
    }

    pub(super) fn start_read(&mut self, conn: Conn, read: Read) -> Sent {
        let Some(connection) = self.conns.get_mut(conn.0 as usize) else {
            return Sent::Busy;
        };
        if !connection.works() || connection.reads.len() >= connection.max_reads.into() {
            connection.blocked = true;
            return Sent::Busy;
        }
        let (token, len) = (read.token, read.target.len());
        let source = Key::decode(&read.key)
            .and_then(|key| Some((key.locate(read.offset, len as u64)?, key.rkey)));
        let region = self.regions.get(read.region.0 as usize);
        let target = region.and_then(|mr| mr.segment(read.target.start() as usize, len));
        match (source, target) {
            (Some(_), Some(_)) if len == 0 => {
                self.events.push_back(Event::ReadDone { conn, token })
            }
            (Some((address, rkey)), Some(target)) => {
                let pending = PendingRead {
                    token,
                    target,
                    address,
                    rkey,
                    needs_confirming: connection.confirm_reads,
                };
                self.post_read(conn, pending);
            }
            _ => self.events.push_back(Event::ReadRefused { conn, token }),
        }
        Sent::Yes
    }

    /// Reads go on the first lane, which has no shared queue and so can be destroyed at once.
    fn post_read(&mut self, conn: Conn, read: PendingRead) {
        let connection = &mut self.conns[conn.0 as usize];
        let Some(slot) = connection.lanes[0] else {
            return;
        };
        connection.reads.push_back(read);
        let request = SendRequest {
            id: Work::Read { lane: slot }.id(),
            operation: Operation::Read {
                target: read.target,
                address: read.address,
                rkey: read.rkey,
            },
            signalled: true,
        };
        self.board.count_work_requests(1);
        if let Err(fault) = self.lanes[slot]
            .qp()
            .and_then(|qp| qp.post(std::iter::once(request)))
        {
            self.post_failed(conn, fault);
        }
    }

    /// The oldest read has landed.
    pub(super) fn on_read(&mut self, conn: Conn) {
        let connection = &mut self.conns[conn.0 as usize];
        let Some(read) = connection.reads.pop_front() else {
            return;
        };
        if read.needs_confirming {
            let confirmation = PendingRead {
                target: read.target.prefix(1),
                needs_confirming: false,
                ..read
            };
            return self.post_read(conn, confirmation);
        }
        let token = read.token;
        self.events.push_back(Event::ReadDone { conn, token });
        connection.unblock(conn, &mut self.events);
    }
}
